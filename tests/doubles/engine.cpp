// TensorRT's double: runtime, engine and context.

#include <algorithm>
#include <atomic>
#include <cstring>
#include <set>
#include <thread>

#include "plugins.h"

namespace twin {
namespace {

struct Tensor {
  std::string name;
  bool is_input = false;
  DataType type = DataType::kFLOAT;
  TensorFormat format = TensorFormat::kLINEAR;
};

void need_context() {
  if (setting("DOUBLE_NO_DRIVER").empty() && !context_is_current()) violation("no CUDA context is current");
}

struct Plan {
  std::string text;
  SharedNode node = has("node=") ? load_node(get("node")) : nullptr;
  bool has(std::string const& key) const { return text.find("\n" + key) != std::string::npos; }
  std::string get(std::string const& key) const {
    if (!has(key + "=")) return "";
    size_t const start = text.find("\n" + key + "=") + key.size() + 2;
    return text.substr(start, text.find('\n', start) - start);
  }
};

#if RTX
struct Cache : apiv::VRuntimeCache, Part {
  Cache() : Part("cache", nullptr) {}
  IHostMemory* serialize() const override { return ATTEMPT() ? new Object<IHostMemory, Memory>("kernels") : nullptr; }
  bool deserialize(void const* blob, size_t size) override { return ATTEMPT(std::string(static_cast<char const*>(blob), size)); }
};

struct RuntimeConfig : apiv::VRuntimeConfig, Part {
  RuntimeConfig() : Part("runtime_config", nullptr) {}
  IRuntimeCache* createRuntimeCache() const override { return ATTEMPT() ? new Object<IRuntimeCache, Cache> : nullptr; }
  bool setRuntimeCache(IRuntimeCache const& cache) override { return inner<Cache>(cache), ATTEMPT(); }
  void setExecutionContextAllocationStrategy(ExecutionContextAllocationStrategy how) override {
    note("allocation", how == ExecutionContextAllocationStrategy::kUSER_MANAGED ? "user" : "?");
  }
  void setDynamicShapesKernelSpecializationStrategy(DynamicShapesKernelSpecializationStrategy how) override {
    note("specialize", how == DynamicShapesKernelSpecializationStrategy::kEAGER ? "eager" : "?");
  }
};
#endif

#if SINCE(8, 2)
struct Inspector : apiv::VEngineInspector, Part {
  explicit Inspector(Part* engine) : Part("inspector", engine) {}
#if SINCE(8, 4)
  char const* getEngineInformation(LayerInformationFormat format) const override {
#else
  char const* getEngineInformation(LayerInformationFormat format) override {
#endif
    return ATTEMPT(format == LayerInformationFormat::kJSON ? "json" : "?") ? "{\"Layers\": [\"twice\"]}" : nullptr;
  }
};
#endif

#if SINCE(10, 0)
struct Saving : apiv::VSerializationConfig, Part {
  Saving(Part* engine, bool is_stripped) : Part("saving", engine), is_stripped(is_stripped) {}
  SerializationFlags getFlags() const override {
    return NOTE(), 1U << int(SerializationFlag::kEXCLUDE_LEAN_RUNTIME) | is_stripped << int(SerializationFlag::kEXCLUDE_WEIGHTS);
  }
#if SINCE(10, 14)
  bool setFlag(SerializationFlag flag) override { return ATTEMPT(flag == SerializationFlag::kINCLUDE_REFIT ? "refit" : "?"); }
#endif
  bool clearFlag(SerializationFlag flag) override {
    return ATTEMPT(flag == SerializationFlag::kEXCLUDE_WEIGHTS ? "weights" : "?") && !(is_stripped = false);
  }
  bool is_stripped;
};
#endif

struct Engine : apiv::VCudaEngine, Part {
  Engine(Part* runtime, Plan from) : Part("engine", runtime), plan(from), name(plan.get("name")) {
    if (plan.has("encoder")) tensors = {{"sentence_embedding"}, {"input_ids", true, DataType::kINT32}, {"attention_mask", true, DataType::kINT32}};
    if (!plan.has("odd")) return;
#define TYPE(text, value) tensors.push_back({text, false, DataType::value});
    TYPE("F16", kHALF) TYPE("I8", kINT8) TYPE("I32", kINT32) TYPE("Bool", kBOOL)
#if SINCE(8, 5)
    TYPE("U8", kUINT8)
#endif
#if SINCE(8, 6)
    TYPE("F8", kFP8)
#endif
#if SINCE(10, 0)
    TYPE("Bf16", kBF16) TYPE("I64", kINT64) TYPE("I4", kINT4)
#endif
#if SINCE(10, 8)
    TYPE("F4", kFP4)
#endif
#if SINCE(10, 12)
    TYPE("E8m0", kE8M0)
#endif
#define FORMAT(text, value) tensors.push_back({"format " text, false, DataType::kFLOAT, TensorFormat::value});
    FORMAT("Chw2", kCHW2) FORMAT("Chw4", kCHW4) FORMAT("Chw16", kCHW16) FORMAT("Chw32", kCHW32)
    FORMAT("Cdhw32", kCDHW32) FORMAT("Hwc", kHWC) FORMAT("Hwc8", kHWC8) FORMAT("Hwc16", kHWC16)
    FORMAT("Dhwc8", kDHWC8) FORMAT("Other", kDLA_HWC4)
#if SINCE(8, 6)
    FORMAT("Dhwc", kDHWC)
#endif
    for (char const* kind : {"host", "shape", "varying", "alias"}) tensors.push_back({kind});
  }
  ~Engine() { need_context(); }

