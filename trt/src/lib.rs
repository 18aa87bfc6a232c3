//! TensorRT for Rust.
//!
//! ```no_run
//! use trt::{Device, Engine, ndarray::{Array4, ArrayView3}};
//!
//! let device = Device::new(0)?;
//! let engine = Engine::load(&device, "yolov5n.plan")?; // refuses a plan built for another GPU
//! let mut context = engine.context()?;
//! let image = Array4::<f32>::zeros((1, 3, 640, 640));
//! let outputs = context.run([("images", image.view())])?;
//! let rows: ArrayView3<f32> = outputs.view("output0")?;
//! # Ok::<(), trt::Error>(())
//! ```
//!
//! TensorRT and the CUDA driver are loaded at run time, so neither is needed to build. Every
//! failure is an [`Error`] that names its cause and a remedy. TensorRT's log goes to `tracing`,
//! under the target `tensorrt`.
//!
//! # Safety
//!
//! Given a plan that TensorRT built, no safe program can make TensorRT or CUDA touch memory that it
//! should not. Only launching a kernel, loading a plugin and wrapping a raw
//! address are `unsafe`. The one exception is TensorRT's
//! own: it leaves Gather and Scatter undefined for some indices that are out of range or repeated,
//! so check indices that come from strangers.
//!
//! A plan is executable code, and so is the cache. Checksums find damage, not malice: load plans
//! and ONNX models only from sources that you trust.

pub mod arrays;
mod builder;
mod cache;
mod context;
pub mod cuda;
pub mod destination;
pub mod diagnosis;
mod engine;
mod error;
mod exit;
mod files;
mod fit;
mod host;
mod onnx;
mod plan;
pub mod plugin;
mod program;
mod refit;
mod session;
mod size;
mod task;
mod tensor;
mod tensorrt;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use builder::{Builder, CalibrationCache, DlaPool, Progress, TacticSource, TensorFormat};
pub use cache::Cache;
pub use context::{
    BoundContext, Context, ContextOptions, DeviceOutputs, Enqueue, LayerTime, Outputs, Scratch,
    Timing,
};
pub use cuda::Device;
pub use engine::Engine;
pub use error::{Error, ErrorKind, GpuError, PlanProblem, Result};
pub use files::FileKind;
pub use onnx::Onnx;
pub use plan::{LoadOptions, Plan, Target, Verification, WeightBudget};
pub use plugin::load_plugin;
pub use refit::Weights;
pub use session::{Backend, ModelFile, Session, SessionOptions, SessionOutputs};
pub use size::parse_size;
pub use task::{Batch, Batcher, BatcherCounts, BatcherOptions, Finished, Pending, Pool, Pooled};
pub use tensor::{
    DataType, DeviceTensor, Element, Input, Output, OwnedInput, RawTensor, ShapeRange, TensorInfo,
};
pub use tensorrt::release;
pub use trt_onnx::{Outline, RawHead};
pub use trt_sys::{Flavor, LibraryError, Release};
pub use {bytemuck, cudarc, half, ndarray};

/// The loader calls this before `main`.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = {
    extern "C" fn at_start() {
        tensorrt::trial::run_if_asked();
        exit::watch_this_thread();
    }
    at_start
};

/// Locks a mutex whose contents stay valid if a holder panics, as all of this crate's do.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
