//! A line or a zone, and whom it applies to.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::geometry::{self, Point};
use crate::Detection;

/// The most corners of a zone, and the most letters in a name.
const MOST_POINTS: usize = 100;
const LONGEST_NAME: usize = 100;

/// A line to cross, or a zone to be in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Rule {
    /// Whether it is a line or a zone.
    pub form: Form,
    /// What its events and counts are called.
    pub name: String,
    /// A line's two ends or a zone's corners, in fractions of the frame's width and height from its top left.
    pub points: Vec<[f64; 2]>,
    /// The one source that it is for. By default it is for all.
    #[serde(default)]
    pub source: Option<String>,
    /// The names of the classes that it counts. With none it counts all.
    #[serde(default)]
    pub classes: Vec<String>,
    /// The point of a box that must cross or enter.
    #[serde(default)]
    pub anchor: Anchor,
}

/// The two kinds of rule.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Form {
    /// To cross it towards its right side, as seen from its first point, is to go *in*. So a line that
    /// is drawn from left to right counts downwards as in.
    Line,
    /// A polygon.
    Zone,
}

/// The point that stands for an object.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Anchor {
    /// The middle of its box's bottom edge, which is where it stands.
    #[default]
    Bottom,
    /// The centre of its box, for a camera that looks straight down.
    Centre,
}

impl Anchor {
    /// That point of a box.
    pub(crate) fn of(self, found: &Detection) -> [f32; 2] {
        let y = if self == Self::Bottom { found.bottom } else { (found.top + found.bottom) / 2.0 };
        [(found.left + found.right) / 2.0, y]
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Line { "line" } else { "zone" })
    }
}

impl Rule {
    /// A line for every source and class.
    pub fn line(name: &str, from: [f64; 2], to: [f64; 2]) -> Self {
        Self { form: Form::Line, ..Self::zone(name, &[from, to]) }
    }

    /// A zone for every source and class.
    pub fn zone(name: &str, corners: &[[f64; 2]]) -> Self {
        let (form, anchor) = (Form::Zone, Anchor::Bottom);
        Self {
            form,
            name: name.into(),
            points: corners.into(),
            source: None,
            classes: vec![],
            anchor,
        }
    }

    /// Its points in the pixels of a frame.
    pub(crate) fn in_pixels(&self, (width, height): (u32, u32)) -> Vec<Point> {
        self.points.iter().map(|[x, y]| [x * f64::from(width), y * f64::from(height)]).collect()
    }

    /// The key that is wrong, and why, if one is.
    pub(super) fn fault(&self) -> Option<(&'static str, String)> {
        let Self { form, name, points, .. } = self;
        let is_name = !name.trim().is_empty() && name.chars().count() <= LONGEST_NAME;
        let problem = match form {
            _ if !is_name || name.contains(char::is_control) => {
                return Some(("name", format!("a name is one line of 1 to {LONGEST_NAME} letters")));
            }
            _ if !points.as_flattened().iter().all(|at| (0.0..=1.0).contains(at)) => {
                "points are fractions of the picture's width and height, from 0 to 1, and not pixels".into()
            }
            Form::Line if points.len() != 2 || points[0] == points[1] => "a line needs exactly two different points".into(),
            Form::Zone if !(3..=MOST_POINTS).contains(&points.len()) => {
                format!("a zone needs 3 to {MOST_POINTS} points")
            }
            Form::Zone if geometry::crosses_itself(points) => {
                "the zone's sides cross each other; list its corners in order around it".into()
            }
            Form::Zone if geometry::area(points) < 1e-6 => "the zone has no area".into(),
            _ => return None,
        };
        Some(("points", problem))
    }
}
