//! The part of a model that every task shares: it turns batches of tokens into tensors.

pub mod batch;
mod gpu;
mod open;
mod signature;

use std::{
    fmt, iter,
    sync::{Mutex, PoisonError},
    thread,
};

use batch::{Batch, Buckets, Member, Sequence};
use crossbeam_channel::Receiver;
pub use gpu::Gpu;
pub use open::Setup;
pub use signature::Head;
use signature::{Padding, Signature};
use trt::{
    OwnedInput, Session,
    ndarray::{ArcArray2, Array2, Array3, ArrayD, ArrayView2, s},
};

use crate::{Error, Problem, Result, tokenizer::Tokenizer};

/// How many threads run batches on a GPU. Two hold its two contexts while two read their results.
pub const INFERENCE_WORKERS: usize = 4;
/// How many batches may wait for those threads. It is enough to keep the GPU busy while the next
/// texts are tokenised.
const WAITING_BATCHES: usize = 32;

/// A tokenizer and a neural network that are ready to run, on a GPU or the CPU.
///
/// Each task's model has one. It tells where the model runs, and how much it takes at once.
///
/// ```no_run
/// let answerer = trt_bert::Answerer::open("distilbert/distilbert-base-cased-distilled-squad")?;
/// let encoder = answerer.encoder();
/// encoder.warm_up()?;
/// println!("{} tokens, on {:?}", encoder.max_length(), encoder.engine().map(|it| it.device()));
/// # Ok::<(), trt_bert::Error>(())
/// ```
pub struct Encoder {
    pub(crate) tokenizer: Tokenizer,
    pub(crate) buckets: Buckets,
    max_length: usize,
    max_batch: usize,
    signature: Signature,
    padding: Padding,
    runner: Runner,
}

enum Runner {
    Gpu(Gpu),
    /// The lock is held only to share the session, so runs on several threads overlap.
    Cpu(Mutex<Session>),
}

impl Encoder {
    /// The most tokens in a sequence, the special ones included.
    pub fn max_length(&self) -> usize {
        self.max_length
    }

    /// How many sequences make a batch. Where they are [packed](crate::ModelOptions::batch), a
    /// batch holds more that are short, and fewer that are long.
    pub fn max_batch(&self) -> usize {
        self.max_batch
    }

    /// The most tokens in a batch, its padding included.
    pub fn max_batch_tokens(&self) -> usize {
        self.buckets.most.0 * self.buckets.most.1
    }

    /// The TensorRT engine, or `None` if the model runs on the CPU.
    pub fn engine(&self) -> Option<&trt::Engine> {
        self.gpu().map(|gpu| &gpu.engine)
    }

    /// Compiles the kernels and captures a CUDA graph for every shape of batch.
    ///
    /// This is optional. A service calls it before it takes requests, so that none waits for that.
    pub fn warm_up(&self) -> Result<()> {
        let empty = |shape| Batch::<()> { members: Vec::new(), shape };
        match self.gpu() {
            Some(gpu) => {
                let mut shapes = self.buckets.all().into_iter();
                Ok(shapes.try_for_each(|shape| gpu.warm_up(shape, &self.inputs(&empty(shape))))?)
            }
            None => self.run_batch(&empty(self.buckets.fit(1, 8))).map(drop),
        }
    }

    pub(crate) fn head(&self) -> Head {
        self.signature.head
    }

    pub(crate) fn gpu(&self) -> Option<&Gpu> {
        if let Runner::Gpu(gpu) = &self.runner { Some(gpu) } else { None }
    }

    /// A batch's named input tensors, in the types that the engine takes.
    pub(crate) fn inputs<K>(&self, batch: &Batch<K>) -> Vec<(&str, OwnedInput)> {
        self.signature.typed(self.signature.arrays(batch, self.padding))
    }

    /// Runs one batch, and returns its output with the shape rows x tokens x values.
    pub(crate) fn run_batch<K>(&self, batch: &Batch<K>) -> Result<Array3<f32>> {
        let names = &self.signature.outputs;
        let outputs = match &self.runner {
            Runner::Gpu(gpu) => gpu.run(batch.shape, &self.inputs(batch), names)?,
            Runner::Cpu(session) => {
                let session = session.lock().unwrap_or_else(PoisonError::into_inner).share();
                run_on_cpu(session, &self.signature.arrays(batch, self.padding), names)?
            }
        };
        self.signature.join(outputs, batch.shape)
    }

