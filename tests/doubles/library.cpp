// TensorRT's double: its version, its log and its plugin registry.

#include <mutex>
#include <typeinfo>
#include <utility>

#include "plugins.h"

namespace twin {

ILogger* logger;
bool has_stock_plugins;

namespace {

std::mutex mutex;
std::string trace;

struct Registry : CreatorList {
  void setErrorRecorder(IErrorRecorder* const given) override { NOTE(), recorder = given; }
  IErrorRecorder* getErrorRecorder() const override { return NOTE(), recorder; }
#if SINCE(8, 6)
  PluginLibraryHandle loadLibrary(char const* path) override { return NOTE(path), this; }
#endif
  IErrorRecorder* recorder = nullptr;
} registry;

} // namespace

void add_to_trace(std::string const& line) {
  std::lock_guard<std::mutex> lock(mutex);
  trace += (trace.empty() ? "" : " ") + line;
}

Part::Part(char const* kind, Part* parent) : kind_(kind), parent_(parent) {
  std::lock_guard<std::mutex> lock(mutex);
  if (parent_) ++parent_->children_;
}

Part::~Part() {
  add_to_trace(std::string("~") + kind_);
  std::lock_guard<std::mutex> lock(mutex);
  if (children_) violation(std::string("a ") + kind_ + " was destroyed before what it made");
  if (parent_) --parent_->children_;
}

void enter(char const* name, void* its_logger, int version, int expected) {
  if (version != expected) violation(std::string(name) + " was given the wrong version");
  logger = static_cast<ILogger*>(its_logger);
}

} // namespace twin

using namespace twin;

extern "C" {

int32_t getInferLibVersion() { return std::stoi(setting("DOUBLE_VERSION", std::to_string(NV_TENSORRT_VERSION).c_str())); }

IPluginRegistry* getPluginRegistry() { return &registry; }

bool initLibNvInferPlugins(void* its_logger, char const* space) { return NOTE(its_logger == logger, space), has_stock_plugins = true; }

// Every method that the double does not override.
void double_wrong_method() { violation("the shim reached the wrong method"); }

// For the conformance test: the calls since it last asked.
char const* double_trace() {
  static std::string taken;
  return (taken = std::exchange(trace, "")).c_str();
}

// For the conformance test: uses every method of the objects that the shim supplies.
void double_call_back() {
  using S = ILogger::Severity;
  for (S severity : {S::kINTERNAL_ERROR, S::kERROR, S::kWARNING, S::kINFO, S::kVERBOSE}) logger->log(severity, "caf\xe9");
  struct Other : ILogger {};
  note("is_other", dynamic_cast<Other*>(logger) != nullptr);
  check_version(logger);
  if (IErrorRecorder* const it = registry.recorder) {
    it->clear();
    note("recorder", it->getNbErrors(), int(it->getErrorCode(0)), it->getErrorDesc(0), it->hasOverflowed(),
         it->reportError(ErrorCode::kINVALID_ARGUMENT, "reported"), it->incRefCount(), it->decRefCount());
  }
}

} // extern "C"
