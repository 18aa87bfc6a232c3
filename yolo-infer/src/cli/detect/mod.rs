//! `yolo-infer detect`.

mod journal;
mod results;
mod saver;

use std::{fs, thread};

use journal::Journal;
use results::Results;
use saver::Saver;
use serde_json::{Value, json};

use crate::{
    Failure, Result,
    args::DetectArgs,
    dataset::Dataset,
    demo,
    failure::quote,
    http::Client,
    interrupt,
    model::{self, Model, Workload},
    output::files,
    pipeline::Pipeline,
    source::{self, Kind, Lister, Origin, Shard, Source, address},
    text::counted,
    video::{CameraArgs, Reading, Tool, Window},
};

pub fn run(args: &DetectArgs) -> Result<()> {
    args.note_unused();
    let client = Client::new(args.stream_timeout);
    let all = thread::scope(|scope| {
        // The driver takes longer to start than a large folder does to list.
        scope.spawn(|| model::gpus(&args.model));
        list(args, &client)
    })?;
    let shard = args.shard.unwrap_or(Shard::WHOLE);
    let mut sources: Vec<_> = all.iter().filter(|source| shard.has(source.place)).collect();
    if args.shard.is_some() {
        let share = counted(sources.len(), "source");
        tracing::info!("Shard {}/{} has {share} of {}", shard.index, shard.count, all.len());
    }
    let has_window = args.save.view_img && Window::is_possible();
    let dataset = args.model.data.as_deref().map(Dataset::read).transpose()?;
    let names = dataset.as_ref().map(|dataset| &dataset.names[..]);
    let mut model =
        Model::open(&args.model, names, &Workload::of(&all, &sources), args.boxes.thresholds())?;
    model.keep(&args.boxes.classes)?;

    interrupt::catch_signals();
    let saver = Saver::new(args, &model.names, has_window)?;
    let ends = sources.iter().all(|source| source.kind != Kind::Live);
    let has_journal = ends && (args.save.writes_files() || args.resume);
    let mut journal = has_journal
        .then(|| {
            Journal::open(&saver.folder, &job(args), shard, &settings(args, &model), args.resume)
        })
        .transpose()?;
    if let Some(journal) = journal.as_mut().filter(|_| args.resume) {
        sources = not_done(sources, journal, &saver)?;
    }

    let mut results = Results::new(&saver, journal, &sources, all.len())?;
    let pipeline = Pipeline {
        sources: &sources,
        client: &client,
        workers: args.model.workers(),
        memory: model.picture_memory(),
        needs_pixels: saver.needs_pixels(),
        stride: args.vid_stride,
        reading: Reading {
            patience: args.stream_timeout,
            camera: args.camera,
            memory: model.frame_memory(saver.needs_pixels()),
        },
        give_up_after: args.give_up_after,
    };
    let ran = pipeline.run(
        &mut model.lanes,
        |source: &_, picture: &mut _, found: &_| saver.picture(source, picture, found),
        |source, step| results.commit(source, step),
    );
    let outcome = ran.and(results.finish()).and(interrupt::check());
    saver.summarize();
    match results.journal.take() {
        Some(journal) if outcome.is_ok() && !args.resume && args.shard.is_none() => {
            journal.remove()
        }
        Some(_) if interrupt::check().is_err() && !matches!(all[0].origin, Origin::Pipe { .. }) => {
            let name = saver.folder.strip_prefix(&args.save.project).unwrap_or(&saver.folder);
            tracing::info!("Stopped. To go on, add --resume --name {}", quote(name));
        }
        _ => {}
    }
    if model.file.is_none() {
        tracing::info!("{}", demo::next_steps());
    }
    outcome.and(results.progress.verdict())
}

