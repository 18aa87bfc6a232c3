//! How far an output is from the CPU's.

use std::fmt;

use serde::Serialize;

use super::reference::Expected;
use crate::commands::{
    Failure, Result,
    array::{Array, is_float},
    syntax::{self, show_shape},
};

/// A value passes if its error is at most `atol + rtol * |expected|`.
#[derive(Debug, Default, clap::Args)]
pub struct Tolerance {
    /// The absolute tolerance [default: 0.01, less for small outputs, 0 for integers]
    #[arg(long, value_name = "X", value_parser = syntax::amount)]
    atol: Option<f64>,

    /// The tolerance relative to each value [default: 0.01, 0 for integers]
    #[arg(long, value_name = "X", value_parser = syntax::amount)]
    rtol: Option<f64>,
}

#[derive(Debug, Default, Serialize)]
pub struct Comparison {
    name: String,
    shape: Vec<usize>,
    passed: bool,
    atol: f64,
    rtol: f64,
    /// These two are of the values that are finite on both sides.
    max_error: f64,
    mean_error: f64,
    mismatches: usize,
    nans: usize,
    expected_nans: usize,
    /// Values that are the same infinity on both sides. They pass, as a mask's should.
    infinities: usize,
    worst: Option<Worst>,
}

/// The value that is furthest beyond its tolerance, by its index in C order.
#[derive(Debug, Serialize)]
struct Worst {
    index: usize,
    actual: f64,
    expected: f64,
}

impl Comparison {
    pub fn new(actual: &Array, expected: &Expected, tolerance: &Tolerance) -> Result<Self> {
        if actual.shape != expected.shape {
            return Err(Failure::new(
                format_args!(
                    "output {actual} has shape {} on the CPU",
                    show_shape(&expected.shape)
                ),
                "check that the plan was built from this model",
            ));
        }
        let values = actual.values().ok_or_else(|| {
            let help = "add a Cast to f32 at the end of the model";
            Failure::new(format_args!("output {actual} is of a type that cannot be compared"), help)
        })?;
        // A fixed tolerance would pass anything in an output of small values.
        let finite = expected.values.iter().filter(|value| value.is_finite());
        let scale = finite.fold(0.0, |max, value| value.abs().max(max)).clamp(1e-4, 1.0);
        let default = if is_float(actual.data_type) { 0.01 } else { 0.0 };
        let mut this = Self {
            name: actual.name.clone(),
            shape: actual.shape.clone(),
            atol: tolerance.atol.unwrap_or(default * scale),
            rtol: tolerance.rtol.unwrap_or(default),
            ..Self::default()
        };

        let (mut worst, mut sum, mut count) = (0.0, 0.0, 0_usize);
        for (index, (&actual, &expected)) in values.iter().zip(&expected.values).enumerate() {
            this.nans += usize::from(actual.is_nan());
            this.expected_nans += usize::from(expected.is_nan());
            let error = (actual - expected).abs();
            let excess = if error.is_finite() {
                (sum, count, this.max_error) = (sum + error, count + 1, this.max_error.max(error));
                error - (this.atol + this.rtol * expected.abs())
            } else if actual == expected {
                this.infinities += 1;
                0.0
            } else {
                f64::INFINITY
            };
            this.mismatches += usize::from(excess > 0.0);
            if excess > worst {
                (worst, this.worst) = (excess, Some(Worst { index, actual, expected }));
            }
        }
        Ok(Self { mean_error: sum / count.max(1) as f64, passed: this.mismatches == 0, ..this })
    }

    pub fn failure(&self) -> Option<Failure> {
        let (name, Worst { index, actual, expected }) = (&self.name, self.worst.as_ref()?);
        Some(if self.expected_nans > 0 {
            Failure::new(
                format_args!("output {name:?} has NaN on the CPU, so it cannot be checked"),
                "give inputs that the model is meant for, with --input",
            )
        } else if self.nans > 0 {
            Failure::new(
                format_args!("output {name:?} has NaN where the CPU has none"),
                "fp16 may overflow: build without --fp16, or pin those nodes with --keep-fp32",
            )
        } else {
            Failure::new(
                format_args!(
                    "output {name:?} differs from the CPU's: value {index} is {}, not {}",
                    *actual as f32, *expected as f32
                ),
                "check that the plan was built from this model; then pin sensitive nodes with \
                 --keep-fp32, or allow more with --atol and --rtol",
            )
        })
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.mismatches, self.nans) {
            (0, _) => write!(f, "passed")?,
            (wrong, 0) => write!(f, "FAILED in {wrong} values")?,
            (wrong, nans) => write!(f, "FAILED in {wrong} values, of which {nans} are NaN")?,
        }
        if self.infinities > 0 {
            write!(f, "; {} values are infinite on both sides", self.infinities)?;
        }
        write!(f, "\nerror at most {:.2e}, mean {:.2e}", self.max_error, self.mean_error)?;
        write!(f, "; allowed {:.2e} + {} of the value", self.atol, self.rtol)
    }
}

#[cfg(test)]
mod tests {
    use trt::DataType;

    use super::*;
    use crate::commands::array::encode_floats;

    fn passes(actual: f64, expected: f64) -> bool {
        let bytes = encode_floats(DataType::F32, [actual].into_iter());
        let actual = Array { name: "y".into(), data_type: DataType::F32, shape: vec![], bytes };
        let expected = Expected { shape: vec![], values: vec![expected] };
        let comparison = Comparison::new(&actual, &expected, &Tolerance::default()).unwrap();
        assert_eq!(comparison.passed, comparison.failure().is_none());
        let infinite = comparison.passed && expected.values[0].is_infinite();
        assert_eq!(comparison.to_string().contains("infinite"), infinite);
        comparison.passed
    }

    #[test]
    fn nan_never_passes_and_small_outputs_are_held_tighter() {
        let (nan, infinity) = (f64::NAN, f64::INFINITY);
        assert!(passes(100.5, 100.0) && passes(0.0, 0.0) && passes(infinity, infinity));
        for (actual, expected) in
            [(nan, 1.0), (1.0, nan), (nan, nan), (1.0, infinity), (102.0, 100.0), (0.0, 0.001)]
        {
            assert!(!passes(actual, expected), "{actual} {expected}");
        }
    }
}
