//! Reading, saving, recording and showing video.
//!
//! | To | Use |
//! | --- | --- |
//! | Read every frame of a video or a stream | [`Reader`] |
//! | Get a stream's newest frame, and reconnect when it is lost | [`live::Follower`] |
//! | Save a video | [`VideoFile`] |
//! | Record a stream without end, in a limited space | [`Recorder`] |
//! | Show frames on the screen | [`Window`] |
//!
//! Each runs ffmpeg or GStreamer as a child process, never through a shell. So a codec that crashes
//! or hangs fails only its own source. The child is killed when its owner is dropped, and also when
//! the thread that started it ends. With [NVDEC](crate::nvdec), the child only takes a source apart.
//!
//! This program saves every tenth frame of a video:
//!
//! ```no_run
//! use trt_media::{
//!     source::{Kind, Origin, Source},
//!     video::{Reader, Reading, VideoFile},
//! };
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let source = Source::new(Origin::File("clip.mp4".into()), Kind::Video);
//!     let settings = Reading::default();
//!     let mut reader = Reader::open(&source, &settings)?;
//!     let first = reader.next_frame()?.ok_or("it has no frames")?;
//!     let mut copy = VideoFile::create("fast.mp4".into(), first.format, 10)?;
//!     copy.write(first)?;
//!     let rest = std::iter::from_fn(|| reader.next_frame().transpose());
//!     for (frame, number) in rest.zip(1..) {
//!         let frame = frame?;
//!         if number % 10 == 0 {
//!             copy.write(frame)?;
//!         }
//!     }
//!     Ok(copy.finish()?)
//! }
//! ```

mod bitstream;
mod camera;
mod continuity;
mod decoders;
mod demuxer;
mod encoder;
mod expected;
mod ffmpeg;
mod file;
mod hardware;
mod jetson;
#[allow(unsafe_code, reason = "it calls GStreamer")]
mod launcher;
pub mod live;
mod mp4;
mod packets;
mod piped;
mod program;
mod raw;
mod reader;
mod recorder;
mod rtp;
mod showinfo;
mod tool;
mod window;

pub use camera::{Camera, Flip};
pub use file::VideoFile;
pub use reader::{Reader, Reading};
pub use recorder::{Limits, Recorder};
pub use tool::Tool;
pub use window::Window;
