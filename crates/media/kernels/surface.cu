// Copies a picture from NVDEC's surface to a frame in I420. On the way it is cropped, turned and
// brought to 8 bits and to the limited range, each as ffmpeg does it.
//
// The tests' double of the CUDA driver compiles `copy_block` for the CPU.

#ifdef __CUDA__
#define DEVICE static inline __attribute__((device, always_inline))
#else
#define DEVICE static inline
#endif

using u8 = unsigned char;

// Where the samples of one plane are, in the order of the upright frame.
struct Walk {
  u8 const* first;
  // The bytes to the next sample of a row, and to the next row. Either may be negative.
  int across, down;
};

// As `Copying` in src/nvdec/surface.rs.
struct Copy {
  Walk luma, chroma;
  // The size of the frame. Both sides are even.
  int width, height;
  // Whether a sample is 10 bits at the top of 16.
  int is_deep;
  // Whether the full range becomes the limited one.
  int is_narrowed;
};

// The sample at (x, y) in 8 bits. `which` is 1 for V, which follows U, and otherwise 0.
DEVICE int sample(Walk const& walk, int x, int y, int which, bool is_deep) {
  u8 const* const at = walk.first + (x * walk.across + y * walk.down);
  if (!is_deep) return at[which];
  // The two bits that are lost are dithered by the pattern 1 2 above 3 0.
  int const dither = (1 + x % 2 + y % 2 * 2) % 4;
  int const value = ((reinterpret_cast<unsigned short const*>(at)[which] >> 6) + dither) >> 2;
  return value < 255 ? value : 255;
}

// These two are 16 + 219/255 Y and 128 + 224/255 (C - 128), rounded as in libswscale.
DEVICE int narrow_luma(int value) { return (((value * 128 * 14071 + 33561947) >> 14) + 64) >> 7; }
DEVICE int narrow_chroma(int value) { return (((value * 128 * 1799 + 4081085) >> 11) + 64) >> 7; }

// Writes the U and the V at (x, y), and the four samples of Y that they belong to.
DEVICE void copy_block(Copy const& copy, u8* frame, int x, int y) {
  int const across = copy.width / 2, down = copy.height / 2;
  if (x >= across || y >= down) return;
  for (int corner = 0; corner < 4; ++corner) {
    int const column = 2 * x + corner % 2, row = 2 * y + corner / 2;
    int const value = sample(copy.luma, column, row, 0, copy.is_deep);
    frame[row * copy.width + column] = copy.is_narrowed ? narrow_luma(value) : value;
  }
  for (int which = 0; which < 2; ++which) {
    int const value = sample(copy.chroma, x, y, which, copy.is_deep);
    frame[((4 + which) * down + y) * across + x] = copy.is_narrowed ? narrow_chroma(value) : value;
  }
}

#ifdef __CUDA__
extern "C" __attribute__((global)) void copy_surface(Copy copy, u8* frame) {
  int const x = __nvvm_read_ptx_sreg_ctaid_x() * __nvvm_read_ptx_sreg_ntid_x() + __nvvm_read_ptx_sreg_tid_x();
  int const y = __nvvm_read_ptx_sreg_ctaid_y() * __nvvm_read_ptx_sreg_ntid_y() + __nvvm_read_ptx_sreg_tid_y();
  copy_block(copy, frame, x, y);
}
#endif
