//! Reading a video or a stream, with whichever decoder suits it.

use std::time::Duration;

use super::{
    Camera,
    hardware::{self, Hardware, Stop},
    piped::Piped,
};
use crate::{
    CancellationToken, ReadError,
    memory::FrameMemory,
    nvdec::{Declined, Nvdec},
    pixels::{Pixels, VideoFrame},
    source::{Kind, Origin, Source},
};

/// The settings for reading videos and streams. Any number of readers may share them.
#[derive(Clone)]
pub struct Reading {
    /// How long a source may be silent before reading fails. The default is 10 seconds.
    ///
    /// The first frame gets 10 seconds more. A file or a pipe may take any time.
    pub patience: Duration,
    /// What is asked of a source that is a camera.
    pub camera: Camera,
    /// How many threads ffmpeg decodes a video on. Each holds frames, so readers that run side by side
    /// should share the cores. The default, `None`, leaves it to ffmpeg.
    pub threads: Option<usize>,
    /// Where the frames are put on the host.
    pub memory: FrameMemory,
    /// The GPU's decoders, for the sources that suit them. By default there are none.
    pub nvdec: Option<Nvdec>,
    /// Whether [`Reader::next_pixels`] leaves a frame on the GPU that has decoded it. The default is
    /// `false`.
    pub stays_on_gpu: bool,
    /// Once it is cancelled, reading fails with [`ReadError::Cancelled`].
    pub cancel: CancellationToken,
}

impl Default for Reading {
    fn default() -> Self {
        Self {
            patience: Duration::from_secs(10),
            camera: Camera::default(),
            threads: None,
            memory: FrameMemory::default(),
            nvdec: None,
            stays_on_gpu: false,
            cancel: CancellationToken::new(),
        }
    }
}

/// Reads every frame of a video or a stream, in order and upright.
///
/// It tries [`Reading::nvdec`] or a Jetson's hardware first. If NVDEC declines a video midway, the
/// CPU decodes it again from the start, and the frames go on from where they stopped.
///
/// The decoder's process is killed when the thread that started it ends, so open and read on one
/// thread. The [crate's first page](crate) has an example.
pub struct Reader<'a> {
    source: &'a Source,
    reading: &'a Reading,
    state: State<'a>,
    /// How many frames of a video NVDEC has given that the CPU's decoder has yet to pass.
    ahead: u64,
}

enum State<'a> {
    /// NVDEC is to be tried, at the first frame.
    Untried(&'a Nvdec),
    Hardware(Box<Hardware<'a>>),
    /// NVDEC has declined, and no other decoder has started.
    Declined,
    Piped(Box<Piped<'a>>),
}

impl<'a> Reader<'a> {
    /// Chooses a decoder. Most faults of the source show only at the first
    /// [`next_frame`](Self::next_frame).
    pub fn open(source: &'a Source, reading: &'a Reading) -> Result<Self, ReadError> {
        if let Origin::File(path) = &source.origin {
            path.metadata()?;
        }
        let state = match reading.nvdec.as_ref().filter(|_| hardware::suits(source)) {
            Some(nvdec) => State::Untried(nvdec),
            None => State::Piped(Piped::open(source, reading)?.into()),
        };
        Ok(Self { source, reading, state, ahead: 0 })
    }

    /// Waits for the next frame. It is `None` at the end of a video that was whole, or of a stream.
    ///
    /// A video that is truncated or damaged gives the frames that can be decoded, and then an
    /// error.
    pub fn next_frame(&mut self) -> Result<Option<VideoFrame>, ReadError> {
        Ok(self.next(false)?.map(|pixels| match pixels {
            Pixels::Video(frame) => frame,
            _ => unreachable!("the frame has been downloaded"),
        }))
    }

    /// The same as [`next_frame`](Self::next_frame), but with [`Reading::stays_on_gpu`] a frame from
    /// NVDEC is a [`Pixels::DeviceVideo`]. Any other is a [`Pixels::Video`].
    pub fn next_pixels(&mut self) -> Result<Option<Pixels>, ReadError> {
        self.next(self.reading.stays_on_gpu)
    }

    /// Whether NVDEC decoded the last frame.
    pub fn uses_nvdec(&self) -> bool {
        matches!(self.state, State::Hardware(_))
    }

    fn next(&mut self, stays_on_gpu: bool) -> Result<Option<Pixels>, ReadError> {
        loop {
            let stop = match &mut self.state {
                State::Untried(nvdec) => match Hardware::open(self.source, self.reading, nvdec) {
                    Ok(hardware) => {
                        self.state = State::Hardware(hardware.into());
                        continue;
                    }
                    Err(stop) => stop,
                },
                State::Hardware(hardware) => match hardware.next(stays_on_gpu) {
                    Ok(pixels) => {
                        self.ahead += u64::from(pixels.is_some() && self.source.kind != Kind::Live);
                        return Ok(pixels);
                    }
                    Err(stop) => stop,
                },
                State::Declined => {
                    self.state = State::Piped(Piped::open(self.source, self.reading)?.into());
                    continue;
                }
                State::Piped(piped) => match piped.next_frame()? {
                    Some(_) if self.ahead > 0 => {
                        self.ahead -= 1;
                        continue;
                    }
                    frame => return Ok(frame.map(Pixels::Video)),
                },
            };
            // This also closes the source, which may take one reader at a time.
            self.state = State::Declined;
            let Declined(why) = match stop {
                _ if self.reading.cancel.is_cancelled() => return Err(ReadError::Cancelled),
                Stop::Declined(declined) => declined,
                Stop::Failed(error) => return Err(error),
            };
            let title = self.source.origin.shown();
            match self.ahead {
                0 => tracing::info!("{title}: the CPU decodes it, because {why}"),
                count => {
                    tracing::info!("{title}: the CPU decodes it after frame {count}, because {why}")
                }
            }
        }
    }
}
