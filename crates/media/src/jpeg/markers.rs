//! What a JPEG file's markers tell about it, without decoding it.

use std::{iter, ops::Range};

use bytemuck::{Pod, Zeroable};
use image::metadata::Orientation;
use memchr::memmem::find;

use super::{scan, table::Table};

const BASELINE_FRAME: u8 = 0xc0;
const HUFFMAN_TABLES: u8 = 0xc4;
const END: u8 = 0xd9;
const SCAN: u8 = 0xda;
const QUANTISATION_TABLES: u8 = 0xdb;
const RESTART_INTERVAL: u8 = 0xdd;
const EXIF: u8 = 0xe1;
const ADOBE: u8 = 0xee;
const COMMENT: u8 = 0xfe;

/// A picture with more pixels is left to the CPU, since it would take too much of the GPU's memory.
const MOST_PIXELS: u32 = 1 << 25;
/// So is one with more bytes of codes. That also keeps a count of their bits within 32 bits.
const MOST_CODES: usize = 1 << 26;

/// The file's segments, each as its marker, its contents and the rest of the file. The last item is
/// the end marker, if the segments lead to one.
fn segments(mut jpeg: &[u8]) -> impl Iterator<Item = (u8, &[u8], &[u8])> {
    iter::from_fn(move || {
        loop {
            jpeg = &jpeg[memchr::memchr(0xff, jpeg)? + 1..];
            match *jpeg {
                [END, ..] => {
                    jpeg = &[];
                    return Some((END, jpeg, jpeg));
                }
                // A segment is skipped by its length, since it may hold a thumbnail with markers of
                // its own.
                [marker @ (0xc0..=0xcf | 0xda..=0xfe), high, low, ..] => {
                    let (segment, rest) =
                        jpeg[1..].split_at_checked(u16::from_be_bytes([high, low]).into())?;
                    jpeg = rest;
                    return Some((marker, segment.get(2..).unwrap_or_default(), rest));
                }
                _ => {}
            }
        }
    })
}

/// Whether the file has its end marker, which a truncated one lacks.
pub fn reaches_its_end(jpeg: &[u8]) -> bool {
    segments(jpeg).any(|(marker, ..)| marker == END)
}

/// Whether the file is a video, in which another picture follows the first at once.
///
/// A photo may be followed by previews or depth maps too. But then it lists them in an MPF or XMP
/// segment, or it has EXIF data that they lack, or they have another size.
pub fn is_motion_jpeg(jpeg: &[u8]) -> bool {
    let headers = |jpeg| segments(jpeg).take_while(|(marker, ..)| *marker != SCAN);
    let has_exif = |jpeg| headers(jpeg).any(|(_, segment, _)| segment.starts_with(b"Exif\0"));
    let lists_others = headers(jpeg).any(|(marker, segment, _)| {
        segment.starts_with(b"MPF\0") || marker == EXIF && find(segment, b"Container:").is_some()
    });
    let data = headers(jpeg).last().filter(|_| !lists_others).map_or(&[][..], |(.., rest)| rest);
    let next = find(data, b"\xff\xd9\xff\xd8\xff").map(|end| &data[end + 2..]);
    let size = |jpeg| frame(jpeg).and_then(|(_, header)| header.get(1..5));
    next.is_some_and(|next| (!has_exif(jpeg) || has_exif(next)) && size(jpeg) == size(next))
}

/// The marker and the contents of the segment that gives the picture's coding, size and components.
fn frame(jpeg: &[u8]) -> Option<(u8, &[u8])> {
    let is_frame = |marker| matches!(marker, 0xc0..=0xc3 | 0xc5..=0xc7 | 0xc9..=0xcb | 0xcd..=0xcf);
    segments(jpeg)
        .find(|(marker, ..)| is_frame(*marker))
        .map(|(marker, header, _)| (marker, header))
}

/// What the file has that the standard allows, but that no decoder here takes.
pub fn rare_feature(jpeg: &[u8]) -> Option<&'static str> {
    let (marker, header) = frame(jpeg)?;
    let mut samplings = header.iter().skip(7).step_by(3);
    match marker {
        0xc9.. => Some("arithmetic coding"),
        0xc3.. => Some("lossless or hierarchical coding"),
        _ if header.first() == Some(&12) => Some("12 bits a sample"),
        _ if samplings.any(|both| both >> 4 == 3 || both & 15 == 3) => {
            Some("a sampling factor of 3")
        }
        _ => None,
    }
}

