// The little of CUDA that the kernels need, from clang's builtins, so that no toolkit is needed.
#pragma once

#define KERNEL extern "C" __attribute__((global))
#define DEVICE static inline __attribute__((device, always_inline))
#define INLINE __attribute__((always_inline)) // for lambdas
#define SHARED __attribute__((shared))
#define MAX_THREADS(n) __attribute__((launch_bounds(n)))

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

DEVICE u32 thread_index() { return __nvvm_read_ptx_sreg_tid_x(); }
DEVICE u32 block_x() { return __nvvm_read_ptx_sreg_ctaid_x(); }
DEVICE u32 block_y() { return __nvvm_read_ptx_sreg_ctaid_y(); }
DEVICE u32 block_z() { return __nvvm_read_ptx_sreg_ctaid_z(); }
DEVICE u32 blocks_across() { return __nvvm_read_ptx_sreg_nctaid_x(); }
DEVICE u32 global_x() { return __nvvm_read_ptx_sreg_ctaid_x() * __nvvm_read_ptx_sreg_ntid_x() + thread_index(); }
DEVICE u32 global_y() {
  return __nvvm_read_ptx_sreg_ctaid_y() * __nvvm_read_ptx_sreg_ntid_y() + __nvvm_read_ptx_sreg_tid_y();
}

// One bit for each thread of the warp, all of which must call it.
DEVICE u32 ballot(bool vote) { return __nvvm_vote_ballot_sync(~0u, vote); }
// All threads of the block must call it, and it waits for them.
DEVICE bool any_in_block(bool vote) { return __nvvm_bar0_or(vote); }
DEVICE void raise_to(u32* most, u32 value) { __nvvm_atom_max_gen_ui(most, value); }
DEVICE u32 fetch_add(u32* counter, u32 amount) { return __nvvm_atom_add_gen_i(reinterpret_cast<int*>(counter), amount); }
DEVICE u32 least(u32 a, u32 b) { return a < b ? a : b; }
DEVICE bool is_finite(float value) { return __builtin_fabsf(value) < __builtin_inff(); }

struct alignas(2) Half {
  u16 bits;
};

DEVICE float load(float const* from) { return *from; }
DEVICE float load(Half const* from) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(from->bits));
  return value;
}

DEVICE void store(float* to, float value) { *to = value; }
DEVICE void store(u8* to, float byte) { *to = u8(byte); }
DEVICE void store(Half* to, float value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  to->bits = bits;
}
