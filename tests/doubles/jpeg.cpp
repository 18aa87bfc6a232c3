// The driver's double, but one that also runs the kernels of crates/media/kernels/jpeg.cu on the CPU.
//
// Each thread of a block that has barriers is a coroutine, which gives way to the next at a barrier.

#pragma GCC optimize("O2", "no-strict-aliasing")

#include <ucontext.h>

#define cuModuleGetFunction get_other_function
#define cuLaunchKernel launch_other_kernel
#include "cuda.cpp"
#undef cuModuleGetFunction
#undef cuLaunchKernel

namespace kernels {

#define KERNEL static
#define DEVICE static inline
#define INLINE
#define SHARED static
#define MAX_THREADS(n)
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

struct Thread {
  ucontext_t context;
  char stack[1 << 14];
  bool has_ended;
};
// Only one kernel runs at a time, so its block's state can be global.
std::mutex running;
Thread threads[1024];
ucontext_t scheduler;
std::function<void()> body;
u32 current, current_x, current_y;
bool votes, outcome;

u32 thread_index() { return current; }
u32 block_x() { return current_x; }
u32 block_y() { return current_y; }
u32 least(u32 a, u32 b) { return a < b ? a : b; }
bool any_in_block(bool vote) {
  votes |= vote;
  swapcontext(&threads[current].context, &scheduler);
  return outcome;
}

#include "../../crates/media/kernels/jpeg.cu"

void run_with_barriers(u32 count) {
  for (current = 0; current < count; ++current) {
    Thread& thread = threads[current];
    getcontext(&thread.context);
    thread.context.uc_stack = {thread.stack, 0, sizeof thread.stack};
    thread.context.uc_link = &scheduler;
    thread.has_ended = false;
    makecontext(&thread.context, [] { body(), threads[current].has_ended = true; }, 0);
  }
  for (u32 turn = 0, ended = 0; ended < count; ++turn) {
    if (ended) twin::violation("only some threads of a block reached a barrier");
    // The order changes, so that a missing barrier shows.
    for (u32 index = 0; index < count; ++index) {
      current = turn % 3 ? index : count - 1 - index;
      swapcontext(&scheduler, &threads[current].context);
      ended += threads[current].has_ended;
    }
    outcome = std::exchange(votes, false);
  }
}

char const* const NAMES[] = {"find_blocks", "decode_blocks", "to_rgb"};
u32 const SIZES[] = {WALKERS, DECODERS, CONVERTERS};

void run(int kernel, u32 across, u32 down, u32 size, void*** arguments) {
  if (size != SIZES[kernel]) twin::violation("a kernel was launched with the wrong block size");
  std::lock_guard<std::mutex> lock(running);
  auto const memory = static_cast<u8*>(*arguments[0]);
  body = [=] { find_blocks(memory, static_cast<u32*>(*arguments[1])); };
  for (current_y = 0; current_y < down; ++current_y)
    for (current_x = 0; current_x < across; ++current_x)
      if (kernel == 0) run_with_barriers(size);
      else for (current = 0; current < size; ++current) (kernel == 1 ? decode_blocks : to_rgb)(memory);
}

} // namespace kernels

extern "C" int cuModuleGetFunction(void const** function, Module* module, char const* name) {
  for (auto const& ours : kernels::NAMES)
    if (!std::strcmp(name, ours)) return *function = &ours, inside(__func__);
  return get_other_function(reinterpret_cast<int**>(const_cast<void**>(function)), module, name);
}

extern "C" int cuLaunchKernel(void* function, unsigned across, unsigned down, unsigned, unsigned size, unsigned,
                              unsigned, unsigned, Stream* stream, void*** arguments, void** extra) {
  for (int kernel = 0; kernel < 3; ++kernel) {
    if (function != &kernels::NAMES[kernel]) continue;
    INSIDE;
    return kernels::run(kernel, across, down, size, arguments), 0;
  }
  return launch_other_kernel(static_cast<int*>(function), 0, 0, 0, 0, 0, 0, 0, stream, arguments, extra);
}
