//! An input of any element type, on the host or the device.

use half::{bf16, f16};
use ndarray::{ArrayBase, ArrayD, ArrayView, ArrayViewD, ArrayViewMut, Data, Dimension};

use super::{DataType, Element, Placed, Shape, convert};
use crate::{Error, Result, cuda::staging};

/// An input for [`Context::run`](crate::Context::run): a view of, or a reference to, any ndarray; a
/// reference to a [`DeviceTensor`](crate::DeviceTensor); a cudarc slice; or bytes.
///
/// Name it only to mix types in one call:
///
/// ```
/// # use trt::{Input, ndarray::Array2};
/// # let (ids, mask) = (Array2::<i64>::zeros((1, 8)), Array2::<f32>::zeros((1, 8)));
/// let inputs = [("ids", Input::from(&ids)), ("mask", Input::from(&mask))];
/// ```
#[derive(Debug, Clone)]
pub struct Input<'a>(pub(super) Source<'a>);

#[derive(Debug, Clone)]
pub(super) enum Source<'a> {
    Host(View<'a>),
    Bytes(DataType, Vec<usize>, &'a [u8]),
    Device(Placed<'a>),
}

impl<'a> Input<'a> {
    /// Row-major bytes on the host. This is the way to give a type that Rust lacks.
    ///
    /// ```
    /// use trt::{DataType, Input};
    ///
    /// // Two 4-bit integers fill one byte.
    /// let packed = Input::bytes(DataType::I4, &[1, 4], &[0x21, 0x43])?;
    /// assert!(Input::bytes(DataType::F32, &[1, 4], &[0; 15]).is_err());
    /// # Ok::<(), trt::Error>(())
    /// ```
    pub fn bytes(data_type: DataType, shape: &[usize], bytes: &'a [u8]) -> Result<Self> {
        if data_type.bytes(shape) != Some(bytes.len()) {
            let problem =
                format!("{data_type} {} does not fit its {} bytes", Shape(shape), bytes.len());
            return Err(Error::BadMemory { problem });
        }
        Ok(Self(Source::Bytes(data_type, shape.into(), bytes)))
    }

    /// The type of its elements.
    pub fn data_type(&self) -> DataType {
        match &self.0 {
            Source::Host(view) => view.data_type(),
            Source::Bytes(data_type, ..) | Source::Device(Placed { data_type, .. }) => *data_type,
        }
    }

    /// Its shape.
    pub fn shape(&self) -> &[usize] {
        match &self.0 {
            Source::Host(view) => view.shape(),
            Source::Bytes(_, shape, _) => shape,
            Source::Device(placed) => &placed.shape,
        }
    }

    pub(crate) fn on_device(placed: Placed<'a>) -> Self {
        Self(Source::Device(placed))
    }

    /// Where it is, if that is on the device.
    pub(crate) fn placed(&self) -> Option<&Placed<'a>> {
        if let Source::Device(placed) = &self.0 { Some(placed) } else { None }
    }

    /// The same input with a shorter lifetime, which ndarray's views do not take on by themselves.
    pub(crate) fn reborrow<'b>(&'b self) -> Input<'b> {
        Input(match &self.0 {
            Source::Host(view) => Source::Host(view.reborrow()),
            Source::Bytes(data_type, shape, bytes) => {
                Source::Bytes(*data_type, shape.clone(), bytes)
            }
            Source::Device(placed) => Source::Device(placed.clone()),
        })
    }

    /// The elements, if they are on the host, of type `T` and in row-major order already.
    #[cfg(feature = "cpu")]
    pub(crate) fn as_slice<T: Element>(&self) -> Option<&[T]> {
        match &self.0 {
            Source::Host(view) if view.data_type() == T::TYPE => {
                view.as_bytes().map(bytemuck::checked::cast_slice)
            }
            _ => None,
        }
    }

    /// A row-major copy of a host input, converted to `T`. `tensor` is the name for the error.
    pub(crate) fn converted<T: Element>(&self, tensor: &str) -> Result<ArrayD<T>> {
        let from = self.data_type();
        let Some(len) = from.bytes(self.shape()).filter(|_| self.placed().is_none()) else {
            let problem = format!("input {tensor:?} must be a host array, or of the engine's type");
            return Err(Error::BadMemory { problem });
        };
        // Words of 64 bits are aligned for every element type.
        let mut words = vec![0_u64; len.div_ceil(8)];
        let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..len];
        self.copy_to(bytes);
        let values = convert(tensor, from, bytes)?;
        Ok(ArrayD::from_shape_vec(self.shape(), values).expect("there is a value for each element"))
    }

    /// Writes a host input in row-major order. `bytes` has its size and alignment, and holds valid
    /// elements.
    pub(crate) fn copy_to(&self, bytes: &mut [u8]) {
        match &self.0 {
            Source::Host(view) => view.copy_to(bytes),
            Source::Bytes(data_type, _, from) => {
                staging::copy(from, bytes, |_, _| ());
                data_type.normalize(bytes);
            }
            Source::Device(_) => unreachable!("the caller has checked that it is on the host"),
        }
    }
}

