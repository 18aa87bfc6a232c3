// Decodes a batch of baseline JPEG files, to the same pixels as libjpeg-turbo gives by default.
//
//   find_blocks    checks each file's Huffman codes, and notes where each 8x8 block starts in them
//   decode_blocks  turns each block into its samples, in a plane for each component
//   to_rgb         enlarges the chroma planes, and converts the colours
//
// The last two skip a file that the first has refused, and write every pixel of any other. So no
// picture can show what an earlier one left in the memory.
//
// A "unit" is JPEG's minimum coded unit: the blocks of all components that cover one patch of the
// picture. An "interval" is the units between two restart markers, or else the whole picture.
//
// yolo-infer/kernels/compile makes jpeg.ptx of this file. tests/doubles/jpeg.cpp runs it on the CPU.

#ifdef __CUDA__
#include "prelude.cuh"
#endif

// The block sizes of the three kernels. They must equal the constants in kernels.rs.
constexpr u32 WALKERS = 512;
constexpr u32 DECODERS = 128;
constexpr u32 CONVERTERS = 256;

// A code of up to this many bits is found with one look-up.
constexpr u32 WINDOW = 10;
// The fewest bits that are worth a thread of their own.
constexpr u32 LEAST_PART = 512;
// A file whose walkers do not agree within this many bits is refused, so that no kernel runs long.
constexpr u32 MOST_BITS_IN_TURN = 1 << 22;
// A step has this bit if its codes end a block early.
constexpr u32 END_OF_BLOCK = 64;

// It mirrors `Table` in table.rs, which describes the fields.
struct Table {
  u16 common[1 << WINDOW];
  u16 all[256];
  u32 ends[16 - WINDOW];
  u32 offsets[16 - WINDOW];
};

// It mirrors `Header` in markers.rs, which describes the fields.
struct Header {
  u32 width, height;
  u32 across, down;
  u32 unit_blocks, period;
  u32 units_across, units_down;
  u32 interval, intervals;
  u8 quantisers[3][64];
  Table tables[4];
};

// It mirrors `File` in kernels.rs. The first five fields are offsets into the batch's memory.
struct File {
  u64 bounds, codes, starts, planes, pixels;
  u64 is_whole;
  Header header;
};

// The bit at which a block's AC codes start, and its DC coefficient.
struct alignas(8) Start {
  u32 at, dc;
};

// The three fields of a table's entry. A step of 0 means that the table has no such code.
DEVICE u32 length_of(u32 entry) { return entry & 31; }
DEVICE u32 size_of(u32 entry) { return entry >> 5 & 15; }
DEVICE u32 step_of(u32 entry) { return entry >> 9; }

// The entry of the code that `bits` start with. An invalid code has a length of one bit.
DEVICE u32 look_up(Table const& table, u32 bits) {
  if (u32 const entry = table.common[bits >> (32 - WINDOW)]) return entry;
  u32 longer = 0;
  for (u32 const end : table.ends) longer += bits >> 16 >= end;
  return longer == 16 - WINDOW ? 1 : table.all[u8(table.offsets[longer] + (bits >> (31 - WINDOW - longer)))];
}

// The value that follows the code that `bits` start with. It is negative if its first bit is 0.
DEVICE int value_of(u32 entry, u32 bits) {
  int const mask = (1 << size_of(entry)) - 1, value = bits >> (32 - length_of(entry)) & mask;
  return value > mask >> 1 ? value : value - mask;
}

// One entry for all the AC codes that a window holds, as far as they can be in one block.
DEVICE u32 join(Table const& table, u32 window) {
  u32 joined = table.common[window];
  while (step_of(joined) > 0 && step_of(joined) < END_OF_BLOCK - 16) {
    u32 const next = table.common[(window << length_of(joined)) % (1 << WINDOW)];
    if (step_of(next) == 0 || length_of(joined) + length_of(next) - size_of(next) > WINDOW) break;
    joined += step_of(next) << 9 | length_of(next);
  }
  return joined;
}

