#include "build.h"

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

std::unique_ptr<Build> create_build(Api const& api, Size create_parser) {
  return std::make_unique<Build>(api, create_parser);
}

Build::Build(Api const& api, Size create_parser)
    : builder_(api, api.create_builder()),
      network_(api, builder_.must<Fact::create_network>(bit(api, Fact::explicit_batch))),
      config_(api, builder_.must<Fact::create_config>()),
      parser_(api, new_parser(api, create_parser, network_.self())),
      default_tactics_(config_.call<Fact::tactic_sources>()) {}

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
    input.is_shape = tensor.call<Fact::input_is_shape>();
    all.push_back(std::move(input));
  }
  return all;
}

void Build::set_name(rust::Str name) { network_.call<Fact::set_network_name>(std::string(name).c_str()); }

void Build::allow_fp16() { config_.call<Fact::set_flag>(config_.api().get(Fact::flag_fp16)); }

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

bool Build::use_vendor_libraries(bool use) {
  Api const& api = config_.api();
  U32 const vendor =
      bit(api, Fact::tactic_cublas) | bit(api, Fact::tactic_cublas_lt) | bit(api, Fact::tactic_cudnn);
  if (!(default_tactics_ & vendor)) return false;
  config_.must<Fact::set_tactic_sources>(use ? default_tactics_ : default_tactics_ & ~vendor);
  return true;
}

void Build::add_profile(rust::Slice<InputRange const> ranges) {
  Api const& api = builder_.api();
  Ref const profile(api, builder_.must<Fact::create_profile>(), Fact::impl_IOptimizationProfile);
  for (InputRange const& input : ranges) {
    std::string const name(input.name);
    auto set = [&](Fact selector, rust::Vec<I64> const& shape) {
      api.with_dims([&](auto dims) {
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
}

std::unique_ptr<HostMemory> Build::serialize() {
  return std::make_unique<HostMemory>(builder_.api(),
                                      builder_.must<Fact::build>(network_.self(), config_.self()));
}

} // namespace trt
