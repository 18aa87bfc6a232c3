//! Telling what a model does, and reading the outputs of one that gives more than boxes.

use std::fmt;

use super::{
    Hints, Layout, Model, Output, Signature, is_float,
    layout::Interpretation,
    lists::MOST_KEPT,
    survey::{Boxes, ValueRange},
    table::Rows,
};
use crate::{
    Error, Result,
    detect::{
        decode::{Decoder, Grid, Map},
        extras::{Columns, Extras, Meaning},
        masks::{MOST_COEFFICIENTS, Prototypes},
    },
};

/// What a model finds, which decides the [`Shape`](crate::Shape) of its results.
///
/// Ultralytics' exports state it, and a model with masks shows it. For any other model that gives more
/// than boxes, name it with [`DetectorBuilder::task`](crate::DetectorBuilder::task).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Task {
    /// Boxes.
    #[default]
    Detect,
    /// Boxes with masks.
    Segment,
    /// Boxes with keypoints.
    Pose,
    /// Rotated boxes.
    Obb,
    /// The five likeliest classes of the whole frame. No threshold applies to them.
    Classify,
}

impl Task {
    /// Every task, with Ultralytics' name for it.
    pub const ALL: [(&str, Self); 5] = [
        ("detect", Self::Detect),
        ("segment", Self::Segment),
        ("pose", Self::Pose),
        ("obb", Self::Obb),
        ("classify", Self::Classify),
    ];
}

/// Ultralytics' name for it.
impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::ALL.iter().find(|(_, task)| task == self).expect("each is listed").0)
    }
}

impl Signature<'_> {
    /// The task that the metadata or the user states.
    pub(super) fn task(&self, hints: &Hints) -> Result<Option<Task>> {
        let stated = self.metadata.get("task").map(|name| name.trim_matches('"'));
        let own = Task::ALL.into_iter().find(|(name, _)| Some(*name) == stated).map(|it| it.1);
        match (own, hints.task) {
            (Some(own), Some(asked)) if own != asked => Err(Error::Ambiguous {
                question: format!("its task is {own}, not {asked}"),
                tensors: self.describe(),
                help: "leave out --model-task (`DetectorBuilder::task`)".into(),
            }),
            _ => Ok(own.or(hints.task)),
        }
    }

    /// A pair in the metadata, such as `[17, 3]`.
    pub(super) fn pair(&self, key: &str) -> Option<[usize; 2]> {
        let inside = self.metadata.get(key)?.trim().trim_matches(['[', ']', '(', ')']);
        let (first, second) = inside.split_once(',')?;
        Some([first.trim().parse().ok()?, second.trim().parse().ok()?])
    }
}

impl Model<'_> {
    /// The error for a model that looks like one of this task, but does not say so.
    pub(super) fn ask_for_task<T>(&self, question: &str, task: Task) -> Result<T> {
        if self.task.is_some() {
            return self.signature.refuse(question);
        }
        let help = format!(
            "if it is Ultralytics' model for that, and has lost its metadata, pass --model-task {task} \
             (`DetectorBuilder::task`)"
        );
        self.unclear(question, &help)
    }
}

/// Reads a classifier's one output.
pub(super) fn classes(
    model: &Model,
    outputs: &[Output],
    values: &[Vec<f32>],
) -> Result<Interpretation> {
    let count = match outputs {
        [only] if is_float(only.info) && only.shape.iter().skip(1).all(|extent| *extent == 1) => {
            only.shape.iter().product()
        }
        _ => return model.signature.refuse("its output is not one score for each class"),
    };
    if let Some(scores) = values.first().map(|all| &all[..count]) {
        let sum: f32 = scores.iter().sum();
        if !(ValueRange::of(scores.iter().copied()).can_be_probabilities()
            && (sum - 1.0).abs() < 0.1)
        {
            return model.signature.refuse(
                "its scores do not add up to 1, so it is not one of Ultralytics' classifiers, and may \
                 want other pixels than those take",
            );
        }
    }
    Ok(Interpretation::new(Layout::Yolov8, Decoder::Classes(count)))
}

