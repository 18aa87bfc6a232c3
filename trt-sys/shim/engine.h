// Runtime, engine and execution context, with one interface for bindings and named tensors.
#pragma once

#include "callbacks.h"

namespace trt {

struct Tensor;
struct ShapeRange;
class Context;

class Engine {
public:
  Engine(Api const& api, Ptr self, Table own);

  rust::String name() const;
  I32 profile_count() const noexcept { return profiles_; }
  I32 max_batch() const noexcept { return max_batch_; }
  std::uint64_t scratch_size() const;
  bool lacks_weights() const;
  bool is_refittable() const { return engine_.call<Fact::is_refittable>(); }
  I64 streamable_size() const { return has(Fact::set_budget) ? engine_.call<Fact::streamable_size>() : 0; }
  I64 automatic_budget() const { return engine_.call<Fact::automatic_budget>(); }
  void set_budget(I64 bytes) const { engine_.must<Fact::set_budget>(bytes); }
  std::unique_ptr<HostMemory> serialize() const;
  rust::Vec<Tensor> tensors() const;
  rust::String inspect() const;
  ShapeRange range(Size tensor, I32 profile) const;

  bool restore_kernels(rust::Slice<std::uint8_t const> bytes) const;
  std::unique_ptr<HostMemory> save_kernels() const;
  std::unique_ptr<Context> create_context(rust::Box<Hooks> hooks) const;

private:
  friend class Context;
  friend class Refitter;

  bool by_index() const noexcept { return engine_.api().has(Fact::binding_count); }
  // A version-compatible plan runs on its own release's runtime, which lacks the later calls.
  bool has(Fact call) const noexcept { return engine_.api().has(call) && own_.has(call); }
  bool prefers(Fact newer, Fact older) const noexcept { return has(newer) || !engine_.api().has(older); }
  // 8.x lists every tensor once per profile.
  I32 binding(Size tensor, I32 profile) const;
  Tensor describe_binding(Size tensor) const;
  Tensor describe_named(Size tensor) const;

  // Members are destroyed last to first.
  TRT_OWNED(ICudaEngine) engine_;
  std::unique_ptr<TRT_OWNED(IRuntimeCache)> cache_;
  std::unique_ptr<TRT_OWNED(IRuntimeConfig)> config_;
  Table own_;
  std::vector<std::string> names_;
  I32 profiles_ = 1, max_batch_ = 0;
};

class Context {
public:
  Context(Engine const& engine, Ptr self, rust::Box<Hooks> hooks);
  ~Context();

  void set_scratch(std::uint64_t address, std::uint64_t size);
  void set_profile(I32 profile, Size stream);
  void time_layers();
  void set_input_shape(Size tensor, rust::Slice<I64 const> shape);
  void set_shape_values(Size tensor, Size address);
  void read_shape_values(Size tensor, Size address) const;
  rust::Vec<I64> shape(Size tensor) const;
  void enqueue(rust::Slice<std::uint64_t const> addresses, I32 batch, Size stream);

private:
  Engine const& engine_;
  // These outlive the context, which points to them.
  rust::Box<Hooks> hooks_;
  std::unique_ptr<Allocator> allocator_;
  std::unique_ptr<Profiler> profiler_;
  TRT_OWNED(IExecutionContext) context_;
  I32 profile_ = 0;
  std::vector<Ptr> bindings_, shape_values_;
};

class Runtime {
public:
  explicit Runtime(Api const& api) : runtime_(api, api.create_runtime()) {}
  void allow_host_code();
  I32 dla_cores() const { return runtime_.call<Fact::runtime_dla_cores>(); }
  void set_dla_core(I32 core) { runtime_.call<Fact::set_runtime_dla_core>(core); }
  std::unique_ptr<Engine> deserialize(rust::Slice<std::uint8_t const> plan, rust::Str table);

private:
  TRT_OWNED(IRuntime) runtime_;
};

std::unique_ptr<Runtime> create_runtime(Api const& api);

} // namespace trt
