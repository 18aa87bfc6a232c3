//! Refitting, stripping, streaming and INT8. Those not named `real` also run on the doubles.

use trt::{
    Backend, Builder, Cache, DataType, Device, Engine, Error, LoadOptions, Onnx, Plan, Session,
    SessionOptions, ShapeRange, WeightBudget, Weights,
    ndarray::{Array2, Ix2, array},
};

use super::{doubling, is_8, load, rows};
use crate::support::{Outcome, Sandbox, Skip, assert_says, need, onnx, tests};

tests! {
    weights_are_replaced_by_name_and_from_a_model,
    a_refit_that_would_compute_another_model_is_refused,
    a_stripped_plan_loads_only_with_its_weights,
    weights_are_streamed_within_a_budget,
    real_refitted_layers_equal_the_cpu,
    real_precisions_and_io_types_are_close_to_the_cpu,
    real_rtx_turns_tf32_off_by_the_environment;
    children: compute_without_tf32,
}

fn builder(device: &Device) -> Builder {
    Builder::new(device).shape("x", ShapeRange::new(&[1, 3], &[2, 3], &[4, 3]))
}

/// TensorRT-RTX for CUDA 13 compiles PTX for a refittable plan that an older driver refuses.
fn built(builder: &Builder, model: &Onnx) -> Result<Plan, Skip> {
    let plan = builder.build(model);
    let is_old = plan.as_ref().is_err_and(|error| error.to_string().contains("and this driver"));
    need::when(!is_old, "refit", "a driver as new as TensorRT-RTX's CUDA").map(|()| plan.unwrap())
}

fn factor(engine: &Engine) -> f32 {
    let mut context = engine.context().unwrap();
    context.run([("x", &rows(1, 1))]).unwrap().view::<f32, Ix2>("y").unwrap()[[0, 0]]
}

fn of_model(model: onnx::Model) -> Weights {
    Weights::from_onnx(model.onnx())
}

fn weights_are_replaced_by_name_and_from_a_model() -> Outcome {
    let device = need::engine()?;
    let model = onnx::scaling(-1, 3.0).metadata("names", "old").onnx();
    let plan = built(&builder(&device).refittable(true), &model)?;
    let mut engine = load(&device, &plan);
    assert_eq!(
        (factor(&engine), engine.refittable_weights().unwrap()),
        (3.0, vec!["factor".into()])
    );

    engine.refit(&Weights::new().with("factor", &array![[5.0_f32]]).unwrap()).unwrap();
    assert_eq!(factor(&engine), 5.0);
    engine.refit(&of_model(onnx::scaling(-1, 7.0).metadata("names", "new"))).unwrap();
    assert_eq!((factor(&engine), &*engine.metadata()["names"]), (7.0, "new"));

    let sandbox = Sandbox::new();
    engine.to_plan().unwrap().save(sandbox.path("refitted.plan")).unwrap();
    let again = load(&device, &Plan::read(sandbox.path("refitted.plan")).unwrap());
    assert_eq!((factor(&again), &*again.metadata()["names"]), (7.0, "new"));
    let options = LoadOptions::new().cache(Cache::off()).refit(of_model(onnx::scaling(-1, 9.0)));
    assert_eq!(factor(&Engine::from_plan(&device, &plan, &options).unwrap()), 9.0);
    Ok(())
}

