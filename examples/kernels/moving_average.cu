// The kernel of the example rust_plugin. yolo-infer/kernels/compile makes its PTX.

#include "../../crates/media/kernels/prelude.cuh"

// Each row of x has `window - 1` more values than a row of y, which has `width`. y has `count` in all.
KERNEL void moving_average(float const* x, float* y, u32 window, u32 width, u32 count) {
  u32 const at = global_x();
  if (at >= count) return;
  float const* const first = x + u64(at / width) * (width + window - 1) + at % width;
  float sum = 0;
  for (u32 i = 0; i < window; ++i) sum += first[i];
  y[at] = sum / window;
}
