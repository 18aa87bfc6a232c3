//! The GPU backend: upload the frames, then replay one graph of kernels around the engine.

mod planes;
mod stages;
#[cfg(test)]
mod tests;

use bytemuck::pod_read_unaligned;
use stages::Stages;
use trt::{
    DataType, DeviceTensor, Engine,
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
}

struct Downloads {
    stream: Stream,
    tensors: Vec<(DeviceTensor, PinnedBuffer<u8>)>,
    values: Vec<Vec<f32>>,
}

impl Gpu {
    /// Also returns the names of the classes.
    pub(crate) fn new(engine: &Engine, model: &Model) -> Result<(Self, Vec<String>)> {
        let device = engine.device();
        let input = DeviceTensor::zeros(device, model.input().data_type, &model.shape)?;
        let bind = || -> Result<_> {
            let bound = engine.context()?.bind([(&model.input().name, &input)])?;
            let outputs = engine.outputs().iter().map(|output| bound.output(&output.name));
            Ok((outputs.collect::<trt::Result<Vec<_>>>()?, bound))
        };
        let (mut outputs, mut bound) = bind()?;
        let shapes: Vec<_> = outputs.iter().map(|output| output.shape().to_vec()).collect();
        let (mut decoder, names) = model.recognise(&shapes)?;
        if let Some(head) = decoder.raw_head() {
            // Building a graph runs it. TensorRT 8 allows a second context only after the first.
            drop(Graph::builder(device).engine(bound).build()?);
            decoder.settle_sigmoid(&Downloads::new(vec![outputs.swap_remove(head)])?.fetch()?[0]);
            (outputs, bound) = bind()?;
        }

        let mut stages = Stages::new(device, model.shape, planes::should_map(device))?;
        let graph = stages.add_letterbox(Graph::builder(device), &input, decoder.padding())?;
        let (graph, downloads) = match &decoder {
            Decoder::Grid(grid) => {
                (stages.add_selection(graph.engine(bound), grid, &outputs)?, None)
            }
            Decoder::Records(_) => (graph.engine(bound), Some(Downloads::new(outputs)?)),
        };
        Ok((Self { graph: graph.build()?, stages, decoder, downloads }, names))
    }

    pub(crate) fn decoder(&self) -> &Decoder {
        &self.decoder
    }

    pub(crate) fn is_mapped(&self) -> bool {
        self.stages.is_mapped()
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
        let device = outputs[0].bytes().device().clone();
        let staged = |tensor: DeviceTensor| {
            PinnedBuffer::zeros(&device, tensor.bytes().len()).map(|host| (tensor, host))
        };
        let tensors: Vec<_> = outputs.into_iter().map(staged).collect::<trt::Result<_>>()?;
        Ok(Self { stream: Stream::new(&device)?, values: vec![Vec::new(); tensors.len()], tensors })
    }

    fn fetch(&mut self) -> Result<&[Vec<f32>]> {
        let mut tensors = self.tensors.iter_mut();
        self.stream
            .scope(|queue| tensors.try_for_each(|(from, to)| queue.download(from.bytes(), to)))?;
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
