//! The CPU backend: an ONNX model on rten.
//!
//! Many of a model's operators use one core, so several runs side by side get more done than one
//! run of a larger batch. They share the weights, and divide the cores.

use std::{fmt::Display, io, panic::resume_unwind, sync::Arc, thread};

use rten::{NodeId, RunOptions, ThreadPool, Value, ValueView};
use trt::Onnx;

use super::{Filter, decode::Decoder, letterbox::Letterbox, nms::Candidate};
use crate::{Error, Frame, Result, model::Model};

#[derive(Clone)]
pub(crate) struct Cpu {
    network: Arc<Network>,
    decoder: Decoder,
    shapes: Vec<Vec<usize>>,
    /// One for each run that may go on at once.
    lanes: Vec<Lane>,
}

#[derive(Clone)]
struct Lane {
    input: Vec<f32>,
    /// Its share of the cores. In one pool, a run that waits for a helper takes up another whole run.
    threads: Option<Arc<ThreadPool>>,
}

struct Network {
    model: rten::Model,
    input: NodeId,
    shape: [usize; 4],
    outputs: Vec<NodeId>,
}

impl Cpu {
    /// It takes up to `batch` frames at once, as the cores allow. Also returns the classes' names.
    pub(crate) fn new(onnx: &Onnx, model: &Model, batch: usize) -> Result<(Self, Vec<String>)> {
        let network = Arc::new(Network::load(onnx, model)?);
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let runs = (batch / model.shape[0]).clamp(1, cores);
        let lanes = Vec::from_iter((0..runs).map(|_| Lane {
            input: vec![0.0; model.shape.iter().product()],
            threads: (runs > 1).then(|| Arc::new(ThreadPool::with_num_threads(cores / runs))),
        }));
        let blank = || network.run(&lanes[0].input, None);
        let shapes = model.declared_shapes().map_or_else(|| blank().map(|run| run.0), Ok)?;
        let (mut decoder, names) = model.recognise(&shapes)?;
        if let Some(head) = decoder.raw_head() {
            decoder.settle_sigmoid(&blank()?.1[head]);
        }
        Ok((Self { network, decoder, shapes, lanes }, names))
    }

    pub(crate) fn decoder(&self) -> &Decoder {
        &self.decoder
    }

    /// How many frames it takes at once.
    pub(crate) fn batch(&self) -> usize {
        self.lanes.len() * self.network.shape[0]
    }

    /// Gives `found` the boxes of each frame in turn. There are no more frames than a batch.
    pub(crate) fn detect(
        &mut self,
        frames: &[Frame],
        letterboxes: &[Letterbox],
        filter: &Filter,
        mut found: impl FnMut(usize, &[Candidate]) -> Result<()>,
    ) -> Result<()> {
        let Self { network, decoder, shapes, lanes } = self;
        let [each, image @ ..] = network.shape;
        let has_company = frames.len() > each;
        let run = |((frames, letterboxes), lane): ((&[Frame], &[Letterbox]), &mut Lane)| {
            let images = lane.input.chunks_exact_mut(image.iter().product());
            for ((frame, letterbox), image) in frames.iter().zip(letterboxes).zip(images) {
                letterbox.apply(frame, image)?;
            }
            let (actual, outputs) =
                network.run(&lane.input, lane.threads.clone().filter(|_| has_company))?;
            if actual != *shapes {
                return Err(failure("its output does not have the shape that it declares"));
            }
            Ok(Vec::from_iter((0..frames.len()).map(|i| decoder.select(&outputs, i, filter))))
        };
        let mut runs = frames.chunks(each).zip(letterboxes.chunks(each)).zip(lanes);
        let all = thread::scope(|scope| {
            let first = runs.next();
            let start = |work| thread::Builder::new().spawn_scoped(scope, move || run(work));
            let others: io::Result<Vec<_>> = runs.map(start).collect();
            let others = others.map_err(|why| failure(format_args!("no thread starts: {why}")))?;
            let others =
                others.into_iter().map(|it| it.join().unwrap_or_else(|p| resume_unwind(p)));
            first.into_iter().map(run).chain(others).collect::<Result<Vec<_>>>()
        })?;
        all.iter().flatten().enumerate().try_for_each(|(i, kept)| found(i, kept))
    }
}

type Outputs = (Vec<Vec<usize>>, Vec<Vec<f32>>);

impl Network {
    fn load(onnx: &Onnx, model: &Model) -> Result<Self> {
        // From its path, rten finds weights that are in other files. It goes by the extension.
        let loaded = match onnx.path().filter(|path| path.extension().is_some_and(|e| e == "onnx"))
        {
            Some(path) => rten::Model::load_file(path),
            None => rten::Model::load(onnx.as_bytes().into()),
        };
        let loaded = loaded.map_err(failure)?;
        let id = |name| loaded.node_id(name).map_err(failure);
        let input = id(&model.input().name)?;
        let outputs =
            onnx.outputs().iter().map(|output| id(&output.name)).collect::<Result<_>>()?;
        Ok(Self { model: loaded, input, shape: model.shape, outputs })
    }

    /// The shape and the values of each output. With no `threads` it uses every core.
    fn run(&self, values: &[f32], threads: Option<Arc<ThreadPool>>) -> Result<Outputs> {
        let input = ValueView::from_shape(self.shape, values).map_err(failure)?;
        let options = RunOptions::default().with_thread_pool(threads);
        let outputs =
            self.model.run(vec![(self.input, input.into())], &self.outputs, Some(options));
        let read = |output: Value| {
            let shape = rten_tensor::Layout::shape(&output).to_vec();
            match output {
                Value::FloatTensor(floats) => Ok((shape, floats.into_data())),
                Value::Int32Tensor(integers) => {
                    Ok((shape, integers.into_data().into_iter().map(|n| n as f32).collect()))
                }
                _ => Err(failure("an output is neither of floats nor of integers")),
            }
        };
        outputs.map_err(failure)?.into_iter().map(read).collect()
    }
}

fn failure(reason: impl Display) -> Error {
    Error::Cpu { reason: reason.to_string() }
}
