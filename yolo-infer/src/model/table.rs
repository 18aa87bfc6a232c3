//! Recognising an output that is one table, with a box and its scores in each row.
//!
//! The number of rows tells which layouts are possible, and the trial's values rule some of those out.

use super::{
    Layout, Model, Output, Task, is_float,
    layout::Interpretation,
    lists::{self, MOST_KEPT},
    pixels::PixelConvention,
    survey::{self, Boxes, ValueRange},
};
use crate::{
    Result,
    detect::{
        decode::{Decoder, Grid, Map},
        records::{Column, Extent, Records},
    },
};

/// The known sets of head strides: the usual three, P6, P7, P2, P34 and the two of the tiny models.
const HEADS: [&[usize]; 6] =
    [&[8, 16, 32], &[8, 16, 32, 64], &[8, 16, 32, 64, 128], &[4, 8, 16, 32], &[8, 16], &[16, 32]];

/// What a table has one row for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Rows {
    /// Each of several anchors in each cell of the heads.
    Anchors,
    /// Each cell of heads with these strides.
    Cells(&'static [usize]),
    /// Each object.
    Objects,
    /// Too many for a list of objects, and no known heads give that number.
    Unknown,
}

impl Rows {
    /// What this number of rows stands for at the model's input size.
    pub(super) fn of(model: &Model, rows: usize) -> Self {
        let cells = |strides: &[usize]| -> usize {
            strides.iter().map(|&stride| model.cells(stride)).map(|[a, b]| a * b).sum()
        };
        // At some sizes, such as 320 x 192, a grid has as many rows as such a model lists.
        if model.clues.ends_in_top_k && rows <= MOST_KEPT {
            Self::Objects
        } else if HEADS.iter().any(|heads| (2..=6).any(|anchors| anchors * cells(heads) == rows)) {
            Self::Anchors
        } else if let Some(strides) = HEADS.into_iter().find(|heads| cells(heads) == rows) {
            Self::Cells(strides)
        } else if rows <= MOST_KEPT {
            Self::Objects
        } else {
            Self::Unknown
        }
    }

    pub(super) fn is_grid(self) -> bool {
        matches!(self, Self::Anchors | Self::Cells(_))
    }
}

/// An output of two dimensions for each image, with a summary of the trial's values.
struct Table<'a> {
    model: &'a Model<'a>,
    tensor: usize,
    rows: usize,
    columns: usize,
    kind: Rows,
    is_transposed: bool,
    /// The trial image's values, which are empty before the trial run.
    values: &'a [f32],
    /// `None` if the trial gave no box.
    boxes: Option<Boxes>,
    /// The range of values in each column after the box.
    spans: Vec<ValueRange>,
}

