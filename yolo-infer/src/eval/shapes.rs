//! Scoring masks and poses. Each picture is matched as it comes, so that no mask is kept.

use super::{
    Error, Result,
    coco::Scene,
    keypoints,
    matching::{Matches, Measure, Target},
    set::Image,
    true_shape::Form,
};
use crate::{
    Detection, Shape, Task,
    output::{rle::Rle, rounded},
};

/// A detection's mask or pose, as a file of predictions has it.
#[derive(Debug)]
pub(crate) enum FoundShape {
    Mask(Rle),
    /// Each point's x, y and visibility.
    Pose(Vec<[f64; 3]>),
}

impl FoundShape {
    /// The shape of each detection that has one. For masks this is most of the work of scoring.
    pub(crate) fn of_each(detections: &[Detection]) -> Vec<Option<Self>> {
        let shape = |found: &Detection| match &found.shape {
            Shape::Mask(mask) => Some(Self::Mask(Rle::of(mask))),
            Shape::Pose(points) => {
                let numbers = points.iter().map(|it| [it.x, it.y, it.visibility.unwrap_or(1.0)]);
                Some(Self::Pose(numbers.map(|it| it.map(|number| rounded(number, 3))).collect()))
            }
            _ => None,
        };
        detections.iter().map(shape).collect()
    }
}

/// What a model of this task is scored by, beside its boxes. A task that has no score here is an error.
pub(super) fn measure_of(task: Task) -> Result<Measure> {
    let problem = match task {
        Task::Detect => return Ok(Measure::Boxes),
        Task::Segment => return Ok(Measure::Masks),
        Task::Pose => return Ok(Measure::Keypoints),
        Task::Obb => "rotated boxes cannot be scored: COCO's mAP is for upright ones",
        Task::Classify => "a classifier cannot be scored: it gives no boxes",
    };
    let help = "score a model of boxes, masks or poses; or save this one's results with \
                `detect --save-txt` (`output::LabelFormat`), for another tool to score";
    Err(Error::settings(problem, help))
}

/// Refuses a detection whose edges are not a box that was found.
pub(super) fn check_upright(found: &Detection) -> Result<()> {
    match found.shape {
        Shape::Rotated(_) => measure_of(Task::Obb).map(drop),
        Shape::Picture => measure_of(Task::Classify).map(drop),
        _ => Ok(()),
    }
}

/// Refuses shapes that cannot be compared with those of a picture of this size. `points` is how many
/// keypoints the true poses have.
pub(super) fn check(
    measure: Measure,
    points: Option<usize>,
    (image, size): (&Image, (u32, u32)),
    found: &[Option<FoundShape>],
) -> Result<()> {
    let (path, (width, height)) = (image.path.display(), size);
    if let Some((across, down)) = image.mask_sizes().find(|own| *own != size) {
        return Err(Error::mismatch(
            format_args!("{path} is {width}x{height}, but has a true mask of {across}x{down}"),
            "use the pictures that were annotated, at that size and turned that way",
        ));
    }
    found.iter().try_for_each(|shape| match (measure, shape) {
        (Measure::Masks, Some(FoundShape::Mask(mask))) if mask.size() == size => Ok(()),
        (Measure::Keypoints, Some(FoundShape::Pose(own))) => match points {
            Some(points) if points != own.len() => Err(Error::mismatch(
                format_args!("the model gives {} keypoints, and the labels {points}", own.len()),
                "use labels with the keypoints that the model was trained on",
            )),
            _ => Ok(()),
        },
        (Measure::Boxes, _) => Ok(()),
        _ => Err(Error::mismatch(
            format_args!("a detection in {path} has no pose, or no mask of {width}x{height}"),
            "give `Evaluation::for_task` the task of the model that made the detections",
        )),
    })
}

/// Matches the checked shapes of one picture, whose boxes are `scene`.
pub(super) fn add(
    matches: &mut Matches,
    (image, size): (&Image, (u32, u32)),
    scene: &Scene,
    found: &[&FoundShape],
) {
    let scale = image.scale(size);
    let mut targets = Vec::from_iter(scene.truths.iter().map(Target::from));
    let (mut masks, mut poses) = (Vec::new(), Vec::new());
    for (target, shape) in targets.iter_mut().zip(&image.shapes) {
        match &shape.form {
            Form::Mask(mask) => {
                let pixels = mask.pixels(size, scale);
                let area = pixels.area();
                target.area = shape.area.unwrap_or(area as f64);
                masks.push((pixels, area));
            }
            Form::Pose(pose) => {
                target.area = shape.area.unwrap_or(target.area * keypoints::SHARE_OF_BOX);
                target.is_ignored |= !pose.counts;
                let in_pixels = |[x, y]: [f64; 2]| [x * scale[0], y * scale[1]];
                poses.push(Vec::from_iter(pose.points.iter().map(|it| it.map(in_pixels))));
            }
        }
    }
    matches.add(&targets, &scene.predictions, |index, truth| match found[index] {
        FoundShape::Mask(mask) => {
            let (pixels, area) = &masks[truth];
            let (shared, own) = (mask.shared(pixels), mask.area());
            // For a crowd, it is the share of the prediction that lies in the crowd.
            let whole = if targets[truth].is_crowd { own } else { own + area - shared };
            shared as f64 / whole.max(1) as f64
        }
        FoundShape::Pose(points) => {
            let (rect, area) = (scene.truths[truth].rect, targets[truth].area);
            keypoints::similarity(points, &poses[truth], rect, area)
        }
    });
}
