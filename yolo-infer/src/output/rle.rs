//! COCO's run-length encoding of a mask.
//!
//! The pixels are numbered down each column in turn. The *counts* are the lengths of the runs, clear and
//! set by turns, from a clear one that may be empty.

use std::ops::Range;

use serde::{Serialize, Serializer, ser::SerializeStruct};

use crate::Mask;

/// In the compressed form, a count is some digits from the lowest up. Each is a character from `0` on,
/// with five bits of the number and a sixth that says whether another digit follows.
const DIGIT_BITS: u32 = 5;
const DIGIT: u8 = 0x1f;
const SIGN: u8 = 0x10;
const MORE: u8 = 0x20;

/// A mask as runs. It serialises as COCO's compressed `{"size": [height, width], "counts": "..."}`.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Rle {
    /// The width and the height.
    size: (u32, u32),
    /// The numbers of the pixels that are set, in order. None is empty, and no two touch.
    runs: Vec<Range<u64>>,
}

impl Rle {
    /// A mask at the size of its frame.
    pub(crate) fn of(mask: &Mask) -> Self {
        let size = mask.frame_size();
        // A column changes where a row differs from the one above. So each run flips its columns at its
        // own row and at the next, and most of those flips cancel before they are counted by the pixel.
        let corners = |(y, run): (u32, Range<u32>)| {
            [(y, run.start), (y, run.end), (y + 1, run.start), (y + 1, run.end)]
        };
        let mut corners = Vec::from_iter(mask.runs().into_iter().flat_map(corners));
        corners.sort_unstable();
        let flips = corners.as_chunks().0.iter().flat_map(|&[(y, left), (_, right)]| {
            (left..right).map(move |x| u64::from(x) * u64::from(size.1) + u64::from(y))
        });
        Self::of_flips(size, flips.collect())
    }

    /// The mask that changes between clear and set at each of these pixels, which come in pairs.
    pub(crate) fn of_flips(size: (u32, u32), mut flips: Vec<u64>) -> Self {
        flips.sort_unstable();
        Self::of_runs(size, flips.as_chunks().0.iter().map(|&[start, end]| start..end))
    }

    /// The pixels that any of some masks of this size has.
    pub(crate) fn union(size: (u32, u32), masks: impl IntoIterator<Item = Self>) -> Self {
        let mut runs = Vec::from_iter(masks.into_iter().flat_map(|mask| mask.runs));
        runs.sort_unstable_by_key(|run| run.start);
        Self::of_runs(size, runs)
    }

    /// Joins runs that are in the order of their starts.
    fn of_runs(size: (u32, u32), sorted: impl IntoIterator<Item = Range<u64>>) -> Self {
        let mut runs: Vec<Range<u64>> = Vec::new();
        for run in sorted.into_iter().filter(|run| !run.is_empty()) {
            match runs.last_mut() {
                Some(last) if run.start <= last.end => last.end = last.end.max(run.end),
                _ => runs.push(run),
            }
        }
        Self { size, runs }
    }

    /// Reads the uncompressed form, unless its counts do not add up to the size.
    pub(crate) fn of_counts(size: (u32, u32), counts: &[u64]) -> Option<Self> {
        let mut at = 0_u64;
        let mut runs = Vec::new();
        for (index, count) in counts.iter().enumerate() {
            let end = at.checked_add(*count)?;
            runs.extend((index % 2 == 1).then_some(at..end));
            at = end;
        }
        (at == u64::from(size.0) * u64::from(size.1)).then(|| Self::of_runs(size, runs))
    }

    /// Reads the compressed form, unless it is damaged or is that of another size.
    pub(crate) fn of_text(size: (u32, u32), text: &str) -> Option<Self> {
        let mut counts: Vec<u64> = Vec::new();
        let (mut number, mut bits) = (0_i64, 0);
        for character in text.bytes() {
            let digit =
                character.checked_sub(b'0').filter(|it| *it <= MORE | DIGIT && bits < 60)?;
            number |= i64::from(digit & DIGIT) << bits;
            bits += DIGIT_BITS;
            if digit & MORE == 0 {
                number -= i64::from(digit & SIGN != 0) << bits;
                counts.push(base(&counts, counts.len()).checked_add_signed(number)?);
                (number, bits) = (0, 0);
            }
        }
        Self::of_counts(size, &counts).filter(|_| bits == 0)
    }

