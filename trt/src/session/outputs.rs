//! The results of a session's run.

use ndarray::{CowArray, Dimension};

use crate::{
    DataType, Element, Outputs, Result, TensorInfo,
    context::{outputs::view, state},
    tensor::{self, convert},
};

/// The outputs of [`Session::run`](crate::Session::run), which stay in the session's memory.
#[derive(Debug)]
pub struct SessionOutputs<'a> {
    pub(super) declared: &'a [TensorInfo],
    /// In the order of `declared`. The CPU holds every float as `f32`, and `i64` and `bool` as `i32`.
    /// A carried output is not there.
    pub(super) held: Vec<Option<Held<'a>>>,
}

/// Row-major elements, aligned and valid for their type.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Held<'a> {
    pub data_type: DataType,
    pub shape: &'a [usize],
    pub bytes: &'a [u8],
}

impl<'a> SessionOutputs<'a> {
    pub(super) fn on_gpu(declared: &'a [TensorInfo], outputs: Outputs<'a>) -> Self {
        let held = declared.iter().enumerate().map(|(index, info)| {
            let (shape, bytes) = outputs.held(index)?;
            Some(Held { data_type: info.data_type, shape, bytes })
        });
        Self { declared, held: held.collect() }
    }

    pub(crate) fn held(&self, name: &str) -> Result<(&'a TensorInfo, Held<'a>)> {
        let index = tensor::find(self.declared, "output", name)?;
        Ok((&self.declared[index], self.held[index].ok_or_else(|| state::is_carried(name))?))
    }

    /// The output with this name. It is copied only if its type has to be converted.
    ///
    /// Ask for the type that [`Session::outputs`](crate::Session::outputs) gives, for `f32`, or, if
    /// it holds integers, for `i64`. An `i64` output can be read as `i32` if its values fit.
    /// Ask for `IxDyn` to take any number of dimensions.
    pub fn get<T: Element, D: Dimension>(&self, name: &str) -> Result<CowArray<'a, T, D>> {
        use DataType::{Bool, F32, I8, I32, I64, U8};
        let (declared, Held { data_type, shape, bytes }) = self.held(name)?;
        if !matches!(
            (declared.data_type, T::TYPE),
            (_, F32) | (Bool | I8 | U8 | I32, I64) | (I64, I32)
        ) {
            declared.expect_type(T::TYPE)?;
        }
        if data_type == T::TYPE {
            return Ok(view(name, shape, bytes)?.into());
        }
        let values = convert::<T>(name, data_type, bytes)?;
        Ok(view(name, shape, bytemuck::cast_slice(&values))?.into_owned().into())
    }

    /// An output's shape.
    pub fn shape(&self, name: &str) -> Result<&'a [usize]> {
        Ok(self.held(name)?.1.shape)
    }
}
