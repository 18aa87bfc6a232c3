//! Where a video's frames are kept.

use std::{
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex},
};

use trt::{Device, cuda::PinnedBuffer};

/// Ordinary memory, or memory that a GPU reads in place.
#[derive(Clone, Default)]
pub struct FrameMemory(Option<Arc<Pool>>);

pub struct Pool {
    device: Device,
    /// Pinning memory takes far longer than a frame does.
    spare: Mutex<Vec<PinnedBuffer<u8>>>,
}

pub enum FrameBytes {
    Ordinary(Vec<u8>),
    /// It is `None` only while it is dropped.
    Mapped(Option<PinnedBuffer<u8>>, Arc<Pool>),
}

impl FrameMemory {
    /// Only for frames that the CPU will not read, since a Jetson Nano's does so uncached.
    pub fn mapped(device: &Device) -> Self {
        Self(Some(Arc::new(Pool { device: device.clone(), spare: Mutex::default() })))
    }

    /// Its bytes are whatever was in it.
    pub fn take(&self, len: usize) -> FrameBytes {
        // If the GPU has failed, the detector says so with the right exit code.
        let mapped =
            |pool: &Arc<Pool>| Some(FrameBytes::Mapped(Some(pool.take(len)?), pool.clone()));
        self.0.as_ref().and_then(mapped).unwrap_or_else(|| vec![0; len].into())
    }
}

impl Pool {
    fn take(&self, len: usize) -> Option<PinnedBuffer<u8>> {
        let mut spare = self.spare.lock().ok()?;
        if let Some(at) = spare.iter().rposition(|buffer| buffer.len() == len) {
            return Some(spare.remove(at));
        }
        // Several streams have a few sizes for good, but a folder of videos leaves each behind.
        if spare.len() > 8 {
            spare.remove(0);
        }
        PinnedBuffer::zeros(&self.device, len).ok()
    }
}

impl From<Vec<u8>> for FrameBytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Ordinary(bytes)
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
        match self {
            Self::Ordinary(bytes) => bytes,
            Self::Mapped(buffer, _) => buffer.as_deref().unwrap_or_default(),
        }
    }
}

impl DerefMut for FrameBytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Ordinary(bytes) => bytes,
            Self::Mapped(buffer, _) => buffer.as_deref_mut().unwrap_or_default(),
        }
    }
}

impl Drop for FrameBytes {
    fn drop(&mut self) {
        if let Self::Mapped(buffer, pool) = self
            && let Ok(mut spare) = pool.spare.lock()
        {
            spare.extend(buffer.take());
        }
    }
}
