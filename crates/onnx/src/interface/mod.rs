//! Changes what a model takes and gives: the types of its inputs and outputs, and which tensors
//! are its outputs.

#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use crate::{
    DataType, Error, Model, Result,
    build::declaration,
    edit::{self, Renames},
    fold::Draft,
    graph::{Graph, Name},
    schema::{graph, value},
    types::{F16, F32, Types},
    wire::{self, Writer},
};

impl Model {
    /// A copy in which the named inputs and outputs have other element types. They keep their names,
    /// and Cast nodes convert them. Where the model casts one to that very type, as it does after
    /// [`to_fp16`](Self::to_fp16), that Cast goes instead.
    ///
    /// A float may become another float, and `i32` and `i64` each other. A float input may also be
    /// given as `u8`, whose values from 0 to 255 are taken as they are. Anything else is an error.
    ///
    /// ```no_run
    /// use trt_onnx::{DataType, Model};
    ///
    /// let half = Model::read("model.onnx")?.to_fp16(&[])?;
    /// let half = half.with_io_types(&[("images".into(), DataType::F16)])?;
    /// # Ok::<(), trt_onnx::Error>(())
    /// ```
    pub fn with_io_types(&self, types: &[(String, DataType)]) -> Result<Model> {
        let graph = self.sorted()?;
        let changes = self.changes(types)?;
        let inferred = Types::infer(&graph);
        let mut draft = Draft::new(&graph);
        // Inside the graph, a changed tensor keeps its type under another name.
        let mut renames: Renames =
            changes.iter().map(|change| (change.name, draft.name(change.name, "_inner"))).collect();
        let ends: HashSet<_> =
            graph.values(graph::INPUT).chain(graph.values(graph::OUTPUT)).collect();
        let is_inner = |name: Name| !ends.contains(name) && !graph.constants.contains_key(name);

        // A tensor that a Cast joins to a changed one, and that has the new type, takes its name.
        let casts = || graph.nodes.iter().filter(|node| node.operator == "Cast");
        let mut dropped = HashSet::new();
        let mut last_casts = Vec::new();
        for &Change { name, old, new, is_input } in &changes {
            let suits = |other: Name| is_inner(other) && inferred.of(other) == new as u64;
            let inner = renames[name].clone();
            if is_input {
                draft.make(edit::cast(old as u64), &[name], &inner);
                let results = casts().filter(|it| it.input(0) == name).flat_map(|it| it.results());
                for result in results.filter(|result| suits(result)) {
                    renames.insert(result, name.into());
                    dropped.extend(graph.producer(result));
                }
                continue;
            }
            let source = casts().find(|it| it.outputs == [name]).map(|it| it.input(0));
            match source.filter(|source| suits(source) && !renames.contains_key(source)) {
                Some(source) => _ = renames.insert(source, name.into()),
                None => last_casts.push((new, inner, name)),
            }
        }
        // The inputs come first, so no output has claimed the result of a dropped Cast.
        for (_, node) in graph.nodes.iter().enumerate().filter(|(at, _)| !dropped.contains(at)) {
            draft.push(edit::rename(node.raw, &renames));
        }
        for (new, inner, name) in last_casts {
            draft.make(edit::cast(new as u64), &[&inner], name);
        }

        let edited = draft.finish(&graph).unwrap_or_else(|| Writer(graph.raw.into()));
        let new_types: HashMap<_, _> = changes.iter().map(|it| (it.name, it.new as u64)).collect();
        let declared = [graph::INPUT, graph::OUTPUT, graph::VALUE_INFO];
        let retyped = wire::fields(&edited.0).fold(Writer::default(), |all, field| {
            let name =
                declared.contains(&field.tag).then(|| wire::last(field.payload, value::NAME));
            match name.and_then(|name| new_types.get_key_value(name)) {
                Some((name, &new)) => {
                    all.bytes(field.tag, edit::redeclare(field.payload, name, new))
                }
                None => all.raw(field.raw),
            }
        });
        Self::new(edit::with_graph(&self.bytes, retyped), self.path.clone())
    }

