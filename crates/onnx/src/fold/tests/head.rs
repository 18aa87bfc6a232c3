//! Cutting off YOLOv5's head.

use super::{draw, finish, run};
use crate::{Model, schema::graph, sketch::floats};

/// One head with one anchor and one class, on a map of 1 x 2 cells.
const HEAD: &str = "c = Conv x w b kernel_shape=[1,1]; r = Reshape c [1,1,6,1,2]; \
    t = Transpose r perm=[0,1,3,4,2]; s = Sigmoid t; xy wh p = Split s [2,2,2] axis=4; \
    d = Mul xy 2.0; e = Add d grid; f = Mul e 8.0; g = Mul wh 2.0; h = Pow g 2.0; \
    i = Mul h [10.0,13.0]; j = Concat f i p axis=4; k = Reshape j [1,2,6]; y = Concat k axis=1";

fn model(lines: &str) -> Model {
    let constants = [
        floats("w", &[6, 1, 1, 1], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]),
        floats("b", &[6], &[0.5; 6]),
        floats("grid", &[1, 2, 2], &[-0.5, -0.5, 0.5, -0.5]),
        floats("whole", &[1, 2, 2], &[0.0, 0.0, 1.0, 0.0]),
    ];
    let sketch = draw(&[1, 1, 1, 2], &Vec::from_iter(lines.split("; ")));
    finish(constants.iter().fold(sketch, |sketch, it| sketch.field(graph::INITIALIZER, it)))
}

#[test]
fn the_maps_come_with_their_channels_last_and_padded() {
    let (cut, heads) = model(HEAD).without_head().unwrap();
    let [head] = &heads[..] else { panic!("{heads:?}") };
    assert_eq!((head.stride, &head.anchors[..], head.numbers), (8.0, &[[10.0, 13.0]][..], 6));
    assert_eq!(cut.outputs()[0].name, head.output);
    assert_eq!(cut.outputs()[0].shape, [1, 1, 2, 8].map(Some));
    let cells =
        [[0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.0, 0.0], [1.5, 2.5, 3.5, 4.5, 5.5, 6.5, 0.0, 0.0]];
    assert_eq!(run(&cut, &[1, 1, 1, 2]), (vec![1, 1, 2, 8], cells.concat()));
}

#[test]
fn a_head_that_differs_in_any_way_stays() {
    for (usual, other) in [
        ("Sigmoid t", "Tanh t"),
        ("Add d grid", "Add d whole"),
        ("Add d grid", "Sub d grid"),
        ("Mul xy 2.0", "Mul xy 1.5"),
        ("Mul wh 2.0", "Mul xy 2.0"),
        ("Pow g 2.0", "Pow g 3.0"),
        ("Mul e 8.0", "Mul e [8.0,4.0]"),
        ("Mul h [10.0,13.0]", "Mul h grid"),
        ("Concat f i p", "Concat i f p"),
        ("Concat f i p", "Concat f i wh"),
        ("xy wh p =", "wh xy p ="),
        ("[1,1,6,1,2]", "[1,1,6,2,1]"),
        ("perm=[0,1,3,4,2]", "perm=[0,3,1,4,2]"),
        ("Reshape j [1,2,6]", "Reshape j [1,1,12]"),
        ("Concat k axis=1", "Concat k k axis=2"),
        ("y = Concat k axis=1", "z = Concat k axis=1; y = Div z 640.0"),
    ] {
        assert!(
            HEAD.contains(usual) && model(&HEAD.replace(usual, other)).without_head().is_none(),
            "{other}"
        );
    }
}
