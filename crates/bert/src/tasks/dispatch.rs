//! Where a task's sequences run: in batches of their own, or in those of a service.

use trt::ndarray::ArrayView2;

use crate::{
    Encoder, Result,
    encoder::batch::Sequence,
    service::{Call, Queue, Truncation},
};

/// How one call of a task is run. By default it has the encoder to itself.
#[derive(Clone, Copy, Default)]
pub(crate) struct Dispatch<'a> {
    pub truncation: Truncation,
    pub service: Option<(&'a Queue, &'a Call)>,
}

impl Dispatch<'_> {
    /// Does what [`Encoder::run`] does, but stops at a sequence that could not be made.
    pub fn run<K: Send, T: Send>(
        self,
        encoder: &Encoder,
        sequences: impl Iterator<Item = Result<(K, Sequence)>>,
        expected: usize,
        read: impl Fn(K, Result<ArrayView2<f32>>) -> T + Sync,
    ) -> Result<Vec<T>> {
        if let Some((queue, call)) = self.service {
            return queue.run(call, sequences, read);
        }
        let mut failure = None;
        let sequences = sequences.map_while(|it| it.map_err(|error| failure = Some(error)).ok());
        let found = encoder.run(sequences.fuse(), expected, read)?;
        failure.map_or(Ok(found), Err)
    }
}
