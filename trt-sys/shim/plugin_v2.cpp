// A Rust plugin as TensorRT 8 wants it: an IPluginCreator of IPluginV2DynamicExt objects.
//
// Most of these methods cannot report a failure, and what TensorRT makes of a senseless answer is not
// documented. So one that fails gives a harmless answer, and Rust, which knows of the failure, throws
// away whatever TensorRT goes on to make.

#include <algorithm>

#include "plugin.h"

namespace trt {
namespace {

using Desc = TensorDesc<I32>;

class Plugin : public Posing {
public:
  // TensorRT owns the result, which is null if `layer` is, or if memory has run out.
  static Ptr make(SharedLayer const& layer) noexcept try {
    return layer ? new Plugin(layer) : nullptr;
  } catch (...) {
    return nullptr;
  }

private:
  using Self = Plugin const*;

  static std::type_info const& type() {
    static auto const& type = class_named(
        "N8nvinfer119IPluginV2DynamicExtE", &class_named("N8nvinfer112IPluginV2ExtE", &class_named("N8nvinfer19IPluginV2E")));
    return type;
  }

  explicit Plugin(SharedLayer const& layer)
      : Posing(layer->of.api, "", Fact::v2_slots, type()), layer_(layer),
        // The top byte tells TensorRT which of the V2 interfaces this is.
        release_(api().get(Fact::v2_kind) << 24 | (api().version() & 0xffffff)), f32_(api().get(Fact::type_f32)) {
    put(Fact::v2_release, +[](Self self) { return self->release_; });
    put(Fact::v2_name, +[](Self self) { return self->layer_->of.name.c_str(); });
    put(Fact::v2_version, +[](Self self) { return self->layer_->of.version.c_str(); });
    put(Fact::v2_space, +[](Self self) { return self->layer_->of.space.c_str(); });
    put(Fact::v2_clone, +[](Self self) { return make(self->layer_); });
    for (Fact slot : {Fact::v2_destroy, Fact::delete_IPluginV2}) put(slot, +[](Self self) { delete self; });
    put(Fact::v2_initialize, +[](Self) { return I32(0); });
    put(Fact::v2_saved_size, +[](Self self) { return self->layer_->saved.size(); });
    put(Fact::v2_save, +[](Self self, std::uint8_t* to) { std::copy_n(self->layer_->saved.data(), self->layer_->saved.size(), to); });

    put(Fact::v2_output_count, +[](Self self) { return self->layer_->output_count; });
    put(Fact::v2_output_type, +[](Self self, I32 index, I32 const* inputs, I32 count) {
      // TensorRT 8 converts between fp32 and fp16 wherever a layer needs it.
      std::vector<I32> types;
      return self->layer_->output_types(inputs, count, true, types) && Size(index) < types.size() ? types[index] : self->f32_;
    });
    put(Fact::v2_output_shape, +[](Self self, I32 index, Exprs const* inputs, I32 count, Ptr builder) {
      std::vector<Exprs> shapes;
      if (self->layer_->output_shapes(inputs, count, builder, shapes) && Size(index) < shapes.size()) return shapes[index];
      return count > 0 ? inputs[0] : Exprs{};
    });
    put(Fact::v2_accepts, +[](Self self, I32 position, Desc const* tensors, I32 inputs, I32 outputs) {
      return self->layer_->accepts(position, tensors, inputs, outputs);
    });
    put(Fact::v2_workspace, +[](Self self, Desc const* inputs, I32 count, Ptr, I32) { return self->layer_->workspace(inputs, count); });
    put(Fact::v2_enqueue, +[](Self self, Desc const* inputs, Desc const* outputs, Ptr const* from, Ptr const* to, Ptr workspace, Ptr stream) {
      return I32(!self->layer_->run(inputs, outputs, from, to, workspace, stream));
    });

    put(Fact::v2_old_shape, +[](Self, I32, Ptr, I32) { return DimsOf<I32>{-1, {}}; });
    put(Fact::v2_old_accepts, +[](Self, I32, I32) { return false; });
    put(Fact::v2_old_workspace, +[](Self, I32) { return Size(0); });
    put(Fact::v2_old_enqueue, +[](Self, I32, Ptr, Ptr, Ptr, Ptr) { return I32(1); });
    put(Fact::v2_old_output_broadcast, +[](Self, I32, Ptr, I32) { return false; });
    put(Fact::v2_old_input_broadcast, +[](Self, I32) { return true; });
  }

  SharedLayer layer_;
  I32 release_, f32_;
};

class Creator : public Posing {
public:
  explicit Creator(Operator const& of) : Posing(of.api, "", Fact::v2_creator_slots, type()), of_(of) {
    using Self = Creator const*;
    put(Fact::v2_creator_release, +[](Self self) { return self->api().version(); });
    put(Fact::v2_creator_name, +[](Self self) { return self->of_.name.c_str(); });
    put(Fact::v2_creator_version, +[](Self self) { return self->of_.version.c_str(); });
    put(Fact::v2_creator_space, +[](Self self) { return self->of_.space.c_str(); });
    put(Fact::v2_creator_fields, +[](Self self) { return self->of_.fields(); });
    put(Fact::v2_create, +[](Self self, Str layer, FieldList const* fields) { return Plugin::make(self->of_.create(layer, fields)); });
    put(Fact::v2_restore, +[](Self self, Str layer, Ptr saved, Size size) { return Plugin::make(self->of_.restore(layer, saved, size)); });
  }

private:
  static std::type_info const& type() {
    static auto const& type = class_named("N8nvinfer114IPluginCreatorE");
    return type;
  }

  Operator const& of_;
};

} // namespace

bool register_v2(Ref const& registry, Operator const& of) {
  auto creator = std::make_unique<Creator>(of);
  if (!Virtual<bool(Ptr, Str)>::call(registry.self(), of.api.get(Fact::v2_register), creator.get(), of.space.c_str())) return false;
  return creator.release(), true;
}

} // namespace trt
