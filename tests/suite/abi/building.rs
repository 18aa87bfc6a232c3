//! The part of the transcript for the parser, the builder and its options.

use trt_sys::ffi::{
    self, Feature, InputRange, Layer, NetworkInput, ParseError, ShapeRange, TacticSource,
};

use super::transcript::{Subject, hooks, take_log};

impl Subject {
    pub(super) unsafe fn builder(&self) {
        let (api, weakly_typed) = (self.library.api(), !self.since(11, 0));
        // SAFETY: the parser is this library's, and the model is static.
        let mut build = unsafe {
            let parser = self.library.parser().unwrap();
            let has_both = self.since(10, 0) && weakly_typed;
            assert_eq!(api.supports(Feature::StrongTypingOption), has_both);
            if has_both {
                drop(ffi::create_build(api, parser, true, hooks()).unwrap());
                assert!(self.trace().contains("createNetworkV2(strong)"));
            }
            let mut build = ffi::create_build(api, parser, false, hooks()).unwrap();
            assert!(build.pin_mut().parse(b"\x08model", b"a/b.onnx").unwrap());
            build
        };
        self.reached(
            "createInferBuilder() createNetworkV2(explicit) createBuilderConfig() createNvOnnxParser() \
             parse(8,6,a/b.onnx)",
        );
        assert_eq!(
            build.parse_errors().unwrap(),
            [ParseError { text: "no such operator".into(), node: 7 }]
        );
        assert_eq!(
            build.inputs().unwrap(),
            [NetworkInput {
                name: "x".into(),
                data_type: ffi::DataType::F32,
                shape: vec![-1, 3],
                is_shape: false
            }]
        );
        self.reached("getNbErrors() getError(0) desc() node() getNbInputs() getInput(0) getName() getDimensions() getType() isShapeTensor()");

        assert_eq!(
            build.layers().unwrap(),
            [Layer {
                name: "make_y".into(),
                outputs: vec!["y".into()],
                is_f32: true,
                is_plugin: true
            }]
        );
        self.reached(
            "getNbLayers() getLayer(0) getName() getType() getNbOutputs() getOutput(0) getName() getType()",
        );

        let range = ShapeRange { min: vec![1, 3], opt: vec![2, 4], max: vec![4, 5] };
        let ranges = [false, true].map(|of_values| InputRange {
            name: "x".into(),
            range: range.clone(),
            of_values,
        });
        build.pin_mut().add_profile(&ranges).unwrap();
        self.reached(
            "createOptimizationProfile() setDimensions(x,min,1x3) setDimensions(x,opt,2x4) setDimensions(x,max,4x5) \
             values(x,min,3,2) values(x,opt,4,2) values(x,max,5,2) addOptimizationProfile()",
        );
        self.options(&mut build);
        self.deployment(&mut build);

        assert!(build.pin_mut().serialize().unwrap().bytes()[48..].starts_with(b"\nname=net\n"));
        let (calibrated, batch) = if weakly_typed {
            ("calibrate(1,1,1) batch(0x600) ", "batch x; calibrated 32")
        } else {
            ("", "")
        };
        self.reached(&format!("{calibrated}buildSerializedNetwork() size() data() ~memory"));
        let progress =
            if self.since(10, 0) { "start phase 3; step phase 1; finish phase" } else { "" };
        assert_eq!(take_log(), format!("{batch}; {progress}").trim_matches([';', ' ']));
        assert_eq!(build.save_timings().unwrap().bytes(), b"timings");
        drop(build);
        self.reached(
            "serialize() size() data() ~memory ~parser ~config ~network ~timings ~builder",
        );
    }

    fn options(&self, build: &mut trt_sys::UniquePtr<ffi::Build>) {
        let (api, weakly_typed) = (self.library.api(), !self.since(11, 0));
        let features = [
            (Feature::Fp16Flag, weakly_typed),
            (Feature::Calibration, weakly_typed),
            (Feature::Inspector, self.since(8, 2)),
            (Feature::LayerTimes, self.since(8, 2)),
            (Feature::OptimizationLevel, self.since(8, 6)),
            (Feature::HardwareCompatibility, self.since(8, 6)),
            (Feature::RegistryLibraries, self.since(8, 6)),
            (Feature::Progress, self.since(10, 0)),
        ];
        features
            .into_iter()
            .for_each(|(feature, has)| assert_eq!(api.supports(feature), has, "{feature:?}"));

        self.check(build.pin_mut().set_name("net"), true, "setName(net)");
        self.check(build.pin_mut().set_workspace(5_000_000_000), true, "workspace(5000000000)");
        self.check(build.pin_mut().allow_fp16(), weakly_typed, "setFlag(fp16)");
        self.check(build.pin_mut().allow_int8(), weakly_typed, "setFlag(int8)");
        let pinning =
            "setFlag(pin) getLayer(0) setPrecision(f32) getNbOutputs() setOutputType(0,f32)";
        self.check(build.pin_mut().keep_fp32(0), weakly_typed, pinning);
        self.check(
            build.pin_mut().calibrate(),
            weakly_typed,
            "setInt8Calibrator() setCalibrationProfile()",
        );
        self.check(
            build.pin_mut().keep_layer_details(),
            self.since(8, 2),
            "setProfilingVerbosity(detailed)",
        );
        let is_8_6 = self.since(8, 6) && !self.since(10, 0);
        assert_eq!(api.supports(Feature::ProfileSharingOption), is_8_6);
        if is_8_6 {
            self.check(build.pin_mut().share_profiles(), true, "setPreviewFeature(sharing,1)");
        }
        self.check(
            build.pin_mut().set_level(4),
            self.since(8, 6),
            "setBuilderOptimizationLevel(4)",
        );
        self.check(
            build.pin_mut().target_ampere_on(),
            self.since(8, 6),
            "setHardwareCompatibilityLevel(ampere)",
        );
        self.check(build.pin_mut().report_progress(), self.since(10, 0), "setProgressMonitor()");
        let turing = if self.is_rtx() {
            "setNbComputeCapabilities(1) setComputeCapability(sm75,0)"
        } else {
            ""
        };
        self.check(build.pin_mut().target_turing(), true, turing);
        // SAFETY: these are the bytes that the double writes.
        assert!(unsafe { build.pin_mut().use_timings(b"timings") }.unwrap());
        self.reached("createTimingCache(timings) setTimingCache(0)");

        for (source, name, has) in [
            (TacticSource::Cublas, "kCUBLAS", weakly_typed),
            (TacticSource::CublasLt, "kCUBLAS_LT", weakly_typed),
            (TacticSource::Cudnn, "kCUDNN", weakly_typed),
            (TacticSource::EdgeMaskConvolutions, "kEDGE_MASK_CONVOLUTIONS", self.since(8, 4)),
            (TacticSource::JitConvolutions, "kJIT_CONVOLUTIONS", self.since(8, 5)),
        ] {
            for on in [true, false, true] {
                assert_eq!(build.pin_mut().set_tactic_source(source, on).unwrap(), has);
            }
            self.reached(&if has { format!("off({name}) on({name})") } else { String::new() });
        }
    }
}
