//! Measures an engine's latency, and says why it jumps.
//!
//! [`measure`] times runs one at a time while it watches the GPU's clock and its other users. It
//! names a cause for slow runs only when that evidence shows one. [`layers`] says where the time
//! goes within a run. [`throughput`] overlaps runs, as trtexec does.
//!
//! ```no_run
//! use trt::diagnosis::bench::{self, Options};
//! use trt::{Device, Engine, ndarray::Array4};
//!
//! let engine = Engine::load(&Device::new(0)?, "model.plan")?;
//! let image = Array4::<f32>::zeros((1, 3, 640, 640));
//! let benchmark = bench::measure(&engine, &[("images", (&image).into())], &Options::default())?;
//! println!("p99 is {:.3} ms", benchmark.latency.latency_ms.total.p99);
//! print!("{}", benchmark.diagnosis);
//! # Ok::<(), trt::Error>(())
//! ```

mod diagnosis;
mod measure;
mod monitor;
mod plot;
mod statistics;
pub mod throughput;

use std::time::{Duration, Instant};

pub use diagnosis::{Cause, Diagnosis, Finding, Span, Verdict};
use diagnosis::{Evidence, Jumps};
pub use measure::{Layer, MOST_RUNS, layers};
use monitor::Monitor;
pub use plot::PLOT;
pub use statistics::{Latency, Parts, Summary};

use super::jetson::Board;
use crate::{ContextOptions, Engine, Input, Result};

/// How to time an engine. Timing goes on until both `runs` and `duration` are reached.
#[derive(Debug, Clone)]
pub struct Options {
    /// The least number of runs to time. The default is 10.
    pub runs: usize,
    /// The least time to go on for. The default is 3 s.
    pub duration: Duration,
    /// How long to run untimed first. The default is 200 ms, and with 0 the very first run is timed.
    pub warm_up: Duration,
    /// Whether to replay a CUDA graph, which is the default, or to launch each kernel by itself.
    pub cuda_graph: bool,
    /// The engine's optimisation profile to run in.
    pub profile: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            runs: 10,
            duration: Duration::from_secs(3),
            warm_up: Duration::from_millis(200),
            cuda_graph: true,
            profile: 0,
        }
    }
}

/// What [`measure`] found.
#[derive(Debug)]
pub struct Benchmark {
    /// How long the runs took.
    pub latency: Latency,
    /// Whether that jumped, and why.
    pub diagnosis: Diagnosis,
    /// On a Jetson, the board's state just after the runs.
    pub jetson: Option<Board>,
    evidence: Evidence,
}

/// Runs an engine again and again on the same inputs, and times each run.
///
/// If latency jumps or another process has the GPU open, it then watches the GPU at rest for three
/// more seconds. It makes a context of its own and drops it, since TensorRT 8 may allow only one.
pub fn measure(engine: &Engine, inputs: &[(&str, Input)], options: &Options) -> Result<Benchmark> {
    let evidence = gather(engine, inputs, options)?;
    // The board is read first, before it cools.
    let jetson = Board::here();
    let latency = Latency::of(&evidence);
    Ok(Benchmark { latency, diagnosis: diagnosis::diagnose(&evidence), jetson, evidence })
}

fn gather(engine: &Engine, inputs: &[(&str, Input)], options: &Options) -> Result<Evidence> {
    let timed = ContextOptions::new().profile(options.profile).timing(true);
    let mut context =
        engine.context_with(&if options.cuda_graph { timed } else { timed.graphs(0) })?;
    let monitor = Monitor::new(engine.device());
    measure::warm_up(&mut context, inputs, options.warm_up)?;

    let start = Instant::now();
    let (runs, readings) =
        monitor.during(start, || measure::runs(&mut context, inputs, start, options));
    let runs = runs?;
    let is_shared = readings.iter().any(|reading| reading.others > Some(0));
    let idle_load = if Jumps::of(&runs).matter() || is_shared { monitor.idle_load() } else { None };
    Ok(Evidence { runs, readings, idle_load, graph: context.is_replaying() })
}

impl Benchmark {
    /// Draws the latency and the GPU's clock over time, as the text of an SVG file.
    pub fn plot(&self) -> String {
        plot::draw(&self.evidence.runs, &self.evidence.readings)
    }
}
