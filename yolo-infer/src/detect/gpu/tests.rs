//! The kernels against the CPU code, on seeded random cases. They must agree to the bit.

use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use trt::{DataType, Device, DeviceTensor, cuda::Graph, half::f16, ndarray::Array1};

use super::Stages;
use crate::{
    Frame, PixelFormat, Thresholds,
    detect::{letterbox::Letterbox, nms},
    model::Rows,
};

#[test]
#[ignore = "needs a GPU"]
fn letterbox_equals_the_cpu() {
    let (device, mut rng) = (Device::new(0).unwrap(), SmallRng::seed_from_u64(1));
    for (width, height, data_type) in
        [(640, 640, DataType::F16), (96, 64, DataType::F32), (33, 7, DataType::F32)]
    {
        let input = DeviceTensor::zeros(&device, data_type, &[1, 3, height, width]).unwrap();
        let mut stages =
            Stages::new(&device, width, height, Rows { count: 1, classes: 1 }).unwrap();
        let graph = stages.add_letterbox(Graph::builder(&device), &input).unwrap().build().unwrap();
        assert!(graph.is_captured());
        let mut letterbox = Letterbox::new(width, height);

        let mut sizes =
            vec![(1, 1), (1, 999), (4001, 1), (2, 2), (640, 640), (810, 1080), (810, 1080)];
        sizes.extend((0..25).map(|_| (rng.random_range(1..1400), rng.random_range(1..1400))));
        for (w, h) in sizes {
            let stride = w as usize * 3 + [0, 0, 1, 64].choose(&mut rng).unwrap();
            let mut pixels = vec![0; stride * (h as usize - 1) + w as usize * 3];
            rng.fill(&mut pixels[..]);
            let format = *[PixelFormat::Rgb, PixelFormat::Bgr].choose(&mut rng).unwrap();
            let frame = Frame::with_stride(&pixels, w, h, stride, format).unwrap();
            letterbox.fit(frame.geometry);
            let mut expected = vec![0.0; 3 * width * height];
            letterbox.apply(&frame, &mut expected);

            stages.run(&graph, &frame, &letterbox, &Thresholds::default()).unwrap();
            let same = match data_type {
                DataType::F16 => input
                    .to_array::<f16>()
                    .unwrap()
                    .into_iter()
                    .eq(expected.into_iter().map(f16::from_f32)),
                _ => input.to_array::<f32>().unwrap().into_iter().eq(expected),
            };
            assert!(same, "{frame:?} into {width}x{height} {data_type}");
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

fn output(rng: &mut SmallRng, rows: Rows, scene: Scene) -> Vec<f32> {
    let mut values = Vec::new();
    for _ in 0..rows.count {
        let objectness = match scene {
            Scene::NoCandidates => rng.random_range(0.0..0.001),
            Scene::Sparse if rng.random_ratio(199, 200) => 0.0,
            _ => rng.random_range(0.6..1.0),
        };
        let mut row: Vec<f32> =
            [0.0..640.0, 0.0..640.0, 4.0..200.0, 4.0..200.0].map(|r| rng.random_range(r)).into();
        row.push(objectness);
        row.extend((0..rows.classes).map(|_| rng.random_range(0.6..1.0)));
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
    assert!(compare_selection(&[(1, 1), (33, 2), (512, 1), (513, 3), (1531, 19)]) > 1000);
}

#[test]
#[ignore = "needs a GPU"]
fn decoding_and_nms_equal_the_cpu_at_full_size() {
    // YOLOv5's own size, and more than may enter NMS.
    assert!(compare_selection(&[(25_200, 80), (40_001, 20)]) > 29_000);
}

/// Compares every scene at each number of rows and classes. Returns the most boxes that were kept.
fn compare_selection(sizes: &[(usize, usize)]) -> usize {
    use Scene::*;
    let (device, mut rng) = (Device::new(0).unwrap(), SmallRng::seed_from_u64(2));
    let frame = Frame::new(&[0; 3], 1, 1, PixelFormat::Rgb).unwrap();
    let mut letterbox = Letterbox::new(1, 1);
    letterbox.fit(frame.geometry);

    let mut most_kept = 0;
    for &(count, classes) in sizes {
        for scene in [NoCandidates, Sparse, EveryRow, Ties, AllEqual, Broken] {
            let rows = Rows { count, classes };
            let mut values = Array1::from(output(&mut rng, rows, scene));
            let tensor = if rng.random() {
                values.mapv_inplace(|value| f16::from_f32(value).to_f32());
                DeviceTensor::from_array(&device, &values.mapv(f16::from_f32))
            } else {
                DeviceTensor::from_array(&device, &values)
            };
            let mut stages = Stages::new(&device, 1, 1, rows).unwrap();
            let graph = stages
                .add_selection(Graph::builder(&device), &tensor.unwrap())
                .unwrap()
                .build()
                .unwrap();

            for (confidence, iou, max_detections) in [
                (0.25, 0.45, 1000),
                (0.001, 0.6, 300),
                (0.7, 0.0, 33),
                (0.25, 0.45, 0),
                (0.25, 0.9, usize::MAX),
            ] {
                let thresholds = Thresholds { confidence, iou, max_detections };
                let expected = nms::select(values.as_slice().unwrap(), classes, &thresholds);
                let actual = stages.run(&graph, &frame, &letterbox, &thresholds).unwrap();
                assert!(
                    actual == expected,
                    "{rows:?} {scene:?} {thresholds:?}: {} of {}",
                    actual.len(),
                    expected.len()
                );
                assert!(scene != NoCandidates || actual.is_empty());
                most_kept = most_kept.max(actual.len());
            }
        }
    }
    most_kept
}
