//! Recognising outputs that list boxes, each with one score and one class.

use trt::DataType;

use super::{
    Layout, Model, Output, Task, is_float,
    layout::Interpretation,
    pixels::PixelConvention,
    survey::{Boxes, ValueRange},
    table::Rows,
};
use crate::{
    Result,
    detect::{
        decode::Decoder,
        records::{Column, Extent, Records},
    },
};

/// A list with more rows than this is not taken for the result of NMS.
pub(super) const MOST_KEPT: usize = 5000;

/// The pixels that an export by DeepStream-Yolo takes. Every family with anchors takes YOLOv5's, but
/// the others differ.
pub(super) fn deepstream_convention(rows: Rows) -> PixelConvention {
    if rows == Rows::Anchors { PixelConvention::Yolov5 } else { PixelConvention::Any }
}

/// Reads a single vector as tensorrtx's count and records. Any other vector is a classifier's.
pub(super) fn tensorrtx(model: &Model, output: &Output) -> Result<Interpretation> {
    let len = output.shape.iter().product::<usize>();
    let fits = |&(layout, step): &(Layout, usize)| match model.hints.layout {
        Some(asked) => asked == layout && len > 1 && (len - 1).is_multiple_of(step),
        // tensorrtx has room for a round number of records, which tells it from a classifier.
        None => output.info.name == "prob" && len > 1 && (len - 1).is_multiple_of(step * 100),
    };
    let known = [(Layout::Tensorrtx, 38), (Layout::TensorrtxV6, 6)];
    let (layout, step) = match known.into_iter().filter(fits).collect::<Vec<_>>()[..] {
        [] => return model.ask_for_task("it may be a classification model", Task::Classify),
        [found] => found,
        _ => {
            let help = "say which with --layout tensorrtx or tensorrtx-v6";
            return model.unclear_layout("its records can have 38 floats or 6", help);
        }
    };
    let column = |offset| Column { tensor: output.index, len, offset, step };
    let records = Records {
        extent: Extent::Counted(column(0), (len - 1) / step),
        columns: [column(1), column(5), column(6)],
        is_centred: true,
        size: model.size(),
        needs_nms: true,
    };
    Ok(Interpretation::new(layout, Decoder::Records(records)))
}

/// Reads YOLOv7's output, which is one list for the whole batch.
pub(super) fn shared(model: &Model, values: &[Vec<f32>]) -> Result<Interpretation> {
    let is_image = |number: &f32| number.fract() == 0.0 && *number < model.batch as f32;
    if !values.iter().flat_map(|values| values.iter().step_by(7)).all(is_image) {
        return model.ask_for_task("it may be a classification model", Task::Classify);
    }
    // Other exporters put the same seven numbers in another order, and say so in the name.
    if model.signature.outputs[0].name != "output" && model.hints.layout.is_none() {
        let help =
            "if they are the image, the corners, the class and the score, pass --layout yolov7";
        return model
            .unclear_layout("nothing tells the order of the seven numbers in its rows", help);
    }
    let column = |offset| Column { tensor: 0, len: 0, offset, step: 7 };
    let records = Records {
        extent: Extent::Shared(column(0)),
        columns: [column(1), column(6), column(5)],
        is_centred: false,
        size: model.size(),
        needs_nms: false,
    };
    Ok(Interpretation::new(Layout::Yolov7, Decoder::Records(records)))
}

/// Reads a tensor each of boxes, scores and classes, and perhaps one of counts, in any order.
pub(super) fn separate_tensors(
    model: &Model,
    outputs: &[Output],
    values: &[Vec<f32>],
) -> Result<Interpretation> {
    let unknown = || model.signature.refuse("its outputs fit no known layout");
    let len = |output: &Output| output.shape.iter().product::<usize>();
    let is_number =
        |o: &Output| is_float(o.info) || matches!(o.info.data_type, DataType::I32 | DataType::I64);
    let Some(boxes) = outputs.iter().find(|output| matches!(output.shape, [(2..), 4])) else {
        return unknown();
    };
    let most = boxes.shape[0];
    let count = outputs.iter().find(|output| len(output) == 1);
    let lists: Vec<_> = outputs.iter().filter(|output| len(output) == most).collect();
    let [a, b] = lists[..] else { return unknown() };
    if outputs.len() != 3 + usize::from(count.is_some()) || !outputs.iter().all(is_number) {
        return unknown();
    }
    if model.input_format.is_channels_last && model.hints.layout.is_none() {
        let help = "if they are left, top, right and bottom, pass --layout nms";
        return model
            .unclear_layout("its boxes may start with the top edge, as TensorFlow's do", help);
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
    let rows = if count.is_some() { Rows::Objects } else { Rows::of(model, most) };
    let mut records = Records {
        extent: count.map_or(Extent::All(most), |count| Extent::Counted(column(count, 1), most)),
        columns: [column(boxes, 4), column(scores, 1), column(classes, 1)],
        is_centred: false,
        size: model.size(),
        needs_nms: rows != Rows::Objects,
    };
    if !values.is_empty() {
        let seen = || records.of_image(values, 0).filter(|record| record.score > 0.0);
        if !ValueRange::of(seen().map(|record| record.score)).can_be_probabilities() {
            return model.signature.refuse("its scores are not probabilities");
        }
        records.is_centred =
            Boxes::of(seen().map(|it| it.numbers)).is_some_and(|it| !it.are_ordered);
    }
    let is_deepstreams = records.needs_nms || records.is_centred;
    let convention =
        if is_deepstreams { deepstream_convention(rows) } else { PixelConvention::Yolov5 };
    Ok(Interpretation { layout: Layout::Nms, decoder: Decoder::Records(records), convention })
}
