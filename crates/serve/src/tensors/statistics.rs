//! What a model has done, for the statistics extension and for Prometheus.

use std::{
    collections::BTreeMap,
    sync::Mutex,
    time::{Duration, SystemTime},
};

use super::{
    Finished,
    messages::{BatchStatistics, ModelStatistics, RequestStatistics, Total},
};
use crate::{Counter, Gauge, Metrics, connections::lock};

/// The name and the help of each counter. The names are Triton's, so that its dashboards work.
const COUNTERS: [(&str, &str); 7] = [
    ("nv_inference_request_success", "Requests that were answered."),
    ("nv_inference_request_failure", "Requests that were refused or failed."),
    ("nv_inference_count", "Rows that were answered."),
    ("nv_inference_exec_count", "Batches that were run."),
    ("nv_inference_request_duration_us", "Microseconds from request to result, in all."),
    ("nv_inference_queue_duration_us", "Microseconds that requests waited, in all."),
    ("nv_inference_compute_infer_duration_us", "Microseconds that their batches took, in all."),
];

pub(super) struct Statistics {
    tally: Mutex<Tally>,
    counters: [Counter; 7],
    pub waiting: Gauge,
}

#[derive(Default)]
struct Tally {
    requests: RequestStatistics,
    rows: u64,
    batches: u64,
    last: Duration,
    /// By the size of batch: how many rows have come back from such batches, and the batches' time.
    sizes: BTreeMap<u64, (u64, Total)>,
}

impl Total {
    fn add(&mut self, time: Duration) {
        self.count += 1;
        self.ns += time.as_nanos() as u64;
    }
}

impl Tally {
    /// The values of the [`COUNTERS`].
    fn counts(&self) -> [u64; 7] {
        let RequestStatistics { success, fail, queue, compute_infer, .. } = self.requests;
        let [whole, queue, compute] = [success, queue, compute_infer].map(|total| total.ns / 1000);
        [success.count, fail.count, self.rows, self.batches, whole, queue, compute]
    }
}

impl Statistics {
    pub fn new(metrics: &Metrics, model: &str, version: u64) -> Self {
        let labels = [("model", model), ("version", &version.to_string())];
        let help = "Requests that wait for a batch.";
        Self {
            tally: Mutex::default(),
            counters: COUNTERS.map(|(name, help)| metrics.counter(name, help, &labels)),
            waiting: metrics.gauge("nv_inference_pending_request_count", help, &labels),
        }
    }

    /// Counts a request of some rows that was answered after `time`.
    pub fn succeeded(&self, time: Duration, rows: usize, finished: &Finished) {
        self.change(|tally| {
            tally.last = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            tally.rows += rows as u64;
            tally.requests.success.add(time);
            tally.requests.queue.add(finished.waited);
            // The copies are part of the batch's time, and have none of their own.
            tally.requests.compute_input.add(Duration::ZERO);
            tally.requests.compute_infer.add(finished.took);
            tally.requests.compute_output.add(Duration::ZERO);

            let size = finished.batch_rows.unwrap_or(rows) as u64;
            let (returned, batches) = tally.sizes.entry(size).or_default();
            *returned += rows as u64;
            // A batch counts once, when the first of its rows comes back.
            if *returned > batches.count * size {
                batches.add(finished.took);
                tally.batches += 1;
            }
        });
    }

    pub fn failed(&self, time: Duration) {
        self.change(|tally| tally.requests.fail.add(time));
    }

    fn change(&self, change: impl FnOnce(&mut Tally)) {
        let mut tally = lock(&self.tally);
        let before = tally.counts();
        change(&mut tally);
        for ((counter, after), before) in self.counters.iter().zip(tally.counts()).zip(before) {
            counter.add(after - before);
        }
    }

    pub fn message(&self, name: &str, version: u64) -> ModelStatistics {
        let tally = lock(&self.tally);
        let batch_stats = tally.sizes.iter().map(|(&batch_size, &(_, compute_infer))| {
            let copy = Total { ns: 0, ..compute_infer };
            BatchStatistics { batch_size, compute_input: copy, compute_infer, compute_output: copy }
        });
        ModelStatistics {
            name: name.into(),
            version: version.to_string(),
            last_inference: tally.last.as_millis() as u64,
            inference_count: tally.rows,
            execution_count: tally.batches,
            inference_stats: tally.requests,
            batch_stats: batch_stats.collect(),
        }
    }
}

impl Drop for Statistics {
    fn drop(&mut self) {
        self.waiting.set(0);
    }
}
