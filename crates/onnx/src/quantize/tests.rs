//! Where the pairs go, and how close a quantised model stays to its original.

use rten_tensor::prelude::*;

use super::*;
use crate::{DataType::F32, Dim, GraphBuilder, sketch::*};

/// A model from `x` to `y`, with weights whose slices along one axis differ a hundredfold in size.
fn model(input: &[usize], weights: &[usize], axis: usize, nodes: &[&str]) -> Model {
    let run: usize = weights[axis + 1..].iter().product();
    let mut values = noise(weights.iter().product(), 1);
    for (index, value) in values.iter_mut().enumerate() {
        *value *= [1.0, 0.01, 0.0][index / run % weights[axis] % 3];
    }
    let mut graph = GraphBuilder::new("test");
    graph.input("x", F32, &Vec::from_iter(input.iter().map(|&n| Dim::from(n))));
    graph.initializer("w", weights, &values).nodes(nodes);
    let open = Vec::from_iter((0..input.len()).map(|axis| Dim::Named(format!("y{axis}"))));
    Model::from_bytes(graph.output("y", F32, &open).to_bytes()).unwrap()
}

fn scales(names: &[&str]) -> BTreeMap<String, f32> {
    names.iter().map(|&name| (name.into(), 1.0 / 127.0)).collect()
}

fn residual() -> Model {
    let nodes = ["a = Relu x", "b = Conv a w", "c = Relu b", "d = Conv c w", "y = Add a d"];
    model(&[1, 3, 2, 2], &[3, 3, 1, 1], 0, &nodes)
}

/// The tensors that the model's QuantizeLinear nodes read.
fn quantized(model: &Model) -> Vec<String> {
    let graph = model.sorted().unwrap();
    let nodes = graph.nodes.iter().filter(|node| node.operator == "QuantizeLinear");
    nodes.map(|node| text(node.input(0))).collect()
}

#[test]
fn each_output_channel_keeps_its_own_precision() {
    for (input, weights, axis, nodes) in [
        (&[1, 8, 4, 4][..], &[3, 8, 1, 1][..], 0, &["y = Conv x w kernel_shape=1,1"][..]),
        (&[1, 8, 4, 4], &[8, 3, 1, 1], 1, &["y = ConvTranspose x w kernel_shape=1,1"]),
        (&[16, 8], &[8, 3], 1, &["y = Gemm x w"]),
        (&[16, 8], &[3, 8], 0, &["y = Gemm x w transB=1"]),
        (&[16, 8], &[8, 3], 1, &["v = Identity w", "y = MatMul x v"]),
        (&[16, 8], &[3, 8], 0, &["v = Transpose w", "y = MatMul x v"]),
    ] {
        let model = model(input, weights, axis, nodes);
        let int8 = model.quantized(&scales(&["x"])).unwrap();
        let [exact, close] = [&model, &int8].map(|it| outputs(it, input, &noise(128, 2)).remove(0));
        assert_ne!(exact, close);
        for (channel, size) in [1.0, 0.01, 0.0].into_iter().enumerate() {
            let [exact, close] = [&exact, &close].map(|it| it.slice((.., channel)).to_vec());
            let is_close = exact.iter().zip(&close).all(|(a, b)| (a - b).abs() <= 0.03 * size);
            assert!(is_close, "{nodes:?}: {exact:?} {close:?}");
        }
    }
}

#[test]
fn every_reader_gets_a_pair_and_so_does_a_shortcut() {
    assert_eq!(residual().quantizable_tensors().unwrap(), ["a", "c"]);
    let int8 = residual().quantized(&scales(&["a", "c", "other"])).unwrap();
    assert_eq!(quantized(&int8), ["a", "w", "c", "w", "a"]);
    assert_eq!(int8.weights().unwrap(), residual().weights().unwrap());
    assert!(int8.quantizable_tensors().unwrap().is_empty());
}

