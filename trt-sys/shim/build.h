// One build of a plan from ONNX: builder, network, parser and configuration together.
#pragma once

#include "callbacks.h"

namespace trt {

struct NetworkInput;
struct InputRange;
struct ParseError;
struct Layer;
struct DynamicRange;
enum class DlaPool : std::uint8_t;
enum class TacticSource : std::uint8_t;

class Build {
public:
  Build(Api const& api, Size create_parser, bool is_strong, rust::Box<Hooks> hooks);
  ~Build();

  bool parse(rust::Slice<std::uint8_t const> model, rust::Slice<std::uint8_t const> path);
  rust::Vec<ParseError> parse_errors() const;
  rust::Vec<NetworkInput> inputs() const;

  void set_name(rust::Str name);
  void share_profiles();
  void allow_fp16();
  void allow_int8();
  void switch_flag(Flag flag, bool on);
  void set_aux_streams(I32 most);
  void set_timing_runs(I32 runs) { config_.call<Fact::set_timing_runs>(runs); }
  I32 dla_cores() const { return builder_.call<Fact::builder_dla_cores>(); }
  void use_dla(I32 core);
  void set_dla_pool(DlaPool pool, Size bytes);
  void set_formats(rust::Str tensor, rust::Slice<Format const> formats);
  void make_int8(rust::Str tensor);
  Size set_dynamic_ranges(rust::Slice<DynamicRange const> ranges);
  rust::Vec<Layer> layers() const;
  void keep_fp32(I32 layer);
  void set_workspace(Size bytes);
  void set_level(I32 level);
  void target_turing();
  void target_ampere_on();
  void keep_layer_details();
  bool set_tactic_source(TacticSource source, bool on);
  bool use_timings(rust::Slice<std::uint8_t const> bytes);
  std::unique_ptr<HostMemory> save_timings() const;
  void report_progress();
  void calibrate();
  void add_profile(rust::Slice<InputRange const> ranges);
  std::unique_ptr<HostMemory> serialize();

private:
  void set_flag(Fact flag) { config_.call<Fact::set_flag>(config_.api().get(flag)); }
  Ref layer(I32 index) const { return {network_.api(), network_.must<Fact::layer>(index), Fact::impl_ILayer}; }
  Ref input_or_output(rust::Str name) const;

  // Members are destroyed last to first. The network points into the parser's weights, and the
  // parser into the network; neither looks while it is destroyed.
  rust::Box<Hooks> hooks_;
  std::unique_ptr<Monitor> monitor_;
  std::unique_ptr<Calibrator> calibrator_;
  TRT_OWNED(IBuilder) builder_;
  std::unique_ptr<TRT_OWNED(ITimingCache)> timings_;
  TRT_OWNED(INetworkDefinition) network_;
  TRT_OWNED(IBuilderConfig) config_;
  Owned<Fact::delete_IParser> parser_;
  Ptr first_profile_ = nullptr;
};

std::unique_ptr<Build> create_build(Api const& api, Size create_parser, bool is_strong, rust::Box<Hooks> hooks);

} // namespace trt
