//! Writes the reply to an inference: JSON, and after it the bytes of any binary tensors.

use axum::{
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use half::{bf16, f16};
use serde::{
    Serialize, Serializer,
    ser::{Error, SerializeSeq},
};
use serde_json::{Value, json};

use super::JSON_LENGTH;
use crate::{
    Refusal,
    tensors::{DataType, model::Reply},
};

/// How a request wants its reply.
pub(super) struct Form {
    pub id: Option<String>,
    /// Whether an output is binary if it makes no choice of its own.
    pub is_binary: bool,
    /// The choice of each output that the request named.
    pub choices: Vec<Option<bool>>,
}

#[derive(Serialize)]
struct Json<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    model_name: &'a str,
    model_version: String,
    outputs: Vec<Output<'a>>,
}

#[derive(Serialize)]
struct Output<'a> {
    name: &'a str,
    datatype: &'a str,
    shape: &'a [usize],
    #[serde(skip_serializing_if = "Option::is_none")]
    parameters: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Data<'a>>,
}

/// A tensor's bytes, which are written as a flat list of numbers.
struct Data<'a>(DataType, &'a [u8]);

impl Form {
    fn is_binary(&self, output: usize) -> bool {
        self.choices.get(output).copied().flatten().unwrap_or(self.is_binary)
    }

    /// The bytes of the outputs that are to be written as JSON.
    pub fn json_bytes(&self, reply: &Reply) -> usize {
        let outputs = reply.outputs.iter().enumerate().filter(|(index, _)| !self.is_binary(*index));
        outputs.map(|(_, (.., tensor))| tensor.bytes.len()).sum()
    }

    /// The body is one copy of the outputs, so that a slow client holds none of a batch's memory.
    pub fn write(&self, model_name: &str, reply: &Reply) -> Result<Response, Refusal> {
        let (mut outputs, mut binary) = (Vec::new(), Vec::<&[u8]>::new());
        for (index, (name, data_type, tensor)) in reply.outputs.iter().enumerate() {
            let (parameters, data) = if self.is_binary(index) {
                binary.push(&tensor.bytes);
                (Some(json!({ "binary_data_size": tensor.bytes.len() })), None)
            } else {
                (None, Some(Data(*data_type, &tensor.bytes)))
            };
            outputs.push(Output {
                name,
                datatype: data_type.name(),
                shape: &tensor.shape,
                parameters,
                data,
            });
        }
        let (id, model_version) = (self.id.as_deref(), reply.version.to_string());
        let json = Json { id, model_name, model_version, outputs };
        let text = serde_json::to_vec(&json).map_err(Refusal::invalid)?;
        if binary.is_empty() {
            return Ok(([(CONTENT_TYPE, "application/json")], text).into_response());
        }
        // Bytes have the type `application/octet-stream` by themselves.
        binary.insert(0, &text);
        Ok(([(JSON_LENGTH, text.len())], binary.concat()).into_response())
    }
}

impl Serialize for Data<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        fn each<T, const N: usize>(
            bytes: &[u8],
            read: fn([u8; N]) -> T,
        ) -> impl Iterator<Item = T> {
            bytes.as_chunks().0.iter().copied().map(read)
        }
        let Self(data_type, bytes) = *self;
        match data_type {
            DataType::Bool => to.collect_seq(bytes.iter().map(|byte| *byte != 0)),
            DataType::Uint8 => to.collect_seq(bytes),
            DataType::Int8 => to.collect_seq(each(bytes, i8::from_le_bytes)),
            DataType::Int32 => to.collect_seq(each(bytes, i32::from_le_bytes)),
            DataType::Int64 => to.collect_seq(each(bytes, i64::from_le_bytes)),
            DataType::Fp16 => floats(to, each(bytes, f16::from_le_bytes).map(f32::from)),
            DataType::Bf16 => floats(to, each(bytes, bf16::from_le_bytes).map(f32::from)),
            DataType::Fp32 => floats(to, each(bytes, f32::from_le_bytes)),
        }
    }
}

/// serde_json would write `null` for a value that is not finite, which loses what it was.
fn floats<S: Serializer>(to: S, values: impl Iterator<Item = f32>) -> Result<S::Ok, S::Error> {
    let mut list = to.serialize_seq(None)?;
    for value in values {
        if !value.is_finite() {
            return Err(S::Error::custom(format_args!(
                "an output has the value {value}, which JSON cannot hold\n\
                 help: ask for it with the parameter `binary_data`"
            )));
        }
        list.serialize_element(&value)?;
    }
    list.end()
}
