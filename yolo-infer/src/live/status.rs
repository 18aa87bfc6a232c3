//! A board's state at one moment, which the page and the metrics both show.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Board, board::View};
use crate::{
    events::{Event, Totals},
    zones::Rule,
};

#[derive(Serialize, Default)]
pub(super) struct Status {
    pub sources: Vec<SourceStatus>,
    /// The classes that a rule may name. It is `None` if the job does not count.
    pub classes: Option<Vec<String>>,
    /// The last events, the newest first.
    pub events: Vec<Event>,
    pub destinations: Vec<DestinationStatus>,
}

#[derive(Serialize)]
pub(super) struct SourceStatus {
    pub index: usize,
    pub title: String,
    pub frames: u64,
    pub dropped: u64,
    pub rate: f64,
    /// The seconds since its last frame, if it has had one.
    pub silence: Option<f64>,
    pub objects: usize,
    pub rules: Vec<RuleStatus>,
}

#[derive(Serialize)]
pub(super) struct RuleStatus {
    #[serde(flatten)]
    pub rule: Rule,
    pub inside: usize,
    pub total: BTreeMap<String, Totals>,
    pub today: BTreeMap<String, Totals>,
}

#[derive(Serialize)]
pub(super) struct DestinationStatus {
    pub kind: &'static str,
    pub unsent: u64,
    pub failure: Option<String>,
}

impl Board {
    pub(super) fn status(&self) -> Status {
        let state = self.state();
        let (views, counting) = (state.views.clone(), state.counting.clone());
        drop(state);
        let sources = views.iter().map(|(index, view)| SourceStatus::of(*index, view)).collect();
        let mut status = Status { sources, ..Status::default() };
        let Some((file, ledger)) = counting else { return status };
        let books = ledger.read();
        let (sum, deliveries) = (books.sum.clone(), books.deliveries.clone());
        drop(books);

        let today = chrono::Local::now().date_naive().to_string();
        for (source, view) in status.sources.iter_mut().zip(views.values()) {
            for rule in file.rules().iter().filter(|rule| view.name.has(rule)) {
                let count = sum.tally.get(&source.title, &rule.name).cloned().unwrap_or_default();
                let mut inside = view.in_sight().into_iter().flat_map(|seen| &seen.inside);
                source.rules.push(RuleStatus {
                    // The file may name a source by its address, with the password.
                    rule: Rule {
                        source: rule.source.as_ref().map(|_| source.title.clone()),
                        ..rule.clone()
                    },
                    inside: inside.find(|(name, _)| *name == rule.name).map_or(0, |it| it.1),
                    today: count.days.get(&today).cloned().unwrap_or_default(),
                    total: count.total,
                });
            }
        }
        status.classes = Some(file.classes().into());
        status.events = sum.recent.clone().into();
        for delivery in deliveries {
            let (kind, unsent) = (delivery.kind, delivery.unsent(&sum));
            status.destinations.push(DestinationStatus { kind, unsent, failure: delivery.failure });
        }
        status
    }
}

impl SourceStatus {
    fn of(index: usize, view: &View) -> Self {
        let last = view.last.as_ref();
        Self {
            index,
            title: view.name.title.clone(),
            frames: view.frames,
            dropped: last.map_or(0, |(_, seen)| seen.dropped),
            rate: view.rate(),
            silence: last.map(|(at, _)| at.elapsed().as_secs_f64()),
            objects: view.in_sight().map_or(0, |seen| seen.objects),
            rules: Vec::new(),
        }
    }
}
