// The steps around the engine. Each gives, bit for bit, what its twin in src/detect/ gives.
// The structs mirror those in src/detect/. After a change, run ./compile.

#include "common.cuh"

// ---- Letterbox ----

// The two source pixels (or rows) that an output column (or row) blends. Padding has no weight.
struct alignas(16) Tap {
  u32 first, second;
  int first_weight, second_weight;
};

template <Pixel read(Source const&, u32, u32)>
DEVICE Pixel blend(Source const& source, Tap column, Tap row) {
  // At the frame's own size, or a third of it as for 1080p, each pixel is one of the frame's.
  if (column.first_weight + row.first_weight == 4096 && !(column.second_weight | row.second_weight))
    return read(source, column.first, row.first);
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

constexpr u32 ROWS_PER_THREAD = 4;

template <class T>
DEVICE void letterbox(Settings const* settings, Source const* sources, Tap const* taps, Target const& target, T* out) {
  u32 const x = global_x(), top = global_y() * ROWS_PER_THREAD, image = block_z();
  u32 const width = target.width, height = target.height;
  if (x >= width || image >= settings->images) return;
  taps += image * (width + height);
  out += u64(image) * (target.channels * width * height);
  Tap const column = taps[x];
  Source const source = sources[image];
#pragma unroll 1
  for (u32 y = top; y < least(top + ROWS_PER_THREAD, height); ++y) {
    Tap const row = taps[width + y];
    Pixel pixel{{target.padding, target.padding, target.padding}};
    if (column.first_weight + column.second_weight && row.first_weight + row.second_weight)
      pixel = source.step == 3 ? blend<read_rgb>(source, column, row) : blend<read_yuv>(source, column, row);
    put(target, out, x, y, pixel);
  }
}

#define LETTERBOX(name, T)                                                                              \
  KERNEL void name(Settings const* settings, Source const* sources, Tap const* taps, Target target,     \
                   T* out) {                                                                            \
    letterbox(settings, sources, taps, target, out);                                                    \
  }
LETTERBOX(letterbox_f32, float)
LETTERBOX(letterbox_f16, Half)
LETTERBOX(letterbox_u8, u8)

// ---- Decoding ----

// Some rows of one tensor; see decode.rs.
struct Map {
  u32 tensor, len, offset, row_step, column_step, rows, first_row, first_class;
  enum : u32 { PROBABILITIES, LOGITS, NUMBERED } scores;
  enum : u32 { CENTRED, CORNERS, ANCHORED, OFFSETS } form;
  u32 cells_across;
  float stride, unit_across, unit_down;
};

struct Part {
  void const* tensor;
  Map map;
};

// A logit below which the sigmoid is surely under `share`, which lies in [0, 1]. A sigmoid is less than the
// exponential, and a float's bits, read as a number with 23 fractional ones, are at most 127 + its log2.
DEVICE float hopeless_below(float share) {
  float const logit = (float(__builtin_bit_cast(u32, __builtin_fabsf(share))) * 0x1p-23f - 127) * 0.7f - 0.01f;
  // Further down, `exponential` stops growing.
  return logit > -70 ? logit : -__builtin_inff();
}

// In pixels, from a row's first four numbers.
DEVICE Box corners(Map const& map, u32 row, float a, float b, float c, float d) {
  if (map.form == Map::ANCHORED) {
    a = (a * 2 + (float(row % map.cells_across) - 0.5f)) * map.stride;
    b = (b * 2 + (float(row / map.cells_across) - 0.5f)) * map.stride;
    c = c * c * 4 * map.unit_across, d = d * d * 4 * map.unit_down;
  } else if (map.form == Map::OFFSETS) {
    a = (a + float(row % map.cells_across)) * map.stride;
    b = (b + float(row / map.cells_across)) * map.stride;
    c = exponential(c) * map.stride, d = exponential(d) * map.stride;
  } else {
    a *= map.unit_across, b *= map.unit_down, c *= map.unit_across, d *= map.unit_down;
    if (map.form == Map::CORNERS) return {a, b, c, d};
  }
  return {a - c / 2, b - d / 2, a + c / 2, b + d / 2};
}

DEVICE bool is_finite(Box box) {
  return is_finite(box.left) && is_finite(box.top) && is_finite(box.right) && is_finite(box.bottom);
}

DEVICE Key key_of(float score, u32 place) { return u64(__builtin_bit_cast(u32, score)) << 32 | ~place; }

// A thread takes a row, and each z of the grid a map. `rows` counts those of all maps.
template <bool HAS_LOGITS, class T>
DEVICE void decode(Settings const* settings, T const* output, Map const& map, u32 rows, u32 classes,
                   u8 const* wanted, Box* boxes, Counts* counts) {
  u32 const index = global_x(), image = block_y();
  if (index >= map.rows || image >= settings->images) return;
  T const* const row = output + u64(image) * map.len + (map.offset + index * map.row_step);
  auto value = [](T raw) INLINE { return HAS_LOGITS ? sigmoid(load(&raw)) : load(&raw); };
  auto read = [&](u32 column) INLINE { return value(row[column * map.column_step]); };
  float const threshold = settings->confidence, objectness = map.first_class == 5 ? read(4) : 1.0f;
  if (!(objectness > threshold)) return;

  // Most classes cannot pass, and a sigmoid takes far longer than telling so.
  float const hopeless = HAS_LOGITS ? hopeless_below(threshold / objectness) : 0;
  // Sixteen loads are in flight at once. Past the end, the last class is loaded again.
  auto each_score = [&](auto visit) INLINE {
    for (u32 first = 0; first < classes; first += 16) {
      T scores[16];
#pragma unroll
      for (u32 i = 0; i < 16; ++i)
        scores[i] = row[(map.first_class + (first + i < classes ? first + i : classes - 1)) * map.column_step];
#pragma unroll
      for (u32 i = 0; i < 16; ++i)
        if (!HAS_LOGITS || __builtin_expect(!(load(scores + i) < hopeless), false))
          visit(first + i, objectness * value(scores[i]));
    }
  };
  float best = threshold;
  u32 best_class = classes;
  bool finite = true;
  bool const multi_label = settings->multi_label;
  auto passes = [&](u32 class_id, float score) INLINE { return class_id < classes && score > threshold && wanted[class_id]; };
  u32 passing = 0;
  each_score([&](u32 class_id, float score) {
    finite &= is_finite(score);
    passing += multi_label && passes(class_id, score);
    if (score > best) best = score, best_class = class_id;
  });
  if (!finite || best_class == classes) return;

  Box const box = corners(map, index, read(0), read(1), read(2), read(3));
  if (!is_finite(box)) return;

  u32 const place = map.first_row + index;
  boxes[u64(image) * rows + place] = box;
  if (!multi_label) passing = wanted[best_class] != 0;
  if (!passing) return;
  // A row takes the room for all its keys at once, since each atomic addition is a wait.
  Key* key = settings->keys + u64(image) * settings->keys_per_image + fetch_add(&counts[image].keys, passing);
  auto add = [&](u32 class_id, float score) INLINE {
    if (passes(class_id, score)) *key++ = key_of(score, place * classes + class_id);
  };
  if (multi_label) each_score(add);
  else add(best_class, best);
}

// The same for a row that has one score and a class number.
template <class T>
DEVICE void decode_numbered(Settings const* settings, T const* output, Map const& map, u32 rows, u32 classes,
                            u8 const* wanted, Box* boxes, Counts* counts) {
  u32 const index = global_x(), image = block_y();
  if (index >= map.rows || image >= settings->images) return;
  T const* const row = output + u64(image) * map.len + (map.offset + index * map.row_step);
  auto read = [&](u32 column) INLINE { return load(row + column * map.column_step); };
  float const score = read(4), number = read(5);
  Box const box = corners(map, index, read(0), read(1), read(2), read(3));
  if (!(score > settings->confidence && is_finite(score) && number >= 0 && is_finite(box))) return;
  u32 const class_id = number < classes && float(u32(number)) == number ? u32(number) : classes - 1;
  if (!wanted[class_id]) return;
  u32 const place = map.first_row + index;
  boxes[u64(image) * rows + place] = box;
  Key* const keys = settings->keys + u64(image) * settings->keys_per_image;
  keys[fetch_add(&counts[image].keys, 1)] = key_of(score, place * classes + class_id);
}

#define DECODE(name, T)                                                                                 \
  KERNEL void name(Settings const* settings, Part const* parts, u32 rows, u32 classes, u8 const* wanted, \
                   Box* boxes, Counts* counts) {                                                        \
    Map const map = parts[block_z()].map;                                                               \
    auto const output = static_cast<T const*>(parts[block_z()].tensor);                                 \
    if (map.scores == Map::LOGITS)                                                                      \
      decode<true>(settings, output, map, rows, classes, wanted, boxes, counts);                        \
    else if (map.scores == Map::NUMBERED)                                                               \
      decode_numbered(settings, output, map, rows, classes, wanted, boxes, counts);                     \
    else                                                                                                \
      decode<false>(settings, output, map, rows, classes, wanted, boxes, counts);                       \
  }
DECODE(decode_f32, float)
DECODE(decode_f16, Half)

// ---- Non-maximum suppression ----
//
// One block takes an image's candidates in batches, best first, and stops when it has kept enough. So the
// work follows the number kept, not the square of the number of candidates.

constexpr u32 BATCH = 512; // also the block's size; sm_53 has registers for 512 threads of 64
constexpr u32 FIRST_BATCH = 128; // all of it must be sorted and settled, which costs the square of its size
constexpr u32 WARPS = BATCH / 32;
constexpr u32 MAX_CANDIDATES = 30000;

struct Candidate {
  Box box;
  float score;
  u32 class_id;
  u32 row; // among the rows of all maps
  u32 padding;
};

static_assert(sizeof(Shape) == sizeof(Candidate));

struct Rule {
  float threshold, half_gap; // half the way to the next float

  // A quotient rounds to more than the threshold if it lies past that half way. For any area above 1e-30 the
  // remainder tells that exactly, with no division and no branch.
  __attribute__((device)) INLINE bool suppresses(Shape const& a, Shape const& b) const {
    float const width = __builtin_fminf(a.box.right, b.box.right) - __builtin_fmaxf(a.box.left, b.box.left);
    float const height = __builtin_fminf(a.box.bottom, b.box.bottom) - __builtin_fmaxf(a.box.top, b.box.top);
    float const shared = __builtin_fmaxf(width, 0) * height, either = (a.area + b.area) - shared;
    return (a.group == b.group) & (shared > 0) & (__builtin_fmaf(-threshold, either, shared) > half_gap * either);
  }
};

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

// A little more than every key.
DEVICE Key upper_bound(Key const* keys, u32 count) {
  SHARED u32 best_score;
  if (thread_index() == 0) best_score = 0;
  __syncthreads();
  Key best = 0;
  each_key(keys, count, ~Key(0), [&](Key key) INLINE { best = key > best ? key : best; });
  raise_to(&best_score, best >> 32);
  __syncthreads();
  return Key(best_score + 1) << 32;
}

// A bound such that the keys in [bound, ceiling) fill `room` by three quarters or more, and do not overfill it.
// More than `room` keys are below `ceiling`.
DEVICE Key lower_bound(Key const* keys, u32 count, Key ceiling, u32 room) {
  SHARED u32 histogram[256], sixteens[16], split, before_split;
  u32 const thread = thread_index(), slack = room / 4;
  // The bins go down from the ceiling. At first they span a factor of 256 in score, which mostly settles it.
  for (u32 shift = 50;;) {
    if (thread < 256) histogram[thread] = 0;
    if (thread < 16) sixteens[thread] = 0;
    __syncthreads();
    each_key(keys, count, ceiling, [&](Key key) INLINE {
      if (Key const bin = (ceiling - 1 - key) >> shift; bin < 256) fetch_add(&histogram[bin], 1);
    });
    __syncthreads();
    u32 const here = thread < 256 ? histogram[thread] : 0;
    if (here) fetch_add(&sixteens[thread / 16], here);
    __syncthreads();
    if (thread < 256) {
      u32 before = 0;
#pragma unroll
      for (u32 i = 0; i < 15; ++i)
        before += (i < thread / 16 ? sixteens[i] : 0) + (i < thread % 16 ? histogram[thread / 16 * 16 + i] : 0);
      if (before <= room && before + here > room) split = thread, before_split = before;
      if (thread == 255 && before + here <= room) split = 256, before_split = before + here;
    }
    __syncthreads();
    ceiling -= Key(split) << shift;
    room -= before_split;
    // With no shift a bin holds one key at most, so a split leaves no room.
    if (room <= slack) return ceiling;
    if (split < 256) shift -= least(shift, 8);
  }
}

// Adds to each of `size` ranks how many of the keys are better than its own. Zeros follow the keys.
DEVICE void count_better(Key const* keys, u32 size, u32* ranks) {
  u32 const groups = (size + 31) / 32;
  for (u32 pair = thread_index() / 32; pair < groups * groups; pair += WARPS) {
    u32 const at = pair % groups * 32 + thread_index() % 32;
    u32 better = 0;
#pragma unroll 16
    for (u32 i = 0; i < 32; ++i) better += keys[pair / groups * 32 + i] > keys[at];
    fetch_add(ranks + at, better);
  }
  __syncthreads();
}

// Whether greedy NMS keeps this thread's of `size` shapes, which are in order. Gives each warp's answers too.
DEVICE bool settle(Shape const* shapes, u32 size, Rule rule, u32* winners) {
  // A tile says for each of 32 shapes which of 32 better ones would suppress it. The warps take turns at tiles.
  SHARED u32 tiles[WARPS * (WARPS + 1) / 2][32];
  u32 const thread = thread_index(), warp = thread / 32, lane = thread % 32;
  for (u32 row = 0, column = warp, tile = warp;; column += WARPS, tile += WARPS) {
    while (column > row) column -= ++row;
    if (row * 32 >= size) break;
    Shape const mine = shapes[row * 32 + lane];
    u32 threats = 0;
#pragma unroll 8
    for (u32 i = 0; i < 32; ++i) threats |= u32(rule.suppresses(shapes[column * 32 + i], mine)) << i;
    tiles[tile][lane] = column < row ? threats : threats & ((1u << lane) - 1);
  }

  // A shape wins if no winner threatens it. Each round puts at least the first wrong answer right for good.
  for (bool wins = thread < size;;) {
    u32 const votes = ballot(wins);
    if (lane == 0) winners[warp] = votes;
    __syncthreads();
    bool const won = wins;
    wins = thread < size;
    if (wins) {
#pragma unroll 4
      for (u32 column = 0; column <= warp; ++column)
        wins &= !(tiles[warp * (warp + 1) / 2 + column][lane] & winners[column]);
    }
    if (!any_in_block(wins != won)) return wins;
  }
}

// `result_counts` is on the host. Resets the counts of keys.
KERNEL MAX_THREADS(BATCH) void suppress(Settings const* settings, u32 rows, u32 classes, Box const* boxes,
                                        Counts* counts, u32* result_counts) {
  u64 const image = block_x();
  Key const* const keys = settings->ranked + image * settings->keys_per_image;
  Shape* const kept = settings->kept + image * settings->results_per_image;
  Candidate* const results = settings->results + image * settings->results_per_image;
  boxes += image * rows;
  SHARED Key batch[BATCH], survivors[BATCH];
  SHARED Shape shapes[BATCH];
  SHARED u32 ranks[BATCH], batch_size, survivor_count, winners[WARPS];
  u32 const thread = thread_index(), limit = settings->max_detections;
  u32 const candidates = settings->ranked == settings->keys ? counts[image].keys : counts[image].ranked;
  float const iou = settings->iou;
  Rule const rule{iou, (__builtin_bit_cast(float, __builtin_bit_cast(u32, iou) + 1) - iou) / 2};
  bool const agnostic = settings->agnostic;
  auto shape_of = [&](Key key) INLINE {
    u32 const row = ~u32(key) / classes;
    Box const box = boxes[row];
    return Shape{box, (box.right - box.left) * (box.bottom - box.top), agnostic ? 0 : ~u32(key) % classes, row};
  };

  u32 seen = 0, total = 0;
  Key ceiling = candidates > FIRST_BATCH ? upper_bound(keys, candidates) : ~Key(0);
  while (seen < candidates && seen < MAX_CANDIDATES && total < limit) {
    u32 const room = least(least(FIRST_BATCH + 3 * seen, BATCH), MAX_CANDIDATES - seen);
    Key const floor = candidates - seen > room ? lower_bound(keys, candidates, ceiling, room) : 0;
    if (thread == 0) batch_size = survivor_count = 0;
    survivors[thread] = ranks[thread] = 0;
    __syncthreads();
    each_key(keys, candidates, ceiling, [&](Key key) INLINE {
      if (key >= floor) batch[fetch_add(&batch_size, 1)] = key;
    });
    __syncthreads();
    seen += batch_size;
    ceiling = floor;

    // Most yield to a box of an earlier batch, and so need no sorting.
    bool alive = thread < batch_size;
    Shape const mine = alive ? shape_of(batch[thread]) : Shape{};
    for (u32 first = 0; first < total; first += BATCH) {
      u32 const count = least(BATCH, total - first);
      if (thread < count) shapes[thread] = kept[first + thread];
      __syncthreads();
      if (alive) {
#pragma unroll 8
        for (u32 i = 0; i < count; ++i) alive &= !rule.suppresses(shapes[i], mine);
      }
      __syncthreads();
    }
    if (alive) survivors[fetch_add(&survivor_count, 1)] = batch[thread];
    __syncthreads();

    u32 const size = survivor_count;
    Shape const shape = thread < size ? shape_of(survivors[thread]) : Shape{};
    count_better(survivors, size, ranks);
    if (thread < size) batch[ranks[thread]] = survivors[thread], shapes[ranks[thread]] = shape;
    __syncthreads();

    bool const wins = settle(shapes, size, rule, winners);
    u32 at = total + __builtin_popcount(winners[thread / 32] & ((1u << thread % 32) - 1));
#pragma unroll
    for (u32 warp = 0; warp < WARPS; ++warp) {
      u32 const count = __builtin_popcount(winners[warp]);
      total += count, at += warp < thread / 32 ? count : 0;
    }
    if (Key const key = batch[thread]; wins && at < limit) {
      kept[at] = shapes[thread];
      results[at] = {shapes[thread].box, __builtin_bit_cast(float, u32(key >> 32)), ~u32(key) % classes,
                     ~u32(key) / classes, 0};
    }
  }

  __syncthreads();
  if (thread == 0) result_counts[image] = least(total, limit), counts[image] = {0, 0, least(total, limit)};
}
