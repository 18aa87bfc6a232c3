#include "engine.h"

#include <algorithm>

#include "trt-sys/src/ffi.rs.h"

namespace trt {

static std::pair<Fact, DataType> const types[] = {
    {Fact::type_f32, DataType::F32},   {Fact::type_f16, DataType::F16}, {Fact::type_bf16, DataType::Bf16},
    {Fact::type_i8, DataType::I8},     {Fact::type_u8, DataType::U8},   {Fact::type_i32, DataType::I32},
    {Fact::type_i64, DataType::I64},   {Fact::type_bool, DataType::Bool}, {Fact::type_f8, DataType::F8},
    {Fact::type_i4, DataType::I4},     {Fact::type_f4, DataType::F4},   {Fact::type_e8m0, DataType::E8m0},
};

static std::pair<Fact, Format> const formats[] = {
    {Fact::linear, Format::Linear}, {Fact::chw2, Format::Chw2},   {Fact::chw4, Format::Chw4},
    {Fact::chw16, Format::Chw16},   {Fact::chw32, Format::Chw32}, {Fact::cdhw32, Format::Cdhw32},
    {Fact::hwc, Format::Hwc},       {Fact::hwc8, Format::Hwc8},   {Fact::hwc16, Format::Hwc16},
    {Fact::dhwc, Format::Dhwc},     {Fact::dhwc8, Format::Dhwc8},
};

DataType to_data_type(Api const& api, I32 value) {
  for (auto const& type : types)
    if (api.is(type.first, value)) return type.second;
  return DataType::Unknown;
}

I32 from_data_type(Api const& api, DataType wanted) {
  for (auto const& type : types)
    if (type.second == wanted) return api.get(type.first);
  throw std::invalid_argument("the data type is unknown");
}

I32 from_format(Api const& api, Format wanted) {
  for (auto const& format : formats)
    if (format.second == wanted) return api.get(format.first);
  throw std::invalid_argument("the format is unknown");
}

// Adds what one more profile says of a tensor's format.
static void note_format(Api const& api, Tensor& tensor, I32 profile, I32 value) {
  Format found = Format::Other;
  for (auto const& format : formats)
    if (api.is(format.first, value)) found = format.second;
  tensor.format = profile == 0 || found == tensor.format ? found : Format::Other;
}

static Ptr to_pointer(std::uint64_t address) { return reinterpret_cast<Ptr>(address); }

// ---- Runtime ----

void Runtime::allow_host_code() {
  if (runtime_.api().has(Fact::allow_host_code)) runtime_.call<Fact::allow_host_code>(true);
}

std::unique_ptr<Runtime> create_runtime(Api const& api) { return std::make_unique<Runtime>(api); }

std::unique_ptr<Engine> Runtime::deserialize(rust::Slice<std::uint8_t const> plan, rust::Str table) {
  Api const& api = runtime_.api();
  Table own(table);
  Ptr engine = api.has(Fact::deserialize)
                   ? runtime_.must<Fact::deserialize>(plan.data(), plan.size())
                   : runtime_.must<Fact::deserialize_with_factory>(plan.data(), plan.size(), nullptr);
  return std::make_unique<Engine>(api, engine, std::move(own));
}

// ---- Engine ----

Engine::Engine(Api const& api, Ptr self, Table own) : engine_(api, self), own_(std::move(own)) {
  profiles_ = std::max(engine_.call<Fact::profile_count>(), 1);
  if (by_index()) {
    if (engine_.call<Fact::implicit_batch>()) max_batch_ = engine_.must<Fact::max_batch>();
    for (I32 i = 0, count = engine_.call<Fact::binding_count>() / profiles_; i < count; ++i)
      names_.emplace_back(engine_.must<Fact::binding_name>(i));
  } else {
    for (I32 i = 0, count = engine_.call<Fact::tensor_count>(); i < count; ++i)
      names_.emplace_back(engine_.must<Fact::tensor_name>(i));
  }
  if (api.has(Fact::create_cache)) {
    config_ = std::make_unique<TRT_OWNED(IRuntimeConfig)>(api, engine_.must<Fact::create_runtime_config>());
    cache_ = std::make_unique<TRT_OWNED(IRuntimeCache)>(api, config_->must<Fact::create_cache>());
    config_->call<Fact::set_allocation>(api.get(Fact::user_managed));
    config_->must<Fact::set_cache>(cache_->self());
    // The default swaps in faster kernels from a background thread, after a graph has been
    // captured with the slow ones.
    config_->call<Fact::set_specialization>(api.get(Fact::specialize_eagerly));
  }
}

rust::String Engine::name() const { return to_text(engine_.call<Fact::engine_name>()); }

std::uint64_t Engine::scratch_size() const {
  if (prefers(Fact::scratch_size_v2, Fact::scratch_size)) return engine_.call<Fact::scratch_size_v2>();
  return engine_.call<Fact::scratch_size>();
}

// Nothing else tells: such an engine need not be refittable, and reports no missing weights.
bool Engine::lacks_weights() const {
  if (!has(Fact::create_saving)) return false;
  Api const& api = engine_.api();
  TRT_OWNED(ISerializationConfig) const saving(api, engine_.must<Fact::create_saving>());
  return saving.call<Fact::saving_flags>() >> api.get(Fact::exclude_weights) & 1;
}

std::unique_ptr<HostMemory> Engine::serialize() const {
  Api const& api = engine_.api();
  if (!has(Fact::create_saving)) return std::make_unique<HostMemory>(api, engine_.must<Fact::save_engine>());
  TRT_OWNED(ISerializationConfig) const saving(api, engine_.must<Fact::create_saving>());
  // An engine that came from a stripped plan would be saved stripped again, or else not refittable.
  if (saving.call<Fact::saving_flags>() >> api.get(Fact::exclude_weights) & 1) {
    saving.must<Fact::clear_saving_flag>(api.get(Fact::exclude_weights));
    if (has(Fact::include_refit)) saving.must<Fact::set_saving_flag>(api.get(Fact::include_refit));
  }
  return std::make_unique<HostMemory>(api, engine_.must<Fact::save_engine_with_config>(saving.self()));
}

I32 Engine::binding(Size tensor, I32 profile) const {
  if (tensor >= names_.size() || profile < 0 || profile >= profiles_)
    throw std::out_of_range("no such tensor or profile");
  return I32(profile * names_.size() + tensor);
}

Tensor Engine::describe_binding(Size tensor) const {
  Api const& api = engine_.api();
  I32 const index = binding(tensor, 0);
  Tensor out{};
  out.is_input = engine_.call<Fact::binding_is_input>(index);
  out.data_type = to_data_type(api, engine_.call<Fact::binding_type>(index));
  out.on_device = api.is(Fact::on_device, engine_.call<Fact::binding_location>(index));
  out.is_shape = engine_.call<Fact::binding_is_shape>(index);
  if (out.is_shape) out.on_device &= engine_.call<Fact::binding_is_executed>(index);
  for (I32 profile = 0; profile < profiles_; ++profile) {
    I32 const at = binding(tensor, profile);
    note_format(api, out, profile, engine_.call<Fact::binding_format>(at));
    // Each profile has its own shape, fixed wherever it allows only one extent.
    auto const shape =
        api.with_dims([&](auto dims) { return to_shape(engine_.call<Fact::binding_shape, decltype(dims)>(at)); });
    if (profile == 0) out.shape = shape;
    for (Size axis = 0; axis < out.shape.size(); ++axis)
      if (shape.at(axis) != out.shape[axis]) out.shape[axis] = -1;
  }
  return out;
}

Tensor Engine::describe_named(Size tensor) const {
  Api const& api = engine_.api();
  Str const name = names_.at(tensor).c_str();
  Tensor out{};
  out.is_input = api.is(Fact::mode_input, engine_.call<Fact::tensor_mode>(name));
  out.data_type = to_data_type(api, engine_.call<Fact::tensor_type>(name));
  out.shape = api.with_dims(
      [&](auto dims) { return to_shape(engine_.call<Fact::tensor_shape, decltype(dims)>(name)); });
  out.on_device = api.is(Fact::on_device, engine_.call<Fact::tensor_location>(name));
  out.is_shape = engine_.call<Fact::tensor_is_shape>(name);
  for (I32 profile = 0; profile < profiles_; ++profile)
    note_format(api, out, profile, engine_.call<Fact::tensor_format>(name, profile));
  out.is_alias = !out.is_input && has(Fact::tensor_alias) && engine_.call<Fact::tensor_alias>(name);
  return out;
}

rust::Vec<Tensor> Engine::tensors() const {
  rust::Vec<Tensor> all;
  for (Size tensor = 0; tensor < names_.size(); ++tensor) {
    all.push_back(by_index() ? describe_binding(tensor) : describe_named(tensor));
    all.back().name = to_text(names_[tensor].c_str());
  }
  return all;
}

ShapeRange Engine::range(Size tensor, I32 profile) const {
  Api const& api = engine_.api();
  I32 const index = binding(tensor, profile);
  auto shape = [&](Fact selector) {
    return api.with_dims([&](auto dims) {
      using Dims = decltype(dims);
      I32 const select = api.get(selector);
      return to_shape(by_index()
                          ? engine_.call<Fact::binding_range, Dims>(index, profile, select)
                          : engine_.call<Fact::tensor_range, Dims>(names_[tensor].c_str(), profile, select));
    });
  };
  return {shape(Fact::select_min), shape(Fact::select_opt), shape(Fact::select_max)};
}

rust::String Engine::inspect() const {
  Api const& api = engine_.api();
  TRT_OWNED(IEngineInspector) const inspector(api, engine_.must<Fact::create_inspector>());
  return to_text(inspector.must<Fact::inspect>(api.get(Fact::as_json)));
}

bool Engine::restore_kernels(rust::Slice<std::uint8_t const> bytes) const {
  return cache_ && cache_->call<Fact::restore_cache>(bytes.data(), bytes.size());
}

std::unique_ptr<HostMemory> Engine::save_kernels() const {
  if (!cache_) return nullptr;
  return std::make_unique<HostMemory>(engine_.api(), cache_->must<Fact::save_cache>());
}

std::unique_ptr<Context> Engine::create_context(rust::Box<Hooks> hooks) const {
  Api const& api = engine_.api();
  Ptr context = config_ ? engine_.must<Fact::create_context_with_config>(config_->self())
                : prefers(Fact::create_context_with_strategy, Fact::create_context)
                    ? engine_.must<Fact::create_context_with_strategy>(api.get(Fact::user_managed))
                    : engine_.must<Fact::create_context>();
  return std::make_unique<Context>(*this, context, std::move(hooks));
}

// ---- Context ----

Context::Context(Engine const& engine, Ptr self, rust::Box<Hooks> hooks)
    : engine_(engine), hooks_(std::move(hooks)), context_(engine.engine_.api(), self),
      bindings_(engine.names_.size() * engine.profiles_), shape_values_(engine.names_.size()) {}

Context::~Context() = default;

void Context::set_scratch(std::uint64_t address, std::uint64_t size) {
  if (engine_.prefers(Fact::set_scratch_v2, Fact::set_scratch))
    context_.call<Fact::set_scratch_v2>(to_pointer(address), size);
  else context_.call<Fact::set_scratch>(to_pointer(address));
}

void Context::time_layers() {
  if (profiler_) return;
  context_.call<Fact::profile_enqueues>(true);
  profiler_ = std::make_unique<Profiler>(context_.api(), *hooks_);
  context_.call<Fact::set_profiler>(profiler_.get());
}

void Context::set_shape_values(Size tensor, Size address) {
  I32 const index = engine_.binding(tensor, profile_);
  shape_values_[tensor] = to_pointer(address);
  if (engine_.by_index()) context_.must<Fact::set_shape_binding>(index, to_pointer(address));
  // As with shapes, the calls by name of 8.5 and 8.6 must be told too.
  if (context_.api().has(Fact::set_tensor_address))
    context_.must<Fact::set_tensor_address>(engine_.names_[tensor].c_str(), to_pointer(address));
}

void Context::read_shape_values(Size tensor, Size address) const {
  if (engine_.by_index()) context_.must<Fact::shape_binding>(engine_.binding(tensor, profile_), to_pointer(address));
}

void Context::set_profile(I32 profile, Size stream) {
  context_.must<Fact::set_profile>(profile, to_pointer(stream));
  profile_ = profile;
  std::fill(bindings_.begin(), bindings_.end(), nullptr);
}

void Context::set_input_shape(Size tensor, rust::Slice<I64 const> shape) {
  I32 const index = engine_.binding(tensor, profile_);
  context_.api().with_dims([&](auto dims) {
    using Dims = decltype(dims);
    fill_dims(dims, shape);
    // 8.5 and 8.6 take both calls, and the calls by name do not see a shape that was set by index.
    if (engine_.by_index()) context_.must<Fact::set_binding_shape, Dims>(index, dims);
    if (context_.api().has(Fact::set_tensor_shape))
      context_.must<Fact::set_tensor_shape, Dims>(engine_.names_[tensor].c_str(), &dims);
  });
}

rust::Vec<I64> Context::shape(Size tensor) const {
  I32 const index = engine_.binding(tensor, profile_);
  return context_.api().with_dims([&](auto dims) {
    using Dims = decltype(dims);
    Str const name = engine_.names_[tensor].c_str();
    if (!engine_.by_index()) return to_shape(context_.call<Fact::context_tensor_shape, Dims>(name));
    auto shape = to_shape(context_.call<Fact::context_binding_shape, Dims>(index));
    // From 8.5 an extent may depend on the data, and only the call by name says so.
    if (context_.api().has(Fact::context_tensor_shape) && !engine_.max_batch_) {
      auto const named = to_shape(context_.call<Fact::context_tensor_shape, Dims>(name));
      for (Size axis = 0; axis < shape.size(); ++axis)
        if (named.at(axis) < 0) shape[axis] = -1;
    }
    return shape;
  });
}

void Context::enqueue(rust::Slice<std::uint64_t const> addresses, I32 batch, Size stream) {
  auto const& names = engine_.names_;
  if (addresses.size() != names.size()) throw std::invalid_argument("one address per tensor is needed");
  // Only the calls by name can have an output allocated.
  if (!engine_.by_index() || std::count(addresses.begin(), addresses.end(), 0)) {
    for (Size tensor = 0; tensor < names.size(); ++tensor) {
      Str const name = names[tensor].c_str();
      if (addresses[tensor]) {
        // By name a tensor has one address, and the host must be able to read a shape tensor's.
        Ptr const on_host = shape_values_[tensor];
        context_.must<Fact::set_tensor_address>(name, on_host ? on_host : to_pointer(addresses[tensor]));
        continue;
      }
      if (!allocator_) allocator_ = std::make_unique<Allocator>(context_.api(), *hooks_);
      context_.must<Fact::set_allocator>(name, allocator_.get());
    }
    context_.must<Fact::enqueue_tensors>(to_pointer(stream));
    return;
  }
  for (Size tensor = 0; tensor < names.size(); ++tensor)
    bindings_[engine_.binding(tensor, profile_)] = to_pointer(addresses[tensor]);
  if (engine_.max_batch_)
    context_.must<Fact::enqueue_batch>(batch, bindings_.data(), to_pointer(stream), nullptr);
  else
    context_.must<Fact::enqueue_bindings>(bindings_.data(), to_pointer(stream), nullptr);
}

} // namespace trt
