//! Timing an engine.

use std::time::{Duration, Instant};

use serde::Serialize;
use trt::{Context, Outputs, Result};

use super::statistics::median;
use crate::commands::array::Array;

/// Every run is kept, so their number is bounded.
pub const MOST_RUNS: usize = 10_000_000;

/// One inference: when it began, in seconds, and what it took, in milliseconds.
#[derive(Debug, Clone, Copy, Default)]
pub struct Run {
    pub at: f64,
    pub total: f64,
    pub upload: f64,
    pub enqueue: f64,
    pub compute: f64,
    pub download: f64,
}

pub type Part = fn(&Run) -> f64;

pub const PARTS: [(&str, Part); 5] = [
    ("total", |run| run.total),
    ("upload", |run| run.upload),
    ("enqueue", |run| run.enqueue),
    ("compute", |run| run.compute),
    ("download", |run| run.download),
];

impl Run {
    pub fn end(&self) -> f64 {
        self.at + self.total / 1e3
    }

    /// What the GPU's own clock saw of it.
    pub fn on_gpu(&self) -> f64 {
        self.upload + self.compute + self.download
    }
}

/// Timing goes on until both are reached.
#[derive(Clone, Copy)]
pub struct Length {
    pub runs: usize,
    pub time: Duration,
}

#[derive(Serialize)]
pub struct Layer {
    pub name: String,
    pub ms: f64,
    pub share: f64,
}

fn ms(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// The outputs, and the time that they took.
fn once<'a>(context: &'a mut Context, inputs: &[Array]) -> Result<(Outputs<'a>, Duration)> {
    let inputs = inputs.iter().map(Array::as_input).collect::<Result<Vec<_>>>()?;
    let start = Instant::now();
    Ok((context.run(inputs)?, start.elapsed()))
}

pub fn warm_up(context: &mut Context, inputs: &[Array], time: Duration) -> Result<()> {
    if time.is_zero() {
        return Ok(());
    }
    // These may compile kernels and capture the graph, which does nothing to raise the clocks.
    (0..3).try_for_each(|_| once(context, inputs).map(drop))?;
    let start = Instant::now();
    while start.elapsed() < time {
        once(context, inputs)?;
    }
    Ok(())
}

pub fn runs(
    context: &mut Context,
    inputs: &[Array],
    start: Instant,
    length: Length,
) -> Result<Vec<Run>> {
    let mut runs = Vec::new();
    while runs.len() < length.runs || start.elapsed() < length.time {
        if runs.len() == MOST_RUNS {
            tracing::warn!("stopping early, after {MOST_RUNS} runs");
            break;
        }
        let at = start.elapsed().as_secs_f64();
        let (outputs, total) = once(context, inputs)?;
        let parts = outputs.timing().map(|t| [t.upload, t.enqueue, t.compute, t.download]);
        let [upload, enqueue, compute, download] = parts.unwrap_or_default().map(ms);
        runs.push(Run { at, total: ms(total), upload, enqueue, compute, download });
    }
    Ok(runs)
}

/// Each layer's median over a few runs, slowest first.
pub fn layers(context: &mut Context, inputs: &[Array]) -> Result<Vec<Layer>> {
    once(context, inputs)?;
    let (start, mut passes) = (Instant::now(), Vec::<Vec<_>>::new());
    while passes.len() < 21 && (passes.is_empty() || start.elapsed() < Duration::from_secs(1)) {
        passes.push(once(context, inputs)?.0.layer_times());
    }
    let time = |index: usize| {
        median(passes.iter().filter_map(|pass| pass.get(index)).map(|layer| ms(layer.time)))
    };
    let times: Vec<_> = (0..passes[0].len()).map(time).collect();
    let sum = times.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    let named = passes.swap_remove(0).into_iter().zip(times);
    let mut layers: Vec<_> =
        named.map(|(layer, ms)| Layer { name: layer.name, ms, share: ms / sum }).collect();
    layers.sort_by(|a, b| b.ms.total_cmp(&a.ms));
    Ok(layers)
}
