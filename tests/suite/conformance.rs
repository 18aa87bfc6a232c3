//! What ONNX's node tests found, as small models for the real TensorRT-RTX, and the tool that runs
//! those tests. docs/conformance.md has the method.

use std::process::Command;

use trt::{
    Backend, Builder, Onnx, Session, SessionOptions,
    ndarray::{Array4, ArrayView, Ix4, s},
};
use trt_onnx::{
    DataType::{self, F8, F32, I8, I64, U32},
    Dim, GraphBuilder,
};

use crate::support::{
    Outcome, Run, Sandbox, Skip, assert_says, doubles, need, onnx, program, repository, tests,
};

tests! {
    a_refusal_names_its_node,
    what_tensorrt_would_get_wrong_is_refused,
    a_trilu_reaches_the_parser_with_its_triangle,
    corrections_keep_each_value_on_the_cpu,
    the_tool_builds_node_tests,
    the_tool_tells_a_match_from_a_wrong_value,
    the_cpu_matches_or_refuses_every_node_test,
    the_cpu_matches_onnx_runtime_at_the_edges,
}

/// One node, which may read the input `x` of 1 x 2 x 4 x 4 and a few other tensors.
fn one_node(line: &str, input: DataType, output: DataType) -> Onnx {
    let mut graph = GraphBuilder::new("one");
    graph.opset(24).input("x", input, &[1_usize, 2, 4, 4].map(Dim::from));
    if line.contains("given") {
        graph.input("given", I64, &[8_usize.into()]);
    }
    if line.contains("key") {
        graph.input("key", input, &[1_usize, 2, 4, 4].map(Dim::from));
    }
    graph.initializer("crop", &[8], &[0_i64, 0, 0, -1, 0, 0, 0, 2]);
    graph.initializer("grow", &[8], &[0_i64, 0, 0, 1, 0, 0, 0, 2]);
    graph.initializer("places", &[1, 2, 4, 4], &[0_i64; 32]);
    graph.nodes(&[line]).output("y", output, &["n", "c", "h", "w"].map(Dim::from));
    Onnx::from_bytes(graph.to_bytes()).unwrap()
}

fn a_refusal_names_its_node() -> Outcome {
    need::rtx()?;
    for (line, input, output, said) in [
        ("y = Add x x", U32, U32, "node \"y\" (Add): tensor \"x\" has a type that this TensorRT"),
        ("y = Det x", F32, F32, "does not have this operator"),
        ("y = ScatterElements x places x reduction=max", F32, F32, "node \"y\" (ScatterElements)"),
        ("y = Cast x to=f8", F32, F8, "failed at node \"y\" (Cast)"),
        ("y = Cast x to=f32", F8, F32, "failed at node \"y\" (Cast)"),
        ("y = Pad x given", F32, F32, "it is read by node \"y\" (Pad)"),
        ("y = Attention x key x", F32, F32, "node \"y\" (Attention) with these types and sizes"),
        ("y = Attention x x x", F32, F32, "one tensor as its query and its key"),
        ("y = RoiAlign x x places", F32, F32, "(RoiAlign) on TensorRT-RTX"),
        ("y = GRU x x x hidden_size=5", F32, F32, "may never compile"),
        ("y = TensorScatter x x", F32, F32, "only in place"),
        ("y = Relu x", I8, I8, "an int8 input"),
        ("y = ReduceLogSumExp x given", F32, F32, "node \"y\" (ReduceLogSumExp)"),
    ] {
        let error = Builder::portable().build(&one_node(line, input, output)).unwrap_err();
        assert_says!(error, said, "node \"y\"", "\nhelp: ");
    }
    Ok(())
}

fn what_tensorrt_would_get_wrong_is_refused() -> Outcome {
    need::rtx()?;
    let build = |line| Builder::portable().build(&one_node(line, F32, F32));
    for (line, said) in [
        ("y = LSTM x x x hidden_size=1 layout=1", "(LSTM) with layout=1"),
        ("y = MaxPool x kernel_shape=1,1 strides=2,2 ceil_mode=1", "(MaxPool) with ceil_mode=1"),
        ("y = AveragePool x kernel_shape=2,2 strides=2,2 pads=0,0,0,1 ceil_mode=1", "ceil_mode=1"),
        ("y = GlobalLpPool x p=3", "an odd p"),
        ("y = Pad x crop mode=wrap", "a negative pad"),
        ("y = Attention x x x _ _ _ given", "nonpad_kv_seqlen"),
        ("y = Attention x x x left_window_size=0", "a window size"),
        ("y = SpaceToDepth x blocksize=2 mode=CRD", "mode=CRD"),
        ("y = MeanVarianceNormalization x epsilon=1.0", "an epsilon"),
    ] {
        assert_says!(build(line).unwrap_err(), said, "would compute wrongly", "\nhelp: ");
    }
    // The first two are the pooling of SqueezeNet and of ResNet-D.
    for line in [
        "y = MaxPool x kernel_shape=3,3 strides=2,2 ceil_mode=1",
        "y = AveragePool x kernel_shape=2,2 strides=2,2 ceil_mode=1",
        "y = MaxPool x kernel_shape=1,1 strides=2,2",
        "y = GlobalLpPool x p=2",
        "y = Pad x grow mode=wrap",
        "y = Pad x crop",
        "y = SpaceToDepth x blocksize=2",
    ] {
        build(line).unwrap();
    }
    Ok(())
}

