//! The flags that govern how a plan is loaded.

use std::path::{Path, PathBuf};

use trt::{LoadOptions, Onnx, WeightBudget, Weights};
use trt_console::{PlanArgs, Result};

use crate::{build::KindArgs, common::load_options, syntax};

#[derive(Debug, clap::Args)]
pub struct LoadArgs {
    #[command(flatten)]
    plan: PlanArgs,

    /// Replace the plan's weights by those of this model
    #[arg(long = "refitFromOnnx", value_name = "MODEL")]
    pub refit_from: Option<PathBuf>,

    /// How much of the weights stays on the GPU: bytes, 2G, 50%, -1 for automatic, or -2 for all
    #[arg(long = "weightStreamingBudget", value_name = "BUDGET", allow_hyphen_values = true)]
    #[arg(value_parser = syntax::budget)]
    budget: Option<WeightBudget>,
}

impl LoadArgs {
    /// The library's settings. `stripped` is the model of a plan that was just built without its
    /// weights, which gets them back unless the flags name others.
    pub fn options(&self, kind: KindArgs, stripped: Option<&Path>) -> Result<LoadOptions> {
        let mut options = load_options(&self.plan)
            .allow_host_code(self.plan.allow_host_code || kind.version_compatible)
            .weight_budget(self.budget.unwrap_or_default());
        options = kind.dla_core.into_iter().fold(options, LoadOptions::dla_core);
        if let Some(path) = self.refit_from.as_deref().or(stripped) {
            options = options.refit(Weights::from_onnx(Onnx::read(path)?));
        }
        Ok(options)
    }
}
