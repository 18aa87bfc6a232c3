//! What a model is apart from the values of its weights.

use crate::{
    Model, Result,
    schema::{graph, model, node},
    wire::{self, Writer},
};

impl Model {
    /// Bytes that are equal for two models which differ only in their initializers, or in notes
    /// such as their metadata and their nodes' names. They are meant to be hashed.
    pub fn structure(&self) -> Result<Vec<u8>> {
        let sorted = self.sorted()?;
        let fields = |from, tags: &[u64]| {
            let kept = wire::fields(from).filter(|field| tags.contains(&field.tag));
            kept.fold(Writer::default(), |all, field| all.raw(field.raw))
        };
        let meaning = [node::INPUT, node::OUTPUT, node::OPERATOR, node::ATTRIBUTE, node::DOMAIN];
        let nodes = sorted.nodes.iter().map(|node| fields(node.raw, &meaning));
        let all = fields(&self.bytes, &[model::OPSET, model::FUNCTION]).each(graph::NODE, nodes);
        let ends = self.inputs().iter().chain(self.outputs());
        Ok(all.each(graph::INPUT, ends.map(|end| format!("{} {:?}", end.name, end.shape))).0)
    }

    /// The names of the tensors that nodes with these operators read.
    pub fn read_by(&self, operators: &[&str]) -> Result<Vec<String>> {
        let nodes =
            self.sorted()?.nodes.into_iter().filter(|node| operators.contains(&node.operator));
        let names = nodes.flat_map(|node| node.inputs);
        Ok(names.map(|name| String::from_utf8_lossy(name).into()).collect())
    }
}
