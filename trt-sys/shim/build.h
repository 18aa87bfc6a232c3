// One build of a plan from ONNX: builder, network, parser and configuration together.
#pragma once

#include "api.h"

namespace trt {

struct NetworkInput;
struct InputRange;
struct ParseError;

class Build {
public:
  Build(Api const& api, Size create_parser);

  bool parse(rust::Slice<std::uint8_t const> model, rust::Slice<std::uint8_t const> path);
  rust::Vec<ParseError> parse_errors() const;
  rust::Vec<NetworkInput> inputs() const;

  void set_name(rust::Str name);
  void allow_fp16();
  void set_workspace(Size bytes);
  void target_turing();
  bool use_vendor_libraries(bool use);
  void add_profile(rust::Slice<InputRange const> ranges);
  std::unique_ptr<HostMemory> serialize();

private:
  // Members are destroyed last to first. The network points into the parser's weights, and the
  // parser into the network; neither looks while it is destroyed.
  TRT_OWNED(IBuilder) builder_;
  TRT_OWNED(INetworkDefinition) network_;
  TRT_OWNED(IBuilderConfig) config_;
  Owned<Fact::delete_IParser> parser_;
  U32 default_tactics_;
};

std::unique_ptr<Build> create_build(Api const& api, Size create_parser);

} // namespace trt
