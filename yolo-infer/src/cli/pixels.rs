//! Decoded pictures and video frames.

use image::{ImageBuffer, Rgb};
use yolo_infer::{Frame, PixelFormat};

use crate::{
    jpeg::Jpeg,
    memory::{FrameBytes, FrameMemory},
};

pub type Picture = ImageBuffer<Rgb<u8>, FrameBytes>;

pub enum Pixels {
    Picture(Picture),
    Video(VideoFrame),
    /// It waits for the GPU to decode it.
    Jpeg(Jpeg),
    /// Nothing more is needed of it than its width and height.
    Gone((u32, u32)),
}

/// Video stays in I420 from the decoder to the encoder.
#[derive(Clone)]
pub struct VideoFrame {
    pub format: VideoFormat,
    pub bytes: FrameBytes,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct VideoFormat {
    pub size: (u32, u32),
    /// Frames per second, as a fraction.
    pub rate: (u32, u32),
    /// The shape of a pixel.
    pub aspect: (u32, u32),
}

impl VideoFormat {
    pub fn per_second(&self) -> f64 {
        f64::from(self.rate.0) / f64::from(self.rate.1)
    }

    /// The bytes in a row of Y, U and V.
    pub fn strides(&self) -> [usize; 3] {
        let width = self.size.0 as usize;
        [width, width.div_ceil(2), width.div_ceil(2)]
    }

    /// Where Y, U and V start, and where V ends.
    pub fn offsets(&self) -> [usize; 4] {
        let (height, [across, half, _]) = (self.size.1 as usize, self.strides());
        let (luma, chroma) = (across * height, half * height.div_ceil(2));
        [0, luma, luma + chroma, luma + 2 * chroma]
    }
}

impl VideoFrame {
    pub fn frame(&self) -> Frame<'_> {
        let (width, height) = self.format.size;
        Frame::new(&self.bytes, width, height, PixelFormat::I420).expect(CHECKED)
    }

    pub fn to_picture(&self) -> Picture {
        picture(self.format.size, self.frame().to_rgb().expect("it is on the host").into())
    }
}

const CHECKED: &str = "the decoders bound the size, and fill it";

pub fn rgb_len((width, height): (u32, u32)) -> usize {
    3 * width as usize * height as usize
}

pub fn picture((width, height): (u32, u32), bytes: FrameBytes) -> Picture {
    Picture::from_raw(width, height, bytes).expect(CHECKED)
}

/// Its pixels are whatever was in its memory.
pub fn blank(size: (u32, u32), memory: &FrameMemory) -> Picture {
    picture(size, memory.take(rgb_len(size)))
}

pub fn frame_of(picture: &Picture) -> Frame<'_> {
    Frame::new(picture, picture.width(), picture.height(), PixelFormat::Rgb).expect(CHECKED)
}

impl Pixels {
    pub fn size(&self) -> (u32, u32) {
        match self {
            Self::Picture(picture) => picture.dimensions(),
            Self::Video(video) => video.format.size,
            Self::Jpeg(file) => file.size(),
            Self::Gone(size) => *size,
        }
    }

    pub fn frame(&self) -> Option<Frame<'_>> {
        match self {
            Self::Picture(picture) => Some(frame_of(picture)),
            Self::Video(video) => Some(video.frame()),
            Self::Jpeg(_) | Self::Gone(_) => None,
        }
    }

    pub fn jpeg(&self) -> Option<&Jpeg> {
        if let Self::Jpeg(file) = self { Some(file) } else { None }
    }
}

/// BT.601, with limited range.
pub fn yuv_of(rgb: [u8; 3]) -> [u8; 3] {
    let [r, g, b] = rgb.map(i32::from);
    [(66, 129, 25, 16), (-38, -74, 112, 128), (112, -94, -18, 128)]
        .map(|(x, y, z, zero)| (((x * r + y * g + z * b + 128) >> 8) + zero) as u8)
}
