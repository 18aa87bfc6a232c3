//! Results as memory that `numpy.asarray` takes over with no copy.

use pyo3::{
    prelude::*,
    types::{PyDict, PyTuple},
};
use trt::half::f16;

/// An element's name in NumPy's array interface.
pub trait Named: Send + Sync + 'static {
    const NAME: &str;
}

macro_rules! named {
    ($($rust:ty = $name:literal),*) => { $(impl Named for $rust { const NAME: &str = $name; })* };
}
named!(f32 = "<f4", f16 = "<f2", i64 = "<i8", i32 = "<i4", i8 = "|i1", u8 = "|u1", bool = "|b1");

/// Row-major values. Rust never reads them again, so Python may write to them.
#[pyclass(frozen, module = "trt_rs._native")]
pub struct Array {
    address: usize,
    name: &'static str,
    shape: Vec<usize>,
    _values: Box<dyn Send + Sync>,
}

impl Array {
    pub fn new<T: Named>(mut values: Vec<T>, shape: &[usize]) -> Self {
        assert_eq!(values.len(), shape.iter().product::<usize>(), "the shape fits the values");
        let address = values.as_mut_ptr().expose_provenance();
        Self { address, name: T::NAME, shape: shape.into(), _values: Box::new(values) }
    }
}

#[pymethods]
impl Array {
    /// NumPy keeps this object alive for as long as an array uses its memory.
    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let interface = PyDict::new(py);
        interface.set_item("version", 3)?;
        interface.set_item("typestr", self.name)?;
        interface.set_item("shape", PyTuple::new(py, &self.shape)?)?;
        interface.set_item("data", (self.address, false))?;
        Ok(interface)
    }
}
