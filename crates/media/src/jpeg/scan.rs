//! Taking a JPEG file's Huffman codes out from among the markers and escapes that lie within them.
//!
//! An "interval" is the codes between two restart markers, or all of them if the file has none.

/// Calls `take` with each run of codes in turn, and with whether it ends an interval. It returns the
/// length of `data` up to and including the end marker.
///
/// `None` unless there are exactly so many `intervals`, with their markers in order.
fn runs(data: &[u8], intervals: u32, mut take: impl FnMut(&[u8], bool)) -> Option<usize> {
    let mut rest = data;
    let mut ended = 0;
    while ended < intervals {
        let at = memchr::memchr(0xff, rest)?;
        // A marker may follow any number of 0xff, but an escaped one stands alone.
        let last = at + rest[at..].iter().position(|byte| *byte != 0xff)?;
        if rest[at..=last] == [0xff, 0] {
            take(&rest[..=at], false);
        } else {
            let expected = if ended + 1 == intervals { 0xd9 } else { 0xd0 + (ended % 8) as u8 };
            (rest[last] == expected).then(|| take(&rest[..at], true))?;
            ended += 1;
        }
        rest = &rest[last + 1..];
    }
    Some(data.len() - rest.len())
}

/// The length of a scan's data, if it has so many intervals and then the end marker.
pub(super) fn measure(data: &[u8], intervals: u32) -> Option<usize> {
    runs(data, intervals, |_, _| {})
}

/// Copies the codes of a scan that has been [measured](measure), and notes the bit at which each
/// interval starts and at which the last one ends.
///
/// # Panics
/// If `codes` is shorter than `data`, or the scan does not have one interval fewer than `bounds`.
pub(super) fn unpack(data: &[u8], bounds: &mut [u32], codes: &mut [u8]) {
    let mut len = 0;
    let mut ended = 0;
    bounds[0] = 0;
    let copied = runs(data, bounds.len() as u32 - 1, |run, ends_interval| {
        codes[len..len + run.len()].copy_from_slice(run);
        len += run.len();
        if ends_interval {
            ended += 1;
            bounds[ended] = 8 * len as u32;
        }
    });
    copied.expect("the scan has been measured");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_interval_needs_its_marker() {
        let data = b"a\xff\x00\xff\xd0\xff\xff\xd1bc\xff\xd9";
        assert_eq!(measure(&[data, &b"a trailer"[..]].concat(), 3), Some(data.len()));
        let mut bounds = [9; 4];
        let mut codes = [0; 13];
        unpack(data, &mut bounds, &mut codes);
        assert!(bounds == [0, 16, 16, 32] && codes.starts_with(b"a\xffbc\0"));
        for (what, data) in [
            ("a missing one", &b"a\xff\xd0b\xff\xd9"[..]),
            ("one too many", b"a\xff\xd0b\xff\xd1c\xff\xd2d\xff\xd9"),
            ("a marker out of turn", b"a\xff\xd0b\xff\xd2c\xff\xd9"),
            ("a padded escape", b"a\xff\xff\x00\xff\xd0b\xff\xd1c\xff\xd9"),
            ("no end", b"a\xff\xd0b\xff\xd1c\xff"),
        ] {
            assert_eq!(measure(data, 3), None, "{what}");
        }
    }
}
