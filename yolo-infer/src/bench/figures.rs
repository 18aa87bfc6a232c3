//! What a benchmark finds. Each type serializes as `yolo-infer bench --json` prints it.

use std::fmt;

use serde::{Serialize, Serializer};
use trt::{Release, cuda::DeviceModel};

/// The figures of [`Bench::time_frames`](super::Bench::time_frames).
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct FrameFigures {
    /// The GPU that was timed.
    pub gpu: DeviceModel,
    /// The TensorRT that ran the model.
    #[serde(serialize_with = "as_in_a_record")]
    pub tensorrt: Release,
    /// The size of the model's input.
    pub input: Size,
    /// One frame at a time.
    pub latency: Latency,
    /// One frame at a time, with thousands of candidate boxes.
    pub crowded: Crowded,
    /// Many frames at a time.
    pub batches: Batches,
}

/// The figures of [`Bench::time_processes`](super::Bench::time_processes).
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ProcessFigures {
    /// A whole run on many files.
    pub files: Files,
    /// The start of a process.
    pub start: Start,
}

/// A size in pixels. It is shown as in `640x480`.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Size {
    /// The width.
    pub width: u32,
    /// The height.
    pub height: u32,
}

/// The time from one decoded frame to its boxes on the host.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Latency {
    /// The size of the frame.
    pub frame: Size,
    /// The engine's batch, which is more than 1 only if the model takes no less.
    pub batch: usize,
    /// How many frames were timed from pinned memory.
    pub count: usize,
    /// The engine alone.
    pub bare_ms: Percentiles,
    /// With the frame in pinned memory.
    pub pinned_ms: Percentiles,
    /// With the frame in ordinary memory.
    pub pageable_ms: Percentiles,
}

/// The middle and the tail of a set of times.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Percentiles {
    /// The median.
    pub p50: f64,
    /// The 99th percentile.
    pub p99: f64,
}

/// What the letterbox, decoding and NMS add to the bare engine, for a frame that is on the GPU and
/// with the [thresholds of a validation](crate::eval::thresholds).
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Crowded {
    /// How many pictures were timed.
    pub count: usize,
    /// The engine alone.
    pub bare_ms: f64,
    /// The extra time for the median picture.
    pub median_ms: f64,
    /// The extra time for the slowest picture.
    pub worst_ms: f64,
}

/// The throughput of `Detector::detect_batch` on frames in pinned memory.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Batches {
    /// The size of the frames.
    pub frame: Size,
    /// How many frames the engine takes at once.
    pub batch: usize,
    /// The images that the engine alone runs in a second.
    pub bare_per_second: f64,
    /// The frames that go to boxes in a second.
    pub frames_per_second: f64,
}

/// A process that reads picture files and writes their label files.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Files {
    /// How many files it read.
    pub count: usize,
    /// From the start of the process to its end.
    pub seconds: f64,
    /// Where JPEG files were decoded: `cpu` or `gpu`.
    pub jpeg_decoder: &'static str,
}

/// Times from the start of a process, with warm caches. Each is the median of three.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Start {
    /// Until the driver has opened the GPU.
    pub driver_seconds: f64,
    /// Until the boxes of the first picture are printed.
    pub first_boxes_seconds: f64,
}

/// The figures of [`Bench::time_video`](super::Bench::time_video).
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Video {
    /// The size of its first frame.
    pub frame: Size,
    /// How many frames it has.
    pub frames: usize,
    /// Where it was decoded: `cpu` or `gpu`.
    pub decoder: &'static str,
    /// The frames that are decoded in a second, with no model.
    pub decoded_per_second: f64,
    /// A run on the video alone, and if the GPU decodes it, one on as many copies as fill its decoders.
    pub to_labels: Vec<VideoRun>,
}

/// A process that reads copies of a video and writes their label files.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct VideoRun {
    /// How many copies it read.
    pub count: usize,
    /// From the start of the process to its end.
    pub seconds: f64,
    /// How many cores it kept busy on average, with its ffmpeg processes.
    pub cores: f64,
}

fn as_in_a_record<S: Serializer>(release: &Release, to: S) -> Result<S::Ok, S::Error> {
    trt::diagnosis::release_json(*release).serialize(to)
}

impl Percentiles {
    /// There must be at least one value.
    pub(super) fn of(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        let [p50, p99] = [50, 99].map(|percent| values[values.len() * percent / 100]);
        Self { p50, p99 }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}
