//! The queue in which the sequences of many callers become batches.

use std::{
    collections::VecDeque,
    num::NonZero,
    panic::{self, AssertUnwindSafe},
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
    time::Instant,
};

use crossbeam_channel::{Receiver, Sender};
use trt::ndarray::{ArcArray2, ArrayView2};

use super::{Call, Event};
use crate::{
    Encoder, Error, Model, Result,
    encoder::{
        INFERENCE_WORKERS,
        batch::{Batch, Sequence},
    },
};

/// Up to this many batches' worth of tokens are arranged at once. More would leave fewer gaps. All
/// of them run before any that came later, so no sequence can be passed over for ever.
const BATCHES_IN_A_ROUND: usize = 4;

type Observer = dyn Fn(Event) + Send + Sync;
/// The index and the output of each of a caller's sequences in a batch, or that batch's failure.
type Outcome = Result<Vec<(usize, Result<ArcArray2<f32>>)>>;

/// Which sequence of which caller this is.
struct Key {
    index: usize,
    caller: Arc<Caller>,
}

struct Caller {
    call: Call,
    outcomes: Sender<Outcome>,
}

/// The callers' end of the queue. Dropping it ends the inference workers.
pub(crate) struct Queue {
    /// Each message is all of one caller's sequences. It is `None` only while this is dropped.
    submit: Option<Sender<Vec<(Key, Sequence)>>>,
    /// Holds a message for each caller that is tokenising, and has room for one for each core.
    tokenising: (Sender<()>, Receiver<()>),
    observe: Arc<Observer>,
    workers: Vec<JoinHandle<()>>,
}

/// The workers' end of the queue.
struct Backlog {
    submitted: Receiver<Vec<(Key, Sequence)>>,
    waiting: VecDeque<(Key, Sequence)>,
    batches: VecDeque<Batch<Key>>,
}

impl Queue {
    pub fn start(model: &Arc<Model>, observe: Arc<Observer>) -> Self {
        let (submit, submitted) = crossbeam_channel::unbounded();
        let backlog = Backlog { submitted, waiting: VecDeque::new(), batches: VecDeque::new() };
        let backlog = Arc::new(Mutex::new(backlog));
        let start_worker = |_| {
            let (model, backlog, observe) = (model.clone(), backlog.clone(), observe.clone());
            thread::spawn(move || {
                let next = || backlog.lock().ok()?.next_batch(model.encoder());
                while let Some(batch) = next() {
                    // A panic drops the batch's keys, which fails its callers and no others.
                    let run = AssertUnwindSafe(|| run_batch(model.encoder(), batch, &*observe));
                    let _ = panic::catch_unwind(run);
                }
            })
        };
        // The CPU backend uses every core for a single batch.
        let workers = if model.encoder().gpu().is_some() { INFERENCE_WORKERS } else { 1 };
        let workers = (0..workers).map(start_worker).collect();
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        Self {
            submit: Some(submit),
            tokenising: crossbeam_channel::bounded(cores),
            observe,
            workers,
        }
    }