fn a_trilu_reaches_the_parser_with_its_triangle() -> Outcome {
    let mut sandbox = doubles::newest(trt::Flavor::Rtx)?.sandbox();
    sandbox.write("m.onnx", one_node("y = Trilu x", F32, F32).as_bytes());
    sandbox.set("DOUBLE_PARSED", "parsed.onnx").set("DOUBLE_PLAN", "fixed");
    sandbox.run("trt build m.onnx").exits(0);
    let parsed = trt_onnx::Model::read(sandbox.path("parsed.onnx")).unwrap();
    assert_eq!(parsed.node_views().next().unwrap().integer("upper"), Some(1));
    Ok(())
}

/// A model of the nodes that trt spells otherwise for TensorRT, and its input.
pub fn misread_nodes(opset: u32) -> (Onnx, Array4<f32>) {
    let mut graph = GraphBuilder::new("misread");
    graph.opset(opset).input("x", F32, &[2_usize, 4, 4, 6].map(Dim::from));
    let axes = if opset >= 18 { "axes" } else { "axes=1,3" };
    let window = "kernel_shape=3,3 strides=2,2 pads=1,1,1,1";
    let lines = [
        "across = LogSoftmax x axis=1".into(),
        "along = LogSoftmax x axis=-1".into(),
        "first = LogSoftmax x axis=0".into(),
        "inner = LogSoftmax x axis=-2".into(),
        format!("sum = ReduceLogSumExp x {axes}"),
        format!("counted = AveragePool x {window} count_include_pad=1"),
        format!("inside = AveragePool x {window}"),
        format!("rounded = AveragePool x {window} count_include_pad=1 ceil_mode=1"),
    ];
    graph.initializer("axes", &[2], &[1_i64, 3]);
    for line in &lines {
        let name = line.split(' ').next().unwrap();
        let shape = ["n", "c", "h", "w"].map(|axis| Dim::Named(format!("{name}_{axis}")));
        graph.nodes(&[line]).output(name, F32, &shape);
    }
    let value = |(n, c, y, x)| 150.0 * ((n * 131 + c * 31 + y * 7 + x) as f32).sin();
    (Onnx::from_bytes(graph.to_bytes()).unwrap(), Array4::from_shape_fn((2, 4, 4, 6), value))
}

/// Checks a session of [`misread_nodes`] against ONNX's definitions, worked out here in f64.
pub fn check_misread_nodes(mut session: Session, opset: u32, x: &Array4<f32>) {
    let outputs = session.run([("x", x)]).unwrap();
    let x = x.mapv(f64::from);
    let log_sum = |part: ArrayView<f64, _>| part.mapv(f64::exp).sum().ln();
    let average = |(n, c, row, column): (usize, usize, usize, usize), counts_padding: bool| {
        let [rows, columns] = [(row, 4), (column, 6)].map(|(at, size)| {
            let inside = (2 * at).max(1) - 1..(2 * at + 2).min(size);
            let count =
                if counts_padding { (2 * at + 3).min(size + 2) - 2 * at } else { inside.len() };
            (inside, count as f64)
        });
        x.slice(s![n, c, rows.0, columns.0]).sum() / (rows.1 * columns.1)
    };
    let check = |name, shape, expected: &dyn Fn((usize, usize, usize, usize)) -> f64| {
        let found = outputs.get::<f32, Ix4>(name).unwrap();
        assert_eq!(found.dim(), shape, "{name}");
        for (at, &value) in found.indexed_iter() {
            let expected = expected(at);
            assert!(
                (f64::from(value) - expected).abs() < 1e-3,
                "{name} in {opset}: {value} is not {expected}"
            );
        }
    };
    check("across", x.dim(), &|at @ (n, _, row, column)| match opset {
        13.. => x[at] - log_sum(x.slice(s![n, .., row, column]).into_dyn()),
        _ => x[at] - log_sum(x.slice(s![n, .., .., ..]).into_dyn()),
    });
    check("along", x.dim(), &|at @ (n, c, row, _)| {
        x[at] - log_sum(x.slice(s![n, c, row, ..]).into_dyn())
    });
    check("first", x.dim(), &|at @ (_, c, row, column)| match opset {
        13.. => x[at] - log_sum(x.slice(s![.., c, row, column]).into_dyn()),
        _ => x[at] - log_sum(x.view().into_dyn()),
    });
    check("inner", x.dim(), &|at @ (n, c, _, column)| match opset {
        13.. => x[at] - log_sum(x.slice(s![n, c, .., column]).into_dyn()),
        _ => x[at] - log_sum(x.slice(s![n, c, .., ..]).into_dyn()),
    });
    check("sum", (2, 1, 4, 1), &|(n, _, row, _)| log_sum(x.slice(s![n, .., row, ..]).into_dyn()));
    check("counted", (2, 4, 2, 3), &|at| average(at, true));
    check("inside", (2, 4, 2, 3), &|at| average(at, false));
    check("rounded", (2, 4, 3, 4), &|at| average(at, true));
}

