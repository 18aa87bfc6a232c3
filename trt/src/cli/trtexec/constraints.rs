//! trtexec's flags that overrule or refine the precision, as changes to the flags of `trt build`.

use trt::{DataType, Onnx, arrays::raw::fits};
use trt_console::{Failure, Result};

use crate::{
    build::{BuildArgs, PrecisionArgs},
    syntax::{self, Named},
};

#[derive(Debug, clap::Args)]
pub struct ConstraintArgs {
    /// Follow the model's own types, whatever --fp16, --bf16 and --int8 say
    #[arg(long = "stronglyTyped", conflicts_with = "best")]
    strongly_typed: bool,

    /// Whether the next two flags apply
    #[arg(long = "precisionConstraints", value_name = "MODE", default_value = "none")]
    #[arg(value_parser = ["none", "prefer", "obey"])]
    constraints: String,

    /// The types that layers compute in, as in /head/*:fp32
    #[arg(long = "layerPrecisions", value_name = "LAYER:TYPE,...", value_delimiter = ',')]
    #[arg(value_parser = syntax::layer_types)]
    precisions: Vec<Named<Vec<DataType>>>,

    /// The types of layers' outputs
    #[arg(long = "layerOutputTypes", value_name = "LAYER:TYPE,...", value_delimiter = ',')]
    #[arg(value_parser = syntax::layer_types)]
    output_types: Vec<Named<Vec<DataType>>>,
}

impl ConstraintArgs {
    pub fn apply(&self, build: &mut BuildArgs, model: &Onnx) -> Result<()> {
        let flags = &mut build.precision;
        if self.strongly_typed {
            let narrow =
                [("fp16", &mut flags.fp16), ("bf16", &mut flags.bf16), ("int8", &mut flags.int8)];
            for (name, is_on) in narrow {
                if std::mem::take(is_on) {
                    tracing::warn!("ignoring --{name}: --stronglyTyped follows the model's types");
                }
            }
        } else if build.kind.dla_core.is_some() && !flags.quantizes() {
            // A DLA has no fp32, so trtexec turns fp16 on.
            flags.fp16 = true;
        }
        if self.constraints != "none" {
            return self.pin_layers(flags, model);
        }
        if !self.precisions.is_empty() || !self.output_types.is_empty() {
            tracing::warn!("ignoring the types of layers: they need --precisionConstraints");
        }
        Ok(())
    }

    /// Keeps in fp32 the layers that are to have it. Any other may only be asked for the type that
    /// it gets anyway.
    fn pin_layers(&self, flags: &mut PrecisionArgs, model: &Onnx) -> Result<()> {
        let usual = match (flags.fp16 || flags.best, flags.bf16) {
            (true, _) => DataType::F16,
            (false, true) => DataType::Bf16,
            (false, false) => DataType::F32,
        };
        let layers = self.precisions.iter().chain(&self.output_types);
        let (pinned, others): (Vec<_>, Vec<_>) =
            layers.partition(|(_, types)| types.iter().all(|it| *it == DataType::F32));
        let is_met = |(name, types): &&Named<Vec<DataType>>| {
            types.iter().all(|it| *it == usual) && !pinned.iter().any(|(kept, _)| fits(kept, name))
        };
        // Nothing here can widen what is narrow in the model itself, or keep a layer out of INT8.
        let is_narrow = [DataType::F16, DataType::Bf16].into_iter().any(|it| model.uses(it));
        let unmet = match is_narrow || flags.quantizes() || model.is_quantized() {
            true => pinned.first().or(others.first()).copied(),
            false => others.iter().copied().find(|layer| !is_met(layer)),
        };
        if let Some((name, types)) = unmet {
            return Err(Failure::new(
                format_args!("making layer {name:?} {} is not supported", types[0]),
                "trt can keep layers of an fp32 model in fp32 under --fp16 or --bf16; for anything \
                 else, put Cast or Q/DQ nodes in the model",
            ));
        }
        if usual != DataType::F32 {
            flags.keep_fp32.extend(pinned.into_iter().map(|(name, _)| name.clone()));
        }
        Ok(())
    }
}
