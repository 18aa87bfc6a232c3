//! Reading a source with NVDEC, for as long as that is known to give what ffmpeg would.
//!
//! For a video, ffmpeg decodes the first frame too. That frame gives the format, and NVDEC's first
//! must equal it in its time and in every byte. From then on each packet must give one sound frame,
//! in the order of their times and in the same format. At the first doubt the source is declined.
//!
//! A live source cannot be read twice, and damage does not end it. Its format is what its packets
//! say, and may change.

use std::collections::VecDeque;

use trt::cuda::Stream;

use super::{
    Reading,
    bitstream::Bitstream,
    continuity::Continuity,
    demuxer::{Demuxer, Listing},
    expected::Expected,
    ffmpeg, jetson,
    packets::{Header, Packet},
    piped::{self, Piped},
    tool,
};
use crate::{
    ReadError,
    nvdec::{
        Codec, Declined, Decoder, DeviceFrame, Health, Nvdec, Picture, Surface, Treatment, Turn,
    },
    pixels::{Pixels, VideoFormat, VideoFrame},
    source::{Kind, Origin, Source, sniff},
    yuv::YuvRange,
};

/// A source is declined after this many packets in a row that give no usable picture.
const MOST_FRUITLESS: usize = 250;

/// Why no more frames come from NVDEC.
pub enum Stop {
    /// Another decoder must read the source, or the rest of it.
    Declined(Declined),
    /// The source has failed, as it would with any decoder.
    Failed(ReadError),
}

impl From<Declined> for Stop {
    fn from(declined: Declined) -> Self {
        Self::Declined(declined)
    }
}

impl From<ReadError> for Stop {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Io(error) => Declined(error.to_string()).into(),
            error => Self::Failed(error),
        }
    }
}

/// Whether NVDEC may be tried on a source. If it declines, the source must be opened again, which
/// rules out a pipe, and a peer that may serve only one connection.
pub fn suits(source: &Source) -> bool {
    let can_reopen = match &source.origin {
        Origin::File(_) => true,
        Origin::Url(url) => {
            let scheme = url.split_once("://").unwrap_or_default().0.to_lowercase();
            !matches!(&*scheme, "tcp" | "srt") && !url.contains("listen")
        }
        _ => false,
    };
    can_reopen && !jetson::has_elements() && tool::is_installed("ffmpeg") && ffmpeg::is_faithful()
}

/// The reader of one source.
pub struct Hardware<'a> {
    source: &'a Source,
    nvdec: &'a Nvdec,
    demuxer: Demuxer<'a>,
    codec: Codec,
    bitstream: Bitstream,
    decoder: Decoder,
    has_ended: bool,
    /// Whether any packet so far was to be shown later than it was decoded.
    is_reordered: bool,
    frames: Frames<'a>,
}

/// Checks each picture from the decoder, and makes a frame of it.
struct Frames<'a> {
    reading: &'a Reading,
    header: Header,
    listing: Listing,
    judge: Judge<'a>,
    /// It is `None` until the first frame of a sequence.
    treatment: Option<Treatment>,
    /// Whether a live source has left the format that ffmpeg found in it.
    has_changed: bool,
    /// How many packets have come since the last usable picture.
    fruitless: usize,
    downloads: Stream,
    ready: VecDeque<DeviceFrame>,
}

/// What decides which pictures are frames.
enum Judge<'a> {
    Video(Box<Expected<'a>>),
    Live(Continuity),
}

