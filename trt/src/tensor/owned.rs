//! An input that can outlive the call that passes it.

use std::{any::Any, fmt};

use ndarray::{Array, ArrayD, Dimension};

use super::{DataType, DeviceTensor, Element, Input};

/// An input that is given away, for work that goes on in the background: an owned ndarray or a
/// [`DeviceTensor`]. Name it only to mix types in one call.
pub struct OwnedInput(Box<dyn Lend>);

trait Lend: Any + Send {
    fn lend(&self) -> Input<'_>;
}

impl<T: Any + Send> Lend for T
where
    for<'a> &'a T: Into<Input<'a>>,
{
    fn lend(&self) -> Input<'_> {
        self.into()
    }
}

/// Bytes whose length fits their type and shape.
struct OwnedBytes<B>(DataType, Vec<usize>, B);

impl<'a, B: AsRef<[u8]>> From<&'a OwnedBytes<B>> for Input<'a> {
    fn from(OwnedBytes(data_type, shape, bytes): &'a OwnedBytes<B>) -> Self {
        Input::bytes(*data_type, shape, bytes.as_ref()).expect("their length has been checked")
    }
}

impl OwnedInput {
    /// Row-major values, with no ndarray and no copy.
    ///
    /// ```
    /// let ids = trt::OwnedInput::vec(vec![101_i64, 7592, 102], &[1, 3])?;
    /// # Ok::<(), trt::Error>(())
    /// ```
    pub fn vec<T: Element>(values: Vec<T>, shape: &[usize]) -> crate::Result<Self> {
        Input::slice(&values, shape)?;
        Ok(ArrayD::from_shape_vec(shape, values).expect("the shape was just checked").into())
    }

    /// Row-major bytes at any alignment, such as a part of a message, with no copy.
    ///
    /// ```
    /// let x = trt::OwnedInput::bytes(trt::DataType::F32, &[1, 2], vec![0; 8])?;
    /// # Ok::<(), trt::Error>(())
    /// ```
    pub fn bytes(
        data_type: DataType,
        shape: &[usize],
        bytes: impl AsRef<[u8]> + Send + 'static,
    ) -> crate::Result<Self> {
        Input::bytes(data_type, shape, bytes.as_ref())?;
        Ok(Self(Box::new(OwnedBytes(data_type, shape.into(), bytes))))
    }

    /// Borrows it.
    pub fn as_input(&self) -> Input<'_> {
        Lend::lend(&*self.0)
    }

    /// What it was made from, if that is a `T`, and otherwise itself.
    pub fn downcast<T: Any>(self) -> Result<T, Self> {
        if !(&*self.0 as &dyn Any).is::<T>() {
            return Err(self);
        }
        Ok(*(self.0 as Box<dyn Any>).downcast().expect("it is one"))
    }
}

impl<T: Element, D: Dimension + 'static> From<Array<T, D>> for OwnedInput {
    fn from(array: Array<T, D>) -> Self {
        Self(Box::new(array))
    }
}

impl From<DeviceTensor> for OwnedInput {
    fn from(tensor: DeviceTensor) -> Self {
        Self(Box::new(tensor))
    }
}

impl fmt::Debug for OwnedInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let input = self.as_input();
        f.debug_tuple("OwnedInput").field(&input.data_type()).field(&input.shape()).finish()
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{Array1, array};

    use super::*;

    #[test]
    fn a_wrong_guess_loses_nothing() {
        let input = OwnedInput::from(array![1_i32, 2]).downcast::<Array1<i64>>().unwrap_err();
        assert_eq!(input.downcast::<Array1<i32>>().unwrap(), array![1, 2]);
    }
}
