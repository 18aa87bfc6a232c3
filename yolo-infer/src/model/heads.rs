//! Recognising raw heads: YOLOv5's last convolutions, exported without the step that decodes them.
//!
//! Their boxes are relative to a cell and an anchor, so reading them needs the model's anchors.

use super::{Model, Output, is_float, survey::ValueRange};
use crate::{
    Result,
    detect::decode::{Grid, Map},
};

/// The anchors of the released COCO models with three heads, and with four.
#[rustfmt::skip]
const STOCK: [&[[u16; 2]]; 2] = [
    &[[10, 13], [16, 30], [33, 23], [30, 61], [62, 45], [59, 119], [116, 90], [156, 198], [373, 326]],
    &[[19, 27], [44, 40], [38, 94], [96, 68], [86, 152], [180, 137],
      [140, 301], [303, 264], [238, 542], [436, 615], [739, 380], [925, 792]],
];

const HELP: &str = "pass them with --anchors (`DetectorBuilder::anchors`), in pixels and from the \
                    finest head on. To print them in a YOLOv5 checkout:\n      python -c \"import torch; m = torch.load('best.pt', \
                    'cpu', weights_only=False)['model'].model[-1]; \
                    print(*(m.anchors * m.stride.view(-1, 1, 1)).flatten().tolist())\"\n      \
                    Those of YOLOv5's released models are 10,13,16,30,33,23,30,61,62,45,59,119,116,90,156,198,373,326";

/// One output that has the shape of a raw head.
struct Head {
    tensor: usize,
    /// How many elements it has for each image.
    len: usize,
    /// The side of its cells, in pixels.
    stride: f32,
    /// How many cells it has, across and down.
    cells: [usize; 2],
    /// How many numbers each box has: four, the objectness and the class scores.
    columns: usize,
    /// The distance in elements from one anchor, one cell and one column to the next.
    steps: [usize; 3],
}

/// Describes the heads as a grid with one map for each anchor of each head.
pub(super) fn recognise(model: &Model, outputs: &[&Output], values: &[Vec<f32>]) -> Result<Grid> {
    let given = model.hints.anchors.as_ref();
    let own = outputs.iter().find(|output| output.shape.len() == 4).map(|output| output.shape[0]);
    // The number of anchors in each head.
    let each = own.or(given.map(|anchors| anchors.len() / outputs.len())).unwrap_or(3).max(1);

    let stride_of = |down: usize, across: usize| {
        let fits = |stride: &usize| model.cells(*stride) == [across, down];
        [4, 8, 16, 32, 64, 128].into_iter().find(fits)
    };
    let head = |output: &&Output| {
        // A head has five dimensions, or is NCHW, or is NHWC.
        let (stride, columns, steps) = match *output.shape {
            [anchors, down, across, columns] if anchors == each => {
                (stride_of(down, across)?, columns, [down * across * columns, columns, 1])
            }
            [all, down, across] if all % each == 0 && stride_of(down, across).is_some() => {
                let cells = down * across;
                (stride_of(down, across)?, all / each, [all / each * cells, 1, cells])
            }
            [down, across, all] if all % each == 0 => {
                (stride_of(down, across)?, all / each, [all / each, all, 1])
            }
            _ => return None,
        };
        let len = output.shape.iter().product();
        let head = Head {
            tensor: output.index,
            len,
            stride: stride as f32,
            cells: model.cells(stride),
            columns,
            steps,
        };
        (is_float(output.info) && columns > 5).then_some(head)
    };
    let mut heads: Vec<_> = outputs.iter().map(head).collect::<Option<_>>().unwrap_or_default();
    heads.sort_by(|a, b| a.stride.total_cmp(&b.stride));
    let agree = heads.is_sorted_by(|a, b| a.stride < b.stride && a.columns == b.columns);
    if heads.is_empty() || !agree || heads.iter().map(|head| head.len).sum::<usize>() >= 1 << 32 {
        return model.signature.refuse("its outputs are not YOLOv5's raw heads");
    }

    let classes = heads[0].columns - 5;
    let needed = each * heads.len();
    let stock =
        STOCK.iter().find(|stock| stock.len() == needed && each == 3 && heads[0].stride == 8.0);
    let is_size = |size: &f32| size.is_finite() && *size > 0.0;
    // The stock anchors are right only for YOLOv5's COCO models. Training fits anchors to its data, and
    // YOLOv7's heads look the same but have other anchors.
    let is_yolov5 = model.clues.has_yolov5s_head || model.has_yolov5s_metadata();
    let is_released = is_yolov5 && classes == 80 && model.may_be_of_coco();
    let anchors = match (given, stock) {
        (Some(given), _) if given.len() == needed && given.iter().flatten().all(is_size) => {
            given.clone()
        }
        (None, Some(stock)) if is_released => stock.iter().map(|a| a.map(f32::from)).collect(),
        _ => {
            let question =
                format!("its raw heads need {needed} anchors, each a width and a height");
            return model.unclear(&question, HELP);
        }
    };

    // Some exporters end the heads with the sigmoid and some do not. Logits are mostly far below zero.
    let seen = values.get(heads[0].tensor).into_iter().flatten().copied();
    let has_logits = !ValueRange::of(seen).can_be_probabilities();
    let each_head = heads.iter().zip(anchors.chunks(each));
    let maps = each_head.flat_map(|(head, anchors)| head.maps(anchors, has_logits));
    Ok(Grid::new(maps.collect(), classes))
}

/// Describes the outputs of a model whose head we have cut off, which leaves nothing to recognise.
pub(super) fn of_cut(model: &Model, outputs: &[Output]) -> Result<Grid> {
    let mut maps = Vec::new();
    let columns = model.cut_heads[0].numbers;
    for cut in model.cut_heads {
        let output = outputs.iter().find(|output| output.info.name == cut.output);
        let Some(&Output { index, shape: &[down, across, channels], .. }) = output else {
            return model.signature.refuse("its outputs are not the heads that were built");
        };
        let len = down * across * channels;
        let steps = [columns, channels, 1];
        let head =
            Head { tensor: index, len, stride: cut.stride, cells: [across, down], columns, steps };
        maps.extend(head.maps(&cut.anchors, true));
    }
    Ok(Grid::new(maps, columns - 5))
}

impl Head {
    /// A map for each of its anchors.
    fn maps(&self, anchors: &[[f32; 2]], has_logits: bool) -> impl Iterator<Item = Map> {
        let [across, down] = self.cells;
        let [anchor_step, steps @ ..] = self.steps;
        anchors.iter().enumerate().map(move |(index, &anchor)| Map {
            offset: (index * anchor_step) as u32,
            cells_across: across as u32,
            stride: self.stride,
            unit: anchor,
            form: Map::ANCHORED,
            scores: if has_logits { Map::LOGITS } else { Map::PROBABILITIES },
            ..Map::new(self.tensor, self.len, across * down, steps, true)
        })
    }
}
