//! The `gpt2` and `classify` examples on a GPU.

use crate::{
    examples::{check_classify, check_gpt2},
    support::{Outcome, need, tests},
};

tests! {
    gpt2_writes_the_text_of_transformers,
    classify_gives_the_scores_of_transformers,
}

/// Both networks have LayerNormalization, which TensorRT 8.5 lacks.
fn with_layer_normalization() -> Outcome {
    need::engine()?;
    need::when(!super::is_8(), "recent", "TensorRT 10 or later, or TensorRT-RTX")
}

fn gpt2_writes_the_text_of_transformers() -> Outcome {
    with_layer_normalization().map(|()| check_gpt2(false))
}

fn classify_gives_the_scores_of_transformers() -> Outcome {
    with_layer_normalization().map(|()| check_classify(false))
}
