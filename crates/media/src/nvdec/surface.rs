//! Copying a decoded picture out of the decoder's memory, with the kernel in `kernels/surface.cu`.

use bytemuck::{Pod, Zeroable};
use trt::cuda::Stream;

use super::{DeviceFrame, Nvdec, Sequence};
use crate::{pixels::VideoFormat, yuv::YuvRange};

/// One of the eight ways to turn and mirror a picture.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Turn {
    /// Whether the picture's columns are read from right to left.
    from_right: bool,
    /// Whether its rows are read from the bottom up.
    from_bottom: bool,
    /// Whether its columns then become the frame's rows.
    is_transposed: bool,
}

impl Turn {
    /// All eight. The first leaves a picture as it is.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..8).map(|bits| Self {
            from_right: bits & 1 != 0,
            from_bottom: bits & 2 != 0,
            is_transposed: bits & 4 != 0,
        })
    }

    /// The size that a picture has once it is turned.
    pub fn size(self, (width, height): (u32, u32)) -> (u32, u32) {
        if self.is_transposed { (height, width) } else { (width, height) }
    }

    /// The walk over a plane of this size, whose top left sample is at the address `corner`.
    fn walk(self, corner: u64, (width, height): (u32, u32), step: u32, pitch: u32) -> Walk {
        let axis = |is_reversed, len: u32, step: u32| match is_reversed {
            true => (u64::from((len - 1) * step), -step.cast_signed()),
            false => (0, step.cast_signed()),
        };
        let (right, across) = axis(self.from_right, width, step);
        let (below, down) = axis(self.from_bottom, height, pitch);
        let (across, down) = if self.is_transposed { (down, across) } else { (across, down) };
        Walk { first: corner + right + below, across, down }
    }
}

/// How the pictures of a sequence become frames.
#[derive(Debug, Clone, Copy)]
pub struct Treatment {
    pub turn: Turn,
    /// The frames' format. If its range is limited and the pictures' is full, they are converted.
    pub format: VideoFormat,
}

/// As `Walk` in the kernel.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Walk {
    first: u64,
    across: i32,
    down: i32,
}

/// As `Copy` in the kernel.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Copying {
    luma: Walk,
    chroma: Walk,
    width: u32,
    height: u32,
    is_deep: u32,
    is_narrowed: u32,
}

/// A decoded picture in NV12 or P016, while it is mapped.
pub struct Surface<'a> {
    nvdec: &'a Nvdec,
    stream: &'a mut Stream,
    sequence: Sequence,
    address: u64,
    pitch: u32,
}

impl<'a> Surface<'a> {
    /// # Safety
    /// For as long as it lives, a picture of the sequence's coded size and depth is mapped at
    /// `address` with rows `pitch` bytes apart, and only work on `stream` writes it.
    pub(super) unsafe fn new(
        nvdec: &'a Nvdec,
        stream: &'a mut Stream,
        sequence: Sequence,
        (address, pitch): (u64, u32),
    ) -> Self {
        Self { nvdec, stream, sequence, address, pitch }
    }

    pub fn sequence(&self) -> Sequence {
        self.sequence
    }

    /// Copies the picture into a new frame, whose time is zero.
    ///
    /// # Panics
    /// If the treatment's size is not that of the turned picture.
    pub fn copy(&mut self, Treatment { turn, format }: Treatment) -> trt::Result<DeviceFrame> {
        let Sequence { coded, corner: (left, top), size, is_deep, range, .. } = self.sequence;
        let pitch = self.pitch;
        let step = if is_deep { 2 } else { 1 };
        assert!(format.size == turn.size(size) && (coded.0 * step..1 << 16).contains(&pitch));
        let corner = |row: u32| self.address + u64::from(row * pitch + left * step);
        let (width, height) = format.size;
        let copying = Copying {
            luma: turn.walk(corner(top), size, step, pitch),
            chroma: turn.walk(corner(coded.1 + top / 2), (size.0 / 2, size.1 / 2), 2 * step, pitch),
            width,
            height,
            is_deep: is_deep.into(),
            is_narrowed: (range == YuvRange::Full && format.range == YuvRange::Limited).into(),
        };
        let frame = self.nvdec.pool.take(&self.nvdec.device, format)?;
        // Each thread copies two by two pixels.
        let blocks = [width.div_ceil(2 * 32), height.div_ceil(2 * 8), 1];
        let launch = self.nvdec.copy.with_size(blocks, [32, 8, 1]);
        let launch = launch.value(copying).buffer(frame.buffer());
        // SAFETY: the arguments match the kernel's parameters. A `Sequence`'s shown part lies within
        // its coded size, so with the assertion above both walks stay within the mapped picture.
        // The kernel writes one frame of `format`, for which the pool has made room.
        self.stream.scope(|queue| unsafe { queue.launch(&launch) })?;
        Ok(frame)
    }
}
