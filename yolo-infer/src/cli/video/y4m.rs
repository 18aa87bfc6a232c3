//! YUV4MPEG2, in which both programs hand over frames along with their size and rate.

use std::io::{self, BufRead, Read};

use crate::memory::FrameMemory;
use crate::{
    pixels::{VideoFormat, VideoFrame},
    source::decode::MAX_PIXELS,
};

/// `None` at the end.
fn line(stream: &mut impl BufRead, start: &str) -> io::Result<Option<String>> {
    let mut line = Vec::new();
    stream.take(1024).read_until(b'\n', &mut line)?;
    match String::from_utf8_lossy(&line) {
        line if line.is_empty() => Ok(None),
        line if line.starts_with(start) && line.ends_with('\n') => Ok(Some(line.into())),
        _ => Err(io::Error::other("the size or format of its frames changed")),
    }
}

pub fn header(stream: &mut impl BufRead) -> io::Result<Option<VideoFormat>> {
    let Some(line) = line(stream, "YUV4MPEG2 ")? else { return Ok(None) };
    let field = |tag| line.split_whitespace().skip(1).find_map(|word: &str| word.strip_prefix(tag));
    let number = |tag| field(tag).and_then(|text| text.parse::<u32>().ok()).unwrap_or(0);
    let ratio = |tag, most: f64| {
        let (top, bottom) = field(tag)?.split_once(':')?;
        let (top, bottom): (u32, u32) = (top.parse().ok()?, bottom.parse().ok()?);
        (1.0 / most..=most).contains(&(f64::from(top) / f64::from(bottom))).then_some((top, bottom))
    };
    let (width, height) = (number('W'), number('H'));
    if !(1..=MAX_PIXELS).contains(&(u64::from(width) * u64::from(height))) {
        let why = format!("it is {width}x{height}, and the limit is {MAX_PIXELS} pixels");
        return Err(io::Error::other(why));
    }
    // A stream that does not know its rate gives zero, or that of its clock.
    let (rate, aspect) = (ratio('F', 999.0).unwrap_or((30, 1)), ratio('A', 10.0).unwrap_or((1, 1)));
    Ok(Some(VideoFormat { size: (width, height), rate, aspect }))
}

pub fn frame(
    stream: &mut impl BufRead,
    format: VideoFormat,
    memory: &FrameMemory,
) -> io::Result<Option<VideoFrame>> {
    if line(stream, "FRAME")?.is_none() {
        return Ok(None);
    }
    let mut bytes = memory.take(format.offsets()[3]);
    match stream.read_exact(&mut bytes) {
        // The program died, and its exit status says more.
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        read => read.map(|()| Some(VideoFrame { format, bytes })),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_sizes_and_unknown_rates_are_read() {
        let mut stream = &b"YUV4MPEG2 C420 W3 H1 Ip F0:1 A0:0\nFRAME\nyyyuuvvFRAME\nyy"[..];
        let format = header(&mut stream).unwrap().unwrap();
        assert_eq!(format, VideoFormat { size: (3, 1), rate: (30, 1), aspect: (1, 1) });
        let mut next = || frame(&mut stream, format, &FrameMemory::default()).unwrap();
        assert_eq!(*next().unwrap().bytes, *b"yyyuuvv");
        assert!(next().is_none());
        assert!(header(&mut &b"YUV4MPEG2 W99999 H99999\n"[..]).is_err());
    }
}
