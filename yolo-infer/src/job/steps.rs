//! A pipeline that runs in the background, for a caller that asks for each result.

use std::{path::PathBuf, task::Poll, thread, time::Duration};

use crossbeam_channel::{Receiver, RecvTimeoutError, bounded};
use trt_media::CancellationToken;

use super::{Settings, tracking};
use crate::{
    Detector, Thresholds,
    pipeline::{Error, Model, Pipeline, Result, Step},
    track,
};

/// The steps of a [`Pipeline`], each with the title of its source. No files are written.
///
/// Dropping it stops the work. A failure of the run is its last item.
///
/// ```no_run
/// use yolo_infer::{Detector, job::Steps, pipeline::{Pipeline, Step}, track};
///
/// let detector = Detector::open("yolov5n.onnx")?;
/// let tracker = Some(track::Settings::default());
/// for item in Steps::start(detector, Pipeline::default(), &["door.mp4".into()], tracker)? {
///     if let (_, Step::Found(found)) = item? {
///         println!("{:?}", Vec::from_iter(found.detections.iter().map(|object| object.id)));
///     }
/// }
/// # Ok::<(), yolo_infer::pipeline::Error>(())
/// ```
#[derive(Debug)]
pub struct Steps {
    items: Receiver<Result<(String, Step)>>,
    cancel: CancellationToken,
}

impl Steps {
    /// Starts on the [sources](Pipeline::sources) with these names. With `track`, objects get ids as
    /// they do in a job, and the tracker chooses the detector's confidence.
    pub fn start(
        mut detector: Detector,
        mut pipeline: Pipeline,
        names: &[PathBuf],
        track: Option<track::Settings>,
    ) -> Result<Self> {
        let sources = pipeline.sources(names)?;
        pipeline.cancel = pipeline.cancel.child();
        let cancel = pipeline.cancel.clone();
        let settings = Settings { pipeline, track, ..Settings::default() };
        tracking::check(&settings, &sources)?;
        let mut tracking = tracking::Tracking::new(&settings)?;
        if let Some(track) = track {
            let confidence = track.detector_confidence();
            detector.set_thresholds(Thresholds { confidence, ..detector.thresholds().clone() })?;
        }
        // With no room in it, a stream's frame does not grow stale while the caller is busy.
        let (to_caller, items) = bounded(0);
        thread::spawn(move || {
            let ran =
                settings.pipeline.run(&mut Model::from(detector), &sources, |source, mut step| {
                    tracking.follow(source, &mut step)?;
                    let item = (source.origin.title().into_owned(), step);
                    to_caller.send(Ok(item)).map_err(|_| Error::Cancelled)
                });
            // The caller no longer listens if it has cancelled the run.
            _ = ran.map_err(|error| to_caller.send(Err(error)).is_ok());
        });
        Ok(Self { items, cancel })
    }

    /// Like `next`, but gives `Poll::Pending` if nothing has come within `patience`.
    pub fn next_within(&self, patience: Duration) -> Poll<Option<Result<(String, Step)>>> {
        match self.items.recv_timeout(patience) {
            Err(RecvTimeoutError::Timeout) => Poll::Pending,
            item => Poll::Ready(item.ok()),
        }
    }
}

impl Iterator for Steps {
    type Item = Result<(String, Step)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.items.recv().ok()
    }
}

impl Drop for Steps {
    fn drop(&mut self) {
        self.cancel.cancel();
    }
}
