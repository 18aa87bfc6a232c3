//! Precision and the builder's options, judged by what the plans compute.

use std::{fs, ops::ControlFlow, sync::mpsc};

use trt::{
    Builder, Engine, Error, TacticSource, Target,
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
    a_build_reports_progress_and_can_be_cancelled,
    a_stock_plugin_is_found_by_itself;
    children: run_stock_plugin,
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
        Array2::from_shape_fn((2048, 2048), |(i, j)| ((i * 31 + j * 17) % 23) as f32 - 11.0);
    let model = Model::default().input("x", F32, &[2048, 2048]).constant(
        "w",
        F32,
        &[2048, 2048],
        weights.as_slice().unwrap(),
    );
    let model = model.constant("two", F32, &[], &[2.0_f32]).constant("eps", F32, &[], &[1e-5_f32]);
    // Enough products that change nothing for fp16 to pay, where the builder chooses by speed.
    let mut model =
        model.constant("same", F32, &[2048, 2048], Array2::<f32>::eye(2048).as_slice().unwrap());
    for [from, to] in [["x", "a"], ["a", "b"], ["b", "c"], ["c", "e"], ["e", "f"]] {
        model = model.node("MatMul", &[from, "same"], to);
    }
    let model = model.node("MatMul", &["f", "w"], "h").node("ReduceMean", &["h"], "mean").node(
        "Sub",
        &["h", "mean"],
        "d",
    );
    let model =
        model.node("Pow", &["d", "two"], "square").node("ReduceMean", &["square"], "variance");
    let model =
        model.node("Add", &["variance", "eps"], "padded").node("Sqrt", &["padded"], "spread");
    let model = model.node("Div", &["d", "spread"], "y").output("y", F32, &[2048, 2048]).onnx();

    let x =
        Array2::from_shape_fn((2048, 2048), |(i, j)| ((i * 7 + j * j) % 19) as f32 * 3.0 - 27.0);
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
    assert!(["FP16", "Half", "f16"].iter().any(|name| layers.contains(name)), "{layers:.3000}");
    Ok(())
}

const CHANNELS: usize = 64;

/// Two 3x3 convolutions, each of which adds a channel's centre to half of the next channel's.
fn convolutions() -> Model {
    let tap = |(out, at, y, x)| {
        f32::from((y, x) == (1, 1))
            * (f32::from(at == out) + 0.5 * f32::from(at == (out + 1) % CHANNELS))
    };
    let weights = Array4::from_shape_fn((CHANNELS, CHANNELS, 3, 3), tap);
    let model = Model::default().input("x", F32, &[4, 64, 68, 68]).constant(
        "w",
        F32,
        &[64, 64, 3, 3],
        weights.as_slice().unwrap(),
    );
    model.node("Conv", &["x", "w"], "h").node("Conv", &["h", "w"], "y").output(
        "y",
        F32,
        &[4, 64, 64, 64],
    )
}

fn picture(seed: usize) -> Array4<f32> {
    Array4::from_shape_fn((4, CHANNELS, 68, 68), |(n, c, y, x)| {
        ((seed + n * 5 + c * 37 + y * 11 + x * 3) % 101) as f32 / 101.0
    })
}

fn a_model_with_q_dq_nodes_runs_in_int8() -> Outcome {
    let device = need::engine()?;
    let [x, w] = [37, 11].map(|step| {
        Array2::from_shape_fn((256, 256), |(i, j)| ((i * step + j * 7) % 101) as f32 / 57.0 - 0.9)
    });
    let mut model = Model::default().input("x", F32, &[256, 256]).constant(
        "w",
        F32,
        &[256, 256],
        w.as_slice().unwrap(),
    );
    model = model.constant("zero", I8, &[], &[0_i8]).constant("scale", F32, &[], &[1.0_f32 / 16.0]);
    for [from, quantised, to] in [["x", "qx", "dx"], ["w", "qw", "dw"]] {
        model = model.node("QuantizeLinear", &[from, "scale", "zero"], quantised);
        model = model.node("DequantizeLinear", &[quantised, "scale", "zero"], to);
    }
    let model = model.node("MatMul", &["dx", "dw"], "y").output("y", F32, &[256, 256]).onnx();
    let engine = load(&device, &Builder::new(&device).detailed_layers(true).build(&model).unwrap());

    let [rounded_x, rounded_w] =
        [&x, &w].map(|values| values.mapv(|value| (value * 16.0).round() / 16.0));
    let y = run(&engine, &x.clone().into_dyn());
    assert!(largest_error(&y, &rounded_x.dot(&rounded_w).into_dyn()) < 1e-3);
    assert!(largest_error(&y, &x.dot(&w).into_dyn()) > 0.05);
    assert_says!(engine.layers_json().unwrap(), "Int8");
    Ok(())
}

