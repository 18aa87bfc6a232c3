//! Rewriting a model for another size of picture.

use rand::{Rng, SeedableRng, rngs::SmallRng};

use super::{draw, finish, run};
use crate::Model;

const POOL: &str = "kernel_shape=[3,3] strides=[2,2] pads=[1,1,1,1]";

fn model(shape: &[u64], lines: &[impl AsRef<str>]) -> Model {
    finish(draw(shape, &Vec::from_iter(lines.iter().map(AsRef::as_ref))))
}

/// A literal with a number for each stride, row and column of maps with these strides.
fn cells(size: [u64; 2], strides: &[u64], value: impl Fn([f32; 3]) -> Vec<f32>) -> String {
    let mut all = Vec::new();
    for &stride in strides {
        for (row, column) in
            (0..size[0] / stride).flat_map(|y| (0..size[1] / stride).map(move |x| (y, x)))
        {
            all.extend(value([stride, row, column].map(|n| n as f32)));
        }
    }
    format!("{all:?}").replace(' ', "")
}

/// Small networks with the shapes and constants that an exporter would write for a size.
fn exports(size @ [height, width]: [u64; 2]) -> Vec<Vec<String>> {
    let [down, across] = size.map(|side| side / 4);
    let (coarse, all) = (down * across, 5 * down * across);
    let grid = cells(size, &[4], |[_, y, x]| vec![x - 0.5, y - 0.5]);
    let pixels = cells(size, &[4], |[stride, y, x]| vec![x * stride, y * stride]);
    let anchors = cells(size, &[4], |_| vec![10.0, 13.0]);
    let centres = cells(size, &[2, 4], |[_, y, x]| vec![x + 0.5, y + 0.5]);
    let strides = cells(size, &[2, 4], |[stride, ..]| vec![stride]);
    let yolov5 = |constant: &str, operator: &str| {
        format!(
            "c = Reshape b [1,1,2,{down},{across}]; d = Transpose c perm=[0,1,3,4,2]; \
             g = Reshape {constant} [1,1,{down},{across},2]; e = {operator} d g; f = Mul e 4.0; \
             y = Reshape f [1,{coarse},2]"
        )
    };
    let yolov8 = format!(
        "c = Reshape a [1,2,-1]; d = Reshape b [0,0,{coarse}]; e = Concat c d axis=-1; \
         g = Reshape {centres} [1,{all},2]; h = Transpose g perm=[0,2,1]; i = Sub h e; j = Div i 2.0"
    );
    let heads = [
        yolov5(&grid, "Add"),
        yolov5(&pixels, "Add"),
        yolov5(&anchors, "Mul"),
        format!("{yolov8}; y = Mul j {strides}"),
        format!(
            "{yolov8}; k = ReduceMax j axes=[1] keepdims=0; l m = TopK k [3]; n = Unsqueeze m [1]; \
             o = Tile n [1,2,1]; y = GatherElements j o axis=2"
        ),
        format!(
            "c = Reshape b [1,1,2,{coarse}]; q k = Split c [1,1] axis=2; t = Transpose q perm=[0,1,3,2]; \
             r = MatMul t k; s = Softmax r axis=3; v = MatMul c s; y = Reshape v [1,2,{down},{across}]"
        ),
        format!("c = Resize b _ _ [1,2,{height},{width}] mode=nearest; y = Add c x"),
        "c = Resize b _ [1.0,1.0,2.0,2.0] mode=nearest; y = Concat c a axis=1".into(),
        "c = Slice x [1] [9999999999] [2] [2]; d = Slice c [0] [9999999999] [3] [2]; y = Add d a"
            .into(),
        format!(
            "c = MaxPool a kernel_shape=[2,2] strides=[1,1]; d = MaxPool c {POOL}; y = Add d b"
        ),
        "c = GlobalAveragePool b; y = Mul b c".into(),
    ];
    let lines = |head| format!("a = MaxPool x {POOL}; b = MaxPool a {POOL}; {head}");
    heads.iter().map(|head| lines(head).split("; ").map(String::from).collect()).collect()
}

#[test]
fn a_resized_model_gives_what_an_export_at_that_size_gives() {
    let mut random = SmallRng::seed_from_u64(1);
    for round in 0..12 {
        let old = if round == 0 { [8, 8] } else { [(); 2].map(|()| 4 * random.random_range(2..7)) };
        let new = [(); 2].map(|()| 4 * random.random_range(1..7));
        let shape = [1, 2, new[0] as usize, new[1] as usize];
        for (from, to) in exports(old).iter().zip(exports(new)) {
            let resized =
                model(&[round % 2, 2, old[0], old[1]], from).with_size(shape[3], shape[2]);
            let resized = resized.unwrap_or_else(|why| panic!("{from:?}: {why}"));
            assert_eq!(resized.inputs()[0].shape, shape.map(Some));
            let exported = model(&[1, 2, new[0], new[1]], &to);
            assert_eq!(run(&resized, &shape), run(&exported, &shape), "{old:?} {new:?} {from:?}");
        }
    }
}

