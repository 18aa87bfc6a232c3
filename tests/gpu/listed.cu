// A plugin, "Thrice", that triples its input, for TensorRT 10 and later and for TensorRT-RTX. Its
// library does not register it, but lists it with getCreators.

#include <NvInfer.h>

using namespace nvinfer1;

// In an unnamed namespace, nvcc's stub for it would clash with that of TensorRT's header.
__global__ void thrice(float const* in, float* out) { out[threadIdx.x] = 3 * in[threadIdx.x]; }

namespace {

PluginFieldCollection const no_fields{};

struct Thrice : IPluginV3, IPluginV3OneCore, IPluginV3OneBuild, IPluginV3OneRuntime {
  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
    if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
    if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
    return static_cast<IPluginV3OneCore*>(this);
  }
  IPluginV3* clone() noexcept override { return new Thrice; }
  char const* getPluginName() const noexcept override { return "Thrice"; }
  char const* getPluginVersion() const noexcept override { return "1"; }
  char const* getPluginNamespace() const noexcept override { return ""; }

  int getNbOutputs() const noexcept override { return 1; }
  int configurePlugin(DynamicPluginTensorDesc const*, int, DynamicPluginTensorDesc const*, int) noexcept override {
    return 0;
  }
  int getOutputDataTypes(DataType* out, int, DataType const* in, int) const noexcept override { return *out = *in, 0; }
  int getOutputShapes(DimsExprs const* in, int, DimsExprs const*, int, DimsExprs* out, int,
                      IExprBuilder&) noexcept override {
    return *out = *in, 0;
  }
  bool supportsFormatCombination(int at, DynamicPluginTensorDesc const* all, int, int) noexcept override {
    return all[at].desc.type == DataType::kFLOAT && all[at].desc.format == TensorFormat::kLINEAR;
  }

  int onShapeChange(PluginTensorDesc const*, int, PluginTensorDesc const*, int) noexcept override { return 0; }
  IPluginV3* attachToContext(IPluginResourceContext*) noexcept override { return clone(); }
  PluginFieldCollection const* getFieldsToSerialize() noexcept override { return &no_fields; }
  int enqueue(PluginTensorDesc const* input, PluginTensorDesc const*, void const* const* in, void* const* out, void*,
              cudaStream_t stream) noexcept override {
    int const count = input->dims.d[0] * input->dims.d[1];
    thrice<<<1, count, 0, stream>>>(static_cast<float const*>(in[0]), static_cast<float*>(out[0]));
    return cudaGetLastError();
  }
};

struct Creator : IPluginCreatorV3One {
  char const* getPluginName() const noexcept override { return "Thrice"; }
  char const* getPluginVersion() const noexcept override { return "1"; }
  char const* getPluginNamespace() const noexcept override { return ""; }
  PluginFieldCollection const* getFieldNames() noexcept override { return &no_fields; }
  IPluginV3* createPlugin(char const*, PluginFieldCollection const*, TensorRTPhase) noexcept override {
    return new Thrice;
  }
};

} // namespace

extern "C" void setLoggerFinder(void*) {}

extern "C" IPluginCreatorInterface* const* getCreators(int& count) {
  static IPluginCreatorInterface* const creators[] = {new Creator};
  return count = 1, creators;
}