  Plan plan;
  std::string name;
  std::vector<Tensor> tensors = {{"y"}, {"x", true}};
  float factor = plan.has("stripped") ? 0 : plan.has("factor=") ? std::stof(plan.get("factor")) : 2;
  std::atomic<int> contexts{0};

  // The plan with the weights that it has now, and with its header's length put right.
  IHostMemory* save(bool is_stripped) const {
    std::string text = plan.text;
    for (char const* key : {"\nfactor=", "\nstripped"})
      if (size_t at = text.find(key); at != text.npos) text[at + 1] = '#';
    text += "\nfactor=" + std::to_string(factor) + (is_stripped ? "\nstripped\n" : "\n");
    if (plan.text.size() > 48) *reinterpret_cast<uint64_t*>(&text[16]) += text.size() - plan.text.size();
    return new Object<IHostMemory, Memory>(text);
  }
  IHostMemory* serialize() const override { return ATTEMPT() ? save(plan.has("stripped")) : nullptr; }
  bool isRefittable() const override { return NOTE(), plan.has("refit"); }
#if SINCE(10, 0)
  IHostMemory* serializeWithConfig(ISerializationConfig& config) const override {
    return ATTEMPT() ? save(inner<Saving>(config).is_stripped) : nullptr;
  }
#endif
#if SINCE(10, 1)
  int64_t getStreamableWeightsSize() const override { return NOTE(), plan.has("streaming") ? 1000 : 0; }
  int64_t getWeightStreamingAutomaticBudget() const override { return NOTE(), 600; }
  bool setWeightStreamingBudgetV2(int64_t bytes) override {
    if (contexts) violation("a budget was set under a context");
    return ATTEMPT(bytes);
  }
#endif
  int profiles = plan.has("implicit") || plan.has("fixed") || plan.has("detector") ? 1 : 2;

  Dims shape(bool is_input = true) const {
    if (plan.has("detector")) return is_input ? dims({1, 3, 32, 32}) : dims({1, 63, 7});
    return plan.has("implicit") ? dims({3}) : dims({plan.has("fixed") && (is_input || !plan.has("counted")) ? 1 : -1, 3});
  }
  Dims range(int profile, OptProfileSelector which) const {
    return dims({(which == OptProfileSelector::kMIN ? 1 : which == OptProfileSelector::kOPT ? 2 : 4) + 4 * profile, 3});
  }
  TensorLocation location(Tensor const& it) const { return it.name == "host" ? TensorLocation::kHOST : TensorLocation::kDEVICE; }
  TensorFormat format(Tensor const& it, int profile) const {
    return it.name == "varying" && profile == 1 ? TensorFormat::kCHW4 : it.format;
  }
  IExecutionContext* context();
  // For a call that came with this release.
  void came_with(int release) const {
    if (plan.has("runtime=") && std::stoi(plan.get("runtime")) < release) violation("the plan's runtime lacks this call");
  }
  // Which profiles have a context, where each may have only one.
  std::set<int> taken;
  bool is_exclusive() const {
    return !plan.has("sharing") && (plan.has("counted") || profiles > 1) && (!SINCE(10, 0) || plan.get("runtime") == "806");
  }