    /// Collects what a tokenizer makes, once a core is free for it. Tokenising takes a hundred times
    /// the memory of its text, so only a few callers may do it at once.
    pub fn tokenise<T>(
        &self,
        call: &Call,
        mut items: impl Iterator<Item = Result<T>>,
    ) -> Result<Vec<T>> {
        struct Turn<'a>(&'a Receiver<()>);
        impl Drop for Turn<'_> {
            fn drop(&mut self) {
                let _ = self.0.recv();
            }
        }
        let _ = self.tokenising.0.send(());
        let _turn = Turn(&self.tokenising.1);
        let started = Instant::now();
        let mut all = Vec::new();
        while !call.is_cancelled() {
            let Some(item) = items.next() else {
                (self.observe)(Event::Tokenised(started.elapsed()));
                return Ok(all);
            };
            all.push(item?);
        }
        Err(abandoned())
    }

    /// Runs sequences in the shared batches, and returns what `read` makes of each one, in any
    /// order. Both tokenising and `read` run on the caller's thread, so they spread over the cores.
    pub fn run<K, T>(
        &self,
        call: &Call,
        sequences: impl Iterator<Item = Result<(K, Sequence)>>,
        read: impl Fn(K, Result<ArrayView2<f32>>) -> T,
    ) -> Result<Vec<T>> {
        let (outcomes, received) = crossbeam_channel::unbounded();
        let caller = Arc::new(Caller { call: call.clone(), outcomes });
        let numbered = self.tokenise(call, sequences)?.into_iter().enumerate();
        let (mut own_keys, sequences): (Vec<_>, Vec<_>) = numbered
            .map(move |(index, (key, it))| (Some(key), (Key { index, caller: caller.clone() }, it)))
            .unzip();
        let count = sequences.len();
        let _ = self.submit.as_ref().map(|submit| submit.send(sequences));
        let mut results = Vec::with_capacity(count);
        while results.len() < count {
            for (index, output) in received.recv().map_err(|_| abandoned())?? {
                let key = own_keys[index].take().expect("a sequence has one output");
                results.push(read(key, output.as_ref().map(|it| it.view()).map_err(Error::clone)));
            }
        }
        Ok(results)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.submit = None;
        self.workers.drain(..).for_each(|worker| drop(worker.join()));
    }
}

impl Backlog {
    /// Waits for a sequence, and batches it with those that are already behind it. So a busy service
    /// batches well, and a lone caller never waits for others. It is `None` once the queue has closed.
    fn next_batch(&mut self, encoder: &Encoder) -> Option<Batch<Key>> {
        while self.batches.is_empty() {
            if self.waiting.is_empty() {
                self.waiting.extend(self.submitted.recv().ok()?);
            }
            self.waiting.extend(self.submitted.try_iter().flatten());
            let mut room = BATCHES_IN_A_ROUND * encoder.max_batch_tokens();
            let fitting = self.waiting.iter().take_while(|(_, sequence)| {
                room.checked_sub(sequence.ids.len()).map(|left| room = left).is_some()
            });
            let count = fitting.count();
            let round =
                self.waiting.drain(..count).filter(|(key, _)| !key.caller.call.is_cancelled());
            self.batches.extend(encoder.buckets.group(round));
        }
        self.batches.pop_front()
    }
}

/// Runs a batch, unless nobody waits for it any more, and gives each caller its outcomes.
fn run_batch(encoder: &Encoder, batch: Batch<Key>, observe: &Observer) {
    let callers = Vec::from_iter(batch.members.iter().map(|member| member.key.caller.clone()));
    if callers.iter().all(|caller| caller.call.is_cancelled()) {
        return;
    }
    let tokens = batch.members.iter().map(|member| member.sequence.ids.len()).sum();
    let padded = batch.shape.0 * batch.shape.1;
    let started = Instant::now();
    match encoder.run_batches([batch], &|key, output| (key, output)) {
        Ok(mut outputs) => {
            observe(Event::Ran {
                sequences: callers.len(),
                tokens,
                padded,
                time: started.elapsed(),
            });
            // Each caller is woken only once.
            outputs.sort_by_key(|(key, _)| Arc::as_ptr(&key.caller));
            for own in outputs.chunk_by(|a, b| Arc::ptr_eq(&a.0.caller, &b.0.caller)) {
                let outcome = own.iter().map(|(key, output)| (key.index, output.clone())).collect();
                let _ = own[0].0.caller.outcomes.send(Ok(outcome));
            }
        }
        Err(error) => {
            observe(Event::Failed(&error));
            callers.iter().for_each(|caller| drop(caller.outcomes.send(Err(error.clone()))));
        }
    }
}

fn abandoned() -> Error {
    Error::Abandoned(crate::Problem::new(
        "the request was dropped before it had run",
        "send it again",
    ))
}
