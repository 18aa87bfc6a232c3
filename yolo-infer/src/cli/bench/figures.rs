//! What `bench` finds, as JSON and as a table.

use serde::{Serialize, Serializer};
use trt::{Release, cuda::DeviceModel};

#[derive(Serialize)]
pub struct Figures {
    pub gpu: DeviceModel,
    #[serde(serialize_with = "as_in_a_record")]
    pub tensorrt: Release,
    pub input: Size,
    pub latency: Latency,
    pub crowded: Crowded,
    pub batches: Batches,
    pub files: Files,
    pub start: Start,
}

#[derive(Serialize)]
pub struct Size {
    pub width: u32,
    pub height: u32,
}

#[derive(Serialize)]
pub struct Latency {
    pub frame: Size,
    /// More than 1 only if the model takes no less.
    pub batch: usize,
    pub count: usize,
    pub bare_ms: Percentiles,
    pub pinned_ms: Percentiles,
    pub pageable_ms: Percentiles,
}

#[derive(Serialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p99: f64,
}

/// What a frame that is on the GPU takes beyond the bare engine, with `val`'s thresholds.
#[derive(Serialize)]
pub struct Crowded {
    pub count: usize,
    pub bare_ms: f64,
    pub median_ms: f64,
    pub worst_ms: f64,
}

#[derive(Serialize)]
pub struct Batches {
    pub frame: Size,
    pub batch: usize,
    pub bare_per_second: f64,
    pub frames_per_second: f64,
}

#[derive(Serialize)]
pub struct Files {
    pub count: usize,
    /// From the start of the process to its end.
    pub seconds: f64,
    pub jpeg_decoder: &'static str,
}

#[derive(Serialize)]
pub struct Start {
    pub driver_seconds: f64,
    pub first_boxes_seconds: f64,
}

fn as_in_a_record<S: Serializer>(release: &Release, to: S) -> Result<S::Ok, S::Error> {
    trt::cli::report::release_json(*release).serialize(to)
}

impl Percentiles {
    /// There is at least one value.
    pub fn of(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        let [p50, p99] = [50, 99].map(|percent| values[values.len() * percent / 100]);
        Self { p50, p99 }
    }
}

impl std::fmt::Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

impl Figures {
    pub fn table(&self) -> String {
        let Self { gpu, tensorrt, input, latency, crowded, batches, files, start } = self;
        let row = |label: &str, figure: String, note: String| {
            format!("  {label:<34}{figure:>12}  {note}").trim_end().to_owned()
        };
        let timed = |label, Percentiles { p50, p99 }: &Percentiles| {
            let note = format!("{:.2} times bare; p99 {p99:.3} ms", p50 / latency.bare_ms.p50);
            row(label, format!("{p50:.3} ms"), note)
        };
        let extra = |label, ms: f64| {
            row(label, format!("{ms:.3} ms"), format!("{:.2} times bare", ms / crowded.bare_ms))
        };
        let rate = |label: &str, rate: f64| {
            row(
                label,
                format!("{rate:.0} /s"),
                format!("{:.2} of bare", rate / batches.bare_per_second),
            )
        };
        let took = |label, seconds: f64| row(label, format!("{seconds:.2} s"), String::new());
        let decoder = files.jpeg_decoder.to_uppercase();
        [
            format!("{} with {tensorrt}, at {input}", gpu.name),
            format!(
                "\nOne {} frame to boxes, batch {}, median of {}",
                latency.frame, latency.batch, latency.count
            ),
            timed("The bare engine", &latency.bare_ms),
            timed("From pinned memory", &latency.pinned_ms),
            timed("From ordinary memory", &latency.pageable_ms),
            "\nLetterbox, decoding and NMS with val's thresholds".into(),
            extra("The median image", crowded.median_ms),
            extra("The worst image", crowded.worst_ms),
            format!("\nImages in batches of {}", batches.batch),
            rate("The bare engine", batches.bare_per_second),
            rate(&format!("Decoded {} frames to boxes", batches.frame), batches.frames_per_second),
            rate(&format!("{} files to labels", files.count), files.count as f64 / files.seconds)
                + &format!("; JPEG on the {decoder}"),
            "\nFrom the start of a process".into(),
            took("The driver alone", start.driver_seconds),
            took("To the first boxes", start.first_boxes_seconds) + "\n",
        ]
        .join("\n")
    }
}
