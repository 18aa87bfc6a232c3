// TensorRT's double: builder and ONNX parser. Every model parses to one input, x, of ?x3.
// DOUBLE_PLAN adds a line to the plan; `fixed` and `detector` also fix the input's shape.
// DOUBLE_WEIGHTS adds so many bytes to the plan. DOUBLE_PARSED names a file for what the parser is given.
// DOUBLE_PLUGIN makes the layer one of NVIDIA's plugins. DOUBLE_RESOURCE names a library that the builder loads.
// DOUBLE_HEADER gives the plan a header of a new kind. With DOUBLE_SLOW a build takes so many milliseconds.
// The plan has a line for each of `strong`, `fp16`, `pinned`, `cudnn` and `sharing` that its build had.
// It has one for each other flag too. DOUBLE_DLAS is the number of DLA cores.

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <list>

#include "plugins.h"

namespace twin {
namespace {

struct Input : apiv::VTensor {
  explicit Input(char const* name = "x") : name(name) {}
  char const* name;
  char const* getName() const override { return NOTE(), name; }
  void setAllowedFormats(TensorFormats mask) override {
    NOTE(name, mask == (1U << int(TensorFormat::kCHW4) | 1U << int(TensorFormat::kHWC8)) ? "chw4+hwc8" : "?");
  }
#if !SINCE(11, 0)
  void setType(DataType type) override { NOTE(name, type == DataType::kINT8 ? "i8" : "?"); }
  bool setDynamicRange(float least, float most) override { return ATTEMPT(name, least, most); }
#endif
  Dims getDimensions() const override {
    std::string const kind = setting("DOUBLE_PLAN");
    return !ATTEMPT() ? Dims{-1, {}} : kind == "detector" ? dims({1, 3, 32, 32}) : dims({kind == "fixed" ? 1 : -1, 3});
  }
  DataType getType() const override { return NOTE(), DataType::kFLOAT; }
  bool isShapeTensor() const override { return NOTE(), false; }
};

struct OnlyLayer : ILayer {
  struct Inner : apiv::VLayer {
    char const* getName() const override { return NOTE(), "make_y"; }
    LayerType getType() const override { return NOTE(), setting("DOUBLE_PLUGIN").empty() ? LayerType::kELEMENTWISE : LayerType::kPLUGIN_V2; }
    bool is_pinned = false;
    int32_t getNbOutputs() const override { return NOTE(), 1; }
    ITensor* getOutput(int32_t i) const override { return ATTEMPT(i) ? &output : nullptr; }
#if !SINCE(11, 0)
    void setPrecision(DataType type) override { is_pinned = true, NOTE(type == DataType::kFLOAT ? "f32" : "?"); }
    void setOutputType(int32_t i, DataType type) override { NOTE(i, type == DataType::kFLOAT ? "f32" : "?"); }
#endif
    mutable Object<ITensor, Input> output{"y"};
  } it;
  OnlyLayer() { mLayer = &it; }
};

struct Network : apiv::VNetworkDefinition, Part {
  Network(Part* builder, bool is_strong) : Part("network", builder), is_strong(is_strong) {}
  bool is_strong;
  void setName(char const* given) override { NOTE(given), name = given; }
  int32_t getNbInputs() const override { return NOTE(), 1; }
  ITensor* getInput(int32_t i) const override { return ATTEMPT(i) ? &input : nullptr; }
  int32_t getNbOutputs() const override { return NOTE(), 1; }
  ITensor* getOutput(int32_t i) const override { return ATTEMPT(i) ? &layer.it.output : nullptr; }
  float factor = 2;
  int32_t getNbLayers() const override { return NOTE(), 1; }
  ILayer* getLayer(int32_t i) const override { return ATTEMPT(i) ? &layer : nullptr; }
  mutable OnlyLayer layer;
  mutable Object<ITensor, Input> input;
  std::string name;
};

struct Timings : apiv::VTimingCache, Part {
  Timings() : Part("timings", nullptr) {}
  IHostMemory* serialize() const override { return ATTEMPT() ? new Object<IHostMemory, Memory>("timings") : nullptr; }
};

struct Profile : apiv::VOptimizationProfile {
#if SINCE(10, 11)
  bool setShapeValuesV2(char const* name, OptProfileSelector which, int64_t const* values, int32_t count) override {
#else
  bool setShapeValues(char const* name, OptProfileSelector which, int32_t const* values, int32_t count) override {
#endif
    return attempt("values", name, which, values[count - 1], count);
  }
#if SINCE(10, 0)
  bool setDimensions(char const* name, OptProfileSelector which, Dims const& shape) override { return ATTEMPT(name, which, shape); }
#else
  bool setDimensions(char const* name, OptProfileSelector which, Dims shape) override { return ATTEMPT(name, which, shape); }
#endif
};

struct Config : apiv::VBuilderConfig, Part {
  explicit Config(Part* builder) : Part("config", builder) {}
  int32_t addOptimizationProfile(IOptimizationProfile const* profile) override { return inner<Profile>(*profile), ATTEMPT() ? 0 : -1; }
  std::string lines;
#if SINCE(8, 6) && !SINCE(10, 0)
  void setPreviewFeature(PreviewFeature which, bool on) override {
    NOTE(which == PreviewFeature::kPROFILE_SHARING_0806 ? "sharing" : "?", on), lines += "\nsharing";
  }
#endif
  // Every source is on at first.
  TacticSources sources = 0x1f;
  TacticSources getTacticSources() const override { return sources; }
  bool setTacticSources(TacticSources given) override {
    std::string name = "?";
#define SOURCE(it) if ((given ^ sources) == 1U << int(TacticSource::it)) name = #it;
#if !SINCE(11, 0)
    SOURCE(kCUBLAS) SOURCE(kCUBLAS_LT) SOURCE(kCUDNN)
#endif
#if SINCE(8, 4)
    SOURCE(kEDGE_MASK_CONVOLUTIONS)
#endif
#if SINCE(8, 5)
    SOURCE(kJIT_CONVOLUTIONS)
#endif
    return attempt(given > sources ? "on" : "off", name) && (sources = given, true);
  }
  ITimingCache* createTimingCache(void const* blob, size_t size) const override {
    std::string const bytes = size ? std::string(static_cast<char const*>(blob), size) : "";
    return ATTEMPT(bytes) && (!size || bytes == "timings") ? new Object<ITimingCache, Timings> : nullptr;
  }
  bool setTimingCache(ITimingCache const& cache, bool ignore_mismatch) override { return inner<Timings>(cache), ATTEMPT(ignore_mismatch); }
#if SINCE(8, 2)
  void setProfilingVerbosity(ProfilingVerbosity how) override { NOTE(how == ProfilingVerbosity::kDETAILED ? "detailed" : "?"); }
#endif
#if SINCE(8, 6)
  void setBuilderOptimizationLevel(int32_t level) override { NOTE(level); }
  void setHardwareCompatibilityLevel(HardwareCompatibilityLevel level) override {
    NOTE(level == HardwareCompatibilityLevel::kAMPERE_PLUS ? "ampere" : "?");
  }
#endif
#if SINCE(10, 0)
  IProgressMonitor* monitor = nullptr;
  void setProgressMonitor(IProgressMonitor* given) override { NOTE(), monitor = given; }
#endif
#if SINCE(8, 4)
  void setMemoryPoolLimit(MemoryPoolType pool, size_t size) override {
    using P = MemoryPoolType;
    note(pool == P::kWORKSPACE ? "workspace" : pool == P::kDLA_MANAGED_SRAM ? "sram" : pool == P::kDLA_LOCAL_DRAM ? "local"
         : pool == P::kDLA_GLOBAL_DRAM ? "global" : "?", size);
  }
#else
  void setMaxWorkspaceSize(size_t size) override { note("workspace", size); }
#endif
  static std::string name_of(BuilderFlag flag) {
#define FLAG(it, name) if (flag == BuilderFlag::it) return name;
    FLAG(kTF32, "tf32") FLAG(kSPARSE_WEIGHTS, "sparse") FLAG(kREFIT, "refit") FLAG(kGPU_FALLBACK, "fallback")
#if !SINCE(8, 2)
    FLAG(kSTRICT_TYPES, "pin")
#elif !SINCE(11, 0)
    FLAG(kPREFER_PRECISION_CONSTRAINTS, "pin")
#endif
#if !SINCE(11, 0)
    FLAG(kFP16, "fp16") FLAG(kINT8, "int8")
#endif
#if SINCE(8, 2)
    FLAG(kDIRECT_IO, "direct")
#endif
#if SINCE(8, 6)
    FLAG(kVERSION_COMPATIBLE, "compatible") FLAG(kEXCLUDE_LEAN_RUNTIME, "no_runtime")
#endif
#if SINCE(10, 0)
    FLAG(kSTRIP_PLAN, "stripped") FLAG(kREFIT_IDENTICAL, "refit_identical") FLAG(kWEIGHT_STREAMING, "streaming")
#endif
    return "?";
  }
  // The lines for flags other than those of precision.
  std::string flags;
  void setFlag(BuilderFlag flag) override {
    std::string const name = name_of(flag);
    NOTE(name), (name == "fp16" || name == "int8" ? lines : flags) += name == "pin" ? "" : "\n" + name;
  }
  void clearFlag(BuilderFlag flag) override { NOTE(name_of(flag)), flags += "\nno_" + name_of(flag); }
  void setAvgTimingIterations(int32_t runs) override { NOTE(runs); }
  void setDefaultDeviceType(DeviceType type) override { NOTE(type == DeviceType::kDLA ? "dla" : "?"); }
  void setDLACore(int32_t core) override { NOTE(core), flags += "\ndla=" + std::to_string(core); }
#if SINCE(11, 0)
  bool setMaxAuxStreams(int32_t most) override { return ATTEMPT(most); }
#elif SINCE(8, 6)
  void setMaxAuxStreams(int32_t most) override { NOTE(most); }
#endif
#if !SINCE(11, 0)
  IInt8Calibrator* calibrator = nullptr;
  void setInt8Calibrator(IInt8Calibrator* given) override { NOTE(), calibrator = given; }
  bool setCalibrationProfile(IOptimizationProfile const* profile) override { return inner<Profile>(*profile), ATTEMPT(); }
#endif
#if RTX
  bool setNbComputeCapabilities(int32_t count) override { return ATTEMPT(count); }
  bool setComputeCapability(ComputeCapability which, int32_t i) override { return ATTEMPT(which == ComputeCapability::kSM75 ? "sm75" : "?", i); }
#endif

