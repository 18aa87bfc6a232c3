//! An ffmpeg that sends a source's packets, and what its log says of their stream.

use std::{
    io::{self, BufRead, BufReader, ErrorKind, Read},
    sync::mpsc::{self, Receiver, Sender},
    thread,
    time::Duration,
};

use super::{
    Reading, ffmpeg,
    packets::{Header, Packet},
    piped::{self, FIRST_FRAME, Watched},
    program::Running,
    showinfo,
};
use crate::{
    ReadError,
    source::Source,
    yuv::{YuvMatrix, YuvRange},
};

/// How long to wait for the log's thread. The log describes the input before any packet is sent.
const LAG: Duration = Duration::from_secs(30);

/// What the log says of a source's video.
#[derive(Debug, Default, PartialEq)]
pub struct Listing {
    /// Whether the container asks for its frames to be turned or mirrored.
    pub is_turned: bool,
    /// The frames in a second, to a hundredth.
    pub rate: (u32, u32),
    pub matrix: Option<YuvMatrix>,
    pub range: YuvRange,
}

/// A running ffmpeg, which is killed when this is dropped.
pub struct Demuxer<'a> {
    source: &'a Source,
    reading: &'a Reading,
    program: Running,
    stream: BufReader<Watched>,
    /// It receives nothing if ffmpeg cannot open the source.
    listing: Receiver<Listing>,
}

impl<'a> Demuxer<'a> {
    pub fn start(source: &'a Source, reading: &'a Reading) -> Result<Self, ReadError> {
        let (program, socket, log) = piped::launch_ffmpeg(ffmpeg::demuxing(source)?)?;
        let (listed, listing) = mpsc::channel();
        thread::spawn(move || list(log, listed));
        let patience = reading.patience.saturating_add(FIRST_FRAME);
        let patience = (!piped::is_local(source)).then_some(patience);
        let stream = Watched { socket, patience, cancel: reading.cancel.clone() };
        Ok(Self {
            source,
            reading,
            program,
            stream: BufReader::with_capacity(1 << 16, stream),
            listing,
        })
    }

    /// Waits for the first packet, and describes the stream. It is `None` if ffmpeg opens the source
    /// but cannot send it, as when it has no video.
    pub fn header(&mut self) -> Result<Option<(Header, Listing)>, ReadError> {
        let header = match Header::read(&mut self.stream).map_err(ReadError::from) {
            // ffmpeg copies from the first key frame on, and a decoder may do without one.
            Err(ReadError::Silent(_)) if self.listing.try_recv().is_ok() => return Ok(None),
            header => header?,
        };
        match (header, self.listing.recv_timeout(LAG)) {
            (header, Ok(listing)) => Ok(header.map(|header| (header, listing))),
            (None, Err(_)) => self.finish().map(|_| None),
            (Some(_), Err(_)) => Ok(None),
        }
    }

    /// Waits for the next packet. It is `None` once ffmpeg has no more.
    pub fn next_packet(&mut self) -> Result<Option<Packet>, ReadError> {
        let packet = Packet::read(&mut self.stream);
        if let Some(patience) = &mut self.stream.get_mut().patience {
            *patience = self.reading.patience;
        }
        match packet {
            // The program died within a packet, and its exit status says more.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(None),
            packet => Ok(packet?),
        }
    }

    /// Waits for ffmpeg to end, and returns what it complained of.
    pub fn finish(&mut self) -> Result<String, ReadError> {
        let hide = |text: String| self.source.origin.hide_in(&text);
        let ended = self.program.finish(Duration::from_secs(5));
        ended.map(hide).map_err(|why| ReadError::Decoder(hide(why.to_string())))
    }
}