/// All that the kernels need to know of a picture. It mirrors `Header` in `jpeg.cu`.
///
/// A "unit" is JPEG's minimum coded unit: the blocks of all components that cover one patch of the
/// picture.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Header {
    pub width: u32,
    pub height: u32,
    /// How many luma blocks a unit has, across and down. Each is 1 or 2.
    sampling: [u32; 2],
    /// How many blocks a unit has. After its luma blocks come two of chroma, unless it is grey.
    unit_blocks: u32,
    /// After how many blocks the choice of tables repeats.
    period: u32,
    /// How many units the picture has, across and down.
    units: [u32; 2],
    /// How many units lie between two restart markers.
    interval: u32,
    /// How many such intervals there are.
    pub intervals: u32,
    /// Each component's quantisation table, in zigzag order.
    quantisers: [[u8; 64]; 3],
    /// The DC and the AC table of luma, and then those of chroma.
    tables: [[Table; 2]; 2],
}

impl Header {
    /// How many blocks the picture has.
    pub fn blocks(&self) -> usize {
        (self.units[0] * self.units[1] * self.unit_blocks) as usize
    }
}

/// The header of a plain picture, and where its scan's data is in the file. `None` for any other.
///
/// A plain picture is upright, baseline, in grey or YCbCr, and has one scan with all its markers.
/// The kernels decode only those.
pub(super) fn read_if_plain(jpeg: &[u8]) -> Option<(Box<Header>, Range<usize>)> {
    let mut frame = None;
    let mut tables = Tables::default();
    let mut quantisers = Quantisers::default();
    let mut interval = 0;
    // The bytes that follow the last segment, or at first the start marker.
    let mut left = jpeg.len().checked_sub(2)?;
    for (marker, segment, rest) in segments(jpeg) {
        // Stray bytes between the segments may be damage, which the CPU's decoder judges.
        (left == 4 + segment.len() + rest.len()).then(|| left = rest.len())?;
        let is_plain = match marker {
            BASELINE_FRAME => frame.replace(Frame::read(segment)?).is_none(),
            HUFFMAN_TABLES => add_tables(segment, &mut tables).is_some(),
            RESTART_INTERVAL => {
                interval = u16::from_be_bytes(segment.try_into().ok()?);
                true
            }
            SCAN => {
                let header = frame?.header(segment, &tables, &quantisers, interval)?;
                let len = scan::measure(rest, header.intervals).filter(|len| *len <= MOST_CODES)?;
                let start = jpeg.len() - rest.len();
                return Some((header, start..start + len));
            }
            QUANTISATION_TABLES => segment.chunks(65).all(|table| {
                let place = quantisers.get_mut(usize::from(table[0]));
                place.zip(table[1..].try_into().ok()).map(|(at, it)| *at = Some(it)).is_some()
            }),
            EXIF => (segment.strip_prefix(b"Exif\0\0").and_then(Orientation::from_exif_chunk))
                .is_none_or(|orientation| orientation == Orientation::NoTransforms),
            ADOBE => !segment.starts_with(b"Adobe") || segment.get(11) == Some(&1),
            0xe0..=0xef | COMMENT => true,
            _ => false,
        };
        is_plain.then_some(())?;
    }
    None
}

/// The Huffman tables that a baseline file may have: two for DC coefficients, and two for AC.
type Tables = [[Option<Table>; 2]; 2];
/// The quantisation tables that it may have.
type Quantisers<'a> = [Option<&'a [u8; 64]>; 4];

/// Reads the Huffman tables in a segment. `None` if one is malformed or is defined twice.
fn add_tables(mut segment: &[u8], tables: &mut Tables) -> Option<()> {
    while let [name, rest @ ..] = segment {
        let place = tables.get_mut(usize::from(name >> 4))?.get_mut(usize::from(name & 15))?;
        let (table, rest) = Table::read(rest, name >> 4 == 0)?;
        // A table is slow to prepare, so a file that repeats one could otherwise waste much time.
        place.replace(table).is_none().then_some(())?;
        segment = rest;
    }
    Some(())
}

