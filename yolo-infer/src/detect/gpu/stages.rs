//! The kernels of `kernels/detect.cu`, and the memory that they work in.

use std::slice;

use bytemuck::{Pod, Zeroable};
use trt::{
    DataType, Device, DeviceTensor,
    cuda::{DeviceBuffer, Graph, GraphBuilder, Kernel, Module, PinnedBuffer, Stream},
};

use crate::{
    Frame, Result, Thresholds,
    detect::{
        letterbox::{Letterbox, Tap},
        nms::{Candidate, MAX_CANDIDATES},
    },
    frame::Geometry,
    model::Rows,
};

const PTX: &str = include_str!("../../../kernels/detect.ptx");

/// `BATCH` in the kernels.
const SUPPRESS_THREADS: u32 = 512;

/// What may change between two replays. The kernels read it from device memory, so that one graph
/// serves frames of every size.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
struct Settings {
    frame: u64,
    red: u32,
    confidence: f32,
    iou: f32,
    max_detections: u32,
}

/// A graph made with these stages may be replayed only by [`Self::run`].
pub(super) struct Stages {
    module: Module,
    stream: Stream,
    size: [u32; 2],
    rows: Rows,
    frame: DeviceBuffer<u8>,
    settings: DeviceBuffer<Settings>,
    taps: DeviceBuffer<Tap>,
    /// What `settings` and `taps` hold, unless a run has failed.
    uploaded: Option<(Settings, Geometry)>,
    /// How many candidates there are. The last kernel sets it back to zero.
    count: DeviceBuffer<u32>,
    results: PinnedBuffer<Candidate>,
    result_count: PinnedBuffer<u32>,
}

impl Stages {
    pub(super) fn new(device: &Device, width: usize, height: usize, rows: Rows) -> Result<Self> {
        Ok(Self {
            module: Module::from_ptx(device, PTX)?,
            stream: Stream::new(device)?,
            size: [width as u32, height as u32],
            rows,
            frame: DeviceBuffer::zeros(device, 0)?,
            settings: DeviceBuffer::zeros(device, 1)?,
            taps: DeviceBuffer::zeros(device, width + height)?,
            uploaded: None,
            count: DeviceBuffer::zeros(device, 1)?,
            results: PinnedBuffer::zeros(device, rows.count.min(MAX_CANDIDATES))?,
            result_count: PinnedBuffer::zeros(device, 1)?,
        })
    }

    /// Adds the step that fills the first image of `input` from the frame.
    pub(super) fn add_letterbox(
        &self,
        graph: GraphBuilder,
        input: &DeviceTensor,
    ) -> Result<GraphBuilder> {
        let [width, height] = self.size;
        let launch = self
            .kernel_for("letterbox", input, 3 * width as usize * height as usize)?
            .with_size([width.div_ceil(32), height.div_ceil(8), 1], [32, 8, 1])
            .buffer(&self.settings)
            .buffer(&self.taps)
            .value(width)
            .value(height)
            .buffer(input.bytes());
        // SAFETY: the arguments are the kernel's, and `input` has its type and room for one image.
        // It reads the frame only through the taps: zeros at first, which read nothing, and later
        // those that `run` uploads along with the frame and its address.
        Ok(unsafe { graph.kernel(launch) })
    }

    /// Adds the steps that turn the first image of `output` into the results.
    pub(super) fn add_selection(
        &self,
        graph: GraphBuilder,
        output: &DeviceTensor,
    ) -> Result<GraphBuilder> {
        let (device, Rows { count, classes }) = (self.stream.device(), self.rows);
        let boxes = DeviceBuffer::<[f32; 4]>::zeros(device, count)?;
        let keys = DeviceBuffer::<u64>::zeros(device, count)?;
        let kept = DeviceBuffer::<Candidate>::zeros(device, self.results.len())?;
        let decode = self
            .kernel_for("decode", output, count * (5 + classes))?
            .with_size([(count as u32).div_ceil(128), 1, 1], [128, 1, 1])
            .buffer(&self.settings)
            .buffer(output.bytes())
            .value(count as u32)
            .value(classes as u32)
            .buffer(&boxes)
            .buffer(&keys)
            .buffer(&self.count);
        let suppress = self
            .module
            .kernel("suppress")?
            .with_size([1, 1, 1], [SUPPRESS_THREADS, 1, 1])
            .buffer(&self.settings)
            .value(classes as u32)
            .buffer(&boxes)
            .buffer(&keys)
            .buffer(&self.count)
            .buffer(&kept)
            .pinned(&self.results)
            .pinned(&self.result_count);
        // SAFETY: the arguments are the kernels'. `self.count` is zero at the start of each run, so
        // each row has room for its one key, and no more are kept than there are rows or
        // MAX_CANDIDATES. The host reads the pinned results only in `run`, after the scope.
        Ok(unsafe { graph.kernel(decode).kernel(suppress) })
    }

    /// The variant of a kernel for the type of `tensor`, which must have `len` elements or more.
    fn kernel_for(&self, name: &str, tensor: &DeviceTensor, len: usize) -> Result<Kernel> {
        assert!(matches!(tensor.data_type(), DataType::F16 | DataType::F32));
        assert!(tensor.shape().iter().product::<usize>() >= len);
        Ok(self.module.kernel(&format!("{name}_{}", tensor.data_type()))?)
    }

    /// `letterbox` is fitted to `frame`.
    pub(super) fn run(
        &mut self,
        graph: &Graph,
        frame: &Frame,
        letterbox: &Letterbox,
        thresholds: &Thresholds,
    ) -> Result<&[Candidate]> {
        assert!(
            letterbox.geometry() == frame.geometry && letterbox.taps().len() == self.taps.len()
        );
        let uploaded = self.uploaded.take();
        if frame.pixels.len() > self.frame.len() {
            // With room to spare, so that a folder of growing pictures seldom reallocates.
            self.frame = DeviceBuffer::zeros(self.stream.device(), frame.pixels.len() / 4 * 5 + 4)?;
        }
        let settings = Settings {
            frame: self.frame.address(),
            red: frame.red(),
            confidence: thresholds.confidence,
            iou: thresholds.iou,
            max_detections: thresholds.max_detections.min(MAX_CANDIDATES) as u32,
        };
        self.stream.scope(|queue| {
            queue.upload(frame.pixels, &self.frame)?;
            if uploaded.is_none() {
                // A run that failed midway may have left candidates behind.
                queue.upload(&[0], &self.count)?;
            }
            if uploaded.is_none_or(|(old, _)| old != settings) {
                queue.upload(slice::from_ref(&settings), &self.settings)?;
            }
            if uploaded.is_none_or(|(_, old)| old != frame.geometry) {
                queue.upload(letterbox.taps(), &self.taps)?;
            }
            queue.replay(graph)
        })?;
        self.uploaded = Some((settings, frame.geometry));
        Ok(&self.results[..self.result_count[0] as usize])
    }
}
