// A plugin library that registers nothing itself, but lists a creator with getCreators.

#include <NvInfer.h>

#include <cstdio>

using namespace nvinfer1;

namespace {

struct Creator : IPluginCreatorV3One {
  char const* getPluginName() const noexcept override { return std::fputs("asked for its name\n", stderr), "Listed"; }
  char const* getPluginVersion() const noexcept override { return "1"; }
  char const* getPluginNamespace() const noexcept override { return ""; }
  PluginFieldCollection const* getFieldNames() noexcept override { return &fields; }
  IPluginV3* createPlugin(char const*, PluginFieldCollection const*, TensorRTPhase) noexcept override { return {}; }
  PluginFieldCollection fields{};
};

} // namespace

extern "C" void setLoggerFinder(void*) {}

extern "C" IPluginCreatorInterface* const* getCreators(int& count) {
  static IPluginCreatorInterface* const creators[] = {new Creator};
  return count = 1, creators;
}
