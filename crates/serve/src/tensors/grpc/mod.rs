//! The protocol over gRPC.

mod proto;

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Extension, Router,
    extract::{self, FromRequest, State},
    http::{StatusCode, Uri},
    routing::post,
};
use bytes::Bytes;

use self::proto::Proto;
use super::{
    DataType,
    interface::Given,
    messages::{
        Answer, ControlRequest, IndexRequest, ModelName, TensorMetadata,
        config::ConfigReply,
        infer::{Contents, InferReply, InferRequest, Input},
    },
    model::{Request, check_parameter},
    service::{Service, unsupported},
    tensor::signed,
    values::Values,
};
use crate::{Charge, Listener, Refusal, Transport};

const SERVICE: &str = "/inference.GRPCInferenceService";

type Served = State<Arc<Service>>;

pub(super) fn listener(address: SocketAddr, service: &Arc<Service>) -> Listener {
    let live = async |_: Proto<()>| Proto(Answer { is_so: true });
    let ready = async |it: Served, _: Proto<()>| Proto(Answer { is_so: it.is_ready() });
    let metadata = async |_: Proto<()>| Proto(Service::metadata());
    let model_ready = async |it: Served, Proto(model)| {
        Proto(Answer { is_so: it.check_model_ready(&model).is_ok() })
    };
    let model_metadata = async |it: Served, Proto(model)| it.model_metadata(&model).map(Proto);
    let config = async |it: Served, Proto(model)| {
        it.model_config(&model).map(|config| Proto(ConfigReply { config }))
    };
    let statistics = async |it: Served, Proto(model)| it.statistics(&model).map(Proto);
    let index =
        async |State(it): Served, Proto(IndexRequest { ready })| it.index(ready).await.map(Proto);
    let load = async |State(it): Served, Proto(ControlRequest { model_name, parameters })| {
        it.load(model_name, parameters.keys().next()).await.map(Proto)
    };
    let unload = async |State(it): Served, Proto(ControlRequest { model_name, .. })| {
        it.unload(model_name).await.map(Proto)
    };
    // Clients often begin with this, and there is never a region to unregister.
    let unregister = async |_: Proto<()>| Proto(());
    // gRPC has one status for every method that a server lacks.
    let other =
        async |uri: Uri| Refusal { status: StatusCode::NOT_IMPLEMENTED, ..unsupported(uri.path()) };
    let methods = Router::new()
        .route("/ServerLive", post(live))
        .route("/ServerReady", post(ready))
        .route("/ServerMetadata", post(metadata))
        .route("/ModelReady", post(model_ready))
        .route("/ModelMetadata", post(model_metadata))
        .route("/ModelConfig", post(config))
        .route("/ModelStatistics", post(statistics))
        .route("/ModelInfer", post(infer))
        .route("/RepositoryIndex", post(index))
        .route("/RepositoryModelLoad", post(load))
        .route("/RepositoryModelUnload", post(unload))
        .route("/SystemSharedMemoryUnregister", post(unregister))
        .route("/CudaSharedMemoryUnregister", post(unregister));
    Listener {
        address,
        transport: Transport::Http2,
        router: Router::new().nest(SERVICE, methods).fallback(other).with_state(service.clone()),
        is_open: |path| matches!(path.strip_prefix(SERVICE), Some("/ServerLive" | "/ServerReady")),
        refuse: proto::refuse,
    }
}

async fn infer(
    State(service): Served,
    Extension(charge): Extension<Charge>,
    request: extract::Request,
) -> Result<Proto<InferReply>, Refusal> {
    service.handle.check_room()?;
    let Proto(InferRequest { model_name, model_version, id, inputs, outputs, raw_input_contents }) =
        Proto::from_request(request, &service).await?;
    let of_inputs = inputs.iter().flat_map(|input| input.parameters.keys());
    let of_outputs = outputs.iter().flat_map(|output| output.parameters.keys());
    of_inputs.chain(of_outputs).try_for_each(|name| check_parameter(name))?;
    let inputs = given(inputs, raw_input_contents)?;
    let outputs = outputs.into_iter().map(|output| output.name).collect();
    let model = ModelName { name: model_name, version: model_version };

    let reply = service.infer(&model, Request { inputs, outputs, charge }).await?;
    let (outputs, raw_output_contents) = (reply.outputs.into_iter())
        .map(|(name, data_type, tensor)| {
            let (datatype, shape) = (data_type.to_string(), signed(&tensor.shape));
            (TensorMetadata { name, datatype, shape }, tensor.bytes)
        })
        .unzip();
    let (model_name, model_version) = (model.name, reply.version.to_string());
    Ok(Proto(InferReply { model_name, model_version, id, outputs, raw_output_contents }))
}

/// Gives each input its values. Either all of those are raw, or none is.
fn given(inputs: Vec<Input>, raw: Vec<Bytes>) -> Result<Vec<Given>, Refusal> {
    let is_typed =
        |input: &Input| input.contents.as_ref().is_some_and(|it| *it != Contents::default());
    if !raw.is_empty() && (raw.len() != inputs.len() || inputs.iter().any(is_typed)) {
        return Err(Refusal::invalid(format_args!(
            "there are {} raw_input_contents for {} inputs\nhelp: give one for each input and no `contents`, or none",
            raw.len(),
            inputs.len()
        )));
    }
    let mut raw = raw.into_iter();
    let given = inputs.into_iter().map(|Input { name, datatype, shape, contents, .. }| {
        let values =
            raw.next().map_or_else(|| typed(contents.unwrap_or_default(), &datatype), Values::Raw);
        Given { name, datatype, shape, values }
    });
    Ok(given.collect())
}

/// The values in the field that the protocol has for a type. It has none for 16-bit floats.
fn typed(contents: Contents, datatype: &str) -> Values {
    fn integers(values: Vec<impl Into<i64>>) -> Values {
        Values::Integers(values.into_iter().map(Into::into).collect())
    }
    match DataType::ALL.into_iter().find(|it| it.name() == datatype) {
        Some(DataType::Bool) => integers(contents.bool_contents),
        Some(DataType::Uint8) => integers(contents.uint_contents),
        Some(DataType::Int8 | DataType::Int32) => integers(contents.int_contents),
        Some(DataType::Int64) => integers(contents.int64_contents),
        Some(DataType::Fp32) => {
            Values::Floats(contents.fp32_contents.into_iter().map(f64::from).collect())
        }
        Some(DataType::Fp16 | DataType::Bf16) | None => Values::Raw(Bytes::new()),
    }
}
