//! A context's cache of CUDA graphs, one for each recent set of shapes and addresses.
//!
//! A graph is valid only while the TensorRT context that it was captured from stays unchanged. So
//! each entry of the cache has a TensorRT context of its own. Only one entry runs at a time, which
//! lets them all share one scratch memory.
//!
//! An entry is found by its *key*: the shapes and addresses of a run's tensors, as a list of
//! numbers.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, RandomState},
};

use super::raw::RawContext;
use crate::{
    Error, Result,
    cuda::{Queue, Stream, capture::GraphExec},
};

/// How many keys are remembered, to tell one that comes back from one that came once.
const HISTORY: usize = 64;

/// The entries, with the most recently used first.
pub(super) struct GraphCache {
    entries: Vec<Entry>,
    /// The most entries that there may be.
    limit: usize,
    can_capture: bool,
    /// The hashes of recent keys that had no entry.
    history: VecDeque<u64>,
    hasher: RandomState,
}

/// A TensorRT context that is set up for one key, and the graph that was captured from it.
pub(super) struct Entry {
    // Dropped first, since it refers to the context.
    replay: Replay,
    pub raw: RawContext,
    /// The shapes and addresses that `raw` is set up for.
    key: Option<Vec<u64>>,
}

/// How the entry's next run is launched.
enum Replay {
    /// It is launched directly, because TensorRT needs one ordinary run before a capture.
    Cold,
    /// It is captured and then replayed. The number is how many more captures may be tried.
    Warm(u8),
    /// It is replayed from this graph.
    Graph(GraphExec),
    /// It is always launched directly, because it cannot be captured.
    Plain,
}

impl GraphCache {
    pub(super) fn new(first: RawContext, graphs: usize) -> Self {
        Self {
            limit: if first.is_exclusive() { 1 } else { graphs.max(1) },
            entries: vec![Entry { replay: Replay::Cold, raw: first, key: None }],
            can_capture: graphs > 0,
            history: VecDeque::with_capacity(HISTORY),
            hasher: RandomState::new(),
        }
    }

    /// The entry that was chosen last.
    pub(super) fn current(&self) -> &Entry {
        &self.entries[0]
    }

    pub(super) fn current_mut(&mut self) -> &mut Entry {
        &mut self.entries[0]
    }

    /// Makes the entry for `key` the current one. If there is none, `set_up` prepares one.
    pub(super) fn choose(
        &mut self,
        key: &[u64],
        stream: &mut Stream,
        set_up: impl FnOnce(&mut RawContext) -> Result<()>,
    ) -> Result<()> {
        if let Some(index) = self.entries.iter().position(|entry| entry.key.as_deref() == Some(key))
        {
            self.entries[..=index].rotate_right(1);
            return Ok(());
        }
        let index = self.vacate(key, stream)?;
        self.entries[..=index].rotate_right(1);
        let entry = &mut self.entries[0];
        if entry.is_replaying() {
            entry.raw.scratch().settle()?;
        }
        (entry.replay, entry.key) = (Replay::Cold, None);
        set_up(&mut entry.raw)?;
        entry.key = Some(key.into());
        if !self.can_capture || !entry.raw.can_be_replayed() {
            entry.replay = Replay::Plain;
        }
        Ok(())
    }

