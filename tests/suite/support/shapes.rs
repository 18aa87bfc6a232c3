//! Comparing folders of label files that hold masks, poses, rotated boxes or classes.

use std::{collections::BTreeSet, fs, path::Path};

use yolo_infer::Task;

/// A line of a label file.
struct Item {
    class: String,
    numbers: Vec<f64>,
    confidence: f64,
}

fn read(task: Task, path: &Path) -> Vec<Item> {
    let item = |line: &str| {
        let (first, rest) = line.split_once(' ').unwrap();
        if task == Task::Classify {
            return Item {
                class: rest.into(),
                numbers: vec![],
                confidence: first.parse().unwrap(),
            };
        }
        let mut numbers = Vec::from_iter(rest.split(' ').map(|number| number.parse().unwrap()));
        Item { class: first.into(), confidence: numbers.pop().unwrap(), numbers }
    };
    fs::read_to_string(path).unwrap_or_default().lines().map(item).collect()
}

/// The IoU of two polygons, from where they cross each of 512 level lines.
fn overlap(polygons: [&[f64]; 2]) -> f64 {
    let heights = || polygons.iter().flat_map(|it| it.iter().skip(1).step_by(2).copied());
    let (top, bottom) = (heights().fold(f64::MAX, f64::min), heights().fold(f64::MIN, f64::max));
    let (mut both, mut either) = (0.0, 0.0);
    for y in (0..512).map(|row| top + (bottom - top) * (f64::from(row) + 0.5) / 512.0) {
        let mut crossings = Vec::new();
        for (which, polygon) in polygons.iter().enumerate() {
            let points = polygon.as_chunks::<2>().0;
            for (a, b) in points.iter().zip(points.iter().cycle().skip(1)) {
                if (a[1] <= y) != (b[1] <= y) {
                    crossings.push((a[0] + (y - a[1]) / (b[1] - a[1]) * (b[0] - a[0]), which));
                }
            }
        }
        crossings.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut inside = [false; 2];
        for pair in crossings.windows(2) {
            inside[pair[0].1] ^= true;
            both += (pair[1].0 - pair[0].0) * f64::from(inside[0] && inside[1]);
            either += (pair[1].0 - pair[0].0) * f64::from(inside[0] || inside[1]);
        }
    }
    both / either
}

fn agree(task: Task, wanted: &Item, found: &Item) -> bool {
    let (a, b) = (&wanted.numbers[..], &found.numbers[..]);
    let corners = |it: &[f64]| {
        [-1.0, -1.0, 1.0, -1.0, 1.0, 1.0, -1.0, 1.0]
            .iter()
            .zip([0, 1].repeat(4))
            .map(|(side, axis)| it[axis] + side * it[axis + 2] / 2.0)
            .collect::<Vec<_>>()
    };
    let is_near = |(a, b): (&[f64], &[f64])| {
        (a[2] - b[2]).abs() <= 0.03
            && (a[2] < 0.5 || (0..2).all(|at| (a[at] - b[at]).abs() <= 1.0 / 640.0))
    };
    wanted.class == found.class
        && (wanted.confidence - found.confidence).abs()
            <= if task == Task::Classify { 0.011 } else { 0.03 }
        && match task {
            Task::Classify => true,
            Task::Segment | Task::Obb => overlap([a, b]) >= 0.95,
            _ => {
                a.len() == b.len()
                    && overlap([&corners(a), &corners(b)]) >= 0.9
                    && a[4..].chunks(3).zip(b[4..].chunks(3)).all(is_near)
            }
        }
}

/// The share of the lines in two folders that have a partner in the other. One that is as faint as
/// the threshold, or as the other's fifth class, need not have one.
pub fn agreement(task: Task, expected: &Path, actual: &Path) -> f64 {
    let files = [expected, actual].into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    let (mut agreed, mut left) = (0, 0);
    for name in BTreeSet::from_iter(files.map(|entry| entry.unwrap().file_name())) {
        let [wanted, mut spare] = [expected, actual].map(|folder| read(task, &folder.join(&name)));
        let [wanted_floor, spare_floor] = [&spare, &wanted].map(|others| match task {
            Task::Classify => others.get(4).map_or(-1.0, |fifth| fifth.confidence + 0.011),
            _ => 0.28,
        });
        for item in wanted {
            match spare.iter().position(|found| agree(task, &item, found)) {
                Some(index) => agreed += 2 * spare.drain(index..=index).count(),
                None => left += usize::from(item.confidence > wanted_floor),
            }
        }
        left += spare.iter().filter(|item| item.confidence > spare_floor).count();
    }
    agreed as f64 / (agreed + left) as f64
}
