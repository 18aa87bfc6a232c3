//! Tests on a real GPU. tests/gpu/run runs them with each TensorRT.

pub mod commands;
pub mod cuda;
pub mod detect;
pub mod engine;
pub mod faults;
pub mod gate;

use trt::{Builder, Cache, Device, Engine, LoadOptions, Plan};

use crate::support::onnx::Model;

fn load(device: &Device, plan: &Plan) -> Engine {
    Engine::from_plan(device, plan, &LoadOptions::new().cache(Cache::off())).unwrap()
}

fn build(device: &Device, model: Model) -> Engine {
    load(device, &Builder::new(device).build(&model.onnx()).unwrap())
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
