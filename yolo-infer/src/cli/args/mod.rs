//! The command line, and the library's settings that it stands for.

mod detect;
mod model;
mod track;
mod val;
mod values;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{Args, Parser, Subcommand};
pub use detect::DetectArgs;
use model::{LayoutArgs, SizeArgs};
pub use model::{ModelArgs, load_options};
pub use track::TrackArgs;
use trt_console::{DoctorArgs, EXIT_CODES, LogArgs, PluginArgs, Result};
pub use val::ValArgs;
use yolo_infer::{Backend, bench, pipeline::ModelSettings, plan};

/// YOLO on TensorRT: boxes, masks, poses, tracks and counts
#[derive(Debug, Parser)]
// Python's argparse takes any unambiguous start of a flag, and the last of two.
#[command(version, infer_long_args = true, args_override_self = true, after_help = examples(&[
    "yolo-infer detect",
    "yolo-infer detect --weights yolov5n --source photo.jpg",
    "yolo-infer val --weights best.onnx --data data.yaml",
    "yolo-infer build --weights best.onnx --half",
]))]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    #[command(flatten)]
    pub log: LogArgs,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Detect objects in images, videos and streams, as detect.py does
    #[command(after_help = examples(&[
        "yolo-infer detect --weights yolov5n --source photo.jpg",
        "yolo-infer detect --weights best.onnx --source photos/ --save-txt --nosave --resume",
        "yolo-infer detect --weights yolov5s --source clip.mp4 --classes person --json",
        "yolo-infer detect --weights yolov5n --source 0 --view-img",
    ]))]
    Detect(DetectArgs),
    /// Detect objects in videos and streams, give each an id that lasts, and count them
    #[command(after_help = examples(&[
        "yolo-infer track --weights yolov5n --source door.mp4 --classes person",
        "yolo-infer track --weights yolov5n --source rtsp://camera/door --json --nosave",
        "yolo-infer track --weights yolov5n --source rtsp://camera/door --zones door.toml --preview --nosave",
        "yolo-infer track --detections det.txt --fps 30 --save-mot tracks.txt",
    ]))]
    Track(TrackArgs),
    /// Measure a model's accuracy on labelled images, as val.py does
    #[command(after_help = examples(&[
        "yolo-infer val --weights best.onnx --data data.yaml",
        "yolo-infer val --weights yolov5n --source val2017/ --annotations instances_val2017.json",
    ]))]
    Val(ValArgs),
    /// Time a model on this GPU, from the bare engine to whole folders
    #[command(after_help = examples(&[
        "yolo-infer bench --weights yolov5n",
        "yolo-infer bench --weights best.onnx --half --source photos/ --json",
        "yolo-infer bench --weights yolov5n --video clip.mp4",
    ]))]
    Bench(BenchArgs),
    /// Start the driver and do nothing else, for bench to time
    #[command(hide = true)]
    OpenGpu { index: usize },
    /// Build a TensorRT plan from an ONNX model
    #[command(after_help = examples(&[
        "yolo-infer build --weights best.onnx --half",
        "yolo-infer build --weights best.onnx --batch 32 --output many.plan",
        "yolo-infer build --weights best.onnx --int8 --calibration photos/",
    ]))]
    Build(BuildArgs),
    /// Check the driver, the GPUs and TensorRT, and whether they fit together
    #[command(after_help = examples(&[
        "yolo-infer doctor",
        "yolo-infer doctor best.plan",
        "yolo-infer doctor --thorough --json",
    ]))]
    Doctor(DoctorArgs),
    /// Print a script that makes a shell complete this command's flags
    #[command(after_help = examples(&[
        "source <(yolo-infer completions bash)",
        "yolo-infer completions fish > ~/.config/fish/completions/yolo-infer.fish",
    ]))]
    Completions { shell: clap_complete::Shell },
}

#[derive(Debug, Args)]
#[command(
    mut_arg("device", |flag| flag.help("One GPU's index [default: 0]")),
    mut_arg("batch_size", |flag| flag.help("The batch for throughput [default: as detect chooses for many images]"))
)]
pub struct BenchArgs {
    /// Typical images: files, folders, globs or lists [default: the demo picture]
    #[arg(long, value_name = "DIR", num_args = 1.., action = clap::ArgAction::Set)]
    pub source: Vec<PathBuf>,

    /// The image for latency and start-up [default: the first of --source]
    #[arg(long, value_name = "FILE")]
    pub image: Option<PathBuf>,