/// An output that has the shape of a segmentation model's prototypes, and how it covers the input.
pub(super) fn prototypes(model: &Model, output: &Output) -> Option<(Columns, Prototypes)> {
    let (width, height) = (model.input_format.width, model.input_format.height);
    let &[a, b, c] = output.shape else { return None };
    let ways = [(a, [c, b], [1, b * c]), (c, [b, a], [c, 1])];
    let fits =
        |(shrink, (count, [across, down], steps)): (usize, (usize, [usize; 2], [usize; 2]))| {
            let covers = [across * shrink, down * shrink] == [width, height];
            let [tensor, len, row_step, column_step, count, across, down, shrink] =
                [output.index, a * b * c, steps[0], steps[1], count, across, down, shrink]
                    .map(|n| n as u32);
            let planes = Columns { tensor, len, offset: 0, row_step, column_step, count };
            covers.then_some((planes, Prototypes { across, down, shrink, is_yolov5: 0 }))
        };
    let mut tried = ways.into_iter().flat_map(|way| [4, 2, 8].map(|shrink| (shrink, way)));
    let found = tried.find_map(fits)?;
    (is_float(output.info) && found.0.count as usize <= MOST_COEFFICIENTS).then_some(found)
}

/// Reads the outputs of a model of masks, poses or rotated boxes. `names` counts its class names.
pub(super) fn with_extras(
    model: &Model,
    task: Task,
    outputs: &[Output],
    values: &[Vec<f32>],
    names: Option<usize>,
) -> Result<Interpretation> {
    let refuse = |what: &str| {
        model.signature.refuse(&format!("it is taken for the task {task}, but {what}"))
    };
    let is_table = |output: &&Output| output.shape.len() == 2 && is_float(output.info);
    let masks = outputs.iter().find_map(|output| prototypes(model, output));
    let table = match outputs.iter().find(is_table) {
        _ if task == Task::Segment && masks.is_none() => {
            return refuse("no output has the shape of the masks' prototypes");
        }
        Some(table) if outputs.len() == 1 + usize::from(task == Task::Segment) => table,
        _ => return refuse("its boxes are not in one table"),
    };
    let keypoints = model.signature.pair("kpt_shape");
    let count = match task {
        Task::Segment => masks.map(|(planes, _)| planes.count as usize),
        Task::Pose => keypoints.map(|[count, numbers]| count.saturating_mul(numbers)),
        _ => Some(1),
    };
    let Some((layout, map, classes, columns)) = split(model, task, table, names, count) else {
        let name = &table.info.name;
        return refuse(&format!("the shape of {name} does not fit that task and its class names"));
    };
    let values = values.get(table.index).map(Vec::as_slice);
    if let Some(problem) = values.and_then(|values| contradiction(values, &map, classes, task)) {
        return refuse(&format!("{} {problem}", table.info.name));
    }
    // A keypoint's x and a mask's coefficients are no probabilities, so such columns are further classes.
    let are_scores = |count| {
        values.is_some_and(|it| {
            range(it, &Columns { count, ..columns }, map.rows).can_be_probabilities()
        })
    };
    if layout != Layout::Nms && task == Task::Pose && keypoints.is_none() && are_scores(1) {
        let help = "give the names of all its classes with --data (`DetectorBuilder::names`)";
        return model
            .unclear(&format!("it has more classes than {classes} before its keypoints"), help);
    }
    if layout != Layout::Nms && model.task.is_none() && are_scores(columns.count) {
        return model
            .signature
            .refuse("beside its boxes it has a map that is not the prototypes of masks");
    }
    let meaning = match masks {
        Some((planes, prototypes)) => {
            let is_yolov5 = (layout == Layout::Yolov5).into();
            Meaning::Coefficients {
                planes,
                prototypes: Prototypes { is_yolov5, ..prototypes },
                objectness: map.columns(4, is_yolov5),
            }
        }
        None if task == Task::Obb => Meaning::Angle,
        None => {
            let has_visibility = || {
                let visibility = Columns {
                    offset: columns.offset + 2 * columns.column_step,
                    column_step: 3 * columns.column_step,
                    count: columns.count / 3,
                    ..columns
                };
                let fits = |values| range(values, &visibility, map.rows).can_be_probabilities();
                columns.count.is_multiple_of(3) && values.is_none_or(fits)
            };
            match keypoints.map(|[_, numbers]| numbers) {
                None | Some(3) if has_visibility() => Meaning::Keypoints { numbers: 3 },
                None | Some(2) if columns.count.is_multiple_of(2) => {
                    Meaning::Keypoints { numbers: 2 }
                }
                _ => {
                    return refuse("its keypoints are not each an x, a y and perhaps a visibility");
                }
            }
        }
    };
    let extras = Some(Extras { columns, meaning });
    let grid = Grid { needs_nms: layout != Layout::Nms, extras, ..Grid::new(vec![map], classes) };
    Ok(Interpretation::new(layout, Decoder::Grid(grid)))
}

