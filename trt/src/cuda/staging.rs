//! Copying a large array into pinned memory quickly, on its way to the GPU.
//!
//! The GPU can fetch only from pinned memory, and one core fills that at a quarter of the speed of the
//! bus. So a few sleeping threads are woken to share the copy with the caller. They write past the
//! processor's cache, since the GPU fetches slowly what a core still holds there.

use std::{
    slice,
    sync::{
        Condvar, LazyLock, Mutex, PoisonError, TryLockError,
        atomic::{AtomicU64, Ordering},
    },
    thread,
};

use crate::lock;

/// A smaller copy is over before a sleeping thread could join in.
const LEAST_SHARED: usize = 768 << 10;
/// The fewest bytes that a thread takes at a time.
const LEAST_CHUNK: usize = 128 << 10;
/// Finished bytes are reported in pieces of at least this size, since each upload costs a call.
const LEAST_PIECE: usize = 384 << 10;
/// With this many helpers the copy is about as fast as the bus.
const MOST_HELPERS: usize = 4;

/// Held by the caller whose copy is being shared. Others copy alone meanwhile.
static TURN: Mutex<()> = Mutex::new(());
/// The part of that copy which no thread has taken yet.
static UNTAKEN: Mutex<Option<Untaken>> = Mutex::new(None);
static POSTED: Condvar = Condvar::new();
/// A bit for each chunk of that copy, which is set once the chunk is written.
static WRITTEN: AtomicU64 = AtomicU64::new(0);

/// Whether there are helpers. They are started by the first large copy, and sleep between copies.
static HAS_HELPERS: LazyLock<bool> = LazyLock::new(|| {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    // The gain has been measured only on x86, and a Jetson has no cores to spare.
    let wanted = if cfg!(target_arch = "x86_64") && cores >= 4 { cores / 2 } else { 0 };
    let start = |_: &usize| thread::Builder::new().name("trt-copy".into()).spawn(help).is_ok();
    (0..wanted.min(MOST_HELPERS)).filter(start).count() > 0
});

/// Some consecutive chunks of a copy, the first of which has the number `index`.
struct Untaken {
    from: *const u8,
    to: *mut u8,
    len: usize,
    chunk: usize,
    index: usize,
}

// SAFETY: the pointers stand for a `&[u8]` and a `&mut [u8]`, which may both be sent.
unsafe impl Send for Untaken {}

/// Whether a copy of this many bytes would be shared among threads, if no other copy is.
pub(super) fn is_worth_sharing(len: usize) -> bool {
    len >= LEAST_SHARED && *HAS_HELPERS
}

/// Copies `from` to `to`, and calls `on_piece` with each finished piece of `to` and its offset, in
/// order. No thread writes a piece after it has been reported.
///
/// # Panics
/// If the lengths differ.
pub(crate) fn copy(from: &[u8], to: &mut [u8], mut on_piece: impl FnMut(usize, &[u8])) {
    if is_worth_sharing(from.len()) {
        share(from, to, on_piece);
    } else {
        to.copy_from_slice(from);
        on_piece(0, to);
    }
}

/// The same as [`copy`] for at least one byte, but it offers the work to the helpers.
fn share(from: &[u8], to: &mut [u8], mut on_piece: impl FnMut(usize, &[u8])) {
    let len = from.len();
    assert_eq!(len, to.len());
    let _turn = match TURN.try_lock() {
        Ok(turn) => turn,
        Err(TryLockError::Poisoned(turn)) => turn.into_inner(),
        Err(TryLockError::WouldBlock) => {
            to.copy_from_slice(from);
            return on_piece(0, to);
        }
    };
    let chunk = len.div_ceil(u64::BITS as usize).next_multiple_of(LEAST_CHUNK);
    WRITTEN.store(0, Ordering::Relaxed);
    // It is dropped before the turn and the two borrows end, also if `on_piece` panics.
    let shared = SharedCopy { len, chunk };
    let (from, to) = (from.as_ptr(), to.as_mut_ptr());
    *lock(&UNTAKEN) = Some(Untaken { from, to, len, chunk, index: 0 });
    POSTED.notify_all();

    let mut reported = 0;
    while reported < len {
        let written = shared.advance();
        if written == len || written - reported >= LEAST_PIECE {
            // SAFETY: these bytes lie within `to`, and every thread has finished with their chunks.
            on_piece(reported, unsafe {
                slice::from_raw_parts(to.add(reported), written - reported)
            });
            reported = written;
        }
    }
}

