//! Tensors: their types, what an engine declares, and their values on the host and the device.

mod convert;
mod data_type;
mod device;
mod host;
mod info;
mod input;
mod owned;
mod placed;

pub(crate) use convert::convert;
pub use data_type::{DataType, Element};
pub use device::DeviceTensor;
pub(crate) use host::HostTensor;
pub(crate) use info::{Shape, find};
pub use info::{ShapeRange, TensorInfo};
pub use input::Input;
pub use owned::OwnedInput;
pub use placed::{Output, RawTensor};
pub(crate) use placed::{Placed, check_address};