impl<'a> Hardware<'a> {
    /// Starts ffmpeg, and waits until it has opened the source.
    pub fn open(source: &'a Source, reading: &'a Reading, nvdec: &'a Nvdec) -> Result<Self, Stop> {
        let is_live = source.kind == Kind::Live;
        let sampler = (!is_live).then(|| Piped::for_first_frame(source, reading)).transpose()?;
        let mut demuxer = Demuxer::start(source, reading)?;
        let unsent = || Declined("ffmpeg cannot copy its packets".into());
        let (header, listing) = demuxer.header()?.ok_or_else(unsent)?;
        let codec =
            header.codec().ok_or_else(|| Declined(format!("it is {}", header.codec_name)))?;
        if header.has_several_videos {
            Declined::because("it has several videos")?;
        } else if is_live && listing.is_turned {
            Declined::because("it is live, and asks to be turned")?;
        }
        let judge = match sampler {
            Some(sampler) => Judge::Video(Expected::new(sampler).into()),
            None => Judge::Live(Continuity::default()),
        };
        let mut downloads = Stream::new(nvdec.device()).map_err(Declined::from)?;
        downloads.set_sleeping(true).map_err(Declined::from)?;
        Ok(Self {
            source,
            nvdec,
            demuxer,
            codec,
            bitstream: Bitstream::new(codec, header.setup_len),
            decoder: Decoder::new(nvdec, codec, is_live)?,
            has_ended: false,
            is_reordered: false,
            frames: Frames {
                reading,
                header,
                listing,
                judge,
                treatment: None,
                has_changed: false,
                fruitless: 0,
                downloads,
                ready: VecDeque::new(),
            },
        })
    }

    /// Waits for the next frame, which with `stays_on_gpu` is not downloaded. It is `None` at the
    /// end of a video that was whole, or of a stream.
    pub fn next(&mut self, stays_on_gpu: bool) -> Result<Option<Pixels>, Stop> {
        while self.frames.ready.is_empty() && !self.has_ended {
            match self.demuxer.next_packet()? {
                Some(packet) => self.decode(packet)?,
                None => self.end()?,
            }
        }
        Ok(match self.frames.ready.pop_front() {
            Some(frame) if !stays_on_gpu => Some(Pixels::Video(self.frames.download(&frame)?)),
            frame => frame.map(Pixels::DeviceVideo),
        })
    }

    fn decode(&mut self, mut packet: Packet) -> Result<(), Declined> {
        let starts_sequence = self.bitstream.convert(&mut packet)?;
        let is_live = self.source.kind == Kind::Live;
        if starts_sequence && !is_live {
            return Declined::because("its format changes");
        } else if starts_sequence {
            self.flush()?;
            self.decoder = Decoder::new(self.nvdec, self.codec, true)?;
            self.frames.restart();
        }
        let stamp = self.frames.expect(&packet)?;
        self.is_reordered |= packet.is_reordered;
        let is_due = is_live && !self.is_reordered;
        if packet.bytes.is_empty() {
            return Ok(());
        }
        let show = &mut |picture: Picture| self.frames.add(picture);
        self.decoder.decode(&packet.bytes, stamp, is_due, show)
    }

    /// Takes the decoder's last pictures.
    fn flush(&mut self) -> Result<(), Declined> {
        self.decoder.flush(&mut |picture| self.frames.add(picture))
    }

    /// Ends a source that has no more packets, and declines a video unless it was whole.
    fn end(&mut self) -> Result<(), Stop> {
        self.has_ended = true;
        let ended = self.demuxer.finish();
        if self.source.kind == Kind::Live {
            ended?;
            return Ok(self.flush()?);
        }
        let is_cut = |path| sniff::ends_within_a_packet(path).unwrap_or(false);
        let is_whole = ended.as_ref().is_ok_and(|said| !piped::tells_of_loss(said));
        if !is_whole || self.source.origin.path().is_some_and(is_cut) {
            Declined::because("it may be damaged")?;
        }
        self.flush()?;
        if matches!(&self.frames.judge, Judge::Video(it) if it.has_more(&self.frames.header)) {
            Declined::because("NVDEC leaves out some of its frames")?;
        }
        Ok(())
    }
}

