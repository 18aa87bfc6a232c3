//! The checks that every plan passes before it runs, which docs/plans.md calls the gate.
//!
//! TensorRT loads a plan that was built for another model of GPU with only a warning, and the plan
//! may then fault. These checks refuse it instead.

use super::{LoadOptions, Plan, Target};
use crate::{
    Error, Flavor, PlanProblem, Release, Result, cuda::DeviceModel, host, tensorrt,
    tensorrt::log::Log,
};

/// What is known about whether an engine was built for its GPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verification {
    /// It was built for this GPU. Its record or its name says so, or TensorRT compared the two GPUs
    /// and did not object.
    Verified,
    /// It was built for another GPU, and [`LoadOptions::allow_other_device`] let it load.
    OtherDevice,
    /// Nothing can tell, for one of these reasons:
    ///
    /// - It is a TensorRT-RTX plan that trt did not build.
    /// - trt did not build it, and other code in the process receives TensorRT's log.
    /// - It names this model of GPU but not its memory system, and TensorRT warned of a mismatch.
    Unverified,
}

impl Plan {
    /// Checks all that can be checked without a GPU: the platform and the TensorRT release.
    ///
    /// Loading does this too. Calling it first tells a wrong plan from a missing GPU.
    ///
    /// ```no_run
    /// let plan = trt::Plan::read("model.plan")?;
    /// plan.check()?;
    /// let device = trt::Device::new(0)?;
    /// # Ok::<(), trt::Error>(())
    /// ```
    pub fn check(&self) -> Result<()> {
        let installed = tensorrt::release();
        self.check_against(installed.as_ref().ok().copied())?;
        installed.map(drop)
    }

    /// Refuses a plan for another platform, or one that the `installed` release cannot load. `None`
    /// means that there is no TensorRT to compare with.
    pub(super) fn check_against(&self, installed: Option<Release>) -> Result<()> {
        let built = self.release();
        let number = |release: Release| (release.major, release.minor, release.patch);
        // From 8.6 on, another program may have built the plan to run on later releases too. Only
        // TensorRT can tell, so an older plan is passed on to it.
        let may_be_compatible = self.option("version_compatible").is_some()
            || self.record.is_none() && number(built) >= (8, 6, 0);
        let refused = match installed {
            _ if built.flavor == Flavor::Standard && built.major < 8 => true,
            None => false,
            Some(installed) if installed.flavor != built.flavor => true,
            Some(installed) if may_be_compatible => number(built) > number(installed),
            Some(installed) => built != installed,
        };
        if refused {
            return Err(self.other_release(installed));
        }
        match &self.record {
            Some(record) if built.flavor != Flavor::Rtx && record.platform != host::platform() => {
                let built = record.platform.clone();
                let here = host::platform();
                Err(self.refuse(PlanProblem::OtherPlatform { built, here }))
            }
            _ => Ok(()),
        }
    }

    fn other_release(&self, installed: Option<Release>) -> Error {
        self.refuse(PlanProblem::OtherRelease { built: self.release(), installed })
    }
}

/// The checks for loading one plan on one GPU.
pub(crate) struct Gate<'a> {
    pub plan: &'a Plan,
    pub device: &'a DeviceModel,
    pub options: &'a LoadOptions,
}

