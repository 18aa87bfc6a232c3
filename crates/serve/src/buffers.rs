//! The memory of requests' bodies, which is used again.
//!
//! The allocator keeps each thread's freed memory for that thread. Without these spares, a flood of
//! requests would in time leave as much with every thread as the whole server needs at once.

use std::{collections::VecDeque, ops::RangeInclusive, sync::Mutex};

use crate::connections::lock;

/// The sizes that are kept. Smaller ones do not matter, and larger ones go back to the system.
const SIZES: RangeInclusive<usize> = 32 << 10..=32 << 20;
/// The most bytes in all the spares.
const MOST_BYTES: usize = 64 << 20;

/// Empty vectors, the oldest first.
static SPARES: Mutex<VecDeque<Vec<u8>>> = Mutex::new(VecDeque::new());

/// Bytes whose memory becomes a spare when they are dropped.
pub(crate) struct Buffer(pub Vec<u8>);

impl Buffer {
    /// An empty buffer with room for this many bytes.
    pub fn with_room(bytes: usize) -> Self {
        if !SIZES.contains(&bytes) {
            return Self(Vec::with_capacity(bytes));
        }
        let size = bytes.next_power_of_two();
        let mut spares = lock(&SPARES);
        let newest = spares.iter().rposition(|spare| spare.capacity() == size);
        let spare = newest.and_then(|index| spares.remove(index));
        drop(spares);
        Self(spare.unwrap_or_else(|| Vec::with_capacity(size)))
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let size = self.0.capacity();
        if SIZES.contains(&size) && size.is_power_of_two() {
            self.0.clear();
            let mut spares = lock(&SPARES);
            spares.push_back(std::mem::take(&mut self.0));
            let mut total: usize = spares.iter().map(Vec::capacity).sum();
            while total > MOST_BYTES
                && let Some(oldest) = spares.pop_front()
            {
                total -= oldest.capacity();
            }
        }
    }
}

#[test]
fn a_spare_comes_back_empty_and_the_spares_are_bounded() {
    let mut first = Buffer::with_room(3 << 20);
    first.0.extend(b"a secret");
    drop(first);
    let count = || lock(&SPARES).iter().filter(|spare| spare.capacity() == 4 << 20).count();
    assert_eq!(count(), 1);
    let all = [4 << 20; 40].map(Buffer::with_room);
    assert!(count() == 0 && all.iter().all(|buffer| buffer.0.is_empty()));
    drop(all);
    assert!((1..=16).contains(&count()));
}
