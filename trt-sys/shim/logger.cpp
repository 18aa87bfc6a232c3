#include "logger.h"

#include <cstring>
#include <typeinfo>

#include "api.h"
#include "trt-sys/src/ffi.rs.h"

namespace trt {
namespace {

// The destructors' slots: the logger lives as long as the process.
void do_nothing(Ptr) noexcept {}

} // namespace

Logger::Logger(Api const& api) : api_(api) {
  // A vtable starts two entries early, with the offset to the whole object and its type. They
  // make a dynamic_cast on the logger answer "no" rather than crash.
  Size const prefix = 2;
  entries_ = {nullptr, &typeid(Logger)};
  entries_.resize(prefix + api.get(Fact::logger_slots), reinterpret_cast<Ptr>(&do_nothing));
  auto put = [&](Fact slot, auto* function) {
    entries_.at(prefix + api.get(slot)) = reinterpret_cast<Ptr>(function);
  };
  put(Fact::log, &log);
  if (api.has(Fact::logger_info)) {
    language_ = api.get(Fact::language_cpp);
    info_ = {"ILogger", api.get(Fact::logger_major), api.get(Fact::logger_minor)};
    put(Fact::logger_language, &language);
    put(Fact::logger_info, &info);
  }
  vtable_ = entries_.data() + prefix;
}

void Logger::log(Logger const* self, I32 severity, Str text) noexcept {
  if (!text) return;
  Api const& api = self->api_;
  bool const error = api.is(Fact::internal_error, severity) || api.is(Fact::log_error, severity);
  Severity const level = error                                 ? Severity::Error
                         : api.is(Fact::log_warning, severity) ? Severity::Warning
                         : api.is(Fact::log_info, severity)    ? Severity::Info
                                                               : Severity::Verbose;
  on_log(level, {reinterpret_cast<std::uint8_t const*>(text), std::strlen(text)});
}

} // namespace trt
