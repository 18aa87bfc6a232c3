//! A small network for each feature, and the numbers that it must give.

use std::{
    fs,
    ops::{ControlFlow, RangeBounds},
};

use half::{bf16, f16};
use ndarray::{
    Array, Array1, Array2, Array4, ArrayView, Dimension, Ix0, Ix1, Ix2, IxDyn, arr0, array,
};
use serde::{Deserialize, Serialize};
use trt_onnx::{
    DataType::{Bf16, Bool, F16, F32, I32, I64, U8},
    Dim, GraphBuilder, shape,
};

use super::weights::{quantizing, refit, streaming};
use crate::{
    Builder, Cache, ContextOptions, Device, DeviceTensor, Engine, Error, ErrorKind, Flavor, Input,
    LoadOptions, Onnx, Plan, Pool, ShapeRange, TacticSource, diagnosis::Problem, tensorrt,
};

/// Why a check did not pass.
///
/// A check is skipped only when it says so itself. An error is always a failure, even one that
/// claims that something is not supported.
#[derive(Serialize, Deserialize)]
pub(super) enum Stop {
    Skipped(String),
    Failed(Problem),
}

impl Stop {
    pub(super) fn failed(message: String) -> Self {
        Self::Failed(Problem { kind: ErrorKind::Other, message })
    }
}

pub(super) type Result<T> = std::result::Result<T, Stop>;

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed((&error).into())
    }
}

/// Something that TensorRT can do, and the check that it works on this machine.
pub(super) struct Feature {
    pub name: &'static str,
    /// What it covers, for the report.
    pub what: &'static str,
    pub check: fn(&Device) -> Result<()>,
}

macro_rules! features {
    ($($name:ident: $what:literal,)*) => {
        pub(super) const ALL: &[Feature] =
            &[$(Feature { name: stringify!($name), what: $what, check: $name },)*];
    };
}

features! {
    types: "f16, i32, bool and scalars",
    newer_types: "bf16, u8 and i64",
    own_types: "the fp32 part of an fp16 model stays in fp32",
    fp16: "fp16, with normalisation kept in fp32",
    int8_q_dq: "INT8 from Q/DQ nodes",
    calibration: "INT8 by TensorRT's calibrator",
    quantizing: "INT8 by trt's calibration",
    refit: "new weights, by name and from a model",
    streaming: "weights that are streamed from the host",
    profiles: "dynamic shapes in two profiles, as CUDA graphs",
    sharing: "two contexts on one profile",
    shape_tensors: "a shape that is an input",
    data_shapes: "an output whose shape depends on the data",
    tasks: "a saved plan, device tensors, background runs and a pool",
    layers: "layers' times and the inspector",
    instance_norm: "instance normalisation, a plugin that needs cuDNN on TensorRT 8",
    stock_plugins: "RoiAlign, one of NVIDIA's plugins",
    options: "workspace, tactic sources, the timing cache and cancelling",
    newer_options: "an optimisation level and hardware compatibility",
}

fn require(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Stop::failed(otherwise.into())) }
}

/// Fails unless the shapes are equal, and each value is within `slack` of the wanted one.
fn expect<D: Dimension>(
    actual: ArrayView<f32, IxDyn>,
    wanted: &Array<f32, D>,
    slack: f32,
) -> Result<()> {
    if actual.shape() != wanted.shape() {
        return Err(Stop::failed(format!(
            "it gave the shape {:?}, not {:?}",
            actual.shape(),
            wanted.shape()
        )));
    }
    let is_near = |actual: f32, wanted: f32| (actual - wanted).abs() <= slack;
    match actual.iter().zip(wanted).find(|(actual, wanted)| !is_near(**actual, **wanted)) {
        Some((actual, wanted)) => {
            Err(Stop::failed(format!("it gave {actual} where the CPU gives {wanted}")))
        }
        None => Ok(()),
    }
}

/// Skips the check unless this TensorRT has the feature. `releases` are the standard releases that
/// have it, and `is_in_rtx` says whether TensorRT-RTX does.
pub(super) fn needs(releases: impl RangeBounds<(u32, u32)>, is_in_rtx: bool) -> Result<()> {
    let release = tensorrt::library()?.interface();
    let has = match release.flavor {
        Flavor::Rtx => is_in_rtx,
        _ => releases.contains(&(release.major, release.minor)),
    };
    if has { Ok(()) } else { Err(Stop::Skipped(format!("{release} lacks it"))) }
}

