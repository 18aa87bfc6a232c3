//! `trt serve`: with Triton's own clients on the CPU, and with plans and faults on the doubles.

use std::process::Command;

use serde_json::{Value, json};
use trt::Flavor;

use crate::{
    gate,
    support::{
        Outcome, Run, Sandbox, assert_says, background::Background, doubles, need, onnx, program,
        repository, tests,
    },
};

tests! {
    tritonclient_gets_onnx_runtimes_results,
    tritonclient_reads_configurations_and_statistics,
    a_wrong_request_is_told_what_was_expected,
    clients_load_only_what_the_repository_has,
    both_transports_need_the_key,
    a_swap_under_load_fails_no_request,
    sigterm_answers_what_is_queued,
    ten_times_the_capacity_gets_right_answers_or_quick_refusals,
    a_wrong_configuration_makes_only_its_model_unavailable,
    a_plan_for_another_gpu_makes_only_its_model_unavailable,
    instances_go_to_the_gpus_that_are_named,
    after_a_gpu_fault_it_is_unready_and_exits,
    a_start_that_cannot_work_says_why,
}

/// Runs checks of a script in tools/engine, which start the server themselves.
pub fn check(script: &str, arguments: &str) -> Outcome {
    let python = need::path("TRT_TEST_PYTHON", "python", "a Python with tritonclient")?;
    let sandbox = Sandbox::new();
    let mut command = sandbox.prepare(Command::new(python));
    command.arg(repository("tools/engine").join(script)).arg(program("trt"));
    print!("{}", Run::of(command.args(arguments.split(' '))).exits(0).stdout);
    Ok(())
}

fn tritonclient_gets_onnx_runtimes_results() -> Outcome {
    check("check_serve.py", "results types batching")
}

fn tritonclient_reads_configurations_and_statistics() -> Outcome {
    check("check_serve.py", "descriptions")
}

fn a_wrong_request_is_told_what_was_expected() -> Outcome {
    check("check_serve.py", "refusals")
}

fn clients_load_only_what_the_repository_has() -> Outcome {
    check("check_serve.py", "control")
}

fn both_transports_need_the_key() -> Outcome {
    check("check_serve.py", "key")
}

fn a_swap_under_load_fails_no_request() -> Outcome {
    check("stress_serve.py", "swap poll")
}

fn sigterm_answers_what_is_queued() -> Outcome {
    check("stress_serve.py", "sigterm")
}

fn ten_times_the_capacity_gets_right_answers_or_quick_refusals() -> Outcome {
    check("stress_serve.py", "overload")
}

/// A server of the sandbox's folder `models`, which has loaded them.
struct Server {
    process: Background,
    url: String,
}

impl Server {
    fn start(sandbox: &Sandbox, flags: &str) -> Self {
        let line =
            format!("trt serve --model-repository models --http-port 0 --grpc-port 0 {flags}");
        let mut process = Background::start(&mut sandbox.command(line.trim()));
        let listening = process.until("listening on");
        let url = listening.split(' ').find(|word| word.starts_with("http://")).unwrap().into();
        process.until("failed to load");
        Self { process, url }
    }

    /// The status and the body of a `POST`, or of a `GET` if there is nothing to send.
    fn ask(&self, path: &str, body: Option<Value>) -> Result<(u16, String), ureq::Error> {
        let agent = ureq::Agent::config_builder().http_status_as_error(false).build().new_agent();
        let url = format!("{}{path}", self.url);
        let mut reply = match body {
            Some(body) => agent.post(url).send(body.to_string()),
            None => agent.get(url).call(),
        }?;
        Ok((reply.status().as_u16(), reply.body_mut().read_to_string()?))
    }

    fn is_ready(&self) -> bool {
        self.ask("/v2/health/ready", None).is_ok_and(|(status, _)| status == 200)
    }

