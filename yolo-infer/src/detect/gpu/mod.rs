//! The GPU backend. It uploads the frames, and then replays one CUDA graph that holds the letterbox
//! kernel, the engine, and the kernels for decoding and NMS.

mod host;
mod mirrored;
mod planes;
mod selection;
mod stages;
#[cfg(test)]
mod task_tests;
#[cfg(test)]
mod tests;

use std::sync::Mutex;

use host::Downloads;
use stages::Stages;
use trt::{BoundContext, Context, DeviceTensor, Engine, cuda::Graph};

use super::{Filter, decode::Decoder, extras::Kept, letterbox::Letterbox};
use crate::{
    Frame, Result,
    model::{Model, ModelSpec, Trial},
};

/// A model that is ready to detect on a GPU.
pub(crate) struct Gpu {
    graph: Graph,
    stages: Stages,
    outputs: Outputs,
    pub spec: ModelSpec,
    pub engine: Engine,
    pub batch: usize,
}

/// How the engine's outputs become boxes.
enum Outputs {
    /// Kernels that follow the engine in the graph decode them.
    Kernels,
    /// The host downloads and decodes them after the graph.
    Downloaded,
    /// The graph only letterboxes. The host then runs the engine, and decodes its output.
    Unbound(Box<Unbound>),
}

/// An engine that cannot be part of a graph, because the size of its output depends on the picture.
struct Unbound {
    /// The mutex is never locked. It only makes a [`Detector`](crate::Detector) `Sync`.
    context: Mutex<Context>,
    input: DeviceTensor,
    values: [Vec<f32>; 1],
}

/// An execution context with its tensors, before the graph is built around it.
enum Binding {
    Bound { context: Box<BoundContext>, input: DeviceTensor, outputs: Vec<DeviceTensor> },
    Unbound(Box<Unbound>),
}

impl Unbound {
    /// Runs the engine on `self.input`, and gives the values of its one output.
    fn run(&mut self) -> Result<&[Vec<f32>]> {
        let context = self.context.get_mut().expect("it is never locked");
        let engine = context.engine().clone();
        let outputs = context.run([(&engine.inputs()[0].name, &self.input)])?;
        let output = &engine.outputs()[0];
        host::to_floats(output.data_type, outputs.bytes(&output.name)?, &mut self.values[0]);
        Ok(&self.values)
    }
}

impl Binding {
    fn new(engine: &Engine, shape: [usize; 4], has_shared_list: bool) -> Result<Self> {
        let info = &engine.inputs()[0];
        let input = DeviceTensor::zeros(engine.device(), info.data_type, &shape)?;
        if has_shared_list {
            let unbound = Unbound { context: engine.context()?.into(), input, values: [vec![]] };
            return Ok(Self::Unbound(Box::new(unbound)));
        }
        let context = Box::new(engine.context()?.bind([(&info.name, &input)])?);
        let outputs = engine.outputs().iter().map(|output| context.output(&output.name));
        Ok(Self::Bound { outputs: outputs.collect::<trt::Result<_>>()?, context, input })
    }

    /// Runs the engine once with `image` as the first image of its batch.
    fn try_on(&mut self, image: &[f32], batch: usize) -> Result<Trial> {
        match self {
            Self::Bound { context, input, outputs } => {
                host::write_first(input, image)?;
                context.run()?;
                let values = outputs.iter().map(|output| host::read_first(output, batch));
                let shapes = outputs.iter().map(|output| output.shape().to_vec()).collect();
                Ok(Trial { shapes, values: values.collect::<Result<_>>()? })
            }
            Self::Unbound(unbound) => {
                host::write_first(&unbound.input, image)?;
                Ok(Trial { shapes: Vec::new(), values: unbound.run()?.to_vec() })
            }
        }
    }
}

impl Gpu {
    /// Tries the engine to learn its layout, and builds the graph for that layout.
    pub(crate) fn new(engine: Engine, model: &Model) -> Result<Self> {
        let mut binding = Binding::new(&engine, model.tensor_shape(), model.has_shared_list())?;
        let trial = binding.try_on(&model.trial_image(), model.batch)?;
        Self::around(binding, engine, model.batch, model.recognise(&trial)?)
    }

    /// Another backend on the same engine, with a context, a stream and buffers of its own.
    pub(crate) fn try_clone(&self) -> Result<Self> {
        let shape = self.spec.input_format.shape(self.batch);
        let binding =
            Binding::new(&self.engine, shape, matches!(self.outputs, Outputs::Unbound(_)))?;
        let mut clone = Self::around(binding, self.engine.clone(), self.batch, self.spec.clone())?;
        clone.stages.uploading = self.stages.uploading.clone();
        Ok(clone)
    }

    /// Builds the graph around a context.
    fn around(binding: Binding, engine: Engine, batch: usize, spec: ModelSpec) -> Result<Self> {
        let device = engine.device();
        let mut stages = Stages::new(device, spec.input_format, batch, planes::should_map(device))?;
        let graph = Graph::builder(device);
        let (graph, outputs) = match binding {
            Binding::Unbound(unbound) => {
                (stages.add_letterbox(graph, &unbound.input)?, Outputs::Unbound(unbound))
            }
            Binding::Bound { context, input, outputs } => {
                let graph = stages.add_letterbox(graph, &input)?.engine(*context);
                match &spec.decoder {
                    Decoder::Grid(grid) => {
                        (stages.add_selection(graph, grid, &outputs)?, Outputs::Kernels)
                    }
                    Decoder::Records(_) | Decoder::Classes(_) => {
                        stages.downloads = Some(Downloads::new(outputs)?);
                        (graph, Outputs::Downloaded)
                    }
                }
            }
        };
        Ok(Self { graph: graph.build()?, stages, outputs, spec, engine, batch })
    }

    /// Calls `found` with the index and the boxes of each frame in turn. There must be no more frames
    /// than [`Self::batch`], and each letterbox must be fitted to its frame.
    pub(crate) fn detect(
        &mut self,
        frames: &[Frame],
        letterboxes: &[Letterbox],
        filter: &Filter,
        mut found: impl FnMut(usize, &ModelSpec, Kept) -> Result<()>,
    ) -> Result<()> {
        self.stages.run(&self.graph, frames, letterboxes, filter)?;
        let mut images = 0..frames.len();
        let outputs = match &mut self.outputs {
            Outputs::Kernels => {
                return images
                    .try_for_each(|image| found(image, &self.spec, self.stages.kept(image)));
            }
            Outputs::Downloaded => self.stages.downloads.as_mut().expect("it was set").values(),
            Outputs::Unbound(unbound) => unbound.run()?,
        };
        images.try_for_each(|image| {
            let candidates = &self.spec.decoder.select(outputs, image, filter)?;
            found(image, &self.spec, Kept { candidates, words: &[] })
        })
    }
}
