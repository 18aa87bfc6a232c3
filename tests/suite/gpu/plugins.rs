//! Rust plugins against the CPU. Registering one changes the whole process, so each test has its own.
//!
//! `crate::plugins` also runs those on rows of three on the doubles.

use std::sync::{
    Mutex,
    atomic::{AtomicIsize, Ordering::SeqCst},
};

use trt::{
    Builder,
    DataType::F32,
    Device, Engine, Error, Flavor, LoadOptions, Onnx, Plan, ShapeRange,
    half::f16,
    ndarray::{Array1, Array2, Axis, Ix1, Ix2, array, concatenate},
    plugin::{self, Attributes, Call, Extent, Plugin, PluginResult, Types},
};
use trt_onnx::{DataType, Dim, GraphBuilder, Node};

use super::{load, rows};
use crate::support::{
    Outcome, Sandbox,
    affine::{Affine, Kernels},
    assert_says, need, tests,
};

tests! {
    a_rust_plugin_gives_the_cpus_values_in_another_process,
    a_rust_plugin_runs_in_fp16_between_other_layers,
    a_rust_plugin_has_two_outputs_new_shapes_and_a_workspace,
    each_error_and_panic_of_a_rust_plugin_reaches_the_caller;
    children: build_affine, run_affine, run_half_affine, run_stack, fail_at_each_stage,
}

fn sandbox() -> Result<Sandbox, crate::support::Skip> {
    need::gpu()?;
    need::when(
        need::tensorrt()?.flavor != Flavor::Rtx,
        "plugins",
        "a TensorRT that takes plugins",
    )?;
    Ok(Sandbox::new())
}

/// A node for [`Affine`], or for a plugin that wraps it, that makes y = -1.5 x + (0.5, -1, 15).
pub fn node(plugin: &str, inputs: &[&str], outputs: &[&str]) -> Node {
    let node = Node::new(plugin, inputs, outputs).name("mine").attribute("scale", -1.5);
    node.attribute("offsets", [1, -2, 30]).attribute("unit", "halves")
}

/// The same on the CPU. The tests' values are exact in fp16 too.
fn affine(x: &Array2<f32>) -> Array2<f32> {
    x * -1.5 + array![0.5, -1.0, 15.0]
}

fn some_rows(name: &str) -> [Dim; 2] {
    [Dim::Named(name.into()), Dim::Fixed(3)]
}

/// A model that makes y from x, which are rows of three.
pub fn model(data_type: DataType, nodes: impl IntoIterator<Item = Node>) -> Onnx {
    let mut graph = GraphBuilder::new("test");
    graph.input("x", data_type, &some_rows("n")).output("y", data_type, &some_rows("n"));
    for node in nodes {
        graph.node(node);
    }
    Onnx::from_bytes(graph.to_bytes()).unwrap()
}

pub fn builder(device: &Device) -> Builder {
    Builder::new(device).shape("x", ShapeRange::new(&[1, 3], &[2, 3], &[4, 3]))
}

fn a_rust_plugin_gives_the_cpus_values_in_another_process() -> Outcome {
    let sandbox = sandbox()?;
    sandbox.child("build_affine").exits(0);
    sandbox.child("run_affine").exits(0);
    Ok(())
}

fn build_affine() -> Outcome {
    plugin::register::<Affine>().unwrap();
    let model = model(DataType::F32, [node(Affine::NAME, &["x"], &["y"])]);
    builder(&need::gpu()?).build(&model).unwrap().save("affine.plan").unwrap();
    Ok(())
}

fn run_affine() -> Outcome {
    let device = need::gpu()?;
    assert_says!(Engine::load(&device, "affine.plan").unwrap_err(), "needs the plugin TestAffine");
    plugin::register::<Affine>().unwrap();
    let mut context = Engine::load(&device, "affine.plan").unwrap().context().unwrap();
    // From its second run on, a shape is replayed as a graph.
    for (seed, count) in [2, 2, 2, 2, 4, 1, 4, 4, 4, 2].into_iter().enumerate() {
        let x = rows(count, seed);
        assert_eq!(context.run([("x", &x)]).unwrap().view::<f32, Ix2>("y").unwrap(), affine(&x));
    }
    Ok(())
}

fn a_rust_plugin_runs_in_fp16_between_other_layers() -> Outcome {
    sandbox()?.child("run_half_affine").exits(0);
    Ok(())
}

