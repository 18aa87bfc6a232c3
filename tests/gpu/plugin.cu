// A TensorRT 8 plugin, "Twice", that doubles its input. PLUGIN_BEHAVIOUR makes it misbehave:
// `trap` crashes its kernel, and `launch-early` launches one while the engine is being built.
// An input of 719 always crashes it.

#include <NvInfer.h>

#include <cstdlib>
#include <cstring>

using namespace nvinfer1;

namespace test {

__global__ void twice(float const* in, float* out, int count, bool crash) {
  if (crash) __trap();
  for (int i = 0; i < count; ++i) {
    if (in[i] == 719) __trap();
    out[i] = 2 * in[i];
  }
}

bool behaves(char const* how) {
  char const* const wanted = std::getenv("PLUGIN_BEHAVIOUR");
  return wanted && std::strcmp(wanted, how) == 0;
}

int launch(void const* in, void* out, int count, cudaStream_t stream) {
  twice<<<1, 1, 0, stream>>>(static_cast<float const*>(in), static_cast<float*>(out), count, behaves("trap"));
  return cudaGetLastError();
}

struct Twice : IPluginV2DynamicExt {
  char const* getPluginType() const noexcept override { return "Twice"; }
  char const* getPluginVersion() const noexcept override { return "1"; }
  char const* getPluginNamespace() const noexcept override { return ""; }
  void setPluginNamespace(char const*) noexcept override {}
  IPluginV2DynamicExt* clone() const noexcept override { return new Twice; }
  void destroy() noexcept override { delete this; }
  size_t getSerializationSize() const noexcept override { return 0; }
  void serialize(void*) const noexcept override {}

  int getNbOutputs() const noexcept override { return 1; }
  DataType getOutputDataType(int, DataType const*, int) const noexcept override { return DataType::kFLOAT; }
  DimsExprs getOutputDimensions(int, DimsExprs const* in, int, IExprBuilder&) noexcept override { return *in; }
  bool supportsFormatCombination(int at, PluginTensorDesc const* all, int, int) noexcept override {
    return all[at].type == DataType::kFLOAT && all[at].format == TensorFormat::kLINEAR;
  }
  void configurePlugin(DynamicPluginTensorDesc const*, int, DynamicPluginTensorDesc const*, int) noexcept override {}
  size_t getWorkspaceSize(PluginTensorDesc const*, int, PluginTensorDesc const*, int) const noexcept override {
    return 0;
  }

  int initialize() noexcept override { return behaves("launch-early") ? launch(nullptr, nullptr, 0, nullptr) : 0; }
  void terminate() noexcept override {}
  int enqueue(PluginTensorDesc const* input, PluginTensorDesc const*, void const* const* in, void* const* out, void*,
              cudaStream_t stream) noexcept override {
    return launch(in[0], out[0], input->dims.d[0] * input->dims.d[1], stream);
  }
};

struct Creator : IPluginCreator {
  PluginFieldCollection fields{};
  char const* getPluginName() const noexcept override { return "Twice"; }
  char const* getPluginVersion() const noexcept override { return "1"; }
  char const* getPluginNamespace() const noexcept override { return ""; }
  void setPluginNamespace(char const*) noexcept override {}
  PluginFieldCollection const* getFieldNames() noexcept override { return &fields; }
  IPluginV2* createPlugin(char const*, PluginFieldCollection const*) noexcept override { return new Twice; }
  IPluginV2* deserializePlugin(char const*, void const*, size_t) noexcept override { return new Twice; }
};

REGISTER_TENSORRT_PLUGIN(Creator);

} // namespace test
