//! Changes the shapes that a graph declares for its inputs and outputs.

use std::collections::HashMap;

use crate::{
    graph::Name,
    schema::{dimension, graph, tensor_shape, tensor_type, value, value_type},
    wire::{self, Writer},
};

/// A copy of an encoded graph, in which the shape of each input or output that `lengths` names starts
/// with those lengths. The shapes of inner tensors are dropped, since they would be stale.
pub(super) fn declare(graph: &[u8], lengths: &HashMap<Name, Vec<i64>>) -> Writer {
    let ends = |tag| {
        wire::all(graph, tag).map(|end| match lengths.get(wire::last(end, value::NAME)) {
            Some(lengths) => starting_with(end, lengths),
            None => Writer(end.into()),
        })
    };
    Writer::without(graph, &[graph::INPUT, graph::OUTPUT, graph::VALUE_INFO])
        .each(graph::INPUT, ends(graph::INPUT))
        .each(graph::OUTPUT, ends(graph::OUTPUT))
}

/// A copy of the declaration of an input or output, whose shape, if it has one, starts with `lengths`.
fn starting_with(end: &[u8], lengths: &[i64]) -> Writer {
    let kind = wire::last(end, value::TYPE);
    let tensor = wire::last(kind, value_type::TENSOR);
    let old = || wire::all(wire::last(tensor, tensor_type::SHAPE), tensor_shape::DIMENSION);
    if old().next().is_none() {
        return Writer(end.into());
    }
    let fixed = |length: &i64| Writer::default().number(dimension::EXTENT, length.cast_unsigned());
    let shape = Writer::default()
        .each(tensor_shape::DIMENSION, lengths.iter().map(fixed))
        .each(tensor_shape::DIMENSION, old().skip(lengths.len()));
    [(tensor, tensor_type::SHAPE), (kind, value_type::TENSOR), (end, value::TYPE)]
        .into_iter()
        .fold(shape, |inner, (outer, tag)| Writer::without(outer, &[tag]).bytes(tag, inner))
}
