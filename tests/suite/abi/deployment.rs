//! The part of the transcript for weights, flags, formats and the DLA.

use std::pin::Pin;

use trt_sys::{
    UniquePtr,
    ffi::{self, DataType, DlaPool, DynamicRange, Feature, Flag, Format},
};

use super::transcript::Subject;

impl Subject {
    pub(super) fn weights(&self, mut runtime: Pin<&mut ffi::Runtime>, table: &str) {
        let api = self.library.api();
        self.trace();
        assert_eq!(runtime.dla_cores().unwrap(), 2);
        self.check(runtime.as_mut().set_dla_core(1), true, "getNbDLACores() setDLACore(1)");
        assert_eq!(api.supports(Feature::WeightBudget), self.since(10, 1));
        assert_eq!(api.supports(Feature::ModelRefitter), self.since(10, 0));
        let three = 3.0_f32;
        // SAFETY: the double takes any plan and any model. The runtime outlives the engine, which
        // has no context, and both it and `three` outlive the refitters.
        unsafe {
            let engine = runtime.deserialize(b"\nrefit\nstreaming\nstripped", table).unwrap();
            self.trace();
            assert_eq!(engine.streamable_size().unwrap(), if self.since(10, 1) { 1000 } else { 0 });
            assert_eq!(engine.automatic_budget().ok(), self.since(10, 1).then_some(600));
            let budget = "getStreamableWeightsSize() getWeightStreamingAutomaticBudget() \
                          setWeightStreamingBudgetV2(5000000000)";
            self.check(engine.set_budget(5_000_000_000), self.since(10, 1), budget);

            assert!(engine.is_refittable().unwrap());
            let mut refitter = ffi::create_refitter(&engine, self.library.refitter()).unwrap();
            assert_eq!(refitter.all().unwrap(), ["factor"]);
            let values = trt::bytemuck::bytes_of(&three);
            assert!(refitter.pin_mut().set("factor", DataType::F32, values, 1).unwrap());
            assert_eq!(refitter.missing().unwrap(), [""; 0]);
            refitter.pin_mut().apply().unwrap();
            self.reached(
                "isRefittable() createInferRefitter() getAllWeights(0) getAllWeights(1) \
                 setNamedWeights(factor,f32,1) getMissingWeights(0) getMissingWeights(0) refitCudaEngine()",
            );
            if self.since(10, 0) {
                let entry = self.library.model_refitter().unwrap();
                let error = refitter.pin_mut().read_model(entry, b"text", b"a.onnx").unwrap_err();
                assert_eq!(error.what(), "refitFromBytes failed: not a model");
            }
            drop(refitter);
            self.reached_either(
                "~refitter",
                "createNvOnnxParserRefitter() refitFromBytes(4,a.onnx) getNbErrors() getError(0) desc() \
                 ~reader ~refitter",
            );

            let plan = String::from_utf8(engine.serialize().unwrap().bytes().into()).unwrap();
            assert!(
                plan.contains("\nfactor=3.0") && plan.contains("\nstripped") != self.since(10, 0)
            );
            let refit = if self.since(10, 14) { " setFlag(refit)" } else { "" };
            self.reached_either(
                "serialize() size() data() ~memory",
                &format!(
                    "createSerializationConfig() getFlags() clearFlag(weights){refit} serializeWithConfig() \
                     size() data() ~saving ~memory"
                ),
            );
        }
    }

    pub(super) fn deployment(&self, build: &mut UniquePtr<ffi::Build>) {
        let (api, weakly_typed) = (self.library.api(), !self.since(11, 0));
        for (flag, name, (major, minor)) in [
            (Flag::Tf32, "tf32", (8, 0)),
            (Flag::Sparse, "sparse", (8, 0)),
            (Flag::Refit, "refit", (8, 0)),
            (Flag::GpuFallback, "fallback", (8, 0)),
            (Flag::DirectIo, "direct", (8, 2)),
            (Flag::VersionCompatible, "compatible", (8, 6)),
            (Flag::ExcludeLeanRuntime, "no_runtime", (8, 6)),
            (Flag::RefitIdentical, "refit_identical", (10, 0)),
            (Flag::Strip, "stripped", (10, 0)),
            (Flag::WeightStreaming, "streaming", (10, 0)),
        ] {
            let has = self.since(major, minor);
            assert_eq!(api.has_flag(flag), has, "{name}");
            self.check(build.pin_mut().switch_flag(flag, true), has, &format!("setFlag({name})"));
            self.check(
                build.pin_mut().switch_flag(flag, false),
                has,
                &format!("clearFlag({name})"),
            );
        }
        assert_eq!(api.supports(Feature::AuxStreams), self.since(8, 6));
        self.check(build.pin_mut().set_aux_streams(3), self.since(8, 6), "setMaxAuxStreams(3)");
        self.check(build.pin_mut().set_timing_runs(5), true, "setAvgTimingIterations(5)");

        assert_eq!(build.dla_cores().unwrap(), 2);
        let dla = "getNbDLACores() setDefaultDeviceType(dla) setDLACore(1)";
        self.check(build.pin_mut().use_dla(1), true, dla);
        assert_eq!(api.supports(Feature::DlaPools), self.since(8, 4));
        for (pool, name) in [
            (DlaPool::Sram, "sram"),
            (DlaPool::LocalDram, "local"),
            (DlaPool::GlobalDram, "global"),
        ] {
            self.check(
                build.pin_mut().set_dla_pool(pool, 4096),
                self.since(8, 4),
                &format!("{name}(4096)"),
            );
        }

        let find_x = "getNbInputs() getNbOutputs() getInput(0) getName()";
        let formats = format!("{find_x} getOutput(0) getName() setAllowedFormats(y,chw4+hwc8)");
        self.check(build.pin_mut().set_formats("y", &[Format::Chw4, Format::Hwc8]), true, &formats);
        if weakly_typed {
            self.check(build.pin_mut().make_int8("x"), true, &format!("{find_x} setType(x,i8)"));
            let ranges = ["y", "z"].map(|name| DynamicRange { name: name.into(), limit: 2.5 });
            assert_eq!(build.pin_mut().set_dynamic_ranges(&ranges).unwrap(), 1);
            self.reached(
                "getNbInputs() getInput(0) getName() getNbLayers() getLayer(0) getNbOutputs() getOutput(0) \
                 getName() getType() setDynamicRange(y,-2.5,2.5)",
            );
        }
    }
}
