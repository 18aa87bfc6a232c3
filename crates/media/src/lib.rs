//! Pictures, videos and streams as frames, and frames as files.
//!
//! Pictures are decoded in the process. Video goes through the `ffmpeg` program, or through
//! `gst-launch-1.0` where that is all there is or a Jetson's hardware can be used. Nothing is
//! needed to build the crate, and a GPU only for [`jpeg`], [`nvdec`] and pinned memory.
//!
//! # Reading a video
//!
//! ```no_run
//! use trt_media::{
//!     source::{Kind, Origin, Source},
//!     video::{Reader, Reading},
//! };
//!
//! fn main() -> Result<(), trt_media::ReadError> {
//!     let source = Source::new(Origin::File("clip.mp4".into()), Kind::Video);
//!     let settings = Reading::default();
//!     let mut reader = Reader::open(&source, &settings)?;
//!     while let Some(frame) = reader.next_frame()? {
//!         let [red, green, blue] = frame.to_picture()[(0, 0)].0;
//!         println!("At {:.2} s the corner is {red}, {green}, {blue}.", frame.seconds);
//!     }
//!     Ok(())
//! }
//! ```
//!
//! # Writing a video
//!
//! ```no_run
//! use trt_media::{
//!     pixels::{self, VideoFormat, VideoFrame},
//!     video::VideoFile,
//! };
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let size = (320, 240);
//!     let format = VideoFormat::new(size, (25, 1), (1, 1))?;
//!     let mut video = VideoFile::create("fade.mp4".into(), format, 1)?;
//!     for number in 0..100 {
//!         let grey = pixels::picture(size, vec![2 * number; pixels::rgb_len(size)].into());
//!         let mut frame = VideoFrame::showing(&grey, (1, 1), format);
//!         frame.seconds = f64::from(number) / format.per_second();
//!         video.write(frame)?;
//!     }
//!     Ok(video.finish()?)
//! }
//! ```
//!
//! # The modules
//!
//! | Module | What it is for |
//! | --- | --- |
//! | [`source`] | Finding files, URLs, cameras and streams by name, and decoding a picture |
//! | [`video`] | Reading, saving, recording and showing video |
//! | [`pixels`] | The types of pictures and frames |
//! | [`memory`] | Buffers that are reused from frame to frame, and may be pinned for a GPU |
//! | [`jpeg`] | Decoding JPEG files on a GPU |
//! | [`nvdec`] | Decoding video on a GPU |
//! | [`files`] | Saving pictures whole or not at all |
//! | [`yuv`] | The colour matrices and ranges of video |
//!
//! Without the default feature `codecs` there is only [`yuv`], which is all that a program needs
//! if it brings its own frames.
//!
//! # Passwords
//!
//! A password in a URL or a pipeline is in no message, file name or process's arguments. To keep
//! it out of GStreamer's arguments, the crate starts a copy of the running program, and takes that
//! copy over before its `main`. The program needs no code for this. It cannot be done from a shared
//! library or a setuid program, where only ffmpeg can read a source that has a password.

#![deny(unsafe_code)]

#[cfg(feature = "codecs")]
mod cancel;
#[cfg(feature = "codecs")]
#[allow(unsafe_code, reason = "it runs code between fork and exec")]
pub mod child;
#[cfg(feature = "codecs")]
mod error;
#[cfg(feature = "codecs")]
pub mod files;
#[cfg(feature = "codecs")]
pub mod jpeg;
#[cfg(feature = "codecs")]
pub mod memory;
#[cfg(feature = "codecs")]
pub mod nvdec;
#[cfg(feature = "codecs")]
pub mod pixels;
#[cfg(feature = "codecs")]
pub mod source;
#[cfg(feature = "codecs")]
pub mod video;
pub mod yuv;

#[cfg(feature = "codecs")]
pub use {
    cancel::CancellationToken,
    error::{Error, ReadError, Result},
    trt_fetch::Client,
};

/// A baseline JPEG file.
#[cfg(all(test, feature = "codecs"))]
const PICTURE: &[u8] = include_bytes!("../../../yolo-infer/demo/shapes.jpg");
