// Objects that TensorRT calls, for whichever release is loaded. Their vtables are laid out at run
// time. No class here may have a virtual method of its own.
#pragma once

#include <typeinfo>
#include <vector>

#include "api.h"

namespace trt {

struct Hooks;

class Callback {
public:
  Callback(Callback const&) = delete;
  Callback& operator=(Callback const&) = delete;

protected:
  // `slots` is the first of an interface's three facts. Slots that are not filled, the destructors'
  // among them, do nothing.
  Callback(Api const& api, Str kind, Fact slots);

  template <class Function> void put(Fact slot, Function* function) {
    entries_.at(prefix + api_.get(slot)) = reinterpret_cast<Ptr>(function);
  }

  // Makes typeid and dynamic_cast take the object for this class.
  void pose_as(std::type_info const& type) { entries_[prefix - 1] = &type; }

  Api const& api() const noexcept { return api_; }

private:
  static constexpr Size prefix = 2;
  Ptr const* vtable_; // first, where TensorRT looks for it
  Api const& api_;
  I32 language_ = 0;
  InterfaceInfo info_{};
  std::vector<Ptr> entries_;
};

// An ILogger that hands its messages to Rust.
class Logger : public Callback {
public:
  explicit Logger(Api const& api);
};

// An IErrorRecorder for TensorRT 8, which logs each error and keeps none.
class Recorder : public Callback {
public:
  explicit Recorder(Api const& api);
};

// The rest hand their calls to `hooks`, which outlives them.

class Allocator : public Callback {
public:
  Allocator(Api const& api, Hooks const& hooks);

private:
  Hooks const& hooks_;
};

class Profiler : public Callback {
public:
  Profiler(Api const& api, Hooks const& hooks);

private:
  Hooks const& hooks_;
};

class Monitor : public Callback {
public:
  Monitor(Api const& api, Hooks const& hooks);

private:
  Hooks const& hooks_;
};

class Calibrator : public Callback {
public:
  Calibrator(Api const& api, Hooks const& hooks);

private:
  Hooks const& hooks_;
};

} // namespace trt
