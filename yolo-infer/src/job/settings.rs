//! What a job looks at, and what it saves.

use std::{fmt, path::PathBuf, time::Duration};

use trt_media::source::Shard;

use crate::{
    events,
    live::Board,
    output::LabelFormat,
    pipeline::{ModelSettings, Pipeline},
    render::Style,
    track,
};

/// The folder's name if the user gives none. Many unrelated jobs share it, as `exp`, `exp2` and so on.
pub(super) const DEFAULT_NAME: &str = "exp";

/// The settings of a [`Job`](super::Job). The defaults are those of `detect.py`.
#[derive(Clone)]
pub struct Settings {
    /// The names of the sources, as for [`Pipeline::sources`].
    pub sources: Vec<PathBuf>,
    /// Look in the subfolders of a source folder too, and save each file's results in the same
    /// subfolders. These count from the deepest folder that holds all the sources.
    pub keep_folders: bool,
    /// A dataset's YAML file, or a text file with a class name on each line. It takes the place of
    /// [`ModelSettings::names`].
    pub data: Option<PathBuf>,
    /// The model, and which boxes it keeps.
    pub model: ModelSettings,
    /// How the sources are read. The job decides [`Pipeline::keep_pixels`] itself.
    pub pipeline: Pipeline,
    /// With this, each video and stream is tracked, and only the boxes that have an id are results. Its
    /// confidence takes the place of the model's. No source may be a picture.
    pub track: Option<track::Settings>,
    /// With this, the tracked objects are counted at lines and zones. It needs `track`.
    pub events: Option<events::Settings>,
    /// With this, the job keeps the board up to date, for a [live page](crate::live).
    pub board: Option<Board>,
    /// Which results are saved.
    pub save: Outputs,
    /// The folder that holds the results folder. The default is `runs/detect`.
    pub project: PathBuf,
    /// The name of the results folder. A number is added if it exists. The default is `exp`.
    pub name: PathBuf,
    /// Use that folder even if it exists, and replace any results of the same names.
    pub exist_ok: bool,
    /// Take only this part of the sources. The shards of a job share one folder, and add up to the
    /// files of a single run.
    pub shard: Option<Shard>,
    /// Go on where an earlier run of this job stopped, and skip the sources that have not changed.
    pub resume: bool,
}

/// A source's password is hidden.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hide = |source: &PathBuf| trt_fetch::url::hide(&source.to_string_lossy());
        f.debug_struct("Settings")
            .field("sources", &Vec::from_iter(self.sources.iter().map(hide)))
            .field("model", &self.model)
            .field("pipeline", &self.pipeline)
            .field("track", &self.track)
            .field("events", &self.events)
            .field("save", &self.save)
            .finish_non_exhaustive()
    }
}

/// Which results a job saves. By default those are the pictures and videos, with boxes drawn on them.
#[derive(Debug, Clone)]
pub struct Outputs {
    /// Save each picture and video with its boxes drawn, and record each stream.
    pub drawn: bool,
    /// Write the boxes to `labels/STEM.txt`.
    pub labels: bool,
    /// What each line of a label file holds.
    pub label_format: LabelFormat,
    /// Write each box's image, class and confidence to `predictions.csv`.
    pub csv: bool,
    /// Write each box's image, frame, time, id, class, confidence and edges to `boxes.csv`.
    pub boxes: bool,
    /// Write the images and their objects to `coco.json`, as a COCO dataset. No source may be a stream.
    pub coco: bool,
    /// Write the tracks to this file, in [MOTChallenge's format](track::mot). It needs
    /// [`Settings::track`], and one video as the only source.
    pub mot: Option<PathBuf>,
    /// Save what is in each box to `crops/CLASS/`.
    pub crops: bool,
    /// Show the results in a window. Closing a stream's window ends the job.
    pub window: bool,
    /// How the boxes are drawn.
    pub style: Style,
    /// The length of each file in a stream's recording. The default is a minute.
    pub segment_time: Duration,
    /// The most bytes that all the streams' recordings may take. The oldest files are deleted to stay
    /// within it. The default is 2 GB.
    pub record_limit: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            sources: Vec::new(),
            keep_folders: false,
            data: None,
            model: ModelSettings::default(),
            pipeline: Pipeline::default(),
            track: None,
            events: None,
            board: None,
            save: Outputs::default(),
            project: "runs/detect".into(),
            name: DEFAULT_NAME.into(),
            exist_ok: false,
            shard: None,
            resume: false,
        }
    }
}

impl Default for Outputs {
    fn default() -> Self {
        Self {
            drawn: true,
            labels: false,
            label_format: LabelFormat::default(),
            csv: false,
            boxes: false,
            coco: false,
            mot: None,
            crops: false,
            window: false,
            style: Style::default(),
            segment_time: Duration::from_secs(60),
            record_limit: 2_000_000_000,
        }
    }
}

impl Settings {
    /// Whether the results go in the folder as it is named, even if that exists.
    pub(super) fn reuses_folder(&self) -> bool {
        self.exist_ok || self.continues_other_runs()
    }

    /// Whether other runs, earlier or at the same time, are part of this job.
    pub(super) fn continues_other_runs(&self) -> bool {
        self.resume || self.shard.is_some()
    }

    /// Whether there is a results folder at all.
    pub(super) fn needs_folder(&self) -> bool {
        self.save.writes_files() || self.resume
    }
}

impl Outputs {
    /// Whether any of these results is a file in the results folder.
    pub fn writes_files(&self) -> bool {
        self.drawn || self.labels || self.csv || self.boxes || self.coco || self.crops
    }
}
