//! The shortest way to run a model, and the one place that chooses between the GPU and the CPU.

#[cfg(feature = "cpu")]
mod cpu;
mod foreign;
mod options;
mod outputs;

use std::{fmt, path::Path};

pub use options::{Backend, ModelFile, SessionOptions};
pub use outputs::SessionOutputs;

use crate::{
    Context, DataType, Engine, Error, Input, OwnedInput, Result, TensorInfo,
    context::{arguments::in_order, state},
    half::{bf16, f16},
    tensor,
};

/// An ONNX model or a plan that is ready to run, on a GPU or, with the `cpu` feature, on the CPU.
///
/// The same calls work on both backends, so a program can be tested on a machine with no GPU.
///
/// ```no_run
/// use trt::{Session, ndarray::{Array4, Ix3}};
///
/// let mut session = Session::open("yolov5n.onnx")?;
/// let image = Array4::<f32>::zeros((1, 3, 640, 640));
/// let outputs = session.run([("images", &image)])?;
/// let rows = outputs.get::<f32, Ix3>("output0")?;
/// println!("{} candidate boxes", rows.dim().1);
/// # Ok::<(), trt::Error>(())
/// ```
///
/// For what only a GPU offers, such as tensors in device memory, a context with options of its own
/// or a [`Pool`](crate::Pool), take the session's [`engine`](Self::engine).
pub struct Session {
    runner: Runner,
    fallback_reason: Option<Error>,
}

enum Runner {
    Gpu {
        engine: Engine,
        /// It is made at the first run, since a caller may want only the engine.
        context: Option<Box<Context>>,
        known: foreign::KnownShapes,
    },
    #[cfg(feature = "cpu")]
    Cpu(cpu::Cpu),
}

