//! Reading true boxes from YOLO label files, which have a line of `class cx cy w h` for each object.
//!
//! A polygon may take the place of the box, or keypoints may follow it.

use std::{
    collections::{BTreeSet, HashSet},
    io,
    path::{Path, PathBuf},
};

use super::{
    Error, Result, TrueBox,
    forms::Forms,
    matching::Measure,
    placement::label_file,
    set::{Category, GroundTruth, Id, Image},
    true_shape::{Form, TrueMask, TruePose, TrueShape},
};

/// COCO's category ids run from 1 to 90, and its 80 classes skip these.
const UNUSED_IDS: [i64; 10] = [12, 26, 29, 30, 45, 66, 68, 69, 71, 83];

/// The most boxes in one file. The most crowded picture of the DOTA dataset has about 10,000.
const MOST_BOXES: usize = 100_000;
const MOST_MEGABYTES: u64 = 64;

/// What the dataset's file tells about its labels.
pub(super) struct Scheme<'a> {
    pub classes: &'a [String],
    /// How many numbers follow the box, in a dataset of poses, and how many of those each keypoint has.
    pub keypoints: Option<[usize; 2]>,
    /// Whether categories are numbered as COCO's own annotations are.
    pub is_coco: bool,
    /// Which shapes are kept beside the boxes.
    pub measure: Measure,
}

/// What one label file holds, in fractions of its picture.
#[derive(Debug, Default)]
struct Labels {
    truths: Vec<TrueBox>,
    shapes: Vec<TrueShape>,
    /// The number of the first line that lacks the mask that is wanted.
    bare: Option<usize>,
}

/// Reads the label file of each picture, of which there is at least one.
pub(super) fn read(files: Vec<PathBuf>, scheme: &Scheme) -> Result<GroundTruth> {
    let refuse = |labels: &Path, why: &str| {
        let help = match scheme.measure {
            Measure::Boxes => {
                "each line is `class cx cy w h`, with the class from 0 and the rest from 0 to 1"
            }
            Measure::Masks => {
                "each line is `class x y x y x y ...`, with the class from 0 and the rest from 0 to 1"
            }
            Measure::Keypoints => {
                "each line is `class cx cy w h` and then each keypoint's `x y` or `x y visibility`, with \
                 places from 0 to 1; give --data with their `kpt_shape`, such as [17, 3] \
                 (`ValidationSet::with_dataset`)"
            }
        };
        Error::dataset(format_args!("cannot read the labels {}: {why}", labels.display()), help)
    };
    let mut images = Vec::new();
    let mut missing = 0;
    let mut first_bare = None;
    let mut forms = Forms::default();
    let mut ids = BTreeSet::new();
    for path in files {
        let labels = label_file(&path);
        let Labels { truths, shapes, bare } = match trt_io::read_text(&labels, MOST_MEGABYTES) {
            Ok(text) => parse(&text, scheme, &mut forms).map_err(|why| refuse(&labels, &why))?,
            // A picture with no label file shows only background.
            Err(error) if error.kind() == io::ErrorKind::NotFound && !labels.is_symlink() => {
                missing += 1;
                Labels::default()
            }
            Err(error) => return Err(refuse(&labels, &error.to_string())),
        };
        first_bare = first_bare.or(bare.map(|line| (labels, line)));
        let id = Id::Text(trt_io::name_as_text(path.file_stem().unwrap_or_default()).into()).key();
        // Pictures in several folders may share a name, and then the path is the id.
        let id = if ids.insert(id.clone()) {
            id
        } else {
            Id::Text(trt_io::name_as_text(path.as_os_str()).into())
        };
        images.push(Image { id, path, truths, shapes, size: None, is_relative: true });
    }
    let example = label_file(&images[0].path);
    if missing == images.len() {
        return Err(Error::dataset(
            format_args!("no image has a label file, such as {}", example.display()),
            "put them in `labels` beside `images`, or give --annotations \
             (`ValidationSet::with_annotations`)",
        ));
    }
    if let Some(why) = forms.doubt() {
        return Err(refuse(&example.with_file_name(""), why));
    }
    if let Some((labels, line)) = first_bare.filter(|_| forms.polygons > 0) {
        return Err(refuse(&labels, &format!("line {line} is a box, but others are polygons")));
    }
    if missing > 0 {
        tracing::info!(
            "{missing} of {} images have no label file, and count as background",
            images.len()
        );
    }
    let ids =
        (i64::from(scheme.is_coco)..).filter(|id| !scheme.is_coco || !UNUSED_IDS.contains(id));
    let category = |(id, name): (i64, &String)| Category { id: Id::Number(id), name: name.clone() };
    Ok(GroundTruth { images, categories: ids.zip(scheme.classes).map(category).collect() })
}

