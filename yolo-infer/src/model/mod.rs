//! What a model takes and gives, told from its tensors.

mod heads;
mod input;
mod layout;
pub(crate) mod names;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub(crate) use input::MAX_SIDE;
pub use layout::Layout;
use trt::{DataType, TensorInfo};

use crate::{Error, Result, detect::decode::Decoder};

/// What a model says about itself.
#[derive(Clone, Copy)]
pub(crate) struct Signature<'a> {
    pub inputs: &'a [TensorInfo],
    pub outputs: &'a [TensorInfo],
    pub metadata: &'a BTreeMap<String, String>,
}

/// What the user says about it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Hints {
    /// Width and height.
    pub size: Option<(u32, u32)>,
    pub batch: Option<usize>,
    pub names: Option<Vec<String>>,
    pub layout: Option<Layout>,
    pub anchors: Option<Vec<[f32; 2]>>,
}

/// A model at one input shape.
pub(crate) struct Model<'a> {
    pub signature: Signature<'a>,
    pub hints: &'a Hints,
    /// Batch, 3, height, width.
    pub shape: [usize; 4],
}

/// One of its outputs, without the batch axis.
struct Output<'a> {
    index: usize,
    info: &'a TensorInfo,
    shape: &'a [usize],
}

impl Signature<'_> {
    fn describe(&self) -> String {
        let all: Vec<_> = self.inputs.iter().chain(self.outputs).map(|t| t.to_string()).collect();
        all.join(", ")
    }

    fn refuse<T>(&self, problem: &str) -> Result<T> {
        Err(Error::Model { problem: problem.into(), tensors: self.describe() })
    }
}

impl Model<'_> {
    pub(crate) fn input(&self) -> &TensorInfo {
        &self.signature.inputs[0]
    }

    /// The outputs' shapes, if the model declares them in full.
    pub(crate) fn declared_shapes(&self) -> Option<Vec<Vec<usize>>> {
        let shape = |output: &TensorInfo| {
            let (batch, rest) = output.shape.split_first()?;
            [Some(batch.unwrap_or(self.shape[0]))].iter().chain(rest).copied().collect()
        };
        self.signature.outputs.iter().map(shape).collect()
    }

    /// How to read outputs of these shapes, and the name of each class.
    pub(crate) fn recognise(&self, shapes: &[Vec<usize>]) -> Result<(Decoder, Vec<String>)> {
        let mut outputs = Vec::new();
        for (index, (info, shape)) in self.signature.outputs.iter().zip(shapes).enumerate() {
            let len = shape.iter().fold(1_usize, |len, &extent| len.saturating_mul(extent));
            match shape.split_first() {
                Some((&batch, shape))
                    if batch == self.shape[0] && (1..1 << 32).contains(&(len / batch)) =>
                {
                    outputs.push(Output { index, info, shape })
                }
                _ => return self.signature.refuse("an output does not have a part for each image"),
            }
        }
        let own = || names::of_model(self.signature.metadata);
        let given = self.hints.names.clone().map_or_else(own, |names| Ok(Some(names)))?;
        // The model's own count tells what it is, even if the user's names are wrong.
        let count = own().ok().flatten().as_ref().or(given.as_ref()).map(Vec::len);
        let decoder = layout::recognise(self, &outputs, count)?;
        let names = names::fit(given, decoder.classes().or(count))?;
        Ok((decoder, names))
    }

    /// Finds what can be seen to be wrong before minutes go into building it.
    pub(crate) fn check(&self) -> Result<()> {
        self.declared_shapes().map_or(Ok(()), |shapes| self.recognise(&shapes).map(drop))
    }

    fn unclear<T>(&self, question: &str, help: &str) -> Result<T> {
        let tensors = self.signature.describe();
        Err(Error::Ambiguous { question: question.into(), tensors, help: help.into() })
    }
}

fn is_float(tensor: &TensorInfo) -> bool {
    matches!(tensor.data_type, DataType::F16 | DataType::F32)
}
