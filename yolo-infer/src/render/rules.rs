//! Drawing lines and zones.

use super::{Canvas, Colour, canvas::line};
use crate::zones::{Form, Rule};

pub(crate) const YELLOW: Colour = [255, 212, 0];

/// Draws a zone's sides, or a line with an arrow that points in.
pub fn draw_rule(canvas: &mut impl Canvas, rule: &Rule, thickness: u32) {
    let points =
        Vec::from_iter(rule.in_pixels(canvas.size()).iter().map(|it| it.map(|at| at as f32)));
    for (from, to) in points.iter().zip(points.iter().cycle().skip(1)) {
        line(canvas, *from, *to, thickness, YELLOW);
    }
    if let (Form::Line, &[from, to]) = (rule.form, &points[..]) {
        let (sine, cosine) = (to[1] - from[1]).atan2(to[0] - from[0]).sin_cos();
        let near = |steps: [f32; 2]| {
            let [along, inwards] = steps.map(|count| count * thickness as f32);
            let [x, y] = [0, 1].map(|axis| (from[axis] + to[axis]) / 2.0);
            [x + along * cosine - inwards * sine, y + along * sine + inwards * cosine]
        };
        for start in [[0.0, 0.0], [-2.5, 6.0], [2.5, 6.0]] {
            line(canvas, near(start), near([0.0, 9.0]), thickness, YELLOW);
        }
    }
}
