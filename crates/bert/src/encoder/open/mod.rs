//! From [`ModelOptions`] to an [`Encoder`]: finding the files, and choosing the shapes to run.

use std::path::Path;

use trt::{Backend, Builder, Device, Engine, Flavor, ModelFile, Onnx, SessionOptions, ShapeRange};

use super::{
    Encoder, Gpu, Head, Runner,
    batch::{Arrangement, Buckets},
    signature::{Padding, Signature},
};
use crate::{
    Error, ModelOptions, Result, Task,
    checkpoint::{Checkpoint, Inputs},
    files::Origin,
    tasks::{embed::Settings, labels::Labels},
};

/// The sequence length that SQuAD models are trained on.
const SQUAD_LENGTH: usize = 384;
/// BERT's longest sequence, which is assumed for a model that does not tell its own.
const BERT_LENGTH: usize = 512;
/// The longest sequence that a model's files may ask for.
const LONGEST: usize = 1 << 17;
/// The most sequences in a batch on the CPU, where larger batches only take more memory.
const CPU_BATCH: usize = 8;
/// The longest row that is packed. Attention's cost grows with the row, however short its texts.
const LONGEST_PACKED: usize = 512;

/// What a model's files say about its task.
pub struct Setup {
    pub task: Task,
    pub settings: Settings,
    /// Empty for answers and vectors.
    pub labels: Labels,
}

impl Encoder {
    /// Opens a model for whichever of the `wanted` tasks is its own.
    ///
    /// Everything that can be checked quickly is checked before the weights are downloaded, and
    /// before a plan is built.
    pub(crate) fn open(options: &ModelOptions, wanted: &[Task]) -> Result<(Self, Setup)> {
        Self::open_if(options, wanted, || runs_on_rtx(options.backend))
    }

    /// Opens a model, and packs a checkpoint's sequences if that is possible and `is_worth_packing`.
    fn open_if(
        options: &ModelOptions,
        wanted: &[Task],
        is_worth_packing: impl Fn() -> bool,
    ) -> Result<(Self, Setup)> {
        if options.batch == 0 {
            return Err(Error::options("`ModelOptions::batch` is 0", "give 1 or more"));
        }
        let own = options.weights.as_deref().map(read_weights).transpose()?;
        let sessions = session_options(options, matches!(own, Some(ModelFile::Plan(_))))?;
        let origin = Origin::find(options, if let [only] = wanted { Some(*only) } else { None })?;
        let task = origin.task(wanted)?;
        let (path, own) = match origin.export()? {
            Some((path, onnx)) => (Some(path), Some(ModelFile::Onnx(onnx.into()))),
            None => (options.weights.clone(), own),
        };
        let position = origin.outline.padding_position();
        let longest = options.max_length.or(origin.positions()).unwrap_or(LONGEST);
        let packs = own.is_none() && longest <= LONGEST_PACKED && is_worth_packing();
        let rows = if packs { options.batch.div_ceil(2) } else { options.batch };
        let (weights, mut tokenizer) = match own {
            Some(weights) => (weights, origin.tokenizer(options)?),
            None => {
                let checkpoint = Checkpoint::read(&origin)?;
                let tokenizer = origin.tokenizer(options)?;
                let inputs = match position {
                    _ if packs => Inputs::Packed,
                    Some(_) => Inputs::Numbered,
                    None => Inputs::Padded,
                };
                (ModelFile::Onnx(checkpoint.to_onnx(task, inputs)?.into()), tokenizer)
            }
        };
        if let Some((asked, most)) = options.max_length.zip(origin.positions())
            && asked > most
        {
            let cause = format!(
                "`ModelOptions::max_length` is {asked}, but the model has {most} positions"
            );
            return Err(Error::options(cause, "give a smaller one"));
        }

        let (session, length, setup) = match &weights {
            ModelFile::Plan(plan) => {
                let session = sessions.open_plan(plan)?;
                let signature = Signature::of(session.inputs(), session.outputs(), task)?;
                let (length, setup) = length_and_setup(options, &origin, &signature, task)?;
                (session, length, setup)
            }
            ModelFile::Onnx(onnx) => {
                let signature = Signature::of(onnx.inputs(), onnx.outputs(), task)?;
                if let Some(path) = &path
                    && let Some(held) = trt_onnx::table_rows(onnx.as_bytes(), signature.ids())
                {
                    origin.outline.check_weights(path, held, &tokenizer)?;
                }
                let (length, setup) = length_and_setup(options, &origin, &signature, task)?;
                let fixed = fixed_shapes(packs, rows, length);
                let session = sessions.open_onnx_with(onnx, |builder| {
                    let builder = builder.fp16(!options.fp32);
                    Ok::<_, Error>((with_profiles(builder, onnx, (rows, length), &fixed), None))
                })?;
                (session, length, setup)
            }
        };
        if setup.settings.lower_case {
            tokenizer.lower_case()?;
        }

        // An engine's types can differ from its ONNX model's: TensorRT 8 has no i64.
        let signature = Signature::of(session.inputs(), session.outputs(), task)?;
        let (buckets, runner) = match session.engine() {
            Some(engine) => {
                let (profile, mut buckets) = best_profile(engine, rows, length)?;
                if packs {
                    buckets.arrangement = Arrangement::Packed(options.batch);
                }
                let fixed = fixed_shapes(packs, rows, length);
                let gpu = Gpu::new(engine.clone(), profile, buckets.all().len(), &fixed)?;
                (buckets, Runner::Gpu(gpu))
            }
            None => {
                let shapes = shapes_of(session.inputs(), options.batch, length);
                let rows = options.batch.min(CPU_BATCH);
                (buckets(&shapes, rows, length, Arrangement::Tight), Runner::Cpu(session.into()))
            }
        };
        let max_length = length.min(buckets.most.1);
        let max_batch = match buckets.arrangement {
            Arrangement::Packed(_) => options.batch,
            _ => buckets.most.0,
        };
        let padding = Padding { token: tokenizer.padding, position };
        Ok((Self { tokenizer, buckets, max_length, max_batch, signature, padding, runner }, setup))
    }
}

