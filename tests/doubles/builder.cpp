// TensorRT's double: builder and ONNX parser. Every model parses to one input, x, of ?x3.
// DOUBLE_PLAN adds a line to the plan; `fixed` also makes the input 1x3.

#include <list>

#include "tensorrt.h"

namespace twin {
namespace {

struct Input : apiv::VTensor {
  char const* getName() const override { return NOTE(), "x"; }
  Dims getDimensions() const override { return ATTEMPT() ? dims({setting("DOUBLE_PLAN") == "fixed" ? 1 : -1, 3}) : Dims{-1, {}}; }
  bool isShapeTensor() const override { return NOTE(), false; }
};

struct Network : apiv::VNetworkDefinition, Part {
  explicit Network(Part* builder) : Part("network", builder) {}
  void setName(char const* given) override { NOTE(given), name = given; }
  int32_t getNbInputs() const override { return NOTE(), 1; }
  ITensor* getInput(int32_t i) const override { return ATTEMPT(i) ? &input : nullptr; }
  mutable Object<ITensor, Input> input;
  std::string name;
};

struct Profile : apiv::VOptimizationProfile {
#if SINCE(10, 0)
  bool setDimensions(char const* name, OptProfileSelector which, Dims const& shape) override { return ATTEMPT(name, which, shape); }
#else
  bool setDimensions(char const* name, OptProfileSelector which, Dims shape) override { return ATTEMPT(name, which, shape); }
#endif
};

struct Config : apiv::VBuilderConfig, Part {
  explicit Config(Part* builder) : Part("config", builder) {}
  int32_t addOptimizationProfile(IOptimizationProfile const* profile) override { return inner<Profile>(*profile), ATTEMPT() ? 0 : -1; }
  // Every source is on at first.
  TacticSources getTacticSources() const override { return NOTE(), 0x1f; }
#if SINCE(8, 4)
  void setMemoryPoolLimit(MemoryPoolType pool, size_t size) override { note("workspace", pool == MemoryPoolType::kWORKSPACE ? size : 0); }
#else
  void setMaxWorkspaceSize(size_t size) override { note("workspace", size); }
#endif
#if !SINCE(11, 0)
  void setFlag(BuilderFlag flag) override { NOTE(flag == BuilderFlag::kFP16 ? "fp16" : "?"); }
  bool setTacticSources(TacticSources sources) override {
    auto const bit = [](TacticSource source) { return 1U << int(source); };
    auto const vendors = bit(TacticSource::kCUBLAS) | bit(TacticSource::kCUBLAS_LT) | bit(TacticSource::kCUDNN);
    return ATTEMPT(sources == 0x1f ? "all" : sources == (0x1f & ~vendors) ? "own" : "?");
  }
#endif
#if RTX
  bool setNbComputeCapabilities(int32_t count) override { return ATTEMPT(count); }
  bool setComputeCapability(ComputeCapability which, int32_t i) override { return ATTEMPT(which == ComputeCapability::kSM75 ? "sm75" : "?", i); }
#endif
};

// A plan's real header, as far as trt reads it.
std::string with_header(std::string const& body) {
  bool const old = !SINCE(8, 6);
  std::string plan = (RTX ? "vtrt" : old ? "ptrt" : "ftrt") + std::string(44, '\0') + body;
  uint64_t const size = plan.size() - (old ? 24 : 0);
  plan.replace(16, 8, reinterpret_cast<char const*>(&size), 8);
  int const version[] = {NV_TENSORRT_MAJOR, NV_TENSORRT_MINOR, NV_TENSORRT_PATCH};
  for (int i = 0; i < 3; ++i) plan[old ? 28 + 5 * i : 24 + i] = version[i];
  return plan;
}

struct Builder : apiv::VBuilder, Part {
  Builder() : Part("builder", nullptr) {}
  INetworkDefinition* createNetworkV2(NetworkDefinitionCreationFlags flags) override {
#if !SINCE(11, 0)
    flags ^= 1U << int(NetworkDefinitionCreationFlag::kEXPLICIT_BATCH);
#endif
    return ATTEMPT(flags ? "?" : "explicit") ? new Object<INetworkDefinition, Network>(this) : nullptr;
  }
  IBuilderConfig* createBuilderConfig() override { return ATTEMPT() ? new Object<IBuilderConfig, Config>(this) : nullptr; }
  IOptimizationProfile* createOptimizationProfile() override { return ATTEMPT() ? &profiles.emplace_back() : nullptr; }
  IHostMemory* buildSerializedNetwork(INetworkDefinition& network, IBuilderConfig& config) override {
    inner<Config>(config);
    std::string const body = "\nname=" + inner<Network>(network).name + "\ngpu=" + gpu() + "\n" + setting("DOUBLE_PLAN");
    return ATTEMPT() ? new Object<IHostMemory, Memory>(with_header(body)) : nullptr;
  }
  std::list<Object<IOptimizationProfile, Profile>> profiles;
};

struct ParserError : nvonnxparser::IParserError {
  char const* desc() const override { return NOTE(), "no such operator"; }
  int node() const override { return NOTE(), 7; }
};

struct Parser : nvonnxparser::IParser, Part {
  explicit Parser(Part* network) : Part("parser", network) {}
  bool parse(void const* model, size_t size, char const* path) override {
    return ATTEMPT(int(*static_cast<char const*>(model)), size, path ? path : "null");
  }
  int getNbErrors() const override { return NOTE(), 1; }
  ParserError const* getError(int i) const override { return NOTE(i), &error; }
  ParserError error;
};

} // namespace
} // namespace twin

using namespace twin;

extern "C" void* createInferBuilder_INTERNAL(void* logger, int32_t version) {
  enter(__func__, logger, version, getInferLibVersion());
  return attempt("createInferBuilder") ? static_cast<IBuilder*>(new Object<IBuilder, Builder>) : nullptr;
}

extern "C" void* createNvOnnxParser_INTERNAL(void* network, void* logger, int version) {
  enter(__func__, logger, version, NV_ONNX_PARSER_VERSION);
  Network& parent = inner<Network>(*static_cast<INetworkDefinition*>(network));
  return attempt("createNvOnnxParser") ? static_cast<nvonnxparser::IParser*>(new Parser(&parent)) : nullptr;
}
