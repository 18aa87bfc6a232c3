// One loaded TensorRT: its entry points, its ABI table, and typed calls through that table.
#pragma once

#include <exception>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "plugin_types.h"
#include "rust/cxx.h"
#include "types.h"

// cxx's own handler lets through whatever is not a std::exception.
namespace rust {
namespace behavior {
template <class Try, class Fail> static void trycatch(Try&& body, Fail&& fail) noexcept try {
  body();
} catch (std::exception const& exception) {
  fail(exception.what());
} catch (...) {
  fail("a C++ exception of unknown type was thrown");
}
} // namespace behavior
} // namespace rust

namespace trt {

// A row of an ABI table.
enum class Fact {
#define TRT_CLASS(name) delete_##name, impl_##name,
#define TRT_CALL(id, ...) id,
#define TRT_ENUM(id, ...) id,
#define TRT_VALUE(id, ...) id,
#include "calls.def"
};

// What a call is named in messages, and its signature for a given Dims.
template <Fact> struct Call;
#define TRT_CLASS(name)
#define TRT_CALL(id, owner, method, ...)                                                           \
  template <> struct Call<Fact::id> {                                                              \
    static Str name() { return #method; }                                                          \
    template <class Dims> using Signature = __VA_ARGS__;                                           \
  };
#define TRT_ENUM(...)
#define TRT_VALUE(...)
#include "calls.def"

enum class Feature : std::uint8_t;
enum class Flag : std::uint8_t;
class Logger;
class Recorder;

// The rows of one release's table.
class Table {
public:
  explicit Table(rust::Str text);

  bool has(Fact fact) const noexcept { return facts_[Size(fact)] != absent; }
  bool is(Fact fact, I32 value) const noexcept { return has(fact) && facts_[Size(fact)] == value; }
  I32 get(Fact fact) const; // throws if this release lacks it

private:
  static constexpr I32 absent = INT32_MIN;
  std::vector<I32> facts_;
};

class Api : public Table {
public:
  Api(rust::Str table, I32 version, Size create_runtime, Size create_builder);
  ~Api();

  bool supports(Feature feature) const noexcept;
  bool has_flag(Flag flag) const noexcept;
  I32 flag(Flag flag) const; // throws if this release lacks it

  I32 version() const noexcept { return version_; }
  Ptr logger() const noexcept;
  Ptr create_runtime() const;
  Ptr create_builder() const;
  Ptr create_refitter(Size entry, Ptr engine) const;
  void watch_registry(Size get_registry) const;
  void load_library(Size get_registry, rust::Slice<std::uint8_t const> path) const;
  bool init_plugins(Size entry) const;

  // Calls `body` with a value of this release's Dims type.
  template <class Body> auto with_dims(Body body) const {
    return get(Fact::extent_bytes) == sizeof(I32) ? body(DimsOf<I32>{}) : body(DimsOf<I64>{});
  }

private:
  I32 version_;
  Size create_runtime_, create_builder_;
  std::unique_ptr<Logger> logger_;
  std::unique_ptr<Recorder> recorder_;
};

std::unique_ptr<Api> open_api(rust::Str table, I32 version, Size create_runtime, Size create_builder);

// Whether a call's result means success. A pointer into the first pages does not: the lean runtimes
// of 10.16 and 11.4 return null plus a base class's offset when CUDA will not start.
inline bool succeeded(Ptr result) { return reinterpret_cast<std::uintptr_t>(result) >= 0x8000; }
inline bool succeeded(bool result) { return result; }
inline bool succeeded(I32 result) { return result > 0; }

// Under the Itanium ABI a virtual method is a function whose first parameter is the object.
template <class> struct Virtual;
template <class Result, class... Params> struct Virtual<Result(Params...)> {
  static Result call(Ptr object, I32 slot, Params... params) {
    using Method = Result (*)(Ptr, Params...);
    return (*static_cast<Method const* const*>(object))[slot](object, params...);
  }
};

// A TensorRT object that something else owns.
class Ref {
public:
  // For an interface whose methods are its own, such as the parser's.
  Ref(Api const& api, Ptr self) noexcept : api_(&api), self_(self), target_(self) {}
  // For a public class, which forwards to the implementation that `impl` locates.
  Ref(Api const& api, Ptr self, Fact impl)
      : api_(&api), self_(self),
        target_(*reinterpret_cast<Ptr const*>(static_cast<char const*>(self) + api.get(impl))) {}

  Api const& api() const noexcept { return *api_; }
  Ptr self() const noexcept { return self_; }

  template <Fact id, class Dims = DimsOf<I64>, class... Args> auto call(Args... args) const {
    using Signature = typename Call<id>::template Signature<Dims>;
    return Virtual<Signature>::call(target_, api_->get(id), args...);
  }

  // For a call that reports failure by returning null or false.
  template <Fact id, class Dims = DimsOf<I64>, class... Args> auto must(Args... args) const {
    auto result = call<id, Dims>(args...);
    if (!succeeded(result)) throw std::runtime_error(std::string(Call<id>::name()) + " failed");
    return result;
  }

private:
  Api const* api_;
  Ptr self_, target_;
};

// A TensorRT object that is deleted with this handle.
template <Fact destructor> class Owned : public Ref {
public:
  using Ref::Ref;
  Owned(Owned const&) = delete;
  Owned& operator=(Owned const&) = delete;

  ~Owned() {
    try {
      Virtual<void()>::call(self(), api().get(destructor));
    } catch (...) {
      // Nothing can be done about it, and it must not reach Rust's drop.
    }
  }
};

template <Fact destructor, Fact impl> struct Forwarding : Owned<destructor> {
  Forwarding(Api const& api, Ptr self) : Owned<destructor>(api, self, impl) {}
};
#define TRT_OWNED(name) Forwarding<Fact::delete_##name, Fact::impl_##name>

// Bytes that TensorRT allocated: a plan or a kernel cache.
class HostMemory {
public:
  HostMemory(Api const& api, Ptr self)
      : memory_(api, self), size_(memory_.call<Fact::memory_size>()),
        data_(size_ ? memory_.must<Fact::memory_data>() : "") {}
  rust::Slice<std::uint8_t const> bytes() const noexcept {
    return {static_cast<std::uint8_t const*>(data_), size_};
  }

private:
  TRT_OWNED(IHostMemory) memory_;
  Size size_;
  Ptr data_;
};

// ---- Conversions ----

enum class DataType : std::uint8_t;
DataType to_data_type(Api const& api, I32 value);
I32 from_data_type(Api const& api, DataType type);
enum class Format : std::uint8_t;
I32 from_format(Api const& api, Format format);

inline rust::String to_text(Str text) { return rust::String::lossy(text ? text : ""); }

template <class Extent> rust::Vec<I64> to_shape(DimsOf<Extent> const& dims) {
  if (dims.rank < 0 || dims.rank > max_rank) throw std::runtime_error("a tensor has no valid shape");
  rust::Vec<I64> shape;
  for (I32 axis = 0; axis < dims.rank; ++axis) shape.push_back(dims.extents[axis]);
  return shape;
}

template <class Extent, class Shape> void fill_dims(DimsOf<Extent>& dims, Shape const& shape) {
  if (shape.size() > Size(max_rank)) throw std::runtime_error("a shape has too many dimensions");
  dims.rank = I32(shape.size());
  for (I32 axis = 0; axis < dims.rank; ++axis) {
    dims.extents[axis] = Extent(shape[axis]);
    if (dims.extents[axis] != shape[axis]) throw std::runtime_error("a dimension is too large");
  }
}

} // namespace trt
