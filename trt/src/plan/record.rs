//! The record that is kept beside a plan. docs/plans.md describes the format.

use std::{
    collections::BTreeMap,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::Target;
use crate::{Flavor, Onnx, Outline, PlanProblem, Release, TensorInfo, files, refit::Origin};

/// The version of the record's format. Raise it only for a change that an older reader would
/// misread, which a new field is not, since readers ignore fields that they do not know.
pub(crate) const FORMAT: u32 = 1;

/// The largest record that is read or written. It is far more than any model's class names take.
pub(super) const SIZE_LIMIT: u64 = 64 << 20;

/// The first bytes of every record that trt writes, by which the cache recognises one.
pub(crate) const START: &[u8] = b"{\n  \"format\": ";

/// What trt knows about a plan that it built. Its JSON is the file `PLAN.trt.json`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub format: u32,
    pub target: Target,
    pub tensorrt: Built,
    pub platform: String,
    pub source: Source,
    /// The build options that were set.
    pub options: serde_json::Value,
    pub inputs: Vec<TensorInfo>,
    pub outputs: Vec<TensorInfo>,
    pub metadata: BTreeMap<String, String>,
    /// The outline of the model, if it has a convolution.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub graph: Option<Outline>,
    /// What a model must be like to refit the plan, if that is refittable or stripped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refit: Option<Origin>,
    /// Whether it has any, if TensorRT-RTX built it. That decides how its kernels are launched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fp32_convolutions: Option<bool>,
    pub plan: Checksum,
}

/// The TensorRT release that built the plan. The flavour is text, so that an unknown one still
/// parses.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Built {
    pub flavor: String,
    pub version: [u32; 3],
}

/// The model that the plan was built from: its file's name, and the hash of it and its weights.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Source {
    /// Its file's name, or `None` if it was in memory.
    pub file: Option<String>,
    /// The SHA-256, in hexadecimal.
    pub sha256: String,
}

/// The size and the checksums of a plan's bytes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checksum {
    pub bytes: u64,
    pub sha256: String,
    /// The CRC-32 of each of [`BLOCKS`] equal parts, in hexadecimal, joined. Format 1 requires it.
    pub blocks: String,
}

const BLOCKS: usize = 128;

impl Source {
    pub(crate) fn new(model: &Onnx, sha256: String) -> Self {
        let file = model.path().and_then(|path| path.file_name());
        Self { file: file.map(|name| name.to_string_lossy().into()), sha256 }
    }
}

impl From<Release> for Built {
    fn from(release: Release) -> Self {
        Self {
            flavor: release.flavor.id().into(),
            version: [release.major, release.minor, release.patch],
        }
    }
}

impl Built {
    /// The release, or `None` if this version of trt does not know its flavour.
    pub(super) fn release(&self) -> Option<Release> {
        let flavor =
            [Flavor::Standard, Flavor::Rtx].into_iter().find(|it| it.id() == self.flavor)?;
        Some(Release::new(flavor, self.version[0], self.version[1], self.version[2]))
    }
}

impl Record {
    /// Where the record of the plan at this path is.
    pub(crate) fn path_for(plan: &Path) -> PathBuf {
        plan.with_added_extension("trt.json")
    }

    /// The record beside `plan`, if there is one.
    pub(super) fn read_for(plan: &Path) -> Result<Option<Self>, PlanProblem> {
        let path = Self::path_for(plan);
        match files::read_plain(&path, SIZE_LIMIT) {
            Ok(bytes) => Self::parse(&bytes, &path).map(Some),
            // A plan whose name is too long for the suffix cannot have a record. But a broken
            // symbolic link means that there was a record and it is lost, which is an error.
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidFilename)
                    && fs::read_link(&path).is_err() =>
            {
                Ok(None)
            }
            Err(error) => {
                Err(PlanProblem::UnreadableRecord { record: path, reason: error.to_string() })
            }
        }
    }

    /// Parses a record. The format is read first, so that a newer record is not reported as
    /// malformed. `path` is the file that `bytes` are from.
    pub(super) fn parse(bytes: &[u8], path: &Path) -> Result<Self, PlanProblem> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let unreadable = |reason| PlanProblem::UnreadableRecord { record: path.into(), reason };
        let malformed = |error| unreadable(format!("it is not a plan's record ({error})"));
        match serde_json::from_slice::<Version>(bytes).map_err(malformed)?.format {
            FORMAT => serde_json::from_slice(bytes).map_err(malformed),
            0 => Err(unreadable("there is no format 0".into())),
            format => Err(PlanProblem::NewerRecord { record: path.into(), format }),
        }
    }

    /// Refuses any plan but the one that this record, which is in the file `path`, describes.
    pub(super) fn check(&self, plan: &[u8], path: &Path) -> Result<(), PlanProblem> {
        let reason = match self.plan.bytes {
            bytes if bytes != plan.len() as u64 => {
                format!("it has {} bytes, but the record says {bytes}", plan.len())
            }
            _ if self.plan != Checksum::of(plan) => {
                "it does not match the record's checksum".into()
            }
            _ => return Ok(()),
        };
        Err(PlanProblem::Damaged { reason, record: Some(path.into()) })
    }

    pub(super) fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a record has only text keys") + "\n"
    }
}

impl Checksum {
    pub(crate) fn of(plan: &[u8]) -> Self {
        let crc = |block| format!("{:08x}", crc32fast::hash(block));
        let blocks = plan.chunks(plan.len().div_ceil(BLOCKS).max(1)).map(crc).collect();
        Self { bytes: plan.len() as u64, sha256: files::sha256(plan), blocks }
    }
}
