//! The builder's options.

use std::{collections::BTreeMap, error::Error, ops::ControlFlow, path::PathBuf, sync::Arc};

use serde::Serialize;

use super::{Builder, CalibrationCache, DlaPool, Progress, TensorFormat};
use crate::{DataType, OwnedInput, ShapeRange, files};

/// A family of kernels that the builder may choose from; see [`Builder::tactic_source`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TacticSource {
    /// cuBLAS, before TensorRT 11.
    Cublas,
    /// cuBLASLt, before TensorRT 11.
    CublasLt,
    /// cuDNN, before TensorRT 11.
    Cudnn,
    /// Convolutions that use tables of edges, which cost memory. From TensorRT 8.4.
    EdgeMaskConvolutions,
    /// Convolutions compiled during the build. From TensorRT 8.5.
    JitConvolutions,
}

/// Every setting that changes the plan.
///
/// Its JSON is part of the cache's key and of the plan's record. A default is left out, so that
/// adding an option does not change existing keys.
#[derive(Debug, Clone, Default, Serialize)]
pub(super) struct Options {
    /// The first optimisation profile.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub shapes: BTreeMap<String, ShapeRange>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub more_profiles: Vec<BTreeMap<String, ShapeRange>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<usize>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub fp16: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub keep_fp32: Vec<String>,
    /// The name that the user gave the calibration data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calibration: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub optimization_level: Option<u8>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tactic_sources: BTreeMap<TacticSource, bool>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub hardware_compatible: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub detailed_layers: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub bf16: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_tf32: bool,
    /// The hash of the INT8 scales that the user gave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub int8_scales: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub io_formats: BTreeMap<String, (DataType, Vec<TensorFormat>)>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub direct_io: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sparse_weights: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub refittable: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub strip_weights: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub weight_streaming: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub version_compatible: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub exclude_lean_runtime: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_aux_streams: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timing_iterations: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dla_core: Option<u32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub gpu_fallback: bool,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub dla_memory: BTreeMap<DlaPool, usize>,
}

impl Options {
    /// Whether the user asked for INT8, with scales that are given or to be found.
    pub(super) fn is_int8(&self) -> bool {
        self.calibration.is_some() || self.int8_scales.is_some()
    }
}

impl Builder {
    /// Sets the range of shapes of a dynamic input in the current optimisation profile. Every
    /// dynamic input needs one. For a shape tensor, the range is of its values.
    pub fn shape(mut self, input: &str, range: ShapeRange) -> Self {
        let profile = self.options.more_profiles.last_mut().unwrap_or(&mut self.options.shapes);
        profile.insert(input.into(), range);
        self
    }

    /// Starts another optimisation profile, which later calls of [`Self::shape`] fill. A context
    /// chooses its profile with [`ContextOptions::profile`](crate::ContextOptions::profile).
    ///
    /// ```
    /// use trt::{Builder, ShapeRange};
    ///
    /// let short = ShapeRange::new(&[1, 1], &[1, 64], &[1, 128]);
    /// let long = ShapeRange::new(&[1, 129], &[1, 384], &[1, 512]);
    /// let builder = Builder::portable().shape("ids", short).next_profile().shape("ids", long);
    /// ```
    pub fn next_profile(mut self) -> Self {
        self.options.more_profiles.push(BTreeMap::new());
        self
    }

    /// Limits the scratch memory that one layer may use. On a Jetson the default is a quarter of the
    /// memory that is free, and before TensorRT 8.4 it is at most 256 MiB.
    pub fn workspace(mut self, bytes: usize) -> Self {
        self.options.workspace = Some(bytes);
        self
    }

    /// Computes an fp32 model in fp16, except where that would overflow: normalisation and attention
    /// masks. Inputs and outputs keep their types.
    pub fn fp16(mut self, on: bool) -> Self {
        self.options.fp16 = on;
        self
    }

    /// Computes an fp32 model in bf16, which has fp32's range and fewer digits than fp16. Inputs and
    /// outputs keep their types. It needs TensorRT 10 and a GPU from sm_80 on.
    pub fn bf16(mut self, on: bool) -> Self {
        self.options.bf16 = on;
        self
    }

    /// Whether products of fp32 values may be rounded to TF32's 10 bits, on a GPU from sm_80 on.
    /// TensorRT allows that by default. TensorRT-RTX ignores this setting, so there `false` is
    /// refused, and only `NVIDIA_TF32_OVERRIDE=0` in the environment turns TF32 off.
    pub fn tf32(mut self, on: bool) -> Self {
        self.options.no_tf32 = !on;
        self
    }

