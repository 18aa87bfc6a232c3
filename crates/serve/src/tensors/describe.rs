//! What clients are told about a model: its metadata and its configuration.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    Instances, Place,
    config::Versions,
    interface::Port,
    messages::{ModelMetadata, TensorMetadata, config::*},
    model::Model,
    tensor::signed,
};

impl Model {
    /// Triton's names for the platform and the backend that would run this file.
    fn platform(&self) -> (&'static str, &'static str) {
        match self.signature.is_plan {
            true => ("tensorrt_plan", "tensorrt"),
            false => ("onnxruntime_onnx", "onnxruntime"),
        }
    }

    /// `versions` are all of those that are served.
    pub fn metadata(&self, versions: Vec<String>) -> ModelMetadata {
        let tensor = |Port { info, .. }: &Port| TensorMetadata {
            name: info.name.clone(),
            datatype: info.data_type.to_string(),
            shape: signed(&info.shape),
        };
        ModelMetadata {
            name: self.name.clone(),
            versions,
            platform: self.platform().0.into(),
            inputs: self.interface.inputs.iter().map(tensor).collect(),
            outputs: self.interface.outputs.iter().map(tensor).collect(),
        }
    }

    /// The settings that are in effect, with those that the model itself gave.
    pub fn configuration(&self) -> ModelConfig {
        let Self { config, signature, interface, .. } = self;
        let is_batched = config.max_batch_size > 0;
        let dims = |shape: &[Option<usize>]| signed(&shape[usize::from(is_batched)..]);
        let input = |Port { info, reshape, .. }: &Port| Input {
            name: info.name.clone(),
            data_type: info.data_type as i32,
            dims: dims(&info.shape),
            reshape: reshape.as_ref().map(|shape| Reshape { shape: dims(shape) }),
        };
        let output =
            |Input { name, data_type, dims, reshape }| Output { name, data_type, dims, reshape };
        let mut parameters = config.parameters.clone();
        if !signature.metadata.is_empty() {
            parameters.entry("metadata".into()).or_insert_with(|| for_python(&signature.metadata));
        }
        let parameter = |(key, string_value)| (key, Parameter { string_value });
        ModelConfig {
            name: self.name.clone(),
            platform: self.platform().0.into(),
            backend: self.platform().1.into(),
            version_policy: version_policy(&config.versions),
            max_batch_size: config.max_batch_size as u32,
            input: interface.inputs.iter().map(input).collect(),
            output: interface.outputs.iter().map(input).map(output).collect(),
            dynamic_batching: is_batched.then(|| DynamicBatching {
                preferred_batch_size: config
                    .batching
                    .preferred_sizes
                    .iter()
                    .map(|&it| it as u64)
                    .collect(),
                max_queue_delay_microseconds: config.batching.delay.as_micros() as u64,
            }),
            instance_group: signature.instances.iter().map(instance_group).collect(),
            default_model_filename: self.file.clone(),
            parameters: parameters.into_iter().map(parameter).collect(),
        }
    }
}

fn version_policy(versions: &Versions) -> VersionPolicy {
    let mut policy = VersionPolicy::default();
    match versions.clone() {
        Versions::Latest(num_versions) => policy.latest = Some(Latest { num_versions }),
        Versions::All => policy.all = Some(All {}),
        Versions::Specific(versions) => policy.specific = Some(Specific { versions }),
    }
    policy
}

fn instance_group(&Instances { place, count }: &Instances) -> InstanceGroup {
    let (kind, gpu) =
        if let Place::Gpu(index) = place { (KIND_GPU, index) } else { (KIND_CPU, None) };
    InstanceGroup { kind, count: count as u32, gpus: gpu.iter().map(|&it| it as u32).collect() }
}

/// A model's notes as Ultralytics reads them: a Python dictionary of texts, most of which are Python
/// too. Those from an ONNX model already are, and those from its own plans are JSON.
fn for_python(notes: &BTreeMap<String, String>) -> String {
    let note = |text: &String| match serde_json::from_str(text) {
        Ok(json @ (Value::Bool(_) | Value::Array(_) | Value::Object(_))) => literal(&json),
        _ => text.clone(),
    };
    literal(&notes.iter().map(|(key, text)| (key, note(text))).collect())
}

fn literal(json: &Value) -> String {
    match json {
        Value::Null => "None".into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        Value::Number(_) | Value::String(_) => json.to_string(),
        Value::Array(values) => {
            format!("[{}]", Vec::from_iter(values.iter().map(literal)).join(", "))
        }
        Value::Object(fields) => {
            let pair = |key: &str, value| format!("{}: {}", Value::from(key), literal(value));
            let pairs = fields.iter().map(|(key, value)| pair(key, value));
            format!("{{{}}}", Vec::from_iter(pairs).join(", "))
        }
    }
}

#[test]
fn notes_in_json_become_python_and_others_stay() {
    let notes =
        [("args", r#"{"nms":false,"data":null}"#), ("names", "{0: 'a\"b'}"), ("version", "8.10")];
    assert_eq!(
        for_python(&notes.map(|(key, text)| (key.into(), text.into())).into()),
        r#"{"args": "{\"nms\": False, \"data\": None}", "names": "{0: 'a\"b'}", "version": "8.10"}"#
    );
}
