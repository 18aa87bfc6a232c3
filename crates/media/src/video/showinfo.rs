//! Parsing frames from ffmpeg, which sends bare pixels on one channel and the log of its `showinfo`
//! filter on another.
//!
//! The log is needed because no container that ffmpeg writes lets the size or the colours change
//! from frame to frame.

use std::{
    io::{self, BufRead, BufReader, Read},
    thread,
    time::Duration,
};

use crossbeam_channel::{Receiver, Sender, unbounded};

use crate::{
    ReadError,
    memory::FrameMemory,
    pixels::{VideoFormat, VideoFrame, ratio},
    yuv::{YuvMatrix, YuvRange},
};

/// How long to wait for a frame's description. A frame is logged before its pixels are written, so
/// this is only for the log's thread to catch up.
const LAG: Duration = Duration::from_secs(30);

/// A frame's format, and when it is shown.
type Description = Result<(VideoFormat, Option<f64>), ReadError>;

/// The parser of one ffmpeg's output.
pub struct Frames {
    descriptions: Receiver<Description>,
    /// Whether ffmpeg passes sizes and colours through. Otherwise it gives BT.601 at the first size.
    is_faithful: bool,
    /// The last frame's format and time.
    last: Option<(VideoFormat, f64)>,
}

impl Frames {
    /// Starts a thread that reads the log.
    pub fn new(log: impl Read + Send + 'static, is_faithful: bool) -> Self {
        // The channel needs no bound, since ffmpeg blocks once the socket is full of frames.
        let (described, descriptions) = unbounded();
        thread::spawn(move || describe(log, is_faithful, &described));
        Self { descriptions, is_faithful, last: None }
    }

    /// Reads the next frame. It is `None` at the end of the stream.
    pub fn next(
        &mut self,
        pixels: &mut impl BufRead,
        memory: &FrameMemory,
    ) -> io::Result<Option<VideoFrame>> {
        if pixels.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let missing = |_| Err(ReadError::Decoder("ffmpeg did not describe a frame".into()));
        let described = self.descriptions.recv_timeout(LAG).unwrap_or_else(missing);
        let (mut format, seconds) = described.map_err(io::Error::other)?;
        if let Some((last, _)) = self.last.filter(|_| !self.is_faithful) {
            format = scaled(format, last.size);
        }
        let due = self.last.map_or(0.0, |(last, seconds)| seconds + 1.0 / last.per_second());
        let seconds = seconds.unwrap_or(due);
        self.last = Some((format, seconds));
        let mut bytes = memory.take(format.offsets()[3]);
        pixels.read_exact(&mut bytes).map(|()| Some(VideoFrame { format, bytes, seconds }))
    }
}

/// The format at another size, with pixels that keep the picture's shape.
fn scaled(format: VideoFormat, size: (u32, u32)) -> VideoFormat {
    if format.size == size {
        return format;
    }
    let aspect = ratio(format.size) * ratio(format.aspect) / ratio(size);
    VideoFormat { size, aspect: (((aspect * 10_000.0).round() as u32).max(1), 10_000), ..format }
}

/// Reads the log to its end, and sends a description of each frame.
///
/// ffmpeg's other threads may break into a line, so each field is looked for anywhere in one.
fn describe(log: impl Read, has_colours: bool, described: &Sender<Description>) {
    let mut log = BufReader::new(log);
    let mut bytes = Vec::new();
    let mut rate = (0, 0);
    // The description of a frame whose colours are still to come, on a later line.
    let mut pending = None;
    // Whether the last line was read to its end, so that the next read starts a line.
    let mut is_whole = true;
    while log.by_ref().take(1 << 16).read_until(b'\n', &mut bytes).is_ok_and(|len| len > 0) {
        // Indented lines show a file's own tags, which could imitate a description.
        let is_ffmpegs = is_whole && !bytes.starts_with(b"  ");
        let line = if is_ffmpegs { String::from_utf8_lossy(&bytes) } else { "".into() };
        if line.contains("config in time_base:") {
            rate = pair(&line, "frame_rate:", '/').unwrap_or_default();
        }
        if let Some(size) = word(&line, " pts_time:").and(pair(&line, " s:", 'x')) {
            let aspect = pair(&line, " sar:", '/').unwrap_or_default();
            let time = word(&line, " pts:").and_then(|time| time.parse::<f64>().ok());
            let format = VideoFormat::new(size, rate, aspect);
            pending = Some(format.map(|format| (format, time.map(|micros| micros / 1e6))));
        }
        let matrix = word(&line, " color_space:").filter(|_| has_colours);
        if let Some(Ok((format, _))) = &mut pending
            && has_colours
            && line.contains("color_range:pc")
        {
            format.range = YuvRange::Full;
        }
        if let Some(description) = pending.take_if(|_| matrix.is_some() || !has_colours) {
            _ = described.send(description.and_then(|(format, seconds)| {
                let matrix = matrix.map_or(Ok(None), matrix_named)?;
                Ok((VideoFormat { matrix, ..format }, seconds))
            }));
        }
        is_whole = bytes.ends_with(b"\n");
        bytes.clear();
    }
}

