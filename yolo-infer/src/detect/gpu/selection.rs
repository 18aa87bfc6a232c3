//! The kernels that follow the engine, and the memory that they work in: decoding, NMS, and what a task
//! adds to each box.

use bytemuck::{Pod, Zeroable};
use trt::{
    DataType, Device, DeviceTensor,
    cuda::{DeviceBuffer, GraphBuilder, Launch, Module, PinnedBuffer, Queue},
};

use super::{
    mirrored::Mirrored,
    stages::{Settings, TASKS_PTX},
};
use crate::{
    Result,
    detect::{
        Filter,
        decode::{Grid, Map},
        extras::{Columns, Extras, Kept, Meaning},
        masks::MOST_COEFFICIENTS,
        nms::{Candidate, MAX_CANDIDATES},
        rotated,
    },
    shape::TILE,
};

/// The block size of the `suppress` kernel. It must equal `BATCH` in `detect.cu`.
const SUPPRESS_THREADS: u32 = 512;
/// The block size of the tasks' kernels. It must equal `THREADS` in `tasks.cu`.
const TASK_THREADS: u32 = 256;
/// At first there is room for masks that would cover the input this many times.
const FIRST_MASKS: usize = 4;

/// A map, and the device address of its tensor. It mirrors `Part` in `detect.cu`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Part {
    tensor: u64,
    map: Map,
}

/// Some columns, and the device address and the type of their tensor. It mirrors `Table` in `tasks.cu`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Table {
    values: u64,
    is_half: u64,
    columns: Columns,
}

/// The memory of the kernels that turn the engine's outputs into results.
pub(super) struct Selection {
    device: Device,
    batch: usize,
    grid: Grid,
    wanted: Mirrored<u8>,
    /// One sort key for each candidate, which holds its score, its row and its class. For rotated boxes
    /// a second half has those that survive.
    keys: DeviceBuffer<u64>,
    /// For each image, `Counts` in `common.cuh`. `suppress` sets those of keys back to zero.
    counts: Mirrored<[u32; 3]>,
    /// The box of each row.
    boxes: DeviceBuffer<[f32; 4]>,
    /// The kernels' own list of the boxes that are kept. It is as long as `results`.
    kept: DeviceBuffer<Candidate>,
    /// The kept boxes, and their [`Kept::words`], which the kernels write straight to the host.
    results: PinnedBuffer<Candidate>,
    words: PinnedBuffer<u32>,
    result_counts: PinnedBuffer<u32>,
}

impl Selection {
    pub(super) fn new(device: &Device, batch: usize, grid: &Grid) -> Result<Self> {
        assert!(u32::try_from(grid.rows * grid.classes).is_ok());
        let mut wanted = Mirrored::zeros(device, grid.classes)?;
        wanted.set(0, &vec![1; grid.classes]);
        Ok(Self {
            device: device.clone(),
            batch,
            grid: grid.clone(),
            wanted,
            keys: DeviceBuffer::zeros(device, 0)?,
            counts: Mirrored::zeros(device, batch)?,
            boxes: DeviceBuffer::zeros(device, batch * grid.rows)?,
            kept: DeviceBuffer::zeros(device, 0)?,
            results: PinnedBuffer::zeros(device, 0)?,
            words: PinnedBuffer::zeros(device, 0)?,
            result_counts: PinnedBuffer::zeros(device, batch)?,
        })
    }