// Calls `take` with the 32 bits from `at` on, until that reaches `stop` or `take` returns false.
// `take` moves `at` on by less than 32. This reads up to 12 bytes beyond the last bit taken.
//
// The threads of a warp move to their next words together, so that none waits for another's load.
template <class Take> DEVICE void walk(u32 const* words, u32& at, u32 stop, Take take) {
  u32 word = at / 32, first = __builtin_bswap32(words[word]), second = __builtin_bswap32(words[word + 1]);
  while (at < stop) {
    u32 const third = words[++word + 1];
    // This keeps the compiler from moving the load below the loop that hides its latency.
    asm volatile("" ::: "memory");
    for (u32 const limit = least(32 * word, stop); at < limit;) {
      if (take((u64(first) << 32 | second) << at % 32 >> 32)) continue;
      stop = 0;
      break;
    }
    first = second, second = __builtin_bswap32(third);
  }
}

// All that a walk over the codes needs in order to go on.
struct Place {
  // The bit, the block within its unit, and how many of that block's coefficients lie behind.
  u32 at, block, passed;
};

// The sum of `value` over the threads from `first` up to, but not including, this one.
DEVICE u32 sum_before(u32 (&sums)[WALKERS], u32 value, u32 first) {
  u32 const thread = thread_index();
  u32 sum = value;
#pragma unroll 1
  for (u32 reach = 1; reach < WALKERS; reach *= 2) {
    sums[thread] = sum;
    any_in_block(false);
    if (thread >= first + reach) sum += sums[thread - reach];
    any_in_block(false);
  }
  return sum - value;
}