  char const* getName() const override { return ATTEMPT() ? name.c_str() : nullptr; }
  int32_t getNbOptimizationProfiles() const override { return NOTE(), profiles; }
#if SINCE(10, 1)
  int64_t getDeviceMemorySizeV2() const override { return NOTE(), came_with(1001), std::stoll(setting("DOUBLE_SCRATCH", "64")); }
#endif
#if !SINCE(11, 0)
  IExecutionContext* createExecutionContextWithoutDeviceMemory() override { return ATTEMPT() ? context() : nullptr; }
  size_t getDeviceMemorySize() const override { return NOTE(), std::stoll(setting("DOUBLE_SCRATCH", "64")); }
#endif

#if SINCE(8, 2)
  IEngineInspector* createEngineInspector() const override {
    return ATTEMPT() ? new Object<IEngineInspector, Inspector>(const_cast<Engine*>(this)) : nullptr;
  }
#endif

#if !SINCE(10, 0)
  Tensor const& at(int32_t binding) const { return tensors.at(binding % tensors.size()); }
  int32_t getNbBindings() const override { return NOTE(), tensors.size() * profiles; }
  char const* getBindingName(int32_t i) const override { return ATTEMPT(i) ? at(i).name.c_str() : nullptr; }
  bool bindingIsInput(int32_t i) const override { return NOTE(i), at(i).is_input; }
  Dims getBindingDimensions(int32_t i) const override {
    // Each profile fixes the "shape" tensor at its own size.
    return !ATTEMPT(i) ? Dims{-1, {}} : at(i).name == "shape" ? dims({i, 3}) : shape(at(i).is_input);
  }
  bool isExecutionBinding(int32_t i) const override { return NOTE(i), false; }
  DataType getBindingDataType(int32_t i) const override { return NOTE(i), at(i).type; }
  TensorLocation getLocation(int32_t i) const override { return NOTE(i), location(at(i)); }
  TensorFormat getBindingFormat(int32_t i) const override { return NOTE(i), format(at(i), i / tensors.size()); }
  bool isShapeBinding(int32_t i) const override { return NOTE(i), at(i).name == "shape"; }
  Dims getProfileDimensions(int32_t i, int32_t profile, OptProfileSelector which) const override {
    return ATTEMPT(i, profile, which) ? range(profile, which) : Dims{-1, {}};
  }
  bool hasImplicitBatchDimension() const override { return NOTE(), plan.has("implicit"); }
  int32_t getMaxBatchSize() const override { return NOTE(), 4; }
#else
  Tensor const& at(char const* wanted) const {
    for (Tensor const& tensor : tensors)
      if (tensor.name == wanted) return tensor;
    violation("an unknown tensor was named");
  }
  int32_t getNbIOTensors() const override { return NOTE(), tensors.size(); }
  char const* getIOTensorName(int32_t i) const override { return ATTEMPT(i) ? tensors.at(i).name.c_str() : nullptr; }
  TensorIOMode getTensorIOMode(char const* n) const override { return NOTE(n), at(n).is_input ? TensorIOMode::kINPUT : TensorIOMode::kOUTPUT; }
  Dims getTensorShape(char const* n) const override { return ATTEMPT(n) ? shape(at(n).is_input) : Dims{-1, {}}; }
  DataType getTensorDataType(char const* n) const override { return NOTE(n), at(n).type; }
  TensorLocation getTensorLocation(char const* n) const override { return NOTE(n), location(at(n)); }
  TensorFormat getTensorFormatV2(char const* n, int32_t profile) const override { return NOTE(n, profile), format(at(n), profile); }
  bool isShapeInferenceIO(char const* n) const override { return NOTE(n), at(n).name == "shape"; }
  Dims getProfileShape(char const* n, int32_t profile, OptProfileSelector which) const override {
    return ATTEMPT(n, profile, which) ? range(profile, which) : Dims{-1, {}};
  }
  ISerializationConfig* createSerializationConfig() override {
    return came_with(1000), ATTEMPT() ? new Object<ISerializationConfig, Saving>(this, plan.has("stripped")) : nullptr;
  }
  IExecutionContext* createExecutionContext(ExecutionContextAllocationStrategy how) override {
    came_with(1000);
    return ATTEMPT(how == ExecutionContextAllocationStrategy::kUSER_MANAGED ? "user" : "?") ? context() : nullptr;
  }
#endif
#if SINCE(10, 15)
  char const* getAliasedInputTensor(char const* n) const override { return NOTE(n), came_with(1015), at(n).name == "alias" ? "x" : nullptr; }
#endif
#if RTX
  IRuntimeConfig* createRuntimeConfig() override { return ATTEMPT() ? new Object<IRuntimeConfig, RuntimeConfig> : nullptr; }
  IExecutionContext* createExecutionContextWithRuntimeConfig(IRuntimeConfig* config) override {
    return inner<RuntimeConfig>(*config), ATTEMPT() ? context() : nullptr;
  }
#endif
};

struct Context : apiv::VExecutionContext, Part {
  explicit Context(Engine* from) : Part("context", from), engine(*from) {
    need_context(), ++engine.contexts;
    if (!SINCE(10, 0) && engine.plan.has("plugin") && !engine.plan.has("cudnn")) violation("a plugin used a null handle");
    if (engine.is_exclusive() && !engine.taken.insert(0).second) profile = -1;
  }
  ~Context() { need_context(), --engine.contexts, engine.taken.erase(profile); }

