//! What TensorRT calls back, during a build or a run.

use std::{
    panic::{self, AssertUnwindSafe},
    sync::Arc,
};

/// Receives TensorRT's calls, from any thread. A panic counts as zero, or false, and goes no further.
///
/// # Safety
/// An address that a method returns is zero, or device memory as that method describes.
#[allow(unused_variables)]
pub unsafe trait Callbacks: Send + Sync {
    /// Memory of this size and alignment for an output, which stays valid until the run is over.
    fn allocate_output(&self, name: &str, bytes: usize, alignment: usize) -> u64 {
        0
    }

    /// The shape that an allocated output turned out to have.
    fn output_shape(&self, name: &str, shape: &[i64]) {}

    /// How long a layer took.
    fn layer_time(&self, name: &str, milliseconds: f32) {}

    /// A phase of a build begins, inside those that have not finished.
    fn phase_start(&self, name: &str, steps: i32) {}

    /// A step, counted from zero, is done. False cancels the build.
    fn phase_step(&self, name: &str, step: i32) -> bool {
        true
    }

    /// A phase ends.
    fn phase_finish(&self, name: &str) {}

    /// Prepares the next calibration batch. False if there is none.
    fn next_batch(&self) -> bool {
        false
    }

    /// That batch's values for an input, in its type and usual shape, valid until the next batch.
    fn batch_address(&self, name: &str) -> u64 {
        0
    }
}

/// [`Callbacks`], as the shim holds them.
pub struct Hooks(Arc<dyn Callbacks>);

/// Passes methods on, with the name as text and any panic contained.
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
}

/// Runs `function` so that no panic reaches C++.
pub(crate) fn contain<T: Default>(function: impl FnOnce() -> T) -> T {
    panic::catch_unwind(AssertUnwindSafe(function)).unwrap_or_else(|payload| {
        // Dropping a payload can panic in turn. `panic!` makes only these two harmless kinds.
        if !payload.is::<String>() && !payload.is::<&str>() {
            std::mem::forget(payload);
        }
        T::default()
    })
}
