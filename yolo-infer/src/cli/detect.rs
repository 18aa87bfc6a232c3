//! `yolo-infer detect`.

use std::collections::BTreeMap;

use trt_console::Result;
use trt_io::{counted, printable, shell_word};
use yolo_infer::{
    Detection, Shape,
    events::Totals,
    job::{Counted, Event, Job, Settings, Summary},
    live::Board,
    media::source::{Kind, Source},
    output::json,
    pipeline::Step,
    zones::Form,
};

use crate::{
    args::DetectArgs,
    failure::{self, program},
    preview,
    progress::{self, Progress},
};

pub fn run(args: &DetectArgs) -> Result<()> {
    run_job(args, args.settings()?)
}

/// Runs a job, and prints its events as `args` ask.
pub fn run_job(args: &DetectArgs, mut settings: Settings) -> Result<()> {
    args.warn_of_unused();
    let cancel = settings.pipeline.cancel.clone();
    let serve = |address| preview::serve(address, settings.board.insert(Board::default()).clone());
    let _page = args.preview.map(serve).transpose()?;
    crate::plugins(&args.model.plugins).load()?;
    let job = Job::prepare(settings, progress::download())?;
    let mut printer =
        Printer { args, names: job.names().into(), total: job.sources().len(), progress: None };
    failure::until_signal(&cancel, || job.run(|event| printer.print(event)).map(drop))
}

/// Turns a job's events into messages, a progress bar and JSON.
struct Printer<'a> {
    args: &'a DetectArgs,
    /// The name of each class.
    names: Vec<String>,
    /// How many sources there are, in all shards.
    total: usize,
    /// There is none until the job has started.
    progress: Option<Progress>,
}

impl Printer<'_> {
    fn print(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Started { sources } => {
                // A stream has no end for a bar to approach.
                let has_stream = sources.iter().any(|source| source.kind == Kind::Live);
                self.progress = Some(Progress::new(if has_stream { 1 } else { sources.len() }));
            }
            Event::Step { source, step } => self.step(source, step)?,
            Event::Finished(summary) => self.summarize(summary),
            _ => {}
        }
        Ok(())
    }

    fn step(&mut self, source: &Source, step: &Step) -> Result<()> {
        if let Some(progress) = &mut self.progress {
            progress.add(source, step, || title(source, None, self.total));
        }
        if let Step::Found(found) = step
            && !self.args.save.quiet
        {
            let title = title(source, found.moment.map(|moment| moment.frame), self.total);
            let (width, height) = found.pixels.size();
            let tally = tally(&found.detections, &self.names);
            let milliseconds = found.times.detect.as_secs_f64() * 1e3;
            tracing::info!("{title}: {width}x{height} {tally}, {milliseconds:.1}ms");
        }
        match step {
            _ if !self.args.save.json => Ok(()),
            Step::Found(found) => trt_console::print(&json::found(source, found, &self.names)),
            Step::Failed(reason) => {
                trt_console::print(&json::failed(source, &failure::with_flags(reason)))
            }
            Step::Ended => Ok(()),
        }
    }

    fn summarize(&self, summary: &Summary) {
        let Summary { folder, labels_saved, labels_removed, can_resume, .. } = summary;
        let save = &self.args.save;
        self.progress.iter().for_each(Progress::summarize);
        if save.outputs().writes_files() {
            tracing::info!("Results saved to {}", folder.display());
        }
        summary
            .counts
            .iter()
            .flat_map(counts)
            .for_each(|line| tracing::info!("{}", printable(&line)));
        if *labels_removed > 0 {
            let files = counted(*labels_removed, "label file");
            tracing::warn!("removed {files}, whose images now have no boxes");
        }
        if save.save_txt {
            let start = if self.args.resume { "In this run, " } else { "" };
            let labels = counted(*labels_saved, "label");
            tracing::info!("{start}{labels} saved to {}", folder.join("labels").display());
        }
        if *can_resume {
            let name = folder.strip_prefix(&save.project).unwrap_or(folder);
            tracing::info!("Stopped. To go on, add --resume --name {}", shell_word(name));
        }
        if self.args.model.weights.is_empty() {
            let next_steps = format!(
                "\nThat was the demo model, which knows only circles, squares, triangles and stars.\n\
                 For the 80 COCO classes, let it download Ultralytics' YOLOv5n:\n  \
                 {} detect --weights yolov5n --source photo.jpg",
                program()
            );
            next_steps.lines().for_each(|line| tracing::info!("{line}"));
        }
    }
}

/// A line for each class, as in "door.mp4, front: person: 12 in, 9 out".
fn counts(Counted { source, rule, count, .. }: &Counted) -> Vec<String> {
    let line = |(class, it): (&String, &Totals)| match (rule.form, it.dwell / it.exit as f64) {
        (Form::Line, _) => format!("{class}: {} in, {} out", it.r#in, it.out),
        (_, mean) if it.exit > 0 => {
            format!("{class}: {} entered, {} left, {mean:.1} s on average", it.enter, it.exit)
        }
        _ => format!("{class}: {} entered", it.enter),
    };
    let lines =
        count.total.iter().map(line).chain(count.total.is_empty().then(|| "nothing".into()));
    lines.map(|line| format!("{source}, {}: {line}", rule.name)).collect()
}

/// As in "video 2/5 (17) clip.mp4", for the 17th frame of the second source.
fn title(source: &Source, frame: Option<u64>, total: usize) -> String {
    let kind = match source.kind {
        Kind::Picture => "image",
        Kind::Video => "video",
        Kind::Live => "stream",
    };
    let frame = frame.map_or(String::new(), |number| format!(" ({number})"));
    format!("{kind} {}/{total}{frame} {}", source.place + 1, source.origin.shown())
}

/// As in "4 persons, 1 bus", or from a classifier, "bus 0.91, van 0.04".
fn tally(detections: &[Detection], names: &[String]) -> String {
    if detections.first().is_some_and(|first| first.shape == Shape::Picture) {
        let each = |it: &Detection| format!("{} {:.2}", names[it.class], it.confidence);
        return printable(&Vec::from_iter(detections.iter().map(each)).join(", "));
    }
    let mut counts = BTreeMap::new();
    for detection in detections {
        *counts.entry(detection.class).or_insert(0) += 1;
    }
    let parts: Vec<_> = counts.into_iter().map(|(class, n)| counted(n, &names[class])).collect();
    if parts.is_empty() { "(no detections)".into() } else { printable(&parts.join(", ")) }
}
