// The steps that only masks, poses, rotated boxes and classes need. Each gives, bit for bit, what its
// twin in src/detect/ gives. After a change, run ./compile.

#include "common.cuh"

constexpr u32 THREADS = 256; // the size of a block, in all but `crop`

// ---- A classifier's input ----

// The source pixels (or rows) that an output column (or row) averages; see crop.rs.
struct alignas(16) Span {
  u32 first, count;
  float start, step;
};

template <class Read>
DEVICE Pixel average(Span span, Read read) {
  float sums[3] = {}, total = 0;
#pragma unroll 4
  for (u32 i = 0; i < span.count; ++i) {
    float const weight = __builtin_fmaxf(1 - __builtin_fabsf(span.start + float(i) * span.step), 0);
    Pixel const pixel = read(span.first + i);
    total += weight;
    for (u32 channel = 0; channel < 3; ++channel) sums[channel] += float(pixel.channels[channel]) * weight;
  }
  float const scale = 1 / total;
  return {{int(sums[0] * scale + 0.5f), int(sums[1] * scale + 0.5f), int(sums[2] * scale + 0.5f)}};
}

template <Pixel read(Source const&, u32, u32)>
DEVICE Pixel shrink(Source const& source, Span column, Span row) {
  return average(row, [&](u32 y) INLINE { return average(column, [&](u32 x) INLINE { return read(source, x, y); }); });
}

template <class T>
DEVICE void crop(Settings const* settings, Source const* sources, Span const* spans, Target const& target, T* out) {
  u32 const x = global_x(), y = global_y(), image = block_z(), width = target.width, height = target.height;
  if (x >= width || y >= height || image >= settings->images) return;
  spans += image * (width + height);
  Span const column = spans[x], row = spans[width + y];
  Source const source = sources[image];
  Pixel const pixel = source.step == 3 ? shrink<read_rgb>(source, column, row) : shrink<read_yuv>(source, column, row);
  put(target, out + u64(image) * (target.channels * width * height), x, y, pixel);
}

#define CROP(name, T)                                                                                           \
  KERNEL void name(Settings const* settings, Source const* sources, Span const* spans, Target target, T* out) { \
    crop(settings, sources, spans, target, out);                                                                \
  }
CROP(crop_f32, float)
CROP(crop_f16, Half)
CROP(crop_u8, u8)

// ---- What a row holds beyond its box and its scores ----

// Some columns of a tensor; see extras.rs.
struct Columns {
  u32 tensor, len, offset, row_step, column_step, count;
};

struct Table {
  void const* values;
  u64 is_half;
  Columns columns;

  __attribute__((device)) INLINE float at(u32 image, u32 row, u32 column) const {
    u64 const at = u64(image) * columns.len + (columns.offset + row * columns.row_step + column * columns.column_step);
    return is_half ? load(static_cast<Half const*>(values) + at) : load(static_cast<float const*>(values) + at);
  }
};

// Copies those columns of each result to the host.
KERNEL void gather(Settings const* settings, Counts const* counts, Table table) {
  u32 const image = block_y(), each = table.columns.count, count = counts[image].kept * each;
  Shape const* const kept = settings->kept + image * settings->results_per_image;
  float* const out = reinterpret_cast<float*>(settings->words) + u64(image) * settings->words_per_image;
  for (u64 at = global_x(); at < count; at += blocks_across() * THREADS)
    out[at] = table.at(image, kept[u32(at) / each].row, u32(at) % each);
}

// ---- Rotated NMS; see rotated.rs ----

struct Gaussian {
  float x, y, across, down, mixed, spread;
};

DEVICE Gaussian gaussian(Box box, float angle) {
  float const turns = (angle * 0.31830987f + 12582912.0f) - 12582912.0f;
  float const r = (angle - turns * 3.140625f) - turns * 9.676536e-4f, square = r * r;
  float sine = 1, cosine = 1;
#pragma unroll
  for (int n = 12; n > 0; n -= 2) {
    sine = 1 - sine * square * (1.0f / float(n * (n + 1)));
    cosine = 1 - cosine * square * (1.0f / float(n * (n - 1)));
  }
  sine *= r;
  float const width = box.right - box.left, height = box.bottom - box.top;
  float const a = width * width * (1.0f / 12), b = height * height * (1.0f / 12);
  float const cc = cosine * cosine, ss = sine * sine;
  return {(box.left + box.right) / 2, (box.top + box.bottom) / 2, a * cc + b * ss,
          a * ss + b * cc,            (a - b) * (cosine * sine),  __builtin_fabsf(width * height) * (1.0f / 12)};
}

