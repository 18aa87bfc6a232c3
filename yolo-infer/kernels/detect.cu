// The steps around the engine. Each gives, bit for bit, what its twin in src/detect/ gives.
// The structs mirror those in src/detect/. After a change, run ./compile.

#include "prelude.cuh"

// What may change between two replays of the graph.
struct Settings {
  u8 const* frame;
  u32 red; // the offset of red in a pixel: 0 or 2
  float confidence;
  float iou;
  u32 max_detections;
};

// ---- Letterbox ----

// The two source pixels (or rows) that an output column (or row) blends. Padding has no weight.
struct alignas(16) Tap {
  u32 first, second; // byte offsets
  int first_weight, second_weight;
};

template <class T>
DEVICE void letterbox(Settings const* settings, Tap const* taps, u32 width, u32 height, T* out) {
  u32 const x = global_x(), y = global_y();
  if (x >= width || y >= height) return;
  Tap const column = taps[x], row = taps[width + y];
  bool const inside = column.first_weight + column.second_weight && row.first_weight + row.second_weight;
  u32 const red = settings->red;
  u8 const* const frame = settings->frame;

  int values[3] = {114, 114, 114};
  if (inside) {
#pragma unroll
    for (u32 channel = 0; channel < 3; ++channel) {
      u8 const* const plane = frame + (channel == 1 ? 1 : channel ^ red);
      auto across = [&](u8 const* line) {
        return (line[column.first] * column.first_weight + line[column.second] * column.second_weight) >> 4;
      };
      int const upper = across(plane + row.first) * row.first_weight >> 16;
      int const lower = across(plane + row.second) * row.second_weight >> 16;
      values[channel] = (upper + lower + 2) >> 2;
    }
  }
#pragma unroll
  for (u32 channel = 0; channel < 3; ++channel)
    store(out + (channel * height + y) * width + x, float(values[channel]) / 255.0f);
}

KERNEL void letterbox_f32(Settings const* settings, Tap const* taps, u32 width, u32 height, float* out) {
  letterbox(settings, taps, width, height, out);
}

KERNEL void letterbox_f16(Settings const* settings, Tap const* taps, u32 width, u32 height, Half* out) {
  letterbox(settings, taps, width, height, out);
}

// ---- Decoding ----

struct alignas(16) Box {
  float left, top, right, bottom;
};

// A candidate is one number, and a larger one ranks first: the score's bits above the complement of
// row x classes + class. No two are equal, so the result does not depend on the threads' timing.
using Key = u64;

template <class T>
DEVICE void decode(Settings const* settings, T const* output, u32 rows, u32 classes, Box* boxes, Key* keys,
                   u32* count) {
  u32 const index = global_x();
  if (index >= rows) return;
  T const* const row = output + u64(index) * (5 + classes);
  float const threshold = settings->confidence, objectness = load(row + 4);
  if (!(objectness > threshold)) return;

  float best = threshold;
  u32 best_class = classes;
  bool finite = true;
  // Sixteen loads are in flight at once. Past the end, the last class repeats and cannot win again.
  for (u32 first = 0; first < classes; first += 16) {
    T scores[16];
#pragma unroll
    for (u32 i = 0; i < 16; ++i) scores[i] = row[5 + (first + i < classes ? first + i : classes - 1)];
#pragma unroll
    for (u32 i = 0; i < 16; ++i) {
      float const score = objectness * load(scores + i);
      finite &= is_finite(score);
      if (score > best) best = score, best_class = first + i;
    }
  }
  float const x = load(row), y = load(row + 1), half_w = load(row + 2) / 2, half_h = load(row + 3) / 2;
  Box const box{x - half_w, y - half_h, x + half_w, y + half_h};
  finite &= is_finite(box.left) && is_finite(box.top) && is_finite(box.right) && is_finite(box.bottom);
  if (!finite || best_class == classes) return;

  boxes[index] = box;
  keys[fetch_increment(count)] = u64(__builtin_bit_cast(u32, best)) << 32 | ~(index * classes + best_class);
}

KERNEL void decode_f32(Settings const* settings, float const* output, u32 rows, u32 classes, Box* boxes,
                       Key* keys, u32* count) {
  decode(settings, output, rows, classes, boxes, keys, count);
}

KERNEL void decode_f16(Settings const* settings, Half const* output, u32 rows, u32 classes, Box* boxes,
                       Key* keys, u32* count) {
  decode(settings, output, rows, classes, boxes, keys, count);
}

// ---- Non-maximum suppression ----
//
// One block takes the candidates in batches, best first, and stops when it has kept enough. So the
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

