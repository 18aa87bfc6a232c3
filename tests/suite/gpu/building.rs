//! Precision and the builder's options, judged by what the plans compute.

use std::fs;

use trt::{
    Builder, Device, Engine, Error, TacticSource, Target,
    ndarray::{Array2, Array4, ArrayD, IxDyn},
};

use super::{is_8, load};
use crate::support::{
    Outcome, Sandbox, assert_says, need,
    onnx::{self, F32, I8, Model},
    tests,
};

tests! {
    fp16_leaves_normalisation_in_fp32,
    a_model_with_q_dq_nodes_runs_in_int8,
    calibration_makes_an_int8_plan,
    options_work_or_name_the_release_that_they_need,
}

fn run(engine: &Engine, x: &ArrayD<f32>) -> ArrayD<f32> {
    engine.context().unwrap().run([("x", x)]).unwrap().view::<f32, IxDyn>("y").unwrap().to_owned()
}

fn largest_error(actual: &ArrayD<f32>, expected: &ArrayD<f32>) -> f32 {
    assert!(actual.iter().all(|value| value.is_finite()));
    (actual - expected).fold(0.0, |most, error| error.abs().max(most))
}

fn fp16_leaves_normalisation_in_fp32() -> Outcome {
    let device = need::engine()?;
    // A product, then a layer normalisation as old opsets spell it. The squares pass fp16's 65504.
    let weights =
        Array2::from_shape_fn((512, 512), |(i, j)| ((i * 31 + j * 17) % 23) as f32 - 11.0);
    let model = Model::default().input("x", F32, &[512, 512]).constant(
        "w",
        F32,
        &[512, 512],
        weights.as_slice().unwrap(),
    );
    let model = model.constant("two", F32, &[], &[2.0_f32]).constant("eps", F32, &[], &[1e-5_f32]);
    let model = model.node("MatMul", &["x", "w"], "h").node("ReduceMean", &["h"], "mean").node(
        "Sub",
        &["h", "mean"],
        "d",
    );
    let model =
        model.node("Pow", &["d", "two"], "square").node("ReduceMean", &["square"], "variance");
    let model =
        model.node("Add", &["variance", "eps"], "padded").node("Sqrt", &["padded"], "spread");
    let model = model.node("Div", &["d", "spread"], "y").output("y", F32, &[512, 512]).onnx();

    let x = Array2::from_shape_fn((512, 512), |(i, j)| ((i * 7 + j * j) % 19) as f32 * 3.0 - 27.0);
    let centred = x.dot(&weights) - x.dot(&weights).mean().unwrap();
    assert!(centred.iter().any(|value| value * value > 65504.0));
    let expected = (&centred / centred.pow2().mean().unwrap().sqrt()).into_dyn();

    let engine = load(
        &device,
        &Builder::new(&device).fp16(true).detailed_layers(true).build(&model).unwrap(),
    );
    let error = largest_error(&run(&engine, &x.into_dyn()), &expected);
    let layers = engine.layers_json().unwrap();
    println!("fp16 normalisation: largest error {error}");
    assert!(error < 0.02);
    assert!(["FP16", "Half", "f16"].iter().any(|name| layers.contains(name)), "{layers}");
    Ok(())
}

const CHANNELS: usize = 64;

/// Adds two 3x3 convolutions, each of which adds a channel's centre to half of the next channel's.
fn convolutions(mut model: Model, quantised: bool) -> Model {
    let tap = |(out, at, y, x)| {
        f32::from((y, x) == (1, 1))
            * (f32::from(at == out) + 0.5 * f32::from(at == (out + 1) % CHANNELS))
    };
    let weights = Array4::from_shape_fn((CHANNELS, CHANNELS, 3, 3), tap);
    let size = CHANNELS as u64;
    model = model.constant("w", F32, &[size, size, 3, 3], weights.as_slice().unwrap());
    model = model.constant("zero", I8, &[], &[0_i8]).constant("scale", F32, &[], &[1.0_f32 / 64.0]);
    let mut weights = "w";
    if quantised {
        model = model.node("QuantizeLinear", &["w", "scale", "zero"], "qw").node(
            "DequantizeLinear",
            &["qw", "scale", "zero"],
            "dw",
        );
        weights = "dw";
    }
    for (from, to) in [("x", "h"), ("h", "y")] {
        let (q, d) = (format!("q{from}"), format!("d{from}"));
        if quantised {
            model = model.node("QuantizeLinear", &[from, "scale", "zero"], &q).node(
                "DequantizeLinear",
                &[&q, "scale", "zero"],
                &d,
            );
        }
        model = model.node("Conv", &[if quantised { &d } else { from }, weights], to);
    }
    model
}

