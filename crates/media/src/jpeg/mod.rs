//! Decoding JPEG files on a GPU, with kernels of our own that need nothing but the driver.
//!
//! For an undamaged file the pixels are those of the CPU's decoder, of libjpeg-turbo, and so of OpenCV.
//! The kernels take only plain files, and the CPU decodes the rest.
//!
//! ```no_run
//! use trt_media::{jpeg::{Decoder, Jpeg}, memory::FrameMemory};
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let mut decoder = Decoder::new(&trt::Device::new(0)?)?;
//!     let memory = FrameMemory::default();
//!     let file = Jpeg::new(std::fs::read("bus.jpg")?.into()).map_err(|_| "it is not plain")?;
//!     let picture = match decoder.decode(&[&file])?[0] {
//!         true => decoder.download(&[0], &memory)?.remove(0),
//!         false => file.decode_on_cpu(&memory)?,
//!     };
//!     println!("{:?}", picture.dimensions());
//!     Ok(())
//! }
//! ```

#[allow(unsafe_code, reason = "it launches kernels")]
mod kernels;
mod markers;
mod scan;
mod table;

use std::{ops::Range, sync::Once};

use kernels::{Kernels, Layout, Room};
use markers::Header;
pub(crate) use markers::{is_motion_jpeg, rare_feature, reaches_its_end};
use trt::{
    Device,
    cuda::{DeviceSlice, Stream},
};

use crate::{
    ReadError,
    memory::{FrameBytes, FrameMemory},
    pixels::{self, Picture},
    source::decode,
};

/// A decoder's memory is freed if it has more bytes than this, and the next batch needs far fewer.
const MOST_KEPT: usize = 1 << 29;

/// A JPEG file of the kind that a [`Decoder`] takes.
pub struct Jpeg {
    /// The file, up to its end marker.
    bytes: FrameBytes,
    /// Where its scan's data starts.
    scan_start: usize,
    header: Box<Header>,
}

impl Jpeg {
    /// Checks that a file has all its markers, and is upright, baseline, and in grey or YCbCr. Any
    /// other is given back, for the CPU to decode.
    pub fn new(mut bytes: FrameBytes) -> Result<Self, FrameBytes> {
        let Some((header, scan)) = markers::read_if_plain(&bytes) else { return Err(bytes) };
        // What follows the picture is dropped. A camera may have appended more pictures, or a
        // video.
        bytes.truncate(scan.end);
        Ok(Self { bytes, scan_start: scan.start, header })
    }

    /// Decodes it on the CPU after all, as for a file that [`Decoder::decode`] has refused.
    pub fn decode_on_cpu(&self, memory: &FrameMemory) -> Result<Picture, ReadError> {
        decode::guarded(|| decode::jpeg(&self.bytes, memory))
    }

    /// The width and height of its picture.
    pub fn size(&self) -> (u32, u32) {
        (self.header.width, self.header.height)
    }

    fn scan(&self) -> &[u8] {
        &self.bytes[self.scan_start..]
    }
}

/// Decodes batches of files into a GPU's memory, where the pictures stay until the next batch.
pub struct Decoder {
    kernels: Kernels,
    stream: Stream,
    /// There is none while the GPU has no memory for it.
    room: Option<Room>,
    /// For each file of the last batch, its picture if it was decoded.
    pictures: Vec<Option<Decoded>>,
}

/// A picture in a decoder's memory.
struct Decoded {
    size: (u32, u32),
    bytes: Range<usize>,
}

impl Decoder {
    /// Compiles the kernels for a GPU. For more decoders on it, use [`try_clone`](Self::try_clone).
    pub fn new(device: &Device) -> trt::Result<Self> {
        Self::on(device, Kernels::new(device)?)
    }

    /// A decoder for another thread, with a stream and memory of its own.
    pub fn try_clone(&self) -> trt::Result<Self> {
        Self::on(self.stream.device(), self.kernels.clone())
    }