DEVICE bool overlaps(Gaussian const& a, Gaussian const& b, float limit) {
  float const across = (a.across + b.across) / 2, down = (a.down + b.down) / 2, mixed = (a.mixed + b.mixed) / 2;
  float const x = a.x - b.x, y = a.y - b.y, determinant = across * down - mixed * mixed;
  float const distance = (down * (x * x) + across * (y * y) - 2 * mixed * (x * y)) / determinant;
  return determinant > 0 && determinant < a.spread * b.spread * exponential(2 * limit - distance / 4);
}

// Copies to `ranked` the keys that no better one overlaps. A warp takes a key, and its threads share out the rest.
KERNEL void suppress_rotated(Settings const* settings, u32 rows, u32 classes, Box const* boxes, Counts* counts,
                             Table angles) {
  u32 const image = block_y(), lane = thread_index() % 32, count = counts[image].keys;
  u64 const first_key = u64(image) * settings->keys_per_image;
  Key const* const keys = settings->keys + first_key;
  float const limit = settings->rotated_limit;
  bool const agnostic = settings->agnostic;
  auto gaussian_of = [&](Key key) INLINE {
    u32 const row = ~u32(key) / classes;
    return gaussian(boxes[u64(image) * rows + row], angles.at(image, row, 0));
  };
  for (u64 at = global_x() / 32; at < count; at += blocks_across() * (THREADS / 32)) {
    Key const key = keys[at];
    Gaussian const mine = gaussian_of(key);
    bool falls = false;
    for (u64 first = 0; limit > 0 && first < count && !falls; first += 32) {
      Key const other = first + lane < count ? keys[first + lane] : 0;
      bool const is_rival = other > key && (agnostic || ~u32(other) % classes == ~u32(key) % classes);
      falls = ballot(is_rival && overlaps(gaussian_of(other), mine, limit));
    }
    if (!falls && lane == 0) settings->ranked[first_key + fetch_add(&counts[image].ranked, 1)] = key;
  }
}

// ---- Masks; see masks.rs ----

constexpr u32 TILE = 32;
constexpr u32 MOST_CELLS = TILE / 2 + 2; // across a tile, with a margin

struct Prototypes {
  u32 across, down, shrink, is_yolov5;
};

struct Window {
  u32 left, top, right, bottom;

  __attribute__((device)) INLINE u32 tiles_across() const { return (right + TILE - 1) / TILE - left / TILE; }

  __attribute__((device)) INLINE u32 tiles() const {
    return left < right && top < bottom ? tiles_across() * ((bottom + TILE - 1) / TILE - top / TILE) : 0;
  }

  __attribute__((device)) INLINE bool holds(u32 x, u32 y) const { return x >= left && x < right && y >= top && y < bottom; }
};

DEVICE Window window_of(Box box, Prototypes const& grid) {
  u32 const unit = grid.is_yolov5 ? grid.shrink : 1;
  auto edge = [&](float at, u32 cells) INLINE {
    return u32(__builtin_ceilf(__builtin_fminf(__builtin_fmaxf(at, 0), cells * grid.shrink) / unit)) * unit;
  };
  return {edge(box.left, grid.across), edge(box.top, grid.down), edge(box.right, grid.across), edge(box.bottom, grid.down)};
}

// A pixel's centre, in cells.
DEVICE float in_cells(u32 pixel, u32 shrink) { return __builtin_fmaxf((float(pixel) + 0.5f) / shrink - 0.5f, 0); }