  // Calls back as a build does. False if it is cancelled.
  bool call_back() {
#if !SINCE(11, 0)
    if (calibrator) {
      check_version(static_cast<IInt8EntropyCalibrator2*>(calibrator));
      size_t cached = 9;
      bool const no_cache = !calibrator->readCalibrationCache(cached) && !cached;
      note("calibrate", calibrator->getAlgorithm() == CalibrationAlgoType::kENTROPY_CALIBRATION_2, calibrator->getBatchSize(), no_cache);
      void* address = nullptr;
      for (char const* name = "x"; calibrator->getBatch(&address, &name, 1);) note("batch", address);
      calibrator->writeCalibrationCache("TRT-0-x\nx: 3f800000\ny: 40000000\n", 32);
    }
#endif
#if SINCE(10, 0)
    if (monitor) {
      check_version(monitor);
      monitor->phaseStart("phase", nullptr, 3);
      bool const goes_on = monitor->stepComplete("phase", 1);
      monitor->phaseFinish("phase");
      return goes_on;
    }
#endif
    return true;
  }
};

// A plan's real header, as far as trt reads it.
std::string with_header(std::string const& body) {
  if (!setting("DOUBLE_HEADER").empty()) return setting("DOUBLE_HEADER") + std::string(44, '\xff') + body;
  bool const old = !SINCE(8, 6);
  std::string plan = (RTX ? "vtrt" : old ? "ptrt" : "ftrt") + std::string(44, '\0') + body;
  uint64_t const size = plan.size() - (old ? 24 : 0);
  plan.replace(16, 8, reinterpret_cast<char const*>(&size), 8);
  int const version[] = {NV_TENSORRT_MAJOR, NV_TENSORRT_MINOR, NV_TENSORRT_PATCH};
  for (int i = 0; i < 3; ++i) plan[old ? 28 + 5 * i : 24 + i] = version[i];
  return plan;
}

// As TensorRT does, it uses a static object that it has only just made.
void work_slowly() {
  static std::atomic<bool> is_gone;
  static struct Guard {
    ~Guard() { is_gone = true, usleep(50'000); }
  } guard;
  std::ofstream("building").put('\n');
  for (int left = std::stoi(setting("DOUBLE_SLOW")); left > 0; --left, usleep(1000))
    if (is_gone) violation("exit destroyed TensorRT under a build");
}

struct Builder : apiv::VBuilder, Part {
  Builder() : Part("builder", nullptr) {}
  INetworkDefinition* createNetworkV2(NetworkDefinitionCreationFlags flags) override {
    bool is_strong = false;
#if SINCE(10, 0) && !SINCE(11, 0)
    is_strong = flags == 1U << int(NetworkDefinitionCreationFlag::kSTRONGLY_TYPED);
#endif
#if !SINCE(11, 0)
    flags ^= 1U << int(NetworkDefinitionCreationFlag::kEXPLICIT_BATCH);
#endif
    return ATTEMPT(is_strong ? "strong" : flags ? "?" : "explicit") ? new Object<INetworkDefinition, Network>(this, is_strong) : nullptr;
  }
  int32_t getNbDLACores() const override { return NOTE(), std::stoi(setting("DOUBLE_DLAS", "0")); }
  IBuilderConfig* createBuilderConfig() override { return ATTEMPT() ? new Object<IBuilderConfig, Config>(this) : nullptr; }
  IOptimizationProfile* createOptimizationProfile() override { return ATTEMPT() ? &profiles.emplace_back() : nullptr; }
  IHostMemory* buildSerializedNetwork(INetworkDefinition& network, IBuilderConfig& config) override {
    if (!inner<Config>(config).call_back()) return nullptr;
    if (!setting("DOUBLE_SLOW").empty()) work_slowly();
    Network const& net = inner<Network>(network);
    std::string lines = inner<Config>(config).lines;
    if (net.is_strong && !lines.empty()) violation("a strongly typed network was given a flag for its precision");
    lines += std::string(net.is_strong ? "\nstrong" : "") + (net.layer.it.is_pinned ? "\npinned" : "");
    lines += inner<Config>(config).flags + (net.factor == 2 ? "" : "\nfactor=" + std::to_string(net.factor));
    if (!build_node(lines)) return nullptr;
    if (!setting("DOUBLE_PLUGIN").empty()) lines += "\nplugin";
#if !SINCE(11, 0)
    if (inner<Config>(config).sources >> int(TacticSource::kCUDNN) & 1) lines += "\ncudnn";
#endif
    std::string const body = "\nname=" + net.name + "\ngpu=" + gpu() + lines + "\n" + setting("DOUBLE_PLAN");
    std::string const weights(std::stoul(setting("DOUBLE_WEIGHTS", "0")), '\n');
    return ATTEMPT() ? new Object<IHostMemory, Memory>(with_header(body + weights)) : nullptr;
  }
  std::list<Object<IOptimizationProfile, Profile>> profiles;
};

struct ParserError : nvonnxparser::IParserError {
  char const* desc() const override { return NOTE(), "no such operator"; }
  int node() const override { return NOTE(), 7; }
};

struct Parser : nvonnxparser::IParser, Part {
  explicit Parser(Network* network) : Part("parser", network), network(*network) {}
  Network& network;
  bool parse(void const* model, size_t size, char const* path) override {
    std::ofstream(setting("DOUBLE_PARSED", "/dev/null")).write(static_cast<char const*>(model), size);
    network.factor = factor_in(model, size);
    if (!setting("DOUBLE_NODE").empty() && !(node = parse_node(model, size))) return false;
    // Before 10 the parser registers them itself.
    if (SINCE(10, 0) && !RTX && !setting("DOUBLE_PLUGIN").empty() && !has_stock_plugins) return false;
    return ATTEMPT(int(*static_cast<char const*>(model)), size, path ? path : "null");
  }
  int getNbErrors() const override { return NOTE(), 1; }
  ParserError const* getError(int i) const override { return NOTE(i), &error; }
  ParserError error;
  SharedNode node;
};

} // namespace
} // namespace twin

using namespace twin;

extern "C" void* createInferBuilder_INTERNAL(void* logger, int32_t version) {
  enter(__func__, logger, version, getInferLibVersion());
  std::string const resource = setting("DOUBLE_RESOURCE");
  if (!resource.empty() && !dlopen(resource.c_str(), RTLD_LAZY))
    return twin::logger->log(ILogger::Severity::kERROR, ("Unable to load library: " + resource).c_str()), nullptr;
  return attempt("createInferBuilder") ? static_cast<IBuilder*>(new Object<IBuilder, Builder>) : nullptr;
}

extern "C" void* createNvOnnxParser_INTERNAL(void* network, void* logger, int version) {
  enter(__func__, logger, version, NV_ONNX_PARSER_VERSION);
  Network& parent = inner<Network>(*static_cast<INetworkDefinition*>(network));
  return attempt("createNvOnnxParser") ? static_cast<nvonnxparser::IParser*>(new Parser(&parent)) : nullptr;
}
