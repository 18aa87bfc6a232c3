//! What the `trt` and `yolo-infer` commands share. It is no part of the library's interface.

pub mod board;
pub mod doctor;
pub mod inspect;
mod log;
pub mod report;

use std::path::PathBuf;

pub use log::LogArgs;

use crate::{LoadOptions, Result};

/// The end of both commands' help.
pub const EXIT_CODES: &str = "\
Exit codes: 0 success, 1 other failure or some inputs failed, 2 usage, 3 plan refused,
4 no usable GPU or TensorRT, 5 GPU fault (restart the process)";

/// The flags that govern loading a plan.
#[derive(Debug, clap::Args)]
pub struct GateArgs {
    /// Run a plan built for another GPU model of the same architecture, at the risk of a crash
    #[arg(long)]
    allow_other_device: bool,

    /// Refuse a plan whose target GPU cannot be told
    #[arg(long)]
    require_verified: bool,
}

impl GateArgs {
    /// The options that the flags stand for.
    pub fn options(&self) -> LoadOptions {
        LoadOptions::new()
            .allow_other_device(self.allow_other_device)
            .require_verified(self.require_verified)
    }
}

/// The flag that loads plugins.
#[derive(Debug, clap::Args)]
pub struct PluginArgs {
    /// Load a TensorRT plugin library, which runs its code; may be repeated
    #[arg(long = "plugin", value_name = "LIB")]
    paths: Vec<PathBuf>,
}

impl PluginArgs {
    /// Loads the libraries.
    ///
    /// # Safety
    /// As for [`load_plugin`](crate::load_plugin).
    pub unsafe fn load(&self) -> Result<()> {
        // SAFETY: the caller's word.
        self.paths.iter().try_for_each(|path| unsafe { crate::load_plugin(path) })
    }
}
