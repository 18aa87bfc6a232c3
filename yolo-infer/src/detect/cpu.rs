//! The CPU backend: an ONNX model on rten.

use std::fmt::Display;

use rten::{NodeId, Value, ValueView};
use trt::Onnx;

use super::{Filter, decode::Decoder, letterbox::Letterbox, nms::Candidate};
use crate::{Error, Frame, Result, model::Model};

pub(crate) struct Cpu {
    network: Network,
    decoder: Decoder,
    shapes: Vec<Vec<usize>>,
}

struct Network {
    model: rten::Model,
    input: (NodeId, [usize; 4], Vec<f32>),
    outputs: Vec<NodeId>,
}

impl Cpu {
    /// Also returns the names of the classes.
    pub(crate) fn new(onnx: &Onnx, model: &Model) -> Result<(Self, Vec<String>)> {
        let network = Network::load(onnx, model)?;
        let shapes = model.declared_shapes().map_or_else(|| network.run().map(|run| run.0), Ok)?;
        let (mut decoder, names) = model.recognise(&shapes)?;
        if let Some(head) = decoder.raw_head() {
            decoder.settle_sigmoid(&network.run()?.1[head]);
        }
        Ok((Self { network, decoder, shapes }, names))
    }

    pub(crate) fn decoder(&self) -> &Decoder {
        &self.decoder
    }

    /// Gives `found` the boxes of each frame in turn. There are no more frames than a batch.
    pub(crate) fn detect(
        &mut self,
        frames: &[Frame],
        letterboxes: &[Letterbox],
        filter: &Filter,
        mut found: impl FnMut(usize, &[Candidate]) -> Result<()>,
    ) -> Result<()> {
        let (_, shape, input) = &mut self.network.input;
        let images = input.chunks_exact_mut(shape[1..].iter().product());
        for ((frame, letterbox), image) in frames.iter().zip(letterboxes).zip(images) {
            letterbox.apply(frame, image);
        }
        let (shapes, outputs) = self.network.run()?;
        if shapes != self.shapes {
            return Err(failure("its output does not have the shape that it declares"));
        }
        (0..frames.len()).try_for_each(|i| found(i, &self.decoder.select(&outputs, i, filter)))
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
        let input =
            (id(&model.input().name)?, model.shape, vec![0.0; model.shape.iter().product()]);
        let outputs =
            onnx.outputs().iter().map(|output| id(&output.name)).collect::<Result<_>>()?;
        Ok(Self { model: loaded, input, outputs })
    }

    /// The shape and the values of each output.
    fn run(&self) -> Result<Outputs> {
        let (id, shape, values) = &self.input;
        let input = ValueView::from_shape(*shape, values).map_err(failure)?;
        let outputs = self.model.run(vec![(*id, input.into())], &self.outputs, None);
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
