//! Opens a model of the repository as sessions, each behind a batcher.

use std::{collections::BTreeMap, path::Path};

use trt::{
    Backend, Batcher, BatcherOptions, DataType, Error, ErrorKind, Input, ModelFile, Session,
    SessionOptions, TensorInfo,
};
use trt_console::{Failure, Result};
use trt_serve::{
    Alarm,
    tensors::{self, Config, Instances, Place, Runner, Signature},
};

use super::{
    runner::{Batchers, unbatchable},
    shapes,
};

/// The protocol's name for each of our types that it has.
const TYPES: [(DataType, tensors::DataType); 8] = [
    (DataType::Bool, tensors::DataType::Bool),
    (DataType::U8, tensors::DataType::Uint8),
    (DataType::I8, tensors::DataType::Int8),
    (DataType::I32, tensors::DataType::Int32),
    (DataType::I64, tensors::DataType::Int64),
    (DataType::F16, tensors::DataType::Fp16),
    (DataType::Bf16, tensors::DataType::Bf16),
    (DataType::F32, tensors::DataType::Fp32),
];

/// What the flags say about every model.
pub struct Sessions {
    pub options: SessionOptions,
    pub device: Backend,
    pub queue_limit: usize,
    pub alarm: Alarm<Failure>,
}

impl tensors::Backend for Sessions {
    fn open(&self, file: &Path, config: &Config) -> Result<(Signature, Box<dyn Runner>), String> {
        self.open_model(file, config).map_err(|failure| {
            if failure.downcast_ref::<Error>().is_some_and(|it| it.kind() == ErrorKind::Fault) {
                self.alarm.raise(failure.clone());
            }
            match failure.downcast_ref() {
                Some(Error::Unbatchable { what, .. }) => unbatchable(what),
                _ => failure,
            }
            .to_string()
        })
    }
}

impl Sessions {
    fn open_model(&self, file: &Path, config: &Config) -> Result<(Signature, Box<dyn Runner>)> {
        let file = ModelFile::read(file)?;
        let (mut batchers, mut instances, mut tensors) = (Vec::new(), Vec::new(), None);
        for (device, count) in self.devices(config) {
            let session = self.session(&file, device, config)?;
            let own = [session.inputs().to_vec(), session.outputs().to_vec()];
            if *tensors.get_or_insert_with(|| own.clone()) != own {
                let help = "keep the model's instances on one kind of device";
                return Err(Failure::new("its tensors differ from one device to the next", help));
            }
            let gpu = session.engine().map(|engine| engine.device().index());
            let batcher = self.batcher(session, config, count)?;
            let place = gpu.map_or(Place::Cpu, |index| Place::Gpu(Some(index)));
            instances.push(Instances { place, count: batcher.workers() });
            batchers.push(batcher);
        }
        let [inputs, outputs] = tensors.expect("there is a device");
        let signature = Signature {
            inputs: inputs.iter().map(describe).collect::<Result<_>>()?,
            outputs: outputs.iter().map(describe).collect::<Result<_>>()?,
            is_plan: matches!(file, ModelFile::Plan(_)),
            instances,
            metadata: metadata(&file).clone(),
        };
        Ok((signature, Box::new(Batchers { batchers, inputs, joins: joins(config) })))
    }

    /// Each device that is to run the model, with its number of instances if that is given.
    fn devices(&self, config: &Config) -> Vec<(Backend, Option<usize>)> {
        let mut devices = Vec::<(Backend, Option<usize>)>::new();
        for &Instances { place, count } in &config.instances {
            let device = match (place, self.device) {
                (Place::Cpu, _) | (_, Backend::Cpu) => Backend::Cpu,
                (Place::Gpu(Some(index)), _) => Backend::Gpu(index),
                // The CPU must not stand in for a GPU that was asked for.
                (Place::Gpu(None), Backend::Auto) => Backend::Gpu(0),
                (Place::Gpu(None) | Place::Any, device) => device,
            };
            match devices.iter_mut().find(|(other, _)| *other == device) {
                Some((_, total)) => *total = total.map(|total| total + count),
                None => devices.push((device, Some(count))),
            }
        }
        if devices.is_empty() { vec![(self.device, None)] } else { devices }
    }

