//! Launching the kernels of `kernels/detect.cu`, and owning the memory that they work in.
//!
//! The kernels are recorded once, in a CUDA graph. Whatever changes from frame to frame, such as a
//! frame's address and the thresholds, is in small device arrays that are uploaded before a replay.

use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable};
use trt::{
    DataType, Device, DeviceTensor,
    cuda::{DeviceBuffer, Graph, GraphBuilder, Kernel, Module, PinnedBuffer, Queue, Stream},
};

use super::planes::Slot;
use crate::{
    Frame, Result,
    detect::{
        Filter,
        decode::{Grid, Map},
        input_format::InputFormat,
        letterbox::{Geometry, Letterbox, Tap},
        nms::{Candidate, MAX_CANDIDATES},
    },
    frame::Plane,
    yuv::Conversion,
};

const PTX: &str = include_str!("../../../kernels/detect.ptx");

/// The block size of the `suppress` kernel. It must equal `BATCH` in `detect.cu`.
const SUPPRESS_THREADS: u32 = 512;
/// How many rows each thread of the `letterbox` kernel writes. It must equal the constant in `detect.cu`.
const ROWS_PER_THREAD: u32 = 4;

/// A batch of this many images takes so long that waking a sleeping thread costs nothing beside it.
const LARGE_BATCH: usize = 8;

/// What may change between two replays. The kernels read it from device memory, so that one graph
/// serves every setting, and frames of every size.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
struct Settings {
    /// The device address of [`Selection::keys`].
    keys: u64,
    /// The addresses at which the GPU sees [`Selection::kept`] and [`Selection::results`].
    kept: u64,
    results: u64,
    results_per_image: u64,
    keys_per_image: u32,
    /// How many images of the batch are in use.
    images: u32,
    confidence: f32,
    iou: f32,
    max_detections: u32,
    agnostic: u16,
    multi_label: u16,
}

/// The device addresses of a frame's red, green and blue, or Y, U and V. It mirrors `Source` in
/// `detect.cu`.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
struct Source {
    channels: [u64; 3],
    strides: [u32; 3],
    /// The bytes from one sample to the next in the last two channels. The kernel takes 3 to mean RGB,
    /// and any other step to mean YUV.
    step: u32,
    conversion: Conversion,
}

/// A map, and the device address of its tensor. It mirrors `Part` in `detect.cu`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Part {
    tensor: u64,
    map: Map,
}

/// An array on the device with a copy on the host, which is uploaded only when it has changed.
struct Mirrored<T> {
    host: PinnedBuffer<T>,
    device: DeviceBuffer<T>,
    is_stale: bool,
}

impl<T: Pod + PartialEq> Mirrored<T> {
    fn zeros(device: &Device, len: usize) -> Result<Self> {
        let host = PinnedBuffer::zeros(device, len)?;
        Ok(Self { host, device: DeviceBuffer::zeros(device, len)?, is_stale: false })
    }

    fn set(&mut self, at: usize, values: &[T]) {
        let old = &mut self.host[at..at + values.len()];
        if old != values {
            old.copy_from_slice(values);
            self.is_stale = true;
        }
    }

    fn upload<'env>(&'env self, queue: &Queue<'env>) -> trt::Result<()> {
        if self.is_stale { queue.upload(&self.host, &self.device) } else { Ok(()) }
    }
}

/// Queues the upload of every plane that is on the host into its slot.
fn upload<'env>(
    queue: &Queue<'env>,
    frames: &[Frame<'env>],
    slots: &'env mut [Slot],
) -> trt::Result<()> {
    let mut planes = frames.iter().flat_map(|frame| &frame.planes).zip(slots);
    planes.try_for_each(|(plane, slot)| slot.upload(queue, plane.host_bytes(), frames.len() == 1))
}

/// The steps before and after the engine, with their memory.
///
/// A graph that was made with these stages may be replayed only by [`Self::run`], because only that
/// makes the addresses that the kernels follow valid.
pub(super) struct Stages {
    module: Module,
    stream: Stream,
    input_format: InputFormat,
    batch: u32,
    /// Room for the planes of frames that are on the host, three for each image.
    planes: Vec<Slot>,
    settings: Mirrored<Settings>,
    sources: Mirrored<Source>,
    taps: Mirrored<Tap>,
    /// For each image, the geometry of the frame that its part of `taps` was worked out for.
    fitted: Vec<Geometry>,
    /// `None` if the host decodes the outputs.
    selection: Option<Selection>,
    /// Clones of a detector take turns to upload. If they uploaded at the same time, they would also
    /// finish together, and the GPU would be idle during every upload.
    pub(super) uploading: Arc<Mutex<()>>,
}