/// A baseline frame header.
struct Frame<'a> {
    size: (u32, u32),
    /// For each colour component: its id, its sampling factors, and its quantisation table.
    components: &'a [[u8; 3]],
}

impl<'a> Frame<'a> {
    /// Reads the header of an 8-bit picture in grey, or in YCbCr with the usual subsamplings, of a
    /// size that suits the GPU.
    fn read(header: &'a [u8]) -> Option<Self> {
        let [8, h0, h1, w0, w1, ref components @ ..] = *header else { return None };
        let is_plain = matches!(
            components,
            [1, _, 0x11, _] | [3, 1, 0x11 | 0x12 | 0x21 | 0x22, _, 2, 0x11, _, 3, 0x11, _]
        );
        let [width, height] = [[w0, w1], [h0, h1]].map(|side| u32::from(u16::from_be_bytes(side)));
        (is_plain && width.min(height) >= 32 && width * height <= MOST_PIXELS)
            .then(|| Self { size: (width, height), components: components[1..].as_chunks().0 })
    }

    /// Reads a scan's header, if that covers every component in order and every coefficient, and
    /// gives both chroma components the same Huffman tables.
    fn header(
        &self,
        scan: &[u8],
        tables: &Tables,
        quantisers: &Quantisers,
        interval: u16,
    ) -> Option<Box<Header>> {
        let [count, ref named @ .., 0, 63, 0] = *scan else { return None };
        let (luma, chroma) = match (count, named, self.components) {
            (1, &[its, grey], &[[name, ..]]) if its == name => (grey, grey),
            (3, &[1, luma, 2, blue, 3, red], [_, _, _]) if blue == red => (luma, blue),
            _ => return None,
        };
        let halves = |byte: u8| [byte >> 4, byte & 15];
        let chosen = |choice| {
            let table = |kind: usize| *tables[kind].get(usize::from(halves(choice)[kind]))?;
            Some([table(0)?, table(1)?])
        };
        let tables = [chosen(luma)?, chosen(chroma)?];
        let (width, height) = self.size;
        let sampling @ [across, down] = halves(self.components[0][1]).map(u32::from);
        let unit_blocks = across * down + u32::from(count) - 1;
        let units = [width.div_ceil(8 * across), height.div_ceil(8 * down)];
        let interval = if interval == 0 { units[0] * units[1] } else { interval.into() };
        let mut header = Box::new(Header {
            width,
            height,
            sampling,
            unit_blocks,
            period: if tables[0] == tables[1] { 1 } else { unit_blocks },
            units,
            interval,
            intervals: (units[0] * units[1]).div_ceil(interval),
            quantisers: [[0; 64]; 3],
            tables,
        });
        for (ours, [.., table]) in header.quantisers.iter_mut().zip(self.components) {
            *ours = *(*quantisers.get(usize::from(*table))?)?;
        }
        Some(header)
    }
}

#[cfg(test)]
mod tests {
    use image::{ExtendedColorType, codecs::jpeg::JpegEncoder};
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;
    use crate::PICTURE;

    fn size_if_plain(jpeg: &[u8]) -> Option<(u32, u32)> {
        read_if_plain(jpeg).map(|(header, _)| (header.width, header.height))
    }

    fn with_segment(marker: u8, body: &[u8]) -> Vec<u8> {
        let len = (body.len() as u16 + 2).to_be_bytes();
        [&PICTURE[..2], &[0xff, marker], &len, body, &PICTURE[2..]].concat()
    }

    /// The picture, with a byte changed at this offset from its frame's marker.
    fn with_frame_byte(offset: usize, byte: u8) -> Vec<u8> {
        let mut jpeg = PICTURE.to_vec();
        jpeg[find(PICTURE, &[0xff, BASELINE_FRAME]).unwrap() + 1 + offset] = byte;
        jpeg
    }

    #[test]
    fn a_preview_of_another_size_makes_no_video() {
        assert!(is_motion_jpeg(&[PICTURE, PICTURE].concat()));
        assert!(!is_motion_jpeg(&[PICTURE, &with_frame_byte(5, 1)].concat()));
    }

