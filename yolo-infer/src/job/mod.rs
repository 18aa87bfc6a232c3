//! A detection job: a [pipeline](crate::pipeline) that saves its results in a folder, as YOLOv5's
//! `detect.py` does.
//!
//! A job writes pictures, videos, label files, crops, CSV files and a COCO dataset. It keeps a journal
//! beside them, so that it can be resumed after a crash, and several processes can each take a shard
//! of it.
//!
//! ```no_run
//! use yolo_infer::{
//!     job::{Event, Job, Outputs, Settings},
//!     pipeline::{Error, ModelSettings, Step},
//! };
//!
//! fn main() -> Result<(), Error> {
//!     let settings = Settings {
//!         sources: vec!["photos/".into()],
//!         model: ModelSettings { weights: Some("yolov5n".into()), ..Default::default() },
//!         save: Outputs { drawn: false, labels: true, ..Default::default() },
//!         resume: true,
//!         ..Default::default()
//!     };
//!     let summary = Job::prepare(settings, |_download| {})?.run(|event| {
//!         if let Event::Step { source, step: Step::Failed(reason) } = event {
//!             eprintln!("{} is skipped: {reason}", source.origin.shown());
//!         }
//!         Ok::<_, Error>(())
//!     })?;
//!     println!("{} label files are in {}", summary.labels_saved, summary.folder.display());
//!     Ok(())
//! }
//! ```

mod counting;
mod folder;
mod identity;
mod journal;
mod results;
mod saver;
mod settings;
mod steps;
mod tables;
mod tracking;
mod tree;
mod watching;

use std::{path::PathBuf, thread};

pub use counting::Counted;
use counting::Counting;
use folder::Folder;
use identity::Identity;
use journal::Journal;
use results::Results;
use saver::Saver;
pub use settings::{Outputs, Settings};
pub use steps::Steps;
use tables::Tables;
use tracking::Tracking;
use tree::Tree;
use trt_io::counted;
use trt_media::{
    source::{Kind, Origin, Shard, Source},
    video::Window,
};

use watching::Watching;

use crate::{
    Task,
    eval::Dataset,
    events::Store,
    output::coco::Categories,
    pipeline::{DownloadProgress, Error, Model, Pipeline, Result, Step, Workload},
    zones::RuleFile,
};

/// A job whose sources are listed and whose model is open. Nothing is written until it runs.
pub struct Job {
    settings: Settings,
    /// The sources of every shard. They are named together, so that no two shards choose one name.
    all: Vec<Source>,
    tree: Tree,
    model: Model,
    rules: Option<RuleFile>,
}

/// What [`Job::run`] reports as it goes.
#[non_exhaustive]
pub enum Event<'a> {
    /// The folder is ready.
    Started {
        /// What is left to look at: this shard's sources, less those that are already done.
        sources: &'a [&'a Source],
    },
    /// The results of a step have been saved. Its pixels are no longer there.
    Step {
        /// The picture, video or stream.
        source: &'a Source,
        /// What has happened to it.
        step: &'a Step,
    },
    /// The files are complete. This follows `Started` however the run ends, also by an error.
    Finished(&'a Summary),
}

/// What a run of a job has left on the disk.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Summary {
    /// The results folder. It is empty if the job saves nothing.
    pub folder: PathBuf,
    /// How many label files this run has written.
    pub labels_saved: usize,
    /// How many label files of an earlier run it has removed, since their images now have no boxes.
    pub labels_removed: usize,
    /// Whether it was cancelled, and [`Settings::resume`] can go on with it.
    pub can_resume: bool,
    /// What each line and zone has counted on each source, in this run and in earlier ones.
    pub counts: Vec<Counted>,
}

impl Job {
    /// Lists the sources and opens the model, as [`Model::open`] does.
    ///
    /// This can take minutes if a plan must be built, and cannot be cancelled.
    pub fn prepare(
        mut settings: Settings,
        on_download: impl FnMut(DownloadProgress),
    ) -> Result<Self> {
        if let Some(Shard { index, count }) = settings.shard.filter(|it| it.index >= it.count) {
            let problem = format!("there is no shard {index} among {count}");
            return Err(Error::settings(problem, "count the shards from 0 (`Settings::shard`)"));
        }
        let (tree, all) = thread::scope(|scope| {
            // The driver takes longer to start than a large folder does to list.
            scope.spawn(|| settings.model.gpus());
            Tree::list(&settings)
        })?;
        tracking::check(&settings, &all)?;
        watching::check(&settings, &all)?;
        let rules = counting::read_rules(&settings, &all)?;
        tables::check_sources(&settings.save, &all)?;
        if let Some(track) = &settings.track {
            settings.model.thresholds.confidence = track.detector_confidence();
        }
        if settings.reuses_folder() && settings.save.writes_files() {
            // Opening the folder checks this too, but only after the wait for the model.
            folder::protect_sources(&settings, &settings.project.join(&settings.name), &all)?;
        }
        let ours = share_of(&all, settings.shard);
        if let Some(Shard { index, count }) = settings.shard {
            let share = counted(ours.len(), "source");
            tracing::info!("Shard {index}/{count} has {share} of {}", all.len());
        }
        settings.save.window = settings.save.window && Window::is_possible();

        let dataset = settings.data.as_deref().map(Dataset::read).transpose()?;
        if let Some(dataset) = &dataset {
            settings.model.names = Some(dataset.names.clone());
            settings.model.names_are_a_datasets = dataset.describes_images();
        }
        let streams = ours.iter().filter(|source| source.kind == Kind::Live).count();
        let workload = Workload { streams, ..Workload::of(&all) };
        let model = Model::open(&settings.model, workload, on_download)?;
        let Outputs { crops, boxes, coco, .. } = settings.save;
        if model.detector().task() == Task::Classify
            && (settings.track.is_some() || crops || boxes || coco)
        {
            return Err(Error::settings(
                "a classifier gives no boxes to track, to crop or to export",
                "use a detector, or run detect with no crops, boxes or COCO dataset",
            ));
        }
        dataset.iter().try_for_each(|dataset| dataset.check_order(model.names()))?;
        let rules = rules.map(|file| file.with_classes(model.kept_names())).transpose()?;
        Ok(Self { settings, all, tree, model, rules })
    }

