//! Measures how many runs a second an engine sustains, in the way of NVIDIA's trtexec.
//!
//! One run's transfers overlap the next one's compute, and several contexts may run side by side.
//! The findings display as trtexec's report does, and give its JSON files.
//!
//! ```no_run
//! # #[cfg(feature = "npy")] {
//! use trt::{arrays::raw::RawInputs, diagnosis::bench::throughput::{self, Options}};
//!
//! let engine = trt::Engine::load(&trt::Device::new(0)?, "model.plan")?;
//! let inputs = RawInputs::default().arrays(&engine)?;
//! let mut options = Options::default();
//! options.streams = 2;
//! let trace = throughput::measure(&engine, &inputs, &options)?;
//! println!("{:.0} runs a second", trace.per_second());
//! # }
//! # Ok::<(), trt::Error>(())
//! ```

mod layers;
mod number;
mod profile;
mod report;

use std::{
    panic,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

pub use layers::{LAYER_INFO, layer_lines};
pub use number::General;
pub use profile::{PROFILE, Profile, ProfiledLayer, profile};
pub use report::{Report, TIMES};

use super::MOST_RUNS;
use crate::{
    Context, ContextOptions, Engine, Error, Flavor, Release, Result,
    arrays::Array,
    context::repeat::{Lap, Pace},
    cuda::{Stream, event::Event},
};

/// The most contexts that run side by side. Each has a thread.
pub const MOST_STREAMS: usize = 256;

/// How to load the engine with work. The defaults are those of trtexec 8 and 10.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// The least number of runs to time on each stream. The default is 10.
    pub runs: usize,
    /// The least time to go on for. The default is 3 s.
    pub duration: Duration,
    /// How long to run untimed first. The default is 200 ms.
    pub warm_up: Duration,
    /// How long the host rests after each run. The default is 0.
    pub idle: Duration,
    /// How many contexts run side by side, up to [`MOST_STREAMS`]. The default is 1.
    pub streams: usize,
    /// Whether each run uploads its inputs and downloads its outputs, which is the default.
    pub transfers: bool,
    /// Whether a run is queued before the one before it has ended, which is the default.
    pub overlap: bool,
    /// Whether the host spins while it waits, which gives steadier times. By default it sleeps.
    pub spin: bool,
    /// Whether to replay a CUDA graph. By default each kernel is launched by itself.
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
            idle: Duration::ZERO,
            streams: 1,
            transfers: true,
            overlap: true,
            spin: false,
            cuda_graph: false,
            profile: 0,
        }
    }
}

impl Options {
    /// The defaults of the trtexec that comes with a release of TensorRT. From 11 on it replays a
    /// CUDA graph, spins, and transfers nothing.
    pub fn of(release: Release) -> Self {
        let is_new = release.flavor != Flavor::Rtx && release.major >= 11;
        Self { transfers: !is_new, spin: is_new, cuda_graph: is_new, ..Self::default() }
    }
}

/// A stage of a run, in milliseconds from the start of the warm-up.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Stage {
    /// When it began.
    pub start: f64,
    /// When it ended.
    pub end: f64,
}

impl Stage {
    /// The milliseconds that it took.
    pub fn ms(self) -> f64 {
        self.end - self.start
    }
}

/// One timed run. Without transfers, its upload and its download take no time.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Query {
    /// Launching the engine, by the host's clock.
    pub enqueue: Stage,
    /// Copying the inputs, by the GPU's clock.
    pub upload: Stage,
    /// Running the engine, by the GPU's clock.
    pub compute: Stage,
    /// Copying the outputs, by the GPU's clock.
    pub download: Stage,
}

impl Query {
    /// The milliseconds of its upload, compute and download, without the waits between them.
    pub fn latency(&self) -> f64 {
        self.upload.ms() + self.compute.ms() + self.download.ms()
    }

    /// The milliseconds from the start of its upload to the end of its download.
    pub fn end_to_end(&self) -> f64 {
        self.download.end - self.upload.start
    }
}

/// What [`measure`] found.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Trace {
    /// The timed runs of all streams, in the order in which they began on the GPU.
    pub queries: Vec<Query>,
    /// How many runs the warm-up made.
    pub warm_ups: usize,
    /// The host's time from queueing the first timed run to the end of the last.
    pub wall_time: Duration,
    /// Whether the runs replayed a CUDA graph. Some engines cannot, even if it was asked for.
    pub cuda_graph: bool,
    /// The outputs of one more run, after the timed ones.
    pub outputs: Vec<Array>,
    /// What a run counts for in the report: an implicit batch's size, and otherwise 1.
    batch: usize,
    /// Whether the report has [`Query::end_to_end`], as that of trtexec 8.0 and 8.2 does.
    shows_end_to_end: bool,
    warm_up: Duration,
}

impl Trace {
    /// The runs that ended in each second. As in trtexec, a run counts as one whatever its batch,
    /// unless the engine has an implicit batch.
    pub fn per_second(&self) -> f64 {
        (self.queries.len() * self.batch) as f64 / self.wall_time.as_secs_f64()
    }
}

