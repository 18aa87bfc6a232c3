//! The changes that a build makes to a model before TensorRT's parser reads it.

use serde::{Deserialize, Serialize};
use trt_sys::Library;

use super::{Options, misread, precision::Typing};
use crate::{DataType, Error, Onnx, Result, fit, onnx, tensor};

/// One build's changes. A refittable plan's record keeps them, so that a model with new weights
/// can be changed in the same way.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rewrite {
    /// The type that fp32 nodes are converted to.
    precision: Option<DataType>,
    keep_fp32: Vec<String>,
    io_types: Vec<(String, DataType)>,
    for_old_parsers: bool,
}

impl Rewrite {
    pub(super) fn new(
        library: &Library,
        typing: Typing,
        options: &Options,
        model: &Onnx,
    ) -> Result<Self> {
        let declared = [model.inputs(), model.outputs()].concat();
        let mut io_types = Vec::new();
        for (name, &(wanted, _)) in &options.io_formats {
            let own = declared[tensor::find(&declared, "input or output", name)?].data_type;
            match wanted {
                _ if wanted == own => {}
                // TensorRT converts such a tensor itself, by its scale.
                DataType::I8 if typing == Typing::Weak && options.is_int8() => {}
                DataType::I8 => {
                    return Err(Error::unsupported(
                        format!("i8 for tensor {name:?} in this build"),
                        "use fp16 for it, or give INT8 scales to TensorRT 8 or 10",
                    ));
                }
                _ => io_types.push((name.clone(), wanted)),
            }
        }
        let precision =
            options.fp16.then_some(DataType::F16).or(options.bf16.then_some(DataType::Bf16));
        Ok(Self {
            precision: precision.filter(|_| typing == Typing::Strong),
            keep_fp32: options.keep_fp32.clone(),
            io_types,
            for_old_parsers: fit::is_before_8_4(library.interface()),
        })
    }

    /// The changed model, or `None` if nothing changes.
    pub(crate) fn apply(&self, model: &Onnx) -> Result<Option<Onnx>> {
        let mut changed = match self.precision {
            Some(DataType::Bf16) => Some(model.rewritten(|it| it.to_bf16(&self.keep_fp32))?),
            Some(_) => Some(model.rewritten(|it| it.to_fp16(&self.keep_fp32))?),
            None => None,
        };
        if !self.io_types.is_empty() {
            let types = self.io_types.iter().map(|(name, it)| (name.clone(), onnx::onnx_type(*it)));
            let types = Vec::from_iter(types);
            changed =
                Some(changed.as_ref().unwrap_or(model).rewritten(|it| it.with_io_types(&types))?);
        }
        changed = misread::corrected(changed.as_ref().unwrap_or(model)).or(changed);
        if self.for_old_parsers {
            changed = changed.as_ref().unwrap_or(model).for_old_parsers()?.or(changed);
        }
        Ok(changed)
    }
}
