//! Makes every call of the shim on TensorRT's double, and checks which methods they reached, with
//! which arguments, and what came back. What to expect follows from the version, not the table.

use std::{
    env,
    ffi::{CStr, c_char},
    path::Path,
    sync::{Arc, Mutex},
};

use trt_sys::{
    Callbacks, Flavor, Hooks, Library,
    ffi::{self, Feature, ShapeRange},
};

use crate::support::Outcome;

static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Notes what TensorRT calls back, in `LOG`.
struct Listener;

fn heard(call: String) {
    LOG.lock().unwrap().push(call);
}

pub(super) fn take_log() -> String {
    std::mem::take(&mut *LOG.lock().unwrap()).join("; ")
}

pub(super) fn hooks() -> Box<Hooks> {
    Hooks::new(Arc::new(Listener))
}

// SAFETY: the double never follows an address here.
unsafe impl Callbacks for Listener {
    fn allocate_output(&self, name: &str, bytes: usize, alignment: usize) -> u64 {
        heard(format!("allocate {name} {bytes} {alignment}"));
        0x500
    }

    fn output_shape(&self, name: &str, shape: &[i64]) {
        heard(format!("shape {name} {shape:?}"));
    }

    fn layer_time(&self, name: &str, milliseconds: f32) {
        heard(format!("layer {name} {milliseconds}"));
        std::panic::resume_unwind(Box::new("a panic in a hook goes no further"));
    }

    fn phase_start(&self, name: &str, steps: i32) {
        heard(format!("start {name} {steps}"));
    }

    fn phase_step(&self, name: &str, step: i32) -> bool {
        heard(format!("step {name} {step}"));
        true
    }

    fn phase_finish(&self, name: &str) {
        heard(format!("finish {name}"));
    }

    fn next_batch(&self) -> bool {
        LOG.lock().unwrap().is_empty()
    }

    fn batch_address(&self, name: &str) -> u64 {
        heard(format!("batch {name}"));
        0x600
    }

    fn calibrated(&self, table: &[u8]) {
        heard(format!("calibrated {}", table.len()));
    }
}

pub(super) struct Subject {
    pub(super) library: Library,
    double: libloading::Library,
}

pub fn drive_the_shim() -> Outcome {
    let path = env::var_os("TRT_LIBRARY").unwrap();
    trt_sys::set_logger(|severity, text| {
        LOG.lock().unwrap().push(format!("{severity:?} {text}"));
        std::panic::resume_unwind(Box::new("a panic in the logger goes no further"));
    });
    // SAFETY: it is the double. A table that does not fit it is the point of one test, whose
    // process is then expected to die. The double's engine never follows an address here.
    unsafe {
        // A wrong slot can also give a count that never ends.
        libc::alarm(5);
        let library =
            Library::open_with_table(Path::new(&path), &env::var("TABLE").unwrap()).unwrap();
        let subject = Subject { library, double: libloading::Library::new(&path).unwrap() };
        subject.runtime();
        subject.builder();
        super::plugins::drive(&subject.library, &subject.double);
    }
    Ok(())
}

impl Subject {
    pub(super) fn is_rtx(&self) -> bool {
        self.library.release().flavor == Flavor::Rtx
    }

    pub(super) fn since(&self, major: u32, minor: u32) -> bool {
        self.is_rtx()
            || (self.library.release().major, self.library.release().minor) >= (major, minor)
    }

    pub(super) fn trace(&self) -> String {
        // SAFETY: the double declares it so, and returns a C string.
        unsafe {
            let trace =
                self.double.get::<extern "C" fn() -> *const c_char>(c"double_trace").unwrap();
            CStr::from_ptr(trace()).to_string_lossy().into()
        }
    }

    /// Asserts the calls since the last time.
    #[track_caller]
    pub(super) fn reached(&self, expected: &str) {
        assert_eq!(self.trace(), expected);
    }

