// The types in which calls.def spells signatures, and the names of its facts in a table.
#pragma once

#include <cstddef>
#include <cstdint>

namespace trt {

using Ptr = void const*; // a pointer or reference to anything but text or Dims
using Str = char const*;
using I32 = std::int32_t; // also every enum
using U32 = std::uint32_t;
using I64 = std::int64_t;
using Size = std::size_t;

// These three are passed by value, so the compiler must know them. The probe proves, field by
// field, that a release lays them out the same way, and records which width Dims has.
constexpr I32 max_rank = 8;

template <class Extent> struct DimsOf {
  I32 rank;
  Extent extents[max_rank];
};

struct InterfaceInfo {
  Str kind;
  I32 major_version;
  I32 minor_version;
};

struct Weights {
  I32 type;
  Ptr values;
  I64 count;
};

} // namespace trt

#define TRT_DELETE_KEY(name) "delete " #name
#define TRT_IMPL_KEY(name) "offset " #name "::mImpl"
#define TRT_CALL_KEY(type, method, ...) "slot " #type "::" #method " " #__VA_ARGS__
#define TRT_ENUM_KEY(type, name) "enum " #type "::" #name
