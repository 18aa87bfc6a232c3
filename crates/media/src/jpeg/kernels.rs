//! Laying a batch of files out in the GPU's memory, and running the kernels of `kernels/jpeg.cu` on it.
//!
//! One buffer holds everything. Its first part is uploaded: a [`File`] for each file, and then each
//! one's bounds and codes. The kernels write the rest.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice_mut};
use trt::{
    Device,
    cuda::{DeviceBuffer, Kernel, Module, PinnedBuffer, Stream},
};

use super::{Jpeg, markers::Header, scan};
use crate::pixels;

const PTX: &str = include_str!("../../kernels/jpeg.ptx");

/// The block size of `find_blocks`. This and the next three must equal the constants in `jpeg.cu`.
const WALKERS: u32 = 512;
/// The block size of `decode_blocks`.
const DECODERS: u32 = 128;
/// The block size of `to_rgb`.
const CONVERTERS: u32 = 256;
/// How many pixels each thread of `to_rgb` converts.
const PIXELS_PER_THREAD: u32 = 8;
/// How many bytes the kernels may read beyond a file's codes.
const READ_AHEAD: usize = 64;
/// Each part of the memory starts at a multiple of this.
const ALIGNMENT: usize = 256;

/// A file's header, and the offsets of its parts. It mirrors `File` in `jpeg.cu`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct File {
    parts: Parts,
    /// `find_blocks` sets it, for the other two kernels.
    is_whole: u64,
    header: Header,
}

/// Where a file's parts start in the memory.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Parts {
    /// The bit at which each restart interval starts, and at which the last one ends.
    bounds: u64,
    codes: u64,
    /// Eight bytes for each block: where its codes start, and its DC coefficient.
    starts: u64,
    /// A byte for each sample of each block.
    planes: u64,
    pixels: u64,
}

/// The places of a batch's files in the memory.
pub(super) struct Layout<'a> {
    files: &'a [&'a Jpeg],
    parts: Vec<Parts>,
    /// How many bytes are uploaded.
    uploaded: usize,
    /// How many bytes there are in all.
    pub len: usize,
}

impl<'a> Layout<'a> {
    pub fn of(files: &'a [&'a Jpeg]) -> Self {
        let mut len = files.len() * size_of::<File>();
        let reserve = |len: &mut usize, bytes: usize| {
            let start = len.next_multiple_of(ALIGNMENT);
            *len = start + bytes;
            start as u64
        };
        let mut parts = vec![Parts::zeroed(); files.len()];
        for (parts, file) in parts.iter_mut().zip(files) {
            parts.bounds = reserve(&mut len, 4 * (file.header.intervals as usize + 1));
            parts.codes = reserve(&mut len, file.scan().len() + READ_AHEAD);
        }
        let uploaded = len;
        for (parts, file) in parts.iter_mut().zip(files) {
            parts.starts = reserve(&mut len, 8 * file.header.blocks());
            parts.planes = reserve(&mut len, 64 * file.header.blocks());
            parts.pixels = reserve(&mut len, pixels::rgb_len(file.size()));
        }
        Self { files, parts, uploaded, len }
    }

    /// Where the RGB pixels of the file at `index` will be.
    fn pixels(&self, index: usize) -> Range<usize> {
        let start = self.parts[index].pixels as usize;
        start..start + pixels::rgb_len(self.files[index].size())
    }

    /// Writes the part of the memory that is uploaded.
    fn write(&self, memory: &mut [u8]) {
        for (index, (file, &parts)) in self.files.iter().zip(&self.parts).enumerate() {
            let files = cast_slice_mut(&mut memory[..self.files.len() * size_of::<File>()]);
            files[index] = File { parts, is_whole: 0, header: *file.header };
            let (before, codes) = memory.split_at_mut(parts.codes as usize);
            let bounds = cast_slice_mut(&mut before[parts.bounds as usize..]);
            scan::unpack(file.scan(), &mut bounds[..=file.header.intervals as usize], codes);
        }
    }
}

/// The memory for one batch at a time.
pub(super) struct Room {
    pub memory: DeviceBuffer<u8>,
    /// What is uploaded to the start of `memory`.
    staged: PinnedBuffer<u8>,
    /// For each file, 1 if it was decoded and 0 if not.
    verdicts: PinnedBuffer<u32>,
}

