//! Decoding a video or a stream.

use std::{
    ffi::OsString,
    io::{self, BufReader, ErrorKind, Read},
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::{Command, Stdio},
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use super::{
    program::{self, Running, Tool},
    y4m,
};
use crate::{
    interrupt,
    pixels::{VideoFormat, VideoFrame},
    source::{Kind, Origin, Source, address},
};

/// A program needs time to start, and a stream to reach a key frame.
const FIRST_FRAME: Duration = Duration::from_secs(10);

/// How ffmpeg tells that frames are lost. It also complains of sound files, such as a recording
/// that starts between two key frames.
const LOSS: [&str; 8] = [
    "partial file",
    "prematurely",
    "truncat",
    "corrupt",
    "damaged",
    "invalid data",
    "while decoding",
    "i/o error",
];

pub struct Reader<'a> {
    source: &'a Source,
    program: Running,
    stream: BufReader<Watched>,
    format: Option<VideoFormat>,
    patience: Option<Duration>,
}

impl<'a> Reader<'a> {
    /// Reading fails if the source, unless it is a file or a pipe, is silent for `patience`.
    pub fn open(source: &'a Source, patience: Duration) -> Result<Self, String> {
        if let Origin::Camera(path) | Origin::File(path) = &source.origin {
            path.metadata().map_err(|error| error.to_string())?;
        }
        // Unlike a pipe, a socket can time out.
        let (ours, theirs) = UnixStream::pair().map_err(|error| error.to_string())?;
        ours.set_read_timeout(Some(interrupt::POLL)).map_err(|error| error.to_string())?;
        let (theirs, pipe) = (OwnedFd::from(theirs), source.origin.take_pipe());
        let mut command;
        if Tool::for_reading(&source.origin).is_ok_and(|tool| tool == Tool::Gstreamer) {
            // Elements print to standard output, so the frames travel on descriptor 0.
            command = program::gstreamer(&pipeline(source));
            command.stdin(theirs);
        } else {
            command = ffmpeg(source);
            command.stdout(theirs).stdin(match &source.origin {
                Origin::Pipe { copy: Some(file), .. } => {
                    file.try_clone().map_err(|error| error.to_string())?.into()
                }
                Origin::Pipe { .. } => Stdio::piped(),
                _ => Stdio::null(),
            });
        }
        let mut program = Running::start(command)?;
        if let Some((mut pipe, mut stdin)) = pipe.zip(program.take_stdin()) {
            thread::spawn(move || io::copy(&mut pipe, &mut stdin));
        }
        let is_local = matches!(source.origin, Origin::File(_) | Origin::Pipe { .. });
        let patience = (!is_local).then_some(patience);
        let watched = Watched { socket: ours, patience: patience.map(|time| time + FIRST_FRAME) };
        Ok(Self { source, program, stream: BufReader::new(watched), format: None, patience })
    }

    /// The next frame, or `None` at a good end.
    pub fn next(&mut self) -> Result<Option<VideoFrame>, String> {
        let frame = self.read().map_err(|error| error.to_string())?;
        if frame.is_some() {
            self.stream.get_mut().patience = self.patience;
            return Ok(frame);
        }
        let ended = self.program.finish(Duration::from_secs(5));
        let tells_of_loss = |said: &str| LOSS.iter().any(|words| said.contains(words));
        let why = match ended {
            Err(why) => why,
            Ok(_) if self.source.kind == Kind::Live && self.format.is_some() => return Ok(None),
            // ffmpeg goes on past damage, and ends well.
            Ok(said) if tells_of_loss(&said.to_lowercase()) => format!("it is damaged: {said}"),
            Ok(_) if self.format.is_none() => "it has no frames".into(),
            Ok(said) => {
                if !said.is_empty() {
                    let origin = &self.source.origin;
                    tracing::warn!(
                        "{}: its decoder says: {}",
                        origin.title(),
                        origin.hide_in(&said)
                    );
                }
                return Ok(None);
            }
        };
        Err(self.source.origin.hide_in(&why))
    }

