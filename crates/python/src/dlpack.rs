//! Borrowing another library's array through DLPack, on the host or on a GPU.

use std::{ffi::c_void, fmt::Display, ptr, slice};

use pyo3::{exceptions::PyMemoryError, prelude::*, types::PyCapsule};
use trt::{DataType, Device, Input, RawTensor, cuda::DeviceSlice};

use crate::errors::{Failure, Result};

/// DLPack's `DLTensor`, with its device and its type written out.
#[repr(C)]
struct Description {
    data: *mut c_void,
    device_type: i32,
    device_index: i32,
    rank: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// DLPack's `DLManagedTensorVersioned`. The older `DLManagedTensor` starts with its description.
#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    manager: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    description: Description,
}

// These are `kDLCPU`, `kDLCUDA`, `kDLCUDAHost` and `kDLCUDAManaged`.
const HOST: i32 = 1;
const CUDA: i32 = 2;
const PINNED: i32 = 3;
const MANAGED: i32 = 13;

/// Each type that arrays can have, with DLPack's code and bits, and NumPy's name.
pub const TYPES: [(DataType, u8, u8, &str); 8] = [
    (DataType::F32, 2, 32, "float32"),
    (DataType::F16, 2, 16, "float16"),
    (DataType::Bf16, 4, 16, "bfloat16"),
    (DataType::I8, 0, 8, "int8"),
    (DataType::U8, 1, 8, "uint8"),
    (DataType::I32, 0, 32, "int32"),
    (DataType::I64, 0, 64, "int64"),
    (DataType::Bool, 6, 8, "bool"),
];

/// A row-major array with no gaps, whose memory lives as long as this does.
pub struct Tensor {
    pub data_type: DataType,
    pub shape: Vec<usize>,
    /// The index of its GPU, unless it is on the host.
    pub gpu: Option<usize>,
    address: usize,
    len: usize,
    /// A copy, or the capsule. That is left unconsumed, so its own destructor releases the array,
    /// always with the GIL.
    _owner: Box<dyn Send + Sync>,
}

impl Tensor {
    /// Reads a capsule that `__dlpack__` has just made, and that nothing else will consume.
    pub fn new(capsule: &Bound<PyCapsule>) -> Result<Self> {
        Self::called(&"the array", capsule)
    }

    /// The same, with the words for it in an error.
    pub fn called(it: &dyn Display, capsule: &Bound<PyCapsule>) -> Result<Self> {
        let refuse = |what: &str, help| Failure::invalid(format_args!("{it} {what}"), help);
        let description = match capsule.pointer_checked(Some(c"dltensor_versioned")) {
            Ok(pointer) => {
                // SAFETY: every version of DLPack starts a capsule of this name with its major version.
                if unsafe { pointer.cast::<u32>().read() } != 1 {
                    return Err(refuse("is of an unknown DLPack", "upgrade trt-rs"));
                }
                // SAFETY: this is version 1's layout, and the capsule keeps it alive.
                unsafe { &pointer.cast::<Versioned>().as_ref().description }
            }
            // SAFETY: a capsule of this name holds a `DLManagedTensor`, and keeps it alive.
            Err(_) => unsafe { capsule.pointer_checked(Some(c"dltensor"))?.cast().as_ref() },
        };
        let Description { type_code, bits, lanes, rank, .. } = *description;
        let known = TYPES.iter().find(|it| (it.1, it.2, 1) == (type_code, bits, lanes));
        let &(data_type, ..) = known.ok_or_else(|| {
            let help = "convert it to float32, float16, int64, int32, int8, uint8 or bool";
            let kinds = ["int", "uint", "float", "handle", "bfloat", "complex"];
            let kind = kinds.get(usize::from(type_code)).unwrap_or(&"float");
            refuse(&format!("holds {kind}{bits}, which cannot be given to TensorRT"), help)
        })?;
        let gpu = match description.device_type {
            HOST | PINNED => None,
            CUDA | MANAGED => Some(description.device_index.unsigned_abs() as usize),
            _ => return Err(refuse("is on a device that is not CUDA's", "copy it to the host")),
        };
        let per_axis = |numbers: *const i64| match usize::try_from(rank) {
            // SAFETY: DLPack's shape and strides are null, or hold a number for each axis.
            Ok(rank) if !numbers.is_null() => unsafe { slice::from_raw_parts(numbers, rank) },
            _ => &[],
        };
        let (extents, strides) = (per_axis(description.shape), per_axis(description.strides));
        let (mut count, mut is_dense) = (1_i64, true);
        for (axis, &extent) in extents.iter().enumerate().rev() {
            is_dense &= extent == 1 || strides.get(axis).is_none_or(|&stride| stride == count);
            count = count.saturating_mul(extent);
        }
        let len = count.checked_mul(i64::from(bits / 8)).and_then(|len| usize::try_from(len).ok());
        let len = len.filter(|&len| (is_dense || len == 0) && extents.iter().all(|&it| it >= 0));
        if description.data.is_null() && count != 0 {
            let help = "give a plain array, and not a fake, sharded or freed tensor";
            return Err(refuse("has a shape but no memory", help));
        }
        Ok(Self {
            data_type,
            shape: extents.iter().map(|&extent| extent as usize).collect(),
            gpu,
            address: description.data.expose_provenance() + description.byte_offset as usize,
            len: len.ok_or_else(|| refuse("is not contiguous", "copy it in row-major order"))?,
            _owner: Box::new(capsule.clone().unbind()),
        })
    }

