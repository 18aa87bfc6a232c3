//! Finds a build's INT8 scales where TensorRT's own calibrator does not.

mod cache;
mod histogram;

use std::borrow::Cow;

pub use cache::CalibrationCache;
use histogram::Histogram;
use ndarray::IxDyn;

use super::{Builder, hooks};
use crate::{Backend, Cache, Error, Onnx, Result, SessionOptions, onnx};

impl Builder {
    /// This builder with one source of scales at most: those that were given, or else the
    /// calibration cache if it exists, or else the batches.
    pub(super) fn with_scales_chosen(&self, model: &Onnx) -> Result<Cow<'_, Self>> {
        let mut builder = Cow::Borrowed(self);
        if let Some(path) = self.calibration_cache.as_ref().filter(|_| self.scales.is_none())
            && (self.batches.is_none() || path.try_exists().map_err(Error::io("read", path))?)
        {
            builder = Cow::Owned(self.clone().int8_scales(CalibrationCache::read(path)?));
        }
        if builder.scales.is_some() {
            let builder = builder.to_mut();
            (builder.options.calibration, builder.batches) = (None, None);
            builder.calibration_cache = None;
            if model.is_quantized() {
                tracing::warn!("{} has its own scales, which are used instead", model.name());
                (builder.options.int8_scales, builder.scales) = (None, None);
            }
        }
        Ok(builder)
    }

    /// For a strongly typed network, the model with Q/DQ nodes, if it is to run in INT8 and has none.
    pub(super) fn quantized(&self, model: &Onnx) -> Result<Option<Onnx>> {
        let scales = match (&self.scales, &self.batches) {
            _ if model.is_quantized() => return Ok(None),
            (Some(scales), _) => Cow::Borrowed(&**scales),
            (None, Some(batches)) => Cow::Owned(self.measure(model, batches)?),
            (None, None) => return Ok(None),
        };
        let needed = model.graph().quantizable_tensors().map_err(onnx::error)?;
        let lacking = needed.iter().filter(|name| !scales.scales().contains_key(*name)).count();
        if (1..needed.len()).contains(&lacking) {
            let all = needed.len();
            tracing::warn!(
                "{lacking} of {all} tensors have no scale, so their layers are not INT8"
            );
        }
        self.calibration_cache.iter().try_for_each(|path| scales.save(path))?;
        model.rewritten(|model| model.quantized(scales.scales())).map(Some)
    }

    /// Runs the model in its own precision on each batch, and chooses a scale for each tensor that
    /// needs one. A portable builder has no GPU, and runs it on the CPU.
    fn measure(&self, model: &Onnx, batches: &hooks::Batches) -> Result<CalibrationCache> {
        let names = model.graph().quantizable_tensors().map_err(onnx::error)?;
        if names.is_empty() {
            // Quantising explains that.
            model.rewritten(|model| model.quantized(&Default::default()))?;
        }
        let probe = model.rewritten(|model| model.with_outputs(&names))?;
        let backend = self.device.as_ref().map_or(Backend::Cpu, |it| Backend::Gpu(it.index()));
        let options = SessionOptions::new().backend(backend).cache(Cache::off());
        let mut session = options.open_onnx_with(&probe, |mut builder| {
            builder.options.shapes = self.options.shapes.clone();
            builder.options.workspace = self.options.workspace;
            Ok::<_, Error>((builder, None))
        })?;

        let mut histograms = Vec::from_iter(names.iter().map(|_| Histogram::new()));
        for index in 0.. {
            let failed = |cause| Error::Calibration { batch: index, cause };
            let Some(batch) = batches(index).map_err(failed)? else {
                if index == 0 {
                    return Err(hooks::no_batches());
                }
                break;
            };
            let outputs = session.run(batch.iter().map(|(name, it)| (name, it.as_input())))?;
            for ((name, output), histogram) in
                names.iter().zip(probe.outputs()).zip(&mut histograms)
            {
                let values = outputs.get::<f32, IxDyn>(&output.name)?;
                if !histogram.add(values.as_slice().expect("an output is row-major")) {
                    return Err(failed(format!("it makes tensor {name:?} infinite or NaN").into()));
                }
            }
        }
        let scales = histograms.iter().map(Histogram::scale);
        Ok(CalibrationCache::new(names.into_iter().zip(scales).collect()))
    }
}
