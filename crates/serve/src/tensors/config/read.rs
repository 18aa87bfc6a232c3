//! Turns the fields of a `config.pbtxt` into a [`Config`].

use std::time::Duration;

use super::{
    Config, Instances, Place, TensorConfig, Versions,
    text::{Field, Message, Parsed, integer},
};
use crate::tensors::{
    DataType,
    layout::{ONNX_FILE, PLAN_FILE},
    tensor::elements,
};

/// The settings that cannot change a result, and do nothing here. They tune what this server decides
/// for itself, or describe what it does not offer. The last lines are parameters of an accelerator.
const IGNORED: &str = "model_warmup response_cache metric_tags model_metrics label_filename \
    rate_limiter host_policy preserve_ordering priority_levels default_priority_level \
    priority_queue_policy allow_timeout_override graph priority cuda input_pinned_memory \
    output_pinned_memory gather_kernel_buffer_threshold eager_batching cpu_execution_accelerator \
    max_workspace_size_bytes trt_max_workspace_size trt_engine_cache_enable trt_engine_cache_path \
    trt_engine_cache_prefix trt_timing_cache_enable trt_timing_cache_path trt_force_timing_cache \
    trt_builder_optimization_level trt_cuda_graph_enable trt_max_partition_iterations \
    trt_min_subgraph_size trt_context_memory_sharing_enable trt_detailed_build_log \
    cudnn_conv_algo_search cudnn_conv_use_max_workspace cudnn_conv1d_pad_to_nc1d gpu_mem_limit \
    arena_extend_strategy do_copy_in_default_stream";

/// The most instances in a group. Each has a thread and a context.
const MOST_INSTANCES: usize = 64;

pub(super) fn config(text: &str) -> Parsed<Config> {
    let (mut config, mut fields) = (Config::default(), Message::parse(text)?);
    config.name = fields.one("name", some_text)?.flatten();
    let of_platform = fields.one("platform", usual_file)?.flatten();
    let of_backend = fields.one("backend", usual_file)?.flatten();
    let named = fields.one("default_model_filename", file_name)?.flatten();
    config.file = named.or(of_platform).or(of_backend);
    let size = fields.one("max_batch_size", Field::number::<u16>)?;
    config.max_batch_size = size.unwrap_or(0).into();
    config.inputs = fields.all("input", |field| config.tensor(field))?;
    config.outputs = fields.all("output", |field| config.tensor(field))?;
    config.parameters.extend(fields.all("parameters", parameter)?);
    fields.one("version_policy", |field| config.block(field, Config::version_policy))?;
    let batches =
        fields.one("dynamic_batching", |field| config.block(field, Config::dynamic_batching))?;
    if batches.is_some() && config.max_batch_size == 0 {
        config.ignored.push("dynamic_batching without a max_batch_size".into());
    }
    fields.all("instance_group", |field| config.block(field, Config::instance_group))?;
    fields.one("optimization", |field| config.block(field, Config::optimization))?;
    fields.one("model_transaction_policy", |field| config.block(field, |_, _| Ok(())))?;
    config.finish(fields)?;
    config.ignored.sort();
    config.ignored.dedup();
    Ok(config)
}

impl Config {
    /// Lets `read` take the fields that it knows from a block, and judges the others.
    fn block<T>(
        &mut self,
        field: Field,
        read: impl FnOnce(&mut Self, &mut Message) -> Parsed<T>,
    ) -> Parsed<T> {
        let mut fields = field.message()?;
        let value = read(self, &mut fields)?;
        self.finish(fields).map(|()| value)
    }

    fn finish(&mut self, fields: Message) -> Parsed<()> {
        for field in fields.rest().filter(|field| !field.is_default()) {
            self.ignore(&field.name).ok_or_else(|| field.problem("is not supported"))?;
        }
        Ok(())
    }

    /// Notes a setting as ignored, if it is one that may be.
    fn ignore(&mut self, name: &str) -> Option<()> {
        IGNORED.split(' ').any(|it| it == name).then(|| self.ignored.push(name.into()))
    }

