//! The flags of `track`, which are those of `detect` and a few more.

use std::{path::PathBuf, time::Duration};

use clap::Args;
use trt_console::Result;
use yolo_infer::{
    events::{self, Destination},
    job, track,
};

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
                                "save_boxes", "save_coco", "keep_folders", "zones", "preview"])]
    pub detections: Option<PathBuf>,

    /// The frames in a second of --detections
    #[arg(long, help_heading = "Tracking", value_name = "N", requires = "detections",
          conflicts_with = "source", value_parser = values::positive)]
    pub fps: Option<f64>,

    #[command(flatten)]
    counting: CountingArgs,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Counting")]
struct CountingArgs {
    /// Count objects at the lines and zones in this TOML file; --preview can draw them into a new one
    #[arg(long, value_name = "FILE")]
    zones: Option<PathBuf>,

    /// Keep the events and the counts in this folder [default: FILE.events beside FILE.toml]
    #[arg(long, value_name = "DIR", requires = "zones")]
    events: Option<PathBuf>,

    /// Publish each event to mqtt://[USER:PASSWORD@]HOST[:PORT][/TOPIC], or to mqtts://
    #[arg(long, value_name = "URL", requires = "zones")]
    mqtt: Option<String>,

    /// Post each event to this URL
    #[arg(long, value_name = "URL", requires = "zones")]
    webhook: Option<String>,

    /// Save a picture of each event, and send it along
    #[arg(long, requires = "zones")]
    snapshots: bool,

    /// Delete the oldest of those pictures to stay within this
    #[arg(long, value_name = "MEGABYTES", default_value_t = 1000.0, value_parser = values::positive)]
    snapshot_limit: f64,
}

impl CountingArgs {
    fn settings(&self) -> Result<Option<events::Settings>> {
        let Some(mut settings) = self.zones.as_ref().map(events::Settings::new) else {
            return Ok(None);
        };
        settings.folder = self.events.clone().unwrap_or(settings.folder);
        settings.destinations.extend(self.mqtt.as_deref().map(Destination::mqtt).transpose()?);
        settings
            .destinations
            .extend(self.webhook.as_deref().map(Destination::webhook).transpose()?);
        settings.snapshots = self.snapshots;
        settings.snapshot_limit = (self.snapshot_limit * 1e6) as u64;
        Ok(Some(settings))
    }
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
        settings.events = self.counting.settings()?;
        settings.save.mot = self.save_mot.clone();
        Ok(settings)
    }
}
