//! Makes every call of the shim on TensorRT's double, and checks which methods they reached, with
//! which arguments, and what came back. What to expect follows from the version, not the table.

use std::{
    env,
    ffi::{CStr, c_char},
    path::Path,
    sync::Mutex,
};

use trt_sys::{
    Flavor, Library,
    ffi::{self, Feature, InputRange, NetworkInput, ParseError, ShapeRange},
};

use crate::support::Outcome;

static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Subject {
    library: Library,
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
    }
    Ok(())
}

impl Subject {
    fn is_rtx(&self) -> bool {
        self.library.release().flavor == Flavor::Rtx
    }

    fn since(&self, major: u32, minor: u32) -> bool {
        self.is_rtx()
            || (self.library.release().major, self.library.release().minor) >= (major, minor)
    }

    fn trace(&self) -> String {
        // SAFETY: the double declares it so, and returns a C string.
        unsafe {
            let trace =
                self.double.get::<extern "C" fn() -> *const c_char>(c"double_trace").unwrap();
            CStr::from_ptr(trace()).to_string_lossy().into()
        }
    }

    /// Asserts the calls since the last time.
    #[track_caller]
    fn reached(&self, expected: &str) {
        assert_eq!(self.trace(), expected);
    }

    /// The same, where TensorRT 8 differs from the rest.
    #[track_caller]
    fn reached_either(&self, on_8: &str, later: &str) {
        self.reached(if self.since(10, 0) { later } else { on_8 });
    }

