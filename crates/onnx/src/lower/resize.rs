//! Resize, whose cubic mode the runtime takes for linear.

use super::{Fault, Rewrite, refusals::USE_A_GPU};
use crate::{Result, schema::attribute, wire};

const FRACTION: Fault = Fault {
    what: "has align_corners and a scale that gives no whole size, on which runtimes disagree",
    help: "export it with the output's size in place of a scale",
};
const OTHER_AXES: Fault =
    Fault { what: "is cubic, and resizes more than the last two axes", help: USE_A_GPU };

pub(super) fn write(rewrite: &mut Rewrite) -> Result<()> {
    let node = rewrite.node;
    let mapping = node.text("coordinate_transformation_mode").unwrap_or(b"half_pixel");
    // Beside sizes, opsets 11 and 12 have scales that are empty.
    let has_sizes = !node.input(3).is_empty();
    if mapping == b"align_corners" && !has_sizes && !node.input(2).is_empty() {
        rewrite.check_input(0, FRACTION, |it| {
            target(it, false);
            it.line("$bad = Less $new $exact");
        });
    }
    if node.text("mode") != Some(b"cubic") {
        rewrite.keep();
        return Ok(());
    }
    let positions: &[&str] = match mapping {
        b"half_pixel" => HALF_PIXEL,
        b"pytorch_half_pixel" => PYTORCH_HALF_PIXEL,
        b"asymmetric" => &["@at = Div @steps @scale"],
        b"align_corners" => ALIGN_CORNERS,
        _ => return Err(rewrite.refusal("with this coordinate_transformation_mode", USE_A_GPU)),
    };
    if node.integer("antialias") == Some(1)
        || node.attribute("axes").is_some()
        || node.text("keep_aspect_ratio_policy").is_some_and(|policy| policy != b"stretch")
    {
        let what = "that is cubic, with antialias, axes or keep_aspect_ratio_policy,";
        return Err(rewrite.refusal(what, USE_A_GPU));
    }
    rewrite.check_input(0, OTHER_AXES, |it| {
        target(it, has_sizes);
        it.lines(&["$same = Equal $new $old", "$changed = Not $same"]);
        it.line("$bad = Slice $changed starts=0, ends=-2,");
    });

    target(rewrite, has_sizes);
    let a = node
        .attribute("cubic_coeff_a")
        .and_then(|it| wire::last(it, attribute::FLOAT).try_into().ok());
    rewrite.add(
        crate::Node::new("Constant", &[], &["$a"])
            .attribute("value_float", a.map_or(-0.75, f32::from_le_bytes))
            .encode(),
    );
    for number in ["-1", "0", "0.5", "1", "2", "3", "4", "5", "8"] {
        let float: f32 = number.parse().expect("it is a number");
        rewrite.line(&format!("${number} = Constant value_float={float:?}"));
    }
    rewrite.lines(&["$taps = Range $-1 $3 $1", "$offsets = Unsqueeze $taps axes=1,"]);
    let edges =
        if node.integer("exclude_outside") == Some(1) { WITHOUT_OUTSIDE } else { WITH_OUTSIDE };
    for (prefix, axis) in [("$x_", -1), ("$y_", -2)] {
        rewrite.line(&format!("{prefix}axis = Constant value_int={axis}"));
        for line in [STEPS, positions, WEIGHTS, edges].concat() {
            rewrite.line(&line.replace('@', prefix));
        }
    }
    rewrite.lines(SUMS);
    Ok(())
}

/// Writes the `$old` and the `$new` shape, and the `$scales` between them, as floats.
fn target(rewrite: &mut Rewrite, has_sizes: bool) {
    rewrite.lines(&["$shape = Shape #0", "$old = Cast $shape to=f32"]);
    rewrite.lines(if has_sizes {
        &["$new = Cast #3 to=f32", "$scales = Div $new $old"]
    } else {
        &["$scales = Identity #2", "$exact = Mul $old $scales", "$new = Floor $exact"]
    });
}

/// Counts the output's places along one axis. In these lines, `@` starts a name of that axis.
const STEPS: &[&str] = &[
    "@old = Gather $old @axis",
    "@new = Gather $new @axis",
    "@scale = Gather $scales @axis",
    "@last = Sub @old $1",
    "@steps = Range $0 @new $1",
];

// Each of these gives `@at`, the position of every step in the input.
const HALF_PIXEL: &[&str] =
    &["@centres = Add @steps $0.5", "@scaled = Div @centres @scale", "@at = Sub @scaled $0.5"];
const PYTORCH_HALF_PIXEL: &[&str] = &[
    "@centres = Add @steps $0.5",
    "@scaled = Div @centres @scale",
    "@shifted = Sub @scaled $0.5",
    "@has_many = Greater @new $1",
    "@at = Where @has_many @shifted $0",
];
const ALIGN_CORNERS: &[&str] = &[
    "@gaps = Sub @new $1",
    "@divisor = Max @gaps $1",
    "@stretched = Mul @steps @last",
    "@at = Div @stretched @divisor",
];

/// The four neighbours of each position, and their weights at the distance `d`. Those are
/// `((a + 2) d - (a + 3)) d² + 1` up to 1, and `a (((d - 5) d + 8) d - 4)` beyond.
const WEIGHTS: &[&str] = &[
    "@floor = Floor @at",
    "@places = Add @floor $offsets",
    "@inside = Clip @places $0 @last",
    "@indices = Cast @inside to=i64",
    "@signed = Sub @places @at",
    "@d = Abs @signed",
    "@a2 = Add $a $2",
    "@a3 = Add $a $3",
    "@n1 = Mul @a2 @d",
    "@n2 = Sub @n1 @a3",
    "@n3 = Mul @n2 @d",
    "@n4 = Mul @n3 @d",
    "@near = Add @n4 $1",
    "@f1 = Sub @d $5",
    "@f2 = Mul @f1 @d",
    "@f3 = Add @f2 $8",
    "@f4 = Mul @f3 @d",
    "@f5 = Sub @f4 $4",
    "@far = Mul @f5 $a",
    "@is_far = Greater @d $1",
    "@all = Where @is_far @far @near",
];

const WITH_OUTSIDE: &[&str] = &["@weights = Identity @all"];
const WITHOUT_OUTSIDE: &[&str] = &[
    "@is_inside = Equal @inside @places",
    "@kept = Where @is_inside @all $0",
    "@total = ReduceSum @kept axes=0,",
    "@weights = Div @kept @total",
];

/// Sums the weighted neighbours across, and then down.
const SUMS: &[&str] = &[
    "$beside = Gather #0 $x_indices axis=-1",
    "$x_terms = Mul $beside $x_weights",
    "$rows = ReduceSum $x_terms axes=-2, keepdims=0",
    "$above = Gather $rows $y_indices axis=-2",
    "$y_factors = Unsqueeze $y_weights axes=2,",
    "$y_terms = Mul $above $y_factors",
    "#y = ReduceSum $y_terms axes=-3, keepdims=0",
];
