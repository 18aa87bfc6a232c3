//! Giving each object in a video an id that lasts from frame to frame.
//!
//! A [`Tracker`] predicts where each known object has moved to, and pairs those boxes with a frame's
//! detections: first with the confident ones and then with the faint ones, as ByteTrack does. It looks
//! only at boxes and times, so it needs no second model and no pixels.
//!
//! ```
//! use yolo_infer::{Detection, track::Tracker};
//!
//! let mut tracker = Tracker::default();
//! // The frame at 0.2 s was dropped.
//! for seconds in [0.0, 0.1, 0.3] {
//!     let left = 100.0 * seconds;
//!     let mut found = vec![Detection::new(0, 0.9, [left, 20.0, left + 40.0, 120.0])];
//!     tracker.update(seconds.into(), &mut found);
//!     assert_eq!(found[0].id, Some(1));
//! }
//! ```
//!
//! With the feature `pipeline`, a job tracks every source if its settings ask for that, and `mot` reads
//! and writes MOTChallenge's files.

mod matching;
#[cfg(feature = "pipeline")]
pub mod mot;
mod motion;
mod object;
#[cfg(test)]
mod tests;
mod tracker;

pub use tracker::{Settings, Tracker};
