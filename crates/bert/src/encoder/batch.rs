//! Grouping sequences into batches.
//!
//! A CUDA graph serves only one shape of input. So on a GPU, batches are padded to one of a few
//! shapes, and each of those keeps its own graph.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    iter, mem,
};

/// The tokens of one text, or of a pair of texts, that the model reads together.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Sequence {
    /// Each token's index in the vocabulary.
    pub ids: Vec<u32>,
    /// Each token's type: 0 in the first text, and in BERT 1 in the second.
    pub types: Vec<u32>,
}

/// Sequences that run together.
pub struct Batch<K> {
    pub members: Vec<Member<K>>,
    /// The rows and the length to which the batch is padded.
    pub shape: (usize, usize),
}

/// A sequence in its batch.
pub struct Member<K> {
    /// What its caller knows it by.
    pub key: K,
    pub sequence: Sequence,
    pub row: usize,
    /// Where in that row it starts.
    pub start: usize,
}

/// How sequences are arranged in a batch.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Arrangement {
    /// One in each row, padded only to the longest. The CPU gains nothing from having few shapes.
    Tight,
    /// One in each row, with those of a similar length.
    ByLength,
    /// End to end, with at most this many in a row, so that all full batches have one shape. The
    /// model must have the [packed inputs](crate::checkpoint::Inputs::Packed).
    Packed(usize),
}

/// The shapes that batches may take, each as its rows and its length in tokens.
#[derive(Debug, Clone, Copy)]
pub struct Buckets {
    /// The smallest shape.
    pub least: (usize, usize),
    /// The largest shape.
    pub most: (usize, usize),
    pub arrangement: Arrangement,
}

/// Full batches do most of the work, so their lengths are rounded up only to a multiple of this.
const STEP: usize = 32;
/// A batch is packed once the waiting tokens would fill this many. More to choose from leaves
/// fewer gaps, but keeps the GPU waiting for its first batch.
const BATCHES_TO_PACK_FROM: usize = 2;

impl Buckets {
    /// The shape for `count` rows, of which the longest has `longest` tokens.
    pub fn fit(&self, count: usize, longest: usize) -> (usize, usize) {
        let short = longest.next_power_of_two().max(2 * STEP);
        let (rows, length) = match self.arrangement {
            Arrangement::Tight => (count, longest),
            Arrangement::ByLength => match [1, 8].into_iter().find(|rows| count <= *rows) {
                Some(rows) if rows < self.most.0 => (rows, short),
                _ => (self.most.0, longest.next_multiple_of(STEP)),
            },
            Arrangement::Packed(_) if count == 1 && short <= self.most.1 / 2 => (1, short),
            Arrangement::Packed(_) => (count.next_power_of_two(), self.most.1),
        };
        (rows.clamp(self.least.0, self.most.0), length.clamp(self.least.1, self.most.1))
    }

    /// Every shape, starting with the largest.
    pub fn all(&self) -> Vec<(usize, usize)> {
        let sizes = (1..=self.most.0).flat_map(|rows| iter::repeat(rows).zip(1..=self.most.1));
        let shapes: BTreeSet<_> = sizes.map(|(rows, length)| self.fit(rows, length)).collect();
        shapes.into_iter().rev().collect()
    }

    /// Groups sequences into batches.
    ///
    /// A batch is given as soon as it can be filled, so that the GPU need not wait for all the
    /// sequences. The same sequences in the same order always make the same batches.
    pub fn group<'a, K: 'a>(
        self,
        sequences: impl Iterator<Item = (K, Sequence)> + 'a,
    ) -> impl Iterator<Item = Batch<K>> {
        let groups: Box<dyn Iterator<Item = _>> = match self.arrangement {
            Arrangement::Packed(per_row) => Box::new(self.pack(sequences, per_row)),
            _ => Box::new(self.sort(sequences)),
        };
        groups.map(move |members: Vec<Member<K>>| {
            let rows = members.last().map_or(1, |last| last.row + 1);
            let longest = members.iter().map(|it| it.start + it.sequence.ids.len()).max();
            Batch { shape: self.fit(rows, longest.unwrap_or(1)), members }
        })
    }

    /// Groups sequences of similar length. Those that are left at the end share batches, in order
    /// of length.
    fn sort<K>(
        self,
        sequences: impl Iterator<Item = (K, Sequence)>,
    ) -> impl Iterator<Item = Vec<Member<K>>> {
        let mut sequences = sequences.fuse();
        let mut waiting = BTreeMap::<_, Vec<_>>::new();
        let groups = iter::from_fn(move || {
            for member in sequences.by_ref() {
                let length = member.1.ids.len().next_multiple_of(STEP).max(self.least.1);
                let bucket = waiting.entry(length).or_default();
                bucket.push(member);
                if bucket.len() == self.most.0 {
                    return Some(mem::take(bucket));
                }
            }
            let longest_first = waiting.values_mut().rev();
            let rest: Vec<_> = longest_first
                .flat_map(|bucket| iter::from_fn(|| bucket.pop()))
                .take(self.most.0)
                .collect();
            (!rest.is_empty()).then_some(rest)
        });
        let place = |(row, (key, sequence))| Member { key, sequence, row, start: 0 };
        groups.map(move |group| group.into_iter().enumerate().map(place).collect())
    }