/// The memory of the kernels that decode the outputs and run NMS.
struct Selection {
    grid: Grid,
    wanted: Mirrored<u8>,
    /// One sort key for each candidate, which holds its score, its row and its class.
    keys: DeviceBuffer<u64>,
    /// How many candidates each image has. The last kernel sets them back to zero.
    counts: Mirrored<u32>,
    /// The last kernel's own list of the boxes that it has kept. It is as long as `results`.
    kept: DeviceBuffer<Candidate>,
    /// The kept boxes, which the last kernel writes straight to the host.
    results: PinnedBuffer<Candidate>,
    result_counts: PinnedBuffer<u32>,
}

impl Stages {
    /// With `is_mapped`, the kernels read frames in the host's memory, and nothing is uploaded.
    pub(super) fn new(
        device: &Device,
        input_format: InputFormat,
        batch: usize,
        is_mapped: bool,
    ) -> Result<Self> {
        let mut stream = Stream::new(device)?;
        // A thread that waits asleep leaves its core free to decode pictures.
        stream.set_sleeping(batch >= LARGE_BATCH)?;
        Ok(Self {
            module: Module::from_ptx(device, PTX)?,
            stream,
            input_format,
            batch: batch as u32,
            planes: (0..3 * batch).map(|_| Slot::new(is_mapped)).collect(),
            settings: Mirrored::zeros(device, 1)?,
            sources: Mirrored::zeros(device, batch)?,
            taps: Mirrored::zeros(device, batch * (input_format.width + input_format.height))?,
            fitted: vec![((0, 0), 1.0); batch],
            selection: None,
            uploading: Arc::default(),
        })
    }

    /// Adds the step that fills `input` from the frames.
    pub(super) fn add_letterbox(
        &self,
        graph: GraphBuilder,
        input: &DeviceTensor,
    ) -> Result<GraphBuilder> {
        let target = self.input_format.target();
        let blocks = [target.width.div_ceil(32), target.height.div_ceil(8 * ROWS_PER_THREAD)];
        self.check(input, self.input_format.len());
        let launch = self
            .kernel_for("letterbox", input)?
            .with_size([blocks[0], blocks[1], self.batch], [32, 8, 1])
            .buffer(&self.settings.device)
            .buffer(&self.sources.device)
            .buffer(&self.taps.device)
            .value(target)
            .buffer(input.buffer());
        // SAFETY: the arguments match the kernel's parameters. It writes only within `input`, since
        // `check` has seen the type and the room for a batch, and `target` stays within an image.
        // It reads only the `settings.images` frames, which are none until `run` borrows some and
        // uploads their addresses, along with taps that `place` has checked to be for their size.
        Ok(unsafe { graph.kernel(launch) })
    }

