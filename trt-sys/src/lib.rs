//! A cxx bridge to TensorRT's runtime, builder and ONNX parser. Programs use the safe `trt` crate
//! instead.
//!
//! Nothing from NVIDIA is needed to build this crate. [`Library::get`] finds TensorRT at run time
//! and picks its ABI table: the vtable slots, enum values and layouts that were generated from that
//! release's headers. The C++ shim behind [`ffi`] makes every call through that table, so [`ffi`]
//! is the same for every release.
//!
//! ```no_run
//! use trt_sys::{Library, ffi::Feature};
//!
//! trt_sys::set_logger(|severity, text| eprintln!("{severity:?}: {text}"));
//! let library = Library::get()?;
//! println!("{} at {}", library.release(), library.path().display());
//! println!("can build plans: {}", library.api().supports(Feature::Builder));
//! # Ok::<(), trt_sys::LibraryError>(())
//! ```

pub mod child;
mod error;
pub mod ffi;
mod hooks;
mod library;
mod log;
pub mod plugin;
mod release;
mod resources;
mod search;

pub use cxx::{Exception, UniquePtr, memory::UniquePtrTarget};
pub use error::LibraryError;
pub use hooks::{Callbacks, Hooks};
pub use library::{ALLOW_UNCHECKED, Library};
pub use log::set_logger;
pub use release::{Flavor, Release};