    fn session(&self, file: &ModelFile, device: Backend, config: &Config) -> Result<Session> {
        let options = self.options.clone().backend(device).fp16(config.fp16);
        let model = match file {
            ModelFile::Plan(plan) => return Ok(options.open_plan(plan)?),
            ModelFile::Onnx(model) => model,
        };
        for tensor in model.inputs().iter().chain(model.outputs()) {
            describe(tensor)?;
        }
        options.open_onnx_with(model, |mut builder| {
            for (input, range) in shapes::ranges(model, config)? {
                builder = builder.shape(&input, range);
            }
            Ok((builder, None))
        })
    }

    /// A batcher as the configuration asks for it, which is warm.
    fn batcher(&self, session: Session, config: &Config, count: Option<usize>) -> Result<Batcher> {
        let (most, batching) = (config.max_batch_size, &config.batching);
        let enough = batching.preferred_sizes.iter().copied().min().unwrap_or(most);
        let alarm = self.alarm.clone();
        let mut options = BatcherOptions::new()
            .join_requests(joins(config))
            .max_batch(most)
            .gather(batching.delay, enough)
            .on_fault(move |fault| alarm.raise(fault.into()));
        if let Some(count) = count {
            options = options.workers(count);
        }
        let samples = shapes::for_warming_up(&session, config)?;
        // A batcher pads a batch to the model's size, but one that joins no requests does not.
        let is_wider =
            |input: &&TensorInfo| input.shape.first().is_some_and(|rows| *rows > Some(1));
        if let Some(input) = session.inputs().iter().find(is_wider).filter(|_| most == 1) {
            let problem = format!("max_batch_size is 1, but the model takes {input}");
            return Err(Failure::new(problem, "make it that first length in config.pbtxt, or 0"));
        }
        let batcher = Batcher::with_options(session, &options)?;
        if batcher.max_batch() < most {
            return Err(Failure::new(
                format_args!(
                    "max_batch_size is {most}, but the model takes at most {}",
                    batcher.max_batch()
                ),
                "lower it in config.pbtxt, or export and build the model for larger batches",
            ));
        }
        if let Some(samples) = samples {
            warm_up(&batcher, &samples)?;
        }
        let batcher = batcher.with_queue_limit(batching.queue_limit.unwrap_or(self.queue_limit));
        Ok(batching.timeout.into_iter().fold(batcher, Batcher::with_timeout))
    }
}

/// Whether a batch can have more than one request.
fn joins(config: &Config) -> bool {
    config.max_batch_size > 1
}

/// Runs zeros of these shapes. A model may well refuse those, and still serve real inputs.
fn warm_up(batcher: &Batcher, samples: &[shapes::Sample]) -> Result<()> {
    let mut sizes = Vec::new();
    for (input, shape) in samples {
        sizes.push(shape.iter().product::<usize>() * describe(input)?.data_type.size());
    }
    let zeros = vec![0; sizes.iter().copied().max().unwrap_or(0)];
    let inputs = samples.iter().zip(sizes).map(|((input, shape), size)| {
        Ok((&input.name, Input::bytes(input.data_type, shape, &zeros[..size])?))
    });
    match batcher.warm_up(inputs.collect::<trt::Result<Vec<_>>>()?) {
        Err(error @ (Error::Cpu { .. } | Error::TensorRt { .. } | Error::WrongShape { .. })) => {
            tracing::warn!(
                "the first requests may be slow, because a run on zeros failed: {error}"
            );
            Ok(())
        }
        other => Ok(other?),
    }
}

fn describe(tensor: &TensorInfo) -> Result<tensors::TensorInfo> {
    let Some(&(_, data_type)) = TYPES.iter().find(|(ours, _)| *ours == tensor.data_type) else {
        let which = match tensor.data_type {
            DataType::Unknown => "f64, a string or another that TensorRT lacks".into(),
            known => known.to_string(),
        };
        return Err(Failure::new(
            format_args!("its tensor {:?} has a type that cannot be served: {which}", tensor.name),
            "give its inputs and outputs bool, u8, i8, i32, i64, f16, bf16 or f32",
        ));
    };
    Ok(tensors::TensorInfo { name: tensor.name.clone(), data_type, shape: tensor.shape.clone() })
}

fn metadata(file: &ModelFile) -> &BTreeMap<String, String> {
    match file {
        ModelFile::Onnx(model) => model.metadata(),
        ModelFile::Plan(plan) => plan.metadata(),
    }
}
