//! Decoding a video or a stream.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, BufReader, ErrorKind, Read},
    mem,
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use super::{
    CameraArgs,
    decoders::{self, Decoder},
    program::{Running, Tool},
    y4m,
};
use crate::{
    interrupt,
    memory::FrameMemory,
    pixels::{VideoFormat, VideoFrame},
    source::{Kind, Origin, Source},
};

/// A program needs time to start, and a stream to reach a key frame.
const FIRST_FRAME: Duration = Duration::from_secs(10);

const READING_THROUGH: Duration = Duration::from_secs(60);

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

/// How every video and stream of a run is read.
#[derive(Clone, Default)]
pub struct Reading {
    /// Reading fails if the source, unless it is a file or a pipe, is silent for this long.
    pub patience: Duration,
    pub camera: CameraArgs,
    pub memory: FrameMemory,
}

pub struct Reader<'a> {
    source: &'a Source,
    reading: &'a Reading,
    /// The decoders to try if this one gives no frame.
    others: VecDeque<Decoder>,
    with_listed_sizes: Option<Command>,
    tool: Tool,
    program: Running,
    stream: BufReader<Watched>,
    format: Option<VideoFormat>,
    has_frames: bool,
}

impl<'a> Reader<'a> {
    pub fn open(source: &'a Source, reading: &'a Reading) -> Result<Self, String> {
        if let Origin::File(path) = &source.origin {
            path.metadata().map_err(|error| error.to_string())?;
        }
        Self::start(source, reading, decoders::for_source(source, reading.camera).into())
    }

    fn start(
        source: &'a Source,
        reading: &'a Reading,
        mut others: VecDeque<Decoder>,
    ) -> Result<Self, String> {
        let Decoder { tool, mut command, with_listed_sizes } =
            others.pop_front().ok_or("nothing decodes it")?;
        // Unlike a pipe, a socket can time out.
        let (ours, theirs) = UnixStream::pair().map_err(|error| error.to_string())?;
        ours.set_read_timeout(Some(interrupt::POLL)).map_err(|error| error.to_string())?;
        // GStreamer cannot heed a Ctrl-C while it is blocked in a write.
        theirs.set_nonblocking(tool == Tool::Gstreamer).map_err(|error| error.to_string())?;
        let (theirs, pipe) = (OwnedFd::from(theirs), source.origin.take_pipe());
        match tool {
            Tool::Gstreamer => command.stdin(theirs),
            Tool::Ffmpeg => command.stdout(theirs).stdin(match &source.origin {
                Origin::Pipe { copy: Some(file), .. } => {
                    file.try_clone().map_err(|error| error.to_string())?.into()
                }
                Origin::Pipe { .. } => Stdio::piped(),
                _ => Stdio::null(),
            }),
        };
        let mut program = Running::start(command)?;
        // Killed outright, `nvarguscamerasrc` leaves its daemon holding the camera.
        program.is_asked_first = tool == Tool::Gstreamer && source.kind == Kind::Live;
        if let Some((mut pipe, mut stdin)) = pipe.zip(program.take_stdin()) {
            thread::spawn(move || io::copy(&mut pipe, &mut stdin));
        }
        // A hardware decoder may hang on a file that it cannot decode.
        let is_watched = !is_local(source) || !others.is_empty();
        let patience = is_watched.then_some(reading.patience + FIRST_FRAME);
        let stream = BufReader::new(Watched { socket: ours, patience });
        Ok(Self {
            source,
            reading,
            others,
            with_listed_sizes,
            tool,
            program,
            stream,
            format: None,
            has_frames: false,
        })
    }

    /// The next frame, or `None` at a good end.
    pub fn next(&mut self) -> Result<Option<VideoFrame>, String> {
        loop {
            let next = self.next_of_this_decoder();
            if next.as_ref().is_err_and(|why| why.contains("not-negotiated"))
                && let Some(command) = self.with_listed_sizes.take()
            {
                self.others.push_front(Decoder::new(self.tool, command));
            }
            match next {
                Err(why)
                    if !self.has_frames
                        && !self.others.is_empty()
                        && !interrupt::is_requested() =>
                {
                    tracing::debug!(
                        "{}: trying another decoder, because {why}",
                        self.source.origin.title()
                    );
                    // A camera has one user at a time.
                    self.program.stop();
                    *self = Self::start(self.source, self.reading, mem::take(&mut self.others))?;
                }
                Err(why) => return Err(self.camera_trouble().unwrap_or(why)),
                next => return next,
            }
        }
    }

    /// A plainer reason than a decoder's, if the camera's device cannot be opened.
    fn camera_trouble(&self) -> Option<String> {
        let Origin::Camera(path) = &self.source.origin else { return None };
        let error = File::open(path).err()?;
        let remedy = match error.kind() {
            ErrorKind::PermissionDenied => "join the group video, and log in again",
            _ => "check its cable; `ls /dev/video*` lists the cameras",
        };
        Some(format!("{error}; {remedy}"))
    }

    fn next_of_this_decoder(&mut self) -> Result<Option<VideoFrame>, String> {
        let frame = self.read().map_err(|error| error.to_string())?;
        if frame.is_some() {
            self.stream.get_mut().patience =
                (!is_local(self.source)).then_some(self.reading.patience);
            self.has_frames = true;
            return Ok(frame);
        }
        let ended = self.program.finish(Duration::from_secs(5));
        let ended = ended.map(|said| self.unnoticed_loss().unwrap_or(said));
        let why = match ended {
            Err(why) => why,
            Ok(_) if self.source.kind == Kind::Live && self.has_frames => return Ok(None),
            // ffmpeg goes on past damage, and ends well.
            Ok(said) if tells_of_loss(&said) => format!("it is damaged: {said}"),
            Ok(said) if !self.has_frames && said.is_empty() => "it has no frames".into(),
            Ok(said) if !self.has_frames => format!("it has no frames: {said}"),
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

    /// GStreamer says nothing of a file that is cut short, so ffmpeg is asked, if it is there.
    fn unnoticed_loss(&self) -> Option<String> {
        let (Tool::Gstreamer, Origin::File(path)) = (self.tool, &self.source.origin) else {
            return None;
        };
        let said = Running::start(decoders::read_through(path)).ok()?.finish(READING_THROUGH);
        said.ok().filter(|said| tells_of_loss(said))
    }

    fn read(&mut self) -> io::Result<Option<VideoFrame>> {
        if self.format.is_none() {
            self.format = y4m::header(&mut self.stream)?;
        }
        self.format
            .map_or(Ok(None), |format| y4m::frame(&mut self.stream, format, &self.reading.memory))
    }
}

fn is_local(source: &Source) -> bool {
    matches!(source.origin, Origin::File(_) | Origin::Pipe { .. })
}

fn tells_of_loss(said: &str) -> bool {
    let said = said.to_lowercase();
    LOSS.iter().any(|words| said.contains(words))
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