#[test]
fn a_model_that_does_not_show_what_it_becomes_is_refused() {
    let grid = "g = Reshape [0.0,1.0,0.0,1.0] [2,2]; b = Add a g";
    for (lines, obstacle) in [
        // These constants are no grids: one is off in a cell, and one is in fractions.
        ("g = Reshape [0.0,1.0,0.0,1.01] [2,2]; y = Add a g".to_owned(), "the Add"),
        ("y = Add a [0.25,0.75]".into(), "the Add"),
        // These numbers may stand for the size.
        (format!("{grid}; y = Div b 4.0"), "the Div"),
        (format!("{grid}; y = Mul b 0.25"), "the Mul"),
        (format!("{grid}; c = Transpose b perm=[0,1,3,2]; y = Min c 4.0"), "the Min"),
        (format!("{grid}; y = Clip b 0.0 4.0"), "the Clip"),
        ("b = Reshape a [1,8]; c d = TopK b [1]; y = Div d 4".into(), "the Div"),
        (
            "b = Reshape a [1,2,4]; c d = TopK b [1]; y = Gather [1.0,2.0,3.0,4.0] d".into(),
            "the Gather",
        ),
        ("b = Transpose a perm=[0,1,3,2]; c = MatMul a b; y = Div c 2.0".into(), "the MatMul"),
        ("y = ReduceSum a [2,3]".into(), "the ReduceSum"),
        ("y = Reshape x [1,2,4,2,2]".into(), "the Reshape"),
        ("b = Transpose a perm=[0,2,3,1]; y = Reshape b [2,2,2]".into(), "the Reshape"),
        ("y = Slice a [0] [2] [2]".into(), "the Slice"),
        ("y = Gather a [1] axis=3".into(), "the Gather"),
        ("y z = Split a axis=2".into(), "the Split"),
        ("b = Transpose a perm=[0,1,3,2]; y = Add a b".into(), "the Add"),
        ("w = Reshape [1.0,2.0] [2,1]; y = MatMul a w".into(), "the MatMul"),
        ("y = Resize a _ [1.0,1.0,2.1,2.1]".into(), "the Resize"),
        (format!("y = MaxPool a {POOL}"), "the MaxPool"),
        ("y = other.Relu a".into(), "the Relu"),
        ("y = Identity [1.0]".into(), "an output"),
    ] {
        let lines = format!("a = MaxPool x {POOL}; {lines}");
        let why = model(&[1, 2, 4, 4], &Vec::from_iter(lines.split("; "))).with_size(8, 8);
        let why = why.expect_err(&lines).to_string();
        assert!(why.contains(&format!("with {obstacle}")), "{lines}: {why}");
    }
}

#[test]
fn a_size_that_the_model_cannot_have_is_refused() {
    let pool = format!("a = MaxPool x {POOL}");
    let best = [&pool, "b = Reshape a [1,-1]", "y z = TopK b [8]"];
    for (shape, side, obstacle) in [
        ([1, 2, 4, 4], 7, "no multiple of 2"),
        ([1, 2, 5, 5], 8, "no multiple of 2"),
        ([1, 2, 4, 4], 2, "only 2 candidates for the 8"),
        ([1, 2, 4, 4], 0, "0 or too large"),
        ([1, 2, 4, 4], usize::MAX, "0 or too large"),
        ([1, 2, 0, 4], 8, "a fixed size"),
    ] {
        let why = model(&shape, &best).with_size(side, side).unwrap_err().to_string();
        assert!(why.contains(obstacle), "{why}");
    }
}

#[test]
fn a_damaged_model_is_resized_or_refused_without_a_panic() {
    let mut random = SmallRng::seed_from_u64(2);
    for lines in exports([8, 8]) {
        let whole = model(&[1, 2, 8, 8], &lines);
        for _ in 0..100 {
            let mut bytes = whole.as_bytes().to_vec();
            let at = random.random_range(..bytes.len());
            bytes[at] = [0, 1, 2, 3, 127, random.random()][random.random_range(..6_usize)];
            let Ok(damaged) = Model::from_bytes(bytes) else { continue };
            if let Ok(resized) = damaged.with_size(16, 12) {
                assert!(resized.inputs()[0].shape.iter().all(|&side| side != Some(0)));
            }
            drop((damaged.with_batch(2), damaged.for_old_parsers()));
        }
    }
}
