//! The messages of the protocol, with the fields that this server reads or writes.
//!
//! A reply has the same fields in JSON as in protobuf, so one struct is both.

/// Declares messages. Each field has its number, its name, its type, and what prost calls that type.
macro_rules! messages {
    ($(
        $(#[$attribute:meta])*
        $name:ident { $($(#[$note:meta])* $tag:literal $field:ident: $type:ty [$($kind:tt)*],)* }
    )*) => {$(
        #[derive(Clone, PartialEq, prost::Message, serde::Serialize)]
        $(#[$attribute])*
        pub struct $name {
            $($(#[$note])* #[prost($($kind)*, tag = $tag)] pub $field: $type,)*
        }
    )*};
}

pub mod config;
pub mod infer;

use std::collections::BTreeMap;

messages! {
    /// Whether the server is live, or whether it or a model is ready.
    Answer {
        1 is_so: bool [bool],
    }
    ServerMetadata {
        1 name: String [string],
        2 version: String [string],
        3 extensions: Vec<String> [string, repeated],
    }
    /// A model, and one of its versions or else an empty text.
    #[derive(serde::Deserialize)]
    ModelName {
        1 name: String [string],
        #[serde(default)]
        2 version: String [string],
    }
    ModelMetadata {
        1 name: String [string],
        2 versions: Vec<String> [string, repeated],
        3 platform: String [string],
        4 inputs: Vec<TensorMetadata> [message, repeated],
        5 outputs: Vec<TensorMetadata> [message, repeated],
    }
    TensorMetadata {
        1 name: String [string],
        2 datatype: String [string],
        3 shape: Vec<i64> [int64, repeated],
    }

    IndexRequest {
        2 ready: bool [bool],
    }
    Index {
        1 models: Vec<IndexEntry> [message, repeated],
    }
    IndexEntry {
        1 name: String [string],
        #[serde(skip_serializing_if = "String::is_empty")]
        2 version: String [string],
        3 state: String [string],
        #[serde(skip_serializing_if = "String::is_empty")]
        4 reason: String [string],
    }
    /// A request to load or unload a model. Only the names of its parameters are read.
    ControlRequest {
        2 model_name: String [string],
        3 parameters: BTreeMap<String, ()> [btree_map = "string, message"],
    }

    Statistics {
        1 model_stats: Vec<ModelStatistics> [message, repeated],
    }
    ModelStatistics {
        1 name: String [string],
        2 version: String [string],
        /// In milliseconds since 1970.
        3 last_inference: u64 [uint64],
        4 inference_count: u64 [uint64],
        5 execution_count: u64 [uint64],
        6 inference_stats: RequestStatistics [message, required],
        7 batch_stats: Vec<BatchStatistics> [message, repeated],
    }
    #[derive(Copy)]
    RequestStatistics {
        1 success: Total [message, required],
        2 fail: Total [message, required],
        3 queue: Total [message, required],
        4 compute_input: Total [message, required],
        5 compute_infer: Total [message, required],
        6 compute_output: Total [message, required],
        7 cache_hit: Total [message, required],
        8 cache_miss: Total [message, required],
    }
    BatchStatistics {
        1 batch_size: u64 [uint64],
        2 compute_input: Total [message, required],
        3 compute_infer: Total [message, required],
        4 compute_output: Total [message, required],
    }
    /// How often something happened, and the nanoseconds that it took in all.
    #[derive(Copy)]
    Total {
        1 count: u64 [uint64],
        2 ns: u64 [uint64],
    }
}