    /// The same, where TensorRT 8 differs from the rest.
    #[track_caller]
    pub(super) fn reached_either(&self, on_8: &str, later: &str) {
        self.reached(if self.since(10, 0) { later } else { on_8 });
    }

    /// Asserts that a call reached `calls` if this release `has` it, and otherwise failed.
    #[track_caller]
    pub(super) fn check<T>(&self, result: Result<T, trt_sys::Exception>, has: bool, calls: &str) {
        assert_eq!(result.is_ok(), has, "{calls}");
        self.reached(if has { calls } else { "" });
    }

    unsafe fn runtime(&self) {
        self.reached_either("getErrorRecorder() setErrorRecorder()", "");
        assert_eq!(self.library.api().supports(Feature::KernelCache), self.is_rtx());
        assert_eq!(self.library.api().supports(Feature::SharedProfiles), self.since(10, 0));
        let mut runtime = ffi::create_runtime(self.library.api()).unwrap();
        runtime.pin_mut().allow_host_code().unwrap();
        let table = self.library.table_for(self.library.release());
        assert!(self.library.register_stock_plugins());
        let host_code = if self.since(8, 6) { " setEngineHostCodeAllowed(1)" } else { "" };
        self.reached(&format!("createInferRuntime(){host_code} initLibNvInferPlugins(1,)"));
        // SAFETY: the double loads nothing.
        let listed =
            unsafe { self.library.api().load_library(self.library.registry().unwrap(), b"lib.so") };
        assert_eq!(listed.is_ok(), self.since(8, 6));
        self.reached(if self.since(8, 6) { "loadLibrary(lib.so)" } else { "" });
        // SAFETY: the runtime outlives each engine; the rest is as in `drive_the_shim`.
        unsafe {
            self.callbacks();
            let engine = runtime.pin_mut().deserialize(b"\nname=net", table).unwrap();
            self.engine(&engine);
            self.context(&engine);
            drop(engine);
            self.reached(if self.is_rtx() { "~runtime_config ~cache ~engine" } else { "~engine" });

            for (plan, is_stripped) in [(&b"\nstripped"[..], true), (b"\n", false)] {
                let engine = runtime.pin_mut().deserialize(plan, table).unwrap();
                self.trace();
                assert_eq!(engine.lacks_weights().unwrap(), is_stripped && self.since(10, 0));
                self.reached_either("", "createSerializationConfig() getFlags() ~saving");
            }
            self.weights(runtime.pin_mut(), table);
            self.odd_tensors(&runtime.pin_mut().deserialize(b"\nodd", table).unwrap());
            if !self.since(10, 0) {
                let engine = runtime.pin_mut().deserialize(b"\nimplicit", table).unwrap();
                assert_eq!(engine.max_batch(), 4);
                let mut context = engine.create_context(hooks()).unwrap();
                self.trace();
                context.pin_mut().enqueue(&[0x100, 0x200], 3, 0x30).unwrap();
                self.reached("enqueue(3,0x30,1) run(0x200,0x100)");
            }
        }
        self.trace();
        drop(runtime);
        self.reached("~runtime");
    }

    unsafe fn callbacks(&self) {
        // SAFETY: the double declares it so.
        (unsafe { self.double.get::<extern "C" fn()>(c"double_call_back") }).unwrap()();
        let mut log = ["Error", "Error", "Warning", "Info", "Verbose"]
            .map(|level| format!("{level} caf\u{fffd}"))
            .to_vec();
        log.extend((!self.since(10, 0)).then(|| "Error reported".into()));
        assert_eq!(take_log(), log.join("; "));
        self.reached_either("is_other(0) recorder(0,0,none,0,0,2,1)", "is_other(0)");
    }

