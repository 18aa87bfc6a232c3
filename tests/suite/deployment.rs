//! The options for deploying an engine, and the batcher, with no GPU.

use std::{env, sync::mpsc};

use trt::{
    Backend, Batcher, BatcherOptions, Builder, Cache, DataType, Device, DlaPool, Engine, Error,
    Flavor, LoadOptions, Session, SessionOptions, TensorFormat, Weights,
    ndarray::{Array2, Ix2, array},
};

use crate::{
    gpu::{self, batcher::Stall, rows},
    support::{
        Outcome, Run, Sandbox, assert_says, doubles, native, need,
        onnx::{self, F32, I64, Model},
        tests,
    },
};

tests! {
    the_gpus_tests_pass_on_each_family_of_doubles,
    carried_state_is_never_copied,
    the_cpu_carries_state,
    the_cpu_batches_requests,
    a_request_that_fails_in_the_model_fails_alone,
    contradictory_options_are_refused,
    rtx_builds_each_kind_of_plan_with_no_gpu,
    a_dla_core_is_chosen_and_remembered,
    a_failed_refit_never_runs,
    rows_that_depend_on_the_data_are_not_handed_out,
    a_fault_is_told_though_no_caller_looks,
    a_dynamic_batch_needs_no_shapes;
    children: run_with_and_without_state, batch_counted_rows, batch_until_a_fault, use_a_dla,
        fail_to_refit, open_a_dynamic_model,
}

fn on_cpu(model: Model) -> Session {
    SessionOptions::new().backend(Backend::Cpu).open_onnx(&model.onnx()).unwrap()
}

fn the_gpus_tests_pass_on_each_family_of_doubles() -> Outcome {
    for double in doubles::families()? {
        for (group, count) in [("weights", 4), ("state", 4), ("batcher", 2)] {
            let sandbox = double.sandbox();
            let mut command = sandbox.prepare(native(env::current_exe().unwrap()));
            command.args([&format!("gpu::{group}::"), "--skip", "::real_", "--skip", "::alone_"]);
            let run = Run::of(command.env("TRT_TEST_REQUIRE", "gpu,tensorrt,refit"));
            assert_says!(run.exits(0).stdout, format!("ok. {count} passed"));
        }
    }
    Ok(())
}

/// Six runs are enough for a direct launch, a capture and a replay with either of the two buffers.
fn carried_state_is_never_copied() -> Outcome {
    let plain = "copy: up 24\ncopy: down 24\n".repeat(6);
    for double in doubles::families()? {
        let run = double.sandbox().set("DOUBLE_COPIES", "1").child("run_with_and_without_state");
        assert_eq!(
            run.exits(0).stdout,
            format!("{plain}copy: up 24\nsteps\ndone\ncopy: down 24\n")
        );
    }
    Ok(())
}

fn run_with_and_without_state() -> Outcome {
    let (mut context, x) = (gpu::doubling(&need::gpu()?).context().unwrap(), rows(2, 1));
    (0..6).for_each(|_| _ = context.run([("x", &x)]).unwrap());
    context.carry("y", "x", &x).unwrap();
    println!("steps");
    (0..6).for_each(|_| _ = context.run(gpu::state::NOTHING).unwrap());
    println!("done");
    assert_eq!(context.state("x").unwrap().to_array::<f32>().unwrap(), (x * 64.0).into_dyn());
    Ok(())
}

fn the_cpu_carries_state() -> Outcome {
    gpu::state::check_accumulating(on_cpu(gpu::state::accumulating()));
    Ok(())
}

fn the_cpu_batches_requests() -> Outcome {
    // The fixed batch is padded.
    for rows in [-1, 4] {
        gpu::batcher::check_rows(&Batcher::new(on_cpu(onnx::doubling(rows))).unwrap());
        gpu::batcher::check_waiting(Batcher::new(on_cpu(onnx::doubling(rows))).unwrap());
    }
    let summing = Model::default().input("x", F32, &[-1, 3]).node_with(
        "ReduceSum",
        &["x"],
        "y",
        &[("keepdims", 0)],
    );
    let batcher = Batcher::new(on_cpu(summing.output("y", F32, &[]))).unwrap();
    assert_says!(batcher.submit([("x", rows(2, 0))]).wait().unwrap_err(), "\"y\" is scalar");
    let mut stateful = on_cpu(onnx::doubling(-1));
    stateful.carry("y", "x", &rows(1, 0)).unwrap();
    assert_says!(Batcher::new(stateful).unwrap_err(), "carries state");
    let turned = Model::default().input("x", F32, &[-1, 3]).node("Transpose", &["x"], "y");
    let error = Batcher::new(on_cpu(turned.output("y", F32, &[3, -1]))).unwrap_err();
    assert_says!(error, "the output y f32 3x?");
    Ok(())
}

