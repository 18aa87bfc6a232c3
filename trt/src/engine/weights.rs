//! What can be done with a loaded engine's weights: replacing, streaming and saving them.

use std::sync::Arc;

use trt_sys::ffi::{self, Feature};

use super::{Engine, Inner};
use crate::{
    Device, Error, Plan, Result, WeightBudget, Weights, lock,
    refit::Refit,
    tensorrt::{self, call},
};

impl Engine {
    /// Replaces weights, which takes far less time than a build. The plan must have been built with
    /// [`Builder::refittable`](crate::Builder::refittable).
    ///
    /// The engine must have no clones and no contexts, so that nothing can run it meanwhile. Weights
    /// that are refused leave it as it was.
    ///
    /// ```no_run
    /// use trt::{Builder, Device, Onnx, Weights};
    ///
    /// let mut engine = Builder::new(&Device::new(0)?).refittable(true).load("monday.onnx")?;
    /// engine.refit(&Weights::from_onnx(Onnx::read("tuesday.onnx")?))?;
    /// engine.to_plan()?.save("tuesday.plan")?;
    /// # Ok::<(), trt::Error>(())
    /// ```
    pub fn refit(&mut self, weights: &Weights) -> Result<()> {
        self.refit_with(weights, false)
    }

    /// The names of the weights that [`Self::refit`] can replace, in order. They are those of the
    /// model's initializers. The list is empty if the engine is not refittable.
    pub fn refittable_weights(&self) -> Result<Vec<String>> {
        let natives = lock(&self.0.natives);
        let refit = Refit::start(self.device(), natives.engine.get())?;
        Ok(refit.into_iter().flat_map(|refit| refit.names).collect())
    }

    /// A plan with the weights that the engine has now.
    pub fn to_plan(&self) -> Result<Plan> {
        self.check_whole()?;
        let natives = lock(&self.0.natives);
        let bytes = || Ok(natives.engine.get().serialize()?.bytes().to_vec());
        Ok(self.0.plan.with_bytes(call(self.device(), "serialising the engine", bytes)?))
    }

    pub(super) fn refit_with(&mut self, weights: &Weights, is_stripped: bool) -> Result<()> {
        self.check_whole()?;
        let Some(Inner { natives, device, plan, is_torn, .. }) = Arc::get_mut(&mut self.0) else {
            return Err(Error::Refit {
                problem: "it has a context or a clone, which could be running".into(),
                help: "drop those first, or load the plan again with `LoadOptions::refit`".into(),
            });
        };
        let source =
            weights.model().map(|model| model.sha256().map(|it| (model, it))).transpose()?;
        let natives = lock(natives);
        let refit = Refit::prepare(device, natives.engine.get(), plan, weights, is_stripped)?;
        *is_torn = true;
        // SAFETY: work in flight keeps its context alive, and a context holds a clone of the engine.
        // `Arc::get_mut` has shown that there is no clone.
        unsafe { refit.apply() }?;
        *is_torn = false;
        source.into_iter().for_each(|(model, sha256)| plan.note_refit(model, sha256));
        Ok(())
    }

    /// Refuses an engine that a failed refit has left with old and new weights.
    pub(super) fn check_whole(&self) -> Result<()> {
        match self.0.is_torn {
            true => {
                Err(Error::unsupported("using an engine whose refit failed", "load its plan again"))
            }
            false => Ok(()),
        }
    }
}

/// Applies a budget. Returns whether any weights are then streamed.
///
/// # Safety
/// The engine has no context.
pub(super) unsafe fn limit(
    device: &Device,
    engine: &ffi::Engine,
    budget: WeightBudget,
) -> Result<bool> {
    const DOING: &str = "setting the budget for weights";
    if budget == WeightBudget::Off {
        return Ok(false);
    }
    tensorrt::require(Feature::WeightBudget, "a budget for weights", (10, 1))?;
    let all = call(device, DOING, || engine.streamable_size())?;
    if all <= 0 {
        let what = "a budget for a plan with no weights that can be streamed";
        return Err(Error::unsupported(
            what,
            "build it with --allowWeightStreaming (`Builder::weight_streaming`)",
        ));
    }
    let bytes = match budget {
        WeightBudget::Off => all,
        WeightBudget::Automatic => call(device, DOING, || engine.automatic_budget())?,
        WeightBudget::Bytes(bytes) => bytes.try_into().unwrap_or(all),
        WeightBudget::Percent(share @ 0.0..=100.0) => (all as f64 * share / 100.0) as i64,
        WeightBudget::Percent(share) => {
            return Err(Error::unsupported(format!("a budget of {share}%"), "give 0 to 100"));
        }
    };
    // SAFETY: the caller guarantees that the engine has no context.
    call(device, DOING, || unsafe { engine.set_budget(bytes.min(all)) })?;
    Ok(bytes < all)
}
