//! The request for an inference and its reply, over gRPC.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::TensorMetadata;

/// The fields of an [`InferRequest`] that hold its inputs and their raw values, and the field of an
/// input that holds typed values.
pub const INPUTS: u32 = 5;
pub const RAW_CONTENTS: u32 = 7;
pub const CONTENTS: u32 = 5;

messages! {
    InferRequest {
        1 model_name: String [string],
        2 model_version: String [string],
        3 id: String [string],
        5 inputs: Vec<Input> [message, repeated],
        6 outputs: Vec<Output> [message, repeated],
        /// Each is a part of the message, and no copy.
        #[serde(skip)]
        7 raw_input_contents: Vec<Bytes> [bytes = "bytes", repeated],
    }
    /// Only the names of its parameters are read, as with an output.
    Input {
        1 name: String [string],
        2 datatype: String [string],
        3 shape: Vec<i64> [int64, repeated],
        4 parameters: BTreeMap<String, ()> [btree_map = "string, message"],
        5 contents: Option<Contents> [message, optional],
    }
    Contents {
        1 bool_contents: Vec<bool> [bool, repeated],
        2 int_contents: Vec<i32> [int32, repeated],
        3 int64_contents: Vec<i64> [int64, repeated],
        4 uint_contents: Vec<u32> [uint32, repeated],
        6 fp32_contents: Vec<f32> [float, repeated],
    }
    Output {
        1 name: String [string],
        2 parameters: BTreeMap<String, ()> [btree_map = "string, message"],
    }
    InferReply {
        1 model_name: String [string],
        2 model_version: String [string],
        3 id: String [string],
        5 outputs: Vec<TensorMetadata> [message, repeated],
        #[serde(skip)]
        6 raw_output_contents: Vec<Bytes> [bytes = "bytes", repeated],
    }
}