/// Whether the model is going to run on TensorRT-RTX.
///
/// That release compiles much faster kernels for a fixed shape, and builds a profile in a second
/// with no second copy of the weights. Other releases time their kernels anew for each profile.
fn runs_on_rtx(backend: Backend) -> bool {
    let has_gpu = match backend {
        Backend::Gpu(_) => true,
        Backend::Auto => Device::new(0).is_ok(),
        _ => false,
    };
    has_gpu && trt::release().is_ok_and(|release| release.flavor == Flavor::Rtx)
}

/// The shapes that get a profile of their own: one full row, and a full batch.
fn fixed_shapes(packs: bool, rows: usize, length: usize) -> Vec<(usize, usize)> {
    let mut shapes = if packs { vec![(1, length), (rows, length)] } else { Vec::new() };
    shapes.dedup();
    shapes
}

/// Reads the user's own ONNX model or plan.
fn read_weights(path: &Path) -> Result<ModelFile> {
    let is_safetensors = path.is_file() && path.extension().is_some_and(|end| end == "safetensors");
    ModelFile::read(path).map_err(|error| {
        if !is_safetensors {
            return error.into();
        }
        let cause = format!("{} is part of a checkpoint", path.display());
        Error::options(cause, "pass its folder as `ModelOptions::model`")
    })
}

/// Checks that the backend can be used, and loads the plugins.
fn session_options(options: &ModelOptions, is_plan: bool) -> Result<SessionOptions> {
    let needs_gpu = is_plan || !options.plugins.is_empty();
    let backend = match options.backend {
        Backend::Cpu if needs_gpu => {
            let help = "leave out `Backend::Cpu`, or use the ONNX model with no plugin";
            return Err(Error::options("a plan or a plugin cannot run on the CPU", help));
        }
        Backend::Auto if needs_gpu => Backend::Gpu(0),
        backend => backend,
    };
    let sessions = SessionOptions::new().backend(backend).load_options(options.load.clone());
    sessions.check_backend()?;
    options.plugins.load()?;
    Ok(sessions)
}

