//! Rust plugins on the doubles, and in the real registries, which need no GPU.

use std::{env, sync::Mutex};

use trt::{
    Cache,
    DataType::{self, F16, F32, I8, I32},
    Device, Engine, Error, Flavor,
    plugin::{self, Attributes, Call, Extent, Plugin, PluginResult, Types},
};
use trt_onnx::{DataType as OnnxType, Node};

use crate::{
    gpu::{
        plugins::{builder, model, node},
        rows,
    },
    support::{Outcome, Sandbox, Skip, affine::Affine, assert_says, doubles, need, tests},
};

tests! {
    the_gpu_tests_on_rows_of_three_pass_on_the_doubles,
    a_node_that_does_not_fit_its_plugin_is_refused,
    a_plan_from_before_a_plugin_changed_is_refused_or_rebuilt,
    a_fault_in_a_plugins_launch_stays_a_fault,
    the_lean_registries_find_a_plugin_by_its_names,
    the_installed_release_takes_a_plugin_or_says_why_not;
    children: misfit, build_before, load_after, launch_after_a_fault, register_names,
}

/// A sandbox for each release that takes plugins, whose double runs a model's first node as one.
fn sandboxes() -> Result<Vec<Sandbox>, Skip> {
    let full = doubles::all()?.iter().filter(|double| double.release.flavor != Flavor::Rtx);
    let mut sandboxes = Vec::from_iter(full.map(|double| double.sandbox()));
    sandboxes.iter_mut().for_each(|sandbox| _ = sandbox.set("DOUBLE_NODE", "1"));
    need::when(!sandboxes.is_empty(), "headers", "headers of the full TensorRT").map(|()| sandboxes)
}

/// y = 2x, by [`Affine`].
pub fn doubling() -> trt::Onnx {
    let node = Node::new(Affine::NAME, &["x"], &["y"]).attribute("scale", 2.0);
    model(OnnxType::F32, [node.attribute("offsets", 0)])
}

fn the_gpu_tests_on_rows_of_three_pass_on_the_doubles() -> Outcome {
    for mut sandbox in sandboxes()? {
        sandbox.set("DOUBLE_REPORT", "1");
        for child in ["build_affine", "run_affine"] {
            assert_says!(sandbox.child(child).exits(0).stdout, " 0 live");
        }
        let said = sandbox.child("fail_at_each_stage").exits(0).stdout;
        assert!(said.starts_with("0 plugins are left\n") && said.ends_with(" 0 live\n"), "{said}");
    }
    Ok(())
}

type Combinations = &'static [(&'static [DataType], &'static [DataType])];

/// The types that [`Shifting`] takes and gives, and what it adds to its output's width.
static TRAITS: Mutex<(Combinations, i64)> = Mutex::new((&[(&[F32], &[F32])], 0));

/// A plugin that does nothing, and whose code seems to change with [`TRAITS`].
struct Shifting<const REVISION: u32>;

impl<const REVISION: u32> Plugin for Shifting<REVISION> {
    const NAME: &str = "TestShifting";
    const REVISION: u32 = REVISION;
    const ATTRIBUTES: &[&str] = if REVISION == u32::MAX { &["a", "b", "a"] } else { &[] };
    type Loaded = ();

    fn new(_: &Attributes) -> PluginResult<Self> {
        Ok(Self)
    }

    fn types(&self) -> Vec<Types> {
        TRAITS.lock().unwrap().0.iter().map(|&(from, to)| Types::new(from, to)).collect()
    }

    fn shapes<'a>(&self, inputs: &[Vec<Extent<'a>>]) -> PluginResult<Vec<Vec<Extent<'a>>>> {
        Ok(vec![vec![inputs[0][0], inputs[0][1] + TRAITS.lock().unwrap().1]])
    }

    fn load(&self, _: &Device) -> PluginResult<()> {
        Ok(())
    }

    fn run(&self, (): &(), _: &Call) -> PluginResult<()> {
        println!("ran");
        Ok(())
    }
}

fn shifting() -> trt::Onnx {
    model(OnnxType::F32, [Node::new("TestShifting", &["x"], &["y"])])
}

