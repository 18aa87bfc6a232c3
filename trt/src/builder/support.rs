//! Refuses options that contradict each other, or that the TensorRT in use lacks.

use trt_sys::{
    Library,
    ffi::{Feature, Flag},
};

use super::Options;
use crate::{Error, Flavor, Result, tensorrt::require};

/// A builder flag that an option sets: the flag, what messages call it, and its first release.
type Switch = (Flag, &'static str, (u32, u32));

impl Options {
    /// The builder flags that these options set.
    pub(super) fn flags(&self) -> impl Iterator<Item = Switch> + use<> {
        let is_identical = self.strip_weights && !self.refittable;
        let compatible = "a version-compatible plan";
        [
            (self.sparse_weights, (Flag::Sparse, "sparse weights", (8, 0))),
            (self.refittable, (Flag::Refit, "refitting", (8, 0))),
            (self.strip_weights, (Flag::Strip, "stripping weights", (10, 0))),
            (is_identical, (Flag::RefitIdentical, "stripping weights", (10, 0))),
            (self.weight_streaming, (Flag::WeightStreaming, "streaming weights", (10, 0))),
            (self.version_compatible, (Flag::VersionCompatible, compatible, (8, 6))),
            (self.exclude_lean_runtime, (Flag::ExcludeLeanRuntime, compatible, (8, 6))),
            (self.direct_io, (Flag::DirectIo, "direct I/O", (8, 2))),
            (self.gpu_fallback, (Flag::GpuFallback, "falling back to the GPU", (8, 0))),
        ]
        .into_iter()
        .filter_map(|(is_on, switch)| is_on.then_some(switch))
    }

    pub(super) fn check(&self, library: &Library) -> Result<()> {
        self.check_agreement()?;
        let release = library.interface();
        if self.dla_core.is_some() && release.flavor == Flavor::Rtx {
            let help = "build for the GPU, or use JetPack's TensorRT on a Jetson Xavier or Orin";
            return Err(Error::unsupported(format!("a DLA on {release}"), help));
        }
        if self.version_compatible && !self.exclude_lean_runtime && release.flavor == Flavor::Rtx {
            let what =
                format!("a plan with its runtime inside on {release}, which has no lean one,");
            return Err(Error::unsupported(what, "exclude the runtime, or use the full TensorRT"));
        }
        if self.no_tf32 && release.flavor == Flavor::Rtx {
            let what = format!("turning TF32 off on {release}, which ignores that setting,");
            let help =
                "leave it on, and build and run with NVIDIA_TF32_OVERRIDE=0 in the environment";
            return Err(Error::unsupported(what, help));
        }
        let lacking = self.flags().find(|(flag, ..)| !library.api().has_flag(*flag));
        let lacking = lacking.map(|(_, what, since)| (what, since));
        let bf16 = (self.bf16 && release.flavor != Flavor::Rtx && release.major < 10)
            .then_some(("bf16", (10, 0)));
        if let Some((what, since)) = lacking.or(bf16) {
            return Err(Error::needs(&format!("{what} on {release}"), since, "go without it"));
        }
        let compatible = "a hardware-compatible plan";
        [
            (
                self.optimization_level.is_some(),
                Feature::OptimizationLevel,
                "an optimisation level",
                (8, 6),
            ),
            (self.hardware_compatible, Feature::HardwareCompatibility, compatible, (8, 6)),
            (self.detailed_layers, Feature::Inspector, "keeping layers' details", (8, 2)),
            (
                self.max_aux_streams.is_some(),
                Feature::AuxStreams,
                "a limit on extra streams",
                (8, 6),
            ),
            (!self.dla_memory.is_empty(), Feature::DlaPools, "a limit on the DLA's memory", (8, 4)),
        ]
        .into_iter()
        .filter(|(is_wanted, ..)| *is_wanted)
        .try_for_each(|(_, feature, what, since)| require(feature, what, since))
    }

    fn check_agreement(&self) -> Result<()> {
        let refuse = |is_wrong: bool, what: &str, help: &str| match is_wrong {
            true => Err(Error::unsupported(what, help)),
            false => Ok(()),
        };
        let too_high = self.optimization_level.is_some_and(|level| level > 5);
        refuse(too_high, "an optimisation level above 5", "give one from 0 to 5")?;
        let counts = [self.max_aux_streams, self.timing_iterations, self.dla_core];
        let too_many = counts.into_iter().flatten().any(|count| i32::try_from(count).is_err());
        refuse(too_many, "a count above 2147483647", "give a smaller one")?;
        refuse(self.timing_iterations == Some(0), "timing a kernel on no runs", "give 1 or more")?;
        let is_needless = !self.fp16 && !self.bf16 && !self.keep_fp32.is_empty();
        refuse(is_needless, "keeping nodes in fp32 without fp16", "turn fp16 on as well")?;
        refuse(self.fp16 && self.bf16, "fp16 and bf16 in one build", "choose one of them")?;
        refuse(
            self.is_int8() && (self.refittable || self.strip_weights),
            "refitting or stripping a calibrated plan, whose scales belong to its weights,",
            "build it in fp16, or build a plan for each set of weights",
        )?;
        refuse(
            self.exclude_lean_runtime && !self.version_compatible,
            "leaving the runtime out of a plan that is not version-compatible",
            "make the plan version-compatible as well",
        )?;
        let needs_dla = self.gpu_fallback || !self.dla_memory.is_empty();
        refuse(
            needs_dla && self.dla_core.is_none(),
            "a DLA's options without a DLA",
            "name its core",
        )
    }
}
