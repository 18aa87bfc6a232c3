//! Putting each GPU's contexts and JPEG decoders to work.

use std::{panic::resume_unwind, thread};

use trt::Device;
use yolo_infer::Detector;

use super::Workload;
use crate::{Failure, Result, args::JpegDecoder, jpeg, pipeline::Lane};

/// The lanes of the detectors that `open` gives, one of which is for each of `gpus`, if any is.
pub(super) fn around(
    open: impl FnOnce() -> Result<Vec<Detector>>,
    gpus: &[Device],
    workload: &Workload,
    choice: JpegDecoder,
) -> Result<Vec<Lane>> {
    let is_wanted = match choice {
        JpegDecoder::Auto => workload.repays_nvjpeg() && !gpus.iter().any(Device::is_integrated),
        choice => choice == JpegDecoder::Gpu,
    };
    // nvJPEG takes as long to start as the engine.
    let start = || gpus.iter().map(jpeg::Decoder::new).collect::<Result<Vec<_>, _>>();
    let (detectors, decoders) = thread::scope(|scope| {
        let starting = is_wanted.then(|| scope.spawn(start));
        (open(), starting.map(|thread| thread.join().unwrap_or_else(|p| resume_unwind(p))))
    });
    let detectors = detectors?;
    let is_on_gpus = detectors.iter().all(|detector| detector.engine().is_some());
    let mut decoders = match decoders {
        Some(Ok(decoders)) if is_on_gpus => decoders,
        Some(failed) if choice == JpegDecoder::Gpu => {
            let why = failed.err().unwrap_or("the model runs on the CPU".into());
            return Err(Failure::unavailable(
                format_args!("JPEG files cannot be decoded on the GPU: {why}"),
                "leave out --jpeg-decoder, or on a GPU with JPEG decoders, such as an A100 or H100, \
                 put nvJPEG's folder on LD_LIBRARY_PATH",
            ));
        }
        Some(Err(why)) => {
            tracing::debug!("JPEG files are decoded on the CPU, because {why}");
            Vec::new()
        }
        _ => Vec::new(),
    }
    .into_iter();

    let mut lanes = Vec::new();
    for detector in detectors {
        let first = Lane { jpeg: decoders.next(), detector };
        let gpu = first.detector.engine().map(|engine| engine.device());
        for _ in 1..gpu.map_or(1, |gpu| workload.lanes(gpu, first.jpeg.is_some())) {
            match first.try_clone() {
                Ok(lane) => lanes.push(lane),
                Err(fault) if fault.kind() == trt::ErrorKind::Fault => return Err(fault.into()),
                Err(why) => {
                    tracing::debug!("fewer batches will overlap, because {why}");
                    break;
                }
            }
        }
        lanes.push(first);
    }
    Ok(lanes)
}
