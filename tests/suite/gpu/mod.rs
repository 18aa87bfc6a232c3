//! Tests on a real GPU. tests/gpu/run runs them with each TensorRT.

pub mod batcher;
pub mod bert;
pub mod building;
pub mod commands;
pub mod conformance;
pub mod cuda;
pub mod detect;
pub mod engine;
pub mod examples;
pub mod faults;
pub mod gate;
pub mod memory;
pub mod network;
pub mod plugins;
pub mod releases;
pub mod serving;
pub mod shapes;
pub mod sizes;
pub mod speed;
pub mod state;
pub mod tasks;
pub mod trtexec;
pub mod video;
pub mod weights;

use trt::{Builder, Cache, Device, Engine, LoadOptions, Plan, ShapeRange, ndarray::Array2};

use crate::support::onnx::{self, Model};

fn load(device: &Device, plan: &Plan) -> Engine {
    Engine::from_plan(device, plan, &LoadOptions::new().cache(Cache::off())).unwrap()
}

fn build(device: &Device, model: Model) -> Engine {
    load(device, &Builder::new(device).build(&model.onnx()).unwrap())
}

/// y = 2x for one to four rows of three.
pub fn doubling(device: &Device) -> Engine {
    let builder = Builder::new(device).shape("x", ShapeRange::new(&[1, 3], &[2, 3], &[4, 3]));
    load(device, &builder.build(&onnx::doubling(-1).onnx()).unwrap())
}

/// Rows of three whose values depend on `seed`.
pub fn rows(count: usize, seed: usize) -> Array2<f32> {
    Array2::from_shape_fn((count, 3), |(row, column)| (seed + 3 * row + column) as f32)
}

/// Whether this is TensorRT 8.
fn is_8() -> bool {
    trt::release().is_ok_and(|release| release.major == 8)
}

/// `add(u32* values, u32 amount)` adds to one value per thread, and `crash()` traps.
const PTX: &str = "
.version 6.5
.target sm_53
.address_size 64
.visible .entry add(.param .u64 values, .param .u32 amount) {
  .reg .u64 %at;
  .reg .u32 %i, %n;
  ld.param.u64 %at, [values];
  ld.param.u32 %n, [amount];
  mov.u32 %i, %tid.x;
  mad.wide.u32 %at, %i, 4, %at;
  ld.u32 %i, [%at];
  add.u32 %i, %i, %n;
  st.u32 [%at], %i;
  ret;
}
.visible .entry crash() { trap; }
";
