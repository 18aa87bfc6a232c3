//! A Jetson's state, read from its files. Nothing is changed, and nothing needs root.

mod advice;
#[cfg(test)]
mod tests;

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::Serialize;

use super::report::Report;
use crate::host::Memory;

/// Whatever its files do not tell is `None`.
#[derive(Debug, Serialize)]
pub struct Board {
    #[serde(rename = "board")]
    name: String,
    /// The release of Linux for Tegra.
    l4t: Option<String>,
    jetpack: Option<String>,
    power_mode: Option<PowerMode>,
    /// The mode with no power budget.
    #[serde(skip)]
    fastest_mode: Option<PowerMode>,
    gpu_mhz: Option<Clock>,
    cpu_mhz: Option<Clock>,
    /// The hottest sensor.
    celsius: Option<f64>,
    memory: Option<Memory>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
struct PowerMode {
    id: u32,
    name: String,
}

/// The governor keeps it between `min` and `max`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
struct Clock {
    now: f64,
    min: f64,
    max: f64,
}

fn text(file: PathBuf) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(file).ok()?).trim_matches(['\0', '\n', ' ']).into())
}

fn number(file: PathBuf) -> Option<f64> {
    text(file)?.parse().ok().filter(|number: &f64| number.is_finite())
}

fn entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

impl Board {
    /// `None` on any other machine.
    pub fn here() -> Option<Self> {
        Self::read(Path::new("/"))
    }

    fn read(root: &Path) -> Option<Self> {
        let name = text(root.join("proc/device-tree/model"));
        let release = text(root.join("etc/nv_tegra_release"));
        // A container may have either without the other.
        if release.is_none() && !name.as_ref().is_some_and(|name| name.contains("Jetson")) {
            return None;
        }
        let l4t = release.as_deref().and_then(l4t);
        let modes = power_modes(&text(root.join("etc/nvpmodel.conf")).unwrap_or_default());
        let mode = || {
            // As in "pmode:0001 fmode:fanNULL".
            let status = text(root.join("var/lib/nvpmodel/status"))?;
            let id = status.split_once("pmode:")?.1.split_whitespace().next()?.parse().ok()?;
            let named = modes.iter().find(|mode| mode.id == id).cloned();
            Some(named.unwrap_or(PowerMode { id, name: "unnamed".into() }))
        };
        let cpu = root.join("sys/devices/system/cpu/cpu0/cpufreq");
        Some(Self {
            name: name.unwrap_or_else(|| "a Jetson".into()),
            jetpack: l4t.as_deref().and_then(jetpack),
            l4t,
            power_mode: mode(),
            fastest_mode: modes.iter().find(|mode| mode.name.starts_with("MAXN")).cloned(),
            gpu_mhz: Gpu::find(root).and_then(|gpu| Clock::read(&gpu.0, "", 1e6)),
            cpu_mhz: Clock::read(&cpu, "scaling_", 1e3),
            celsius: hottest(root),
            memory: Memory::read(root),
        })
    }

    /// Adds what `board` is, and advice, under `jetson`. In JSON that is null for another machine.
    pub fn report(board: Option<&Self>, report: &mut Report) {
        let Some(board) = board else { return report.value("jetson", ()) };
        let jetpack = board.jetpack.iter().map(|jetpack| format!(", JetPack {jetpack}"));
        let l4t = board.l4t.iter().map(|l4t| format!(", L4T {l4t}"));
        report.row("Jetson", board.name.clone() + &jetpack.chain(l4t).collect::<String>());
        if let Some(PowerMode { id, name }) = &board.power_mode {
            report.row("  Power mode", format!("{name} ({id})"));
        }
        for (label, clock) in [("  GPU clock", board.gpu_mhz), ("  CPU clock", board.cpu_mhz)] {
            if let Some(Clock { now, min, max }) = clock {
                report.row(label, format!("{now:.0} MHz, kept from {min:.0} to {max:.0}"));
            }
        }
        if let Some(celsius) = board.celsius {
            report.row("  Heat", format!("{celsius:.0} °C at the hottest sensor"));
        }
        if let Some(memory) = board.memory {
            let [free, total, swap] =
                [memory.available, memory.total, memory.disk_swap].map(|bytes| bytes as f64 / 1e9);
            let said = format!("{free:.1} of {total:.1} GB free, and {swap:.1} GB of swap on disk");
            report.row("  Memory", said);
        }
        let advice = board.advice();
        advice.iter().for_each(|advice| report.row("  Advice", advice));
        let mut value = serde_json::json!(board);
        value["advice"] = advice.into();
        report.value("jetson", value);
    }
}

