//! The converted model.

use std::fs;

use rand::{Rng, SeedableRng, rngs::SmallRng};

use super::*;
use crate::{Error, build::key_value};

#[test]
fn casts_stand_only_at_the_borders() {
    let expected = [
        "lowest = Constant",
        "mask = Where padding lowest zero",
        "size = Shape mask",
        "x' = f16 x",
        "scores' = MatMul x' w'",
        "scores = f32 scores'",
        "masked = Add scores mask",
        "odds = Softmax masked",
        "odds' = f16 odds",
        "y' = MatMul odds' w'",
        "y = f32 y'",
    ];
    let model = attention().model();
    assert_eq!(converted(&model), expected);
    let half = model.to_fp16(&[]).unwrap();
    assert_eq!((half.inputs(), half.outputs()), (model.inputs(), model.outputs()));
    assert_eq!(half.to_fp16(&[]).unwrap().as_bytes(), half.as_bytes());
}

#[test]
fn weights_are_rounded_and_the_originals_kept_only_if_read() {
    for (last, keeps) in [("y = Relu a", false), ("y = LayerNormalization a w", true)] {
        let model = sketch().input("w", F32).nodes(&["a = MatMul x w", last]).model();
        let half = model.to_fp16(&[]).unwrap();
        assert_eq!(half.inputs(), model.inputs());
        let constants = Graph::of(half.as_bytes()).unwrap().constants;
        let twin = constants[&b"w_fp16"[..]];
        assert_eq!((twin.data_type(), twin.long_axes()), (F16, 2));
        let bits = [0x3c00u16, 0xc000, 0x2e66, 0x7bff].map(u16::to_le_bytes);
        assert_eq!(wire::last(twin.0, tensor::RAW), bits.as_flattened());
        assert_eq!(constants.contains_key(&b"w"[..]), keeps);
    }
}

#[test]
fn bf16_leaves_angles_and_the_models_tail_in_fp32() {
    let nodes = ["a = Mul x k", "b = Sin a", "c = Relu b", "d = MatMul c w", "y = Mul d k"];
    let half = sketch().scalar("k", 640.0).nodes(&nodes).model().to_bf16(&[]).unwrap();
    let expected = [
        "a = Mul x k",
        "b = Sin a",
        "b_bf16 = Cast b",
        "c_bf16 = Relu b_bf16",
        "d_bf16 = MatMul c_bf16 w_bf16",
        "d = Cast d_bf16",
        "y = Mul d k",
    ];
    assert_eq!(lines(&half), expected);
    let weights = half.weights().unwrap().pop().unwrap();
    assert_eq!(weights.data_type, crate::DataType::Bf16);
    assert_eq!(weights.bytes, [0x3f80u16, 0xc000, 0x3dcd, 0x4780].map(u16::to_le_bytes).concat());
}

#[test]
fn bf16_keeps_a_mask_that_would_round_to_infinity() {
    let lines = lines(&attention().model().to_bf16(&[]).unwrap());
    for line in ["mask = Where padding lowest zero", "odds = Softmax masked"] {
        assert!(lines.contains(&line.into()), "{lines:?}");
    }
}

#[test]
fn an_old_model_gets_constants_instead_of_initializers() {
    let bytes = sketch().input("w", F32).nodes(&["y = Add w w"]).bytes(3);
    let expected = ["w' = Constant", "y' = Add w' w'", "y = f32 y'"];
    assert_eq!(converted(&Model::from_bytes(bytes.0).unwrap()), expected);
}

#[test]
fn scales_and_indices_keep_their_types() {
    let nodes = ["scales = Concat k k", "a = Resize x _ scales", "y at = TopK a n", "s = Shape a"];
    let model = sketch().scalar("k", 2.0).input("n", I64).nodes(&nodes).model();
    let expected = [
        "scales = Concat k k",
        "x' = f16 x",
        "a' = Resize x'  scales",
        "y' at = TopK a' n",
        "s = Shape a'",
        "y = f32 y'",
    ];
    assert_eq!(converted(&model), expected);
}

#[test]
fn plugins_and_subgraphs_still_read_fp32() {
    let branch = Sketch::default().nodes(&["inner = Neg b"]).output("inner", F32);
    let sketch = sketch()
        .input("c", BOOL)
        .nodes(&["a = Relu x", "p = own.Relu a", "b = Add p w"])
        .node_with("y = If c", named("then_branch").bytes(attribute::GRAPH, branch.0));
    let expected = [
        "x' = f16 x",
        "a' = Relu x'",
        "a = f32 a'",
        "p = Relu a",
        "p' = f16 p",
        "b' = Add p' w'",
        "b = f32 b'",
        "y = If c",
    ];
    assert_eq!(converted(&sketch.model()), expected);
}

