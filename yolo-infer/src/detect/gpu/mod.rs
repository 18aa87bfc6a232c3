//! The GPU backend: upload the frames, then replay one graph of kernels around the engine.

mod planes;
mod stages;
#[cfg(test)]
mod tests;

use bytemuck::pod_read_unaligned;
use stages::Stages;
use trt::{
    BoundContext, DataType, DeviceTensor, Engine,
    cuda::{Graph, PinnedBuffer, Stream},
    half::f16,
};

use super::{Filter, decode::Decoder, letterbox::Letterbox, nms::Candidate};
use crate::{Frame, Result, model::Model};

pub(crate) struct Gpu {
    graph: Graph,
    stages: Stages,
    decoder: Decoder,
    /// The outputs, if they are read on the host.
    downloads: Option<Downloads>,
    engine: Engine,
    shape: [usize; 4],
}

struct Downloads {
    stream: Stream,
    tensors: Vec<(DeviceTensor, PinnedBuffer<u8>)>,
    values: Vec<Vec<f32>>,
}

/// A context with its input and its outputs.
struct Binding {
    context: BoundContext,
    input: DeviceTensor,
    outputs: Vec<DeviceTensor>,
}

impl Binding {
    fn new(engine: &Engine, shape: [usize; 4]) -> Result<Self> {
        let info = &engine.inputs()[0];
        let input = DeviceTensor::zeros(engine.device(), info.data_type, &shape)?;
        let context = engine.context()?.bind([(&info.name, &input)])?;
        let outputs = engine.outputs().iter().map(|output| context.output(&output.name));
        Ok(Self { outputs: outputs.collect::<trt::Result<_>>()?, context, input })
    }
}

impl Gpu {
    /// Also returns the names of the classes.
    pub(crate) fn new(engine: Engine, model: &Model) -> Result<(Self, Vec<String>)> {
        let mut binding = Binding::new(&engine, model.shape)?;
        let shapes: Vec<_> = binding.outputs.iter().map(|output| output.shape().to_vec()).collect();
        let (mut decoder, names) = model.recognise(&shapes)?;
        if let Some(head) = decoder.raw_head() {
            // Building a graph runs it. TensorRT 8 allows a second context only after the first.
            drop(Graph::builder(engine.device()).engine(binding.context).build()?);
            let mut blank = Downloads::new(vec![binding.outputs.swap_remove(head)])?;
            decoder.settle_sigmoid(&blank.fetch()?[0]);
            binding = Binding::new(&engine, model.shape)?;
        }
        Ok((Self::around(binding, engine, model.shape, decoder)?, names))
    }

    /// Another on the same engine, with a context, a stream and buffers of its own.
    pub(crate) fn try_clone(&self) -> Result<Self> {
        let binding = Binding::new(&self.engine, self.shape)?;
        let mut clone =
            Self::around(binding, self.engine.clone(), self.shape, self.decoder.clone())?;
        clone.stages.uploading = self.stages.uploading.clone();
        Ok(clone)
    }

    fn around(
        Binding { context, input, outputs }: Binding,
        engine: Engine,
        shape: [usize; 4],
        decoder: Decoder,
    ) -> Result<Self> {
        let device = engine.device();
        let mut stages = Stages::new(device, shape, planes::should_map(device))?;
        let graph = stages.add_letterbox(Graph::builder(device), &input, decoder.padding())?;
        let (graph, downloads) = match &decoder {
            Decoder::Grid(grid) => {
                (stages.add_selection(graph.engine(context), grid, &outputs)?, None)
            }
            Decoder::Records(_) => (graph.engine(context), Some(Downloads::new(outputs)?)),
        };
        Ok(Self { graph: graph.build()?, stages, decoder, downloads, engine, shape })
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.engine
    }

    pub(crate) fn decoder(&self) -> &Decoder {
        &self.decoder
    }

    /// Gives `found` the boxes of each frame in turn. There are no more frames than a batch.
    pub(crate) fn detect(
        &mut self,
        frames: &[Frame],
        letterboxes: &[Letterbox],
        filter: &Filter,
        mut found: impl FnMut(usize, &[Candidate]) -> Result<()>,
    ) -> Result<()> {
        self.stages.run(&self.graph, frames, letterboxes, filter)?;
        let outputs = self.downloads.as_mut().map(Downloads::fetch).transpose()?;
        (0..frames.len()).try_for_each(|image| match outputs {
            Some(outputs) => found(image, &self.decoder.select(outputs, image, filter)),
            None => found(image, self.stages.kept(image)),
        })
    }
}

impl Downloads {
    fn new(outputs: Vec<DeviceTensor>) -> Result<Self> {
        let device = outputs[0].buffer().device().clone();
        let staged = |tensor: DeviceTensor| {
            PinnedBuffer::zeros(&device, tensor.buffer().len()).map(|host| (tensor, host))
        };
        let tensors: Vec<_> = outputs.into_iter().map(staged).collect::<trt::Result<_>>()?;
        Ok(Self { stream: Stream::new(&device)?, values: vec![Vec::new(); tensors.len()], tensors })
    }

    fn fetch(&mut self) -> Result<&[Vec<f32>]> {
        let mut tensors = self.tensors.iter_mut();
        self.stream
            .scope(|queue| tensors.try_for_each(|(from, to)| queue.download(from.buffer(), to)))?;
        for ((tensor, bytes), values) in self.tensors.iter().zip(&mut self.values) {
            values.clear();
            let each = |size| bytes.chunks_exact(size);
            match tensor.data_type() {
                DataType::F16 => {
                    values.extend(each(2).map(|n| pod_read_unaligned::<f16>(n).to_f32()))
                }
                DataType::I32 => {
                    values.extend(each(4).map(|n| pod_read_unaligned::<i32>(n) as f32))
                }
                DataType::I64 => {
                    values.extend(each(8).map(|n| pod_read_unaligned::<i64>(n) as f32))
                }
                _ => values.extend(each(4).map(pod_read_unaligned::<f32>)),
            }
        }
        Ok(&self.values)
    }
}
