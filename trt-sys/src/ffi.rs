//! The bridge to the C++ shim, which looks the same for every TensorRT release.
//!
//! A call that TensorRT answers with null, false or an exception returns `Err`. The reason is
//! in the log (see [`set_logger`](crate::set_logger)). Unless a function says otherwise, the CUDA
//! context of the object's device must be current, also when the object is dropped.

// cxx drops the `# Safety` sections below from the functions that it generates for clippy to see.
#![allow(clippy::missing_safety_doc)]

use crate::{Hooks, log::on_log};
pub use bridge::*;

#[cxx::bridge(namespace = "trt")]
mod bridge {
    /// How serious a log message is.
    #[derive(Debug)]
    enum Severity {
        /// A call has failed.
        Error,
        /// Something may be wrong.
        Warning,
        /// Progress.
        Info,
        /// Detail.
        Verbose,
    }

    /// Something that not every TensorRT has.
    #[derive(Debug)]
    enum Feature {
        /// It can build plans. The lean runtime cannot.
        Builder,
        /// A builder flag allows fp16. Without it, precision comes from the model alone.
        Fp16Flag,
        /// It compiles kernels when a context is created, and can save them.
        KernelCache,
        /// INT8 calibration.
        Calibration,
        /// Plans for every GPU from Ampere on.
        HardwareCompatibility,
        /// The engine inspector.
        Inspector,
        /// Timing layers during an enqueue.
        LayerTimes,
        /// Optimisation levels.
        OptimizationLevel,
        /// Reporting a build's progress.
        Progress,
        /// Plugin libraries that list their creators for the registry to load.
        RegistryLibraries,
        /// Several contexts of a dynamic engine may use one optimisation profile.
        SharedProfiles,
        /// Contexts may share a profile only if the plan was built with [`Build::share_profiles`].
        ProfileSharingOption,
        /// Each network can be either strongly or weakly typed.
        StrongTypingOption,
        /// A limit on the streams that an engine runs its layers on.
        AuxStreams,
        /// Limits on a DLA's memory.
        DlaPools,
        /// Refitting from an ONNX model.
        ModelRefitter,
        /// A budget for the weights that an engine keeps on the GPU.
        WeightBudget,
    }

    /// One of TensorRT's builder flags, by its name there.
    #[derive(Debug)]
    #[allow(missing_docs)]
    enum Flag {
        Tf32,
        Sparse,
        Refit,
        RefitIdentical,
        Strip,
        WeightStreaming,
        VersionCompatible,
        ExcludeLeanRuntime,
        DirectIo,
        GpuFallback,
    }

    /// A kind of memory that a DLA uses.
    #[derive(Debug)]
    #[allow(missing_docs)]
    enum DlaPool {
        Sram,
        LocalDram,
        GlobalDram,
    }

    /// Where the builder may take kernels from. The shim relies on this order.
    #[derive(Debug)]
    #[allow(missing_docs)]
    enum TacticSource {
        Cublas,
        CublasLt,
        Cudnn,
        EdgeMaskConvolutions,
        JitConvolutions,
    }

    /// The type of a tensor's elements.
    #[derive(Debug)]
    #[allow(missing_docs)]
    enum DataType {
        Unknown,
        F32,
        F16,
        Bf16,
        I8,
        U8,
        I32,
        I64,
        Bool,
        F8,
        I4,
        F4,
        E8m0,
    }

    /// How a tensor's elements are ordered in memory, by TensorRT's names. `Other` is a format of
    /// the DLA, one that is new, or one that differs between profiles.
    #[derive(Debug)]
    #[allow(missing_docs)]
    enum Format {
        Other,
        Linear,
        Chw2,
        Chw4,
        Chw16,
        Chw32,
        Cdhw32,
        Hwc,
        Hwc8,
        Hwc16,
        Dhwc,
        Dhwc8,
    }

