//! Copies within the GPU's memory.

use std::ptr;

use cudarc::driver::sys::{CUDA_MEMCPY2D, CUmemorytype::CU_MEMORYTYPE_DEVICE};

use super::{Queue, driver::cu};
use crate::Result;

/// Rows of bytes that lie end to end in the source, and `pitch` apart in the destination.
#[derive(Clone, Copy)]
pub(crate) struct Rows {
    pub count: usize,
    pub width: usize,
    pub pitch: usize,
}

impl Queue<'_> {
    /// Queues a copy between two device addresses.
    ///
    /// # Safety
    /// Both ranges are memory of this GPU that is reserved for this queue and outlives the work. They
    /// do not overlap, and `width` is at most `pitch`.
    pub(crate) unsafe fn copy_rows(&self, from: u64, to: u64, rows: Rows) -> Result<()> {
        let Rows { count, width, pitch } = rows;
        if count == 0 || width == 0 {
            return Ok(());
        }
        if count == 1 || width == pitch {
            // SAFETY: the rows are one range, which the caller guarantees.
            return unsafe {
                cu!(self.device(), cuMemcpyDtoDAsync_v2(to, from, count * width, self.raw()))
            };
        }
        let copy = CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: CU_MEMORYTYPE_DEVICE,
            srcHost: ptr::null(),
            srcDevice: from,
            srcArray: ptr::null_mut(),
            srcPitch: width,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: CU_MEMORYTYPE_DEVICE,
            dstHost: ptr::null_mut(),
            dstDevice: to,
            dstArray: ptr::null_mut(),
            dstPitch: pitch,
            WidthInBytes: width,
            Height: count,
        };
        // SAFETY: the caller guarantees the rows, and the driver reads `copy` before it returns.
        unsafe { cu!(self.device(), cuMemcpy2DAsync_v2(&copy, self.raw())) }
    }
}