fn run_half_affine() -> Outcome {
    plugin::register::<Affine>().unwrap();
    let nodes = [
        Node::new("Add", &["x", "x"], &["doubled"]),
        node(Affine::NAME, &["doubled"], &["moved"]),
        Node::new("Sub", &["moved", "x"], &["y"]),
    ];
    let device = need::gpu()?;
    let plan = builder(&device).build(&model(DataType::F16, nodes)).unwrap();
    let mut context = load(&device, &plan).context().unwrap();
    for seed in 0..3 {
        let x = rows(4, seed);
        let outputs = context.run([("x", &x.mapv(f16::from_f32))]).unwrap();
        let y = outputs.view::<f16, Ix2>("y").unwrap().mapv(f16::to_f32);
        assert_eq!(y, affine(&(&x * 2.0)) - &x);
    }
    Ok(())
}

/// With f for [`Affine`], it gives the rows of f(a) above those of f(f(b)), and f(b) as a vector.
struct Stack(Affine);

impl Plugin for Stack {
    const NAME: &str = "TestStack";
    const VERSION: &str = "2";
    const NAMESPACE: &str = "tests";
    const ATTRIBUTES: &[&str] = Affine::ATTRIBUTES;
    type Loaded = Kernels;

    fn new(attributes: &Attributes) -> PluginResult<Self> {
        Affine::new(attributes).map(Self)
    }

    fn types(&self) -> Vec<Types> {
        vec![Types::new([F32, F32], [F32, F32])]
    }

    fn shapes<'a>(&self, inputs: &[Vec<Extent<'a>>]) -> PluginResult<Vec<Vec<Extent<'a>>>> {
        let (a, b) = (&inputs[0], &inputs[1]);
        if a[1].known() != b[1].known() {
            return Err("its inputs differ in width".into());
        }
        // This is a[0] + b[0], by way of every operation, so that TensorRT's meaning of each is checked.
        let both = (a[0] * 2 + 1) / 2 + (b[0] * 3 - 1).div_ceil(3);
        Ok(vec![vec![both.max(a[0]).min(1000), a[1]], vec![b.iter().product()]])
    }

    fn workspace<'a>(&self, inputs: &[Vec<Extent<'a>>]) -> Extent<'a> {
        inputs[1].iter().product::<Extent>() * 4
    }

    fn load(&self, device: &Device) -> PluginResult<Kernels> {
        self.0.load(device)
    }

    fn run(&self, kernels: &Kernels, call: &Call) -> PluginResult<()> {
        let ([a, b], [both, flat]) = (call.inputs(), call.outputs()) else { unreachable!() };
        assert_eq!(both.len(), a.len() + b.len());
        let below = both.address() + 4 * a.len() as u64;
        // SAFETY: `both` has room for a and b, and `flat` and the workspace for b.
        unsafe {
            self.0.apply(kernels, call, a, (a.address(), both.address()))?;
            self.0.apply(kernels, call, b, (b.address(), call.workspace()))?;
            self.0.apply(kernels, call, b, (call.workspace(), below))?;
            self.0.apply(kernels, call, b, (b.address(), flat.address()))
        }
    }
}

fn a_rust_plugin_has_two_outputs_new_shapes_and_a_workspace() -> Outcome {
    sandbox()?.child("run_stack").exits(0);
    Ok(())
}

fn run_stack() -> Outcome {
    plugin::register::<Stack>().unwrap();
    let mut graph = GraphBuilder::new("test");
    graph.input("a", DataType::F32, &some_rows("n")).input("b", DataType::F32, &some_rows("m"));
    let node = node(Stack::NAME, &["a", "b"], &["both", "flat"]);
    graph.node(node.attribute("plugin_version", "2").attribute("plugin_namespace", "tests"));
    graph.output("both", DataType::F32, &some_rows("k"));
    graph.output("flat", DataType::F32, &[Dim::Named("l".into())]);

    let device = need::gpu()?;
    let range = || ShapeRange::new(&[1, 3], &[2, 3], &[300, 3]);
    let builder = Builder::new(&device).shape("a", range()).shape("b", range());
    let plan = builder.build(&Onnx::from_bytes(graph.to_bytes()).unwrap()).unwrap();
    let mut context = load(&device, &plan).context().unwrap();
    for (seed, (n, m)) in [(1, 2), (300, 300), (5, 70), (5, 70), (5, 70)].into_iter().enumerate() {
        let (a, b) = (rows(n, seed), rows(m, 100 + seed));
        let outputs = context.run([("a", &a), ("b", &b)]).unwrap();
        let both = concatenate![Axis(0), affine(&a), affine(&affine(&b))];
        assert_eq!(outputs.view::<f32, Ix2>("both").unwrap(), both);
        assert_eq!(outputs.view::<f32, Ix1>("flat").unwrap(), Array1::from_iter(affine(&b)));
    }
    Ok(())
}

/// The method of [`Faulty`] that is to fail, and whether by a panic.
static FAULT: Mutex<(&str, bool)> = Mutex::new(("", false));
/// How many values of [`Faulty`] there are.
static LIVE: AtomicIsize = AtomicIsize::new(0);

