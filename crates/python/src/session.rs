//! `trt::Session`.

use std::{path::PathBuf, ptr};

use pyo3::{exceptions::PySystemExit, prelude::*, types::PyCapsule};
use trt::{
    DataType, Element, Input, SessionOptions, SessionOutputs, ShapeRange, TensorInfo, half::f16,
    ndarray::IxDyn,
};

use crate::{
    array::{Array, Named},
    calls::{self, Shared},
    dlpack::{TYPES, Tensor},
    errors::{Failure, Result},
    exit,
    settings::{Place, device_name},
};

/// A tensor's name, the name of its type, and its shape.
type Described = (String, String, Vec<Option<usize>>);

#[pyclass(frozen, module = "trt_rs._native")]
pub struct Session {
    #[pyo3(get)]
    inputs: Vec<Described>,
    #[pyo3(get)]
    outputs: Vec<Described>,
    #[pyo3(get)]
    device: String,
    session: Shared<trt::Session>,
}

#[pymethods]
impl Session {
    #[new]
    fn new(
        py: Python,
        path: PathBuf,
        place: Place,
        fp16: bool,
        shapes: Vec<(String, [Vec<usize>; 3])>,
    ) -> Result<Self> {
        let mut options =
            SessionOptions::new().backend(place.backend()).load_options(place.load()).fp16(fp16);
        for (name, [min, opt, max]) in shapes {
            options = options.shape(&name, ShapeRange::new(&min, &opt, &max));
        }
        let session = calls::long(py, move |_| Ok(options.open(path)?))?;
        let describe =
            |it: &TensorInfo| (it.name.clone(), type_name(it.data_type), it.shape.clone());
        Ok(Self {
            inputs: session.inputs().iter().map(describe).collect(),
            outputs: session.outputs().iter().map(describe).collect(),
            device: device_name(session.engine()),
            session: Shared::new(session),
        })
    }

    /// Runs on arrays of the host, and returns the outputs in order.
    fn run(&self, py: Python, inputs: Vec<(String, Bound<PyCapsule>)>) -> Result<Vec<Array>> {
        let inputs = tensors(inputs)?;
        let turn = self.session.turn(py)?;
        if turn.engine().is_some() {
            return turn.brief(py, |session| run_on_host(session, &inputs));
        }
        let copies = inputs.iter().map(|(name, tensor)| Ok((name.clone(), tensor.copied()?)));
        let copies = py.detach(|| copies.collect::<Result<Vec<_>>>())?;
        turn.long(py, move |session, _| run_on_host(session, &copies))
    }

    /// Runs on `stream`, which is the current stream of the library that owns the inputs.
    /// `allocate(type, shape)` makes each output in that library, keeps it, and returns its capsule.
    fn run_on_stream(
        &self,
        py: Python,
        inputs: Vec<(String, Bound<PyCapsule>)>,
        stream: usize,
        allocate: Py<PyAny>,
    ) -> Result<()> {
        let tensors = tensors(inputs)?;
        let mut session = self.session.turn(py)?;
        let device = gpu_of(session.engine().map(trt::Engine::device))?;
        // SAFETY: the run is on the current stream of the library that owns each array. That library
        // orders its own uses of an array on that stream, and reuses its memory only in that order.
        let as_raw = |tensor: &Tensor| unsafe { tensor.as_raw(&device) };
        let raw = tensors.iter().map(|(_, it)| it.gpu.map(|_| as_raw(it)).transpose());
        let raw = raw.collect::<Result<Vec<_>>>()?;
        let allocate = |info: &TensorInfo, shape: &[usize]| {
            let made = exit::call_python(|py| {
                let capsule = allocate.bind(py).call1((type_name(info.data_type), shape))?;
                as_raw(&Tensor::new(capsule.cast().map_err(PyErr::from)?)?)
            });
            // A thread that ends in this way prints nothing.
            made.unwrap_or_else(|| Err(PySystemExit::new_err("the interpreter is exiting").into()))
        };
        py.detach(|| {
            let inputs = tensors.iter().zip(&raw).map(|((name, tensor), raw)| {
                let input =
                    raw.as_ref().map_or_else(|| tensor.as_host_input(), |it| Ok(Input::from(it)));
                Ok((name.as_str(), input?))
            });
            let inputs = inputs.collect::<Result<Vec<_>>>()?;
            let stream = ptr::with_exposed_provenance_mut(stream);
            // SAFETY: the Python side holds the stream, and took it for the inputs' GPU, which `as_raw`
            // has found to be the engine's. The tensors are ordered on it as is said above.
            unsafe { session.run_on_stream(stream, &inputs, allocate) }
        })
    }
}

fn run_on_host(session: &mut trt::Session, inputs: &[(String, Tensor)]) -> Result<Vec<Array>> {
    let declared = session.outputs().to_vec();
    let inputs = inputs.iter().map(|(name, tensor)| Ok((name, tensor.as_host_input()?)));
    let outputs = match session.run(inputs.collect::<Result<Vec<_>>>()?) {
        // A model that has opened fails on the CPU because of its inputs' shapes or values.
        Err(error @ trt::Error::Cpu { .. }) => Err(Failure::new("InvalidInput", error)),
        ran => Ok(ran?),
    }?;
    declared.iter().map(|info| copy_of(&outputs, info)).collect()
}

/// The GPU of a model that is given an array on a GPU.
pub fn gpu_of(device: Option<&trt::Device>) -> Result<trt::Device> {
    device.cloned().ok_or_else(|| {
        let help = "copy the array to the host, or open the model with device=0";
        Failure::invalid("the array is on a GPU, and the model on the CPU", help)
    })
}

fn tensors(inputs: Vec<(String, Bound<PyCapsule>)>) -> Result<Vec<(String, Tensor)>> {
    let read = |(name, capsule): (String, _)| {
        let tensor = Tensor::called(&format_args!("input {name:?}"), &capsule)?;
        Ok((name, tensor))
    };
    inputs.into_iter().map(read).collect()
}

fn type_name(data_type: DataType) -> String {
    let known = TYPES.iter().find(|(known, ..)| *known == data_type);
    known.map_or_else(|| data_type.to_string(), |(.., name)| (*name).into())
}

/// An output in its own type, or as `f32` if NumPy lacks that.
fn copy_of(outputs: &SessionOutputs, info: &TensorInfo) -> Result<Array> {
    fn copy<T: Element + Named>(outputs: &SessionOutputs, name: &str) -> Result<Array> {
        let values = outputs.get::<T, IxDyn>(name)?.into_owned().into_raw_vec_and_offset().0;
        Ok(Array::new(values, outputs.shape(name)?))
    }
    let copy = match info.data_type {
        DataType::F16 => copy::<f16>,
        DataType::I8 => copy::<i8>,
        DataType::U8 => copy::<u8>,
        DataType::I32 => copy::<i32>,
        DataType::I64 => copy::<i64>,
        DataType::Bool => copy::<bool>,
        _ => copy::<f32>,
    };
    copy(outputs, &info.name)
}
