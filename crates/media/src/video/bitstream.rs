//! Putting packets in the form that NVDEC's parser takes, and noticing when their format changes.
//!
//! A packet of H.264 or HEVC is a series of *units*. MP4, Matroska and FLV put a length before each,
//! and keep the first few in a *setup* of their own. The parser wants a start code before each
//! unit instead, as in a transport stream. A packet of AV1 is already as the parser wants it.

use std::iter;

use memchr::memmem;

use super::packets::Packet;
use crate::nvdec::{Codec, Declined};

const START_CODE: [u8; 3] = [0, 0, 1];

/// The type of the message with which an encoder asks for its pictures to be turned.
const DISPLAY_ORIENTATION: usize = 47;

/// Converts the packets of one stream.
pub struct Bitstream {
    codec: Codec,
    setup_len: usize,
    /// It is `None` until the first packet has come.
    framing: Option<Framing>,
    /// The units of the setup, each after a start code.
    setup: Vec<u8>,
    /// Whether a stream with start codes has had a parameter set that its setup lacks.
    has_left_setup: bool,
    /// The newest unit that gives the pictures' size and colours.
    sequence: Vec<u8>,
}

/// The kinds of unit that matter here.
#[derive(Clone, Copy, PartialEq)]
enum Unit {
    SequenceSet,
    PictureSet,
    Messages,
}

/// How the units of a packet are told apart.
#[derive(Clone, Copy)]
enum Framing {
    StartCodes,
    /// Each has a length of this many bytes before it.
    Lengths(usize),
    /// They are AV1's, each of which has a header.
    Headers,
}

impl Bitstream {
    /// Each key packet must start with the stream's setup, which has `setup_len` bytes.
    pub fn new(codec: Codec, setup_len: usize) -> Self {
        let (setup, sequence) = Default::default();
        Self { codec, setup_len, framing: None, setup, has_left_setup: false, sequence }
    }

    /// Converts a packet's bytes in place. It returns whether they start another sequence than the
    /// one before, with what may be another size or other colours.
    pub fn convert(&mut self, packet: &mut Packet) -> Result<bool, Declined> {
        let malformed = || Declined("it has a malformed packet".into());
        let setup_len = if packet.is_key { self.setup_len } else { 0 };
        let (setup, body) = packet.bytes.split_at_checked(setup_len).ok_or_else(malformed)?;
        let is_first = self.framing.is_none();
        if is_first {
            self.framing = self.read_setup(setup);
        }
        match self.framing.ok_or_else(malformed)? {
            Framing::StartCodes => self.check_setup(setup, body)?,
            _ if packet.has_side_data => return Declined::because("its packets have side data"),
            // A key packet has its own copy of what the setup holds.
            Framing::Headers if setup.first().is_some_and(|marker| marker & 0x80 != 0) => {
                packet.bytes.drain(..setup_len);
            }
            Framing::Headers => {}
            Framing::Lengths(size) => {
                let mut bytes = if is_first { self.setup.clone() } else { Vec::new() };
                let mut rest = body;
                while !rest.is_empty() {
                    move_unit(&mut rest, size, &mut bytes).ok_or_else(malformed)?;
                }
                packet.bytes = bytes;
            }
        }
        let sequence = match self.codec {
            Codec::Av1 => av1_sequence(&packet.bytes).ok_or_else(malformed)?,
            codec => coded_sequence(codec, &packet.bytes)?,
        };
        let Some(sequence) = sequence.filter(|new| **new != self.sequence) else {
            return Ok(false);
        };
        let had_one = !self.sequence.is_empty();
        self.sequence = sequence.into();
        Ok(had_one)
    }

    /// Declines a packet whose setup would undo a later parameter set.
    ///
    /// ffmpeg adds the setup only to a key packet that does not start with it. So if the packet has no
    /// parameters after it, nothing tells whether the stream itself goes back to them.
    fn check_setup(&mut self, setup: &[u8], body: &[u8]) -> Result<(), Declined> {
        let mut has_own = false;
        for (kind, unit) in units(self.codec, body) {
            has_own |= kind == Unit::PictureSet;
            let is_set = matches!(kind, Unit::SequenceSet | Unit::PictureSet);
            self.has_left_setup |= is_set && memmem::find(&self.setup, unit).is_none();
        }
        if self.has_left_setup && !setup.is_empty() && !has_own {
            return Declined::because("its encoder's settings change");
        }
        Ok(())
    }

