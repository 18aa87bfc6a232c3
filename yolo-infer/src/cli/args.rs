//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use trt::cli::{EXIT_CODES, GateArgs, LogArgs, PluginArgs};
use yolo_infer::{Backend, Thresholds};

/// YOLOv5 detection on TensorRT
#[derive(Debug, Parser)]
#[command(version, after_help = EXIT_CODES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    #[command(flatten)]
    pub log: LogArgs,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Detect objects in an image or a folder of images
    Detect(DetectArgs),
    /// Build a TensorRT plan from an ONNX model
    Build(BuildArgs),
    /// Check the driver, the GPUs and TensorRT, and whether they fit together
    Doctor(trt::cli::doctor::Args),
}

#[derive(Debug, Args)]
#[command(after_help = EXIT_CODES, args_override_self = true)]
pub struct DetectArgs {
    /// A .plan, .engine or .onnx file [default: a demo model that finds shapes]
    #[arg(long, value_name = "FILE")]
    pub weights: Option<PathBuf>,

    /// An image, or a folder of them [default: a demo picture of shapes]
    #[arg(long, value_name = "PATH")]
    pub source: Option<PathBuf>,

    /// Keep boxes with more confidence than this
    #[arg(long, visible_alias = "conf", value_name = "0..1", value_parser = fraction, allow_negative_numbers = true,
          default_value_t = Thresholds::default().confidence)]
    conf_thres: f32,

    /// Drop a box that overlaps a better one of its class by more than this
    #[arg(long, visible_alias = "iou", value_name = "0..1", value_parser = fraction, allow_negative_numbers = true,
          default_value_t = Thresholds::default().iou)]
    iou_thres: f32,

    /// The most boxes in an image
    #[arg(long, value_name = "N", default_value_t = Thresholds::default().max_detections)]
    max_det: usize,

    /// A GPU's index, or cpu [default: GPU 0, or the CPU for an ONNX model if there is none]
    #[arg(long, value_parser = backend, default_value = "", hide_default_value = true)]
    pub device: Backend,

    /// Write the boxes to labels/NAME.txt
    #[arg(long)]
    pub save_txt: bool,

    /// Add the confidence to each line of --save-txt
    #[arg(long)]
    pub save_conf: bool,

    /// Do not save pictures
    #[arg(long)]
    pub nosave: bool,

    /// Save results in PROJECT/NAME
    #[arg(long, default_value = "runs/detect")]
    pub project: PathBuf,

    /// Save results in PROJECT/NAME; a number is added if that exists
    #[arg(long, default_value = "exp")]
    pub name: PathBuf,

    /// Use PROJECT/NAME even if it exists
    #[arg(long)]
    pub exist_ok: bool,

    #[command(flatten)]
    pub gate: GateArgs,

    #[command(flatten)]
    pub plugins: PluginArgs,
}

impl DetectArgs {
    pub fn thresholds(&self) -> Thresholds {
        let mut thresholds = Thresholds::default();
        thresholds.confidence = self.conf_thres;
        thresholds.iou = self.iou_thres;
        thresholds.max_detections = self.max_det;
        thresholds
    }
}

#[derive(Debug, Args)]
#[command(after_help = EXIT_CODES, args_override_self = true)]
pub struct BuildArgs {
    /// The ONNX model
    #[arg(long, value_name = "FILE")]
    pub weights: PathBuf,

    /// Where to write the plan [default: beside the model, as .plan]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// The index of the GPU to build for [default: 0; with no GPU, TensorRT-RTX builds a portable plan]
    #[arg(long, value_name = "INDEX", value_parser = gpu_index)]
    pub device: Option<usize>,

    /// Build for any GPU from sm_80 on; needs TensorRT-RTX
    #[arg(long, conflicts_with = "device")]
    pub portable: bool,

    #[command(flatten)]
    pub plugins: PluginArgs,
}

fn fraction(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|value| (0.0..=1.0).contains(value)).ok_or("give a number from 0 to 1")
}

fn gpu_index(text: &str) -> Result<usize, &'static str> {
    text.trim().trim_start_matches("cuda:").parse().map_err(|_| "give one GPU's index, such as 0")
}

fn backend(text: &str) -> Result<Backend, &'static str> {
    match text.trim().to_lowercase().as_str() {
        "" => Ok(Backend::Auto),
        "cpu" => Ok(Backend::Cpu),
        "cuda" => Ok(Backend::Gpu(0)),
        index => gpu_index(index)
            .map(Backend::Gpu)
            .map_err(|_| "give one GPU's index, such as 0, or cpu"),
    }
}