fn corrections_keep_each_value_on_the_cpu() -> Outcome {
    let mut sandbox = doubles::newest(trt::Flavor::Rtx)?.sandbox();
    sandbox.set("DOUBLE_PARSED", "parsed.onnx").set("DOUBLE_PLAN", "fixed");
    for opset in [11, 13, 19] {
        let (model, x) = misread_nodes(opset);
        sandbox.write("m.onnx", model.as_bytes());
        sandbox.run("trt build m.onnx").exits(0);
        let parsed = Onnx::read(sandbox.path("parsed.onnx")).unwrap();
        assert_ne!(parsed.as_bytes(), model.as_bytes());
        let session = SessionOptions::new().backend(Backend::Cpu).open_onnx(&parsed).unwrap();
        check_misread_nodes(session, opset, &x);
        if need::rtx().is_ok() {
            Builder::portable().build(&model).unwrap();
        }
    }
    Ok(())
}

/// The command of a Python with onnx and numpy, which finds the modules in tools/engine.
fn python(sandbox: &Sandbox) -> Result<Command, Skip> {
    let mut command =
        sandbox.prepare(Command::new(need::path("TRT_TEST_PYTHON", "python", "a Python")?));
    command.env("PYTHONPATH", repository("tools/engine"));
    Ok(command)
}

/// Runs conformance.py on the cases in the sandbox's folder `cases`.
fn judge(sandbox: &Sandbox, flags: &[&str]) -> Result<Run, Skip> {
    let mut command = python(sandbox)?;
    command.args(["-m", "conformance", "--jobs=2"]).arg(program("cases")).arg("cases").args(flags);
    Ok(Run::of(&mut command))
}

fn the_tool_builds_node_tests() -> Outcome {
    need::rtx()?;
    let sandbox = Sandbox::new();
    Run::of(python(&sandbox)?.args(["-m", "node_cases", "cases"])).exits(0);
    // Two build as they are, one needs its axes as a constant, and six are refused for good.
    let only = "--only=^test_(abs|tile|unsqueeze_axis_0|add_int16|det_2d|loop11|quantizelinear\
                |hammingwindow|gru_batchwise)$";
    let table = judge(&sandbox, &["--build-only", only])?.exits(0).stdout;
    assert_says!(table, "| built | 2 | 1 |", "| refused with the operator's name | 7 | 5 |");
    Ok(())
}

fn the_tool_tells_a_match_from_a_wrong_value() -> Outcome {
    const WRITE: &str = "
import pathlib, shutil, numpy
from cases import Case, Tolerance
x = numpy.arange(6, dtype='f4').reshape(2, 3)
for name, y in [('right', 2 * x), ('value', 2.01 * x), ('shape', 2 * x.T)]:
    case = Case(name, 'all', ['Add'], ['x'], ['y'], Tolerance(1e-3, 0.0))
    folder = case.save(pathlib.Path('cases'))
    shutil.copy('m.onnx', folder / 'model.onnx')
    numpy.save(folder / 'input0', x)
    numpy.save(folder / 'output0', y)
";
    let sandbox = doubles::newest(trt::Flavor::Rtx)?.sandbox();
    sandbox.write("m.onnx", onnx::doubling(-1).bytes());
    Run::of(python(&sandbox)?.args(["-c", WRITE])).exits(0);
    let said = judge(&sandbox, &[])?.exits(1).stdout;
    assert_says!(said, "| matched | 1 |", "| wrong value | 2 |", "5 of 6 values differ");
    assert_says!(said, "its shape is (2, 3), and not (3, 2)");
    Ok(())
}

/// The counts for the cases that a module writes, on the CPU. Any wrong value fails the test.
fn on_the_cpu(module: &str) -> Result<String, Skip> {
    let sandbox = Sandbox::new();
    Run::of(python(&sandbox)?.args(["-m", module, "cases"])).exits(0);
    Ok(judge(&sandbox, &["--cpu"])?.exits(0).stdout)
}

fn the_cpu_matches_or_refuses_every_node_test() -> Outcome {
    assert_says!(on_the_cpu("node_cases")?, "| matched | 1137 | 27 |");
    Ok(())
}

fn the_cpu_matches_onnx_runtime_at_the_edges() -> Outcome {
    assert_says!(on_the_cpu("cpu_cases")?, "| matched | 233 |");
    Ok(())
}
