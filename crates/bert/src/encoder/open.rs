//! From [`ModelOptions`] to an [`Encoder`]: finding the files, and choosing the shapes to run.

use std::path::Path;

use trt::{Backend, Engine, ModelFile, Onnx, Session, SessionOptions, ShapeRange};

use super::{Encoder, Gpu, Head, Runner, batch::Buckets, signature::Signature};
use crate::{
    Error, ModelOptions, Result, Task, checkpoint::Checkpoint, files::Origin,
    tasks::embed::Settings,
};

/// The sequence length that SQuAD models are trained on.
const SQUAD_LENGTH: usize = 384;
/// BERT's longest sequence, which is assumed for a model that does not tell its own.
const BERT_LENGTH: usize = 512;
/// The longest sequence that a model's files may ask for.
const LONGEST: usize = 1 << 17;
/// The most sequences in a batch on the CPU, where larger batches only take more memory.
const CPU_BATCH: usize = 8;

impl Encoder {
    /// Opens a model, and returns it with its settings for sentence vectors.
    ///
    /// With no `task`, the model's outputs decide what it does. Everything that can be checked
    /// quickly is checked before the weights are downloaded, and before a plan is built.
    pub(crate) fn open(options: &ModelOptions, task: Option<Task>) -> Result<(Self, Settings)> {
        if options.batch == 0 {
            return Err(Error::options("`ModelOptions::batch` is 0", "give 1 or more"));
        }
        let own = options.weights.as_deref().map(read_weights).transpose()?;
        let sessions = session_options(options, matches!(own, Some(ModelFile::Plan(_))))?;
        let origin = Origin::find(options, task)?;
        let (weights, mut tokenizer) = match own {
            Some(weights) => (weights, origin.tokenizer(options)?),
            None => {
                let checkpoint = Checkpoint::read(&origin)?;
                let tokenizer = origin.tokenizer(options)?;
                (ModelFile::Onnx(checkpoint.to_onnx(task)?.into()), tokenizer)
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

        let (session, length, settings) = match &weights {
            ModelFile::Plan(plan) => {
                let session = sessions.open_plan(plan)?;
                let signature = Signature::of(session.inputs(), session.outputs(), task)?;
                let (length, settings) = length_and_settings(options, &origin, &signature)?;
                (session, length, settings)
            }
            ModelFile::Onnx(onnx) => {
                let signature = Signature::of(onnx.inputs(), onnx.outputs(), task)?;
                if let Some(path) = &options.weights
                    && let Some(held) = trt_onnx::table_rows(onnx.as_bytes(), signature.ids())
                {
                    origin.outline.check_weights(path, held, &tokenizer)?;
                }
                let (length, settings) = length_and_settings(options, &origin, &signature)?;
                (open_onnx(&sessions, onnx, options, length)?, length, settings)
            }
        };
        if settings.lower_case {
            tokenizer.lower_case()?;
        }

        // An engine's types can differ from its ONNX model's: TensorRT 8 has no i64.
        let signature = Signature::of(session.inputs(), session.outputs(), task)?;
        let (buckets, runner) = match session.engine() {
            Some(engine) => {
                let (profile, buckets) = best_profile(engine, options.batch, length)?;
                (buckets, Runner::Gpu(Gpu::new(engine.clone(), profile, buckets.all().len())?))
            }
            None => {
                let shapes = shapes_of(session.inputs(), options.batch, length);
                let buckets = buckets(&shapes, options.batch.min(CPU_BATCH), length, false);
                (buckets, Runner::Cpu(session.into()))
            }
        };
        let max_length = length.min(buckets.most.1);
        Ok((Self { tokenizer, buckets, max_length, signature, runner }, settings))
    }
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

/// The longest sequence to run, and the settings for sentence vectors. Both depend on the task.
fn length_and_settings(
    options: &ModelOptions,
    origin: &Origin,
    signature: &Signature,
) -> Result<(usize, Settings)> {
    let settings = match signature.head {
        Head::Span => Settings { length: Some(SQUAD_LENGTH), ..Settings::default() },
        head => Settings::read(origin, head, signature.width)?,
    };
    let usual = settings.length.into_iter().chain(origin.positions()).min();
    let length = options.max_length.or(usual).unwrap_or(BERT_LENGTH);
    if !(1..=LONGEST).contains(&length) {
        let cause = format!("{} has sequences of {length} tokens", origin.root);
        return Err(Error::options(cause, "give a `ModelOptions::max_length` from 8 to 8192"));
    }
    Ok((length, settings))
}

/// Opens an ONNX model. On a GPU, its plan takes batches of up to `length` tokens.
fn open_onnx(
    sessions: &SessionOptions,
    onnx: &Onnx,
    options: &ModelOptions,
    length: usize,
) -> Result<Session> {
    sessions.open_onnx_with(onnx, |builder| {
        let shapes = shapes_of(onnx.inputs(), options.batch, length);
        let mut builder = builder.fp16(!options.fp32);
        for input in onnx.inputs() {
            builder = builder.shape(&input.name, shapes.clone());
        }
        Ok((builder, None))
    })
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
fn buckets(shapes: &ShapeRange, rows: usize, length: usize, few: bool) -> Buckets {
    let ShapeRange { min, max, .. } = shapes;
    let most = (rows.clamp(min[0], max[0]).max(1), length.clamp(min[1], max[1]).max(1));
    Buckets { least: (min[0].max(1), min[1].max(1)), most, few }
}

/// The optimisation profile that comes nearest to `length`, and then to `rows`, with its shapes.
///
/// An engine from NVIDIA's BERT demo has a profile for each batch size and length.
fn best_profile(engine: &Engine, rows: usize, length: usize) -> Result<(usize, Buckets)> {
    let with_buckets = |profile| {
        let shapes = engine.profile_range(profile, &engine.inputs()[0].name)?;
        Ok((profile, buckets(shapes, rows, length, true)))
    };
    let all = (0..engine.profile_count()).map(with_buckets).collect::<Result<Vec<_>>>()?;
    let distance = |(_, Buckets { most, .. }): &(_, Buckets)| {
        (most.1 < length, most.1.abs_diff(length), most.0.abs_diff(rows))
    };
    Ok(all.into_iter().min_by_key(distance).expect("an engine has a profile"))
}