    /// Learns the framing from the setup, and keeps any units that it has.
    fn read_setup(&mut self, setup: &[u8]) -> Option<Framing> {
        // The layouts are those of `avcC` and `hvcC` in ISO/IEC 14496-15.
        let (length_at, lists, mut rest) = match self.codec {
            Codec::Av1 => return Some(Framing::Headers),
            _ if matches!(setup, [] | [0, 0, 1, ..] | [0, 0, 0, 1, ..]) => {
                self.setup = setup.into();
                return Some(Framing::StartCodes);
            }
            Codec::H264 => (4, 2, setup.get(5..)?),
            Codec::Hevc => (21, *setup.get(22)?, setup.get(23..)?),
        };
        for list in 0..lists {
            let count = match self.codec {
                Codec::H264 if list == 0 => number(&mut rest, 1)? & 0x1f,
                Codec::H264 => number(&mut rest, 1)?,
                // The first of the three bytes is the type of the list's units.
                _ => number(&mut rest, 3)? & 0xffff,
            };
            (0..count).try_for_each(|_| move_unit(&mut rest, 2, &mut self.setup))?;
        }
        Some(Framing::Lengths(usize::from(setup[length_at] & 3) + 1))
    }
}

/// Takes a big-endian number of `size` bytes from the start of `bytes`.
fn number(bytes: &mut &[u8], size: usize) -> Option<usize> {
    Some(bytes.split_off(..size)?.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
}

/// Takes a unit with a length of `size` bytes from `from`, and adds it to `to` with a start code.
fn move_unit(from: &mut &[u8], size: usize, to: &mut Vec<u8>) -> Option<()> {
    let len = number(from, size)?;
    let unit = from.split_off(..len)?;
    to.extend(START_CODE);
    to.extend(unit);
    Some(())
}

/// The units that matter in a packet of H.264 or HEVC with start codes, each with its header.
fn units(codec: Codec, bytes: &[u8]) -> impl Iterator<Item = (Unit, &[u8])> {
    let mut starts = memmem::find_iter(bytes, &START_CODE).peekable();
    let all = iter::from_fn(move || {
        let start = starts.next()? + START_CODE.len();
        Some(&bytes[start..*starts.peek().unwrap_or(&bytes.len())])
    });
    all.filter_map(move |unit| {
        // Zeros after a unit are padding.
        let unit = &unit[..=unit.iter().rposition(|byte| *byte != 0)?];
        let kind = match (codec, unit[0] & 31, unit[0] >> 1) {
            (Codec::H264, 7, _) | (Codec::Hevc, _, 33) => Unit::SequenceSet,
            (Codec::H264, 8, _) | (Codec::Hevc, _, 34) => Unit::PictureSet,
            (Codec::H264, 6, _) | (Codec::Hevc, _, 39) => Unit::Messages,
            _ => return None,
        };
        Some((kind, unit))
    })
}

/// The last sequence parameter set in such a packet.
fn coded_sequence(codec: Codec, bytes: &[u8]) -> Result<Option<&[u8]>, Declined> {
    let header_len = if codec == Codec::H264 { 1 } else { 2 };
    let mut sequence = None;
    for (kind, unit) in units(codec, bytes) {
        if kind == Unit::SequenceSet {
            sequence = Some(unit);
        } else if kind == Unit::Messages
            && asks_for_turn(unit.get(header_len..).unwrap_or_default())
        {
            return Declined::because("its frames ask to be turned");
        }
    }
    Ok(sequence)
}

/// Whether any of a unit's messages is a [`DISPLAY_ORIENTATION`]. Each is a type, a length and bytes.
fn asks_for_turn(messages: &[u8]) -> bool {
    // A 3 after two zeros is an escape, which keeps the bytes from looking like a start code.
    let unescaped = (0..messages.len()).filter(|&at| !messages[..=at].ends_with(&[0, 0, 3]));
    let mut bytes = unescaped.map(|at| usize::from(messages[at]));
    // A number is the sum of its bytes, up to the first that is not 255.
    let sum = |bytes: &mut dyn Iterator<Item = usize>| {
        let mut sum = 0;
        bytes.inspect(|byte| sum += byte).find(|byte| *byte != 255)?;
        Some(sum)
    };
    while let Some((kind, len)) = sum(&mut bytes).zip(sum(&mut bytes)) {
        if kind == DISPLAY_ORIENTATION {
            return true;
        }
        bytes.by_ref().take(len).for_each(drop);
    }
    false
}

/// The last sequence header in a packet of AV1. The outer `None` means that it is malformed.
fn av1_sequence(mut bytes: &[u8]) -> Option<Option<&[u8]>> {
    let mut sequence = None;
    while let Some(&header) = bytes.split_off_first() {
        let has_extension = header & 4 != 0;
        bytes.split_off(..usize::from(has_extension))?;
        let mut len = bytes.len();
        if header & 2 != 0 {
            // The length has seven bits in each byte, the lowest first, and a flag for more.
            let size = bytes.iter().take(8).position(|byte| byte & 0x80 == 0)? + 1;
            let digits = bytes.split_off(..size)?.iter().rev();
            len = digits.fold(0, |len, &byte| len << 7 | usize::from(byte & 0x7f));
        }
        let unit = bytes.split_off(..len)?;
        sequence = if header >> 3 & 15 == 1 { Some(unit) } else { sequence };
    }
    Some(sequence)
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    const AVCC: &[u8] = b"\x01dxx\xfd\xe1\0\x03gSS\x01\0\x02hP";
    const HVCC: &[u8] = b"\x01....................\x0f\x01\xa1\0\x01\0\x03B\x01S";

    fn packet(is_key: bool, parts: &[&[u8]]) -> Packet {
        Packet {
            time: None,
            is_reordered: false,
            is_key,
            is_corrupt: false,
            is_hidden: false,
            has_side_data: false,
            bytes: parts.concat(),
        }
    }

    fn convert(stream: &mut Bitstream, is_key: bool, parts: &[&[u8]]) -> Option<(bool, Vec<u8>)> {
        let mut packet = packet(is_key, parts);
        stream.convert(&mut packet).ok().map(|is_new| (is_new, packet.bytes))
    }

    #[test]
    fn lengths_become_start_codes_and_a_new_sequence_is_noticed() {
        let stream = &mut Bitstream::new(Codec::H264, AVCC.len());
        let first = convert(stream, true, &[AVCC, b"\0\x02eI"]).unwrap();
        assert_eq!(first, (false, b"\0\0\x01gSS\0\0\x01hP\0\0\x01eI".into()));
        assert_eq!(convert(stream, true, &[AVCC, b"\0\x02eI"]).unwrap().1, b"\0\0\x01eI");
        assert!(!convert(stream, false, &[b"\0\x04gSS\0"]).unwrap().0);
        assert!(convert(stream, false, &[b"\0\x03gST"]).unwrap().0);
        assert_eq!(convert(stream, false, &[b"\0\x09AP"]), None);
        assert_eq!(convert(stream, false, &[b"\0\x03\x06\x2f\x03"]), None);

        // A turn may follow another message, whose length does not count an escape.
        assert_eq!(convert(stream, false, &[b"\0\x09\x06\x05\x03\0\0\x03\x01\x2f\x03"]), None);
        assert!(convert(stream, false, &[b"\0\x06\x06\x05\x02\x2f\x2f\x80"]).is_some());

        let stream = &mut Bitstream::new(Codec::Hevc, HVCC.len());
        assert_eq!(convert(stream, true, &[HVCC]).unwrap().1, b"\0\0\x01B\x01S");
        assert!(convert(stream, false, &[b"\0\0\0\x03B\x01T"]).unwrap().0);

        let stream = &mut Bitstream::new(Codec::Av1, 4);
        let key = |stream: &mut _, unit| convert(stream, true, &[b"\x81...", unit]).unwrap();
        assert_eq!(key(stream, b"\x0a\x01S\x30F"), (false, b"\x0a\x01S\x30F".into()));
        assert!(!key(stream, b"\x0a\x81\0S").0 && key(stream, b"\x0a\x01T").0);
    }

    #[test]
    fn a_setup_that_would_undo_newer_parameters_is_declined() {
        const SETUP: &[u8] = b"\0\0\x01gSS\0\0\x01hP";
        let stream = &mut Bitstream::new(Codec::H264, SETUP.len());
        let mut key = |body: &[u8]| convert(stream, true, &[SETUP, body, b"\0\0\x01eI"]).is_some();
        assert_eq!(
            [b"", SETUP, b"", b"\0\0\x01hQ", b""].map(&mut key),
            [true, true, true, true, false]
        );
    }

    #[test]
    fn garbage_is_declined_or_stays_about_its_size() {
        let mut rng = SmallRng::seed_from_u64(1);
        for round in 0..6000 {
            let kinds = [(Codec::H264, AVCC), (Codec::Hevc, HVCC), (Codec::Av1, b"\x81...")];
            let (codec, setup) = kinds[round % 3];
            let mut bytes = [setup, b"\0\0\0\x02\x0a\x01\0\0\x01\0\0\x01g"].concat();
            for _ in 0..rng.random_range(0..4) {
                let at = rng.random_range(0..bytes.len());
                bytes[at] = [0, 1, 2, rng.random()][rng.random_range(0..4)];
            }
            bytes.truncate(rng.random_range(0..2 * bytes.len()));
            let converted = convert(&mut Bitstream::new(codec, setup.len()), true, &[&bytes]);
            assert!(converted.is_none_or(|(is_new, new)| !is_new && new.len() <= 3 * bytes.len()));
        }
    }
}