/// Reads one label file. A line that is repeated counts once.
fn parse(text: &str, scheme: &Scheme, forms: &mut Forms) -> Result<Labels, String> {
    let classes = scheme.classes.len();
    let mut labels = Labels::default();
    let mut seen = HashSet::new();
    for (index, line) in text.lines().enumerate() {
        let refuse = |why: &str| format!("line {} {why}", index + 1);
        let numbers = line.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>();
        let numbers = numbers.map_err(|_| refuse("is not all numbers"))?;
        let Some((&class, rest)) = numbers.split_first() else { continue };
        if class.fract() != 0.0 || !(0.0..classes as f64).contains(&class) {
            return Err(refuse(&format!(
                "has class {class}, but the {classes} classes are numbered from 0"
            )));
        }
        if labels.truths.len() == MOST_BOXES {
            return Err(format!("it is over the limit of {MOST_BOXES} boxes"));
        }
        let keypoints = scheme.keypoints.filter(|[all, _]| rest.len().checked_sub(4) == Some(*all));
        let (rest, points) = rest.split_at(if keypoints.is_some() { 4 } else { rest.len() });
        if !rest.iter().all(is_fraction) {
            return Err(refuse("has a number outside 0 to 1"));
        }
        let rect = match *rest {
            [x, y, width, height] => {
                forms.add_box([x, y, width, height]);
                [x - width / 2.0, y - height / 2.0, width, height]
            }
            // A polygon stands for the box around it.
            _ if rest.len() >= 6 && rest.len() % 2 == 0 => {
                forms.add_polygon(rest);
                let along = |axis: usize| rest.iter().copied().skip(axis).step_by(2);
                let [left, top] = [0, 1].map(|axis| along(axis).fold(f64::MAX, f64::min));
                let [right, bottom] = [0, 1].map(|axis| along(axis).fold(f64::MIN, f64::max));
                [left, top, right - left, bottom - top]
            }
            _ => return Err(refuse(&format!("has {} numbers", numbers.len()))),
        };
        let form = match (scheme.measure, keypoints) {
            (Measure::Masks, _) if rest.len() > 4 => {
                Some(Form::Mask(TrueMask::Polygons(vec![rest.as_chunks().0.into()])))
            }
            (Measure::Keypoints, Some([_, each])) => {
                Some(Form::Pose(pose(points, each).map_err(refuse)?))
            }
            (Measure::Keypoints, None) if scheme.keypoints.is_some() && rest.len() > 4 => {
                return Err(refuse(&format!(
                    "has {} numbers, which do not fit `kpt_shape`",
                    numbers.len()
                )));
            }
            (Measure::Keypoints, None) => Some(Form::Pose(TruePose::default())),
            _ => None,
        };
        if scheme.measure == Measure::Masks && form.is_none() {
            labels.bare.get_or_insert(index + 1);
        }
        // Two objects may have one box, and differ only in their shapes.
        let key = if form.is_some() { &numbers[1..] } else { &rect };
        let category = class as usize;
        if seen.insert((category, Vec::from_iter(key.iter().map(|it| it.to_bits())))) {
            labels.truths.push(TrueBox {
                category,
                rect,
                area: rect[2] * rect[3],
                is_crowd: false,
            });
            labels.shapes.extend(form.map(|form| TrueShape { form, area: None }));
        }
    }
    Ok(labels)
}

/// Tools round a place at the edge to a little beyond it.
fn is_fraction(number: &f64) -> bool {
    (-0.01..=1.01).contains(number)
}

