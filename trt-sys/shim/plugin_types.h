// The structs that TensorRT and a plugin hand each other. abi/plugins.h proves, field by field, that
// a release lays them out the same way.
#pragma once

#include "types.h"

namespace trt {

// DimsExprs: a shape whose extents are expressions.
struct Exprs {
  I32 rank;
  Ptr extents[max_rank];
};

// PluginTensorDesc.
template <class Extent> struct TensorDesc {
  DimsOf<Extent> dims;
  I32 type;
  I32 format;
  float scale;
};

// DynamicPluginTensorDesc, in the releases that have IPluginV3.
struct RangeDesc {
  TensorDesc<I64> desc;
  DimsOf<I64> min, max, opt;
};

// PluginField.
struct FieldDesc {
  Str name;
  Ptr data;
  I32 type;
  I32 length;
};

// PluginFieldCollection.
struct FieldList {
  I32 count;
  FieldDesc const* fields;
};

} // namespace trt
