//! What ONNX's node tests found, as small models for the real TensorRT-RTX, and the tool that runs
//! those tests. docs/conformance.md has the method.

use std::process::Command;

use trt::{Builder, Onnx};
use trt_onnx::{
    DataType::{self, F8, F32, I64, U32},
    Dim, GraphBuilder,
};

use crate::support::{
    Outcome, Run, Sandbox, Skip, assert_says, doubles, need, onnx, program, repository, tests,
};

tests! {
    a_refusal_names_its_node,
    what_tensorrt_would_get_wrong_is_refused,
    a_trilu_reaches_the_parser_with_its_triangle,
    the_tool_builds_node_tests,
    the_tool_tells_a_match_from_a_wrong_value,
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
