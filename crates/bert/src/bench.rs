//! Measuring a model's speed.
//!
//! ```no_run
//! use trt_bert::{Answerer, bench, records};
//!
//! let answerer = Answerer::open("distilbert/distilbert-base-cased-distilled-squad")?;
//! let latency = bench::latency(answerer.encoder(), 1, 384)?;
//! println!("one sequence takes {:?}", latency.host_to_host);
//!
//! let questions = records::read("squad.json")?;
//! let throughput = bench::throughput(&answerer, &questions)?;
//! println!("{} questions take {:?}", questions.len(), throughput.total);
//! # Ok::<(), trt_bert::Error>(())
//! ```

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use trt::{
    ContextOptions, DeviceTensor, OwnedInput,
    cuda::{Graph, Stream},
    ndarray::Array2,
};

use crate::{
    Answerer, Encoder, Error, Result,
    encoder::{
        Gpu,
        batch::{Batch, Sequence},
    },
    records::Record,
};

/// The two latencies are measured in alternation, so that a change in the GPU's clock affects both.
const TURNS: usize = 20;
/// How many sequences are run in a turn, as long as that makes three batches.
const SEQUENCES_PER_TURN: usize = 40;
/// How many times a whole set of questions is timed.
const PASSES: usize = 9;

/// How long one batch takes.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Latency {
    /// The median time from tokens on the host to outputs on the host.
    pub host_to_host: Duration,
    /// The median time to replay the engine's CUDA graph with no copies, which is the lower bound.
    /// It is `None` if TensorRT 8 has no context to spare for that.
    pub bare_replay: Option<Duration>,
}

/// How long a set of questions takes. Each time but the first is a median.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Throughput {
    /// The time that [`Encoder::warm_up`] took beforehand.
    pub warm_up: Duration,
    /// The time from text to answers, in which the next two stages overlap.
    pub total: Duration,
    /// The time to tokenise the questions alone.
    pub tokenise: Duration,
    /// The time to run the tokens through the model alone.
    pub model: Duration,
    /// How many tokens the model processes, padding included.
    pub padded_tokens: usize,
    /// How many of those are not padding.
    pub unpadded_tokens: usize,
}

/// Measures the latency of `sequences` sequences of `length` tokens against the bare engine's. They
/// must fit in one batch. It needs a GPU.
pub fn latency(encoder: &Encoder, sequences: usize, length: usize) -> Result<Latency> {
    let gpu = encoder.gpu().ok_or_else(|| {
        let help = "use a machine with a GPU, without `Backend::Cpu`";
        Error::options("there is nothing to measure on the CPU", help)
    })?;

    let batch = one_batch(encoder, sequences, length).ok_or_else(|| {
        Error::options(
            format_args!("{sequences} x {length} tokens are not one batch of this model"),
            "time fewer sequences or shorter ones, or raise `ModelOptions::batch`",
        )
    })?;
    let inputs = encoder.inputs(&batch);
    gpu.warm_up(batch.shape, &inputs)?;
    let graph = bare_graph(gpu, gpu.options(batch.shape), inputs)?;

    let mut stream = Stream::new(gpu.engine.device())?;
    let mut whole = Vec::new();
    let mut bare = Vec::new();
    let runs = (SEQUENCES_PER_TURN / sequences).max(3);
    for _ in 0..TURNS {
        for _ in 0..runs {
            whole.push(time(|| encoder.run_batch(&batch).map(drop))?);
        }
        let Some(graph) = &graph else { continue };
        for _ in 0..runs {
            bare.push(time(|| Ok(stream.scope(|queue| queue.replay(graph))?))?);
        }
    }
    Ok(Latency { host_to_host: median(whole), bare_replay: graph.map(|_| median(bare)) })
}

/// The batch of `sequences` sequences of `length` tokens, if they make exactly one.
fn one_batch(encoder: &Encoder, sequences: usize, length: usize) -> Option<Batch<()>> {
    let length = Some(length).filter(|length| (1..=encoder.max_length()).contains(length))?;
    let mut ids = (0..encoder.tokenizer.size() as u32).cycle();
    let next =
        |_| ((), Sequence { ids: ids.by_ref().take(length).collect(), types: vec![0; length] });
    let mut batches = encoder.buckets.group((0..sequences).map(next));
    batches.next().filter(|batch| batch.members.len() == sequences)
}

/// A CUDA graph that only runs the engine, on inputs that are already on the GPU.
fn bare_graph(
    gpu: &Gpu,
    options: &ContextOptions,
    inputs: Vec<(&str, OwnedInput)>,
) -> Result<Option<Graph>> {
    let device = gpu.engine.device();
    let mut tensors = Vec::new();
    for (name, input) in inputs {
        let tensor = match input.downcast::<Array2<i64>>() {
            Ok(array) => DeviceTensor::from_array(device, &array),
            Err(input) => {
                let array: Array2<i32> = input.downcast().expect("tokens are i64 or i32");
                DeviceTensor::from_array(device, &array)
            }
        };
        tensors.push((name, tensor?));
    }
    match gpu.engine.context_with(options) {
        Err(trt::Error::Unsupported { .. }) => Ok(None),
        context => {
            let bound = context?.bind(tensors.iter().map(|(name, tensor)| (name, tensor)))?;
            Ok(Some(Graph::builder(device).engine(bound).build()?))
        }
    }
}

/// Measures how long it takes to answer all of `records`. It fails if any one has no answer.
pub fn throughput(answerer: &Answerer, records: &[Record]) -> Result<Throughput> {
    let encoder = answerer.encoder();
    let warm_up = time(|| encoder.warm_up())?;
    let answer_all =
        || answerer.answer_records(records)?.into_iter().try_for_each(|found| found.map(drop));
    let totals = (0..PASSES).map(|_| time(answer_all)).collect::<Result<_>>()?;

    let questions: Vec<_> = records.iter().flat_map(Record::question).collect();
    let mut tokenising = Vec::new();
    let mut running = Vec::new();
    let mut windows = Vec::new();
    for _ in 0..PASSES {
        tokenising.push(time(|| {
            let mut refused = HashMap::new();
            let all = answerer.sequences(&questions, &mut refused);
            windows = all.map(|(_, sequence)| ((), sequence)).collect();
            Ok(())
        })?);
        let copy = windows.clone().into_iter();
        running.push(time(|| encoder.run(copy, windows.len(), |(), _| ()).map(drop))?);
    }
    let unpadded_tokens = windows.iter().map(|(_, sequence)| sequence.ids.len()).sum();
    let shapes = encoder.buckets.group(windows.into_iter()).map(|batch| batch.shape);
    Ok(Throughput {
        warm_up,
        total: median(totals),
        tokenise: median(tokenising),
        model: median(running),
        padded_tokens: shapes.map(|(rows, length)| rows * length).sum(),
        unpadded_tokens,
    })
}

fn time(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let started = Instant::now();
    work().map(|()| started.elapsed())
}

fn median(mut times: Vec<Duration>) -> Duration {
    let middle = times.len() / 2;
    *times.select_nth_unstable(middle).1
}
