//! Planning the batch, the inference workers and so the GPU's memory from the work to be done.

use std::path::Path;

use trt::Device;
use trt_media::source::{Kind, Source, has_extension};

/// Fewer pictures than this do not repay building a second plan, or starting more workers.
const MANY: usize = 1000;
const LARGE_BATCH: usize = 32;
/// On one GPU, a worker decodes while another runs the model, and a third covers their CPU work.
const MOST_WORKERS: usize = 3;
/// A generous guess at the GPU memory that a model takes for each pixel of its input.
const BYTES_PER_PIXEL: usize = 256;

/// How much work a model is opened for, which decides its batch and where JPEG files are decoded.
///
/// The batch can change the last digit of a result. So processes that split a set of files between
/// them should all give the workload of the whole set.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Workload {
    /// How many pictures there are.
    pub pictures: usize,
    /// How many of the pictures are named as JPEG files.
    pub jpegs: usize,
    /// Whether there is a video.
    pub has_video: bool,
    /// How many live streams this process follows.
    pub streams: usize,
}

impl Workload {
    /// The work of looking at all these sources.
    pub fn of(sources: &[Source]) -> Self {
        let of_kind = |kind| sources.iter().filter(move |source| source.kind == kind);
        Self {
            has_video: of_kind(Kind::Video).next().is_some(),
            streams: of_kind(Kind::Live).count(),
            ..Self::of_pictures(of_kind(Kind::Picture).map(|source| Path::new(&source.names.file)))
        }
    }

    pub(crate) fn of_pictures<'a>(names: impl Iterator<Item = &'a Path>) -> Self {
        names.fold(Self::default(), |so_far, name| Self {
            pictures: so_far.pictures + 1,
            jpegs: so_far.jpegs + usize::from(has_extension(name, &["jpg", "jpeg", "jfif"])),
            ..so_far
        })
    }

    /// The best batch for these GPUs, or with none for the CPU. `pixels` is the area of the input.
    pub(crate) fn batch(&self, gpus: &[Device], pixels: usize) -> usize {
        let free = || gpus.iter().map(|gpu| gpu.free_memory().unwrap_or(0)).min().unwrap_or(0);
        match self.streams {
            // A Jetson has no memory to spare for a batch, and one image keeps its GPU busy.
            _ if gpus.iter().any(Device::is_integrated) => 1,
            LARGE_BATCH.. if !gpus.is_empty() => fitting_batch(free(), pixels),
            1.. => self.streams.min(16),
            0 if gpus.is_empty() && (self.has_video || self.pictures > 32) => 16,
            0 if self.has_video || self.pictures >= MANY => fitting_batch(free(), pixels),
            0 => 1,
        }
    }

    pub(super) fn repays_gpu_jpeg(&self) -> bool {
        self.streams == 0 && self.jpegs >= MANY
    }

    /// How many inference workers this GPU should have, each with a batch in flight.
    pub(super) fn workers(&self, gpu: &Device, gpu_decodes: bool) -> usize {
        match gpu_decodes {
            _ if self.streams > 0 || gpu.is_integrated() => 1,
            true => MOST_WORKERS,
            false if self.pictures >= MANY => MOST_WORKERS - 1,
            false => 1,
        }
    }
}

/// The largest batch that fits in `free` bytes. It is a power of two, so that a little more or less
/// free memory seldom means building another plan.
fn fitting_batch(free: usize, pixels: usize) -> usize {
    1 << (free / (MOST_WORKERS * BYTES_PER_PIXEL * pixels.max(1))).clamp(1, LARGE_BATCH).ilog2()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_batch_shrinks_with_the_memory() {
        let batch = |gigabytes: usize, side: usize| fitting_batch(gigabytes << 30, side * side);
        assert_eq!([80, 11, 7, 3, 0].map(|free| batch(free, 640)), [32, 32, 16, 8, 1]);
        assert_eq!([80, 11].map(|free| batch(free, 1280)), [32, 8]);
    }
}