    /// A typical video file, which is timed whole: decoded alone, and then to labels
    #[arg(long, value_name = "FILE")]
    pub video: Option<PathBuf>,

    /// How many frames, and how many files, are timed
    #[arg(long, value_name = "N", default_value_t = 20_000, value_parser = values::count::<10_000_000>)]
    pub count: usize,

    /// Time fewer, if that many would take longer than this
    #[arg(long, value_name = "N", default_value_t = 15, value_parser = values::count::<86_400>)]
    pub seconds: usize,

    /// Print the figures as JSON
    #[arg(long)]
    pub json: bool,

    #[command(flatten)]
    pub model: ModelArgs,
}

#[derive(Debug, Args)]
#[command(mut_arg("batch_size", |flag| flag.help("How many images the plan runs at once; fewer take as long [default: 1]")))]
// A plan does not keep these, so they serve only to prepare the images.
#[command(mut_group("LayoutArgs", |flags| flags.requires("calibration")))]
pub struct BuildArgs {
    /// An ONNX model, or one of yolov5n, yolov5s, yolov5m, yolov5l and yolov5x to download
    #[arg(long, value_name = "FILE")]
    pub weights: PathBuf,

    /// Where to write the plan [default: beside the model, as .plan]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    #[command(flatten)]
    pub size: SizeArgs,

    /// Build in INT8, with scales from --calibration; a model with Q/DQ nodes needs neither
    #[arg(long, requires = "calibration")]
    pub int8: bool,

    /// Typical images for --int8: a folder, a glob or a list
    #[arg(long, value_name = "DIR", requires = "int8")]
    pub calibration: Option<PathBuf>,

    /// The index of the GPU to build for [default: 0; with no GPU, TensorRT-RTX builds a portable plan]
    #[arg(long, value_name = "INDEX", value_parser = values::gpu_index)]
    pub device: Option<usize>,

    /// Build for any GPU from sm_80 on; needs TensorRT-RTX
    #[arg(long, conflicts_with = "device")]
    pub portable: bool,

    #[command(flatten)]
    pub plugins: PluginArgs,

    #[command(flatten, next_help_heading = "Only with --calibration")]
    pub layout: LayoutArgs,
}

impl Command {
    /// The model as the user named it.
    pub fn weights(&self) -> Option<&Path> {
        match self {
            Self::Detect(DetectArgs { model, .. })
            | Self::Track(TrackArgs { detect: DetectArgs { model, .. }, .. })
            | Self::Val(ValArgs { model, .. })
            | Self::Bench(BenchArgs { model, .. }) => model.weights.first().map(PathBuf::as_path),
            Self::Build(args) => Some(&args.weights),
            _ => None,
        }
    }
}

impl BenchArgs {
    pub fn settings(&self) -> Result<bench::Settings> {
        Ok(bench::Settings {
            model: self.model.settings()?,
            sources: self.source.clone(),
            image: self.image.clone(),
            video: self.video.clone(),
            count: self.count,
            time_limit: Duration::from_secs(self.seconds as u64),
        })
    }
}

impl BuildArgs {
    pub fn settings(&self) -> Result<plan::Settings> {
        let model = ModelSettings {
            weights: Some(self.weights.clone()),
            devices: Vec::from_iter(self.device.map(Backend::Gpu)),
            ..model::input_settings(&self.size, &self.layout)?
        };
        Ok(plan::Settings { model, calibration: self.calibration.clone(), portable: self.portable })
    }
}

/// The end of a help page: the exit codes, and some command lines to copy.
fn examples(lines: &[&str]) -> String {
    format!("{EXIT_CODES}\n\nExamples:\n  {}", lines.join("\n  "))
}

/// Warns of flags that are accepted for the sake of existing scripts, and have no effect. Each entry
/// has whether the flag was given, its name, and why it is ignored.
fn warn_of_unused(flags: &[(bool, &str, &str)]) {
    for (_, flag, why) in flags.iter().filter(|(is_given, ..)| *is_given) {
        tracing::warn!("{flag} is ignored: {why}");
    }
}

const NO_AUGMENT: &str = "only a PyTorch model can augment, so each image is run once";
const NO_DNN: &str = "the model runs on TensorRT or the CPU backend, not on OpenCV";

#[cfg(test)]
mod tests {
    #[test]
    fn the_flags_are_consistent() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
