//! A picture in memory.

use std::fmt;

use crate::{Error, Result};

/// How a frame's pixels are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum PixelFormat {
    /// Red, green and blue, a byte each.
    Rgb,
    /// Blue, green and red, a byte each, as in OpenCV.
    Bgr,
}

/// A borrowed 8-bit picture. It reaches a GPU fastest from a [`trt::cuda::PinnedBuffer`].
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    /// From the first pixel to the last, and less than 4 GiB.
    pub(crate) pixels: &'a [u8],
    pub(crate) geometry: Geometry,
    pub(crate) format: PixelFormat,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Geometry {
    pub width: u32,
    pub height: u32,
    pub stride: u32,
}

impl<'a> Frame<'a> {
    /// A frame whose rows follow each other with no gap, and fill `pixels`.
    pub fn new(pixels: &'a [u8], width: u32, height: u32, format: PixelFormat) -> Result<Self> {
        let frame = Self::with_stride(pixels, width, height, width as usize * 3, format)?;
        // More bytes than that mean a fourth channel or padded rows, which would be misread.
        if frame.pixels.len() != pixels.len() {
            let (needed, given) = (frame.pixels.len(), pixels.len());
            let problem =
                format!("{width}x{height} pixels take {needed} bytes, but there are {given}");
            return Err(Error::Frame { problem });
        }
        Ok(frame)
    }

    /// A frame whose rows start `stride` bytes apart. The last row needs no padding.
    pub fn with_stride(
        pixels: &'a [u8],
        width: u32,
        height: u32,
        stride: usize,
        format: PixelFormat,
    ) -> Result<Self> {
        let refuse = |problem| Err(Error::Frame { problem });
        let row = width as usize * 3;
        if width == 0 || height == 0 {
            return refuse(format!("it is {width}x{height} pixels"));
        }
        if stride < row {
            return refuse(format!(
                "a row of {width} pixels takes {row} bytes, but the stride is {stride}"
            ));
        }
        let needed = stride.saturating_mul(height as usize - 1).saturating_add(row);
        let (Ok(_), Ok(stride)) = (u32::try_from(needed), u32::try_from(stride)) else {
            return refuse("it spans 4 GiB or more".into());
        };
        match pixels.get(..needed) {
            Some(pixels) => {
                Ok(Self { pixels, geometry: Geometry { width, height, stride }, format })
            }
            None => refuse(format!(
                "{width}x{height} pixels take {needed} bytes, but there are {}",
                pixels.len()
            )),
        }
    }

    /// The offset of red within a pixel.
    pub(crate) fn red(&self) -> u32 {
        match self.format {
            PixelFormat::Rgb => 0,
            PixelFormat::Bgr => 2,
        }
    }
}

impl fmt::Debug for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Frame").field(&self.geometry).field(&self.format).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::{PixelFormat::Rgb, *};

    #[test]
    fn sizes_that_do_not_fit_the_pixels_are_refused() {
        let pixels = [0; 22];
        let problem = |frame: Result<Frame>| frame.unwrap_err().to_string();
        assert!(Frame::with_stride(&pixels, 2, 3, 8, Rgb).is_ok());
        assert!(problem(Frame::with_stride(&pixels, 2, 3, 9, Rgb)).contains("take 24 bytes"));
        assert!(problem(Frame::with_stride(&pixels, 2, 3, 5, Rgb)).contains("the stride is 5"));
        assert!(problem(Frame::with_stride(&pixels, 2, 3, usize::MAX, Rgb)).contains("4 GiB"));
        assert!(problem(Frame::new(&pixels, 0, 3, Rgb)).contains("0x3"));
        assert!(problem(Frame::new(&pixels, 2, 3, Rgb)).contains("there are 22"));
    }
}