/// Reads the log to its end, and sends what it says of the input, if that could be opened.
fn list(log: impl Read, listed: Sender<Listing>) {
    let mut log = BufReader::new(log);
    let mut listing = None;
    let mut bytes = Vec::new();
    while log.by_ref().take(1 << 16).read_until(b'\n', &mut bytes).is_ok_and(|len| len > 0) {
        let line = String::from_utf8_lossy(&bytes);
        match &mut listing {
            None if line.starts_with("Input #0") => listing = Some(Listing::default()),
            None => {}
            Some(_) if line.starts_with("Output #0") || line.starts_with("Stream mapping") => break,
            Some(listing) => listing.add(&line),
        }
        bytes.clear();
    }
    listing.into_iter().for_each(|listing| _ = listed.send(listing));
    drop(listed);
    _ = io::copy(&mut log, &mut io::sink());
}

impl Listing {
    /// Takes in a line of ffmpeg's description of its input.
    fn add(&mut self, line: &str) {
        self.is_turned |= line.to_lowercase().replace(' ', "").contains("displaymatrix:");
        // A file's own tags, which could imitate a stream's line, are indented further.
        let is_stream = line.trim_start().starts_with("Stream #0") && !line.starts_with("     ");
        if !is_stream || !line.contains(": Video: ") || line.contains("(attached pic)") {
            return;
        }
        // As in `yuv420p(tv, bt709/unknown/unknown, progressive)`.
        let colours = line.split_once(", yuv").and_then(|(_, rest)| rest.split(')').next());
        let colours = colours.and_then(|format| format.split_once('(')).unwrap_or_default().1;
        let mut words = colours.split(", ").filter_map(|word| word.split('/').next());
        self.range = if colours.starts_with("pc") { YuvRange::Full } else { YuvRange::Limited };
        self.matrix = words.find_map(|word| showinfo::matrix_named(word).ok().flatten());
        let rate = |unit| line.split_once(unit)?.0.rsplit(' ').next()?.parse::<f64>().ok();
        // `tbr` is the nominal rate, unless it is that of the fields or of an uneven clock's ticks.
        let mean = rate(" fps");
        let nominal = rate(" tbr").filter(|tbr| mean.is_none_or(|mean| *tbr < 1.5 * mean));
        self.rate = ((nominal.or(mean).unwrap_or(0.0) * 100.0).round() as u32, 100);
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    const LOG: &str = "Input #0, mov,mp4,m4a,3gp,3g2,mj2, from 'a.mp4':
  Stream #0:0[0x1](und): Video: h264 (High) (avc1 / 0x31637661), yuvj420p(pc, bt709/unknown/unknown, \
progressive), 320x180 [SAR 1:1 DAR 16:9], 283 kb/s, 29.97 fps, 29.97 tbr, 30k tbn (default)
      Stream #0:0: Video: h264, yuv420p(tv, fcc), 1 fps
      displaymatrix: rotation of -0.00 degrees
  Stream #0:1: Video: mjpeg, yuvj420p(pc, bt470bg), 90k tbr (attached pic)
Output #0, tee:
  Stream #0:0: Video: h264, yuv420p(tv, fcc), 2 fps
";

    fn listed(log: &[u8]) -> Option<Listing> {
        let (listed, listing) = mpsc::channel();
        list(log, listed);
        listing.recv().ok()
    }

    #[test]
    fn the_input_s_video_is_described() {
        let matrix = Some(YuvMatrix::Bt709);
        let expected =
            Listing { is_turned: true, rate: (2997, 100), matrix, range: YuvRange::Full };
        assert_eq!(listed(LOG.as_bytes()), Some(expected));
        assert_eq!(listed(b"a.mp4: No such file or directory\n"), None);
    }

    #[test]
    fn a_garbled_stream_s_line_does_not_hide_a_turn() {
        let mut rng = SmallRng::seed_from_u64(1);
        for _ in 0..500 {
            let mut log = Vec::from(LOG);
            for _ in 0..6 {
                log[rng.random_range(50..200)] = b"09 (),/\n\xff"[rng.random_range(0..9)];
            }
            assert!(listed(&log).unwrap().is_turned);
        }
    }
}