fn a_node_that_does_not_fit_its_plugin_is_refused() -> Outcome {
    for sandbox in sandboxes()? {
        sandbox.child("misfit").exits(0);
    }
    Ok(())
}

fn misfit() -> Outcome {
    assert_says!(plugin::register::<Shifting<{ u32::MAX }>>().unwrap_err(), "a repeated attribute");
    plugin::register::<Affine>().unwrap();
    plugin::register::<Shifting<0>>().unwrap();
    let builder = builder(&need::gpu()?);
    let refusal = |node| builder.build(&model(OnnxType::F32, [node])).unwrap_err();
    let bare = || Node::new(Affine::NAME, &["x"], &["y"]).name("bare").attribute("offsets", 1);
    assert_says!(refusal(bare()), "TestAffine", "no attribute \"scale\"", "layer: bare");
    assert_says!(refusal(bare().attribute("scale", 2)), "\"scale\" holds integers, not floats");
    assert_says!(refusal(node(Affine::NAME, &["x", "x"], &["y"])), "its node has 2 inputs, not 1");
    let later = node(Affine::NAME, &["x"], &["y"]).attribute("plugin_version", "2");
    assert!(matches!(refusal(later), Error::Parse { .. }));

    let with = |traits| {
        *TRAITS.lock().unwrap() = traits;
        builder.build(&shifting())
    };
    assert_says!(with((&[], 0)).unwrap_err(), "at least one of each");
    let uneven = with((&[(&[F32], &[F32]), (&[F32, F32], &[F32])], 0));
    assert_says!(uneven.unwrap_err(), "the same numbers of inputs and outputs");
    assert_says!(with((&[(&[F32], &[I8])], 0)).unwrap_err(), "cannot have tensors of i8");
    assert_says!(with((&[(&[I32], &[F32])], 0)).unwrap_err(), "it takes (i32), not (f32)");
    assert_says!(with((&[(&[F32], &[F32, F32])], 0)).unwrap_err(), "1 shapes for 2 outputs");
    assert_says!(with((&[(&[F32], &[F32])], -4)).unwrap_err(), "[[?, -1]] for [[?, 3]]");
    // TensorRT 8 has 32-bit extents, and converts floats as a layer needs.
    let is_8 = trt::release().unwrap().major == 8;
    let huge = with((&[(&[F32], &[F32])], 1 << 40)).unwrap_err();
    assert_says!(huge, if is_8 { "does not fit this release's 32 bits" } else { "while running" });
    let half = with((&[(&[F16], &[F16])], 0)).unwrap_err();
    assert_says!(half, if is_8 { "while running" } else { "it takes (f16), not (f32)" });
    Ok(())
}

fn a_plan_from_before_a_plugin_changed_is_refused_or_rebuilt() -> Outcome {
    for sandbox in sandboxes()? {
        // Once in the build, and once before the changes.
        assert_eq!(sandbox.child("build_before").exits(0).stdout, "ran\nran\n");
        // A second build.
        assert_eq!(sandbox.child("load_after").exits(0).stdout, "ran\n");
    }
    Ok(())
}

fn build_before() -> Outcome {
    plugin::register::<Shifting<0>>().unwrap();
    let device = need::gpu()?;
    let build = || builder(&device).build_cached(&shifting(), &Cache::default()).unwrap();
    build();
    build().save("before.plan").unwrap();
    let run = |traits| {
        *TRAITS.lock().unwrap() = traits;
        Engine::load(&device, "before.plan")?.context()?.run([("x", &rows(2, 0))]).map(drop)
    };
    run((&[(&[F32], &[F32])], 0)).unwrap();
    for changed in [run((&[(&[F32], &[F32])], 1)), run((&[(&[F32], &[I32])], 0))] {
        assert_says!(changed.unwrap_err(), "gives it [f32 [2, 3], f32 [2, 3]]", "REVISION");
    }
    assert_says!(run((&[(&[F32, F32], &[F32])], 0)).unwrap_err(), "other numbers of inputs");
    Ok(())
}

