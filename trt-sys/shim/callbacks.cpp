#include "callbacks.h"

#include <cstring>
#include <typeinfo>

#include "trt-sys/src/ffi.rs.h"

namespace trt {
namespace {

void do_nothing(Ptr) noexcept {}

void log(Severity severity, Str text) noexcept {
  if (text) on_log(severity, {reinterpret_cast<std::uint8_t const*>(text), std::strlen(text)});
}

} // namespace

Callback::Callback(Api const& api, Fact slot_count) : api_(api) {
  // A vtable starts two entries early, with the offset to the whole object and its type. They
  // make a dynamic_cast on the object answer "no" rather than crash.
  entries_ = {nullptr, &typeid(Callback)};
  entries_.resize(prefix + api.get(slot_count), reinterpret_cast<Ptr>(&do_nothing));
  vtable_ = entries_.data() + prefix;
}

void Callback::put_version(Str kind, Fact major, Fact minor) {
  language_ = api_.get(Fact::language_cpp);
  info_ = {kind, api_.get(major), api_.get(minor)};
  put(Fact::interface_language, +[](Callback const* self) { return self->language_; });
  put(Fact::interface_info, +[](Callback const* self) { return self->info_; });
}

Logger::Logger(Api const& api) : Callback(api, Fact::logger_slots) {
  if (api.has(Fact::logger_major)) put_version("ILogger", Fact::logger_major, Fact::logger_minor);
  put(Fact::log, +[](Logger const* self, I32 severity, Str text) {
    auto is = [&](Fact level) { return self->api().is(level, severity); };
    log(is(Fact::internal_error) || is(Fact::log_error) ? Severity::Error
        : is(Fact::log_warning)                         ? Severity::Warning
        : is(Fact::log_info)                            ? Severity::Info
                                                        : Severity::Verbose,
        text);
  });
}

Recorder::Recorder(Api const& api) : Callback(api, Fact::recorder_slots) {
  put(Fact::recorder_count, +[](Ptr) { return I32(0); });
  put(Fact::recorder_code, +[](Ptr, I32) { return I32(0); });
  put(Fact::recorder_text, +[](Ptr, I32) { return "none"; });
  put(Fact::recorder_overflowed, +[](Ptr) { return false; });
  put(Fact::recorder_report, +[](Ptr, I32, Str text) { return log(Severity::Error, text), false; });
  // It lives as long as the process, so its count never reaches zero.
  put(Fact::recorder_retain, +[](Ptr) { return I32(2); });
  put(Fact::recorder_release, +[](Ptr) { return I32(1); });
}

} // namespace trt
