//! Recognises the engines whose kernels race with each other.
//!
//! TensorRT-RTX 1.6 lets a kernel on sm_90 start before the one that it follows has ended. An fp32
//! convolution that also adds that one's result, as where a ResNet changes its width, then reads
//! it too soon. The values are wrong and differ from run to run, with or without trt. Such an engine
//! runs only as a CUDA graph in which each kernel waits. No race was seen in fp16 or bf16.

use trt_onnx::DataType;

use crate::{Device, Flavor, Onnx, Plan, Release, cuda::ComputeCapability};

/// Whether an engine's kernels race.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Race {
    None,
    /// Its plan does not tell whether it has an fp32 convolution.
    Possible,
    /// It has an fp32 convolution.
    Likely,
}

impl Race {
    pub(super) fn of(release: Release, device: &Device, plan: &Plan) -> Self {
        let is_hopper = device.model().compute_capability == ComputeCapability::sm(90);
        match plan.record().and_then(|record| record.fp32_convolutions) {
            _ if release.flavor != Flavor::Rtx || !is_hopper => Self::None,
            Some(false) => Self::None,
            Some(true) => Self::Likely,
            None => Self::Possible,
        }
    }
}

/// Whether the model that TensorRT parses has a convolution that is not known to be in 16 bits.
pub(crate) fn has_fp32_convolution(model: &Onnx) -> bool {
    let types = model.graph().tensor_types();
    let is_half = |tensor| matches!(types.get(tensor), Some(DataType::F16 | DataType::Bf16));
    model.graph().node_views().any(|node| {
        matches!(node.operator(), "Conv" | "ConvTranspose") && !node.inputs().any(is_half)
    })
}