    /// A copy of an array on the host, for work that goes on after Ctrl-C. Once the call has
    /// returned, its caller may close the mapping or resize the tensor that a capsule points into.
    pub fn copied(&self) -> Result<Self> {
        let (bytes, mut copy) = (self.bytes()?, Vec::new());
        let too_large = |_| PyMemoryError::new_err("a copy of the array does not fit in memory");
        copy.try_reserve_exact(bytes.len()).map_err(too_large)?;
        copy.extend_from_slice(bytes);
        let address = copy.as_ptr().expose_provenance();
        Ok(Self { shape: self.shape.clone(), address, _owner: Box::new(copy), ..*self })
    }

    /// Its bytes, if it is on the host.
    pub fn bytes(&self) -> Result<&[u8]> {
        match (self.gpu, self.len) {
            (Some(_), _) => Err(Failure::invalid("the array is on a GPU", "copy it to the host")),
            (None, 0) => Ok(&[]),
            // SAFETY: the array is `len` bytes of the host's memory with no gaps, which its owner
            // keeps alive. As with NumPy's own calls, other threads must not write to it meanwhile.
            // If one does, only values change, since any byte is valid and none is used as a size.
            (None, len) => Ok(unsafe {
                slice::from_raw_parts(ptr::with_exposed_provenance(self.address), len)
            }),
        }
    }

    pub fn as_host_input(&self) -> Result<Input<'_>> {
        Ok(Input::bytes(self.data_type, &self.shape, self.bytes()?)?)
    }

    /// Refuses it unless it is on this GPU.
    fn check_on(&self, device: &Device) -> Result<()> {
        let here = device.index();
        let there = match self.gpu {
            Some(index) if index == here => return Ok(()),
            Some(index) => format!("GPU {index}"),
            None => "the host".into(),
        };
        let problem = format!("the array is on {there}, and the model on GPU {here}");
        Err(Failure::invalid(problem, "move the array, or open the model with another `device`"))
    }

    /// It as an input or an output of an engine on `device`.
    ///
    /// # Safety
    /// Every run that gets the result is in order with the array's other uses, and the array's
    /// memory is not reused before that run.
    pub unsafe fn as_raw(&self, device: &Device) -> Result<RawTensor> {
        self.check_on(device)?;
        // SAFETY: DLPack's CUDA memory is in the primary context of the GPU that was just checked, and
        // has room for its shape. The caller guarantees the order.
        Ok(unsafe { RawTensor::new(device, self.address as u64, self.data_type, &self.shape) }?)
    }

    /// Its bytes on `device`.
    ///
    /// # Safety
    /// The work that writes the array has finished.
    pub unsafe fn as_slice<'a>(&'a self, device: &'a Device) -> Result<DeviceSlice<'a>> {
        self.check_on(device)?;
        // SAFETY: the array is `len` bytes on the GPU that was just checked, and the borrow keeps them
        // alive. The caller guarantees that they are written.
        Ok(unsafe { DeviceSlice::from_raw_parts(device, self.address as u64, self.len) })
    }
}