template <class T>
DEVICE float weighted(Table const& planes, u32 image, u32 cell, float const* coefficients) {
  Columns const& columns = planes.columns;
  T const* const values = static_cast<T const*>(planes.values) + u64(image) * columns.len + (columns.offset + cell * columns.row_step);
  float sum = 0;
  // Sixteen loads are in flight at once. Past the end, the last plane is loaded again.
  for (u32 first = 0; first < columns.count; first += 16) {
    T some[16];
#pragma unroll
    for (u32 i = 0; i < 16; ++i) some[i] = values[least(first + i, columns.count - 1) * columns.column_step];
#pragma unroll
    for (u32 i = 0; i < 16; ++i)
      if (first + i < columns.count) sum += coefficients[first + i] * load(some + i);
  }
  return sum;
}

// Writes one tile of a mask. The whole block must call it.
DEVICE void tile(Table const& planes, Prototypes const& grid, float const* coefficients, Window window, u32 index,
                 u32* out) {
  SHARED float cells[MOST_CELLS * MOST_CELLS];
  SHARED u32 words[TILE];
  u32 const thread = thread_index(), image = block_y(), shrink = grid.shrink, side = TILE / shrink + 2;
  u32 const left = (window.left / TILE + index % window.tiles_across()) * TILE;
  u32 const top = (window.top / TILE + index / window.tiles_across()) * TILE;
  u32 const first_x = in_cells(left, shrink), first_y = in_cells(top, shrink);
  for (u32 at = thread; at < side * side; at += THREADS) {
    u32 const x = least(first_x + at % side, grid.across - 1), y = least(first_y + at / side, grid.down - 1);
    u32 const cell = y * grid.across + x;
    float const sum = planes.is_half ? weighted<Half>(planes, image, cell, coefficients)
                                     : weighted<float>(planes, image, cell, coefficients);
    cells[at] = !grid.is_yolov5 ? sum : window.holds(x * shrink, y * shrink) ? sigmoid(sum) : 0;
  }
  __syncthreads();
  u32 const x = left + thread % 32;
  float const across = in_cells(x, shrink), right = across - float(u32(across));
  for (u32 row = thread / 32; row < TILE; row += THREADS / 32) {
    float const down = in_cells(top + row, shrink), lower = down - float(u32(down));
    float const* const near = cells + (u32(down) - first_y) * side + (u32(across) - first_x);
    float const above = near[0] * (1 - right) + near[1] * right, below = near[side] * (1 - right) + near[side + 1] * right;
    bool const is_set = above * (1 - lower) + below * lower > (grid.is_yolov5 ? 0.5f : 0);
    u32 const word = ballot(is_set && window.holds(x, top + row));
    if (thread % 32 == 0) words[row] = word;
  }
  __syncthreads();
  // One warp's write crosses the bus as one packet.
  if (thread < TILE) out[thread] = words[thread];
}

// The results' tiles follow each other on the host, as far as there is room. An image's blocks take turns at them.
// A row has at most THREADS coefficients. In YOLOv5's, they count times the objectness in `factors`.
KERNEL MAX_THREADS(THREADS) void masks(Settings const* settings, Counts const* counts, Table table, Table factors,
                                       Table planes, Prototypes grid) {
  SHARED Window windows[THREADS];
  SHARED u32 rows[THREADS];
  SHARED float coefficients[THREADS];
  u32 const thread = thread_index(), image = block_y(), count = counts[image].kept;
  Shape const* const kept = settings->kept + image * settings->results_per_image;
  u32* const out = settings->words + u64(image) * settings->words_per_image;
  u32 const room = settings->words_per_image / TILE;
  u32 first = 0, next = block_x();
  for (u32 result = 0; result < count && next < room; ++result) {
    if (result % THREADS == 0) {
      __syncthreads();
      if (result + thread < count)
        windows[thread] = window_of(kept[result + thread].box, grid), rows[thread] = kept[result + thread].row;
      __syncthreads();
    }
    Window const window = windows[result % THREADS];
    u32 const end = least(first + window.tiles(), room), row = rows[result % THREADS];
    if (next < end) {
      if (thread < table.columns.count)
        coefficients[thread] = table.at(image, row, thread) * (grid.is_yolov5 ? factors.at(image, row, 0) : 1);
      __syncthreads();
    }
    for (; next < end; next += blocks_across()) tile(planes, grid, coefficients, window, next - first, out + next * TILE);
    first = end;
  }
}