fn load_after() -> Outcome {
    plugin::register::<Shifting<1>>().unwrap();
    let device = need::gpu()?;
    assert_says!(Engine::load(&device, "before.plan").unwrap_err(), "revision 0, and this is 1");
    let plan = builder(&device).build_cached(&shifting(), &Cache::default()).unwrap();
    Engine::from_plan(&device, &plan, &trt::LoadOptions::new()).unwrap();
    Ok(())
}

fn a_fault_in_a_plugins_launch_stays_a_fault() -> Outcome {
    for mut sandbox in sandboxes()? {
        sandbox.child("build_affine").exits(0);
        sandbox.set("DOUBLE_FAIL_AT", "cuLaunchKernel").set("DOUBLE_FAIL_WITH", "719");
        sandbox.child("launch_after_a_fault").exits(0);
    }
    Ok(())
}

fn launch_after_a_fault() -> Outcome {
    plugin::register::<Affine>().unwrap();
    let mut context = Engine::load(&need::gpu()?, "affine.plan").unwrap().context().unwrap();
    assert!(matches!(context.run([("x", &rows(1, 0))]), Err(Error::Fault(_))));
    Ok(())
}

fn the_lean_registries_find_a_plugin_by_its_names() -> Outcome {
    need::path("TRT_TEST_LEAN", "lean", "the lean runtimes' folders")?;
    for folder in env::split_paths(&env::var_os("TRT_TEST_LEAN").unwrap()) {
        let run = Sandbox::new().set("TRT_LIBRARY", folder).child("register_names");
        assert_says!(run.exits(0).stdout, "registered");
    }
    Ok(())
}

fn the_installed_release_takes_a_plugin_or_says_why_not() -> Outcome {
    let is_rtx = need::tensorrt()?.flavor == Flavor::Rtx;
    let said = Sandbox::new().child("register_names").exits(0).stdout;
    assert_says!(
        said,
        if is_rtx { "which takes no plugins, is not supported" } else { "registered" }
    );
    Ok(())
}

/// A plugin of which only the names count. `TWIN` makes another type with the same ones.
struct Named<const WHICH: usize, const TWIN: bool>;

const NAMES: [[&str; 3]; 5] =
    [["A", "1", ""], ["B", "1", ""], ["A", "2", ""], ["A", "1", "space"], ["A\0", "1", ""]];

impl<const WHICH: usize, const TWIN: bool> Plugin for Named<WHICH, TWIN> {
    const NAME: &str = NAMES[WHICH][0];
    const VERSION: &str = NAMES[WHICH][1];
    const NAMESPACE: &str = NAMES[WHICH][2];
    type Loaded = ();

    fn new(_: &Attributes) -> PluginResult<Self> {
        Ok(Self)
    }

    fn types(&self) -> Vec<Types> {
        Vec::new()
    }

    fn shapes<'a>(&self, _: &[Vec<Extent<'a>>]) -> PluginResult<Vec<Vec<Extent<'a>>>> {
        Ok(Vec::new())
    }

    fn load(&self, _: &Device) -> PluginResult<()> {
        Ok(())
    }

    fn run(&self, (): &(), _: &Call) -> PluginResult<()> {
        Ok(())
    }
}

/// Only TensorRT's registry tells twins apart, so it must have read all three names from the creators.
fn register_names() -> Outcome {
    fn twins<const WHICH: usize>() -> trt::Result<()> {
        plugin::register::<Named<WHICH, false>>()?;
        plugin::register::<Named<WHICH, false>>()?;
        assert_says!(
            plugin::register::<Named<WHICH, true>>().unwrap_err(),
            "a second plugin named"
        );
        Ok(())
    }
    assert_says!(twins::<4>().unwrap_err(), "no zero byte");
    match [twins::<0>, twins::<1>, twins::<2>, twins::<3>].into_iter().try_for_each(|it| it()) {
        Ok(()) => println!("registered"),
        Err(error @ Error::Unsupported { .. }) => println!("{error}"),
        Err(error) => panic!("{error}"),
    }
    Ok(())
}