/// Divides a table's columns. It gives the layout, the boxes and scores, the number of classes, and the
/// extra columns. Only a pose model may leave the count of those open, and then has one class if it
/// names none.
fn split(
    model: &Model,
    task: Task,
    table: &Output,
    names: Option<usize>,
    extras: Option<usize>,
) -> Option<(Layout, Map, usize, Columns)> {
    let (down, across) = (table.shape[0], table.shape[1]);
    let says = |key, text| {
        model.signature.metadata.get(key).is_some_and(|it| it.to_lowercase().contains(text))
    };
    let is_list =
        says("end2end", "true") || says("args", "'nms': true") || says("args", "\"nms\":true");
    let way = |layout, is_transposed: bool| {
        let (rows, columns) = if is_transposed { (across, down) } else { (down, across) };
        let is_likely = match (layout, Rows::of(model, rows)) {
            (Layout::Nms, _) if is_list => rows <= MOST_KEPT,
            (Layout::Nms, kind) => {
                kind == Rows::Objects && (extras.is_some() || !Rows::of(model, columns).is_grid())
            }
            (Layout::Yolov5, kind) => !is_list && kind == Rows::Anchors,
            (_, Rows::Cells(_)) => !is_list,
            // Its heads may have strides of their own.
            _ => !is_list && is_transposed && rows > columns && names.and(extras).is_some(),
        };
        let first_class = if layout == Layout::Yolov8 { 4 } else { 5 };
        let rest = columns.checked_sub(first_class).filter(|_| is_likely)?;
        let scores = match (layout, names, extras) {
            (Layout::Nms, ..) | (_, None, None) => 1,
            (_, _, Some(extras)) => rest.checked_sub(extras)?,
            (_, Some(names), None) => names,
        };
        let count = rest.checked_sub(scores).filter(|count| *count > 0 && scores > 0)?;
        extras.is_none_or(|extras| extras == count).then_some(())?;
        let steps = if is_transposed { [1, rows] } else { [columns, 1] };
        let mut map = Map::new(table.index, rows * columns, rows, steps, first_class == 5);
        let last = map.columns((first_class + scores) as u32, count as u32);
        if layout != Layout::Nms {
            return Some((layout, map, scores, last));
        }
        map.scores = Map::NUMBERED;
        map.form = if task == Task::Obb { Map::CENTRED } else { Map::CORNERS };
        Some((layout, map, Grid::NUMBERED_CLASSES, last))
    };
    let all = [
        (Layout::Yolov8, true),
        (Layout::Yolov5, false),
        (Layout::Yolov8, false),
        (Layout::Nms, false),
    ];
    let asked = |(layout, _): &(Layout, _)| model.hints.layout.is_none_or(|asked| asked == *layout);
    let ways = Vec::from_iter(all.into_iter().filter(asked).filter_map(|it| way(it.0, it.1)));
    // If none fits the names, the first is given, so that the error is about those.
    let fits = |way: &&(Layout, Map, usize, Columns)| way.0 == Layout::Nms || names == Some(way.2);
    ways.iter().find(fits).or(ways.first()).copied()
}

/// Why the trial's values cannot be those of this map, if they cannot.
fn contradiction(values: &[f32], map: &Map, classes: usize, task: Task) -> Option<&'static str> {
    let is_list = map.scores == Map::NUMBERED;
    let row = |row| Vec::from_iter(map.columns(0, 6).row(values, row));
    // A list is padded with rows that have no score.
    let rows = || (0..map.rows).map(row).filter(|row| !is_list || row[4] > 0.0);
    let scores = map.columns(4, if is_list { 1 } else { map.first_class - 4 + classes as u32 });
    let boxes = Boxes::of(rows().map(|row| [row[0], row[1], row[2], row[3]]));
    if !range(values, &scores, map.rows).can_be_probabilities() {
        Some("has scores that are no probabilities")
    } else if is_list && rows().any(|row| row[5].fract() != 0.0) {
        Some("has classes that are no whole numbers")
    } else if boxes.is_some_and(|it| it.are_small) {
        Some("has boxes that are not in pixels")
    } else if !is_list
        && task != Task::Obb
        && boxes.is_some_and(|it| it.are_ordered && it.are_spread)
    {
        Some("has corners in place of each box's centre and size")
    } else {
        None
    }
}

fn range(values: &[f32], columns: &Columns, rows: u32) -> ValueRange {
    ValueRange::of((0..rows).flat_map(|row| columns.row(values, row)))
}
