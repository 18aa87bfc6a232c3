//! The flags that choose a model and where it runs.

use std::path::PathBuf;

use clap::{ArgAction::Set, Args};
use trt::LoadOptions;
use trt_console::{Failure, PlanArgs, PluginArgs, Result};
use yolo_infer::{
    InputPixels, Layout, Task,
    pipeline::{JpegDecoder, ModelSettings, Pipeline},
};

use super::values::{self, Devices};

#[derive(Debug, Args)]
#[command(next_help_heading = "Model")]
pub struct ModelArgs {
    /// A .plan, .engine or .onnx file, or one of yolov5n, yolov5s, yolov5m, yolov5l and yolov5x to
    /// download [default: a demo model that finds shapes]
    #[arg(long, value_name = "FILE", num_args = 1.., action = Set)]
    pub weights: Vec<PathBuf>,

    /// A dataset's YAML file, or a text file with a class name on each line
    #[arg(long, value_name = "FILE")]
    pub data: Option<PathBuf>,

    #[command(flatten)]
    size: SizeArgs,

    /// GPUs such as 0 or 0,1, or cpu [default: GPU 0, or the CPU for an ONNX model if there is none]
    #[arg(long, value_parser = values::devices, default_value = "", hide_default_value = true)]
    device: Devices,

    /// Threads that read and decode images, and as many again to save them [default: one for each core, up to 16]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8))]
    workers: Option<u8>,

    /// Where JPEG files are decoded; auto takes the GPU from 1,000 files on, unless it is a Jetson's
    #[arg(long, value_name = "WHERE", default_value = "auto", value_parser = values::named(&DECODERS))]
    jpeg_decoder: JpegDecoder,

    #[command(flatten)]
    layout: LayoutArgs,

    #[command(flatten)]
    plans: PlanArgs,

    #[command(flatten)]
    pub plugins: PluginArgs,
}

#[derive(Debug, Args)]
pub struct LayoutArgs {
    /// What the model finds, if it has lost the metadata that says so
    #[arg(long, value_name = "TASK", value_parser = values::named(&Task::ALL))]
    model_task: Option<Task>,
    /// How to read outputs that fit more than one layout
    #[arg(long, value_parser = values::named(&Layout::ALL))]
    layout: Option<Layout>,

    /// What the model's input holds, where the model does not show it: from 0 to 1, or to 255
    #[arg(long, value_parser = values::named(&InputPixels::ALL))]
    pixels: Option<InputPixels>,

    /// For a model cut before its head: each anchor's width and height, from the finest head on
    #[arg(long, value_name = "PIXELS", num_args = 1.., action = Set, value_delimiter = ',', value_parser = values::positive)]
    anchors: Vec<f64>,
}

#[derive(Debug, Args)]
pub struct SizeArgs {
    /// The input's height, and its width if that differs [default: the model's own, or 640]
    #[arg(long, visible_aliases = ["img", "img-size"], value_names = ["HEIGHT", "WIDTH"], num_args = 1..=2,
          action = Set, value_parser = values::count::<16_384>)]
    imgsz: Vec<usize>,

    /// How many images run at once: on a GPU as the model allows, on the CPU one per core at most
    /// [default: by the source]
    #[arg(long, visible_alias = "batch", value_name = "N", value_parser = values::count::<1024>)]
    batch_size: Option<usize>,

    /// Build an fp32 ONNX model in fp16, which is the default on a Jetson
    #[arg(long, overrides_with = "no_half")]
    half: bool,

    /// Keep an fp32 ONNX model in fp32
    #[arg(long, overrides_with = "half")]
    no_half: bool,
}

const DECODERS: [(&str, JpegDecoder); 3] =
    [("auto", JpegDecoder::Auto), ("cpu", JpegDecoder::Cpu), ("gpu", JpegDecoder::Gpu)];

impl ModelArgs {
    pub fn settings(&self) -> Result<ModelSettings> {
        if self.weights.len() > 1 {
            let help = "give --weights one model";
            return Err(Failure::usage("only PyTorch can run an ensemble", help));
        }
        Ok(ModelSettings {
            weights: self.weights.first().cloned(),
            devices: self.device.0.clone(),
            jpeg_decoder: self.jpeg_decoder,
            load: load_options(&self.plans),
            ..input_settings(&self.size, &self.layout)?
        })
    }

    /// The default pipeline, with the threads of `--workers`.
    pub fn pipeline(&self) -> Pipeline {
        let usual = Pipeline::default();
        Pipeline { threads: self.workers.map_or(usual.threads, usize::from), ..usual }
    }
}

/// The settings for a model's input and outputs, which `build` shares with the other subcommands.
pub fn input_settings(size: &SizeArgs, layout: &LayoutArgs) -> Result<ModelSettings> {
    let (anchors, []) = layout.anchors.as_chunks() else {
        let help = "give a width and a height for each";
        return Err(Failure::usage("--anchors has an odd count of numbers", help));
    };
    let width_and_height = size.imgsz.last().zip(size.imgsz.first());
    Ok(ModelSettings {
        input_size: width_and_height.map(|(&width, &height)| (width as u32, height as u32)),
        batch: size.batch_size,
        fp16: (size.half || size.no_half).then_some(size.half),
        task: layout.model_task,
        layout: layout.layout,
        pixels: layout.pixels,
        anchors: anchors.into(),
        ..ModelSettings::default()
    })
}

pub fn load_options(args: &PlanArgs) -> LoadOptions {
    LoadOptions::new()
        .allow_other_device(args.allow_other_device)
        .require_verified(args.require_verified)
        .allow_host_code(args.allow_host_code)
}
