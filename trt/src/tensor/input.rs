//! An input of any element type, on the host or the device.

use half::{bf16, f16};
use ndarray::{ArrayBase, ArrayD, ArrayView, ArrayViewD, ArrayViewMut, Data, Dimension};

use super::{DataType, Element, HostTensor, Placed, Shape, convert};
use crate::{Error, Result, cuda::staging};

/// An input for [`Context::run`](crate::Context::run): a view of, or a reference to, any ndarray; a
/// reference to a [`DeviceTensor`](crate::DeviceTensor); a cudarc slice; a plain
/// [slice](Self::slice); or bytes.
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
    /// Host inputs of one type, end to end along the first axis, and then zeros to fill this shape.
    Joined(Vec<Input<'a>>, Vec<usize>),
}

impl<'a> Input<'a> {
    /// Row-major values on the host, with no ndarray.
    ///
    /// ```
    /// let ids = trt::Input::slice(&[101_i64, 7592, 102], &[1, 3])?;
    /// assert!(trt::Input::slice(&[0.5_f32; 5], &[2, 3]).is_err());
    /// # Ok::<(), trt::Error>(())
    /// ```
    pub fn slice<T: Element>(values: &'a [T], shape: &[usize]) -> Result<Self> {
        let view = ArrayView::from_shape(shape, values).ok().filter(|it| it.len() == values.len());
        view.map(Self::from).ok_or_else(|| Error::BadMemory {
            problem: format!("{} does not fit its {} values", Shape(shape), values.len()),
        })
    }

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

    /// One batch of `size` rows from `parts`. There is at least one part. All are on the host, differ
    /// only in their first axis, have whole bytes in each row, and together have at most `size` rows.
    pub(crate) fn joined(parts: Vec<Self>, size: usize) -> Self {
        let shape = [&[size], &parts[0].shape()[1..]].concat();
        Self(Source::Joined(parts, shape))
    }

    /// The type of its elements.
    pub fn data_type(&self) -> DataType {
        match &self.0 {
            Source::Host(view) => view.data_type(),
            Source::Bytes(data_type, ..) | Source::Device(Placed { data_type, .. }) => *data_type,
            Source::Joined(parts, _) => parts[0].data_type(),
        }
    }

    /// Its shape.
    pub fn shape(&self) -> &[usize] {
        match &self.0 {
            Source::Host(view) => view.shape(),
            Source::Bytes(_, shape, _) | Source::Joined(_, shape) => shape,
            Source::Device(placed) => &placed.shape,
        }
    }

    /// A copy on the host, in row-major order. `T` is the type of its elements.
    pub fn to_array<T: Element>(&self) -> Result<ArrayD<T>> {
        self.expect_type(T::TYPE)?;
        let Some(placed) = self.placed() else { return self.converted("") };
        let mut bytes = vec![0; placed.bytes];
        placed.download(&mut bytes)?;
        T::TYPE.normalize(&mut bytes);
        let values = bytes.chunks_exact(size_of::<T>()).map(bytemuck::checked::pod_read_unaligned);
        ArrayD::from_shape_vec(self.shape(), values.collect()).map_err(|_| Error::BadMemory {
            problem: format!("{} is too large for an array", Shape(self.shape())),
        })
    }

    pub(super) fn expect_type(&self, actual: DataType) -> Result<()> {
        let tensor = || if self.placed().is_some() { "(on the device)" } else { "(on the host)" };
        match self.data_type() {
            expected if expected == actual => Ok(()),
            expected => Err(Error::WrongType { tensor: tensor().into(), expected, actual }),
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
            Source::Joined(parts, shape) => {
                Source::Joined(parts.iter().map(Input::reborrow).collect(), shape.clone())
            }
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
        if self.placed().is_some() {
            let problem = format!("input {tensor:?} must be a host array, or of the engine's type");
            return Err(Error::BadMemory { problem });
        }
        let values = convert(tensor, self.data_type(), HostTensor::copy_of(tensor, self)?.bytes())?;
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
            Source::Joined(parts, _) => {
                let mut rest = bytes;
                for part in parts {
                    let len =
                        part.data_type().bytes(part.shape()).expect("the whole has been counted");
                    part.copy_to(rest.split_off_mut(..len).expect("the parts fit the whole"));
                }
                rest.fill(0);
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