    fn tensor(&mut self, field: Field) -> Parsed<TensorConfig> {
        let unnamed = field.problem("has no name");
        let unequal =
            field.problem("has a `reshape` with other elements or other -1s than its `dims`");
        let tensor = self.block(field, |config, fields| {
            // It only tells a client how to read the axes.
            fields.one("format", Ok)?;
            let reshape = |field| config.block(field, |_, fields| fields.all("shape", extent));
            Ok(TensorConfig {
                name: fields.one("name", Field::text)?.ok_or(unnamed)?,
                data_type: fields.one("data_type", data_type)?,
                dims: fields.all("dims", extent)?,
                reshape: fields.one("reshape", reshape)?,
            })
        })?;
        // The axes of any length pass through in their order, so the rest must agree between them.
        let runs = |shape: &[Option<usize>]| {
            let runs = shape.split(Option::is_none);
            Vec::from_iter(runs.map(|run| elements(&Vec::from_iter(run.iter().flatten().copied()))))
        };
        let agrees = tensor.reshape.as_ref().is_none_or(|shape| runs(shape) == runs(&tensor.dims));
        if agrees { Ok(tensor) } else { Err(unequal) }
    }

    fn version_policy(&mut self, fields: &mut Message) -> Parsed<()> {
        let latest = |_: &mut Self, fields: &mut Message| {
            Ok(Versions::Latest(fields.one("num_versions", Field::number)?.unwrap_or(1)))
        };
        let specific = |_: &mut Self, fields: &mut Message| {
            fields.all("versions", Field::number).map(Versions::Specific)
        };
        // Only one may be given, so another is left over and refused.
        let mut policy = fields.one("latest", |field| self.block(field, latest))?;
        if policy.is_none() {
            policy = fields.one("specific", |field| self.block(field, specific))?;
        }
        if policy.is_none() {
            policy = fields.one("all", |field| self.block(field, |_, _| Ok(Versions::All)))?;
        }
        self.versions = policy.unwrap_or_default();
        Ok(())
    }

    fn dynamic_batching(&mut self, fields: &mut Message) -> Parsed<()> {
        let delay = fields.one("max_queue_delay_microseconds", Field::number)?;
        self.batching.delay = Duration::from_micros(delay.unwrap_or(0));
        self.batching.preferred_sizes = fields.all("preferred_batch_size", Field::number)?;
        fields.one("default_queue_policy", |field| self.block(field, Self::queue_policy)).map(drop)
    }

    fn queue_policy(&mut self, fields: &mut Message) -> Parsed<()> {
        let is_reject = |word: &str| (word == "REJECT").then_some(());
        fields.one("timeout_action", |field| field.word("REJECT", is_reject))?;
        let timeout = fields.one("default_timeout_microseconds", Field::number)?;
        self.batching.timeout = timeout.filter(|time| *time > 0).map(Duration::from_micros);
        let limit = fields.one("max_queue_size", Field::number)?;
        self.batching.queue_limit = limit.filter(|limit| *limit > 0);
        Ok(())
    }

    fn instance_group(&mut self, fields: &mut Message) -> Parsed<()> {
        fields.one("name", Field::text)?;
        fields.all("profile", |field| {
            let other = field.problem("must be \"0\", since only a plan's first profile is used");
            if field.text()? == "0" { Ok(()) } else { Err(other) }
        })?;
        let is_few = |word: &str| integer(word).filter(|count| *count <= MOST_INSTANCES);
        let expected = format!("a number up to {MOST_INSTANCES}");
        let count = fields.one("count", |field| field.word(&expected, is_few))?.unwrap_or(1).max(1);
        let place = fields.one("kind", |field| {
            field.word("KIND_AUTO, KIND_GPU or KIND_CPU", |word| match word {
                "KIND_AUTO" => Some(Place::Any),
                "KIND_GPU" => Some(Place::Gpu(None)),
                "KIND_CPU" => Some(Place::Cpu),
                _ => None,
            })
        })?;
        let mut places = fields.all("gpus", |field| match place {
            Some(Place::Cpu) => Err(field.problem("cannot go with KIND_CPU")),
            _ => field.number().map(|index| Place::Gpu(Some(index))),
        })?;
        places.extend(places.is_empty().then_some(place.unwrap_or(Place::Any)));
        self.instances.extend(places.into_iter().map(|place| Instances { place, count }));
        Ok(())
    }