#[test]
fn no_cast_splits_a_quantized_layer() {
    let nodes = [
        "q = QuantizeLinear x k",
        "d = DequantizeLinear q k",
        "t = Transpose d",
        "a = MatMul t w",
        "b = Relu a",
        "r = QuantizeLinear b k",
        "y = DequantizeLinear r k",
    ];
    let model = sketch().scalar("k", 0.1).nodes(&nodes).model();
    assert_eq!(converted(&model), nodes);
    assert_eq!(kept(&model), "");
}

#[test]
fn an_fp16_model_is_unchanged() {
    let sketch = Sketch::default().input("x", F16).output("y", F16);
    let model = sketch.nodes(&["a = Relu x", "y = LayerNormalization a x"]).model();
    assert_eq!(model.to_fp16(&[]).unwrap().as_bytes(), model.as_bytes());
    assert_eq!(kept(&model), "");
}

#[test]
fn nodes_are_sorted_and_names_do_not_collide() {
    let model = sketch().nodes(&["y = Abs x_fp16", "x_fp16 = Relu x"]).model();
    assert_eq!(converted(&model), ["x'_ = f16 x", "x'' = Relu x'_", "y' = Abs x''", "y = f32 y'"]);
}

#[test]
fn unknown_fields_and_metadata_survive() {
    let sketch = sketch()
        .field(99, "of the graph")
        .field(graph::INITIALIZER, floats("k", &[], &[1.0]).bytes(99, "of a tensor"))
        .field(graph::VALUE_INFO, info("a", F32).bytes(99, "of a value"))
        .field(graph::NODE, parse("a = Add x k").bytes(99, "of a node"))
        .nodes(&["y = Relu a"]);
    let names = key_value("names", "cat");
    let bytes = sketch.bytes(8).bytes(model::METADATA, names).bytes(99, "of the model");
    let half = Model::from_bytes(bytes.0).unwrap().to_fp16(&[]).unwrap();
    assert_eq!(half.metadata()["names"], "cat");
    let graph = Graph::of(half.as_bytes()).unwrap();
    let value = wire::last(graph.raw, graph::VALUE_INFO);
    assert_eq!(Writer::without(value, &[99]).0, info("a_fp16", F16).0);
    let tensor = graph.constants[&b"k_fp16"[..]].0;
    for message in [half.as_bytes(), graph.raw, graph.nodes[1].raw, tensor, value] {
        assert!(wire::last(message, 99).starts_with(b"of "));
    }
}

#[test]
fn external_weights_are_searched_for_masks_and_cast_in_the_graph() {
    let external = |name, offset| {
        let entries = [("location", "weights"), ("offset", offset), ("length", "4")];
        let entries = entries.map(|(key, value)| key_value(key, value));
        floats(name, &[], &[]).number(tensor::LOCATION, 1).each(tensor::EXTERNAL, entries)
    };
    let sketch = sketch()
        .field(graph::INITIALIZER, external("k", "0"))
        .field(graph::INITIALIZER, external("mask", "4"))
        .nodes(&["a = Mul x k", "y = Add a mask"]);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    fs::write(&path, sketch.bytes(8)).unwrap();
    let model = Model::read(&path).unwrap();
    assert!(matches!(model.to_fp16(&[]), Err(Error::Weights { .. })));

    let weights = [2.0, f32::MIN].map(f32::to_le_bytes);
    fs::write(folder.path().join("weights"), weights.as_flattened()).unwrap();
    let expected = ["x' = f16 x", "k' = f16 k", "a' = Mul x' k'", "a = f32 a'", "y = Add a mask"];
    assert_eq!(converted(&model), expected);
    let half = model.to_fp16(&[]).unwrap();
    assert_eq!(half.path(), Some(&*path));
    assert!(Graph::of(half.as_bytes()).unwrap().constants.contains_key(&b"k"[..]));
}

#[test]
fn malformed_models_never_panic() {
    for nodes in [["a = Relu y", "y = Relu a"], ["y = Relu x", "y = Abs x"]] {
        assert!(matches!(
            sketch().nodes(&nodes).model().to_fp16(&[]),
            Err(Error::Malformed { .. })
        ));
    }
    let (sound, mut random) = (attention().bytes(8).0, SmallRng::seed_from_u64(0));
    for _ in 0..10_000 {
        let mut bytes = sound.clone();
        for _ in 0..random.random_range(1..4) {
            bytes[random.random_range(0..sound.len())] = random.random();
        }
        if let Ok(model) = Model::from_bytes(bytes) {
            let _ = (model.fp32_nodes(&[]), model.to_fp16(&[]), model.is_quantized());
            let scales = ["x", "odds"].map(|name| (name.to_owned(), 0.1)).into();
            let _ = (model.to_bf16(&[]), model.weights(), model.quantized(&scales));
            let _ = model.with_io_types(&[("y".into(), crate::DataType::F16)]);
            let _ = model.with_outputs(&["odds".into()]);
        }
    }
}
