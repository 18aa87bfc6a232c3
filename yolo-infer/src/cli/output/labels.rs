//! Label files, as `detect.py` writes them.

use yolo_infer::Detection;

/// One `class cx cy w h [confidence]` line per box, lowest confidence first. The corners are
/// rounded to whole pixels, and the numbers are fractions of the picture.
pub fn format(
    detections: &[Detection],
    (width, height): (u32, u32),
    with_confidence: bool,
) -> String {
    let (width, height) = (width as f32, height as f32);
    let line = |found: &Detection| {
        let [left, top, right, bottom] =
            [found.left, found.top, found.right, found.bottom].map(f32::round_ties_even);
        let numbers = [
            (left + right) / 2.0 / width,
            (top + bottom) / 2.0 / height,
            (right - left) / width,
            (bottom - top) / height,
            found.confidence,
        ];
        let numbers = numbers.map(percent_g);
        format!("{} {}\n", found.class, numbers[..4 + usize::from(with_confidence)].join(" "))
    };
    detections.iter().rev().map(line).collect()
}

/// C's `%g`: six significant digits, no trailing zeros, and an exponent for the very small or large.
fn percent_g(value: f32) -> String {
    let trim = |digits: &str| {
        if digits.contains('.') {
            digits.trim_end_matches('0').trim_end_matches('.')
        } else {
            digits
        }
        .to_owned()
    };
    let scientific = format!("{value:.5e}");
    match scientific.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((_, Ok(exponent @ -4..6))) => trim(&format!("{value:.*}", (5 - exponent) as usize)),
        Some((digits, Ok(exponent))) => format!("{}e{exponent:+03}", trim(digits)),
        _ => scientific,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_look_as_they_do_in_python() {
        for (value, text) in [
            (0.0, "0"),
            (1.0, "1"),
            (0.5, "0.5"),
            (0.123_456_79, "0.123457"),
            (0.999_999_9, "1"),
            (0.000_123_456_79, "0.000123457"),
            (0.000_062_5, "6.25e-05"),
            (0.507_812_5, "0.507812"),
            (100_000.0, "100000"),
            (1_234_567.0, "1.23457e+06"),
        ] {
            assert_eq!(percent_g(value), text);
        }
    }
}
