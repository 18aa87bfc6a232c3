//! A host array of any element type.

use half::{bf16, f16};
use ndarray::{ArrayBase, ArrayView, ArrayViewD, ArrayViewMut, Data, Dimension};

use super::{DataType, Element};

/// An input for [`Context::run`](crate::Context::run): a view of, or a reference to, any ndarray.
///
/// Name it only to mix types in one call:
///
/// ```
/// # use trt::{Input, ndarray::Array2};
/// # let (ids, mask) = (Array2::<i64>::zeros((1, 8)), Array2::<f32>::zeros((1, 8)));
/// let inputs = [("ids", Input::from(&ids)), ("mask", Input::from(&mask))];
/// ```
#[derive(Debug, Clone)]
pub struct Input<'a>(pub(super) View<'a>);

macro_rules! views {
    ($($name:ident($rust:ty)),*) => {
        #[derive(Debug, Clone)]
        pub(super) enum View<'a> {
            $($name(ArrayViewD<'a, $rust>),)*
        }

        impl Input<'_> {
            pub(crate) fn data_type(&self) -> DataType {
                match self.0 { $(View::$name(_) => DataType::$name,)* }
            }

            pub(crate) fn shape(&self) -> &[usize] {
                match &self.0 { $(View::$name(view) => view.shape(),)* }
            }

            /// Writes the elements in row-major order. `bytes` has their size and alignment.
            pub(crate) fn copy_to(&self, bytes: &mut [u8]) {
                match &self.0 { $(View::$name(view) => copy(view, bytes),)* }
            }
        }
    };
}
views!(F32(f32), F16(f16), Bf16(bf16), I8(i8), U8(u8), I32(i32), I64(i64), Bool(bool));

fn copy<T: Element>(view: &ArrayViewD<T>, bytes: &mut [u8]) {
    match view.as_slice() {
        Some(values) => bytes.copy_from_slice(bytemuck::cast_slice(values)),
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
