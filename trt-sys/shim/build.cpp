#include "build.h"

#include <map>

#include "trt-sys/src/ffi.rs.h"

namespace trt {
namespace {

U32 bit(Api const& api, Fact position) { return api.has(position) ? 1U << api.get(position) : 0; }

Ptr new_parser(Api const& api, Size entry, Ptr network) {
  auto create = reinterpret_cast<Ptr (*)(Ptr, Ptr, I32)>(entry);
  Ptr parser = create(network, api.logger(), api.get(Fact::parser_version));
  if (!succeeded(parser)) throw std::runtime_error("createNvOnnxParser failed");
  return parser;
}

} // namespace

std::unique_ptr<Build> create_build(Api const& api, Size create_parser, bool is_strong, rust::Box<Hooks> hooks) {
  return std::make_unique<Build>(api, create_parser, is_strong, std::move(hooks));
}

Build::~Build() = default;

Build::Build(Api const& api, Size create_parser, bool is_strong, rust::Box<Hooks> hooks)
    : hooks_(std::move(hooks)), builder_(api, api.create_builder()),
      network_(api, builder_.must<Fact::create_network>(bit(api, is_strong ? Fact::strongly_typed : Fact::explicit_batch))),
      config_(api, builder_.must<Fact::create_config>()),
      parser_(api, new_parser(api, create_parser, network_.self())) {}

bool Build::parse(rust::Slice<std::uint8_t const> model, rust::Slice<std::uint8_t const> path) {
  std::string const file(path.begin(), path.end());
  return parser_.call<Fact::parse>(model.data(), model.size(), file.empty() ? nullptr : file.c_str());
}

rust::Vec<ParseError> Build::parse_errors() const {
  rust::Vec<ParseError> errors;
  for (I32 i = 0, count = parser_.call<Fact::error_count>(); i < count; ++i) {
    Ref const error(parser_.api(), parser_.must<Fact::error>(i));
    errors.push_back({to_text(error.call<Fact::error_text>()), error.call<Fact::error_node>()});
  }
  return errors;
}

rust::Vec<NetworkInput> Build::inputs() const {
  Api const& api = network_.api();
  rust::Vec<NetworkInput> all;
  for (I32 i = 0, count = network_.call<Fact::input_count>(); i < count; ++i) {
    Ref const tensor(api, network_.must<Fact::input>(i), Fact::impl_ITensor);
    NetworkInput input{};
    input.name = to_text(tensor.call<Fact::input_name>());
    input.shape = api.with_dims(
        [&](auto dims) { return to_shape(tensor.call<Fact::input_shape, decltype(dims)>()); });
    input.data_type = to_data_type(api, tensor.call<Fact::input_type>());
    input.is_shape = tensor.call<Fact::input_is_shape>();
    all.push_back(std::move(input));
  }
  return all;
}

void Build::set_name(rust::Str name) { network_.call<Fact::set_network_name>(std::string(name).c_str()); }

void Build::share_profiles() { config_.call<Fact::set_preview>(config_.api().get(Fact::profile_sharing), true); }

void Build::allow_fp16() { set_flag(Fact::flag_fp16); }

void Build::allow_int8() { set_flag(Fact::flag_int8); }

void Build::switch_flag(Flag flag, bool on) {
  I32 const number = config_.api().flag(flag);
  on ? config_.call<Fact::set_flag>(number) : config_.call<Fact::clear_flag>(number);
}

void Build::set_aux_streams(I32 most) {
  if (config_.api().has(Fact::set_aux_streams_checked)) config_.must<Fact::set_aux_streams_checked>(most);
  else config_.call<Fact::set_aux_streams>(most);
}

void Build::use_dla(I32 core) {
  config_.call<Fact::set_device_type>(config_.api().get(Fact::dla));
  config_.call<Fact::set_dla_core>(core);
}

void Build::set_dla_pool(DlaPool pool, Size bytes) {
  Fact const which = pool == DlaPool::Sram        ? Fact::pool_dla_sram
                     : pool == DlaPool::LocalDram ? Fact::pool_dla_local
                                                  : Fact::pool_dla_global;
  config_.call<Fact::set_pool_limit>(config_.api().get(which), bytes);
}

Ref Build::input_or_output(rust::Str name) const {
  I32 const inputs = network_.call<Fact::input_count>(), outputs = network_.call<Fact::output_count>();
  for (I32 i = 0; i < inputs + outputs; ++i) {
    Ptr const found = i < inputs ? network_.must<Fact::input>(i) : network_.must<Fact::output>(i - inputs);
    Ref const tensor(network_.api(), found, Fact::impl_ITensor);
    if (rust::Str(to_text(tensor.call<Fact::input_name>())) == name) return tensor;
  }
  throw std::invalid_argument("the network has no input or output named " + std::string(name));
}

void Build::set_formats(rust::Str tensor, rust::Slice<Format const> formats) {
  U32 mask = 0;
  for (Format format : formats) mask |= 1U << from_format(network_.api(), format);
  input_or_output(tensor).call<Fact::set_formats>(mask);
}

void Build::make_int8(rust::Str tensor) {
  input_or_output(tensor).call<Fact::set_tensor_type>(network_.api().get(Fact::type_i8));
}

Size Build::set_dynamic_ranges(rust::Slice<DynamicRange const> ranges) {
  Api const& api = network_.api();
  std::map<rust::String, float> limits;
  for (DynamicRange const& range : ranges) limits[range.name] = range.limit;
  Size matched = 0;
  auto const set = [&](Ptr found) {
    Ref const tensor(api, found, Fact::impl_ITensor);
    auto const limit = limits.find(to_text(tensor.call<Fact::input_name>()));
    if (limit == limits.end() || !api.is(Fact::type_f32, tensor.call<Fact::input_type>())) return;
    tensor.must<Fact::set_dynamic_range>(-limit->second, limit->second);
    ++matched;
  };
  for (I32 i = 0, count = network_.call<Fact::input_count>(); i < count; ++i) set(network_.must<Fact::input>(i));
  for (I32 index = 0, count = network_.call<Fact::layer_count>(); index < count; ++index) {
    Ref const it = layer(index);
    for (I32 i = 0, outputs = it.call<Fact::layer_output_count>(); i < outputs; ++i) set(it.must<Fact::layer_output>(i));
  }
  return matched;
}

rust::Vec<Layer> Build::layers() const {
  Api const& api = network_.api();
  rust::Vec<Layer> all;
  for (I32 index = 0, count = network_.call<Fact::layer_count>(); index < count; ++index) {
    Ref const it = layer(index);
    Layer out{to_text(it.call<Fact::layer_name>()), {}, true, api.is(Fact::plugin_layer, it.call<Fact::layer_type>())};
    for (I32 i = 0, outputs = it.call<Fact::layer_output_count>(); i < outputs; ++i) {
      Ref const tensor(api, it.must<Fact::layer_output>(i), Fact::impl_ITensor);
      out.outputs.push_back(to_text(tensor.call<Fact::input_name>()));
      out.is_f32 &= api.is(Fact::type_f32, tensor.call<Fact::input_type>());
    }
    all.push_back(std::move(out));
  }
  return all;
}

void Build::keep_fp32(I32 index) {
  Api const& api = network_.api();
  set_flag(api.has(Fact::flag_prefer_precision) ? Fact::flag_prefer_precision : Fact::flag_strict_types);
  Ref const it = layer(index);
  it.call<Fact::set_precision>(api.get(Fact::type_f32));
  for (I32 i = 0, outputs = it.call<Fact::layer_output_count>(); i < outputs; ++i)
    it.call<Fact::set_output_type>(i, api.get(Fact::type_f32));
}

void Build::set_workspace(Size bytes) {
  Api const& api = config_.api();
  if (api.has(Fact::set_pool_limit)) config_.call<Fact::set_pool_limit>(api.get(Fact::pool_workspace), bytes);
  else config_.call<Fact::set_workspace>(bytes);
}

void Build::target_turing() {
  Api const& api = config_.api();
  if (!api.has(Fact::set_target)) return;
  config_.must<Fact::set_target_count>(1);
  config_.must<Fact::set_target>(api.get(Fact::target_turing), 0);
}

void Build::set_level(I32 level) { config_.call<Fact::set_level>(level); }

void Build::target_ampere_on() { config_.call<Fact::set_compatibility>(config_.api().get(Fact::ampere_plus)); }

void Build::keep_layer_details() { config_.call<Fact::set_verbosity>(config_.api().get(Fact::detailed)); }

bool Build::set_tactic_source(TacticSource source, bool on) {
  Fact const facts[] = {Fact::tactic_cublas, Fact::tactic_cublas_lt, Fact::tactic_cudnn, Fact::tactic_edge_mask,
                        Fact::tactic_jit};
  U32 const mask = Size(source) < 5 ? bit(config_.api(), facts[Size(source)]) : 0;
  if (!mask) return false;
  U32 const before = config_.call<Fact::tactic_sources>(), after = on ? before | mask : before & ~mask;
  if (after != before) config_.must<Fact::set_tactic_sources>(after);
  return true;
}

bool Build::use_timings(rust::Slice<std::uint8_t const> bytes) {
  if (timings_) throw std::logic_error("the build has a timing cache already");
  Ptr const cache = config_.call<Fact::create_timings>(bytes.empty() ? nullptr : bytes.data(), bytes.size());
  if (!succeeded(cache)) return false;
  timings_ = std::make_unique<TRT_OWNED(ITimingCache)>(config_.api(), cache);
  return config_.call<Fact::set_timings>(cache, false);
}

std::unique_ptr<HostMemory> Build::save_timings() const {
  return timings_ ? std::make_unique<HostMemory>(config_.api(), timings_->must<Fact::save_timings>()) : nullptr;
}

void Build::report_progress() {
  if (!monitor_) monitor_ = std::make_unique<Monitor>(config_.api(), *hooks_);
  config_.call<Fact::set_monitor>(monitor_.get());
}

void Build::calibrate() {
  if (!calibrator_) calibrator_ = std::make_unique<Calibrator>(config_.api(), *hooks_);
  config_.call<Fact::set_calibrator>(calibrator_.get());
  if (first_profile_) config_.must<Fact::set_calibration_profile>(first_profile_);
}

void Build::add_profile(rust::Slice<InputRange const> ranges) {
  Api const& api = builder_.api();
  Ref const profile(api, builder_.must<Fact::create_profile>(), Fact::impl_IOptimizationProfile);
  for (InputRange const& input : ranges) {
    std::string const name(input.name);
    auto set = [&](Fact selector, rust::Vec<I64> const& shape) {
      if (input.of_values) {
        std::vector<I32> const narrow(shape.begin(), shape.end());
        I32 const select = api.get(selector), count = I32(shape.size());
        return api.has(Fact::set_values_v2) ? profile.must<Fact::set_values_v2>(name.c_str(), select, shape.data(), count)
                                            : profile.must<Fact::set_values>(name.c_str(), select, narrow.data(), count);
      }
      return api.with_dims([&](auto dims) {
        using Dims = decltype(dims);
        fill_dims(dims, shape);
        return api.has(Fact::set_range)
                   ? profile.must<Fact::set_range, Dims>(name.c_str(), api.get(selector), &dims)
                   : profile.must<Fact::set_range_by_value, Dims>(name.c_str(), api.get(selector), dims);
      });
    };
    set(Fact::select_min, input.range.min);
    set(Fact::select_opt, input.range.opt);
    set(Fact::select_max, input.range.max);
  }
  if (config_.call<Fact::add_profile>(profile.self()) < 0)
    throw std::runtime_error("addOptimizationProfile failed");
  if (!first_profile_) first_profile_ = profile.self();
}

std::unique_ptr<HostMemory> Build::serialize() {
  return std::make_unique<HostMemory>(builder_.api(),
                                      builder_.must<Fact::build>(network_.self(), config_.self()));
}

} // namespace trt
