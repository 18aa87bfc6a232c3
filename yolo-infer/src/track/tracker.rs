//! Following the objects of one source from frame to frame.

use std::time::Duration;

use super::{
    matching::{likeness, overlap, pair},
    motion::Motion,
};
use crate::Detection;

/// The least [`likeness`] to its prediction at which a confident detection continues a track.
const NEAR: f32 = 0.2;
/// The same for a faint detection, which is more often something else.
const CLOSE: f32 = 0.5;
/// A detection of another class needs this much more. A model may waver between two classes.
const OTHER_CLASS: f32 = 0.3;
/// A detection that overlaps a tracked one by more than this is the same object in a second class.
const TWIN: f32 = 0.8;
/// A new object with more confidence than this need not wait for a second frame.
const SURE: f32 = 0.8;
/// The most that boxes grow on each side, as a share of their size, to reach each other.
const MOST_GROWTH: f32 = 1.0;

/// A box with an edge beyond this is in no picture, and its variances would overflow.
const FURTHEST: f32 = 1e7;

/// Frames count as at least this many seconds apart, so tracks still end if a clock stands still.
const SHORTEST_STEP: f64 = 1.0 / 240.0;
/// After this many seconds with no frame, nothing is taken for what was there before.
const LONGEST_STEP: f64 = 10.0;

/// The settings of a [`Tracker`].
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Settings {
    /// A detection with more confidence than this may start a track, and a fainter one may only
    /// continue one. The default is 0.25.
    pub confidence: f32,
    /// How long an object may go unseen and keep its id. The default is 2 seconds.
    pub memory: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { confidence: 0.25, memory: Duration::from_secs(2) }
    }
}

impl Settings {
    /// The confidence to ask of the detector. Its faint boxes carry a track through a partial cover.
    pub fn detector_confidence(&self) -> f32 {
        self.confidence.min(0.1)
    }
}

/// Gives the objects of one video or stream ids that last. The [module's page](super) has an example.
#[derive(Debug, Clone, Default)]
pub struct Tracker {
    settings: Settings,
    tracks: Vec<Track>,
    /// The time of the last frame.
    seconds: Option<f64>,
    /// How many ids have been given.
    ids: u64,
}

#[derive(Debug, Clone)]
struct Track {
    /// It is `None` until the object has been seen in two frames in a row.
    id: Option<u64>,
    class: usize,
    motion: Motion,
    /// The seconds from its last detection to the last frame.
    unseen: f32,
}

impl Tracker {
    /// A tracker that has seen nothing.
    pub fn new(settings: Settings) -> Self {
        Self { settings, ..Self::default() }
    }

    /// Takes the detections of the next frame, which is shown at `seconds` on any clock.
    ///
    /// It keeps those that belong to a track, in their order, and sets their [`id`](Detection::id).
    /// Ids count from 1 and are never used again. An object gets one in its second frame, unless it is
    /// there from the source's first or has a confidence above 0.8.
    pub fn update(&mut self, seconds: f64, detections: &mut Vec<Detection>) {
        let step = self.seconds.replace(seconds).map(|last| (seconds - last).max(SHORTEST_STEP));
        let step = step.filter(|step| *step <= LONGEST_STEP);
        let is_first = step.is_none();
        let step = step.unwrap_or_default() as f32;
        let memory = self.settings.memory.as_secs_f32();
        self.tracks.retain(|it| !is_first && (it.unseen == 0.0 || it.unseen + step <= memory));
        self.tracks.iter_mut().for_each(|track| track.motion.predict(step));

        let is_box = |it: &Detection| {
            it.edges().iter().all(|edge| edge.abs() < FURTHEST)
                && it.left < it.right
                && it.top < it.bottom
        };
        detections.retain(is_box);
        detections.iter_mut().for_each(|found| found.id = None);
        let (pairs, new) = self.associate(detections);

        self.tracks.iter_mut().for_each(|track| track.unseen += step);
        for (track, found) in pairs {
            let (track, found) = (&mut self.tracks[track], &mut detections[found]);
            track.motion.correct(found.edges());
            (track.class, track.unseen) = (found.class, 0.0);
            found.id = Some(*track.id.get_or_insert_with(|| next(&mut self.ids)));
        }
        self.tracks.retain(|track| track.id.is_some());
        let lost = self.tracks.iter_mut().filter(|track| track.unseen > 0.0);
        lost.for_each(|track| track.motion.stop_growing());

        for index in new {
            let Detection { class, confidence, .. } = detections[index];
            let edges = detections[index].edges();
            let is_twin = |it: &Detection| {
                it.id.is_some() && it.class != class && overlap(it.edges(), edges, 0.0) > TWIN
            };
            if !detections.iter().any(is_twin) {
                let id = (is_first || confidence > SURE).then(|| next(&mut self.ids));
                detections[index].id = id;
                self.tracks.push(Track { id, class, motion: Motion::new(edges), unseen: 0.0 });
            }
        }
        detections.retain(|found| found.id.is_some());
    }

    /// How many objects it remembers, in view or lost.
    pub fn objects(&self) -> usize {
        self.tracks.len()
    }

    /// Pairs the indices of tracks and detections. It also gives the confident detections that are left.
    fn associate(&self, detections: &[Detection]) -> (Vec<(usize, usize)>, Vec<usize>) {
        let tracks = &self.tracks;
        let predicted = Vec::from_iter(tracks.iter().map(|track| track.motion.edges()));
        let score = |track: usize, found: usize, growth: f32, least: f32| {
            let found = &detections[found];
            let least = least + if found.class == tracks[track].class { 0.0 } else { OTHER_CLASS };
            likeness(predicted[track], found.edges(), growth) - least
        };
        let is_confident = |index: &usize| detections[*index].confidence > self.settings.confidence;
        let (mut confident, mut faint) = (0..detections.len()).partition(is_confident);
        let (mut known, unconfirmed): (_, Vec<_>) =
            (0..tracks.len()).partition(|index| tracks[*index].id.is_some());

        let mut pairs =
            pair(&mut known, &mut confident, |track, found| score(track, found, 0.0, NEAR));
        known.retain(|index| tracks[*index].unseen == 0.0);
        pairs.extend(pair(&mut known, &mut faint, |track, found| score(track, found, 0.0, CLOSE)));

        // With few frames a second, a box may miss its prediction altogether. The less certain that
        // is, the further it reaches.
        known.extend(unconfirmed);
        let reach = |track: usize| tracks[track].motion.doubt().min(MOST_GROWTH);
        pairs.extend(pair(&mut known, &mut confident, |track, found| {
            score(track, found, reach(track), NEAR)
        }));
        (pairs, confident)
    }
}

fn next(ids: &mut u64) -> u64 {
    *ids += 1;
    *ids
}
