//! Decoded pictures and video frames, as the detector takes them.

use trt_media::pixels::{Picture, Pixels, VideoFormat, VideoFrame};

use crate::{Error, Frame, PixelFormat, Result};

/// An image that holds its own pixels, as the detector takes it.
pub(super) fn frame_of(pixels: &Pixels) -> Result<Frame<'_>> {
    match pixels {
        Pixels::Picture(picture) => picture.try_into(),
        Pixels::Video(video) => video.try_into(),
        _ => unreachable!("every image of a batch has been decoded"),
    }
}

/// This fails only for a picture that no decoder would make, such as an empty one.
impl<'a> TryFrom<&'a Picture> for Frame<'a> {
    type Error = Error;

    fn try_from(picture: &'a Picture) -> Result<Self> {
        Self::new(picture, picture.width(), picture.height(), PixelFormat::Rgb)
    }
}

/// This fails only for a frame whose bytes do not fit its format.
impl<'a> TryFrom<&'a VideoFrame> for Frame<'a> {
    type Error = Error;

    fn try_from(video: &'a VideoFrame) -> Result<Self> {
        let VideoFormat { size: (width, height), aspect, matrix, range, .. } = video.format;
        let frame = Self::new(&video.bytes, width, height, PixelFormat::I420)?;
        Ok(frame.with_pixel_aspect(aspect.0, aspect.1)?.with_yuv(matrix.unwrap_or_default(), range))
    }
}