/// The GPU's devfreq folder, which stands in for the NVML that a Jetson lacks.
pub struct Gpu(PathBuf);

impl Gpu {
    /// `None` if there is no such folder.
    pub fn here() -> Option<Self> {
        Self::find(Path::new("/"))
    }

    fn find(root: &Path) -> Option<Self> {
        let is_gpu = |name: &std::ffi::OsStr| {
            ["gpu", "gp10b", "gv11b", "ga10b"].iter().any(|gpu| name == *gpu)
        };
        entries(root.join("sys/class/devfreq"))
            .find(|path| path.extension().is_some_and(is_gpu))
            .map(Self)
    }

    /// Its clock.
    pub fn mhz(&self) -> Option<f64> {
        Some(number(self.0.join("cur_freq"))? / 1e6)
    }

    /// How busy it is, in percent.
    pub fn load(&self) -> Option<f64> {
        Some(number(self.0.join("device/load"))? / 10.0)
    }
}

impl Clock {
    fn read(folder: &Path, prefix: &str, per_mhz: f64) -> Option<Self> {
        let mhz = |name| Some(number(folder.join(format!("{prefix}{name}_freq")))? / per_mhz);
        Some(Self { now: mhz("cur")?, min: mhz("min")?, max: mhz("max")? })
    }
}

/// From "# R32 (release), REVISION: 7.1, GCID: ...".
fn l4t(release: &str) -> Option<String> {
    let major = release.strip_prefix("# R")?.split(' ').next()?;
    let revision = release.split_once("REVISION: ")?.1.split(',').next()?;
    Some(format!("{major}.{revision}"))
}

/// Exact for the Nano's releases, and otherwise the series.
fn jetpack(l4t: &str) -> Option<String> {
    Some(match l4t.split('.').collect::<Vec<_>>()[..] {
        ["32", "7", patch] => format!("4.6.{patch}"),
        ["32", "6", ..] => "4.6".into(),
        ["31" | "32", ..] => advice::TOO_OLD.into(),
        ["34" | "35", ..] => "5".into(),
        ["36", ..] => "6".into(),
        ["38", ..] => "7".into(),
        _ => return None,
    })
}

/// From lines such as "< POWER_MODEL ID=0 NAME=MAXN >".
fn power_modes(configuration: &str) -> Vec<PowerMode> {
    let mode = |line: &str| {
        let fields = line.trim().strip_prefix('<')?.trim().strip_prefix("POWER_MODEL")?;
        let field = |name| fields.split([' ', '\t', '>']).find_map(|word| word.strip_prefix(name));
        Some(PowerMode { id: field("ID=")?.parse().ok()?, name: field("NAME=")?.into() })
    };
    configuration.lines().filter_map(mode).collect()
}

fn hottest(root: &Path) -> Option<f64> {
    // The power chip's zone is no sensor: it always reads 100 or 50.
    let is_sensor =
        |zone: &PathBuf| text(zone.join("type")).is_some_and(|kind| !kind.starts_with("PMIC"));
    let zones = entries(root.join("sys/class/thermal")).filter(is_sensor);
    zones.filter_map(|zone| number(zone.join("temp"))).map(|milli| milli / 1e3).reduce(f64::max)
}
