//! The declared shape of an input or an output.

use std::fmt;

use crate::{
    schema::{dimension, tensor_shape, tensor_type, value, value_type},
    wire::Writer,
};

/// One axis of an input or an output. [`shape!`](crate::shape) writes a list of them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Dim {
    /// An axis that always has this extent.
    Fixed(usize),
    /// An axis whose extent is chosen at run time. Axes with the same name have the same extent.
    Named(String),
}

impl Dim {
    /// Its extent, unless that is chosen at run time.
    pub fn fixed(&self) -> Option<usize> {
        match self {
            Self::Fixed(extent) => Some(*extent),
            Self::Named(_) => None,
        }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(extent) => extent.fmt(f),
            Self::Named(name) => name.fmt(f),
        }
    }
}

impl From<usize> for Dim {
    fn from(extent: usize) -> Self {
        Self::Fixed(extent)
    }
}

impl From<&str> for Dim {
    fn from(name: &str) -> Self {
        Self::Named(name.into())
    }
}

/// A shape as a `&[Dim]`, in which a number is a fixed axis and a string names a dynamic one.
///
/// ```
/// use trt_onnx::{Dim, shape};
///
/// assert_eq!(shape!["batch", 3], &[Dim::Named("batch".into()), Dim::Fixed(3)]);
/// ```
#[macro_export]
macro_rules! shape {
    ($($axis:expr),* $(,)?) => { &[$($crate::Dim::from($axis)),*] };
}

/// Encodes a `ValueInfoProto`. With no `shape`, even the number of axes is left open.
pub(crate) fn declaration(name: &str, data_type: u64, shape: Option<&[Dim]>) -> Writer {
    let axis = |axis: &Dim| match axis {
        Dim::Fixed(extent) => Writer::default().number(dimension::EXTENT, *extent as u64),
        Dim::Named(name) => Writer::default().bytes(dimension::SYMBOL, name),
    };
    let shape =
        shape.map(|it| Writer::default().each(tensor_shape::DIMENSION, it.iter().map(axis)));
    let tensor =
        Writer::default().number(tensor_type::ELEMENT, data_type).each(tensor_type::SHAPE, shape);
    let kind = Writer::default().bytes(value_type::TENSOR, tensor);
    Writer::default().bytes(value::NAME, name).bytes(value::TYPE, kind)
}
