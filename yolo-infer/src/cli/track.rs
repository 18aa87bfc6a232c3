//! `yolo-infer track`.

use trt_console::Result;
use trt_io::counted;
use yolo_infer::track::{Tracker, mot};

use crate::{args::TrackArgs, detect};

pub fn run(args: &TrackArgs) -> Result<()> {
    let (Some(input), Some(rate), Some(output)) = (&args.detections, args.fps, &args.save_mot)
    else {
        return detect::run_job(&args.detect, args.settings()?);
    };
    let objects = mot::track(input, rate, Tracker::new(args.tracker()), output)?;
    tracing::info!("{} saved to {}", counted(objects as usize, "track"), output.display());
    Ok(())
}
