//! Chooses a tensor's INT8 scale from the values that it was seen to hold.

const BINS: usize = 4096;

/// Counts of magnitudes, in equal bins from zero. The bins double in width as larger values come.
pub(super) struct Histogram {
    counts: Vec<u64>,
    /// Zero until a value other than zero has been seen.
    width: f64,
}

impl Histogram {
    pub(super) fn new() -> Self {
        Self { counts: vec![0; BINS], width: 0.0 }
    }

    /// Counts more values. Returns false, and counts none, unless all are finite.
    pub(super) fn add(&mut self, values: &[f32]) -> bool {
        // As integers, magnitudes keep their order, and NaN comes last.
        let largest = values.iter().map(|value| value.abs().to_bits()).max().unwrap_or(0);
        let largest = f64::from(f32::from_bits(largest));
        if !largest.is_finite() {
            return false;
        }
        if self.width == 0.0 {
            self.width = largest / BINS as f64;
        }
        while largest > self.width * BINS as f64 {
            self.counts = self.counts.chunks(2).map(|pair| pair[0] + pair[1]).collect();
            self.counts.resize(BINS, 0);
            self.width *= 2.0;
        }
        let per_unit = self.width.recip();
        // Zero is exact at every scale, so it has no say.
        for value in values.iter().filter(|value| **value != 0.0) {
            self.counts[((f64::from(value.abs()) * per_unit) as usize).min(BINS - 1)] += 1;
        }
        true
    }

    /// The scale with the least squared error from rounding and clipping together. It is zero if
    /// every value was.
    pub(super) fn scale(&self) -> f32 {
        let error = |limit: usize| -> f64 {
            let rounding = (limit as f64 / 127.0).powi(2) / 12.0;
            let (inside, outside) = self.counts.split_at(limit);
            let clipping =
                (0..).zip(outside).map(|(bin, &n)| n as f64 * (f64::from(bin) + 0.5).powi(2));
            inside.iter().sum::<u64>() as f64 * rounding + clipping.sum::<f64>()
        };
        let limits = (8..=BINS).step_by(8).map(|limit| (error(limit), limit));
        let best = limits.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(BINS, |(_, limit)| limit);
        (best as f64 * self.width / 127.0) as f32
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    #[test]
    fn the_scale_is_within_a_few_percent_of_the_least_error() {
        let mut rng = SmallRng::seed_from_u64(1);
        let even = Vec::from_iter((0..50_000).map(|_| rng.random_range(-3.0..3.0_f32)));
        let tailed = Vec::from_iter((0..50_000).map(|_| rng.random::<f32>().ln()));
        for mut values in [even, tailed] {
            // In rising order, each piece widens the bins.
            values.sort_by(|a, b| a.abs().total_cmp(&b.abs()));
            let mut histogram = Histogram::new();
            assert!(histogram.add(&[0.0]) && values.chunks(999).all(|piece| histogram.add(piece)));
            let error = |scale: f32| -> f32 {
                let restored = |x: f32| (x / scale).round().clamp(-127.0, 127.0) * scale;
                values.iter().map(|&x| (restored(x) - x).powi(2)).sum()
            };
            let least = (1..150).map(|n| error(n as f32 / 1270.0)).fold(f32::MAX, f32::min);
            assert!(error(histogram.scale()) < 1.03 * least);
        }
    }

    #[test]
    fn zeros_have_no_scale_and_nan_is_refused() {
        let mut histogram = Histogram::new();
        assert!(histogram.add(&[0.0, -0.0]) && histogram.add(&[]));
        assert!(!histogram.add(&[1.0, f32::NAN]) && !histogram.add(&[f32::NEG_INFINITY]));
        assert_eq!(histogram.scale(), 0.0);
    }
}
