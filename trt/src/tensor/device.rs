//! A tensor in the GPU's memory.

use ndarray::ArrayD;

use super::{DataType, Element, Input, Placed, Shape};
use crate::{
    Error, Result,
    cuda::{Device, DeviceBuffer, PinnedBuffer, Stream, copy::Rows, lease::Access},
};

/// A row-major tensor in the GPU's memory.
///
/// An input that stays the same from run to run need be uploaded only once:
///
/// ```no_run
/// use trt::{DeviceTensor, ndarray::Array2};
///
/// # fn f(context: &mut trt::Context) -> trt::Result<()> {
/// let x = DeviceTensor::from_array(context.engine().device(), &Array2::<f32>::ones((1, 8)))?;
/// let y = context.run_on_device([("x", &x)])?.to_array::<f32>("y")?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct DeviceTensor {
    data_type: DataType,
    shape: Vec<usize>,
    bytes: DeviceBuffer<u8>,
}

impl DeviceTensor {
    /// Allocates a tensor of zeros.
    pub fn zeros(device: &Device, data_type: DataType, shape: &[usize]) -> Result<Self> {
        Self::allocate(device, data_type, shape, "a tensor")
    }

    /// Allocates a copy of an ndarray, or of any other [`Input`].
    pub fn from_array<'a>(device: &Device, array: impl Into<Input<'a>>) -> Result<Self> {
        let array = array.into();
        let mut tensor = Self::zeros(device, array.data_type(), array.shape())?;
        tensor.copy_from(array)?;
        Ok(tensor)
    }

    /// Makes room for the shape `largest`, so that its address stays the same while it grows to
    /// that. It keeps its shape and its values.
    pub fn reserve(&mut self, largest: &[usize]) -> Result<()> {
        if Self::len_of(self.data_type, largest, "a tensor")? <= self.bytes.capacity() {
            return Ok(());
        }
        self.check_alone()?;
        let mut larger = Self::zeros(self.bytes.device(), self.data_type, largest)?;
        larger.copy_from(&*self)?;
        *self = larger;
        Ok(())
    }

    /// Gives it another shape. Its elements keep their row-major order, and the values of any new
    /// ones are unspecified.
    pub fn resize(&mut self, shape: &[usize]) -> Result<()> {
        if shape != self.shape {
            self.check_alone()?;
            self.reserve(shape)?;
            self.bytes.set_len(Self::len_of(self.data_type, shape, "a tensor")?);
            self.shape = shape.into();
        }
        Ok(())
    }

    /// Takes the shape and the values of `source`, which has its type. A source on the GPU does not
    /// pass through the host.
    ///
    /// ```no_run
    /// # fn f(context: &mut trt::Context, x: trt::DeviceTensor, kept: &mut trt::DeviceTensor) -> trt::Result<()> {
    /// kept.copy_from(context.run_on_device([("x", &x)])?.get("y")?)?;
    /// # Ok(()) }
    /// ```
    pub fn copy_from<'a>(&mut self, source: impl Into<Input<'a>>) -> Result<()> {
        let source = source.into();
        self.expect_type(source.data_type())?;
        if let Some(placed) = source.placed() {
            self.bytes.device().same_as(placed.device(), "a tensor")?;
        }
        self.resize(source.shape())?;
        let width = self.bytes.len();
        if let Some(placed) = source.placed() {
            return self.write_rows(placed, 0, Rows { count: 1, width, pitch: width });
        }
        let mut staged = PinnedBuffer::zeros(self.bytes.device(), width)?;
        source.copy_to(&mut staged);
        Stream::new(self.bytes.device())?.scope(|queue| queue.upload(&staged, &self.bytes))
    }

    /// Overwrites the part that starts at index `start` of `axis` with `source`, which has the same
    /// extents on every other axis.
    ///
    /// ```no_run
    /// use trt::{DataType, Device, DeviceTensor};
    ///
    /// # let device = Device::new(0)?;
    /// let mut keys = DeviceTensor::zeros(&device, DataType::F16, &[1, 12, 1024, 64])?;
    /// let newest = DeviceTensor::zeros(&device, DataType::F16, &[1, 12, 1, 64])?;
    /// keys.write_at(2, 17, &newest)?; // keys[:, :, 17:18, :] = newest
    /// # Ok::<(), trt::Error>(())
    /// ```
    pub fn write_at<'a>(
        &mut self,
        axis: usize,
        start: usize,
        source: impl Into<Input<'a>>,
    ) -> Result<()> {
        let source = source.into();
        self.expect_type(source.data_type())?;
        let (whole, part) = (&self.shape[..], source.shape());
        let fits = |at: usize| match at == axis {
            true => start.checked_add(part[at]).is_some_and(|end| end <= whole[at]),
            false => part[at] == whole[at],
        };
        if axis >= whole.len() || part.len() != whole.len() || !(0..whole.len()).all(fits) {
            let (part, whole) = (Shape(part), Shape(whole));
            let problem = format!("{part} does not fit at index {start} of axis {axis} in {whole}");
            return Err(Error::BadMemory { problem });
        }
        let inner = &whole[axis + 1..];
        let step = self.data_type.bytes(inner).expect("the whole has been counted");
        if self.data_type.bytes(&[inner, &[2]].concat()) != Some(2 * step) {
            let what = "writing at half of a byte in a 4-bit tensor";
            return Err(Error::unsupported(what, "write along an earlier axis"));
        }
        let count = whole[..axis].iter().product();
        let rows = Rows { count, width: part[axis] * step, pitch: whole[axis] * step };
        match source.placed() {
            Some(placed) => self.write_rows(placed, start * step, rows),
            None => {
                let uploaded = Self::from_array(self.bytes.device(), source)?;
                self.write_rows(&Placed::of(&uploaded), start * step, rows)
            }
        }
    }

    /// Copies all of `source`, which is `rows`, to those rows from the byte `offset` on.
    fn write_rows(&mut self, source: &Placed, offset: usize, rows: Rows) -> Result<()> {
        let own = Placed::of(self);
        if own.overlaps(source) {
            return Err(Error::BadMemory { problem: "a copy's source overlaps its target".into() });
        }
        Stream::new(self.bytes.device())?.scope(|queue| {
            source.claim(queue, Access::Read)?;
            own.claim(queue, Access::Write)?;
            // SAFETY: both callers have derived the rows from the shapes of the two tensors, which
            // are apart, claimed, and borrowed until the scope ends.
            unsafe { queue.copy_rows(source.address, own.address + offset as u64, rows) }
        })
    }

    /// A graph keeps the address and the shape that it was given, so neither may change under it.
    fn check_alone(&self) -> Result<()> {
        let what = "changing the size of a tensor that a bound context or a kernel uses";
        match self.bytes.is_shared() {
            true => Err(Error::unsupported(what, "drop those first, or use another tensor")),
            false => Ok(()),
        }
    }

    fn expect_type(&self, actual: DataType) -> Result<()> {
        Input::from(self).expect_type(actual)
    }

    /// Copies it to the host.
    pub fn to_array<T: Element>(&self) -> Result<ArrayD<T>> {
        Input::from(self).to_array()
    }

    /// The type of its elements.
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// Its shape.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Its memory, for a copy or a kernel.
    pub fn buffer(&self) -> &DeviceBuffer<u8> {
        &self.bytes
    }

    /// `what` names the tensor in an error.
    pub(crate) fn allocate(
        device: &Device,
        data_type: DataType,
        shape: &[usize],
        what: &str,
    ) -> Result<Self> {
        let len = Self::len_of(data_type, shape, what)?;
        let bytes =
            DeviceBuffer::allocate(device, len, &format!("{what} ({data_type} {})", Shape(shape)))?;
        Ok(Self { data_type, shape: shape.into(), bytes })
    }

    fn len_of(data_type: DataType, shape: &[usize], what: &str) -> Result<usize> {
        // ndarray, too, must be able to count an empty tensor's other dimensions.
        let nonzero: Vec<_> = shape.iter().map(|&extent| extent.max(1)).collect();
        data_type.bytes(&nonzero).and(data_type.bytes(shape)).ok_or_else(|| {
            let what = format!("{what} ({data_type} {})", Shape(shape));
            Error::unsupported(what, "give a known type and a size that fits in memory")
        })
    }

    /// Another handle to the same memory.
    pub(crate) fn share(&self) -> Self {
        Self { data_type: self.data_type, shape: self.shape.clone(), bytes: self.bytes.share() }
    }
}
