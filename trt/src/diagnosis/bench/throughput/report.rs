//! A trace as trtexec's summary, and as its file of times.

use std::fmt;

use super::{General, Query, Trace, number::Sorted};
use crate::destination::Kind;

/// How [`destination`](crate::destination) recognises what [`Trace::times_json`] gave.
pub const TIMES: Kind = Kind { name: "an export of times", start: b"[\n  { \"startEnqMs\"" };

/// How many lines of averages are shown from each end of a long trace.
const AVERAGES_SHOWN: usize = 200;

/// A [`Trace`] that displays as the lines of trtexec's report, without their time stamps.
#[derive(Debug, Clone, Copy)]
pub struct Report<'a> {
    trace: &'a Trace,
    runs_per_average: usize,
    percentiles: &'a [f64],
}

impl Trace {
    /// The report, with a line for the average of each so many runs, or none for 0. `percentiles`
    /// are from 0 to 100.
    pub fn report<'a>(&'a self, runs_per_average: usize, percentiles: &'a [f64]) -> Report<'a> {
        Report { trace: self, runs_per_average, percentiles }
    }

    /// Every run's times, in the form of trtexec's `--exportTimes`.
    pub fn times_json(&self) -> String {
        let object = |query: &Query| {
            let Query { enqueue, upload, compute, download } = *query;
            let fields = [
                ("startEnq", enqueue.start),
                ("endEnq", enqueue.end),
                ("startH2d", upload.start),
                ("endH2d", upload.end),
                ("startCompute", compute.start),
                ("endCompute", compute.end),
                ("startD2h", download.start),
                ("endD2h", download.end),
                ("h2d", upload.ms()),
                ("compute", compute.ms()),
                ("d2h", download.ms()),
                ("latency", query.latency()),
            ];
            let whole = self.shows_end_to_end.then(|| ("endToEnd", query.end_to_end()));
            let fields = fields.into_iter().chain(whole);
            let fields = fields.map(|(key, ms)| format!("\"{key}Ms\" : {ms:.6}"));
            format!("{{ {} }}\n", Vec::from_iter(fields).join(", "))
        };
        format!("[\n  {}]\n", Vec::from_iter(self.queries.iter().map(object)).join(", "))
    }
}

impl Report<'_> {
    fn averages(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.runs_per_average;
        writeln!(f, "\n=== Trace details ===\nTrace averages of {runs} runs:")?;
        let groups = self.trace.queries.chunks_exact(runs);
        let omitted = AVERAGES_SHOWN..groups.len().saturating_sub(AVERAGES_SHOWN);
        for (index, group) in groups.enumerate() {
            let mean = |ms: fn(&Query) -> f64| General(Sorted::of(group.iter().map(ms)).mean());
            if !omitted.contains(&index) {
                writeln!(
                    f,
                    "Average on {runs} runs - GPU latency: {} ms - Host latency: {} ms (enqueue {} ms)",
                    mean(|query| query.compute.ms()),
                    mean(Query::latency),
                    mean(|query| query.enqueue.ms()),
                )?;
            } else if index == omitted.start {
                writeln!(f, "... Omitting {} lines", omitted.len())?;
            }
        }
        Ok(())
    }

    fn row(&self, f: &mut fmt::Formatter<'_>, label: &str, ms: fn(&Query) -> f64) -> fmt::Result {
        let times = Sorted::of(self.trace.queries.iter().map(ms));
        let [min, max, mean, median] =
            [times.percentile(0.0), times.percentile(100.0), times.mean(), times.median()]
                .map(General);
        write!(
            f,
            "{label}: min = {min} ms, max = {max} ms, mean = {mean} ms, median = {median} ms"
        )?;
        for &percent in self.percentiles {
            let time = General(times.percentile(percent));
            write!(f, ", percentile({}%) = {time} ms", General(percent))?;
        }
        writeln!(f)
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Trace { queries, warm_ups, batch, .. } = self.trace;
        let warm_up = General(self.trace.warm_up.as_secs_f64() * 1e3);
        let wall_time = General(self.trace.wall_time.as_secs_f64());
        writeln!(f, "Warmup completed {} queries over {warm_up} ms", warm_ups * batch)?;
        writeln!(f, "Timing trace has {} queries over {wall_time} s", queries.len() * batch)?;
        if self.runs_per_average > 0 {
            self.averages(f)?;
        }
        writeln!(f, "\n=== Performance summary ===")?;
        writeln!(f, "Throughput: {} qps", General(self.trace.per_second()))?;
        self.row(f, "Latency", Query::latency)?;
        if self.trace.shows_end_to_end {
            self.row(f, "End-to-End Host Latency", Query::end_to_end)?;
        }
        self.row(f, "Enqueue Time", |query| query.enqueue.ms())?;
        self.row(f, "H2D Latency", |query| query.upload.ms())?;
        self.row(f, "GPU Compute Time", |query| query.compute.ms())?;
        self.row(f, "D2H Latency", |query| query.download.ms())?;
        writeln!(f, "Total Host Walltime: {wall_time} s")?;
        let computing: f64 = queries.iter().map(|query| query.compute.ms()).sum();
        writeln!(f, "Total GPU Compute Time: {} s", General(computing / 1e3))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::{super::Stage, *};

    /// The nth run computes for n ms, between transfers of 1 and 2 ms.
    fn trace(runs: u32) -> Trace {
        let stage = |ms| Stage { start: 7.0, end: 7.0 + ms };
        let query = |n: u32| Query {
            enqueue: stage(0.5),
            upload: stage(1.0),
            compute: stage(n.into()),
            download: stage(2.0),
        };
        Trace {
            queries: (1..=runs).map(query).collect(),
            warm_ups: 3,
            wall_time: Duration::from_millis(20),
            cuda_graph: false,
            outputs: Vec::new(),
            batch: 1,
            shows_end_to_end: false,
            warm_up: Duration::from_millis(200),
        }
    }

    #[test]
    fn the_report_has_trtexecs_lines() {
        let text = trace(5).report(2, &[50.0, 99.5]).to_string();
        for line in [
            "Warmup completed 3 queries over 200 ms",
            "Timing trace has 5 queries over 0.02 s",
            "Average on 2 runs - GPU latency: 3.5 ms - Host latency: 6.5 ms (enqueue 0.5 ms)",
            "Throughput: 250 qps",
            "Latency: min = 4 ms, max = 8 ms, mean = 6 ms, median = 6 ms, percentile(50%) = 6 ms, \
             percentile(99.5%) = 8 ms",
            "Total GPU Compute Time: 0.015 s",
        ] {
            assert!(text.lines().any(|found| found == line), "{line} is not in:\n{text}");
        }
        assert_eq!(text.matches("Average on").count(), 2);
    }

    #[test]
    fn a_long_trace_shows_its_ends() {
        let text = trace(450).report(1, &[]).to_string();
        assert_eq!(text.matches("Average on").count(), 400);
        assert!(text.contains("Omitting 50 lines\nAverage on 1 runs - GPU latency: 251 ms"));
    }
}
