//! Letterboxing: scaling and padding a frame into the model's input, and moving boxes back out of it.
//!
//! The resize is OpenCV's bilinear one, in its 11-bit fixed point, so that results equal YOLOv5's. Which
//! source pixels each input pixel blends, and with what weights, is worked out here on the host for
//! both backends. That needs double precision, which is slow on small GPUs.

use bytemuck::{Pod, Zeroable, cast, cast_slice_mut};
use trt::ndarray::Array3;

use super::{
    Detection,
    crop::{self, Span},
    extras::{Extras, Kept},
    input_format::{Fit, InputFormat},
};
use crate::{Frame, PixelFormat, Result, Shape, shape::Placement};

/// A weight of 1 in fixed point.
const ONE: f32 = 2048.0;

/// The two columns of the frame that a column of the input blends, with their weights; or the same for
/// rows. Both weights are 0 in the padding. It mirrors `Tap` in `kernels/detect.cu`.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default, PartialEq, Pod, Zeroable)]
pub(crate) struct Tap {
    places: [u32; 2],
    weights: [i32; 2],
}

/// All of a frame that its taps depend on: its width and height, and its pixel aspect ratio.
pub(crate) type Geometry = ((u32, u32), f64);

/// Scales and pads frames into the images that a model takes, exactly as a detector does.
///
/// A [`Detector`](crate::Detector) needs no help with that. This is for calibrating an INT8 plan with
/// [`trt::Builder::calibrate`], which must see the images that the plan will later get.
///
/// ```no_run
/// use yolo_infer::{Detector, Frame, PixelFormat, trt::Onnx};
///
/// let mut letterbox = Detector::builder().letterbox(&Onnx::read("yolov5n.onnx")?)?;
/// let pixels = vec![0; 1280 * 720 * 3];
/// let image = letterbox.image(Frame::new(&pixels, 1280, 720, PixelFormat::Rgb)?)?;
/// assert_eq!(image.dim(), (3, 640, 640));
/// # Ok::<(), yolo_infer::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Letterbox {
    input_format: InputFormat,
    /// The frame that it was last fitted to.
    frame: Geometry,
    /// Where that frame lies in the input, across and down.
    placement: [Placement; 2],
    /// One for each column of the input, then one for each row. For [`Fit::Crop`] each is a [`Span`].
    taps: Vec<Tap>,
}

impl Letterbox {
    /// A letterbox that gives only padding until it is fitted to a frame.
    pub(crate) fn new(input_format: InputFormat) -> Self {
        let taps = vec![Tap::default(); input_format.width + input_format.height];
        let placement = [Placement { padding: 0.0, gain: 1.0, side: 0 }; 2];
        Self { input_format, frame: ((0, 0), 1.0), placement, taps }
    }

    /// One image of the model's input, with the model's own order of axes, order of channels and range
    /// of values.
    pub fn image(&mut self, frame: Frame) -> Result<Array3<f32>> {
        let [_, shape @ ..] = self.input_format.shape(1);
        let mut image = Array3::zeros(shape);
        self.fit(&frame);
        self.apply(&frame, image.as_slice_mut().expect("it is row-major"))?;
        Ok(image)
    }

    pub(crate) fn input_format(&self) -> &InputFormat {
        &self.input_format
    }

    pub(crate) fn geometry(&self) -> Geometry {
        self.frame
    }

    /// The taps, every one of which lies within a frame of [`Self::geometry`]. The kernel relies on that.
    pub(crate) fn taps(&self) -> &[Tap] {
        &self.taps
    }

    /// Works out the taps for a frame, unless they are already those of its size.
    pub(crate) fn fit(&mut self, frame: &Frame) {
        let geometry @ ((width, height), aspect) = (frame.size, frame.pixel_aspect);
        if std::mem::replace(&mut self.frame, geometry) == geometry {
            return;
        }
        let (fit, input) =
            (self.input_format.fit, [self.input_format.width, self.input_format.height]);
        let across = input[0] as f64 / f64::from(width);
        let down = input[1] as f64 / f64::from(height);
        let gain = down.min(across / aspect);
        let gains = if fit == Fit::Stretch { [across, down] } else { [gain * aspect, gain] };
        let (columns, rows) = self.taps.split_at_mut(input[0]);
        self.placement = if fit == Fit::Crop {
            let scaled = crop::scaled_size(frame.size, aspect, input);
            crop::fill(cast_slice_mut(columns), width, scaled[0]);
            crop::fill(cast_slice_mut(rows), height, scaled[1]);
            // Nothing comes back from a classifier's input.
            [width, height].map(|side| Placement { padding: 0.0, gain: 1.0, side })
        } else {
            [
                fill(columns, width, gains[0], fit, Axis::Across),
                fill(rows, height, gains[1], fit, Axis::Down),
            ]
        };
    }