impl Session {
    /// Opens an ONNX model or a plan with the default [`SessionOptions`].
    ///
    /// An ONNX model's plan is built once, and afterwards comes from the cache.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        SessionOptions::new().open(path)
    }

    /// The inputs that [`Self::run`] needs.
    pub fn inputs(&self) -> &[TensorInfo] {
        match &self.runner {
            Runner::Gpu { engine, .. } => engine.inputs(),
            #[cfg(feature = "cpu")]
            Runner::Cpu(cpu) => &cpu.network.inputs,
        }
    }

    /// The outputs that [`Self::run`] gives.
    pub fn outputs(&self) -> &[TensorInfo] {
        match &self.runner {
            Runner::Gpu { engine, .. } => engine.outputs(),
            #[cfg(feature = "cpu")]
            Runner::Cpu(cpu) => &cpu.network.outputs,
        }
    }

    /// The engine, or `None` if the session runs on the CPU.
    pub fn engine(&self) -> Option<&Engine> {
        match &self.runner {
            Runner::Gpu { engine, .. } => Some(engine),
            #[cfg(feature = "cpu")]
            Runner::Cpu(_) => None,
        }
    }

    /// Why [`Backend::Auto`] chose the CPU, if it did.
    pub fn fallback_reason(&self) -> Option<&Error> {
        self.fallback_reason.as_ref()
    }

    /// Moves [`Self::fallback_reason`] out, for a caller that keeps it in an error type of its own.
    pub fn take_fallback_reason(&mut self) -> Option<Error> {
        self.fallback_reason.take()
    }

    /// Another session that shares this one's weights, to run at the same time on another thread.
    ///
    /// ```no_run
    /// # use trt::{Session, ndarray::Array2};
    /// let session = Session::open("model.onnx")?;
    /// let mut shared = session.share();
    /// std::thread::spawn(move || shared.run([("x", &Array2::<f32>::ones((1, 8)))]).map(drop));
    /// # Ok::<(), trt::Error>(())
    /// ```
    pub fn share(&self) -> Self {
        let runner = match &self.runner {
            Runner::Gpu { engine, .. } => Self::from(engine.clone()).runner,
            #[cfg(feature = "cpu")]
            Runner::Cpu(cpu) => Runner::Cpu(cpu.share()),
        };
        Self { runner, fallback_reason: None }
    }

    /// Gives later runs on the CPU this many threads of their own, or with `None` every core.
    ///
    /// Sessions that run side by side get more done with a share of the cores each. It changes
    /// nothing on a GPU.
    #[cfg(feature = "cpu")]
    pub fn set_cpu_threads(&mut self, threads: Option<usize>) {
        if let Runner::Cpu(cpu) = &mut self.runner {
            cpu.threads = threads;
        }
    }

    /// Runs the model on named inputs. The outputs borrow the session until the next run.
    ///
    /// An input has the type that [`Self::inputs`] gives, with two exceptions, because a model's
    /// types can differ from one backend to the next. An `f32` array may stand for `f16` or `bf16`,
    /// and `i32` and `i64` may stand for each other as long as the values fit.
    pub fn run<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input<'a>>)>,
    ) -> Result<SessionOutputs<'_>> {
        let expected = self.inputs();
        let inputs =
            in_order(expected, inputs, |index, input| check_type(&expected[index], input))?;
        match &mut self.runner {
            Runner::Gpu { engine, context, .. } => {
                let given = engine.inputs().iter().zip(&inputs);
                let given = given.filter_map(|(info, input)| Some((info, input.as_ref()?)));
                let converted = given.clone().map(|(info, input)| for_engine(info, input));
                let converted = converted.collect::<Result<Vec<_>>>()?;
                let named = given.zip(&converted).map(|((info, input), converted)| {
                    (&info.name, converted.as_ref().map_or(input.reborrow(), OwnedInput::as_input))
                });
                let outputs = started(engine, context)?.run(named)?;
                Ok(SessionOutputs::on_gpu(engine.outputs(), outputs))
            }
            #[cfg(feature = "cpu")]
            Runner::Cpu(cpu) => cpu.run(&inputs),
        }
    }

    /// Makes `output` the value of `input` in the next run, starting from `initial`; see
    /// [`Context::carry`]. On a GPU it never passes through the host.
    pub fn carry<'a>(
        &mut self,
        output: &str,
        input: &str,
        initial: impl Into<Input<'a>>,
    ) -> Result<()> {
        let initial = initial.into();
        let info = &self.inputs()[tensor::find(self.inputs(), "input", input)?].clone();
        check_type(info, &initial)?;
        match &mut self.runner {
            Runner::Gpu { engine, context, .. } => {
                let converted = for_engine(info, &initial)?;
                let initial = converted.as_ref().map_or(initial.reborrow(), OwnedInput::as_input);
                started(engine, context)?.carry(output, input, initial)
            }
            #[cfg(feature = "cpu")]
            Runner::Cpu(cpu) => cpu.carry(output, input, &initial),
        }
    }

    /// The value that a [carried](Self::carry) input has now. The CPU holds every float as `f32`,
    /// and `i64` and `bool` as `i32`.
    pub fn state(&self, input: &str) -> Result<Input<'_>> {
        match &self.runner {
            Runner::Gpu { context, .. } => {
                context.as_ref().ok_or_else(|| state::is_not_carried(input))?.state(input)
            }
            #[cfg(feature = "cpu")]
            Runner::Cpu(cpu) => cpu.state(input),
        }
    }

    /// After a run, whether an output's shape may depend on the data. The CPU takes NMS for that.
    pub(crate) fn has_data_shapes(&self) -> bool {
        match &self.runner {
            Runner::Gpu { context, .. } => context.as_ref().is_some_and(|it| it.has_data_shapes()),
            #[cfg(feature = "cpu")]
            Runner::Cpu(cpu) => cpu.network.has_nms,
        }
    }

    /// On a GPU, the place of its context, which is empty until the first run.
    pub(crate) fn context(&mut self) -> Option<&mut Option<Box<Context>>> {
        match &mut self.runner {
            Runner::Gpu { context, .. } => Some(context),
            #[cfg(feature = "cpu")]
            Runner::Cpu(_) => None,
        }
    }
}

impl From<Engine> for Session {
    fn from(engine: Engine) -> Self {
        let runner = Runner::Gpu { engine, context: None, known: Default::default() };
        Self { runner, fallback_reason: None }
    }
}

/// A session's context, which is made on first use.
fn started<'a>(engine: &Engine, context: &'a mut Option<Box<Context>>) -> Result<&'a mut Context> {
    Ok(match context {
        Some(context) => context,
        None => context.insert(engine.context()?.into()),
    })
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("device", &self.engine().map(Engine::device))
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish()
    }
}

/// Refuses an input unless it has the type of `info`, or one that may stand for it.
pub(crate) fn check_type(info: &TensorInfo, input: &Input) -> Result<()> {
    use DataType::{Bf16, F16, F32, I32, I64, Unknown};
    match (input.data_type(), info.data_type) {
        // A model's `f64` is unknown to trt, and both backends compute it as `f32`.
        (F32, F16 | Bf16 | Unknown) | (I32, I64) | (I64, I32) => Ok(()),
        (given, _) => info.expect_type(given),
    }
}

/// A copy of `input` in the engine's type, or `None` if it needs none.
fn for_engine(info: &TensorInfo, input: &Input) -> Result<Option<OwnedInput>> {
    Ok(Some(match info.data_type {
        same if same == input.data_type() => return Ok(None),
        DataType::F16 => input.converted::<f16>(&info.name)?.into(),
        DataType::Bf16 => input.converted::<bf16>(&info.name)?.into(),
        DataType::I32 => input.converted::<i32>(&info.name)?.into(),
        DataType::I64 => input.converted::<i64>(&info.name)?.into(),
        _ => return Ok(None),
    }))
}
