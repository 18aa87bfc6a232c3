//! The counts, which are the sum of the events.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Event;
use crate::zones::What;

/// How many dates keep counts of their own. A clock that is wrong for a while then spoils no other day.
const DAYS: usize = 35;

/// How often objects of one class have done each thing at one line or zone.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Totals {
    /// Crossings of a line towards its right side.
    pub r#in: u64,
    /// Crossings the other way.
    pub out: u64,
    /// Entries into a zone.
    pub enter: u64,
    /// Exits from it.
    pub exit: u64,
    /// The seconds of all the stays that have ended.
    pub dwell: f64,
}

/// The counts of one line or zone on one source, by the name of each class.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Count {
    /// For a stream, all since its first event. For a video, those of the last pass over it.
    pub total: BTreeMap<String, Totals>,
    /// For a stream, those of each of the last 35 local dates that had any.
    pub days: BTreeMap<String, BTreeMap<String, Totals>>,
    /// The series of the last event, and its number there.
    series: String,
    number: u64,
}

/// Every count, by its source and then by its rule's name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tally(pub BTreeMap<String, BTreeMap<String, Count>>);

impl Tally {
    pub fn get(&self, source: &str, name: &str) -> Option<&Count> {
        self.0.get(source)?.get(name)
    }

    fn entry(&mut self, source: &str, name: &str) -> &mut Count {
        self.0.entry(source.into()).or_default().entry(name.into()).or_default()
    }

    /// Starts a pass over a video. One that may see other things than the last takes its place.
    pub(super) fn begin(&mut self, source: &str, name: &str, series: &str) {
        let count = self.entry(source, name);
        if count.series != series {
            *count = Count { series: series.into(), ..Count::default() };
        }
    }

    /// Whether an earlier pass over the event's video has counted it.
    pub(super) fn has(&self, event: &Event) -> bool {
        let (series, number) = event.place();
        self.get(&event.source, &event.name)
            .is_some_and(|it| it.series == series && number <= it.number)
    }

    pub(super) fn add(&mut self, event: &Event) {
        let (series, number) = event.place();
        let date = event.time.as_deref().and_then(|time| time.get(..10));
        if date.is_none() {
            self.begin(&event.source, &event.name, series);
        }
        let count = self.entry(&event.source, &event.name);
        (count.series, count.number) = (series.into(), number);
        if date.is_some_and(|date| !count.days.contains_key(date)) && count.days.len() >= DAYS {
            count.days.pop_first();
        }
        let day = date.map(|date| count.days.entry(date.into()).or_default());
        for classes in [Some(&mut count.total), day].into_iter().flatten() {
            let totals = classes.entry(event.class.clone()).or_default();
            totals.dwell += event.dwell.unwrap_or(0.0);
            *match event.event {
                What::In => &mut totals.r#in,
                What::Out => &mut totals.out,
                What::Enter => &mut totals.enter,
                What::Exit => &mut totals.exit,
            } += 1;
        }
    }
}