// One block of threads takes each file, and each thread walks a part of an interval.
//
// Only the first part is known to start at a code. The others guess, and that soon stops mattering,
// since two walks over Huffman codes tend to fall into step. Each thread walks again from where the
// one before it ended, until no end changes. By induction from the first part, all are then exact.
KERNEL void MAX_THREADS(WALKERS) find_blocks(u8* memory, u32* verdicts) {
  SHARED Table tables[4];
  SHARED u16 joined[4][1 << WINDOW];
  SHARED Place ends[WALKERS];
  SHARED u32 sums[WALKERS];
  File& file = reinterpret_cast<File*>(memory)[block_x()];
  Header const& header = file.header;
  u32 const thread = thread_index();
#pragma unroll 1
  for (u32 word = thread; word < sizeof tables / 4; word += WALKERS)
    reinterpret_cast<u32*>(tables)[word] = reinterpret_cast<u32 const*>(header.tables)[word];
  any_in_block(false);
#pragma unroll 1
  for (u32 index = thread; index < 4 << WINDOW; index += WALKERS) {
    u32 const table = index >> WINDOW, window = index % (1 << WINDOW);
    joined[table][window] = table % 2 ? join(tables[table], window) : tables[table].common[window];
  }

  auto const bounds = reinterpret_cast<u32 const*>(memory + file.bounds);
  auto const codes = reinterpret_cast<u32 const*>(memory + file.codes);
  auto const starts = reinterpret_cast<Start*>(memory + file.starts);
  u32 const luma_blocks = header.across * header.down, unit_blocks = header.unit_blocks;
  u32 const period = header.period, intervals = header.intervals;
  u32 const interval_blocks = header.interval * unit_blocks;
  u32 const all_blocks = header.units_across * header.units_down * unit_blocks;
  u32 const most_parts = least(WALKERS, bounds[intervals] / LEAST_PART) / intervals;
  u32 const parts = most_parts ? most_parts : 1, part = thread % parts;
  // Moves over one or more codes of a block, and gives their entry. The caller ends the block.
  auto const advance = [&](Place& place, u32 bits) INLINE {
    u32 const table = 2 * (place.block >= luma_blocks) + (place.passed > 0);
    u32 const many = joined[table][bits >> (32 - WINDOW)], one = look_up(tables[table], bits);
    // A full block has no code that ends it, so the last of many codes may be the next block's.
    u32 const entry = many && place.passed + step_of(many) % END_OF_BLOCK < 64 ? many : one;
    place.at += length_of(entry);
    place.passed += step_of(entry);
    return entry;
  };
  auto const end_if_full = [](Place& place, u32 blocks) INLINE {
    if (place.passed >= 64) place = {place.at, place.block + 1 == blocks ? 0 : place.block + 1, 0};
  };

  bool is_damaged = false;
  u32 bits_in_turn = 0;
  for (u32 first_interval = 0; first_interval < intervals; first_interval += WALKERS / parts) {
    u32 const interval = first_interval + thread / parts;
    bool const has_work = interval < intervals && thread / parts < WALKERS / parts;
    bool const is_last = part == parts - 1;
    u32 const begin = has_work ? bounds[interval] : 0, end = has_work ? bounds[interval + 1] : 0;
    u32 const length = (end - begin + parts - 1) / parts;
    u32 const stop = least(begin + (part + 1) * length, end);

    Place from = {least(begin + part * length, end), 0, 0};
    u32 blocks_begun = 0;
    for (bool is_stale = has_work; any_in_block(is_stale);) {
      if (is_stale && !is_last && length <= MOST_BITS_IN_TURN) {
        Place place = from;
        blocks_begun = 0;
        walk(codes, place.at, stop, [&](u32 bits) INLINE {
          blocks_begun += place.passed == 0;
          advance(place, bits);
          end_if_full(place, period);
          return true;
        });
        ends[thread] = place;
      }
      bits_in_turn += length;
      if (any_in_block(is_stale && bits_in_turn > MOST_BITS_IN_TURN)) {
        if (thread == 0) verdicts[block_x()] = 0;
        return;
      }
      is_stale = false;
      if (!has_work || part == 0) continue;
      Place const before = ends[thread - 1];
      is_stale = before.at != from.at || before.block != from.block || before.passed != from.passed;
      from = before;
    }

    // The last walk knows each block's number. It checks the codes and notes where the blocks start.
    u32 const first_block = interval * interval_blocks + sum_before(sums, blocks_begun, thread - part);
    u32 const end_block = least((interval + 1) * interval_blocks, all_blocks);
    u32 block = first_block, luma = 0, blue = 0, red = 0;
    auto const dc_of = [&](u32 in_unit) INLINE {
      return (in_unit < luma_blocks) * luma + (in_unit == luma_blocks) * blue + (in_unit > luma_blocks) * red;
    };
    if (has_work && first_block <= end_block) {
      Place place = {from.at, (block - (from.passed > 0)) % unit_blocks, from.passed};
      auto const is_done = [&]() INLINE { return block == end_block && place.passed == 0; };
      walk(codes, place.at, is_done() ? 0 : stop, [&](u32 bits) INLINE {
        bool const is_dc = place.passed == 0;
        u32 const entry = advance(place, bits);
        if (is_dc) {
          int const value = value_of(entry, bits);
          luma += place.block < luma_blocks ? value : 0;
          blue += place.block == luma_blocks ? value : 0;
          red += place.block > luma_blocks ? value : 0;
          starts[block++] = {place.at, dc_of(place.block)};
        }
        is_damaged |= step_of(entry) == 0 || (place.passed > 64 && step_of(entry) < END_OF_BLOCK);
        end_if_full(place, unit_blocks);
        return !is_done();
      });
      // Spare bytes may follow only the last interval, where some cameras leave them.
      bool const ends_well = place.at <= end && (end - place.at < 8 || interval == intervals - 1);
      is_damaged |= is_done() ? !ends_well : is_last;
    }

    // Each DC coefficient is coded as the difference from the one before it.
    if (parts > 1) {
      luma = sum_before(sums, luma, thread - part);
      blue = sum_before(sums, blue, thread - part);
      red = sum_before(sums, red, thread - part);
#pragma unroll 1
      for (u32 ours = first_block; ours < block; ++ours) starts[ours].dc += dc_of(ours % unit_blocks);
    }
  }
  bool const is_whole = !any_in_block(is_damaged);
  if (thread == 0) verdicts[block_x()] = file.is_whole = is_whole;
}