    #[test]
    fn a_rare_feature_is_named() {
        assert_eq!(rare_feature(PICTURE), None);
        for (offset, byte, word) in [
            (0, 0xc9, "arithmetic"),
            (0, 0xc3, "lossless"),
            (3, 12, "12 bits"),
            (10, 0x31, "sampling"),
        ] {
            assert!(rare_feature(&with_frame_byte(offset, byte)).unwrap().contains(word));
        }
    }

    #[test]
    fn only_what_the_kernels_show_rightly_is_plain() {
        let picture = image::load_from_memory(PICTURE).unwrap();
        let size = Some((picture.width(), picture.height()));
        let exif = |turn| {
            let entry = [0x01, 0x12, 0, 3, 0, 0, 0, 1, 0, turn, 0, 0, 0, 0, 0, 0];
            with_segment(EXIF, &[&b"Exif\0\0MM\0*\0\0\0\x08\0\x01"[..], &entry].concat())
        };
        let adobe = |colours| with_segment(ADOBE, &[&b"Adobe\0d\0\0\0\0"[..], &[colours]].concat());
        let trailed = [PICTURE, b"\xff\xda a trailer"].concat();
        assert_eq!(read_if_plain(&trailed).unwrap().1.end, PICTURE.len());
        for plain in [
            PICTURE.into(),
            exif(1),
            adobe(1),
            trailed,
            with_segment(COMMENT, PICTURE.get(..999).unwrap()),
        ] {
            assert_eq!(size_if_plain(&plain), size);
        }

        let frame = PICTURE.windows(2).position(|pair| pair == [0xff, BASELINE_FRAME]).unwrap();
        let changed = |at: usize, bytes: &[u8]| {
            [&PICTURE[..frame + at], bytes, &PICTURE[frame + at + bytes.len()..]].concat()
        };
        for (what, other) in [
            ("turned", exif(6)),
            ("RGB by Adobe's word", adobe(0)),
            ("RGB by its names", changed(10, b"R")),
            ("progressive", changed(1, &[0xc2])),
            ("12 bits", changed(4, &[12])),
            ("no height", changed(5, &[0, 0])),
            ("huge", changed(5, &[0xff; 4])),
            ("4:1:1", changed(11, &[0x41])),
            ("two frames", with_segment(BASELINE_FRAME, &PICTURE[frame + 4..frame + 19])),
            ("no such quantisation table", changed(12, &[3])),
            ("part of one", with_segment(QUANTISATION_TABLES, &[0; 3])),
            ("a Huffman table twice", with_segment(HUFFMAN_TABLES, &[0; 17])),
            ("a gap", [&PICTURE[..frame], b"\xff\x02", &PICTURE[frame..]].concat()),
            ("two scans", with_segment(SCAN, &[])),
        ] {
            assert_eq!(size_if_plain(&other), None, "{what}");
        }
        for kept in (0..700).chain([PICTURE.len() / 2, PICTURE.len() - 1]) {
            assert!(
                size_if_plain(&PICTURE[..kept]).is_none() && !reaches_its_end(&PICTURE[..kept])
            );
        }
    }

    #[test]
    fn no_damage_to_the_headers_causes_a_panic() {
        let mut rng = SmallRng::seed_from_u64(1);
        for (width, height, quality) in [(32, 32, 1), (33, 47, 50), (200, 99, 95), (64, 64, 100)] {
            for colours in [ExtendedColorType::L8, ExtendedColorType::Rgb8] {
                let len = width * height * u32::from(colours.channel_count());
                let noise = Vec::from_iter((0..len).map(|_| rng.random()));
                let mut jpeg = Vec::new();
                let mut encoder = JpegEncoder::new_with_quality(&mut jpeg, quality);
                encoder.encode(&noise, width, height, colours).unwrap();
                assert_eq!(size_if_plain(&jpeg), Some((width, height)));
                for _ in 0..200 {
                    let mut damaged = jpeg.clone();
                    let at = rng.random_range(..jpeg.len().min(700));
                    damaged[at] = rng.random();
                    _ = size_if_plain(&damaged);
                }
            }
        }
    }
}