fn picture(seed: usize) -> Array4<f32> {
    Array4::from_shape_fn((4, CHANNELS, 68, 68), |(n, c, y, x)| {
        ((seed + n * 5 + c * 37 + y * 11 + x * 3) % 101) as f32 / 101.0
    })
}

/// Builds the convolutions, and checks that they are near the exact result but rounded as INT8 is.
fn assert_int8(device: &Device, builder: Builder, quantised: bool) {
    let model = convolutions(Model::default().input("x", F32, &[4, 64, 68, 68]), quantised);
    let plan = builder
        .detailed_layers(true)
        .build(&model.output("y", F32, &[4, 64, 64, 64]).onnx())
        .unwrap();
    let (engine, x) = (load(device, &plan), picture(99));
    let at = |n, c: usize, y: usize, column: usize| x[[n, c % CHANNELS, y + 2, column + 2]];
    let exact = |(n, c, y, x)| at(n, c, y, x) + at(n, c + 1, y, x) + 0.25 * at(n, c + 2, y, x);
    let expected = Array4::from_shape_fn((4, CHANNELS, 64, 64), exact).into_dyn();
    let error = largest_error(&run(&engine, &x.clone().into_dyn()), &expected);
    println!("INT8, Q/DQ {quantised}: largest error {error}");
    assert!((0.003..0.1).contains(&error));
    assert_says!(engine.layers_json().unwrap(), "Int8");
}

fn a_model_with_q_dq_nodes_runs_in_int8() -> Outcome {
    let device = need::engine()?;
    need::rtx()?;
    assert_int8(&device, Builder::new(&device), true);
    Ok(())
}

fn calibration_makes_an_int8_plan() -> Outcome {
    let device = need::engine()?;
    need::when(is_8(), "trt8", "TensorRT 8")?;
    let batches = |index| (index < 4).then(|| vec![("x".into(), picture(index).into())]);
    assert_int8(&device, Builder::new(&device).calibrate("ramps", batches), false);
    let wrong = Builder::new(&device).calibrate("ramps", batches).build(&onnx::doubling(2).onnx());
    assert!(matches!(wrong, Err(Error::WrongShape { .. })), "{wrong:?}");
    Ok(())
}

fn options_work_or_name_the_release_that_they_need() -> Outcome {
    let (device, sandbox) = (need::engine()?, Sandbox::new());
    let (model, x) = (onnx::doubling(2).onnx(), super::rows(2, 0).into_dyn());
    let builder = Builder::new(&device)
        .workspace(1 << 20)
        .tactic_source(TacticSource::JitConvolutions, false);
    let builder = builder.timing_cache(sandbox.path("timings"));
    for _ in 0..2 {
        assert_eq!(run(&load(&device, &builder.build(&model).unwrap()), &x), &x * 2.0);
        assert_eq!(fs::read(sandbox.path("timings")).is_ok_and(|bytes| !bytes.is_empty()), is_8());
    }

    for newer in [builder.clone().optimization_level(0), builder.clone().hardware_compatible(true)]
    {
        match newer.build(&model) {
            Ok(plan) => assert_eq!(run(&load(&device, &plan), &x), &x * 2.0),
            Err(Error::Unsupported { needs: Some(needs), .. }) if is_8() => {
                assert_eq!((needs.major, needs.minor), (8, 6))
            }
            Err(error) => panic!("{error}"),
        }
    }
    if is_8() {
        let notes =
            sandbox.write("timings", "these are somebody's notes, and no cache of any kind");
        assert_says!(builder.build(&model).unwrap_err(), "not a timing cache");
        assert!(fs::read(notes).unwrap().starts_with(b"these"));
    } else {
        assert!(matches!(
            builder.hardware_compatible(true).build(&model).unwrap().target(),
            Some(Target::PortableFrom(_))
        ));
    }
    Ok(())
}
