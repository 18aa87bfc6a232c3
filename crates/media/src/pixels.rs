//! Decoded pictures and video frames.
//!
//! A [`Picture`] is RGB. A [`VideoFrame`] is YUV, as decoders give it and encoders take it, so a
//! video that is only passed on is never converted. Every size is a width and then a height.
//!
//! ```
//! use trt_media::pixels::{self, VideoFormat, VideoFrame};
//!
//! let white = pixels::picture((2, 2), vec![255; 12].into());
//! let format = VideoFormat::new((2, 2), (30, 1), (1, 1))?;
//! let frame = VideoFrame::showing(&white, (1, 1), format);
//! assert_eq!(*frame.bytes, [235, 235, 235, 235, 128, 128]);
//! assert_eq!(frame.to_picture()[(0, 0)].0, [255, 255, 255]);
//! # Ok::<(), trt_media::ReadError>(())
//! ```

use image::{ImageBuffer, Rgb, RgbImage, imageops};

use crate::{
    ReadError,
    jpeg::Jpeg,
    memory::{FrameBytes, FrameMemory},
    nvdec::DeviceFrame,
    yuv::{Conversion, YuvMatrix, YuvRange},
};

/// An RGB picture, with no padding between its rows. It has the methods of the `image` crate's
/// buffers.
pub type Picture = ImageBuffer<Rgb<u8>, FrameBytes>;

/// A picture or a frame, in any of the forms that it has on its way through a program.
pub enum Pixels {
    /// A decoded picture.
    Picture(Picture),
    /// A frame of a video or a stream.
    Video(VideoFrame),
    /// A frame that a GPU has decoded, and still holds.
    DeviceVideo(DeviceFrame),
    /// A file that waits for the GPU to decode it.
    Jpeg(Jpeg),
    /// The size of a picture whose pixels are no longer needed, and have been freed.
    Gone((u32, u32)),
}

/// A frame in I420: a plane of Y, and then planes of U and V at half the width and half the height.
#[derive(Clone)]
pub struct VideoFrame {
    /// Its size and colours, which may change from one frame of a video to the next.
    pub format: VideoFormat,
    /// The three planes, which must be laid out as [`VideoFormat::offsets`] says.
    pub bytes: FrameBytes,
    /// When it is shown, in seconds from the start of its video.
    pub seconds: f64,
}

/// The size, rate and colours of video frames.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct VideoFormat {
    /// The width and height, in pixels.
    pub size: (u32, u32),
    /// The frames in a second, as a numerator and a denominator.
    pub rate: (u32, u32),
    /// The width of a pixel to its height. It is `(1, 1)` for square pixels.
    pub aspect: (u32, u32),
    /// The colour matrix. Video that declares none is taken to be BT.601, as ffmpeg and OpenCV take
    /// it.
    pub matrix: Option<YuvMatrix>,
    /// The values that stand for black and white.
    pub range: YuvRange,
}

impl VideoFormat {
    /// A format in the limited range that declares no matrix. It fails if the size is empty or over
    /// [`MAX_PIXELS`].
    ///
    /// A decoder gives zero for a ratio that it does not know, or its clock's frequency for the
    /// rate. So a rate that is not from 1/999 to 999 becomes 30, and an aspect that is not from
    /// 1/100 to 100 becomes square.
    pub fn new(size: (u32, u32), rate: (u32, u32), aspect: (u32, u32)) -> Result<Self, ReadError> {
        let within = |most: f64, fraction| (1.0 / most..=most).contains(&ratio(fraction));
        Ok(Self {
            size: checked(size)?,
            rate: if within(999.0, rate) { rate } else { (30, 1) },
            aspect: if within(100.0, aspect) { aspect } else { (1, 1) },
            matrix: None,
            range: YuvRange::Limited,
        })
    }

    /// The Y, U and V that stand for a colour in this format, for drawing on a frame.
    pub fn yuv_of(&self, rgb: [u8; 3]) -> [u8; 3] {
        let weights = self.matrix.unwrap_or_default().weights();
        let [r, g, b] = rgb.map(f64::from);
        let light = weights[0] * r + weights[1] * g + weights[2] * b;
        let (black, lights, colours) = match self.range {
            YuvRange::Limited => (16.0, 219.0 / 255.0, 224.0 / 255.0),
            YuvRange::Full => (0.0, 1.0, 1.0),
        };
        let colour =
            |value: f64, weight: f64| 128.0 + colours * (value - light) / (2.0 - 2.0 * weight);
        [black + lights * light, colour(b, weights[2]), colour(r, weights[0])]
            .map(|value| (value + 0.5) as u8)
    }

    /// The frames in a second.
    pub fn per_second(&self) -> f64 {
        ratio(self.rate)
    }

    /// The bytes in a row of the Y, U and V planes. Rows have no padding.
    pub fn strides(&self) -> [usize; 3] {
        let width = self.size.0 as usize;
        [width, width.div_ceil(2), width.div_ceil(2)]
    }

    /// Where the Y, U and V planes start, and then the length of the whole frame.
    pub fn offsets(&self) -> [usize; 4] {
        let height = self.size.1 as usize;
        let [luma_stride, chroma_stride, _] = self.strides();
        let luma = luma_stride * height;
        let chroma = chroma_stride * height.div_ceil(2);
        [0, luma, luma + chroma, luma + 2 * chroma]
    }
}

