//! The `yolo-infer` command.

#![deny(unsafe_code)]

mod args;
mod build;
mod decode;
mod demo;
mod detect;
mod failure;
mod output;
mod source;

use std::process::ExitCode;

use args::{Cli, Command};
use clap::Parser;
use failure::Failure;

fn main() -> ExitCode {
    let cli = Cli::parse();
    cli.log.install();
    let result = match &cli.command {
        Command::Detect(args) => detect::run(args),
        Command::Build(args) => build::run(args),
        Command::Doctor(args) => return doctor(args),
    };
    result.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

#[allow(unsafe_code, reason = "it loads native code")]
fn load_plugins(plugins: &trt::cli::PluginArgs) -> trt::Result<()> {
    // SAFETY: the user named these libraries in order to run them, and so vouches for them.
    unsafe { plugins.load() }
}

#[allow(unsafe_code, reason = "it loads native code")]
fn doctor(args: &trt::cli::doctor::Args) -> ExitCode {
    // SAFETY: as in `load_plugins`.
    unsafe { trt::cli::doctor::run(args) }
}
