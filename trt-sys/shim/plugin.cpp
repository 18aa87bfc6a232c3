#include "plugin.h"

#include <cxxabi.h>

#include <cstring>

#include "trt-sys/src/plugin/ffi.rs.h"

namespace trt {
namespace {

// What a struct describes, and the largest shape that it allows.
template <class Extent> TensorDesc<Extent> const& desc_of(TensorDesc<Extent> const& it) { return it; }
TensorDesc<I64> const& desc_of(RangeDesc const& it) { return it.desc; }
DimsOf<I32> const& largest(TensorDesc<I32> const& it) { return it.dims; }
DimsOf<I64> const& largest(RangeDesc const& it) { return it.max; }

rust::Slice<std::uint8_t const> bytes(Ptr data, Size size) noexcept {
  return {static_cast<std::uint8_t const*>(data && size ? data : ""), data ? size : 0};
}

Field to_field(Api const& api, FieldDesc const& it) {
  auto const with = [&](FieldKind kind, Size width) {
    return Field{to_text(it.name), kind, bytes(it.data, it.length > 0 ? width * Size(it.length) : 0)};
  };
  // No other kind is read: the ONNX parser marks a tensor of a type that it does not know as fp16,
  // with a length that can be twice that of its data.
  return api.is(Fact::field_f32, it.type)    ? with(FieldKind::F32, 4)
         : api.is(Fact::field_i32, it.type)  ? with(FieldKind::I32, 4)
         : api.is(Fact::field_i64, it.type)  ? with(FieldKind::I64, 8)
         : api.is(Fact::field_text, it.type) ? with(FieldKind::Text, 1)
                                             : with(FieldKind::Other, 0);
}

// The extents that are constant, and -1 for the others.
Extents known_extents(Api const& api, Exprs const& shape) {
  if (shape.rank < 0 || shape.rank > max_rank) throw std::runtime_error("an input has no valid shape");
  Extents known{};
  for (I32 axis = 0; axis < shape.rank; ++axis) {
    Ref const extent(api, shape.extents[axis], Fact::impl_IDimensionExpr);
    known.values.push_back(!extent.call<Fact::expr_is_constant>() ? -1
                           : api.has(Fact::expr_value_64)         ? extent.call<Fact::expr_value_64>()
                                                                  : extent.call<Fact::expr_value_32>());
  }
  return known;
}

// TensorRT's expression for a step, after those for the `earlier` ones.
Ptr express(Ref const& builder, Step const& step, Exprs const* inputs, I32 count, std::vector<Ptr> const& earlier) {
  Api const& api = builder.api();
  auto const apply = [&](Fact operation) {
    return builder.must<Fact::expr_operation>(api.get(operation), earlier.at(step.first), earlier.at(step.second));
  };
  switch (step.operation) {
  case Operation::Input:
    if (step.first < 0 || step.first >= count || step.second < 0 || step.second >= inputs[step.first].rank) break;
    return inputs[step.first].extents[step.second];
  case Operation::Constant:
    if (api.has(Fact::expr_constant_64)) return builder.must<Fact::expr_constant_64>(step.first);
    if (step.first != I32(step.first)) throw std::runtime_error("an extent does not fit this release's 32 bits");
    return builder.must<Fact::expr_constant_32>(I32(step.first));
  case Operation::Sum: return apply(Fact::expr_sum);
  case Operation::Difference: return apply(Fact::expr_difference);
  case Operation::Product: return apply(Fact::expr_product);
  case Operation::FloorDiv: return apply(Fact::expr_floor_div);
  case Operation::CeilDiv: return apply(Fact::expr_ceil_div);
  case Operation::Min: return apply(Fact::expr_min);
  case Operation::Max: return apply(Fact::expr_max);
  }
  throw std::runtime_error("an extent has no valid expression");
}

} // namespace

std::type_info const& class_named(Str name, std::type_info const* base) {
  // Declaring classes with NVIDIA's names would do too, but their symbols could replace the real ones.
  if (!base) return *new abi::__class_type_info(name);
  return *new abi::__si_class_type_info(name, static_cast<abi::__class_type_info const*>(base));
}

bool register_plugin(Api const& api, Size get_registry, PluginName const& name, rust::Box<OperatorBox> maker) {
  Ptr const registry = reinterpret_cast<Ptr (*)()>(get_registry)();
  if (!succeeded(registry)) throw std::runtime_error("getPluginRegistry failed");
  auto it = std::make_unique<Operator>(api, name, std::move(maker));
  if (!(api.has(Fact::v3_register) ? register_v3 : register_v2)(Ref(api, registry), *it)) return false;
  return it.release(), true;
}

// ---- Operator ----

Operator::Operator(Api const& api, PluginName const& given, rust::Box<OperatorBox> maker)
    : api(api), name(given.name), version(given.version), space(given.space), maker_(std::move(maker)),
      attributes_(given.attributes.begin(), given.attributes.end()) {
  // The parser reads only the names. A field's type is that of the node's attribute.
  for (std::string const& attribute : attributes_)
    fields_.push_back({attribute.c_str(), nullptr, api.get(Fact::field_bytes), 0});
  list_ = {I32(fields_.size()), fields_.data()};
}

Operator::~Operator() = default;

SharedLayer Operator::create(Str layer, FieldList const* given) const noexcept try {
  std::vector<Field> fields;
  for (I32 i = 0; given && i < given->count; ++i) fields.push_back(to_field(api, given->fields[i]));
  return std::make_shared<PluginLayer>(*this, maker_->create(to_text(layer), {fields.data(), fields.size()}));
} catch (...) {
  return nullptr;
}

SharedLayer Operator::restore(Str layer, Ptr saved, Size size) const noexcept try {
  return std::make_shared<PluginLayer>(*this, maker_->restore(to_text(layer), bytes(saved, size)));
} catch (...) {
  return nullptr;
}

// ---- PluginLayer ----

PluginLayer::PluginLayer(Operator const& of, rust::Box<LayerBox> layer)
    : of(of), input_count(layer->input_count()), output_count(layer->output_count()), saved(layer->saved()),
      layer_(std::move(layer)) {}

PluginLayer::~PluginLayer() = default;

void PluginLayer::fail(Str why) const noexcept { layer_->fail(bytes(why, std::strlen(why))); }

// No exception may reach TensorRT, whose plugin methods are all noexcept.
template <class Body> bool PluginLayer::attempt(Body body) const noexcept try {
  return body(), true;
} catch (rust::Error const&) {
  return false;
} catch (std::exception const& exception) {
  return fail(exception.what()), false;
} catch (...) {
  return fail("a C++ exception of unknown type was thrown"), false;
}

bool PluginLayer::output_types(I32 const* inputs, I32 count, bool is_loose, std::vector<I32>& outputs) const noexcept {
  return attempt([&] {
    std::vector<DataType> types;
    for (I32 i = 0; i < count; ++i) types.push_back(to_data_type(of.api, inputs[i]));
    std::vector<DataType> given(output_count);
    layer_->output_types({types.data(), types.size()}, is_loose, {given.data(), given.size()});
    for (DataType type : given) outputs.push_back(from_data_type(of.api, type));
  });
}

bool PluginLayer::output_shapes(Exprs const* inputs, I32 count, Ptr builder, std::vector<Exprs>& outputs) const noexcept {
  return attempt([&] {
    std::vector<Extents> known;
    for (I32 i = 0; i < count; ++i) known.push_back(known_extents(of.api, inputs[i]));
    Shapes const shapes = layer_->output_shapes({known.data(), known.size()});
    Ref const expressions(of.api, builder, Fact::impl_IExprBuilder);
    std::vector<Ptr> steps;
    for (Step const& step : shapes.steps) steps.push_back(express(expressions, step, inputs, count, steps));
    for (Extents const& shape : shapes.outputs) {
      if (shape.values.size() > Size(max_rank)) throw std::runtime_error("an output has more than 8 dimensions");
      Exprs output{};
      for (I64 step : shape.values) output.extents[output.rank++] = steps.at(step);
      outputs.push_back(output);
    }
    if (outputs.size() != Size(output_count)) throw std::runtime_error("it did not give one shape for each output");
  });
}

template <class Desc> bool PluginLayer::accepts(I32 position, Desc const* tensors, I32 inputs, I32 outputs) const noexcept {
  // A run is not told the counts, so this refusal is what makes it safe to assume them.
  bool is_accepted = inputs == input_count && outputs == output_count;
  return attempt([&] {
    std::vector<DataType> types;
    // The descriptions after `position` are not valid yet.
    for (I32 i = 0; is_accepted && i <= position; ++i) {
      is_accepted = of.api.is(Fact::linear, desc_of(tensors[i]).format);
      types.push_back(to_data_type(of.api, desc_of(tensors[i]).type));
    }
    is_accepted = is_accepted && layer_->accepts({types.data(), types.size()});
  }) && is_accepted;
}

template <class Desc> Size PluginLayer::workspace(Desc const* inputs, I32 count) const noexcept {
  Size size = 0;
  attempt([&] {
    std::vector<Extents> shapes;
    for (I32 i = 0; i < count; ++i) shapes.push_back({to_shape(largest(inputs[i]))});
    size = layer_->workspace({shapes.data(), shapes.size()});
  });
  return size;
}

template <class Desc>
bool PluginLayer::run(Desc const* inputs, Desc const* outputs, Ptr const* input_addresses, Ptr const* output_addresses,
                      Ptr workspace, Ptr stream) const noexcept {
  return attempt([&] {
    std::vector<Operand> operands;
    operands.reserve(input_count + output_count);
    auto const add = [&](Desc const& it, Ptr address) {
      if (!of.api.is(Fact::linear, it.format)) throw std::runtime_error("the plan gives it a tensor that is not row-major");
      operands.push_back({to_data_type(of.api, it.type), to_shape(it.dims), reinterpret_cast<Size>(address)});
    };
    for (I32 i = 0; i < input_count; ++i) add(inputs[i], input_addresses[i]);
    for (I32 i = 0; i < output_count; ++i) add(outputs[i], output_addresses[i]);
    layer_->run({operands.data(), operands.size()}, reinterpret_cast<Size>(workspace), reinterpret_cast<Size>(stream));
  });
}

template bool PluginLayer::accepts(I32, TensorDesc<I32> const*, I32, I32) const noexcept;
template bool PluginLayer::accepts(I32, RangeDesc const*, I32, I32) const noexcept;
template Size PluginLayer::workspace(TensorDesc<I32> const*, I32) const noexcept;
template Size PluginLayer::workspace(RangeDesc const*, I32) const noexcept;
template bool PluginLayer::run(TensorDesc<I32> const*, TensorDesc<I32> const*, Ptr const*, Ptr const*, Ptr, Ptr) const noexcept;
template bool PluginLayer::run(TensorDesc<I64> const*, TensorDesc<I64> const*, Ptr const*, Ptr const*, Ptr, Ptr) const noexcept;

} // namespace trt
