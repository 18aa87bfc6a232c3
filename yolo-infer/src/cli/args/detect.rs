//! The flags of `detect`.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use clap::{ArgAction::Set, Args, ValueEnum};
use trt_console::Result;
use yolo_infer::{
    Thresholds,
    job::{Outputs, Settings},
    media::{
        source::Shard,
        video::{Camera, Flip},
    },
    output::LabelFormat,
    pipeline::{ModelSettings, Pipeline},
    render::Style,
};

use super::{ModelArgs, NO_AUGMENT, NO_DNN, values};

#[derive(Debug, Args)]
pub struct DetectArgs {
    /// An image, video, folder, glob, .txt or .streams list, URL, camera index, csi://N or
    /// GStreamer pipeline, or - for standard input [default: a demo picture of shapes]
    #[arg(long, num_args = 1.., action = Set)]
    pub source: Vec<PathBuf>,

    /// Look at every Nth frame of a video or stream
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = values::count::<1_000_000>)]
    pub vid_stride: usize,

    /// Where video is decoded; auto takes the model's GPU for H.264, HEVC and AV1
    #[arg(long, value_name = "WHERE", default_value = "auto")]
    video_decoder: VideoDecoder,

    /// Give up on a download, or reconnect to a stream, that sends nothing for this long
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = values::seconds)]
    pub stream_timeout: Duration,

    /// Exit with 1, for a supervisor to act on, when no stream has given a frame for this long
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    pub give_up_after: Option<Duration>,

    /// Take part I of N of the source, counted from 0; auto asks Slurm or Kubernetes
    #[arg(long, value_name = "I/N", value_parser = Shard::parse)]
    pub shard: Option<Shard>,

    /// Go on with this job where an earlier run left it, and look again at files that have changed
    #[arg(long)]
    pub resume: bool,

    /// Serve a live page, and /metrics, at this port or address; any but loopback needs YOLO_INFER_TOKEN
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = "8080", value_parser = values::address)]
    pub preview: Option<SocketAddr>,

    #[command(flatten)]
    pub camera: CameraArgs,

    #[command(flatten)]
    pub model: ModelArgs,

    #[command(flatten)]
    pub boxes: BoxArgs,

    #[command(flatten)]
    pub save: SaveArgs,

    #[arg(long, hide = true)]
    augment: bool,
    #[arg(long, hide = true)]
    visualize: bool,
    #[arg(long, hide = true)]
    update: bool,
    #[arg(long, hide = true)]
    dnn: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum VideoDecoder {
    Auto,
    Cpu,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Cameras")]
pub struct CameraArgs {
    /// The size of a camera's frames [default: up to 1280x720 on a Jetson, and elsewhere the camera's own]
    #[arg(long = "camera-size", value_name = "WIDTHxHEIGHT", value_parser = values::size)]
    size: Option<(usize, usize)>,

    /// A camera's frames in a second [default: 30 for csi://, and otherwise the camera's own]
    #[arg(long = "camera-rate", value_name = "N", value_parser = values::count::<999>)]
    rate: Option<usize>,

    /// Turn or mirror a camera's frames
    #[arg(long = "camera-flip", value_name = "HOW", value_parser = values::named(&FLIPS))]
    flip: Option<Flip>,
}

const FLIPS: [(&str, Flip); 5] = [
    ("rotate-180", Flip::Rotate180),
    ("clockwise", Flip::Clockwise),
    ("counterclockwise", Flip::Counterclockwise),
    ("horizontal", Flip::Horizontal),
    ("vertical", Flip::Vertical),
];

#[derive(Debug, Args)]
#[command(next_help_heading = "Boxes")]
pub struct BoxArgs {
    /// Keep boxes with more confidence than this
    #[arg(long, visible_alias = "conf", value_name = "0..1", value_parser = values::fraction,
          allow_negative_numbers = true, default_value_t = Thresholds::default().confidence)]
    pub conf_thres: f32,

    /// Drop a box that overlaps a better one of its class by more than this
    #[arg(long, visible_alias = "iou", value_name = "0..1", value_parser = values::fraction,
          allow_negative_numbers = true, default_value_t = Thresholds::default().iou)]
    iou_thres: f32,

    /// The most boxes in an image
    #[arg(long, value_name = "N", default_value_t = Thresholds::default().max_detections)]
    max_det: usize,

    /// Keep only these classes, by number or name
    #[arg(long, value_name = "CLASS", num_args = 1.., action = Set)]
    pub classes: Vec<String>,

    /// Let a better box of any class drop a box
    #[arg(long)]
    agnostic_nms: bool,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Results")]
pub struct SaveArgs {
    /// Save results in PROJECT/NAME
    #[arg(long, default_value = "runs/detect")]
    pub project: PathBuf,

    /// Save results in PROJECT/NAME; a number is added if that exists
    #[arg(long, default_value = "exp", value_parser = values::path())]
    pub name: PathBuf,

