//! Launching the kernels of `kernels/`, and owning the memory that they work in.
//!
//! The kernels are recorded once, in a CUDA graph. Whatever changes from frame to frame, such as a
//! frame's address and the thresholds, is in small device arrays that are uploaded before a replay.

use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable};
use trt::{
    DataType, Device, DeviceTensor,
    cuda::{Graph, GraphBuilder, Module, Queue, Stream},
};

use super::{host::Downloads, mirrored::Mirrored, planes::Slot, selection::Selection};
use crate::{
    Frame, Result,
    detect::{
        Filter,
        decode::Grid,
        extras::Kept,
        input_format::{Fit, InputFormat},
        letterbox::{Geometry, Letterbox, Tap},
    },
    frame::Plane,
    yuv::Conversion,
};

const PTX: &str = include_str!("../../../kernels/detect.ptx");
/// These are apart, so that a plain detector does not wait for the driver to compile them.
pub(super) const TASKS_PTX: &str = include_str!("../../../kernels/tasks.ptx");

/// How many rows each thread of the `letterbox` kernel writes. It must equal the constant in `detect.cu`.
const ROWS_PER_THREAD: u32 = 4;

/// A batch of this many images takes so long that waking a sleeping thread costs nothing beside it.
const LARGE_BATCH: usize = 8;

/// What may change between two replays. The kernels read it from device memory, so that one graph
/// serves every setting, and frames of every size.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
pub(super) struct Settings {
    /// The addresses at which the GPU sees the buffers of a [`Selection`]. `Settings` in `common.cuh`
    /// describes each field.
    pub keys: u64,
    pub ranked: u64,
    pub kept: u64,
    pub results: u64,
    pub words: u64,
    pub results_per_image: u64,
    pub words_per_image: u32,
    pub keys_per_image: u32,
    /// How many images of the batch are in use.
    pub images: u32,
    pub confidence: f32,
    pub iou: f32,
    pub rotated_limit: f32,
    pub max_detections: u32,
    pub agnostic: u16,
    pub multi_label: u16,
}

/// The device addresses of a frame's red, green and blue, or Y, U and V. It mirrors `Source` in
/// `common.cuh`.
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
    /// The outputs that follow each run to the host.
    pub(super) downloads: Option<Downloads>,
    /// Clones of a detector take turns to upload. If they uploaded at the same time, they would also
    /// finish together, and the GPU would be idle during every upload.
    pub(super) uploading: Arc<Mutex<()>>,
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
            downloads: None,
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
        assert!(matches!(input.data_type(), DataType::F16 | DataType::F32 | DataType::U8));
        assert!(
            input.shape().iter().product::<usize>() >= self.input_format.len() * self.fitted.len()
        );
        let (module, name, rows) = match self.input_format.fit {
            Fit::Crop => (&Module::from_ptx(self.stream.device(), TASKS_PTX)?, "crop", 1),
            _ => (&self.module, "letterbox", ROWS_PER_THREAD),
        };
        let blocks = [target.width.div_ceil(32), target.height.div_ceil(8 * rows), self.batch];
        let launch = module
            .kernel(&format!("{name}_{}", input.data_type()))?
            .with_size(blocks, [32, 8, 1])
            .buffer(&self.settings.device)
            .buffer(&self.sources.device)
            .buffer(&self.taps.device)
            .value(target)
            .buffer(input.buffer());
        // SAFETY: the arguments match the kernel's parameters. It writes only within `input`, since
        // the assertions have seen the type and the room for a batch, and `target` stays within an image.
        // It reads only the `settings.images` frames, which are none until `run` borrows some and
        // uploads their addresses, along with taps that `place` has checked to be for their size
        // and of this kernel's kind.
        Ok(unsafe { graph.kernel(launch) })
    }

    /// Adds the steps that turn `outputs` into what [`Self::kept`] gives.
    pub(super) fn add_selection(
        &mut self,
        graph: GraphBuilder,
        grid: &Grid,
        outputs: &[DeviceTensor],
    ) -> Result<GraphBuilder> {
        let selection = Selection::new(self.stream.device(), self.batch as usize, grid)?;
        self.selection.insert(selection).add_to(graph, &self.module, &self.settings.device, outputs)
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
        loop {
            self.run_once(graph, frames, letterboxes, filter)?;
            // No room suits the masks of every frame, so it grows when one needs more.
            let selection = self.selection.as_mut();
            if !selection.map_or(Ok(false), |it| it.has_overflowed(frames.len()))? {
                return Ok(());
            }
        }
    }

    fn run_once(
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
        let settings =
            self.selection.as_mut().map_or(Ok(Settings::zeroed()), |it| it.configure(filter))?;
        self.settings.set(0, &[Settings { images: frames.len() as u32, ..settings }]);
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
            self.selection.iter().try_for_each(|selection| selection.upload(queue))?;
            queue.replay(graph)?;
            self.downloads.iter_mut().try_for_each(|downloads| downloads.queue(queue))
        });
        // A run that failed midway may have missed an upload, or left the counts above zero, so the
        // next run uploads everything again.
        let failed = outcome.is_err();
        [self.settings.is_stale, self.sources.is_stale, self.taps.is_stale] = [failed; 3];
        self.selection.iter_mut().for_each(|selection| selection.set_stale(failed));
        Ok(outcome?)
    }

    /// What the last run kept for one image. [`Self::add_selection`] must have been called.
    pub(super) fn kept(&self, image: usize) -> Kept<'_> {
        self.selection.as_ref().expect("it selects").kept(image)
    }

    /// Makes room for a frame's planes, and records their addresses and its taps for the next upload.
    fn place(&mut self, image: usize, frame: &Frame, letterbox: &Letterbox) -> Result<()> {
        let taps = letterbox.taps();
        let slots = &mut self.planes[3 * image..][..3];
        let geometry = letterbox.geometry();
        assert!(geometry.0 == frame.size && letterbox.input_format().fit == self.input_format.fit);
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
}
