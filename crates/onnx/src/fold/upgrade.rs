//! Brings a model from opsets 7 to 12 up to opset 13, the first with a scale for each channel.
//!
//! Between those, most operators only gained types and attributes. Those here are the rest.

use super::{draft::Draft, known::Known};
use crate::{
    Error, Model, Result, edit,
    graph::{self, Node},
    schema::{self, attribute, model, node, opset, value},
    tensor,
    types::{F32, Types},
    wire::{self, Writer},
};

impl Model {
    /// A copy in opset 13 in which every tensor keeps its name, or `None` if it is that new already.
    pub(crate) fn in_opset_13(&self) -> Result<Option<Model>> {
        let Some(old @ ..13) = self.opset else { return Ok(None) };
        let refuse = |obstacle: String| {
            let what = format!("bringing {} from opset {old} to 13{obstacle}", self.name());
            Error::unsupported(what, "export it with opset 13 or later, which INT8 needs")
        };
        if old < 7 {
            return Err(refuse(String::new()));
        }
        let graph = self.sorted()?;
        let types = Types::infer(&graph);
        let mut known = Known::new(&graph, &self.inputs, old);
        let mut draft = Draft::new(&graph);
        for node in &graph.nodes {
            known.learn(node);
            let mut nested = graph::with_nested(node.raw).into_iter().skip(1).map(Node::of);
            let is_stuck = nested.any(|inner| has_changed(&inner, old))
                || has_changed(node, old) && upgrade(node, &known, &types, &mut draft).is_none();
            if is_stuck {
                return Err(refuse(format!(", with {},", node.describe())));
            } else if !has_changed(node, old) {
                draft.copy(node, &node.inputs);
            }
        }
        let edited = draft.finish(&graph).unwrap_or_else(|| Writer(graph.raw.into()));
        // In newer files, a weight that is listed as an input is no longer a constant.
        let inputs = wire::all(&edited.0, schema::graph::INPUT);
        let inputs = inputs.filter(|it| !graph.constants.contains_key(wire::last(it, value::NAME)));
        let edited =
            Writer::without(&edited.0, &[schema::graph::INPUT]).each(schema::graph::INPUT, inputs);

        let is_standard = |set| matches!(wire::last(set, opset::DOMAIN), b"" | b"ai.onnx");
        let bytes =
            wire::fields(&self.bytes).fold(Writer::default(), |all, field| match field.tag {
                model::IR_VERSION => {
                    all.number(field.tag, wire::number(field.raw, field.tag).max(7))
                }
                model::GRAPH => all.bytes(field.tag, &edited),
                model::OPSET if is_standard(field.payload) => {
                    all.bytes(field.tag, Writer::default().number(opset::VERSION, 13))
                }
                _ => all.raw(field.raw),
            });
        Self::new(bytes.0, self.path.clone()).map(Some)
    }
}

/// Whether a node of opset `old` would be invalid in opset 13, or mean something else.
fn has_changed(node: &Node, old: i64) -> bool {
    match node.operator {
        "BatchNormalization" => node.attribute("spatial").is_some(),
        "Hardmax" | "LogSoftmax" | "Softmax" => node.integer("axis") != Some(u64::MAX),
        "Resize" => {
            old < 11 || node.text("coordinate_transformation_mode") == Some(b"tf_half_pixel_for_nn")
        }
        "Scan" => old < 9,
        "Scatter" | "Upsample" => true,
        operator => moved(operator).iter().any(|name| node.attribute(name).is_some()),
    }
}

/// The attributes of an operator that have become its second and later inputs.
fn moved(operator: &str) -> &'static [&'static str] {
    match operator {
        "Clip" => &["min", "max"],
        "Dropout" => &["ratio"],
        "Pad" => &["pads", "value"],
        "ReduceSum" | "Squeeze" | "Unsqueeze" => &["axes"],
        "Slice" => &["starts", "ends", "axes"],
        "Split" => &["split"],
        "TopK" => &["k"],
        _ => &[],
    }
}

/// Adds the nodes that do in opset 13 what `node` does. `None` if that is not known.
fn upgrade(node: &Node, known: &Known, types: &Types, draft: &mut Draft) -> Option<()> {
    let x = node.input(0);
    let floats = |name, tag| {
        Some(Vec::from_iter(wire::all(node.attribute(name)?, tag).flat_map(tensor::floats)))
    };
    let without = |names: &[&str]| {
        let stays = |it: &&[u8]| {
            !names.iter().any(|name| wire::last(it, attribute::NAME) == name.as_bytes())
        };
        edit::operator(node.operator)
            .each(node::ATTRIBUTE, wire::all(node.raw, node::ATTRIBUTE).filter(stays))
    };
    match node.operator {
        "BatchNormalization" if node.integer("spatial") == Some(1) => {
            draft.replace(node, without(&["spatial"]), &node.inputs);
        }
        // These took all the axes from `axis` on as one.
        "Hardmax" | "LogSoftmax" | "Softmax" => {
            let axis = node.integer("axis").unwrap_or(1);
            let along_last =
                without(&["axis"]).bytes(node::ATTRIBUTE, edit::integer("axis", u64::MAX));
            if known.shape(x).is_some_and(|shape| (shape.len() as u64).checked_sub(1) == Some(axis))
            {
                draft.replace(node, along_last, &[x]);
                return Some(());
            }
            let flatten =
                edit::operator("Flatten").bytes(node::ATTRIBUTE, edit::integer("axis", axis));
            let rows = draft.add(flatten, &[x], x);
            let rows = draft.add(along_last, &[&rows], x);
            let shape = draft.add(edit::operator("Shape"), &[x], x);
            draft.replace(node, edit::operator("Reshape"), &[&rows, &shape]);
        }
        "Resize" | "Upsample" if known.opset < 11 => {
            let scales = match floats("scales", attribute::FLOATS) {
                Some(scales) => draft.constant(tensor::encode(F32, &[scales.len()], scales)?, x),
                None => node.input(1).into(),
            };
            let settings = [
                edit::text("mode", node.text("mode").unwrap_or(b"nearest")),
                edit::text("coordinate_transformation_mode", b"asymmetric"),
                edit::text("nearest_mode", b"floor"),
            ];
            draft.replace(
                node,
                edit::operator("Resize").each(node::ATTRIBUTE, settings),
                &[x, b"", &scales],
            );
        }
        "Scatter" => {
            let body =
                edit::operator("ScatterElements").each(node::ATTRIBUTE, node.attribute("axis"));
            draft.replace(node, body, &node.inputs);
        }
        operator => {
            let names = Some(moved(operator)).filter(|names| !names.is_empty())?;
            let mut inputs = vec![x.to_vec()];
            for &name in names {
                inputs.push(match name {
                    _ if node.attribute(name).is_none() => Vec::new(),
                    "k" => draft.integers(vec![node.integer(name)?.cast_signed()], x)?,
                    "max" | "min" | "ratio" | "value" => {
                        let data_type = if types.may_be_fp32(x) { F32 } else { types.of(x) };
                        let number = floats(name, attribute::FLOAT)?.pop().unwrap_or(0.0);
                        draft.constant(tensor::encode(data_type, &[], [number])?, x)
                    }
                    _ => draft.integers(node.integers(name)?, x)?,
                });
            }
            while inputs.pop_if(|name| name.is_empty()).is_some() {}
            draft.replace(node, without(names), &Vec::from_iter(inputs.iter().map(Vec::as_slice)));
        }
    }
    Some(())
}