/// Skips the check unless the GPU `has` the feature.
fn needs_gpu(device: &Device, has: bool) -> Result<()> {
    let architecture = device.model().compute_capability;
    if has { Ok(()) } else { Err(Stop::Skipped(format!("{architecture} lacks it"))) }
}

pub(super) fn load(device: &Device, plan: &Plan) -> Result<Engine> {
    Ok(Engine::from_plan(device, plan, &LoadOptions::new().cache(Cache::off()))?)
}

pub(super) fn onnx(model: &GraphBuilder) -> Result<Onnx> {
    Ok(Onnx::from_bytes(model.to_bytes())?)
}

/// Builds a network for the builder's GPU, and loads it there.
pub(super) fn build(builder: Builder, model: &GraphBuilder) -> Result<Engine> {
    load(builder.device().expect("it was made for one"), &builder.build(&onnx(model)?)?)
}

/// Runs a network on the input `x`, and compares its output with `y`.
pub(super) fn compare<D: Dimension, E: Dimension>(
    engine: &Engine,
    x: &Array<f32, D>,
    y: &Array<f32, E>,
    slack: f32,
) -> Result<()> {
    expect(engine.context()?.run([("x", x)])?.view("y")?, y, slack)
}

/// Varied multiples of a sixteenth from -1 to 1, which every type here holds exactly.
pub(super) fn values<D: Dimension>(
    shape: impl ndarray::ShapeBuilder<Dim = D>,
    seed: usize,
) -> Array<f32, D> {
    let mut count = seed;
    Array::from_shape_simple_fn(shape, || {
        count += 1;
        (count * 7919 % 1009 % 33) as f32 / 16.0 - 1.0
    })
}

pub(super) fn flat<D: Dimension>(array: &Array<f32, D>) -> Vec<f32> {
    array.iter().copied().collect()
}

/// A network that doubles rows of three values.
fn doubling(rows: impl Into<Dim>) -> GraphBuilder {
    let shape = [rows.into(), 3.into()];
    let mut model = GraphBuilder::new("doubling");
    model.input("x", F32, &shape).nodes(&["y = Add x x"]).output("y", F32, &shape);
    model
}

fn check_doubling(engine: &Engine) -> Result<()> {
    compare(engine, &values((2, 3), 0), &(values((2, 3), 0) * 2.0), 0.0)
}

fn types(device: &Device) -> Result<()> {
    let mut model = GraphBuilder::new("check");
    model
        .input("h", F16, shape![2])
        .input("n", I32, shape![2])
        .input("b", Bool, shape![2])
        .input("s", F32, shape![])
        .nodes(&["h2 = Add h h", "n2 = Add n n", "b2 = Not b", "s2 = Add s s"])
        .output("h2", F16, shape![2])
        .output("n2", I32, shape![2])
        .output("b2", Bool, shape![2])
        .output("s2", F32, shape![]);
    let mut context = build(Builder::new(device), &model)?.context()?;
    let h = array![1.5, -3.0].mapv(f16::from_f32);
    let n = array![100_000_001, -7];
    let b = array![true, false];
    let s = arr0(0.1_f32);
    let got = context.run([
        ("h", Input::from(&h)),
        ("n", (&n).into()),
        ("b", (&b).into()),
        ("s", (&s).into()),
    ])?;
    require(got.view::<f16, Ix1>("h2")? == &h + &h, "f16 came out wrong")?;
    require(got.view::<i32, Ix1>("n2")? == &n + &n, "i32 came out wrong")?;
    require(got.view::<bool, Ix1>("b2")? == !&b, "bool came out wrong")?;
    require(got.view::<f32, Ix0>("s2")? == &s + &s, "a scalar came out wrong")
}

