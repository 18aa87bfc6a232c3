// A Rust plugin as TensorRT 10 and later want it: an IPluginCreatorV3One of IPluginV3 objects, each of
// which has an object for each of its three capabilities.

#include <algorithm>

#include "plugin.h"

namespace trt {
namespace {

using Desc = TensorDesc<I64>;

struct Types {
  std::type_info const& versioned = class_named("N8nvinfer119IVersionedInterfaceE");
  std::type_info const& any_creator = class_named("N8nvinfer15v_1_023IPluginCreatorInterfaceE", &versioned);
  std::type_info const& creator = class_named("N8nvinfer15v_1_019IPluginCreatorV3OneE", &any_creator);
  std::type_info const& plugin = class_named("N8nvinfer15v_1_09IPluginV3E", &versioned);
  std::type_info const& capability = class_named("N8nvinfer15v_1_017IPluginCapabilityE", &versioned);
  std::type_info const& core = class_named("N8nvinfer15v_1_016IPluginV3OneCoreE", &capability);
  std::type_info const& build = class_named("N8nvinfer15v_1_017IPluginV3OneBuildE", &capability);
  std::type_info const& runtime = class_named("N8nvinfer15v_1_019IPluginV3OneRuntimeE", &capability);
};

Types const& types() {
  static Types const types;
  return types;
}

// A new IPluginV3, which TensorRT owns. It is null if `layer` is, or if memory has run out.
Ptr make_plugin(SharedLayer const& layer) noexcept;

class Core : public Posing {
public:
  explicit Core(Operator const& of) : Posing(of.api, "PLUGIN_V3ONE_CORE", Fact::v3_core_slots, types().core), of_(of) {
    put(Fact::v3_name, +[](Core const* self) { return self->of_.name.c_str(); });
    put(Fact::v3_version, +[](Core const* self) { return self->of_.version.c_str(); });
    put(Fact::v3_space, +[](Core const* self) { return self->of_.space.c_str(); });
  }

private:
  Operator const& of_;
};

class Building : public Posing {
public:
  explicit Building(PluginLayer const& layer)
      : Posing(layer.of.api, "PLUGIN_V3ONE_BUILD", Fact::v3_build_slots, types().build), layer_(layer),
        format_limit_(api().get(Fact::v3_usual_format_limit)) {
    using Self = Building const*;
    put(Fact::v3_configure, +[](Self, Ptr, I32, Ptr, I32) { return I32(0); });
    put(Fact::v3_output_count, +[](Self self) { return self->layer_.output_count; });
    put(Fact::v3_output_types, +[](Self self, I32* outputs, I32 output_count, I32 const* inputs, I32 count) {
      std::vector<I32> types;
      return self->layer_.output_types(inputs, count, false, types) ? hand_over(types, outputs, output_count) : 1;
    });
    put(Fact::v3_output_shapes,
        +[](Self self, Exprs const* inputs, I32 count, Ptr, I32 shape_count, Exprs* outputs, I32 output_count, Ptr builder) {
          if (shape_count > 0) return self->layer_.fail("its node has shape inputs, which a Rust plugin cannot read"), 1;
          std::vector<Exprs> shapes;
          return self->layer_.output_shapes(inputs, count, builder, shapes) ? hand_over(shapes, outputs, output_count) : 1;
        });
    put(Fact::v3_accepts, +[](Self self, I32 position, RangeDesc const* tensors, I32 inputs, I32 outputs) {
      return self->layer_.accepts(position, tensors, inputs, outputs);
    });
    put(Fact::v3_workspace, +[](Self self, RangeDesc const* inputs, I32 count, Ptr, I32) { return self->layer_.workspace(inputs, count); });

    // The answers that the header gives by default.
    put(Fact::v3_tactics, +[](Self, Ptr, I32) { return I32(0); });
    put(Fact::v3_tactic_count, +[](Self) { return I32(0); });
    put(Fact::v3_format_limit, +[](Self self) { return self->format_limit_; });
    for (Fact slot : {Fact::v3_timing_key, Fact::v3_metadata}) put(slot, +[](Self) -> Str { return nullptr; });
  }

private:
  // Copies an answer for each output, and returns the status.
  template <class T> static I32 hand_over(std::vector<T> const& answers, T* outputs, I32 count) {
    if (answers.size() != Size(count)) return 1;
    return std::copy(answers.begin(), answers.end(), outputs), 0;
  }

