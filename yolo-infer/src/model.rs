//! Recognising a YOLOv5 detector from its tensors.

use trt::{DataType, TensorInfo};

use crate::{Error, Result};

/// The side of the input where the model leaves it open.
pub(crate) const DEFAULT_SIDE: usize = 640;

/// Far beyond any model, and small enough that the kernels can count in 32 bits.
const MAX_SIDE: usize = 16_384;

/// The strides of the heads: the usual three, P6, P2 and the two of the tiny models.
const HEADS: [&[usize]; 4] = [&[8, 16, 32], &[8, 16, 32, 64], &[4, 8, 16, 32], &[16, 32]];

/// The tensors that a detector reads and writes.
#[derive(Debug, Clone)]
pub(crate) struct Tensors {
    pub input: TensorInfo,
    /// Batch, 3, height, width.
    pub input_shape: [usize; 4],
    pub output: TensorInfo,
    all: String,
}

/// The size of one image's output: rows of box, objectness and class scores.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Rows {
    pub count: usize,
    pub classes: usize,
}

impl Tensors {
    /// `open` gives the size of each of the input's axes that is dynamic.
    pub(crate) fn find(
        inputs: &[TensorInfo],
        outputs: &[TensorInfo],
        open: [usize; 4],
    ) -> Result<Self> {
        let all =
            inputs.iter().chain(outputs).map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let refuse =
            |problem: &str| Err(Error::Model { problem: problem.into(), tensors: all.clone() });
        let is_float =
            |tensor: &TensorInfo| matches!(tensor.data_type, DataType::F16 | DataType::F32);

        let [input] = inputs else { return refuse("it does not have exactly one input") };
        let input_shape =
            std::array::from_fn(|i| input.shape.get(i).copied().flatten().unwrap_or(open[i]));
        let [batch, channels, height, width] = input_shape;
        let sane = [batch, height, width].iter().all(|side| (1..=MAX_SIDE).contains(side));
        if input.shape.len() != 4 || channels != 3 || !sane || !is_float(input) {
            return refuse("its input is not N x 3 x height x width, in fp16 or fp32");
        }

        // Older exports add the raw heads, which have five axes.
        let decoded: Vec<_> = outputs.iter().filter(|output| output.shape.len() != 5).collect();
        let output = match decoded[..] {
            [output] if output.shape.len() == 3 && is_float(output) => output.clone(),
            [output] if output.shape.len() == 2 => return refuse("it is a classifier"),
            [a, b] if a.shape.len() + b.shape.len() == 7 => {
                return refuse("it is a segmentation model");
            }
            _ => return refuse("it has no single output of N x rows x (5 + classes)"),
        };
        let found = Self { input: input.clone(), input_shape, output, all };
        found.output.fixed_shape().map(|shape| found.rows(&shape)).transpose()?;
        Ok(found)
    }

    pub(crate) fn width(&self) -> usize {
        self.input_shape[3]
    }

    pub(crate) fn height(&self) -> usize {
        self.input_shape[2]
    }

    /// Checks the output's actual shape. Its rows must be whole anchors on YOLOv5's grids, which
    /// tells it from YOLOv8's output and from one that has been through NMS.
    pub(crate) fn rows(&self, shape: &[usize]) -> Result<Rows> {
        let cells = |strides: &[usize]| -> usize {
            strides.iter().map(|&s| self.width().div_ceil(s) * self.height().div_ceil(s)).sum()
        };
        let on_grid =
            |rows| HEADS.iter().any(|heads| (2..=6).any(|anchors| anchors * cells(heads) == rows));
        match *shape {
            [(1..), count, columns @ (6..)]
                if on_grid(count) && count.saturating_mul(columns) < 1 << 32 =>
            {
                Ok(Rows { count, classes: columns - 5 })
            }
            _ => Err(Error::Model {
                problem:
                    "its output is not a row of box, objectness and class scores for each anchor \
                          (YOLOv8 and exports with NMS have other layouts)"
                        .into(),
                tensors: self.all.clone(),
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(input: &[usize], outputs: &[&[usize]]) -> Result<Rows, String> {
        let tensor = |shape: &[usize]| {
            let json = serde_json::json!({ "name": "t", "data_type": "f16", "shape": shape });
            serde_json::from_value::<TensorInfo>(json).unwrap()
        };
        let infos: Vec<_> = outputs.iter().map(|shape| tensor(shape)).collect();
        let found = Tensors::find(&[tensor(input)], &infos, [1, 3, 640, 640]);
        found.and_then(|found| found.rows(outputs[0])).map_err(|error| error.to_string())
    }

    #[test]
    fn takes_yolov5_exports() {
        let coco = Ok(Rows { count: 25_200, classes: 80 });
        assert_eq!(rows(&[1, 3, 640, 640], &[&[1, 25_200, 85]]), coco);
        assert_eq!(rows(&[1, 3, 640, 640], &[&[1, 25_200, 85], &[1, 3, 80, 80, 85]]), coco);
        assert_eq!(
            rows(&[1, 3, 1280, 1280], &[&[1, 102_000, 6]]),
            Ok(Rows { count: 102_000, classes: 1 })
        );
        assert_eq!(
            rows(&[4, 3, 384, 640], &[&[4, 15_120, 85]]),
            Ok(Rows { count: 15_120, classes: 80 })
        );
    }

    #[test]
    fn refuses_what_it_would_misread() {
        let refusal = |outputs: &[&[usize]]| rows(&[1, 3, 640, 640], outputs).unwrap_err();
        for shape in [[1, 84, 8400], [1, 8400, 84], [1, 300, 6]] {
            assert!(refusal(&[&shape]).contains("other layouts"));
        }
        assert!(refusal(&[&[1, 25_200, 117], &[1, 32, 160, 160]]).contains("segmentation"));
        assert!(refusal(&[&[1, 1000]]).contains("classifier"));
        assert!(rows(&[1, 640, 640, 3], &[&[1, 25_200, 85]]).unwrap_err().contains("its input"));
    }
}
