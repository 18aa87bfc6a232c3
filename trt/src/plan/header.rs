//! The start of a plan. NVIDIA does not document its layout, so only the magic, the length and the
//! version are read.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{FileKind, Flavor, PlanProblem};

/// What a plan's first bytes say.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Header {
    pub flavor: Flavor,
    pub version: [u32; 3],
    /// The length of the whole plan, without any prefix.
    pub len: u64,
}

/// How many bytes at the start of a plan hold everything in a [`Header`].
pub(crate) const LEN: usize = 44;

impl Header {
    /// Whether the length could be a plan's. Text that happens to start with the magic gives a
    /// length of petabytes.
    pub(crate) fn is_plausible(&self) -> bool {
        (LEN as u64..1 << 40).contains(&self.len)
    }

    /// Refuses a plan whose `actual` length is not the one in this header.
    pub(super) fn check_len(&self, actual: u64) -> Result<(), PlanProblem> {
        let expected = self.len;
        if actual < expected {
            return Err(PlanProblem::Truncated { expected: Some(expected), actual });
        }
        if actual > expected {
            return Err(damaged(format!("it has {actual} bytes, but its header says {expected}")));
        }
        Ok(())
    }
}

/// Whether `bytes` start as the plans of some release do.
pub(crate) fn has_magic(bytes: &[u8]) -> bool {
    matches!(bytes, [b'p' | b'f' | b'v', b't', b'r', b't', ..])
}

/// The size of the prefix that Ultralytics puts before a plan, if `bytes` start with one. It is a
/// little-endian length, followed by that much JSON.
pub(crate) fn prefix_len(bytes: &[u8]) -> Option<usize> {
    let &[a, b, c, 0, b'{', b'"' | b'}' | b' ' | b'\n', ..] = bytes else { return None };
    Some(4 + u32::from_le_bytes([a, b, c, 0]) as usize)
}

/// The metadata that Ultralytics puts before a plan. It is empty for any other plan.
#[derive(Clone, Default)]
pub(super) struct Prefix {
    /// The prefix as it was in the file, so that saving the plan keeps it.
    pub bytes: Vec<u8>,
    /// Its keys and values. A value that is not a string is kept as JSON text.
    pub entries: BTreeMap<String, String>,
}

/// Removes an Ultralytics prefix from the front of `bytes`, which leaves the plain plan.
pub(super) fn take_prefix(bytes: &mut Vec<u8>) -> Result<Prefix, PlanProblem> {
    let Some(end) = prefix_len(bytes) else { return Ok(Prefix::default()) };
    if bytes.len() < end + 4 {
        return Err(PlanProblem::Truncated { expected: None, actual: bytes.len() as u64 });
    }
    let entries: BTreeMap<String, Value> = serde_json::from_slice(&bytes[4..end])
        .map_err(|error| damaged(format!("its Ultralytics metadata is not JSON ({error})")))?;
    let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let entries = entries.into_iter().map(|(key, value)| (key, text(value))).collect();
    Ok(Prefix { bytes: bytes.drain(..end).collect(), entries })
}

/// Reads the header, and checks the plan's length against it.
pub(super) fn parse(bytes: &[u8]) -> Result<Header, PlanProblem> {
    if !has_magic(bytes) {
        let kind = Some(FileKind::of(bytes)).filter(|kind| *kind != FileKind::Plan);
        return Err(PlanProblem::NotAPlan(kind.unwrap_or(FileKind::Unknown)));
    }
    let actual = bytes.len() as u64;
    let header = read(bytes).ok_or(PlanProblem::Truncated { expected: None, actual })?;
    header.check_len(actual).map(|()| header)
}

/// The header, if `bytes` start with a whole one.
pub(crate) fn read(bytes: &[u8]) -> Option<Header> {
    let head = bytes.first_chunk::<LEN>().filter(|_| has_magic(bytes))?;
    let length = |at: usize| u64::from_le_bytes(std::array::from_fn(|i| head[at + i]));
    let version = |at: [usize; 3]| at.map(|i| u32::from(head[i]));
    let (flavor, version, len) = match head[0] {
        b'p' if head[28] < 8 => {
            (Flavor::Standard, version([28, 33, 38]), length(12).saturating_add(24))
        }
        b'p' => (Flavor::Standard, version([28, 33, 38]), length(16).saturating_add(24)),
        b'f' => (Flavor::Standard, version([24, 25, 26]), length(16)),
        _ => (Flavor::Rtx, version([24, 25, 26]), length(16)),
    };
    Some(Header { flavor, version, len })
}

/// The problem of a plan that is damaged in a way that its own bytes show.
pub(super) fn damaged(reason: String) -> PlanProblem {
    PlanProblem::Damaged { reason, record: None }
}
