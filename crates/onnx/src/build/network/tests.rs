//! Shapes, names and errors. tests/suite/network compares each layer's values with PyTorch's.

use super::*;
use crate::{
    DataType::{F32, I32},
    Model, shape,
};

fn network() -> (Network, Tensor) {
    let mut weights = Wts::new();
    weights.insert("module.stem.weight", [0.5; 4 * 3 * 9]).insert("fc.weight", [1.0; 16]);
    weights.insert("fc.bias", [1.0; 3]).insert("bn.num_batches_tracked", [7.0]);
    let mut net = Network::new(weights);
    let x = net.input("x", F32, shape!["n", 3, 8, 8]).unwrap();
    (net, x)
}

#[test]
fn an_error_names_the_layer_its_inputs_and_the_cause() {
    let (mut net, x) = network();
    let error = net.conv("module.stem", &x, Conv::new(8, 3)).unwrap_err().to_string();
    assert_eq!(
        error.lines().next().unwrap(),
        "cannot add the conv \"module.stem\" of \"x\" (F32 [n, 3, 8, 8]): \"module.stem.weight\" has 108 \
         values, but the shape [8, 3, 3, 3] needs 216"
    );
    let stem = net.conv("module.stem", &x, Conv::new(4, 3)).unwrap();
    let whole = net.cast(&x, I32).unwrap();
    let flat = net.flatten(&x).unwrap();
    let open = net.input("open", F32, shape![1, "c", "h", 5]).unwrap();
    for (result, says) in [
        (
            net.conv("stem", &x, Conv::new(4, 3)),
            r#"no "stem.weight"; the nearest are "module.stem.weight""#,
        ),
        (net.conv("c", &x, Conv::new(4, 9)), "a window of 9 leaves nothing of axis 2"),
        (net.conv("c", &x, Conv::new(4, 3).groups(2)), "2 groups cannot turn 3 channels into 4"),
        (net.conv("c", &x, Conv::new(4, 3).groups(0)), "0 groups"),
        (
            net.conv("c", &x, Conv::new(4, [3, 3, 3])),
            "its kernel is [3, 3, 3], and must be 2 numbers",
        ),
        (net.conv("c", &x, Conv::new(4, 3).stride(0)), "its stride is [0]"),
        (net.conv("c", &x, Conv::new(4, 3).stride(2).output_padding(1)), "only to a deconvolution"),
        (net.conv("c", &flat, Conv::new(4, 3)), "needs a batch, channels and"),
        (net.conv("c", &whole, Conv::new(4, 3)), "its weights are F32"),
        (net.batch_norm("c", &open, 1e-5), "a fixed extent on axis 1"),
        (net.linear("fc", &x, 2), r#""fc.bias" has 3 values"#),
        (net.add(&x, &stem), r#"and "module.stem" (F32 [n, 4, 6, 6]): the extents 8 and 6"#),
        (net.mul(&x, &whole), "differ in type"),
        (net.matmul(&x, &stem), "8 columns meet 6 rows"),
        (net.concat(&[&x, &stem], 1), "another axis than 1"),
        (net.concat(&[&x, &flat], 1), "another axis than 1"),
        (net.concat(&[], 1), "no input"),
        (net.max_pool(&x, Pool::new(2).padding(2)), "only padding"),
        (net.max_pool(&open, Pool::new(2).round_up()), "cannot round up"),
        (net.avg_pool(&x, Pool::new(3).padding(1).round_up()), "cannot round up"),
        (net.softmax(&x, -5), "no axis -5"),
        (net.reduce(&x, Reduction::Sum, &[3, -1], true), "each once"),
        (net.reshape(&x, &[0, 5, -1]), "cannot take the shape [0, 5, -1]"),
        (net.reshape(&x, &[-1, -1]), "cannot take"),
        (net.reshape(&x, &[0, 192, -2]), "cannot take"),
        (net.transpose(&x, &[0, 1, 1, 2]), "its order is"),
        (net.slice(&x, 1, 2..4, 1), "it takes 2..4 of axis 1"),
        (net.constant(&[2, 2], &[1.0_f32]), "it has 1 values"),
        (net.input("x", F32, shape![1]), "already in use"),
        (net.relu(&network().1), "not a tensor of this network"),
        (net.relu(&Tensor::ABSENT), "not a tensor of this network"),
    ] {
        let error = result.expect_err(says).to_string();
        assert!(error.contains(says) && error.contains("\nhelp: "), "{says}: {error}");
    }
    assert!(net.operator::<2>("o", &[&x], Operator::new("Exp")).is_err());
    assert!(net.output("x", &stem).is_err());
    assert!(net.to_bytes().unwrap_err().to_string().contains("no output"));
    assert!(Network::with_opset(Wts::new(), 11).is_err());
}

#[test]
fn a_dynamic_axis_keeps_its_name_only_while_it_keeps_its_extent() -> Result<()> {
    let (mut net, _) = network();
    let x = net.input("any", F32, shape!["n", 3, "h", "w"])?;
    let same = net.conv("module.stem", &x, Conv::new(4, 3).padding(1).stride([1, 2]))?;
    assert_eq!(same.shape(), shape!["n", 4, "h", "module.stem/axis"]);
    let again = net.conv("module.stem", &x, Conv::new(4, 3).padding([1, 0]))?;
    assert_ne!(again.shape(), same.shape());
    let means = net.global_avg_pool(&same)?;
    assert_eq!(net.mul(&means, &same)?.shape(), same.shape());
    assert_eq!(net.reshape(&means, &[-1, 2, 2])?.shape(), shape!["n", 2, 2]);
    assert_ne!(net.reshape(&means, &[-1, 2])?.shape(), shape!["n", 2]);
    Ok(())
}

#[test]
fn shared_weights_are_stored_once_under_their_own_name() -> Result<()> {
    let build = || {
        let (mut net, x) = network();
        for (name, stride) in [("module.stem", 1), ("coarse", 2)] {
            let y = net.conv("module.stem", &x, Conv::new(4, 3).stride(stride))?;
            net.output(name, &y)?;
        }
        assert_eq!(net.unused_weights(), ["fc.bias", "fc.weight"]);
        net.to_bytes()
    };
    assert_eq!(build()?, build()?);
    let model = Model::from_bytes(build()?)?;
    let [weight] = &model.weights()?[..] else { panic!("one weight is stored") };
    assert_eq!((&*weight.name, &*weight.shape), ("module.stem.weight", &[4, 3, 3, 3][..]));
    assert_eq!(model.outputs()[1].shape, [None, Some(4), Some(3), Some(3)]);
    Ok(())
}

#[test]
fn a_plugin_has_its_version_and_its_fields() -> Result<()> {
    let (mut net, x) = network();
    let plugin = Operator::plugin("my.Decode", "2").attribute("anchors", [1.0, -2.0]);
    let [y] = net.operator("head", &[&x], plugin.output(F32, shape!["n", 6]))?;
    net.output("y", &y)?;
    let model = Model::from_bytes(net.to_bytes()?)?;
    assert_eq!(model.nodes().next(), Some(("head/my.Decode", "my.Decode")));
    let node = &model.sorted()?.nodes[0];
    assert_eq!(node.text("plugin_version"), Some(&b"2"[..]));
    let anchors =
        crate::wire::all(node.attribute("anchors").unwrap(), crate::schema::attribute::FLOATS);
    assert_eq!(Vec::from_iter(anchors.flat_map(crate::tensor::floats)), [1.0, -2.0]);
    Ok(())
}
