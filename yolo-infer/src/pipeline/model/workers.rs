//! Making each device's inference workers, and giving them JPEG decoders.

use std::{panic::resume_unwind, thread};

use trt::{Device, ErrorKind};
use trt_media::jpeg;

use super::{JpegDecoder, Workload};
use crate::{
    Detector,
    pipeline::{Error, Result, worker::Worker},
};

/// Makes workers of the detectors that `open` gives. Those are in the order of `gpus`, unless the
/// model runs on the CPU.
pub(super) fn start(
    open: impl FnOnce() -> Result<Vec<Detector>>,
    gpus: &[Device],
    workload: Workload,
    choice: JpegDecoder,
) -> Result<Vec<Worker>> {
    let gpu_decodes = match choice {
        JpegDecoder::Auto => workload.repays_gpu_jpeg() && !gpus.iter().any(Device::is_integrated),
        choice => choice == JpegDecoder::Gpu,
    };
    let decoders_for = |gpu| {
        let mut all = vec![jpeg::Decoder::new(gpu)?];
        while all.len() < workload.workers(gpu, true) {
            all.push(all[0].try_clone()?);
        }
        Ok(all)
    };
    let start_decoders = || gpus.iter().map(decoders_for).collect::<trt::Result<Vec<_>>>();
    let multiply = |detector| with_clones(detector, workload, gpu_decodes);
    // The decoders compile their kernels and take their memory while the engine loads.
    let (groups, decoders) = thread::scope(|scope| {
        let starting = gpu_decodes.then(|| scope.spawn(start_decoders));
        let groups = open().and_then(|all| all.into_iter().map(multiply).collect());
        (groups, starting.map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic))))
    });
    let groups: Vec<Vec<_>> = groups?;
    let is_on_gpus = groups.iter().all(|group| group[0].engine().is_some());
    let mut decoders = match decoders {
        Some(Ok(decoders)) if is_on_gpus => decoders,
        Some(unusable) if choice == JpegDecoder::Gpu => {
            let reason =
                unusable.err().map_or("the model runs on the CPU".into(), |why| why.to_string());
            return Err(Error::JpegDecoder { reason });
        }
        Some(Err(why)) => {
            tracing::debug!("JPEG files are decoded on the CPU, because {why}");
            Vec::new()
        }
        _ => Vec::new(),
    };

    let mut workers = Vec::new();
    for (device, group) in groups.into_iter().enumerate() {
        for detector in group {
            let jpeg = decoders.get_mut(device).and_then(Vec::pop);
            workers.push(Worker { detector, jpeg });
        }
    }
    Ok(workers)
}

/// `first`, and as many clones of it as the work can use and the GPU has room for.
fn with_clones(first: Detector, workload: Workload, gpu_decodes: bool) -> Result<Vec<Detector>> {
    let count = first.engine().map_or(1, |engine| workload.workers(engine.device(), gpu_decodes));
    let mut all = vec![first];
    while all.len() < count {
        match all[0].try_clone() {
            Ok(clone) => all.push(clone),
            Err(fault) if fault.kind() == ErrorKind::Fault => return Err(fault.into()),
            Err(why) => {
                tracing::debug!("fewer batches will overlap, because {why}");
                break;
            }
        }
    }
    Ok(all)
}
