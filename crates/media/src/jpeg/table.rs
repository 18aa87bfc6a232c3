//! A Huffman table, in the form in which the kernels look codes up.

use bytemuck::{Pod, Zeroable};

/// A code of up to this many bits is found with one look-up. It must equal the constant in `jpeg.cu`.
const WINDOW: usize = 10;
/// The step of the code that ends a block early. It must equal the constant in `jpeg.cu`.
const END_OF_BLOCK: u16 = 64;
/// The entry for a symbol that a baseline file may not have. It takes one bit, and has no step.
const INVALID: u16 = 1;

/// It mirrors `Table` in `jpeg.cu`.
///
/// An entry's low 5 bits hold the length of a code together with the value that follows it. The next
/// 4 hold the length of that value, and the top 7 the step: how many coefficients it stands for.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
pub(super) struct Table {
    /// For each value of the next [`WINDOW`] bits, the entry of the code that they start with, or 0.
    common: [u16; 1 << WINDOW],
    /// The entries of all the codes, in order.
    all: [u16; 256],
    /// For each longer length, the first 16-bit value that starts with no code of up to that length.
    ends: [u32; 16 - WINDOW],
    /// For each longer length, what to add to a code to get its place in `all`.
    offsets: [u32; 16 - WINDOW],
}

impl Table {
    /// Reads the table at the start of `bytes`, and returns the rest too.
    pub(super) fn read(bytes: &[u8], is_dc: bool) -> Option<(Self, &[u8])> {
        let (counts, rest) = bytes.split_at_checked(16)?;
        let (symbols, rest) = rest.split_at_checked(counts.iter().map(|&n| n as usize).sum())?;
        (symbols.len() <= 256).then_some(())?;
        let mut table = Self::zeroed();
        let mut place = 0;
        // The first 16-bit value that starts with none of the codes so far.
        let mut end = 0;
        for (len, &count) in (1..=16).zip(counts) {
            let offset = (place as u32).wrapping_sub(end as u32 >> (16 - len));
            for _ in 0..count {
                let start = end;
                end = Some(start + (1_usize << (16 - len))).filter(|end| *end <= 1 << 16)?;
                table.all[place] = entry(len as u16, symbols[place].into(), is_dc);
                if len <= WINDOW {
                    let windows = start >> (16 - WINDOW)..end >> (16 - WINDOW);
                    table.common[windows].fill(table.all[place]);
                }
                place += 1;
            }
            if let Some(longer) = len.checked_sub(WINDOW + 1) {
                table.ends[longer] = end as u32;
                table.offsets[longer] = offset;
            }
        }
        Some((table, rest))
    }
}

/// The entry for a symbol whose code has `len` bits.
fn entry(len: u16, symbol: u16, is_dc: bool) -> u16 {
    let (size, step) = match (is_dc, symbol >> 4, symbol & 15) {
        (true, 0, size @ 0..=11) => (size, 1),
        (false, 0, 0) => (0, END_OF_BLOCK),
        (false, 15, 0) => (0, 16),
        (false, zeros, size @ 1..=10) => (size, zeros + 1),
        _ => return INVALID,
    };
    step << 9 | size << 5 | (len + size)
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    /// The kernels' loops end, and stay within their memory, only if this holds.
    #[test]
    fn every_code_that_can_be_looked_up_takes_1_to_27_bits() {
        let mut rng = SmallRng::seed_from_u64(1);
        let mut accepted = 0;
        for _ in 0..300 {
            let counts = Vec::from_iter((0..16).map(|len| rng.random_range(0..=1 + len / 2)));
            let symbols = Vec::from_iter((0..200).map(|_| rng.random::<u8>()));
            let bytes = [counts, symbols].concat();
            let Some((table, _)) = Table::read(&bytes, rng.random()) else { continue };
            accepted += 1;
            for bits in 0..table.ends[15 - WINDOW] {
                let longer = table.ends.iter().filter(|end| bits >= **end).count();
                let place = table.offsets[longer].wrapping_add(bits >> (15 - WINDOW - longer));
                let entry = match table.common[bits as usize >> (16 - WINDOW)] {
                    0 => table.all[place as usize],
                    entry => entry,
                };
                assert!((1..=27).contains(&(entry & 31)), "{bytes:?}");
            }
        }
        assert!((30..270).contains(&accepted), "{accepted}");
        assert!(Table::read(&[&[2][..], &[0; 16]].concat(), true).is_none());
    }
}
