//! Parsing the packets that ffmpeg copies out of a source without decoding them.
//!
//! ffmpeg's `framecrc` muxer writes a header and then a line for each packet, and its `data` muxer
//! follows each line with the packet's bytes. Unlike any container, those keep a packet's exact
//! time and flags, such as the one for a frame that an edit list leaves out.

use std::io::{self, BufRead, ErrorKind, Read};

use crate::nvdec::Codec;

/// A longer packet is taken for garbage.
const MOST_BYTES: u64 = 1 << 28;

/// What ffmpeg says of a stream before its packets.
#[derive(Debug, Default)]
pub struct Header {
    /// ffmpeg's name for the codec.
    pub codec_name: String,
    /// Whether there is more than one stream. The other fields are of the first.
    pub has_several_videos: bool,
    /// The seconds in one unit of a packet's times, as a fraction.
    pub time_base: (u32, u32),
    /// The width of a pixel to its height.
    pub aspect: (u32, u32),
    /// How many bytes of the codec's setup are at the start of each key packet.
    pub setup_len: usize,
}

/// One compressed frame.
#[derive(Debug)]
pub struct Packet {
    /// When it is shown, if the container tells.
    pub time: Option<i64>,
    /// Whether it is shown at another time than it is decoded.
    pub is_reordered: bool,
    pub is_key: bool,
    pub is_corrupt: bool,
    /// Whether it is decoded only for the sake of other frames.
    pub is_hidden: bool,
    /// Whether the container attaches something to it, which may be a new setup for the codec.
    pub has_side_data: bool,
    pub bytes: Vec<u8>,
}

impl Header {
    /// Reads the header. It is `None` if ffmpeg has written nothing.
    pub fn read(stream: &mut impl BufRead) -> io::Result<Option<Self>> {
        let mut header = None;
        while stream.fill_buf()?.starts_with(b"#") {
            let header: &mut Self = header.get_or_insert_default();
            let line = line_of(stream)?;
            header.has_several_videos |= line.starts_with("#tb 1:");
            let (key, value) = line.split_once(" 0:").unwrap_or_default();
            let value = value.split(',').next().unwrap_or_default().trim();
            let fraction = || {
                let (top, bottom) = value.split_once('/')?;
                top.parse().ok().zip(bottom.parse().ok())
            };
            match key {
                "#codec_id" => header.codec_name = value.into(),
                "#tb" => header.time_base = fraction().ok_or_else(garbled)?,
                "#sar" => header.aspect = fraction().ok_or_else(garbled)?,
                "#extradata" => header.setup_len = value.parse().map_err(|_| garbled())?,
                _ => {}
            }
        }
        Ok(header)
    }

    pub fn codec(&self) -> Option<Codec> {
        match &*self.codec_name {
            "h264" => Some(Codec::H264),
            "hevc" => Some(Codec::Hevc),
            "av1" => Some(Codec::Av1),
            _ => None,
        }
    }

    /// A packet's time in seconds. It is rounded to a microsecond, as a decoded frame's is.
    pub fn seconds(&self, time: i64) -> f64 {
        let (top, bottom) = self.time_base;
        let scaled = i128::from(time.unsigned_abs()) * i128::from(top) * 1_000_000;
        let micros = (scaled + i128::from(bottom / 2)) / i128::from(bottom.max(1));
        (micros * i128::from(time.signum())) as f64 / 1e6
    }
}

impl Packet {
    /// Reads the next packet. It is `None` at the end of the stream.
    pub fn read(stream: &mut impl BufRead) -> io::Result<Option<Self>> {
        if stream.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let line = line_of(stream)?;
        let fields = Vec::from_iter(line.split(',').map(str::trim));
        let ["0", decoded, shown, _duration, len, _checksum, rest @ ..] = &fields[..] else {
            return Err(garbled());
        };
        let time = shown.parse().map_err(|_| garbled())?;
        let len = len.parse().ok().filter(|len| *len <= MOST_BYTES).ok_or_else(garbled)?;
        // The flags are left out if they say only that it is a key packet.
        let (flags, side_data) = match rest.first().and_then(|first| first.strip_prefix("F=0x")) {
            Some(flags) => (u32::from_str_radix(flags, 16).map_err(|_| garbled())?, &rest[1..]),
            None => (1, rest),
        };
        let mut bytes = Vec::with_capacity(len as usize);
        if stream.take(len).read_to_end(&mut bytes)? < len as usize {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        Ok(Some(Self {
            time: (time != i64::MIN).then_some(time),
            is_reordered: decoded != shown,
            is_key: flags & 1 != 0,
            is_corrupt: flags & 2 != 0,
            is_hidden: flags & 4 != 0,
            has_side_data: !side_data.is_empty(),
            bytes,
        }))
    }
}

fn line_of(stream: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    stream.take(1024).read_line(&mut line)?;
    if line.pop() == Some('\n') { Ok(line) } else { Err(garbled()) }
}

fn garbled() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "ffmpeg's packets cannot be read")
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    const STREAM: &[u8] = b"#extradata 0:       48, 0x7b5411e0\n#software: Lavf59.27.100
#tb 0: 1/30000\n#media_type 0: video\n#codec_id 0: hevc\n#dimensions 0: 320x180\n#sar 0: 4/3
0,      -2002,      -1001,     1001,        3, 0x7b9d0803, F=0x5\n#\n0\
0,       1001,       1001,     1001,        0, 0x00000000, S=1,        1
0,       2002, -9223372036854775808, 1001,  1, 0x57d73756, F=0x2\nx";

    fn read(mut stream: &[u8]) -> io::Result<(Option<Header>, Vec<Packet>)> {
        let header = Header::read(&mut stream)?;
        let packets = std::iter::from_fn(|| Packet::read(&mut stream).transpose());
        Ok((header, packets.collect::<io::Result<_>>()?))
    }

    #[test]
    fn each_packet_has_its_time_flags_and_bytes() {
        let (Some(header), packets) = read(STREAM).unwrap() else { panic!() };
        assert_eq!((header.codec(), header.aspect), (Some(Codec::Hevc), (4, 3)));
        assert_eq!([-1001, 2002].map(|time| header.seconds(time)), [-0.033_367, 0.066_733]);
        let [first, second, third] = &packets[..] else { panic!() };
        assert!(first.is_key && first.is_hidden && first.is_reordered && first.bytes == b"#\n0");
        assert!(second.is_key && second.has_side_data && !second.is_reordered);
        assert!(third.is_corrupt && !third.is_key && !third.has_side_data);
        assert_eq!([first.time, third.time], [Some(-1001), None]);
        assert!(read(&STREAM[..STREAM.len() - 1]).is_err());
    }

    #[test]
    fn a_garbled_stream_gives_only_its_own_bytes() {
        let mut rng = SmallRng::seed_from_u64(1);
        for _ in 0..2000 {
            let mut stream = STREAM.to_vec();
            for _ in 0..3 {
                let at = rng.random_range(0..stream.len());
                stream[at] = b"09-,/#\n\xff"[rng.random_range(0..8)];
            }
            if let Ok((Some(header), packets)) = read(&stream) {
                assert!(header.seconds(i64::MAX).is_finite());
                assert!(packets.iter().map(|it| it.bytes.len()).sum::<usize>() < stream.len());
            }
        }
    }
}
