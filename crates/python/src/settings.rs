//! The settings that every kind of model has.

use pyo3::prelude::*;
use trt::{Backend, LoadOptions};

use crate::errors::{Failure, Result};

/// Where a model runs, and which plans may be loaded.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Place {
    /// A GPU's index, -1 for the CPU, or nothing to let the library choose.
    device: Option<isize>,
    allow_other_device: bool,
    require_verified: bool,
    allow_host_code: bool,
}

impl Place {
    pub fn backend(&self) -> Backend {
        self.device.map_or(Backend::Auto, |it| it.try_into().map_or(Backend::Cpu, Backend::Gpu))
    }

    pub fn load(&self) -> LoadOptions {
        LoadOptions::new()
            .allow_other_device(self.allow_other_device)
            .require_verified(self.require_verified)
            .allow_host_code(self.allow_host_code)
    }
}

/// The value that `table` has for `name`. `setting` is the keyword, for the error.
pub fn named<T: Copy>(setting: &str, table: &[(&str, T)], name: &str) -> Result<T> {
    table.iter().find(|(known, _)| *known == name).map(|(_, value)| *value).ok_or_else(|| {
        let known = Vec::from_iter(table.iter().map(|(known, _)| *known)).join(", ");
        Failure::invalid(format_args!("{setting} is {name:?}"), format_args!("give one of {known}"))
    })
}

/// Refuses a count that is 0, or so large that its memory could end the process.
pub fn count(setting: &str, value: usize, most: usize) -> Result<usize> {
    if (1..=most).contains(&value) {
        return Ok(value);
    }
    Err(Failure::invalid(
        format!("{setting} is {value}"),
        format!("give a number from 1 to {most}"),
    ))
}

/// Where an engine runs, as PyTorch names devices.
pub fn device_name(engine: Option<&trt::Engine>) -> String {
    engine.map_or("cpu".into(), |engine| format!("cuda:{}", engine.device().index()))
}