fn a_refit_that_would_compute_another_model_is_refused() -> Outcome {
    let device = need::engine()?;
    let with_limit =
        |factor, limit: f32| onnx::scaling(-1, factor).constant("limit", onnx::F32, &[], &[limit]);
    let mut engine =
        load(&device, &built(&builder(&device).refittable(true), &with_limit(3.0, 1.0).onnx())?);
    let named = |name, values: Array2<f32>| Weights::new().with(name, &values).unwrap();
    for (weights, says) in [
        (named("bias", array![[1.0]]), "no weights named \"bias\""),
        (named("factor", array![[1.0, 2.0]]), "cannot be f32 1x2"),
        (of_model(with_limit(4.0, 1.0).node("Relu", &["y"], "z")), "another graph"),
        (of_model(with_limit(4.0, 2.0)), "\"limit\" differs"),
    ] {
        assert_says!(engine.refit(&weights).unwrap_err(), says, "help: ");
    }
    // Closing a batcher gives the engine back.
    trt::Batcher::new(engine.clone()).unwrap().close();
    engine.refit(&of_model(with_limit(3.0, 1.0))).unwrap();
    let context = engine.context().unwrap();
    assert_says!(
        engine.refit(&of_model(with_limit(4.0, 1.0))).unwrap_err(),
        "a context or a clone"
    );
    drop(context);
    assert_eq!(factor(&engine), 3.0);

    let mut fixed = doubling(&device);
    assert!(fixed.refittable_weights().unwrap().is_empty());
    assert_says!(fixed.refit(&Weights::new()).unwrap_err(), "Builder::refittable");
    Ok(())
}

fn a_stripped_plan_loads_only_with_its_weights() -> Outcome {
    let device = need::engine()?;
    // TensorRT may keep a small constant in the plan, and the double has no other kind.
    let (builder, x) = if is_double(&device) {
        (builder(&device), rows(2, 1))
    } else {
        (Builder::new(&device), noise(64, 0))
    };
    let model = |seed: u8| match is_double(&device) {
        true => onnx::scaling(-1, seed.into()).onnx(),
        false => onnx::perceptron(8, 64, seed.into()).onnx(),
    };
    let computes =
        |engine: Engine, seed| error_against_cpu(engine.into(), &model(seed), &x) < 0.005;
    let stripping = builder.strip_weights(true);
    if is_8() {
        assert!(matches!(
            stripping.build(&model(3)),
            Err(Error::Unsupported { needs: Some(_), .. })
        ));
        return Ok(());
    }
    let options = LoadOptions::new().cache(Cache::off());
    let with = |plan, weights| Engine::from_plan(&device, plan, &options.clone().refit(weights));
    let plan = built(&stripping, &model(3))?;
    assert_says!(Engine::from_plan(&device, &plan, &options).unwrap_err(), "LoadOptions::refit");
    assert_says!(with(&plan, Weights::new()).unwrap_err(), "needs new values for [");
    assert_says!(with(&plan, Weights::from_onnx(model(4))).unwrap_err(), "was built with");
    let engine = with(&plan, Weights::from_onnx(model(3))).unwrap();
    assert!(computes(load(&device, &engine.to_plan().unwrap()), 3) && computes(engine, 3));

    let plan = built(&stripping.refittable(true), &model(3))?;
    assert!(computes(with(&plan, Weights::from_onnx(model(4))).unwrap(), 4));
    Ok(())
}

fn is_double(device: &Device) -> bool {
    device.model().name.starts_with("Double")
}

/// The largest difference from the CPU's result, as a share of that result's largest value.
pub fn error_against_cpu(mut session: Session, model: &Onnx, x: &Array2<f32>) -> f32 {
    let mut cpu = SessionOptions::new().backend(Backend::Cpu).open_onnx(model).unwrap();
    let [got, expected] = [&mut session, &mut cpu]
        .map(|it| it.run([("x", x)]).unwrap().get::<f32, Ix2>("y").unwrap().into_owned());
    assert!(got.iter().all(|value| value.is_finite()));
    let largest = |values: &Array2<f32>| values.fold(0.0_f32, |most, it| most.max(it.abs()));
    largest(&(&got - &expected)) / largest(&expected)
}

pub fn noise(width: usize, seed: usize) -> Array2<f32> {
    Array2::from_shape_fn((8, width), |(row, at)| {
        ((seed * 977 + row * 131 + at) as f32 * 0.77).sin()
    })
}

