// The kernels of the suite's Rust plugins. yolo-infer/kernels/compile makes their PTX.

#include "../../crates/media/kernels/prelude.cuh"

// y = scale * x + offset, where the `period` offsets repeat.
template <class T> DEVICE void apply(T const* x, T* y, float const* offsets, float scale, u32 period, u32 count) {
  u32 const at = global_x();
  if (at < count) store(y + at, scale * load(x + at) + offsets[at % period]);
}

KERNEL void affine(float const* x, float* y, float const* offsets, float scale, u32 period, u32 count) {
  apply(x, y, offsets, scale, period, count);
}

KERNEL void affine_f16(Half const* x, Half* y, float const* offsets, float scale, u32 period, u32 count) {
  apply(x, y, offsets, scale, period, count);
}
