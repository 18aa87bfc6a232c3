//! The options that decide how a plan is deployed: its weights, its I/O formats and the DLA.

use serde::Serialize;
use trt_sys::ffi;

use super::Builder;
use crate::DataType;

/// The order of a tensor's elements in memory, by TensorRT's names; see [`Builder::io_format`].
///
/// A number is the multiple to which the channels are padded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "TensorRT's manual defines each")]
pub enum TensorFormat {
    /// Row-major, which trtexec calls `chw`.
    Linear,
    Chw2,
    Chw4,
    Chw16,
    Chw32,
    Cdhw32,
    Hwc,
    Hwc8,
    Hwc16,
    Dhwc,
    Dhwc8,
}

impl TensorFormat {
    pub(super) fn to_ffi(self) -> ffi::Format {
        macro_rules! same {
            ($($name:ident)*) => { match self { $(Self::$name => ffi::Format::$name,)* } };
        }
        same!(Linear Chw2 Chw4 Chw16 Chw32 Cdhw32 Hwc Hwc8 Hwc16 Dhwc Dhwc8)
    }
}

/// A kind of memory that a DLA uses; see [`Builder::dla_memory`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DlaPool {
    /// The fast memory in which layers pass tensors to each other.
    Sram,
    /// The host's memory, for tensors between layers.
    LocalDram,
    /// The host's memory, for weights.
    GlobalDram,
}

impl DlaPool {
    pub(super) fn to_ffi(self) -> ffi::DlaPool {
        match self {
            Self::Sram => ffi::DlaPool::Sram,
            Self::LocalDram => ffi::DlaPool::LocalDram,
            Self::GlobalDram => ffi::DlaPool::GlobalDram,
        }
    }
}

impl Builder {
    /// Gives an input or an output another element type, and the formats that TensorRT may choose
    /// from for it. With no formats it is row-major.
    ///
    /// A float may become another float, a float input `u8`, and `i32` and `i64` each other. `i8`
    /// needs INT8 scales, and TensorRT 8 or 10.
    ///
    /// ```
    /// use trt::{Builder, DataType};
    ///
    /// let builder = Builder::portable().fp16(true).io_format("images", DataType::F16, &[]);
    /// ```
    pub fn io_format(
        mut self,
        tensor: &str,
        data_type: DataType,
        formats: &[TensorFormat],
    ) -> Self {
        self.options.io_formats.insert(tensor.into(), (data_type, formats.into()));
        self
    }

    /// Fails the build rather than convert a tensor of [`Self::io_format`] inside the engine.
    pub fn direct_io(mut self, on: bool) -> Self {
        self.options.direct_io = on;
        self
    }

    /// Uses the sparse kernels of sm_80 and later for weights of which two in every four are zero.
    pub fn sparse_weights(mut self, on: bool) -> Self {
        self.options.sparse_weights = on;
        self
    }

    /// Lets [`Engine::refit`](crate::Engine::refit) replace the weights, at some cost in speed.
    pub fn refittable(mut self, on: bool) -> Self {
        self.options.refittable = on;
        self
    }

    /// Leaves the weights out of the plan, so that plans for many GPUs can share one model's file.
    /// Such a plan loads only with [`LoadOptions::refit`](crate::LoadOptions::refit).
    ///
    /// It takes only the weights that it was built with, unless it is also
    /// [`refittable`](Self::refittable). It needs TensorRT 10.
    pub fn strip_weights(mut self, on: bool) -> Self {
        self.options.strip_weights = on;
        self
    }

    /// Lets the engine keep weights on the host, for a model that is larger than the GPU's memory;
    /// see [`LoadOptions::weight_budget`](crate::LoadOptions::weight_budget). It needs TensorRT 10.
    pub fn weight_streaming(mut self, on: bool) -> Self {
        self.options.weight_streaming = on;
        self
    }

    /// Builds a plan that later releases of TensorRT can run. It holds its own runtime, so loading
    /// it needs [`LoadOptions::allow_host_code`](crate::LoadOptions::allow_host_code). It needs
    /// TensorRT 8.6.
    pub fn version_compatible(mut self, on: bool) -> Self {
        self.options.version_compatible = on;
        self
    }

    /// Leaves the runtime out of a [`version_compatible`](Self::version_compatible) plan.
    pub fn exclude_lean_runtime(mut self, on: bool) -> Self {
        self.options.exclude_lean_runtime = on;
        self
    }

    /// Limits the extra streams on which the engine runs layers side by side. Zero saves memory. It
    /// needs TensorRT 8.6.
    pub fn max_aux_streams(mut self, most: u32) -> Self {
        self.options.max_aux_streams = Some(most);
        self
    }

    /// Sets how many runs of a kernel the builder averages when it times one.
    pub fn timing_iterations(mut self, runs: u32) -> Self {
        self.options.timing_iterations = Some(runs);
        self
    }

    /// Runs the layers on one of the deep learning accelerators of a Jetson Xavier or Orin. A DLA
    /// computes in fp16 or INT8, so the model or the build must have one of them.
    ///
    /// ```no_run
    /// let builder = trt::Builder::new(&trt::Device::new(0)?).fp16(true).dla(0).gpu_fallback(true);
    /// # Ok::<(), trt::Error>(())
    /// ```
    pub fn dla(mut self, core: u32) -> Self {
        self.options.dla_core = Some(core);
        self
    }

    /// Runs on the GPU the layers that the [DLA](Self::dla) cannot. Without this they fail the build.
    pub fn gpu_fallback(mut self, on: bool) -> Self {
        self.options.gpu_fallback = on;
        self
    }

    /// Limits one kind of the [DLA](Self::dla)'s memory, to a power of two. It needs TensorRT 8.4.
    pub fn dla_memory(mut self, pool: DlaPool, bytes: usize) -> Self {
        self.options.dla_memory.insert(pool, bytes);
        self
    }
}
