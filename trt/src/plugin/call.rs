//! What a plugin is given for one run.

use std::{ffi::c_void, fmt};

use crate::{DataType, Device, Result, cuda::Launch};

/// The tensors and the stream of one run of a plugin.
#[derive(Debug)]
pub struct Call<'a> {
    pub(super) device: &'a Device,
    pub(super) inputs: &'a [Operand],
    pub(super) outputs: &'a [Operand],
    pub(super) workspace: u64,
    pub(super) stream: *mut c_void,
}

impl Call<'_> {
    /// The GPU that it runs on.
    pub fn device(&self) -> &Device {
        self.device
    }

    /// The inputs, in the node's order.
    pub fn inputs(&self) -> &[Operand] {
        self.inputs
    }

    /// The outputs, in the node's order. Each holds anything until the plugin has written it.
    pub fn outputs(&self) -> &[Operand] {
        self.outputs
    }

    /// The device address of the scratch memory that [`Plugin::workspace`](super::Plugin::workspace)
    /// asked for. It keeps nothing from one run to the next.
    pub fn workspace(&self) -> u64 {
        self.workspace
    }

    /// The `cudaStream_t`, on which another CUDA library can queue work during
    /// [`Plugin::run`](super::Plugin::run). The conditions of [`Self::launch`] hold for that too.
    pub fn stream(&self) -> *mut c_void {
        self.stream
    }

    /// Queues a kernel.
    ///
    /// # Safety
    /// - The arguments match the kernel's parameters.
    /// - The kernel writes only within the outputs and the workspace. It reads only those, the inputs,
    ///   and buffers that nothing writes, since other contexts may run the plugin at the same time.
    /// - The kernel and those buffers belong to the plugin's [`Loaded`](super::Plugin::Loaded) value
    ///   for as long as that lives, since the work runs later and a graph may replay it.
    pub unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        // SAFETY: TensorRT's stream is alive during the run, which this call cannot outlast. The caller
        // guarantees the rest, and TensorRT keeps the plugin until its work is done.
        unsafe { launch.enqueue_on(self.device, self.stream.cast()) }
    }
}

/// An input or output of one run, dense and row-major in the GPU's memory.
pub struct Operand {
    pub(super) data_type: DataType,
    pub(super) shape: Vec<usize>,
    pub(super) address: u64,
}

impl Operand {
    /// The type of its elements.
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// Its shape.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// Its device address, for [`Launch::value`].
    pub fn address(&self) -> u64 {
        self.address
    }
}

impl fmt::Debug for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.data_type, self.shape)
    }
}
