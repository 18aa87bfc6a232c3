//! Telling the layout of a model's outputs from their shapes.

use trt::DataType;

use super::{Model, Output, heads, is_float};
use crate::{
    Result,
    detect::{
        decode::{Decoder, Grid, Map},
        records::{Column, Records},
    },
};

/// How a model gives its boxes. It is told from the tensors, and needs naming only where they fit
/// more than one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// N x rows x (box, objectness, class scores), or the raw heads before that.
    Yolov5,
    /// N x (box, class scores) x rows, or with those two axes swapped.
    Yolov8,
    /// Corners, a score and a class for each box, in N x boxes x 6 or in a tensor each.
    Nms,
    /// tensorrtx from v7.0: a count, then records of 38 floats.
    Tensorrtx,
    /// tensorrtx before v7.0: a count, then records of 6 floats.
    TensorrtxV6,
}

/// The strides of the heads: the usual three, P6, P7, P2, P34 and the two of the tiny models.
const HEADS: [&[usize]; 6] =
    [&[8, 16, 32], &[8, 16, 32, 64], &[8, 16, 32, 64, 128], &[4, 8, 16, 32], &[8, 16], &[16, 32]];

/// No list of boxes after NMS is longer.
const MOST_KEPT: usize = 5000;

/// `classes` is the number of names, if there are any.
pub(super) fn recognise(
    model: &Model,
    outputs: &[Output],
    classes: Option<usize>,
) -> Result<Decoder> {
    let of_rank = |ranks: &[usize]| -> Vec<_> {
        outputs.iter().filter(|output| ranks.contains(&output.shape.len())).collect()
    };
    let is_vector = |output: &Output| output.shape.iter().skip(1).all(|&extent| extent == 1);
    // Masks come as 32 planes at a quarter of the size.
    let has_masks =
        outputs.iter().any(|output| output.shape == [32, model.shape[2] / 4, model.shape[3] / 4]);
    let (tables, maps) = (of_rank(&[2]), of_rank(&[3, 4]));
    let (layout, decoder) = match (outputs, &tables[..]) {
        ([_, _, ..], _) if has_masks => {
            return model.signature.refuse("it is a segmentation model");
        }
        ([only], _) if is_vector(only) && is_float(only.info) => tensorrtx(model, only)?,
        // Older exports add the raw heads.
        (_, [table]) if maps.len() + 1 == outputs.len() && maps.len() != 1 => {
            one_table(model, table, classes)?
        }
        (_, []) if maps.len() == outputs.len() && maps.len() > 1 => {
            (Layout::Yolov5, Decoder::Grid(heads::recognise(model, &maps)?))
        }
        _ => (Layout::Nms, Decoder::Records(separate_tensors(model, outputs)?)),
    };
    match model.hints.layout.filter(|asked| *asked != layout) {
        Some(asked) => model.signature.refuse(&format!("its layout is {layout:?}, not {asked:?}")),
        None => Ok(decoder),
    }
}

fn one_table(model: &Model, table: &Output, classes: Option<usize>) -> Result<(Layout, Decoder)> {
    let (down, across) = (table.shape[0], table.shape[1]);
    let cells = HEADS.map(|strides| {
        let of =
            |&stride: &usize| model.shape[2].div_ceil(stride) * model.shape[3].div_ceil(stride);
        strides.iter().map(of).sum::<usize>()
    });
    let [has_anchors, anchors_go_across] = [down, across]
        .map(|rows| cells.iter().any(|cells| (2..=6).any(|anchors| anchors * cells == rows)));
    let (rows_go_down, rows_go_across) = (cells.contains(&down), cells.contains(&across));
    let ask = |question, layouts| {
        model.unclear(question, &format!("say which with --layout {layouts}, or give class names"))
    };
    let maybe_pose = |layout| {
        let help = format!("if it detects 52 classes, pass --layout {layout}");
        model.unclear("it is a pose model, unless it has 52 classes", &help)
    };

    let layout = match (model.hints.layout, classes) {
        (Some(layout), _) => layout,
        _ if across == 6 && !has_anchors && !rows_go_down => match down {
            ..=MOST_KEPT => Layout::Nms,
            _ => {
                return model.unclear(
                    "its rows fit no known grid",
                    "say what they are with --layout yolov5 or nms",
                );
            }
        },
        (_, Some(1)) if across == 57 => return model.signature.refuse("it is a pose model"),
        (_, None) if across == 57 && has_anchors => return maybe_pose("yolov5"),
        // `images` is what YOLOv5's own exporter calls the input. DeepStream's has the same shape.
        (_, Some(1)) if across == 6 => Layout::Yolov5,
        (_, None) if across == 6 && has_anchors && model.input().name == "images" => Layout::Yolov5,
        (_, Some(3..)) if across == 6 && model.input().name != "images" => Layout::Nms,
        _ if has_anchors && across == 6 && model.input().name != "images" => {
            let question = "rows of 6 can be YOLOv5's for one class, or corners, score and class";
            return ask(question, "yolov5 or nms");
        }
        _ if has_anchors && across > 5 => Layout::Yolov5,
        (_, Some(classes)) if rows_go_down && across == classes + 5 => Layout::Yolov5,
        (_, Some(classes)) if rows_go_down && across == classes + 4 => Layout::Yolov8,
        _ if rows_go_down && across > 4 => {
            return ask("its fifth column can be objectness or a class", "yolov5 or yolov8");
        }
        // 17 keypoints of three numbers each.
        (_, Some(1)) if rows_go_across && down == 56 => {
            return model.signature.refuse("it is a pose model");
        }
        (_, None) if rows_go_across && down == 56 => return maybe_pose("yolov8"),
        _ if rows_go_across && down > 4 => Layout::Yolov8,
        (_, Some(classes)) if anchors_go_across && down == classes + 5 => Layout::Yolov5,
        (_, Some(classes)) if anchors_go_across && down == classes + 4 => Layout::Yolov8,
        _ if anchors_go_across && down > 4 => {
            return ask("its fifth row can be objectness or a class", "yolov5 or yolov8");
        }
        _ if across == 57 => return model.signature.refuse("it is a pose model"),
        _ => {
            let why =
                "its output fits no known layout; for other heads than the usual, pass --layout";
            return model.signature.refuse(why);
        }
    };

    let (len, tensor) = (down * across, table.index);
    let grid = |rows: usize, columns: usize, steps, has_objectness: bool| {
        let map = Map::new(tensor, len, rows, steps, has_objectness);
        Decoder::Grid(Grid::new(vec![map], columns - 4 - usize::from(has_objectness)))
    };
    let decoder = match layout {
        _ if !is_float(table.info) => return model.signature.refuse("its output is not of floats"),
        Layout::Yolov5 if across > 5 && down > across => grid(down, across, [across, 1], true),
        Layout::Yolov5 if has_anchors && across > 5 => grid(down, across, [across, 1], true),
        Layout::Yolov5 if anchors_go_across && down > 5 => grid(across, down, [1, across], true),
        Layout::Yolov8 if rows_go_down && across > 4 => grid(down, across, [across, 1], false),
        Layout::Yolov8 if down > 4 && !has_anchors => grid(across, down, [1, across], false),
        Layout::Nms if across == 6 => {
            let column = |offset| Column { tensor, len, offset, step: 6 };
            Decoder::Records(Records {
                count: None,
                most: down,
                columns: [column(0), column(4), column(5)],
                is_centred: false,
                needs_nms: has_anchors || rows_go_down || down > MOST_KEPT,
            })
        }
        _ => return model.signature.refuse(&format!("its output cannot be read as {layout:?}")),
    };
    Ok((layout, decoder))
}