impl Room {
    /// Room for so many photos of the size that datasets have, which is about 640 x 480.
    pub fn for_photos(device: &Device, count: usize) -> trt::Result<Self> {
        Self::new(device, count * (5 << 19), count * (200 << 10), count)
    }

    /// Room for a batch. If the memory allows, it has enough to spare that a folder seldom needs another.
    pub fn for_batch(device: &Device, layout: &Layout) -> trt::Result<Self> {
        let Layout { len, uploaded, files, .. } = *layout;
        match Self::new(device, len + len / 2, uploaded + uploaded / 2, files.len()) {
            Err(trt::Error::OutOfMemory { .. }) => Self::new(device, len, uploaded, files.len()),
            room => room,
        }
    }

    fn new(device: &Device, len: usize, uploaded: usize, files: usize) -> trt::Result<Self> {
        Ok(Self {
            memory: DeviceBuffer::zeros(device, len)?,
            staged: PinnedBuffer::zeros(device, uploaded)?,
            verdicts: PinnedBuffer::zeros(device, files.next_multiple_of(1024))?,
        })
    }

    pub fn fits(&self, layout: &Layout) -> bool {
        layout.len <= self.memory.len()
            && layout.uploaded <= self.staged.len()
            && layout.files.len() <= self.verdicts.len()
    }
}

/// The kernels, compiled for one GPU.
#[derive(Clone)]
pub(super) struct Kernels {
    find_blocks: Kernel,
    decode_blocks: Kernel,
    to_rgb: Kernel,
}

impl Kernels {
    pub fn new(device: &Device) -> trt::Result<Self> {
        let module = Module::from_ptx(device, PTX)?;
        Ok(Self {
            find_blocks: module.kernel("find_blocks")?,
            decode_blocks: module.kernel("decode_blocks")?,
            to_rgb: module.kernel("to_rgb")?,
        })
    }

    /// Decodes a batch and waits for it. It gives the place of each picture in the room's memory, or
    /// `None` for a file that was refused.
    ///
    /// # Panics
    /// If the batch does not [fit](Room::fits) the room.
    pub fn run(
        &self,
        stream: &mut Stream,
        layout: &Layout,
        room: &mut Room,
    ) -> trt::Result<Vec<Option<Range<usize>>>> {
        assert!(room.fits(layout));
        layout.write(&mut room.staged);
        room.verdicts.fill(0);
        let count = u32::try_from(layout.files.len()).unwrap_or(u32::MAX);
        let most = |of: fn(&Header) -> u32| {
            layout.files.iter().map(|file| of(&file.header)).max().unwrap_or(0)
        };
        let decoders = most(|it| it.blocks() as u32).div_ceil(DECODERS);
        let converters = most(|it| it.width * it.height).div_ceil(CONVERTERS * PIXELS_PER_THREAD);
        let launch = |kernel: &Kernel, grid, block| {
            kernel.with_size(grid, [block, 1, 1]).buffer(&room.memory)
        };
        let launches = [
            launch(&self.find_blocks, [count, 1, 1], WALKERS).pinned(&room.verdicts),
            launch(&self.decode_blocks, [decoders, count, 1], DECODERS),
            launch(&self.to_rgb, [converters, count, 1], CONVERTERS),
        ];
        stream.scope(|queue| {
            queue.upload(&room.staged[..layout.uploaded], &room.memory)?;
            // SAFETY: the arguments match the kernels' parameters, and `layout` has given each part
            // the room that its file's header asks for, within the memory as asserted above. Only
            // `markers` makes headers, and the bounds lie within the codes. Each entry of a table takes
            // 1 to 27 bits, so every walk ends, and within `READ_AHEAD` of them. `find_blocks` writes no
            // start beyond a file's blocks, whatever its codes are, and the other kernels follow only
            // codes that it has checked. The verdicts are not read until the scope has ended.
            launches.iter().try_for_each(|launch| unsafe { queue.launch(launch) })
        })?;
        let verdicts = room.verdicts[..layout.files.len()].iter().enumerate();
        Ok(verdicts.map(|(index, verdict)| (*verdict == 1).then(|| layout.pixels(index))).collect())
    }
}
