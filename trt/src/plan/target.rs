//! What a plan was built for, and how the engine's name carries that.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::cuda::{ComputeCapability, DeviceModel};

/// The GPUs that a plan is for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Target {
    /// One model.
    Device(DeviceModel),
    /// Any GPU of this architecture or a newer one.
    PortableFrom(ComputeCapability),
}

/// TensorRT 8.0 allows 128 characters in a name, and the label's other fields take under 32.
const NAME_LIMIT: usize = 96;

impl Target {
    /// The name to give the engine: `trt1|sm_90|132|H100 80GB HBM3` or `trt1|sm_80+`.
    pub(crate) fn label(&self) -> String {
        match self {
            Self::PortableFrom(oldest) => format!("trt1|{oldest}+"),
            Self::Device(model) => {
                let name = short_name(&model.name);
                format!("trt1|{}|{}|{name}", model.compute_capability, model.multiprocessors)
            }
        }
    }

    pub(crate) fn from_label(label: &str) -> Option<Self> {
        let fields = label.strip_prefix("trt1|")?;
        let Some((architecture, rest)) = fields.split_once('|') else {
            return Some(Self::PortableFrom(fields.strip_suffix('+')?.parse().ok()?));
        };
        let (multiprocessors, name) = rest.split_once('|')?;
        Some(Self::Device(DeviceModel {
            name: name.into(),
            compute_capability: architecture.parse().ok()?,
            multiprocessors: multiprocessors.parse().ok()?,
        }))
    }

    pub(super) fn has_architecture(&self, device: &DeviceModel) -> bool {
        match self {
            Self::Device(model) => model.compute_capability == device.compute_capability,
            Self::PortableFrom(oldest) => *oldest <= device.compute_capability,
        }
    }

    /// Whether `device` is one of these GPUs.
    pub fn covers(&self, device: &DeviceModel) -> bool {
        self.has_architecture(device)
            && match self {
                Self::Device(model) => {
                    model.multiprocessors == device.multiprocessors
                        && short_name(&model.name) == short_name(&device.name)
                }
                Self::PortableFrom(_) => true,
            }
    }
}

/// A device's name as a label holds it. Drivers from 465 on put "NVIDIA " before older names.
fn short_name(name: &str) -> String {
    let name = name.trim_start_matches("NVIDIA ").chars();
    name.map(|c| if c.is_ascii_graphic() { c } else { ' ' }).take(NAME_LIMIT).collect()
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Device(model) => model.fmt(f),
            Self::PortableFrom(oldest) => write!(f, "any GPU from {oldest} on"),
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(in crate::plan) fn model(name: &str, sm: u32, multiprocessors: u32) -> DeviceModel {
        DeviceModel {
            name: name.into(),
            compute_capability: ComputeCapability::sm(sm),
            multiprocessors,
        }
    }

    #[test]
    fn a_label_fits_tensorrt_8_0_and_still_covers_its_device() {
        for name in ["NVIDIA Tegra X1", "a|b", &"Größe ".repeat(60)] {
            let device = model(name, 121, u32::MAX);
            let label = Target::Device(device.clone()).label();
            assert!(label.len() < 128 && label.is_ascii(), "{label}");
            assert!(Target::from_label(&label).unwrap().covers(&device));
        }
    }

    #[test]
    fn the_stored_labels_never_change() {
        let h100 = Target::Device(model("H100 80GB HBM3", 90, 132));
        let portable = Target::PortableFrom(ComputeCapability::sm(80));
        for (label, target) in [("trt1|sm_90|132|H100 80GB HBM3", h100), ("trt1|sm_80+", portable)]
        {
            assert_eq!(target.label(), label);
            assert_eq!(Target::from_label(label), Some(target));
        }
        assert_eq!(Target::from_label("Unnamed Network 0"), None);
    }

    #[test]
    fn a_model_is_its_name_architecture_and_size() {
        let target = Target::Device(model("GeForce RTX 3080", 86, 68));
        assert!(target.covers(&model("NVIDIA GeForce RTX 3080", 86, 68)));
        assert!(!target.covers(&model("NVIDIA GeForce RTX 3080", 86, 70)));
        assert!(!target.covers(&model("NVIDIA A10", 86, 68)));
        let portable = Target::PortableFrom(ComputeCapability::sm(80));
        assert!(portable.covers(&model("any", 120, 1)) && !portable.covers(&model("T4", 75, 40)));
    }
}
