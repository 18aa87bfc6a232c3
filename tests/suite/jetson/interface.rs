//! Keeping to what the Nano's CUDA, TensorRT and ONNX parser have.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use regex::Regex;

use super::{board, nanos_tensorrts};
use crate::support::{
    Outcome, Run, Sandbox, assert_says, demo_model, doubles, native, need, onnx,
    onnx::{F32, Model},
    repository, tests,
};

tests! {
    every_driver_call_and_constant_is_in_cuda_10_2,
    a_whole_lifecycle_runs_on_a_board,
    a_later_tensorrt_8_can_be_confined_to_8_0,
    folded_models_obey_the_old_parsers_and_find_the_same_boxes,
    resized_and_widened_models_obey_the_old_parsers,
}

fn names_in(path: &Path, pattern: &Regex) -> BTreeSet<String> {
    if path.is_dir() {
        let files = fs::read_dir(path).unwrap();
        return files.flat_map(|file| names_in(&file.unwrap().path(), pattern)).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    pattern.captures_iter(&text).map(|found| found[1].into()).collect()
}

fn every_driver_call_and_constant_is_in_cuda_10_2() -> Outcome {
    let header = need::path("TRT_TEST_CUDA_10_2", "cuda10", "CUDA 10.2's cuda.h or its bindings")?;
    let version = Regex::new(r"\bCUDA_VERSION\b[^\n]* (\d+)").unwrap();
    assert_eq!(Vec::from_iter(names_in(&header, &version)), ["10020"]);
    let known = names_in(&header, &Regex::new(r"\b((?:cu[A-Z]|CU_)\w+)").unwrap());

    let function = Regex::new(r"(?:fn|int) (cu[A-Z]\w+)\(").unwrap();
    let calls = names_in(&repository("trt/src/cuda/driver.rs"), &function);
    let constants = names_in(&repository("trt/src"), &Regex::new(r"\b(CU_\w+)").unwrap());
    println!("{} calls and {} constants", calls.len(), constants.len());
    assert!(calls.len() > 30 && constants.len() > 5);
    assert_eq!(&(&calls | &constants) - &known, BTreeSet::new());
    assert_eq!(names_in(&repository("tests/doubles/cuda.cpp"), &function), calls);
    Ok(())
}

fn lifecycle(sandbox: &Sandbox) -> String {
    sandbox.write("model.onnx", onnx::doubling(-1).bytes());
    let mut command = sandbox.prepare(native(env!("CARGO_BIN_EXE_lifecycle")));
    let said = Run::of(command.arg("model.onnx").env("DOUBLE_REPORT", "1")).exits(0).stdout;
    assert!(said.ends_with(" 0 live\n"), "{said}");
    said
}

fn a_whole_lifecycle_runs_on_a_board() -> Outcome {
    for double in doubles::all()?.iter().filter(|it| it.release.flavor == trt::Flavor::Standard) {
        let said = lifecycle(&board(double));
        assert!(said.starts_with("ok\n"), "{}: {said}", double.release);
        println!("{} runs", double.release);
    }
    Ok(())
}

fn a_later_tensorrt_8_can_be_confined_to_8_0() -> Outcome {
    let later = doubles::all()?.iter().find(|it| it.release.major == 8 && it.release.minor >= 2);
    need::when(later.is_some(), "headers8", "the headers of TensorRT 8.2 or a later 8")?;
    let mut sandbox = board(later.unwrap());
    sandbox.set("TRT_CONFINE_TO_8_0", "1");
    assert!(lifecycle(&sandbox).starts_with("ok\n"));
    let refused = sandbox.run("trt build model.onnx --profilingVerbosity detailed").fails(1);
    assert_says!(refused, "on TensorRT 8.0", "8.2");
    // A pattern may name a node that folding takes out.
    let model = Model::default().input("x", F32, &[1]).node("Identity", &["x"], "same");
    sandbox.write("m.onnx", model.node("Relu", &["same"], "y").output("y", F32, &[1]).bytes());
    sandbox
        .set("DOUBLE_PLAN", "fixed")
        .run("trt build m.onnx --fp16 --keep-fp32 Identity")
        .exits(0);
    let doctor = sandbox.set("DOUBLE_PLAN", "").run("trt doctor").exits(0);
    assert_says!(doctor.stdout, "confined to the calls of 8.0");
    Ok(())
}

fn folded_models_obey_the_old_parsers_and_find_the_same_boxes() -> Outcome {
    let python = need::path("TRT_TEST_PYTHON", "python", "a Python with onnx")?;
    let mut sandbox = board(nanos_tensorrts()?[0]);
    sandbox.set("DOUBLE_PARSED", "folded.onnx").link("photos", need::data("images")?);
    let rules = |model: &Path| {
        Run::of(Command::new(&python).arg(repository("tools/jetson/parser_rules.py")).arg(model))
    };
    let real = |name: &str| need::data(&format!("models/{name}.onnx"));
    for (model, was_refused, size) in [
        (demo_model(), None, ""),
        (real("yolov5n")?, Some(false), ""),
        (real("yolov5n-fp32")?, Some(true), ""),
        (real("yolov5n-dynamic")?, Some(true), " --imgsz 640"),
        (real("yolov5n-dynamic")?, Some(true), " --imgsz 352 480"),
        (real("yolov5n-dynbatch-fp16")?, None, ""),
        (real("yolov8n-dequantised")?, None, ""),
    ] {
        let offences = rules(&model).stdout.lines().count();
        println!("{}: {offences} offences before folding", model.display());
        assert!(was_refused.is_none_or(|was_refused| was_refused == (offences > 0)));
        Run::of(sandbox.command("trt inspect").arg(&model)).exits(0);
        let folded = sandbox.path("folded.onnx");
        rules(&folded).exits(0);

        let [before, after] = [&model, &folded].map(|weights| {
            let flags = "--device cpu --source photos --json --nosave --conf 0.001";
            let mut command =
                sandbox.command(&format!("yolo-infer detect {flags}{size} --weights"));
            Run::of(command.arg(weights)).exits(0).stdout
        });
        assert_says!(before, "confidence");
        assert!(before == after, "{}", model.display());
    }
    Ok(())
}

fn resized_and_widened_models_obey_the_old_parsers() -> Outcome {
    let python = need::path("TRT_TEST_PYTHON", "python", "a Python with onnx")?;
    let sandbox = Sandbox::new();
    sandbox.link("photos", need::data("images")?);
    let rules = |model: &Path| {
        Run::of(Command::new(&python).arg(repository("tools/jetson/parser_rules.py")).arg(model))
    };
    for family in ["v5n", "v5n-fp32", "v8n-dequantised", "11n-dequantised", "26n-dequantised"] {
        let model =
            trt_onnx::Model::read(need::data(&format!("models/yolo{family}.onnx"))?).unwrap();
        let model = model.with_size(416, 256).unwrap().with_batch(2).unwrap();
        let before = sandbox.write("before.onnx", model.as_bytes());
        if family.starts_with("26") {
            assert_says!(rules(&before).exits(1).stdout, "(Mod)", "(ReduceMax)");
        }
        let model = model.for_old_parsers().unwrap().unwrap_or(model);
        rules(&sandbox.write("after.onnx", model.as_bytes())).exits(0);

        let [before, after] = ["before", "after"].map(|name| {
            let flags = "--device cpu --source photos --json --nosave --conf 0.001";
            sandbox.run(&format!("yolo-infer detect {flags} --weights {name}.onnx")).exits(0).stdout
        });
        assert_says!(before, "confidence");
        assert!(before == after, "{family}");
    }
    Ok(())
}
