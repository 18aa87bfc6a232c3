//! A classifier's input: the middle of the frame, scaled as Pillow's bilinear filter does.
//!
//! Unlike OpenCV's, that filter widens as it shrinks, so an input pixel averages many of the frame's.

use bytemuck::{Pod, Zeroable};

/// The columns of the frame that a column of the input averages, or the same for rows. It mirrors
/// `Span` in `kernels/tasks.cu`, and takes the place of a letterbox's tap.
#[repr(C)]
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
pub(super) struct Span {
    first: u32,
    count: u32,
    /// How far the first is from the filter's middle, and each from the one before. A weight falls from
    /// 1 in the middle to 0 at a distance of 1.
    start: f32,
    step: f32,
}

/// The size to which a frame is scaled before its middle is cut out. Its short side fills a square
/// input. Ultralytics stretches it to any other.
pub(super) fn scaled_size(frame: (u32, u32), pixel_aspect: f64, input: [usize; 2]) -> [f64; 2] {
    let shown = [f64::from(frame.0) * pixel_aspect, f64::from(frame.1)];
    let side = input[0] as f64;
    match input[0] == input[1] {
        true => shown.map(|it| (side * it / shown[0].min(shown[1])).floor().max(side)),
        false => input.map(|side| side as f64),
    }
}

/// Works out the spans of one axis, along which the frame's `source` pixels become `scaled`. Each span
/// lies within the frame and is not empty.
pub(super) fn fill(spans: &mut [Span], source: u32, scaled: f64) {
    let scale = f64::from(source) / scaled;
    let radius = scale.max(1.0);
    let before = ((scaled - spans.len() as f64) / 2.0).round_ties_even();
    for (index, span) in spans.iter_mut().enumerate() {
        let middle = (before + index as f64 + 0.5) * scale;
        let first = ((middle - radius + 0.5) as u32).min(source - 1);
        let end = ((middle + radius + 0.5) as u32).clamp(first + 1, source);
        let start = (f64::from(first) + 0.5 - middle) / radius;
        *span =
            Span { first, count: end - first, start: start as f32, step: radius.recip() as f32 };
    }
}

impl Span {
    /// The weighted mean of the pixels that `read` gives, rounded to bytes.
    pub(super) fn average(self, read: impl Fn(usize) -> [i32; 3]) -> [i32; 3] {
        let (mut sums, mut total) = ([0.0; 3], 0.0);
        for index in 0..self.count {
            let weight = (1.0 - (self.start + index as f32 * self.step).abs()).max(0.0);
            let pixel = read((self.first + index) as usize);
            total += weight;
            sums.iter_mut().zip(pixel).for_each(|(sum, byte)| *sum += byte as f32 * weight);
        }
        let scale = 1.0 / total;
        sums.map(|sum: f32| (sum * scale + 0.5) as i32)
    }
}