    fn engine(&self, engine: &ffi::Engine) {
        let caching = " createRuntimeConfig() createRuntimeCache() allocation(user) setRuntimeCache() specialize(eager)";
        self.reached_either(
            "deserializeCudaEngine(9) getNbOptimizationProfiles() hasImplicitBatchDimension() getNbBindings() \
             getBindingName(0) getBindingName(1)",
            &("deserializeCudaEngine(9) getNbOptimizationProfiles() getNbIOTensors() getIOTensorName(0) \
               getIOTensorName(1)"
                .to_owned()
                + if self.is_rtx() { caching } else { "" }),
        );
        assert_eq!(
            (engine.name().unwrap().as_str(), engine.profile_count(), engine.max_batch()),
            ("net", 2, 0)
        );
        assert_eq!(engine.scratch_size().unwrap(), 5_000_000_000);
        self.reached(if self.since(10, 1) {
            "getName() getDeviceMemorySizeV2()"
        } else {
            "getName() getDeviceMemorySize()"
        });

        let tensor = |name: &str, is_input| ffi::Tensor {
            name: name.into(),
            is_input,
            data_type: ffi::DataType::F32,
            shape: vec![-1, 3],
            on_device: true,
            is_shape: false,
            format: ffi::Format::Linear,
            is_alias: false,
        };
        assert_eq!(engine.tensors().unwrap(), [tensor("y", false), tensor("x", true)]);
        let by_index = |i: usize| {
            format!(
                "bindingIsInput({i}) getBindingDataType({i}) getLocation({i}) isShapeBinding({i}) \
                 getBindingFormat({i}) getBindingDimensions({i}) getBindingFormat({0}) getBindingDimensions({0})",
                i + 2
            )
        };
        let by_name = |n| {
            format!(
                "getTensorIOMode({n}) getTensorDataType({n}) getTensorShape({n}) getTensorLocation({n}) \
                 isShapeInferenceIO({n}) getTensorFormatV2({n},0) getTensorFormatV2({n},1)"
            )
        };
        let alias = if self.since(10, 15) { " getAliasedInputTensor(y)" } else { "" };
        self.reached_either(
            &[0, 1].map(by_index).join(" "),
            &format!("{}{alias} {}", by_name("y"), by_name("x")),
        );

        assert_eq!(
            engine.range(1, 1).unwrap(),
            ShapeRange { min: vec![5, 3], opt: vec![6, 3], max: vec![8, 3] }
        );
        let ranges =
            |call: &str| ["min", "opt", "max"].map(|which| format!("{call},1,{which})")).join(" ");
        self.reached_either(&ranges("getProfileDimensions(3"), &ranges("getProfileShape(x"));
        assert!(engine.range(2, 0).is_err() && engine.range(0, 2).is_err());

        assert_eq!(
            engine.inspect().ok(),
            self.since(8, 2).then(|| r#"{"Layers": ["twice"]}"#.into())
        );
        self.reached(if self.since(8, 2) {
            "createEngineInspector() getEngineInformation(json) ~inspector"
        } else {
            ""
        });

        // SAFETY: the double takes any bytes.
        assert_eq!(unsafe { engine.restore_kernels(b"old") }.unwrap(), self.is_rtx());
        let saved = engine.save_kernels().unwrap().as_ref().map(|memory| memory.bytes().to_vec());
        assert_eq!(saved, self.is_rtx().then(|| b"kernels".into()));
        self.reached(if self.is_rtx() {
            "deserialize(old) serialize() size() data() ~memory"
        } else {
            ""
        });
    }

    unsafe fn context(&self, engine: &ffi::Engine) {
        // SAFETY: the engine outlives the context; the rest is as in `drive_the_shim`.
        unsafe {
            let mut context = engine.create_context(hooks()).unwrap();
            let later = if self.is_rtx() {
                "createExecutionContextWithRuntimeConfig()"
            } else {
                "createExecutionContext(user)"
            };
            self.reached_either("createExecutionContextWithoutDeviceMemory()", later);
            context.pin_mut().set_scratch(0x400, 5_000_000_000).unwrap();
            self.reached(if self.since(10, 1) {
                "setDeviceMemoryV2(0x400,5000000000)"
            } else {
                "setDeviceMemory(0x400)"
            });
            context.pin_mut().set_profile(1, 0x30).unwrap();
            context.pin_mut().set_input_shape(1, &[7, 3]).unwrap();
            assert_eq!(context.shape(0).unwrap(), [7, 3]);
            context.pin_mut().enqueue(&[0x100, 0x200], 0, 0x30).unwrap();
            let shapes = if self.since(8, 5) {
                "setInputShape(x,7x3) getBindingDimensions(2) getTensorShape(y)"
            } else {
                "getBindingDimensions(2)"
            };
            self.reached_either(
                &format!(
                    "setOptimizationProfileAsync(1,0x30) setBindingDimensions(3,7x3) {shapes} \
                     enqueueV2(0x30,1) run(0x200,0x100)"
                ),
                "setOptimizationProfileAsync(1,0x30) setInputShape(x,7x3) getTensorShape(y) setTensorAddress(y) \
                 setTensorAddress(x) enqueueV3(0x30) run(0x200,0x100)",
            );
            context.pin_mut().set_shape_values(1, 0x700).unwrap();
            context.read_shape_values(0, 0x800).unwrap();
            let named = if self.since(8, 5) { " setTensorAddress(x)" } else { "" };
            self.reached_either(
                &format!("setInputShapeBinding(3,0x700){named} getShapeBinding(2,0x800)"),
                "setTensorAddress(x)",
            );
            self.hooks_of_a_run(context.pin_mut());
            assert!(context.pin_mut().set_input_shape(1, &[1; 9]).is_err());
            assert_eq!(context.pin_mut().set_input_shape(1, &[1 << 40]).is_ok(), self.since(10, 0));
        }
        self.reached_either("~context", "setInputShape(x,1099511627776) ~context");
    }

    unsafe fn hooks_of_a_run(&self, mut context: std::pin::Pin<&mut ffi::Context>) {
        assert_eq!(context.as_mut().time_layers().is_ok(), self.since(8, 2));
        self.reached(if self.since(8, 2) { "setEnqueueEmitsProfile(1) setProfiler()" } else { "" });
        // SAFETY: the addresses need not be valid, since the double's engine never follows one here.
        unsafe {
            context.as_mut().enqueue(&[0x100, 0x200], 0, 0x30).unwrap();
            assert_eq!(take_log(), if self.since(8, 2) { "layer twice 0.5" } else { "" });
            self.trace();
            assert_eq!(context.enqueue(&[0, 0x200], 0, 0x30).is_ok(), self.since(8, 5));
        }
        if self.since(8, 5) {
            self.reached(
                "setOutputAllocator(y) setTensorAddress(x) enqueueV3(0x30) run(0x700,0x500)",
            );
            let old = if self.is_rtx() { "" } else { "allocate y 12 256; " };
            let new = if self.since(10, 0) { "allocate y 24 256; " } else { "" };
            assert_eq!(take_log(), format!("{old}{new}shape y [1, 3]; layer twice 0.5"));
        }
    }

    /// Each is named after its type, or after what is odd about it.
    fn odd_tensors(&self, engine: &ffi::Engine) {
        for tensor in &engine.tensors().unwrap()[2..] {
            let is = |name| tensor.name == name;
            let odd = [
                is("host") || (is("shape") && !self.since(10, 0)),
                is("shape"),
                is("alias") && self.since(10, 15),
            ];
            assert_eq!([!tensor.on_device, tensor.is_shape, tensor.is_alias], odd);
            let usual = if is("varying") { "Other" } else { "Linear" };
            assert_eq!(
                format!("{:?}", tensor.format),
                tensor.name.strip_prefix("format ").unwrap_or(usual)
            );
            assert_eq!(tensor.shape, [-1, 3]);
            let is_typed = tensor.name.starts_with(char::is_uppercase);
            assert_eq!(
                format!("{:?}", tensor.data_type),
                if is_typed { &tensor.name } else { "F32" }
            );
        }
    }
}