  Engine& engine;
  int profile = 0;
  Dims shape = engine.shape();

  void* scratch = nullptr;
  IProfiler* profiler = nullptr;
  SharedNode node = attach_node(engine.plan.node);

  Dims shape_of(bool is_input) const {
    if (engine.plan.has("detector")) return engine.shape(is_input);
    return is_input || !engine.plan.has("counted") ? shape : dims({-1, 3});
  }

  bool run(void const* x, void* y, int rows, cudaStream_t stream) {
    if (profile < 0) violation("a context ran with no profile");
    if (profiler) check_version(profiler), profiler->reportLayerTime("twice", 0.5f);
    if (!setting("DOUBLE_NO_DRIVER").empty()) return note("run", x, y), true;
    need_context();
    if (rows < 0 || !scratch || (size_t(x) | size_t(y)) % 256) violation("an enqueue lacked a shape or aligned memory");
    if (engine.plan.has("detector")) return true;
    if (node) return run_node(*node, x, y, rows, stream);
    // A graph is void once its context has changed, or ended.
    submit(stream, [=, changes = changes] {
      if (changes != this->changes) violation("a graph was replayed after its context had changed");
      std::vector<float> values(3 * rows);
      std::memset(scratch, 0, 64);
      std::memcpy(values.data(), x, 12 * rows);
      for (float& value : values) value *= engine.factor;
      std::memcpy(y, values.data(), 12 * rows);
    });
    return true;
  }
  int changes = 0;
  bool reshape(Dims const& given) { return shape = given, ++changes; }