    /// An input or output of an engine.
    #[derive(Debug, Clone, PartialEq)]
    struct Tensor {
        /// Its name.
        name: String,
        /// Whether it is an input.
        is_input: bool,
        /// The type of its elements.
        data_type: DataType,
        /// Its shape, with -1 for a dynamic dimension and without an implicit batch.
        shape: Vec<i64>,
        /// Whether its address is a device address.
        on_device: bool,
        /// Whether its values take part in shape calculations.
        is_shape: bool,
        /// The order of its elements in memory.
        format: Format,
        /// Whether it is an output that must share its memory with an input.
        is_alias: bool,
    }

    /// The shapes that a profile allows for one input.
    #[derive(Debug, Clone, PartialEq)]
    struct ShapeRange {
        /// The smallest.
        min: Vec<i64>,
        /// The one that the engine is tuned for.
        opt: Vec<i64>,
        /// The largest.
        max: Vec<i64>,
    }

    /// One input's part of a profile.
    #[derive(Debug, Clone)]
    struct InputRange {
        /// The input's name.
        name: String,
        /// Its shapes.
        range: ShapeRange,
        /// Whether the range is of a shape tensor's values instead. Each fits 32 bits.
        of_values: bool,
    }

    /// An input of a parsed network.
    #[derive(Debug, Clone, PartialEq)]
    struct NetworkInput {
        /// Its name.
        name: String,
        /// The type of its elements.
        data_type: DataType,
        /// Its shape, with -1 for a dynamic dimension.
        shape: Vec<i64>,
        /// Whether its values take part in shape calculations.
        is_shape: bool,
    }

    /// A layer of a parsed network.
    #[derive(Debug, Clone, PartialEq)]
    struct Layer {
        /// Its name, which is usually its node's.
        name: String,
        /// The names of its outputs.
        outputs: Vec<String>,
        /// Whether they are all fp32.
        is_f32: bool,
        /// Whether it is a plugin of the kind that gets cuBLAS and cuDNN handles from TensorRT.
        is_plugin: bool,
    }

    /// The values that a tensor's INT8 form covers.
    #[derive(Debug, Clone)]
    struct DynamicRange {
        /// The tensor's name.
        name: String,
        /// The largest magnitude.
        limit: f32,
    }

    /// One complaint of the ONNX parser.
    #[derive(Debug, Clone, PartialEq)]
    struct ParseError {
        /// The parser's message.
        text: String,
        /// The index of the node, or a negative number.
        node: i32,
    }

    extern "Rust" {
        fn on_log(severity: Severity, text: &[u8]);

        type Hooks;
        fn allocate_output(self: &Hooks, name: &[u8], bytes: usize, alignment: usize) -> u64;
        fn output_shape(self: &Hooks, name: &[u8], shape: &[i64]);
        fn layer_time(self: &Hooks, name: &[u8], milliseconds: f32);
        fn phase_start(self: &Hooks, name: &[u8], steps: i32);
        fn phase_step(self: &Hooks, name: &[u8], step: i32) -> bool;
        fn phase_finish(self: &Hooks, name: &[u8]);
        fn next_batch(self: &Hooks) -> bool;
        fn batch_address(self: &Hooks, name: &[u8]) -> u64;
        fn calibrated(self: &Hooks, table: &[u8]);
    }

