// Replaces the weights of a loaded engine, by name or from an ONNX model.
#pragma once

#include <algorithm>

#include "engine.h"

namespace trt {

class Refitter {
public:
  Refitter(Engine const& engine, Size entry);

  rust::Vec<rust::String> all() const { return names<Fact::all_weights>(); }
  rust::Vec<rust::String> missing() const { return names<Fact::missing_weights>(); }
  bool set(rust::Str name, DataType type, rust::Slice<std::uint8_t const> values, I64 count);
  void read_model(Size entry, rust::Slice<std::uint8_t const> model, rust::Slice<std::uint8_t const> path);
  void apply() { refitter_.must<Fact::refit>(); }

private:
  template <Fact list> rust::Vec<rust::String> names() const {
    std::vector<Str> found(std::max(refitter_.call<list>(0, nullptr), 0));
    refitter_.call<list>(I32(found.size()), found.data());
    rust::Vec<rust::String> all;
    for (Str name : found)
      if (name) all.push_back(to_text(name));
    return all;
  }

  // Members are destroyed last to first. The reader owns weights that it has given to the refitter.
  TRT_OWNED(IRefitter) refitter_;
  std::unique_ptr<Owned<Fact::delete_IParserRefitter>> reader_;
};

std::unique_ptr<Refitter> create_refitter(Engine const& engine, Size entry);

} // namespace trt
