//! `trt_rs._native`: the libraries, as the Python code in `trt_rs/` calls them.
//!
//! That code takes what users give it, and this turns it into the libraries' types. Arrays come in
//! through `dlpack` and go out through `array`. Every call that can take long goes
//! through `calls`, which releases the GIL and lets Ctrl-C through.

// `cargo test --lib` links a program even with `test = false`, and that would need libpython.
#![cfg(not(test))]

mod array;
mod calls;
mod detector;
mod dlpack;
mod errors;
mod exit;
mod found;
mod log;
mod session;
mod settings;
mod text;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    log::install();
    exit::install(module)?;
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<array::Array>()?;
    module.add_class::<detector::Detector>()?;
    module.add_class::<detector::Frames>()?;
    module.add_class::<found::Found>()?;
    module.add_class::<session::Session>()?;
    module.add_class::<text::TextModel>()
}
