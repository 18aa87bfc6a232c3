//! Runs one batch, and gives each request its rows of the outputs.

use std::{
    panic::{self, AssertUnwindSafe},
    sync::Arc,
    time::Instant,
};

use ndarray::IxDyn;

use super::{
    options::OnFault,
    queue::Request,
    rules::{Rules, no_batch_axis},
};
use crate::{
    ContextOptions, DataType, Error, Finished, Input, Result, Session, SessionOutputs, TensorInfo,
    cuda::PinnedBuffer,
    half::{bf16, f16},
    task::finished::{Batch, Values},
    tensor::{HostTensor, Shape},
};

/// A row of an output is lent rather than copied from this size on.
const LEAST_LENT: usize = 256 << 10;
/// How many batches of one output a worker may have on loan. Callers that keep their results for
/// longer get copies, so that the pinned memory is bounded.
const MOST_LOANS: usize = 3;

pub(super) struct Worker {
    session: Session,
    rules: Arc<Rules>,
    outputs: Arc<[TensorInfo]>,
    /// For each output, pinned memory that is on loan to callers or has come back.
    loans: Vec<Vec<Arc<PinnedBuffer<u8>>>>,
}

impl Worker {
    /// `count` workers, or by default one for the CPU, and two for a GPU if TensorRT allows it.
    pub(super) fn team(
        session: &Session,
        rules: &Arc<Rules>,
        count: Option<usize>,
    ) -> Result<Vec<Self>> {
        if let Some(count) = count {
            return (0..count).map(|_| Self::new(session.share(), rules)).collect();
        }
        let first = Self::new(session.share(), rules)?;
        match session.engine().map(|_| Self::new(session.share(), rules)) {
            Some(Ok(second)) => Ok(vec![first, second]),
            None | Some(Err(Error::Unsupported { .. } | Error::OutOfMemory { .. })) => {
                Ok(vec![first])
            }
            Some(Err(error)) => Err(error),
        }
    }

    fn new(mut session: Session, rules: &Arc<Rules>) -> Result<Self> {
        let options = ContextOptions::new().profile(0).graphs(16);
        let context = session.engine().map(|engine| engine.context_with(&options)).transpose()?;
        if let Some((place, mut context)) = session.context().zip(context) {
            context.set_sleeping(true)?;
            *place = Some(context.into());
        }
        let outputs: Arc<[_]> = session.outputs().into();
        let loans = outputs.iter().map(|_| Vec::new()).collect();
        Ok(Self { session, rules: rules.clone(), outputs, loans })
    }

    pub(super) fn warm_up(&mut self, inputs: &[Input], rows: usize) -> Result<()> {
        // The largest comes first, because memory that grows drops the graphs.
        let mut sizes =
            Vec::from_iter((rows..=self.rules.most).rev().map(|it| self.rules.size_for(it)));
        sizes.dedup();
        let (sizes, runs) = if self.session.engine().is_some() {
            (sizes, 3)
        } else {
            (vec![self.rules.size_for(rows)], 1)
        };
        for size in sizes.into_iter().flat_map(|size| [size].repeat(runs)) {
            self.compute(&[(inputs.iter().map(Input::reborrow).collect(), rows)], size)?;
        }
        Ok(())
    }

