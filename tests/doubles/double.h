// What the driver's double offers TensorRT's, and the tests.
#pragma once

#include <functional>
#include <string>

namespace twin {

enum class Outcome { Succeed, Fail, Throw };

// Counts a call, and says whether it is the one to fail. After a fault, all do.
Outcome step(char const* call);

// Runs `work` now, or records it if the stream is being captured.
void submit(void* stream, std::function<void()> work);

bool context_is_current();

// The simulated GPU, as "name,compute capability,multiprocessors".
std::string gpu();

// Reports a broken contract and aborts.
[[noreturn]] void violation(std::string const& what);

std::string setting(char const* variable, char const* otherwise = "");

} // namespace twin
