//! Detecting objects in pictures, videos and streams, with the results in order.
//!
//! A [`Pipeline`] reads and decodes its sources on several threads while a [`Model`] runs on what
//! is already decoded, and hands each result to a closure of yours. It writes no files; for that
//! there is [`job`](crate::job). A process can run any number of pipelines, at once or in turn.
//!
//! ```no_run
//! use yolo_infer::pipeline::{Error, Model, ModelSettings, Pipeline, Step, Workload};
//!
//! fn main() -> Result<(), Error> {
//!     let pipeline = Pipeline::default();
//!     let sources = pipeline.sources(&["photos/".into(), "clip.mp4".into()])?;
//!     let settings = ModelSettings { weights: Some("yolov5n".into()), ..Default::default() };
//!     let mut model = Model::open(&settings, Workload::of(&sources), |_download| {})?;
//!
//!     pipeline.run(&mut model, &sources, |source, step| {
//!         let name = source.origin.shown();
//!         match step {
//!             Step::Found(found) => println!("{name}: {} objects", found.detections.len()),
//!             Step::Ended => println!("{name} has ended"),
//!             Step::Failed(reason) => eprintln!("{name} is skipped: {reason}"),
//!         }
//!         Ok(())
//!     })
//! }
//! ```

pub(crate) mod demo;
mod error;
mod feed;
mod frames;
pub(crate) mod model;
mod run;
mod stages;
mod step;
mod videos;
pub(crate) mod weights;
mod worker;

use std::{fs::File, path::PathBuf, thread, time::Duration};

pub use error::{Error, Result};
pub use model::{JpegDecoder, Model, ModelSettings, Workload};
pub use step::{Found, Moment, Step, Times};
pub use trt_fetch::Progress as DownloadProgress;
use trt_media::{
    CancellationToken, Client,
    source::{self, Kind, Lister, Origin, Source},
    video::{Camera, Tool},
};

/// How sources are read. See the [module's page](self) for a whole program.
#[derive(Debug, Clone)]
pub struct Pipeline {
    /// How many threads read and decode pictures. A job has as many again to save them. The default
    /// is one for each core, up to 16.
    pub threads: usize,
    /// Whether [`Found::pixels`] holds each picture and frame, and not only its size. That is
    /// slower where the GPU decodes them. The default is `false`.
    pub keep_pixels: bool,
    /// Whether [`Found::pixels`] holds each frame of a video or a stream even without `keep_pixels`, but
    /// where it was decoded, which may be on a GPU. That costs no copy. The default is `false`.
    pub keep_frames: bool,
    /// Whether the model's GPU decodes the videos and streams that [suit it](trt_media::nvdec). The
    /// default is `true`.
    pub gpu_decodes_video: bool,
    /// Look at every Nth frame of a video or a stream. The default is 1.
    pub frame_stride: usize,
    /// How long a download or a stream may be silent. The download then fails, and the stream is
    /// connected again. The default is 10 seconds.
    pub timeout: Duration,
    /// How long all the streams may be silent before one is reported as failed and the run ends.
    /// By default they are retried for ever.
    pub give_up_after: Option<Duration>,
    /// What is asked of sources that are cameras.
    pub camera: Camera,
    /// Stops the run. The pipeline only watches this token, so other work can share it.
    ///
    /// A thread that is blocked on a silent pipe or server ends only when that read returns.
    pub cancel: CancellationToken,
}

impl Default for Pipeline {
    fn default() -> Self {
        Self {
            threads: thread::available_parallelism().map_or(1, usize::from).min(16),
            keep_pixels: false,
            keep_frames: false,
            gpu_decodes_video: true,
            frame_stride: 1,
            timeout: Duration::from_secs(10),
            give_up_after: None,
            camera: Camera::default(),
            cancel: CancellationToken::new(),
        }
    }
}

impl Pipeline {
    /// Lists the sources that some names stand for, and checks that each kind can be read here.
    ///
    /// A name is a file, a folder, a glob, a list, a URL, a camera or a GStreamer pipeline. No names
    /// at all give the demo picture.
    ///
    /// ```
    /// let sources = yolo_infer::pipeline::Pipeline::default().sources(&[])?;
    /// assert_eq!(sources[0].origin.shown(), "shapes.jpg");
    /// # Ok::<(), yolo_infer::pipeline::Error>(())
    /// ```
    pub fn sources(&self, names: &[PathBuf]) -> Result<Vec<Source>> {
        let all = source::named(match names {
            [] => vec![(demo::ORIGIN, Kind::Picture)],
            names => Lister::all(names, &self.client())?,
        });
        for source in all.iter().filter(|source| source.kind != Kind::Picture) {
            Tool::for_reading(&source.origin)?;
            // Among several sources, a camera that is unplugged is waited for.
            if let Origin::Camera(path) = &source.origin
                && all.len() == 1
                && let Err(error) = File::open(path)
            {
                return Err(Error::input(
                    format_args!("cannot open the camera {}: {error}", path.display()),
                    "`ls /dev/video*` lists the cameras, and their users must be in the group `video`",
                ));
            }
        }
        if self.camera != Camera::default() && !all.iter().any(|source| source.origin.is_camera()) {
            tracing::warn!(
                "the --camera flags are ignored (`Pipeline::camera`): no source is csi://N or a \
                 camera's index"
            );
        }
        Ok(all)
    }

    /// Runs the model on every picture and frame, and calls `on_step` with the results.
    ///
    /// The calls come on this thread, in the order of the sources. Streams come last and take turns.
    /// So do the frames of neighbouring video files, if the GPU decodes and their pixels are not kept.
    /// A source that cannot be read is a [`Step::Failed`], and the others go on.
    ///
    /// The run ends early with the first error of the model or of `on_step`, or with
    /// [`Error::Cancelled`]. After a cancellation the model can be used again.
    pub fn run<'a, E: From<Error>>(
        &self,
        model: &mut Model,
        sources: impl IntoIterator<Item = &'a Source>,
        on_step: impl FnMut(&'a Source, Step) -> Result<(), E>,
    ) -> Result<(), E> {
        let sources = Vec::from_iter(sources);
        self.run_saving(model, &sources, &|_, _| Ok(Ok(())), on_step)?;
        Ok(self.check_cancelled()?)
    }

    pub(crate) fn check_cancelled(&self) -> Result<()> {
        if self.cancel.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }

    pub(crate) fn client(&self) -> Client {
        Client::new(self.timeout)
    }
}

/// Up to `most` of the items, evenly spread, to stand for them all.
pub(crate) fn spread<T>(all: &[T], most: usize) -> impl Iterator<Item = &T> {
    let count = all.len().min(most);
    (0..count).map(move |index| &all[index * all.len() / count])
}