/// The value after `key` in a line. Another thread's message, which starts with `[`, may follow it
/// with no space.
fn word<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_once(key)?.1.split_whitespace().next()?.split('[').next()
}

/// A value that is two numbers, as in `640x480` or `30/1`.
fn pair(line: &str, key: &str, between: char) -> Option<(u32, u32)> {
    let (first, second) = word(line, key)?.split_once(between)?;
    Some((first.parse().ok()?, second.parse().ok()?))
}

/// The matrix that ffmpeg calls `name`, or `None` if the video declares none.
pub fn matrix_named(name: &str) -> Result<Option<YuvMatrix>, ReadError> {
    Ok(match name {
        "unknown" | "reserved" | "gbr" => None,
        "bt470bg" | "smpte170m" => Some(YuvMatrix::Bt601),
        "bt709" => Some(YuvMatrix::Bt709),
        "bt2020nc" => Some(YuvMatrix::Bt2020),
        "smpte240m" => Some(YuvMatrix::Smpte240m),
        "fcc" => Some(YuvMatrix::Fcc),
        other => {
            let help = "convert it to BT.709, as with ffmpeg's filter `zscale=matrix=709`";
            return Err(ReadError::Unsupported(format!(
                "its colours are coded as {other}; {help}"
            )));
        }
    })
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    const LOG: &str = "\
    title : n: 0 pts: 0 pts_time:0 sar:1/1 s:9x9 color_space:bt709
[Parsed_showinfo_2 @ 0x1] config in time_base: 1/1000000, frame_rate: 10/1
[Parsed_showinfo_2 @ 0x1] n:   0 pts:      0 pts_time:0 fmt:yuv420p sar:2/1 s:3x1 i:P
[Parsed_showinfo_2 @ 0x1] color_range:pc[h264 @ 0x2] a complaint
 color_space:bt709 color_primaries:unknown
n:   1 pts:7200000001 pts_time:7200 pos: 5 fmt:yuv420p sar:0/1 s:1x1 i:P
[Parsed_showinfo_2 @ 0x1] color_range:tv color_space:unknown
";

    fn read(log: Vec<u8>, is_faithful: bool, mut pixels: &[u8]) -> Vec<VideoFrame> {
        let mut frames = Frames::new(io::Cursor::new(log), is_faithful);
        std::iter::from_fn(|| frames.next(&mut pixels, &FrameMemory::default()).ok()?).collect()
    }

    fn log() -> Vec<u8> {
        format!("  {LOG}").into()
    }

    #[test]
    fn each_frame_has_its_own_size_colours_and_time() {
        let [first, second] = &read(log(), true, b"yyyuuvvYUV")[..] else { panic!() };
        let plain = VideoFormat::new((3, 1), (10, 1), (2, 1)).unwrap();
        assert_eq!(
            first.format,
            VideoFormat { matrix: Some(YuvMatrix::Bt709), range: YuvRange::Full, ..plain }
        );
        assert_eq!(second.format, VideoFormat { size: (1, 1), aspect: (1, 1), ..plain });
        assert!(*second.bytes == *b"YUV" && second.seconds == 7_200.000_001);

        let [first, second] = &read(log(), false, b"yyyuuvvYYYUUVV")[..] else { panic!() };
        assert_eq!(first.format, plain);
        assert_eq!(second.format, VideoFormat { aspect: (3333, 10_000), ..plain });
    }

    #[test]
    fn a_garbled_log_gives_whole_frames_or_none() {
        let mut rng = SmallRng::seed_from_u64(1);
        for _ in 0..300 {
            let mut log = log();
            for _ in 0..4 {
                let at = rng.random_range(0..log.len());
                log[at] = b"09 x/\n\xff"[rng.random_range(0..7)];
            }
            for frame in read(log, rng.random(), &[0; 99]) {
                assert_eq!(frame.to_picture().dimensions(), frame.format.size);
            }
        }
    }
}