fn reach(method: &str) -> PluginResult<()> {
    let fault = *FAULT.lock().unwrap();
    match fault {
        (at, true) if at == method => panic!("trouble in {method}"),
        (at, false) if at == method => Err(format!("trouble in {method}").into()),
        _ => Ok(()),
    }
}

/// [`Affine`], but it fails where [`FAULT`] says.
struct Faulty(Affine);

impl Plugin for Faulty {
    const NAME: &str = "TestFaulty";
    const ATTRIBUTES: &[&str] = Affine::ATTRIBUTES;
    type Loaded = Kernels;

    fn new(attributes: &Attributes) -> PluginResult<Self> {
        let affine = reach("new").and_then(|()| Affine::new(attributes))?;
        LIVE.fetch_add(1, SeqCst);
        Ok(Self(affine))
    }

    fn types(&self) -> Vec<Types> {
        reach("types").unwrap();
        self.0.types()
    }

    fn shapes<'a>(&self, inputs: &[Vec<Extent<'a>>]) -> PluginResult<Vec<Vec<Extent<'a>>>> {
        reach("shapes").and_then(|()| self.0.shapes(inputs))
    }

    fn workspace<'a>(&self, _: &[Vec<Extent<'a>>]) -> Extent<'a> {
        reach("workspace").map(|()| 0.into()).unwrap()
    }

    fn load(&self, device: &Device) -> PluginResult<Kernels> {
        reach("load").and_then(|()| self.0.load(device))
    }

    fn run(&self, kernels: &Kernels, call: &Call) -> PluginResult<()> {
        reach("run").and_then(|()| self.0.run(kernels, call))
    }

    fn save(&self) -> PluginResult<Vec<u8>> {
        reach("save").map(|()| Vec::new())
    }

    fn restore(attributes: &Attributes, _: &[u8]) -> PluginResult<Self> {
        reach("restore").and_then(|()| Self::new(attributes))
    }
}

impl Drop for Faulty {
    fn drop(&mut self) {
        LIVE.fetch_sub(1, SeqCst);
        reach("drop").unwrap();
    }
}

fn each_error_and_panic_of_a_rust_plugin_reaches_the_caller() -> Outcome {
    sandbox()?.child("fail_at_each_stage").exits(0);
    Ok(())
}

/// Has each method fail in turn during `action`, by an error and by a panic.
fn expect_failures<T>(
    methods: &[(&'static str, &str)],
    mut action: impl FnMut() -> trt::Result<T>,
) {
    for &(method, doing) in methods {
        for by_panic in [false, true] {
            // The last line shows which case it was, should TensorRT crash.
            eprintln!("failing in {method}, by a panic: {by_panic}");
            *FAULT.lock().unwrap() = (method, by_panic);
            let error = action().err().expect("it fails");
            *FAULT.lock().unwrap() = ("", false);
            assert!(matches!(error, Error::RustPlugin { name: "TestFaulty", .. }), "{error}");
            let how = if by_panic { "it panicked: trouble in" } else { "trouble in" };
            let start = format!("the plugin TestFaulty failed while {doing}: ");
            assert_says!(error, start, format!("{how} {method}"), "\nhelp: ");
        }
    }
}

fn fail_at_each_stage() -> Outcome {
    plugin::register::<Faulty>().unwrap();
    let device = need::gpu()?;
    let model = model(DataType::F32, [node(Faulty::NAME, &["x"], &["y"])]);
    let build = || builder(&device).build(&model);
    let of_a_build = [
        ("new", "reading its node"),
        ("types", "reading its node"),
        ("save", "saving itself"),
        ("shapes", "giving its outputs' shapes"),
        ("workspace", "sizing its workspace"),
    ];
    expect_failures::<Plan>(&of_a_build, build);

    let plan = build().unwrap();
    let open = || Engine::from_plan(&device, &plan, &LoadOptions::new());
    let of_a_load = [("restore", "being loaded from the plan"), ("load", "loading its kernels")];
    expect_failures(&of_a_load, open);

    let mut context = open().unwrap().context().unwrap();
    let x = rows(3, 0);
    expect_failures(&[("run", "running"), ("shapes", "running")], || {
        context.run([("x", &x)]).map(drop)
    });
    assert_eq!(context.run([("x", &x)]).unwrap().view::<f32, Ix2>("y").unwrap(), affine(&x));

    *FAULT.lock().unwrap() = ("drop", true);
    drop(context);
    // The doubles destroy every clone, which TensorRT does not promise after a failure.
    println!("{} plugins are left", LIVE.load(SeqCst));
    Ok(())
}
