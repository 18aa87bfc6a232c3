//! The GPU backend: upload the frame, then replay one graph of kernels around the engine.

mod stages;
#[cfg(test)]
mod tests;

use stages::Stages;
use trt::{DeviceTensor, Engine, cuda::Graph};

use super::{Thresholds, letterbox::Letterbox, nms::Candidate};
use crate::{
    Frame, Result,
    model::{Rows, Tensors},
};

pub(crate) struct Gpu {
    graph: Graph,
    stages: Stages,
}

impl Gpu {
    pub(crate) fn new(engine: &Engine, tensors: &Tensors) -> Result<(Self, Rows)> {
        let device = engine.device();
        let input = DeviceTensor::zeros(device, tensors.input.data_type, &tensors.input_shape)?;
        let bound = engine.context()?.bind([(&tensors.input.name, &input)])?;
        let output = bound.output(&tensors.output.name)?;
        let rows = tensors.rows(output.shape())?;

        let stages = Stages::new(device, tensors.width(), tensors.height(), rows)?;
        let graph = stages.add_letterbox(Graph::builder(device), &input)?.engine(bound);
        let graph = stages.add_selection(graph, &output)?.build()?;
        Ok((Self { graph, stages }, rows))
    }

    pub(crate) fn detect(
        &mut self,
        frame: &Frame,
        letterbox: &Letterbox,
        thresholds: &Thresholds,
    ) -> Result<&[Candidate]> {
        self.stages.run(&self.graph, frame, letterbox, thresholds)
    }
}
