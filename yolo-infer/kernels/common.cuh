// What the kernels of detect.cu and tasks.cu share. The structs mirror those in src/detect/.
#pragma once

#include "../../crates/media/kernels/prelude.cuh"

// A candidate is one number, and a larger one ranks first: the score's bits above the complement of
// row x classes + class. No two are equal, so the result does not depend on the threads' timing.
using Key = u64;

struct alignas(16) Box {
  float left, top, right, bottom;
};

// What it takes to compare two candidates. Only those of one group suppress each other.
struct Shape {
  Box box;
  float area;
  u32 group;
  u32 row;
};

// What may change between two replays of the graph.
struct Settings {
  Key* keys;
  Key* ranked;               // what `suppress` reads: `keys`, or those of them that rotated NMS leaves
  Shape* kept;               // the results, for later kernels
  struct Candidate* results; // on the host
  u32* words;                // on the host: the results' keypoints or angles, or their masks' tiles
  u64 results_per_image;     // the room in `kept` and `results`
  u32 words_per_image;       // the room in `words`
  u32 keys_per_image;
  u32 images; // how many of the batch are in use
  float confidence;
  float iou;
  float rotated_limit; // see rotated.rs
  u32 max_detections;
  u16 agnostic, multi_label;
};

// How many of an image's candidates are in `keys`, in `ranked` if that is another list, and in `kept`.
struct Counts {
  u32 keys, ranked, kept;
};

// Where a frame's red, green and blue, or Y, U and V, are.
struct Source {
  u8 const* channels[3];
  u32 strides[3];
  u32 step; // from one pixel to the next in the last two channels: 3 for RGB, and otherwise YUV
  int black, light, red_of_v, green_of_u, green_of_v, blue_of_u; // from YUV to RGB; see yuv.rs
};

// One image of the model's input; see input_format.rs.
struct Target {
  u32 width, height, channels, offsets[3], pixel_step, is_to_255;
  int padding;
};

struct Pixel {
  int channels[3];
};

DEVICE Pixel read_rgb(Source const& source, u32 x, u32 y) {
  u32 const at = y * source.strides[0] + x * 3;
  return {{source.channels[0][at], source.channels[1][at], source.channels[2][at]}};
}

DEVICE Pixel read_yuv(Source const& source, u32 x, u32 y) {
  int const luma = source.channels[0][y * source.strides[0] + x];
  int const u = source.channels[1][y / 2 * source.strides[1] + x / 2 * source.step] - 128;
  int const v = source.channels[2][y / 2 * source.strides[2] + x / 2 * source.step] - 128;
  int const light = (luma > source.black ? luma - source.black : 0) * source.light + (1 << 19);
  auto byte = [&](int colour) {
    int const value = (light + colour) >> 20;
    return value < 0 ? 0 : value > 255 ? 255 : value;
  };
  return {{byte(source.red_of_v * v), byte(source.green_of_v * v + source.green_of_u * u), byte(source.blue_of_u * u)}};
}

// For every byte this equals a division by 255, which takes several times as long.
DEVICE float to_unit(float byte) { return __builtin_fmaf(byte, 0x1.010102p-8f, byte * -0x1.fdfdfep-33f); }

// Writes one pixel of an image of the input.
template <class T>
DEVICE void put(Target const& target, T* out, u32 x, u32 y, Pixel pixel) {
  u32 const at = (y * target.width + x) * target.pixel_step;
  auto channel = [&](u32 index, int byte) INLINE {
    store(out + (target.offsets[index] + at), target.is_to_255 ? float(byte) : to_unit(byte));
  };
  auto const [red, green, blue] = pixel.channels;
  if (target.channels == 1) channel(0, (red * 9798 + green * 19235 + blue * 3735 + (1 << 14)) >> 15);
  else channel(0, red), channel(1, green), channel(2, blue);
}

DEVICE float exponential(float x) {
  if (x != x) return x;
  float const power = __builtin_fminf(__builtin_fmaxf(x, -80.0f), 80.0f);
  float const n = (power * 1.44269504088896341f + 12582912.0f) - 12582912.0f;
  float const r = (power - n * 0.6933594f) + n * 2.1219444e-4f;
  float const series = (((((1.0f / 720 * r + 1.0f / 120) * r + 1.0f / 24) * r + 1.0f / 6) * r + 0.5f) * r + 1) * r + 1;
  return series * __builtin_bit_cast(float, u32(int(n) + 127) << 23);
}

DEVICE float sigmoid(float x) { return 1 / (1 + exponential(-x)); }
