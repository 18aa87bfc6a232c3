//! Writes small ONNX models, field by field.

use prost::encoding::{WireType, encode_key, encode_varint};

pub const F32: u64 = 1;
pub const U8: u64 = 2;
pub const I8: u64 = 3;
pub const I32: u64 = 6;
pub const I64: u64 = 7;
pub const BOOL: u64 = 9;
pub const F16: u64 = 10;
pub const BF16: u64 = 16;
pub const F8: u64 = 17;
pub const I4: u64 = 22;
pub const F4: u64 = 23;

/// A protobuf message.
#[derive(Default, Clone)]
struct Message(Vec<u8>);

impl Message {
    fn number(mut self, tag: u32, value: u64) -> Self {
        encode_key(tag, WireType::Varint, &mut self.0);
        encode_varint(value, &mut self.0);
        self
    }

    fn bytes(mut self, tag: u32, value: impl AsRef<[u8]>) -> Self {
        encode_key(tag, WireType::LengthDelimited, &mut self.0);
        encode_varint(value.as_ref().len() as u64, &mut self.0);
        self.0.extend(value.as_ref());
        self
    }
}

fn message() -> Message {
    Message::default()
}

#[derive(Default, Clone)]
pub struct Model(Message);

impl Model {
    /// A negative extent is dynamic.
    pub fn input(self, name: &str, data_type: u64, shape: &[i64]) -> Self {
        Self(self.0.bytes(11, value(name, data_type, shape).0))
    }

    pub fn output(self, name: &str, data_type: u64, shape: &[i64]) -> Self {
        Self(self.0.bytes(12, value(name, data_type, shape).0))
    }

    pub fn node(self, operator: &str, inputs: &[&str], output: &str) -> Self {
        self.node_with(operator, inputs, output, &[])
    }

    /// A node with integer attributes.
    pub fn node_with(
        self,
        operator: &str,
        inputs: &[&str],
        output: &str,
        attributes: &[(&str, u64)],
    ) -> Self {
        let mut node = inputs.iter().fold(message(), |node, input| node.bytes(1, input));
        for &(name, value) in attributes {
            node = node.bytes(5, message().bytes(1, name).number(3, value).number(20, 2).0);
        }
        Self(self.0.bytes(
            1,
            node.bytes(2, output).bytes(3, format!("make_{output}")).bytes(4, operator).0,
        ))
    }

    /// A convolution of 1 x 1.
    pub fn pointwise(self, input: &str, weights: &str, output: &str) -> Self {
        let size = message().bytes(1, "kernel_shape").number(8, 1).number(8, 1).number(20, 7);
        let node = message().bytes(1, input).bytes(1, weights).bytes(2, output).bytes(4, "Conv");
        Self(self.0.bytes(1, node.bytes(5, size.0).0))
    }

    pub fn cast(self, input: &str, to: u64, output: &str) -> Self {
        self.node_with("Cast", &[input], output, &[("to", to)])
    }

    pub fn constant<T: trt::bytemuck::Pod>(
        self,
        name: &str,
        data_type: u64,
        shape: &[u64],
        values: &[T],
    ) -> Self {
        let tensor = shape.iter().fold(message(), |tensor, &extent| tensor.number(1, extent));
        let tensor =
            tensor.number(2, data_type).bytes(8, name).bytes(9, trt::bytemuck::cast_slice(values));
        Self(self.0.bytes(5, tensor.0))
    }

    /// A vector of `len` floats that is kept in `file`.
    pub fn external_weights(self, name: &str, len: u64, file: &str) -> Self {
        let location = message().bytes(1, "location").bytes(2, file);
        let tensor = message()
            .number(1, len)
            .number(2, F32)
            .bytes(8, name)
            .bytes(13, location.0)
            .number(14, 1);
        Self(self.0.bytes(5, tensor.0))
    }

    pub fn bytes(self) -> Vec<u8> {
        message()
            .number(1, 7)
            .bytes(7, self.0.bytes(2, "test").0)
            .bytes(8, message().number(2, 13).0)
            .0
    }

    pub fn onnx(self) -> trt::Onnx {
        trt::Onnx::from_bytes(self.bytes()).unwrap()
    }
}

fn value(name: &str, data_type: u64, shape: &[i64]) -> Message {
    let dimension = |extent: i64| match u64::try_from(extent) {
        Ok(extent) => message().number(1, extent),
        Err(_) => message().bytes(2, format!("n{}", -extent)),
    };
    let shape = shape.iter().fold(message(), |shape, &extent| shape.bytes(1, dimension(extent).0));
    let tensor = message().number(1, data_type).bytes(2, shape.0);
    message().bytes(1, name).bytes(2, message().bytes(1, tensor.0).0)
}

/// y = 2x, for rows of three.
pub fn doubling(rows: i64) -> Model {
    Model::default().input("x", F32, &[rows, 3]).node("Add", &["x", "x"], "y").output(
        "y",
        F32,
        &[rows, 3],
    )
}
