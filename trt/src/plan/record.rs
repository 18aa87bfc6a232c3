//! The record that is kept beside a plan. docs/plans.md describes the format.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::Target;
use crate::{PlanProblem, Release, TensorInfo, files};

/// Raised only for a change that an older reader would misread. It ignores new fields.
pub(crate) const FORMAT: u32 = 1;

/// Far more than the class names of any model take.
const SIZE_LIMIT: u64 = 16 << 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub format: u32,
    pub target: Target,
    pub tensorrt: Built,
    pub platform: String,
    pub source: Source,
    pub options: serde_json::Value,
    pub inputs: Vec<TensorInfo>,
    pub outputs: Vec<TensorInfo>,
    pub metadata: BTreeMap<String, String>,
    pub plan: Checksum,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Built {
    pub flavor: String,
    pub version: [u32; 3],
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Source {
    pub file: Option<String>,
    pub sha256: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checksum {
    pub bytes: u64,
    pub sha256: String,
    /// The CRC-32 of each of [`BLOCKS`] equal parts, in hexadecimal, end to end.
    pub blocks: String,
}

const BLOCKS: usize = 128;

impl From<Release> for Built {
    fn from(release: Release) -> Self {
        Self {
            flavor: release.flavor.id().into(),
            version: [release.major, release.minor, release.patch],
        }
    }
}

impl Record {
    pub(crate) fn path_for(plan: &Path) -> PathBuf {
        plan.with_added_extension("trt.json")
    }

    /// The record beside `plan`. One that cannot be used is reported and counts as none.
    pub(super) fn read_for(plan: &Path) -> Option<Self> {
        let path = Self::path_for(plan);
        let mut bytes = Vec::new();
        let record =
            match File::open(&path).and_then(|f| f.take(SIZE_LIMIT).read_to_end(&mut bytes)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
                Err(error) => Err(error.to_string()),
                Ok(_) => Self::parse(&bytes),
            };
        record
            .map_err(|reason| {
                tracing::warn!(
                    "ignoring the record {}: {reason}; copy it again, or rebuild the plan",
                    path.display()
                )
            })
            .ok()
    }

    pub(super) fn parse(bytes: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let unreadable = |error| format!("it is not a plan's record ({error})");
        match serde_json::from_slice::<Version>(bytes).map_err(unreadable)?.format {
            FORMAT => serde_json::from_slice(bytes).map_err(unreadable),
            other => Err(format!("it has format {other}, which needs a newer trt")),
        }
    }

    pub(super) fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a record has only text keys") + "\n"
    }
}

impl Checksum {
    pub(crate) fn of(plan: &[u8]) -> Self {
        let blocks = plan.chunks(block_len(plan.len() as u64)).map(crc).collect();
        Self { bytes: plan.len() as u64, sha256: files::sha256(plan), blocks }
    }

    /// Whether `plan` is the one recorded (true), another plan (false), or a broken copy of it.
    ///
    /// Another build differs in length or throughout. A broken copy whose header still gives its
    /// length has holes of zeros, or differs in a few places.
    pub(super) fn judge(&self, plan: &[u8], sha256: &str) -> Result<bool, PlanProblem> {
        if sha256 == self.sha256 {
            return Ok(true);
        }
        let (actual, block_len) = (plan.len() as u64, block_len(self.bytes));
        let (mut same, mut different) = (0, 0);
        for (block, recorded) in plan.chunks(block_len).zip(self.blocks.as_bytes().chunks(8)) {
            if crc(block).as_bytes() == recorded {
                same += 1;
            } else if block.iter().any(|byte| *byte != 0) {
                different += 1;
            }
        }
        if actual == self.bytes && same > 0 && different <= BLOCKS / 8 {
            Err(PlanProblem::Damaged {
                reason:
                    "it does not match the checksum in its record (if you replaced the plan on \
                         purpose, delete the .trt.json file beside it)"
                        .into(),
            })
        } else {
            Ok(false)
        }
    }
}

fn block_len(plan_len: u64) -> usize {
    (plan_len as usize).div_ceil(BLOCKS).max(1)
}

fn crc(block: &[u8]) -> String {
    format!("{:08x}", crc32fast::hash(block))
}