/// An index beyond the table passes every check of shape and type. Rows of another length wait for
/// a batch of their own.
fn a_request_that_fails_in_the_model_fails_alone() -> Outcome {
    let model =
        Model::default().input("x", I64, &[-1, -2]).constant("table", I64, &[3], &[10_i64, 11, 12]);
    let batcher = Batcher::new(on_cpu(model.node("Gather", &["table", "x"], "y").output(
        "y",
        I64,
        &[-1, -2],
    )))
    .unwrap();
    let submit = |x: Array2<i64>| batcher.submit([("x", x)]);
    let stall = Stall::new(|| submit(array![[0]]));
    let before = batcher.counts().batches;
    let pending = [array![[2]], array![[1, 0]], array![[7]], array![[0], [1]]].map(submit);
    drop(stall);
    let results =
        pending.map(|it| it.wait().ok().map(|it| it.view::<i64, Ix2>("y").unwrap().to_owned()));
    assert_eq!(
        results,
        [Some(array![[12]]), Some(array![[11, 10]]), None, Some(array![[10], [11]])]
    );
    assert_eq!(batcher.counts().batches - before, 2);
    Ok(())
}

fn contradictory_options_are_refused() -> Outcome {
    need::rtx()?;
    let (new, model) = (Builder::portable, onnx::perceptron(8, 16, 1).onnx());
    let scales = trt::CalibrationCache::uniform(&model, 0.1);
    for (builder, says) in [
        (new().fp16(true).bf16(true), "fp16 and bf16"),
        (new().refittable(true).int8_scales(scales), "a calibrated plan"),
        (new().gpu_fallback(true), "without a DLA"),
        (new().fp16(true).dla(0), "a DLA on TensorRT-RTX"),
        (new().exclude_lean_runtime(true), "not version-compatible"),
        (new().version_compatible(true), "has no lean one"),
        (new().timing_iterations(0), "no runs"),
        (new().max_aux_streams(u32::MAX), "above 2147483647"),
        (new().io_format("z", DataType::F16, &[]), "no input or output named \"z\""),
        (new().io_format("x", DataType::I8, &[]), "i8 for tensor \"x\""),
    ] {
        assert_says!(builder.build(&model).unwrap_err(), says, "help: ");
    }
    Ok(())
}

fn rtx_builds_each_kind_of_plan_with_no_gpu() -> Outcome {
    need::rtx()?;
    need::no_gpu()?;
    let (new, model) = (Builder::portable, onnx::perceptron(8, 512, 1).onnx());
    let size = |builder: Builder| {
        builder.build(&model).unwrap().as_bytes().len() as f64 / model.as_bytes().len() as f64
    };
    for builder in [
        new().version_compatible(true).exclude_lean_runtime(true),
        new().weight_streaming(true),
        new().sparse_weights(true).max_aux_streams(0).timing_iterations(2),
        new().io_format("x", DataType::F16, &[TensorFormat::Linear]).direct_io(true),
    ] {
        assert!(size(builder) > 1.0);
    }
    assert_says!(new().tf32(false).build(&model).unwrap_err(), "NVIDIA_TF32_OVERRIDE=0");
    assert!((0.5..0.6).contains(&size(new().bf16(true))));
    for builder in [new().refittable(true), new().strip_weights(true)] {
        assert_says!(builder.build(&model).unwrap_err(), "a plan to refit", "build on a GPU");
    }

    let sandbox = Sandbox::new();
    let plan = new().fp16(true).io_format("y", DataType::F16, &[]).build(&model).unwrap();
    plan.save(sandbox.path("a.plan")).unwrap();
    assert_eq!(sandbox.run("trt inspect a.plan --json").json()["outputs"][0]["data_type"], "f16");
    Ok(())
}

fn a_dla_core_is_chosen_and_remembered() -> Outcome {
    for double in doubles::families()?.into_iter().filter(|it| it.release.flavor != Flavor::Rtx) {
        double
            .sandbox()
            .set("DOUBLE_DLAS", "2")
            .set("DOUBLE_PLAN", "fixed")
            .child("use_a_dla")
            .exits(0);
    }
    Ok(())
}

