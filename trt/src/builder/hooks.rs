//! TensorRT's callbacks during a build, which report progress and ask for calibration batches.
//!
//! They run the user's closures. An error or a panic cannot cross TensorRT's C++ frames, so it is
//! stored, the build is told to stop, and [`Hooks::check`] passes it on afterwards.

use std::{
    any::Any,
    collections::HashMap,
    ops::ControlFlow,
    panic::{self, AssertUnwindSafe},
    sync::{Arc, Mutex},
};

use trt_sys::Callbacks;

use crate::{Device, DeviceTensor, Error, OwnedInput, Result, ShapeRange, TensorInfo, lock};

/// How far a build is; see [`Builder::progress`](crate::Builder::progress).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// TensorRT's name for what it is doing.
    pub phase: String,
    /// How many phases this one is inside.
    pub depth: usize,
    /// How many of its steps are done.
    pub step: usize,
    /// How many it has.
    pub steps: usize,
}

/// The user's closure that is told the progress, and may cancel the build.
pub(super) type Watcher = Arc<dyn Fn(&Progress) -> ControlFlow<()> + Send + Sync>;
/// The user's closure that gives the calibration batch with an index, or `None` after the last.
pub(super) type Batches = Arc<dyn Fn(usize) -> Result<Option<Batch>, Cause> + Send + Sync>;
type Batch = Vec<(String, OwnedInput)>;
type Cause = Box<dyn std::error::Error + Send + Sync>;

pub(super) fn no_batches() -> Error {
    Error::unsupported("calibrating on no batches", "give a few hundred typical inputs")
}

/// The callbacks of one build.
pub(super) struct Hooks {
    watcher: Option<Watcher>,
    batches: Option<(Device, Batches)>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The phases that have started and not finished, from the outermost in.
    phases: Vec<Progress>,
    /// What a batch must hold: each input, at the shape that the plan is tuned for.
    inputs: Vec<TensorInfo>,
    /// The current calibration batch on the GPU, by input.
    batch: HashMap<String, DeviceTensor>,
    batches_done: usize,
    /// The calibration cache that TensorRT wrote.
    scales: Option<Vec<u8>>,
    stop: Option<Stop>,
}

/// Why the build must not go on.
enum Stop {
    Error(Error),
    Panic(Box<dyn Any + Send>),
}

impl Hooks {
    pub(super) fn new(watcher: Option<Watcher>, batches: Option<(Device, Batches)>) -> Self {
        Self { watcher, batches, state: Mutex::default() }
    }

    /// Prepares for a build's calibration, which starts from the first batch.
    pub(super) fn expect_inputs(&self, inputs: Vec<TensorInfo>) {
        let mut state = lock(&self.state);
        state.inputs = inputs;
        state.batches_done = 0;
    }

    /// Returns the error that stopped the build, or resumes the panic that did.
    pub(super) fn check(&self) -> Result<()> {
        let stop = lock(&self.state).stop.take();
        match stop {
            None => Ok(()),
            Some(Stop::Error(error)) => Err(error),
            Some(Stop::Panic(payload)) => panic::resume_unwind(payload),
        }
    }

    /// The text of the calibration cache, if TensorRT calibrated on all of the batches.
    pub(super) fn take_scales(&self) -> Option<Vec<u8>> {
        lock(&self.state).scales.take()
    }

    /// Runs `work`, which calls the user's code, unless the build is already stopping. An error or
    /// a panic is stored in `state`. Returns what `work` returned, or else false.
    fn guard(state: &mut State, work: impl FnOnce(&mut State) -> Result<bool>) -> bool {
        if state.stop.is_none() {
            match panic::catch_unwind(AssertUnwindSafe(|| work(state))) {
                Ok(Ok(goes_on)) => return goes_on,
                Ok(Err(error)) => state.stop = Some(Stop::Error(error)),
                Err(payload) => state.stop = Some(Stop::Panic(payload)),
            }
        }
        false
    }

    /// Tells the watcher about the phase with this index. Returns whether the build is to go on.
    fn report(&self, state: &mut State, phase: usize) -> bool {
        Self::guard(state, |state| {
            match self.watcher.as_ref().map(|watcher| watcher(&state.phases[phase])) {
                Some(ControlFlow::Break(())) => Err(Error::Cancelled),
                _ => Ok(true),
            }
        })
    }

    /// Gets the next batch from the user, checks its types and shapes, and copies it to the GPU.
    /// Returns false if there are no more.
    fn upload_batch(&self, state: &mut State) -> Result<bool> {
        let Some((device, batches)) = &self.batches else { return Ok(false) };
        let failed = |cause| Error::Calibration { batch: state.batches_done, cause };
        let Some(batch) = batches(state.batches_done).map_err(failed)? else {
            return if state.batches_done == 0 { Err(no_batches()) } else { Ok(false) };
        };
        for expected in &state.inputs {
            let given = batch.iter().find(|(name, _)| *name == expected.name);
            let input = given.ok_or_else(|| Error::MissingInput(expected.clone()))?.1.as_input();
            expected.expect_type(input.data_type())?;
            let range = ShapeRange::fixed(&expected.fixed_shape().unwrap_or_default());
            if !range.contains(input.shape()) {
                return Err(Error::WrongShape {
                    tensor: expected.name.clone(),
                    expected: Box::new(range),
                    actual: input.shape().into(),
                });
            }
            state.batch.insert(expected.name.clone(), DeviceTensor::from_array(device, input)?);
        }
        state.batches_done += 1;
        Ok(true)
    }
}

// SAFETY: `batch_address` must give zero, or device memory of the input's type and shape that stays
// valid until the next batch. `upload_batch` checks both before it stores a tensor in
// `State::batch`, where the tensor stays until the next batch replaces it.
unsafe impl Callbacks for Hooks {
    fn phase_start(&self, name: &str, steps: i32) {
        let mut state = lock(&self.state);
        let depth = state.phases.len();
        state.phases.push(Progress {
            phase: name.into(),
            depth,
            step: 0,
            steps: steps.max(0) as usize,
        });
        self.report(&mut state, depth);
    }

    fn phase_step(&self, name: &str, step: i32) -> bool {
        let mut state = lock(&self.state);
        let Some(index) = state.phases.iter().rposition(|phase| phase.phase == name) else {
            return state.stop.is_none();
        };
        state.phases[index].step = (step.max(0) as usize + 1).min(state.phases[index].steps);
        self.report(&mut state, index)
    }

    fn phase_finish(&self, name: &str) {
        let mut state = lock(&self.state);
        if let Some(index) = state.phases.iter().rposition(|phase| phase.phase == name) {
            // TensorRT may skip a phase's last steps.
            let phase = &mut state.phases[index];
            if std::mem::replace(&mut phase.step, phase.steps) < phase.steps {
                self.report(&mut state, index);
            }
            state.phases.remove(index);
        }
    }

    fn next_batch(&self) -> bool {
        Self::guard(&mut lock(&self.state), |state| self.upload_batch(state))
    }

    fn calibrated(&self, table: &[u8]) {
        let mut state = lock(&self.state);
        // After an error TensorRT goes on with the batches that it has had.
        state.scales = state.stop.is_none().then(|| table.into());
    }

    fn batch_address(&self, name: &str) -> u64 {
        lock(&self.state).batch.get(name).map_or(0, |tensor| tensor.buffer().address())
    }
}
