//! A borrowed tensor on the device, whoever owns it.

use std::marker::PhantomData;

use cudarc::driver::{CudaSlice, DevicePtr, DevicePtrMut};
use smallvec::SmallVec;

use super::{DataType, DeviceTensor, Element, Input, Shape, input::Source};
use crate::{
    Device, Error, Result,
    cuda::{
        DeviceSlice, Queue, Stream,
        lease::{Access, Lease},
    },
};

/// Aligned device memory that fits its type and shape for `'a`.
#[derive(Debug, Clone)]
pub(crate) struct Placed<'a> {
    pub data_type: DataType,
    pub shape: SmallVec<[usize; 8]>,
    pub address: u64,
    pub bytes: usize,
    device: Device,
    /// `None` if the borrow alone keeps other streams away.
    lease: Option<&'a Lease>,
}

/// Refuses a device address that TensorRT cannot use.
pub(crate) fn check_address(address: u64) -> Result<()> {
    if address == 0 || !address.is_multiple_of(256) {
        let problem = format!("its address, {address:#x}, is not a multiple of 256");
        return Err(Error::BadMemory { problem });
    }
    Ok(())
}

impl<'a> Placed<'a> {
    /// Checks a shape against `capacity` bytes at `address`.
    pub(crate) fn new(
        device: &Device,
        address: u64,
        capacity: usize,
        data_type: DataType,
        shape: &[usize],
    ) -> Result<Self> {
        let bytes = data_type.bytes(shape);
        if bytes.is_some_and(|bytes| bytes > 0) {
            check_address(address)?;
        }
        match bytes {
            Some(bytes) if bytes <= capacity => Ok(Self {
                data_type,
                shape: shape.into(),
                address,
                bytes,
                device: device.clone(),
                lease: None,
            }),
            _ => Err(Error::BadMemory {
                problem: format!("{data_type} {} does not fit its {capacity} bytes", Shape(shape)),
            }),
        }
    }

    pub(super) fn of(tensor: &'a DeviceTensor) -> Self {
        let buffer = tensor.buffer();
        Self {
            data_type: tensor.data_type(),
            shape: tensor.shape().into(),
            address: buffer.address(),
            bytes: buffer.len(),
            device: buffer.device().clone(),
            lease: Some(&buffer.memory.lease),
        }
    }

    /// The tensor's part of a key in the graph cache: its address, and the id of its allocation.
    ///
    /// The address alone is not enough. A graph may refer to the allocation itself, and a new
    /// allocation often gets the address of one that was just freed.
    pub(crate) fn identity(&self) -> Result<[u64; 2]> {
        if self.bytes == 0 {
            Ok([0; 2])
        } else {
            Ok([self.address, self.device.allocation_id(self.address)?])
        }
    }

    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    /// Copies it to `to`, which has its size.
    pub(super) fn download(&self, to: &mut [u8]) -> Result<()> {
        Stream::new(&self.device)?.scope(|queue| {
            self.claim(queue, Access::Read)?;
            // SAFETY: the memory is borrowed, and the claim or the borrow keeps writers away until
            // the scope ends.
            let from =
                unsafe { DeviceSlice::from_raw_parts(&self.device, self.address, self.bytes) };
            queue.download_slice(from, to)
        })
    }

    pub(crate) fn overlaps(&self, other: &Placed) -> bool {
        let end = |placed: &Placed| placed.address.saturating_add(placed.bytes as u64);
        self.address.max(other.address) < end(self).min(end(other))
    }

    pub(crate) fn claim(&self, queue: &Queue, access: Access) -> Result<()> {
        queue.device().same_as(&self.device, "a tensor")?;
        self.lease.map_or(Ok(()), |lease| queue.claim(&self.device, lease, access))
    }
}

impl<'a> From<&'a DeviceTensor> for Input<'a> {
    fn from(tensor: &'a DeviceTensor) -> Self {
        Self(Source::Device(Placed::of(tensor)))
    }
}

impl<'a> Input<'a> {
    /// The start of a cudarc slice, with no copy. This waits for the work that writes it.
    ///
    /// ```no_run
    /// # fn f(context: &mut trt::Context, x: &trt::cudarc::driver::CudaSlice<f32>) -> trt::Result<()> {
    /// let outputs = context.run([("x", trt::Input::cuda_slice(x, &[1, 3, 224, 224])?)])?;
    /// # Ok(()) }
    /// ```
    pub fn cuda_slice<T: Element>(slice: &'a CudaSlice<T>, shape: &[usize]) -> Result<Self> {
        let (address, _read) = slice.device_ptr(slice.stream());
        let placed = Placed::new(
            &Device::after(slice.stream())?,
            address,
            slice.num_bytes(),
            T::TYPE,
            shape,
        )?;
        Ok(Self(Source::Device(placed)))
    }
}

/// Memory of yours for an output of [`Context::run_into`](crate::Context::run_into): a
/// `&mut` [`DeviceTensor`], a cudarc slice, or a [`RawTensor`].
#[derive(Debug)]
pub struct Output<'a>(pub(crate) Placed<'a>, PhantomData<&'a mut ()>);

impl<'a> From<&'a mut DeviceTensor> for Output<'a> {
    fn from(tensor: &'a mut DeviceTensor) -> Self {
        Self(Placed::of(tensor), PhantomData)
    }
}

impl<'a> Output<'a> {
    /// The start of a cudarc slice, with no copy. This waits for the work that uses it.
    pub fn cuda_slice<T: Element>(slice: &'a mut CudaSlice<T>, shape: &[usize]) -> Result<Self> {
        Self::check_cudarc_type::<T>()?;
        let (stream, capacity) = (slice.stream().clone(), slice.num_bytes());
        let (address, _written) = slice.device_ptr_mut(&stream);
        Ok(Self(
            Placed::new(&Device::after(&stream)?, address, capacity, T::TYPE, shape)?,
            PhantomData,
        ))
    }

    /// A byte other than 0 or 1 would become an invalid `bool` in cudarc's download.
    pub(crate) fn check_cudarc_type<T: Element>() -> Result<()> {
        match T::TYPE {
            DataType::Bool => {
                Err(Error::unsupported("a bool output in a cudarc slice", "use a `DeviceTensor`"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn on_device(placed: Placed<'a>) -> Self {
        Self(placed, PhantomData)
    }
}

/// Device memory that another library owns. `&` it is an [`Input`], and `&mut` it an [`Output`].
#[derive(Debug)]
pub struct RawTensor(Placed<'static>);

impl RawTensor {
    /// Wraps an address, which must be a multiple of 256.
    ///
    /// # Safety
    /// During every run or copy that is given this tensor:
    /// - `address` is memory of `device`'s primary context, with room for the tensor.
    /// - Nothing else writes that memory, or reads it if it is an output.
    /// - Earlier work on it has finished, or [`wait_for`](crate::Context::wait_for) orders the run
    ///   after that work.
    pub unsafe fn new(
        device: &Device,
        address: u64,
        data_type: DataType,
        shape: &[usize],
    ) -> Result<Self> {
        Placed::new(device, address, usize::MAX, data_type, shape).map(Self)
    }
}

impl<'a> From<&'a RawTensor> for Input<'a> {
    fn from(tensor: &'a RawTensor) -> Self {
        Self(Source::Device(tensor.0.clone()))
    }
}

impl<'a> From<&'a mut RawTensor> for Output<'a> {
    fn from(tensor: &'a mut RawTensor) -> Self {
        Self(tensor.0.clone(), PhantomData)
    }
}
