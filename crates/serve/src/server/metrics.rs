//! Metrics, in Prometheus's text format.

use std::{
    collections::BTreeMap,
    fmt::Write,
    sync::{
        Arc, Mutex,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
};

use crate::connections::lock;

/// The names and values of a series' labels. A value may be any text, but each new one makes a series
/// that stays, so none may come from a request unchecked.
type Labels<'a> = &'a [(&'static str, &'a str)];

/// A registry of metrics. Asking again for a name and its labels gives the same series.
#[derive(Default)]
pub struct Metrics {
    families: Mutex<BTreeMap<&'static str, Family>>,
}

struct Family {
    help: &'static str,
    kind: &'static str,
    /// By their labels, as they are written.
    numbers: BTreeMap<String, Arc<AtomicI64>>,
    histograms: BTreeMap<String, Histogram>,
}

/// A count that only grows.
#[derive(Debug, Clone)]
pub struct Counter(Arc<AtomicI64>);

/// A number that goes up and down.
#[derive(Debug, Clone)]
pub struct Gauge(Arc<AtomicI64>);

/// Counts values by their size.
#[derive(Debug, Clone)]
pub struct Histogram(Arc<Mutex<Buckets>>);

#[derive(Debug)]
struct Buckets {
    bounds: &'static [f64],
    /// One for each bound, and one for the values above them all.
    counts: Vec<u64>,
    sum: f64,
}

impl Counter {
    /// Adds to the count.
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount as i64, Relaxed);
    }
}

impl Gauge {
    /// Replaces the number.
    pub fn set(&self, value: i64) {
        self.0.store(value, Relaxed);
    }

    /// Adds to the number, or takes from it.
    pub fn add(&self, amount: i64) {
        self.0.fetch_add(amount, Relaxed);
    }
}

impl Histogram {
    /// Bounds for times in seconds.
    pub const SECONDS: &[f64] = &[
        0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0,
    ];
    /// Bounds for the sizes of batches.
    pub const SIZES: &[f64] = &[1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0, 512.0, 1024.0];

    /// Counts one value.
    pub fn observe(&self, value: f64) {
        let mut buckets = lock(&self.0);
        let index = buckets.bounds.partition_point(|&bound| bound < value);
        buckets.counts[index] += 1;
        buckets.sum += value;
    }
}

impl Metrics {
    /// A counter, which starts at 0.
    pub fn counter(&self, name: &'static str, help: &'static str, labels: Labels) -> Counter {
        self.with_family(name, help, "counter", |family| {
            Counter(family.numbers.entry(written(labels)).or_default().clone())
        })
    }

    /// A gauge, which starts at 0.
    pub fn gauge(&self, name: &'static str, help: &'static str, labels: Labels) -> Gauge {
        self.with_family(name, help, "gauge", |family| {
            Gauge(family.numbers.entry(written(labels)).or_default().clone())
        })
    }

    /// A histogram whose buckets have these upper bounds, in rising order.
    pub fn histogram(
        &self,
        name: &'static str,
        help: &'static str,
        labels: Labels,
        bounds: &'static [f64],
    ) -> Histogram {
        let empty = || Buckets { bounds, counts: vec![0; bounds.len() + 1], sum: 0.0 };
        self.with_family(name, help, "histogram", |family| {
            let series = family.histograms.entry(written(labels));
            series.or_insert_with(|| Histogram(Arc::new(Mutex::new(empty())))).clone()
        })
    }

    fn with_family<T>(
        &self,
        name: &'static str,
        help: &'static str,
        kind: &'static str,
        then: impl FnOnce(&mut Family) -> T,
    ) -> T {
        let new = || Family { help, kind, numbers: BTreeMap::new(), histograms: BTreeMap::new() };
        then(lock(&self.families).entry(name).or_insert_with(new))
    }

    /// Every series, as Prometheus reads them.
    pub fn render(&self) -> String {
        let mut text = String::new();
        for (name, family) in &*lock(&self.families) {
            let _ = writeln!(text, "# HELP {name} {}\n# TYPE {name} {}", family.help, family.kind);
            let mut line = |suffix: &str, labels: &str, value: f64| {
                let _ = match labels.trim_start_matches(',') {
                    "" => writeln!(text, "{name}{suffix} {value}"),
                    labels => writeln!(text, "{name}{suffix}{{{labels}}} {value}"),
                };
            };
            for (labels, number) in &family.numbers {
                line("", labels, number.load(Relaxed) as f64);
            }
            for (labels, histogram) in &family.histograms {
                let buckets = lock(&histogram.0);
                let bounds = buckets.bounds.iter().map(f64::to_string).chain(["+Inf".into()]);
                let mut total = 0;
                for (bound, count) in bounds.zip(&buckets.counts) {
                    total += count;
                    line("_bucket", &format!("{labels},le=\"{bound}\""), total as f64);
                }
                line("_sum", labels, buckets.sum);
                line("_count", labels, total as f64);
            }
        }
        text
    }
}

/// Labels as they stand between the braces, each after a comma.
fn written(labels: Labels) -> String {
    let escape = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    labels.iter().map(|(name, value)| format!(",{name}=\"{}\"", escape(value))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_are_shared_escaped_and_cumulative() {
        let metrics = Metrics::default();
        for _ in 0..2 {
            metrics.counter("a_total", "A.", &[("model", "x\"\\\n"), ("version", "1")]).add(2);
        }
        let sizes = metrics.histogram("b", "B.", &[], &[1.0, 2.5]);
        [1.0, 2.0, 9.0].into_iter().for_each(|value| sizes.observe(value));
        let expected = r#"# HELP a_total A.
# TYPE a_total counter
a_total{model="x\"\\\n",version="1"} 4
# HELP b B.
# TYPE b histogram
b_bucket{le="1"} 1
b_bucket{le="2.5"} 2
b_bucket{le="+Inf"} 3
b_sum 12
b_count 3
"#;
        assert_eq!(metrics.render(), expected);
    }
}