    /// Writes one image of the input, on the CPU. The letterbox must be fitted to `frame`.
    pub(crate) fn apply(&self, frame: &Frame, image: &mut [f32]) -> Result<()> {
        let is_ready = !frame.format.is_yuv() && !frame.is_on_device();
        let converted = (!is_ready).then(|| frame.to_rgb()).transpose()?;
        let (pixels, stride, format) = match &converted {
            Some(pixels) => (&pixels[..], 3 * frame.size.0 as usize, PixelFormat::Rgb),
            None => (frame.planes[0].host_bytes(), frame.planes[0].stride as usize, frame.format),
        };
        let (columns, rows) = self.taps.split_at(self.input_format.width);
        let target = self.input_format.target();
        let offsets = format.channels().0.map(|(_, offset)| offset);
        for (y, row) in rows.iter().enumerate() {
            let first = y * columns.len();
            if self.input_format.fit == Fit::Crop {
                let read = |x, y| offsets.map(|at| i32::from(pixels[y * stride + 3 * x + at]));
                for (x, column) in columns.iter().enumerate() {
                    let line = |y| cast::<_, Span>(*column).average(|x| read(x, y));
                    target.store(image, first + x, cast::<_, Span>(*row).average(line));
                }
                continue;
            }
            let lines = |offset| row.places.map(|line| &pixels[line as usize * stride + offset..]);
            let channels = offsets.map(lines);
            for (x, column) in columns.iter().enumerate() {
                let byte = |sources| blend(sources, row, column).unwrap_or(target.padding as i32);
                target.store(image, first + x, channels.map(byte));
            }
        }
        Ok(())
    }

    /// Moves an image's results from the input's pixels to the frame's.
    pub(crate) fn restore(&self, kept: Kept, extras: Option<&Extras>, found: &mut Vec<Detection>) {
        let placement = self.placement;
        let mut shapes = extras.map(|extras| extras.shapes(kept, placement, self.frame.1 == 1.0));
        for candidate in kept.candidates {
            let shape = match &mut shapes {
                Some(shapes) => shapes.next().flatten(),
                None if self.input_format.fit == Fit::Crop => Some(Shape::Picture),
                None => Some(Shape::Box),
            };
            let Some(shape) = shape else { continue };
            let sides = placement.map(|axis| axis.side as f32);
            let edges = [0, 1, 2, 3].map(|edge| match &shape {
                Shape::Picture => sides[edge % 2] * (edge / 2) as f32,
                Shape::Rotated(rotated) => {
                    let along = rotated.corners().map(|corner| corner[edge % 2]).into_iter();
                    let furthest = along.reduce(if edge < 2 { f32::min } else { f32::max });
                    furthest.expect("it has corners").clamp(0.0, sides[edge % 2])
                }
                _ => placement[edge % 2].clipped(candidate.corners[edge]),
            });
            let plain = Detection::new(candidate.class as usize, candidate.score, edges);
            found.push(Detection { row: candidate.row as usize, shape, ..plain });
        }
    }
}

#[derive(PartialEq)]
enum Axis {
    Across,
    Down,
}

/// Works out the taps of one axis, along which the frame has `source` pixels.
fn fill(taps: &mut [Tap], source: u32, gain: f64, fit: Fit, axis: Axis) -> Placement {
    let size = f64::from(source) * gain;
    let size = if fit == Fit::Corner { size.floor() } else { size.round_ties_even() };
    let size = (size as usize).clamp(1, taps.len());
    let scale = 1.0 / (size as f64 / f64::from(source));
    let before = if fit == Fit::Corner { 0 } else { (taps.len() - size) / 2 };
    let last = i64::from(source) - 1;
    taps.fill(Tap::default());
    for (i, tap) in taps[before..before + size].iter_mut().enumerate() {
        let centre = ((i as f64 + 0.5) * scale - 0.5) as f32;
        let first = centre.floor() as i64;
        // At the left and right edges OpenCV takes one pixel whole. At the top and bottom it blends a
        // row with itself, which rounds differently.
        let at_edge = axis == Axis::Across && !(0..last).contains(&first);
        let fraction = if at_edge { 0.0 } else { centre - centre.floor() };
        tap.places = [first, first + 1].map(|at| at.clamp(0, last) as u32);
        tap.weights =
            [1.0 - fraction, fraction].map(|weight| (weight * ONE).round_ties_even() as i32);
    }
    let (padding, gain) = match fit {
        // YOLOv5 takes off the padding as it was before rounding to whole pixels.
        Fit::Centre => ((taps.len() as f64 - f64::from(source) * gain) / 2.0, gain),
        Fit::WholePixels => (before as f64, size as f64 / f64::from(source)),
        _ => (0.0, gain),
    };
    Placement { padding: padding as f32, gain: gain as f32, side: source }
}

