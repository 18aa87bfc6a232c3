//! Showing each frame to those who watch a job: its counters, their snapshots, and its live page.

use std::{cell::LazyCell, mem, sync::Arc};

use trt_media::{
    pixels::Pixels,
    source::{Kind, Source},
};

use super::{Settings, counting::Counting};
use crate::{
    live::{Board, Sighting, Still},
    pipeline::{Error, Found, Result, Step},
    render::Painter,
    track::Tracker,
    zones::{Anchor, Counter, Rule, SourceName},
};

/// If a job neither counts nor has a page, this does nothing.
pub struct Watching<'a> {
    pub counting: Option<Counting<'a>>,
    board: Option<&'a Board>,
    has_snapshots: bool,
    painter: Arc<Painter>,
    /// Whether the job needs a frame's pixels afterwards.
    leaves_pixels: bool,
}

/// Refuses a live page that would have nothing to show.
pub fn check(settings: &Settings, sources: &[Source]) -> Result<()> {
    if settings.board.is_some() && sources.iter().all(|source| source.kind == Kind::Picture) {
        let help = "give --source a camera, a stream or a video, or leave out --preview (`Settings::board`)";
        return Err(Error::settings("the live page shows no pictures", help));
    }
    Ok(())
}

impl<'a> Watching<'a> {
    pub fn new(
        settings: &'a Settings,
        counting: Option<Counting<'a>>,
        classes: &[String],
        sources: &[&Source],
        leaves_pixels: bool,
    ) -> Self {
        let board = settings.board.as_ref();
        if let Some(board) = board {
            // A camera that is down is shown too.
            for stream in sources.iter().filter(|source| source.kind == Kind::Live) {
                board.add(stream.place, SourceName::of(stream));
            }
            counting
                .iter()
                .for_each(|it| board.set_counting(it.file.clone(), it.store.ledger.clone()));
        }
        let has_snapshots = settings.events.as_ref().is_some_and(|events| events.snapshots);
        let painter = Painter::new(classes, settings.save.style).into();
        Self { counting, board, has_snapshots, painter, leaves_pixels }
    }

    /// Whether it may want any frame's pixels.
    pub fn wants_frames(&self) -> bool {
        self.board.is_some() || self.has_snapshots
    }

    /// The lines and zones of a source that has had a frame.
    pub fn rules(&self, source: &Source) -> Vec<Rule> {
        self.counters(source).map(|counter| counter.rule().clone()).collect()
    }

    fn counters(&self, source: &Source) -> impl Iterator<Item = &Counter> {
        self.counting.iter().flat_map(|counting| counting.counters(source))
    }

    /// Takes the next step of a source, after its `tracker` has.
    pub fn follow(
        &mut self,
        source: &Source,
        step: &mut Step,
        tracker: Option<&Tracker>,
    ) -> Result<()> {
        let Step::Found(found) = step else {
            self.board.inspect(|board| board.remove(source.place));
            let is_whole = matches!(step, Step::Ended);
            return self.counting.as_mut().map_or(Ok(()), |it| it.end(source.place, is_whole));
        };
        let Some(moment) = found.moment else { return Ok(()) };
        let counted = self
            .counting
            .as_mut()
            .zip(tracker)
            .map(|(it, tracker)| it.follow(source, found, moment, tracker));
        let events = counted.transpose()?.unwrap_or_default();

        let Found { pixels, detections, .. } = found;
        let gone = Pixels::Gone(pixels.size());
        let frame = match pixels {
            Pixels::Video(frame) if self.leaves_pixels => Ok(&*frame),
            _ => Err(mem::replace(pixels, gone)),
        };
        let shared = LazyCell::new(|| {
            Arc::new(frame.map_or_else(|taken| taken, |it| Pixels::Video(it.clone())))
        });
        let painter = self.painter.clone();
        // Before there is a rule, the page shows the point that one would count by.
        let mut anchors =
            Vec::from_iter(self.counters(source).map(|counter| counter.rule().anchor));
        anchors.extend((anchors.is_empty() && self.counting.is_some()).then(Anchor::default));
        let still = |detections, rules| Still {
            pixels: shared.clone(),
            detections,
            rules,
            anchors: anchors.clone(),
            painter: painter.clone(),
        };

        if let Some(board) = self.board {
            if moment.frame == 1 {
                board.add(source.place, SourceName::of(source));
            }
            let inside =
                self.counters(source).map(|it| (it.rule().name.clone(), it.inside())).collect();
            let sighting = Sighting {
                objects: detections.len(),
                dropped: moment.dropped.unwrap_or(0),
                inside,
            };
            // The page draws the rules itself.
            board.see(source.place, sighting, || still(detections.clone(), Vec::new()));
        }
        if events.is_empty() {
            return Ok(());
        }
        let mut rules = self.rules(source);
        rules.retain(|rule| events.iter().any(|event| event.name == rule.name));
        let store = &mut self.counting.as_mut().expect("it has counted").store;
        let snapshot =
            (self.has_snapshots && store.takes_still(source.kind == Kind::Video)).then(|| {
                let has_event = |id| events.iter().any(|event| Some(event.object) == id);
                still(
                    detections.iter().filter(|found| has_event(found.id)).cloned().collect(),
                    rules,
                )
            });
        store.add(events, snapshot)
    }
}
