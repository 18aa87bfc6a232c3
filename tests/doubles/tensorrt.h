// What the parts of TensorRT's double share.
//
// The double implements a release's real classes, from a copy of its headers in which every pure
// method aborts (see suite/support/doubles.rs). The compiler lays out the vtables
// and checks each `override`, so nothing here depends on trt-sys's tables. Each method notes its
// call in a trace, with enums by name.
//
// Its engine computes y = 2x on rows of three floats. A plan is a real header and then lines:
//   name=...      the engine's name         gpu=...   the GPU that built it
//   implicit      an implicit batch         fixed     no dynamic shape
//   counted       y has only the first row, which is known only at run time
//   detector      x is a picture of 1x3x32x32, and y is 1x63x7 and stays as it was
//   encoder       from 10 on, x and y have the names of a text model's tensors
//   odd           a tensor of every type and of every awkward kind
//   reject=...    log this error and fail
//   host_code     it loads only if that is allowed          stripped  it has no weights
//   runtime=1000  it brings the runtime of 10.0             sharing   on 8.6, contexts share profiles
//   plugin        on 8, its plugin needs cuDNN's handle, which `cudnn` gives it
//   factor=3      y = 3x. It is the weights named `factor`, which `refit` lets a refitter replace.
//   streaming     it has 1,000 bytes of weights that can be streamed
#pragma once

#include <algorithm>
#include <sstream>
#include <string>
#include <vector>

#include "double.h"

#define PURE __asm__("double_wrong_method")

#include <NvInfer.h>
#include <NvOnnxParser.h>

#ifdef TRT_MAJOR_RTX
#define RTX 1
#else
#define RTX 0
#endif
#define SINCE(major, minor) (RTX || NV_TENSORRT_MAJOR * 100 + NV_TENSORRT_MINOR >= major * 100 + minor)

namespace twin {

using namespace nvinfer1;

extern ILogger* logger;
extern bool has_stock_plugins;
void add_to_trace(std::string const& line);

inline std::ostream& operator<<(std::ostream& out, Dims const& dims) {
  for (int axis = 0; axis < dims.nbDims; ++axis) out << (axis ? "x" : "") << dims.d[axis];
  return out;
}

inline std::ostream& operator<<(std::ostream& out, OptProfileSelector which) {
  using S = OptProfileSelector;
  return out << (which == S::kMIN ? "min" : which == S::kOPT ? "opt" : which == S::kMAX ? "max" : "?");
}

template <class... Args> void note(char const* method, Args const&... args) {
  std::ostringstream line;
  char const* comma = "";
  line << method << "(";
  ((line << comma << args, comma = ","), ...);
  add_to_trace(line.str() + ")");
}

// Notes a call that can fail, and returns whether it succeeds.
template <class... Args> bool attempt(char const* method, Args const&... args) {
  note(method, args...);
  if (setting("DOUBLE_CRASH_AT") == method) violation("it was told to crash");
  Outcome const outcome = step(method);
  if (outcome == Outcome::Throw) throw "not a std::exception";
  if (outcome == Outcome::Fail) logger->log(ILogger::Severity::kERROR, setting("DOUBLE_LOG", "injected").c_str());
  return outcome == Outcome::Succeed;
}

#define NOTE(...) note(__func__, ##__VA_ARGS__)
#define ATTEMPT(...) attempt(__func__, ##__VA_ARGS__)

// Something whose parent must outlive it.
class Part {
public:
  Part(char const* kind, Part* parent);
  ~Part();

private:
  char const* kind_;
  Part* parent_;
  int children_ = 0;
};

// A public class and the implementation that it forwards to.
template <class Public, class Implementation> struct Object : Public {
  template <class... Args> explicit Object(Args&&... args) : it(std::forward<Args>(args)...) { this->mImpl = &it; }
  Implementation it;
};

template <class Implementation, class Public> Implementation& inner(Public const& object) {
  return const_cast<Object<Public, Implementation>&>(dynamic_cast<Object<Public, Implementation> const&>(object)).it;
}

struct Memory : apiv::VHostMemory, Part {
  explicit Memory(std::string text) : Part("memory", nullptr), bytes(text) {}
  void* data() const override { return NOTE(), const_cast<char*>(bytes.data()); }
  size_t size() const override { return NOTE(), bytes.size(); }
  std::string bytes;
};

inline Dims dims(std::vector<int> const& extents) {
  Dims out{};
  for (int extent : extents) out.d[out.nbDims++] = extent;
  return out;
}

// Aborts unless an object of the shim gives the version that its interface's header gives.
template <class Interface> auto check_version_if_any(Interface* it, int) -> decltype(it->getAPILanguage(), void()) {
  auto const given = it->getInterfaceInfo(), real = it->Interface::getInterfaceInfo();
  if (given.kind != std::string(real.kind) || given.major != real.major || given.minor != real.minor ||
      int(it->getAPILanguage()) != int(decltype(it->getAPILanguage())::kCPP))
    violation("an interface has the wrong version");
}
template <class Interface> void check_version_if_any(Interface*, ...) {}
template <class Interface> void check_version(Interface* it) { check_version_if_any(it, 0); }

// The one float that an ONNX model stores as its initializer `factor`, or 2.
inline float factor_in(void const* model, size_t size) {
  std::string const bytes(static_cast<char const*>(model), size);
  size_t const name = bytes.find("\x42\x06" "factor"), raw = bytes.find("\x4a\x04", name);
  float factor = 2;
  if (name != bytes.npos && raw != bytes.npos) bytes.copy(reinterpret_cast<char*>(&factor), 4, raw + 2);
  return factor;
}

// Checks what an entry point was given.
void enter(char const* name, void* its_logger, int version, int expected);

} // namespace twin