    fn read(&mut self) -> io::Result<Option<VideoFrame>> {
        if self.format.is_none() {
            self.format = y4m::header(&mut self.stream)?;
        }
        self.format.map_or(Ok(None), |format| y4m::frame(&mut self.stream, format))
    }
}

/// A socket that gives up when it is silent for too long, or the run stops.
struct Watched {
    socket: UnixStream,
    patience: Option<Duration>,
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let started = Instant::now();
        while !interrupt::is_requested() {
            match self.socket.read(buffer) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                read => return read,
            }
            if let Some(patience) = self.patience.filter(|patience| started.elapsed() > *patience) {
                return Err(io::Error::other(format!("no frame came for {patience:?}")));
            }
        }
        Err(io::Error::other("stopped"))
    }
}

fn ffmpeg(source: &Source) -> Command {
    /// It was renamed in 5.1.
    static TIMING: LazyLock<&str> = LazyLock::new(|| {
        let help = Command::new("ffmpeg").args(["-h", "long"]).stdin(Stdio::null()).output();
        let is_new =
            help.is_ok_and(|help| String::from_utf8_lossy(&help.stdout).contains("-fps_mode"));
        if is_new { "-fps_mode" } else { "-vsync" }
    });
    let mut command = program::ffmpeg("ffmpeg");
    command.arg("-nostdin");
    if source.kind == Kind::Live {
        // Each thread of a decoder would hold a frame back.
        command.args(["-flags", "low_delay"]);
    }
    if source.kind == Kind::Live || matches!(source.origin, Origin::Pipe { .. }) {
        command.args(["-analyzeduration", "1000000"]);
    }
    let input = match &source.origin {
        // With this a name cannot pass for a flag or a protocol.
        Origin::File(path) => OsString::from_iter(["file:".as_ref(), path.as_os_str()]),
        Origin::Camera(path) => {
            command.args(["-f", "v4l2"]);
            path.into()
        }
        Origin::Url(url) if url.starts_with("rtsp") => {
            command.args(["-rtsp_flags", "prefer_tcp"]);
            url.into()
        }
        Origin::Url(url) => url.replace(' ', "%20").into(),
        Origin::Pipe { copy: Some(_), .. } => "file:/dev/stdin".into(),
        _ => "pipe:0".into(),
    };
    command.arg("-i").arg(input).args([
        "-an",
        "-sn",
        *TIMING,
        "passthrough",
        "-pix_fmt",
        "yuv420p",
    ]);
    command.args([
        "-vf",
        "scale=out_range=tv",
        "-flush_packets",
        "1",
        "-f",
        "yuv4mpegpipe",
        "pipe:1",
    ]);
    command
}

fn pipeline(source: &Source) -> String {
    let decode = |uri: String| {
        format!("uridecodebin uri=\"{uri}\" ! videoconvert ! videoflip video-direction=auto")
    };
    let start = match &source.origin {
        // A pipeline written for OpenCV ends in the sink that ours replaces.
        Origin::Gstreamer(given) => match given.rsplit_once('!') {
            Some((start, last)) if last.trim_start().starts_with("appsink") => start.into(),
            _ => given.clone(),
        },
        Origin::Camera(path) => format!("v4l2src device=\"{}\" ! decodebin", path.display()),
        Origin::Url(url) => decode(address::escape(url.as_bytes(), b"%:/?#[]@!$&'()*+,;=")),
        other => {
            let path =
                other.path().and_then(|path| std::path::absolute(path).ok()).unwrap_or_default();
            decode(format!("file://{}", address::escape(path.as_os_str().as_encoded_bytes(), b"/")))
        }
    };
    // `y4menc` writes any padding too. There is none at these widths, unless it asks for it.
    format!(
        "{start} ! videoconvert ! videoscale add-borders=false ! \
         video/x-raw,format=I420,width=[8,16384,8],height=[2,16384,2] ! \
         identity drop-allocation=true ! y4menc ! fdsink fd=0 sync={}",
        source.kind == Kind::Live
    )
}
