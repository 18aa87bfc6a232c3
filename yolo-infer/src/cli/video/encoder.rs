//! Writing H.264 in MP4.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::Write,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    process::{self, ChildStdin, Command, Stdio},
    time::Duration,
};

use super::{
    jetson,
    program::{self, Running, Tool},
};
use crate::{
    Failure, Result,
    output::files,
    pixels::{VideoFormat, VideoFrame},
};

/// A program that takes raw frames.
pub struct Sink {
    stdin: Option<ChildStdin>,
    program: Running,
}

impl Sink {
    pub fn start(mut command: Command) -> Result<Self, String> {
        command.stdin(Stdio::piped());
        let mut program = Running::start(command)?;
        Ok(Self { stdin: program.take_stdin(), program })
    }

    /// False if the program has ended, and then [`Self::finish`] says why.
    #[must_use]
    pub fn write(&mut self, frame: &VideoFrame) -> bool {
        self.stdin.as_mut().is_some_and(|stdin| stdin.write_all(&frame.bytes).is_ok())
    }

    pub fn finish(&mut self, patience: Duration) -> Result<(), String> {
        self.stdin = None;
        self.program.finish(patience).map(drop)
    }
}

/// ffmpeg's or ffplay's flags for reading raw frames.
pub fn raw_input(command: &mut Command, format: VideoFormat) {
    let (size, rate) = (format.size, format.rate);
    command.args(["-f", "rawvideo", "-pixel_format", "yuv420p", "-probesize", "32"]);
    command.args(["-video_size", &format!("{}x{}", size.0, size.1)]);
    command.args(["-framerate", &format!("{}/{}", rate.0, rate.1), "-i", "pipe:0"]);
}

/// GStreamer's elements for the same.
pub fn raw_source(format: VideoFormat) -> String {
    let VideoFormat { size: (width, height), rate, aspect } = format;
    let ([y, u, v], [_, second, third, len]) = (format.strides(), format.offsets());
    format!(
        "fdsrc fd=0 blocksize={len} ! rawvideoparse format=i420 width={width} height={height} \
         framerate={}/{} pixel-aspect-ratio={}/{} plane-strides=<{y},{u},{v}> \
         plane-offsets=<0,{second},{third}> frame-size={len} ! videoconvert",
        rate.0, rate.1, aspect.0, aspect.1
    )
}

pub struct Encoder {
    sink: Sink,
    path: PathBuf,
    pub file: File,
}

impl Encoder {
    /// A live file is written in fragments of a second, and plays up to the last whole one.
    pub fn start(path: &Path, format: VideoFormat, is_live: bool) -> Result<Self> {
        let file = File::create(path).map_err(Failure::writing(path))?;
        let second = (format.per_second().ceil() as u32).to_string();
        // H.264 has no odd sizes.
        let [width, height] = [format.size.0, format.size.1].map(|side| side.next_multiple_of(2));
        let mut command;
        let hardware = jetson::encoder(format);
        if hardware.is_none() && Tool::any()? == Tool::Ffmpeg {
            command = program::ffmpeg("ffmpeg");
            raw_input(&mut command, format);
            let (across, down) = format.aspect;
            command.args(["-vf", &format!("scale={width}:{height},setsar={across}/{down}")]);
            command.args(["-c:v", "h264", "-preset", "veryfast", "-f", "mp4", "-y", "-movflags"]);
            if is_live {
                command.args(["frag_keyframe+empty_moov", "-g", &second, "-tune", "zerolatency"]);
                command.args(["-flush_packets", "1"]);
            } else {
                command.arg("faststart");
            }
            command.arg(OsString::from_iter(["file:".as_ref(), path.as_os_str()]));
        } else {
            let (tuning, fragments) = match is_live {
                true => {
                    (format!("tune=zerolatency key-int-max={second}"), "fragment-duration=1000")
                }
                false => Default::default(),
            };
            let encode = hardware.unwrap_or(format!(
                "x264enc pass=qual quantizer=23 bitrate=50000 speed-preset=veryfast {tuning}"
            ));
            // Elements print to standard output, and a file's own name could pass for a pipeline.
            let location = format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd());
            command = program::gstreamer(&format!(
                "{} ! videoscale ! video/x-raw,format=I420,width={width},height={height} ! {encode} ! \
                 mp4mux {fragments} ! filesink buffer-mode=unbuffered location={location}",
                raw_source(format)
            ));
        }
        let sink = Sink::start(command).map_err(|why| failure(path, why))?;
        Ok(Self { sink, path: path.into(), file })
    }

    pub fn write(&mut self, frame: &VideoFrame) -> Result<()> {
        if self.sink.write(frame) {
            return Ok(());
        }
        self.finish().and(Err(failure(&self.path, "the encoder ended early".into())))
    }

    pub fn finish(&mut self) -> Result<()> {
        self.sink.finish(Duration::from_secs(600)).map_err(|why| failure(&self.path, why))?;
        self.file.sync_all().map_err(Failure::writing(&self.path))
    }
}

fn failure(path: &Path, why: String) -> Failure {
    Failure::new(
        format_args!("cannot save video in {}: {why}", path.with_file_name("").display()),
        "check that the disk has room and that ffmpeg, or else gstreamer1.0-plugins-ugly, is \
         installed for H.264, or pass --nosave",
    )
}

/// A video that gets its name when it is complete.
pub struct VideoFile {
    encoder: Encoder,
    path: PathBuf,
}

impl VideoFile {
    pub fn create(path: PathBuf, format: VideoFormat) -> Result<Self> {
        Ok(Self { encoder: Encoder::start(&files::partial(&path), format, false)?, path })
    }

    pub fn write(&mut self, frame: &VideoFrame) -> Result<()> {
        self.encoder.write(frame)
    }

    pub fn finish(mut self) -> Result<()> {
        self.encoder.finish()?;
        fs::rename(&self.encoder.path, &self.path).map_err(Failure::writing(&self.path))
    }
}

impl Drop for VideoFile {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.encoder.path);
    }
}