fn newer_types(device: &Device) -> Result<()> {
    needs((10, 0).., true)?;
    needs_gpu(device, device.model().compute_capability.major >= 8)?;
    let mut model = GraphBuilder::new("check");
    model
        .input("b", Bf16, shape![2])
        .input("u", U8, shape![2])
        .input("n", I64, shape![2])
        .nodes(&["b2 = Add b b", "u2 = Cast u to=f32", "n2 = Add n n"])
        .output("b2", Bf16, shape![2])
        .output("u2", F32, shape![2])
        .output("n2", I64, shape![2]);
    let mut context = build(Builder::new(device), &model)?.context()?;
    let b = array![1.5, -3e30].mapv(bf16::from_f32);
    let u = array![7_u8, 255];
    let n = array![-1_i64, 1 << 40];
    let got = context.run([("b", Input::from(&b)), ("u", (&u).into()), ("n", (&n).into())])?;
    require(got.view::<bf16, Ix1>("b2")? == &b + &b, "bf16 came out wrong")?;
    require(got.view::<i64, Ix1>("n2")? == &n + &n, "i64 came out wrong")?;
    expect(got.view("u2")?, &u.mapv(f32::from), 0.0)
}

/// A graph with only the weights for [`AMPLIFYING`], by which each convolution multiplies by `gain`.
fn amplifier(gain: f32) -> GraphBuilder {
    let centre = |(out, at, y, x)| if (out, y, x) == (at, 1, 1) { gain } else { 0.0 };
    let weights = Array4::from_shape_fn((64, 64, 3, 3), centre);
    let mut model = GraphBuilder::new("amplifier");
    model.initializer("w", weights.shape(), &flat(&weights));
    model
}

/// Two convolutions from `a` to `y`. They are large enough for the builder to prefer a narrower
/// type, where it may.
const AMPLIFYING: [&str; 2] =
    ["b = Conv a w kernel_shape=3,3 pads=1,1,1,1", "y = Conv b w kernel_shape=3,3 pads=1,1,1,1"];
const PICTURE: (usize, usize, usize, usize) = (1, 64, 64, 64);

fn own_types(device: &Device) -> Result<()> {
    let mut model = amplifier(1024.0);
    model
        .input("x", F16, shape![1, 64, 64, 64])
        .nodes(&["a = Cast x to=f32"])
        .nodes(&AMPLIFYING)
        .output("y", F32, shape![1, 64, 64, 64]);
    let engine = build(Builder::new(device), &model)?;
    // The results are far beyond fp16's 65504.
    let x = values(PICTURE, 0);
    let halves = x.mapv(f16::from_f32);
    let y = &x * 1024.0 * 1024.0;
    expect(engine.context()?.run([("x", &halves)])?.view("y")?, &y, 2000.0)
}

fn fp16(device: &Device) -> Result<()> {
    let x = values((256, 256), 0) * 64.0;
    let w = values((256, 256), 5) * 4.0;
    let mut model = GraphBuilder::new("check");
    model
        .input("x", F32, shape![256, 256])
        .initializer("w", &[256, 256], &flat(&w))
        .initializer("two", &[], &[2.0_f32])
        .initializer("small", &[], &[1e-5_f32])
        .nodes(&[
            "h = MatMul x w",
            "mean = ReduceMean h",
            "d = Sub h mean",
            "squares = Pow d two",
            "variance = ReduceMean squares",
            "padded = Add variance small",
            "spread = Sqrt padded",
            "y = Div d spread",
        ])
        .output("y", F32, shape![256, 256]);
    let engine = build(Builder::new(device).fp16(true), &model)?;
    // The squares are beyond fp16's 65504.
    let product = x.dot(&w);
    compare(&engine, &x, &((&product - product.sum() / 65536.0) / product.std(0.0)), 0.05)
}

fn int8_q_dq(device: &Device) -> Result<()> {
    let x = values((256, 256), 0);
    let w = values((256, 256), 5);
    let mut model = GraphBuilder::new("check");
    model
        .input("x", F32, shape![256, 256])
        .initializer("w", &[256, 256], &flat(&w))
        .initializer("scale", &[], &[1.0_f32 / 16.0])
        .initializer("zero", &[], &[0_i8])
        .nodes(&[
            "qx = QuantizeLinear x scale zero",
            "dx = DequantizeLinear qx scale zero",
            "qw = QuantizeLinear w scale zero",
            "dw = DequantizeLinear qw scale zero",
            "y = MatMul dx dw",
        ])
        .output("y", F32, shape![256, 256]);
    needs_int8(device)?;
    // Quantising rounds the offset away, so only a network that really quantises matches.
    compare(&build(Builder::new(device), &model)?, &(&x + 0.02), &x.dot(&w), 0.01)
}

