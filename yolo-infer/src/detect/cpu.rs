//! The CPU backend: an ONNX model on rten.

use std::fmt::Display;

use rten::{Model, NodeId, ValueView};
use trt::Onnx;

use super::{
    Thresholds,
    letterbox::Letterbox,
    nms::{self, Candidate},
};
use crate::{
    Error, Frame, Result,
    model::{Rows, Tensors},
};

pub(crate) struct Cpu {
    model: Model,
    tensors: Tensors,
    ids: [NodeId; 2],
    input: Vec<f32>,
    kept: Vec<Candidate>,
}

impl Cpu {
    pub(crate) fn new(onnx: &Onnx, tensors: Tensors) -> Result<(Self, Rows)> {
        // From its path, rten finds weights that are in other files. It goes by the extension.
        let model = match onnx.path().filter(|path| path.extension().is_some_and(|e| e == "onnx")) {
            Some(path) => Model::load_file(path),
            None => Model::load(onnx.as_bytes().into()),
        };
        let model = model.map_err(failure)?;
        let id = |name| model.node_id(name).map_err(failure);
        let ids = [id(&tensors.input.name)?, id(&tensors.output.name)?];
        let input = vec![0.0; tensors.input_shape.iter().product()];
        let cpu = Self { model, tensors, ids, input, kept: Vec::new() };
        let rows = match cpu.tensors.output.fixed_shape() {
            Some(shape) => cpu.tensors.rows(&shape)?,
            None => cpu.infer()?.0,
        };
        Ok((cpu, rows))
    }

    pub(crate) fn detect(
        &mut self,
        frame: &Frame,
        letterbox: &Letterbox,
        thresholds: &Thresholds,
        expected: Rows,
    ) -> Result<&[Candidate]> {
        letterbox.apply(frame, &mut self.input);
        let (rows, output) = self.infer()?;
        if rows != expected {
            return Err(failure("its output does not have the shape that it declares"));
        }
        self.kept =
            nms::select(&output[..rows.count * (5 + rows.classes)], rows.classes, thresholds);
        Ok(&self.kept)
    }

    fn infer(&self) -> Result<(Rows, Vec<f32>)> {
        let input =
            ValueView::from_shape(self.tensors.input_shape, &self.input).map_err(failure)?;
        let [output] = self
            .model
            .run_n(vec![(self.ids[0], input.into())], [self.ids[1]], None)
            .map_err(failure)?;
        let (shape, values) = output.into_shape_vec::<f32, 3>().map_err(failure)?;
        Ok((self.tensors.rows(&shape)?, values))
    }
}

fn failure(reason: impl Display) -> Error {
    Error::Cpu { reason: reason.to_string() }
}
