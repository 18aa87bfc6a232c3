//! The objects in one image, each of whose properties becomes an array when it is asked for.

use std::sync::Arc;

use pyo3::{exceptions::PyMemoryError, prelude::*, types::PyCapsule};
use yolo_infer::{
    Detection, Frame, Shape,
    media::{
        Client, files,
        memory::FrameMemory,
        pixels::{self, Picture, Pixels},
    },
    pipeline::{self, Pipeline},
    render::Painter,
};

use crate::{
    array::{Array, Named},
    calls::{self, OfThisProcess},
    detector::{File, size_of_image},
    dlpack::Tensor,
    errors::{Failure, Result},
};

/// What the results of one detector have in common.
pub struct Labels {
    pub painter: Painter,
    /// How many keypoints a pose has, and how many numbers each of those has.
    pub keypoints: Option<[usize; 2]>,
}

#[pyclass(frozen, module = "trt_rs._native")]
pub struct Found {
    /// The width and the height.
    #[pyo3(get)]
    size: (u32, u32),
    /// A frame's number and its time.
    #[pyo3(get)]
    moment: Option<(u64, f64)>,
    detections: Vec<Detection>,
    pixels: Option<OfThisProcess<Pixels>>,
    labels: Arc<Labels>,
}

impl Found {
    pub fn new(detections: Vec<Detection>, size: (u32, u32), labels: &Arc<Labels>) -> Self {
        Self { size, moment: None, detections, pixels: None, labels: labels.clone() }
    }

    pub fn of_step(found: pipeline::Found, labels: &Arc<Labels>) -> Self {
        let bare = Self::new(found.detections, found.pixels.size(), labels);
        let moment = found.moment.map(|moment| (moment.frame, moment.seconds));
        Self { moment, pixels: Some(OfThisProcess::new(found.pixels)), ..bare }
    }

    /// An array with a row of this shape for each object.
    fn column<T: Named, Row: IntoIterator<Item = T>>(
        &self,
        shape: &[usize],
        row: impl Fn(&Detection) -> Row,
    ) -> Array {
        let shape = [&[self.detections.len()], shape].concat();
        Array::new(self.detections.iter().flat_map(row).collect(), &shape)
    }
}

fn image(rgb: Vec<u8>, (width, height): (u32, u32)) -> Array {
    Array::new(rgb, &[height as usize, width as usize, 3])
}

#[pymethods]
impl Found {
    fn __len__(&self) -> usize {
        self.detections.len()
    }

    fn boxes(&self) -> Array {
        self.column(&[4], Detection::edges)
    }

    fn scores(&self) -> Array {
        self.column(&[], |found| [found.confidence])
    }

    fn classes(&self) -> Array {
        self.column(&[], |found| [found.class as i64])
    }

    fn ids(&self) -> Array {
        self.column(&[], |found| [found.id.map_or(-1, |id| id as i64)])
    }

    fn keypoints(&self) -> Option<Array> {
        let [count, numbers] = self.labels.keypoints?;
        Some(self.column(&[count, numbers], |found| {
            let Shape::Pose(points) = &found.shape else { return Vec::new() };
            points.iter().flat_map(|it| [it.x, it.y].into_iter().chain(it.visibility)).collect()
        }))
    }

    fn rotated(&self) -> Array {
        self.column(&[5], |found| match found.shape {
            Shape::Rotated(it) => [it.centre[0], it.centre[1], it.size[0], it.size[1], it.angle],
            _ => [f32::NAN; 5],
        })
    }

    /// The outline of each mask, or the corners of each rotated box.
    fn polygons(&self, py: Python) -> Vec<Array> {
        let polygon = |found: &Detection| {
            let points = match &found.shape {
                Shape::Mask(mask) => mask.outline(),
                Shape::Rotated(rotated) => rotated.corners().into(),
                _ => Vec::new(),
            };
            Array::new(points.concat(), &[points.len(), 2])
        };
        py.detach(|| self.detections.iter().map(polygon).collect())
    }

    fn masks(&self, py: Python) -> PyResult<Array> {
        let [width, height] = [self.size.0, self.size.1].map(|side| side as usize);
        let shape = [self.detections.len(), height, width];
        let mut all = Vec::new();
        let too_many = |_| PyMemoryError::new_err("the masks do not fit in memory; use `polygons`");
        all.try_reserve_exact(shape.iter().product()).map_err(too_many)?;
        py.detach(|| {
            all.resize(shape.iter().product(), false);
            for (found, plane) in self.detections.iter().zip(all.chunks_mut(width * height)) {
                let Shape::Mask(mask) = &found.shape else { continue };
                for (y, across) in mask.runs() {
                    plane[y as usize * width..][across.start as usize..across.end as usize]
                        .fill(true);
                }
            }
        });
        Ok(Array::new(all, &shape))
    }

    /// The pixels as RGB, if the pipeline kept them.
    fn kept_image(&self, py: Python) -> Result<Option<Array>> {
        let frame = match self.pixels.as_ref().map(OfThisProcess::get).transpose()? {
            Some(Pixels::Picture(picture)) => Frame::try_from(picture)?,
            Some(Pixels::Video(video)) => Frame::try_from(video)?,
            _ => return Ok(None),
        };
        Ok(Some(image(py.detach(|| frame.to_rgb())?, self.size)))
    }

    /// Reads a picture as RGB, exactly as detection does.
    #[staticmethod]
    fn read_image(py: Python, file: File) -> Result<Array> {
        calls::long(py, |_| {
            let origin = file.origin();
            let picture =
                origin.decode(&Client::new(Pipeline::default().timeout)).map_err(|why| {
                    Failure::new(
                        "UnreadableSource",
                        format_args!("cannot read {}: {why}", origin.shown()),
                    )
                })?;
            Ok(image(picture.to_vec(), picture.dimensions()))
        })
    }

    /// A copy of an RGB image, with the objects drawn on it.
    fn draw(&self, py: Python, rgb: &Bound<PyCapsule>) -> Result<Array> {
        let mut picture = picture_of(rgb)?;
        if picture.dimensions() != self.size {
            let help = "draw before the array is reshaped or the file is replaced";
            return Err(Failure::invalid("the image no longer has the size that it had", help));
        }
        py.detach(|| self.labels.painter.draw(&mut picture, &self.detections));
        Ok(image(picture.to_vec(), self.size))
    }

    #[staticmethod]
    fn jpeg_of(py: Python, rgb: &Bound<PyCapsule>) -> Result<Vec<u8>> {
        let picture = picture_of(rgb)?;
        py.detach(|| files::jpeg(&picture)).map_err(|error| Failure::new("Error", error))
    }
}

fn picture_of(rgb: &Bound<PyCapsule>) -> Result<Picture> {
    calls::check_process()?;
    let rgb = Tensor::new(rgb)?;
    let size = size_of_image(&rgb)?;
    let mut copy = FrameMemory::default().take(pixels::rgb_len(size));
    copy.copy_from_slice(rgb.bytes()?);
    Ok(pixels::picture(size, copy))
}
