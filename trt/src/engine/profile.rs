//! A context's optimisation profile.

use super::Engine;
use crate::{Error, Result, ShapeRange, lock};

/// The profile that one context uses. On TensorRT 8 a dynamic engine's contexts cannot share one.
pub(crate) struct Profile {
    engine: Engine,
    index: usize,
}

impl Profile {
    /// The profile that is `wanted`, or else the first that is free.
    pub(crate) fn take(engine: &Engine, wanted: Option<usize>) -> Result<Self> {
        engine.0.signature.check_runnable()?;
        let mut index = wanted.unwrap_or(0);
        engine.check_profile(index)?;
        if let Some(taken) = &engine.0.profiles_taken {
            let mut taken = lock(taken);
            let is_free =
                |index: &usize| !taken[*index] && wanted.is_none_or(|wanted| wanted == *index);
            index = (0..taken.len()).find(is_free).ok_or_else(|| {
                let what = "a second context on one optimisation profile of a dynamic engine";
                Error::needs(what, (10, 0), "drop a context, or build a profile for each")
            })?;
            taken[index] = true;
        }
        Ok(Self { engine: engine.clone(), index })
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.engine
    }

    pub(crate) fn index(&self) -> usize {
        self.index
    }

    /// Whether no other context may have it.
    pub(crate) fn is_exclusive(&self) -> bool {
        self.engine.0.profiles_taken.is_some()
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