  bool setOptimizationProfileAsync(int32_t index, cudaStream_t stream) override {
    if (!ATTEMPT(index, stream)) return false;
    if (engine.is_exclusive() && index != profile) {
      if (!engine.taken.insert(index).second) return false;
      engine.taken.erase(profile);
    }
    return profile = index, true;
  }
  void setProfiler(IProfiler* given) override { NOTE(), profiler = given; }
#if SINCE(8, 2)
  void setEnqueueEmitsProfile(bool on) override { NOTE(on); }
#endif
#if SINCE(10, 1)
  void setDeviceMemoryV2(void* memory, int64_t size) override { NOTE(memory, size), engine.came_with(1001), scratch = memory; }
#endif
#if !RTX
  void setDeviceMemory(void* memory) override { NOTE(memory), scratch = memory; }
#endif

#if !SINCE(10, 0)
  bool setBindingDimensions(int32_t i, Dims given) override { return ATTEMPT(i, given) && reshape(given); }
  Dims getBindingDimensions(int32_t i) const override {
    return !ATTEMPT(i) ? Dims{-1, {}} : engine.plan.has("detector") ? shape_of(i % 2) : shape;
  }
  bool setInputShapeBinding(int32_t i, int32_t const* values) override { return ATTEMPT(i, values); }
  bool getShapeBinding(int32_t i, int32_t* values) const override { return ATTEMPT(i, values); }
  bool enqueueV2(void* const* all, cudaStream_t stream, cudaEvent_t* event) override {
    return ATTEMPT(stream, !event) && run(all[2 * profile + 1], all[2 * profile], shape.d[0], stream);
  }
  bool enqueue(int32_t batch, void* const* all, cudaStream_t stream, cudaEvent_t* event) override {
    return ATTEMPT(batch, stream, !event) && run(all[1], all[0], batch, stream);
  }
#endif

#if SINCE(8, 5)
  bool setInputShape(char const* n, Dims const& given) override { return ATTEMPT(n, given) && reshape(given); }
  Dims getTensorShape(char const* n) const override { return ATTEMPT(n) ? shape_of(*n == 'x') : Dims{-1, {}}; }
  void* addresses[3] = {};
  IOutputAllocator* allocator = nullptr;
  bool setTensorAddress(char const* n, void* address) override { return ATTEMPT(n) && (addresses[std::strcmp(n, "attention_mask") ? *n == 'x' || !std::strcmp(n, "input_ids") : 2] = address, true); }
  bool setOutputAllocator(char const* n, IOutputAllocator* given) override { return ATTEMPT(n) && (allocator = given, true); }
  bool enqueueV3(cudaStream_t stream) override {
    if (!ATTEMPT(stream)) return false;
    if (!allocator) return run(addresses[1], addresses[0], shape.d[0], stream);
    check_version(allocator);
#if !SINCE(10, 0)
    if (allocator->getInterfaceVersion() != 1) violation("the allocator has the wrong version");
#endif
    void* y = nullptr;
#if !RTX
    if (!(y = allocator->reallocateOutput("y", nullptr, 12, 256))) return false;
#endif
#if SINCE(10, 0)
    if (!(y = allocator->reallocateOutputAsync("y", y, 24, 256, stream))) return false;
#endif
    allocator->notifyShape("y", dims({1, 3}));
    return run(addresses[1], y, 1, stream);
  }
#endif
};

IExecutionContext* Engine::context() { return new Object<IExecutionContext, Context>(this); }

struct Runtime : apiv::VRuntime, Part {
  Runtime() : Part("runtime", nullptr) { need_context(); }
  ~Runtime() { need_context(); }
#if SINCE(8, 6)
  void setEngineHostCodeAllowed(bool allowed) override { NOTE(allowed), is_host_code_allowed = allowed; }
#endif
  bool is_host_code_allowed = false;
  int32_t getNbDLACores() const override { return NOTE(), std::stoi(setting("DOUBLE_DLAS", "0")); }
  void setDLACore(int32_t core) override { NOTE(core); }

#if SINCE(10, 0)
  ICudaEngine* deserializeCudaEngine(void const* blob, size_t size) override {
#else
  ICudaEngine* deserializeCudaEngine(void const* blob, size_t size, IPluginFactory* factory) override {
    if (factory) violation("a plugin factory was passed");
#endif
    Plan const plan{std::string(static_cast<char const*>(blob), std::min<size_t>(size, 4096))};
    if (!ATTEMPT(size)) return nullptr;
    if (setting("DOUBLE_NO_DRIVER").empty()) logger->log(ILogger::Severity::kINFO, "Loaded engine size: 0 MiB");
    if (plan.has("node=") && !plan.node) return nullptr;
    if (plan.has("reject=")) return logger->log(ILogger::Severity::kERROR, plan.get("reject").c_str()), nullptr;
    if (plan.has("host_code") && !is_host_code_allowed) {
      auto const why = "Cannot deserialize engine with lean runtime since IRuntime::getEngineHostCodeAllowed() is false";
      return logger->log(ILogger::Severity::kERROR, why), nullptr;
    }
    // The worst case: from another thread.
    if (!RTX && plan.has("gpu=") && plan.get("gpu") != gpu())
      std::thread([] {
        logger->log(ILogger::Severity::kWARNING, "Using an engine plan file across different models of devices is bad");
      }).join();
    return new Object<ICudaEngine, Engine>(this, plan);
  }
};

} // namespace
} // namespace twin

extern "C" void* createInferRuntime_INTERNAL(void* logger, int32_t version) {
  using namespace twin;
  enter(__func__, logger, version, getInferLibVersion());
  // As the real lean runtimes do.
  if (!attempt("createInferRuntime")) return reinterpret_cast<void*>(0x228);
  return static_cast<IRuntime*>(new Object<IRuntime, Runtime>);
}