    /// Sends rows of 1, 2, 3, and returns the status with the first row's result or the error.
    fn infer(&self, model: &str, rows: usize) -> (u16, Value) {
        let x = json!({"name": "x", "datatype": "FP32", "shape": [rows, 3], "data": vec![[1, 2, 3]; rows]});
        let path = format!("/v2/models/{model}/infer");
        let (status, body) = self.ask(&path, Some(json!({ "inputs": [x] }))).unwrap();
        let body: Value = serde_json::from_str(&body).unwrap();
        let values = body["outputs"][0]["data"].as_array();
        (status, values.map_or(body["error"].clone(), |values| values[..3].into()))
    }

    #[track_caller]
    fn doubles(&self, model: &str, rows: usize) {
        assert_eq!(self.infer(model, rows), (200, json!([2.0, 4.0, 6.0])));
    }

    /// Why a model is unavailable, which its requests and the index must both say.
    #[track_caller]
    fn reason(&self, model: &str) -> String {
        let (_, index) = self.ask("/v2/repository/index", Some(json!({}))).unwrap();
        let index: Vec<Value> = serde_json::from_str(&index).unwrap();
        let row = index.iter().find(|row| row["name"] == model).unwrap();
        assert_eq!(row["state"], "UNAVAILABLE", "{model}");
        let (reason, (status, error)) = (row["reason"].as_str().unwrap(), self.infer(model, 1));
        assert!(status == 503 && error.as_str().unwrap().ends_with(reason), "{status} {error}");
        assert_says!(reason, "\nhelp: ");
        reason.into()
    }
}

