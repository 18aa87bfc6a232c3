//! Reading the frames that ffmpeg or GStreamer decodes.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, BufReader, ErrorKind, PipeReader, Read},
    mem,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
    process::Command,
    thread,
    time::{Duration, Instant},
};

use super::{
    Reading,
    decoders::{self, Decoder},
    ffmpeg,
    program::{ProgramError, Running},
    rtp, showinfo, tool,
};
use crate::{
    CancellationToken, ReadError,
    pixels::VideoFrame,
    source::{Kind, Origin, Source, sniff},
};

/// The extra time for the first frame. A program needs time to start, and a stream to reach a key
/// frame.
pub const FIRST_FRAME: Duration = Duration::from_secs(10);

/// How long ffmpeg may take to check a file that GStreamer has decoded.
const READING_THROUGH: Duration = Duration::from_secs(60);

/// The phrases with which ffmpeg tells that frames are lost. It has other complaints about files
/// that are whole, such as a recording that starts between two key frames.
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

/// Reads every frame that a program decodes. On a Jetson it tries the hardware's pipeline first.
pub struct Piped<'a> {
    source: &'a Source,
    reading: &'a Reading,
    /// The decoders to try if this one gives no frame.
    others: VecDeque<Decoder>,
    program: Running,
    /// The socket on which the program sends its frames.
    stream: BufReader<Watched>,
    frames: Frames,
    /// Whether this decoder has given a frame.
    has_frames: bool,
}

/// The parser for the form in which the program sends its frames.
enum Frames {
    Ffmpeg(showinfo::Frames),
    Gstreamer(rtp::Frames),
}

impl<'a> Piped<'a> {
    pub fn open(source: &'a Source, reading: &'a Reading) -> Result<Self, ReadError> {
        Self::start(source, reading, decoders::for_source(source, reading.camera).into())
    }

    /// Starts an ffmpeg that gives only the first frame, at the least cost.
    pub fn for_first_frame(source: &'a Source, reading: &'a Reading) -> Result<Self, ReadError> {
        Self::start(source, reading, [Decoder::FirstFrame].into())
    }

    /// Starts the first of `others`, and keeps the rest to fall back on.
    fn start(
        source: &'a Source,
        reading: &'a Reading,
        mut others: VecDeque<Decoder>,
    ) -> Result<Self, ReadError> {
        let decoder = others.pop_front();
        let decoder = decoder.ok_or_else(|| ReadError::Unsupported("nothing decodes it".into()))?;
        let (mut program, frames, ours) = match launch(source, decoder, reading.threads) {
            // GStreamer cannot be given a password here, but ffmpeg may be among the others.
            Err(ReadError::Unsupported(_)) if !others.is_empty() => {
                return Self::start(source, reading, others);
            }
            launched => launched?,
        };
        if let Some((mut pipe, mut stdin)) = source.origin.take_pipe().zip(program.take_stdin()) {
            thread::spawn(move || io::copy(&mut pipe, &mut stdin));
        }
        // A file has a time limit too while there is another decoder to try, since a hardware
        // decoder may hang on one that it cannot decode.
        let is_watched = !is_local(source) || !others.is_empty();
        let patience = is_watched.then_some(reading.patience.saturating_add(FIRST_FRAME));
        let stream =
            BufReader::new(Watched { socket: ours, patience, cancel: reading.cancel.clone() });
        Ok(Self { source, reading, others, program, stream, frames, has_frames: false })
    }

    /// As [`Reader::next_frame`](super::Reader::next_frame).
    pub fn next_frame(&mut self) -> Result<Option<VideoFrame>, ReadError> {
        loop {
            match self.next_of_this_decoder() {
                Err(why)
                    if !self.has_frames
                        && !self.others.is_empty()
                        && !self.reading.cancel.is_cancelled() =>
                {
                    tracing::debug!(
                        "{}: trying another decoder, because {why}",
                        self.source.origin.shown()
                    );
                    // A camera takes one user at a time, so this decoder must end before the next
                    // starts.
                    self.program.stop();
                    *self = Self::start(self.source, self.reading, mem::take(&mut self.others))?;
                }
                Err(why) => return Err(self.camera_trouble().unwrap_or(why)),
                next => return next,
            }
        }
    }

    /// A plainer reason than the decoder's, if the source is a camera whose device cannot be
    /// opened.
    fn camera_trouble(&self) -> Option<ReadError> {
        let Origin::Camera(path) = &self.source.origin else { return None };
        let error = File::open(path).err()?;
        let remedy = match error.kind() {
            ErrorKind::PermissionDenied => "join the group video, and log in again",
            _ => "check its cable; `ls /dev/video*` lists the cameras",
        };
        Some(ReadError::Unreachable(format!("{error}; {remedy}")))
    }

    fn next_of_this_decoder(&mut self) -> Result<Option<VideoFrame>, ReadError> {
        let frame = self.read()?;
        if frame.is_some() {
            self.stream.get_mut().patience =
                (!is_local(self.source)).then_some(self.reading.patience);
            self.has_frames = true;
            return Ok(frame);
        }
        self.check_end().map(|()| None)
    }

