//! A model's configuration, as clients get it.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer, ser::Error};

use crate::tensors::DataType;

/// The numbers of the kinds of instance.
pub const KIND_GPU: i32 = 1;
pub const KIND_CPU: i32 = 2;

messages! {
    ConfigReply {
        1 config: ModelConfig [message, required],
    }
    ModelConfig {
        1 name: String [string],
        2 platform: String [string],
        17 backend: String [string],
        3 version_policy: VersionPolicy [message, required],
        4 max_batch_size: u32 [uint32],
        5 input: Vec<Input> [message, repeated],
        6 output: Vec<Output> [message, repeated],
        #[serde(skip_serializing_if = "Option::is_none")]
        11 dynamic_batching: Option<DynamicBatching> [message, optional],
        7 instance_group: Vec<InstanceGroup> [message, repeated],
        8 default_model_filename: String [string],
        14 parameters: BTreeMap<String, Parameter> [btree_map = "string, message"],
    }
    VersionPolicy {
        #[serde(skip_serializing_if = "Option::is_none")]
        1 latest: Option<Latest> [message, optional],
        #[serde(skip_serializing_if = "Option::is_none")]
        2 all: Option<All> [message, optional],
        #[serde(skip_serializing_if = "Option::is_none")]
        3 specific: Option<Specific> [message, optional],
    }
    Latest {
        1 num_versions: u32 [uint32],
    }
    All {}
    Specific {
        1 versions: Vec<u64> [uint64, repeated],
    }
    Input {
        1 name: String [string],
        #[serde(serialize_with = "type_name")]
        2 data_type: i32 [int32],
        4 dims: Vec<i64> [int64, repeated],
        #[serde(skip_serializing_if = "Option::is_none")]
        5 reshape: Option<Reshape> [message, optional],
    }
    Output {
        1 name: String [string],
        #[serde(serialize_with = "type_name")]
        2 data_type: i32 [int32],
        3 dims: Vec<i64> [int64, repeated],
        #[serde(skip_serializing_if = "Option::is_none")]
        5 reshape: Option<Reshape> [message, optional],
    }
    Reshape {
        1 shape: Vec<i64> [int64, repeated],
    }
    DynamicBatching {
        1 preferred_batch_size: Vec<u64> [uint64, repeated],
        2 max_queue_delay_microseconds: u64 [uint64],
    }
    InstanceGroup {
        #[serde(serialize_with = "kind_name")]
        4 kind: i32 [int32],
        2 count: u32 [uint32],
        3 gpus: Vec<u32> [uint32, repeated],
    }
    Parameter {
        1 string_value: String [string],
    }
}

fn type_name<S: Serializer>(number: &i32, to: S) -> Result<S::Ok, S::Error> {
    let found = DataType::ALL.into_iter().find(|it| *it as i32 == *number);
    format!("TYPE_{}", found.ok_or_else(|| S::Error::custom("an unknown type"))?).serialize(to)
}

fn kind_name<S: Serializer>(number: &i32, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(if *number == KIND_CPU { "KIND_CPU" } else { "KIND_GPU" })
}
