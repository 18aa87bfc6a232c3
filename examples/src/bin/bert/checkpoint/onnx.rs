//! Writing an ONNX graph. The numbers are those of the fields in `onnx.proto`.

use prost::Message;
use trt::bytemuck::{self, Pod};

pub const F32: i32 = 1;
pub const I32: i32 = 6;
const I64: i32 = 7;
/// The newest that TensorRT 8.2 knows.
const OPSET: i64 = 13;

#[derive(Message)]
struct Model {
    #[prost(int64, tag = "1")]
    ir_version: i64,
    #[prost(string, tag = "2")]
    producer: String,
    #[prost(message, optional, tag = "7")]
    graph: Option<Graph>,
    #[prost(message, optional, tag = "8")]
    opset: Option<Opset>,
}

#[derive(Message)]
struct Opset {
    #[prost(int64, tag = "2")]
    version: i64,
}

#[derive(Message)]
pub struct Graph {
    #[prost(message, repeated, tag = "1")]
    nodes: Vec<Node>,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, repeated, tag = "5")]
    constants: Vec<Tensor>,
    #[prost(message, repeated, tag = "11")]
    inputs: Vec<Value>,
    #[prost(message, repeated, tag = "12")]
    outputs: Vec<Value>,
}

#[derive(Message)]
struct Node {
    #[prost(string, repeated, tag = "1")]
    inputs: Vec<String>,
    #[prost(string, tag = "2")]
    output: String,
    #[prost(string, tag = "3")]
    name: String,
    #[prost(string, tag = "4")]
    operator: String,
    #[prost(message, optional, tag = "5")]
    attribute: Option<Attribute>,
}

#[derive(Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int64, optional, tag = "3")]
    int: Option<i64>,
    #[prost(int64, repeated, packed = "false", tag = "8")]
    ints: Vec<i64>,
    #[prost(int32, tag = "20")]
    kind: i32,
}

#[derive(Message)]
struct Tensor {
    #[prost(int64, repeated, packed = "false", tag = "1")]
    shape: Vec<i64>,
    #[prost(int32, tag = "2")]
    data_type: i32,
    #[prost(string, tag = "8")]
    name: String,
    #[prost(bytes = "vec", tag = "9")]
    bytes: Vec<u8>,
}

#[derive(Message)]
struct Value {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, optional, tag = "2")]
    kind: Option<Kind>,
}

#[derive(Message)]
struct Kind {
    #[prost(message, optional, tag = "1")]
    tensor: Option<TensorKind>,
}

#[derive(Message)]
struct TensorKind {
    #[prost(int32, tag = "1")]
    data_type: i32,
    #[prost(message, optional, tag = "2")]
    shape: Option<Shape>,
}

#[derive(Message)]
struct Shape {
    #[prost(message, repeated, tag = "1")]
    axes: Vec<Axis>,
}

#[derive(Message)]
struct Axis {
    #[prost(int64, optional, tag = "1")]
    extent: Option<i64>,
    #[prost(string, optional, tag = "2")]
    symbol: Option<String>,
}

pub fn int(name: &str, value: i64) -> Attribute {
    Attribute { name: name.into(), int: Some(value), ints: Vec::new(), kind: 2 }
}

pub fn ints(name: &str, values: &[i64]) -> Attribute {
    Attribute { name: name.into(), int: None, ints: values.into(), kind: 7 }
}

/// A tensor of batch x tokens, with `values` for each token if that is given.
fn per_token(name: &str, data_type: i32, values: Option<usize>) -> Value {
    let open = ["batch", "tokens"].map(|symbol| Axis { extent: None, symbol: Some(symbol.into()) });
    let last = values.map(|extent| Axis { extent: Some(extent as i64), symbol: None });
    let shape = Some(Shape { axes: open.into_iter().chain(last).collect() });
    Value { name: name.into(), kind: Some(Kind { tensor: Some(TensorKind { data_type, shape }) }) }
}

/// Each method that adds something returns the name of its value.
impl Graph {
    pub fn input(&mut self, name: &str) -> String {
        self.inputs.push(per_token(name, I32, None));
        name.into()
    }

    /// Makes the last node's value the output.
    pub fn output(&mut self, name: &str, values: usize) {
        self.nodes.last_mut().expect("the graph has a node").output = name.into();
        self.outputs.push(per_token(name, F32, Some(values)));
    }

    pub fn node(&mut self, operator: &str, inputs: &[&str]) -> String {
        self.node_with(operator, inputs, None)
    }

    pub fn node_with(
        &mut self,
        operator: &str,
        inputs: &[&str],
        attribute: impl Into<Option<Attribute>>,
    ) -> String {
        let name = format!("{operator}_{}", self.nodes.len());
        let output = format!("{name}_output");
        self.nodes.push(Node {
            inputs: inputs.iter().map(|&input| input.into()).collect(),
            output: output.clone(),
            name,
            operator: operator.into(),
            attribute: attribute.into(),
        });
        output
    }

    /// A node whose second input is a number.
    pub fn scalar(&mut self, operator: &str, input: &str, value: f32) -> String {
        let value = self.floats(&[], &[value]);
        self.node(operator, &[input, &value])
    }

    /// An extent of 0 stays as it is.
    pub fn reshape(&mut self, input: &str, shape: &[i64]) -> String {
        let shape = self.integers(shape);
        self.node("Reshape", &[input, &shape])
    }

    pub fn floats(&mut self, shape: &[usize], values: &[f32]) -> String {
        self.constant(F32, shape, values)
    }

    pub fn integers(&mut self, values: &[i64]) -> String {
        self.constant(I64, &[values.len()], values)
    }

    fn constant<T: Pod>(&mut self, data_type: i32, shape: &[usize], values: &[T]) -> String {
        let name = format!("constant_{}", self.constants.len());
        self.constants.push(Tensor {
            shape: shape.iter().map(|&extent| extent as i64).collect(),
            data_type,
            name: name.clone(),
            bytes: bytemuck::cast_slice(values).into(),
        });
        name
    }

    pub fn into_bytes(self) -> Vec<u8> {
        let (graph, opset) =
            (Some(Self { name: "bert".into(), ..self }), Some(Opset { version: OPSET }));
        Model { ir_version: 7, producer: "trt".into(), graph, opset }.encode_to_vec()
    }
}