fn tensorrtx(model: &Model, output: &Output) -> Result<(Layout, Decoder)> {
    let (len, tensor) = (output.shape.iter().product::<usize>(), output.index);
    let fits = |&(layout, step): &(Layout, usize)| match model.hints.layout {
        Some(asked) => asked == layout && len > 1 && (len - 1).is_multiple_of(step),
        // Its limit on records is a round number, which tells it from a classifier.
        None => output.info.name == "prob" && len > 1 && (len - 1).is_multiple_of(step * 100),
    };
    let known = [(Layout::Tensorrtx, 38), (Layout::TensorrtxV6, 6)];
    let (layout, step) = match known.into_iter().filter(fits).collect::<Vec<_>>()[..] {
        [] => return model.signature.refuse("it is a classification model"),
        [found] => found,
        _ => {
            let help = "say which with --layout tensorrtx or tensorrtx-v6";
            return model.unclear("its records can have 38 floats or 6", help);
        }
    };
    let column = |offset| Column { tensor, len, offset, step };
    let records = Records {
        count: Some(column(0)),
        most: (len - 1) / step,
        columns: [column(1), column(5), column(6)],
        is_centred: true,
        needs_nms: true,
    };
    Ok((layout, Decoder::Records(records)))
}

/// A count, which may be missing, boxes, scores and classes, in any order.
fn separate_tensors(model: &Model, outputs: &[Output]) -> Result<Records> {
    let unknown = || model.signature.refuse("its outputs fit no known layout");
    let len = |output: &Output| output.shape.iter().product::<usize>();
    let is_number =
        |o: &Output| is_float(o.info) || matches!(o.info.data_type, DataType::I32 | DataType::I64);
    let Some(boxes) = outputs.iter().find(|output| matches!(output.shape, [(2..), 4])) else {
        return unknown();
    };
    let (most, count) = (boxes.shape[0], outputs.iter().find(|output| len(output) == 1));
    let lists: Vec<_> = outputs.iter().filter(|output| len(output) == most).collect();
    let [a, b] = lists[..] else { return unknown() };
    if outputs.len() != 3 + usize::from(count.is_some()) || !outputs.iter().all(is_number) {
        return unknown();
    }

    let says = |output: &Output, words: &[&str]| {
        words.iter().any(|word| output.info.name.to_lowercase().contains(word))
    };
    let is_classes = |output: &Output| {
        !is_float(output.info)
            || says(output, &["class", "label", "cls"]) && !says(output, &["score", "conf"])
    };
    let (scores, classes) = match (is_classes(a), is_classes(b)) {
        (false, true) => (a, b),
        (true, false) => (b, a),
        _ => {
            let help = "export it with outputs named `scores` and `classes`";
            return model.unclear("nothing tells its scores from its classes", help);
        }
    };
    let column = |o: &Output, step| Column { tensor: o.index, len: len(o), offset: 0, step };
    Ok(Records {
        count: count.map(|count| column(count, 1)),
        most,
        columns: [column(boxes, 4), column(scores, 1), column(classes, 1)],
        is_centred: false,
        needs_nms: false,
    })
}
