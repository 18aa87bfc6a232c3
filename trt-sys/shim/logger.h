// An ILogger for whichever release is loaded. Its vtable is laid out at run time.
#pragma once

#include <vector>

#include "types.h"

namespace trt {

class Api;

class Logger {
public:
  explicit Logger(Api const& api);
  Logger(Logger const&) = delete;
  Logger& operator=(Logger const&) = delete;

private:
  Ptr const* vtable_; // first, where TensorRT looks for it
  Api const& api_;
  I32 language_ = 0;
  InterfaceInfo info_{};
  std::vector<Ptr> entries_;

  static void log(Logger const* self, I32 severity, Str text) noexcept;
  static I32 language(Logger const* self) noexcept { return self->language_; }
  static InterfaceInfo info(Logger const* self) noexcept { return self->info_; }
};

} // namespace trt