impl Frames<'_> {
    /// Notes that a live source has changed its format, and has a new decoder.
    fn restart(&mut self) {
        (self.treatment, self.has_changed) = (None, true);
        if let Judge::Live(continuity) = &mut self.judge {
            continuity.restart();
        }
    }

    /// Notes a packet that is about to be decoded, and returns the stamp by which its picture is known.
    fn expect(&mut self, packet: &Packet) -> Result<i64, Declined> {
        self.fruitless += 1;
        if self.fruitless > MOST_FRUITLESS {
            return Declined::because("NVDEC finds no pictures in it");
        }
        match &mut self.judge {
            Judge::Video(expected) => expected.expect(packet),
            Judge::Live(continuity) => {
                let seconds = packet.time.map(|time| self.header.seconds(time));
                Ok(continuity.expect(seconds, packet.is_key))
            }
        }
    }

    fn add(&mut self, Picture { mut surface, stamp, health }: Picture) -> Result<(), Declined> {
        let (seconds, first) = match &mut self.judge {
            Judge::Video(_) if health != Health::Sound => {
                return Declined::because("it may be damaged");
            }
            Judge::Video(expected) => {
                self.fruitless = 0;
                if !expected.is_frame(stamp, &self.header)? {
                    return Ok(());
                }
                (self.header.seconds(stamp), expected.first.take())
            }
            Judge::Live(continuity) => {
                let period = self.treatment.map_or(0.0, |it| 1.0 / it.format.per_second());
                let Some(seconds) = continuity.time_of(stamp, health, period) else {
                    return Ok(());
                };
                self.fruitless = 0;
                (seconds, None)
            }
        };
        let treatment = match (self.treatment, first) {
            (Some(treatment), _) => treatment,
            (None, Some(first)) => self.imitate(&first, &mut surface, seconds)?,
            (None, None) => self.as_declared(&surface)?,
        };
        self.treatment = Some(treatment);
        let mut frame = surface.copy(treatment)?;
        frame.seconds = seconds;
        self.ready.push_back(frame);
        Ok(())
    }

    /// The one treatment that makes a video's first picture into the frame that ffmpeg gave.
    ///
    /// ffmpeg tells only the angle of a turn and not whether it is mirrored, so each is tried.
    fn imitate(
        &mut self,
        first: &VideoFrame,
        surface: &mut Surface,
        seconds: f64,
    ) -> Result<Treatment, Declined> {
        let format = first.format;
        let size = surface.sequence().size();
        let turns = Turn::all().take(if self.listing.is_turned { 8 } else { 1 });
        let mut matching = Vec::new();
        for turn in turns.filter(|turn| turn.size(size) == format.size) {
            let treatment = Treatment { turn, format };
            let is_same = *self.download(&surface.copy(treatment)?)?.bytes == *first.bytes;
            matching.extend((is_same && seconds == first.seconds).then_some(treatment));
        }
        match matching[..] {
            [only] => Ok(only),
            [] => Declined::because("NVDEC and ffmpeg differ on its first frame"),
            _ => Declined::because("its first frame does not show how it is turned"),
        }
    }

    /// The treatment for a sequence of a live source.
    fn as_declared(&self, surface: &Surface) -> Result<Treatment, Declined> {
        let Listing { rate, matrix, range, .. } = self.listing;
        let sequence = surface.sequence();
        let aspect = if self.has_changed { sequence.aspect() } else { self.header.aspect };
        // ffmpeg lists the packets' own colours, unless only the container has any.
        let lacks_matrix = matrix.is_some() && sequence.matrix.is_none();
        if !self.has_changed && (lacks_matrix || range == YuvRange::Full && sequence.range != range)
        {
            return Declined::because("only its container declares its colours");
        }
        let plain = VideoFormat::new(sequence.size(), rate, aspect);
        let plain = plain.map_err(|why| Declined(why.to_string()))?;
        let format = VideoFormat { matrix: sequence.matrix, range: sequence.range, ..plain };
        Ok(Treatment { turn: Turn::default(), format })
    }

    fn download(&mut self, frame: &DeviceFrame) -> Result<VideoFrame, Declined> {
        Ok(frame.download(&mut self.downloads, &self.reading.memory)?)
    }
}
