//! Which requests a model can take, and the sizes of its batches.

use crate::{
    Error, Input, Result, Session, ShapeRange, TensorInfo,
    context::arguments::{in_order, one_of},
    session::check_type,
};

/// The most rows in a batch on the CPU, where nothing else sets a limit.
const MOST_ON_CPU: usize = 32;

pub(super) struct Rules {
    pub inputs: Vec<TensorInfo>,
    /// For each input, the shapes that a request may have.
    ranges: Vec<ShapeRange>,
    /// The fewest rows that the model takes, to which a smaller batch is padded.
    least: usize,
    /// The most rows of requests in one batch.
    pub most: usize,
    /// The most rows that the model takes.
    widest: usize,
    /// Whether each new shape costs memory, kernels and a CUDA graph, so that there should be few.
    is_on_gpu: bool,
    /// Whether requests are joined along their first axis. If not, each counts as one row.
    pub joins: bool,
}

/// Refuses `what`, because a tensor's first axis is not the batch.
pub(super) fn no_batch_axis(what: String) -> Error {
    Error::Unbatchable { what, help: "give every tensor a batch axis, or use a `Pool`" }
}

impl Rules {
    pub(super) fn of(session: &Session, limit: usize) -> Result<Self> {
        let (inputs, engine) = (session.inputs(), session.engine());
        let unbatched = |(index, tensor): &(usize, &TensorInfo)| {
            let is_packed = tensor.data_type.bytes(&[1]) == tensor.data_type.bytes(&[2]);
            let is_on_host = engine.is_some_and(|it| it.placement(*index).is_read_by_host());
            tensor.shape.is_empty() && *index < inputs.len() || is_packed || is_on_host
        };
        if let Some((_, tensor)) =
            inputs.iter().chain(session.outputs()).enumerate().find(unbatched)
        {
            let what = format!("a model with the tensor {tensor}");
            return Err(no_batch_axis(what));
        }
        let range = |info: &TensorInfo| match engine {
            Some(engine) => engine.input_range(&info.name).cloned(),
            None => {
                let or = |open| Vec::from_iter(info.shape.iter().map(|it| it.unwrap_or(open)));
                Ok(ShapeRange::new(&or(0), &or(1), &or(i32::MAX as usize)))
            }
        };
        let mut ranges = inputs.iter().map(range).collect::<Result<Vec<_>>>()?;
        let least = ranges.iter().map(|range| range.min[0]).max().unwrap_or(0).max(1);
        let widest = ranges.iter().map(|range| range.max[0]).min().unwrap_or(0);
        let is_open = engine.is_none() && limit == usize::MAX && widest > least;
        let most = widest.min(if is_open { MOST_ON_CPU } else { limit });
        if most == 0 || least > widest {
            let what = "a model whose inputs share no size of batch, or batches of no rows,".into();
            return Err(Error::Unbatchable { what, help: "put the batch first in every input" });
        }
        // Such an output, as an LSTM's state is, would now and then pass for one with a row each.
        let is_fixed = |output: &&TensorInfo| output.shape.first().is_some_and(Option::is_some);
        if let Some(output) = session.outputs().iter().find(is_fixed).filter(|_| least < widest) {
            let what = format!("a model with the output {output}");
            return Err(no_batch_axis(what));
        }
        for range in &mut ranges {
            (range.min[0], range.max[0]) = (1, most);
        }
        let is_on_gpu = engine.is_some();
        Ok(Self { inputs: inputs.into(), ranges, least, most, widest, is_on_gpu, joins: true })
    }

    /// The rules for requests that each run by themselves, whose shapes the session checks.
    pub(super) fn apart(session: &Session) -> Self {
        let (inputs, is_on_gpu) = (session.inputs().into(), session.engine().is_some());
        Self { inputs, ranges: Vec::new(), least: 1, most: 1, widest: 1, is_on_gpu, joins: false }
    }

    /// A request's inputs in the model's order, and its number of rows.
    pub(super) fn check<'a>(
        &self,
        named: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input<'a>>)>,
    ) -> Result<(Vec<Input<'a>>, usize)> {
        let given =
            in_order(&self.inputs, named, |index, input| check_type(&self.inputs[index], input))?;
        let given =
            given.into_iter().zip(&self.inputs).map(|(input, info)| one_of(info, input, None));
        let inputs = given.collect::<Result<Vec<_>>>()?;
        if !self.joins {
            return Ok((inputs, 1));
        }
        let rows = inputs[0].shape().first().copied().unwrap_or(0);
        if rows > self.most {
            return Err(Error::unsupported(
                format!("a request of {rows} rows, when a batch has at most {},", self.most),
                "split it, or allow larger batches in the engine and in `Batcher::new_with_max_batch`",
            ));
        }
        for ((input, info), range) in inputs.iter().zip(&self.inputs).zip(&self.ranges) {
            let wrong = |expected: ShapeRange| Error::WrongShape {
                tensor: info.name.clone(),
                expected: Box::new(expected),
                actual: input.shape().into(),
            };
            if !range.contains(input.shape()) {
                return Err(wrong(range.clone()));
            } else if input.shape()[0] != rows {
                return Err(wrong(ShapeRange::fixed(&[&[rows], &input.shape()[1..]].concat())));
            } else if input.placed().is_some() {
                let problem = format!("input {:?} of a batcher must be a host array", info.name);
                return Err(Error::BadMemory { problem });
            }
        }
        Ok((inputs, rows))
    }

    /// The size of the batch that runs this many rows. On a GPU it is a power of two or the largest.
    pub(super) fn size_for(&self, rows: usize) -> usize {
        let size = if self.is_on_gpu { rows.next_power_of_two().min(self.most) } else { rows };
        size.clamp(self.least, self.widest)
    }
}
