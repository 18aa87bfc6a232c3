// Objects that TensorRT calls, for whichever release is loaded. Their vtables are laid out at run
// time. No class here may have a virtual method of its own.
#pragma once

#include <vector>

#include "api.h"

namespace trt {

class Callback {
public:
  Callback(Callback const&) = delete;
  Callback& operator=(Callback const&) = delete;

protected:
  // Slots that are not filled, the destructors' among them, do nothing.
  Callback(Api const& api, Fact slot_count);

  template <class Function> void put(Fact slot, Function* function) {
    entries_.at(prefix + api_.get(slot)) = reinterpret_cast<Ptr>(function);
  }
  // Fills the slots of IVersionedInterface.
  void put_version(Str kind, Fact major, Fact minor);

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

} // namespace trt
