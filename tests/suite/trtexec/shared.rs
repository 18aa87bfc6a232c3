//! Command lines from public projects, which lie beside the test data.

use std::fs;

use trt::Plan;

use super::{bare, calibration_cache, trtexec};
use crate::support::{Outcome, Run, Sandbox, Skip, assert_says, need, tests};

tests! { each_public_line_builds_without_a_gpu }

/// One command line, and a folder with the files that it reads.
pub struct Case {
    pub flags: String,
    pub sandbox: Sandbox,
}

pub fn cases() -> Result<Vec<Case>, Skip> {
    need::rtx()?;
    let file = need::data("../cases/trtexec.txt")?;
    need::when(file.is_file(), "cases", "cases/trtexec.txt beside the test data")?;
    let fixed = need::data("models/yolov5n-fp32.onnx")?;
    let dynamic = need::data("models/yolov5n-dynamic.onnx")?;
    let tensors = trt_onnx::Model::read(&dynamic).unwrap().quantizable_tensors().unwrap();
    let case = |line: &str| {
        let sandbox = Sandbox::new();
        sandbox.link("fixed.onnx", &fixed).link("dynamic.onnx", &dynamic);
        sandbox.write("calib.txt", calibration_cache(&tensors, 0.1));
        if line.contains("images.bin") {
            sandbox.write("images.bin", bare(&vec![0.5; 3 * 640 * 640]));
        }
        if line.contains("{plan}") {
            sandbox.run("trt build fixed.onnx").exits(0);
        }
        // A shell would take the quotes off, and the lines have no other syntax of its.
        let flags = line.replace('\'', "").replace("{onnx}", "fixed.onnx");
        let flags = flags.replace("{dynamic}", "dynamic.onnx").replace("{plan}", "fixed.plan");
        Case { flags, sandbox }
    };
    let text = fs::read_to_string(file).unwrap();
    let lines = text.lines().filter_map(|line| line.split('#').next()).map(str::trim);
    let cases: Vec<_> = lines.filter(|line| !line.is_empty()).map(case).collect();
    assert!(cases.len() >= 20);
    Ok(cases)
}

impl Case {
    /// The value of a flag, which is empty for a switch.
    pub fn flag(&self, name: &str) -> Option<&str> {
        let mut flags = self.flags.split(' ').map(|it| it.split_once('=').unwrap_or((it, "")));
        flags.find(|(flag, _)| *flag == name).map(|(_, value)| value)
    }

    pub fn times(&self) -> bool {
        self.flag("--skipInference").or(self.flag("--buildOnly")).is_none()
    }

    /// Runs the line, and checks the plan that it saves. It gives `None` for a line that this
    /// TensorRT-RTX cannot honour, after checking the refusal.
    pub fn run(&self) -> Option<Run> {
        let run = trtexec(&self.sandbox, &self.flags);
        println!("$ trt {}\nexit {:?}", self.flags, run.code);
        let plan = self.flag("--saveEngine").map(|name| self.sandbox.path(name));
        let lacks_int8 = trt::release().is_ok_and(|it| (it.major, it.minor) < (1, 7));
        let lacking = match (self.flag("--useDLACore"), self.flag("--int8")) {
            (Some(_), _) => "DLA",
            (_, Some(_)) if lacks_int8 => "INT8",
            _ => {
                plan.inspect(|plan| assert!(Plan::read(plan).is_ok(), "{run:#?}"));
                return Some(run);
            }
        };
        assert_says!(run.fails(1), lacking, "is not supported");
        assert!(!plan.is_some_and(|plan| plan.exists()));
        None
    }
}

fn each_public_line_builds_without_a_gpu() -> Outcome {
    need::no_gpu()?;
    for case in cases()? {
        let Some(run) = case.run() else { continue };
        let needs_gpu = case.times() || case.flag("--exportLayerInfo").is_some();
        let run = run.exits(if needs_gpu { 4 } else { 0 });
        assert_eq!(run.stdout.contains("Engine built in"), case.flag("--onnx").is_some());
    }
    Ok(())
}
