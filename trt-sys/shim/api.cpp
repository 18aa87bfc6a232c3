#include "api.h"

#include "callbacks.h"
#include "trt-sys/src/ffi.rs.h"

namespace trt {
namespace {

Str const keys[] = {
#define TRT_CLASS(name) TRT_DELETE_KEY(name), TRT_IMPL_KEY(name),
#define TRT_CALL(id, ...) TRT_CALL_KEY(__VA_ARGS__),
#define TRT_ENUM(id, ...) TRT_ENUM_KEY(__VA_ARGS__),
#define TRT_VALUE(id, key, ...) key,
#include "calls.def"
};

Ptr create(Size entry, Str name, Ptr logger, I32 version) {
  if (!entry) throw std::runtime_error(std::string("this library has no ") + name);
  Ptr object = reinterpret_cast<Ptr (*)(Ptr, I32)>(entry)(logger, version);
  if (!succeeded(object)) throw std::runtime_error(std::string(name) + " failed");
  return object;
}

Fact fact_of(Flag flag) noexcept {
  switch (flag) {
  case Flag::Sparse: return Fact::flag_sparse;
  case Flag::Refit: return Fact::flag_refit;
  case Flag::RefitIdentical: return Fact::flag_refit_identical;
  case Flag::Strip: return Fact::flag_strip;
  case Flag::WeightStreaming: return Fact::flag_streaming;
  case Flag::VersionCompatible: return Fact::flag_version_compatible;
  case Flag::ExcludeLeanRuntime: return Fact::flag_exclude_lean;
  case Flag::DirectIo: return Fact::flag_direct_io;
  case Flag::GpuFallback: return Fact::flag_gpu_fallback;
  default: return Fact::flag_tf32;
  }
}

} // namespace

constexpr I32 Table::absent;

Table::Table(rust::Str table) {
  std::string const text(table);
  for (Str key : keys) {
    std::string const start = std::string("\n") + key + " = ";
    Size const at = text.find(start);
    if (at == std::string::npos) throw std::runtime_error(std::string("the ABI table lacks ") + key);
    std::string const value = text.substr(at + start.size(), 16);
    facts_.push_back(value.compare(0, 4, "none") == 0 ? absent : std::stoi(value));
  }
}

I32 Table::get(Fact fact) const {
  if (!has(fact)) throw std::runtime_error(std::string("this release has no ") + keys[Size(fact)]);
  return facts_[Size(fact)];
}

Api::Api(rust::Str table, I32 version, Size create_runtime, Size create_builder)
    : Table(table), version_(version), create_runtime_(create_runtime), create_builder_(create_builder) {
  logger_ = std::make_unique<Logger>(*this);
  if (has(Fact::binding_count)) recorder_ = std::make_unique<Recorder>(*this);
}

Api::~Api() = default;

bool Api::supports(Feature feature) const noexcept {
  switch (feature) {
  case Feature::Builder: return create_builder_ != 0;
  case Feature::Fp16Flag: return has(Fact::flag_fp16);
  case Feature::Calibration: return has(Fact::set_calibrator);
  case Feature::HardwareCompatibility: return has(Fact::set_compatibility);
  case Feature::Inspector: return has(Fact::create_inspector);
  case Feature::LayerTimes: return has(Fact::profile_enqueues);
  case Feature::OptimizationLevel: return has(Fact::set_level);
  case Feature::Progress: return has(Fact::set_monitor);
  case Feature::RegistryLibraries: return has(Fact::load_library);
  case Feature::KernelCache: return has(Fact::create_cache);
  case Feature::SharedProfiles: return !has(Fact::binding_count);
  case Feature::ProfileSharingOption: return has(Fact::binding_count) && has(Fact::profile_sharing);
  case Feature::StrongTypingOption: return has(Fact::flag_fp16) && has(Fact::strongly_typed);
  case Feature::AuxStreams: return has(Fact::set_aux_streams) || has(Fact::set_aux_streams_checked);
  case Feature::DlaPools: return has(Fact::pool_dla_sram);
  case Feature::ModelRefitter: return has(Fact::read_weights);
  case Feature::WeightBudget: return has(Fact::set_budget);
  default: return false;
  }
}

bool Api::has_flag(Flag flag) const noexcept { return has(fact_of(flag)); }

I32 Api::flag(Flag flag) const { return get(fact_of(flag)); }

Ptr Api::logger() const noexcept { return logger_.get(); }

Ptr Api::create_runtime() const {
  return create(create_runtime_, "createInferRuntime", logger(), version_);
}

Ptr Api::create_builder() const {
  return create(create_builder_, "createInferBuilder", logger(), version_);
}

Ptr Api::create_refitter(Size entry, Ptr engine) const {
  if (!entry) throw std::runtime_error("this library has no createInferRefitter");
  Ptr const refitter = reinterpret_cast<Ptr (*)(Ptr, Ptr, I32)>(entry)(engine, logger(), version_);
  if (!succeeded(refitter)) throw std::runtime_error("createInferRefitter failed");
  return refitter;
}

void Api::watch_registry(Size get_registry) const {
  Ptr const found = recorder_ ? reinterpret_cast<Ptr (*)()>(get_registry)() : nullptr;
  if (!found) return;
  Ref const registry(*this, found);
  if (!registry.call<Fact::registry_recorder>()) registry.call<Fact::set_registry_recorder>(recorder_.get());
}

void Api::load_library(Size get_registry, rust::Slice<std::uint8_t const> path) const {
  Ptr const registry = reinterpret_cast<Ptr (*)()>(get_registry)();
  if (!succeeded(registry)) throw std::runtime_error("getPluginRegistry failed");
  // Its handle is opaque, and need not be an address.
  if (!Ref(*this, registry).call<Fact::load_library>(std::string(path.begin(), path.end()).c_str()))
    throw std::runtime_error("loadLibrary failed");
}

bool Api::init_plugins(Size entry) const {
  return reinterpret_cast<bool (*)(Ptr, Str)>(entry)(logger(), "");
}

std::unique_ptr<Api> open_api(rust::Str table, I32 version, Size create_runtime, Size create_builder) {
  return std::make_unique<Api>(table, version, create_runtime, create_builder);
}

} // namespace trt
