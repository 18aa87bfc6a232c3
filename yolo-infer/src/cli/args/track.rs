//! The flags of `track`, which are those of `detect` and a few more.

use std::{path::PathBuf, time::Duration};

use clap::Args;
use trt_console::Result;
use yolo_infer::{job, track};

use super::{DetectArgs, values};

#[derive(Debug, Args)]
#[command(
    mut_arg("project", |flag| flag.default_value("runs/track")),
    mut_arg("source", |flag| flag.required_unless_present("detections").help(
        "Videos or streams: a file, folder, glob, .streams list, URL, camera index, csi://N or GStreamer pipeline"
    )),
    mut_arg("conf_thres", |flag| flag.help("A box with more confidence than this may start a track; fainter ones only continue one")),
    mut_arg("save_txt", |flag| flag.help("Write each frame's boxes, with their ids, to labels/NAME_FRAME.txt"))
)]
pub struct TrackArgs {
    #[command(flatten)]
    pub detect: DetectArgs,

    /// How long an object may go unseen and keep its id
    #[arg(long, help_heading = "Tracking", value_name = "SECONDS", default_value = "2", value_parser = values::seconds)]
    memory: Duration,

    /// Write the tracks of one video to this file, in MOTChallenge's format
    #[arg(long, help_heading = "Tracking", value_name = "FILE")]
    pub save_mot: Option<PathBuf>,

    /// Track the boxes in this file of MOTChallenge's format, with no model and no video
    #[arg(long, help_heading = "Tracking", value_name = "FILE", requires_all = ["fps", "save_mot"],
          conflicts_with_all = ["source", "weights", "json", "save_txt", "save_csv", "save_crop", "view_img",
                                "classes", "vid_stride", "iou_thres", "max_det", "shard", "resume",
                                "save_boxes", "save_coco", "keep_folders"])]
    pub detections: Option<PathBuf>,

    /// The frames in a second of --detections
    #[arg(long, help_heading = "Tracking", value_name = "N", requires = "detections",
          conflicts_with = "source", value_parser = values::positive)]
    pub fps: Option<f64>,
}

impl TrackArgs {
    pub fn tracker(&self) -> track::Settings {
        let mut settings = track::Settings::default();
        settings.confidence = self.detect.boxes.conf_thres;
        settings.memory = self.memory;
        settings
    }

    pub fn settings(&self) -> Result<job::Settings> {
        let mut settings = self.detect.settings()?;
        settings.track = Some(self.tracker());
        settings.save.mot = self.save_mot.clone();
        Ok(settings)
    }
}
