//! Drawing labelled boxes, masks and poses on pictures and video frames, and cutting objects out of them.
//!
//! ```no_run
//! use yolo_infer::{Detector, Frame, PixelFormat, render::{Painter, Style}};
//!
//! let mut detector = Detector::open("yolov5n.onnx")?;
//! let mut picture = image::open("bus.jpg")?.into_rgb8();
//! let frame = Frame::new(&picture, picture.width(), picture.height(), PixelFormat::Rgb)?;
//! let found = detector.detect(frame)?;
//!
//! Painter::new(detector.names(), Style::default()).draw(&mut picture, &found);
//! picture.save("boxes.jpg")?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Painter`] draws on any [`Canvas`]. That includes a video frame, which stays in YUV. Names may be
//! in any script: a bundled font is tried first, and then the fonts that are installed.

pub(crate) mod canvas;
mod crop;
pub(crate) mod lettering;
mod painter;
mod rules;
mod shapes;

pub use canvas::{Canvas, Colour};
pub use crop::crop;
pub use painter::{Painter, Style, colour_of};
pub(crate) use rules::YELLOW;
pub use rules::draw_rule;
