//! How a run's sources are best worked through.

use trt::Device;

use crate::source::{Kind, Source, has_extension};

/// Fewer pictures repay neither building a second plan, nor starting nvJPEG and more contexts.
const MANY: usize = 1000;
const LARGE_BATCH: usize = 32;
/// One decodes while another runs, and a third covers the work of their threads.
const LANES: usize = 3;
/// A generous guess at the GPU memory that a model takes for each pixel of its input.
const BYTES_PER_PIXEL: usize = 256;

/// It is the same for every shard of files, since a batch or a decoder can change a result's last bit.
#[derive(Debug, Clone, Copy, Default)]
pub struct Workload {
    pub pictures: usize,
    /// Those of the pictures that are named so.
    pub jpegs: usize,
    pub has_video: bool,
    pub streams: usize,
}

impl Workload {
    /// `ours` are those of `all` that this process looks at.
    pub fn of(all: &[Source], ours: &[&Source]) -> Self {
        let pictures = || all.iter().filter(|source| source.kind == Kind::Picture);
        let names = pictures().map(|source| source.names.file.as_ref());
        Self {
            has_video: all.iter().any(|source| source.kind == Kind::Video),
            streams: ours.iter().filter(|source| source.kind == Kind::Live).count(),
            ..Self::of_pictures(names)
        }
    }

    pub fn of_pictures<'a>(names: impl Iterator<Item = &'a std::path::Path>) -> Self {
        names.fold(Self::default(), |so_far, name| Self {
            pictures: so_far.pictures + 1,
            jpegs: so_far.jpegs + usize::from(has_extension(name, &["jpg", "jpeg", "jfif"])),
            ..so_far
        })
    }

    /// With no `gpus` it is for the CPU. `pixels` are those of the model's input.
    pub fn batch(&self, gpus: &[Device], pixels: usize) -> usize {
        let free = || gpus.iter().map(|gpu| gpu.free_memory().unwrap_or(0)).min().unwrap_or(0);
        match self.streams {
            // A Jetson has no memory to spare for a batch, and one image keeps its GPU busy.
            _ if gpus.iter().any(Device::is_integrated) => 1,
            1.. => self.streams.min(16),
            0 if gpus.is_empty() && (self.has_video || self.pictures > 32) => 16,
            0 if self.has_video || self.pictures >= MANY => fitting_batch(free(), pixels),
            0 => 1,
        }
    }

    pub fn repays_nvjpeg(&self) -> bool {
        self.streams == 0 && self.jpegs >= MANY
    }

    /// How many batches should be in flight on this GPU.
    pub fn lanes(&self, gpu: &Device, decodes: bool) -> usize {
        match decodes {
            _ if self.streams > 0 || gpu.is_integrated() => 1,
            true => LANES,
            false if self.pictures >= MANY => LANES - 1,
            false => 1,
        }
    }
}

/// A power of two, so that a little more or less free memory seldom means another plan.
fn fitting_batch(free: usize, pixels: usize) -> usize {
    1 << (free / (LANES * BYTES_PER_PIXEL * pixels.max(1))).clamp(1, LARGE_BATCH).ilog2()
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