// Loeffler, Ligtenberg and Moschytz's inverse DCT of 8 values that lie STRIDE apart. Its constants
// have 13 fractional bits, and it drops SHIFT bits from the results. The sums are unsigned, so that
// those of a damaged file may wrap.
template <int STRIDE, int SHIFT> DEVICE void inverse_dct(int* values) {
  auto const in = [&](int index) INLINE { return u32(values[STRIDE * index]); };
  u32 const half = 1 << (SHIFT - 1);
  u32 const sum = (in(0) + in(4)) * 8192 + half, difference = (in(0) - in(4)) * 8192 + half;
  u32 const both = (in(2) + in(6)) * 4433, outer = both + in(2) * 6270, inner = both - in(6) * 15137;
  u32 const even[4] = {sum + outer, difference + inner, difference - inner, sum - outer};

  u32 const all = (in(1) + in(3) + in(5) + in(7)) * 9633;
  u32 const of_1_7 = (in(1) + in(7)) * -7373, of_3_5 = (in(3) + in(5)) * -20995;
  u32 const of_3_7 = all - (in(3) + in(7)) * 16069, of_1_5 = all - (in(1) + in(5)) * 3196;
  u32 const odd[4] = {in(1) * 12299 + of_1_7 + of_1_5, in(3) * 25172 + of_3_5 + of_3_7,
                      in(5) * 16819 + of_3_5 + of_1_5, in(7) * 2446 + of_1_7 + of_3_7};
#pragma unroll
  for (int index = 0; index < 4; ++index) {
    values[STRIDE * index] = int(even[index] + odd[index]) >> SHIFT;
    values[STRIDE * (7 - index)] = int(even[index] - odd[index]) >> SHIFT;
  }
}

DEVICE u32 to_byte(int value) { return value < 0 ? 0 : value > 255 ? 255 : value; }

// A thread takes each block. The planes lie one after another, and each is whole units wide and high.
KERNEL void MAX_THREADS(DECODERS) decode_blocks(u8* memory) {
  // Where each coefficient of a block, row by row, comes in the file's zigzag order.
  constexpr u8 ZIGZAG[64] = {0,  1,  5,  6,  14, 15, 27, 28, 2,  4,  7,  13, 16, 26, 29, 42,
                             3,  8,  12, 17, 25, 30, 41, 43, 9,  11, 18, 24, 31, 40, 44, 53,
                             10, 19, 23, 32, 39, 45, 52, 54, 20, 22, 33, 38, 46, 51, 55, 60,
                             21, 34, 37, 47, 50, 56, 59, 61, 35, 36, 48, 49, 57, 58, 62, 63};
  SHARED short coefficients[64][DECODERS];
  File const& file = reinterpret_cast<File const*>(memory)[block_y()];
  Header const& header = file.header;
  u32 const thread = thread_index(), index = block_x() * DECODERS + thread;
  u32 const units = header.units_across * header.units_down, luma_blocks = header.across * header.down;
  if (!file.is_whole || index >= units * header.unit_blocks) return;

  u32 const component = index < units * luma_blocks ? 0 : index / units - luma_blocks + 1;
  u32 const blocks_before = component ? luma_blocks + component - 1 : 0;
  // The sampling factors are 1 or 2, so these are both their logarithms and the masks for them.
  u32 const wide = component ? 0 : header.across - 1, high = component ? 0 : header.down - 1;
  u32 const row_blocks = header.units_across << wide, in_plane = index - units * blocks_before;
  u32 const x = in_plane % row_blocks, y = in_plane / row_blocks;
  u32 const unit = (y >> high) * header.units_across + (x >> wide);
  u32 const block = unit * header.unit_blocks + blocks_before + ((y & high) << wide) + (x & wide);

  Start start = reinterpret_cast<Start const*>(memory + file.starts)[block];
  Table const& table = header.tables[component ? 3 : 1];
  u8 const* const quantisers = header.quantisers[component];
  coefficients[0][thread] = start.dc * quantisers[0];
#pragma unroll
  for (u32 at = 1; at < 64; ++at) coefficients[at][thread] = 0;
  // `find_blocks` has seen that each code here is valid, and so moves on.
  u32 passed = 1;
  walk(reinterpret_cast<u32 const*>(memory + file.codes), start.at, ~0u, [&](u32 bits) INLINE {
    u32 const entry = look_up(table, bits);
    start.at += length_of(entry);
    passed += step_of(entry);
    if (passed <= 64) coefficients[passed - 1][thread] = value_of(entry, bits) * quantisers[passed - 1];
    return passed < 64;
  });

  int values[64];
#pragma unroll
  for (u32 at = 0; at < 64; ++at) values[at] = coefficients[ZIGZAG[at]][thread];
#pragma unroll
  for (u32 column = 0; column < 8; ++column) inverse_dct<8, 11>(values + column);
  auto const samples = reinterpret_cast<u64*>(memory + file.planes) + 8 * (units * blocks_before + y * row_blocks) + x;
#pragma unroll
  for (u32 row = 0; row < 8; ++row) {
    inverse_dct<1, 18>(values + 8 * row);
    u64 bytes = 0;
#pragma unroll
    for (u32 column = 0; column < 8; ++column) bytes |= u64(to_byte(values[8 * row + column] + 128)) << 8 * column;
    samples[row * row_blocks] = bytes;
  }
}

