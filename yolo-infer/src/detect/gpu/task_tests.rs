//! The tasks' kernels against the CPU code, on seeded random cases. They must agree to the bit.

use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use trt::{Device, DeviceTensor, cuda::Graph, half::f16, ndarray::Array1};

use super::Stages;
use crate::{
    Frame, PixelFormat, Thresholds,
    detect::{
        Filter,
        decode::{Decoder, Grid, Map},
        extras::{Columns, Extras, Meaning},
        input_format::InputFormat,
        letterbox::Letterbox,
        masks::Prototypes,
    },
};

const CLASSES: u32 = 3;
const BATCH: usize = 3;
/// The input's width and height. Neither is a whole number of tiles.
const SIZE: [u32; 2] = [200, 104];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Table {
    Yolov8,
    Yolov5,
    List,
}

/// A table's map, and its random values for a batch. Some boxes leave the input, and some rows are broken.
fn table(rng: &mut SmallRng, kind: Table, rows: usize, extras: u32) -> (Map, Columns, Vec<f32>) {
    let first_extra = [4 + CLASSES, 5 + CLASSES, 6][kind as usize];
    let columns = (first_extra + extras) as usize;
    let steps = if kind == Table::Yolov8 { [1, rows] } else { [columns, 1] };
    let mut map = Map::new(0, rows * columns, rows, steps, kind != Table::Yolov8);
    if kind == Table::List {
        map.scores = Map::NUMBERED;
    }
    let mut values = vec![0.0; BATCH * rows * columns];
    for (image, row) in (0..BATCH).flat_map(|image| (0..rows).map(move |row| (image, row))) {
        for column in 0..columns {
            let odd = [f32::NAN, f32::INFINITY, -1.0, 0.0, 2.5, 70_000.0];
            values[image * rows * columns + row * steps[0] + column * steps[1]] = match column {
                _ if rng.random_ratio(1, 40 * columns as u32) => *odd.choose(rng).unwrap(),
                0 | 1 => rng.random_range(-10.0..10.0 + SIZE[column] as f32),
                2 | 3 => rng.random_range(1.0..120.0),
                5 if kind == Table::List => rng.random_range(0..CLASSES) as f32,
                _ if column < first_extra as usize => rng.random_range(0..64) as f32 / 64.0,
                _ => rng.random_range(-3.0..3.0),
            };
        }
    }
    (map, map.columns(first_extra, extras), values)
}

/// Compares the results under several thresholds, and gives the most words that an image had.
fn compare(
    rng: &mut SmallRng,
    kind: Table,
    map: Map,
    extras: Extras,
    mut outputs: Vec<Vec<f32>>,
) -> usize {
    let device = Device::new(0).unwrap();
    let upload = |values: &mut Vec<f32>| {
        let array = Array1::from(values.clone());
        if rng.random() {
            return DeviceTensor::from_array(&device, &array).unwrap();
        }
        values.iter_mut().for_each(|value| *value = f16::from_f32(*value).to_f32());
        DeviceTensor::from_array(&device, &array.mapv(f16::from_f32)).unwrap()
    };
    let tensors = Vec::from_iter(outputs.iter_mut().map(upload));
    let classes = if kind == Table::List { Grid::NUMBERED_CLASSES } else { CLASSES as usize };
    let plain = Grid::new(vec![map], classes);
    let grid = Grid { needs_nms: kind != Table::List, extras: Some(extras.clone()), ..plain };
    let frames = [Frame::new(&[0; 3], 1, 1, PixelFormat::Rgb).unwrap(); BATCH];
    let mut letterboxes = vec![Letterbox::new(InputFormat::usual(1, 1)); BATCH];
    letterboxes.iter_mut().for_each(|letterbox| letterbox.fit(&frames[0]));
    let mut stages = Stages::new(&device, InputFormat::usual(1, 1), BATCH, false).unwrap();
    let graph = stages.add_selection(Graph::builder(&device), &grid, &tensors).unwrap();
    let graph = graph.build().unwrap();
    assert!(graph.is_captured());
    let mut most = 0;
    for (confidence, iou, max_detections, agnostic, multi_label) in [
        (0.8, 0.45, 3, false, false),
        (0.001, 0.7, 300, false, true),
        (0.5, 0.0, 33, true, false),
        (0.25, 1.0, 0, false, false),
        (0.25, 1.0, 40, true, true),
    ] {
        let thresholds = Thresholds { confidence, iou, max_detections, agnostic, multi_label };
        let filter = Filter { thresholds, wanted: vec![1, u8::from(!agnostic), 1] };
        let images = rng.random_range(1..=BATCH);
        stages.run(&graph, &frames[..images], &letterboxes, &filter).unwrap();
        for image in 0..images {
            let candidates = Decoder::Grid(grid.clone()).select(&outputs, image, &filter).unwrap();
            let words = extras.words(&candidates, &outputs, image);
            let actual = stages.kept(image);
            assert!(actual.candidates == candidates, "{kind:?} {extras:?} {filter:?}");
            // A NaN's other bits may change on its way from half precision.
            let is_masks = matches!(extras.meaning, Meaning::Coefficients { .. });
            let is_nan = |word: &u32| !is_masks && f32::from_bits(*word).is_nan();
            let pairs = words.iter().zip(&actual.words[..words.len()]);
            let wrong = pairs.filter(|(a, b)| a != b && !(is_nan(a) && is_nan(b))).count();
            assert_eq!(wrong, 0, "of {} in {kind:?} {extras:?} {filter:?}", words.len());
            most = most.max(words.len());
        }
    }
    most
}

#[test]
#[ignore = "needs a GPU"]
fn keypoints_and_rotated_nms_equal_the_cpu() {
    let rng = &mut SmallRng::seed_from_u64(3);
    for kind in [Table::Yolov8, Table::Yolov5, Table::List] {
        for (rows, count, meaning) in [
            (1, 1, Meaning::Angle),
            (33, 1, Meaning::Angle),
            (700, 1, Meaning::Angle),
            (300, 51, Meaning::Keypoints { numbers: 3 }),
        ] {
            let (map, columns, values) = table(rng, kind, rows, count);
            let most = compare(rng, kind, map, Extras { columns, meaning }, vec![values]);
            assert!(most >= rows / 33 * count as usize, "{most} of {rows}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn masks_equal_the_cpu_and_outgrow_their_first_room() {
    let rng = &mut SmallRng::seed_from_u64(4);
    for (kind, shrink, count, is_channels_last) in [
        (Table::Yolov8, 4, 32, false),
        (Table::Yolov5, 4, 32, false),
        (Table::Yolov5, 2, 17, true),
        (Table::List, 8, 5, true),
    ] {
        let (map, columns, values) = table(rng, kind, 400, count);
        let [across, down] = SIZE.map(|side| side / shrink);
        let len = across * down * count;
        let [row_step, column_step] =
            if is_channels_last { [count, 1] } else { [1, across * down] };
        let planes = Columns { tensor: 1, len, offset: 0, row_step, column_step, count };
        let cells = Vec::from_iter((0..BATCH * len as usize).map(|_| rng.random_range(-1.0..1.0)));
        let is_yolov5 = (kind == Table::Yolov5).into();
        let prototypes = Prototypes { across, down, shrink, is_yolov5 };
        let meaning =
            Meaning::Coefficients { planes, prototypes, objectness: map.columns(4, is_yolov5) };
        assert!(compare(rng, kind, map, Extras { columns, meaning }, vec![values, cells]) > 10_000);
    }
}
