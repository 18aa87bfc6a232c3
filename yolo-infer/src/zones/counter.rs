//! Following the objects of one source past one line or zone.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Form, Rule,
    geometry::{self, Point},
};
use crate::{Detection, track::Tracker};

/// An object is clear of a line or a zone's side by this share of its box's longer side, since a box
/// wavers in proportion to its size.
const MARGIN: f64 = 0.1;
/// That margin is within these shares of the frame's shorter side. A large object near the frame's edge
/// could not get further.
const MARGIN_IN_FRAME: [f64; 2] = [0.005, 0.04];

/// What an object has done.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum What {
    /// It crossed a line towards that line's right side.
    In,
    /// It crossed a line the other way.
    Out,
    /// It came into a zone, or was first seen there.
    Enter,
    /// It left a zone, or was lost in it.
    Exit,
}

/// One crossing, entry or exit.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Passage {
    /// Which of those it is.
    pub what: What,
    /// The object's id.
    pub object: u64,
    /// The class that the object has had most often. An exit has that of its entry.
    pub class: usize,
    /// The left, top, right and bottom edges of its last box.
    pub edges: [f32; 4],
    /// For an exit, the seconds from its entry until it was last seen inside.
    pub dwell: Option<f64>,
}

/// Applies one rule to one source. The [module's page](super) has an example.
///
/// An object has crossed a line once it is a margin beyond it, and has left a zone once it is a margin
/// outside. So a box that jitters on either counts once.
#[derive(Debug, Clone)]
pub struct Counter {
    rule: Rule,
    /// The classes that count, or `None` if all do.
    classes: Option<Vec<usize>>,
    objects: BTreeMap<u64, Object>,
}

#[derive(Debug, Clone, Default)]
struct Object {
    /// In how many frames it has had each class.
    votes: BTreeMap<usize, u64>,
    edges: [f32; 4],
    crossing: Option<Crossing>,
    stay: Option<Stay>,
}

/// An object's state towards a line.
#[derive(Debug, Clone, Copy)]
struct Crossing {
    /// Where it last was, in fractions of the frame, whose size may change.
    place: Point,
    /// The side that it counts as being on.
    is_in: bool,
    /// Whether it last changed sides between the line's ends, and not beyond them.
    went_through: bool,
}

/// An object's time in a zone.
#[derive(Debug, Clone, Copy)]
struct Stay {
    class: usize,
    since: f64,
    until: f64,
}

impl Counter {
    /// A counter that has seen nothing. `names` are the model's classes.
    ///
    /// # Panics
    /// If the rule is a line and does not have two points.
    pub fn new(rule: Rule, names: &[String]) -> Self {
        assert!(rule.form == Form::Zone || rule.points.len() == 2, "a line has two points");
        let named = (0..names.len()).filter(|class| rule.classes.contains(&names[*class]));
        let classes = (!rule.classes.is_empty()).then(|| named.collect());
        Self { rule, classes, objects: BTreeMap::new() }
    }

    /// Its line or zone.
    pub fn rule(&self) -> &Rule {
        &self.rule
    }

    /// How many objects are in its zone.
    pub fn inside(&self) -> usize {
        self.objects.values().filter(|object| object.stay.is_some()).count()
    }

    /// Takes the next frame's detections as `tracker` has left them, and gives what has happened.
    pub fn update(
        &mut self,
        seconds: f64,
        size: (u32, u32),
        detections: &[Detection],
        tracker: &Tracker,
    ) -> Vec<Passage> {
        let points = self.rule.in_pixels(size);
        let sides = [size.0, size.1].map(f64::from);
        let [least, most] = MARGIN_IN_FRAME.map(|share| share * sides[0].min(sides[1]));
        let mut passages = Vec::new();
        for (id, found) in detections.iter().filter_map(|found| Some((found.id?, found))) {
            let object = self.objects.entry(id).or_default();
            *object.votes.entry(found.class).or_default() += 1;
            object.edges = found.edges();
            let (class, _) =
                object.votes.iter().max_by_key(|(_, votes)| **votes).expect("it has one");
            let class =
                Some(*class).filter(|it| self.classes.as_ref().is_none_or(|all| all.contains(it)));

            let [left, top, right, bottom] = found.edges().map(f64::from);
            let margin = (MARGIN * (right - left).max(bottom - top)).clamp(least, most);
            let place = self.rule.anchor.of(found).map(f64::from);
            passages.extend(match self.rule.form {
                Form::Line => {
                    let what = object.pass_line([points[0], points[1]], place, margin, sides);
                    what.zip(class).map(|(what, class)| object.passage(what, id, class))
                }
                Form::Zone => match (geometry::distance(&points, place), &mut object.stay, class) {
                    (..=1e-6, Some(stay), _) => {
                        stay.until = seconds;
                        None
                    }
                    (..=1e-6, None, Some(class)) => {
                        object.stay = Some(Stay { class, since: seconds, until: seconds });
                        Some(object.passage(What::Enter, id, class))
                    }
                    (distance, ..) if distance > margin => object.leave(id),
                    _ => None,
                },
            });
        }
        let remembered = std::collections::BTreeSet::from_iter(tracker.ids());
        let lost = self.objects.extract_if(.., |id, _| !remembered.contains(id));
        passages.extend(lost.filter_map(|(id, mut object)| object.leave(id)));
        passages
    }

    /// Ends the source, and gives the exit of each object that is still in the zone.
    pub fn finish(self) -> Vec<Passage> {
        self.objects.into_iter().filter_map(|(id, mut object)| object.leave(id)).collect()
    }
}

impl Object {
    /// Moves it to `place` in a frame with these `sides`, and tells whether it has now crossed.
    fn pass_line(
        &mut self,
        line: [Point; 2],
        place: Point,
        margin: f64,
        sides: Point,
    ) -> Option<What> {
        let distance = geometry::side(line, place);
        let (is_in, fractions) = (distance > 0.0, [0, 1].map(|axis| place[axis] / sides[axis]));
        let state =
            self.crossing.get_or_insert(Crossing { place: fractions, is_in, went_through: false });
        let before = [0, 1].map(|axis| state.place[axis] * sides[axis]);
        state.place = fractions;
        if (geometry::side(line, before) > 0.0) != is_in {
            state.went_through = geometry::passes_through([before, place], line);
        }
        // Beyond a line that is near the frame's edge, half the room there must do.
        let away =
            [line[0][1] - line[1][1], line[1][0] - line[0][0]].map(|it| it * distance.signum());
        let [across, down] = [0, 1].map(|axis| {
            let to_edge = if away[axis] > 0.0 { sides[axis] - place[axis] } else { place[axis] };
            to_edge * away[0].hypot(away[1]) / away[axis].abs()
        });
        (is_in != state.is_in && distance.abs() > margin.min(across.min(down))).then_some(())?;
        state.is_in = is_in;
        state.went_through.then_some(if is_in { What::In } else { What::Out })
    }

    fn leave(&mut self, id: u64) -> Option<Passage> {
        let Stay { class, since, until } = self.stay.take()?;
        Some(Passage {
            dwell: Some((until - since).max(0.0)),
            ..self.passage(What::Exit, id, class)
        })
    }

    fn passage(&self, what: What, object: u64, class: usize) -> Passage {
        Passage { what, object, class, edges: self.edges, dwell: None }
    }
}
