//! Tensors: their types, what an engine declares, and their values on the host and the device.

mod data_type;
mod device;
mod info;
mod input;

pub use data_type::{DataType, Element};
pub use device::DeviceTensor;
pub(crate) use info::{Shape, find};
pub use info::{ShapeRange, TensorInfo};
pub use input::Input;
