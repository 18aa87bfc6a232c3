//! The trait of a plugin that is written in Rust, and its registration.

use std::{any::TypeId, marker::PhantomData, sync::Mutex};

use trt_sys::plugin::PluginName;

use super::{Attributes, Call, Extent, layer::Maker};
use crate::{DataType, Device, Error, Flavor, Result, lock, tensorrt};

/// What a plugin's methods return. Its error reaches the user as [`Error::RustPlugin`].
pub type PluginResult<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// An operator of your own, for the nodes of an ONNX model that TensorRT does not know.
///
/// One value is made for each node, when a model is parsed and again when its plan is loaded. All
/// the contexts of an engine share it, from any thread. A panic in a method counts as its error.
///
/// ```no_run
/// use trt::{
///     DataType::F32,
///     Device, Engine,
///     cuda::{Kernel, Module},
///     plugin::{self, Attributes, Call, Extent, Plugin, PluginResult, Types},
/// };
///
/// # const PTX: &str = "";
/// /// Multiplies a tensor by the node's attribute `factor`.
/// struct Scale(f32);
///
/// impl Plugin for Scale {
///     const NAME: &str = "MyScale";
///     const ATTRIBUTES: &[&str] = &["factor"];
///     type Loaded = Kernel;
///
///     fn new(attributes: &Attributes) -> PluginResult<Self> {
///         Ok(Self(attributes.float("factor")?))
///     }
///
///     fn types(&self) -> Vec<Types> {
///         vec![Types::new([F32], [F32])]
///     }
///
///     fn shapes<'a>(&self, inputs: &[Vec<Extent<'a>>]) -> PluginResult<Vec<Vec<Extent<'a>>>> {
///         Ok(vec![inputs[0].clone()])
///     }
///
///     fn load(&self, device: &Device) -> PluginResult<Kernel> {
///         Ok(Module::from_ptx(device, PTX)?.kernel("scale")?)
///     }
///
///     fn run(&self, kernel: &Kernel, call: &Call) -> PluginResult<()> {
///         let (x, y) = (&call.inputs()[0], &call.outputs()[0]);
///         let count = u32::try_from(y.len())?;
///         // In CUDA C: scale(float const *x, float *y, float factor, unsigned count)
///         let launch = kernel.with_size([count.div_ceil(256), 1, 1], [256, 1, 1]);
///         let launch = launch.value(x.address()).value(y.address()).value(self.0).value(count);
///         // SAFETY: the arguments match the kernel's, which touches `count` floats of each tensor.
///         Ok(unsafe { call.launch(&launch) }?)
///     }
/// }
///
/// plugin::register::<Scale>()?;
/// let engine = Engine::from_onnx(&Device::new(0)?, "model.onnx")?;
/// # Ok::<(), trt::Error>(())
/// ```
#[allow(unused_variables)]
pub trait Plugin: Sized + Send + Sync + 'static {
    /// The type of its nodes. It must not be an operator that TensorRT's parser knows.
    const NAME: &str;
    /// The `plugin_version` attribute of its nodes. A node without one has version 1.
    const VERSION: &str = "1";
    /// The `plugin_namespace` attribute of its nodes, if they have one.
    const NAMESPACE: &str = "";
    /// The names of the attributes that it reads. TensorRT's parser passes on no others.
    const ATTRIBUTES: &[&str] = &[];
    /// Raise this when its types, shapes, workspace or saved bytes change. Cached plans are then
    /// built again, and other plans from before are refused.
    const REVISION: u32 = 0;

    /// What it keeps on the GPU, such as kernels and tables.
    type Loaded: Send + Sync + 'static;

    /// Makes the plugin for a node.
    fn new(attributes: &Attributes) -> PluginResult<Self>;

    /// Each combination of types that it runs on. All must have the same number of inputs, and of
    /// outputs.
    fn types(&self) -> Vec<Types>;

    /// The shape of each output, in terms of the shape of each input.
    ///
    /// It is also called before each run, when every extent is [known](Extent::known). So an error
    /// for shapes that it cannot take keeps them from [`run`](Self::run).
    fn shapes<'a>(&self, inputs: &[Vec<Extent<'a>>]) -> PluginResult<Vec<Vec<Extent<'a>>>>;

    /// How many bytes of [scratch memory](Call::workspace) a run needs. TensorRT asks only for the
    /// largest shapes of a profile, so smaller ones must not need more.
    fn workspace<'a>(&self, inputs: &[Vec<Extent<'a>>]) -> Extent<'a> {
        0.into()
    }

    /// Prepares to run on a GPU. It is called when a plan is loaded, and if a build times the plugin.
    /// It cannot load another engine meanwhile.
    fn load(&self, device: &Device) -> PluginResult<Self::Loaded>;

    /// Queues its kernels, and returns without waiting for them.
    ///
    /// The tensors have one of its [`types`](Self::types), and the outputs have its
    /// [`shapes`](Self::shapes). It is not called if every output is empty. A CUDA graph replays
    /// what one call queued, so that must depend only on the plugin and on `call`.
    fn run(&self, loaded: &Self::Loaded, call: &Call) -> PluginResult<()>;

    /// Bytes for the plan to keep, beside the attributes that it always keeps.
    fn save(&self) -> PluginResult<Vec<u8>> {
        Ok(Vec::new())
    }

    /// Makes the plugin again when a plan is loaded. `saved` is what [`save`](Self::save) returned.
    fn restore(attributes: &Attributes, saved: &[u8]) -> PluginResult<Self> {
        Self::new(attributes)
    }
}

