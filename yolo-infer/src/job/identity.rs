//! What makes two runs the same job, so that one may resume the other.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use trt::{FileKind, Onnx};
use trt_fetch::url;
use trt_media::{files::digest, source::Shard};

use super::{
    Settings,
    journal::{self, is_older, log::Log},
    tree::Tree,
};
use crate::{
    Task,
    pipeline::{Error, Model, Result},
    zones::{Rule, RuleFile},
};

/// The settings that are stored only when they are on, so that a log from before them still matches.
const SWITCHES: [&str; 4] = ["--keep-folders", "--save-boxes", "--save-coco", "--zones"];

/// The starts of the settings that change how results are saved, and not what is found.
const OF_SAVING: [&str; 7] =
    ["--save-", "--nosave", "--line-", "--hide-", "--keep-", "--zones", "top folder"];

/// A job as its journal knows it.
#[derive(Clone)]
pub struct Identity {
    /// A digest of the sources' names. It names the log, so jobs on other sources can share a folder.
    id: String,
    pub shard: Shard,
    /// Everything that shapes the results. A resumed run must have the same as the first.
    pub settings: Value,
    /// The files of the model's external weights.
    weights: Vec<PathBuf>,
}

impl Identity {
    pub fn of(
        settings: &Settings,
        model: &Model,
        tree: &Tree,
        rules: Option<&RuleFile>,
    ) -> Result<Self> {
        let spell = |name: &PathBuf| match fs::canonicalize(name) {
            Ok(path) if path.is_dir() || path.is_file() => path.to_string_lossy().into(),
            _ => url::hide(&name.to_string_lossy()),
        };
        let sources = Vec::from_iter(settings.sources.iter().map(spell)).join("\n");
        // A run that keeps no journal and no events need not read the model again.
        let is_kept = settings.needs_folder() || rules.is_some();
        let file = model.file.as_ref().filter(|file| file.is_file() && is_kept);
        let weights = match file {
            Some(file) if FileKind::of_file(file)? == FileKind::Onnx => {
                Onnx::read(file)?.weight_files()?
            }
            _ => Vec::new(),
        };
        let Settings { model: asked, save, .. } = settings;
        // Journals store these keys and values, and errors show the keys, so neither may change.
        let mut stored = json!({
            "--weights": digest_of_files(file)?,
            "set of external weights": digest_of_files(&weights)?,
            "--data": digest(&[model.names().join("\n").as_bytes()]),
            "--imgsz": model.detector().input_size(),
            "--half": asked.fp16,
            "--layout": asked.layout.map(|layout| layout.to_string()),
            "--pixels": asked.pixels.map(|pixels| format!("{pixels:?}").to_lowercase()),
            "--anchors": Vec::from_iter(asked.anchors.iter().flatten().map(f64::to_string)),
            "--conf-thres": asked.thresholds.confidence.to_string(),
            "--iou-thres": asked.thresholds.iou.to_string(),
            "--max-det": asked.thresholds.max_detections,
            "--agnostic-nms": asked.thresholds.agnostic,
            "--classes": asked.classes,
            "--vid-stride": settings.pipeline.frame_stride,
            "--save-txt": save.labels,
            "--save-conf": save.label_format.with_confidence,
            "--save-format": u8::from(save.label_format.as_corners),
            "--save-csv": save.csv,
            "--save-crop": save.crops,
            "--nosave": !save.drawn,
            "--line-thickness": save.style.thickness.unwrap_or(3),
            "--hide-labels": !save.style.with_label,
            "--hide-conf": !save.style.with_confidence,
        });
        if let task @ (Task::Segment | Task::Pose | Task::Obb | Task::Classify) =
            model.detector().task()
        {
            stored["--model-task"] = task.to_string().into();
        }
        if let Some(track) = &settings.track {
            stored["--conf-thres"] = track.confidence.to_string().into();
            stored["--memory"] = track.memory.as_secs_f64().to_string().into();
        }
        for (flag, is_on) in SWITCHES.iter().zip([settings.keep_folders, save.boxes, save.coco]) {
            if is_on {
                stored[flag] = true.into();
            }
        }
        if let Some(file) = rules {
            let hidden = |rule: &Rule| Rule {
                source: rule.source.as_deref().map(url::hide),
                ..rule.clone()
            };
            let all = Vec::from_iter(file.rules().iter().map(hidden));
            stored["--zones"] = digest(&[trt_io::json::to_string(&all).as_bytes()]).into();
        }
        if let Some(top) = &tree.top {
            stored["top folder of --source"] = digest(&[spell(top).as_bytes()]).into();
        }
        let shard = settings.shard.unwrap_or(Shard::WHOLE);
        Ok(Self { id: digest(&[sources.as_bytes()]), shard, settings: stored, weights })
    }

    /// A digest of all that decides which objects `model` finds, down to their last digits.
    pub fn of_findings(&self, model: &Model) -> String {
        let mut settings = self.settings.as_object().cloned().unwrap_or_default();
        settings.retain(|key, _| !OF_SAVING.iter().any(|start| key.starts_with(start)));
        let detector = model.detector();
        let gpu = detector.engine().map(|it| {
            (
                &it.device().model().name,
                trt::release().ok().map(|it| it.to_string()),
                detector.batch(),
            )
        });
        digest(&[trt_io::json::to_string(&(settings, gpu, env!("CARGO_PKG_VERSION"))).as_bytes()])
    }

    /// The path of this shard's log in a results folder.
    pub fn log_in(&self, results: &Path) -> PathBuf {
        let Shard { index, count } = self.shard;
        results.join(journal::FOLDER).join(format!("{}-{index}-of-{count}.log", self.id))
    }

    /// Whether a log is of these sources, however they were split.
    pub fn is_of_sources(&self, log: &Path) -> bool {
        log.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(self.id.as_bytes()))
    }

    /// Whether a log is of one of this job's shards.
    pub fn is_of_family(&self, log: &Path) -> bool {
        self.is_of_sources(log) && self.is_split_alike(log)
    }

    /// Whether a log is of a job with as many shards as this one.
    pub fn is_split_alike(&self, log: &Path) -> bool {
        log.to_string_lossy().ends_with(&format!("-of-{}.log", self.shard.count))
    }

    /// The settings that a log was started with and that now differ, named by their flags.
    pub fn changed<'a>(&self, log: &'a Log) -> Vec<&'a str> {
        let earlier = &log.header["settings"];
        if earlier.is_null() {
            // Its run is only just starting, or was killed then.
            return Vec::new();
        }
        // Only the log of a job that tracks has this key.
        let tracks = |settings: &Value| !settings["--memory"].is_null();
        if tracks(earlier) != tracks(&self.settings) {
            return vec!["subcommand"];
        }
        let mut changed = log.changed(&self.settings);
        let is_new = |flag: &&str| earlier[flag].is_null() && !self.settings[flag].is_null();
        changed.extend(SWITCHES.into_iter().filter(is_new));
        // A log of format 1 has no digest of external weights, so their times must tell.
        if log.since.is_some_and(|time| !self.weights.iter().all(|file| is_older(file, time))) {
            changed.push("--weights");
        }
        changed
    }
}

/// What [`digest`] gives for the bytes of these files, without holding them in memory.
fn digest_of_files<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Result<String> {
    let mut hash = Sha256::new();
    for path in paths {
        File::open(path).and_then(|mut file| io::copy(&mut file, &mut hash)).map_err(|error| {
            let problem = format!("cannot read {} again: {error}", path.display());
            Error::input(problem, "leave the model in place while it runs")
        })?;
    }
    Ok(format!("{:.16x}", hash.finalize()))
}
