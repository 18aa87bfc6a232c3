// The steps around the engine. Each gives, bit for bit, what its twin in src/detect/ gives.
// The structs mirror those in src/detect/. After a change, run ./compile.

#include "prelude.cuh"

// A candidate is one number, and a larger one ranks first: the score's bits above the complement of
// row x classes + class. No two are equal, so the result does not depend on the threads' timing.
using Key = u64;

// What may change between two replays of the graph.
struct Settings {
  Key* keys;
  u32 keys_per_image;
  u32 images; // how many of the batch are in use
  float confidence;
  float iou;
  u32 max_detections;
  u16 agnostic, multi_label;
};

// ---- Letterbox ----

// Where a frame's red, green and blue, or Y, U and V, are.
struct Source {
  u8 const* channels[3];
  u32 strides[3];
  u32 step; // from one pixel to the next in the last two channels: 3 for RGB, and otherwise YUV
};

// The two source pixels (or rows) that an output column (or row) blends. Padding has no weight.
struct alignas(16) Tap {
  u32 first, second;
  int first_weight, second_weight;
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
  int const light = (luma > 16 ? luma - 16 : 0) * 1220542 + (1 << 19);
  auto byte = [&](int colour) {
    int const value = (light + colour) >> 20;
    return value < 0 ? 0 : value > 255 ? 255 : value;
  };
  return {{byte(1673527 * v), byte(-852492 * v - 409993 * u), byte(2116026 * u)}};
}

template <Pixel read(Source const&, u32, u32)>
DEVICE Pixel blend(Source const& source, Tap column, Tap row) {
  Pixel const a = read(source, column.first, row.first), b = read(source, column.second, row.first);
  Pixel const c = read(source, column.first, row.second), d = read(source, column.second, row.second);
  Pixel blended;
#pragma unroll
  for (u32 i = 0; i < 3; ++i) {
    int const upper = (a.channels[i] * column.first_weight + b.channels[i] * column.second_weight) >> 4;
    int const lower = (c.channels[i] * column.first_weight + d.channels[i] * column.second_weight) >> 4;
    blended.channels[i] = ((upper * row.first_weight >> 16) + (lower * row.second_weight >> 16) + 2) >> 2;
  }
  return blended;
}

template <class T>
DEVICE void letterbox(Settings const* settings, Source const* sources, Tap const* taps, u32 width, u32 height,
                      int padding, T* out) {
  u32 const x = global_x(), y = global_y(), image = block_z();
  if (x >= width || y >= height || image >= settings->images) return;
  taps += image * (width + height);
  out += u64(image) * (3 * width * height);
  Tap const column = taps[x], row = taps[width + y];
  Source const source = sources[image];

  Pixel pixel{{padding, padding, padding}};
  if (column.first_weight + column.second_weight && row.first_weight + row.second_weight)
    pixel = source.step == 3 ? blend<read_rgb>(source, column, row) : blend<read_yuv>(source, column, row);
#pragma unroll
  for (u32 channel = 0; channel < 3; ++channel)
    store(out + (channel * height + y) * width + x, float(pixel.channels[channel]) / 255.0f);
}

#define LETTERBOX(name, T)                                                                              \
  KERNEL void name(Settings const* settings, Source const* sources, Tap const* taps, u32 width,         \
                   u32 height, int padding, T* out) {                                                   \
    letterbox(settings, sources, taps, width, height, padding, out);                                    \
  }
LETTERBOX(letterbox_f32, float)
LETTERBOX(letterbox_f16, Half)

// ---- Decoding ----

struct alignas(16) Box {
  float left, top, right, bottom;
};

// Some rows of one tensor; see decode.rs.
struct Map {
  u32 tensor, len, offset, row_step, column_step, rows, first_row, first_class, has_logits, cells_across;
  float stride, anchor_width, anchor_height;
};

