//! `bert serve`: the routes and their JSON.
//!
//! `trt_serve` does the HTTP and queues the requests, and `trt_bert` runs those that have gathered
//! as one batch.

mod requests;

use std::net::SocketAddr;

use serde::Serialize;
use trt::ErrorKind;
use trt_bert::{Answerer, Embedder, Error, Model, Task};
use trt_console::Result;
use trt_serve::{Reply, Request, Server};

use super::WithId;
use crate::{args, messages};

const ANSWER: &str = "/answer";
const EMBED: &str = "/embed";

pub fn run(args: &args::Serve) -> Result<()> {
    let server = Server {
        address: SocketAddr::new(args.host, args.port),
        routes: &[ANSWER, EMBED],
        queue_length: args.queue,
        max_body_bytes: args.max_bytes,
        wrong_route: |served, asked| {
            format!("this model serves {served}; start another server with --model for {asked}")
        },
    };
    let options = args.model.options();
    server.run(move |queue| {
        let model = Model::open_for(&options, &[Task::Answer, Task::Embed])?;
        model.warm_up()?;
        queue.ready(if matches!(model, Model::Answerer(_)) { ANSWER } else { EMBED });
        model.run_queue(
            |max_requests, max_bytes| queue.next_batch(max_requests, max_bytes),
            |batch| {
                let outcome = match &model {
                    Model::Answerer(answerer) => answer(answerer, batch),
                    Model::Embedder(embedder) => embed(embedder, batch),
                    _ => unreachable!("it was opened for one of these two"),
                };
                let Err(error) = outcome else { return };
                tracing::warn!("{error}");
                // Only a new process can use the GPU again.
                if matches!(&error, Error::Trt(error) if error.kind() == ErrorKind::Fault) {
                    queue.shut_down(error.into());
                }
            },
        );
        Ok(())
    })
}

/// Replies to a batch of `POST /answer`. The error is a failure of the model itself.
fn answer(answerer: &Answerer, batch: Vec<Request>) -> trt_bert::Result<()> {
    let (clients, records): (Vec<_>, Vec<_>) = read_each(batch, requests::question).unzip();
    reply_to_each(clients, answerer.answer_records(&records), |index, result| {
        Reply::json(&WithId { id: records[index].id(), result })
    })
}

/// The reply to a request that gave a list of `texts`.
#[derive(Serialize)]
struct Embeddings {
    embeddings: Vec<Vec<f32>>,
    truncated: Vec<bool>,
}

/// Replies to a batch of `POST /embed`. The error is a failure of the model itself.
fn embed(embedder: &Embedder, batch: Vec<Request>) -> trt_bert::Result<()> {
    let (clients, (asked, forms)): (Vec<_>, (Vec<_>, Vec<_>)) =
        read_each(batch, requests::texts).unzip();
    reply_to_each(clients, embedder.embed_requests(&asked), |index, found| {
        let id = forms[index].id.as_ref();
        if !forms[index].is_list {
            return Reply::json(&WithId { id, result: &found[0] });
        }
        let (embeddings, truncated) = found.into_iter().map(|it| (it.vector, it.truncated)).unzip();
        Reply::json(&WithId { id, result: Embeddings { embeddings, truncated } })
    })
}

/// Reads the body of each request. One that cannot be read gets its refusal, and is left out.
fn read_each<T>(
    batch: Vec<Request>,
    read: fn(&[u8]) -> Result<T>,
) -> impl Iterator<Item = (Request, T)> {
    batch.into_iter().filter_map(move |request| match read(request.body()) {
        Ok(asked) => Some((request, asked)),
        Err(failure) => {
            request.reply(Reply::bad_request(messages::of(&failure)));
            None
        }
    })
}

/// Sends each client its result or its own error, or sends them all the model's failure.
///
/// `success` makes the reply from a client's index and its result.
fn reply_to_each<T>(
    clients: Vec<Request>,
    outcomes: trt_bert::Result<Vec<trt_bert::Result<T>>>,
    success: impl Fn(usize, T) -> Reply,
) -> trt_bert::Result<()> {
    let outcomes = match outcomes {
        Ok(outcomes) => outcomes,
        Err(error) => {
            for client in clients {
                client.reply(Reply::internal_error(messages::of(&error)));
            }
            return Err(error);
        }
    };
    for (index, (client, outcome)) in clients.into_iter().zip(outcomes).enumerate() {
        client.reply(match outcome {
            Ok(result) => success(index, result),
            Err(error) => Reply::bad_request(messages::of(&error)),
        });
    }
    Ok(())
}
