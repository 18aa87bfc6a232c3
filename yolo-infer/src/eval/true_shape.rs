//! What the labels tell of an object beyond its box, and reading that from a COCO annotation.

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::polygon;
use crate::output::rle::Rle;

/// A true mask or pose. Its points are in the units of its picture's boxes.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct TrueShape {
    pub form: Form,
    /// The object's area in square pixels, if the labels state it.
    pub area: Option<f64>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Form {
    Mask(TrueMask),
    Pose(TruePose),
}

/// A mask in a form that takes little memory. Its pixels are worked out only when its picture is scored.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum TrueMask {
    /// It covers what any of them does.
    Polygons(Vec<Vec<[f64; 2]>>),
    /// A width and a height, and compressed counts that fit them.
    Runs((u32, u32), String),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct TruePose {
    /// Each keypoint, or `None` if it is not labelled. An object with no pose has none at all.
    pub points: Vec<Option<[f64; 2]>>,
    /// Whether a model must find it. In COCO, that is whether `num_keypoints` is above 0.
    pub counts: bool,
}

impl TruePose {
    /// A pose that counts if any of its points is labelled.
    pub(super) fn new(points: Vec<Option<[f64; 2]>>) -> Self {
        Self { counts: points.iter().any(Option::is_some), points }
    }
}

impl TrueMask {
    /// Its pixels in a picture of this size. `scale` turns a polygon's points into pixels.
    pub(super) fn pixels(&self, size: (u32, u32), scale: [f64; 2]) -> Rle {
        let fill = |points: &Vec<[f64; 2]>| {
            polygon::fill(points.iter().map(|[x, y]| [x * scale[0], y * scale[1]]), size)
        };
        match self {
            Self::Polygons(polygons) => Rle::union(size, polygons.iter().map(fill)),
            Self::Runs(own, text) => Rle::of_text(*own, text).expect("it was read once before"),
        }
    }
}

/// A field of an annotation: nothing, what it holds, or what is wrong with it. A fault is kept for
/// later, because it matters only to a model whose score needs that field.
#[derive(Debug, Clone)]
pub(super) struct Field<T>(pub Result<Option<T>, &'static str>);

impl<T> Default for Field<T> {
    fn default() -> Self {
        Self(Ok(None))
    }
}

impl<'de> Deserialize<'de> for Field<TrueMask> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(segmentation(&Value::deserialize(deserializer)?)))
    }
}

impl<'de> Deserialize<'de> for Field<TruePose> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(keypoints(&Value::deserialize(deserializer)?)))
    }
}

/// A list of numbers, in groups of `N`.
fn groups<const N: usize>(list: &Value) -> Option<Vec<[f64; N]>> {
    let number = |it: &Value| it.as_f64().filter(|it| it.abs() <= polygon::FARTHEST);
    let numbers = list.as_array()?.iter().map(number).collect::<Option<Vec<_>>>()?;
    let (groups, rest) = numbers.as_chunks();
    rest.is_empty().then(|| groups.into())
}

/// A count, which tools also write as `7.0`.
pub(super) fn whole(value: &Value) -> Option<u64> {
    value.as_f64().filter(|it| *it >= 0.0 && it.fract() == 0.0).map(|it| it as u64)
}

fn segmentation(value: &Value) -> Result<Option<TrueMask>, &'static str> {
    let pieces = match value {
        Value::Null => return Ok(None),
        Value::Object(_) => return runs(value).map(Some),
        Value::Array(pieces) => pieces.iter().map(groups).collect::<Option<Vec<_>>>(),
        _ => None,
    };
    let pieces =
        pieces.ok_or("a `segmentation` that is not a list of polygons, each of x, y pairs")?;
    match pieces.iter().map(Vec::len).max() {
        None | Some(0) => Ok(None),
        Some(1 | 2) => Err("a `segmentation` of under three points"),
        _ => Ok(Some(TrueMask::Polygons(pieces))),
    }
}

