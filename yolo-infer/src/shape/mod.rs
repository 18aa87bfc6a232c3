//! What a model tells of an object beyond its box.

mod mask;
mod outline;

pub use mask::Mask;
pub(crate) use mask::{Placement, TILE, Tile, Window};

/// The pairs of COCO's 17 keypoints that are joined: the head, the arms, the trunk and the legs.
#[cfg(feature = "pipeline")]
pub(crate) const LIMBS: [&[[usize; 2]]; 4] = [
    &[[0, 1], [0, 2], [1, 2], [1, 3], [2, 4], [3, 5], [4, 6]],
    &[[5, 7], [7, 9], [6, 8], [8, 10]],
    &[[5, 6], [5, 11], [6, 12], [11, 12]],
    &[[11, 13], [13, 15], [12, 14], [14, 16]],
];

/// The form of a [`Detection`](crate::Detection), which follows from the model's [`Task`](crate::Task).
///
/// ```no_run
/// use yolo_infer::{Detector, Frame, Shape};
///
/// # fn show(frame: Frame) -> yolo_infer::Result<()> {
/// for found in Detector::open("yolo11n-pose.onnx")?.detect(frame)? {
///     match &found.shape {
///         Shape::Mask(mask) => println!("an outline of {} points", mask.outline().len()),
///         Shape::Pose(keypoints) => println!("a nose at {}, {}", keypoints[0].x, keypoints[0].y),
///         Shape::Rotated(rotated) => println!("a box turned by {}", rotated.angle),
///         _ => println!("class {}", found.class),
///     }
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub enum Shape {
    /// The box is all there is.
    #[default]
    Box,
    /// The pixels that the object covers.
    Mask(Mask),
    /// The object's keypoints, in the model's order.
    Pose(Vec<Keypoint>),
    /// A box at an angle. The detection's own edges enclose as much of it as is in the frame.
    Rotated(RotatedBox),
    /// A class of the whole frame, whose edges the detection has.
    Picture,
}

/// One point of a pose, in the frame's pixels and clipped to the frame.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Keypoint {
    /// The distance from the left edge.
    pub x: f32,
    /// The distance from the top edge.
    pub y: f32,
    /// How sure the model is that the point can be seen, from 0 to 1. Some models do not say.
    pub visibility: Option<f32>,
}

/// A box at an angle, in the frame's pixels. It may reach outside the frame.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RotatedBox {
    /// The centre's distance from the left and the top edge.
    pub centre: [f32; 2],
    /// Its width and its height, before it is turned.
    pub size: [f32; 2],
    /// How far it is turned, in radians and clockwise on the screen.
    pub angle: f32,
}

impl RotatedBox {
    /// Its corners in turn, in Ultralytics' order.
    ///
    /// ```
    /// let level = yolo_infer::RotatedBox { centre: [5.0, 5.0], size: [4.0, 2.0], angle: 0.0 };
    /// assert_eq!(level.corners(), [[7.0, 6.0], [7.0, 4.0], [3.0, 4.0], [3.0, 6.0]]);
    /// ```
    pub fn corners(&self) -> [[f32; 2]; 4] {
        let (sine, cosine) = self.angle.sin_cos();
        let ([x, y], [width, height]) = (self.centre, self.size.map(|side| side / 2.0));
        [(width, height), (width, -height), (-width, -height), (-width, height)]
            .map(|(u, v)| [x + u * cosine - v * sine, y + u * sine + v * cosine])
    }
}
