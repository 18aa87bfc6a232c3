//! Writing and reading an engine's tensors from the host, as `f32` whatever their own type is.

use bytemuck::{cast_slice, pod_read_unaligned};
use trt::{
    DataType, DeviceTensor,
    cuda::{PinnedBuffer, Queue, Stream},
    half::{f16, slice::HalfFloatSliceExt},
};

use crate::Result;

/// The outputs of a model that the host decodes, with the buffers that they are downloaded to after
/// every run.
pub(super) struct Downloads {
    tensors: Vec<(DeviceTensor, PinnedBuffer<u8>)>,
    values: Vec<Vec<f32>>,
}

impl Downloads {
    pub(super) fn new(outputs: Vec<DeviceTensor>) -> Result<Self> {
        let device = outputs[0].buffer().device().clone();
        let staged = |tensor: DeviceTensor| {
            PinnedBuffer::zeros(&device, tensor.buffer().len()).map(|host| (tensor, host))
        };
        let tensors: Vec<_> = outputs.into_iter().map(staged).collect::<trt::Result<_>>()?;
        Ok(Self { values: vec![Vec::new(); tensors.len()], tensors })
    }

    /// Queues the download of every output.
    pub(super) fn queue<'env>(&'env mut self, queue: &Queue<'env>) -> trt::Result<()> {
        self.tensors.iter_mut().try_for_each(|(from, to)| queue.download(from.buffer(), to))
    }

    /// The values of each output, as they were last downloaded.
    pub(super) fn values(&mut self) -> &[Vec<f32>] {
        for ((tensor, bytes), values) in self.tensors.iter().zip(&mut self.values) {
            to_floats(tensor.data_type(), bytes, values);
        }
        &self.values
    }
}

/// Uploads `image` as the first image of a batch, in the input's type.
pub(super) fn write_first(input: &DeviceTensor, image: &[f32]) -> Result<()> {
    let bytes = match input.data_type() {
        DataType::U8 => image.iter().map(|&value| value as u8).collect(),
        DataType::F16 => {
            let mut halves = vec![f16::ZERO; image.len()];
            halves.convert_from_f32_slice(image);
            cast_slice(&halves).to_vec()
        }
        _ => cast_slice(image).to_vec(),
    };
    let buffer = input.buffer();
    Ok(Stream::new(buffer.device())?.scope(|queue| queue.upload(&bytes, buffer))?)
}

/// The part of an output that belongs to the first image of a batch.
pub(super) fn read_first(output: &DeviceTensor, batch: usize) -> Result<Vec<f32>> {
    let buffer = output.buffer();
    let mut bytes = vec![0; buffer.len() / batch];
    Stream::new(buffer.device())?.scope(|queue| queue.download(buffer, &mut bytes))?;
    let mut values = Vec::new();
    to_floats(output.data_type(), &bytes, &mut values);
    Ok(values)
}

/// Replaces `values` with the elements in `bytes`. A type that no layout uses gives meaningless values,
/// which nothing reads.
pub(super) fn to_floats(data_type: DataType, bytes: &[u8], values: &mut Vec<f32>) {
    values.clear();
    let each = |size| bytes.chunks_exact(size);
    match data_type {
        DataType::F16 => values.extend(each(2).map(|n| pod_read_unaligned::<f16>(n).to_f32())),
        DataType::I32 => values.extend(each(4).map(|n| pod_read_unaligned::<i32>(n) as f32)),
        DataType::I64 => values.extend(each(8).map(|n| pod_read_unaligned::<i64>(n) as f32)),
        _ => values.extend(each(4).map(pod_read_unaligned::<f32>)),
    }
}