    /// Runs sequences in batches, and returns what `read` makes of each one, in any order.
    ///
    /// `read` gets the sequence's key and its output of tokens x values, or an error if that output
    /// is not finite. This thread draws from `sequences` while the inference workers run the
    /// batches, so a lazy iterator tokenises while the GPU works. `expected` is roughly how many
    /// sequences there are, which tells whether the workers are worth starting.
    pub(crate) fn run<K: Send, T: Send>(
        &self,
        sequences: impl Iterator<Item = (K, Sequence)>,
        expected: usize,
        read: impl Fn(K, Result<ArrayView2<f32>>) -> T + Sync,
    ) -> Result<Vec<T>> {
        let mut batches = self.buckets.group(sequences);
        let read = |key, output: Result<ArcArray2<f32>>| {
            read(key, output.as_ref().map(|it| it.view()).map_err(Error::clone))
        };
        // The CPU backend uses every core for a single batch.
        if self.gpu().is_none() || expected <= self.max_batch() {
            return self.run_batches(batches, &read);
        }
        let (sender, receiver) = crossbeam_channel::bounded(WAITING_BATCHES);
        thread::scope(|threads| {
            let start = |waiting: Receiver<_>| threads.spawn(|| self.run_batches(waiting, &read));
            let workers: Vec<_> = iter::repeat_n(receiver, INFERENCE_WORKERS).map(start).collect();
            // Sending fails only when every worker has failed, and joining them tells why.
            let _ = batches.try_for_each(move |batch| sender.send(batch));
            let mut results = Vec::new();
            for worker in workers {
                results.extend(worker.join().expect("an inference worker has panicked")?);
            }
            Ok(results)
        })
    }

    /// Runs batches one after another on this thread.
    pub(crate) fn run_batches<K, T>(
        &self,
        batches: impl IntoIterator<Item = Batch<K>>,
        read: &impl Fn(K, Result<ArcArray2<f32>>) -> T,
    ) -> Result<Vec<T>> {
        let mut results = Vec::new();
        for batch in batches {
            let outputs = self.run_batch(&batch)?.into_shared();
            self.gpu().inspect(|gpu| gpu.recycle(&outputs));
            let shares_rows = batch.members.iter().any(|member| member.start > 0);
            for Member { key, sequence, row, start } in batch.members {
                // A pooled output has one token's values, however long the sequence is.
                let end = outputs.dim().1.min(start + sequence.ids.len());
                match self.check_finite(outputs.clone().slice_move(s![row, start..end, ..])) {
                    // A NaN passes through the mask, so this one may be a neighbour's.
                    Err(_) if shares_rows => {
                        let alone = Vec::from_iter(self.buckets.group(iter::once((key, sequence))));
                        results.extend(self.run_batches(alone, read)?);
                    }
                    output => results.push(read(key, output)),
                }
            }
        }
        Ok(results)
    }

    fn check_finite(&self, output: ArcArray2<f32>) -> Result<ArcArray2<f32>> {
        // Unlike `all`, a fold with no early exit can be vectorised.
        if !output.fold(false, |found, value| found | !value.is_finite()) {
            return Ok(output);
        }
        let help = match self.runner {
            Runner::Gpu(_) => {
                "use `ModelOptions::fp32`; a plan must be built again with more in fp32"
            }
            Runner::Cpu(_) => "get the model again, since its weights may be damaged",
        };
        Err(Error::NotFinite(Problem::new("the model gave NaN or infinity", help)))
    }
}

/// Runs one batch on the CPU, and returns the outputs in `names`.
fn run_on_cpu(
    mut session: Session,
    inputs: &[(&str, Array2<i32>)],
    names: &[String],
) -> Result<Vec<ArrayD<f32>>> {
    use trt::DataType::{Bool, I8, I32, I64, U8};
    // A session would convert integers to floats, but they cannot be logits or vectors.
    let mut wanted = session.outputs().iter().filter(|output| names.contains(&output.name));
    if wanted.any(|output| matches!(output.data_type, Bool | I8 | U8 | I32 | I64)) {
        return Err(Error::on_cpu("an output does not hold floats"));
    }
    let outputs = session.run(inputs.iter().map(|(name, array)| (name, array)))?;
    names.iter().map(|name| Ok(outputs.get(name)?.into_owned())).collect()
}

impl fmt::Debug for Encoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Encoder").field("max_length", &self.max_length).finish_non_exhaustive()
    }
}