macro_rules! views {
    ($($name:ident($rust:ty)),*) => {
        #[derive(Debug, Clone)]
        pub(super) enum View<'a> {
            $($name(ArrayViewD<'a, $rust>),)*
        }

        impl View<'_> {
            fn data_type(&self) -> DataType {
                match self { $(View::$name(_) => DataType::$name,)* }
            }

            fn shape(&self) -> &[usize] {
                match self { $(View::$name(view) => view.shape(),)* }
            }

            #[cfg(feature = "cpu")]
            fn as_bytes(&self) -> Option<&[u8]> {
                match self { $(View::$name(view) => view.as_slice().map(bytemuck::cast_slice),)* }
            }

            fn reborrow(&self) -> View<'_> {
                match self { $(View::$name(view) => View::$name(view.view()),)* }
            }

            fn copy_to(&self, bytes: &mut [u8]) {
                match self { $(View::$name(view) => copy(view, bytes),)* }
            }
        }
    };
}
views!(F32(f32), F16(f16), Bf16(bf16), I8(i8), U8(u8), I32(i32), I64(i64), Bool(bool));

fn copy<T: Element>(view: &ArrayViewD<T>, bytes: &mut [u8]) {
    match view.as_slice() {
        Some(values) => staging::copy(bytemuck::cast_slice(values), bytes, |_, _| ()),
        None => ArrayViewMut::from_shape(view.raw_dim(), bytemuck::checked::cast_slice_mut(bytes))
            .expect("the caller sized the bytes for this view")
            .assign(view),
    }
}

impl<'a, T: Element, D: Dimension> From<ArrayView<'a, T, D>> for Input<'a> {
    fn from(view: ArrayView<'a, T, D>) -> Self {
        T::input(view.into_dyn())
    }
}

impl<'a, T: Element, S: Data<Elem = T>, D: Dimension> From<&'a ArrayBase<S, D>> for Input<'a> {
    fn from(array: &'a ArrayBase<S, D>) -> Self {
        array.view().into()
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{array, s};

    use super::*;

    #[test]
    fn any_layout_is_copied_in_row_major_order() {
        let array = array![[1_i32, 2, 3], [4, 5, 6]];
        let copied = |input: Input| {
            let mut values = vec![0_i32; input.shape().iter().product()];
            input.copy_to(bytemuck::cast_slice_mut(&mut values));
            values
        };
        assert_eq!(copied((&array).into()), [1, 2, 3, 4, 5, 6]);
        assert_eq!(copied(array.t().into()), [1, 4, 2, 5, 3, 6]);
        assert_eq!(copied(array.slice(s![..;-1, ..;2]).into()), [4, 6, 1, 3]);
    }
}