    /// Keeps more nodes in fp32 under [`Self::fp16`] or [`Self::bf16`]: those whose whole name or
    /// operator matches, with `*` for any text. A pattern that matches no node fails the build.
    ///
    /// ```
    /// let builder = trt::Builder::portable().fp16(true).keep_fp32("Softmax").keep_fp32("/head/*");
    /// ```
    pub fn keep_fp32(mut self, pattern: &str) -> Self {
        self.options.keep_fp32.push(pattern.into());
        self
    }

    /// Builds in INT8, with scales that are found by running the model on typical inputs.
    ///
    /// `batch(0)`, `batch(1)` and so on each give every input at the shape that the plan is tuned
    /// for, until one gives `None`. An error ends the build. `name` stands for that data in the
    /// plan's record and the cache's key, so change it when the data changes.
    ///
    /// TensorRT 8 and 10 use NVIDIA's entropy calibrator. TensorRT 11 and TensorRT-RTX have none,
    /// so there trt measures the scales and inserts Q/DQ nodes. A model that has such nodes needs no
    /// calibration.
    ///
    /// ```no_run
    /// use trt::{Builder, Device, Onnx, ndarray::Array4};
    ///
    /// # fn picture(_: usize) -> Array4<f32> { Array4::zeros((1, 3, 640, 640)) }
    /// let builder = Builder::new(&Device::new(0)?).calibrate("street-500", |index| {
    ///     Ok((index < 500).then(|| vec![("images".into(), picture(index).into())]))
    /// });
    /// let plan = builder.build(&Onnx::read("model.onnx")?)?;
    /// # Ok::<(), trt::Error>(())
    /// ```
    pub fn calibrate(
        mut self,
        name: &str,
        batch: impl Fn(usize) -> Result<Option<Vec<(String, OwnedInput)>>, Box<dyn Error + Send + Sync>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.options.calibration = Some(name.into());
        self.batches = Some(Arc::new(batch));
        self
    }

    /// Keeps the scales of [`Self::calibrate`] in this file, in TensorRT's format. If the file
    /// exists, its scales are used and no batch is asked for, so delete it when the model or the
    /// data changes.
    pub fn calibration_cache(mut self, path: impl Into<PathBuf>) -> Self {
        self.calibration_cache = Some(path.into());
        self
    }

    /// Builds in INT8 with scales that were found earlier, by trt or by any TensorRT program. They
    /// take the place of [`Self::calibrate`].
    ///
    /// ```no_run
    /// use trt::{Builder, CalibrationCache, Device};
    ///
    /// let scales = CalibrationCache::read("calibration.cache")?;
    /// let builder = Builder::new(&Device::new(0)?).fp16(true).int8_scales(scales);
    /// # Ok::<(), trt::Error>(())
    /// ```
    pub fn int8_scales(mut self, scales: CalibrationCache) -> Self {
        self.options.int8_scales = Some(files::sha256(scales.to_string().as_bytes()));
        self.scales = Some(Arc::new(scales));
        self
    }

    /// Sets how long the builder searches for kernels, from 0 for the quickest build to 5 for the
    /// fastest plan. TensorRT's default is 3. It needs TensorRT 8.6 or later.
    pub fn optimization_level(mut self, level: u8) -> Self {
        self.options.optimization_level = Some(level);
        self
    }

    /// Turns a source of kernels on or off.
    pub fn tactic_source(mut self, source: TacticSource, on: bool) -> Self {
        self.options.tactic_sources.insert(source, on);
        self
    }

    /// Keeps the kernels' timings in this file, in `trtexec`'s format, which makes later builds
    /// quicker. Failing to save them fails the build, unless the file exists in a read-only place.
    /// TensorRT-RTX times nothing, and leaves the file alone.
    pub fn timing_cache(mut self, path: impl Into<PathBuf>) -> Self {
        self.timing_cache = Some(path.into());
        self
    }

    /// Builds for any GPU from sm_80 on, at some cost in speed. It needs TensorRT 8.6.
    pub fn hardware_compatible(mut self, on: bool) -> Self {
        self.options.hardware_compatible = on;
        self
    }

    /// Keeps each layer's details for [`Engine::layers_json`](crate::Engine::layers_json).
    pub fn detailed_layers(mut self, on: bool) -> Self {
        self.options.detailed_layers = on;
        self
    }

    /// Calls `watcher`, from any thread, as the build goes on. If it returns `Break`, the build
    /// ends with [`Error::Cancelled`](crate::Error::Cancelled). TensorRT 8 reports nothing between
    /// the start and the end.
    ///
    /// ```
    /// use std::ops::ControlFlow;
    ///
    /// let builder = trt::Builder::portable().progress(|progress| {
    ///     eprintln!("{}: {} of {}", progress.phase, progress.step, progress.steps);
    ///     ControlFlow::Continue(())
    /// });
    /// ```
    pub fn progress(
        mut self,
        watcher: impl Fn(&Progress) -> ControlFlow<()> + Send + Sync + 'static,
    ) -> Self {
        self.watcher = Some(Arc::new(watcher));
        self
    }
}
