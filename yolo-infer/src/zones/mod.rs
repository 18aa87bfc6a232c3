//! Counting tracked objects that cross a line, or that enter and leave a zone.
//!
//! A [`Rule`] is one line or zone, and a [`Counter`] applies it to the frames of one source.
//!
//! ```
//! use yolo_infer::{Detection, track::Tracker, zones::{Counter, Rule, What}};
//!
//! let mut tracker = Tracker::default();
//! let door = Rule::line("door", [0.0, 0.5], [1.0, 0.5]);
//! let mut counter = Counter::new(door, &["person".into()]);
//! let mut seen = Vec::new();
//! for frame in 0..30 {
//!     let (seconds, top) = (f64::from(frame) / 10.0, 10.0 * frame as f32);
//!     let mut found = vec![Detection::new(0, 0.9, [300.0, top, 340.0, top + 100.0])];
//!     tracker.update(seconds, &mut found);
//!     seen.extend(counter.update(seconds, (640, 480), &found, &tracker));
//! }
//! assert!(seen.len() == 1 && seen[0].what == What::In);
//! ```
//!
//! A [job](crate::job) does this for a file of rules, and keeps what happens as [events](crate::events).

mod counter;
mod file;
mod geometry;
mod rule;
#[cfg(test)]
mod tests;
mod text;

pub use counter::{Counter, Passage, What};
pub(crate) use file::{RuleFile, SourceName};
pub use rule::{Anchor, Form, Rule};
pub use text::{Mistake, parse};