    /// Finds or adds an entry for a key that has none, and returns its index.
    ///
    /// A key that has been seen only once does not evict a graph if that can be avoided, so a
    /// stream of one-off shapes cannot push out the usual ones.
    fn vacate(&mut self, key: &[u64], stream: &mut Stream) -> Result<usize> {
        let hash = self.hasher.hash_one(key);
        let is_back = self.history.contains(&hash);
        if !is_back {
            self.history.truncate(HISTORY - 1);
            self.history.push_front(hash);
        }
        let useless = |entry: &Entry| entry.key.is_none() || matches!(entry.replay, Replay::Plain);
        let spare = self
            .entries
            .iter()
            .rposition(|entry| useless(entry) || !(is_back || entry.is_replaying()));
        if spare.is_none() && self.entries.len() < self.limit {
            match self.current().raw.sibling(stream) {
                Ok(raw) => self.entries.push(Entry { replay: Replay::Cold, raw, key: None }),
                Err(fault @ Error::Fault(_)) => return Err(fault),
                Err(error) => {
                    tracing::info!(
                        "keeping no more than {} CUDA graphs: {error}",
                        self.entries.len()
                    );
                    self.limit = self.entries.len();
                }
            }
        }
        Ok(spare.unwrap_or(self.entries.len() - 1))
    }

    /// Drops every graph, because memory that is not in the keys is about to move.
    pub(super) fn forget_graphs(&mut self) {
        for entry in self.entries.iter_mut().filter(|entry| !matches!(entry.replay, Replay::Plain))
        {
            entry.replay = Replay::Cold;
        }
    }

    /// Gives up the graphs, and keeps only the current TensorRT context.
    pub(super) fn into_raw(mut self) -> Result<RawContext> {
        self.current().raw.scratch().settle()?;
        let Entry { replay, raw, .. } = self.entries.swap_remove(0);
        drop(replay);
        Ok(raw)
    }
}

impl Drop for GraphCache {
    fn drop(&mut self) {
        // A caller's stream may still be running an entry. If the wait fails, it has poisoned the
        // device, and nothing is freed.
        let _ = self.entries.first().map(|entry| entry.raw.scratch().settle());
    }
}

impl Entry {
    pub(super) fn is_replaying(&self) -> bool {
        matches!(self.replay, Replay::Graph(_))
    }

    /// Whether its next run is to be captured.
    pub(super) fn is_warm(&self) -> bool {
        matches!(self.replay, Replay::Warm(_))
    }

    /// Captures a graph on `queue`, if the entry is ready for that. Nothing runs.
    ///
    /// # Safety
    /// The addresses are as [`Self::launch`] requires.
    pub(super) unsafe fn capture(&mut self, addresses: &[u64], queue: &Queue) -> Result<()> {
        if let Replay::Warm(tries) = self.replay {
            // SAFETY: the caller guarantees that each address fits its tensor, and a capture runs
            // nothing.
            let graph =
                GraphExec::capture(queue, || unsafe { self.raw.enqueue(addresses, queue) })?;
            // Another thread's `cuCtxSynchronize` spoils a capture that could succeed next time.
            let failed = if tries > 1 { Replay::Warm(tries - 1) } else { Replay::Plain };
            self.replay = graph.map_or(failed, Replay::Graph);
        }
        Ok(())
    }

    /// Queues one run, as a graph if there is one or one can now be captured.
    ///
    /// # Safety
    /// The conditions of [`Self::launch`] hold.
    pub(super) unsafe fn enqueue(&mut self, addresses: &[u64], queue: &Queue) -> Result<()> {
        // SAFETY: the caller guarantees what both calls require of the addresses.
        unsafe { self.capture(addresses, queue).and_then(|()| self.launch(addresses, queue)) }
    }

    /// Queues one run, as a graph if there is one.
    ///
    /// # Safety
    /// The conditions of [`RawContext::enqueue`] hold. Each address is in the key, or has not
    /// changed since the last [`GraphCache::forget_graphs`].
    pub(super) unsafe fn launch(&mut self, addresses: &[u64], queue: &Queue) -> Result<()> {
        // SAFETY: the caller guarantees that each address fits its tensor until the work is done.
        // A graph recorded these very shapes and addresses.
        unsafe {
            match &self.replay {
                Replay::Graph(graph) => graph.launch(queue)?,
                _ => self.raw.enqueue(addresses, queue)?,
            }
        }
        if let Replay::Cold = self.replay {
            self.replay = Replay::Warm(3);
        }
        Ok(())
    }
}
