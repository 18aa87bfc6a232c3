//! Bringing an old model up to opset 13.

use super::*;

fn old(sketch: Sketch, opset: u64) -> Model {
    Model::from_bytes(serialise(sketch, opset).0).unwrap()
}

#[test]
fn attributes_become_inputs() {
    for (line, expected) in [
        ("y = Unsqueeze x axes=[0,2]", "y = Unsqueeze x [0,2]"),
        ("y = ReduceSum x axes=[1] keepdims=0", "y = ReduceSum x [1]"),
        ("y z = Split x split=[1,2] axis=1", "y z = Split x [1,2]"),
        ("y = Slice x starts=[1] ends=[2]", "y = Slice x [1] [2]"),
        ("y = Pad x pads=[0,1,0,1]", "y = Pad x [0,1,0,1]"),
        ("y z = TopK x k=2", "y z = TopK x [2]"),
        ("y = Upsample x [1.0,2.0]", "y = Resize x  [1.0,2.0]"),
        ("y = Softmax x", "y = Softmax x"),
    ] {
        let new = old(draw(&[2, 3], &[line]), 9).in_opset_13().unwrap().unwrap();
        assert_eq!((new.opset(), listing(&new)), (Some(13), vec![expected.into()]));
        assert!(new.in_opset_13().unwrap().is_none());
    }
    let capped = draw(&[4], &[]).node_with("y = Clip x", named("max").float(attribute::FLOAT, 1.5));
    assert_eq!(run(&old(capped, 7).in_opset_13().unwrap().unwrap(), &[4]).1, [0.0, 1.0, 1.5, 1.5]);
}

#[test]
fn an_old_softmax_still_spans_its_later_axes() {
    let new = old(draw(&[2, 2, 2], &["y = Softmax x"]), 12).in_opset_13().unwrap().unwrap();
    let (shape, values) = run(&new, &[2, 2, 2]);
    assert_eq!(shape, [2, 2, 2]);
    assert!((values[3] - 0.643_914).abs() < 1e-5, "{values:?}");
}

#[test]
fn what_cannot_be_brought_up_is_refused() {
    let branch = Sketch::default().nodes(&["inner = Squeeze x axes=0,"]).output("inner", F32);
    let nested =
        draw(&[1], &[]).node_with("y = If x", named("then").bytes(attribute::GRAPH, branch.0));
    for (model, why) in [
        (old(nested, 11), "the If that gives \"y\""),
        (old(draw(&[1], &["y = BatchNormalization x spatial=0"]), 7), "BatchNormalization"),
        (old(draw(&[1], &["y = Relu x"]), 6), "from opset 6"),
    ] {
        let error = model.in_opset_13().unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
}
