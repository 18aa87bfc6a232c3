//! Other types for the inputs and outputs, and other outputs.

use rten_tensor::prelude::*;

use crate::{
    DataType::{self, *},
    GraphBuilder, Model,
    schema::attribute,
    shape,
    sketch::*,
    types,
};

fn retyped(model: &Model, types: &[(&str, DataType)]) -> crate::Result<Model> {
    model.with_io_types(&Vec::from_iter(types.iter().map(|&(name, to)| (name.into(), to))))
}

fn chain() -> Model {
    let mut graph = GraphBuilder::new("chain");
    graph.input("x", F32, shape!["n", 2]).output("y", F32, shape!["n", 2]);
    graph.nodes(&["a = Neg x", "b = Relu a", "y = Add b x", "size = Shape y"]);
    Model::from_bytes(graph.to_bytes()).unwrap()
}

#[test]
fn the_ends_keep_their_names_and_shapes() {
    let model = retyped(&chain(), &[("y", Bf16), ("x", U8)]).unwrap();
    let expected = [
        "x_inner = Cast x",
        "a = Neg x_inner",
        "b = Relu a",
        "y_inner = Add b x_inner",
        "y = Cast y_inner",
    ];
    assert_eq!(lines(&model), expected);
    assert_eq!(Vec::from_iter(model.data_types()), [U8, Bf16, F32, Bf16]);
    assert_eq!(model.inputs()[0].shape, [None, Some(2)]);
    assert_eq!(model.outputs()[0].shape, [None, Some(2)]);
    assert_eq!(retyped(&chain(), &[("x", F32)]).unwrap().inputs(), chain().inputs());
}

#[test]
fn an_fp16_model_loses_its_casts() {
    let model = retyped(&chain().to_fp16(&[]).unwrap(), &[("x", F16), ("y", F16)]).unwrap();
    assert_eq!(lines(&model), ["a_fp16 = Neg x", "b_fp16 = Relu a_fp16", "y = Add b_fp16 x"]);
}

#[test]
fn subgraphs_and_later_nodes_still_read_the_old_type() {
    let branch = Sketch::default().nodes(&["inner = Add x y"]).output("inner", types::F32);
    let sketch = sketch().input("c", types::BOOL).output("z", types::F32).nodes(&["y = Relu x"]);
    let model =
        sketch.node_with("z = If c", named("then").bytes(attribute::GRAPH, branch.0)).model();
    let model = retyped(&model, &[("x", F16), ("y", F16)]).unwrap();
    assert_eq!(model.sorted().unwrap().nodes[2].nested_names[..2], [b"x_inner", b"y_inner"]);
}

#[test]
fn a_cast_that_changes_the_meaning_is_refused() {
    for (types, why) in [
        (&[("x", I8)][..], "needs a scale"),
        (&[("y", U8)], "which is F32"),
        (&[("x", I32)], "a float type"),
        (&[("a", F16)], r#"the inputs and outputs are "x", "y""#),
        (&[("x", F32), ("x", F16)], "one type"),
    ] {
        let error = retyped(&chain(), types).unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
}

#[test]
fn inner_tensors_and_inputs_come_out_in_the_order_asked() {
    let model = chain().with_outputs(&["b", "x", "a", "b"].map(String::from)).unwrap();
    let values =
        Vec::from_iter(outputs(&model, &[1, 2], &[1.0, -2.0]).iter().map(|it| it.to_vec()));
    assert_eq!(values, [[0.0, 2.0], [1.0, -2.0], [-1.0, 2.0], [0.0, 2.0]]);
    assert_eq!(model.inputs(), chain().inputs());
    for wrong in [&["size".into()][..], &["nothing".into()], &[]] {
        assert!(chain().with_outputs(wrong).is_err(), "{wrong:?}");
    }
}