pub(super) fn needs_int8(device: &Device) -> Result<()> {
    let architecture = device.model().compute_capability;
    needs_gpu(device, !matches!((architecture.major, architecture.minor), (..=5, _) | (6, 0 | 2)))
}

fn calibration(device: &Device) -> Result<()> {
    needs(..(11, 0), false)?;
    needs_int8(device)?;
    let batches =
        |index| Ok((index < 4).then(|| vec![("a".into(), values(PICTURE, index).into())]));
    let mut model = amplifier(1.0);
    let picture = shape![1, 64, 64, 64];
    model.input("a", F32, picture).nodes(&AMPLIFYING).output("y", F32, picture);
    let engine = build(Builder::new(device).calibrate("ramps", batches), &model)?;
    let a = values(PICTURE, 99);
    expect(engine.context()?.run([("a", &a)])?.view("y")?, &a, 0.1)
}

fn rows(least: usize, most: usize) -> ShapeRange {
    ShapeRange::new(&[least, 3], &[most, 3], &[most, 3])
}

fn profiles(device: &Device) -> Result<()> {
    let builder = Builder::new(device).shape("x", rows(1, 4)).next_profile().shape("x", rows(5, 8));
    let engine = build(builder, &doubling("rows"))?;
    let mut contexts = [engine.context()?, engine.context_with(&ContextOptions::new().profile(1))?];
    for (run, count) in [1, 6, 3, 8, 3, 8, 3, 8].into_iter().enumerate() {
        let x = values((count, 3), run);
        expect(contexts[usize::from(count > 4)].run([("x", &x)])?.view("y")?, &(&x * 2.0), 0.0)?;
    }
    require(contexts.iter().all(|it| it.is_replaying()), "no CUDA graph could be captured")
}

fn sharing(device: &Device) -> Result<()> {
    needs((8, 6).., true)?;
    let engine = build(Builder::new(device).shape("x", rows(1, 4)), &doubling("rows"))?;
    let mut first = engine.context()?;
    check_doubling(&engine)?;
    let x = values((3, 3), 9);
    expect(first.run([("x", &x)])?.view("y")?, &(&x * 2.0), 0.0)
}

fn shape_tensors(device: &Device) -> Result<()> {
    let mut model = GraphBuilder::new("check");
    model
        .input("x", F32, shape![1, 1])
        .input("size", I32, shape![2])
        .nodes(&["wide = Cast size to=i64", "y = Expand x wide"])
        .output("y", F32, shape!["rows", "columns"]);
    let builder = Builder::new(device).shape("size", ShapeRange::new(&[1, 1], &[2, 2], &[8, 8]));
    let mut context = build(builder, &model)?.context()?;
    [5, 2].into_iter().try_for_each(|count| {
        let x = array![[1.5_f32]];
        let size = array![count as i32, 3];
        let got = context.run([("x", Input::from(&x)), ("size", (&size).into())])?;
        expect(got.view("y")?, &Array2::from_elem((count, 3), 1.5), 0.0)
    })
}

fn data_shapes(device: &Device) -> Result<()> {
    needs((8, 5).., false)?;
    let mut model = GraphBuilder::new("check");
    model.input("x", F32, shape![60]).output("y", I32, shape![1, "found"]);
    model.nodes(&["at = NonZero x", "y = Cast at to=i32"]);
    let mut context = build(Builder::new(device), &model)?.context()?;
    [7, 20, 1].into_iter().try_for_each(|step| {
        let x = Array1::from_shape_fn(60, |at| f32::from(at % step == 0));
        let places = context.run([("x", &x)])?.view::<i32, Ix2>("y")?;
        require(places.iter().copied().eq((0..60).step_by(step)), "the places came out wrong")
    })
}

fn folder() -> Result<tempfile::TempDir> {
    Ok(tempfile::tempdir().map_err(Error::io("make a folder in", &std::env::temp_dir()))?)
}

