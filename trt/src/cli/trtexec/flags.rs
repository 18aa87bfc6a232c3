//! Every flag of trtexec 8.0 to 11.1, and what becomes of it. docs/trtexec.md has the same table.

use Treatment::*;

/// What becomes of a flag.
#[derive(Debug, Clone, Copy)]
pub enum Treatment {
    /// It is passed on to [`Args`](super::args::Args).
    Honoured,
    /// The same, except that this value means that the flag is not set.
    UnsetBy(&'static str),
    /// The same, except that a part of its value that starts so is refused, with this remedy.
    HonouredBut(&'static str, &'static str),
    /// It is dropped, since it cannot change what the plan computes or what is written.
    Ignored,
    /// It is refused with this remedy, unless each of its values is among these harmless ones.
    Refused(&'static [&'static str], &'static str),
}

/// The features of `--preview` that concern only speed or memory, or are turned off.
const HARMLESS_PREVIEWS: &[&str] = &[
    "+fasterDynamicShapes0805",
    "-fasterDynamicShapes0805",
    "+disableExternalTacticSourcesForCore0805",
    "-disableExternalTacticSourcesForCore0805",
    "+profileSharing0806",
    "-profileSharing0806",
    "+runtimeActivationResize",
    "-runtimeActivationResize",
    "-aliasedPluginIO1003",
    "-multiDeviceRuntime",
];

/// Each row has the names of some flags, without their dashes.
pub const FLAGS: &[(&str, Treatment)] = &[
    ("onnx saveEngine loadEngine skipInference buildOnly getPlanVersionOnly", Honoured),
    ("device plugins staticPlugins dynamicPlugins verbose help", Honoured),
    ("minShapes optShapes maxShapes shapes profile useProfile batch", Honoured),
    ("fp16 bf16 int8 best calib noTF32 stronglyTyped directIO", Honoured),
    ("precisionConstraints layerPrecisions layerOutputTypes", Honoured),
    ("workspace tacticSources avgTiming timingCacheFile noBuilderCache", Honoured),
    ("profilingVerbosity nvtxMode versionCompatible vc excludeLeanRuntime", Honoured),
    ("refit stripWeights weightless stripAllWeights refitFromOnnx", Honoured),
    ("allowWeightStreaming weightStreamingBudget allowGPUFallback", Honoured),
    ("loadInputs iterations warmUp idleTime infStreams streams exposeDMA", Honoured),
    ("noDataTransfers includeDataTransfers useCudaGraph noCudaGraph", Honoured),
    ("useSpinWait noSpinWait timeDeserialize timeRefit avgRuns percentile", Honoured),
    ("dumpOutput dumpRawBindingsToFile dumpProfile dumpLayerInfo", Honoured),
    ("dumpOptimizationProfile dumpRefit", Honoured),
    ("exportTimes exportOutput exportProfile exportLayerInfo", Honoured),
    ("useDLACore maxAuxStreams builderOptimizationLevel", UnsetBy("-1")),
    (
        "inputIOFormats outputIOFormats",
        HonouredBut("dla_", "trt cannot run a plan with a DLA's own formats; use chw16 or chw32"),
    ),
    ("duration", HonouredBut("-1", "give a number of seconds; trt does not time without end")),
    (
        "memPoolSize",
        HonouredBut("tacticSharedMem", "leave that pool out; trt cannot limit shared memory"),
    ),
    (
        "sparsity",
        HonouredBut("force", "that overwrites weights; prune the model, and use --sparsity=enable"),
    ),
    (
        "hardwareCompatibilityLevel",
        HonouredBut("sameComputeCapability", "use ampere+, or build for this GPU alone"),
    ),
    ("explicitBatch explicitPrecision fp8 int4 nativeInstanceNorm ni", Ignored),
    ("minShapesCalib optShapesCalib maxShapesCalib calibProfile", Ignored),
    ("minTiming heuristic maxTactics noCompilationCache monitorMemory", Ignored),
    ("consistency ignoreParsedPluginLibs asyncFileReader allocationStrategy", Ignored),
    ("threads separateProfileRun", Ignored),
    (
        "uff uffInput uffNHWC deploy model output",
        Refused(&[], "trt reads no UFF or Caffe models; convert the model to ONNX, and use --onnx"),
    ),
    (
        "maxBatch",
        Refused(&["0", "1"], "an ONNX model's batch is in its shapes, so use --maxShapes"),
    ),
    (
        "safe restricted dumpKernelText safetyPlugins remoteAutoTuningConfig cpuOnly",
        Refused(&[], "trt does not build for TensorRT's safety runtime; use NVIDIA's trtexec"),
    ),
    (
        "buildDLAStandalone layerDeviceTypes adjustForDLA reportCapabilityDLA \
         uint8AsymmetricQuantizationDLA",
        Refused(&[], "trt lets TensorRT place the layers; use --useDLACore and --allowGPUFallback"),
    ),
    (
        "pluginInstanceNorm pi enablePluginOverride",
        Refused(&[], "trt does not swap a standard operator for a plugin; rename it in the model"),
    ),
    (
        "setPluginsToSerialize",
        Refused(&[], "trt puts no library in a plan; ship it beside the plan, for --staticPlugins"),
    ),
    (
        "useRuntime leanDLLPath",
        Refused(
            &["full"],
            "trt uses one TensorRT at a time; point TRT_LIBRARY at the lean runtime",
        ),
    ),
    (
        "tempdir tempfileControls",
        Refused(&[], "trt does not control TensorRT's temporary files; set TMPDIR to move them"),
    ),
    (
        "runtimePlatform",
        Refused(&["SameAsBuild"], "trt builds only for the platform that it runs on; build there"),
    ),
    (
        "preview",
        Refused(HARMLESS_PREVIEWS, "trt cannot run a plan that has this feature; leave it out"),
    ),
    (
        "tilingOptimizationLevel l2LimitForTiling decomposableAttentions distributiveIndependence \
         errorOnTimingCacheMiss",
        Refused(&["0", "-1"], "trt's builder has no such setting; leave it out"),
    ),
    (
        "markDebug markUnfusedTensorsAsDebugTensors saveDebugTensors saveAllDebugTensors",
        Refused(&[], "trt has no debug tensors; make them outputs of the model"),
    ),
    (
        "sleepTime persistentCacheRatio useManagedMemory",
        Refused(
            &["0", "0.0"],
            "trt cannot time in that way, and the times would differ; leave it out",
        ),
    ),
    (
        "loadRefOutputs refPair accuracyAlgorithm accuracyThreshold atol rtol",
        Refused(&[], "compare the plan with its model by `trt verify`, or use --exportOutput"),
    ),
    (
        "tuneBuildRoutes tuneBuildRouteFile tuningSearch tuningCacheFile tuningResultFile \
         tuningTimeOut saveAllEngines dryRun continue helpBuildRoute setBuildRoute",
        Refused(&[], "trt does not tune build routes; try --builderOptimizationLevel=5"),
    ),
];

/// The treatment of the flag with this name, if trtexec has it.
pub fn treatment(name: &str) -> Option<Treatment> {
    FLAGS.iter().find(|(names, _)| names.split(' ').any(|it| it == name)).map(|row| row.1)
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, fs};

