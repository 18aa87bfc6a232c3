//! Facts about the machine that the process runs on.

use std::{env, error::Error, fs, path::Path};

pub(crate) fn in_container() -> bool {
    ["/.dockerenv", "/run/.containerenv"].iter().any(|file| Path::new(file).exists())
        || ["KUBERNETES_SERVICE_HOST", "APPTAINER_CONTAINER", "SINGULARITY_CONTAINER", "container"]
            .iter()
            .any(|name| env::var_os(name).is_some())
}

/// As in `linux-x86_64`.
pub(crate) fn platform() -> String {
    format!("{}-{}", env::consts::OS, env::consts::ARCH)
}

/// The dynamic loader's own words.
pub(crate) fn loader_message(error: &libloading::Error) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}

/// The machine's memory, in bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, serde::Serialize)]
pub(crate) struct Memory {
    pub total: u64,
    pub available: u64,
    /// A Jetson's zram is left out, since it takes from the same memory.
    pub disk_swap: u64,
    pub free_disk_swap: u64,
}

impl Memory {
    pub(crate) const ADD_SWAP: &str = "add swap: `sudo fallocate -l 4G /swap && sudo chmod 600 /swap && \
                                       sudo mkswap /swap && sudo swapon /swap`";

    pub(crate) fn read(root: &Path) -> Option<Self> {
        let bytes = |kilobytes: &str| kilobytes.parse::<u64>().ok()?.checked_mul(1024);
        let info = fs::read_to_string(root.join("proc/meminfo")).ok()?;
        let field = |name| bytes(info.split_once(name)?.1.split_whitespace().next()?);
        let (total, available) = (field("MemTotal:")?, field("MemAvailable:")?);
        let mut memory = Self { total, available, ..Self::default() };
        let swaps = fs::read_to_string(root.join("proc/swaps")).unwrap_or_default();
        for line in swaps.lines().filter(|line| !line.starts_with("/dev/zram")) {
            // After its name and type.
            if let [size, used] =
                line.split_whitespace().skip(2).take(2).filter_map(bytes).collect::<Vec<_>>()[..]
            {
                memory.disk_swap += size;
                memory.free_disk_swap += size.saturating_sub(used);
            }
        }
        Some(memory)
    }
}