/// The moment from which both clocks are counted.
struct Origin {
    host: Instant,
    gpu: Event,
}

/// One stream's part of a [`Trace`].
struct Part {
    queries: Vec<Query>,
    warm_ups: usize,
    started: Instant,
    ended: Instant,
}

/// Runs an engine again and again on the same inputs, keeping the GPU as busy as `options` allow.
pub fn measure(engine: &Engine, inputs: &[Array], options: &Options) -> Result<Trace> {
    if !(1..=MOST_STREAMS).contains(&options.streams) {
        let what = format!("timing {} streams", options.streams);
        return Err(Error::unsupported(what, format!("ask for 1 to {MOST_STREAMS}")));
    }
    let settings = ContextOptions::new().profile(options.profile).graphs(options.cuda_graph.into());
    let mut contexts = Vec::new();
    for _ in 0..options.streams {
        let mut context = engine.context_with(&settings)?;
        // The first run may compile kernels, and the second captures the graph.
        (0..2).try_for_each(|_| context.run(Array::as_inputs(inputs)?).map(drop))?;
        contexts.push(context);
    }
    let gpu = Event::timed(engine.device())?;
    Stream::new(engine.device())?.scope(|queue| gpu.record(queue))?;
    let origin = Origin { host: Instant::now(), gpu };

    let failed = AtomicBool::new(false);
    let drive = |context: &mut Context| {
        drive(context, inputs, options, &origin, &failed)
            .inspect_err(|_| failed.store(true, Relaxed))
    };
    let parts = thread::scope(|threads| {
        let drivers: Vec<_> = contexts.iter_mut().map(|it| threads.spawn(|| drive(it))).collect();
        let ended = drivers.into_iter().map(|driver| driver.join());
        ended
            .map(|part| part.unwrap_or_else(|it| panic::resume_unwind(it)))
            .collect::<Result<Vec<_>>>()
    })?;

    let started = parts.iter().map(|part| part.started).min().unwrap_or(origin.host);
    let ended = parts.iter().map(|part| part.ended).max().unwrap_or(started);
    let warm_ups = parts.iter().map(|part| part.warm_ups).sum();
    let mut queries: Vec<_> = parts.into_iter().flat_map(|part| part.queries).collect();
    queries.sort_by(|a, b| a.upload.start.total_cmp(&b.upload.start));

    let last = contexts[0].run(Array::as_inputs(inputs)?)?;
    let outputs = engine.outputs().iter().map(|tensor| Array::of_output(&last, tensor));
    let outputs = outputs.collect::<Result<_>>()?;
    let batched = inputs.first().filter(|_| engine.has_implicit_batch());
    Ok(Trace {
        queries,
        warm_ups,
        wall_time: ended - started,
        cuda_graph: contexts[0].is_replaying(),
        outputs,
        batch: batched.map_or(1, |input| input.shape[0]),
        shows_end_to_end: crate::fit::is_before_8_4(crate::release()?),
        warm_up: options.warm_up,
    })
}

/// Warms one context up, and then times it. It stops early once another stream has `failed`.
fn drive(
    context: &mut Context,
    inputs: &[Array],
    options: &Options,
    origin: &Origin,
    failed: &AtomicBool,
) -> Result<Part> {
    let Options { transfers, overlap, spin, idle, .. } = *options;
    let pace = Pace { transfers, overlap, spin, idle };
    let mut warm_ups = 0;
    let is_cold = |_| origin.host.elapsed() < options.warm_up && !failed.load(Relaxed);
    let unrested = Pace { idle: Duration::ZERO, ..pace };
    context.repeat(inputs, unrested, &origin.gpu, is_cold, |_| warm_ups += 1)?;

    let mut started = None;
    let goes_on = |count| {
        let elapsed = started.get_or_insert_with(Instant::now).elapsed();
        let is_wanted = count < options.runs.max(1) || elapsed < options.duration;
        if is_wanted && count == MOST_RUNS / options.streams {
            tracing::warn!("stopping early, after {count} runs");
            return false;
        }
        is_wanted && !failed.load(Relaxed)
    };
    let mut queries = Vec::new();
    let mut ended = origin.host;
    context.repeat(inputs, pace, &origin.gpu, goes_on, |lap: Lap| {
        let stage = |start: Duration, end: Duration| Stage {
            start: start.as_secs_f64() * 1e3,
            end: end.as_secs_f64() * 1e3,
        };
        let [upload, compute, download] =
            [0, 2, 4].map(|at| stage(lap.marks[at], lap.marks[at + 1]));
        let enqueue = stage(lap.enqueue[0] - origin.host, lap.enqueue[1] - origin.host);
        queries.push(Query { enqueue, upload, compute, download });
        ended = lap.ended;
    })?;
    Ok(Part { queries, warm_ups, started: started.unwrap_or(ended), ended })
}
