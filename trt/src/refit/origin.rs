//! Checks that a model differs from the one that a plan was built from only where a refit can follow.
//!
//! TensorRT does not check that. It takes the weights whose names it knows, and keeps its old graph
//! and whatever it folded into constants.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use trt_onnx::Weight;

use super::refused;
use crate::{Onnx, Result, builder::Rewrite, files, onnx};

/// What a refittable plan's record keeps of the model that TensorRT parsed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub rewrite: Rewrite,
    /// Whether the plan was built to take the same weights again, and no others.
    pub is_identical: bool,
    /// The hash of the graph, with its weights' names, types and shapes.
    structure: String,
    /// A short hash of each weight's values.
    weights: BTreeMap<String, String>,
    /// How many values each weight has. TensorRT 8 notices a wrong number only halfway through a refit.
    #[serde(default)]
    pub counts: BTreeMap<String, usize>,
}

impl Origin {
    /// `parsed` is the model after `rewrite`.
    pub(crate) fn of(parsed: &Onnx, rewrite: Rewrite, is_identical: bool) -> Result<Self> {
        let weights = parsed.graph().weights().map_err(onnx::error)?;
        let hashes = weights.iter().map(|weight| (weight.name.clone(), hash(weight))).collect();
        let counts =
            weights.iter().map(|it| (it.name.clone(), it.shape.iter().product())).collect();
        let structure = structure(parsed, &weights)?;
        Ok(Self { rewrite, is_identical, structure, weights: hashes, counts })
    }

    /// Refuses a rewritten model, with these `weights`, unless the refit would make the engine
    /// compute exactly that model. `can_replace` tells which weights the refit reaches.
    pub(super) fn check(
        &self,
        parsed: &Onnx,
        weights: &[Weight],
        can_replace: impl Fn(&str) -> bool,
    ) -> Result<()> {
        const BUILD: &str = "build a plan from this model";
        let name = parsed.name();
        if structure(parsed, weights)? != self.structure {
            return Err(refused(format!("{name} has another graph than the plan"), BUILD));
        }
        let mut changed = weights.iter().filter(|it| self.weights.get(&it.name) != Some(&hash(it)));
        match changed.find(|weight| self.is_identical || !can_replace(&weight.name)) {
            None => Ok(()),
            Some(weight) if self.is_identical => Err(refused(
                format!("{:?} in {name} is not what the stripped plan was built with", weight.name),
                "give the model that it was built from, or build it as refittable too",
            )),
            Some(weight) => Err(refused(
                format!(
                    "{:?} differs in {name}, and TensorRT has built it into the plan",
                    weight.name
                ),
                BUILD,
            )),
        }
    }
}

fn hash(weight: &Weight) -> String {
    files::sha256(&weight.bytes)[..16].into()
}

fn structure(model: &Onnx, weights: &[Weight]) -> Result<String> {
    let mut bytes = model.graph().structure().map_err(onnx::error)?;
    let described = weights.iter().map(|it| (&it.name, (onnx::data_type(it.data_type), &it.shape)));
    bytes.extend(serde_json::json!(BTreeMap::from_iter(described)).to_string().bytes());
    Ok(files::sha256(&bytes))
}
