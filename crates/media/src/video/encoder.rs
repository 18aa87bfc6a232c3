//! Encoding frames as H.264 in an MP4 file.

use std::{
    fmt::Display,
    fs::File,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    process::{self, Command, Stdio},
    time::Duration,
};

use super::{
    ffmpeg, jetson,
    program::Running,
    raw::{colour_label, colours, raw_input, raw_source},
    tool::{self, Tool},
};
use crate::{
    Error, Result,
    pixels::{VideoFormat, VideoFrame},
    yuv::YuvRange,
};

/// A program that encodes frames of one format into a file.
pub struct Encoder {
    program: Running,
    pub path: PathBuf,
    pub file: File,
    /// Whether any complaint is a failure. ffmpeg exits with success even if it could not write the
    /// end of its file.
    must_be_silent: bool,
}

impl Encoder {
    /// Creates the file and starts the program. With `is_live`, the file is written in fragments of
    /// a second, so that it plays up to the last whole one if it is never finished.
    pub fn start(path: &Path, format: VideoFormat, is_live: bool) -> Result<Self> {
        let file = File::create(path).map_err(Error::writing(path))?;
        let hardware = jetson::encoder(format);
        let is_ffmpeg = hardware.is_none() && Tool::any()? == Tool::Ffmpeg;
        let mut command = match is_ffmpeg {
            true => with_ffmpeg(path, format, is_live),
            false => with_gstreamer(&file, format, is_live, hardware),
        };
        command.stdin(Stdio::piped());
        let program = Running::start(command).map_err(|why| failure(path, why))?;
        if !is_live {
            program.widen_input();
        }
        Ok(Self { program, path: path.into(), file, must_be_silent: is_ffmpeg })
    }

    pub fn write(&mut self, frame: &VideoFrame) -> Result<()> {
        if self.program.feed(&frame.bytes) {
            return Ok(());
        }
        self.finish().and(Err(failure(&self.path, "the encoder ended early")))
    }

    /// Waits until the program has ended and the file is on the disk.
    pub fn finish(&mut self) -> Result<()> {
        match self.program.finish(Duration::from_secs(600)) {
            Ok(said) if said.is_empty() || !self.must_be_silent => {}
            Ok(said) => return Err(failure(&self.path, said)),
            Err(why) => return Err(failure(&self.path, why)),
        }
        self.file.sync_all().map_err(Error::writing(&self.path))
    }
}

/// The command that encodes with ffmpeg.
fn with_ffmpeg(path: &Path, format: VideoFormat, is_live: bool) -> Command {
    let mut command = tool::ffmpeg("ffmpeg");
    raw_input(&mut command, format);
    let [width, height] = even_size(format);
    let (across, down) = format.aspect;
    let range = if format.range == YuvRange::Full { "pc" } else { "tv" };
    let scale = format!("scale={width}:{height}:in_range={range}:out_range={range}");
    command.args(["-vf", &format!("{scale},setsar={across}/{down}:max=65535")]);
    command.args(colours(format));
    command.args(["-c:v", "h264", "-preset", "veryfast", "-f", "mp4", "-y", "-movflags"]);
    if is_live {
        let key_every = format.per_second().ceil().to_string();
        command.args(["frag_keyframe+empty_moov", "-g", &key_every, "-tune", "zerolatency"]);
        command.args(["-flush_packets", "1"]);
    } else {
        command.arg("faststart");
    }
    command.arg(ffmpeg::as_file(path));
    command
}

/// The command that encodes with GStreamer: by a Jetson's `hardware` elements, or else by x264.
fn with_gstreamer(
    file: &File,
    format: VideoFormat,
    is_live: bool,
    hardware: Option<String>,
) -> Command {
    let [width, height] = even_size(format);
    let key_every = format.per_second().ceil();
    let (tuning, fragments) = match is_live {
        true => (format!("tune=zerolatency key-int-max={key_every}"), "fragment-duration=1000"),
        false => Default::default(),
    };
    // `nvvidconv` drops the colours, and the file would get a guess from its size, so the encoded
    // stream is labelled again. The label's element hides its neighbours' formats from each other,
    // so both are told the format. Without that, GStreamer 1.14 links it to the muxer's audio pad.
    let h264 = "video/x-h264,stream-format=avc,alignment=au";
    let label = format!("{h264} ! {} ! {h264}", colour_label("video/x-h264", format));
    let encode = hardware.map(|encode| format!("{encode} ! {label}")).unwrap_or(format!(
        "x264enc pass=qual quantizer=23 bitrate=50000 speed-preset=veryfast {tuning}"
    ));
    // The file is named by its descriptor, since its own name could pass for part of the pipeline.
    // Standard output will not do either, because some elements print there.
    let location = format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd());
    tool::gstreamer(&format!(
        "{} ! videoscale ! video/x-raw,format=I420,width={width},height={height} ! {encode} ! \
         mp4mux {fragments} ! filesink buffer-mode=unbuffered location={location}",
        raw_source(format)
    ))
}

/// The width and height of the file. H.264 has no odd sizes, so an odd side grows by a pixel.
fn even_size(format: VideoFormat) -> [u32; 2] {
    [format.size.0, format.size.1].map(|side| side.next_multiple_of(2))
}

pub fn failure(path: &Path, reason: impl Display) -> Error {
    Error::Encode { folder: path.with_file_name(""), reason: reason.to_string() }
}