// How many pixels each thread of `to_rgb` converts. It must equal the constant in kernels.rs.
constexpr u32 PIXELS_PER_THREAD = 8;

KERNEL void MAX_THREADS(CONVERTERS) to_rgb(u8* memory) {
  File const& file = reinterpret_cast<File const*>(memory)[block_y()];
  Header const& header = file.header;
  u32 const width = header.width, height = header.height, wide = header.across - 1, high = header.down - 1;
  u32 const first = block_x() * CONVERTERS * PIXELS_PER_THREAD + thread_index();
  if (!file.is_whole || first >= width * height) return;
  u32 const stride = 8 * header.units_across, chroma_bytes = 8 * stride * header.units_down;
  bool const is_grey = header.unit_blocks == 1;
  u8 const* const luma = memory + file.planes;
  u8 const* const chroma = luma + (chroma_bytes << wide << high);
  u8* const pixels = memory + file.pixels;

  // The chroma sample that is second nearest to a pixel, along an axis of `side` pixels.
  auto const beside = [](u32 at, u32 side, u32 is_halved) INLINE {
    return !is_halved ? at : at % 2 ? least(at / 2 + 1, (side - 1) / 2) : at / 2 - (at > 0);
  };
  u32 const end = least(first + CONVERTERS * PIXELS_PER_THREAD, width * height);
  for (u32 pixel = first; pixel < end; pixel += CONVERTERS) {
    u32 const x = pixel % width, y = pixel / width;
    auto const sample = [&](u8 const* plane) INLINE -> int {
      if (is_grey) return 0;
      if (!wide && !high) return plane[y * stride + x] - 128;
      u8 const* const near = plane + (y >> high) * stride;
      u8 const* const far = plane + beside(y, height, high) * stride;
      u32 const here = x >> wide, there = beside(x, width, wide);
      // Neighbouring pixels round in opposite directions, so that the picture has no bias.
      u32 const rounding = wide && high ? 8 - x % 2 : 4 + 4 * ((wide ? x : y) % 2);
      return int((9 * near[here] + 3 * (near[there] + far[here]) + far[there] + rounding) / 16) - 128;
    };
    int const light = luma[y * (stride << wide) + x], blue = sample(chroma), red = sample(chroma + chroma_bytes);
    pixels[3 * pixel] = to_byte(light + ((91881 * red + 32768) >> 16));
    pixels[3 * pixel + 1] = to_byte(light + ((32768 - 22554 * blue - 46802 * red) >> 16));
    pixels[3 * pixel + 2] = to_byte(light + ((116130 * blue + 32768) >> 16));
  }
}
