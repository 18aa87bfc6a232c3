//! What a JPEG's markers tell, without decoding it.

use image::metadata::Orientation;

const BASELINE_FRAME: u8 = 0xc0;
const HUFFMAN_TABLES: u8 = 0xc4;
const END: u8 = 0xd9;
const SCAN: u8 = 0xda;
const QUANTISATION_TABLES: u8 = 0xdb;
const RESTART_INTERVAL: u8 = 0xdd;
const EXIF: u8 = 0xe1;
const ADOBE: u8 = 0xee;
const COMMENT: u8 = 0xfe;

/// The most pixels that are worth a place on the GPU.
const MOST_PIXELS: u32 = 1 << 25;

/// Each marker that has a segment, with that segment, and then the end marker if they lead to one.
fn segments(mut jpeg: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        loop {
            jpeg = &jpeg[memchr::memchr(0xff, jpeg)? + 1..];
            match *jpeg {
                [END, ..] => {
                    jpeg = &[];
                    return Some((END, jpeg));
                }
                // A segment has a length, and may hold a thumbnail with markers of its own.
                [marker @ (0xc0..=0xcf | 0xda..=0xfe), high, low, ..] => {
                    let (segment, rest) =
                        jpeg[1..].split_at_checked(u16::from_be_bytes([high, low]).into())?;
                    jpeg = rest;
                    return Some((marker, segment.get(2..).unwrap_or_default()));
                }
                _ => {}
            }
        }
    })
}

pub fn reaches_its_end(jpeg: &[u8]) -> bool {
    segments(jpeg).any(|(marker, _)| marker == END)
}

/// The width and height of a whole, upright, baseline picture in grey or YCbCr with one scan.
///
/// The hardware does not notice that a file is cut short, ignores its orientation, and takes RGB
/// for YCbCr.
pub(super) fn size_if_plain(jpeg: &[u8]) -> Option<(u32, u32)> {
    let (mut size, mut has_scan) = (None, false);
    for (marker, segment) in segments(jpeg) {
        let is_plain = match marker {
            END => return size.filter(|_| has_scan),
            _ if has_scan => false,
            BASELINE_FRAME => size.replace(frame_size(segment)?).is_none(),
            SCAN => {
                has_scan = true;
                true
            }
            EXIF => (segment.strip_prefix(b"Exif\0\0").and_then(Orientation::from_exif_chunk))
                .is_none_or(|orientation| orientation == Orientation::NoTransforms),
            ADOBE => !segment.starts_with(b"Adobe") || segment.get(11) == Some(&1),
            HUFFMAN_TABLES | QUANTISATION_TABLES | RESTART_INTERVAL | 0xe0..=0xef | COMMENT => true,
            _ => false,
        };
        is_plain.then_some(())?;
    }
    None
}

fn frame_size(header: &[u8]) -> Option<(u32, u32)> {
    let [8, h0, h1, w0, w1, ref components @ ..] = *header else { return None };
    // After their count, each has a name, how densely it is sampled, and a table.
    let is_plain = matches!(
        components,
        [1, _, 0x11, _] | [3, 1, 0x11 | 0x12 | 0x21 | 0x22, _, 2, 0x11, _, 3, 0x11, _]
    );
    let [width, height] = [[w0, w1], [h0, h1]].map(|side| u32::from(u16::from_be_bytes(side)));
    (is_plain && width.min(height) >= 32 && width * height <= MOST_PIXELS)
        .then_some((width, height))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::demo::PICTURE;

    fn with_segment(marker: u8, body: &[u8]) -> Vec<u8> {
        let len = (body.len() as u16 + 2).to_be_bytes();
        [&PICTURE[..2], &[0xff, marker], &len, body, &PICTURE[2..]].concat()
    }

    #[test]
    fn only_what_the_hardware_shows_rightly_is_plain() {
        let picture = image::load_from_memory(PICTURE).unwrap();
        let size = Some((picture.width(), picture.height()));
        let exif = |turn| {
            let entry = [0x01, 0x12, 0, 3, 0, 0, 0, 1, 0, turn, 0, 0, 0, 0, 0, 0];
            with_segment(EXIF, &[&b"Exif\0\0MM\0*\0\0\0\x08\0\x01"[..], &entry].concat())
        };
        let adobe = |colours| with_segment(ADOBE, &[&b"Adobe\0d\0\0\0\0"[..], &[colours]].concat());
        let trailed = [PICTURE, b"\xff\xda a trailer"].concat();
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
}
