//! Non-maximum suppression on the CPU. The kernels are tested against this.

use bytemuck::{Pod, Zeroable};

use super::Thresholds;

/// Only the best this many enter NMS.
pub(crate) const MAX_CANDIDATES: usize = 30_000;

/// A box in the input's pixels, laid out as the kernels write it.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
pub(crate) struct Candidate {
    /// Left, top, right, bottom.
    pub corners: [f32; 4],
    pub score: f32,
    pub class: u32,
    padding: [u32; 2],
}

impl Candidate {
    pub(crate) fn new(corners: [f32; 4], score: f32, class: u32) -> Self {
        Self { corners, score, class, padding: [0; 2] }
    }

    fn suppresses(&self, other: &Self, thresholds: &Thresholds) -> bool {
        let (a, b) = (self.corners, other.corners);
        let common = |low: usize| (a[low + 2].min(b[low + 2]) - a[low].max(b[low])).max(0.0);
        let area = |c: [f32; 4]| (c[2] - c[0]) * (c[3] - c[1]);
        (thresholds.agnostic || self.class == other.class) && {
            let shared = common(0) * common(1);
            shared / (area(a) + area(b) - shared) > thresholds.iou
        }
    }
}

/// The boxes to keep, best first. Of two equal scores, the earlier is the better.
pub(crate) fn select(mut candidates: Vec<Candidate>, thresholds: &Thresholds) -> Vec<Candidate> {
    candidates.sort_by(|a, b| b.score.total_cmp(&a.score));

    let mut kept: Vec<Candidate> = Vec::new();
    for candidate in candidates.into_iter().take(MAX_CANDIDATES) {
        if kept.len() == thresholds.max_detections {
            break;
        }
        if !kept.iter().any(|better| better.suppresses(&candidate, thresholds)) {
            kept.push(candidate);
        }
    }
    kept
}