fn runs(value: &Value) -> Result<TrueMask, &'static str> {
    let side = |side| whole(side).and_then(|it| u32::try_from(it).ok());
    let size = match value["size"].as_array().map(Vec::as_slice) {
        Some([height, width]) => side(width).zip(side(height)),
        _ => None,
    };
    let size = size.ok_or("a `segmentation` whose `size` is not a height and a width")?;
    let mask = match &value["counts"] {
        Value::String(text) => Rle::of_text(size, text),
        Value::Array(counts) => {
            let counts = counts.iter().map(whole).collect::<Option<Vec<_>>>();
            counts.and_then(|counts| Rle::of_counts(size, &counts))
        }
        _ => None,
    };
    // No picture has more pixels, and the differences of larger counts could not be written.
    let mask = mask.filter(|_| size.0.checked_mul(size.1).is_some());
    let mask = mask.ok_or("a `segmentation` whose `counts` do not add up to its `size`")?;
    Ok(TrueMask::Runs(size, mask.text()))
}

fn keypoints(value: &Value) -> Result<Option<TruePose>, &'static str> {
    if value.is_null() {
        return Ok(None);
    }
    let is_flag = |[_, _, visibility]: &[f64; 3]| (0.0..=2.0).contains(visibility);
    let points = groups(value).filter(|points| points.iter().all(is_flag));
    let points =
        points.ok_or("`keypoints` that are not each an x, a y and a visibility of 0 to 2")?;
    let labelled = points.iter().map(|&[x, y, visibility]| (visibility > 0.0).then_some([x, y]));
    Ok((!points.is_empty()).then(|| TruePose::new(labelled.collect())))
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};
    use serde_json::json;

    use super::*;

    /// JSON that often comes close to a mask or a pose.
    fn any(rng: &mut SmallRng, depth: u32) -> Value {
        let small = |rng: &mut SmallRng| json!(rng.random_range(0..3));
        match rng.random_range(0..if depth == 0 { 3 } else { 8 }) {
            0 => json!([-1.0, 0.5, 1e7, -1e7, 1e300, 4e9][rng.random_range(0..6)]),
            1 => {
                [json!(null), json!(true), json!("1"), json!("013")][rng.random_range(0..4)].clone()
            }
            2 => small(rng),
            3 | 4 => Value::from_iter((0..rng.random_range(0..10)).map(|_| small(rng))),
            5 => json!({"size": [small(rng), small(rng)], "counts": any(rng, 1)}),
            6 => json!({"size": any(rng, 1), "counts": any(rng, 1)}),
            _ => Value::from_iter((0..rng.random_range(0..7)).map(|_| any(rng, depth - 1))),
        }
    }

    #[test]
    fn any_json_is_refused_or_can_be_scored() {
        let rng = &mut SmallRng::seed_from_u64(1);
        let mut read = [0; 3];
        for _ in 0..100_000 {
            let value = any(rng, 2);
            if let Ok(Some(mask)) = segmentation(&value) {
                let pixels = mask.pixels((2, 2), [1.0; 2]);
                assert!(pixels.area() <= u64::from(pixels.size().0 * pixels.size().1), "{value}");
                read[usize::from(matches!(mask, TrueMask::Runs(..)))] += 1;
            }
            if let Ok(Some(pose)) = keypoints(&value) {
                assert_eq!(3 * pose.points.len(), value.as_array().unwrap().len());
                read[2] += 1;
            }
        }
        assert!(read.iter().all(|count| *count > 20), "{read:?}");
    }

    #[test]
    fn the_three_forms_of_a_mask_agree() {
        let forms = [
            json!([[1, 0, 3, 0, 3, 1, 1, 1], [2.0, 0, 3, 0, 3, 2, 2, 2], [0, 0]]),
            json!({"size": [2, 3], "counts": [2, 1, 1, 1, 0, 1.0]}),
            json!({"size": [2, 3], "counts": "2111"}),
        ];
        for form in forms {
            let mask = segmentation(&form).unwrap().unwrap();
            assert_eq!(mask.pixels((3, 2), [1.0; 2]).text(), "2111", "{form}");
        }
        assert!(
            [json!(null), json!([]), json!([[]])].iter().all(|it| segmentation(it) == Ok(None))
        );
    }
}
