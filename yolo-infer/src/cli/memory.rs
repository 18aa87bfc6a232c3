//! Buffers for pixels, used again and again.
//!
//! Pinning memory takes far longer than a frame does. And ordinary buffers that were freed would
//! stay in the heap of the thread that made them, so that memory would creep up until each of many
//! threads had held its most at some time.

use std::{
    mem,
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex},
};

use trt::{Device, cuda::PinnedBuffer};

/// Sizes are rounded up to this, so that pictures of about one size share their buffers.
const GRAIN: usize = 1 << 19;
/// A queue of larger pictures would lock too much of the machine's memory.
const MOST_PINNED: usize = 32 << 20;

/// Where decoders put pixels. The default is ordinary memory.
#[derive(Clone, Default)]
pub struct FrameMemory(Arc<Pool>);

#[derive(Default)]
struct Pool {
    device: Option<Device>,
    spare: Mutex<Vec<Storage>>,
}

enum Storage {
    Ordinary(Vec<u8>),
    Pinned(PinnedBuffer<u8>),
}

pub struct FrameBytes {
    storage: Storage,
    len: usize,
    home: Option<FrameMemory>,
}

impl FrameMemory {
    /// Memory that every GPU reaches directly. A Jetson Nano's CPU reads it uncached.
    pub fn pinned(device: &Device) -> Self {
        Self(Arc::new(Pool { device: Some(device.clone()), spare: Mutex::default() }))
    }

    /// Its bytes are whatever was in it.
    pub fn take(&self, len: usize) -> FrameBytes {
        let wanted = len.next_multiple_of(GRAIN);
        // One that does not fit makes way for the new one, so that they do not pile up.
        let spare = self.0.spare.lock().ok().and_then(|mut spare| {
            let fits = |its: &Storage| (wanted..=4 * wanted).contains(&its.len());
            let fitting = (0..spare.len()).rev().filter(|&at| fits(&spare[at]));
            let best = fitting.min_by_key(|&at| spare[at].len());
            let at = best.or((!spare.is_empty()).then_some(0))?;
            Some((fits(&spare[at]), spare.remove(at)))
        });
        // If the GPU has failed, the detector says so with the right exit code.
        let pinned = || {
            let device = self.0.device.as_ref().filter(|_| wanted <= MOST_PINNED)?;
            PinnedBuffer::zeros(device, wanted).ok().map(Storage::Pinned)
        };
        let storage = spare.and_then(|(fits, its)| fits.then_some(its)).or_else(pinned);
        let storage = storage.unwrap_or_else(|| Storage::Ordinary(vec![0; wanted]));
        FrameBytes { storage, len, home: Some(self.clone()) }
    }
}

impl Deref for Storage {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Ordinary(bytes) => bytes,
            Self::Pinned(buffer) => buffer,
        }
    }
}

impl From<Vec<u8>> for FrameBytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self { len: bytes.len(), storage: Storage::Ordinary(bytes), home: None }
    }
}

impl Clone for FrameBytes {
    fn clone(&self) -> Self {
        self.to_vec().into()
    }
}

impl Deref for FrameBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.storage[..self.len]
    }
}

impl DerefMut for FrameBytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.storage {
            Storage::Ordinary(bytes) => &mut bytes[..self.len],
            Storage::Pinned(buffer) => &mut buffer[..self.len],
        }
    }
}

impl Drop for FrameBytes {
    fn drop(&mut self) {
        if let Some(Ok(mut spare)) = self.home.as_ref().map(|home| home.0.spare.lock()) {
            spare.push(mem::replace(&mut self.storage, Storage::Ordinary(Vec::new())));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_are_reused_and_never_outnumber_their_users() {
        let memory = FrameMemory::default();
        let first = memory.take(1000).as_ptr();
        assert_eq!(memory.take(2000).as_ptr(), first);
        for len in [3 * GRAIN, 1, 100 * GRAIN, 5, 7 * GRAIN] {
            assert_eq!([memory.take(len), memory.take(len + 1)].map(|it| it.len()), [len, len + 1]);
            let spare = memory.0.spare.lock().unwrap();
            // A huge picture does not keep its memory for good.
            assert!(spare.len() == 2 && spare.iter().all(|it| it.len() <= 4 * (len + GRAIN)));
        }
    }

    #[test]
    fn a_few_large_pictures_do_not_make_every_buffer_large() {
        let (memory, mut in_flight) = (FrameMemory::default(), std::collections::VecDeque::new());
        for number in 0..10_000 {
            in_flight.push_back(memory.take(if number % 50 == 0 { 48 * GRAIN } else { 2 * GRAIN }));
            if in_flight.len() == 128 {
                in_flight.drain(..1 + number % 32);
            }
        }
        drop(in_flight);
        assert!(
            memory.0.spare.lock().unwrap().iter().filter(|it| it.len() > 2 * GRAIN).count() <= 3
        );
    }
}
