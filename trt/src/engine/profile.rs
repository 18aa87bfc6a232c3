//! A context's optimisation profile.

use super::Engine;
use crate::{Error, Result, ShapeRange, lock};

/// The profile that one context uses. On TensorRT 8 a dynamic engine's contexts cannot share one.
pub(crate) struct Profile {
    engine: Engine,
    index: usize,
}

impl Profile {
    /// The first profile that is free.
    pub(super) fn take(engine: &Engine) -> Result<Self> {
        let mut index = 0;
        if let Some(taken) = &engine.0.profiles_taken {
            let mut taken = lock(taken);
            index = taken.iter().position(|taken| !taken).ok_or_else(|| {
                Error::unsupported(
                    format!("more contexts than this dynamic engine has profiles ({})", taken.len()),
                    "drop a context, or load the plan once per context; TensorRT 10 lifts this limit",
                )
            })?;
            taken[index] = true;
        }
        Ok(Self { engine: engine.clone(), index })
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Its index, if the context has to select it.
    pub(crate) fn exclusive(&self) -> Option<usize> {
        self.engine.0.profiles_taken.as_ref().map(|_| self.index)
    }

    /// The shapes of each input.
    pub(crate) fn ranges(&self) -> &[ShapeRange] {
        &self.engine.0.signature.ranges[self.index]
    }
}

impl Drop for Profile {
    fn drop(&mut self) {
        if let Some(taken) = &self.engine.0.profiles_taken {
            lock(taken)[self.index] = false;
        }
    }
}
