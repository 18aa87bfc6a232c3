//! Following the objects of one source from frame to frame.

use std::time::Duration;

use super::{
    matching::{containment, likeness, overlap, pair},
    object::Object,
};
use crate::Detection;

/// The least [`likeness`] to its prediction at which a confident detection continues a track.
const NEAR: f32 = 0.2;
/// The same for a faint detection, which is more often something else.
const CLOSE: f32 = 0.5;
/// The least [`containment`] at which a detection is taken for part of an object.
const WITHIN: f32 = 0.7;
/// A detection of another class needs this much more. A model may waver between two classes.
const OTHER_CLASS: f32 = 0.3;
/// A detection that overlaps a tracked one by more than this is the same object in a second class.
const TWIN: f32 = 0.8;
/// A new object with more confidence than this need not wait for a second frame.
const SURE: f32 = 0.8;
/// The most that boxes grow on each side, as a share of their size, to reach each other.
const MOST_GROWTH: f32 = 1.5;
/// The most objects that are remembered while out of view. Pairing takes time and memory for each.
const MOST_LOST: usize = 1000;

/// A box with an edge beyond this is in no picture, and its variances would overflow.
const FURTHEST: f32 = 1e7;

/// Frames count as at least this many seconds apart, so tracks still end if a clock stands still.
const SHORTEST_STEP: f64 = 1e-4;
/// After this many seconds with no frame, and longer than the memory, nothing is taken for what was there before.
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
    objects: Vec<Object>,
    /// The time of the last frame.
    seconds: Option<f64>,
    /// How many ids have been given.
    ids: u64,
}

impl Tracker {
    /// A tracker that has seen nothing.
    pub fn new(settings: Settings) -> Self {
        Self { settings, ..Self::default() }
    }

    /// Takes the detections of the next frame, which is shown at `seconds` on any clock.
    ///
    /// It keeps those that belong to a track, in their order, and sets their [`id`](Detection::id).
    /// Ids count from 1 and are never used again. An object gets one when it is seen a second time, unless it is
    /// there from the source's first or has a confidence above 0.8.
    pub fn update(&mut self, seconds: f64, detections: &mut Vec<Detection>) {
        let memory = self.settings.memory.as_secs_f64();
        let step = self.seconds.replace(seconds).map(|last| (seconds - last).max(SHORTEST_STEP));
        let step = step.filter(|step| *step <= LONGEST_STEP.max(memory));
        let is_first = step.is_none();
        let step = step.unwrap_or_default() as f32;
        self.objects.retain_mut(|it| !is_first && it.advance(step, memory as f32));

        let is_box = |it: &Detection| {
            let is_near = it.edges().iter().all(|edge| edge.abs() < FURTHEST);
            is_near && it.left < it.right && it.top < it.bottom
        };
        detections.retain(|it| is_box(it) && it.confidence > self.settings.detector_confidence());
        detections.iter_mut().for_each(|found| found.id = None);
        let (pairs, new) = self.associate(detections, step);

        let mut taken = Vec::from_iter(pairs.iter().map(|pair| pair.1));
        for (object, found) in pairs {
            let (object, found) = (&mut self.objects[object], &mut detections[found]);
            object.see(found);
            found.id = Some(*object.id.get_or_insert_with(|| next(&mut self.ids)));
        }
        self.forget_oldest();

        for index in new {
            let found = &detections[index];
            let is_twin = |other: &Detection| {
                other.class != found.class && overlap(other.edges(), found.edges(), 0.0) > TWIN
            };
            if !taken.iter().any(|other| is_twin(&detections[*other])) {
                let found = &mut detections[index];
                found.id = (is_first || found.confidence > SURE).then(|| next(&mut self.ids));
                self.objects.push(Object::new(found));
                taken.push(index);
            }
        }
        detections.retain(|found| found.id.is_some());
    }

    /// How many objects it remembers, in view or lost.
    pub fn objects(&self) -> usize {
        self.objects.len()
    }

    /// The ids of those of them that have one. Any other id has ended for good.
    pub fn ids(&self) -> impl Iterator<Item = u64> {
        self.objects.iter().filter_map(|object| object.id)
    }

    /// Pairs the indices of objects and detections. It also gives the confident detections that are left.
    fn associate(&self, detections: &[Detection], step: f32) -> (Vec<(usize, usize)>, Vec<usize>) {
        let objects = &self.objects;
        let predicted = Vec::from_iter(objects.iter().map(|object| object.motion.edges()));
        let penalty = |object: usize, found: usize| {
            if detections[found].class == objects[object].class { 0.0 } else { OTHER_CLASS }
        };
        let score = |object: usize, found: usize, growth: f32| {
            likeness(predicted[object], detections[found].edges(), growth) - penalty(object, found)
        };
        let is_confident = |index: &usize| detections[*index].confidence > self.settings.confidence;
        let (mut confident, mut faint) = (0..detections.len()).partition(is_confident);
        let (mut known, unconfirmed): (_, Vec<_>) =
            (0..objects.len()).partition(|index| objects[*index].id.is_some());

        let mut pairs = pair(&mut known, &mut confident, |at, found| score(at, found, 0.0) - NEAR);
        let lost = Vec::from_iter(known.extract_if(.., |index| !objects[*index].was_in_view()));
        pairs.extend(pair(&mut known, &mut faint, |at, found| score(at, found, 0.0) - CLOSE));

        // A box that is quick, or seldom seen, may miss its prediction altogether. The less certain
        // that is, the further it reaches.
        known.extend(unconfirmed);
        let reach = Vec::from_iter(objects.iter().map(|it| it.motion.doubt(step).min(MOST_GROWTH)));
        pairs.extend(pair(&mut known, &mut confident, |at, found| {
            score(at, found, reach[at]) - NEAR
        }));

        // What is left may be an object that comes out from behind something, or into the picture.
        known.extend(lost);
        let whole = Vec::from_iter(objects.iter().map(|object| object.whole.edges()));
        pairs.extend(pair(&mut known, &mut confident, |at, found| {
            let edges = detections[found].edges();
            let grown = if objects[at].was_in_view() { containment(edges, whole[at]) } else { 0.0 };
            // A model often takes part of an object for another class.
            containment(whole[at], edges).max(grown) - penalty(at, found) / 3.0 - WITHIN
        }));
        (pairs, confident)
    }

    /// Keeps only [`MOST_LOST`] of the objects that are not in view, those that were seen last.
    fn forget_oldest(&mut self) {
        let in_view = self.objects.iter().filter(|object| object.missed == 0).count();
        if self.objects.len() > in_view + MOST_LOST {
            self.objects.sort_by_key(|object| object.missed);
            self.objects.truncate(in_view + MOST_LOST);
        }
    }
}

fn next(ids: &mut u64) -> u64 {
    *ids += 1;
    *ids
}
