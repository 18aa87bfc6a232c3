//! Video, through the `ffmpeg` or `gst-launch-1.0` program.

mod encoder;
pub mod live;
mod program;
mod reader;
mod recorder;
mod window;
mod y4m;

pub use encoder::VideoFile;
pub use program::Tool;
pub use reader::Reader;
pub use recorder::{Limits, Recorder};
pub use window::Window;
