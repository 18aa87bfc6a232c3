//! The real parser and builder, which TensorRT-RTX offers without a GPU, and the cache.

use std::{fs, ops::ControlFlow, os::unix::process::CommandExt};

use trt::{Builder, Error, Onnx, Plan, ShapeRange};

use crate::support::{
    Outcome, Run, Sandbox, assert_says, demo_model, doubles, need,
    onnx::{self, F32, I8, I64, Model},
    tests,
};

tests! {
    the_command_writes_a_plain_plan_and_its_record,
    real_models_build,
    a_parse_error_names_the_node,
    a_library_may_list_its_plugins,
    dynamic_inputs_need_fitting_shapes,
    progress_is_reported_and_can_cancel,
    options_that_cannot_be_had_are_refused,
    nms_inside_a_model_has_a_remedy_that_works,
    an_int8_convolution_on_rtx_1_6_is_named,
    a_failed_write_leaves_the_old_plan,
}

fn the_command_writes_a_plain_plan_and_its_record() -> Outcome {
    need::rtx()?;
    let sandbox = Sandbox::new();
    sandbox
        .link("m.onnx", demo_model())
        .run("yolo-infer build --weights m.onnx --portable")
        .exits(0);
    assert!(fs::read(sandbox.path("m.plan")).unwrap().starts_with(b"vtrt"));
    let report = sandbox.run("trt inspect m.plan --json").json();
    assert_eq!(
        [&report["target"]["portable_from"], &report["source"]["file"]],
        ["sm_80", "m.onnx"]
    );
    assert_says!(report["metadata"]["names"], "triangle");
    assert_eq!(report["outputs"][0]["shape"], serde_json::json!([1, 6300, 9]));

    assert_says!(
        sandbox.run("yolo-infer detect --weights m.plan --device cpu").fails(2),
        "only on a GPU"
    );
    assert_says!(
        sandbox.run("yolo-infer build --weights m.onnx -o m.onnx").fails(1),
        "this command reads that file"
    );
    assert_says!(
        sandbox.run("yolo-infer build --weights m.onnx -o new.onnx").fails(1),
        "a model's name"
    );
    sandbox.write("best.pt", "PK\x03\x04");
    assert_says!(
        sandbox.run("yolo-infer build --weights m.onnx -o best.pt").fails(1),
        "is not a plan"
    );
    let mut bytes = fs::read(sandbox.path("m.plan")).unwrap();
    bytes[400_000] ^= 1;
    sandbox.write("m.plan", bytes);
    assert_says!(
        sandbox.run("yolo-infer detect --weights m.plan").fails(3),
        "is damaged",
        "checksum"
    );
    Ok(())
}

fn real_models_build() -> Outcome {
    need::rtx()?;
    for name in ["yolov5n", "yolov5n-fp32", "yolov5n-dynamic", "yolov5n-dynbatch-fp16"] {
        let model = Onnx::read(need::data(&format!("models/{name}.onnx"))?).unwrap();
        let plan = yolo_infer::Detector::builder().build_plan(Builder::portable(), &model).unwrap();
        assert_eq!(plan.release(), need::tensorrt()?);
        assert!(plan.as_bytes().len() > 3_000_000);
    }
    Ok(())
}

fn a_parse_error_names_the_node() -> Outcome {
    need::rtx()?;
    let model = Model::default().input("x", F32, &[1]).node("Relu", &["x"], "r").node(
        "Frobnicate",
        &["r"],
        "y",
    );
    let error = Builder::portable().build(&model.output("y", F32, &[1]).onnx()).unwrap_err();
    assert!(matches!(error, Error::Parse { .. }));
    assert_says!(error, "node \"make_y\" (Frobnicate)");
    Ok(())
}

fn a_library_may_list_its_plugins() -> Outcome {
    need::rtx()?;
    let sandbox = Sandbox::new();
    doubles::newest(trt::Flavor::Rtx)?.compile_listed_plugin(&sandbox.path("liblisted.so"));
    sandbox.write("m.onnx", onnx::doubling(1).bytes());
    let said = sandbox.run("trt build m.onnx --plugin liblisted.so").exits(0).stderr;
    assert!(said.contains("asked for its name") && !said.contains("warning"), "{said}");
    Ok(())
}

fn dynamic_inputs_need_fitting_shapes() -> Outcome {
    need::rtx()?;
    let model = onnx::doubling(-1).onnx();
    let with = |name, range| Builder::portable().shape(name, range).build(&model);
    assert_says!(Builder::portable().build(&model).unwrap_err(), "\"x\" (?x3) is dynamic");
    assert_says!(with("z", ShapeRange::fixed(&[1, 3])).unwrap_err(), "no input named \"z\"");
    for (shapes, cause) in [
        ([[2, 3], [1, 3], [4, 3]], "rising order"),
        ([[1, 4]; 3], "axis 1 is fixed at 3"),
        ([[1, 3], [1, 3], [usize::MAX, 3]], "more than TensorRT allows"),
    ] {
        assert_says!(
            with("x", ShapeRange::new(&shapes[0], &shapes[1], &shapes[2])).unwrap_err(),
            "cannot range",
            cause
        );
    }
    with("x", ShapeRange::new(&[1, 3], &[2, 3], &[8, 3])).unwrap();
    Ok(())
}

