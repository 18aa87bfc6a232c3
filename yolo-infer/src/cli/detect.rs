//! `yolo-infer detect`.

use std::{collections::BTreeMap, time::Instant};

use trt::{Onnx, PlanProblem, Verification};
use yolo_infer::{Detection, Detector, Error, Frame, PixelFormat};

use crate::{
    args::DetectArgs,
    demo,
    failure::{Failure, program, quote},
    output::Results,
    source::{self, Picture},
};

pub fn run(args: &DetectArgs) -> Result<(), Failure> {
    let pictures =
        args.source.as_deref().map_or_else(|| Ok(vec![Picture::demo()]), source::list)?;
    Results::check(args, &pictures)?;
    if args.save_conf && !args.save_txt {
        tracing::warn!("--save-conf does nothing without --save-txt");
    }
    let mut detector = open(args)?;
    announce(&detector);

    let mut results = Results::new(args, &pictures);
    let (mut detections, mut skipped) = (Vec::new(), 0);
    for (index, picture) in pictures.iter().enumerate() {
        let title = format!("image {}/{} {}", index + 1, pictures.len(), picture.path.display());
        let image = match picture.decode() {
            Ok(image) => image,
            Err(reason) => {
                tracing::error!("{title}: skipped: {reason}");
                skipped += 1;
                continue;
            }
        };
        let (width, height) = image.dimensions();
        let started = Instant::now();
        detector
            .detect_into(Frame::new(&image, width, height, PixelFormat::Rgb)?, &mut detections)?;
        let milliseconds = started.elapsed().as_secs_f64() * 1e3;
        tracing::info!(
            "{title}: {width}x{height} {}, {milliseconds:.1}ms",
            tally(&detections, detector.names())
        );
        results.save(index, image, &detections, detector.names())?;
    }

    results.summarize();
    if args.weights.is_none() {
        tracing::info!("{}", demo::next_steps());
    }
    if skipped > 0 {
        let problem = format!("{skipped} of {} images could not be read", pictures.len());
        return Err(Failure::new(
            problem,
            "the lines above give each reason; convert or replace those files",
        ));
    }
    Ok(())
}

fn open(args: &DetectArgs) -> Result<Detector, Failure> {
    crate::load_plugins(&args.plugins)?;
    let builder = Detector::builder().backend(args.device).load_options(args.gate.options());
    let mut detector = match &args.weights {
        None => builder.open_onnx(&Onnx::from_bytes(demo::MODEL)?)?,
        Some(weights) => builder.open(weights).map_err(|error| {
            use PlanProblem::*;
            let rebuild = matches!(
                error,
                Error::Trt(trt::Error::Plan {
                    problem: OtherDevice { .. }
                        | OtherArchitecture { .. }
                        | OtherRelease { .. }
                        | OtherPlatform { .. },
                    ..
                })
            );
            let model = Some(weights.with_extension("onnx")).filter(|model| model.exists());
            let model = model.map_or("MODEL.onnx".into(), |model| quote(&model));
            let failure = Failure::from(error);
            if rebuild {
                failure.suggest(format!("{} build --weights {model}", program()))
            } else {
                failure
            }
        })?,
    };
    detector.set_thresholds(args.thresholds())?;
    Ok(detector)
}

fn announce(detector: &Detector) {
    let ((width, height), classes) = (detector.input_size(), detector.names().len());
    let place = match detector.engine() {
        Some(engine) => {
            if engine.verification() == Verification::Unverified {
                tracing::warn!(
                    "nothing tells which GPU this plan was built for, so that was not checked"
                );
            }
            let tensorrt =
                trt::release().map_or(String::new(), |release| format!(" with {release}"));
            format!("GPU {}, {}{tensorrt}", engine.device().index(), engine.device().model().name)
        }
        None => "the CPU".into(),
    };
    tracing::info!("Detecting {classes} classes at {width}x{height} on {place}");
}

/// As in "4 persons, 1 bus".
fn tally(detections: &[Detection], names: &[String]) -> String {
    let mut counts = BTreeMap::new();
    for detection in detections {
        *counts.entry(detection.class).or_insert(0) += 1;
    }
    let count = |(&class, &n): (&usize, &usize)| {
        format!("{n} {}{}", names[class], if n > 1 { "s" } else { "" })
    };
    let parts: Vec<_> = counts.iter().map(count).collect();
    if parts.is_empty() { "(no detections)".into() } else { parts.join(", ") }
}