/// The longest sequence to run, and the task's settings. With no `task`, the outputs decide it.
fn length_and_setup(
    options: &ModelOptions,
    origin: &Origin,
    signature: &Signature,
    task: Option<Task>,
) -> Result<(usize, Setup)> {
    let Signature { head, width, .. } = *signature;
    let task = task.unwrap_or(if head == Head::Span { Task::Answer } else { Task::Embed });
    let (settings, labels) = match task {
        Task::Answer => {
            (Settings { length: Some(SQUAD_LENGTH), ..Settings::default() }, Labels::default())
        }
        Task::Embed => (Settings::read(origin, head, width)?, Labels::default()),
        _ => (Settings::of_labeller(origin)?, Labels::read(origin, task, width)?),
    };
    let usual = settings.length.into_iter().chain(origin.positions()).min();
    let length = options.max_length.or(usual).unwrap_or(BERT_LENGTH);
    if !(1..=LONGEST).contains(&length) {
        let cause = format!("{} has sequences of {length} tokens", origin.root);
        return Err(Error::options(cause, "give a `ModelOptions::max_length` from 8 to 8192"));
    }
    Ok((length, Setup { task, settings, labels }))
}

/// Gives a plan a first profile that takes up to `rows` x `length` tokens, and then one for each
/// shape in `fixed`.
fn with_profiles(
    builder: Builder,
    onnx: &Onnx,
    (rows, length): (usize, usize),
    fixed: &[(usize, usize)],
) -> Builder {
    let with_shapes = |builder: Builder, shapes: ShapeRange| {
        onnx.inputs().iter().fold(builder, |it, input| it.shape(&input.name, shapes.clone()))
    };
    let mut builder = with_shapes(builder, shapes_of(onnx.inputs(), rows, length));
    for &(rows, length) in fixed {
        builder = with_shapes(builder.next_profile(), ShapeRange::fixed(&[rows, length]));
    }
    builder
}

/// The range of shapes that all the inputs share. An axis that any one of them fixes is fixed.
fn shapes_of(inputs: &[trt::TensorInfo], rows: usize, length: usize) -> ShapeRange {
    let shape = |if_dynamic: [usize; 2]| {
        let fixed = |axis: usize| inputs.iter().find_map(|input| input.shape[axis]);
        [0, 1].map(|axis| fixed(axis).unwrap_or(if_dynamic[axis]))
    };
    ShapeRange::new(&shape([1, 1]), &shape([rows, length.div_ceil(2)]), &shape([rows, length]))
}

/// The batch shapes whose largest is as near to `rows` x `length` as `shapes` allow.
fn buckets(shapes: &ShapeRange, rows: usize, length: usize, arrangement: Arrangement) -> Buckets {
    let ShapeRange { min, max, .. } = shapes;
    let most = (rows.clamp(min[0], max[0]).max(1), length.clamp(min[1], max[1]).max(1));
    Buckets { least: (min[0].max(1), min[1].max(1)), most, arrangement }
}

/// The optimisation profile that comes nearest to `length`, and then to `rows`, with its shapes.
///
/// An engine from NVIDIA's BERT demo has a profile for each batch size and length. Of profiles that
/// come equally near, it is the first.
fn best_profile(engine: &Engine, rows: usize, length: usize) -> Result<(usize, Buckets)> {
    let with_buckets = |profile| {
        let shapes = engine.profile_range(profile, &engine.inputs()[0].name)?;
        Ok((profile, buckets(shapes, rows, length, Arrangement::ByLength)))
    };
    let all = (0..engine.profile_count()).map(with_buckets).collect::<Result<Vec<_>>>()?;
    let distance = |(_, Buckets { most, .. }): &(_, Buckets)| {
        (most.1 < length, most.1.abs_diff(length), most.0.abs_diff(rows))
    };
    Ok(all.into_iter().min_by_key(distance).expect("an engine has a profile"))
}

#[cfg(test)]
mod tests;