fn progress_is_reported_and_can_cancel() -> Outcome {
    need::rtx()?;
    let (model, (sender, receiver)) =
        (Onnx::read(demo_model()).unwrap(), std::sync::mpsc::channel());
    let watched = Builder::portable().optimization_level(2).fp16(true).progress(move |progress| {
        sender.send(progress.clone()).unwrap();
        ControlFlow::Continue(())
    });
    watched.build(&model).unwrap();
    let seen: Vec<_> = receiver.try_iter().collect();
    assert!(
        seen.len() > 2 && seen[0].depth == 0 && seen.iter().all(|at| at.step <= at.steps),
        "{seen:?}"
    );

    let cancelled = Builder::portable().progress(|_| ControlFlow::Break(())).build(&model);
    assert!(matches!(cancelled, Err(Error::Cancelled { .. })));
    let panicking = Builder::portable().progress(|_| std::panic::resume_unwind(Box::new(7)));
    let payload =
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| panicking.build(&model)))
            .unwrap_err();
    assert_eq!(payload.downcast_ref(), Some(&7));
    Ok(())
}

fn options_that_cannot_be_had_are_refused() -> Outcome {
    need::rtx()?;
    for (builder, phrase) in [
        (Builder::portable().calibrate("none", |_| Ok(None)), "no convolution or matrix product"),
        (Builder::portable().optimization_level(6), "from 0 to 5"),
        (
            Builder::portable().tactic_source(trt::TacticSource::Cudnn, true),
            "Cudnn on TensorRT-RTX",
        ),
        (Builder::portable().fp16(true).keep_fp32("Absent*"), "matches no node"),
    ] {
        let error = builder.build(&onnx::doubling(1).onnx()).unwrap_err();
        assert!(matches!(error, Error::Unsupported { .. }));
        assert_says!(error, phrase);
    }
    Ok(())
}

fn nms_inside_a_model_has_a_remedy_that_works() -> Outcome {
    need::rtx()?;
    let sandbox = Sandbox::new();
    let head = Model::default().input("b", F32, &[1, 100, 4]).input("s", F32, &[1, 3, 100]);
    let head = head.node("Sigmoid", &["s"], "scores").constant("most", I64, &[1], &[10_i64]);
    let with = |operator, inputs: &[&str]| head.clone().node(operator, inputs, "kept");
    let nms = with("NonMaxSuppression", &["b", "scores", "most"]);
    for (model, operator) in [
        (nms.clone(), "(NonMaxSuppression) on TensorRT-RTX"),
        (with("EfficientNMS_TRT", &["b", "scores"]), "(EfficientNMS_TRT)"),
        (with("NonZero", &["scores"]), "(NonZero)"),
    ] {
        sandbox.write("m.onnx", model.output("kept", I64, &[-1, 3]).bytes());
        let built = sandbox.run("trt build m.onnx --portable").fails(1);
        for said in [built, sandbox.run("trt inspect m.onnx").exits(1).stdout] {
            assert_says!(said, operator, "export the model without NMS");
            assert!(!said.contains("another opset") && !said.contains("doctor"), "{said}");
        }
    }
    // A node that leads to no output does no harm.
    for model in [head, nms] {
        sandbox.write("m.onnx", model.output("scores", F32, &[1, 3, 100]).bytes());
        sandbox.run("trt build m.onnx --portable").exits(0);
        sandbox.run("trt inspect m.onnx").exits(0);
    }
    Ok(())
}

fn an_int8_convolution_on_rtx_1_6_is_named() -> Outcome {
    need::rtx()?;
    let release = need::tensorrt()?;
    need::when((release.major, release.minor) == (1, 6), "rtx-1.6", "TensorRT-RTX 1.6")?;
    let mut model = Model::default().input("x", F32, &[1, 32, 32, 32]);
    model = model.constant("w", F32, &[32, 32, 3, 3], &[0.5_f32; 32 * 32 * 9]);
    model = model.constant("zero", I8, &[], &[0_i8]).constant("scale", F32, &[], &[0.1_f32]);
    for [from, quantised, to] in [["x", "qx", "dx"], ["w", "qw", "dw"]] {
        model = model.node("QuantizeLinear", &[from, "scale", "zero"], quantised);
        model = model.node("DequantizeLinear", &[quantised, "scale", "zero"], to);
    }
    let model = model.node("Conv", &["dx", "dw"], "y").output("y", F32, &[1, 32, 30, 30]);
    let error = Builder::portable().build(&model.onnx()).unwrap_err();
    assert_says!(error, "an INT8 convolution on TensorRT-RTX 1.6", "in fp16");
    Ok(())
}

fn a_failed_write_leaves_the_old_plan() -> Outcome {
    need::rtx()?;
    let sandbox = Sandbox::new();
    let old = Builder::portable().build(&onnx::doubling(1).onnx()).unwrap();
    old.save(sandbox.path("m.plan")).unwrap();
    sandbox.link("m.onnx", demo_model());

    // A limit on file size kills the process in mid-write, or with the signal ignored fails the
    // write as a full disk does.
    for (signal, code) in [(libc::SIG_DFL, None), (libc::SIG_IGN, Some(1))] {
        let mut command = sandbox.command("yolo-infer build --weights m.onnx --portable");
        // SAFETY: both calls are safe between fork and exec.
        unsafe {
            command.pre_exec(move || {
                libc::signal(libc::SIGXFSZ, signal);
                libc::setrlimit(
                    libc::RLIMIT_FSIZE,
                    &libc::rlimit { rlim_cur: 100_000, rlim_max: 100_000 },
                );
                Ok(())
            })
        };
        let run = Run::of(&mut command);
        assert_eq!(run.code, code, "{}", run.stderr);
        let kept = Plan::read(sandbox.path("m.plan")).unwrap();
        assert!(kept.as_bytes() == old.as_bytes() && kept.target().is_some());
    }
    Ok(())
}