    fn optimization(&mut self, fields: &mut Message) -> Parsed<()> {
        let accelerators = |config: &mut Self, fields: &mut Message| {
            fields.all("gpu_execution_accelerator", |field| config.block(field, Self::accelerator))
        };
        fields.one("execution_accelerators", |field| self.block(field, accelerators)).map(drop)
    }

    /// The parameters that ONNX Runtime's backend passes to TensorRT.
    fn accelerator(&mut self, fields: &mut Message) -> Parsed<()> {
        fields.one("name", Field::text)?;
        fields.all("parameters", |field| {
            let start = field.problem("has");
            let (key, value) = entry(field, Field::text)?;
            match (&*key, &*value.to_lowercase()) {
                ("precision_mode", "fp16") | ("trt_fp16_enable", "1" | "true") => self.fp16 = true,
                ("precision_mode", "fp32") | ("trt_fp16_enable", "0" | "false") => {}
                ("trt_profile_min_shapes", _) => self.profile_shapes[0] = value,
                ("trt_profile_opt_shapes", _) => self.profile_shapes[1] = value,
                ("trt_profile_max_shapes", _) => self.profile_shapes[2] = value,
                _ if self.ignore(&key).is_some() => {}
                _ => return Err(format!("{start} {key:?} as {value:?}, which is not supported")),
            }
            Ok(())
        })?;
        Ok(())
    }
}

fn some_text(field: Field) -> Parsed<Option<String>> {
    Ok(Some(field.text()?).filter(|text| !text.is_empty()))
}

/// The file that a `platform` or a `backend` implies.
fn usual_file(field: Field) -> Parsed<Option<String>> {
    let start = field.problem("is");
    match &*field.text()? {
        "" => Ok(None),
        "tensorrt_plan" | "tensorrt" => Ok(Some(PLAN_FILE.into())),
        "onnxruntime_onnx" | "onnxruntime" => Ok(Some(ONNX_FILE.into())),
        other => Err(format!("{start} {other:?}, but only plans and ONNX models are served")),
    }
}

fn file_name(field: Field) -> Parsed<Option<String>> {
    let leaves = field.problem("must be the name of a file, with no folder");
    let name = some_text(field)?;
    if name.as_ref().is_some_and(|name| name.contains('/') || name == "..") {
        Err(leaves)
    } else {
        Ok(name)
    }
}

fn data_type(field: Field) -> Parsed<DataType> {
    let names = DataType::ALL.map(|it| format!("TYPE_{it}"));
    let find = |word: &str| names.iter().position(|name| name == word).map(|at| DataType::ALL[at]);
    field.word(&format!("one of {}", names.join(", ")), find)
}

fn extent(field: Field) -> Parsed<Option<usize>> {
    field.word("-1 or a length", |word| match word {
        "-1" => Some(None),
        _ => integer::<u32>(word).map(|extent| Some(extent as usize)),
    })
}

/// One entry of a map.
fn entry(field: Field, read: impl FnOnce(Field) -> Parsed<String>) -> Parsed<(String, String)> {
    let mut fields = field.message()?;
    let key = fields.one("key", Field::text)?.unwrap_or_default();
    let value = fields.one("value", read)?.unwrap_or_default();
    match fields.rest().next() {
        Some(other) => Err(other.problem("is neither `key` nor `value`")),
        None => Ok((key, value)),
    }
}

fn parameter(field: Field) -> Parsed<(String, String)> {
    entry(field, |value| Ok(value.message()?.one("string_value", Field::text)?.unwrap_or_default()))
}