#[test]
fn a_layer_without_a_scale_stays_float_and_can_become_fp16() {
    let mut scales = scales(&["a"]);
    scales.insert("c".into(), 0.0);
    let mixed = residual().quantized(&scales).unwrap().to_fp16(&[]).unwrap();
    assert_eq!(quantized(&mixed), ["a", "w"]);
    for line in ["b = Conv a_dequantized w_dequantized", "d_fp16 = Conv c_fp16 w_fp16"] {
        assert!(lines(&mixed).contains(&line.into()), "{:?}", lines(&mixed));
    }
}

#[test]
fn an_fp16_model_is_measured_and_quantised_too() {
    let nodes = [
        "a = Relu x",
        "b = Conv a w kernel_shape=1,1",
        "c = Relu b",
        "d = Conv c w kernel_shape=1,1",
        "y = Add a d",
    ];
    let half = model(&[1, 3, 2, 2], &[3, 3, 1, 1], 0, &nodes).to_fp16(&[]).unwrap();
    let names = half.quantizable_tensors().unwrap();
    assert_eq!(names, ["a_fp16", "c_fp16"]);
    let input = noise(12, 2);
    let run = |model: &Model| outputs(model, &[1, 3, 2, 2], &input);
    let probe = half.with_outputs(&names).unwrap();
    assert!(probe.outputs().iter().all(|output| output.data_type == F32));
    let scale = |values: &rten_tensor::Tensor| values.iter().fold(0.0, |a, b| b.max(a)) / 127.0;
    let int8 =
        half.quantized(&names.into_iter().zip(run(&probe).iter().map(scale)).collect()).unwrap();
    assert_eq!(quantized(&int8).len(), 4);
    assert!(lines(&int8).contains(&"d_fp16 = Cast d_fp16_fp32".into()), "{:?}", lines(&int8));
    let [exact, close] = [&half, &int8].map(|model| run(model)[0].to_vec());
    assert_ne!(exact, close);
    assert!(exact.iter().zip(&close).all(|(a, b)| (a - b).abs() < 0.02), "{exact:?} {close:?}");
}

#[test]
fn only_an_activation_times_stored_weights_is_a_layer() {
    for nodes in [&["y = MatMul x x"][..], &["v = MatMul w w", "y = Add x v"], &["y = MatMul w x"]]
    {
        let model = model(&[2, 2], &[2, 2], 0, nodes);
        assert!(model.quantizable_tensors().unwrap().is_empty());
        let error = model.quantized(&scales(&["x"])).unwrap_err().to_string();
        assert!(error.contains("has no convolution or matrix product"), "{error}");
    }
}

#[test]
fn another_models_scales_and_senseless_ones_are_refused() {
    let error = residual().quantized(&scales(&["p", "q", "r", "s"])).unwrap_err().to_string();
    assert!(error.contains(r#"for "a", "c" but has them for "p", "q", "r" and 1 more"#), "{error}");
    for scale in [-1.0, f32::NAN, f32::INFINITY] {
        let error = residual().quantized(&[("a".into(), scale)].into()).unwrap_err().to_string();
        assert!(error.contains(&format!("scale {scale} for \"a\"")), "{error}");
    }
}

#[test]
fn external_weights_stay_in_their_file_and_an_old_opset_is_raised() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("w"), bytemuck::cast_slice(&[1.0_f32, -0.5])).unwrap();
    let mut graph = GraphBuilder::new("test");
    graph.opset(11).input("x", F32, crate::shape![1, 1]).output("y", F32, crate::shape![2]);
    graph.external_initializer("w", F32, &[1, 2], "w");
    graph.nodes(&["a = MatMul x w", "y = Squeeze a axes=0,"]);
    let model = Model::new(graph.to_bytes(), Some(folder.path().join("model.onnx"))).unwrap();
    let int8 = model.quantized(&scales(&["x"])).unwrap();
    assert_eq!((int8.opset(), int8.weight_files().unwrap().len()), (Some(13), 1));
    let y = outputs(&int8, &[1, 1], &[1.0])[0].to_vec();
    assert!((y[0] - 1.0).abs() < 1e-6 && (y[1] + 0.5).abs() < 1e-6, "{y:?}");
}
