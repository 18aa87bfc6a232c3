//! Working out how to feed a model and how to read its outputs.
//!
//! Exporters seldom say which YOLO a model is, and many layouts share a shape. So the answer is put
//! together from evidence, and where that leaves a doubt the user is asked.
//!
//! 1. [`input`] chooses the input's shape from the model's [`Signature`] and the user's [`Hints`].
//! 2. The backend runs the model once on [`Model::trial_image`].
//! 3. [`layout`] sorts the outputs by shape, and hands them to [`table`], [`heads`], [`lists`] or [`task`]. Those
//!    rule layouts out by the trial's values ([`survey`]) and by the graph ([`clues`]).
//! 4. [`pixels`] settles the input's channel order and range, and [`names`] the class names.
//!
//! The result is a [`ModelSpec`]. A new layout needs a variant of [`Layout`], and code in step 3 that
//! describes it as a [`Decoder`].

pub(crate) mod clues;
mod heads;
mod input;
mod layout;
mod lists;
pub(crate) mod names;
mod pixels;
mod survey;
mod table;
mod task;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use clues::Clues;
pub(crate) use input::MAX_SIDE;
use layout::Interpretation;
pub use layout::Layout;
pub use pixels::InputPixels;
pub(crate) use survey::PROBABILITY;
pub use task::Task;
use trt::{DataType, RawHead, TensorInfo};

use crate::{
    Error, Result,
    detect::{
        decode::Decoder,
        input_format::{Fit, InputFormat, PADDING},
    },
};

/// The tensors and the metadata that a model declares.
#[derive(Clone, Copy)]
pub(crate) struct Signature<'a> {
    pub inputs: &'a [TensorInfo],
    pub outputs: &'a [TensorInfo],
    pub metadata: &'a BTreeMap<String, String>,
}

/// The user's settings, which come before anything that the model shows.
#[derive(Debug, Clone, Default)]
pub(crate) struct Hints {
    /// Width and height.
    pub size: Option<(u32, u32)>,
    pub batch: Option<usize>,
    pub names: Option<Vec<String>>,
    /// Whether `names` give way to the model's own, if they are mostly those in another order. A
    /// dataset may number its classes in its own way, which would put the wrong name on each class.
    pub are_names_a_datasets: bool,
    pub task: Option<Task>,
    pub layout: Option<Layout>,
    pub pixels: Option<InputPixels>,
    pub anchors: Option<Vec<[f32; 2]>>,
}

/// A model whose input shape is chosen, with all the evidence about it but the trial run.
pub(crate) struct Model<'a> {
    pub signature: Signature<'a>,
    pub clues: Clues,
    pub hints: &'a Hints,
    /// The task that the metadata or the user states.
    pub task: Option<Task>,
    pub batch: usize,
    /// The input's format as far as it is known before the layout, which may change all but its shape.
    pub input_format: InputFormat,
    /// How to read the outputs, if we have cut the model's head off ourselves. Otherwise it is empty.
    pub cut_heads: &'a [RawHead],
}

/// The outputs that a model gave for [`Model::trial_image`].
pub(crate) struct Trial {
    pub shapes: Vec<Vec<usize>>,
    /// Each output's values, which start with those of that image.
    pub values: Vec<Vec<f32>>,
}

/// All that a backend needs to feed a model and to read its outputs.
#[derive(Clone)]
pub(crate) struct ModelSpec {
    pub task: Task,
    pub input_format: InputFormat,
    pub decoder: Decoder,
    pub names: Vec<String>,
}

/// One of a model's outputs. Its shape leaves out the batch axis.
struct Output<'a> {
    index: usize,
    info: &'a TensorInfo,
    shape: &'a [usize],
}

impl Signature<'_> {
    /// Every tensor's name, type and shape, for an error message.
    fn describe(&self) -> String {
        let all: Vec<_> = self.inputs.iter().chain(self.outputs).map(|t| t.to_string()).collect();
        all.join(", ")
    }

    /// The error for a model that is not a detector that we can read.
    fn refuse<T>(&self, problem: &str) -> Result<T> {
        Err(Error::Model { problem: problem.into(), tensors: self.describe() })
    }
}