DEVICE float sigmoid(float x) {
  if (x != x) return x;
  float const power = __builtin_fminf(__builtin_fmaxf(-x, -80.0f), 80.0f);
  float const n = (power * 1.44269504088896341f + 12582912.0f) - 12582912.0f;
  float const r = (power - n * 0.6933594f) + n * 2.1219444e-4f;
  float const series = (((((1.0f / 720 * r + 1.0f / 120) * r + 1.0f / 24) * r + 1.0f / 6) * r + 0.5f) * r + 1) * r + 1;
  return 1 / (1 + series * __builtin_bit_cast(float, u32(int(n) + 127) << 23));
}

// A thread takes a row. `rows` counts those of all maps.
template <bool HAS_LOGITS, class T>
DEVICE void decode(Settings const* settings, T const* output, Map const& map, u32 rows, u32 classes,
                   u8 const* wanted, Box* boxes, u32* counts) {
  u32 const index = global_x(), image = block_y();
  if (index >= map.rows || image >= settings->images) return;
  T const* const row = output + u64(image) * map.len + (map.offset + index * map.row_step);
  auto value = [](T raw) INLINE { return HAS_LOGITS ? sigmoid(load(&raw)) : load(&raw); };
  auto read = [&](u32 column) INLINE { return value(row[column * map.column_step]); };
  float const threshold = settings->confidence, objectness = map.first_class == 5 ? read(4) : 1.0f;
  if (!(objectness > threshold)) return;

  // Sixteen loads are in flight at once. Past the end, the last class is loaded again.
  auto each_score = [&](auto visit) INLINE {
    for (u32 first = 0; first < classes; first += 16) {
      T scores[16];
#pragma unroll
      for (u32 i = 0; i < 16; ++i)
        scores[i] = row[(map.first_class + (first + i < classes ? first + i : classes - 1)) * map.column_step];
#pragma unroll
      for (u32 i = 0; i < 16; ++i) visit(first + i, objectness * value(scores[i]));
    }
  };
  float best = threshold;
  u32 best_class = classes;
  bool finite = true;
  each_score([&](u32 class_id, float score) {
    finite &= is_finite(score);
    if (score > best) best = score, best_class = class_id;
  });
  if (!finite || best_class == classes) return;

  float x = read(0), y = read(1), width = read(2), height = read(3);
  if (map.cells_across) {
    x = (x * 2 + (float(index % map.cells_across) - 0.5f)) * map.stride;
    y = (y * 2 + (float(index / map.cells_across) - 0.5f)) * map.stride;
    width = width * width * 4 * map.anchor_width;
    height = height * height * 4 * map.anchor_height;
  }
  Box const box{x - width / 2, y - height / 2, x + width / 2, y + height / 2};
  if (!(is_finite(box.left) && is_finite(box.top) && is_finite(box.right) && is_finite(box.bottom))) return;

  u32 const place = map.first_row + index;
  boxes[u64(image) * rows + place] = box;
  Key* const keys = settings->keys + u64(image) * settings->keys_per_image;
  bool const multi_label = settings->multi_label;
  auto each_candidate = [&](auto visit) INLINE {
    auto offer = [&](u32 class_id, float score) INLINE {
      if (class_id < classes && score > threshold && wanted[class_id]) visit(class_id, score);
    };
    if (multi_label) each_score(offer);
    else offer(best_class, best);
  };
  // The row takes all its places at once, since every wait for the counter is long.
  u32 count = 0;
  each_candidate([&](u32, float) INLINE { ++count; });
  if (!count) return;
  Key* next = keys + fetch_add(counts + image, count);
  each_candidate([&](u32 class_id, float score) INLINE {
    *next++ = u64(__builtin_bit_cast(u32, score)) << 32 | ~(place * classes + class_id);
  });
}

#define DECODE(name, T)                                                                                 \
  KERNEL void name(Settings const* settings, T const* output, Map map, u32 rows, u32 classes,           \
                   u8 const* wanted, Box* boxes, u32* counts) {                                         \
    if (map.has_logits) decode<true>(settings, output, map, rows, classes, wanted, boxes, counts);      \
    else decode<false>(settings, output, map, rows, classes, wanted, boxes, counts);                    \
  }
