//! A checkpoint's tensors, in one safetensors file or in several.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use serde::Deserialize;
use trt::{
    FileKind,
    half::{bf16, f16},
};

use crate::{
    Error, Result,
    files::{Source, limits},
};

/// The file that has all of a checkpoint's tensors.
pub const WHOLE: &str = "model.safetensors";
/// The file that tells which shard has each tensor, if there is no [`WHOLE`].
pub const INDEX: &str = "model.safetensors.index.json";

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

/// The paths of the files that have the tensors, downloaded if need be. `None` if it has none.
pub fn find(source: &Source) -> Result<Option<Vec<PathBuf>>> {
    if let Some(whole) = source.get(WHOLE)? {
        return Ok(Some(vec![whole]));
    }
    let Some(index) = source.json::<Index>(INDEX)? else {
        return source.get_for_sure(WHOLE).map(|whole| whole.map(|whole| vec![whole]));
    };
    let mut paths = Vec::new();
    let mut bytes = 0;
    for shard in BTreeSet::from_iter(index.weight_map.into_values()) {
        let refuse = |why| {
            let cause = format!("the {INDEX} of {source} names {shard}, which {why}");
            Error::invalid_model(cause, "get the whole checkpoint again")
        };
        if shard.contains('/') || !shard.ends_with(".safetensors") {
            return Err(refuse("is not a safetensors file beside it"));
        }
        let path = source.get_for_sure(&shard)?.ok_or_else(|| refuse("is missing"))?;
        bytes += path.metadata().map_err(Error::reading(&path))?.len();
        limits::WEIGHTS.check(format_args!("the sum of the shards of {source}"), bytes)?;
        paths.push(path);
    }
    Ok(Some(paths))
}

/// A checkpoint's tensors, whose names may start with `prefix`.
pub struct Weights<'a> {
    files: Vec<SafeTensors<'a>>,
    prefix: &'static str,
}

impl<'a> Weights<'a> {
    /// Parses the `contents` of the files at `paths`.
    pub fn parse(paths: &[PathBuf], contents: &'a [Vec<u8>], prefix: &'static str) -> Result<Self> {
        let files = paths.iter().zip(contents).map(|(path, bytes)| {
            SafeTensors::deserialize(bytes).map_err(|error| unreadable(path, &error))
        });
        Ok(Self { files: files.collect::<Result<_>>()?, prefix })
    }

    /// Whether it has a tensor of exactly this name.
    pub fn has(&self, name: &str) -> bool {
        self.tensor(name).is_some()
    }

    fn tensor(&self, name: &str) -> Option<TensorView<'_>> {
        self.files.iter().find_map(|file| file.tensor(name).ok())
    }

    /// A tensor's values as `f32`. It fails if the tensor is missing or has another shape.
    pub fn get(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let refuse = |why: &dyn std::fmt::Display| {
            let help = "check that config.json and model.safetensors belong together";
            Err(Error::invalid_model(format_args!("tensor {name} {why}"), help))
        };
        // The first checkpoints kept TensorFlow's names.
        let old = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta");
        let spellings = [name, &old].map(|name| [format!("{}{name}", self.prefix), name.into()]);
        let Some(tensor) = spellings.iter().flatten().find_map(|name| self.tensor(name)) else {
            return refuse(&"is missing");
        };
        if tensor.shape() != shape {
            return refuse(&format_args!("has shape {:?}, not {shape:?}", tensor.shape()));
        }
        let halves = tensor.data().as_chunks().0.iter();
        let words = tensor.data().as_chunks().0.iter();
        Ok(match tensor.dtype() {
            Dtype::F32 => words.map(|bytes| f32::from_le_bytes(*bytes)).collect(),
            Dtype::F16 => halves.map(|bytes| f16::from_le_bytes(*bytes).into()).collect(),
            Dtype::BF16 => halves.map(|bytes| bf16::from_le_bytes(*bytes).into()).collect(),
            other => return refuse(&format_args!("holds {other}, not F32, F16 or BF16")),
        })
    }
}

fn unreadable(file: &Path, error: &dyn std::error::Error) -> Error {
    let path = file.display();
    match FileKind::of_file(file) {
        Ok(FileKind::GitLfsPointer) => {
            Error::invalid_model(format_args!("{path} is a Git LFS pointer"), "run `git lfs pull`")
        }
        _ => Error::invalid_model(
            format_args!("{path} is cut short or damaged: {error}"),
            // In the Hub's cache the path is a link, and the file behind it must go.
            format_args!(
                "delete {}, and download or save it again",
                file.canonicalize().unwrap_or_default().display()
            ),
        ),
    }
}
