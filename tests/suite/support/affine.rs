//! A Rust plugin for tests: y = scale * x + offsets, where the offsets repeat.

use trt::{
    DataType::{F16, F32},
    Device,
    cuda::{DeviceBuffer, Kernel, Module},
    plugin::{Attributes, Call, Extent, Operand, Plugin, PluginResult, Types},
};

pub struct Affine {
    pub scale: f32,
    pub offsets: Vec<f32>,
}

pub struct Kernels {
    single: Kernel,
    half: Kernel,
    offsets: DeviceBuffer<f32>,
}

impl Affine {
    /// Queues the kernel on the values of `x`, or on as many at `from`.
    ///
    /// # Safety
    /// `from` and `to` each have room for `x`, in memory that `call` lets the plugin read and write.
    /// `kernels` is from `load`.
    pub unsafe fn apply(
        &self,
        kernels: &Kernels,
        call: &Call,
        x: &Operand,
        (from, to): (u64, u64),
    ) -> PluginResult<()> {
        let kernel = if x.data_type() == F16 { &kernels.half } else { &kernels.single };
        let count = u32::try_from(x.len())?;
        let launch = kernel.with_size([count.div_ceil(64).max(1), 1, 1], [64, 1, 1]);
        let launch = launch.value(from).value(to).buffer(&kernels.offsets).value(self.scale);
        // SAFETY: the arguments match the kernel's, and the caller guarantees its memory.
        Ok(unsafe { call.launch(&launch.value(kernels.offsets.len() as u32).value(count)) }?)
    }
}

impl Plugin for Affine {
    const NAME: &str = "TestAffine";
    const ATTRIBUTES: &[&str] = &["scale", "offsets", "unit"];
    type Loaded = Kernels;

    fn new(attributes: &Attributes) -> PluginResult<Self> {
        let is_halves = attributes.has("unit") && attributes.text("unit")? == "halves";
        let unit = if is_halves { 0.5 } else { 1.0 };
        let offsets =
            Vec::from_iter(attributes.ints("offsets")?.iter().map(|&it| it as f32 * unit));
        if offsets.is_empty() {
            return Err("it needs an offset".into());
        }
        Ok(Self { scale: attributes.float("scale")?, offsets })
    }

    fn types(&self) -> Vec<Types> {
        vec![Types::new([F32], [F32]), Types::new([F16], [F16])]
    }

    fn shapes<'a>(&self, inputs: &[Vec<Extent<'a>>]) -> PluginResult<Vec<Vec<Extent<'a>>>> {
        Ok(vec![inputs[0].clone()])
    }

    fn load(&self, device: &Device) -> PluginResult<Kernels> {
        let module = Module::from_ptx(device, include_str!("../../gpu/affine.ptx"))?;
        let offsets = DeviceBuffer::from_slice(device, &self.offsets)?;
        Ok(Kernels {
            single: module.kernel("affine")?,
            half: module.kernel("affine_f16")?,
            offsets,
        })
    }

    fn run(&self, kernels: &Kernels, call: &Call) -> PluginResult<()> {
        let (x, y) = (&call.inputs()[0], &call.outputs()[0]);
        // SAFETY: y has the shape and type of x.
        unsafe { self.apply(kernels, call, x, (x.address(), y.address())) }
    }

    // So a loaded plan has its scale from an attribute, and its offsets from the saved bytes.
    fn save(&self) -> PluginResult<Vec<u8>> {
        Ok(trt::bytemuck::cast_slice(&self.offsets).to_vec())
    }

    fn restore(attributes: &Attributes, saved: &[u8]) -> PluginResult<Self> {
        let offsets = saved.chunks_exact(4).map(trt::bytemuck::pod_read_unaligned).collect();
        Ok(Self { scale: attributes.float("scale")?, offsets })
    }
}
