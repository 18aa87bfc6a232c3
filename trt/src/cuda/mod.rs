//! Devices, memory, streams, kernels and graphs.
//!
//! Work is put on a [`Stream`] inside [`Stream::scope`], which returns once the work has finished.
//! Whatever the work touches is borrowed until then, so it cannot be freed or read too early.
//!
//! ```no_run
//! use trt::cuda::{Device, DeviceBuffer, Stream};
//!
//! let device = Device::new(0)?;
//! let buffer = DeviceBuffer::<f32>::zeros(&device, 3)?;
//! let mut back = [0.0; 3];
//! Stream::new(&device)?.scope(|queue| {
//!     queue.upload(&[1.0, 2.0, 3.0], &buffer)?;
//!     queue.download(&buffer, &mut back)
//! })?;
//! assert_eq!(back, [1.0, 2.0, 3.0]);
//! # Ok::<(), trt::Error>(())
//! ```

mod buffer;
pub(crate) mod capture;
pub(crate) mod copy;
mod device;
mod driver;
mod edges;
pub(crate) mod event;
pub(crate) mod foreign;
mod graph;
mod kernel;
pub(crate) mod lease;
mod model;
mod pinned;
#[cfg(feature = "bench")]
mod relay;
mod slice;
pub(crate) mod staging;
mod status;
mod stream;

pub use buffer::DeviceBuffer;
pub use device::Device;
pub use graph::{Graph, GraphBuilder};
pub use kernel::{Kernel, Launch, Module};
pub use model::{ComputeCapability, CudaVersion, DeviceModel, MemorySystem};
pub use pinned::PinnedBuffer;
pub use slice::DeviceSlice;
pub use status::CudaError;
pub use stream::{Queue, Stream};
