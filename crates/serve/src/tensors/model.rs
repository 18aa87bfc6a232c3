//! One version of a model, and the path that every inference takes to it.

use std::{
    panic::{self, AssertUnwindSafe},
    path::Path,
    time::Instant,
};

use tokio::task;

use super::{
    Backend, Config, DataType, Runner, Signature, Tensor,
    interface::{Given, Interface, Port},
    layout::{self, Stamp},
    statistics::Statistics,
};
use crate::{Charge, Handle, Refusal, bodies::Holding};

/// Converting more numbers than this would hold up a thread's other requests.
const QUICK_NUMBERS: usize = 64 << 10;

pub(super) struct Model {
    pub name: String,
    pub version: u64,
    /// The name of its file.
    pub file: String,
    pub config: Config,
    /// Its folder as it was just before it was opened.
    pub stamp: Stamp,
    pub signature: Signature,
    pub interface: Interface,
    pub statistics: Statistics,
    pub runner: Box<dyn Runner>,
    handle: Handle,
}

/// A request for an inference, from either transport.
pub(super) struct Request {
    pub inputs: Vec<Given>,
    /// The names of the outputs that it wants. With none, it wants all.
    pub outputs: Vec<String>,
    pub charge: Charge,
}

/// The result of a [`Request`].
pub(super) struct Reply {
    pub version: u64,
    pub outputs: Vec<(String, DataType, Tensor)>,
}

impl Model {
    /// Opens the model in a version's folder, and warms it up.
    pub fn open(
        backend: &dyn Backend,
        handle: &Handle,
        (name, version): (&str, u64),
        folder: &Path,
        config: &Config,
    ) -> Result<Self, String> {
        let stamp = Stamp::of(folder);
        let file = layout::file(folder, config)?;
        // One odd model must not take the others with it.
        let opened = panic::catch_unwind(AssertUnwindSafe(|| backend.open(&file, config)));
        let (signature, runner) =
            opened.map_err(|_| "opening it panicked\nhelp: report this as a bug")??;
        Ok(Self {
            name: name.into(),
            version,
            file: file.file_name().unwrap_or_default().to_string_lossy().into(),
            config: config.clone(),
            stamp,
            interface: Interface::new(&signature, config)?,
            signature,
            statistics: Statistics::new(handle.metrics(), name, version),
            runner,
            handle: handle.clone(),
        })
    }

    /// Checks a request, runs it, and counts it.
    pub async fn infer(&self, request: Request) -> Result<Reply, Refusal> {
        let started = Instant::now();
        let run = async {
            let ports = self.interface.check_outputs(&request.outputs)?;
            let numbers: usize = request.inputs.iter().map(|it| it.values.numbers()).sum();
            let check = || self.interface.check_inputs(request.inputs);
            let (inputs, rows) =
                if numbers <= QUICK_NUMBERS { check() } else { task::block_in_place(check) }?;
            // A queued input counts against the server's budget, even if its client has gone.
            let inputs = inputs.into_iter().map(|Tensor { shape, bytes }| {
                Tensor::new(shape, Holding { bytes, _held: request.charge.clone() })
            });
            let finished = self.handle.in_time(self.runner.run(inputs.collect())).await??;
            let give = |port: &Port| {
                Ok((port.info.name.clone(), port.info.data_type, port.give(&finished.outputs)?))
            };
            let outputs = ports.into_iter().map(give).collect::<Result<_, Refusal>>()?;
            self.statistics.succeeded(started.elapsed(), rows, &finished);
            Ok(Reply { version: self.version, outputs })
        };
        run.await.inspect_err(|_| self.statistics.failed(started.elapsed()))
    }
}

/// Refuses the parameter of an input or an output that asks for an extension which this server lacks.
/// Any other is a note that changes no result.
pub(super) fn check_parameter(name: &str) -> Result<(), Refusal> {
    match name {
        "shared_memory_region" => Err(Refusal::invalid(NO_SHARED_MEMORY)),
        "classification" => Err(Refusal::invalid(
            "the classification extension is not supported\nhelp: ask for the output itself, and rank its values",
        )),
        _ => Ok(()),
    }
}

pub(super) const NO_SHARED_MEMORY: &str =
    "shared memory is not supported\nhelp: send the tensors in the request, as binary data";
