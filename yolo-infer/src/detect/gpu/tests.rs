//! The kernels against the CPU code, on seeded random cases. They must agree to the bit.

use std::iter;

use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use trt::{
    DataType, Device, DeviceTensor,
    cuda::{Graph, PinnedBuffer},
    half::f16,
    ndarray::{Array1, Array2},
};

use super::Stages;
use crate::{
    Frame, PixelFormat, Thresholds, YuvMatrix, YuvRange,
    detect::{
        Filter,
        decode::{Decoder, Grid, Map},
        input_format::{Fit, InputFormat},
        letterbox::Letterbox,
        nms::Candidate,
    },
};

type Planes = Vec<(Vec<u8>, usize)>;

/// Random planes with random strides, and not a byte to spare.
fn picture(rng: &mut SmallRng, (width, height): (u32, u32)) -> (PixelFormat, Planes) {
    use PixelFormat::*;
    let (w, h, format) =
        (width as usize, height as usize, *[Rgb, Bgr, Nv12, I420].choose(rng).unwrap());
    let half = (w.div_ceil(2), h.div_ceil(2));
    let sizes = match format {
        Rgb | Bgr => vec![(3 * w, h)],
        Nv12 => vec![(w, h), (2 * half.0, half.1)],
        I420 => vec![(w, h), half, half],
    };
    let plane = |(row, rows): (usize, usize)| {
        let stride = row + [0, 0, 1, 64].choose(rng).unwrap();
        let mut bytes = vec![0; stride * (rows - 1) + row];
        rng.fill(&mut bytes[..]);
        (bytes, stride)
    };
    (format, sizes.into_iter().map(plane).collect())
}