    /// Adds the steps that turn `outputs` into what [`Self::kept`] gives.
    pub(super) fn add_selection(
        &mut self,
        mut graph: GraphBuilder,
        grid: &Grid,
        outputs: &[DeviceTensor],
    ) -> Result<GraphBuilder> {
        let device = self.stream.device();
        let batch = self.batch as usize;
        let (rows, classes) = (grid.rows as u32, grid.classes as u32);
        assert!(rows.checked_mul(classes).is_some());
        let selection = Selection {
            grid: grid.clone(),
            wanted: Mirrored::zeros(device, grid.classes)?,
            keys: DeviceBuffer::zeros(device, 0)?,
            counts: Mirrored::zeros(device, batch)?,
            kept: DeviceBuffer::zeros(device, 0)?,
            results: PinnedBuffer::zeros(device, 0)?,
            result_counts: PinnedBuffer::zeros(device, batch)?,
        };
        let boxes = DeviceBuffer::<[f32; 4]>::zeros(device, batch * grid.rows)?;
        let mut first_row = 0;
        for map in &grid.maps {
            let last = u64::from(map.offset)
                + u64::from(map.rows - 1) * u64::from(map.row_step)
                + u64::from(map.first_class + classes - 1) * u64::from(map.column_step);
            assert!(last < map.len.into() && map.first_row == first_row);
            first_row += map.rows;
            assert!(first_row <= rows);
            self.check(&outputs[map.tensor as usize], map.len as usize);
        }
        // A launch takes as long as its slowest row, so maps of one type share one.
        let output = |map: &Map| &outputs[map.tensor as usize];
        for maps in grid.maps.chunk_by(|a, b| output(a).data_type() == output(b).data_type()) {
            let part = |map| Part { tensor: output(map).buffer().address(), map: *map };
            let parts = DeviceBuffer::from_slice(device, &Vec::from_iter(maps.iter().map(part)))?;
            let blocks = maps.iter().map(|map| map.rows.div_ceil(128)).max().unwrap_or(0);
            let decode = self
                .kernel_for("decode", output(&maps[0]))?
                .with_size([blocks, batch as u32, maps.len() as u32], [128, 1, 1])
                .buffer(&self.settings.device)
                .buffer(&parts)
                .value(rows)
                .value(classes)
                .buffer(&selection.wanted.device)
                .buffer(&boxes)
                .buffer(&selection.counts.device);
            let decode = outputs.iter().fold(decode, |launch, it| launch.holding(it.buffer()));
            // SAFETY: the arguments match the kernel's parameters, the launch holds the tensors that
            // `parts` points to, and the assertions above keep each map's rows within its tensor and
            // within `boxes`. The keys stay within their buffer, since each run starts with counts of
            // zero and `configure` makes room for the most.
            graph = unsafe { graph.kernel(decode) };
        }
        let suppress = self
            .module
            .kernel("suppress")?
            .with_size([batch as u32, 1, 1], [SUPPRESS_THREADS, 1, 1])
            .buffer(&self.settings.device)
            .value(rows)
            .value(classes)
            .buffer(&boxes)
            .buffer(&selection.counts.device)
            .pinned(&selection.result_counts);
        self.selection = Some(selection);
        // SAFETY: the arguments match the kernel's parameters. An image keeps no more boxes than it
        // has keys, nor more than `max_detections`, and `configure` makes room for that many. Until
        // then no image has a key. The host reads the pinned results only through `kept`, whose
        // borrow cannot overlap a `run`.
        Ok(unsafe { graph.kernel(suppress) })
    }

    /// Checks that the kernels take a tensor's type, and that it has `len` elements for each image.
    fn check(&self, tensor: &DeviceTensor, len: usize) {
        assert!(matches!(tensor.data_type(), DataType::F16 | DataType::F32 | DataType::U8));
        assert!(tensor.shape().iter().product::<usize>() >= len * self.batch as usize);
    }

    /// The variant of a kernel for the type of `tensor`.
    fn kernel_for(&self, name: &str, tensor: &DeviceTensor) -> Result<Kernel> {
        Ok(self.module.kernel(&format!("{name}_{}", tensor.data_type()))?)
    }

    /// Uploads the frames and whatever else has changed, replays `graph`, and waits for it. Each
    /// letterbox must be fitted to its frame.
    pub(super) fn run(
        &mut self,
        graph: &Graph,
        frames: &[Frame],
        letterboxes: &[Letterbox],
        filter: &Filter,
    ) -> Result<()> {
        assert!(frames.len() <= self.fitted.len() && frames.len() <= letterboxes.len());
        let mut lens =
            frames.iter().flat_map(|frame| &frame.planes).map(|it| it.host_bytes().len());
        self.planes.iter_mut().for_each(|slot| slot.trim(lens.next().unwrap_or(0)));
        for (image, (frame, letterbox)) in frames.iter().zip(letterboxes).enumerate() {
            self.place(image, frame, letterbox)?;
        }
        self.configure(frames.len(), filter)?;
        let is_pinned =
            |frame: &Frame| self.stream.device().mapped_address(frame.planes[0].host_bytes());
        let takes_turns = frames.len() >= LARGE_BATCH && is_pinned(&frames[0]).is_some();
        let early = takes_turns.then(|| {
            let _turn = self.uploading.lock();
            self.stream.scope(|queue| upload(queue, frames, &mut self.planes))
        });
        let outcome = self.stream.scope(|queue| {
            let planes = frames.iter().flat_map(|frame| &frame.planes);
            planes.filter_map(Plane::device_bytes).try_for_each(|it| queue.will_read_slice(it))?;
            match early {
                Some(uploaded) => uploaded?,
                None => upload(queue, frames, &mut self.planes)?,
            }
            self.settings.upload(queue)?;
            self.sources.upload(queue)?;
            self.taps.upload(queue)?;
            if let Some(selection) = &self.selection {
                selection.wanted.upload(queue)?;
                selection.counts.upload(queue)?;
            }
            queue.replay(graph)
        });
        // A run that failed midway may have missed an upload, or left the counts above zero, so the
        // next run uploads everything again.
        let failed = outcome.is_err();
        [self.settings.is_stale, self.sources.is_stale, self.taps.is_stale] = [failed; 3];
        if let Some(selection) = &mut self.selection {
            [selection.wanted.is_stale, selection.counts.is_stale] = [failed; 2];
        }
        Ok(outcome?)
    }

