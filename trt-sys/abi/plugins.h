// The probe's part for shim/plugins.def. probe.cpp includes it after its own helpers.

#include "../shim/plugin_types.h"

namespace absent {
class IPluginCreatorInterface;
class IPluginCreatorV3One;
class IPluginV3;
class IPluginV3OneBuild;
class IPluginV3OneCore;
class IPluginV3OneRuntime;
class PluginCapabilityType;
class TensorRTPhase;
} // namespace absent

// ---- Layouts ----

#define SAME_SIZE(Real, Ours) static_assert(std::is_trivially_copyable_v<Real> && sizeof(Real) == sizeof(Ours))
#define SAME_FIELD(Real, real, Ours, ours)                                                         \
  static_assert(offsetof(Real, real) == offsetof(Ours, ours) && sizeof(Real::real) == sizeof(Ours::ours))

SAME_SIZE(nv::DimsExprs, Exprs);
SAME_FIELD(nv::DimsExprs, nbDims, Exprs, rank);
SAME_FIELD(nv::DimsExprs, d, Exprs, extents);
template <> auto erase<nv::DimsExprs>() { return Is<Exprs>{}; }

SAME_SIZE(nv::PluginTensorDesc, TensorDesc<Extent>);
SAME_FIELD(nv::PluginTensorDesc, dims, TensorDesc<Extent>, dims);
SAME_FIELD(nv::PluginTensorDesc, type, TensorDesc<Extent>, type);
SAME_FIELD(nv::PluginTensorDesc, format, TensorDesc<Extent>, format);

SAME_SIZE(nv::PluginField, FieldDesc);
SAME_FIELD(nv::PluginField, name, FieldDesc, name);
SAME_FIELD(nv::PluginField, data, FieldDesc, data);
SAME_FIELD(nv::PluginField, type, FieldDesc, type);
SAME_FIELD(nv::PluginField, length, FieldDesc, length);

SAME_SIZE(nv::PluginFieldCollection, FieldList);
SAME_FIELD(nv::PluginFieldCollection, nbFields, FieldList, count);
SAME_FIELD(nv::PluginFieldCollection, fields, FieldList, fields);

// The shim's IPluginV3 has 64-bit extents, and its IPluginV2DynamicExt, for the other releases, 32-bit ones.
constexpr bool has_v3 = !std::is_same_v<nv::IPluginV3, absent::IPluginV3>;
static_assert(has_v3 == std::is_same_v<Extent, I64>);

template <class Real> constexpr bool is_range_desc() {
  if constexpr (has_v3) {
    SAME_SIZE(Real, RangeDesc);
    SAME_FIELD(Real, desc, RangeDesc, desc);
    SAME_FIELD(Real, max, RangeDesc, max);
  }
  return true;
}
static_assert(is_range_desc<std::conditional_t<has_v3, nv::DynamicPluginTensorDesc, void>>());

// ---- Slots ----

#define LONG_PICKERS(q)                                                                            \
  template <class W, class C, class R, class A, class B, class D, class E, class F, class G>       \
  PICK(6, q, A, B, D, E, F, G)                                                                     \
  template <class W, class C, class R, class A, class B, class D, class E, class F, class G, class H> \
  PICK(7, q, A, B, D, E, F, G, H)
LONG_PICKERS()
LONG_PICKERS(const)

// TensorRT 10 has two overloads of registerCreator that differ only in the creator's class.
template <class Creator, class Registry> Fact registering(bool (Registry::*method)(Creator&, Str)) {
  return slot_of(method);
}
