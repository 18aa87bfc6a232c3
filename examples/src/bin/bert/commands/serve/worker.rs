//! The threads that take requests from the queue and run them together.

use std::{
    sync::{Mutex, mpsc::Receiver},
    thread,
};

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::Serialize;
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, mpsc::UnboundedSender, oneshot};
use trt::ErrorKind;

use super::http::error;
use crate::{
    args::ModelArgs,
    commands::answer::{Line, answer_records},
    failure::{Failure, Result},
    files::records::Record,
    model::{Head, Model, Task},
    text::embed::embed,
};

/// A group takes no more requests once it has this much text, which bounds its memory.
const GROUP_BYTES: usize = 128 << 10;
/// The most texts in one request, which bounds the reply.
const TEXTS: usize = 64;

pub struct Job {
    pub body: Vec<u8>,
    pub reply: oneshot::Sender<Response>,
    /// It is here so that a client that hangs up cannot free it while its text is still queued.
    pub _place: OwnedSemaphorePermit,
}

/// Opens the model and works until the queue closes. `tell` gets the task once the model is warm,
/// and any failure after which the process must end.
pub fn run(args: &ModelArgs, queue: Receiver<Job>, tell: &UnboundedSender<Result<Task>>) {
    let model = match Model::open(args, None).and_then(|model| model.warm_up().map(|()| model)) {
        Ok(model) => model,
        Err(failure) => return drop(tell.send(Err(failure))),
    };
    let task = if model.head() == Head::Span { Task::Answer } else { Task::Embed };
    let _ = tell.send(Ok(task));

    let queue = Mutex::new(queue);
    let next = || gather(&*queue.lock().ok()?, model.buckets.most.0);
    let work = || {
        while let Some(jobs) = next() {
            if let Some(fault) =
                reply(&model, task, jobs).filter(|failure| failure.kind == ErrorKind::Fault)
            {
                let _ = tell.send(Err(fault));
            }
        }
    };
    thread::scope(|threads| {
        // One tokenises while the other's batch is on the GPU.
        if model.gpu().is_some() {
            threads.spawn(work);
        }
        work();
    });
}

/// Waits for a job, and takes those behind it too.
fn gather(queue: &Receiver<Job>, most: usize) -> Option<Vec<Job>> {
    let mut jobs = vec![queue.recv().ok()?];
    while jobs.len() < most && jobs.iter().map(|job| job.body.len()).sum::<usize>() < GROUP_BYTES {
        let Ok(job) = queue.try_recv() else { break };
        jobs.push(job);
    }
    jobs.retain(|job| !job.reply.is_closed());
    Some(jobs)
}

/// Replies to every job, and returns the failure if the model itself failed.
fn reply(model: &Model, task: Task, jobs: Vec<Job>) -> Option<Failure> {
    let bodies = jobs.iter().map(|job| {
        serde_json::from_slice(job.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&job.body))
            .map_err(|cause| {
                Failure::new(format_args!("the request is not JSON: {cause}"), "send one object")
            })
    });
    let replies = match task {
        Task::Answer => answers(model, bodies),
        Task::Embed => vectors(model, bodies.collect()),
    };
    let failure =
        replies.as_ref().err().inspect(|failure| tracing::warn!("warning: {failure}")).cloned();
    let mut replies = replies.into_iter().flatten();
    for Job { reply, _place: place, .. } in jobs {
        // Freed first, so that a client's next request finds the place that its last one had.
        drop(place);
        let _ = reply.send(match (replies.next(), &failure) {
            (Some(reply), _) => {
                reply.unwrap_or_else(|failure| error(StatusCode::BAD_REQUEST, failure))
            }
            (None, failure) => {
                error(StatusCode::INTERNAL_SERVER_ERROR, failure.as_ref().expect("it failed"))
            }
        });
    }
    failure
}

fn answers(
    model: &Model,
    bodies: impl Iterator<Item = Result<Value>>,
) -> Result<Vec<Result<Response>>> {
    let records: Vec<_> = bodies.map(|fields| Record { place: String::new(), fields }).collect();
    let reply = |(found, record): (Result<_>, &Record)| {
        Ok(Json(Line { id: record.id(), answer: Some(&found?), error: None }).into_response())
    };
    Ok(answer_records(model, &records)?.into_iter().zip(&records).map(reply).collect())
}

#[derive(Serialize)]
#[serde(untagged)]
enum Vectors {
    One { embedding: Vec<f32>, truncated: bool },
    Many { embeddings: Vec<Vec<f32>>, truncated: Vec<bool> },
}

fn vectors(model: &Model, bodies: Vec<Result<Value>>) -> Result<Vec<Result<Response>>> {
    let asked: Vec<_> =
        bodies.iter().map(|body| texts_in(body.as_ref().map_err(Failure::clone)?)).collect();
    let all: Vec<_> = asked.iter().flatten().flat_map(|(texts, _)| texts).copied().collect();
    let mut found = embed(model, &all)?.into_iter();
    let mut reply = |(texts, is_list): (Vec<_>, bool)| {
        // All of its own are taken, even if one has failed.
        let own: Vec<_> = found.by_ref().take(texts.len()).collect();
        let own = own.into_iter().collect::<Result<Vec<_>>>()?;
        let mut own = own.into_iter().map(|found| (found.vector, found.truncated));
        let vectors = if is_list {
            let (embeddings, truncated) = own.unzip();
            Vectors::Many { embeddings, truncated }
        } else {
            let (embedding, truncated) = own.next().expect("each text has one");
            Vectors::One { embedding, truncated }
        };
        Ok(Json(vectors).into_response())
    };
    Ok(asked.into_iter().map(|asked| asked.and_then(&mut reply)).collect())
}

/// A request's texts, and whether it gave them as a list.
fn texts_in(body: &Value) -> Result<(Vec<&str>, bool)> {
    let list = body["texts"].as_array().filter(|list| list.len() <= TEXTS);
    let list = list.and_then(|list| list.iter().map(Value::as_str).collect());
    let found =
        list.map(|list| (list, true)).or_else(|| Some((vec![body["text"].as_str()?], false)));
    found.ok_or_else(|| {
        let help =
            format!("send {{\"text\": \"...\"}}, or {{\"texts\": [...]}} with at most {TEXTS}");
        Failure::new("the request's text is missing or not a string, or there are too many", help)
    })
}
