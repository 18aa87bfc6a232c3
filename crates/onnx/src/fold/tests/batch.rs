//! Widening a batch of one.

use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use rten_tensor::prelude::*;

use super::{draw, finish, run, serialise};
use crate::{Model, sketch::noise};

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
        &["a = Reshape x [1,12]", "b = Reshape [1.0,2.0] [1,2]", "y = Concat b a axis=1"],
        &[
            "a = GlobalAveragePool x",
            "b = Flatten a",
            "w = Reshape [1.0,2.0] [1,2]",
            "y = Gemm b w transB=1",
        ],
        &["a = LayerNormalization x [1.0,2.0,3.0]", "b = Gelu a", "y = Pad b [0,0,0,1,0,0,1,0]"],
        &["a = ReduceL2 x axes=[2,3]", "y = Expand a [1,2,2,3]"],
        &["a = Cast x to=7", "b = Mod a 2", "y = Gather [1.0,5.0] b"],
        &["a = Reshape x [-1]", "b = Reshape [7,0,-1] [1,3,1]", "y = Gather a b"],
        &["a = IsNaN x", "y = Where a 0.0 x"],
        &["a = Clip [-3,0,0,1,0,0,9,0] 0 2", "y = Pad x a"],
        // PyTorch's MultiheadAttention puts the tokens first, and merges the batch with heads and tokens.
        &[
            "a = Reshape x [1,3,4]",
            "b = Transpose a perm=[1,0,2]",
            "c = Reshape b [3,2,2]",
            "d = Transpose c perm=[1,0,2]",
            "q = Reshape d [1,2,3,2]",
            "k = Transpose q perm=[0,1,3,2]",
            "s = MatMul q k",
            "e = Transpose s perm=[2,0,1,3]",
            "f = Reshape e [3,6]",
            "w = Reshape [1.0,2.0,3.0,4.0,5.0,6.0] [6,1]",
            "g = Gemm f w",
            "h = Reshape g [3,1,1]",
            "y = Transpose h perm=[1,0,2]",
        ],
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
        &[
            "a = Reshape x [2,6]",
            "b = Reshape [1.0,2.0] [2,1]",
            "c = Add a b",
            "y = Reshape c [1,12]",
        ],
        &["a = Reshape x [2,6]", "b = Softmax a axis=0", "y = Reshape b [1,12]"],
        &["a = Reshape x [2,6]", "b = Transpose a", "c = MatMul b a", "y = Reshape c [1,36]"],
        &["y = LayerNormalization x [1.0] axis=0"],
        &["y = Pad x [1,0,0,0,-1,0,0,0]"],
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

/// The result of a model, or `None` if it is not valid.
fn attempt(model: &Model, input: &[f32]) -> Option<Vec<f32>> {
    let mut options = rten::ModelOptions::with_all_ops();
    let model = options.enable_optimization(false).load(model.as_bytes().into()).ok()?;
    let input = rten_tensor::Tensor::from_data(&[input.len() / 12, 2, 2, 3], input.to_vec());
    let output: rten_tensor::Tensor = model.run_one(input.into(), None).ok()?.try_into().ok()?;
    Some(output.to_vec())
}

#[test]
fn whatever_is_widened_keeps_its_entries_apart() {
    // `@` is the last result, `$` any earlier one, and `#` an axis.
    let steps = [
        "Reshape @ [-1]",
        "Reshape @ [2,-1]",
        "Reshape @ [-1,1,2]",
        "Reshape @ [0,2,-1]",
        "Reshape @ [1,1,-1,2]",
        "Transpose @",
        "Transpose @ perm=[1,0,2]",
        "Transpose @ perm=[2,0,1,3]",
        "Flatten @ axis=#",
        "Unsqueeze @ [#]",
        "Squeeze @ [#]",
        "Softmax @ axis=#",
        "LayerNormalization @ [2.0] axis=#",
        "ReduceMax @ axes=[#] keepdims=0",
        "ReduceMean @ axes=[#]",
        "Gather @ 0 axis=#",
        "Gather @ [1] axis=#",
        "Gather @ [0,0] axis=#",
        "Slice @ [0] [1] [#]",
        "Expand @ [2,1,1]",
        "Concat @ $ axis=#",
        "Add @ $",
        "Mul @ [2.0,3.0]",
        "MatMul @ $",
        "Gemm @ $ transB=1",
        "Attention @ $ $",
    ];
    let mut random = SmallRng::seed_from_u64(1);
    let input = noise(36, 1);
    let mut widened = 0;
    for _ in 0..2000 {
        let count = random.random_range(1..6);
        let mut lines = vec!["t0 = Relu x".to_owned()];
        for index in 0..count {
            let step = steps.choose(&mut random).unwrap().replace('@', &format!("t{index}"));
            let step = step.replace('$', &format!("t{}", random.random_range(0..=index)));
            let step = step.replace('#', &random.random_range(-1..3).to_string());
            lines.push(format!("t{} = {step}", index + 1));
        }
        lines.push(format!("y = Reshape t{count} [1,-1]"));
        let sketch = draw(&ONE, &Vec::from_iter(lines.iter().map(String::as_str)));
        let model = Model::from_bytes(serialise(sketch, 17).0).unwrap();
        let Ok(wide) = model.with_batch(3) else { continue };
        let alone: Option<Vec<_>> = input.chunks(12).map(|entry| attempt(&model, entry)).collect();
        let Some(alone) = alone.map(|all| all.concat()) else { continue };
        let together = attempt(&wide, &input).unwrap_or_else(|| panic!("{lines:?}"));
        let is_close = |(a, b): (&f32, &f32)| (a - b).abs() < 1e-3;
        assert!(
            together.len() == alone.len() && together.iter().zip(&alone).all(is_close),
            "{lines:?}"
        );
        widened += 1;
    }
    assert!(widened > 200, "{widened}");
}