/// One channel of one input pixel, from the two rows of the frame in `sources`. It is `None` in the
/// padding. The shifts are OpenCV's.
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
    use crate::detect::nms::Candidate;

    /// The input's bytes, in planes, for a frame whose byte i is a fixed function of i.
    fn letterboxed(width: u32, height: u32, side: usize) -> Vec<u8> {
        fitted(width, height, InputFormat::usual(side, side))
    }

    fn fitted(width: u32, height: u32, format: InputFormat) -> Vec<u8> {
        let pixels: Vec<_> =
            (0..width * height * 3).map(|i| (i.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
        let frame = Frame::new(&pixels, width, height, PixelFormat::Rgb).unwrap();
        let input = Letterbox::new(format).image(frame).unwrap();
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
    fn a_classifiers_crop_equals_pillows() {
        // The red diagonal, from Pillow's bilinear resize of the same frames.
        for (width, height, expected) in [
            (37, 23, [136, 128, 123, 132, 127, 129, 124, 116]),
            (5, 9, [121, 149, 170, 192, 156, 218, 99, 27]),
            (100, 41, [124, 123, 128, 127, 133, 129, 127, 132]),
        ] {
            let fit = Fit::Crop;
            let bytes = fitted(width, height, InputFormat { fit, ..InputFormat::usual(8, 8) });
            assert_eq!(Vec::from_iter(bytes.into_iter().step_by(9).take(8)), expected);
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
    fn boxes_come_back_to_where_the_frame_was_put() {
        let pixels = vec![0; 1280 * 720 * 3];
        let frame = Frame::new(&pixels, 1280, 720, PixelFormat::Rgb).unwrap();
        for (fit, frame, expected) in [
            (Fit::Centre, frame, [0.0, 20.0, 640.0, 720.0]),
            (Fit::Corner, frame, [0.0, 300.0, 640.0, 720.0]),
            (Fit::Stretch, frame, [0.0, 168.75, 640.0, 675.0]),
            // It is shown as a square.
            (Fit::Centre, frame.with_pixel_aspect(9, 16).unwrap(), [0.0, 168.75, 640.0, 675.0]),
        ] {
            let mut letterbox = Letterbox::new(InputFormat { fit, ..InputFormat::usual(640, 640) });
            letterbox.fit(&frame);
            let candidates = &[Candidate::new([-5.0, 150.0, 320.0, 600.0], 0.5, 3, 7)];
            let mut found = Vec::new();
            letterbox.restore(Kept { candidates, words: &[] }, None, &mut found);
            let found = &found[0];
            assert_eq!((found.class, found.row), (3, 7));
            assert_eq!([found.left, found.top, found.right, found.bottom], expected, "{fit:?}");
        }
    }

    #[test]
    fn channels_are_ordered_and_scaled_as_the_model_wants() {
        let frame = Frame::new(&[255, 51, 0], 1, 1, PixelFormat::Rgb).unwrap();
        let image =
            |input_format| Vec::from_iter(Letterbox::new(input_format).image(frame).unwrap());
        let usual = InputFormat { fit: Fit::Corner, padding: 102, ..InputFormat::usual(2, 1) };
        assert_eq!(image(usual), [1.0, 0.4, 0.2, 0.4, 0.0, 0.4]);
        let bytes = InputFormat { is_to_255: true, is_bgr: true, is_channels_last: true, ..usual };
        assert_eq!(image(bytes), [0.0, 51.0, 255.0, 102.0, 102.0, 102.0]);
        assert_eq!(image(InputFormat { channels: 1, ..bytes }), [106.0, 102.0]);
    }
}
