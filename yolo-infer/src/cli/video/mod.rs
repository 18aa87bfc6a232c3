//! Video, through the `ffmpeg` or `gst-launch-1.0` program.

mod camera;
mod decoders;
mod encoder;
mod jetson;
pub mod live;
mod program;
mod reader;
mod recorder;
mod window;
mod y4m;

pub use camera::CameraArgs;
pub use encoder::VideoFile;
pub use program::Tool;
pub use reader::{Reader, Reading};
pub use recorder::{Limits, Recorder};
pub use window::Window;