    use clap::CommandFactory;

    use super::{super::args::Args, *};

    /// The flags that the manual lists under this heading.
    fn listed(heading: &str) -> BTreeSet<&'static str> {
        let heading_of = |treatment: &Treatment| match treatment {
            Honoured | UnsetBy(_) | HonouredBut(..) => "Honoured flags",
            Ignored => "Ignored flags",
            Refused(..) => "Refused flags",
        };
        let rows = FLAGS.iter().filter(|(_, treatment)| heading_of(treatment) == heading);
        rows.flat_map(|(names, _)| names.split(' ')).collect()
    }

    #[test]
    fn the_manual_has_the_same_table() {
        let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/trtexec.md");
        let page = fs::read_to_string(page).unwrap();
        for heading in ["Honoured flags", "Ignored flags", "Refused flags"] {
            let section = page.split("\n## ").find(|it| it.starts_with(heading)).unwrap();
            let cells = section.lines().filter_map(|row| row.strip_prefix('|')?.split('|').next());
            let flags = cells.flat_map(|cell| cell.split("`--").skip(1));
            let names = flags.filter_map(|flag| flag.split(['`', '=']).next());
            assert_eq!(names.collect::<BTreeSet<_>>(), listed(heading), "{heading}");
        }
    }

    #[test]
    fn exactly_the_honoured_flags_are_parsed() {
        let mut command = Args::command();
        command.build();
        let names = command.get_arguments().flat_map(|flag| {
            flag.get_long().into_iter().chain(flag.get_all_aliases().unwrap_or_default())
        });
        // trt's own flags are the ones with a hyphen inside.
        let names = names.filter(|name| !name.contains('-') && *name != "plugin");
        assert_eq!(names.collect::<BTreeSet<_>>(), listed("Honoured flags"));
    }

    #[test]
    fn no_flag_has_two_rows() {
        let all = Vec::from_iter(FLAGS.iter().flat_map(|(names, _)| names.split(' ')));
        assert_eq!(all.len(), BTreeSet::from_iter(&all).len());
    }
}
