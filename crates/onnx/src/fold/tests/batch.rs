//! Widening a batch of one.

use super::{draw, finish, run};

const ONE: [u64; 4] = [1, 2, 2, 3];

#[test]
fn each_entry_gives_what_it_gives_alone() {
    for lines in [
        &["y = Relu x"][..],
        &["a = Reshape x [1,4,-1]", "b = Transpose a perm=[0,2,1]", "y = Reshape b [-1,12]"],
        &["a = Reshape x [0,12]", "b = Mul a 0.01", "y = Softmax b axis=1"],
        &["a b = Split x [1,2] axis=-1", "c = Mul b [2.0,3.0]", "y = Concat c a a axis=3"],
        &["a = Slice x [0] [1] [1]", "y = Add a x"],
        &["y = Resize x _ [1.0,1.0,2.0,2.0] mode=nearest"],
        &["a = Transpose x perm=[0,1,3,2]", "y = MatMul a x"],
        &["a = ReduceMax x axes=[-1] keepdims=0", "b = Unsqueeze a [1]", "y = Tile b [1,2,1,1]"],
        &["a = Gather x [1] axis=1", "b = Squeeze a [1]", "y = Flatten b"],
        &["a = Flatten x", "b c = TopK a [2]", "y = GatherElements a c axis=1"],
        &[
            "a = Reshape x [1,12,1]",
            "b = Flatten a axis=2",
            "c = Flatten x",
            "d e = TopK c [5]",
            "y = Gather b e axis=0",
        ],
        &[
            "s = Shape x",
            "t = Slice s [0] [2]",
            "u = Concat t [4,6] axis=0",
            "y = Resize x _ _ u mode=nearest",
        ],
    ] {
        let model = finish(draw(&ONE, lines));
        let wide = model.with_batch(3).unwrap_or_else(|why| panic!("{lines:?}: {why}"));
        assert_eq!(wide.inputs()[0].shape, [3, 2, 2, 3].map(Some));
        let (shape, values) = run(&wide, &[3, 2, 2, 3]);
        assert_eq!((shape[0], &shape[1..]), (3, &run(&model, &[1, 2, 2, 3]).0[1..]));
        for (entry, values) in values.chunks(values.len() / 3).enumerate() {
            // The input counts up, so each entry is the first plus a number.
            let shift = format!("z = Add x {}.0", 12 * entry);
            let rest = lines.iter().map(|line| line.replace(" x", " z"));
            let shifted: Vec<_> = [shift].into_iter().chain(rest).collect();
            let alone = finish(draw(&ONE, &Vec::from_iter(shifted.iter().map(String::as_str))));
            assert_eq!(values, run(&alone, &[1, 2, 2, 3]).1, "{lines:?}");
        }
    }
}

#[test]
fn a_model_that_could_mix_entries_is_left_alone() {
    for lines in [
        &["y = Softmax x axis=0"][..],
        &["y = Softmax x axis=-4"],
        &["y = Reshape x [2,6]"],
        &["y = Reshape x [-1,3]"],
        &["a = Reshape x [1,1,12]", "y = Transpose a perm=[1,0,2]"],
        &["a = Reshape x [1,1,12]", "b = Reshape x [1,12]", "y = Add a b"],
        &["y = Slice x [0] [1] [0]"],
        &["y = Concat x axis=0"],
        &["a = Reshape x [1,12]", "b = Reshape [1.0,2.0] [1,2]", "y = Concat a b axis=1"],
        &["y = Resize x _ [1.5,1.0,2.0,2.0]"],
        &["y = ReduceMax x"],
        &["y = ReduceMax x axes=[0]"],
        &["y = Flatten x axis=0"],
        &["y = Unsqueeze x [0]"],
        &["a = Reshape x [1,1,12]", "y = Squeeze a [0]"],
        &["y z = TopK x [1] axis=0"],
        &["a = Reshape x [1,12,1]", "y = Flatten a axis=2"],
        &["a = Reshape x [1,12,1]", "b = Flatten a axis=2", "y = Gather b [0] axis=0"],
        &["a = Reshape x [1,12]", "b = ReduceMax a axes=[1]", "y = MatMul b a"],
        &["y = Gather x [0] axis=0"],
        &["y = other.Relu x"],
        &["y = Identity [1.0]"],
    ] {
        let why = finish(draw(&ONE, lines)).with_batch(3).expect_err(lines[0]).to_string();
        assert!(why.contains("that gives") || why.contains("an output"), "{lines:?}: {why}");
    }
    for (first, batch) in [(0, 3), (2, 4), (1, 0), (1, usize::MAX)] {
        assert!(finish(draw(&[first, 3], &["y = Relu x"])).with_batch(batch).is_err());
    }
}