    /// Checks the types that were asked for, and lists those that differ, with the inputs first.
    fn changes<'a>(&self, types: &'a [(String, DataType)]) -> Result<Vec<Change<'a>>> {
        let mut asked = HashMap::new();
        let mut changes = Vec::new();
        for (name, new) in types {
            let refuse = |why: &str, help| {
                Err(Error::unsupported(format!("the type {new:?} for {name:?}, {why},"), help))
            };
            let [input, output] =
                [self.inputs(), self.outputs()].map(|ends| ends.iter().find(|it| it.name == *name));
            let Some(old) = input.or(output).map(|end| end.data_type) else {
                let ends = self.inputs().iter().chain(self.outputs()).map(|end| &end.name);
                let why = format!("where the inputs and outputs are {}", edit::a_few(ends));
                return refuse(&why, "give the name of an input or an output");
            };
            match asked.insert(name, new) {
                Some(other) if other != new => {
                    return refuse(&format!("besides {other:?}"), "give each tensor one type");
                }
                None if old != *new => {}
                _ => continue,
            }
            if input.is_some() && output.is_some() {
                return refuse("which is both an input and an output", "leave its type as it is");
            }
            if let Some(help) = objection(old, *new, input.is_some()) {
                return refuse(&format!("which is {old:?}"), help);
            }
            changes.push(Change {
                name: name.as_bytes(),
                old,
                new: *new,
                is_input: input.is_some(),
            });
        }
        changes.sort_by_key(|change| !change.is_input);
        Ok(changes)
    }

    /// A copy whose outputs are exactly these tensors, in fp32 and in this order, without the nodes that
    /// they do not need. This shows what a model computes inside, as calibration needs.
    ///
    /// An input, a weight, an fp16 tensor or a repeated name is copied to an output with another name.
    /// Only the tensors that were outputs already have a declared shape, which runtimes accept and
    /// ONNX's checker does not.
    ///
    /// ```no_run
    /// let model = trt_onnx::Model::read("model.onnx")?;
    /// let probe = model.with_outputs(&model.quantizable_tensors()?)?;
    /// # Ok::<(), trt_onnx::Error>(())
    /// ```
    pub fn with_outputs(&self, names: &[String]) -> Result<Model> {
        if names.is_empty() {
            return Err(Error::unsupported("a model with no output".into(), "name a tensor"));
        }
        let graph = self.sorted()?;
        let types = Types::infer(&graph);
        let mut draft = Draft::new(&graph);
        // Copies, so that the draft counts as changed even if every node stays.
        graph.nodes.iter().for_each(|node| draft.push(Writer(node.raw.into())));
        let mut seen = HashSet::new();
        let mut outputs = Vec::new();
        for text in names {
            let name = text.as_bytes();
            let is_stored = graph.constants.contains_key(name);
            let is_given = is_stored || self.inputs.iter().any(|input| input.name == *text);
            let is_half = types.of(name) == F16;
            if !is_given && graph.producer(name).is_none() || !is_half && !types.may_be_fp32(name) {
                let what = format!(
                    "the output {text:?}, which is no fp32 or fp16 tensor of {},",
                    self.name()
                );
                return Err(Error::unsupported(what, "name a float tensor of the main graph"));
            }
            outputs.push(if is_given || is_half || !seen.insert(name) {
                let copy = draft.name(name, "_output");
                let body = if is_half { edit::cast(F32) } else { edit::operator("Identity") };
                draft.make(body, &[name], &copy);
                declare(&graph, &copy)
            } else {
                declare(&graph, name)
            });
        }
        let needed = outputs.iter().map(|output| wire::last(&output.0, value::NAME));
        let edited = draft.finish_at(&graph, needed).unwrap_or_else(|| Writer(graph.raw.into()));
        // A runtime would hold an output to what is noted of its shape, which may be stale.
        let edited = Writer::without(&edited.0, &[graph::OUTPUT, graph::VALUE_INFO]);
        let edited = edited.each(graph::OUTPUT, outputs);
        Self::new(edit::with_graph(&self.bytes, edited), self.path.clone())
    }
}

/// An input or an output whose type changes.
struct Change<'a> {
    name: Name<'a>,
    old: DataType,
    new: DataType,
    is_input: bool,
}

/// The remedy, if a Cast between the model's type `old` and the caller's `new` would not keep the
/// meaning of the values.
fn objection(old: DataType, new: DataType, is_input: bool) -> Option<&'static str> {
    use DataType::*;
    match (old, new) {
        (F32 | F16 | Bf16 | F64, F32 | F16 | Bf16) | (I32 | I64, I32 | I64) => None,
        (F32 | F16, U8) if is_input => None,
        (F32 | F16 | Bf16, I8 | F8 | I4 | F4) => {
            Some("a float needs a scale to fit so few bits; use fp32, fp16 or bf16")
        }
        _ => Some("give a float tensor a float type, and an integer one int32 or int64"),
    }
}

/// The declaration of an fp32 output: the graph's own if it has one, or else one without a shape.
fn declare(graph: &Graph, name: Name) -> Writer {
    let own = wire::all(graph.raw, graph::OUTPUT).find(|it| wire::last(it, value::NAME) == name);
    own.map_or_else(
        || declaration(&String::from_utf8_lossy(name), F32, None),
        |it| Writer(it.into()),
    )
}
