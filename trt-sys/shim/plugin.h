// Plugins that are written in Rust: what the two interfaces in plugin_v2.cpp and plugin_v3.cpp share.
#pragma once

#include "callbacks.h"

namespace trt {

struct LayerBox;
struct OperatorBox;
struct PluginName;

// Adds an operator to the registry for the life of the process. False if the registry refuses it.
bool register_plugin(Api const& api, Size get_registry, PluginName const& name, rust::Box<OperatorBox> maker);

// An object that TensorRT may take for one of its own classes, also in a dynamic_cast.
class Posing : public Callback {
protected:
  Posing(Api const& api, Str kind, Fact slots, std::type_info const& type) : Callback(api, kind, slots) { pose_as(type); }
};

// The run-time type information of a class with this mangled name, and at most one base. It is never freed.
std::type_info const& class_named(Str name, std::type_info const* base = nullptr);

class PluginLayer;
using SharedLayer = std::shared_ptr<PluginLayer const>;

// One registered operator. It is never destroyed, so its layers refer to it.
class Operator {
public:
  Operator(Api const& api, PluginName const& name, rust::Box<OperatorBox> maker);
  ~Operator();

  // The layer for a node of a model, or one that a plan has saved. Null if that fails.
  SharedLayer create(Str layer, FieldList const* fields) const noexcept;
  SharedLayer restore(Str layer, Ptr saved, Size size) const noexcept;

  FieldList const* fields() const noexcept { return &list_; }

  Api const& api;
  std::string const name, version, space;

private:
  rust::Box<OperatorBox> maker_;
  std::vector<std::string> attributes_;
  std::vector<FieldDesc> fields_;
  FieldList list_;
};

// One layer of a network or an engine. It never changes, so all of TensorRT's clones share it.
//
// A method that fails has told Rust why.
class PluginLayer {
public:
  PluginLayer(Operator const& of, rust::Box<LayerBox> layer);
  ~PluginLayer();

  bool output_types(I32 const* inputs, I32 count, bool is_loose, std::vector<I32>& outputs) const noexcept;
  bool output_shapes(Exprs const* inputs, I32 count, Ptr builder, std::vector<Exprs>& outputs) const noexcept;

  // `Desc` is TensorDesc<I32> for TensorRT 8. For the rest it is RangeDesc, or TensorDesc<I64> in a run.
  template <class Desc> bool accepts(I32 position, Desc const* tensors, I32 inputs, I32 outputs) const noexcept;
  template <class Desc> Size workspace(Desc const* inputs, I32 count) const noexcept;
  template <class Desc>
  bool run(Desc const* inputs, Desc const* outputs, Ptr const* input_addresses, Ptr const* output_addresses,
           Ptr workspace, Ptr stream) const noexcept;

  void fail(Str why) const noexcept;

  Operator const& of;
  I32 input_count, output_count;
  rust::Slice<std::uint8_t const> saved;

private:
  template <class Body> bool attempt(Body body) const noexcept;

  rust::Box<LayerBox> layer_;
};

// Each makes the creator of its interface and registers it. It returns whether the registry took it.
bool register_v2(Ref const& registry, Operator const& of);
bool register_v3(Ref const& registry, Operator const& of);

} // namespace trt
