//! Telling from their names what a model's input and output tensors are for.

use bytemuck::cast_slice;
use trt::{
    DataType, OwnedInput, TensorInfo,
    ndarray::{Array2, Array3, ArrayD},
};

use super::batch::{Batch, Member};
use crate::{Error, Result, Task, checkpoint::PACKED_LOGITS};

/// What an input holds for each token.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// Its index in the vocabulary.
    Ids,
    /// Zero for padding, and one for a real token. In a packed row, each later sequence has another
    /// number of its own.
    Mask,
    /// Which of the sequence's two texts it belongs to.
    Types,
    /// Its index in the sequence.
    Positions,
}

/// What the model gives for a sequence.
#[derive(Clone, Copy, PartialEq)]
pub enum Head {
    /// Two logits for each token: that the answer starts there, and that it ends there.
    Span,
    /// A vector for each token.
    Tokens,
    /// One vector for the whole sequence.
    Pooled,
    /// A logit for each label, for the whole sequence.
    Labels,
    /// A logit for each label, for each token.
    TokenLabels,
}

/// How a model treats the token that fills out a batch.
#[derive(Clone, Copy)]
pub struct Padding {
    pub token: u32,
    /// See [`Outline::padding_position`](crate::checkpoint::Outline::padding_position).
    pub position: Option<u32>,
}

impl Padding {
    /// Writes the position of each of a sequence's tokens.
    fn number(self, ids: &[u32], positions: &mut [i32]) {
        let mut next = self.position.map_or(0, |padding| padding as i32 + 1);
        for (id, position) in ids.iter().zip(positions) {
            // A text may spell out the padding token, which then is not counted.
            let counts = Some(*id) != self.position;
            *position = if counts { next } else { *id as i32 };
            next += i32::from(counts);
        }
    }
}

/// The inputs that a model needs, and those of its outputs that the task uses.
pub struct Signature {
    inputs: Vec<(Role, TensorInfo)>,
    /// The names of the outputs to read: two for separate start and end logits, and otherwise one.
    pub outputs: Vec<String>,
    pub head: Head,
    /// The extent of the output's last axis, if it is fixed.
    pub width: Option<usize>,
}

impl Signature {
    /// Matches a model's tensors to their roles. With no `task`, the outputs decide the task.
    pub fn of(inputs: &[TensorInfo], outputs: &[TensorInfo], task: Option<Task>) -> Result<Self> {
        let inputs = inputs.iter().map(|input| Ok((role(input)?, input.clone())));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        for (needed, name) in [(Role::Ids, "input_ids"), (Role::Mask, "attention_mask")] {
            if inputs.iter().all(|(role, _)| *role != needed) {
                let cause = format!("the model has no input named {name}");
                return Err(Error::unsupported(
                    cause,
                    "export it with input_ids and attention_mask",
                ));
            }
        }
        let spans = || span_outputs(outputs).map(|found| (Head::Span, found));
        let (head, found) = match task {
            Some(Task::Answer) => spans(),
            Some(Task::Embed) => vector_output(outputs),
            Some(Task::Rerank | Task::Classify) => logits(outputs, "logits", Head::Labels)
                .or_else(|| logits(outputs, PACKED_LOGITS, Head::TokenLabels)),
            Some(Task::Tag) => logits(outputs, "logits", Head::TokenLabels),
            None => spans().or_else(|| vector_output(outputs)),
        }
        .ok_or_else(|| {
            let all: Vec<_> = outputs.iter().map(ToString::to_string).collect();
            Error::unsupported(
                format_args!("none of the model's outputs is of use here: {}", all.join(", ")),
                match task {
                    Some(Task::Rerank | Task::Classify) => "export it with logits of batch x labels",
                    Some(Task::Tag) => "export it with logits of batch x tokens x labels",
                    _ => "answers need start_logits and end_logits, or one output of batch x tokens x 2; \
                     vectors need last_hidden_state or sentence_embedding",
                },
            )
        })?;
        let width = found[0].shape.last().copied().flatten();
        let outputs = found.iter().map(|output| output.name.clone()).collect();
        Ok(Self { inputs, outputs, head, width })
    }

    /// The name of the input that takes the tokens.
    pub fn ids(&self) -> &str {
        let found = self.inputs.iter().find(|(role, _)| *role == Role::Ids);
        &found.expect("a model without one is refused").1.name
    }

    /// The named inputs for a batch. The padding that fills it out is masked.
    pub fn arrays<K>(&self, batch: &Batch<K>, padding: Padding) -> Vec<(&str, Array2<i32>)> {
        let (rows, length) = batch.shape;
        let array = |role| {
            let empty = match role {
                Role::Ids => vec![padding.token as i32; length],
                // A spare row keeps its first token, since in some models a row that attends to
                // nothing gives NaN.
                Role::Mask => Vec::from_iter((0..length).map(|at| i32::from(at == 0))),
                Role::Types => vec![0; length],
                Role::Positions => Vec::from_iter(0..length as i32),
            };
            let mut all = empty.repeat(rows);
            for Member { sequence, row, start, .. } in &batch.members {
                let slots = &mut all[row * length..][*start..length][..sequence.ids.len()];
                match role {
                    Role::Ids => slots.copy_from_slice(cast_slice(&sequence.ids)),
                    Role::Types => slots.copy_from_slice(cast_slice(&sequence.types)),
                    Role::Mask => slots.fill(*start as i32 + 1),
                    Role::Positions => padding.number(&sequence.ids, slots),
                }
            }
            Array2::from_shape_vec(batch.shape, all).expect("it has that many rows")
        };
        self.inputs.iter().map(|(role, input)| (&*input.name, array(*role))).collect()
    }