/// The types of a plugin's inputs and outputs, in one combination that it runs on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Types {
    pub(super) inputs: Vec<DataType>,
    pub(super) outputs: Vec<DataType>,
}

impl Types {
    /// Each type is `F32`, `F16`, `Bf16`, `I32`, `I64`, `U8` or `Bool`.
    pub fn new(inputs: impl Into<Vec<DataType>>, outputs: impl Into<Vec<DataType>>) -> Self {
        Self { inputs: inputs.into(), outputs: outputs.into() }
    }
}

/// The plugins registered so far, each with its part of a cached plan's key.
static REGISTERED: Mutex<Vec<(TypeId, String)>> = Mutex::new(Vec::new());

/// Makes a plugin known to TensorRT, for the life of the process. Registering it again does nothing.
///
/// Call this before building or loading an engine that uses the plugin. It needs no GPU. On a
/// release that takes no plugins it gives [`Error::Unsupported`].
pub fn register<P: Plugin>() -> Result<()> {
    let name = PluginName {
        name: P::NAME.into(),
        version: P::VERSION.into(),
        space: P::NAMESPACE.into(),
        attributes: P::ATTRIBUTES.iter().map(|&name| name.into()).collect(),
    };
    // The limit is that of TensorRT's headers.
    let is_unfit = |text: &String| text.contains('\0') || text.len() > 1023;
    let mut texts = [&name.name, &name.version, &name.space].into_iter().chain(&name.attributes);
    if name.name.is_empty() || name.version.is_empty() || texts.any(is_unfit) {
        return Err(Error::unsupported(
            format!("the naming of the plugin {:?}", P::NAME),
            "give it a name and a version, and keep each name under 1,024 bytes with no zero byte",
        ));
    }
    // For a name that came twice, TensorRT's parser would pass on a pointer to freed memory.
    if (0..P::ATTRIBUTES.len()).any(|at| P::ATTRIBUTES[..at].contains(&P::ATTRIBUTES[at])) {
        let what = format!("a repeated attribute in the plugin {:?}", P::NAME);
        return Err(Error::unsupported(what, "list each name once"));
    }
    let library = tensorrt::library()?;
    let release = library.release();
    // TensorRT-RTX has a registry, but its networks have no call that adds a plugin. The parser of 1.7
    // aborts the process on a node for which it finds one.
    if release.flavor == Flavor::Rtx {
        return Err(Error::unsupported(
            format!("the plugin {} on {release}, which takes no plugins,", P::NAME),
            "use the full TensorRT (`pip install tensorrt`), and point TRT_LIBRARY at it",
        ));
    }
    super::pass_trial(library)?;

    let mut registered = lock(&REGISTERED);
    if registered.iter().any(|(id, _)| *id == TypeId::of::<P>()) {
        return Ok(());
    }
    let maker = Box::new(Maker::<P>(PhantomData));
    let add = || trt_sys::plugin::register(library, &name, maker);
    if !tensorrt::call(None, "registering a plugin", add)? {
        return Err(Error::unsupported(
            format!("a second plugin named {} of version {}", P::NAME, P::VERSION),
            "TensorRT's registry refused it; give it another name, version or namespace",
        ));
    }
    let key = format!("{:?}", (P::NAMESPACE, P::NAME, P::VERSION, P::ATTRIBUTES, P::REVISION));
    registered.push((TypeId::of::<P>(), key));
    Ok(())
}

/// What stands for each registered plugin in a cached plan's key.
pub(super) fn keys() -> Vec<String> {
    lock(&REGISTERED).iter().map(|(_, key)| key.clone()).collect()
}