    unsafe fn runtime(&self) {
        self.reached_either("getErrorRecorder() setErrorRecorder()", "");
        assert_eq!(self.library.api().supports(Feature::KernelCache), self.is_rtx());
        assert_eq!(self.library.api().supports(Feature::SharedProfiles), self.since(10, 0));
        let mut runtime = ffi::create_runtime(self.library.api()).unwrap();
        assert!(self.library.register_stock_plugins());
        self.reached("createInferRuntime() initLibNvInferPlugins(1,)");
        // SAFETY: the runtime outlives each engine; the rest is as in `drive_the_shim`.
        unsafe {
            self.callbacks();
            let engine = runtime.pin_mut().deserialize(b"\nname=net").unwrap();
            self.engine(&engine);
            self.context(&engine);
            drop(engine);
            self.reached(if self.is_rtx() { "~runtime_config ~cache ~engine" } else { "~engine" });

            self.odd_tensors(&runtime.pin_mut().deserialize(b"\nodd").unwrap());
            if !self.since(10, 0) {
                let engine = runtime.pin_mut().deserialize(b"\nimplicit").unwrap();
                assert_eq!(engine.max_batch(), 4);
                let mut context = engine.create_context().unwrap();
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
        assert_eq!(*LOG.lock().unwrap(), log);
        let later = if self.since(11, 0) { "is_other(0) version(1,1)" } else { "is_other(0)" };
        self.reached_either("is_other(0) recorder(0,0,none,0,0,2,1)", later);
    }

    fn engine(&self, engine: &ffi::Engine) {
        let caching =
            " createRuntimeConfig() createRuntimeCache() setRuntimeCache() specialize(eager)";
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
            is_linear: true,
            is_alias: false,
        };
        assert_eq!(engine.tensors().unwrap(), [tensor("y", false), tensor("x", true)]);
        let by_index = |i: usize| {
            format!(
                "bindingIsInput({i}) getBindingDataType({i}) getBindingDimensions({i}) getLocation({i}) \
                 isShapeBinding({i}) getBindingFormat({i}) getBindingFormat({})",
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
            let mut context = engine.create_context().unwrap();
            let later = if self.is_rtx() {
                "createExecutionContextWithRuntimeConfig()"
            } else {
                "createExecutionContext(static)"
            };
            self.reached_either("createExecutionContext()", later);
            context.pin_mut().set_profile(1, 0x30).unwrap();
            context.pin_mut().set_input_shape(1, &[7, 3]).unwrap();
            assert_eq!(context.shape(0).unwrap(), [7, 3]);
            context.pin_mut().enqueue(&[0x100, 0x200], 0, 0x30).unwrap();
            self.reached_either(
                "setOptimizationProfileAsync(1,0x30) setBindingDimensions(3,7x3) getBindingDimensions(2) \
                 enqueueV2(0x30,1) run(0x200,0x100)",
                "setOptimizationProfileAsync(1,0x30) setInputShape(x,7x3) getTensorShape(y) setTensorAddress(y) \
                 setTensorAddress(x) enqueueV3(0x30) run(0x200,0x100)",
            );
            assert!(context.pin_mut().set_input_shape(1, &[1; 9]).is_err());
            assert_eq!(context.pin_mut().set_input_shape(1, &[1 << 40]).is_ok(), self.since(10, 0));
        }
        self.reached_either("~context", "setInputShape(x,1099511627776) ~context");
    }

    /// Each is named after its type, or after what is odd about it.
    fn odd_tensors(&self, engine: &ffi::Engine) {
        for tensor in &engine.tensors().unwrap()[2..] {
            let is = |name| tensor.name == name;
            let odd =
                [is("host"), is("shape"), is("vectorised"), is("alias") && self.since(10, 15)];
            assert_eq!(
                [!tensor.on_device, tensor.is_shape, !tensor.is_linear, tensor.is_alias],
                odd
            );
            let is_typed = tensor.name.starts_with(char::is_uppercase);
            assert_eq!(
                format!("{:?}", tensor.data_type),
                if is_typed { &tensor.name } else { "F32" }
            );
        }
    }

    unsafe fn builder(&self) {
        let (api, weakly_typed) = (self.library.api(), !self.since(11, 0));
        // SAFETY: the parser is this library's, and the model is static.
        let mut build = unsafe {
            let mut build = ffi::create_build(api, self.library.parser().unwrap()).unwrap();
            assert!(build.pin_mut().parse(b"\x08model", b"a/b.onnx").unwrap());
            build
        };
        self.reached(
            "createInferBuilder() createNetworkV2(explicit) createBuilderConfig() createNvOnnxParser() \
             getTacticSources() parse(8,6,a/b.onnx)",
        );
        assert_eq!(
            build.parse_errors().unwrap(),
            [ParseError { text: "no such operator".into(), node: 7 }]
        );
        assert_eq!(
            build.inputs().unwrap(),
            [NetworkInput { name: "x".into(), shape: vec![-1, 3], is_shape: false }]
        );
        self.reached("getNbErrors() getError(0) desc() node() getNbInputs() getInput(0) getName() getDimensions() isShapeTensor()");

        assert_eq!(api.supports(Feature::Fp16Flag), weakly_typed);
        assert_eq!(build.pin_mut().allow_fp16().is_ok(), weakly_typed);
        for on in [false, true] {
            assert_eq!(build.pin_mut().use_vendor_libraries(on).unwrap(), weakly_typed);
        }
        self.reached(if weakly_typed {
            "setFlag(fp16) setTacticSources(own) setTacticSources(all)"
        } else {
            ""
        });
        build.pin_mut().target_turing().unwrap();
        self.reached(if self.is_rtx() {
            "setNbComputeCapabilities(1) setComputeCapability(sm75,0)"
        } else {
            ""
        });

        let range = ShapeRange { min: vec![1, 3], opt: vec![2, 3], max: vec![4, 3] };
        build.pin_mut().set_name("net").unwrap();
        build.pin_mut().set_workspace(5_000_000_000).unwrap();
        build.pin_mut().add_profile(&[InputRange { name: "x".into(), range }]).unwrap();
        assert!(build.pin_mut().serialize().unwrap().bytes()[48..].starts_with(b"\nname=net\n"));
        drop(build);
        self.reached(
            "setName(net) workspace(5000000000) createOptimizationProfile() setDimensions(x,min,1x3) \
             setDimensions(x,opt,2x3) setDimensions(x,max,4x3) addOptimizationProfile() buildSerializedNetwork() \
             size() data() ~memory ~parser ~config ~network ~builder",
        );
    }
}