    /// Converts each of [`Self::arrays`] to the integer type that the engine takes.
    pub fn typed<'a>(&self, arrays: Vec<(&'a str, Array2<i32>)>) -> Vec<(&'a str, OwnedInput)> {
        let convert = |((name, array), data_type): ((_, Array2<i32>), _)| match data_type {
            DataType::I64 => (name, array.mapv(i64::from).into()),
            _ => (name, array.into()),
        };
        let types = self.inputs.iter().map(|(_, input)| input.data_type);
        arrays.into_iter().zip(types).map(convert).collect()
    }

    /// Joins a batch's outputs into one array of rows x tokens x values, and checks their shape.
    ///
    /// A pooled vector counts as the values of a single token.
    pub fn join(
        &self,
        mut outputs: Vec<ArrayD<f32>>,
        shape: (usize, usize),
    ) -> Result<Array3<f32>> {
        let rows = shape.0;
        let is_pooled = matches!(self.head, Head::Pooled | Head::Labels);
        let tokens = if is_pooled { 1 } else { shape.1 };
        let leading: &[_] = if is_pooled { &[rows] } else { &[rows, tokens] };
        let given = outputs[0].shape().to_vec();
        let whole = match &outputs[..] {
            [start, end] => interleave(start, end),
            _ => outputs.pop(),
        };
        let joined = whole.filter(|whole| whole.shape().starts_with(leading)).and_then(|whole| {
            let values = if self.head == Head::Span { 2 } else { whole.len() / (rows * tokens) };
            whole.into_shape_clone((rows, tokens, values)).ok()
        });
        joined.ok_or_else(|| {
            Error::unsupported(
                format_args!(
                    "output {:?} has shape {given:?} for inputs of {shape:?}",
                    self.outputs[0]
                ),
                "export the model with the batch first, then the tokens",
            )
        })
    }
}

/// Joins two arrays of one shape along a new last axis. ndarray's `stack` would leave them to be
/// reordered, one index at a time.
fn interleave(first: &ArrayD<f32>, second: &ArrayD<f32>) -> Option<ArrayD<f32>> {
    (first.shape() == second.shape()).then_some(())?;
    let [left, right] = [first, second].map(|it| it.as_standard_layout());
    let pairs =
        Vec::from_iter(left.as_slice()?.iter().zip(right.as_slice()?).map(|(a, b)| [*a, *b]));
    ArrayD::from_shape_vec([first.shape(), &[2]].concat(), pairs.into_flattened()).ok()
}

/// A tensor's name in lower case, without a suffix such as TensorFlow's `:0`.
fn base_name(tensor: &TensorInfo) -> String {
    tensor.name.split([':', '.']).next().unwrap_or_default().to_lowercase()
}

fn role(input: &TensorInfo) -> Result<Role> {
    let refuse = |why, help| Err(Error::unsupported(format_args!("input {input} {why}"), help));
    let role = match &*base_name(input) {
        "input_ids" | "input_word_ids" => Role::Ids,
        "attention_mask" | "input_mask" => Role::Mask,
        "token_type_ids" | "segment_ids" | "input_type_ids" => Role::Types,
        "position_ids" => Role::Positions,
        _ => {
            return refuse(
                "is not one of BERT's",
                "name the inputs input_ids, attention_mask (or input_mask) and, if it has them, \
                 token_type_ids (or segment_ids)",
            );
        }
    };
    if input.shape.len() != 2 || !matches!(input.data_type, DataType::I32 | DataType::I64) {
        return refuse("cannot take tokens", "export it as i32 or i64, of batch x tokens");
    }
    Ok(role)
}

/// The start and end logits, as two outputs or as one.
fn span_outputs(outputs: &[TensorInfo]) -> Option<Vec<&TensorInfo>> {
    let named =
        |word| outputs.iter().find(|output| base_name(output).split('_').any(|part| part == word));
    if let (Some(start), Some(end)) = (named("start"), named("end")) {
        return Some(vec![start, end]);
    }
    // NVIDIA's demo gives batch x tokens x 2 x 1 x 1.
    let holds_both = |output: &&TensorInfo| match &output.shape[..] {
        [_, _, Some(2), rest @ ..] => rest.iter().all(|extent| *extent == Some(1)),
        _ => false,
    };
    let found: Vec<_> = outputs.iter().filter(holds_both).collect();
    (found.len() == 1).then_some(found)
}

/// The output of this `name`, if it has the axes for `head`.
fn logits<'a>(
    outputs: &'a [TensorInfo],
    name: &str,
    head: Head,
) -> Option<(Head, Vec<&'a TensorInfo>)> {
    let axes = if head == Head::Labels { 2 } else { 3 };
    let found =
        outputs.iter().find(|output| base_name(output) == name && output.shape.len() == axes);
    found.map(|output| (head, vec![output]))
}

/// The output that has sentence vectors, or else the one that has token vectors.
fn vector_output(outputs: &[TensorInfo]) -> Option<(Head, Vec<&TensorInfo>)> {
    let known = [
        (Head::Pooled, "sentence_embedding"),
        (Head::Tokens, "last_hidden_state"),
        (Head::Tokens, "token_embeddings"),
    ];
    known.into_iter().find_map(|(head, name)| {
        outputs.iter().find(|output| base_name(output) == name).map(|output| (head, vec![output]))
    })
}
