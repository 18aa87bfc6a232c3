//! Numbers as trtexec shows and summarises them.

use std::fmt;

/// Shows a number to six significant digits without trailing zeros, as trtexec does.
///
/// It never has an exponent, since scripts look for digits and a point.
///
/// ```
/// use trt::diagnosis::bench::throughput::General;
///
/// let shown = [1234.56789, 0.25, 90.0, 0.0000123456789].map(|it| General(it).to_string());
/// assert_eq!(shown, ["1234.57", "0.25", "90", "0.0000123457"]);
/// ```
#[derive(Debug, Clone, Copy)]
pub struct General(pub f64);

impl fmt::Display for General {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        format!("{:.5e}", self.0).parse().unwrap_or(self.0).fmt(f)
    }
}

/// Some times in rising order. Every figure of no times is 0.
pub(super) struct Sorted(Vec<f64>);

impl Sorted {
    pub fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.collect();
        values.sort_unstable_by(f64::total_cmp);
        Self(values)
    }

    fn at(&self, index: usize) -> f64 {
        self.0.get(index).copied().unwrap_or(0.0)
    }

    pub fn sum(&self) -> f64 {
        self.0.iter().fold(0.0, |sum, value| sum + value)
    }

    pub fn mean(&self) -> f64 {
        self.sum() / self.0.len().max(1) as f64
    }

    /// The middle time, or the mean of the middle two.
    pub fn median(&self) -> f64 {
        f64::midpoint(self.at(self.0.len().saturating_sub(1) / 2), self.at(self.0.len() / 2))
    }

    /// The longest time that is left when the slowest `100 - percent` percent are dropped.
    pub fn percentile(&self, percent: f64) -> f64 {
        let dropped = ((100.0 - percent) * self.0.len() as f64 / 100.0) as usize;
        self.at(self.0.len().saturating_sub(dropped + 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_figures_of_one_to_ten() {
        let times = Sorted::of((1..=10).rev().map(f64::from));
        assert_eq!((times.sum(), times.mean(), times.median()), (55.0, 5.5, 5.5));
        let percentiles = [0.0, 50.0, 90.0, 99.0, 100.0].map(|percent| times.percentile(percent));
        assert_eq!(percentiles, [1.0, 5.0, 9.0, 10.0, 10.0]);
        assert_eq!(Sorted::of([3.0, 1.0, 8.0].into_iter()).median(), 3.0);
        assert_eq!(Sorted::of([].into_iter()).median(), 0.0);
    }
}
