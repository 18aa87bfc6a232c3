//! New weights for an engine.

use std::{collections::BTreeMap, fmt, sync::Arc};

use crate::{Input, Onnx, Result, tensor::HostTensor};

/// Weights for [`Engine::refit`](crate::Engine::refit) or
/// [`LoadOptions::refit`](crate::LoadOptions::refit). Clones share their values.
///
/// ```
/// use trt::{Weights, ndarray::Array2};
///
/// let weights = Weights::new().with("head.weight", &Array2::<f32>::zeros((10, 512)))?;
/// # Ok::<(), trt::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Weights {
    pub(super) model: Option<Arc<Onnx>>,
    pub(super) named: BTreeMap<String, Arc<HostTensor>>,
}

impl Weights {
    /// No weights yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// All the weights of a model, which has the graph that the plan was built from. It needs
    /// TensorRT 8.5, and before TensorRT 10 a plan that has its record.
    pub fn from_onnx(model: Onnx) -> Self {
        Self { model: Some(Arc::new(model)), named: BTreeMap::new() }
    }

    /// Adds a copy of a host array, as the weights with this name. It must have the type and the
    /// number of elements that the engine has for them.
    pub fn with<'a>(mut self, name: &str, values: impl Into<Input<'a>>) -> Result<Self> {
        self.named.insert(name.into(), Arc::new(HostTensor::copy_of(name, &values.into())?));
        Ok(self)
    }

    pub(crate) fn model(&self) -> Option<&Onnx> {
        self.model.as_deref()
    }
}

impl fmt::Debug for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let model = self.model.as_ref().map(|model| model.name());
        f.debug_struct("Weights").field("model", &model).field("named", &self.named.keys()).finish()
    }
}