impl VideoFrame {
    /// A frame that shows a picture as large as it fits, centred on black. Its time is zero.
    ///
    /// `aspect` is the shape of the picture's pixels, as in [`VideoFormat::aspect`].
    pub fn showing(picture: &Picture, aspect: (u32, u32), format: VideoFormat) -> Self {
        let (width, height) = format.size;
        let shape = ratio(picture.dimensions()) * ratio(aspect) / ratio(format.aspect);
        let across = ((f64::from(height) * shape).round() as u32).clamp(1, width);
        let down = ((f64::from(width) / shape).round() as u32).clamp(1, height);
        let mut canvas = RgbImage::new(width, height);
        let [left, top] = [(width - across) / 2, (height - down) / 2].map(i64::from);
        imageops::replace(&mut canvas, &imageops::thumbnail(picture, across, down), left, top);
        let plane = |(plane, step): (usize, usize)| {
            let pixels = canvas.rows().step_by(step).flat_map(move |row| row.step_by(step));
            pixels.map(move |pixel| format.yuv_of(pixel.0)[plane])
        };
        let bytes = Vec::from_iter([(0, 1), (1, 2), (2, 2)].into_iter().flat_map(plane));
        Self { format, bytes: bytes.into(), seconds: 0.0 }
    }

    /// Converts the frame to RGB, by its own matrix and range.
    ///
    /// # Panics
    /// If it has fewer bytes than its format needs.
    pub fn to_picture(&self) -> Picture {
        let VideoFormat { size, matrix, range, .. } = self.format;
        let conversion = Conversion::new(matrix.unwrap_or_default(), range);
        let offsets = self.format.offsets();
        let strides = self.format.strides();
        let mut pixels = vec![[0; 3]; size.0 as usize * size.1 as usize];
        for (row, line) in pixels.chunks_exact_mut(size.0 as usize).enumerate() {
            // U and V have one sample for each two rows and columns.
            let [y, u, v] = [(0, row), (1, row / 2), (2, row / 2)]
                .map(|(plane, row)| &self.bytes[offsets[plane] + row * strides[plane]..]);
            for (x, pixel) in line.iter_mut().enumerate() {
                *pixel = conversion.rgb(y[x], u[x / 2], v[x / 2]);
            }
        }
        picture(size, pixels.into_flattened().into())
    }
}

/// The most pixels in a picture or a frame. A larger one is refused before memory is allocated for
/// it.
pub const MAX_PIXELS: u64 = 250_000_000;

/// Returns a size if it is neither empty nor over [`MAX_PIXELS`].
pub(crate) fn checked(size @ (width, height): (u32, u32)) -> Result<(u32, u32), ReadError> {
    match u64::from(width) * u64::from(height) {
        1..=MAX_PIXELS => Ok(size),
        _ => Err(ReadError::OverLimit(format!(
            "it is {width}x{height}, and the limit is {MAX_PIXELS} pixels"
        ))),
    }
}

/// The value of a fraction.
pub(crate) fn ratio((top, bottom): (u32, u32)) -> f64 {
    f64::from(top) / f64::from(bottom)
}

/// The bytes in an RGB picture of this size.
pub fn rgb_len((width, height): (u32, u32)) -> usize {
    3 * width as usize * height as usize
}

/// A picture made of these red, green and blue bytes, row by row from the top.
///
/// # Panics
/// If there are fewer than [`rgb_len`] bytes.
pub fn picture((width, height): (u32, u32), bytes: FrameBytes) -> Picture {
    Picture::from_raw(width, height, bytes).expect("there are three bytes for each pixel")
}

/// A picture to decode into. It is not cleared, and may hold an earlier one.
pub(crate) fn blank(size: (u32, u32), memory: &FrameMemory) -> Picture {
    picture(size, memory.take(rgb_len(size)))
}

impl Pixels {
    /// The width and height.
    pub fn size(&self) -> (u32, u32) {
        match self {
            Self::Picture(picture) => picture.dimensions(),
            Self::Video(video) => video.format.size,
            Self::DeviceVideo(video) => video.format.size,
            Self::Jpeg(file) => file.size(),
            Self::Gone(size) => *size,
        }
    }

    /// When it is shown, if it is a frame.
    pub fn seconds(&self) -> Option<f64> {
        match self {
            Self::Video(video) => Some(video.seconds),
            Self::DeviceVideo(video) => Some(video.seconds),
            _ => None,
        }
    }

    /// The file, if it still waits for the GPU to decode it.
    pub fn jpeg(&self) -> Option<&Jpeg> {
        if let Self::Jpeg(file) = self { Some(file) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_colour_survives_each_way_to_code_it() {
        let plain = VideoFormat::new((3, 3), (0, 1), (0, 0)).unwrap();
        assert_eq!((plain.rate, plain.aspect), ((30, 1), (1, 1)));
        assert!(VideoFormat::new((99_999, 99_999), (1, 1), (1, 1)).is_err());
        let colour = picture((1, 1), vec![40, 200, 60].into());
        for matrix in [None, Some(YuvMatrix::Bt709), Some(YuvMatrix::Bt2020)] {
            for range in [YuvRange::Limited, YuvRange::Full] {
                let frame =
                    VideoFrame::showing(&colour, (1, 1), VideoFormat { matrix, range, ..plain });
                let back = frame.to_picture()[(1, 1)].0;
                assert!(
                    back.iter().zip(colour.iter()).all(|(a, b)| a.abs_diff(*b) <= 2),
                    "{back:?}"
                );
            }
        }
    }
}