/// All the sources, once nothing is seen to stand in their way.
fn list(args: &DetectArgs, client: &Client) -> Result<Vec<Source>> {
    let all = source::named(match args.source.is_empty() {
        true => vec![(Origin::Demo, Kind::Picture)],
        false => Lister::all(&args.source, client)?,
    });
    for source in all.iter().filter(|source| source.kind != Kind::Picture) {
        Tool::for_reading(&source.origin)?;
        if let Origin::Camera(path) = &source.origin
            && all.len() == 1
            && let Err(error) = fs::File::open(path)
        {
            return Err(Failure::new(
                format_args!("cannot open the camera {}: {error}", path.display()),
                "`ls /dev/video*` lists the cameras, and their users must be in the group `video`",
            ));
        }
    }
    if args.camera != CameraArgs::default() && !all.iter().any(|source| source.origin.is_camera()) {
        tracing::warn!("the --camera flags are ignored: no source is csi://N or a camera's index");
    }
    if args.reuses_folder() && args.save.writes_files() {
        protect(args, &all)?;
    }
    Ok(all)
}

/// Refuses results that would replace the sources, or the labels of a dataset.
fn protect(args: &DetectArgs, all: &[Source]) -> Result<()> {
    let (save, folder) = (&args.save, args.save.project.join(&args.save.name));
    let paths = || all.iter().filter_map(|source| source.origin.path());
    let has_labels = |source: &&Source| {
        folder.join("labels").join(files::with_ending(&source.names.stem, ".txt")).exists()
    };
    let labelled = || all.iter().filter(has_labels).filter_map(|source| source.origin.path());
    let is_ours = folder.join(journal::FOLDER).exists();
    let what = if !save.nosave && files::holds(&folder, false, paths())
        || save.save_crop && files::holds(&folder.join("crops"), true, paths())
    {
        "the source images"
    } else if save.save_txt && !is_ours && files::holds(&folder, true, labelled()) {
        "the labels of the source images"
    } else {
        return Ok(());
    };
    Err(files::would_replace(what, &folder))
}

fn not_done<'a>(
    all: Vec<&'a Source>,
    journal: &mut Journal,
    saver: &Saver,
) -> Result<Vec<&'a Source>> {
    let (count, mut left, mut taken) = (all.len(), Vec::new(), 0);
    for source in all {
        if journal.is_first && saver.has_files_of(source) {
            taken += 1;
            journal.close_source(source, true)?;
        } else if !journal.has(source) {
            left.push(source);
        }
    }
    if taken > 0 {
        let sources = counted(taken, "source");
        tracing::warn!(
            "there is no journal, so files of the same names are taken as the results of {sources}, whatever made them"
        );
    }
    tracing::info!("Skipping {} of {count}, which are done", count - left.len());
    Ok(left)
}

/// Stands for the source, so that runs on other sources can share the folder.
fn job(args: &DetectArgs) -> String {
    let plain = |name: &std::path::PathBuf| match fs::canonicalize(name) {
        Ok(path) if path.is_dir() || path.is_file() => path.to_string_lossy().into(),
        _ => address::hide(&name.to_string_lossy()),
    };
    files::digest(&[args.source.iter().map(plain).collect::<Vec<_>>().join("\n").as_bytes()])
}

/// All that a resumed run must share with the first.
fn settings(args: &DetectArgs, model: &Model) -> Value {
    let (save, boxes) = (&args.save, args.boxes.thresholds());
    let weights = model.file.as_ref().and_then(|file| fs::read(file).ok()).unwrap_or_default();
    json!({
        "--weights": files::digest(&[&weights]),
        "--data": files::digest(&[model.names.join("\n").as_bytes()]),
        "--imgsz": model.detector().input_size(),
        "--half": args.model.size.half(),
        "--layout": args.model.layout_name(),
        "--anchors": args.model.anchors.iter().map(f64::to_string).collect::<Vec<_>>(),
        "--conf-thres": boxes.confidence.to_string(),
        "--iou-thres": boxes.iou.to_string(),
        "--max-det": boxes.max_detections,
        "--agnostic-nms": boxes.agnostic,
        "--classes": args.boxes.classes,
        "--vid-stride": args.vid_stride,
        "--save-txt": save.save_txt,
        "--save-conf": save.save_conf,
        "--save-format": save.save_format,
        "--save-csv": save.save_csv,
        "--save-crop": save.save_crop,
        "--nosave": save.nosave,
    })
}