fn a_wrong_configuration_makes_only_its_model_unavailable() -> Outcome {
    let cases = [
        (-1, "name: 'other'", "names it \"other\""),
        (-1, "input { name: 'z' }", "has the input \"z\", but the model has \"x\" FP32 [-1, 3]"),
        (-1, "output { name: 'y' data_type: TYPE_FP16 }", "gives TYPE_FP16 to the model's \"y\""),
        (-1, "max_batch_size: 2 input { name: 'x' dims: [-1, 3] }", "[-1, -1, 3], with the batch"),
        (1, "max_batch_size: 8", "max_batch_size is 8, but the model takes at most 1"),
        (4, "max_batch_size: 1", "max_batch_size is 1"),
        (-1, "platform: 'tensorrt_plan'", "it has no model.plan"),
        (-1, "version_policy { specific { versions: 2 } }", "chooses none"),
    ];
    let sandbox = Sandbox::new();
    for (index, (rows, config, _)) in cases.iter().enumerate() {
        sandbox.write(format!("models/{index}/1/model.onnx"), onnx::doubling(*rows).bytes());
        sandbox.write(format!("models/{index}/config.pbtxt"), config);
    }
    for path in ["a\"b/1/model.onnx", "flat/model.onnx", "both/1/model.onnx", "both/1/model.plan"] {
        sandbox.write(format!("models/{path}"), onnx::doubling(-1).bytes());
    }
    let server = Server::start(&sandbox, "--device cpu");
    for (index, (.., said)) in cases.iter().enumerate() {
        assert_says!(server.reason(&index.to_string()), said);
    }
    assert_says!(server.reason("flat"), "it has no version");
    assert_says!(server.reason("both"), "both model.plan and model.onnx");
    server.doubles("a%22b", 2);
    assert!(server.is_ready());
    let (_, metrics) = server.ask("/metrics", None).unwrap();
    assert_says!(metrics, r#"nv_inference_request_success{model="a\"b",version="1"} 1"#);
    assert!(!Server::start(&sandbox, "--device cpu --strict-readiness").is_ready());
    Ok(())
}

fn a_plan_for_another_gpu_makes_only_its_model_unavailable() -> Outcome {
    let mut sandbox = doubles::newest(Flavor::Standard)?.sandbox();
    sandbox.write("m.onnx", onnx::doubling(-1).bytes());
    for (name, gpu) in [("foreign", "Double B,86,10"), ("native", "Double A,86,10")] {
        sandbox.write(format!("models/{name}/config.pbtxt"), "max_batch_size: 4");
        std::fs::create_dir(sandbox.path(format!("models/{name}/1"))).unwrap();
        let shapes = "--minShapes=x:1x3 --maxShapes=x:4x3";
        let build = format!("trt build m.onnx {shapes} -o models/{name}/1/model.plan");
        sandbox.set("DOUBLE_GPU", gpu).run(&build).exits(0);
    }
    sandbox.write("models/built/1/model.onnx", onnx::doubling(-1).bytes());
    let server = Server::start(&sandbox, "");
    assert_says!(server.reason("foreign"), "another GPU", "Double B", "Double A");
    assert!(server.is_ready());
    server.doubles("native", 3);
    server.doubles("built", 3);
    let (status, error) = server.infer("built", 9);
    assert_says!(format!("{status} {error}"), "400", "9x3, but the engine takes 1x3 to");
    server.process.stop(libc::SIGTERM).exits(0);

    let on_cpu = Server::start(&sandbox, "--device cpu");
    assert_says!(on_cpu.reason("native"), "runs only on a GPU");
    on_cpu.doubles("built", 9);
    Ok(())
}

fn instances_go_to_the_gpus_that_are_named() -> Outcome {
    let double = doubles::newest(Flavor::Rtx)?;
    let mut sandbox = double.sandbox();
    for (name, gpus) in [("spread", "[0, 1]"), ("astray", "2")] {
        sandbox.write(format!("models/{name}/1/model.plan"), gate::foreign(double.release, ""));
        let config = format!("max_batch_size: 4 instance_group {{ count: 3 gpus: {gpus} }}");
        sandbox.write(format!("models/{name}/config.pbtxt"), config);
    }
    let server = Server::start(sandbox.set("DOUBLE_GPUS", "2"), "");
    assert_says!(server.reason("astray"), "there is no GPU 2");
    (1..=4).for_each(|rows| server.doubles("spread", rows));
    let (_, config) = server.ask("/v2/models/spread/config", None).unwrap();
    let groups = [0, 1].map(|gpu| json!({"kind": "KIND_GPU", "count": 3, "gpus": [gpu]}));
    assert_says!(config, json!(groups), "tensorrt_plan");
    Ok(())
}

fn after_a_gpu_fault_it_is_unready_and_exits() -> Outcome {
    let double = doubles::newest(Flavor::Standard)?;
    let mut sandbox = double.sandbox();
    sandbox.write("models/m/1/model.plan", gate::foreign(double.release, ""));
    // A life with no request counts the calls, so a later one fails only once the server is ready.
    let idle = Server::start(sandbox.set("DOUBLE_REPORT", "1"), "").process.stop(libc::SIGTERM);
    let report = idle.exits(0).stdout;
    let calls: usize = report.split_whitespace().find_map(|word| word.parse().ok()).unwrap();
    sandbox.set("DOUBLE_FAIL_AT", (calls + 100).to_string()).set("DOUBLE_FAIL_WITH", "719");
    let server = Server::start(&sandbox, "");
    server.doubles("m", 1);
    let failed = (0..1000).map(|_| server.infer("m", 1)).find(|(status, _)| *status != 200);
    assert_says!(format!("{failed:?}"), "503", "the GPU faulted");
    assert!(!server.is_ready());
    assert_says!(server.process.finish().fails(5), "the GPU faulted");

    let while_warming = sandbox.set("DOUBLE_FAIL_AT", "cuGraphLaunch");
    let run = while_warming.run("trt serve --model-repository models --http-port 0 --grpc-port 0");
    assert!(!run.fails(5).contains("failed to load"));
    Ok(())
}

fn a_start_that_cannot_work_says_why() -> Outcome {
    let sandbox = Sandbox::new();
    sandbox.write("models/m/1/model.onnx", onnx::doubling(-1).bytes());
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = format!("models --grpc-port {}", taken.local_addr().unwrap().port());
    for (flags, code, said) in [
        ("missing", 2, "the model repository missing cannot be read"),
        ("models/m/1", 2, "has no model"),
        ("models --load-model m", 2, "only for the explicit mode"),
        ("models --model-control-mode explicit --load-model n", 2, "has no model \"n\""),
        (&port, 1, "--grpc-port"),
    ] {
        let line = format!("trt serve --device cpu --http-port 0 --model-repository {flags}");
        assert_says!(sandbox.run(&line).fails(code), said);
    }
    Ok(())
}