/// The keypoints after a box, each of which has this many numbers.
fn pose(numbers: &[f64], each: usize) -> Result<TruePose, &'static str> {
    let point = |point: &[f64]| match *point {
        [_, _, visibility] if !(0.0..=2.0).contains(&visibility) => {
            Err("has a visibility outside 0 to 2")
        }
        [_, _, 0.0] | [0.0, 0.0] => Ok(None),
        [x, y] if x < 0.0 || y < 0.0 => Ok(None),
        [x, y] | [x, y, _] if is_fraction(&x) && is_fraction(&y) => Ok(Some([x, y])),
        [_, _] | [_, _, _] => Err("has a keypoint outside 0 to 1"),
        _ => Err("has keypoints to which `kpt_shape` gives neither 2 nor 3 numbers"),
    };
    numbers.chunks(each.max(1)).map(point).collect::<Result<_, _>>().map(TruePose::new)
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    /// The boxes of two classes, unless the set is in doubt.
    fn parse(text: &str, keypoints: Option<usize>) -> Result<Vec<TrueBox>, String> {
        read(text, keypoints.map(|all| [all, 3]), Measure::Boxes).map(|labels| labels.truths)
    }

    fn read(text: &str, keypoints: Option<[usize; 2]>, measure: Measure) -> Result<Labels, String> {
        let (classes, mut forms) = (&[String::new(), String::new()], Forms::default());
        let scheme = Scheme { classes, keypoints, is_coco: false, measure };
        let labels = super::parse(text, &scheme, &mut forms)?;
        forms.doubt().map_or(Ok(labels), |why| Err(why.into()))
    }

    #[test]
    fn shapes_are_kept_for_the_model_that_needs_them() {
        let halves = "0 .1 .1 .9 .1 .9 .9\n0 .1 .1 .1 .9 .9 .9 .5 .5\n0 .1 .1 .9 .1 .9 .9";
        assert_eq!(read(halves, None, Measure::Masks).unwrap().shapes.len(), 2);
        assert_eq!(read(halves, None, Measure::Boxes).unwrap().shapes, []);
        let expected = Form::Pose(TruePose::new(vec![Some([0.4, 0.6]), None, None]));
        for (points, each) in [(".4 .6 1 .5 .5 0 7 7 0", 3), (".4 .6 0 0 -1 -1", 2)] {
            let line = format!("0 .5 .5 .4 .4 {points}");
            let labels = read(&line, Some([3 * each, each]), Measure::Keypoints).unwrap();
            assert_eq!(labels.shapes[0].form, expected);
        }
    }

    #[test]
    fn any_line_is_refused_by_its_number_or_has_a_sound_shape() {
        let rng = &mut SmallRng::seed_from_u64(1);
        let words = ["0", "1", ".25", ".5", ".75", "2", "-1", "nan", "inf", "x"];
        let mut shapes = 0;
        for _ in 0..50_000 {
            let choices = if rng.random() { 5 } else { words.len() };
            let line = (0..rng.random_range(3..13)).map(|_| words[rng.random_range(0..choices)]);
            let text = format!("\n0 {}", Vec::from_iter(line).join(" "));
            let keypoints = rng.random_bool(0.7).then(|| [6, rng.random_range(0..5)]);
            let measure = if rng.random() { Measure::Masks } else { Measure::Keypoints };
            let scheme = Scheme { classes: &[String::new()], keypoints, is_coco: false, measure };
            let labels = match super::parse(&text, &scheme, &mut Forms::default()) {
                Ok(labels) => labels,
                Err(why) => {
                    assert!(why.starts_with("line 2 "), "{why}");
                    continue;
                }
            };
            assert_eq!(labels.shapes.len() + usize::from(labels.bare == Some(2)), 1, "{text}");
            for TrueShape { form, .. } in labels.shapes {
                shapes += 1;
                match form {
                    Form::Mask(mask) => assert!(mask.pixels((9, 7), [9.0, 7.0]).area() <= 63),
                    Form::Pose(it) => {
                        assert!(it.points.iter().flatten().flatten().all(is_fraction))
                    }
                }
            }
        }
        assert!(shapes > 5000);
    }

    #[test]
    fn other_columns_do_not_pass_for_polygons() {
        let pose = "0 0.7 0.6 0.2 0.3 0.7 0.5 0 0 0.65 0.7";
        for (text, why) in [
            ("0 0.7 0.5 0.3 0.9 0.87 1", "a confidence and an id"),
            (pose, "keypoints"),
            ("0 0.1 0.2 0.6 0.7\n1 0.7 0.7 0.9 0.9", "pairs of corners"),
            ("0 0 0 0.6 0.7\n1 0.1 0.7 0.5 0.2\n1 0.6 0 0.3 0.4", "start with a corner"),
        ] {
            assert!(parse(text, None).unwrap_err().contains(why), "{text}");
        }
        assert_eq!(parse(pose, Some(6)).unwrap()[0].rect[2..], [0.2, 0.3]);
        assert_eq!(parse("0 0.5 0.5 0.2 0.3 0.5 0.5 2", Some(3)).unwrap().len(), 1);
        for text in
            ["0 0.5 0.5 1 1", "0 .7 .6 .72 .6 .72 .65 .7 .65", "0 0 0 .1 0 .1 1\n0 0 0 1 0 1 1 0 1"]
        {
            assert!(parse(text, None).is_ok(), "{text}");
        }
        let many = String::from_iter((0..=MOST_BOXES).map(|n| format!("0 .5 .5 .1 0.{n:06}\n")));
        assert!(parse(&many, None).unwrap_err().contains("over the limit"));
    }

    #[test]
    fn boxes_and_polygons_are_read_once_each() {
        let text = "1 0.5 0.5 0.5 1\n\n1.0\t.5 .5 .5 1 \n0 0.25 0 0.75 0.5 0.5 1 0.5 0.5";
        let read: Vec<_> =
            parse(text, None).unwrap().iter().map(|t| (t.category, t.rect)).collect();
        assert_eq!(read, [(1, [0.25, 0.0, 0.5, 1.0]), (0, [0.25, 0.0, 0.5, 1.0])]);
        for bad in
            ["2 0 0 1 1", "0 10 10 20 20", "0 0 0 1", "0 0 0 1 1 1", "cat 0 0 1 1", "0 nan 0 1 1"]
        {
            assert!(parse(bad, None).unwrap_err().starts_with("line 1 "), "{bad}");
        }
    }
}
