// Writes a TensorRT 8 plan, as a C++ user would, whose tensors have vectorised formats. For each
// format F, input in_F is copied to the row-major from_F, and the row-major `plain` to to_F.

#include <NvInfer.h>

#include <fstream>
#include <iostream>
#include <map>
#include <string>

using namespace nvinfer1;

struct Logger : ILogger {
  void log(Severity severity, char const* text) noexcept override {
    if (severity <= Severity::kERROR) std::cerr << text << '\n';
  }
};

int main(int, char** arguments) {
  Logger logger;
  auto* builder = createInferBuilder(logger);
  auto* network = builder->createNetworkV2(1 << int(NetworkDefinitionCreationFlag::kEXPLICIT_BATCH));
  auto* profile = builder->createOptimizationProfile();

  auto input = [&](std::string const& name, TensorFormat format) {
    ITensor* tensor = network->addInput(name.c_str(), DataType::kHALF, Dims{5, {-1, 5, 2, 3, 7}});
    tensor->setAllowedFormats(1 << int(format));
    for (int which = 0; which < 3; ++which)
      profile->setDimensions(name.c_str(), OptProfileSelector(which), Dims{5, {1 + which, 5, 2, 3, 7}});
    return tensor;
  };
  auto output = [&](ITensor* from, std::string const& name, TensorFormat format) {
    ITensor* tensor = network->addIdentity(*from)->getOutput(0);
    tensor->setName(name.c_str());
    network->markOutput(*tensor);
    tensor->setType(DataType::kHALF);
    tensor->setAllowedFormats(1 << int(format));
  };
  ITensor* plain = input("plain", TensorFormat::kLINEAR);
  std::map<std::string, TensorFormat> const formats = {
      {"chw2", TensorFormat::kCHW2},   {"hwc8", TensorFormat::kHWC8},     {"hwc16", TensorFormat::kHWC16},
      {"dhwc8", TensorFormat::kDHWC8}, {"cdhw32", TensorFormat::kCDHW32},
  };
  for (auto const& [name, format] : formats) {
    output(input("in_" + name, format), "from_" + name, TensorFormat::kLINEAR);
    output(plain, "to_" + name, format);
  }

  auto* config = builder->createBuilderConfig();
  config->addOptimizationProfile(profile);
  config->setFlag(BuilderFlag::kFP16);
  config->setTacticSources(0);
  IHostMemory* plan = builder->buildSerializedNetwork(*network, *config);
  return !plan || !std::ofstream(arguments[1]).write(static_cast<char const*>(plan->data()), plan->size());
}
