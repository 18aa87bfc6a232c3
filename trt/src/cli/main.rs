//! The `trt` command. Each subcommand turns its flags into the library's settings, makes a few
//! calls, and prints what they return. With trtexec's flags and no subcommand, it acts as trtexec.

mod bench;
mod build;
mod common;
mod doctor;
mod inputs;
mod inspect;
mod load;
mod run;
mod serve;
mod source;
mod syntax;
mod trtexec;
mod verify;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use common::execute;
use trt::{Error, arrays::ArrayError};
use trt_console::{DoctorArgs, EXIT_CODES, Failure, Kind, LogArgs, parse_arguments};

/// Build, run, check, time and serve TensorRT plans
///
/// With trtexec's flags and no command, or through a link named trtexec, it does what trtexec does.
#[derive(Parser)]
#[command(version, after_help = examples(&[
    "trt doctor",
    "trt build model.onnx --fp16",
    "trt verify model.plan --onnx model.onnx",
    "trt bench model.plan",
    "trt --onnx=model.onnx --saveEngine=model.plan --fp16",
]))]
struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    log: LogArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Build a plan from an ONNX model
    #[command(after_help = examples(&[
        "trt build model.onnx --fp16",
        "trt build model.onnx -o model.plan --shapes=images:1x3x640x640",
        "trt build model.onnx --minShapes=ids:1x1 --optShapes=ids:1x128 --maxShapes=ids:8x512",
    ]))]
    Build(build::Args),
    /// Run a plan or ONNX model once, with .npy files in and out
    #[command(after_help = examples(&[
        "trt run model.plan --input images=images.npy -o results",
        "trt run model.onnx --seed 1",
    ]))]
    Run(run::Args),
    /// Compare a plan with its ONNX model on the CPU
    #[command(after_help = examples(&[
        "trt verify model.plan --onnx model.onnx",
        "trt verify model.plan --onnx model.onnx --input images.npy --atol 0.05",
    ]))]
    Verify(verify::Args),
    /// Measure latency, and say why it jumps
    #[command(after_help = examples(&[
        "trt bench model.plan",
        "trt bench model.onnx --fp16 --duration 30 --plot latency.svg",
        "trt bench model.plan --iterations 1000 --json",
    ]))]
    Bench(bench::Args),
    /// Serve a folder of plans and ONNX models to Triton's clients, over HTTP and gRPC
    #[command(after_help = examples(&[
        "trt serve --model-repository models",
        "trt serve --model-repository models --device cpu --http-port 9000 --grpc-port 9001",
        "trt serve --model-repository models --model-control-mode poll",
    ]))]
    Serve(serve::Args),
    /// Check the driver, the GPUs and TensorRT, and whether they fit together
    #[command(after_help = examples(&[
        "trt doctor",
        "trt doctor model.plan --plugin libmine.so",
        "trt doctor --thorough --json",
    ]))]
    Doctor(DoctorArgs),
    /// Show what a plan or ONNX file is, and whether it would load here
    #[command(after_help = examples(&[
        "trt inspect model.plan",
        "trt inspect model.onnx --json",
    ]))]
    Inspect(inspect::Args),
}

/// The end of a help page: the exit codes, and some command lines to copy.
fn examples(lines: &[&str]) -> String {
    format!("{EXIT_CODES}\n\nExamples:\n  {}", lines.join("\n  "))
}

/// Gives a library's error its exit code.
fn classify(failure: Failure) -> Failure {
    let kind = match failure.downcast_ref::<Error>() {
        // The library's remedy names a method, and the command has several flags for it.
        Some(Error::BuildShape { input, problem, .. }) => {
            return Failure::new(
                format_args!("input {input} {problem}"),
                "give its shape, as in --shapes=NAME:1x3x640x640, or its range with --minShapes, \
                 --optShapes and --maxShapes",
            );
        }
        Some(Error::Array(ArrayError::Ambiguous { .. })) => Kind::Usage,
        Some(error) => Kind::from_exit_code(error.kind().exit_code()),
        None => failure.kind(),
    };
    failure.with_kind(kind)
}

fn main() -> ExitCode {
    let line: Vec<_> = std::env::args_os().collect();
    if trtexec::is_meant(&line, Command::has_subcommand) {
        return trtexec::main(&line);
    }
    let cli = parse_arguments::<Cli>().unwrap_or_else(|error| error.exit());
    trt_console::install_log(cli.log.verbose, str::to_owned);
    match &cli.command {
        Command::Build(args) => execute(&args.common, |report| build::run(args, report)),
        Command::Run(args) => execute(&args.common, |report| run::run(args, report)),
        Command::Verify(args) => execute(&args.common, |report| verify::run(args, report)),
        Command::Bench(args) => execute(&args.common, |report| bench::run(args, report)),
        Command::Serve(args) => serve::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Inspect(args) => inspect::run(args),
    }
}