    /// Fills each row in turn, always with the longest waiting sequence that still fits in it.
    fn pack<K>(
        self,
        sequences: impl Iterator<Item = (K, Sequence)>,
        per_row: usize,
    ) -> impl Iterator<Item = Vec<Member<K>>> {
        let (rows, length) = self.most;
        let mut sequences = sequences.enumerate().fuse();
        // Among sequences of one length, the one that came first is last.
        let mut waiting = BTreeMap::new();
        let mut tokens = 0;
        iter::from_fn(move || {
            while tokens < BATCHES_TO_PACK_FROM * rows * length
                && let Some((index, (key, sequence))) = sequences.next()
            {
                assert!(sequence.ids.len() <= length, "a task has made too long a sequence");
                tokens += sequence.ids.len();
                waiting.insert((sequence.ids.len(), Reverse(index)), (key, sequence));
            }
            let mut members = Vec::new();
            for row in 0..rows {
                let mut start = 0;
                for _ in 0..per_row {
                    let mut fitting = waiting.range(..=(length - start, Reverse(0)));
                    let Some((&rank, _)) = fitting.next_back() else { break };
                    let (key, sequence) = waiting.remove(&rank).expect("it was just found");
                    members.push(Member { key, sequence, row, start });
                    start += rank.0;
                }
                tokens -= start;
            }
            (!members.is_empty()).then_some(members)
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    const DYNAMIC: Buckets =
        Buckets { least: (1, 1), most: (32, 384), arrangement: Arrangement::ByLength };
    const PACKED: Buckets =
        Buckets { least: (1, 1), most: (16, 384), arrangement: Arrangement::Packed(32) };

    #[test]
    fn there_are_few_shapes_and_a_fixed_model_has_one() {
        assert_eq!((DYNAMIC.all().len(), DYNAMIC.all()[0]), (20, (32, 384)));
        assert_eq!(
            [(1, 9), (2, 300), (9, 65)].map(|(n, t)| DYNAMIC.fit(n, t)),
            [(1, 64), (8, 384), (32, 96)]
        );
        assert_eq!(Buckets { least: (4, 128), most: (4, 128), ..DYNAMIC }.all(), [(4, 128)]);
        let packed = [(16, 384), (8, 384), (4, 384), (2, 384), (1, 384), (1, 128), (1, 64)];
        assert_eq!(PACKED.all(), packed);
    }

    /// Checks that each sequence has a place of its own, and returns the tokens of all the batches.
    fn padded_tokens(buckets: Buckets, lengths: &[usize]) -> usize {
        let sequence = |&length| Sequence { ids: vec![1; length], types: vec![0; length] };
        let per_row = if let Arrangement::Packed(most) = buckets.arrangement { most } else { 1 };
        let shapes = buckets.all();
        let (mut seen, mut padded) = (Vec::new(), 0);
        for Batch { members, shape } in buckets.group(lengths.iter().map(sequence).enumerate()) {
            assert!(shapes.contains(&shape));
            let mut ends = vec![0; shape.0];
            for Member { key, sequence, row, start } in &members {
                assert_eq!((*start, sequence.ids.len()), (ends[*row], lengths[*key]));
                ends[*row] += sequence.ids.len();
                seen.push(*key);
            }
            assert!(ends.iter().all(|end| *end <= shape.1));
            assert!(members.chunk_by(|a, b| a.row == b.row).all(|row| row.len() <= per_row));
            padded += shape.0 * shape.1;
        }
        seen.sort();
        assert!(seen.into_iter().eq(0..lengths.len()));
        padded
    }

    #[test]
    fn every_sequence_is_in_one_batch_with_little_padding() {
        let lengths: Vec<_> = (0..1200).map(|i| 40 + i * 7919 % 345).collect();
        for buckets in [DYNAMIC, PACKED] {
            let padded = padded_tokens(buckets, &lengths);
            assert!(padded * 100 < lengths.iter().sum::<usize>() * 112, "{padded}");
        }
        assert_eq!(padded_tokens(PACKED, &[192; 32]), 32 * 192);
    }

    #[test]
    fn packing_loses_no_sequence_whatever_the_sizes() {
        let mut random = SmallRng::seed_from_u64(1);
        for _ in 0..300 {
            let most = (random.random_range(1..7), random.random_range(1..200));
            let arrangement = Arrangement::Packed(random.random_range(1..9));
            let longest = random.random_range(0..=most.1);
            let count = random.random_range(0..99);
            let lengths: Vec<_> = (0..count).map(|_| random.random_range(0..=longest)).collect();
            padded_tokens(Buckets { most, arrangement, ..PACKED }, &lengths);
        }
    }
}
