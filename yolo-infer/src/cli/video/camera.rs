//! What is asked of a camera.

use clap::{Args, ValueEnum};

use crate::args::values;

#[derive(Debug, Clone, Copy, Default, Args, PartialEq)]
#[command(next_help_heading = "Cameras")]
pub struct CameraArgs {
    /// The size of a camera's frames [default: up to 1280x720 on a Jetson, and elsewhere the camera's own]
    #[arg(long = "camera-size", value_name = "WIDTHxHEIGHT", value_parser = size)]
    pub size: Option<(usize, usize)>,

    /// A camera's frames in a second [default: 30 for csi://, and otherwise the camera's own]
    #[arg(long = "camera-rate", value_name = "N", value_parser = values::count::<999>)]
    pub rate: Option<usize>,

    /// Turn or mirror a camera's frames
    #[arg(long = "camera-flip", value_name = "HOW")]
    pub flip: Option<Flip>,
}

#[derive(Debug, Clone, Copy, ValueEnum, PartialEq)]
pub enum Flip {
    #[value(name = "rotate-180")]
    Rotate180,
    Clockwise,
    Counterclockwise,
    Horizontal,
    Vertical,
}

impl Flip {
    /// For `nvvidconv`'s `flip-method`, for `videoflip`'s `video-direction`, and for ffmpeg.
    pub fn spellings(self) -> (u8, &'static str, &'static str) {
        match self {
            Self::Rotate180 => (2, "180", "hflip,vflip"),
            Self::Clockwise => (3, "90r", "transpose=clock"),
            Self::Counterclockwise => (1, "90l", "transpose=cclock"),
            Self::Horizontal => (4, "horiz", "hflip"),
            Self::Vertical => (6, "vert", "vflip"),
        }
    }
}

impl CameraArgs {
    /// The size and rate as more fields of GStreamer's caps.
    pub fn caps(&self) -> String {
        let size = self.size.map(|(width, height)| format!(",width={width},height={height}"));
        size.into_iter().chain(self.rate.map(|rate| format!(",framerate={rate}/1"))).collect()
    }
}

fn size(text: &str) -> Result<(usize, usize), &'static str> {
    let side = |text: &str| values::count::<16_384>(text.trim()).ok();
    let sides = text.split_once(['x', 'X', '×']);
    sides
        .and_then(|(width, height)| side(width).zip(side(height)))
        .ok_or("give a size such as 1280x720")
}
