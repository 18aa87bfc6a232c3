//! Plugins that are written in Rust, the same for every release.
//!
//! The shim presents an [`Operator`] as the plugin creator that the loaded TensorRT wants, and a
//! [`Layer`] as an `IPluginV2DynamicExt` on TensorRT 8 and an `IPluginV3` on the rest.
//!
//! TensorRT calls them from any thread. A method that returns `None`, or panics, has failed. TensorRT
//! never learns why, and TensorRT 8 may not even learn that it did and go on with a made-up answer. So
//! an implementation must keep its own errors, and discard what TensorRT made after one.

mod ffi;

use std::mem::ManuallyDrop;

pub use ffi::{Extents, Field, FieldKind, Operand, Operation, PluginName, Shapes, Step};

use crate::{Exception, Library, ffi::DataType, hooks::contain};

/// Makes the layers of one kind.
///
/// # Safety
/// TensorRT does not tell a run how many tensors it has. So [`restore`](Self::restore) must not give
/// counts larger than those that the layer had when it was saved.
pub unsafe trait Operator: Send + Sync {
    /// Makes the layer for a node with these attributes.
    fn create(&self, layer: &str, fields: &[Field]) -> Option<Made>;

    /// Makes a layer again from its [`Made::saved`] bytes.
    fn restore(&self, layer: &str, saved: &[u8]) -> Option<Made>;
}

/// A new layer, and what never changes about it.
pub struct Made {
    /// The layer.
    pub layer: Box<dyn Layer>,
    /// How many inputs it has.
    pub inputs: u16,
    /// How many outputs it has.
    pub outputs: u16,
    /// What a plan keeps of it. This must be less than 2 GiB.
    pub saved: Vec<u8>,
}

/// One layer of a network or an engine, which all of TensorRT's clones of it share.
pub trait Layer: Send + Sync {
    /// The types of its outputs. If `is_loose`, TensorRT converts the inputs between fp32 and fp16
    /// as the layer needs.
    fn output_types(&self, inputs: &[DataType], is_loose: bool) -> Option<Vec<DataType>>;

    /// Whether the types of its inputs and then its outputs can begin with these.
    fn accepts(&self, types: &[DataType]) -> bool;

    /// The shapes of its outputs. An input's extent is -1 unless it is constant.
    fn output_shapes(&self, inputs: &[Extents]) -> Option<Shapes>;

    /// The bytes of scratch memory that it needs for inputs up to these shapes.
    fn workspace(&self, inputs: &[Extents]) -> Option<usize>;

    /// Queues its work. `tensors` has its inputs and then its outputs.
    ///
    /// # Safety
    /// `stream` is a live `CUstream`, and work on it may use the tensors and the workspace.
    unsafe fn run(&self, tensors: &[Operand], workspace: u64, stream: usize) -> Option<()>;

    /// Learns of a failure that the shim found.
    fn fail(&self, why: &str);
}

/// Adds an operator to the registry of `library`, for the life of the process. Returns false if
/// there is no registry or it refuses, as it does when the name is taken. Needs no CUDA context.
pub fn register(
    library: &Library,
    name: &PluginName,
    operator: Box<dyn Operator>,
) -> Result<bool, Exception> {
    let Some(registry) = library.registry() else { return Ok(false) };
    let operator = Box::new(OperatorBox(ManuallyDrop::new(operator)));
    // SAFETY: `registry` must be the `getPluginRegistry` of the API's library, and both are from it.
    unsafe { ffi::register_plugin(library.api(), registry, name, operator) }
}

/// An [`Operator`] as a concrete type, which the shim can own.
pub struct OperatorBox(ManuallyDrop<Box<dyn Operator>>);

/// A [`Made`] layer that the shim owns.
pub struct LayerBox(ManuallyDrop<Made>);

type Answer<T> = Result<T, &'static str>;

/// Runs a method, and turns its failure or panic into the exception that the shim expects.
fn ask<T>(method: impl FnOnce() -> Option<T>) -> Answer<T> {
    contain(method).ok_or("the plugin failed")
}

impl OperatorBox {
    fn create(&self, layer: &str, fields: &[Field]) -> Answer<Box<LayerBox>> {
        ask(|| LayerBox::new(self.0.create(layer, fields)?))
    }

    fn restore(&self, layer: &str, saved: &[u8]) -> Answer<Box<LayerBox>> {
        ask(|| LayerBox::new(self.0.restore(layer, saved)?))
    }
}

impl LayerBox {
    fn new(made: Made) -> Option<Box<Self>> {
        i32::try_from(made.saved.len()).is_ok().then(|| Box::new(Self(ManuallyDrop::new(made))))
    }

    fn input_count(&self) -> i32 {
        self.0.inputs.into()
    }

    fn output_count(&self) -> i32 {
        self.0.outputs.into()
    }

    fn saved(&self) -> &[u8] {
        &self.0.saved
    }

    fn output_types(&self, inputs: &[DataType], is_loose: bool, to: &mut [DataType]) -> Answer<()> {
        ask(|| self.0.layer.output_types(inputs, is_loose).map(|types| to.copy_from_slice(&types)))
    }

    fn accepts(&self, types: &[DataType]) -> bool {
        contain(|| self.0.layer.accepts(types))
    }

    fn output_shapes(&self, inputs: &[Extents]) -> Answer<Shapes> {
        ask(|| self.0.layer.output_shapes(inputs))
    }

    fn workspace(&self, inputs: &[Extents]) -> Answer<usize> {
        ask(|| self.0.layer.workspace(inputs))
    }

    unsafe fn run(&self, tensors: &[Operand], workspace: u64, stream: usize) -> Answer<()> {
        // SAFETY: only the shim calls this, with the stream and the memory of TensorRT's enqueue.
        ask(|| unsafe { self.0.layer.run(tensors, workspace, stream) })
    }

    fn fail(&self, why: &[u8]) {
        contain(|| self.0.layer.fail(&String::from_utf8_lossy(why)));
    }
}

// The shim drops these two, and a panic there would abort the process.

impl Drop for OperatorBox {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        contain(|| unsafe { ManuallyDrop::drop(&mut self.0) });
    }
}

impl Drop for LayerBox {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        contain(|| unsafe { ManuallyDrop::drop(&mut self.0) });
    }
}