    /// Waits for a decoder that has no more frames, and fails unless it gave them all.
    fn check_end(&mut self) -> Result<(), ReadError> {
        let origin = &self.source.origin;
        let ended = self.program.finish(Duration::from_secs(5));
        let said = ended.map_err(|why| ReadError::Decoder(origin.hide_in(&why.to_string())))?;
        let said = self.unnoticed_loss().unwrap_or(said);
        let damage = match self.has_frames {
            true if self.source.kind == Kind::Live => return Ok(()),
            // ffmpeg goes on past damage, and still exits with success.
            _ if tells_of_loss(&said) => format!("it is damaged: {said}"),
            false if said.is_empty() => "it has no frames".into(),
            false => format!("it has no frames: {said}"),
            true => {
                if !said.is_empty() {
                    let said = origin.hide_in(&said);
                    tracing::warn!("{}: its decoder says: {said}", origin.shown());
                }
                return Ok(());
            }
        };
        Err(ReadError::Damaged(origin.hide_in(&damage)))
    }

    /// Looks for damage to a file that its decoder does not report.
    ///
    /// Neither program says that a transport stream is cut short. GStreamer says that of no file,
    /// so then ffmpeg is asked, if it is installed.
    fn unnoticed_loss(&self) -> Option<String> {
        let path = self.source.origin.path()?;
        if sniff::ends_within_a_packet(path).unwrap_or(false) {
            return Some("it is truncated".into());
        }
        let Frames::Gstreamer(_) = self.frames else { return None };
        let said = Running::start(ffmpeg::read_through(path)).ok()?.finish(READING_THROUGH);
        said.ok().filter(|said| tells_of_loss(said))
    }

    fn read(&mut self) -> io::Result<Option<VideoFrame>> {
        let stream = &mut self.stream;
        let memory = &self.reading.memory;
        let frame = match &mut self.frames {
            Frames::Ffmpeg(frames) => frames.next(stream, memory),
            Frames::Gstreamer(frames) => frames.next(stream, memory),
        };
        match frame {
            // The program died within a frame, and its exit status says more.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(None),
            frame => frame,
        }
    }
}

/// Starts a decoder, and returns it with the parser for its frames and the socket on which they
/// come. Unlike a pipe, a socket can time out.
fn launch(
    source: &Source,
    decoder: Decoder,
    threads: Option<usize>,
) -> Result<(Running, Frames, UnixStream), ReadError> {
    let command = match decoder {
        Decoder::Ffmpeg { camera, as_jpeg } => ffmpeg::decoding(source, camera, as_jpeg, threads)?,
        Decoder::FirstFrame => ffmpeg::first_frame(source)?,
        Decoder::Gstreamer { pipeline, colours } => {
            let (ours, theirs) = sockets()?;
            // GStreamer cannot act on SIGINT while it is blocked in a write.
            theirs.set_nonblocking(true)?;
            let mut command = tool::private_gstreamer(&pipeline)?;
            command.stdin(OwnedFd::from(theirs));
            let mut program = Running::start(command).map_err(not_run)?;
            // If `nvarguscamerasrc` is killed outright, its daemon goes on holding the camera.
            program.is_interrupted_first = source.kind == Kind::Live;
            return Ok((program, Frames::Gstreamer(rtp::Frames::new(colours)), ours));
        }
    };
    let (program, ours, log) = launch_ffmpeg(command)?;
    Ok((program, Frames::Ffmpeg(showinfo::Frames::new(log, ffmpeg::is_faithful())), ours))
}

/// Starts ffmpeg, and returns it with its standard output and its log.
pub fn launch_ffmpeg(mut command: Command) -> Result<(Running, UnixStream, PipeReader), ReadError> {
    let (ours, theirs) = sockets()?;
    let (log, writer) = io::pipe()?;
    // The log goes to ffmpeg's report file, which is this pipe. That leaves standard error to its
    // complaints.
    command.env("FFREPORT", format!("file=/proc/self/fd/{}:level=32", writer.as_raw_fd()));
    command.stdout(OwnedFd::from(theirs));
    Ok((Running::start_with(command, Some(writer.into())).map_err(not_run)?, ours, log))
}

/// Our end of a socket, and the program's.
fn sockets() -> io::Result<(UnixStream, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(CancellationToken::POLL))?;
    Ok((ours, theirs))
}

fn not_run(why: ProgramError) -> ReadError {
    ReadError::Decoder(why.to_string())
}

pub fn is_local(source: &Source) -> bool {
    matches!(source.origin, Origin::File(_) | Origin::Pipe { .. })
}

pub fn tells_of_loss(said: &str) -> bool {
    let said = said.to_lowercase();
    LOSS.iter().any(|words| said.contains(words))
}

/// A socket whose reads fail when it is silent for too long, or when they are cancelled.
pub struct Watched {
    pub socket: UnixStream,
    pub patience: Option<Duration>,
    pub cancel: CancellationToken,
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let started = Instant::now();
        while !self.cancel.is_cancelled() {
            match self.socket.read(buffer) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                read => return read,
            }
            if let Some(patience) = self.patience.filter(|patience| started.elapsed() > *patience) {
                return Err(io::Error::other(ReadError::Silent(patience)));
            }
        }
        Err(io::Error::other(ReadError::Cancelled))
    }
}
