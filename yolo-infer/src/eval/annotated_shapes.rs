//! Keeping the masks and the poses of COCO annotations until it is known which of them a model needs.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{
    Error, Result,
    matching::Measure,
    set::{GroundTruth, Id, Image},
    true_shape::{Field, Form, TrueMask, TruePose, TrueShape, whole},
};

/// What one annotation has beyond its box.
#[derive(Debug, Clone)]
pub(super) struct Extras {
    /// Its place in the file, from 1.
    pub number: usize,
    pub area: Option<f64>,
    pub mask: Field<TrueMask>,
    pub pose: Field<TruePose>,
}

impl Field<TruePose> {
    /// As in pycocotools, `num_keypoints` decides whether a pose counts, if it is there.
    pub(super) fn with_stated_count(self, count: &Value) -> Self {
        Self(self.0.and_then(|pose| match (pose, whole(count)) {
            (pose, _) if count.is_null() => Ok(pose),
            (_, None) => Err("a `num_keypoints` that is not a whole number"),
            (None, Some(0)) => Ok(None),
            (None, _) => Err("a `num_keypoints`, but no `keypoints`"),
            (Some(pose), Some(count)) => Ok(Some(TruePose { counts: count > 0, ..pose })),
        }))
    }
}

/// A COCO file's true boxes, and for each picture the extras of its boxes.
#[derive(Debug, Clone)]
pub(super) struct Annotated {
    pub path: PathBuf,
    pub truth: GroundTruth,
    pub extras: Vec<Vec<Extras>>,
}

impl Annotated {
    /// The truth, with the shapes that this measure needs if the file has any.
    pub(super) fn for_measure(self, measure: Measure) -> Result<GroundTruth> {
        let Self { path, mut truth, extras } = self;
        let all = || extras.iter().flatten();
        let has_masks = all().any(|it| it.mask.0 != Ok(None));
        let points = all().find_map(|it| Some(it.pose.0.as_ref().ok()?.as_ref()?.points.len()));
        for (image, extras) in truth.images.iter_mut().zip(extras) {
            for Extras { number, area, mask, pose } in extras {
                let form = match measure {
                    Measure::Masks if has_masks => checked_mask(mask, image).map(Form::Mask),
                    Measure::Keypoints => checked_pose(pose, points).map(Form::Pose),
                    _ => break,
                };
                let form = form.map_err(|what| refusal(&path, number, &image.id, &what))?;
                image.shapes.push(TrueShape { form, area });
            }
        }
        Ok(truth)
    }
}

fn checked_mask(field: Field<TrueMask>, image: &Image) -> Result<TrueMask, String> {
    let mask = field.0?.ok_or("no `segmentation`, but others have one")?;
    match (&mask, image.size) {
        (TrueMask::Runs(own @ (across, down), _), Some(size @ (width, height))) if *own != size => {
            Err(format!("a `segmentation` of {across}x{down}, in an image of {width}x{height}"))
        }
        (TrueMask::Polygons(pieces), _)
            if pieces.iter().flatten().flatten().all(|it| *it < 1.0) =>
        {
            // A speck in the corner could be real, but then its box is there too.
            let rect = image.truths[image.shapes.len()].rect;
            let is_in_fractions = (rect[0] + rect[2]).max(rect[1] + rect[3]) > 2.0;
            if is_in_fractions { Err("a `segmentation` in fractions".into()) } else { Ok(mask) }
        }
        _ => Ok(mask),
    }
}

/// `points` is how many keypoints the file's first pose has.
fn checked_pose(field: Field<TruePose>, points: Option<usize>) -> Result<TruePose, String> {
    match (field.0?, points) {
        (Some(pose), Some(points)) if pose.points.len() != points => Err(format!(
            "{}, but others have {points}",
            trt_io::counted(pose.points.len(), "keypoint")
        )),
        (pose, _) => Ok(pose.unwrap_or_default()),
    }
}

fn refusal(path: &Path, number: usize, image: &Id, what: &str) -> Error {
    let image = trt_io::json::to_string(image);
    Error::dataset(
        format_args!(
            "cannot read the annotations {}: annotation {number}, of image {image}, has {what}",
            path.display()
        ),
        "mend that annotation or take it out: in pixels, `segmentation` is `[[x, y, x, y, ...]]` or \
         `{\"size\": [height, width], \"counts\": ...}`, and `keypoints` is `[x, y, visibility, ...]`",
    )
}
