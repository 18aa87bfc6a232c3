//! Timing a program as a user starts it.

use std::{
    env, fs,
    io::{self, BufRead, BufReader, Read, Seek},
    os::unix::fs::symlink,
    path::{self, Path, PathBuf},
    process::{Command, Stdio},
    slice,
    time::Instant,
};

use trt_media::{CancellationToken, child};

use super::{Batches, Bench, Files, Percentiles, ProcessFigures, Start};
use crate::pipeline::{Error, Result, demo, model::DECODING_ON_GPU};

/// What a timed process must do, with the benchmark's model.
#[derive(Debug, Clone, Copy)]
pub enum Task<'a> {
    /// Open the GPU with this index, print a line, and exit.
    OpenGpu(usize),
    /// Print the boxes of this picture on one line, and exit.
    PrintBoxes(&'a Path),
    /// Write a label file for each picture or frame in a folder, and log to standard error.
    WriteLabels {
        /// The folder of pictures or videos.
        images: &'a Path,
        /// A temporary folder for the results.
        project: &'a Path,
        /// How many images to run at once.
        batch: usize,
    },
}

/// What one process took and said.
pub(super) struct Timed {
    /// The seconds to its first line of output.
    first_line: f64,
    /// The seconds to its end.
    pub end: f64,
    /// Its standard error.
    messages: String,
}

impl Bench {
    /// Times whole processes, each of which `command_for` describes. It writes only in a temporary
    /// folder.
    ///
    /// `batches`, from [`Self::time_frames`], tells how many files fit in the time limit. `cancel`
    /// is looked at after each process.
    pub fn time_processes(
        &self,
        batches: &Batches,
        cancel: &CancellationToken,
        command_for: impl Fn(Task) -> io::Result<Command>,
    ) -> Result<ProcessFigures> {
        tracing::info!("Timing the command");
        let time = |task: Task| time(command_for(task).map_err(cannot_start)?, cancel);
        let folder = tempfile::tempdir().map_err(cannot_write)?;
        let project = folder.path();
        let demo = project.join(demo::PICTURE_NAME);
        fs::write(&demo, demo::PICTURE).map_err(cannot_write)?;
        let image = self.settings.image.as_ref().unwrap_or(&demo);

        let affordable = batches.frames_per_second * self.settings.time_limit.as_secs_f64() / 2.0;
        let count = (affordable as usize).clamp(1, self.settings.count);
        let images = project.join("images");
        let files = if self.files.is_empty() { slice::from_ref(image) } else { &self.files };
        link(files, count, &images).map_err(cannot_write)?;
        let run = time(Task::WriteLabels { images: &images, project, batch: batches.batch })?;
        let jpeg_decoder = if run.messages.contains(DECODING_ON_GPU) { "gpu" } else { "cpu" };

        let mut driver = Vec::new();
        let mut boxes = Vec::new();
        for _ in 0..3 {
            driver.push(time(Task::OpenGpu(self.gpu.index()))?.first_line);
            boxes.push(time(Task::PrintBoxes(image))?.first_line);
        }
        let [driver_seconds, first_boxes_seconds] =
            [driver, boxes].map(|all| Percentiles::of(all).p50);
        Ok(ProcessFigures {
            files: Files { count, seconds: run.end, jpeg_decoder },
            start: Start { driver_seconds, first_boxes_seconds },
        })
    }
}

/// Makes a folder of `count` links to the files in turn. A process reads and decodes each one anew.
pub(super) fn link(files: &[PathBuf], count: usize, folder: &Path) -> io::Result<()> {
    fs::create_dir(folder)?;
    for (number, file) in files.iter().cycle().take(count).enumerate() {
        let extension = file.extension().unwrap_or("jpg".as_ref());
        let name = Path::new(&format!("{number:08}")).with_extension(extension);
        symlink(path::absolute(file)?, folder.join(name))?;
    }
    Ok(())
}

pub(super) fn time(mut command: Command, cancel: &CancellationToken) -> Result<Timed> {
    child::bind(&mut command, None);
    let mut log = tempfile::tempfile().map_err(cannot_write)?;
    let mut run = || {
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log.try_clone()?);
        let started = Instant::now();
        let mut child = command.spawn()?;
        let mut output = BufReader::new(child.stdout.take().expect("it is piped"));
        let first_line = output.skip_until(b'\n').map(|_| started.elapsed().as_secs_f64());
        let drained = io::copy(&mut output, &mut io::sink());
        let status = child.wait()?;
        let end = started.elapsed().as_secs_f64();
        let mut messages = Vec::new();
        drained.and(log.rewind()).and(log.read_to_end(&mut messages))?;
        let messages = String::from_utf8_lossy(&messages).into();
        Ok((status, Timed { first_line: first_line?, end, messages }))
    };
    let (status, timed) = run().map_err(cannot_start)?;
    if cancel.is_cancelled() {
        return Err(Error::Cancelled);
    }
    if status.success() {
        return Ok(timed);
    }
    let lines: Vec<_> = timed.messages.lines().collect();
    let last = lines[lines.len().saturating_sub(8)..].join("\n  ");
    Err(Error::TimedProcess {
        problem: format!("a timed run of detect failed ({status}):\n  {last}"),
        help: "run detect with the same flags, and mend what it reports".into(),
    })
}

pub(super) fn cannot_write(error: io::Error) -> Error {
    Error::TimedProcess {
        problem: format!("cannot write in {}: {error}", env::temp_dir().display()),
        help: "set TMPDIR to a folder that can be written, and has room".into(),
    }
}

pub(super) fn cannot_start(error: io::Error) -> Error {
    Error::TimedProcess {
        problem: format!("cannot run this program again: {error}"),
        help: "start it from a file that stays in place".into(),
    }
}
