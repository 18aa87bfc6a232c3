//! A status in Prometheus' text format.

use std::collections::BTreeMap;

use super::status::Status;
use crate::zones::Form;

/// Each metric's name after `yolo_infer_`, and its help. A name that ends in `_total` is a counter's.
const METRICS: [(&str, &str); 9] = [
    ("frames_total", "Frames that the model has run on."),
    ("dropped_frames_total", "Frames that were dropped to keep up."),
    ("frames_per_second", "The frame rate over the last seconds."),
    ("silence_seconds", "The time since the last frame."),
    ("objects", "Objects in the last frame."),
    ("events_total", "Crossings, entries and exits, also those of earlier runs."),
    ("dwell_seconds_total", "The length of all the stays in a zone that have ended."),
    ("objects_inside", "Objects that are in a zone now."),
    ("unsent_events", "Stored events that a destination has not yet taken."),
];

pub(super) fn text(status: &Status) -> String {
    let mut samples = BTreeMap::<&str, String>::new();
    let mut add = |metric, labels: &[(&str, &str)], value: f64| {
        let escaped =
            |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels =
            Vec::from_iter(labels.iter().map(|(key, text)| format!("{key}=\"{}\"", escaped(text))));
        *samples.entry(metric).or_default() +=
            &format!("yolo_infer_{metric}{{{}}} {value}\n", labels.join(","));
    };
    for it in &status.sources {
        let source = ("source", &*it.title);
        add("frames_total", &[source], it.frames as f64);
        add("dropped_frames_total", &[source], it.dropped as f64);
        add("frames_per_second", &[source], it.rate);
        add("silence_seconds", &[source], it.silence.unwrap_or(f64::NAN));
        add("objects", &[source], it.objects as f64);
        for counted in &it.rules {
            let (name, is_zone) = (("name", &*counted.rule.name), counted.rule.form == Form::Zone);
            if is_zone {
                add("objects_inside", &[source, name], counted.inside as f64);
            }
            for (class, totals) in &counted.total {
                let class = ("class", &**class);
                let mut events = [("in", totals.r#in), ("out", totals.out)];
                if is_zone {
                    events = [("enter", totals.enter), ("exit", totals.exit)];
                    add("dwell_seconds_total", &[source, name, class], totals.dwell);
                }
                for (event, count) in events {
                    add("events_total", &[source, name, class, ("event", event)], count as f64);
                }
            }
        }
    }
    for destination in &status.destinations {
        add("unsent_events", &[("destination", destination.kind)], destination.unsent as f64);
    }
    let family = |(name, help): (&str, &str)| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let samples = samples.get(name).map_or("", String::as_str);
        format!("# HELP yolo_infer_{name} {help}\n# TYPE yolo_infer_{name} {kind}\n{samples}")
    };
    METRICS.map(family).concat()
}
