//! Decoded pictures and video frames, as the detector takes them.

use trt_media::{
    nvdec::DeviceFrame,
    pixels::{Picture, Pixels, VideoFormat, VideoFrame},
};

use crate::{Error, Frame, PixelFormat, Result};

/// An image that holds its own pixels, as the detector takes it.
pub(super) fn frame_of(pixels: &Pixels) -> Result<Frame<'_>> {
    match pixels {
        Pixels::Picture(picture) => picture.try_into(),
        Pixels::Video(video) => video.try_into(),
        Pixels::DeviceVideo(video) => video.try_into(),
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
        let (width, height) = video.format.size;
        described(Self::new(&video.bytes, width, height, PixelFormat::I420)?, video.format)
    }
}

/// This fails only for a frame whose bytes do not fit its format.
impl<'a> TryFrom<&'a DeviceFrame> for Frame<'a> {
    type Error = Error;

    fn try_from(video: &'a DeviceFrame) -> Result<Self> {
        let format @ VideoFormat { size: (width, height), .. } = video.format;
        let bytes = video.bytes();
        let planes = [0, 1, 2].map(|plane| {
            let rest = bytes.get(format.offsets()[plane].min(bytes.len())..bytes.len());
            (rest.expect("the range lies within the bytes"), format.strides()[plane])
        });
        described(Self::from_device_planes(&planes, width, height, PixelFormat::I420)?, format)
    }
}

/// A frame with the pixel aspect and the colours of its format.
fn described(frame: Frame<'_>, format: VideoFormat) -> Result<Frame<'_>> {
    let VideoFormat { aspect, matrix, range, .. } = format;
    Ok(frame.with_pixel_aspect(aspect.0, aspect.1)?.with_yuv(matrix.unwrap_or_default(), range))
}