    /// Adds the steps that turn `outputs` into what [`Self::kept`] gives. `settings` must be zero, or what
    /// [`Self::configure`] last made, whenever the graph is replayed.
    pub(super) fn add_to(
        &self,
        graph: GraphBuilder,
        module: &Module,
        settings: &DeviceBuffer<Settings>,
        outputs: &[DeviceTensor],
    ) -> Result<GraphBuilder> {
        let (rows, classes) = (self.grid.rows as u32, self.grid.classes as u32);
        let mut graph = self.add_decoding(graph, module, settings, outputs)?;
        let extras = self.grid.extras.as_ref();
        let tasks = extras.map(|_| Module::from_ptx(&self.device, TASKS_PTX)).transpose()?;
        let launch = |name, blocks| -> Result<Launch> {
            let kernel = tasks.as_ref().expect("there are extras").kernel(name)?;
            let launch = kernel.with_size([blocks, self.batch as u32, 1], [TASK_THREADS, 1, 1]);
            Ok(outputs
                .iter()
                .fold(launch.buffer(settings), |it, output| it.holding(output.buffer())))
        };
        // A lone image gets enough blocks to fill a large GPU.
        let many = (512 / self.batch as u32).max(32);

        if let Some(Extras { columns, meaning: Meaning::Angle }) = extras {
            assert!(columns.count == 1);
            let suppress = launch("suppress_rotated", many)?
                .value(rows)
                .value(classes)
                .buffer(&self.boxes)
                .buffer(&self.counts.device)
                .value(self.table(*columns, rows, outputs));
            // SAFETY: the arguments match the kernel's parameters, and the launch holds the tensor in
            // which `table` has found room for every row that a key can name. It writes no more keys
            // than it reads, to a list that `configure` makes as long and that each run starts empty.
            graph = unsafe { graph.kernel(suppress) };
        }

        let suppress = module
            .kernel("suppress")?
            .with_size([self.batch as u32, 1, 1], [SUPPRESS_THREADS, 1, 1])
            .buffer(settings)
            .value(rows)
            .value(classes)
            .buffer(&self.boxes)
            .buffer(&self.counts.device)
            .pinned(&self.result_counts);
        // SAFETY: the arguments match the kernel's parameters. An image keeps no more boxes than it
        // has keys, nor more than `max_detections`, and `configure` makes room for that many. Until
        // then no image has a key. The host reads the pinned results only through `kept`, whose
        // borrow cannot overlap a run.
        graph = unsafe { graph.kernel(suppress) };

        let Some(Extras { columns, meaning }) = extras else { return Ok(graph) };
        let table = self.table(*columns, rows, outputs);
        let last = match *meaning {
            Meaning::Coefficients { planes, prototypes, objectness } => {
                assert!(
                    planes.count == columns.count && planes.count as usize <= MOST_COEFFICIENTS
                );
                assert!([2, 4, 8].contains(&prototypes.shrink));
                assert!(objectness.count == prototypes.is_yolov5);
                launch("masks", many)?
                    .buffer(&self.counts.device)
                    .value(table)
                    .value(self.table(objectness, rows, outputs))
                    .value(self.table(planes, prototypes.across * prototypes.down, outputs))
                    .value(prototypes)
            }
            _ => launch("gather", 4)?.buffer(&self.counts.device).value(table),
        };
        // SAFETY: the arguments match either kernel's parameters, and the launch holds the tensors in
        // which `table` has found room for every row and cell. The assertions keep `masks` within its
        // shared memory, and it stops where `words` ends. `configure` makes `words` long enough for
        // all that `gather` writes.
        Ok(unsafe { graph.kernel(last) })
    }

    fn add_decoding(
        &self,
        mut graph: GraphBuilder,
        module: &Module,
        settings: &DeviceBuffer<Settings>,
        outputs: &[DeviceTensor],
    ) -> Result<GraphBuilder> {
        let (rows, classes) = (self.grid.rows as u32, self.grid.classes as u32);
        let mut first_row = 0;
        for map in &self.grid.maps {
            let count = if map.scores == Map::NUMBERED { 6 } else { map.first_class + classes };
            self.table(map.columns(0, count), map.rows, outputs);
            assert!(map.first_row == first_row);
            first_row += map.rows;
            assert!(first_row <= rows);
        }
        // A launch takes as long as its slowest row, so maps of one type share one.
        let output = |map: &Map| &outputs[map.tensor as usize];
        let share_a_type = |a: &Map, b: &Map| output(a).data_type() == output(b).data_type();
        for maps in self.grid.maps.chunk_by(share_a_type) {
            let part = |map| Part { tensor: output(map).buffer().address(), map: *map };
            let parts = Vec::from_iter(maps.iter().map(part));
            let blocks = maps.iter().map(|map| map.rows.div_ceil(128)).max().unwrap_or(0);
            let decode = module
                .kernel(&format!("decode_{}", output(&maps[0]).data_type()))?
                .with_size([blocks, self.batch as u32, maps.len() as u32], [128, 1, 1])
                .buffer(settings)
                .buffer(&DeviceBuffer::from_slice(&self.device, &parts)?)
                .value(rows)
                .value(classes)
                .buffer(&self.wanted.device)
                .buffer(&self.boxes)
                .buffer(&self.counts.device);
            let decode = outputs.iter().fold(decode, |launch, it| launch.holding(it.buffer()));
            // SAFETY: the arguments match the kernel's parameters, the launch holds the tensors that
            // `parts` points to, and the assertions above keep each map's rows within its tensor and
            // within `boxes`. The keys stay within their buffer, since each run starts with counts of
            // zero and `configure` makes room for the most.
            graph = unsafe { graph.kernel(decode) };
        }
        Ok(graph)
    }

