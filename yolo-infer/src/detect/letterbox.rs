//! Fitting a frame into the model's input, and boxes back into the frame.
//!
//! The resize is OpenCV's bilinear one in its 11-bit fixed point. The taps are worked out here, on
//! the host, for both backends: they need double precision, which is slow on small GPUs.

use bytemuck::{Pod, Zeroable};
use trt::ndarray::Array3;

use super::{Detection, nms::Candidate};
use crate::{Error, Frame, PixelFormat, Result, model::MAX_SIDE};

const ONE: f32 = 2048.0;
pub(crate) const PADDING: u8 = 114;

/// What a model with an input of this size is given for `frame`: planes of red, green and blue,
/// from 0 to 1. It serves to calibrate for INT8, with [`trt::Builder::calibrate`].
pub fn letterbox(frame: Frame, width: u32, height: u32) -> Result<Array3<f32>> {
    let (across, down) = (width as usize, height as usize);
    if [across, down].iter().any(|side| !(1..=MAX_SIDE).contains(side)) {
        let takes = format!("1x1 to {MAX_SIDE}x{MAX_SIDE}");
        return Err(Error::Size { asked: (width, height), takes });
    }
    let mut letterbox = Letterbox::new(across, down, PADDING);
    let mut input = Array3::zeros((3, down, across));
    letterbox.fit(frame.size);
    letterbox.apply(&frame, input.as_slice_mut().expect("it is row-major"))?;
    Ok(input)
}

/// The two source pixels (or rows) that an output column (or row) blends. Padding has no weight.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default, PartialEq, Pod, Zeroable)]
pub(crate) struct Tap {
    places: [u32; 2],
    weights: [i32; 2],
}

/// How frames of one size map to an input of one size.
#[derive(Debug, Clone)]
pub(crate) struct Letterbox {
    width: usize,
    height: usize,
    padding: u8,
    frame: (u32, u32),
    gain: f64,
    /// One for each column of the input, then one for each row.
    taps: Vec<Tap>,
}

impl Letterbox {
    /// It is all padding until it is fitted to a frame.
    pub(crate) fn new(width: usize, height: usize, padding: u8) -> Self {
        let taps = vec![Tap::default(); width + height];
        Self { width, height, padding, frame: (0, 0), gain: 1.0, taps }
    }

    pub(crate) fn frame_size(&self) -> (u32, u32) {
        self.frame
    }

    /// Every tap lies within a frame of [`Self::frame_size`].
    pub(crate) fn taps(&self) -> &[Tap] {
        &self.taps
    }

    pub(crate) fn fit(&mut self, frame: (u32, u32)) {
        if frame == self.frame {
            return;
        }
        let (width, height) = (f64::from(frame.0), f64::from(frame.1));
        self.gain = (self.height as f64 / height).min(self.width as f64 / width);
        self.frame = frame;
        let (columns, rows) = self.taps.split_at_mut(self.width);
        fill(columns, frame.0, self.gain, Axis::Across);
        fill(rows, frame.1, self.gain, Axis::Down);
    }

    /// Writes the input's red, green and blue planes. The letterbox is fitted to `frame`.
    pub(crate) fn apply(&self, frame: &Frame, input: &mut [f32]) -> Result<()> {
        let is_ready = !frame.format.is_yuv() && frame.buffer.is_none();
        let converted = (!is_ready).then(|| frame.to_rgb()).transpose()?;
        let (pixels, stride, format) = match &converted {
            Some(pixels) => (&pixels[..], 3 * frame.size.0 as usize, PixelFormat::Rgb),
            None => (frame.planes[0].bytes, frame.planes[0].stride as usize, frame.format),
        };
        let (columns, rows) = self.taps.split_at(self.width);
        let planes = input.chunks_exact_mut(self.width * self.height);
        for (plane, (_, channel)) in planes.zip(format.channels().0) {
            for (line, row) in plane.chunks_exact_mut(self.width).zip(rows) {
                let sources = row.places.map(|y| &pixels[y as usize * stride + channel..]);
                for (value, column) in line.iter_mut().zip(columns) {
                    *value =
                        blend(sources, row, column).unwrap_or(self.padding.into()) as f32 / 255.0;
                }
            }
        }
        Ok(())
    }