    unsafe extern "C++" {
        include!("trt-sys/shim/build.h");
        include!("trt-sys/shim/engine.h");
        include!("trt-sys/shim/refit.h");

        /// A loaded TensorRT. [`Library`](crate::Library) owns one.
        type Api;
        /// Binds a loaded library to the ABI `table`. `version` is what its `getInferLibVersion`
        /// returns.
        ///
        /// # Safety
        /// The addresses are the library's `createInferRuntime_INTERNAL` and its
        /// `createInferBuilder_INTERNAL` or zero. `table` describes that library, which stays
        /// loaded.
        unsafe fn open_api(
            table: &str,
            version: i32,
            create_runtime: usize,
            create_builder: usize,
        ) -> Result<UniquePtr<Api>>;
        /// Whether this library has `feature`. Needs no CUDA context.
        fn supports(self: &Api, feature: Feature) -> bool;
        /// Whether its builder has `flag`. Needs no CUDA context.
        fn has_flag(self: &Api, flag: Flag) -> bool;
        /// Sends the plugin registry's errors to the log, where TensorRT would drop them, unless
        /// the program has set a recorder of its own. Needs no CUDA context.
        ///
        /// # Safety
        /// `get_registry` is the address of `getPluginRegistry`, and `self` is never dropped.
        unsafe fn watch_registry(self: &Api, get_registry: usize) -> Result<()>;
        /// Has the registry load a plugin library. Needs [`Feature::RegistryLibraries`].
        ///
        /// # Safety
        /// `get_registry` is the address of `getPluginRegistry`, and the library is safe to run.
        unsafe fn load_library(self: &Api, get_registry: usize, path: &[u8]) -> Result<()>;
        /// Calls `initLibNvInferPlugins`. Needs no CUDA context.
        ///
        /// # Safety
        /// `entry` is that function's address.
        unsafe fn init_plugins(self: &Api, entry: usize) -> Result<bool>;

        /// Bytes that TensorRT allocated.
        type HostMemory;
        /// The bytes.
        fn bytes(self: &HostMemory) -> &[u8];

        /// An `IRuntime`.
        type Runtime;
        /// Creates a runtime.
        fn create_runtime(api: &'static Api) -> Result<UniquePtr<Runtime>>;
        /// Lets plans bring code for the host: a lean runtime, or their plugins.
        fn allow_host_code(self: Pin<&mut Runtime>) -> Result<()>;
        /// How many DLA cores the machine has.
        fn dla_cores(self: &Runtime) -> Result<i32>;
        /// Chooses the DLA core for the plans that it loads.
        fn set_dla_core(self: Pin<&mut Runtime>, core: i32) -> Result<()>;
        /// Loads a plan. A version-compatible plan may run on an older runtime, so where the shim
        /// has a choice of calls, the engine gets only those that `table` has too. See
        /// [`Library::table_for`](crate::Library::table_for).
        ///
        /// # Safety
        /// TensorRT built `plan`, and this runtime outlives the engine.
        unsafe fn deserialize(
            self: Pin<&mut Runtime>,
            plan: &[u8],
            table: &str,
        ) -> Result<UniquePtr<Engine>>;

        /// An `ICudaEngine`. A tensor is known by its index in [`Engine::tensors`].
        type Engine;
        /// The name of the network that it was built from.
        fn name(self: &Engine) -> Result<String>;
        /// How many optimisation profiles it has; at least one.
        fn profile_count(self: &Engine) -> i32;
        /// The largest implicit batch, or zero if the batch is part of the shapes.
        fn max_batch(self: &Engine) -> i32;
        /// The bytes of device memory that a context needs.
        fn scratch_size(self: &Engine) -> Result<u64>;
        /// Whether its weights were stripped. It would still run, and give zeros.
        fn lacks_weights(self: &Engine) -> Result<bool>;
        /// Whether it was built so that its weights can be replaced.
        fn is_refittable(self: &Engine) -> Result<bool>;
        /// The bytes of weights that can stay on the host; zero unless it was built for streaming.
        fn streamable_size(self: &Engine) -> Result<i64>;
        /// The budget that TensorRT would choose. Needs [`Feature::WeightBudget`].
        fn automatic_budget(self: &Engine) -> Result<i64>;
        /// Limits the bytes of weights on the GPU. Needs [`Feature::WeightBudget`].
        ///
        /// # Safety
        /// The engine has no context.
        unsafe fn set_budget(self: &Engine, bytes: i64) -> Result<()>;
        /// Its plan, with the weights that it has now.
        fn serialize(self: &Engine) -> Result<UniquePtr<HostMemory>>;
        /// Its inputs and outputs.
        fn tensors(self: &Engine) -> Result<Vec<Tensor>>;
        /// Its layers, as JSON. Needs [`Feature::Inspector`].
        fn inspect(self: &Engine) -> Result<String>;
        /// The shapes that `profile` allows for a dynamic input.
        fn range(self: &Engine, tensor: usize, profile: i32) -> Result<ShapeRange>;
        /// Restores compiled kernels, and returns whether TensorRT took them.
        ///
        /// # Safety
        /// `bytes` came from [`Engine::save_kernels`], and the engine has no context yet.
        unsafe fn restore_kernels(self: &Engine, bytes: &[u8]) -> Result<bool>;
        /// The kernels compiled so far; null without [`Feature::KernelCache`].
        fn save_kernels(self: &Engine) -> Result<UniquePtr<HostMemory>>;
        /// Creates a context, with no scratch memory yet.
        ///
        /// # Safety
        /// This engine outlives the context.
        unsafe fn create_context(self: &Engine, hooks: Box<Hooks>) -> Result<UniquePtr<Context>>;

        /// An `IRefitter`.
        type Refitter;
        /// Creates a refitter for a refittable engine.
        ///
        /// # Safety
        /// `entry` is [`Library::refitter`](crate::Library::refitter) of the engine's library. The
        /// engine outlives the refitter.
        unsafe fn create_refitter(engine: &Engine, entry: usize) -> Result<UniquePtr<Refitter>>;
        /// The names of the weights that can be replaced.
        fn all(self: &Refitter) -> Result<Vec<String>>;
        /// The names of the weights that must be set too, given those that have been.
        fn missing(self: &Refitter) -> Result<Vec<String>>;
        /// Sets weights. False if the name, the type or the count is not the engine's.
        ///
        /// # Safety
        /// `values` is `count` aligned elements of `data_type`, and outlives the refitter.
        unsafe fn set(
            self: Pin<&mut Refitter>,
            name: &str,
            data_type: DataType,
            values: &[u8],
            count: i64,
        ) -> Result<bool>;
        /// Sets all weights from an ONNX model. `path`, which may be empty, locates external weights.
        ///
        /// # Safety
        /// `entry` is [`Library::model_refitter`](crate::Library::model_refitter) of the engine's
        /// library, and `model` outlives the refitter.
        unsafe fn read_model(
            self: Pin<&mut Refitter>,
            entry: usize,
            model: &[u8],
            path: &[u8],
        ) -> Result<()>;
        /// Puts the weights that were set into the engine. After a failure it may have only some.
        ///
        /// # Safety
        /// No work of the engine is in flight.
        unsafe fn apply(self: Pin<&mut Refitter>) -> Result<()>;

        /// An `IExecutionContext`.
        type Context;
        /// Gives the context its scratch memory.
        ///
        /// # Safety
        /// `address` is device memory of `size` bytes, which is at least [`Engine::scratch_size`].
        /// The conditions that [`Context::enqueue`] puts on the context hold for that memory too.
        unsafe fn set_scratch(self: Pin<&mut Context>, address: u64, size: u64) -> Result<()>;
        /// Reports layers' times to the hooks from now on. Needs [`Feature::LayerTimes`].
        fn time_layers(self: Pin<&mut Context>) -> Result<()>;
        /// Sets the values of an input shape tensor.
        ///
        /// # Safety
        /// `address` is mapped host memory that holds the values. Until they are set again, it
        /// still holds them whenever this context is asked for a shape or enqueued.
        unsafe fn set_shape_values(
            self: Pin<&mut Context>,
            tensor: usize,
            address: usize,
        ) -> Result<()>;
        /// Writes the values of an output shape tensor to the host, in the releases where an
        /// enqueue does not.
        ///
        /// # Safety
        /// `address` is host memory with room for the values.
        unsafe fn read_shape_values(self: &Context, tensor: usize, address: usize) -> Result<()>;
        /// Selects an optimisation profile.
        ///
        /// # Safety
        /// `stream` is a live `CUstream`, which is synchronised before the next enqueue. No work
        /// of this context is in flight.
        unsafe fn set_profile(self: Pin<&mut Context>, profile: i32, stream: usize) -> Result<()>;
        /// Sets the shape of a dynamic input.
        fn set_input_shape(self: Pin<&mut Context>, tensor: usize, shape: &[i64]) -> Result<()>;
        /// A tensor's shape for the current input shapes; -1 where it depends on the data.
        fn shape(self: &Context, tensor: usize) -> Result<Vec<i64>>;
        /// Enqueues one inference. `batch` counts only for an implicit-batch engine. An output
        /// whose address is zero is allocated by the hooks.
        ///
        /// # Safety
        /// `stream` is a live `CUstream`. There is one 256-byte aligned address per tensor, of
        /// memory large enough for its current shape and format. Until the work has finished,
        /// that memory and this context stay alive and nothing else uses them.
        unsafe fn enqueue(
            self: Pin<&mut Context>,
            addresses: &[u64],
            batch: i32,
            stream: usize,
        ) -> Result<()>;

        /// A builder with its network, configuration and ONNX parser.
        type Build;
        /// Starts a build. `is_strong` needs [`Feature::StrongTypingOption`], and rules out the
        /// calls that set a precision.
        ///
        /// # Safety
        /// `create_parser` is [`Library::parser`](crate::Library::parser) of the same library.
        unsafe fn create_build(
            api: &'static Api,
            create_parser: usize,
            is_strong: bool,
            hooks: Box<Hooks>,
        ) -> Result<UniquePtr<Build>>;
        /// Parses an ONNX model. `path`, which may be empty, locates external weights.
        ///
        /// # Safety
        /// Called once, and `model` outlives this build.
        unsafe fn parse(self: Pin<&mut Build>, model: &[u8], path: &[u8]) -> Result<bool>;
        /// Why parsing failed.
        fn parse_errors(self: &Build) -> Result<Vec<ParseError>>;
        /// The network's inputs.
        fn inputs(self: &Build) -> Result<Vec<NetworkInput>>;
        /// Names the network, and so the engine. TensorRT 8.0 allows 128 characters.
        fn set_name(self: Pin<&mut Build>, name: &str) -> Result<()>;
        /// Lets contexts share a profile. Needs [`Feature::ProfileSharingOption`].
        fn share_profiles(self: Pin<&mut Build>) -> Result<()>;
        /// Lets layers run in fp16. Needs [`Feature::Fp16Flag`].
        fn allow_fp16(self: Pin<&mut Build>) -> Result<()>;
        /// Limits the scratch memory of one layer.
        fn set_workspace(self: Pin<&mut Build>, bytes: usize) -> Result<()>;
        /// Makes TensorRT-RTX build for sm_75, which its default leaves out. Others ignore it.
        fn target_turing(self: Pin<&mut Build>) -> Result<()>;
        /// Lets layers run in INT8. Needs [`Feature::Fp16Flag`].
        fn allow_int8(self: Pin<&mut Build>) -> Result<()>;
        /// Sets or clears a flag, for which [`Api::has_flag`] is true.
        fn switch_flag(self: Pin<&mut Build>, flag: Flag, on: bool) -> Result<()>;
        /// Limits the engine's extra streams. Needs [`Feature::AuxStreams`].
        fn set_aux_streams(self: Pin<&mut Build>, most: i32) -> Result<()>;
        /// Sets how many runs of a kernel are averaged when it is timed.
        fn set_timing_runs(self: Pin<&mut Build>, runs: i32) -> Result<()>;
        /// How many DLA cores the machine has.
        fn dla_cores(self: &Build) -> Result<i32>;
        /// Puts the layers on a DLA core.
        fn use_dla(self: Pin<&mut Build>, core: i32) -> Result<()>;
        /// Limits one kind of the DLA's memory. Needs [`Feature::DlaPools`].
        fn set_dla_pool(self: Pin<&mut Build>, pool: DlaPool, bytes: usize) -> Result<()>;
        /// Sets the formats that an input or output may have.
        fn set_formats(self: Pin<&mut Build>, tensor: &str, formats: &[Format]) -> Result<()>;
        /// Makes an input or output INT8. Needs [`Feature::Calibration`].
        fn make_int8(self: Pin<&mut Build>, tensor: &str) -> Result<()>;
        /// Sets the ranges of the fp32 tensors that are named, and returns how many there were.
        /// Needs [`Feature::Calibration`].
        fn set_dynamic_ranges(self: Pin<&mut Build>, ranges: &[DynamicRange]) -> Result<usize>;
        /// The network's layers.
        fn layers(self: &Build) -> Result<Vec<Layer>>;
        /// Keeps one of [`Build::layers`] in fp32. Needs [`Feature::Fp16Flag`].
        fn keep_fp32(self: Pin<&mut Build>, layer: i32) -> Result<()>;
        /// Sets the optimisation level. Needs [`Feature::OptimizationLevel`].
        fn set_level(self: Pin<&mut Build>, level: i32) -> Result<()>;
        /// Builds for every GPU from Ampere on. Needs [`Feature::HardwareCompatibility`].
        fn target_ampere_on(self: Pin<&mut Build>) -> Result<()>;
        /// Keeps each layer's details for the inspector. Needs [`Feature::Inspector`].
        fn keep_layer_details(self: Pin<&mut Build>) -> Result<()>;
        /// Turns a source on or off. False if this release does not have it.
        fn set_tactic_source(self: Pin<&mut Build>, source: TacticSource, on: bool)
        -> Result<bool>;
        /// Starts from a timing cache, or from none if `bytes` is empty. False if it is refused.
        ///
        /// # Safety
        /// `bytes` is empty, or TensorRT wrote it.
        unsafe fn use_timings(self: Pin<&mut Build>, bytes: &[u8]) -> Result<bool>;
        /// The timing cache after a build; null if there is none.
        fn save_timings(self: &Build) -> Result<UniquePtr<HostMemory>>;
        /// Reports progress to the hooks. Needs [`Feature::Progress`].
        fn report_progress(self: Pin<&mut Build>) -> Result<()>;
        /// Calibrates on the hooks' batches, at the first profile's `opt` shapes. Call it after
        /// [`Build::add_profile`]. Needs [`Feature::Calibration`].
        fn calibrate(self: Pin<&mut Build>) -> Result<()>;
        /// Adds an optimisation profile.
        fn add_profile(self: Pin<&mut Build>, ranges: &[InputRange]) -> Result<()>;
        /// Builds the plan.
        fn serialize(self: Pin<&mut Build>) -> Result<UniquePtr<HostMemory>>;
    }
}

// SAFETY: an `Api` holds no state that belongs to a thread: it never changes once it is built.
unsafe impl Send for Api {}
// SAFETY: shared use cannot race, because an `Api` never changes once it is built, and its logger
// may be called from any thread.
unsafe impl Sync for Api {}
// SAFETY: an `IRuntime` is not tied to the thread that made it. `Runtime` is not `Sync`, so only
// one thread at a time calls it.
unsafe impl Send for Runtime {}
// SAFETY: an `ICudaEngine` is not tied to the thread that made it. `Engine` is not `Sync`, so only
// one thread at a time calls it.
unsafe impl Send for Engine {}
// SAFETY: an `IExecutionContext` is not tied to the thread that made it. `Context` is not `Sync`,
// so only one thread at a time calls it, and its hooks are `Send` and `Sync`.
unsafe impl Send for Context {}
