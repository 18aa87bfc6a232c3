//! The parts of ONNX's protobuf schema, `onnx.proto`, that this crate uses.
//!
//! Every field number is written here and nowhere else. Each message gets a module of constants,
//! with which [`wire`](crate::wire) reads and writes single fields. It also gets a struct, which
//! prost decodes when a model is opened. The structs leave out the weights, so that decoding checks
//! a model's structure without copying them.

/// Declares a message's module of field numbers, and its struct.
///
/// `NAME = 1;` declares only a constant. `NAME = 1 => name: String [string];` also gives the struct
/// a field, with prost's description of its encoding in the brackets.
macro_rules! messages {
    ($(
        $(#[$doc:meta])*
        $module:ident, $message:ident {
            $($constant:ident = $tag:tt $(=> $field:ident: $type:ty [$($encoding:tt)*])?;)*
        }
    )*) => {$(
        $(#[$doc])*
        pub(crate) mod $module {
            $(
                #[allow(dead_code, reason = "some fields are read only through the struct")]
                pub const $constant: u64 = $tag;
            )*
        }

        $(#[$doc])*
        #[derive(Clone, prost::Message)]
        pub(crate) struct $message {
            $($(#[prost($($encoding)*, tag = $tag)] pub $field: $type,)?)*
        }
    )*};
}

messages! {
    /// `ModelProto`, which is the whole file.
    model, Model {
        IR_VERSION = 1;
        PRODUCER = 2;
        GRAPH = 7 => graph: Option<Graph> [message, optional];
        OPSET = 8 => opsets: Vec<Opset> [message, repeated];
        METADATA = 14 => metadata: Vec<Entry> [message, repeated];
        FUNCTION = 25;
    }
    /// `OperatorSetIdProto`: the version of one domain's operators.
    opset, Opset {
        DOMAIN = 1 => domain: String [string];
        VERSION = 2 => version: i64 [int64];
    }
    /// `StringStringEntryProto`: an item of metadata, or of a tensor's external location.
    entry, Entry {
        KEY = 1 => key: Vec<u8> [bytes = "vec"];
        VALUE = 2 => value: Vec<u8> [bytes = "vec"];
    }
    /// `GraphProto`.
    graph, Graph {
        NODE = 1 => nodes: Vec<Node> [message, repeated];
        NAME = 2;
        INITIALIZER = 5 => initializers: Vec<Tensor> [message, repeated];
        INPUT = 11 => inputs: Vec<Value> [message, repeated];
        OUTPUT = 12 => outputs: Vec<Value> [message, repeated];
        VALUE_INFO = 13;
    }
    /// `NodeProto`.
    node, Node {
        INPUT = 1;
        OUTPUT = 2;
        NAME = 3 => name: String [string];
        OPERATOR = 4 => operator: String [string];
        ATTRIBUTE = 5 => attributes: Vec<Attribute> [message, repeated];
        DOMAIN = 7;
    }
    /// `AttributeProto`. `KIND` holds a value from [`attribute_kind`].
    attribute, Attribute {
        NAME = 1 => name: Vec<u8> [bytes = "vec"];
        FLOAT = 2;
        INT = 3 => number: i64 [int64];
        TEXT = 4;
        TENSOR = 5 => tensor: Option<Box<Tensor>> [message, optional, boxed];
        GRAPH = 6 => graph: Option<Box<Graph>> [message, optional, boxed];
        FLOATS = 7;
        INTS = 8;
        GRAPHS = 11;
        KIND = 20;
        REFERENCE = 21;
    }
    /// `TensorProto`. Its values are in `RAW`, in the field for their type, or in another file.
    tensor, Tensor {
        DIMENSIONS = 1;
        DATA_TYPE = 2 => data_type: i32 [int32];
        FLOATS = 4;
        INT32S = 5;
        INT64S = 7;
        NAME = 8 => name: String [string];
        RAW = 9;
        DOUBLES = 10;
        UINT64S = 11;
        EXTERNAL = 13 => external_data: Vec<Entry> [message, repeated];
        LOCATION = 14;
    }
    /// `ValueInfoProto`: the declaration of an input, an output or a tensor between nodes.
    value, Value {
        NAME = 1 => name: String [string];
        TYPE = 2 => kind: Option<Type> [message, optional];
    }
    /// `TypeProto`.
    value_type, Type {
        TENSOR = 1 => tensor: Option<TensorType> [message, optional];
    }
    /// `TypeProto.Tensor`.
    tensor_type, TensorType {
        ELEMENT = 1 => data_type: i32 [int32];
        SHAPE = 2 => shape: Option<Shape> [message, optional];
    }
    /// `TensorShapeProto`.
    tensor_shape, Shape {
        DIMENSION = 1 => dimensions: Vec<Dimension> [message, repeated];
    }
    /// `TensorShapeProto.Dimension`: a fixed extent, or the name of a dynamic one.
    dimension, Dimension {
        EXTENT = 1 => value: Option<i64> [int64, optional];
        SYMBOL = 2;
    }
}

/// `FunctionProto`: an operator that the model defines itself.
pub(crate) mod function {
    pub const NAME: u64 = 1;
    pub const NODE: u64 = 7;
}

/// `AttributeProto.AttributeType`, which says which field holds an attribute's value.
pub(crate) mod attribute_kind {
    pub const FLOAT: u64 = 1;
    pub const INT: u64 = 2;
    pub const TEXT: u64 = 3;
    pub const TENSOR: u64 = 4;
    pub const GRAPH: u64 = 5;
    pub const FLOATS: u64 = 6;
    pub const INTS: u64 = 7;
}

/// The value of [`tensor::LOCATION`] for a tensor whose values are in another file.
pub(crate) const EXTERNAL_LOCATION: u64 = 1;
