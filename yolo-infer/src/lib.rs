//! YOLOv5 detection on TensorRT.
//!
//! ```no_run
//! use yolo_infer::{Detector, Frame, PixelFormat};
//!
//! let mut detector = Detector::open("yolov5n.onnx")?;
//! let pixels = vec![0; 1280 * 720 * 3];
//! for found in detector.detect(Frame::new(&pixels, 1280, 720, PixelFormat::Bgr)?)? {
//!     println!("{} {:.2} at {}, {}", found.class, found.confidence, found.left, found.top);
//! }
//! # Ok::<(), yolo_infer::Error>(())
//! ```
//!
//! A model of masks, poses, rotated boxes or classes opens in the same way, and gives each result a
//! [`Shape`].
//!
//! On a GPU the frame is uploaded as it is; letterbox, engine, decoding and NMS then run there as
//! one CUDA graph. With no usable GPU or TensorRT, an ONNX model runs on the CPU.
//!
//! A [`Detector`] is all that a program needs if it has its own frames. The feature `pipeline` adds
//! everything else that the `yolo-infer` command does:
//!
//! | Module | Its job |
//! | --- | --- |
//! | `pipeline` | Runs a model on pictures, videos and streams, and gives you the results in order |
//! | `job` | Saves those results in a folder, with shards and resuming, as `detect.py` does |
//! | `zones`, `events` | Counts tracked objects at lines and zones; stores the events and sends them on |
//! | `live` | Shows a running job as a web page, and as metrics |
//! | `validation` | Measures a model's accuracy on labelled images, as `val.py` does |
//! | `eval` | Reads true boxes, and computes mAP |
//! | `render`, `output` | Draws boxes; writes label files, CSV and JSON |
//! | `plan` | Builds a plan, with INT8 calibration if you ask |
//! | `bench` | Times a model against its bare engine |
//! | `media` | Sources and frames: the crate `trt-media` |

#![deny(unsafe_code)]

#[cfg(feature = "pipeline")]
pub mod bench;
mod builder;
mod detect;
mod detector;
mod error;
#[cfg(feature = "pipeline")]
pub mod eval;
#[cfg(feature = "pipeline")]
pub mod events;
mod frame;
#[cfg(feature = "pipeline")]
pub mod job;
#[cfg(feature = "pipeline")]
pub mod live;
mod model;
#[cfg(feature = "pipeline")]
pub mod output;
#[cfg(feature = "pipeline")]
pub mod pipeline;
#[cfg(feature = "pipeline")]
pub mod plan;
#[cfg(feature = "pipeline")]
pub mod render;
mod shape;
pub mod track;
#[cfg(feature = "pipeline")]
pub mod validation;
#[cfg(feature = "pipeline")]
pub mod zones;

pub use builder::DetectorBuilder;
pub use detect::letterbox::Letterbox;
pub use detect::{Detection, Thresholds};
pub use detector::Detector;
pub use error::{Error, Result};
pub use frame::{Frame, PixelFormat};
pub use model::{InputPixels, Layout, Task, names::COCO_NAMES};
pub use shape::{Keypoint, Mask, RotatedBox, Shape};
pub use trt;
pub use trt::Backend;
#[cfg(feature = "pipeline")]
pub use trt_media as media;
use trt_media::yuv;
pub use yuv::{YuvMatrix, YuvRange};