    /// The compressed form of its counts.
    pub(crate) fn text(&self) -> String {
        let pixels = u64::from(self.size.0) * u64::from(self.size.1);
        let mut ends = Vec::from_iter(self.runs.iter().flat_map(|run| [run.start, run.end]));
        ends.extend((ends.last() != Some(&pixels)).then_some(pixels));
        let starts = [0].iter().chain(&ends);
        let counts = Vec::from_iter(ends.iter().zip(starts).map(|(end, start)| end - start));
        let mut text = String::new();
        for (index, count) in counts.iter().enumerate() {
            let mut number = count.wrapping_sub(base(&counts, index)) as i64;
            let sign_alone = -i64::from(SIGN)..i64::from(SIGN);
            while !sign_alone.contains(&number) {
                text.push(char::from(b'0' + (number as u8 & DIGIT | MORE)));
                number >>= DIGIT_BITS;
            }
            text.push(char::from(b'0' + (number as u8 & DIGIT)));
        }
        text
    }

    /// The width and the height.
    pub(crate) fn size(&self) -> (u32, u32) {
        self.size
    }

    /// How many pixels are set.
    pub(crate) fn area(&self) -> u64 {
        self.runs.iter().map(|run| run.end - run.start).sum()
    }

    /// How many pixels are set both here and in a mask of the same size.
    pub(crate) fn shared(&self, other: &Self) -> u64 {
        let (mut ours, mut theirs, mut shared) = (&self.runs[..], &other.runs[..], 0);
        while let ([a, after_a @ ..], [b, after_b @ ..]) = (ours, theirs) {
            shared += a.end.min(b.end).saturating_sub(a.start.max(b.start));
            if a.end < b.end { ours = after_a } else { theirs = after_b }
        }
        shared
    }
}

/// What the compressed form takes from a count: from the fourth on, the last count of its kind.
fn base(counts: &[u64], index: usize) -> u64 {
    if index > 2 { counts[index - 2] } else { 0 }
}

impl Serialize for Rle {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_struct("Rle", 2)?;
        object.serialize_field("size", &[self.size.1, self.size.0])?;
        object.serialize_field("counts", &self.text())?;
        object.end()
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    #[test]
    fn masks_are_written_as_pycocotools_writes_them() {
        let json = |covers: fn(u32, u32) -> bool| {
            serde_json::to_string(&Rle::of(&Mask::from_fn(6, 40, covers))).unwrap()
        };
        assert_eq!(json(|_, _| false), r#"{"size":[40,6],"counts":"`7"}"#);
        assert_eq!(json(|_, _| true), r#"{"size":[40,6],"counts":"0`7"}"#);
        assert_eq!(
            json(|x, y| y < 37 - x * x && y > x),
            r#"{"size":[40,6],"counts":"1T15N2L4J6H8F3"}"#
        );
    }

    #[test]
    fn any_mask_keeps_its_pixels() {
        let rng = &mut SmallRng::seed_from_u64(1);
        for _ in 0..500 {
            let size @ (width, height) = (rng.random_range(1..40), rng.random_range(1..40));
            let [a, b] = [(); 2].map(|()| {
                let share = [0.0, 0.02, 0.5, 0.98, 1.0][rng.random_range(0..5)];
                Mask::from_fn(width, height, |_, _| rng.random_bool(share))
            });
            let of = |covers: &dyn Fn(u32, u32) -> bool| {
                let all = (0..width * height).filter(|at| covers(at / height, at % height));
                Rle::of_runs(size, all.map(|at| u64::from(at)..u64::from(at) + 1))
            };
            let [one, other] = [&a, &b].map(Rle::of);
            assert_eq!((&one, one.area()), (&of(&|x, y| a.contains(x, y)), a.area()));
            assert_eq!(Rle::of_text(size, &one.text()).as_ref(), Some(&one));
            assert_eq!(one.shared(&other), of(&|x, y| a.contains(x, y) && b.contains(x, y)).area());
            let either = of(&|x, y| a.contains(x, y) || b.contains(x, y));
            assert_eq!(Rle::union(size, [one, other]), either);
        }
    }

    #[test]
    fn damaged_counts_are_refused_or_are_a_whole_mask() {
        let rng = &mut SmallRng::seed_from_u64(2);
        for _ in 0..5000 {
            let mut text = Rle::of(&Mask::from_fn(9, 7, |_, _| rng.random_bool(0.1))).text();
            assert_eq!(Rle::of_text((9, 8), &text), None);
            assert_eq!(Rle::of_text((9, 7), &format!("{text}P")), None);
            let noise = char::from(rng.random_range(40..130)).to_string();
            text.insert_str(
                rng.random_range(0..text.len()),
                &noise.repeat(rng.random_range(1..20)),
            );
            if let Some(read) = Rle::of_text((9, 7), &text) {
                assert!(read.runs.iter().all(|run| run.start < run.end && run.end <= 63), "{text}");
            }
        }
        assert_eq!(Rle::of_counts((2, 2), &[u64::MAX, 5]), None);
    }
}
