//! The flags of `val`.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use trt_console::Result;
use yolo_infer::{Thresholds, eval, pipeline::ModelSettings, validation::Settings};

use super::{ModelArgs, NO_AUGMENT, NO_DNN, values};

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("images").args(["source", "data"]).required(true).multiple(true)))]
pub struct ValArgs {
    /// The images: a folder, a glob or a list [default: those that --data names]
    #[arg(long)]
    pub source: Option<PathBuf>,

    /// The true boxes, masks or keypoints, as COCO JSON [default: YOLO label files, in labels/ beside images/]
    #[arg(long, value_name = "FILE")]
    pub annotations: Option<PathBuf>,

    /// Which images of --data to use; speed takes those of val, with detect's thresholds
    #[arg(long, default_value = "val", value_parser = ["val", "test", "train", "speed"])]
    task: String,

    /// Keep boxes with more confidence than this
    #[arg(long, visible_alias = "conf", value_name = "0..1", value_parser = values::fraction,
          allow_negative_numbers = true, default_value_t = eval::thresholds().confidence)]
    conf_thres: f32,

    /// Drop a box that overlaps a better one of its class by more than this
    #[arg(long, visible_alias = "iou", value_name = "0..1", value_parser = values::fraction,
          allow_negative_numbers = true, default_value_t = eval::thresholds().iou)]
    iou_thres: f32,

    /// The most boxes in an image
    #[arg(long, value_name = "N", default_value_t = eval::thresholds().max_detections)]
    max_det: usize,

    /// Count all classes as one
    #[arg(long)]
    pub single_cls: bool,

    /// Print the scores as JSON
    #[arg(long)]
    pub json: bool,

    /// Write the boxes to labels/NAME.txt
    #[arg(long)]
    pub save_txt: bool,

    /// Add the confidence to each line of --save-txt
    #[arg(long)]
    pub save_conf: bool,

    /// Save results in PROJECT/NAME
    #[arg(long, default_value = "runs/val")]
    pub project: PathBuf,

    /// Save results in PROJECT/NAME; a number is added if that exists
    #[arg(long, default_value = "exp", value_parser = values::path())]
    pub name: PathBuf,

    /// Use PROJECT/NAME even if it exists
    #[arg(long)]
    pub exist_ok: bool,

    #[command(flatten)]
    pub model: ModelArgs,

    /// The predictions are always saved.
    #[arg(long, hide = true)]
    save_json: bool,
    #[arg(long, hide = true)]
    save_hybrid: bool,
    #[arg(long, hide = true)]
    augment: bool,
    #[arg(long, hide = true)]
    dnn: bool,
}

impl ValArgs {
    pub fn settings(&self) -> Result<Settings> {
        Ok(Settings {
            source: self.source.clone(),
            data: self.model.data.clone(),
            split: if self.task == "speed" { "val".into() } else { self.task.clone() },
            annotations: self.annotations.clone(),
            single_class: self.single_cls,
            model: ModelSettings { thresholds: self.thresholds(), ..self.model.settings()? },
            pipeline: self.model.pipeline(),
            save_labels: self.save_txt,
            label_confidence: self.save_conf,
            project: self.project.clone(),
            name: self.name.clone(),
            exist_ok: self.exist_ok,
        })
    }

    fn thresholds(&self) -> Thresholds {
        let mut thresholds = Thresholds::default();
        if self.task != "speed" {
            thresholds.confidence = self.conf_thres;
            thresholds.iou = self.iou_thres;
        }
        thresholds.max_detections = self.max_det;
        thresholds.multi_label = true;
        thresholds
    }

    pub fn warn_of_unused(&self) {
        let confidence = self.thresholds().confidence;
        if confidence > 0.001 {
            tracing::warn!("a confidence threshold of {confidence}, above 0.001, lowers the mAP");
        }
        super::warn_of_unused(&[
            (self.augment, "--augment", NO_AUGMENT),
            (self.dnn, "--dnn", NO_DNN),
            (self.save_hybrid, "--save-hybrid", "it would score the labels against themselves"),
            (self.save_conf && !self.save_txt, "--save-conf", "it needs --save-txt"),
        ]);
    }
}