    /// Use PROJECT/NAME even if it exists, as --shard and --resume do
    #[arg(long)]
    pub exist_ok: bool,

    /// Look in a source folder's subfolders too, and save the results in the same subfolders
    #[arg(long)]
    pub keep_folders: bool,

    /// Print a line of JSON for each image or frame
    #[arg(long)]
    pub json: bool,

    /// Leave out the message for each image or frame
    #[arg(long)]
    pub quiet: bool,

    /// Write the boxes, masks, poses or classes to labels/NAME.txt
    #[arg(long)]
    pub save_txt: bool,

    /// Add the confidence to each line of --save-txt
    #[arg(long)]
    pub save_conf: bool,

    /// For --save-txt: 0 for a box's centre and size, 1 for its corners
    #[arg(long, value_name = "0|1", default_value_t = 0, value_parser = clap::value_parser!(u8).range(0..=1))]
    pub save_format: u8,

    /// Write each box's image, class and confidence to predictions.csv
    #[arg(long)]
    pub save_csv: bool,

    /// Write each box's image, frame, time, id, class, confidence and edges in pixels to boxes.csv
    #[arg(long)]
    pub save_boxes: bool,

    /// Write the images and their objects to coco.json, as a COCO dataset
    #[arg(long)]
    pub save_coco: bool,

    /// Save what is in each box to crops/CLASS/
    #[arg(long)]
    pub save_crop: bool,

    /// Do not save pictures or videos
    #[arg(long)]
    pub nosave: bool,

    /// Show the results in a window
    #[arg(long)]
    pub view_img: bool,

    /// The thickness of a box's lines [default: 3, and more on a large picture]
    #[arg(long, value_name = "PIXELS", value_parser = values::count::<100>)]
    pub line_thickness: Option<usize>,

    /// Draw boxes with no text
    #[arg(long)]
    pub hide_labels: bool,

    /// Draw a box's class without its confidence
    #[arg(long)]
    pub hide_conf: bool,

    /// The length of each file in a stream's recording
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = values::seconds)]
    pub segment_time: Duration,

    /// Delete the oldest files of the streams' recordings to stay within this
    #[arg(long, value_name = "MEGABYTES", default_value_t = 2000.0, value_parser = values::positive)]
    pub record_limit: f64,
}

impl BoxArgs {
    fn thresholds(&self) -> Thresholds {
        let mut thresholds = Thresholds::default();
        thresholds.confidence = self.conf_thres;
        thresholds.iou = self.iou_thres;
        thresholds.max_detections = self.max_det;
        thresholds.agnostic = self.agnostic_nms;
        thresholds
    }
}

impl SaveArgs {
    pub fn outputs(&self) -> Outputs {
        Outputs {
            drawn: !self.nosave,
            labels: self.save_txt,
            label_format: LabelFormat {
                with_confidence: self.save_conf,
                as_corners: self.save_format == 1,
            },
            csv: self.save_csv,
            boxes: self.save_boxes,
            coco: self.save_coco,
            mot: None,
            crops: self.save_crop,
            window: self.view_img,
            style: Style {
                thickness: self.line_thickness.map(|pixels| pixels as u32),
                with_label: !self.hide_labels,
                with_confidence: !self.hide_conf,
            },
            segment_time: self.segment_time,
            record_limit: (self.record_limit * 1e6) as u64,
        }
    }
}

impl DetectArgs {
    pub fn settings(&self) -> Result<Settings> {
        Ok(Settings {
            sources: self.source.clone(),
            keep_folders: self.save.keep_folders,
            data: self.model.data.clone(),
            model: ModelSettings {
                thresholds: self.boxes.thresholds(),
                classes: self.boxes.classes.clone(),
                ..self.model.settings()?
            },
            pipeline: Pipeline {
                frame_stride: self.vid_stride,
                gpu_decodes_video: self.video_decoder == VideoDecoder::Auto,
                timeout: self.stream_timeout,
                give_up_after: self.give_up_after,
                camera: Camera {
                    size: self.camera.size,
                    rate: self.camera.rate,
                    flip: self.camera.flip,
                },
                ..self.model.pipeline()
            },
            track: None,
            events: None,
            board: None,
            save: self.save.outputs(),
            project: self.save.project.clone(),
            name: self.save.name.clone(),
            exist_ok: self.save.exist_ok,
            shard: self.shard,
            resume: self.resume,
        })
    }

    pub fn warn_of_unused(&self) {
        super::warn_of_unused(&[
            (self.augment, "--augment", NO_AUGMENT),
            (self.visualize, "--visualize", "only a PyTorch model shows its feature maps"),
            (self.update, "--update", "it rewrites PyTorch checkpoints"),
            (self.dnn, "--dnn", NO_DNN),
            (self.save.save_conf && !self.save.save_txt, "--save-conf", "it needs --save-txt"),
        ]);
    }
}
