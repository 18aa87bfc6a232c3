//! Outputs that are a short list of boxes already. Both backends read them on the host.

use super::{
    Filter, decode,
    nms::{self, Candidate},
};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Records {
    /// How many are filled in. It can exceed `most`.
    pub count: Option<Column>,
    pub most: usize,
    /// The first of a box's four numbers, the score and the class.
    pub columns: [Column; 3],
    /// Whether a box is a centre and a size, as in tensorrtx, and not corners.
    pub is_centred: bool,

    pub needs_nms: bool,
}

/// That of record r is element `image * len + offset + r * step`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Column {
    pub tensor: usize,
    pub len: usize,
    pub offset: usize,
    pub step: usize,
}

impl Records {
    pub(super) fn select(
        &self,
        outputs: &[Vec<f32>],
        image: usize,
        filter: &Filter,
    ) -> Vec<Candidate> {
        let at = |column: Column, record: usize| {
            &outputs[column.tensor][image * column.len + column.offset + record * column.step..]
        };
        let count = self.count.map_or(self.most, |count| self.most.min(at(count, 0)[0] as usize));
        let candidate = |record| {
            let [numbers, score, class] = self.columns.map(|column| at(column, record));
            let (numbers, score, class) = (*numbers.first_chunk()?, score[0], class[0]);
            let corners = if self.is_centred { decode::corners(numbers) } else { numbers };
            let is_sound = corners.iter().chain([&score]).all(|n| n.is_finite()) && class >= 0.0;
            (is_sound && score > filter.thresholds.confidence && filter.wants(class as u32))
                .then(|| Candidate::new(corners, score, class as u32))
        };
        let mut thresholds = filter.thresholds.clone();
        if !self.needs_nms && !thresholds.agnostic {
            // No overlap exceeds it.
            thresholds.iou = f32::INFINITY;
        }
        nms::select((0..count).filter_map(candidate).collect(), &thresholds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Thresholds;

    #[test]
    fn a_count_hides_stale_records_and_may_exceed_them() {
        let column = |offset| Column { tensor: 0, len: 13, offset, step: 6 };
        let records = Records {
            count: Some(column(0)),
            most: 2,
            columns: [column(1), column(5), column(6)],
            is_centred: true,
            needs_nms: true,
        };
        let filter = Filter { thresholds: Thresholds::default(), wanted: vec![1; 8] };
        let (a, b) = (Candidate::new([4., 3., 6., 7.], 0.5, 7), Candidate::new([8.; 4], 0.9, 0));
        for (count, expected) in [(1.0, &[a][..]), (5000.0, &[b, a]), (-1.0, &[]), (f32::NAN, &[])]
        {
            let output = vec![count, 5., 5., 2., 4., 0.5, 7., 8., 8., 0., 0., 0.9, 0.];
            assert_eq!(records.select(&[output], 0, &filter), expected);
        }
    }
}
