//! What a tracker knows of one object.

use super::{
    matching::{area, overlap},
    motion::Motion,
};
use crate::Detection;

/// The most seconds for which an object that was seen in only one frame is remembered.
const GLIMPSE: f32 = 0.5;
/// A box with less than this share of its recent area may be partly hidden.
const SHRUNK: f32 = 0.9;
/// The share of its area that a box may lose in a second by moving away, and not by being hidden.
const RECEDING: f32 = 0.3;

#[derive(Debug, Clone)]
pub(super) struct Object {
    /// It is `None` until the object is known to be more than a stray box.
    pub id: Option<u64>,
    pub class: usize,
    pub motion: Motion,
    /// Its motion as of the last frame that showed all of it. A box that slides behind something shrinks
    /// and seems to slow down, and this knows neither.
    pub whole: Motion,
    /// The greatest area that it has had of late.
    recent_area: f32,
    is_seen_again: bool,
    /// The frames and the seconds since its last detection.
    pub missed: u32,
    unseen: f32,
}

impl Object {
    pub fn new(found: &Detection) -> Self {
        let motion = Motion::new(found.edges());
        Self {
            id: found.id,
            class: found.class,
            whole: motion.clone(),
            motion,
            recent_area: area(found.edges()),
            is_seen_again: false,
            missed: 0,
            unseen: 0.0,
        }
    }

    /// Moves on to a frame that comes `step` seconds after the last, and tells whether the object is
    /// still to be looked for there. One that was in the last frame always is.
    pub fn advance(&mut self, step: f32, memory: f32) -> bool {
        if self.missed > 0 {
            self.motion.stop_growing();
        }
        self.motion.predict(step);
        self.whole.predict(step);
        self.recent_area *= (1.0 - RECEDING).powf(step);
        self.unseen += step;
        self.missed = self.missed.saturating_add(1);
        let memory = if self.is_seen_again { memory } else { memory.min(GLIMPSE) };
        self.missed == 1 || self.unseen <= memory && (self.id.is_some() || self.missed == 2)
    }

    /// Takes in its detection in the present frame.
    pub fn see(&mut self, found: &Detection) {
        let fit = |motion: &Motion| overlap(motion.edges(), found.edges(), 1.0);
        if !self.was_in_view() && fit(&self.whole) > fit(&self.motion) {
            self.motion = self.whole.clone();
        }
        self.motion.correct(found.edges());
        let area = area(found.edges());
        self.recent_area = self.recent_area.max(area);
        if area >= SHRUNK * self.recent_area {
            self.whole = self.motion.clone();
            self.whole.stop_growing();
        }
        (self.class, self.is_seen_again) = (found.class, true);
        (self.missed, self.unseen) = (0, 0.0);
    }

    /// While a frame is being paired, whether it was in the one before.
    pub fn was_in_view(&self) -> bool {
        self.missed == 1
    }
}
