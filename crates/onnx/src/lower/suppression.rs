//! NonMaxSuppression in plain operators. The runtime's own mixes images and classes, takes the boxes
//! out of order, and measures their overlap wrongly.
//!
//! The candidates are listed by image, then by class, then by box. A loop picks the best of the first
//! image and class that is left, and strikes out those of the same that it suppresses.

use super::Rewrite;
use crate::{
    Node,
    build::declaration,
    schema::{self, attribute, attribute_kind},
    types::{BOOL, I64},
    wire::Writer,
};

const CONSTANTS: &[&str] = &[
    "$0 = Constant value_int=0",
    "$1 = Constant value_int=1",
    "$2 = Constant value_int=2",
    "$zero = Constant value_float=0.0",
    "$half = Constant value_float=0.5",
    "$lowest = Constant value_float=-inf",
    "$flat = Constant value_ints=-1,",
    "$rows = Constant value_ints=-1,4",
    "$first = Constant value_ints=0,1",
    "$second = Constant value_ints=2,3",
];

/// Lists the candidates, each with its score, its image and class as one group, and its four numbers.
const CANDIDATES: &[&str] = &[
    "$floor = Reshape $threshold $flat",
    "$passes = Greater $scores $floor",
    "$places = NonZero $passes",
    "$image = Gather $places $0",
    "$class = Gather $places $1",
    "$box = Gather $places $2",
    "$shape = Shape $scores",
    "$classes = Gather $shape $1",
    "$count = Gather $shape $2",
    "$image_groups = Mul $image $classes",
    "$group = Add $image_groups $class",
    "$group_scores = Mul $group $count",
    "$score_at = Add $group_scores $box",
    "$all_scores = Reshape $scores $flat",
    "$score = Gather $all_scores $score_at",
    "$image_boxes = Mul $image $count",
    "$box_at = Add $image_boxes $box",
    "$all_boxes = Reshape $boxes $rows",
    "$numbers = Gather $all_boxes $box_at",
    "$a = Gather $numbers $first axis=1",
    "$b = Gather $numbers $second axis=1",
];

const FROM_CORNERS: &[&str] = &["$low = Min $a $b", "$high = Max $a $b"];
const FROM_CENTRES: &[&str] =
    &["$reach = Mul $b $half", "$low = Sub $a $reach", "$high = Add $a $reach"];

const BEFORE_LOOP: &[&str] = &[
    "$sides = Sub $high $low",
    "$height = Gather $sides $0 axis=1",
    "$width = Gather $sides $1 axis=1",
    "$area = Mul $height $width",
    "$total = Size $score",
    "$all = Range $0 $total $1",
    "$none = Range $0 $0 $1",
    "$wanted = Reshape $most $flat",
    "$quota = Gather $wanted $0",
    "$least = Min $total $quota",
    "$has_work = Greater $least $0",
];

/// From the candidates that are `left` and those that are `picked`, to the next of each.
const BODY: &[&str] = &[
    "$groups = Gather $group $left",
    "$current = Gather $groups $0",
    "$is_rival = Equal $groups $current",
    "$left_scores = Gather $score $left",
    "$rival_scores = Where $is_rival $left_scores $lowest",
    "$top = ReduceMax $rival_scores keepdims=0",
    "$is_top = Equal $rival_scores $top",
    "$tops = Where $is_top $left $total",
    "$best = ReduceMin $tops keepdims=1",
    "$more = Concat $picked $best axis=0",
    "$picked_groups = Gather $group $more",
    "$is_ours = Equal $picked_groups $current",
    "$ours = Where $is_ours $1 $0",
    "$taken = ReduceSum $ours keepdims=0",
    "$has_room = Less $taken $quota",
    "$best_low = Gather $low $best",
    "$best_high = Gather $high $best",
    "$best_area = Gather $area $best",
    "$left_low = Gather $low $left",
    "$left_high = Gather $high $left",
    "$left_area = Gather $area $left",
    "$from = Max $left_low $best_low",
    "$to = Min $left_high $best_high",
    "$span = Sub $to $from",
    "$common = Relu $span",
    "$down = Gather $common $0 axis=1",
    "$across = Gather $common $1 axis=1",
    "$shared = Mul $down $across",
    "$both = Add $left_area $best_area",
    "$either = Sub $both $shared",
    "$overlap = Div $shared $either",
    "$limit = Reshape $iou $flat",
    "$is_close = Greater $overlap $limit",
    "$is_best = Equal $left $best",
    "$is_full = Not $has_room",
    "$is_beaten = Or $is_close $is_best",
    "$may_go = Or $is_beaten $is_full",
    "$goes = And $is_rival $may_go",
    "$stays = Not $goes",
    "$stay_places = NonZero $stays",
    "$stay_at = Gather $stay_places $0",
    "$fewer = Gather $left $stay_at",
    "$remaining = Size $fewer",
    "$goes_on = Greater $remaining $0",
];

const AFTER_LOOP: &[&str] =
    &["$columns = Gather $places $chosen axis=1", "#y = Transpose $columns perm=1,0"];

/// Writes the nodes that take the place of a NonMaxSuppression.
pub(super) fn write(rewrite: &mut Rewrite) {
    let original = rewrite.node;
    rewrite.lines(CONSTANTS);
    rewrite.lines(&["$boxes = Identity #0", "$scores = Identity #1"]);
    for (index, name, default) in
        [(2, "$most", "$0"), (3, "$iou", "$zero"), (4, "$threshold", "$lowest")]
    {
        let input = if original.input(index).is_empty() { default } else { &format!("#{index}") };
        rewrite.line(&format!("{name} = Identity {input}"));
    }
    let edges =
        if original.integer("center_point_box") == Some(1) { FROM_CENTRES } else { FROM_CORNERS };
    rewrite.lines(&[CANDIDATES, edges, BEFORE_LOOP].concat());

    let parse = |line: &&str| Node::parse(line).expect("the line is well formed").encode();
    let declare = |(name, data_type)| declaration(name, data_type, None);
    let body = Writer::default()
        .each(schema::graph::NODE, BODY.iter().map(parse))
        .each(
            schema::graph::INPUT,
            [("$turn", I64), ("$went_on", BOOL), ("$left", I64), ("$picked", I64)].map(declare),
        )
        .each(
            schema::graph::OUTPUT,
            [("$goes_on", BOOL), ("$fewer", I64), ("$more", I64)].map(declare),
        );
    let body = Writer::default().bytes(attribute::NAME, "body").bytes(attribute::GRAPH, body);
    let repeat = parse(&"$unpicked $chosen = Loop $total $has_work $all $none");
    rewrite.add(
        repeat.bytes(schema::node::ATTRIBUTE, body.number(attribute::KIND, attribute_kind::GRAPH)),
    );
    rewrite.lines(AFTER_LOOP);
}
