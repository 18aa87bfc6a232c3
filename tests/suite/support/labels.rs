//! Comparing folders of label files.

use std::{collections::BTreeSet, fs, path::Path};

use super::{Sandbox, Skip, need, repository};

/// Class, centre, size and perhaps confidence.
type Label = Vec<f64>;

pub fn read(path: &Path) -> Vec<Label> {
    let text = fs::read_to_string(path).unwrap_or_default();
    text.lines()
        .map(|line| line.split(' ').map(|number| number.parse().unwrap()).collect())
        .collect()
}

fn iou(a: &Label, b: &Label) -> f64 {
    let common = |i: usize| {
        let (a_half, b_half) = (a[i + 2] / 2.0, b[i + 2] / 2.0);
        ((a[i] + a_half).min(b[i] + b_half) - (a[i] - a_half).max(b[i] - b_half)).max(0.0)
    };
    let shared = common(1) * common(2);
    shared / (a[3] * a[4] + b[3] * b[4] - shared)
}

/// How many pairs `agree`, and the labels of either folder that are left over.
fn pair_up(
    expected: &Path,
    actual: &Path,
    agree: impl Fn(&Label, &Label) -> bool,
) -> (usize, Vec<Label>) {
    let files = [expected, actual].into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    let names: BTreeSet<_> = files.map(|entry| entry.unwrap().file_name()).collect();
    let (mut pairs, mut unmatched) = (0, Vec::new());
    for name in names {
        let mut spare = read(&actual.join(&name));
        for wanted in read(&expected.join(&name)) {
            match spare.iter().position(|label| label[0] == wanted[0] && agree(label, &wanted)) {
                Some(index) => pairs += spare.drain(index..=index).count(),
                None => unmatched.push(wanted),
            }
        }
        unmatched.extend(spare);
    }
    (pairs, unmatched)
}

/// Runs `detect` with `options` on the rendered scenes, and asserts that it finds every shape and
/// nothing else. Returns what it printed.
pub fn assert_finds_the_shapes(sandbox: &Sandbox, options: &str) -> String {
    let mut command = sandbox
        .command(&format!("yolo-infer detect {options} --save-txt --name shapes --exist-ok"));
    let run = super::Run::of(command.arg("--source").arg(repository("tests/data/scenes/images")))
        .exits(0);
    let (truth, found) =
        (repository("tests/data/scenes/labels"), sandbox.path("runs/detect/shapes/labels"));
    assert_eq!(pair_up(&truth, &found, |a, b| iou(a, b) > 0.8), (37, Vec::new()));
    run.stderr
}

/// The share of boxes that agree: the same class, IoU 0.9, and confidence within 0.03. A box within
/// 0.03 of the threshold need not have a partner.
pub fn agreement(expected: &Path, actual: &Path) -> f64 {
    let (pairs, unmatched) =
        pair_up(expected, actual, |a, b| iou(a, b) >= 0.9 && (a[5] - b[5]).abs() <= 0.03);
    let missed = unmatched.iter().filter(|label| label[5] > 0.28).count();
    2.0 * pairs as f64 / (2 * pairs + missed) as f64
}

/// Runs `detect` with `options` on the real photos, and returns its agreement with `detect.py`.
pub fn agreement_on_photos(sandbox: &Sandbox, options: &str) -> Result<f64, Skip> {
    for folder in ["coco/images", "images"] {
        let line = format!(
            "yolo-infer detect {options} --save-txt --save-conf --nosave --name photos --exist-ok"
        );
        super::Run::of(sandbox.command(&line).arg("--source").arg(need::data(folder)?)).exits(0);
    }
    let (reference, found) =
        (need::data("reference/yolov5n/labels")?, sandbox.path("runs/detect/photos/labels"));
    let share = agreement(&reference, &found);
    println!("agreement with detect.py, {options}: {share:.4}");
    Ok(share)
}