    /// Moves a box from the input to the frame. Like YOLOv5, it takes off the unrounded padding.
    pub(crate) fn restore(&self, candidate: &Candidate) -> Detection {
        let back = |at: f32, input: usize, frame: u32| {
            let padding = (input as f64 - f64::from(frame) * self.gain) / 2.0;
            ((at - padding as f32) / self.gain as f32).clamp(0.0, frame as f32)
        };
        let [left, top, right, bottom] = candidate.corners;
        Detection {
            class: candidate.class as usize,
            confidence: candidate.score,
            left: back(left, self.width, self.frame.0),
            top: back(top, self.height, self.frame.1),
            right: back(right, self.width, self.frame.0),
            bottom: back(bottom, self.height, self.frame.1),
        }
    }
}

#[derive(PartialEq)]
enum Axis {
    Across,
    Down,
}

/// The taps along an axis of `source` pixels.
fn fill(taps: &mut [Tap], source: u32, gain: f64, axis: Axis) {
    let size = ((f64::from(source) * gain).round_ties_even() as usize).clamp(1, taps.len());
    let scale = 1.0 / (size as f64 / f64::from(source));
    let (before, last) = ((taps.len() - size) / 2, i64::from(source) - 1);
    taps.fill(Tap::default());
    for (i, tap) in taps[before..before + size].iter_mut().enumerate() {
        let centre = ((i as f64 + 0.5) * scale - 0.5) as f32;
        let first = centre.floor() as i64;
        // At the edges OpenCV drops the fraction across, but not down, where it rounds differently.
        let at_edge = axis == Axis::Across && !(0..last).contains(&first);
        let fraction = if at_edge { 0.0 } else { centre - centre.floor() };
        tap.places = [first, first + 1].map(|at| at.clamp(0, last) as u32);
        tap.weights =
            [1.0 - fraction, fraction].map(|weight| (weight * ONE).round_ties_even() as i32);
    }
}

fn blend(sources: [&[u8]; 2], row: &Tap, column: &Tap) -> Option<i32> {
    if row.weights == [0; 2] || column.weights == [0; 2] {
        return None;
    }
    let across = |line: &[u8]| {
        let part = |i: usize| i32::from(line[3 * column.places[i] as usize]) * column.weights[i];
        (part(0) + part(1)) >> 4
    };
    let part = |i: usize| (across(sources[i]) * row.weights[i]) >> 16;
    Some((part(0) + part(1) + 2) >> 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The input's bytes, in planes, for a frame whose byte i is a fixed function of i.
    fn letterboxed(width: u32, height: u32, side: u32) -> Vec<u8> {
        let pixels: Vec<_> =
            (0..width * height * 3).map(|i| (i.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
        let frame = Frame::new(&pixels, width, height, PixelFormat::Rgb).unwrap();
        let input = letterbox(frame, side, side).unwrap();
        input.iter().map(|value| (value * 255.0).round() as u8).collect()
    }

    #[test]
    fn equals_opencv_to_the_bit() {
        // The sum of (i + 1) x byte i, from cv2.resize and cv2.copyMakeBorder on the same frames.
        for (width, height, expected) in [
            (810, 1080, 93_640_137_107_341),
            (1280, 720, 91_910_559_017_906),
            (1920, 1080, 91_800_103_525_430),
            (640, 427, 92_863_511_898_809),
            (333, 500, 92_786_244_779_396),
            (37, 23, 92_280_461_061_250),
            (1, 1, 64_927_870_566_400),
        ] {
            let bytes = letterboxed(width, height, 640);
            let sum: u64 = bytes.iter().zip(1..).map(|(&byte, i)| u64::from(byte) * i).sum();
            assert_eq!(sum, expected, "{width}x{height}");
        }
    }

    #[test]
    fn a_sliver_keeps_one_row() {
        let bytes = letterboxed(5000, 1, 32);
        let rows = bytes[..32 * 32].chunks(32).map(|row| row.iter().any(|&byte| byte != 114));
        assert_eq!(
            rows.enumerate().filter(|(_, used)| *used).map(|(y, _)| y).collect::<Vec<_>>(),
            [15]
        );
    }

    #[test]
    fn boxes_come_back_clipped() {
        let mut letterbox = Letterbox::new(640, 640, PADDING);
        letterbox.fit((1280, 720));
        let found = letterbox.restore(&Candidate::new([-5.0, 150.0, 320.0, 600.0], 0.5, 3));
        assert_eq!([found.left, found.top, found.right, found.bottom], [0.0, 20.0, 640.0, 720.0]);
    }
}