// A bound such that from BATCH / 2 to BATCH keys lie in [bound, ceiling), found a byte at a time.
// More than BATCH keys are below `ceiling`.
DEVICE Key lower_bound(Key const* keys, u32 count, Key ceiling) {
  SHARED u32 histogram[256], split, above_split;
  u32 const thread = thread_index();
  Key prefix = 0, mask = 0;
  u32 above = 0; // keys that beat every key with this prefix
  for (u32 shift = 56;; shift -= 8) {
    if (thread < 256) histogram[thread] = 0;
    __syncthreads();
    for (u32 i = thread; i < count; i += BATCH) {
      Key const key = keys[i];
      if (key < ceiling && (key & mask) == prefix) fetch_increment(&histogram[key >> shift & 255]);
    }
    __syncthreads();
    if (thread < 256 && histogram[thread]) {
      u32 better = above;
      for (u32 bin = thread + 1; bin < 256; ++bin) better += histogram[bin];
      if (better <= BATCH && better + histogram[thread] > BATCH) split = thread, above_split = better;
    }
    __syncthreads();
    prefix |= Key(split) << shift;
    mask |= Key(255) << shift;
    above = above_split;
    // At the last byte a bin holds one key at most, so `above` is BATCH.
    if (above >= BATCH / 2 || shift == 0) return prefix + (Key(1) << shift);
  }
}

// Sorts the keys in [floor, ceiling) into `sorted`, and returns how many there are.
DEVICE u32 sort_batch(Key const* keys, u32 count, Key floor, Key ceiling, Key* sorted) {
  SHARED Key batch[BATCH];
  SHARED u32 size;
  u32 const thread = thread_index();
  if (thread == 0) size = 0;
  __syncthreads();
  for (u32 i = thread; i < count; i += BATCH) {
    Key const key = keys[i];
    if (key >= floor && key < ceiling) batch[fetch_increment(&size)] = key;
  }
  __syncthreads();
  u32 const found = size;
  if (thread < found) {
    Key const mine = batch[thread];
    u32 rank = 0;
#pragma unroll 8
    for (u32 i = 0; i < found; ++i) rank += batch[i] > mine;
    sorted[rank] = mine;
  }
  __syncthreads();
  return found;
}

// `kept` is scratch memory. `results` and `result_count` are on the host. Resets `count`.
KERNEL MAX_THREADS(BATCH) void suppress(Settings const* settings, u32 classes, Box const* boxes,
                                        Key const* keys, u32* count, Candidate* kept, Candidate* results,
                                        u32* result_count) {
  SHARED Key sorted[BATCH];
  SHARED Box batch_boxes[BATCH];
  SHARED u32 batch_classes[BATCH], warp_winners[BATCH / 32];
  u32 const thread = thread_index(), warp = thread / 32, lane = thread % 32;
  u32 const candidates = *count, limit = settings->max_detections;
  float const threshold = settings->iou;

  u32 seen = 0, total = 0;
  Key ceiling = ~Key(0);
  while (seen < candidates && seen < MAX_CANDIDATES && total < limit) {
    Key const floor = candidates - seen > BATCH ? lower_bound(keys, candidates, ceiling) : 0;
    u32 const size = sort_batch(keys, candidates, floor, ceiling, sorted);

    // Thread i judges the batch's i-th best.
    bool alive = thread < size && seen + thread < MAX_CANDIDATES;
    Candidate mine{};
    if (alive) {
      u32 const position = ~u32(sorted[thread]);
      mine.box = batch_boxes[thread] = boxes[position / classes];
      mine.class_id = batch_classes[thread] = position % classes;
      mine.score = __builtin_bit_cast(float, u32(sorted[thread] >> 32));
    }
    for (u32 i = 0; alive && i < total; ++i)
      alive = !(kept[i].class_id == mine.class_id && overlaps(kept[i].box, mine.box, threshold));
    __syncthreads();
    auto beaten_by = [&](u32 other) {
      return batch_classes[other] == mine.class_id && overlaps(batch_boxes[other], mine.box, threshold);
    };

    // Each warp in turn settles its 32 among themselves; the later warps then yield to its winners.
    for (u32 turn = 0; turn * 32 < size && total < limit; ++turn) {
      if (warp == turn) {
        u32 winners = 0;
        for (u32 open = ballot(alive); open && total + __builtin_popcount(winners) < limit; open = ballot(alive)) {
          u32 const best = __builtin_ctz(open);
          winners |= 1u << best;
          alive = alive && lane != best && !beaten_by(turn * 32 + best);
        }
        if (winners >> lane & 1) {
          u32 const at = total + __builtin_popcount(winners & ((1u << lane) - 1));
          kept[at] = results[at] = mine;
        }
        if (lane == 0) warp_winners[turn] = winners;
      }
      __syncthreads();
      u32 winners = warp_winners[turn];
      total += __builtin_popcount(winners);
      for (; warp > turn && alive && winners; winners &= winners - 1)
        alive = !beaten_by(turn * 32 + __builtin_ctz(winners));
    }
    seen += size;
    ceiling = floor;
  }

  __syncthreads();
  if (thread == 0) *result_count = total, *count = 0;
}