    /// Answers every request. If the batch fails, each runs alone to find out whose fault that is.
    pub(super) fn run(&mut self, mut batch: Vec<Request>, on_fault: &OnFault) {
        let started = Instant::now();
        let rows = batch.iter().map(|request| request.rows).sum();
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            let parts = batch
                .iter()
                .map(|it| (it.inputs.iter().map(|(_, it)| it.as_input()).collect(), it.rows));
            let computed = self.compute(&Vec::from_iter(parts), self.rules.size_for(rows));
            if let Err(Error::Fault(cause)) = &computed {
                on_fault.0(Error::Fault(cause.clone()));
            }
            computed
        }));
        match outcome {
            Ok(Ok(all)) => {
                let took = started.elapsed();
                for (Request { inputs, promise, since, .. }, values) in batch.into_iter().zip(all) {
                    let batch = Some(Batch { rows, waited: started - since, took });
                    let finished = Finished { infos: self.outputs.clone(), values, inputs, batch };
                    promise.keep(Ok(Ok(finished)));
                }
            }
            _ if batch.len() > 1 => {
                batch.into_iter().for_each(|request| self.run(vec![request], on_fault))
            }
            Ok(Err(error)) => batch.remove(0).promise.keep(Ok(Err(error))),
            Err(payload) => batch.remove(0).promise.keep(Err(payload)),
        }
    }

    /// Runs `parts`, each some inputs and their number of rows, as a batch of `size`. Returns each
    /// part's outputs.
    fn compute(&mut self, parts: &[(Vec<Input>, usize)], size: usize) -> Result<Vec<Vec<Values>>> {
        let joins = self.rules.joins;
        let joined = self.rules.inputs.iter().enumerate().map(|(index, info)| {
            let pieces = parts.iter().map(|(inputs, _)| inputs[index].reborrow());
            let mut pieces = Vec::from_iter(pieces);
            (&info.name, if joins { Input::joined(pieces, size) } else { pieces.remove(0) })
        });
        let may_lend = self.session.engine().is_some();
        let outputs = self.session.run(joined)?;

        let mut all = Vec::from_iter(parts.iter().map(|_| Vec::new()));
        let mut to_lend = Vec::new();
        for (index, info) in self.outputs.iter().enumerate() {
            let converted = in_declared_type(&outputs, info)?;
            let held = outputs.held(&info.name)?.1;
            let bytes = converted.as_ref().map_or(held.bytes, HostTensor::bytes);
            if joins && held.shape.first() != Some(&size) {
                let what =
                    format!("{size} rows when output {:?} is {}", info.name, Shape(held.shape));
                return Err(no_batch_axis(what));
            }
            let row = bytes.len() / size;
            let pieces = parts.iter().scan(0, |start, &(_, rows)| {
                *start += rows;
                let shape =
                    if joins { [&[rows], &held.shape[1..]].concat() } else { held.shape.into() };
                Some((shape, (*start - rows) * row..*start * row))
            });
            let loans = &self.loans[index];
            let has_spare =
                loans.len() < MOST_LOANS || loans.iter().any(|it| Arc::strong_count(it) == 1);
            if may_lend && row >= LEAST_LENT && has_spare {
                to_lend.push((index, Vec::from_iter(pieces)));
                continue;
            }
            for ((shape, range), values) in pieces.zip(&mut all) {
                let piece = Input::bytes(info.data_type, &shape, &bytes[range])?;
                values.push(Values::Copied(HostTensor::copy_of(&info.name, &piece)?));
            }
        }
        if joins && self.session.has_data_shapes() {
            let what = "a model with an output whose shape depends on the data".into();
            return Err(Error::Unbatchable {
                what,
                help: "export it without NMS, or use a `Pool`",
            });
        }
        for (index, pieces) in to_lend {
            let batch = self.lend(index)?;
            for ((shape, range), values) in pieces.into_iter().zip(&mut all) {
                values.insert(index, Values::Lent(shape, batch.clone(), range));
            }
        }
        Ok(all)
    }

    /// Takes the pinned memory that holds an output, and gives the context some that has come back.
    fn lend(&mut self, output: usize) -> Result<Arc<PinnedBuffer<u8>>> {
        let context = self.session.context().and_then(Option::as_mut).expect("it has run on a GPU");
        let loans = &mut self.loans[output];
        let spare =
            loans.iter_mut().position(|loan| Arc::get_mut(loan).is_some()).unwrap_or(loans.len());
        if spare == loans.len() {
            loans.push(Arc::new(PinnedBuffer::zeros(context.engine().device(), 0)?));
        }
        context
            .swap_host_memory(output, Arc::get_mut(&mut loans[spare]).expect("no caller has it"));
        Ok(loans[spare].clone())
    }
}

/// A copy of an output that the CPU holds in another type than the model declares.
fn in_declared_type(outputs: &SessionOutputs, info: &TensorInfo) -> Result<Option<HostTensor>> {
    let name = &info.name;
    macro_rules! copy {
        ($rust:ty) => {
            HostTensor::copy_of(name, &(&outputs.get::<$rust, IxDyn>(name)?).into()).map(Some)
        };
    }
    match info.data_type {
        same if same == outputs.held(name)?.1.data_type => Ok(None),
        DataType::F16 => copy!(f16),
        DataType::Bf16 => copy!(bf16),
        DataType::Bool => copy!(bool),
        _ => copy!(i64),
    }
}
