//! Answers, sentence vectors, reranking, classification and tagging with BERT, DistilBERT, RoBERTa,
//! XLM-R and MPNet, on TensorRT or the CPU, with no Python.
//!
//! A model is a Hugging Face name or a folder. The first use downloads it and builds a TensorRT
//! plan, and both are cached. With no usable GPU the model runs on the CPU, and a warning goes to
//! `tracing`.
//!
//! ```no_run
//! use trt_bert::{Answerer, Embedder};
//!
//! fn main() -> trt_bert::Result<()> {
//!     let answerer = Answerer::open("distilbert/distilbert-base-cased-distilled-squad")?;
//!     let found = answerer.answer("Who built the bridge?", "It was built by Zoë in 1932.")?;
//!     println!("{} (score {:.2})", found.answer, found.score);
//!
//!     let embedder = Embedder::open("sentence-transformers/all-MiniLM-L6-v2")?;
//!     for embedding in embedder.embed(&["A cat.", "A dog."])? {
//!         println!("{:?}", embedding.vector);
//!     }
//!     Ok(())
//! }
//! ```
//!
//! | To | Use |
//! | --- | --- |
//! | Order texts by how well they fit a query | [`Reranker`] |
//! | Give a text a label, or find the names in it | [`Classifier`], [`Tagger`] |
//! | Choose the GPU, the precision, or your own ONNX model or plan | [`ModelOptions`] |
//! | Open a model for whichever task it was trained for | [`Model`] |
//! | Let the requests of many threads share batches | [`service`] |
//! | Read questions or texts from JSON Lines, SQuAD JSON or plain text | [`records`] |
//! | Score answers by the rules of SQuAD | [`eval`] |
//! | Measure latency and throughput | [`bench`](mod@bench) |
//! | Convert a checkpoint to ONNX | [`export_onnx`] |
//!
//! Every model is `Send` and `Sync`, and its methods take `&self`, so threads can share one.

// Text flows through `tokenizer`, then `encoder`, and then one of the `tasks`. A new task is a file
// in `tasks`, and a new model family is a table in `checkpoint/config.rs`.
pub mod bench;
mod checkpoint;
mod encoder;
mod error;
pub mod eval;
mod files;
mod options;
pub mod records;
pub mod service;
mod tasks;
mod tokenizer;

pub use checkpoint::export_onnx;
pub use encoder::Encoder;
pub use error::{Error, Problem, Result};
pub use options::{ModelOptions, OnDownload};
pub use tasks::{
    Model, Task,
    answer::{Answer, Answerer, Question},
    embed::{EmbedOptions, Embedder, Embedding, Input},
    labels::{
        Scores,
        classify::{Classification, Classifier, Label},
        rerank::{Ranked, Reranker},
        tag::{Aggregation, Entity, Tagged, Tagger},
    },
};
pub use trt::{Backend, LoadOptions, diagnosis::Plugins};
pub use trt_fetch::Progress;