#[test]
#[ignore = "needs a GPU"]
fn letterbox_equals_the_cpu() {
    let (device, mut rng) = (Device::new(0).unwrap(), SmallRng::seed_from_u64(1));
    let (usual, small) = (InputFormat::usual(640, 640), InputFormat::usual(96, 64));
    let yolox = InputFormat { is_bgr: true, is_to_255: true, fit: Fit::Corner, ..small };
    let bytes = InputFormat { is_to_255: true, ..InputFormat::usual(33, 7) };
    for (batch, input_format, data_type, is_mapped) in [
        (1, usual, DataType::F16, false),
        (3, InputFormat { padding: 128, ..small }, DataType::F32, false),
        (5, InputFormat::usual(33, 7), DataType::F32, false),
        (3, InputFormat::usual(640, 384), DataType::F16, true),
        (2, yolox, DataType::F16, false),
        (
            2,
            InputFormat { fit: Fit::Stretch, is_channels_last: true, ..small },
            DataType::F32,
            false,
        ),
        (2, InputFormat { channels: 1, ..small }, DataType::F16, false),
        (3, bytes, DataType::U8, false),
        (2, InputFormat { fit: Fit::Crop, ..InputFormat::usual(224, 224) }, DataType::F32, false),
        (3, InputFormat { fit: Fit::Crop, ..InputFormat::usual(33, 33) }, DataType::F16, true),
        (3, InputFormat { fit: Fit::Crop, channels: 1, ..bytes }, DataType::U8, false),
        (3, InputFormat { is_channels_last: true, is_bgr: true, ..bytes }, DataType::U8, true),
        (3, InputFormat { is_channels_last: true, channels: 1, ..bytes }, DataType::U8, false),
    ] {
        let input = DeviceTensor::zeros(&device, data_type, &input_format.shape(batch)).unwrap();
        let mut stages = Stages::new(&device, input_format, batch, is_mapped).unwrap();
        let graph = stages.add_letterbox(Graph::builder(&device), &input).unwrap();
        let graph = graph.build().unwrap();
        assert!(graph.is_captured());
        let mut letterboxes = vec![Letterbox::new(input_format); batch];
        let filter = Filter { thresholds: Thresholds::default(), wanted: Vec::new() };

        let mut sizes =
            vec![(1, 1), (1, 999), (4001, 1), (2, 2), (640, 640), (810, 1080), (810, 1080)];
        sizes.extend([(640, 480), (1920, 1080), (1920, 1080)]);
        sizes.extend((0..25).map(|_| (rng.random_range(1..1400), rng.random_range(1..1400))));
        for sizes in sizes.chunks(batch) {
            let pictures: Vec<_> = sizes.iter().map(|&size| picture(&mut rng, size)).collect();
            // The first image's first plane is often pinned. Mapped, it is then read where it lies.
            let pinned = PinnedBuffer::from_slice(&device, &pictures[0].1[0].0).unwrap();
            let (mut frames, mut expected) = (Vec::new(), Vec::new());
            for (((format, planes), size), its) in pictures.iter().zip(sizes).zip(&mut letterboxes)
            {
                let mut planes: Vec<_> =
                    planes.iter().map(|(bytes, stride)| (&bytes[..], *stride)).collect();
                if frames.is_empty() && rng.random_bool(0.6) {
                    planes[0].0 = &pinned;
                }
                let frame = Frame::from_planes(&planes, size.0, size.1, *format).unwrap();
                let matrix = [YuvMatrix::Bt601, YuvMatrix::Bt709, YuvMatrix::Bt2020];
                let range = [YuvRange::Limited, YuvRange::Full];
                let (across, down) = *[(1, 1), (1, 1), (64, 45), (8, 9)].choose(&mut rng).unwrap();
                let frame = frame
                    .with_yuv(*matrix.choose(&mut rng).unwrap(), *range.choose(&mut rng).unwrap())
                    .with_pixel_aspect(across, down)
                    .unwrap();
                let mut image = vec![0.0; input_format.len()];
                its.fit(&frame);
                its.apply(&frame, &mut image).unwrap();
                frames.push(frame);
                expected.extend(image);
            }

            stages.run(&graph, &frames, &letterboxes, &filter).unwrap();
            let same = match data_type {
                DataType::F16 => (input.to_array::<f16>().unwrap().into_iter().zip(expected))
                    .all(|(actual, expected)| actual == f16::from_f32(expected)),
                DataType::U8 => (input.to_array::<u8>().unwrap().into_iter().zip(expected))
                    .all(|(actual, expected)| f32::from(actual) == expected),
                _ => input.to_array::<f32>().unwrap().iter().zip(&expected).all(|(a, b)| a == b),
            };
            assert!(same, "{frames:?} into {input_format:?} {data_type}");
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Scene {
    NoCandidates,
    Sparse,
    EveryRow,
    /// Few distinct scores and boxes.
    Ties,
    AllEqual,
    /// NaN, infinities and negative sizes among good rows.
    Broken,
}

fn output(rng: &mut SmallRng, (rows, classes): (usize, usize), scene: Scene) -> Vec<f32> {
    let mut values = Vec::new();
    for _ in 0..rows {
        let objectness = match scene {
            Scene::NoCandidates => rng.random_range(0.0..0.001),
            Scene::Sparse if rng.random_ratio(199, 200) => 0.0,
            _ => rng.random_range(0.6..1.0),
        };
        let mut row: Vec<f32> =
            [0.0..640.0, 0.0..640.0, 4.0..200.0, 4.0..200.0].map(|r| rng.random_range(r)).into();
        row.push(objectness);
        row.extend((0..classes).map(|_| rng.random_range(0.6..1.0)));
        match scene {
            Scene::Ties => {
                row[..4].iter_mut().for_each(|value| *value = (*value / 40.0).round() * 40.0);
                row[4..].iter_mut().for_each(|value| *value = (*value * 4.0).round() / 4.0);
            }
            Scene::AllEqual => row[4..].fill(0.75),
            Scene::Broken if rng.random_ratio(1, 3) => {
                let at = rng.random_range(0..row.len().min(8));
                row[at] =
                    *[f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -30.0, 3e38].choose(rng).unwrap();
            }
            _ => {}
        }
        values.extend(row);
    }
    values
}

#[test]
#[ignore = "needs a GPU"]
fn decoding_and_nms_equal_the_cpu() {
    // Around a warp, and around a batch.
    assert!(
        compare_selection(&[(1, 1), (33, 2), (129, 1), (512, 1), (513, 3), (1531, 19)], 3) > 1000
    );
}

#[test]
#[ignore = "needs a GPU"]
fn decoding_and_nms_equal_the_cpu_at_full_size() {
    // YOLOv5's own size, and more than may enter NMS.
    assert!(compare_selection(&[(25_200, 80), (40_001, 20)], 1) > 29_000);
}

/// Few enough launches for racecheck, yet several batches, and more kept than one batch holds.
#[test]
#[ignore = "needs a GPU"]
fn a_few_cases_of_nms_equal_the_cpu() {
    assert!(compare_selection(&[(700, 2)], 1) > 512);
}

/// Ways to read rows of box, objectness and classes: as they are, as YOLOv8's columns, as raw
/// heads with and without logits, as scaled corners that need no NMS, and as YOLOX's offsets.
fn grid(way: usize, (rows, classes): (usize, usize)) -> Grid {
    let (columns, len) = (5 + classes, rows * (5 + classes));
    let head = |first: usize, rows, stride| Map {
        offset: (first * columns) as u32,
        scores: if way == 3 { Map::LOGITS } else { Map::PROBABILITIES },
        form: if way == 5 { Map::OFFSETS } else { Map::ANCHORED },
        cells_across: 7,
        stride,
        unit: [1.3 * stride, 2.9],
        ..Map::new(0, len, rows, [columns, 1], true)
    };
    match way {
        0 => Grid::new(vec![Map::new(0, len, rows, [columns, 1], true)], classes),
        1 => Grid::new(vec![Map::new(0, len, rows, [1, rows], false)], classes + 1),
        4 => {
            let plain = Map::new(0, len, rows, [columns, 1], true);
            let map = Map { form: Map::CORNERS, unit: [0.7, 3.1], ..plain };
            Grid { needs_nms: false, ..Grid::new(vec![map], classes) }
        }
        _ if rows == 1 => Grid::new(vec![head(0, 1, 8.0)], classes),
        _ => {
            Grid::new(vec![head(0, rows / 2, 8.0), head(rows / 2, rows.div_ceil(2), 16.0)], classes)
        }
    }
}

/// Compares every scene at each number of rows and classes. Returns the most boxes that were kept.
fn compare_selection(sizes: &[(usize, usize)], batch: usize) -> usize {
    use Scene::*;
    let (device, mut rng) = (Device::new(0).unwrap(), SmallRng::seed_from_u64(2));
    let frames = vec![Frame::new(&[0; 3], 1, 1, PixelFormat::Rgb).unwrap(); batch];
    let mut letterboxes = vec![Letterbox::new(InputFormat::usual(1, 1)); batch];
    letterboxes.iter_mut().for_each(|letterbox| letterbox.fit(&frames[0]));

    let mut most_kept = 0;
    let scenes = [NoCandidates, Sparse, EveryRow, Ties, AllEqual, Broken];
    let ways = scenes.iter().flat_map(|&scene| (0..6).map(move |way| (scene, way)));
    let ways: Vec<_> = ways.filter(|(_, way)| batch > 1 || *way == 0).collect();
    for (&size, &(scene, way)) in sizes.iter().flat_map(|size| iter::repeat(size).zip(&ways)) {
        let image = |_| {
            let rows = output(&mut rng, size, scene);
            let rows = Array2::from_shape_vec((size.0, 5 + size.1), rows).unwrap();
            match way {
                1 => rows.t().iter().copied().collect(),
                // From far below zero to far above.
                3 => rows.iter().map(|value| (value * 77.0) % 12.0 - 6.0).collect(),
                // Logarithms of sizes, and scores as they are.
                5 => rows.iter().map(|value| value % 4.0).collect(),
                _ => rows.into_iter().collect::<Vec<_>>(),
            }
        };
        let mut values = Array1::from_iter((0..batch).flat_map(image));
        let tensor = if rng.random() {
            values.mapv_inplace(|value| f16::from_f32(value).to_f32());
            DeviceTensor::from_array(&device, &values.mapv(f16::from_f32))
        } else {
            DeviceTensor::from_array(&device, &values)
        };
        let (grid, outputs) = (grid(way, size), [values.to_vec()]);
        let mut stages = Stages::new(&device, InputFormat::usual(1, 1), batch, false).unwrap();
        let graph = stages.add_selection(Graph::builder(&device), &grid, &[tensor.unwrap()]);
        let graph = graph.unwrap().build().unwrap();

        for (confidence, iou, max_detections, agnostic, multi_label) in [
            (0.25, 0.45, 1000, false, false),
            (0.001, 0.6, 300, false, true),
            (0.7, 0.0, 33, true, false),
            (-0.0, 0.45, 20, false, true),
            (0.25, 0.45, 0, false, false),
            (0.5, 0.5, 700, true, true),
            (0.25, 0.9, usize::MAX, false, false),
        ] {
            let thresholds = Thresholds { confidence, iou, max_detections, agnostic, multi_label };
            let wanted = (0..grid.classes).map(|_| u8::from(!agnostic || rng.random())).collect();
            let (filter, images) = (Filter { thresholds, wanted }, rng.random_range(1..=batch));
            stages.run(&graph, &frames[..images], &letterboxes, &filter).unwrap();
            for image in 0..images {
                let expected =
                    Decoder::Grid(grid.clone()).select(&outputs, image, &filter).unwrap();
                let actual = stages.kept(image).candidates;
                let counts = (actual.len(), expected.len());
                let rows = |kept: &[Candidate]| Vec::from_iter(kept.iter().map(|it| it.row));
                assert!(
                    rows(actual) == rows(&expected),
                    "rows of {size:?} {scene:?} {way} {filter:?}"
                );
                assert!(actual == expected, "{size:?} {scene:?} {way} {filter:?}: {counts:?}");
                assert!(
                    scene != NoCandidates || way != 0 || confidence == 0.0 || actual.is_empty()
                );
                most_kept = most_kept.max(actual.len());
            }
        }
    }
    most_kept
}