impl Model<'_> {
    pub(crate) fn input(&self) -> &TensorInfo {
        &self.signature.inputs[0]
    }

    pub(crate) fn tensor_shape(&self) -> [usize; 4] {
        self.input_format.shape(self.batch)
    }

    /// Whether its output is YOLOv7's, whose length is the number of boxes in the whole batch.
    pub(crate) fn has_shared_list(&self) -> bool {
        self.task.unwrap_or_default() == Task::Detect
            && matches!(self.signature.outputs, [only] if only.shape == [None, Some(7)] && is_float(only))
    }

    /// A made-up image for the trial run. The values that the model gives for it show which columns
    /// can be probabilities, and what form the boxes have.
    pub(crate) fn trial_image(&self) -> Vec<f32> {
        let target = self.input_format.target();
        let width = self.input_format.width;
        let mut image = vec![0.0; self.input_format.len()];
        for pixel in 0..width * self.input_format.height {
            target.store(&mut image, pixel, survey::trial_pixel(pixel % width, pixel / width));
        }
        image
    }

    /// Settles the layout, the input's format and the class names.
    pub(crate) fn recognise(&self, trial: &Trial) -> Result<ModelSpec> {
        let (way, names) = self.interpret(&trial.shapes, &trial.values)?;
        let pixels = self.pixels(way.convention)?;
        let task = match way.decoder.extras() {
            Some(_) => self.task.unwrap_or(Task::Segment),
            None => self.task.unwrap_or_default(),
        };
        let (fit, padding) = match way.layout {
            _ if task == Task::Classify => (Fit::Crop, PADDING),
            Layout::Yolov8 | Layout::Nms if task != Task::Detect => (Fit::WholePixels, PADDING),
            Layout::Yolox => (Fit::Corner, PADDING),
            Layout::RtDetr => (Fit::Stretch, PADDING),
            Layout::Tensorrtx | Layout::TensorrtxV6 => (Fit::Centre, 128),
            // A list of boxes may come from any family.
            Layout::Nms if self.clues.is_yolox() => (Fit::Corner, PADDING),
            Layout::Nms if self.clues.ends_in_queries => (Fit::Stretch, PADDING),
            _ => (Fit::Centre, PADDING),
        };
        tracing::debug!("the model's layout is {}, and it takes {pixels:?}", way.layout);
        let input_format = InputFormat {
            is_bgr: pixels.is_bgr(),
            is_to_255: pixels.is_to_255(),
            fit,
            padding,
            ..self.input_format
        };
        Ok(ModelSpec { task, input_format, decoder: way.decoder, names })
    }

    /// Like [`Self::recognise`], from the declared shapes alone, for a model that cannot have its trial
    /// run. It is `None` if those are dynamic, and an error if they fit several layouts.
    pub(crate) fn recognise_untried(&self) -> Option<Result<ModelSpec>> {
        Some(self.recognise(&Trial { shapes: self.declared_shapes()?, values: Vec::new() }))
    }

    /// Reports what the declared shapes already show to be wrong, before minutes go into a build.
    pub(crate) fn check(&self) -> Result<()> {
        match self.declared_shapes().map(|shapes| self.interpret(&shapes, &[])) {
            // The trial run may settle it.
            None | Some(Ok(_) | Err(Error::Ambiguous { .. })) => Ok(()),
            Some(Err(error)) => Err(error),
        }
    }

    /// The outputs' shapes, if the model declares them in full.
    fn declared_shapes(&self) -> Option<Vec<Vec<usize>>> {
        let shape = |output: &TensorInfo| {
            let (batch, rest) = output.shape.split_first()?;
            [Some(batch.unwrap_or(self.batch))].iter().chain(rest).copied().collect()
        };
        self.signature.outputs.iter().map(shape).collect()
    }

    /// How to read outputs of these shapes and values, and the name of each class.
    fn interpret(
        &self,
        shapes: &[Vec<usize>],
        values: &[Vec<f32>],
    ) -> Result<(Interpretation, Vec<String>)> {
        let own = || names::of_model(self.signature.metadata);
        let gives_way = |given: &Vec<String>| {
            let own = own().ok().flatten().filter(|_| self.hints.are_names_a_datasets);
            own.is_some_and(|own| names::are_renumbered(&own, given))
        };
        let given = self.hints.names.clone().filter(|given| !gives_way(given));
        let given = given.map_or_else(own, |names| Ok(Some(names)))?;
        // The number of the model's own names is evidence of its layout, even if the user's are wrong.
        let count = own().ok().flatten().as_ref().or(given.as_ref()).map(Vec::len);
        let way = match self.has_shared_list() {
            true => lists::shared(self, values)?,
            false => layout::recognise(self, &self.outputs(shapes)?, values, count)?,
        };
        if let Some(asked) = self.hints.layout.filter(|asked| *asked != way.layout) {
            return self.signature.refuse(&format!("its layout is {}, not {asked}", way.layout));
        }
        // COCO has objects, and no classes of whole pictures.
        let is_picture = matches!(way.decoder, Decoder::Classes(_));
        let given = given.or(way.decoder.classes().filter(|_| is_picture).map(names::numbered));
        let names = names::fit(given, way.decoder.classes().or(count))?;
        Ok((way, names))
    }

    /// Pairs each output with its shape, and checks that it has a part for each image whose length fits
    /// in 32 bits.
    fn outputs<'a>(&'a self, shapes: &'a [Vec<usize>]) -> Result<Vec<Output<'a>>> {
        let output = |(index, (info, shape)): (usize, (&'a TensorInfo, &'a Vec<usize>))| {
            let len = shape.iter().fold(1_usize, |len, &extent| len.saturating_mul(extent));
            match shape.split_first() {
                Some((&batch, shape))
                    if batch == self.batch && (1..1 << 32).contains(&(len / batch)) =>
                {
                    Ok(Output { index, info, shape })
                }
                _ => self.signature.refuse("an output does not have a part for each image"),
            }
        };
        self.signature.outputs.iter().zip(shapes).enumerate().map(output).collect()
    }

    /// The input's width and height.
    fn size(&self) -> [f32; 2] {
        [self.input_format.width as f32, self.input_format.height as f32]
    }

    /// How many cells a head of this stride has, across and down.
    fn cells(&self, stride: usize) -> [usize; 2] {
        [self.input_format.width, self.input_format.height].map(|side| side.div_ceil(stride))
    }

    /// Whether it has the metadata that YOLOv5's and Ultralytics' exporters write.
    fn has_yolov5s_metadata(&self) -> bool {
        ["stride", "names"].iter().all(|key| self.signature.metadata.contains_key(*key))
    }

    /// Whether its classes have no names, or start as COCO's do.
    fn may_be_of_coco(&self) -> bool {
        let own = names::of_model(self.signature.metadata).ok().flatten();
        let known = own.as_ref().or(self.hints.names.as_ref());
        known.is_none_or(|known| known.iter().zip(&names::COCO_NAMES[..3]).all(|(a, b)| a == b))
    }

    /// The error for a model whose layout has to be named. `help` ends with the values of `--layout`.
    fn unclear_layout<T>(&self, question: &str, help: &str) -> Result<T> {
        self.unclear(question, &format!("{help} (`DetectorBuilder::layout`)"))
    }

    /// The error for a model that needs a setting from the user.
    fn unclear<T>(&self, question: &str, help: &str) -> Result<T> {
        let tensors = self.signature.describe();
        Err(Error::Ambiguous { question: question.into(), tensors, help: help.into() })
    }
}

fn is_float(tensor: &TensorInfo) -> bool {
    matches!(tensor.data_type, DataType::F16 | DataType::F32)
}