    /// The boxes that the last run kept for one image. [`Self::add_selection`] must have been called.
    pub(super) fn kept(&self, image: usize) -> &[Candidate] {
        let Selection { results, result_counts, .. } = self.selection.as_ref().expect("it selects");
        &results[image * (results.len() / result_counts.len())..][..result_counts[image] as usize]
    }

    /// Makes room for a frame's planes, and records their addresses and its taps for the next upload.
    fn place(&mut self, image: usize, frame: &Frame, letterbox: &Letterbox) -> Result<()> {
        let taps = letterbox.taps();
        let slots = &mut self.planes[3 * image..][..3];
        let geometry = letterbox.geometry();
        assert!(geometry.0 == frame.size);
        assert!(taps.len() == self.input_format.width + self.input_format.height);
        let mut addresses = [0; 3];
        for ((slot, plane), address) in slots.iter_mut().zip(&frame.planes).zip(&mut addresses) {
            *address = match plane.device_bytes() {
                // `run` refuses memory of another GPU before any kernel follows this address.
                Some(bytes) => bytes.address(),
                None => slot.place(self.stream.device(), plane.host_bytes())?,
            };
        }
        let (channels, step) = frame.format.channels();
        let source = Source {
            channels: channels.map(|(plane, offset)| addresses[plane] + offset as u64),
            strides: channels.map(|(plane, _)| frame.planes[plane].stride),
            step: step as u32,
            conversion: frame.conversion,
        };
        self.sources.set(image, &[source]);
        if std::mem::replace(&mut self.fitted[image], geometry) != geometry {
            self.taps.set(image * taps.len(), taps);
        }
        Ok(())
    }

    /// Records the filter for the next upload, and makes room for as many boxes as it can let through.
    fn configure(&mut self, images: usize, filter: &Filter) -> Result<()> {
        let grid = self.selection.as_ref().map(|it| &it.grid);
        let wanted = &filter.wanted;
        let thresholds =
            grid.map_or(filter.thresholds.clone(), |grid| filter.for_nms(grid.needs_nms));
        let mut settings = Settings {
            images: images as u32,
            confidence: thresholds.confidence,
            iou: thresholds.iou,
            max_detections: thresholds.max_detections.min(MAX_CANDIDATES) as u32,
            agnostic: thresholds.agnostic.into(),
            multi_label: thresholds.multi_label.into(),
            ..Settings::zeroed()
        };
        if let Some(selection) = &mut self.selection {
            assert!(wanted.len() == selection.wanted.host.len());
            selection.wanted.set(0, wanted);
            let each = selection.grid.rows * if thresholds.multi_label { wanted.len() } else { 1 };
            let device = self.stream.device();
            let batch = self.fitted.len();
            if selection.keys.len() < each * batch {
                selection.keys = DeviceBuffer::zeros(device, each * batch)?;
            }
            let most = each.min(settings.max_detections as usize).max(1);
            if selection.results.len() < most * batch {
                let kept = DeviceBuffer::zeros(device, most * batch)?;
                selection.results = PinnedBuffer::zeros(device, most * batch)?;
                selection.kept = kept;
            }
            settings.kept = selection.kept.address();
            settings.results = device.mapped_address(&selection.results).expect("it is pinned");
            settings.results_per_image = (selection.results.len() / batch) as u64;
            settings.keys = selection.keys.address();
            settings.keys_per_image = each as u32;
        }
        self.settings.set(0, &[settings]);
        Ok(())
    }
}
