//! Pooling, which turns the vectors of a text's tokens into one vector for the text.

use serde::{Deserialize, Serialize};
use trt::ndarray::{Array1, ArrayView2, Axis, s};

/// A way to pool, under the name that sentence-transformers gives it.
#[derive(Debug, Clone, Copy, Deserialize, Serialize)]
pub enum Pooling {
    #[serde(rename = "cls")]
    First,
    #[serde(rename = "max")]
    Max,
    #[serde(rename = "mean")]
    Mean,
    /// The sum, over the square root of the count.
    #[serde(rename = "mean_sqrt_len_tokens")]
    SumOverRoot,
    /// A mean in which each token weighs as much as its position, counted from one.
    #[serde(rename = "weightedmean")]
    WeightedMean,
    #[serde(rename = "lasttoken")]
    Last,
}

impl Pooling {
    /// Pools the tokens after the first `skipped`, of which there must be one or more.
    pub fn pool(self, tokens: ArrayView2<f32>, skipped: usize) -> Array1<f32> {
        let kept = tokens.slice(s![skipped.., ..]);
        let count = kept.nrows() as f32;
        match self {
            Self::First => kept.row(0).to_owned(),
            Self::Max => kept.fold_axis(Axis(0), f32::MIN, |most, value| value.max(*most)),
            Self::Mean => kept.sum_axis(Axis(0)) / count,
            Self::SumOverRoot => kept.sum_axis(Axis(0)) / count.sqrt(),
            Self::WeightedMean => {
                let weights: Array1<f32> =
                    (skipped + 1..=tokens.nrows()).map(|n| n as f32).collect();
                weights.dot(&kept) / weights.sum()
            }
            Self::Last => kept.row(kept.nrows() - 1).to_owned(),
        }
    }
}

/// Scales a vector to length one. A vector of zeros stays so.
pub fn normalize(vector: &mut [f32]) {
    let length = vector.iter().map(|value| value * value).sum::<f32>().sqrt().max(1e-12);
    vector.iter_mut().for_each(|value| *value /= length);
}

#[cfg(test)]
mod tests {
    use trt::ndarray::array;

    use super::{Pooling::*, *};

    #[test]
    fn each_pooling_leaves_out_the_skipped_tokens() {
        let tokens = array![[99.0, 99.0], [7.0, 0.0], [0.0, -7.0], [0.0, 0.0], [-7.0, 14.0]];
        let pooled = [First, Max, Mean, SumOverRoot, WeightedMean, Last]
            .map(|how| how.pool(tokens.view(), 1).to_vec());
        let expected =
            [[7.0, 0.0], [7.0, 14.0], [0.0, 1.75], [0.0, 3.5], [-1.5, 3.5], [-7.0, 14.0]];
        assert_eq!(pooled, expected);
    }

    #[test]
    fn normalising_gives_length_one_and_never_nan() {
        let mut vectors = [[-3.0, 4.0], [0.0, 0.0]];
        vectors.iter_mut().for_each(|vector| normalize(vector));
        assert_eq!(vectors, [[-0.6, 0.8], [0.0, 0.0]]);
    }
}
