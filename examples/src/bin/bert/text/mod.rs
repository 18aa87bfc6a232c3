//! From text to sequences, and from the model's outputs to answers and vectors.

pub mod answer;
pub mod embed;
pub mod score;
pub mod tokenizer;

/// How many texts are tokenised together, on all cores, before the GPU gets their sequences.
const CHUNK: usize = 128;