    /// Describes some columns to a kernel, and checks that their tensor is of floats and has that many
    /// rows of them for each image.
    fn table(&self, columns: Columns, rows: u32, outputs: &[DeviceTensor]) -> Table {
        let tensor = &outputs[columns.tensor as usize];
        let last = u64::from(columns.offset)
            + u64::from(rows - 1) * u64::from(columns.row_step)
            + u64::from(columns.count.saturating_sub(1)) * u64::from(columns.column_step);
        assert!(last < columns.len.into());
        assert!(tensor.shape().iter().product::<usize>() >= columns.len as usize * self.batch);
        assert!(matches!(tensor.data_type(), DataType::F16 | DataType::F32));
        let is_half = (tensor.data_type() == DataType::F16).into();
        Table { values: tensor.buffer().address(), is_half, columns }
    }

    /// Makes room for as many boxes as `filter` can let through, and gives the kernels' settings for that.
    pub(super) fn configure(&mut self, filter: &Filter) -> Result<Settings> {
        let thresholds = filter.for_nms(self.grid.needs_nms);
        self.wanted.set(0, &filter.wanted[..filter.wanted.len().min(self.grid.classes)]);
        let (device, batch, grid) = (&self.device, self.batch, &self.grid);
        let labels = if thresholds.multi_label { grid.labels_in_a_row() } else { 1 };
        let each = grid.rows * labels;
        let meaning = grid.extras.as_ref().map(|extras| (extras.meaning, extras.columns.count));
        let is_rotated = matches!(meaning, Some((Meaning::Angle, _)));
        let lists = 1 + usize::from(is_rotated);
        if self.keys.len() < lists * each * batch {
            self.keys = DeviceBuffer::zeros(device, lists * each * batch)?;
        }
        let max_detections = thresholds.max_detections.min(MAX_CANDIDATES);
        let most = each.min(max_detections).max(1);
        if self.results.len() < most * batch {
            let kept = DeviceBuffer::zeros(device, most * batch)?;
            self.results = PinnedBuffer::zeros(device, most * batch)?;
            self.kept = kept;
        }
        self.reserve_words(match meaning {
            Some((Meaning::Coefficients { prototypes, .. }, _)) => {
                FIRST_MASKS
                    * prototypes.window([0.0, 0.0, f32::MAX, f32::MAX]).tiles()
                    * TILE as usize
            }
            Some((_, count)) => most * count as usize,
            None => 0,
        })?;
        let mapped = "it is pinned";
        Ok(Settings {
            keys: self.keys.address(),
            ranked: self.keys.address()
                + ((lists - 1) * each * self.batch * size_of::<u64>()) as u64,
            kept: self.kept.address(),
            results: self.device.mapped_address(&self.results).expect(mapped),
            words: meaning.map_or(0, |_| self.device.mapped_address(&self.words).expect(mapped)),
            results_per_image: (self.results.len() / self.batch) as u64,
            words_per_image: (self.words.len() / self.batch) as u32,
            keys_per_image: each as u32,
            images: 0,
            confidence: thresholds.confidence,
            // After rotated NMS, the plain one only sorts.
            iou: if is_rotated { 1.0 } else { thresholds.iou },
            rotated_limit: rotated::limit(thresholds.iou),
            max_detections: max_detections as u32,
            agnostic: thresholds.agnostic.into(),
            multi_label: thresholds.multi_label.into(),
        })
    }

    /// Makes room for this many words for each image, and tells whether there was none before.
    fn reserve_words(&mut self, each: usize) -> Result<bool> {
        let is_short = self.words.len() < each * self.batch;
        if is_short {
            let roomy = each.next_power_of_two();
            if roomy * self.batch > 1 << 28 {
                return Err(crate::Error::TooManyResults);
            }
            self.words = PinnedBuffer::zeros(&self.device, roomy * self.batch)?;
        }
        Ok(is_short)
    }

    /// Tells whether the last run's masks did not all fit. If so, they will in a run on the same frames.
    pub(super) fn has_overflowed(&mut self, images: usize) -> Result<bool> {
        let Some(extras) = &self.grid.extras else { return Ok(false) };
        let needed = |image| self.kept(image).candidates.iter().map(|it| extras.words_of(it)).sum();
        self.reserve_words((0..images).map(needed).max().unwrap_or(0))
    }

    /// Queues the upload of what has changed.
    pub(super) fn upload<'env>(&'env self, queue: &Queue<'env>) -> trt::Result<()> {
        self.wanted.upload(queue).and_then(|()| self.counts.upload(queue))
    }

    /// Says whether the next run must upload everything again, which sets the counts back to zero.
    pub(super) fn set_stale(&mut self, is_stale: bool) {
        [self.wanted.is_stale, self.counts.is_stale] = [is_stale; 2];
    }

    /// What the last run kept for one image.
    pub(super) fn kept(&self, image: usize) -> Kept<'_> {
        let [results, words] = [self.results.len(), self.words.len()].map(|len| len / self.batch);
        Kept {
            candidates: &self.results[image * results..][..self.result_counts[image] as usize],
            words: &self.words[image * words..][..words],
        }
    }
}
