//! `bert serve`. `trt_serve` does the HTTP and the routes, and `trt_bert` runs the requests in
//! shared batches.

mod model;

use model::Served;
use trt::ErrorKind;
use trt_bert::{
    Error, Model, Task,
    service::{Event, Service},
};
use trt_console::Result;

use crate::args;

pub fn run(args: &args::Serve) -> Result<()> {
    let options = args.model.options();
    args.server().run(move |monitor, alarm| {
        let tasks = [Task::Answer, Task::Embed, Task::Rerank, Task::Classify];
        let observe = move |event: Event| match event {
            Event::Tokenised(time) => monitor.tokenised(time),
            Event::Ran { sequences, tokens, padded, time } => {
                monitor.ran(sequences, tokens, padded, time);
            }
            // Only a new process can use the GPU again.
            Event::Failed(error @ Error::Trt(cause)) if cause.kind() == ErrorKind::Fault => {
                alarm.raise(error.clone().into());
            }
            Event::Failed(error) => tracing::warn!("{error}"),
            _ => {}
        };
        let service = Service::start(Model::open_for(&options, &tasks)?, observe)?;
        Ok(Served { service, options })
    })
}
