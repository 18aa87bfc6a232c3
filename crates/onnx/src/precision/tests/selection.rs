//! Which nodes stay in fp32.

use super::{super::pattern::matches, *};
use crate::{Error, schema::function};

#[test]
fn normalisations_stay_but_batch_normalisation_does_not() {
    for kind in ["Layer", "RMS", "Instance", "Group", "Lp", "Batch"] {
        let norm = format!("norm = {kind}Normalization a w");
        let model = sketch().nodes(&["a = Relu x", &norm, "y = Add norm w"]).model();
        assert_eq!(kept(&model), if kind == "Batch" { "" } else { "norm" });
    }
}

#[test]
fn a_spelled_out_layer_norm_stays_up_to_its_bias() {
    let sketch = sketch().scalar("two", 2.0).scalar("epsilon", 1e-3).scalar("k", 0.5).nodes(&[
        "a = MatMul x w",
        "mean = ReduceMean a",
        "centred = Sub a mean",
        "square = Pow centred two",
        "variance = ReduceMean square",
        "safe = Add variance epsilon",
        "deviation = Sqrt safe",
        "unit = Div centred deviation",
        "scaled = Mul unit k",
        "biased = Add scaled k",
        "b = MatMul biased w",
        "y = Add b biased",
    ]);
    let expected = "mean centred square variance safe deviation unit scaled biased";
    assert_eq!(kept(&sketch.model()), expected);
}

#[test]
fn an_rms_norm_stays_through_its_reciprocal() {
    let sketch = sketch().scalar("one", 1.0).nodes(&[
        "square = Mul x x",
        "mean = ReduceMean square",
        "root = Sqrt mean",
        "inverse = Div one root",
        "unit = Mul x inverse",
        "y = Relu unit",
    ]);
    assert_eq!(kept(&sketch.model()), "square mean root inverse unit");
}

#[test]
fn a_mask_stays_up_to_its_softmax() {
    assert_eq!(kept(&attention().model()), "lowest mask masked odds");
}

#[test]
fn a_mask_is_followed_out_of_a_subgraph_or_a_function() {
    let rest = ["masked = Add x mask", "odds = Softmax masked", "y = Relu odds"];
    let branch = Sketch::default().scalar("low", f32::NEG_INFINITY).output("low", F32);
    let branch = named("then_branch").bytes(attribute::GRAPH, branch.0);
    let model = sketch().input("c", BOOL).node_with("mask = If c", branch).nodes(&rest).model();
    assert_eq!(kept(&model), "mask masked odds");

    let low = named("value_float").bytes(attribute::FLOAT, f32::MIN.to_le_bytes());
    let function = Writer::default()
        .bytes(function::NAME, "Mask")
        .bytes(function::NODE, parse("low = Constant").bytes(node::ATTRIBUTE, low));
    let bytes = sketch().nodes(&["mask = own.Mask"]).nodes(&rest).bytes(8);
    let model = Model::from_bytes(bytes.bytes(model::FUNCTION, function).0).unwrap();
    assert_eq!(kept(&model), "mask masked odds");
}

#[test]
fn a_huge_limit_keeps_only_its_clip() {
    let sketch = sketch().scalar("top", f32::MAX).nodes(&["a = Clip x _ top", "y = Relu a"]);
    assert_eq!(kept(&sketch.model()), "a");
}

#[test]
fn sums_and_epsilons_stay_until_they_have_divided() {
    let rest = ["wide = Expand by shape", "ratio = Div x wide", "y = Relu ratio"];
    for line in ["by = ReduceSum x", "by = ReduceL2 x", "by = Max x epsilon"] {
        let sketch = sketch().input("shape", I64).scalar("epsilon", 1e-12);
        assert_eq!(kept(&sketch.nodes(&[line]).nodes(&rest).model()), "by wide ratio");
    }
    assert_eq!(kept(&sketch().nodes(&["sum = ReduceSum x", "y = MatMul sum w"]).model()), "sum");
}

#[test]
fn arithmetic_on_shapes_and_towards_indices_stays() {
    let sketch = sketch()
        .nodes(&["shape = Shape x"])
        .nodes(&["width = Cast shape to=f32"])
        .nodes(&["root = Sqrt width", "a = Mul x root", "b = MatMul a w", "place = Floor b"])
        .nodes(&["index = Cast place to=i64"])
        .nodes(&["y = Gather a index"]);
    assert_eq!(kept(&sketch.model()), "width root place index");
}

#[test]
fn patterns_pin_by_name_or_operator() {
    let nodes = ["/a/1 rest = Split x", "/a/2 = Shape rest", "/b/1 = Relu rest", "y = Abs /b/1"];
    let model = sketch().nodes(&nodes).model();
    let nodes = model.fp32_nodes(&["/a/*".into(), "Abs".into()]).unwrap();
    let split = ("/a/1".to_string(), vec!["/a/1".to_string(), "rest".into()]);
    assert_eq!(nodes, [split, ("y".into(), vec!["y".into()])]);
    assert_eq!(model.to_fp16(&["*".into()]).unwrap().as_bytes(), model.as_bytes());

    let error = model.to_fp16(&["Abs".into(), "relu".into()]).unwrap_err();
    assert!(matches!(&error, Error::Unsupported { what, .. } if what.contains("\"relu\"")));
}

#[test]
fn a_star_is_any_text() {
    for pattern in ["abcab", "*", "**", "a*", "*b", "a*c*b", "*ab*ab*", "abcab*"] {
        assert!(matches(pattern, "abcab"), "{pattern}");
    }
    for pattern in ["", "abc", "b*", "*a", "abc*cab", "*c*c*", "a.cab"] {
        assert!(!matches(pattern, "abcab"), "{pattern}");
    }
}

#[test]
fn quantisation_is_found_at_any_depth() {
    assert!(!attention().model().is_quantized());
    assert!(sketch().nodes(&["y = DequantizeLinear x w"]).model().is_quantized());
    let body = Sketch::default().nodes(&["q = QuantizeLinear x w"]);
    let body = named("body").bytes(attribute::GRAPH, body.0);
    assert!(sketch().node_with("y = Loop", body).model().is_quantized());
}

#[test]
fn only_a_convolution_of_large_patches_stays_in_fp32() {
    let mut graph = crate::GraphBuilder::new("patches");
    graph.input("x", crate::DataType::F32, crate::shape![1, 3, 64, 64]).nodes(&[
        "large = Conv x w kernel_shape=16,16 strides=16,16",
        "small = Conv x w kernel_shape=4,4 strides=4,4",
        "sliding = Conv x w kernel_shape=11,11 strides=4,4",
    ]);
    graph.output("large", crate::DataType::F32, crate::shape![1, 8, 4, 4]);
    assert_eq!(kept(&Model::from_bytes(graph.to_bytes()).unwrap()), "large");
}