DECODE(decode_f32, float)
DECODE(decode_f16, Half)

// ---- Non-maximum suppression ----
//
// One block takes an image's candidates in batches, best first, and stops when it has kept enough. So the
// work follows the number kept, not the square of the number of candidates.

constexpr u32 BATCH = 512; // also the block's size; sm_53 has registers for 512 threads of 64
constexpr u32 MAX_CANDIDATES = 30000;

struct Candidate {
  Box box;
  float score;
  u32 class_id;
  u32 padding[2];
};

DEVICE bool overlaps(Box a, Box b, float threshold) {
  float const width = __builtin_fmaxf(__builtin_fminf(a.right, b.right) - __builtin_fmaxf(a.left, b.left), 0);
  float const height = __builtin_fmaxf(__builtin_fminf(a.bottom, b.bottom) - __builtin_fmaxf(a.top, b.top), 0);
  float const shared = width * height;
  if (shared == 0) return false;
  float const both = (a.right - a.left) * (a.bottom - a.top) + (b.right - b.left) * (b.bottom - b.top);
  return shared / (both - shared) > threshold;
}

// One bit for each of `count` others, 32 at most, that is in `mask` and would suppress `mine`.
DEVICE u32 rivals(Candidate const* others, u32 count, u32 mask, Candidate const& mine, bool agnostic, float threshold) {
  // Few even touch it, which can be seen without a branch, and so with many loads in flight.
  u32 touching = 0, found = 0;
#pragma unroll 4
  for (u32 i = 0; i < count; ++i) {
    Box const a = others[i].box, b = mine.box;
    bool const touches = (a.left < b.right) & (b.left < a.right) & (a.top < b.bottom) & (b.top < a.bottom);
    touching |= u32(touches & (agnostic | (others[i].class_id == mine.class_id))) << i;
  }
  for (touching &= mask; touching; touching &= touching - 1) {
    u32 const i = __builtin_ctz(touching);
    found |= u32(overlaps(others[i].box, mine.box, threshold)) << i;
  }
  return found;
}

// The block's threads share out the keys below `ceiling`. Each has eight loads in flight at once.
template <class Visit>
DEVICE void each_key(Key const* keys, u32 count, Key ceiling, Visit visit) {
  for (u64 first = thread_index(); first < count; first += 8 * BATCH) {
    Key some[8];
#pragma unroll
    for (u32 i = 0; i < 8; ++i) some[i] = first + i * BATCH < count ? keys[first + i * BATCH] : ceiling;
#pragma unroll
    for (u32 i = 0; i < 8; ++i)
      if (some[i] < ceiling) visit(some[i]);
  }
}

// A bound such that the keys in [bound, ceiling) fill three quarters of `room` or more, found a byte at a time.
// More than `room` keys are below `ceiling`.
DEVICE Key lower_bound(Key const* keys, u32 count, Key ceiling, u32 room) {
  SHARED u32 histogram[256], sixteens[16], split, above_split;
  u32 const thread = thread_index();
  Key prefix = 0, mask = 0;
  u32 above = 0; // keys that beat every key with this prefix
  for (u32 shift = 56;; shift -= 8) {
    if (thread < 256) histogram[thread] = 0;
    if (thread < 16) sixteens[thread] = 0;
    __syncthreads();
    each_key(keys, count, ceiling, [&](Key key) INLINE {
      if ((key & mask) == prefix) fetch_add(&histogram[key >> shift & 255], 1);
    });
    __syncthreads();
    u32 const here = thread < 256 ? histogram[thread] : 0;
    if (here) fetch_add(&sixteens[thread / 16], here);
    __syncthreads();
    if (here) {
      u32 better = above;
#pragma unroll
      for (u32 i = 1; i < 16; ++i)
        better += (i > thread / 16 ? sixteens[i] : 0) + (i > thread % 16 ? histogram[thread / 16 * 16 + i] : 0);
      if (better <= room && better + here > room) split = thread, above_split = better;
    }
    __syncthreads();
    prefix |= Key(split) << shift;
    mask |= Key(255) << shift;
    above = above_split;
    // At the last byte a bin holds one key at most, so `above` is `room`.
    if (above >= room - room / 4 || shift == 0) return prefix + (Key(1) << shift);
  }
}