fn calibration_makes_an_int8_plan() -> Outcome {
    let device = need::engine()?;
    need::when(is_8(), "trt8", "TensorRT 8")?;
    let batches = |index| Ok((index < 4).then(|| vec![("x".into(), picture(index).into())]));
    let builder = Builder::new(&device).calibrate("ramps", batches).detailed_layers(true);
    let (engine, x) = (load(&device, &builder.build(&convolutions().onnx()).unwrap()), picture(99));
    assert_says!(engine.layers_json().unwrap(), "Int8");

    let at = |n, c: usize, y: usize, column: usize| x[[n, c % CHANNELS, y + 2, column + 2]];
    let exact = |(n, c, y, x)| at(n, c, y, x) + at(n, c + 1, y, x) + 0.25 * at(n, c + 2, y, x);
    let expected = Array4::from_shape_fn((4, CHANNELS, 64, 64), exact).into_dyn();
    // The mean, since calibration by entropy clips the largest values on purpose.
    let error = (run(&engine, &x.clone().into_dyn()) - &expected).abs().mean().unwrap();
    println!("calibrated INT8: mean error {error} on values around {}", expected.mean().unwrap());
    assert!((0.0005..0.05).contains(&error));

    let wrong = Builder::new(&device).calibrate("ramps", batches).build(&onnx::doubling(2).onnx());
    assert!(matches!(wrong, Err(Error::WrongShape { .. })), "{wrong:?}");
    let failing = move |index| if index < 2 { batches(index) } else { Err("it is gone".into()) };
    let failed = Builder::new(&device).calibrate("ramps", failing).build(&convolutions().onnx());
    assert_says!(failed.unwrap_err().to_string(), "batch 2", "it is gone");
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

fn a_build_reports_progress_and_can_be_cancelled() -> Outcome {
    let device = need::engine()?;
    let (model, x) = (onnx::doubling(2).onnx(), super::rows(2, 0).into_dyn());
    let cancelled = Builder::new(&device).progress(|_| ControlFlow::Break(())).build(&model);
    assert!(matches!(cancelled, Err(Error::Cancelled { .. })), "{cancelled:?}");

    let (sender, receiver) = mpsc::channel();
    let watched = Builder::new(&device).progress(move |progress| {
        sender.send(progress.clone()).unwrap();
        ControlFlow::Continue(())
    });
    assert_eq!(run(&load(&device, &watched.build(&model).unwrap()), &x), &x * 2.0);
    let seen: Vec<_> = receiver.try_iter().collect();
    assert!(seen.len() >= 2 && seen.iter().all(|at| at.step <= at.steps), "{seen:?}");
    Ok(())
}

fn a_stock_plugin_is_found_by_itself() -> Outcome {
    need::engine()?;
    let folder = need::path("TRT_TEST_STOCK", "stock", "a TensorRT with NVIDIA's plugins")?;
    let mut sandbox = Sandbox::new();
    let plan = sandbox.path("gelu.plan");
    sandbox.set("TRT_LIBRARY", folder).set("PLAN", plan);
    // The first process builds the plan. The second has only the plan to tell it of the plugin.
    for _ in 0..2 {
        sandbox.child("run_stock_plugin").exits(0);
    }
    Ok(())
}

fn run_stock_plugin() -> Outcome {
    let device = need::engine()?;
    let (path, shape) = (std::env::var("PLAN").unwrap(), [1, 1, 8, 1, 1]);
    if fs::metadata(&path).is_err() {
        let model = Model::default().input("x", F32, &shape).output("y", F32, &shape);
        let model = model.node_with("CustomGeluPluginDynamic", &["x"], "y", &[("type_id", 0)]);
        Builder::new(&device).build(&model.onnx()).unwrap().save(&path).unwrap();
    }
    let x = ArrayD::from_shape_fn(IxDyn(&[1, 1, 8, 1, 1]), |i| i[2] as f32 - 3.5);
    let y = run(&Engine::load(&device, &path).unwrap(), &x);
    assert_eq!(y.shape(), x.shape());
    for (x, y) in x.iter().zip(&y) {
        let gelu = 0.5 * x * (1.0 + (0.797_884_6 * (x + 0.044_715 * x.powi(3))).tanh());
        assert!((y - gelu).abs() < 1e-4, "gelu({x}) is {gelu}, not {y}");
    }
    Ok(())
}
