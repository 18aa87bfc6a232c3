//! Tells TensorRT what to build: for which processor, in which precision and with which flags.

use trt_sys::ffi;

use super::Job;
use crate::{
    CalibrationCache, DataType, Error, Flavor, Onnx, Result, Target, TensorFormat,
    builder::precision::{self, Typing},
    cuda::ComputeCapability,
    fit,
};

impl Job<'_> {
    /// Writes the target into the engine's name, and tells the builder which GPUs to build for.
    pub(super) fn set_target(&mut self, target: &Target) -> Result<()> {
        self.set(|build| build.set_name(&target.label()))?;
        match target {
            Target::Device(model) if model.compute_capability == ComputeCapability::sm(75) => {
                self.set(ffi::Build::target_turing)
            }
            // TensorRT-RTX's plans are portable as they are.
            Target::PortableFrom(_) if self.library.release().flavor != Flavor::Rtx => {
                self.set(ffi::Build::target_ampere_on)
            }
            _ => Ok(()),
        }
    }

    /// For a weakly typed network, sets the flags that allow fp16 and INT8, and pins the layers
    /// that must stay in fp32.
    pub(super) fn set_precision(&mut self, original: &Onnx, layers: &[ffi::Layer]) -> Result<()> {
        if self.typing == Typing::Strong {
            return Ok(());
        }
        let options = &self.builder.options;
        if options.fp16 || self.model.uses(DataType::F16) {
            self.set(ffi::Build::allow_fp16)?;
            for layer in precision::pinned(layers, options, original)? {
                self.set(|build| build.keep_fp32(layer))?;
            }
        }
        if options.is_int8() || self.model.is_quantized() {
            self.set(ffi::Build::allow_int8)?;
        }
        if options.calibration.is_some() {
            self.set(ffi::Build::calibrate)?;
        }
        self.builder.scales.as_deref().map_or(Ok(()), |scales| self.set_scales(scales))
    }

    /// Gives the tensors of a weakly typed network their ranges. A layer with a tensor that has
    /// none stays in floating point.
    fn set_scales(&mut self, scales: &CalibrationCache) -> Result<()> {
        let positive = scales.scales().iter().filter(|(_, scale)| scale.is_normal());
        let range = |(name, scale): (&String, &f32)| ffi::DynamicRange {
            name: name.clone(),
            limit: 127.0 * scale,
        };
        let ranges = Vec::from_iter(positive.map(range));
        let matched =
            self.call("setting INT8 scales", |build| build.set_dynamic_ranges(&ranges))?;
        // The input alone, which often has the same name in two models, gives no layer its scales.
        if matched >= 2 {
            return Ok(());
        }
        Err(Error::unsupported(
            format!("INT8 for {} with scales for {matched} of its tensors", self.model.name()),
            "calibrate this model; a calibration cache fits only the model that it was made from",
        ))
    }

    /// Sets what a rewrite of the model cannot: an input's or output's format, and the type `i8`.
    pub(super) fn set_formats(&mut self) -> Result<()> {
        for (name, (data_type, formats)) in &self.builder.options.io_formats {
            if *data_type == DataType::I8 && self.typing == Typing::Weak {
                self.set(|build| build.make_int8(name))?;
            }
            if formats.iter().any(|format| *format != TensorFormat::Linear) {
                let formats = Vec::from_iter(formats.iter().map(|format| format.to_ffi()));
                self.set(|build| build.set_formats(name, &formats))?;
            }
        }
        Ok(())
    }

    pub(super) fn set_flags(&mut self) -> Result<()> {
        let options = &self.builder.options;
        for (flag, ..) in options.flags() {
            self.set(|build| build.switch_flag(flag, true))?;
        }
        if options.no_tf32 {
            self.set(|build| build.switch_flag(ffi::Flag::Tf32, false))?;
        }
        if let Some(most) = options.max_aux_streams {
            self.set(|build| build.set_aux_streams(most.cast_signed()))?;
        }
        Ok(())
    }

    pub(super) fn set_dla(&mut self) -> Result<()> {
        let options = &self.builder.options;
        let Some(core) = options.dla_core else { return Ok(()) };
        let cores = self.call("counting the DLA cores", |build| build.dla_cores())?;
        let core = fit::dla_core(core, cores)?;
        let is_narrow = self.model.uses(DataType::F16) || self.model.is_quantized();
        if !(options.fp16 || options.is_int8() || is_narrow) {
            return Err(Error::unsupported("fp32 on a DLA", "turn fp16 on, or build in INT8"));
        }
        self.set(|build| build.use_dla(core))?;
        for (pool, &bytes) in &options.dla_memory {
            self.set(|build| build.set_dla_pool(pool.to_ffi(), bytes))?;
        }
        Ok(())
    }
}
