//! Reads, builds and rewrites ONNX graphs, in pure Rust and with no runtime.
//!
//! - [`Network`] writes a model from layers and the weights in a [`Wts`], and checks their shapes.
//! - [`GraphBuilder`] writes one from ONNX's own nodes.
//! - [`Model`] reads one. It tells the model's inputs, outputs, metadata and [`Outline`], and finds
//!   the weights that the model keeps in other files.
//! - [`Model::to_fp16`], [`Model::quantized`], [`Model::with_batch`], [`Model::with_size`] and
//!   others each return a rewritten copy. A rewrite keeps every field and operator that it does
//!   not understand.
//!
//! ```
//! use trt_onnx::{DataType::F32, GraphBuilder, Model, shape};
//!
//! let bytes = GraphBuilder::new("scaled")
//!     .input("x", F32, shape![1, 3])
//!     .initializer("scale", &[3], &[0.5_f32, 1.0, 2.0])
//!     .nodes(&["scaled = Mul x scale", "y = Softmax scaled axis=1"])
//!     .output("y", F32, shape![1, 3])
//!     .to_bytes();
//!
//! let model = Model::from_bytes(bytes)?.with_batch(8)?.to_fp16(&[])?;
//! assert_eq!(model.inputs()[0].shape, [Some(8), Some(3)]);
//! # let folder = tempfile::tempdir()?;
//! std::fs::write(folder.path().join("scaled.onnx"), model.as_bytes())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod build;
mod data_type;
mod edit;
mod error;
mod external;
mod fold;
mod graph;
mod interface;
mod lookup;
mod lower;
mod model;
mod operators;
mod outline;
mod precision;
mod quantize;
mod schema;
#[cfg(test)]
mod sketch;
mod structure;
mod tensor;
mod types;
mod view;
mod weights;
mod wire;
mod wts;

pub use build::{
    Activation, Attribute, Conv, Dim, Elementwise, GraphBuilder, Interpolation, Network, Node,
    Operator, PerAxis, Pool, Reduction, Tensor,
};
pub use data_type::{DataType, Element};
pub use error::{Error, Result};
pub use fold::RawHead;
pub use lookup::table_rows;
pub use lower::{Origins, lower};
pub use model::{Model, ValueInfo};
pub use outline::Outline;
pub use view::NodeView;
pub use weights::Weight;
pub use wts::Wts;
