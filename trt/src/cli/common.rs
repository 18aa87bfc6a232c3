//! What `build`, `run`, `verify` and `bench` have in common, and the flags of `trt_console` as
//! the library's settings.

use std::process::ExitCode;

use trt::{
    Device, LoadOptions, Release,
    diagnosis::{Plugins, release_json},
};
use trt_console::{Failure, PlanArgs, PluginArgs, Report, Result};

/// The flags that all four commands have.
#[derive(Debug, clap::Args)]
#[command(mut_arg("paths", |plugin| plugin.visible_aliases(["plugins", "staticPlugins"])))]
pub struct CommonArgs {
    /// The index of the GPU [default: 0]
    #[arg(long, value_name = "INDEX")]
    pub device: Option<usize>,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    plugins: PluginArgs,

    #[command(flatten)]
    _ignored: IgnoredArgs,
}

/// trtexec's flags that change nothing in a subcommand.
#[derive(Debug, clap::Args)]
struct IgnoredArgs {
    #[arg(long = "explicitBatch", hide = true, action = clap::ArgAction::Count)]
    #[arg(aliases = ["skipInference", "buildOnly", "stronglyTyped", "useSpinWait", "dumpProfile"])]
    _count: u8,
}

impl CommonArgs {
    pub fn device(&self) -> trt::Result<Device> {
        Device::new(self.device.unwrap_or(0))
    }
}

/// Loads the plugins, runs a command, and prints what it found even if it then failed.
pub fn execute(args: &CommonArgs, command: impl Fn(&mut Report) -> Result<()>) -> ExitCode {
    let mut report = Report::default();
    let loaded = plugins(&args.plugins).load().map_err(Failure::from);
    let failure = loaded.and_then(|()| command(&mut report)).err().map(crate::classify);
    report.value("error", failure.as_ref().map(Failure::json));
    let code = report.conclude(args.json, 0);
    failure.map_or(code, Failure::report)
}

/// Adds a release of TensorRT to the report.
pub fn add_release(report: &mut Report, label: &str, release: Release) {
    report.row(label, release);
    report.value("tensorrt", release_json(release));
}

/// The settings for the flags that decide which plans may be loaded.
pub fn load_options(args: &PlanArgs) -> LoadOptions {
    LoadOptions::new()
        .allow_other_device(args.allow_other_device)
        .require_verified(args.require_verified)
        .allow_host_code(args.allow_host_code)
}

/// The libraries that `--plugin` names, not yet loaded.
pub fn plugins(args: &PluginArgs) -> Plugins {
    // SAFETY: a plugin must be sound and built for this TensorRT. The user vouches for that by
    // naming it with --plugin, whose help says that it runs the library's code.
    unsafe { Plugins::trusted(&args.paths) }
}
