//! The calls that TensorRT makes back into Rust, during a build or a run.

use std::{
    panic::{self, AssertUnwindSafe},
    sync::Arc,
};

/// Receives TensorRT's calls, from any thread. A panic in a method is caught before it reaches C++,
/// and counts as a result of zero or false.
///
/// # Safety
/// TensorRT reads and writes the addresses that [`allocate_output`](Self::allocate_output) and
/// [`batch_address`](Self::batch_address) return. Each must be zero, or device memory as that
/// method describes.
#[allow(unused_variables)]
pub unsafe trait Callbacks: Send + Sync {
    /// Returns device memory of this size and alignment for an output whose shape depends on the
    /// data. It must stay valid until the run is over.
    fn allocate_output(&self, name: &str, bytes: usize, alignment: usize) -> u64 {
        0
    }

    /// The shape that an allocated output turned out to have.
    fn output_shape(&self, name: &str, shape: &[i64]) {}

    /// How long a layer took.
    fn layer_time(&self, name: &str, milliseconds: f32) {}

    /// A phase of a build begins, inside those that have not finished.
    fn phase_start(&self, name: &str, steps: i32) {}

    /// Reports that a step, counted from zero, is done. Returning false cancels the build.
    fn phase_step(&self, name: &str, step: i32) -> bool {
        true
    }

    /// A phase ends.
    fn phase_finish(&self, name: &str) {}

    /// Prepares the next calibration batch. Returns false if there is none.
    fn next_batch(&self) -> bool {
        false
    }

    /// Returns the device address of that batch's values for an input, in the input's type and at
    /// the first profile's `opt` shape. It must stay valid until the next batch.
    fn batch_address(&self, name: &str) -> u64 {
        0
    }

    /// Receives the scales that a calibration found, as the text of a calibration cache.
    fn calibrated(&self, table: &[u8]) {}
}

/// [`Callbacks`] as a concrete type, which the C++ shim can own.
pub struct Hooks(Arc<dyn Callbacks>);

/// Defines methods that call those of the [`Callbacks`], with the name decoded and any panic
/// caught.
macro_rules! forward {
    ($($method:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {$(
        pub(crate) fn $method(&self, name: &[u8] $(, $argument: $kind)*) -> $result {
            contain(|| self.0.$method(&String::from_utf8_lossy(name) $(, $argument)*))
        }
    )*};
}

impl Hooks {
    /// Wraps `callbacks` for the shim.
    pub fn new(callbacks: Arc<dyn Callbacks>) -> Box<Self> {
        Box::new(Self(callbacks))
    }

    forward! {
        allocate_output(bytes: usize, alignment: usize) -> u64;
        output_shape(shape: &[i64]) -> ();
        layer_time(milliseconds: f32) -> ();
        phase_start(steps: i32) -> ();
        phase_step(step: i32) -> bool;
        phase_finish() -> ();
        batch_address() -> u64;
    }

    pub(crate) fn next_batch(&self) -> bool {
        contain(|| self.0.next_batch())
    }

    pub(crate) fn calibrated(&self, table: &[u8]) {
        contain(|| self.0.calibrated(table));
    }
}

/// Runs `function`, and gives the default value if it panics, since a panic must not unwind into
/// C++.
pub(crate) fn contain<T: Default>(function: impl FnOnce() -> T) -> T {
    panic::catch_unwind(AssertUnwindSafe(function)).unwrap_or_else(|payload| {
        // Dropping a payload can panic in turn, so it is leaked unless it is one of the two
        // harmless kinds that `panic!` makes.
        if !payload.is::<String>() && !payload.is::<&str>() {
            std::mem::forget(payload);
        }
        T::default()
    })
}