// `kept` is scratch memory, and `results` and `result_counts` are on the host. The first two have
// room for `most` an image. Resets `counts`.
KERNEL MAX_THREADS(BATCH) void suppress(Settings const* settings, u32 rows, u32 classes, u32 most, Box const* boxes,
                                        u32* counts, Candidate* kept, Candidate* results, u32* result_counts) {
  u64 const image = block_x();
  Key const* const keys = settings->keys + image * settings->keys_per_image;
  boxes += image * rows, kept += image * most, results += image * most;
  bool const agnostic = settings->agnostic;
  SHARED Key batch[BATCH], survivors[BATCH];
  SHARED Candidate sorted[BATCH];
  SHARED u32 batch_size, survivor_count, warp_winners[BATCH / 32];
  u32 const thread = thread_index(), warp = thread / 32, lane = thread % 32, before_lane = (1u << lane) - 1;
  u32 const candidates = counts[image], limit = settings->max_detections;
  float const threshold = settings->iou;

  u32 seen = 0, total = 0;
  Key ceiling = ~Key(0);
  while (seen < candidates && seen < MAX_CANDIDATES && total < limit) {
    u32 const room = least(BATCH, MAX_CANDIDATES - seen);
    Key const floor = candidates - seen > room ? lower_bound(keys, candidates, ceiling, room) : 0;
    if (thread == 0) batch_size = survivor_count = 0;
    __syncthreads();
    each_key(keys, candidates, ceiling, [&](Key key) INLINE {
      if (key >= floor) batch[fetch_add(&batch_size, 1)] = key;
    });
    __syncthreads();
    seen += batch_size;
    ceiling = floor;

    bool alive = thread < batch_size;
    Key const key = alive ? batch[thread] : 0;
    Candidate mine{};
    auto yield_to_kept = [&](u32 first) INLINE {
      for (; alive && first < total; first += 32)
        alive = !rivals(kept + first, least(32, total - first), ~0u, mine, agnostic, threshold);
    };
    if (alive) {
      u32 const position = ~u32(key);
      mine = {boxes[position / classes], __builtin_bit_cast(float, u32(key >> 32)), position % classes, {}};
    }
    yield_to_kept(0);

    // Only those that the earlier batches leave alive are sorted. Thread i then judges the i-th best.
    if (alive) survivors[fetch_add(&survivor_count, 1)] = key;
    __syncthreads();
    u32 const size = survivor_count;
    if (alive) {
      u32 rank = 0;
#pragma unroll 8
      for (u32 i = 0; i < size; ++i) rank += survivors[i] > key;
      sorted[rank] = mine;
    }
    __syncthreads();
    alive = thread < size;
    u32 threats = 0;
    if (alive) {
      mine = sorted[thread];
      threats = rivals(sorted + warp * 32, least(32, size - warp * 32), before_lane, mine, agnostic, threshold);
    }

    // Each warp in turn settles its 32 among themselves; the later warps then yield to its winners.
    for (u32 turn = 0; turn * 32 < size && total < limit; ++turn) {
      if (warp == turn) {
        u32 winners = 0;
        for (u32 open = ballot(alive); open && total + __builtin_popcount(winners) < limit; open = ballot(alive)) {
          u32 const best = open & -open;
          winners |= best;
          alive = alive && !((threats | 1u << lane) & best);
        }
        if (winners >> lane & 1) {
          u32 const at = total + __builtin_popcount(winners & before_lane);
          kept[at] = results[at] = mine;
        }
        if (lane == 0) warp_winners[turn] = __builtin_popcount(winners);
      }
      __syncthreads();
      u32 const first = total;
      total += warp_winners[turn];
      if (warp > turn) yield_to_kept(first);
    }
  }

  __syncthreads();
  if (thread == 0) result_counts[image] = total, counts[image] = 0;
}