/// The caller's view of a shared copy. Dropping it completes the copy.
struct SharedCopy {
    len: usize,
    chunk: usize,
}

impl SharedCopy {
    /// Copies a chunk if one is left, and returns how many bytes from the start are now written.
    fn advance(&self) -> usize {
        if !copy_a_chunk() {
            // The helper that is still copying may need this core.
            thread::yield_now();
        }
        self.written()
    }

    fn written(&self) -> usize {
        let chunks = WRITTEN.load(Ordering::Acquire).trailing_ones() as usize;
        (chunks * self.chunk).min(self.len)
    }
}

impl Drop for SharedCopy {
    fn drop(&mut self) {
        while self.written() < self.len {
            self.advance();
        }
    }
}

/// The body of a helper.
fn help() {
    loop {
        let waited = POSTED.wait_while(lock(&UNTAKEN), |untaken| untaken.is_none());
        drop(waited.unwrap_or_else(PoisonError::into_inner));
        while copy_a_chunk() {}
    }
}

/// Takes the next chunk and copies it, or returns `false` if there is none.
fn copy_a_chunk() -> bool {
    let mut untaken = lock(&UNTAKEN);
    let Some(Untaken { from, to, len, chunk, index }) = untaken.take() else { return false };
    *untaken = (len > chunk).then(|| Untaken {
        from: from.wrapping_add(chunk),
        to: to.wrapping_add(chunk),
        len: len - chunk,
        chunk,
        index: index + 1,
    });
    drop(untaken);
    let len = len.min(chunk);
    // SAFETY: these bytes lie within the two slices that `copy` was given, and no other thread has
    // taken them. Its `SharedCopy` keeps both borrowed until this chunk's bit is set below.
    let (from, to) =
        unsafe { (slice::from_raw_parts(from, len), slice::from_raw_parts_mut(to, len)) };
    write_past_the_cache(from, to);
    WRITTEN.fetch_or(1 << index, Ordering::Release);
    true
}

#[cfg(target_arch = "x86_64")]
fn write_past_the_cache(from: &[u8], to: &mut [u8]) {
    use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};

    // Whole cache lines are written, so that the processor need not read them first.
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C, align(64))]
    struct Line([__m128i; 4]);

    let (head, lines, tail) = bytemuck::pod_align_to_mut::<u8, Line>(to);
    let (first, rest) = from.split_at(head.len());
    let (middle, last) = rest.split_at(size_of_val(lines));
    head.copy_from_slice(first);
    tail.copy_from_slice(last);
    for (line, bytes) in lines.iter_mut().zip(middle.chunks_exact(size_of::<Line>())) {
        let values: [__m128i; 4] = bytemuck::pod_read_unaligned(bytes);
        for (place, value) in line.0.iter_mut().zip(values) {
            // SAFETY: `place` is an aligned reference, and nothing reads it before the fence below.
            unsafe { _mm_stream_si128(place, value) };
        }
    }
    // SAFETY: every x86-64 processor has this instruction.
    unsafe { _mm_sfence() };
}

#[cfg(not(target_arch = "x86_64"))]
fn write_past_the_cache(from: &[u8], to: &mut [u8]) {
    to.copy_from_slice(from);
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    /// One test, since the cases would otherwise take the turn from each other.
    #[test]
    fn a_shared_copy_is_whole_and_reported_in_order() {
        // A machine with few cores starts no helpers of its own.
        (0..3).for_each(|_| drop(thread::spawn(help)));
        let mut rng = SmallRng::seed_from_u64(1);
        let mut from = vec![0; 9 << 20];
        rng.fill(&mut from[..]);
        let mut lens = vec![1, LEAST_CHUNK, LEAST_CHUNK + 1, 8 << 20, (8 << 20) + 1];
        lens.extend((0..20).map(|_| rng.random_range(1..3 << 20)));
        for len in lens {
            let from = &from[rng.random_range(0..100)..][..len];
            let start = rng.random_range(1..100);
            let mut to = vec![7; start + len + 1];
            let mut end = 0;
            share(from, &mut to[start..][..len], |offset, piece| {
                assert!(offset == end && !piece.is_empty() && *piece == from[end..][..piece.len()]);
                end += piece.len();
            });
            assert!(end == len && to[start..][..len] == *from, "{len} bytes");
            assert_eq!([to[start - 1], to[start + len]], [7; 2]);
        }

        let mut to = vec![0; from.len()];
        let panics = || share(&from, &mut to, |_, _| panic!("in the caller's closure"));
        assert!(catch_unwind(AssertUnwindSafe(panics)).is_err() && to == from);
    }
}
