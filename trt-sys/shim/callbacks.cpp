#include "callbacks.h"

#include <algorithm>
#include <cstring>
#include <typeinfo>

#include "trt-sys/src/ffi.rs.h"

namespace trt {
namespace {

// For methods that return nothing. Its value only makes a call of the wrong slot behave the same each time.
I32 do_nothing(Ptr) noexcept { return 7; }

rust::Slice<std::uint8_t const> bytes(Str text) noexcept {
  return {reinterpret_cast<std::uint8_t const*>(text ? text : ""), text ? std::strlen(text) : 0};
}

void log(Severity severity, Str text) noexcept { on_log(severity, bytes(text)); }

} // namespace

Callback::Callback(Api const& api, Str kind, Fact slots) : api_(api) {
  // A vtable starts two entries early, with the offset to the whole object and its type. They
  // make a dynamic_cast on the object answer "no" rather than crash.
  entries_ = {nullptr, &typeid(Callback)};
  entries_.resize(prefix + api.get(slots), reinterpret_cast<Ptr>(&do_nothing));
  vtable_ = entries_.data() + prefix;

  Fact const major = Fact(int(slots) + 1), minor = Fact(int(slots) + 2);
  if (!api.has(major)) return;
  language_ = api.get(Fact::language_cpp);
  info_ = {kind, api.get(major), api.get(minor)};
  put(Fact::interface_language, +[](Callback const* self) { return self->language_; });
  put(Fact::interface_info, +[](Callback const* self) { return self->info_; });
}

Logger::Logger(Api const& api) : Callback(api, "ILogger", Fact::logger_slots) {
  put(Fact::log, +[](Logger const* self, I32 severity, Str text) {
    auto is = [&](Fact level) { return self->api().is(level, severity); };
    log(is(Fact::internal_error) || is(Fact::log_error) ? Severity::Error
        : is(Fact::log_warning)                         ? Severity::Warning
        : is(Fact::log_info)                            ? Severity::Info
                                                        : Severity::Verbose,
        text);
  });
}

Recorder::Recorder(Api const& api) : Callback(api, "IErrorRecorder", Fact::recorder_slots) {
  put(Fact::recorder_count, +[](Ptr) { return I32(0); });
  put(Fact::recorder_code, +[](Ptr, I32) { return I32(0); });
  put(Fact::recorder_text, +[](Ptr, I32) { return "none"; });
  put(Fact::recorder_overflowed, +[](Ptr) { return false; });
  put(Fact::recorder_report, +[](Ptr, I32, Str text) { return log(Severity::Error, text), false; });
  // It lives as long as the process, so its count never reaches zero.
  put(Fact::recorder_retain, +[](Ptr) { return I32(2); });
  put(Fact::recorder_release, +[](Ptr) { return I32(1); });
}

Allocator::Allocator(Api const& api, Hooks const& hooks)
    : Callback(api, "IOutputAllocator", Fact::allocator_slots), hooks_(hooks) {
  // The later form only adds a stream at the end, which is not needed.
  auto const allocate = +[](Allocator const* self, Str name, Ptr, Size size, Size alignment) {
    return reinterpret_cast<Ptr>(self->hooks_.allocate_output(bytes(name), size, alignment));
  };
  for (Fact slot : {Fact::allocate, Fact::allocate_async})
    if (api.has(slot)) put(slot, allocate);
  if (api.has(Fact::allocator_version)) put(Fact::allocator_version, +[](Ptr) { return I32(1); });
  put(Fact::notify_shape, +[](Allocator const* self, Str name, Ptr shape) {
    self->api().with_dims([&](auto dims) {
      dims = *static_cast<decltype(dims) const*>(shape);
      if (dims.rank < 0 || dims.rank > max_rank) return;
      I64 extents[max_rank];
      std::copy_n(dims.extents, dims.rank, extents);
      self->hooks_.output_shape(bytes(name), {extents, Size(dims.rank)});
    });
  });
}

Profiler::Profiler(Api const& api, Hooks const& hooks)
    : Callback(api, "IProfiler", Fact::profiler_slots), hooks_(hooks) {
  put(Fact::layer_time, +[](Profiler const* self, Str name, float ms) { self->hooks_.layer_time(bytes(name), ms); });
}

Monitor::Monitor(Api const& api, Hooks const& hooks)
    : Callback(api, "IProgressMonitor", Fact::monitor_slots), hooks_(hooks) {
  put(Fact::phase_start, +[](Monitor const* self, Str name, Str, I32 steps) { self->hooks_.phase_start(bytes(name), steps); });
  put(Fact::phase_step, +[](Monitor const* self, Str name, I32 step) { return self->hooks_.phase_step(bytes(name), step); });
  put(Fact::phase_finish, +[](Monitor const* self, Str name) { self->hooks_.phase_finish(bytes(name)); });
}

Calibrator::Calibrator(Api const& api, Hooks const& hooks)
    : Callback(api, "IInt8EntropyCalibrator2", Fact::calibrator_slots), hooks_(hooks) {
  api.get(Fact::entropy_2); // so that asking below cannot throw
  put(Fact::calibration_kind, +[](Calibrator const* self) { return self->api().get(Fact::entropy_2); });
  // The batch is part of the shapes.
  put(Fact::calibration_size, +[](Ptr) { return I32(1); });
  put(Fact::calibration_cache, +[](Ptr, Size* length) -> Ptr { return *length = 0, nullptr; });
  put(Fact::calibration_result, +[](Calibrator const* self, std::uint8_t const* table, Size length) {
    if (table) self->hooks_.calibrated({table, length});
  });
  put(Fact::calibration_batch, +[](Calibrator const* self, Ptr* addresses, Str const* names, I32 count) {
    bool ready = self->hooks_.next_batch();
    for (I32 i = 0; ready && i < count; ++i)
      ready = (addresses[i] = reinterpret_cast<Ptr>(self->hooks_.batch_address(bytes(names[i]))));
    return ready;
  });
}

} // namespace trt