/// Tries every layout on the table, and gives the one that the user named or the only likely one.
pub(super) fn recognise(
    model: &Model,
    output: &Output,
    values: &[Vec<f32>],
    classes: Option<usize>,
) -> Result<Interpretation> {
    use Layout::*;
    if !is_float(output.info) {
        return model.signature.refuse("its output is not of floats");
    }
    let table = Table::new(model, output, values, classes);
    if table.kind.is_grid() && model.clues.ends_in_angles {
        return model.ask_for_task("it may be a model of oriented boxes", Task::Obb);
    }
    // A box, a score or two, and 17 keypoints of three numbers each.
    if classes == Some(1) && matches!(table.columns, 56 | 57) {
        return model.ask_for_task("it may be a pose model", Task::Pose);
    }
    let all = [Nms, Yolov5, Yolov8, Yolox, RtDetr];
    let mut ways: Vec<_> = all.into_iter().filter_map(|layout| table.read_as(layout)).collect();
    if ways.is_empty() {
        return match table.why_not() {
            (problem, Some(task)) => model.ask_for_task(&problem, task),
            (problem, None) => model.signature.refuse(&problem),
        };
    }
    let listed = |ways: &[Interpretation]| {
        ways.iter().map(|way| way.layout.to_string()).collect::<Vec<_>>().join(" or ")
    };
    if let Some(asked) = model.hints.layout {
        let problem = format!("its output cannot be read as {asked}, but as {}", listed(&ways));
        let way = ways.into_iter().find(|way| way.layout == asked);
        return way.map_or_else(|| model.signature.refuse(&problem), Ok);
    }

    // Unless the user names it, only a layout that is known to come with such rows is accepted.
    let expected: &[_] = match (table.kind, table.is_transposed) {
        (Rows::Anchors, false) => &[Nms, Yolov5],
        (Rows::Anchors, true) => &[Yolov5, Yolov8],
        (Rows::Cells(_), false) => &[Nms, Yolov5, Yolov8, Yolox],
        (Rows::Cells(_), true) => &[Yolov8],
        (Rows::Objects, false) if table.boxes.is_some() => &[Nms, RtDetr],
        (Rows::Objects, false) => &[Nms],
        _ => &[],
    };
    if !ways.iter().any(|way| expected.contains(&way.layout)) {
        let tasks =
            "if it is Ultralytics' end-to-end model of poses or rotated boxes, pass --model-task; ";
        let tasks = if table.kind == Rows::Objects && table.columns > 6 { tasks } else { "" };
        let help =
            format!("{tasks}if you know them, say what they are with --layout {}", listed(&ways));
        return model.unclear_layout("its rows are not those of a known head", &help);
    }
    ways.retain(|way| expected.contains(&way.layout));
    table.narrow(&mut ways, classes);
    if ways.len() > 1 {
        let help = format!("say which with --layout {}", listed(&ways));
        return model.unclear_layout("its output can be read in several ways", &help);
    }
    Ok(ways.remove(0))
}

impl<'a> Table<'a> {
    fn new(
        model: &'a Model,
        output: &Output,
        values: &'a [Vec<f32>],
        classes: Option<usize>,
    ) -> Self {
        let (down, across) = (output.shape[0], output.shape[1]);
        // The rows are the axis whose length is that of a known grid, and failing that the longer one.
        let is_transposed = match [down, across].map(|rows| Rows::of(model, rows)) {
            _ if across == 6 => false,
            [first, second] if first.is_grid() != second.is_grid() => second.is_grid(),
            // For a tiny input both lengths can be those of grids, and the rows can be the fewer.
            [first, _] if first.is_grid() && classes.is_some_and(|n| across == n + 5) => false,
            [first, _] if first.is_grid() && classes.is_some_and(|n| down == n + 4) => true,
            [Rows::Objects, Rows::Objects] if model.hints.layout != Some(Layout::Yolov8) => false,
            _ => across > down,
        };
        let (rows, columns) = if is_transposed { (across, down) } else { (down, across) };
        let mut table = Self {
            model,
            tensor: output.index,
            rows,
            columns,
            kind: Rows::of(model, rows),
            is_transposed,
            values: values.get(output.index).map_or(&[], |all| &all[..rows * columns]),
            boxes: None,
            spans: vec![ValueRange::EMPTY; columns],
        };
        let mut seen = Vec::new();
        for row in (0..rows).filter(|_| !values.is_empty() && columns > 4) {
            let numbers = [0, 1, 2, 3].map(|column| table.at(row, column));
            // Lists are padded with rows of 0 or -1.
            if numbers != [numbers[0]; 4] {
                seen.push(numbers);
                for column in 4..columns {
                    table.spans[column] = table.spans[column].with(table.at(row, column));
                }
            }
        }
        table.boxes = Boxes::of(seen.into_iter());
        table
    }

    /// The distance in elements from one row to the next, and from one column to the next.
    fn steps(&self) -> [usize; 2] {
        if self.is_transposed { [1, self.rows] } else { [self.columns, 1] }
    }

    fn at(&self, row: usize, column: usize) -> f32 {
        let [row_step, column_step] = self.steps();
        self.values[row * row_step + column * column_step]
    }

