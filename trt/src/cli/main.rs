//! The `trt` command.

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use trt::cli::{EXIT_CODES, LogArgs, doctor, inspect};

/// Check a TensorRT installation, and look into plans and ONNX models
#[derive(Parser)]
#[command(version, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    log: LogArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Check the driver, the GPUs and TensorRT, and whether they fit together
    Doctor(doctor::Args),
    /// Show what a plan or ONNX file is, and whether it would load here
    Inspect(inspect::Args),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    cli.log.install();
    // SAFETY: the user named any plugin libraries in order to run them, and so vouches for them.
    unsafe {
        match &cli.command {
            Command::Doctor(args) => doctor::run(args),
            Command::Inspect(args) => inspect::run(args),
        }
    }
}