  PluginLayer const& layer_;
  I32 format_limit_;
};

class Running : public Posing {
public:
  explicit Running(SharedLayer const& layer)
      : Posing(layer->of.api, "PLUGIN_V3ONE_RUNTIME", Fact::v3_runtime_slots, types().runtime), layer_(layer),
        saved_{"saved", layer->saved.data(), api().get(Fact::field_bytes), I32(layer->saved.size())} {
    using Self = Running const*;
    put(Fact::v3_set_tactic, +[](Self, I32) { return I32(0); });
    put(Fact::v3_reshape, +[](Self, Ptr, I32, Ptr, I32) { return I32(0); });
    put(Fact::v3_enqueue, +[](Self self, Desc const* inputs, Desc const* outputs, Ptr const* from, Ptr const* to, Ptr workspace, Ptr stream) {
      return I32(!self->layer_->run(inputs, outputs, from, to, workspace, stream));
    });
    put(Fact::v3_attach, +[](Self self, Ptr) { return make_plugin(self->layer_); });
    put(Fact::v3_save, +[](Self self) { return &self->list_; });
  }

private:
  SharedLayer layer_;
  FieldDesc saved_;
  FieldList list_{1, &saved_};
};

class Plugin : public Posing {
public:
  explicit Plugin(SharedLayer const& layer)
      : Posing(layer->of.api, "PLUGIN", Fact::v3_slots, types().plugin), layer_(layer), core_(layer->of), building_(*layer),
        running_(layer) {
    using Self = Plugin const*;
    put(Fact::delete_IPluginV3, +[](Self self) { delete self; });
    put(Fact::v3_clone, +[](Self self) { return make_plugin(self->layer_); });
    put(Fact::v3_capability, +[](Self self, I32 which) -> Ptr {
      if (self->api().is(Fact::v3_is_core, which)) return &self->core_;
      if (self->api().is(Fact::v3_is_build, which)) return &self->building_;
      return self->api().is(Fact::v3_is_runtime, which) ? &self->running_ : nullptr;
    });
  }

private:
  SharedLayer layer_;
  Core core_;
  Building building_;
  Running running_;
};

Ptr make_plugin(SharedLayer const& layer) noexcept try {
  return layer ? new Plugin(layer) : nullptr;
} catch (...) {
  return nullptr;
}

class Creator : public Posing {
public:
  explicit Creator(Operator const& of) : Posing(of.api, "PLUGIN CREATOR_V3ONE", Fact::v3_creator_slots, types().creator), of_(of) {
    using Self = Creator const*;
    put(Fact::v3_creator_name, +[](Self self) { return self->of_.name.c_str(); });
    put(Fact::v3_creator_version, +[](Self self) { return self->of_.version.c_str(); });
    put(Fact::v3_creator_space, +[](Self self) { return self->of_.space.c_str(); });
    put(Fact::v3_creator_fields, +[](Self self) { return self->of_.fields(); });
    put(Fact::v3_create, +[](Self self, Str layer, FieldList const* list, I32 phase) {
      if (!self->api().is(Fact::v3_is_loading, phase)) return make_plugin(self->of_.create(layer, list));
      // Any other fields were saved by another plugin of this name. Rust refuses the empty bytes.
      bool const is_ours = list && list->count == 1 && self->api().is(Fact::field_bytes, list->fields->type) && list->fields->length > 0;
      return make_plugin(self->of_.restore(layer, is_ours ? list->fields->data : nullptr, is_ours ? list->fields->length : 0));
    });
  }

private:
  Operator const& of_;
};

} // namespace

bool register_v3(Ref const& registry, Operator const& of) {
  auto creator = std::make_unique<Creator>(of);
  if (!Virtual<bool(Ptr, Str)>::call(registry.self(), of.api.get(Fact::v3_register), creator.get(), of.space.c_str())) return false;
  return creator.release(), true;
}

} // namespace trt