    /// The sources of all the shards.
    pub fn sources(&self) -> &[Source] {
        &self.all
    }

    /// The name of each class.
    pub fn names(&self) -> &[String] {
        self.model.names()
    }

    /// Looks at the sources and saves the results, calling `on_event` on this thread as it goes.
    ///
    /// A source that cannot be read is skipped, and the job then ends with
    /// [`Error::SourcesFailed`]. It ends early with any other error, with one from `on_event`, or
    /// with [`Error::Cancelled`]. Every file is left whole in any case.
    pub fn run<E: From<Error>>(
        self,
        mut on_event: impl FnMut(Event) -> Result<(), E>,
    ) -> Result<Summary, E> {
        let Self { settings, mut all, tree, mut model, rules } = self;
        let names = model.names().to_vec();
        let top = &tree.digest();
        let categories = Categories { top, names: &names, task: model.detector().task() };
        let identity = Identity::of(&settings, &model, &tree, rules.as_ref())?;
        let store = settings.events.as_ref().map(Store::open).transpose()?;
        let count =
            |(file, store)| Counting::new(file, store, &names, identity.of_findings(&model));
        let counting = rules.zip(store).map(count);
        let folder = Folder::open(&settings, &identity, &tree, categories, &mut all)?;
        let mut tracking = Tracking::new(&settings)?;
        let mut sources = share_of(&all, settings.shard);
        let journal = open_journal(&settings, &folder, identity, &mut sources)?;
        let saver = Saver::new(&settings, &names, folder)?;
        let mut watching =
            Watching::new(&settings, counting, &names, &sources, saver.needs_pixels());
        let pipeline = Pipeline {
            keep_frames: watching.wants_frames(),
            keep_pixels: saver.needs_pixels(),
            // Closing a window cancels this token, which must not affect the caller's.
            cancel: settings.pipeline.cancel.child(),
            ..settings.pipeline.clone()
        };
        let tables =
            Tables::new(&settings.save, &saver.folder.path, &tree, categories, journal.is_some())?;
        let mut results = Results::new(&saver, journal, tables, &sources, &pipeline.cancel);

        let ran = on_event(Event::Started { sources: &sources }).and_then(|()| {
            let save = |source: &_, found: &mut _| saver.picture(source, found);
            pipeline.run_saving(&mut model, &sources, &save, |source, mut step| {
                tracking.follow(source, &mut step)?;
                watching.follow(source, &mut step, tracking.of(source))?;
                let rules = || watching.rules(source);
                results.commit(source, step, rules, |step| on_event(Event::Step { source, step }))
            })
        });
        let saved = results.finish().and(tracking.finish());
        let mut summary = saver.summary();
        let ours = share_of(&all, settings.shard);
        let counted = watching.counting.map(|it| it.finish(&ours, &settings.pipeline.cancel));
        let counted = counted.transpose().map(|counts| summary.counts = counts.unwrap_or_default());
        let finished = saved.and(counted).and(settings.pipeline.check_cancelled());
        let mut outcome = ran.and(finished.map_err(E::from));

        match results.journal.take() {
            Some(journal) if outcome.is_ok() => {
                outcome = close_journal(journal, &settings, &saver.folder, &all).map_err(E::from);
            }
            Some(_) if settings.pipeline.cancel.is_cancelled() => {
                let is_pipe = matches!(all[0].origin, Origin::Pipe { .. });
                summary.can_resume = !is_pipe && settings.save.mot.is_none();
            }
            _ => {}
        }
        outcome.and(on_event(Event::Finished(&summary)))?;
        Error::check_sources(results.failed, sources.len())?;
        Ok(summary)
    }
}

/// The sources that belong to a shard.
fn share_of(all: &[Source], shard: Option<Shard>) -> Vec<&Source> {
    all.iter().filter(|source| shard.is_none_or(|shard| shard.has(source.place))).collect()
}

/// Opens the journal, and when resuming takes the finished sources out of `sources`.
///
/// A job with a stream has no journal, because it never finishes.
fn open_journal(
    settings: &Settings,
    folder: &Folder,
    identity: Identity,
    sources: &mut Vec<&Source>,
) -> Result<Option<Journal>> {
    if !settings.needs_folder() || sources.iter().any(|source| source.kind == Kind::Live) {
        return Ok(None);
    }
    let journal = Journal::open(&folder.path, identity, settings.resume)?;
    if settings.resume {
        let count = sources.len();
        sources.retain(|source| !journal.has(source));
        tracing::info!("Skipping {} of {count}, which are done", count - sources.len());
    }
    Ok(Some(journal))
}

/// Marks the journal of a finished run as such, or removes it if nothing will need it. Otherwise a
/// loop of runs into one folder would pile up journals.
fn close_journal(
    journal: Journal,
    settings: &Settings,
    folder: &Folder,
    all: &[Source],
) -> Result<()> {
    // Only the journal tells a later run how many frames of a video have label files.
    let has_video = all.iter().any(|source| source.kind == Kind::Video);
    if settings.continues_other_runs() || folder.is_new || folder.has_job || has_video {
        return journal.end();
    }
    journal.remove();
    Ok(())
}