    fn on(device: &Device, kernels: Kernels) -> trt::Result<Self> {
        let mut stream = Stream::new(device)?;
        stream.set_sleeping(true)?;
        let mut decoder = Self { kernels, stream, room: None, pictures: Vec::new() };
        decoder.room = unless_full(Room::for_photos(device, decoder.batch()))?;
        Ok(decoder)
    }

    /// How many files to give [`decode`](Self::decode) at once. Each keeps one of the GPU's
    /// multiprocessors busy, so fewer take as long.
    pub fn batch(&self) -> usize {
        1 << self.stream.device().model().multiprocessors.clamp(16, 128).ilog2()
    }

    /// Decodes a batch of up to 65,535 files, and tells for each whether it did. It refuses a file
    /// whose Huffman codes are invalid, or do not fill its picture.
    ///
    /// If it did, the file's index stands for its picture in [`pixels`](Self::pixels) and
    /// [`download`](Self::download). If not, use [`Jpeg::decode_on_cpu`].
    pub fn decode(&mut self, files: &[&Jpeg]) -> trt::Result<Vec<bool>> {
        self.pictures.clear();
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let layout = Layout::of(files);
        let most_kept = MOST_KEPT.max(4 * layout.len);
        self.room.take_if(|room| !room.fits(&layout) || room.memory.len() > most_kept);
        if self.room.is_none() {
            self.room = unless_full(Room::for_batch(self.stream.device(), &layout))?;
        }
        let Some(room) = &mut self.room else {
            static WARNING: Once = Once::new();
            let why = "the GPU has no room for a batch of pictures";
            WARNING.call_once(|| tracing::warn!("the CPU decodes some JPEG files, because {why}"));
            return Ok(vec![false; files.len()]);
        };
        for (file, bytes) in files.iter().zip(self.kernels.run(&mut self.stream, &layout, room)?) {
            self.pictures.push(bytes.map(|bytes| Decoded { size: file.size(), bytes }));
        }
        Ok(self.pictures.iter().map(Option::is_some).collect())
    }

    /// The RGB pixels of the file at `index`, in rows with no padding.
    ///
    /// # Panics
    /// If the last batch decoded no file at that index.
    pub fn pixels(&self, index: usize) -> DeviceSlice<'_> {
        picture_at(&self.pictures, &self.room, index).1
    }

    /// Copies the pictures of the files at these indices out of the GPU, and waits once for them all.
    ///
    /// # Panics
    /// If the last batch decoded no file at one of them.
    pub fn download(
        &mut self,
        indices: &[usize],
        memory: &FrameMemory,
    ) -> trt::Result<Vec<Picture>> {
        let wanted = || indices.iter().map(|&index| picture_at(&self.pictures, &self.room, index));
        let mut pictures = Vec::from_iter(wanted().map(|(size, _)| pixels::blank(size, memory)));
        let mut copies = wanted().zip(&mut pictures);
        self.stream
            .scope(|queue| copies.try_for_each(|((_, from), to)| queue.download_slice(from, to)))?;
        Ok(pictures)
    }
}

/// A new room, or `None` if the memory has run out.
fn unless_full(room: trt::Result<Room>) -> trt::Result<Option<Room>> {
    match room {
        Err(trt::Error::OutOfMemory { .. }) => Ok(None),
        room => room.map(Some),
    }
}

/// The size and the pixels of one of a decoder's pictures. It borrows only those two fields.
fn picture_at<'a>(
    pictures: &[Option<Decoded>],
    room: &'a Option<Room>,
    index: usize,
) -> ((u32, u32), DeviceSlice<'a>) {
    let Decoded { size, bytes } = pictures[index].as_ref().expect("that file was decoded");
    let pixels = room.as_ref().and_then(|room| room.memory.as_slice().get(bytes.clone()));
    (*size, pixels.expect("a decoded picture is in the room"))
}