fn use_a_dla() -> Outcome {
    let (device, model) = (Device::new(0).unwrap(), onnx::doubling(1).onnx());
    let builder =
        Builder::new(&device).gpu_fallback(true).dla_memory(DlaPool::Sram, 1 << 19).dla(1);
    assert_says!(builder.build(&model).unwrap_err(), "fp32 on a DLA");
    let builder = builder.fp16(true);
    assert_says!(
        builder.clone().dla(2).build(&model).unwrap_err(),
        "DLA core 2 on a machine with 2"
    );
    let plan = builder.build(&model).unwrap();
    assert_says!(String::from_utf8_lossy(plan.as_bytes()), "\nfallback\ndla=1");

    let load = |options: LoadOptions| Engine::from_plan(&device, &plan, &options);
    assert_says!(load(LoadOptions::new().dla_core(2)).unwrap_err(), "DLA core 2");
    let mut context = load(LoadOptions::new()).unwrap().context().unwrap();
    (0..3).for_each(|_| _ = context.run([("x", &rows(1, 0))]).unwrap());
    assert!(!context.is_replaying());
    Ok(())
}

fn a_failed_refit_never_runs() -> Outcome {
    let double = doubles::newest(Flavor::Rtx)?;
    for (variable, value, says) in [
        ("DOUBLE_SKIPS", "1", "whose refit failed"),
        ("DOUBLE_FAIL_AT", "refitCudaEngine", "whose refit failed"),
        ("DOUBLE_PARTNER", "bias", "needs new values for [\"bias\"] too"),
    ] {
        let run = double
            .sandbox()
            .set("DOUBLE_PLAN", "fixed")
            .set(variable, value)
            .child("fail_to_refit");
        assert_says!(run.exits(0).stdout, says);
    }
    Ok(())
}

fn fail_to_refit() -> Outcome {
    let device = Device::new(0).unwrap();
    let plan = Builder::new(&device).refittable(true).build(&onnx::scaling(1, 3.0).onnx()).unwrap();
    let mut engine = Engine::from_plan(&device, &plan, &LoadOptions::new()).unwrap();
    let error =
        engine.refit(&Weights::new().with("factor", &array![5.0_f32]).unwrap()).unwrap_err();
    // Weights that were refused have changed nothing.
    assert_eq!(engine.to_plan().is_ok(), matches!(error, Error::Refit { .. }));
    println!("{}", engine.context().err().unwrap_or(error));
    Ok(())
}

fn a_dynamic_batch_needs_no_shapes() -> Outcome {
    let sandbox = doubles::newest(Flavor::Rtx)?.sandbox();
    sandbox.write("model.onnx", onnx::doubling(-1).bytes());
    sandbox.child("open_a_dynamic_model").exits(0);
    Ok(())
}

fn open_a_dynamic_model() -> Outcome {
    let engine = Engine::from_onnx(&Device::new(0).unwrap(), "model.onnx").unwrap();
    let options = SessionOptions::new().backend(Backend::Gpu(0)).cache(Cache::off());
    for mut session in [engine.into(), options.open("model.onnx").unwrap()] {
        let x = trt::Input::slice(&[1.0_f32, 2.0, 3.0], &[1, 3]).unwrap();
        assert_eq!(
            session.run([("x", x)]).unwrap().get::<f32, Ix2>("y").unwrap(),
            array![[2.0, 4.0, 6.0]]
        );
    }
    let wrong = options.shape("x", trt::ShapeRange::fixed(&[1, 4])).open("model.onnx");
    assert_says!(wrong.unwrap_err(), "axis 1 is fixed at 3");
    Ok(())
}

fn rows_that_depend_on_the_data_are_not_handed_out() -> Outcome {
    doubles::newest(Flavor::Rtx)?
        .sandbox()
        .set("DOUBLE_PLAN", "counted")
        .child("batch_counted_rows")
        .exits(0);
    Ok(())
}

/// The double gives one row, which happens to be as many as the batch has.
fn batch_counted_rows() -> Outcome {
    let batcher = Batcher::new(gpu::doubling(&need::gpu()?)).unwrap();
    assert_says!(batcher.submit([("x", rows(1, 0))]).wait().unwrap_err(), "depends on the data");
    Ok(())
}

fn a_fault_is_told_though_no_caller_looks() -> Outcome {
    let mut sandbox = doubles::newest(Flavor::Rtx)?.sandbox();
    sandbox.set("DOUBLE_FAIL_AT", "cuGraphLaunch").set("DOUBLE_FAIL_WITH", "719");
    assert_says!(sandbox.child("batch_until_a_fault").exits(0).stdout, "told: the GPU faulted");
    Ok(())
}

fn batch_until_a_fault() -> Outcome {
    let (tell, told) = mpsc::channel();
    let options = BatcherOptions::new().max_batch(1).on_fault(move |it| _ = tell.send(it));
    let batcher = Batcher::with_options(gpu::doubling(&need::gpu()?), &options).unwrap();
    let _unread = Vec::from_iter((0..8).map(|seed| batcher.submit([("x", rows(1, seed))])));
    batcher.close();
    println!("told: {}", told.try_recv().unwrap());
    Ok(())
}