    /// The first column after the box that cannot hold probabilities.
    ///
    /// A keypoint in fractions stays between 0 and 1 too, but shows itself by moving down the picture
    /// with its row.
    fn first_other_column(&self) -> Option<usize> {
        let is_in_fractions = self.boxes.is_some_and(|it| it.descend_in_fractions && it.are_small);
        let moves = |column| survey::descends(self.rows, |row| self.at(row, column));
        (4..self.columns).find(|&column| {
            !self.spans[column].can_be_probabilities() || is_in_fractions && moves(column)
        })
    }

    /// Whether the objectness is always 1. YOLOv6 has none, and fills that column with ones.
    fn has_column_of_ones(&self) -> bool {
        self.boxes.is_some() && self.spans[4].least == 1.0
    }

    /// Reads the table in one layout, or gives `None` if its shape or its values rule that layout out.
    fn read_as(&self, layout: Layout) -> Option<Interpretation> {
        let decoder = match layout {
            Layout::Nms => return self.as_list(false),
            Layout::RtDetr if self.kind != Rows::Objects => return None,
            Layout::RtDetr if self.boxes.is_some_and(|it| !it.are_small) => return None,
            Layout::RtDetr => match self.as_list(true) {
                Some(list) => list.decoder,
                None => Decoder::Grid(Grid { needs_nms: false, ..self.as_grid(false, true)? }),
            },
            Layout::Yolox => Decoder::Grid(self.as_yolox()?),
            Layout::Yolov8 if self.has_column_of_ones() && self.columns > 5 => return None,
            _ => Decoder::Grid(self.as_grid(layout == Layout::Yolov5, false)?),
        };
        Some(Interpretation::new(layout, decoder))
    }

    /// Reads each row as a box, a score and a class number.
    fn as_list(&self, is_centred: bool) -> Option<Interpretation> {
        (self.columns == 6 && !self.is_transposed).then_some(())?;
        let is_whole = |row| !(self.at(row, 4) > 0.0 && self.at(row, 5).fract().abs() > 0.0);
        let is_dense = self.kind != Rows::Objects;
        if let Some(boxes) = self.boxes {
            let are_corners = boxes.are_ordered && (boxes.are_spread || !is_dense);
            let are_scores = self.spans[4].most <= *survey::PROBABILITY.end();
            (are_scores && are_corners != is_centred && (0..self.rows).all(is_whole))
                .then_some(())?;
        }
        let column = |offset| Column { tensor: self.tensor, len: 6 * self.rows, offset, step: 6 };
        let records = Records {
            extent: Extent::All(self.rows),
            columns: [column(0), column(4), column(5)],
            is_centred,
            size: self.model.size(),
            needs_nms: is_dense,
        };
        let is_deepstreams = is_dense || self.model.input().name == "input";
        let convention = if is_deepstreams {
            lists::deepstream_convention(self.kind)
        } else {
            PixelConvention::Yolov5
        };
        Some(Interpretation { layout: Layout::Nms, decoder: Decoder::Records(records), convention })
    }

    /// Reads each row as a box and a score for each class. RT-DETR's queries are always centred boxes in
    /// fractions, and for other rows the trial's values show the form.
    fn as_grid(&self, has_objectness: bool, are_queries: bool) -> Option<Grid> {
        let classes = self.classes(has_objectness)?;
        let mut map = self.map(self.rows, has_objectness);
        if are_queries || self.boxes.is_some_and(|it| it.are_small) {
            map.unit = self.model.size();
        }
        if let Some(boxes) = self.boxes.filter(|_| !are_queries) {
            // Small numbers that do not move down with the rows are offsets from a cell, not fractions.
            (!boxes.are_small || boxes.descend_in_fractions).then_some(())?;
            if boxes.are_ordered && boxes.are_spread {
                map.form = Map::CORNERS;
            }
        }
        Some(Grid::new(vec![map], classes))
    }

