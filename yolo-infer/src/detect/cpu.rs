//! The CPU backend, which runs an ONNX model in a [`Session`].
//!
//! Many of a model's operators use only one core, so several runs side by side get more done than one
//! run of a larger batch. The runs share the weights, and divide the cores among them.

use std::{io, panic::resume_unwind, sync::Mutex, thread};

use trt::{
    DataType, Input, Session,
    ndarray::{Array4, CowArray, IxDyn},
};

use super::{Filter, extras::Kept, letterbox::Letterbox};
use crate::{
    Error, Frame, Result,
    model::{Model, ModelSpec, Trial},
};

/// A model that is ready to detect on the CPU.
#[derive(Clone)]
pub(crate) struct Cpu {
    pub spec: ModelSpec,
    /// The shape of each output, unless the shapes depend on the picture.
    shapes: Option<Vec<Vec<usize>>>,
    /// One for each run that may go on at the same time.
    instances: Vec<Instance>,
    /// How many threads each run gets when there are several. Each has a pool of its own, because in
    /// a shared pool a run that waits for a helper thread takes up another whole run meanwhile.
    threads_each: usize,
}

/// What one run of the model needs for itself.
struct Instance {
    /// The mutex only makes a [`Detector`](crate::Detector) `Sync`, which a session is not.
    session: Mutex<Session>,
    input: Array4<f32>,
}

impl Cpu {
    /// Tries the model to learn its layout. It will take up to `batch` frames at once, as far as the
    /// cores allow.
    pub(crate) fn new(session: Session, model: &Model, batch: usize) -> Result<Self> {
        let mut first =
            Instance { session: session.into(), input: Array4::zeros(model.tensor_shape()) };
        let image = model.trial_image();
        first.input_values()[..image.len()].copy_from_slice(&image);
        let outputs = first.run(None)?;
        let trial = Trial {
            shapes: outputs.iter().map(|output| output.shape().to_vec()).collect(),
            values: outputs.iter().map(|output| values_of(output).to_vec()).collect(),
        };
        drop(outputs);

        let cores = thread::available_parallelism().map_or(1, usize::from);
        let runs = (batch / model.batch).clamp(1, cores);
        Ok(Self {
            spec: model.recognise(&trial)?,
            shapes: (!model.has_shared_list()).then_some(trial.shapes),
            instances: vec![first; runs],
            threads_each: cores / runs,
        })
    }

    /// How many frames it takes at once.
    pub(crate) fn batch(&self) -> usize {
        self.instances.len() * self.frames_per_run()
    }

    fn frames_per_run(&self) -> usize {
        self.instances[0].input.dim().0
    }

    /// Calls `found` with the index and the boxes of each frame in turn. There must be no more frames
    /// than [`Self::batch`], and each letterbox must be fitted to its frame.
    pub(crate) fn detect(
        &mut self,
        frames: &[Frame],
        letterboxes: &[Letterbox],
        filter: &Filter,
        mut found: impl FnMut(usize, &ModelSpec, Kept) -> Result<()>,
    ) -> Result<()> {
        let per_run = self.frames_per_run();
        let threads = (frames.len() > per_run).then_some(self.threads_each);
        let Self { spec, shapes, instances, .. } = self;
        let run = |((frames, letterboxes), instance): ((&[Frame], &[Letterbox]), &mut Instance)| {
            let images = instance.input_values().chunks_exact_mut(spec.input_format.len());
            for ((frame, letterbox), image) in frames.iter().zip(letterboxes).zip(images) {
                letterbox.apply(frame, image)?;
            }
            let outputs = instance.run(threads)?;
            let actual = outputs.iter().map(|output| output.shape());
            if shapes.as_ref().is_some_and(|expected| actual.ne(expected)) {
                return Err(Error::Cpu {
                    reason: "its outputs' shapes depend on the picture".into(),
                });
            }
            let outputs = Vec::from_iter(outputs.iter().map(values_of));
            let select = |image| {
                let candidates = spec.decoder.select(&outputs, image, filter)?;
                let words = spec.decoder.extras().map(|it| it.words(&candidates, &outputs, image));
                Ok((candidates, words.unwrap_or_default()))
            };
            (0..frames.len()).map(select).collect()
        };
        let mut runs = frames.chunks(per_run).zip(letterboxes.chunks(per_run)).zip(instances);
        let all = thread::scope(|scope| {
            // The first run is this thread's, and each of the others gets a thread.
            let first = runs.next();
            let start = |work| thread::Builder::new().spawn_scoped(scope, move || run(work));
            let others: io::Result<Vec<_>> = runs.map(start).collect();
            let others =
                others.map_err(|why| Error::Cpu { reason: format!("no thread starts: {why}") })?;
            let others =
                others.into_iter().map(|it| it.join().unwrap_or_else(|p| resume_unwind(p)));
            first.into_iter().map(run).chain(others).collect::<Result<Vec<Vec<_>>>>()
        })?;
        let mut all = all.iter().flatten().enumerate();
        all.try_for_each(|(image, (candidates, words))| {
            found(image, spec, Kept { candidates, words })
        })
    }
}

impl Instance {
    fn input_values(&mut self) -> &mut [f32] {
        self.input.as_slice_mut().expect("it is row-major")
    }

    /// Runs the model on `self.input`, and gives each output as floats. With no number of `threads`
    /// it uses every core.
    fn run(&mut self, threads: Option<usize>) -> Result<Vec<CowArray<'_, f32, IxDyn>>> {
        let session = self.session.get_mut().expect("no panic can hold the lock");
        session.set_cpu_threads(threads);
        let info = session.inputs()[0].clone();
        let declared = session.outputs().to_vec();
        let bytes = (info.data_type == DataType::U8).then(|| self.input.mapv(|value| value as u8));
        let input = bytes.as_ref().map_or_else(|| Input::from(&self.input), Input::from);
        let outputs = session.run([(info.name, input)])?;
        declared.iter().map(|output| Ok(outputs.get(&output.name)?)).collect()
    }
}

/// A clone shares the model's weights.
impl Clone for Instance {
    fn clone(&self) -> Self {
        let session = self.session.lock().expect("no panic can hold the lock").share();
        Self { session: session.into(), input: self.input.clone() }
    }
}

fn values_of<'a>(output: &'a CowArray<f32, IxDyn>) -> &'a [f32] {
    output.as_slice().expect("a session's outputs are row-major")
}
