//! Puts tonic's framing and statuses behind axum's traits, so that a gRPC method is a plain handler.

use std::{marker::PhantomData, sync::Arc};

use axum::{
    body::Body,
    extract::{FromRequest, Request},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use bytes::{Buf, Bytes};
use prost::{
    DecodeError, Message,
    encoding::{DecodeContext, WireType, decode_key, skip_field},
};
use tonic::{
    Code, Status, Streaming,
    codec::{DecodeBuf, Decoder, EncodeBody, EncodeBuf, Encoder},
};

use crate::{
    Refusal,
    tensors::{
        messages::infer::{CONTENTS, INPUTS, RAW_CONTENTS},
        service::{Service, check_encoding},
    },
};

/// The most bytes of a message, apart from its tensors' values. Two bytes can decode to a struct of
/// two hundred, so the limit on the whole message would not bound the memory.
const MOST_BESIDE_VALUES: usize = 256 << 10;
/// The most bytes of a refusal. Clients drop a status that has over 8 KiB once it is escaped.
const LONGEST_REFUSAL: usize = 2000;

/// The one message of a call or of its reply.
pub(super) struct Proto<M>(pub M);

impl<M: Message + Default> FromRequest<Arc<Service>> for Proto<M> {
    type Rejection = Refusal;

    async fn from_request(request: Request, service: &Arc<Service>) -> Result<Self, Refusal> {
        check_encoding(request.headers().get("grpc-encoding"))?;
        let limit = service.body_bytes;
        let refuse = |status: Status| match status.code() {
            Code::OutOfRange | Code::ResourceExhausted => Refusal::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format_args!("the request is over {limit} bytes"),
            ),
            _ => Refusal::invalid(status.message()),
        };
        let mut messages = Streaming::new_request(Whole, request.into_body(), None, Some(limit));
        let first = messages.message().await.map_err(refuse)?;
        let (Some(bytes), None) = (first, messages.message().await.map_err(refuse)?) else {
            return Err(Refusal::invalid("a call must have exactly one message"));
        };
        if beside_values(&bytes, true).map_err(Refusal::invalid)? > MOST_BESIDE_VALUES {
            return Err(Refusal::invalid(format_args!(
                "the request's names, shapes and parameters are over {MOST_BESIDE_VALUES} bytes"
            )));
        }
        M::decode(bytes).map(Self).map_err(Refusal::invalid)
    }
}

impl<M: Message + 'static> IntoResponse for Proto<M> {
    fn into_response(self) -> Response {
        let message = tokio_stream::once(Ok(self.0));
        let body =
            EncodeBody::new_server(Encode(PhantomData), message, None, Default::default(), None);
        ([(header::CONTENT_TYPE, "application/grpc")], Body::new(body)).into_response()
    }
}

/// Renders a refusal as a status.
pub(super) fn refuse(refusal: Refusal, _path: &str) -> Response {
    let message = &refusal.message[..refusal.message.floor_char_boundary(LONGEST_REFUSAL)];
    Status::new(refusal.grpc_code().into(), message).into_http()
}

/// Counts the bytes of a request, or else of one of its inputs, that are not a tensor's values.
fn beside_values(mut message: &[u8], is_request: bool) -> Result<usize, DecodeError> {
    let mut count = 0;
    while !message.is_empty() && count <= MOST_BESIDE_VALUES {
        let (tag, wire_type) = decode_key(&mut message)?;
        let mut field = message;
        skip_field(wire_type, tag, &mut message, DecodeContext::default())?;
        field = &field[..field.len() - message.len()];
        count += 2 + match (is_request, tag, wire_type) {
            (true, RAW_CONTENTS, _) | (false, CONTENTS, _) => 0,
            (true, INPUTS, WireType::LengthDelimited) => {
                prost::decode_length_delimiter(&mut field)?;
                beside_values(field, false)?
            }
            _ => field.len(),
        };
    }
    Ok(count)
}

/// Takes a message's bytes out of tonic's buffer, with no copy.
struct Whole;

impl Decoder for Whole {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf) -> Result<Option<Bytes>, Status> {
        Ok(Some(message.copy_to_bytes(message.remaining())))
    }
}

/// Writes a message into a buffer that grows only once.
struct Encode<M>(PhantomData<M>);

impl<M: Message> Encoder for Encode<M> {
    type Item = M;
    type Error = Status;

    fn encode(&mut self, message: M, buffer: &mut EncodeBuf) -> Result<(), Status> {
        buffer.reserve(message.encoded_len());
        message.encode(buffer).map_err(|error| Status::internal(error.to_string()))
    }
}

#[test]
fn values_are_free_and_a_flood_of_empty_inputs_is_not() {
    use crate::tensors::messages::infer::{Contents, InferRequest, Input};
    let count = |inputs, raw_input_contents| {
        let request = InferRequest { inputs, raw_input_contents, ..Default::default() };
        beside_values(&request.encode_to_vec(), true).unwrap()
    };
    let contents = Some(Contents { fp32_contents: vec![1.0; 1 << 17], ..Default::default() });
    assert!(
        count(vec![Input { contents, ..Default::default() }], vec![vec![7; 1 << 20].into()]) < 16
    );
    assert!(count(vec![Input::default(); 1 << 18], Vec::new()) > MOST_BESIDE_VALUES);
    assert!(beside_values(&[0x2a, 0x7f, 0], true).is_err());
}