impl Gate<'_> {
    /// The DLA core that the plan is to run on, if it is known to need one.
    pub(crate) fn dla_core(&self) -> Option<u32> {
        self.options.dla_core.or_else(|| self.plan.option("dla_core")?.as_u64()?.try_into().ok())
    }

    /// Makes the checks that come before TensorRT is given the plan.
    pub(crate) fn before(&self, installed: Release) -> Result<()> {
        self.plan.check_against(Some(installed))?;
        self.plan.target().map_or(Ok(()), |target| self.compare(target).map(drop))
    }

    /// Makes the checks that come after TensorRT has read the plan, and before any of it runs.
    ///
    /// `target` is from the engine's name, or else from the record. `log` is what TensorRT said
    /// while it read the plan.
    pub(crate) fn after(&self, target: Option<&Target>, log: &Log) -> Result<Verification> {
        let is_doubted = log.find(&["different models of devices"]).is_some();
        let verification = match target {
            Some(target @ Target::Device(model)) if is_doubted && model.memory.is_none() => {
                match self.compare(target)? {
                    Verification::Verified if self.options.require_verified => {
                        self.other_device(None)?
                    }
                    Verification::Verified => {
                        tracing::warn!(
                            "{} names this model of GPU but not its memory system, and TensorRT \
                             doubts it; build it again to be sure",
                            self.plan.name
                        );
                        Verification::Unverified
                    }
                    other => other,
                }
            }
            // trt's own comparison outranks TensorRT's warning, which also appears between
            // identical cards.
            Some(target) => self.compare(target)?,
            None if is_doubted => self.other_device(None)?,
            // The absence of a warning is evidence only if trt receives TensorRT's log.
            None if self.plan.release().flavor != Flavor::Rtx && tensorrt::log::is_ours() => {
                Verification::Verified
            }
            None if self.options.require_verified => {
                return Err(self.plan.refuse(PlanProblem::Unverified));
            }
            None => Verification::Unverified,
        };
        if verification == Verification::OtherDevice {
            tracing::warn!(
                "{} was built for another GPU; running it anyway, as asked",
                self.plan.name
            );
        }
        Ok(verification)
    }

    /// The error for a plan that TensorRT would not read, with the cause taken from its `log`.
    /// `call` describes the failed call, and is the message if the log is empty.
    pub(crate) fn rejected(&self, installed: Release, call: &str, log: &Log) -> Error {
        let problem =
            if let Some(line) = log.find(&["incompatible device", "cannot run on this gpu"]) {
                let built = format!("another compute capability. TensorRT says: {line}");
                PlanProblem::OtherArchitecture { built, device: self.device.clone() }
            } else if log.find(&["hostcodeallowed"]).is_some() {
                PlanProblem::HostCode
            } else if let Some(name) = log.lines().find_map(missing_plugin) {
                PlanProblem::MissingPlugin { name: Some(name) }
            } else if log.find(&["not found in plugin registry"]).is_some() {
                PlanProblem::MissingPlugin { name: None }
            } else if self.plan.release() != installed
                || log
                    .find(&["not compatible with this version", "version tag does not match"])
                    .is_some()
            {
                return self.plan.other_release(Some(installed));
            } else if log.find(&["platform specific tag mismatch"]).is_some() {
                let built = "another processor or operating system".into();
                PlanProblem::OtherPlatform { built, here: host::platform() }
            } else {
                let message = Some(log.summary()).filter(|text| !text.is_empty());
                PlanProblem::Rejected { message: message.unwrap_or_else(|| call.into()) }
            };
        self.plan.refuse(problem)
    }

    /// Compares the GPUs that the plan is for with this one. Another architecture is always
    /// refused.
    fn compare(&self, target: &Target) -> Result<Verification> {
        if target.covers(self.device) {
            Ok(Verification::Verified)
        } else if target.has_architecture(self.device) {
            self.other_device(Some(target))
        } else {
            let built = target.to_string();
            let device = self.device.clone();
            Err(self.plan.refuse(PlanProblem::OtherArchitecture { built, device }))
        }
    }

    /// Refuses a plan for another model of GPU, unless the options allow it.
    fn other_device(&self, built: Option<&Target>) -> Result<Verification> {
        if self.options.allow_other_device {
            return Ok(Verification::OtherDevice);
        }
        let built = built.cloned().map(Box::new);
        let device = self.device.clone();
        Err(self.plan.refuse(PlanProblem::OtherDevice { built, device }))
    }
}

/// The name of the plugin, if this line of the log says that one is not registered. The wording
/// differs between releases.
pub(super) fn missing_plugin(line: &str) -> Option<String> {
    let (_, rest) = ["could not find plugin", "Cannot find plugin", "could not find creator"]
        .iter()
        .find_map(|phrase| line.split_once(phrase))?;
    let name = rest.trim_start_matches([':', ' ']).split([',', ' ']).next()?;
    (!name.is_empty()).then(|| name.into())
}
