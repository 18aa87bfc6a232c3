//! Networks that are built in code, against the results that tools/network/fixtures.py has from PyTorch.

use trt::{
    Backend, Builder, Onnx, Session, SessionOptions, ShapeRange,
    ndarray::{ArrayView4, Axis, IxDyn},
};
use trt_onnx::{
    Activation, Conv,
    DataType::{F32, I32, I64},
    Dim, Elementwise, Interpolation, Network, Operator, Pool, Reduction, Tensor, Wts, shape,
};

use crate::support::{Outcome, Run, Sandbox, assert_says, need, repository, tests};

tests! {
    every_layer_gives_pytorchs_result_on_the_cpu,
    every_layer_builds,
    widened_attention_keeps_the_images_apart,
    the_parser_names_an_unknown_layer,
    the_example_gives_pytorchs_result,
}

const INPUT: [usize; 4] = [2, 4, 4, 5];

fn fixture() -> Wts {
    Wts::read(repository("tests/data/network/layers.wts")).unwrap()
}

type Results = Vec<(&'static str, Tensor)>;

fn weighted(net: &mut Network, x: &Tensor) -> trt_onnx::Result<Results> {
    let lines = net.reshape(x, &[0, 0, -1])?;
    let flat = net.flatten(x)?;
    let grouped = Conv::new(2, [2, 3]).stride([1, 2]).padding([2, 1]).dilation([2, 1]).groups(2);
    let enlarging = Conv::new(1, 3).stride(2).padding(1).output_padding([1, 0]);
    let stretching = Conv::new(2, 2).stride([2, 1]).groups(2);
    Ok(vec![
        ("conv", net.conv("conv", x, Conv::new(3, 3).stride(2).padding(1))?),
        ("grouped", net.conv("grouped", x, grouped)?),
        ("conv1d", net.conv("conv1d", &lines, Conv::new(2, 3).stride(3))?),
        ("deconv", net.deconv("deconv", x, enlarging)?),
        ("grouped_deconv", net.deconv("grouped_deconv", x, stretching)?),
        ("batch_norm", net.batch_norm("batch_norm", x, 0.1)?),
        ("layer_norm", net.layer_norm("layer_norm", x, 0.1)?),
        ("prelu", net.prelu("prelu", x)?),
        ("linear", net.linear("linear", &flat, 3)?),
        ("rows", net.linear("rows", x, 2)?),
    ])
}

fn pointwise(net: &mut Network, row: &Tensor) -> trt_onnx::Result<Results> {
    use {Activation::*, Elementwise::*};
    let mut results = Vec::new();
    for (name, function) in [
        ("relu", Relu),
        ("leaky_relu", LeakyRelu(0.1)),
        ("clip", Clip(-1.0, 2.0)),
        ("elu", Elu(0.5)),
        ("sigmoid", Sigmoid),
        ("tanh", Tanh),
        ("softplus", Softplus),
        ("silu", Silu),
        ("mish", Mish),
        ("gelu", Gelu),
        ("hard_sigmoid", HardSigmoid),
        ("hard_swish", HardSwish),
    ] {
        results.push((name, net.activation(row, function)?));
    }
    let offsets = net.weight("offsets", &[4, 1])?;
    for (name, operation) in
        [("add", Add), ("sub", Sub), ("mul", Mul), ("div", Div), ("min", Min), ("max", Max)]
    {
        results.push((name, net.elementwise(row, &offsets, operation)?));
    }
    results.push(("pow", net.elementwise(&offsets, row, Pow)?));
    let [floor] = net.operator("floor", &[row], Operator::new("Floor"))?;
    let whole = net.cast(&floor, I32)?;
    results.push(("cast", net.cast(&whole, F32)?));
    let one = net.constant(&[], &[1.0_f32])?;
    let [capped] = net.operator("cap", &[row, &Tensor::ABSENT, &one], Operator::new("Clip"))?;
    results.push(("capped", capped));
    Ok(results)
}

fn reshaping(net: &mut Network, x: &Tensor, row: &Tensor) -> trt_onnx::Result<Results> {
    use Interpolation::*;
    let window = || Pool::new(3).stride(2).padding(1);
    let columns = net.transpose(x, &[0, 1, 3, 2])?;
    let odd = net.slice(row, -1, 1.., 2)?;
    let flat = net.flatten(x)?;
    let three = net.constant(&[1], &[3_i64])?;
    let best = [x.shape()[0].clone(), 3.into()];
    let top = Operator::new("TopK").attribute("axis", 1).output(F32, &best).output(I64, &best);
    let [top, _] = net.operator("top", &[&flat, &three], top)?;
    Ok(vec![
        ("max_pool", net.max_pool(x, window())?),
        ("max_pool_up", net.max_pool(x, Pool::new([3, 2]).stride(2).padding([0, 1]).round_up())?),
        ("avg_pool", net.avg_pool(x, window())?),
        ("avg_pool_inside", net.avg_pool(x, window().exclude_padding())?),
        ("avg_pool_up", net.avg_pool(x, Pool::new(2).round_up())?),
        ("global_avg_pool", net.global_avg_pool(x)?),
        ("sums", net.reduce(x, Reduction::Sum, &[1, -1], false)?),
        ("means", net.reduce(x, Reduction::Mean, &[1, -1], true)?),
        ("least", net.reduce(x, Reduction::Min, &[1, -1], false)?),
        ("greatest", net.reduce(x, Reduction::Max, &[1, -1], false)?),
        ("softmax", net.softmax(x, 1)?),
        ("matmul", net.matmul(row, &columns)?),
        ("concat", net.concat(&[row, &odd], -1)?),
        ("pad", net.pad(row, [1, 0], [0, 2])?),
        ("nearest", net.resize(row, [7, 3], Nearest)?),
        ("linear_resize", net.resize(row, [7, 3], Linear)?),
        ("corners", net.resize(row, [7, 3], LinearAlignCorners)?),
        ("upsample", net.upsample(row, [2, 1], Nearest)?),
        ("linear_upsample", net.upsample(row, 2, Linear)?),
        ("top", top),
    ])
}

/// A model with an output for each kind of layer.
fn layers(batch: Dim, opset: u32) -> trt_onnx::Result<Onnx> {
    let mut net = Network::with_opset(fixture(), opset)?;
    let x = net.input("x", F32, shape![batch, 4, 4, 5])?;
    let row = net.slice(&x, 1, 1..=1, 1)?;
    let all = [weighted(&mut net, &x)?, pointwise(&mut net, &row)?, reshaping(&mut net, &x, &row)?];
    for (name, result) in all.concat() {
        net.output(name, &result)?;
    }
    Ok(Onnx::from_bytes(net.to_bytes()?).unwrap())
}

/// Every layer with a fixed batch.
pub fn fixed() -> Onnx {
    layers(2.into(), 13).unwrap()
}

/// Every layer with a dynamic batch, and the range to build it for.
pub fn dynamic() -> (Onnx, ShapeRange) {
    (layers("batch".into(), 13).unwrap(), ShapeRange::new(&[1, 4, 4, 5], &INPUT, &[3, 4, 4, 5]))
}

/// Runs one of those models, and compares each output's shape and values with PyTorch's.
pub fn assert_matches_pytorch(model: &Onnx, mut session: Session, tolerance: f32) {
    let fixture = fixture();
    let x = ArrayView4::from_shape(INPUT, fixture.get("x").unwrap()).unwrap();
    let outputs = session.run([("x", x)]).unwrap();
    let references = fixture.iter().filter(|(name, _)| name.starts_with("expected."));
    assert_eq!(model.outputs().len(), references.count());
    let mut wrong = Vec::new();
    for declared in model.outputs() {
        let name = &declared.name;
        let shape = fixture.get(&format!("shape.{name}")).unwrap();
        let shape = Vec::from_iter(shape.iter().map(|&extent| extent as usize));
        assert_eq!(
            Vec::from_iter(declared.shape.iter().map(|it| it.unwrap_or(2))),
            shape,
            "{name}"
        );
        let actual = outputs.get::<f32, IxDyn>(name).unwrap();
        let expected = fixture.get(&format!("expected.{name}")).unwrap();
        let is_close = |(a, b): (&f32, &f32)| (a - b).abs() <= tolerance * (1.0 + b.abs());
        if actual.shape() != shape || !actual.iter().zip(expected).all(is_close) {
            wrong.push(format!("{name} is {actual:?}, and not {expected:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// A model for one image that, as PyTorch's attention does, adds a class token and puts the tokens first.
fn attention() -> trt_onnx::Result<Onnx> {
    let mut net = Network::new(fixture());
    let x = net.input("x", F32, shape![1, 4, 4, 5])?;
    let patches = net.reshape(&x, &[1, 16, 5])?;
    let class = net.weight("layer_norm.bias", &[1, 1, 5])?;
    let tokens = net.concat(&[&class, &patches], 1)?;
    let tokens = net.layer_norm("layer_norm", &tokens, 0.1)?;
    let tokens = net.transpose(&tokens, &[1, 0, 2])?;
    let rows = net.reshape(&tokens, &[17, 5])?;
    let rows = net.linear("rows", &rows, 2)?;
    let tokens = net.reshape(&rows, &[17, 1, 2])?;
    let queries = net.transpose(&tokens, &[1, 0, 2])?;
    let keys = net.transpose(&tokens, &[1, 2, 0])?;
    let scores = net.matmul(&queries, &keys)?;
    net.output("y", &scores)?;
    Ok(Onnx::from_bytes(net.to_bytes()?).unwrap())
}

/// Compares a batch of that model, opened with `options`, with single runs on the CPU.
pub fn assert_batch_matches_single_runs(options: SessionOptions, tolerance: f32) {
    let fixture = fixture();
    let x = ArrayView4::from_shape(INPUT, fixture.get("x").unwrap()).unwrap();
    let model = attention().unwrap();
    let run = |session: &mut Session, x: ArrayView4<f32>| {
        let outputs = session.run([("x", x)]).unwrap();
        Vec::from_iter(outputs.get::<f32, IxDyn>("y").unwrap().iter().copied())
    };
    let mut single = SessionOptions::new().backend(Backend::Cpu).open_onnx(&model).unwrap();
    let alone = Vec::from_iter(x.axis_chunks_iter(Axis(0), 1).flat_map(|x| run(&mut single, x)));
    let together = run(&mut options.open_onnx(&model.with_batch(2).unwrap()).unwrap(), x);
    let is_close = |(a, b): (&f32, &f32)| (a - b).abs() <= tolerance * (1.0 + b.abs());
    assert_eq!(together.len(), alone.len());
    assert!(together.iter().zip(&alone).all(is_close), "{together:?} is not {alone:?}");
}

fn widened_attention_keeps_the_images_apart() -> Outcome {
    assert_batch_matches_single_runs(SessionOptions::new().backend(Backend::Cpu), 1e-5);
    Ok(())
}

fn every_layer_gives_pytorchs_result_on_the_cpu() -> Outcome {
    for model in [fixed(), dynamic().0, layers(2.into(), 18).unwrap()] {
        let session = SessionOptions::new().backend(Backend::Cpu).open_onnx(&model).unwrap();
        assert_matches_pytorch(&model, session, 1e-5);
    }
    Ok(())
}

fn every_layer_builds() -> Outcome {
    need::rtx()?;
    let (dynamic, range) = dynamic();
    Builder::portable().build(&fixed()).unwrap();
    Builder::portable().shape("x", range).fp16(true).build(&dynamic).unwrap();
    Builder::portable().build(&attention().unwrap().with_batch(2).unwrap()).unwrap();
    Ok(())
}

fn the_parser_names_an_unknown_layer() -> Outcome {
    need::rtx()?;
    let mut net = Network::new(Wts::new());
    let x = net.input("x", F32, shape![1, 4]).unwrap();
    let [y] = net.operator("head", &[&x], Operator::plugin("Absent", "1")).unwrap();
    net.output("y", &y).unwrap();
    let error = Builder::portable().build(&Onnx::from_bytes(net.to_bytes().unwrap()).unwrap());
    assert_says!(error.unwrap_err(), "head/Absent");
    Ok(())
}

fn the_example_gives_pytorchs_result() -> Outcome {
    check_example();
    Ok(())
}

/// Runs the example, which takes a GPU if there is one, and returns its log.
pub fn check_example() -> String {
    let mut text = String::from("10\n");
    let layers = [
        ("conv1", 6, 25),
        ("conv2", 16, 150),
        ("fc1", 120, 400),
        ("fc2", 84, 120),
        ("fc3", 10, 84),
    ];
    for (name, outputs, inputs) in layers {
        for (part, count) in [("weight", outputs * inputs), ("bias", outputs)] {
            let values = (0..count).map(|index: i64| (index * index % 101 - 50) as f32 / 256.0);
            text += &format!("{name}.{part} {count}");
            text.extend(values.map(|value| format!(" {:08x}", value.to_bits())));
            text += "\n";
        }
    }
    let sandbox = Sandbox::new();
    sandbox.write("lenet5.wts", &text);
    let Run { stdout: said, stderr: log, .. } = sandbox.run("network lenet5.wts").exits(0);
    assert_eq!(said.lines().count(), 10);
    for (line, expected) in said.lines().zip(fixture().get("lenet").unwrap()) {
        assert!((line[3..].parse::<f32>().unwrap() - expected).abs() < 1e-3, "{said}");
    }
    sandbox.write("cut.wts", &text[..1000]);
    assert_says!(
        sandbox.run("network cut.wts").exits(1).stderr,
        "cut.wts",
        "line 2",
        "conv1.weight"
    );
    log
}
