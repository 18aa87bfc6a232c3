//! Each layer's share of many runs, as trtexec's profile gives it.

use std::{fmt, time::Instant};

use super::{General, Options, number::Sorted};
use crate::{ContextOptions, Engine, Result, arrays::Array, destination::Kind};

/// How [`destination`](crate::destination) recognises what [`Profile::json`] gave.
pub const PROFILE: Kind = Kind { name: "an export of a profile", start: b"[\n  { \"count\"" };

/// The number of runs at which profiling stops early. Every layer's time in each one is kept.
const MOST_PASSES: usize = 100_000;

/// Where the time of an engine's runs went. It displays as trtexec's `--dumpProfile` does.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Profile {
    /// The number of runs.
    pub runs: usize,
    /// The layers, in the order in which they run.
    pub layers: Vec<ProfiledLayer>,
    /// All the layers together.
    pub total: ProfiledLayer,
}

/// One layer's times, in milliseconds.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ProfiledLayer {
    /// TensorRT's name for it.
    pub name: String,
    /// Its time in all runs together.
    pub sum: f64,
    /// Its mean time in a run.
    pub mean: f64,
    /// Its median time in a run.
    pub median: f64,
}

/// Times each layer, in runs that are made one at a time and without a CUDA graph. Of the options,
/// only `runs`, `duration` and `profile` matter.
///
/// It fails with [`Error::Unsupported`](crate::Error::Unsupported) if this TensorRT cannot time them.
pub fn profile(engine: &Engine, inputs: &[Array], options: &Options) -> Result<Profile> {
    let settings = ContextOptions::new().profile(options.profile).layer_times(true);
    let mut context = engine.context_with(&settings)?;
    let mut pass = || -> Result<_> { Ok(context.run(Array::as_inputs(inputs)?)?.layer_times()) };
    // The first run may compile kernels, so it only gives the names.
    let names: Vec<_> = pass()?.into_iter().map(|layer| layer.name).collect();
    let start = Instant::now();
    let mut passes = Vec::<Vec<f64>>::new();
    while (passes.len() < options.runs.max(1) || start.elapsed() < options.duration)
        && passes.len() < MOST_PASSES
    {
        passes.push(pass()?.iter().map(|layer| layer.time.as_secs_f64() * 1e3).collect());
    }
    let summary = |name, times: Sorted| ProfiledLayer {
        name,
        sum: times.sum(),
        mean: times.mean(),
        median: times.median(),
    };
    let layer = |(index, name)| {
        summary(name, Sorted::of(passes.iter().filter_map(|pass| pass.get(index).copied())))
    };
    Ok(Profile {
        runs: passes.len(),
        layers: names.into_iter().enumerate().map(layer).collect(),
        total: summary("Total".into(), Sorted::of(passes.iter().map(|pass| pass.iter().sum()))),
    })
}

impl Profile {
    fn percent(&self, layer: &ProfiledLayer) -> f64 {
        layer.sum / self.total.sum.max(f64::MIN_POSITIVE) * 100.0
    }

    /// The profile in the form of trtexec's `--exportProfile`.
    pub fn json(&self) -> String {
        let object = |layer: &ProfiledLayer| {
            let name = trt_io::json::to_string(&layer.name);
            let [sum, mean, median, percent] =
                [layer.sum, layer.mean, layer.median, self.percent(layer)].map(General);
            format!(
                ", {{ \"name\" : {name}, \"timeMs\" : {sum}, \"averageMs\" : {mean}, \
                 \"medianMs\" : {median}, \"percentage\" : {percent} }}\n"
            )
        };
        let layers: String = self.layers.iter().map(object).collect();
        format!("[\n  {{ \"count\" : {} }}\n{layers}]\n", self.runs)
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n=== Profile ({} iterations ) ===", self.runs)?;
        writeln!(f, "   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer")?;
        for layer in self.layers.iter().filter(|layer| layer.sum > 0.0).chain([&self.total]) {
            let ProfiledLayer { name, sum, mean, median } = layer;
            let (percent, name) = (self.percent(layer), trt_io::printable(name));
            writeln!(f, "{sum:11.2}{mean:13.4}{median:13.4}{percent:10.1}   {name}")?;
        }
        Ok(())
    }
}