fn weights_are_streamed_within_a_budget() -> Outcome {
    let device = need::engine()?;
    let is_double = is_double(&device);
    let model = if is_double { onnx::doubling(-1) } else { onnx::perceptron(8, 2048, 1) }.onnx();
    let builder = if is_double { builder(&device) } else { Builder::new(&device) };
    let plan = builder.clone().weight_streaming(true).build(&model);
    if is_8() {
        assert!(matches!(plan, Err(Error::Unsupported { needs: Some(_), .. })));
        return Ok(());
    }
    let within = |plan: &Plan, budget| {
        Engine::from_plan(
            &device,
            plan,
            &LoadOptions::new().cache(Cache::off()).weight_budget(budget),
        )
    };
    let (plan, x) = (plan.unwrap(), if is_double { rows(2, 1) } else { noise(2048, 0) });
    for (budget, is_graph) in [
        (WeightBudget::Off, Some(true)),
        (WeightBudget::Bytes(0), Some(false)),
        (WeightBudget::Percent(50.0), Some(false)),
        (WeightBudget::Automatic, None),
    ] {
        let engine = within(&plan, budget).unwrap();
        let mut context = engine.context().unwrap();
        (0..3).for_each(|_| _ = context.run([("x", &x)]).unwrap());
        assert!(is_graph.is_none_or(|it| it == context.is_replaying()), "{budget:?}");
        assert!(error_against_cpu(engine.into(), &model, &x) < 0.005, "{budget:?}");
    }
    assert_says!(within(&plan, WeightBudget::Percent(101.0)).unwrap_err(), "0 to 100");
    let plain = builder.build(&model).unwrap();
    assert_says!(within(&plain, WeightBudget::Bytes(0)).unwrap_err(), "Builder::weight_streaming");
    Ok(())
}

fn real_refitted_layers_equal_the_cpu() -> Outcome {
    let device = need::engine()?;
    let model = |seed| onnx::perceptron(8, 64, seed).onnx();
    for fp16 in [false, true] {
        let mut engine =
            load(&device, &built(&Builder::new(&device).refittable(true).fp16(fp16), &model(1))?);
        engine.refit(&Weights::from_onnx(model(2))).unwrap();
        let error = |seed| error_against_cpu(engine.clone().into(), &model(seed), &noise(64, 0));
        assert!(error(2) < 0.01 && error(1) > 0.5, "fp16: {fp16}");
    }
    Ok(())
}

fn real_precisions_and_io_types_are_close_to_the_cpu() -> Outcome {
    let (device, sandbox) = (need::engine()?, Sandbox::new());
    let (model, plain) = (onnx::perceptron(8, 64, 1).onnx(), Builder::new(&device));
    let cached = plain.clone().calibration_cache(sandbox.path("scales"));
    let batch = |index| Ok((index < 20).then(|| vec![("x".into(), noise(64, index).into())]));
    let halves =
        plain.clone().io_format("x", DataType::F16, &[]).io_format("y", DataType::F16, &[]);
    let mut cases = vec![
        ("fp16 I/O", halves, 0.005),
        ("calibrated", cached.clone().calibrate("noise", batch), 0.06),
        ("from the cache", cached, 0.06),
    ];
    cases.extend(need::rtx().is_err().then(|| ("no TF32", plain.clone().tf32(false), 1e-5)));
    cases.extend((!is_8()).then(|| ("bf16", plain.bf16(true), 0.03)));
    for (name, builder, bound) in cases {
        let engine = load(&device, &builder.build(&model).unwrap());
        assert_eq!(engine.outputs()[0].data_type == DataType::F16, name == "fp16 I/O");
        let error = error_against_cpu(engine.into(), &model, &noise(64, 99));
        println!("{name}: {error}");
        assert!(error < bound, "{name}: {error}");
    }
    Ok(())
}

fn real_rtx_turns_tf32_off_by_the_environment() -> Outcome {
    need::engine().and_then(|_| need::rtx())?;
    Sandbox::new().set("NVIDIA_TF32_OVERRIDE", "0").child("compute_without_tf32").exits(0);
    Ok(())
}

fn compute_without_tf32() -> Outcome {
    let (device, model) = (need::engine()?, onnx::perceptron(8, 64, 1).onnx());
    let engine = load(&device, &Builder::new(&device).build(&model).unwrap());
    assert!(error_against_cpu(engine.into(), &model, &noise(64, 99)) < 1e-5);
    Ok(())
}
