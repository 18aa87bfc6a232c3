//! `yolo-infer bench`.

use std::{
    env,
    ffi::OsString,
    io,
    path::{self, Path},
    process::Command,
};

use clap::{Args, CommandFactory, parser::ValueSource};
use serde::Serialize;
use trt_console::Result;
use trt_io::counted;
use yolo_infer::{
    bench::{Bench, FrameFigures, Percentiles, ProcessFigures, Task, Video},
    media::CancellationToken,
};

use crate::{
    args::{BenchArgs, Cli, ModelArgs},
    failure, progress,
};

/// The one object that `--json` prints.
#[derive(Serialize)]
struct Figures {
    #[serde(flatten)]
    frames: FrameFigures,
    #[serde(flatten)]
    processes: ProcessFigures,
    #[serde(skip_serializing_if = "Option::is_none")]
    video: Option<Video>,
}

pub fn run(args: &BenchArgs) -> Result<()> {
    let bench = Bench::prepare(args.settings()?, progress::download())?;
    crate::plugins(&args.model.plugins).load()?;
    let frames = bench.time_frames()?;
    // Signals are caught only now, so that the temporary folder is removed.
    let cancel = CancellationToken::new();
    let (processes, video) = failure::until_signal(&cancel, || {
        let processes = bench.time_processes(&frames.batches, &cancel, command_for)?;
        Ok((processes, bench.time_video(&frames.batches, &cancel, command_for)?))
    })?;
    let figures = Figures { frames, processes, video };
    trt_console::print(&if args.json {
        trt_io::json::to_string(&figures) + "\n"
    } else {
        table(&figures)
    })
}

/// The hidden subcommand `open-gpu`, which does the least that any program on a GPU must do.
pub fn open_gpu(index: usize) -> Result<()> {
    trt::Device::new(index)?;
    trt_console::print("open\n")
}

/// The command line with which this program does a task.
fn command_for(task: Task) -> io::Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    match task {
        Task::OpenGpu(index) => command.arg("open-gpu").arg(index.to_string()),
        Task::PrintBoxes(image) => detect(&mut command, image, 1)?.arg("--json"),
        Task::WriteLabels { images, project, batch } => {
            detect(&mut command, images, batch)?.args(["--save-txt", "--project"]).arg(project)
        }
    };
    Ok(command)
}

/// Adds the subcommand `detect`, with the model's flags as `bench` was given them.
fn detect<'a>(
    command: &'a mut Command,
    source: &Path,
    batch: usize,
) -> io::Result<&'a mut Command> {
    command.args(["detect", "--nosave", "--quiet"]);
    let all = Cli::command().get_matches();
    let given = all.subcommand_matches("bench").expect("that is what runs");
    for flag in ModelArgs::augment_args(clap::Command::new("")).get_arguments() {
        let id = flag.get_id().as_str();
        let name = flag.get_long().expect("each has a long name");
        if given.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        for values in given.get_raw_occurrences(id).into_iter().flatten() {
            match (flag.get_action().takes_values(), &Vec::from_iter(values)[..]) {
                // Joined to its flag, a value that starts with a dash is not taken for another flag.
                (true, [only]) => {
                    command.arg(OsString::from_iter([format!("--{name}=").as_ref(), *only]))
                }
                (true, several) => command.arg(format!("--{name}")).args(several),
                (false, _) => command.arg(format!("--{name}")),
            };
        }
    }
    Ok(command.arg(format!("--batch-size={batch}")).arg("--source").arg(path::absolute(source)?))
}

fn table(figures: &Figures) -> String {
    let FrameFigures { gpu, tensorrt, input, latency, crowded, batches, .. } = &figures.frames;
    let ProcessFigures { files, start, .. } = &figures.processes;
    let timed = |label, Percentiles { p50, p99, .. }: &Percentiles| {
        let note = format!("{:.2} times bare; p99 {p99:.3} ms", p50 / latency.bare_ms.p50);
        row(label, format!("{p50:.3} ms"), note)
    };
    let extra = |label, ms: f64| {
        row(label, format!("{ms:.3} ms"), format!("{:.2} times bare", ms / crowded.bare_ms))
    };
    let rate = |label: &str, rate: f64| {
        row(
            label,
            format!("{rate:.0} /s"),
            format!("{:.2} of bare", rate / batches.bare_per_second),
        )
    };
    let took = |label, seconds: f64| row(label, format!("{seconds:.2} s"), String::new());
    let decoder = files.jpeg_decoder.to_uppercase();
    [
        format!("{} with {tensorrt}, at {input}", gpu.name),
        format!(
            "\nOne {} frame to boxes, batch {}, median of {}",
            latency.frame, latency.batch, latency.count
        ),
        timed("The bare engine", &latency.bare_ms),
        timed("From pinned memory", &latency.pinned_ms),
        timed("From ordinary memory", &latency.pageable_ms),
        "\nLetterbox, decoding and NMS with val's thresholds".into(),
        extra("The median image", crowded.median_ms),
        extra("The worst image", crowded.worst_ms),
        format!("\nImages in batches of {}", batches.batch),
        rate("The bare engine", batches.bare_per_second),
        rate(&format!("Decoded {} frames to boxes", batches.frame), batches.frames_per_second),
        rate(&format!("{} files to labels", files.count), files.count as f64 / files.seconds)
            + &format!("; JPEG on the {decoder}"),
        "\nFrom the start of a process".into(),
        took("The driver alone", start.driver_seconds),
        took("To the first boxes", start.first_boxes_seconds) + "\n",
    ]
    .join("\n")
        + &figures.video.as_ref().map_or(String::new(), video_table)
}

fn video_table(video: &Video) -> String {
    let Video { frame, frames, decoder, decoded_per_second, to_labels, .. } = video;
    let mut lines = vec![
        format!("\nA {frame} video of {frames} frames, decoded on the {}", decoder.to_uppercase()),
        row("Decoding alone", format!("{decoded_per_second:.0} /s"), String::new()),
    ];
    for run in to_labels {
        let label = format!("{} to labels", counted(run.count, "file"));
        let rate = (run.count * frames) as f64 / run.seconds;
        lines.push(row(&label, format!("{rate:.0} /s"), format!("on {:.1} cores", run.cores)));
    }
    lines.join("\n") + "\n"
}

fn row(label: &str, figure: String, note: String) -> String {
    format!("  {label:<34}{figure:>12}  {note}").trim_end().to_owned()
}
