//! The values of a stored tensor.

use std::{
    borrow::Cow,
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    path::Path,
};

use half::{bf16, f16};

use crate::{
    Error, Result, external,
    graph::Name,
    schema::{EXTERNAL_LOCATION, entry, tensor},
    types::{BF16, F16, F32, F64},
    wire::{self, Writer},
};

/// A serialised `TensorProto`.
#[derive(Clone, Copy)]
pub(crate) struct Tensor<'a>(pub &'a [u8]);

impl<'a> Tensor<'a> {
    pub(crate) fn name(self) -> Name<'a> {
        wire::last(self.0, tensor::NAME)
    }

    pub(crate) fn data_type(self) -> u64 {
        wire::number(self.0, tensor::DATA_TYPE)
    }

    /// Its extents, or `None` if one does not fit a `usize`.
    pub(crate) fn shape(self) -> Option<Vec<usize>> {
        wire::numbers(self.0, tensor::DIMENSIONS).map(|extent| extent.try_into().ok()).collect()
    }

    /// How many of its axes are longer than one.
    pub(crate) fn long_axes(self) -> usize {
        wire::numbers(self.0, tensor::DIMENSIONS).filter(|&extent| extent > 1).count()
    }

    /// Its largest magnitude if it is fp32 or fp64, and otherwise zero. `model` is the model's
    /// path.
    pub(crate) fn peak(self, model: Option<&Path>) -> Result<f32> {
        Ok(match self.data_type() {
            F32 => peak(floats(&self.data(tensor::FLOATS, model)?)),
            F64 => {
                let data = self.data(tensor::DOUBLES, model)?;
                peak(data.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes) as f32))
            }
            _ => 0.0,
        })
    }

    /// Its elements, if it is fp32 or fp16 and they can be read. `model` is the model's path.
    pub(crate) fn floats(self, model: Option<&Path>) -> Option<Vec<f32>> {
        let bytes = self.data(tensor::FLOATS, model).ok()?;
        let half = |bits| f16::from_bits(bits).to_f32();
        match self.data_type() {
            F32 => Some(floats(&bytes).collect()),
            F16 if bytes.is_empty() => {
                Some(wire::numbers(self.0, tensor::INT32S).map(|bits| half(bits as u16)).collect())
            }
            F16 => {
                Some(bytes.as_chunks().0.iter().map(|&it| half(u16::from_le_bytes(it))).collect())
            }
            _ => None,
        }
    }

    /// A copy that is called `name` in the type `half`, which is fp16 or bf16. It is `None` unless
    /// the tensor is fp32 with its values in the model.
    pub(crate) fn to_half(self, name: Name, half: u64) -> Option<Writer> {
        if self.data_type() != F32 || self.is_external() {
            return None;
        }
        let data = self.inline(tensor::FLOATS);
        let halves: Vec<_> = match half {
            BF16 => floats(&data).map(|x| bf16::from_f32(x).to_le_bytes()).collect(),
            _ => floats(&data).map(|x| f16::from_f32(x).to_le_bytes()).collect(),
        };
        let replaced = [tensor::DATA_TYPE, tensor::FLOATS, tensor::NAME, tensor::RAW];
        let copy = Writer::without(self.0, &replaced).number(tensor::DATA_TYPE, half);
        Some(copy.bytes(tensor::NAME, name).bytes(tensor::RAW, halves.as_flattened()))
    }

    /// Whether its values are in another file.
    pub(crate) fn is_external(self) -> bool {
        wire::number(self.0, tensor::LOCATION) == EXTERNAL_LOCATION
    }

    /// The little-endian values that the model holds for it. They are either raw bytes or in the
    /// field `typed`, which is the one for its element type.
    pub(crate) fn inline(self, typed: u64) -> Cow<'a, [u8]> {
        match wire::last(self.0, tensor::RAW) {
            [] => wire::all(self.0, typed).collect::<Vec<_>>().concat().into(),
            raw => raw.into(),
        }
    }

    /// Its values as [`Self::inline`] gives them, or read from the other file that holds them.
    pub(crate) fn data(self, typed: u64, model: Option<&Path>) -> Result<Cow<'a, [u8]>> {
        if !self.is_external() {
            return Ok(self.inline(typed));
        }
        let text = |key: &str| {
            let mut entries = wire::all(self.0, tensor::EXTERNAL);
            let found = entries.find(|entry| wire::last(entry, entry::KEY) == key.as_bytes());
            found.map(|entry| wire::last(entry, entry::VALUE))
        };
        let number = |key| str::from_utf8(text(key)?).ok()?.parse().ok();
        let path = external::locate(model, text("location").unwrap_or_default())?;
        let data = read(&path, number("offset").unwrap_or(0), number("length").unwrap_or(u64::MAX));
        Ok(data.map_err(|error| Error::Weights { path, error })?.into())
    }
}

/// Reads part of a plain file. Anything else is refused, since opening a pipe could wait for ever.
fn read(path: &Path, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("not a file"));
    }
    let mut file = File::open(path)?;
    let mut data = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.take(length).read_to_end(&mut data)?;
    Ok(data)
}

/// A `TensorProto` without a name that holds these values, or `None` unless the type is fp32 or fp16.
pub(crate) fn encode(
    data_type: u64,
    shape: &[usize],
    values: impl IntoIterator<Item = f32>,
) -> Option<Writer> {
    let values = values.into_iter();
    let bytes: Vec<_> = match data_type {
        F16 => values.flat_map(|value| f16::from_f32(value).to_le_bytes()).collect(),
        F32 => values.flat_map(f32::to_le_bytes).collect(),
        _ => return None,
    };
    let header = Writer::default().numbers(tensor::DIMENSIONS, shape.iter().map(|&n| n as u64));
    Some(header.number(tensor::DATA_TYPE, data_type).bytes(tensor::RAW, bytes))
}

/// Decodes little-endian fp32 values.
pub(crate) fn floats(bytes: &[u8]) -> impl Iterator<Item = f32> {
    bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes))
}

fn peak(values: impl Iterator<Item = f32>) -> f32 {
    values.map(f32::abs).fold(0.0, f32::max)
}
