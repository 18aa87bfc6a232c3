//! An engine's inputs as trtexec makes them: from files of bare values, or else made up.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use super::{Array, ArrayError, Inputs, npy};
use crate::{Engine, Error, Result, TensorInfo, files, tensor::Shape};

/// Where an engine's inputs come from. A name may have one `*`, which stands for any text.
///
/// ```no_run
/// use trt::arrays::raw::RawInputs;
///
/// let engine = trt::Engine::load(&trt::Device::new(0)?, "model.plan")?;
/// let mut inputs = RawInputs::default();
/// inputs.files.insert("images".into(), "images.bin".into());
/// inputs.shapes.insert("images".into(), vec![1, 3, 640, 640]);
/// let arrays = inputs.arrays(&engine)?;
/// # Ok::<(), trt::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct RawInputs {
    /// Files that each hold exactly an input's bytes, as it lies in memory. A `.npy` file is
    /// recognised, and read as one. An input with no file is made up, as by [`Inputs::seed`].
    pub files: BTreeMap<String, PathBuf>,
    /// The shapes of dynamic inputs as the model has them, or the values of shape tensors.
    ///
    /// Without one, each dynamic extent is 1. If the profile does not allow that, the input has the
    /// shape that the plan is tuned for.
    pub shapes: BTreeMap<String, Vec<usize>>,
    /// The batch of an engine that has an implicit one.
    pub batch: Option<usize>,
    /// The optimisation profile that the shapes are in.
    pub profile: usize,
}

/// What is given for the tensor `name`: under that very name, or else under a pattern that fits it.
///
/// ```
/// let given = [("past*.key".into(), 1), ("past0.key".into(), 2)].into();
/// let found = ["past0.key", "past1.key", "ids"].map(|name| trt::arrays::raw::given_for(&given, name));
/// assert_eq!(found, [Some(&2), Some(&1), None]);
/// ```
pub fn given_for<'a, T>(given: &'a BTreeMap<String, T>, name: &str) -> Option<&'a T> {
    // Of several patterns, the longest says most.
    let fitting = given.iter().filter(|(pattern, _)| fits(pattern, name));
    given.get(name).or(fitting.max_by_key(|(pattern, _)| pattern.len()).map(|(_, value)| value))
}

/// Refuses a name or a pattern that fits none of these inputs.
pub fn check_names<T>(given: &BTreeMap<String, T>, inputs: &[TensorInfo]) -> Result<()> {
    let is_stray = |pattern: &&String| !inputs.iter().any(|input| fits(pattern, &input.name));
    given.keys().find(is_stray).map_or(Ok(()), |name| {
        let known = inputs.iter().map(|input| input.name.clone()).collect();
        Err(Error::NoSuchTensor { kind: "input", name: name.clone(), known })
    })
}

/// Whether `pattern` is `name`, or has a `*` that can stand for a part of it.
pub fn fits(pattern: &str, name: &str) -> bool {
    let around = |(start, end)| name.strip_prefix(start).is_some_and(|it: &str| it.ends_with(end));
    pattern == name || pattern.split_once('*').is_some_and(around)
}

impl RawInputs {
    /// Checks that every file can be read. That needs no engine, so it can come before a long build.
    pub fn check_files(&self) -> Result<()> {
        self.files.values().try_for_each(|path| is_npy(path).map(drop))
    }

    /// An array for each of the engine's inputs, in their order.
    pub fn arrays(&self, engine: &Engine) -> Result<Vec<Array>> {
        check_names(&self.shapes, engine.inputs())?;
        check_names(&self.files, engine.inputs())?;
        if self.batch.is_some_and(|batch| batch > 1) && !engine.has_implicit_batch() {
            return Err(Error::unsupported(
                "--batch (`RawInputs::batch`) for an engine with an explicit batch",
                "give the batch as a part of each input's shape, with --shapes",
            ));
        }
        let mut inputs = Inputs { seed: Some(0), profile: self.profile, ..Inputs::default() };
        let mut bare = Vec::new();
        for (index, tensor) in engine.inputs().iter().enumerate() {
            let name = tensor.name.clone();
            let path = given_for(&self.files, &name);
            if let Some(path) = path
                && is_npy(path)?
            {
                inputs.files.push((name.clone(), npy::Npy::read(path)?));
                inputs.shapes.extend(self.given_shape(engine, index).map(|shape| (name, shape)));
                continue;
            }
            bare.extend(path.map(|path| (index, path)));
            let given = self.given_shape(engine, index);
            inputs.shapes.insert(name, given.map_or_else(|| self.usual_shape(engine, index), Ok)?);
        }
        let mut arrays = inputs.arrays(engine)?;
        bare.into_iter().try_for_each(|(index, path)| fill(&mut arrays[index], path))?;
        Ok(arrays)
    }

    /// The shape of an input's memory, or a shape tensor's values, if `shapes` has them.
    fn given_shape(&self, engine: &Engine, index: usize) -> Option<Vec<usize>> {
        let (tensor, placement) = (&engine.inputs()[index], engine.placement(index));
        // A pattern is for the inputs that leave something open.
        let is_open = placement.is_shape || tensor.fixed_shape().is_none();
        let given = if is_open {
            given_for(&self.shapes, &tensor.name)
        } else {
            self.shapes.get(&tensor.name)
        }?;
        let extents: Option<Vec<_>> = given.iter().map(|&extent| extent.try_into().ok()).collect();
        let in_memory = extents.and_then(|extents| {
            let extents = placement.layout.in_memory(&extents);
            extents.into_iter().map(|extent| extent.try_into().ok()).collect()
        });
        // A shape that the format cannot have is passed on, to be refused with the input's range.
        Some(in_memory.unwrap_or_else(|| given.clone()))
    }

    /// The same for an input that `shapes` leaves out.
    fn usual_shape(&self, engine: &Engine, index: usize) -> Result<Vec<usize>> {
        let tensor = &engine.inputs()[index];
        let open = if engine.has_implicit_batch() { self.batch.unwrap_or(1) } else { 1 };
        let mut shape: Vec<_> = tensor.shape.iter().map(|extent| extent.unwrap_or(open)).collect();
        if engine.placement(index).is_shape {
            shape = vec![1; shape.iter().product()];
        } else if tensor.fixed_shape().is_some() || engine.has_implicit_batch() {
            return Ok(shape);
        } else {
            let range = engine.profile_range(self.profile, &tensor.name)?;
            if !range.contains(&shape) {
                shape.clone_from(&range.opt);
            }
        }
        tracing::warn!(
            "--shapes does not name input {:?}, so it is {}",
            tensor.name,
            Shape(&shape)
        );
        Ok(shape)
    }
}

fn is_npy(path: &Path) -> Result<bool> {
    Ok(files::read_start(path).map_err(Error::io("read", path))?.starts_with(npy::KIND.start))
}

/// Replaces an array's bytes by those of a file, which is read only if it has as many.
fn fill(array: &mut Array, path: &Path) -> Result<()> {
    let needed = array.bytes.len() as u64;
    let mut len = fs::metadata(path).map_err(Error::io("read", path))?.len();
    if len == needed {
        array.bytes = files::read_plain(path, needed).map_err(Error::io("read", path))?;
        len = array.bytes.len() as u64;
    }
    if len == needed {
        return Ok(());
    }
    Err(ArrayError::BadInput {
        problem: format!("{} has {len} bytes, but input {array} takes {needed}", path.display()),
        help:
            "write the values in that type and shape, as `array.astype(TYPE).tofile(FILE)` does, \
               or give the file's shape with --shapes"
                .into(),
    }
    .into())
}