fn tasks(device: &Device) -> Result<()> {
    let folder = folder()?;
    let path = folder.path().join("doubling.plan");
    Builder::new(device).build(&onnx(&doubling(2))?)?.save(&path)?;
    let engine = load(device, &Plan::read(&path)?)?;
    // Without its record, the header and the engine's name must still say which GPU it is for.
    let bare = Plan::from_bytes(fs::read(&path).map_err(Error::io("read", &path))?)?;
    require(load(device, &bare)?.target().is_some(), "a plan did not keep its name")?;

    let x = values((2, 3), 0);
    let mut context = engine.context()?;
    let on_device = DeviceTensor::from_array(device, &x)?;
    expect(context.run_on_device([("x", &on_device)])?.to_array("y")?.view(), &(&x * 2.0), 0.0)?;
    expect(context.submit([("x", x.clone())]).wait().1?.view("y")?, &(&x * 2.0), 0.0)?;
    let pool = Pool::new(&engine, 2)?;
    let runs = Vec::from_iter((0..8).map(|seed| pool.submit([("x", values((2, 3), seed))])));
    runs.into_iter().enumerate().try_for_each(|(seed, run)| {
        expect(run.wait()?.view("y")?, &(values((2, 3), seed) * 2.0), 0.0)
    })
}

fn layers(device: &Device) -> Result<()> {
    needs((8, 2).., true)?;
    let engine = build(Builder::new(device).detailed_layers(true), &doubling(2))?;
    require(engine.layers_json()?.contains("Layers"), "the inspector named no layers")?;
    let mut context = engine.context_with(&ContextOptions::new().layer_times(true))?;
    let times = context.run([("x", &values((2, 3), 0))])?.layer_times();
    require(!times.is_empty(), "no layer was timed")
}

fn instance_norm(device: &Device) -> Result<()> {
    let mut model = GraphBuilder::new("check");
    model
        .input("x", F32, shape![1, 1, 8, 8])
        .initializer("scale", &[1], &[2.0_f32])
        .initializer("bias", &[1], &[0.5_f32])
        .nodes(&["y = InstanceNormalization x scale bias"])
        .output("y", F32, shape![1, 1, 8, 8]);
    let x = values((1, 1, 8, 8), 0);
    let y = (&x - x.sum() / 64.0) / x.std(0.0) * 2.0 + 0.5;
    compare(&build(Builder::new(device), &model)?, &x, &y, 0.01)
}

fn stock_plugins(device: &Device) -> Result<()> {
    needs((8, 5).., false)?;
    let mut model = GraphBuilder::new("check");
    model
        .input("x", F32, shape![1, 2, 8, 8])
        .initializer("boxes", &[1, 4], &[1.0_f32, 1.0, 6.0, 6.0])
        .initializer("which", &[1], &[0_i64])
        .nodes(&["y = RoiAlign x boxes which"])
        .output("y", F32, shape![1, 2, 1, 1]);
    let x = Array4::from_shape_fn((1, 2, 8, 8), |(_, channel, ..)| 3.0 + channel as f32);
    compare(&build(Builder::new(device), &model)?, &x, &array![[[[3.0]], [[4.0]]]], 0.01)
}

fn options(device: &Device) -> Result<()> {
    let folder = folder()?;
    let builder =
        Builder::new(device).workspace(1 << 24).timing_cache(folder.path().join("timings"));
    let builder = builder.tactic_source(TacticSource::JitConvolutions, false);
    // The second build reads the first one's timings.
    (0..2).try_for_each(|_| check_doubling(&build(builder.clone(), &doubling(2))?))?;
    match builder.progress(|_| ControlFlow::Break(())).build(&onnx(&doubling(2))?) {
        Err(Error::Cancelled) => Ok(()),
        Err(error) => Err(error.into()),
        Ok(_) => require(false, "a build could not be cancelled"),
    }
}

fn newer_options(device: &Device) -> Result<()> {
    needs((8, 6).., true)?;
    // JetPack has no hardware compatibility.
    let is_portable = device.model().compute_capability.major >= 8 && !device.is_integrated();
    let builder = Builder::new(device).optimization_level(0).hardware_compatible(is_portable);
    check_doubling(&build(builder, &doubling(2))?)
}
