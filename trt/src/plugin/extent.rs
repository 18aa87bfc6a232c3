//! Arithmetic on extents that may be known only when an engine runs.

use std::{cell::RefCell, fmt, iter, ops};

use trt_sys::plugin::{Extents, Operation, Shapes, Step};

/// The size of one axis of a tensor, which in a dynamic model is unknown until a run.
///
/// It combines with other extents and with integers by `+`, `-`, `*` and `/`, which rounds down.
/// A divisor that is unknown must turn out to be positive.
///
/// ```
/// use trt::plugin::Extent;
///
/// /// How many windows of 3 fit, at a stride of 2.
/// fn windows(length: Extent) -> Extent {
///     ((length - 3) / 2 + 1).max(0)
/// }
/// assert_eq!(windows(9.into()).known(), Some(4));
/// ```
///
/// # Panics
/// Arithmetic panics on a division by a known zero, and if a known result overflows.
#[derive(Clone, Copy)]
pub struct Extent<'a>(Kind<'a>);

#[derive(Clone, Copy)]
enum Kind<'a> {
    Known(i64),
    /// The result of the step with this index.
    Unknown(&'a Calculation, i64),
}

/// The steps from the inputs' unknown extents to the outputs', which TensorRT is given to repeat.
#[derive(Default)]
pub(super) struct Calculation(RefCell<Vec<Step>>);

impl Calculation {
    /// The extents of inputs with these shapes, in which a negative number is unknown.
    pub(super) fn inputs<'s>(
        &self,
        shapes: impl Iterator<Item = &'s [i64]>,
    ) -> Vec<Vec<Extent<'_>>> {
        let extent = |input, axis, value| match value {
            0.. => Extent(Kind::Known(value)),
            _ => Extent(Kind::Unknown(self, self.push(Operation::Input, input, axis))),
        };
        let shape = |(input, shape): (i64, &[i64])| {
            (0..).zip(shape).map(|(axis, &value)| extent(input, axis, value)).collect()
        };
        (0..).zip(shapes).map(shape).collect()
    }

    /// The calculation of these outputs.
    pub(super) fn of(&self, outputs: &[Vec<Extent>]) -> Shapes {
        let steps = |shape: &Vec<Extent>| shape.iter().map(|&it| self.step(it)).collect();
        let outputs = outputs.iter().map(|shape| Extents { values: steps(shape) }).collect();
        Shapes { steps: self.0.take(), outputs }
    }

    /// The index of the step that gives `extent`.
    fn step(&self, extent: Extent) -> i64 {
        match extent.0 {
            Kind::Known(value) => self.push(Operation::Constant, value, 0),
            Kind::Unknown(_, step) => step,
        }
    }

    fn push(&self, operation: Operation, first: i64, second: i64) -> i64 {
        let mut steps = self.0.borrow_mut();
        steps.push(Step { operation, first, second });
        steps.len() as i64 - 1
    }
}

impl<'a> Extent<'a> {
    /// Its value, if that is known by now.
    pub fn known(self) -> Option<i64> {
        match self.0 {
            Kind::Known(value) => Some(value),
            Kind::Unknown(..) => None,
        }
    }

    /// Divides, and rounds up.
    pub fn div_ceil(self, divisor: impl Into<Self>) -> Self {
        self.divide(divisor.into(), Operation::CeilDiv, |a, b| {
            floor_div(a.checked_neg()?, b)?.checked_neg()
        })
    }

    /// The smaller of the two.
    pub fn min(self, other: impl Into<Self>) -> Self {
        self.combine(other.into(), Operation::Min, |a, b| Some(a.min(b)))
    }

    /// The larger of the two.
    pub fn max(self, other: impl Into<Self>) -> Self {
        self.combine(other.into(), Operation::Max, |a, b| Some(a.max(b)))
    }

    fn divide(self, by: Self, operation: Operation, now: fn(i64, i64) -> Option<i64>) -> Self {
        assert!(by.known() != Some(0), "an extent was divided by zero");
        // TensorRT must not divide by zero either. The check before a run finds out if this mattered.
        self.combine(if by.known().is_some() { by } else { by.max(1) }, operation, now)
    }

    /// Uses `now` if both are known, and otherwise leaves `operation` to TensorRT.
    fn combine(self, other: Self, operation: Operation, now: fn(i64, i64) -> Option<i64>) -> Self {
        Self(match (self.0, other.0) {
            (Kind::Known(a), Kind::Known(b)) => {
                Kind::Known(now(a, b).expect("an extent overflowed"))
            }
            (Kind::Unknown(steps, _), _) | (_, Kind::Unknown(steps, _)) => {
                Kind::Unknown(steps, steps.push(operation, steps.step(self), steps.step(other)))
            }
        })
    }
}

fn floor_div(a: i64, b: i64) -> Option<i64> {
    let is_rounded_up = a.checked_rem(b)? != 0 && (a < 0) != (b < 0);
    Some(a / b - i64::from(is_rounded_up))
}

macro_rules! operators {
    ($($name:ident $method:ident: $how:ident($operation:ident, $now:expr);)*) => {$(
        impl<'a, T: Into<Extent<'a>>> ops::$name<T> for Extent<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.$how(other.into(), Operation::$operation, $now)
            }
        }
    )*};
}
operators! {
    Add add: combine(Sum, i64::checked_add);
    Sub sub: combine(Difference, i64::checked_sub);
    Mul mul: combine(Product, i64::checked_mul);
    Div div: divide(FloorDiv, floor_div);
}

macro_rules! from_integers {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Extent<'_> {
            fn from(value: $integer) -> Self {
                Self(Kind::Known(i64::try_from(value).expect("an extent overflowed")))
            }
        }
    )*};
}
from_integers!(i32, u32, i64, usize);

/// The product of a shape's extents is its number of elements.
impl<'a, 'b> iter::Product<&'b Extent<'a>> for Extent<'a> {
    fn product<I: Iterator<Item = &'b Self>>(extents: I) -> Self {
        extents.copied().reduce(ops::Mul::mul).unwrap_or(1.into())
    }
}

impl fmt::Debug for Extent<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.known() {
            Some(value) => value.fmt(f),
            None => f.write_str("?"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn division_rounds_as_tensorrt_documents_for_every_sign() {
        for a in -9..=9 {
            for b in (-4..=4).filter(|&b| b != 0) {
                let exact = f64::from(a) / f64::from(b);
                assert_eq!((Extent::from(a) / b).known(), Some(exact.floor() as i64));
                assert_eq!(Extent::from(a).div_ceil(b).known(), Some(exact.ceil() as i64));
            }
        }
    }

    #[test]
    fn only_unknown_extents_are_left_to_tensorrt() {
        let calculation = Calculation::default();
        let inputs = calculation.inputs([&[4][..], &[3, -1]].into_iter());
        let shapes = calculation.of(&[vec![inputs[0][0] * inputs[1][0] - inputs[1][1]]]);
        let steps = shapes.steps.iter().map(|step| (step.operation, step.first, step.second));
        assert_eq!(
            Vec::from_iter(steps),
            [(Operation::Input, 1, 1), (Operation::Constant, 12, 0), (Operation::Difference, 1, 0)]
        );
        assert_eq!(shapes.outputs[0].values, [2]);
    }
}
