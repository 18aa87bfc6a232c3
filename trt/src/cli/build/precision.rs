//! The flags that choose the types that a plan computes in, takes and gives.

use std::path::PathBuf;

use trt::{Builder, CalibrationCache, Onnx, TensorFormat, TensorInfo};
use trt_console::{Failure, Result};

use crate::syntax::{self, IoFormat};

/// What a plan is built for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Purpose {
    /// It is saved, or its outputs are shown.
    Results,
    /// It is timed and then dropped, so its outputs need not be right.
    Timing,
}

#[derive(Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Precision")]
#[command(group = clap::ArgGroup::new("narrow").args(["fp16", "bf16", "best"]).multiple(true))]
pub struct PrecisionArgs {
    /// Compute in fp16; normalisation and attention masks stay in fp32
    #[arg(long)]
    pub fp16: bool,

    /// Compute in bf16, unless --fp16 is given too
    #[arg(long)]
    pub bf16: bool,

    /// Compute in INT8. Without --calib or Q/DQ nodes, the plan can only be timed
    #[arg(long)]
    pub int8: bool,

    /// The same as --fp16, and with --calib also --int8
    #[arg(long)]
    pub best: bool,

    /// A calibration cache, with the scales for INT8
    #[arg(long, value_name = "FILE")]
    pub calib: Option<PathBuf>,

    /// Keep in fp32 the nodes whose name or operator matches, * being any text; may be repeated
    #[arg(long, value_name = "PATTERN", requires = "narrow")]
    pub keep_fp32: Vec<String>,

    /// Do not round fp32 to TF32 in convolutions and matrix products
    #[arg(long = "noTF32")]
    no_tf32: bool,

    /// The type and layout of each input in order, or one for all, as in fp16:chw
    #[arg(long = "inputIOFormats", value_name = "FORMATS", value_delimiter = ',')]
    #[arg(value_parser = syntax::io_format)]
    input_formats: Vec<IoFormat>,

    /// The same for the outputs
    #[arg(long = "outputIOFormats", value_name = "FORMATS", value_delimiter = ',')]
    #[arg(value_parser = syntax::io_format)]
    output_formats: Vec<IoFormat>,

    /// Fail rather than convert the layout of an input or an output
    #[arg(long = "directIO")]
    direct_io: bool,
}

impl PrecisionArgs {
    /// Whether INT8 is asked for, and there is nowhere to take its scales from.
    pub fn lacks_scales(&self, model: &Onnx) -> bool {
        self.int8 && self.calib.is_none() && !model.is_quantized()
    }

    /// Whether the flags make a model without Q/DQ nodes run in INT8.
    pub fn quantizes(&self) -> bool {
        self.int8 || self.best && self.calib.is_some()
    }

    /// Refuses to make scales up for a plan whose outputs matter. This needs no GPU.
    pub fn check_scales(&self, model: &Onnx, purpose: Purpose) -> Result<()> {
        if purpose == Purpose::Results && self.lacks_scales(model) {
            return Err(Failure::new(
                "--int8 has no scales for this model, so the plan's outputs would be wrong",
                "give a calibration cache with --calib=FILE, or a model with Q/DQ nodes, or use \
                 --fp16. Without scales, an INT8 plan can be timed but not saved or run for its \
                 outputs",
            ));
        }
        Ok(())
    }

    pub(super) fn apply(
        &self,
        mut builder: Builder,
        model: &Onnx,
        purpose: Purpose,
    ) -> Result<Builder> {
        self.check_scales(model, purpose)?;
        builder = self.scales(model)?.into_iter().fold(builder, Builder::int8_scales);
        builder = self.keep_fp32.iter().fold(builder, |b, pattern| b.keep_fp32(pattern));
        builder = set_formats(builder, "input", model.inputs(), &self.input_formats)?;
        builder = set_formats(builder, "output", model.outputs(), &self.output_formats)?;
        let fp16 = self.fp16 || self.best;
        Ok(builder
            .fp16(fp16)
            .bf16(self.bf16 && !fp16)
            .tf32(!self.no_tf32)
            .direct_io(self.direct_io))
    }

    fn scales(&self, model: &Onnx) -> Result<Option<CalibrationCache>> {
        if self.lacks_scales(model) {
            tracing::warn!(
                "--int8 has no scales, so they are made up, and only the times are real"
            );
            return Ok(Some(CalibrationCache::uniform(model, 1.0 / 127.0)));
        }
        match &self.calib {
            Some(_) if model.is_quantized() => {
                tracing::warn!("ignoring --calib: the model's Q/DQ nodes have their own scales");
            }
            Some(path) if self.quantizes() => return Ok(Some(CalibrationCache::read(path)?)),
            Some(_) => tracing::warn!("ignoring --calib: it is only for --int8 and --best"),
            None if self.best && !model.is_quantized() => {
                tracing::info!("--best is fp16 here, since INT8 needs --calib or Q/DQ nodes.");
            }
            None => {}
        }
        Ok(None)
    }
}

/// Gives each of a model's inputs or outputs its format. `role` says which they are.
fn set_formats(
    builder: Builder,
    role: &str,
    tensors: &[TensorInfo],
    formats: &[IoFormat],
) -> Result<Builder> {
    if formats.len() > 1 && formats.len() != tensors.len() {
        let names = Vec::from_iter(tensors.iter().map(|tensor| &tensor.name));
        return Err(Failure::new(
            format_args!("--{role}IOFormats has {} formats, for {role}s {names:?}", formats.len()),
            "give one format for each in that order, or one for all",
        ));
    }
    let pairs = tensors.iter().zip(formats.iter().cycle());
    Ok(pairs.fold(builder, |builder, (tensor, (data_type, layouts))| {
        let data_type = data_type.unwrap_or(tensor.data_type);
        match data_type == tensor.data_type && layouts[..] == [TensorFormat::Linear] {
            true => builder,
            false => builder.io_format(&tensor.name, data_type, layouts),
        }
    }))
}
