//! Frames in a GPU's memory, and the pool of their buffers.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use trt::{
    Device,
    cuda::{DeviceBuffer, DeviceSlice, Stream},
};

use crate::{
    memory::FrameMemory,
    pixels::{VideoFormat, VideoFrame},
};

/// How many bytes of spare buffers may stay when none of them fits a frame.
const MOST_UNFIT: usize = 256 << 20;

/// The buffers that are not in use. The one that has waited longest is first.
///
/// Freeing memory on a GPU waits for all its work, so a buffer outlives its frame and its video.
#[derive(Default)]
pub(super) struct Pool(Mutex<Vec<DeviceBuffer<u8>>>);

/// A [`VideoFrame`] whose bytes are on a GPU.
pub struct DeviceFrame {
    /// Its size and colours.
    pub format: VideoFormat,
    /// When it is shown, in seconds from the start of its video.
    pub seconds: f64,
    /// It is `None` only while the frame is dropped.
    buffer: Option<DeviceBuffer<u8>>,
    home: Arc<Pool>,
}

impl Pool {
    /// A frame to decode into. It is not cleared, and may hold an earlier one.
    pub fn take(
        self: &Arc<Self>,
        device: &Device,
        format: VideoFormat,
    ) -> trt::Result<DeviceFrame> {
        let len = format.offsets()[3];
        let buffer = self.spare_of(len).map_or_else(|| DeviceBuffer::zeros(device, len), Ok)?;
        Ok(DeviceFrame { format, seconds: 0.0, buffer: Some(buffer), home: self.clone() })
    }

    /// Takes out a buffer of `len` bytes. If there is none, those of other sizes make way.
    fn spare_of(&self, len: usize) -> Option<DeviceBuffer<u8>> {
        let mut spare = self.lock();
        if let Some(at) = spare.iter().rposition(|buffer| buffer.len() == len) {
            return Some(spare.remove(at));
        }
        let mut unfit = Vec::new();
        while spare.iter().map(DeviceBuffer::len).sum::<usize>() > MOST_UNFIT {
            unfit.push(spare.remove(0));
        }
        // The lock goes before they are freed, since that waits for the GPU.
        drop(spare);
        None
    }

    fn lock(&self) -> MutexGuard<'_, Vec<DeviceBuffer<u8>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl DeviceFrame {
    /// The three planes of I420, laid out as [`VideoFormat::offsets`] says.
    pub fn bytes(&self) -> DeviceSlice<'_> {
        self.buffer().as_slice()
    }

    /// The GPU that holds it.
    pub fn device(&self) -> &Device {
        self.buffer().device()
    }

    pub(super) fn buffer(&self) -> &DeviceBuffer<u8> {
        self.buffer.as_ref().expect("the frame has not been dropped")
    }

    /// Copies the frame to the host, on a stream of its GPU.
    pub fn download(&self, stream: &mut Stream, memory: &FrameMemory) -> trt::Result<VideoFrame> {
        let mut bytes = memory.take(self.buffer().len());
        stream.scope(|queue| queue.download(self.buffer(), &mut bytes))?;
        Ok(VideoFrame { format: self.format, bytes, seconds: self.seconds })
    }
}

impl Drop for DeviceFrame {
    fn drop(&mut self) {
        self.home.lock().extend(self.buffer.take());
    }
}