    /// Reads the table as YOLOX's, whose boxes are either decoded or offsets from each head's cells.
    fn as_yolox(&self) -> Option<Grid> {
        let Rows::Cells(strides) = self.kind else { return None };
        if self.boxes.is_none_or(|it| !it.are_small) {
            return self.as_grid(true, false);
        }
        self.boxes.filter(|it| !it.descend_in_fractions)?;
        let mut first_row = 0;
        let head = |&stride: &usize| {
            let [across, down] = self.model.cells(stride);
            let offset = (first_row * self.steps()[0]) as u32;
            first_row += across * down;
            let (cells_across, stride) = (across as u32, stride as f32);
            Map {
                offset,
                form: Map::OFFSETS,
                cells_across,
                stride,
                ..self.map(across * down, true)
            }
        };
        Some(Grid::new(strides.iter().map(head).collect(), self.classes(true)?))
    }

    /// The number of classes, if every column after the box can hold probabilities.
    fn classes(&self, has_objectness: bool) -> Option<usize> {
        let count = self.columns.checked_sub(4 + usize::from(has_objectness))?;
        (count > 0 && self.first_other_column().is_none()).then_some(count)
    }

    fn map(&self, rows: usize, has_objectness: bool) -> Map {
        Map::new(self.tensor, self.rows * self.columns, rows, self.steps(), has_objectness)
    }

    /// Drops the ways that other evidence speaks against, unless none would be left.
    fn narrow(&self, ways: &mut Vec<Interpretation>, classes: Option<usize>) {
        let mut prefer = |applies: bool, keeps: &dyn Fn(&Interpretation) -> bool| {
            if applies && ways.iter().any(keeps) {
                ways.retain(keeps);
            }
        };
        let (model, clues) = (self.model, self.model.clues);
        // No grid gives corners in order and a whole number in every row by chance.
        prefer(self.boxes.is_some(), &|way| way.layout == Layout::Nms);
        // That is what YOLOv5's own exporter calls the input.
        prefer(model.input().name == "images", &|way| way.layout != Layout::Nms);
        prefer(classes.is_some(), &|way| way.decoder.classes().is_none_or(|n| Some(n) == classes));
        prefer(clues.ends_in_exp, &|way| way.layout == Layout::Yolox);
        let has_graph = clues.takes_255 || clues.takes_less;
        let is_not_yolox = has_graph || self.has_column_of_ones() || model.has_yolov5s_metadata();
        prefer(is_not_yolox, &|way| way.layout != Layout::Yolox);
    }

    /// Explains why no layout fits, with a guess at what kind of model this is.
    fn why_not(&self) -> (String, Option<Task>) {
        let Some(column) = self.first_other_column() else {
            let problem = match self.boxes {
                Some(_) => {
                    "its boxes are in no known form; it may be cut off before they are decoded"
                }
                None => "its output fits no known layout",
            };
            return (problem.into(), None);
        };
        let reach = |span: &ValueRange| span.least.abs().max(span.most.abs());
        let is_list = self.kind == Rows::Objects;
        // In a list, the sixth column is the class.
        let rest = &self.spans[if is_list { 6 } else { column }.min(self.columns)..];
        let (guess, task) = match rest {
            [last] if reach(last) < 7.0 && column > 4 => {
                ("it may be a model of oriented boxes", Some(Task::Obb))
            }
            [_, _, ..]
                if column > 4
                    && rest.iter().any(|span| {
                        reach(span) > 32.0 || self.boxes.is_some_and(|it| it.are_small)
                    }) =>
            {
                ("it may be a face or pose model, with landmarks or keypoints", Some(Task::Pose))
            }
            _ => ("it may be cut off before its sigmoid", None),
        };
        let ValueRange { least, most } = self.spans[column];
        let problem = format!(
            "column {column} of its output, from {least:.2} to {most:.2}, is no probability; {guess}"
        );
        (problem, task)
    }
}
