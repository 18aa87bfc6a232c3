//! The `yolo-infer` command. [`args`] turns its flags into the library's settings, and a module for
//! each subcommand prints what the library reports.

#![deny(unsafe_code)]

mod args;
mod bench;
mod build;
mod detect;
mod failure;
mod preview;
mod progress;
mod secrets;
mod track;
mod val;

use std::process::ExitCode;

use args::{Cli, Command};
use clap::CommandFactory;
use trt::{
    ErrorKind,
    diagnosis::{Plugins, doctor},
};
use trt_console::{DoctorArgs, PluginArgs, Report, Result};

fn main() -> ExitCode {
    let cli: Cli = trt_console::parse_arguments()
        .unwrap_or_else(|error| trt_console::exit_with_usage(&error, secrets::hide_in));
    trt_console::install_log(cli.log.verbose, failure::with_flags);
    secrets::erase();
    let result = match &cli.command {
        Command::Detect(args) => detect::run(args),
        Command::Track(args) => track::run(args),
        Command::Val(args) => val::run(args),
        Command::Bench(args) => bench::run(args),
        Command::OpenGpu { index } => bench::open_gpu(*index),
        Command::Build(args) => build::run(args),
        Command::Doctor(DoctorArgs { question: Some(question), .. }) => {
            trt_console::print(&doctor::answer(question))
        }
        Command::Doctor(args) => return doctor(args),
        Command::Completions { shell } => completions(*shell),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure::report(failure, cli.command.weights()),
    }
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "yolo-infer", &mut script);
    trt_console::print(&String::from_utf8_lossy(&script))
}

fn doctor(args: &DoctorArgs) -> ExitCode {
    let findings = doctor::examine(&doctor::Options {
        device: args.device,
        thorough: args.thorough,
        plan: args.plan.clone(),
        load: args::load_options(&args.load),
        plugins: plugins(&args.plugins),
        helper: Some(DoctorArgs::helper),
    });
    Report::of(&findings).conclude(args.json, findings.failure.map_or(0, ErrorKind::exit_code))
}

#[allow(unsafe_code, reason = "plugins are native code")]
fn plugins(args: &PluginArgs) -> Plugins {
    // SAFETY: a plugin must be sound and built for this TensorRT. The user vouches for that by
    // naming it with --plugin, whose help says that it runs the library's code.
    unsafe { Plugins::trusted(&args.paths) }
}
