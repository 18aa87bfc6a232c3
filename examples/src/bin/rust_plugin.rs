//! Adds an operator to TensorRT with a plugin that is written in Rust, and checks it against the CPU.
//! It needs the full TensorRT, since TensorRT-RTX takes no plugins.
//!
//!     cargo run --release -p examples --bin rust_plugin

use std::{error::Error, process::ExitCode};

use trt::{
    Builder,
    DataType::F32,
    Device, Engine, LoadOptions, Onnx, ShapeRange,
    cuda::{Kernel, Module},
    ndarray::{Array2, Ix2},
    plugin::{self, Attributes, Call, Extent, Plugin, PluginResult, Types},
};
use trt_onnx::{Dim, GraphBuilder, Node};

/// The mean of each `window` neighbours along the last axis.
struct MovingAverage {
    window: u32,
}

impl Plugin for MovingAverage {
    const NAME: &str = "MovingAverage";
    const ATTRIBUTES: &[&str] = &["window"];
    type Loaded = Kernel;

    fn new(attributes: &Attributes) -> PluginResult<Self> {
        match attributes.int("window")? {
            window @ 1.. => Ok(Self { window: window.try_into()? }),
            window => Err(format!("the window must be at least 1, not {window}").into()),
        }
    }

    fn types(&self) -> Vec<Types> {
        vec![Types::new([F32], [F32])]
    }

    fn shapes<'a>(&self, inputs: &[Vec<Extent<'a>>]) -> PluginResult<Vec<Vec<Extent<'a>>>> {
        let mut shape = inputs[0].clone();
        let last = shape.last_mut().ok_or("its input must have an axis")?;
        *last = (*last - self.window + 1).max(0);
        Ok(vec![shape])
    }

    fn load(&self, device: &Device) -> PluginResult<Kernel> {
        let ptx = include_str!("../../kernels/moving_average.ptx");
        Ok(Module::from_ptx(device, ptx)?.kernel("moving_average")?)
    }

    fn run(&self, kernel: &Kernel, call: &Call) -> PluginResult<()> {
        let (x, y) = (&call.inputs()[0], &call.outputs()[0]);
        // The kernel counts in 32 bits, and no number in it is larger than this one.
        u32::try_from(x.len())?;
        let (width, count) = (y.shape()[y.shape().len() - 1] as u32, y.len() as u32);
        let launch = kernel.with_size([count.div_ceil(256), 1, 1], [256, 1, 1]);
        let launch = launch.value(x.address()).value(y.address());
        // SAFETY: the arguments match the kernel's, which came from `load`. It writes the `count`
        // values of y, and reads within x because y has the shape that `shapes` gives for x.
        Ok(unsafe { call.launch(&launch.value(self.window).value(width).value(count)) }?)
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    plugin::register::<MovingAverage>()?;

    // A model from an exporter would have such a node too.
    let mut graph = GraphBuilder::new("smoothing");
    let named = |name: &str| Dim::Named(name.into());
    graph.input("x", trt_onnx::DataType::F32, &[Dim::Fixed(2), named("samples")]);
    graph.node(Node::new("MovingAverage", &["x"], &["y"]).attribute("window", 3));
    graph.output("y", trt_onnx::DataType::F32, &[Dim::Fixed(2), named("means")]);

    let device = Device::new(0)?;
    let builder = Builder::new(&device).shape("x", ShapeRange::new(&[2, 3], &[2, 8], &[2, 1000]));
    let plan = builder.build(&Onnx::from_bytes(graph.to_bytes())?)?;
    let mut context = Engine::from_plan(&device, &plan, &LoadOptions::new())?.context()?;

    for samples in [6, 1000] {
        let x = Array2::from_shape_fn((2, samples), |(row, at)| (row + at * at % 7) as f32);
        let y = context.run([("x", &x)])?.view::<f32, Ix2>("y")?;
        let mean = |(row, at)| (at..at + 3).map(|at| x[[row, at]]).sum::<f32>() / 3.0;
        let expected = Array2::from_shape_fn((2, samples - 2), mean);
        if y != expected {
            return Err(format!("the plugin gave\n{y}\nand the CPU\n{expected}").into());
        }
        println!("{samples} samples give the CPU's means:\n{y:.2}");
    }
    Ok(())
}

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
