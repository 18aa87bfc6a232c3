//! A model that is ready to run, on a GPU or the CPU.

pub mod batch;
mod cpu;
pub mod gpu;
mod open;
mod signature;

use std::{sync::Mutex, thread};

use batch::{Batch, Buckets, Sequence};
pub use signature::Head;
use signature::Signature;
use trt::{
    OwnedInput,
    ndarray::{Array3, ArrayView2, s},
};

use crate::{
    failure::{Failure, Result},
    text::{embed::Pooling, tokenizer::Tokenizer},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Task {
    Answer,
    Embed,
}

impl Task {
    pub fn default_model(self) -> &'static str {
        match self {
            Self::Answer => "distilbert/distilbert-base-cased-distilled-squad",
            Self::Embed => "sentence-transformers/all-MiniLM-L6-v2",
        }
    }
}

pub struct Model {
    pub tokenizer: Tokenizer,
    pub pooling: Pooling,
    pub buckets: Buckets,
    /// The most tokens in a sequence.
    pub length: usize,
    signature: Signature,
    backend: Backend,
}

enum Backend {
    Gpu(gpu::Gpu),
    Cpu(Box<cpu::Cpu>),
}

impl Model {
    pub fn head(&self) -> Head {
        self.signature.head
    }

    pub fn gpu(&self) -> Option<&gpu::Gpu> {
        if let Backend::Gpu(gpu) = &self.backend { Some(gpu) } else { None }
    }

    /// What a GPU is given for a batch.
    pub fn inputs<K>(&self, batch: &Batch<K>) -> Vec<(&str, OwnedInput)> {
        self.signature.typed(self.signature.arrays(batch, self.tokenizer.padding))
    }

    /// Compiles kernels and captures graphs for every shape, so that no later run waits for that.
    pub fn warm_up(&self) -> Result<()> {
        let empty = |shape| Batch::<()> { members: Vec::new(), shape };
        match self.gpu() {
            Some(gpu) => {
                let mut shapes = self.buckets.all().into_iter();
                Ok(shapes.try_for_each(|shape| gpu.warm_up(&self.inputs(&empty(shape))))?)
            }
            None => self.run_batch(&empty(self.buckets.fit(1, 8))).map(drop),
        }
    }

    /// The outputs as rows x tokens x values.
    pub fn run_batch<K>(&self, batch: &Batch<K>) -> Result<Array3<f32>> {
        let names = &self.signature.outputs;
        let outputs = match &self.backend {
            Backend::Gpu(gpu) => gpu.run(&self.inputs(batch), names)?,
            Backend::Cpu(cpu) => {
                cpu.run(&self.signature.arrays(batch, self.tokenizer.padding), names)?
            }
        };
        self.signature.join(outputs, batch.shape)
    }

    /// Runs sequences in batches, and has `read` turn each one's tokens x values into a result.
    /// One with NaN is a failure of its own. The results come in any order.
    ///
    /// A few threads take turns to draw a batch from `sequences`, so a lazy iterator tokenises while
    /// the GPU works. `expected` is roughly how many it gives.
    pub fn run<K, T: Send>(
        &self,
        sequences: impl Iterator<Item = (K, Sequence)> + Send,
        expected: usize,
        read: impl Fn(K, Result<ArrayView2<f32>>) -> T + Sync,
    ) -> Result<Vec<T>>
    where
        K: Send,
    {
        let batches = Mutex::new(self.buckets.group(sequences));
        let next = || batches.lock().ok()?.next();
        let work = || -> Result<Vec<T>> {
            let mut results = Vec::new();
            while let Some(batch) = next() {
                let outputs = self.run_batch(&batch)?;
                for (row, (key, sequence)) in outputs.outer_iter().zip(batch.members) {
                    let row = row.slice(s![..sequence.ids.len().min(row.nrows()), ..]);
                    let help = "use --fp32; a plan must be built again with more in fp32";
                    let row = match row.fold(false, |found, value| found | !value.is_finite()) {
                        true => Err(Failure::new("the model gave NaN or infinity", help)),
                        false => Ok(row),
                    };
                    results.push(read(key, row));
                }
            }
            Ok(results)
        };
        // rten uses every core by itself.
        let helpers =
            if self.gpu().is_some() { 3.min(expected / (self.buckets.most.0 + 1)) } else { 0 };
        thread::scope(|threads| {
            let helpers: Vec<_> = (0..helpers).map(|_| threads.spawn(work)).collect();
            let mut results = work()?;
            for helper in helpers {
                results.extend(helper.join().expect("a helper has panicked")?);
            }
            Ok(results)
        })
    }
}
