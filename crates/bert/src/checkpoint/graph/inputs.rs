//! What the graph makes of its inputs: the tokens' embeddings, and what is added to their attention.

use trt_onnx::DataType;

use super::{Inputs, MASKED, Normalised, Writer, declare, reshape, scalar, transpose};
use crate::{Error, Result};

/// How many classes of distance MPNet tells apart. Half are for keys that follow the query.
const DISTANCE_CLASSES: usize = 32;

impl Writer<'_> {
    /// Declares an input that has an integer for each token, and returns it as tokens x batch.
    pub(super) fn input(&mut self, name: &str) -> String {
        declare(&mut self.g, name);
        transpose(&mut self.g, name, [1, 0])
    }

    /// Copies the embedding table of this `kind`, which has `rows` rows.
    fn table(&mut self, kind: &str, rows: usize) -> Result<String> {
        self.weight(
            &format!("embeddings.{kind}_embeddings.weight"),
            &[rows, self.config.hidden_size],
        )
    }

    /// The embeddings in `table` of `indices`, which is tokens x batch, with a row for each token.
    fn look_up(&mut self, table: &str, indices: &str) -> String {
        let indices = reshape(&mut self.g, indices, &[-1]);
        self.g.op("Gather", &[table, &indices])
    }

    /// The normalised sum of each token's word, type and position embeddings. `grid` is the shape
    /// of `ids`, which is tokens x batch.
    pub(super) fn embeddings(&mut self, ids: &str, grid: &str) -> Result<Normalised> {
        let words = self.table("word", self.config.vocab_size)?;
        let mut x = self.look_up(&words, ids);
        if self.family.has_token_types {
            let count = self.config.type_vocab_size.unwrap_or(2);
            let mut types = self.table("token_type", count)?;
            // RoBERTa has one type, whose embedding every token gets, and so no input for it.
            if count != 1 || self.padding_position.is_none() {
                let indices = self.input("token_type_ids");
                types = self.look_up(&types, &indices);
            }
            x = self.g.op("Add", &[&x, &types]);
        }
        let table = self.table("position", self.config.max_position_embeddings)?;
        let positions = match (self.inputs, self.padding_position) {
            (Inputs::Packed | Inputs::Numbered, _) => self.input("position_ids"),
            (Inputs::Padded, Some(padding)) => self.number_after(padding, ids),
            (Inputs::Padded, None) => {
                let positions = self.count_tokens(grid);
                self.g.op("Expand", &[&positions, grid])
            }
        };
        let positions = self.look_up(&table, &positions);
        self.add_and_normalise("embeddings.LayerNorm", &x, &positions)
    }

    /// A column that counts from zero, and is as long as a row of tokens.
    fn count_tokens(&mut self, grid: &str) -> String {
        let count = self.config.max_position_embeddings;
        let g = &mut self.g;
        let all = g.constant(&[count, 1], &Vec::from_iter(0..count as i32));
        let zero = g.constant(&[1], &[0_i64]);
        let length = g.op("Gather", &[grid, &zero]);
        g.op("Slice", &[&all, &zero, &length, &zero])
    }

    /// RoBERTa's positions: the token `padding` has that position, and the others count on from it.
    fn number_after(&mut self, padding: u32, ids: &str) -> String {
        let g = &mut self.g;
        let [padding, axis] = [padding as i32, 0].map(|value| g.constant(&[], &[value]));
        let is_padding = g.op("Equal", &[ids, &padding]);
        let counts = g.op("Not", &[&is_padding]);
        let counts = g.op_with("Cast", &[&counts], [("to", DataType::I32.into())]);
        let numbers = g.op("CumSum", &[&counts, &axis]);
        let numbers = g.op("Mul", &[&numbers, &counts]);
        g.op("Add", &[&numbers, &padding])
    }

    /// What to add to the attention scores, which are batch x heads x tokens x tokens.
    ///
    /// No integer is cast to a float, since `Builder::fp16` would then leave the scores in fp32.
    pub(super) fn mask(&mut self, mask: &str) -> String {
        let g = &mut self.g;
        let keys = reshape(g, mask, &[0, 1, 1, -1]);
        if self.inputs != Inputs::Packed {
            let choices = g.constant(&[2], &[MASKED, 0.0]);
            return g.op("Gather", &[&choices, &keys]);
        }
        // TensorRT-RTX does all this inside its attention kernel, and never stores the result.
        let queries = reshape(g, mask, &[0, 1, -1, 1]);
        let is_own = g.op("Equal", &[&keys, &queries]);
        let mask = g.op_with("Cast", &[&is_own], [("to", DataType::F32.into())]);
        let mask = scalar(g, "Sub", &mask, 1.0);
        scalar(g, "Mul", &mask, -MASKED)
    }

    /// Adds to `mask` what each head makes of the distance from a query to a key, by the weights in
    /// `table`.
    ///
    /// A packed sequence's tokens are side by side, so their distances are those within the row.
    pub(super) fn add_distances(&mut self, mask: &str, table: &str, grid: &str) -> Result<String> {
        let heads = self.config.num_attention_heads;
        let classes = self.config.relative_attention_num_buckets.unwrap_or(DISTANCE_CLASSES);
        if classes < DISTANCE_CLASSES {
            let cause =
                format!("it has {classes} relative_attention_num_buckets, and MPNet needs 32");
            return Err(Error::invalid_model(cause, "mend its config.json, or get it again"));
        }
        let stored = &self.weights.get(table, &[classes, heads])?;
        let count = self.config.max_position_embeddings;
        let distances = || -(count as i64)..count as i64;
        let of_head = |head| distances().map(move |it| stored[distance_class(it) * heads + head]);
        let biases = Vec::from_iter((0..heads).flat_map(of_head));

        let queries = self.count_tokens(grid);
        let g = &mut self.g;
        let keys = reshape(g, &queries, &[1, -1]);
        let middle = g.constant(&[], &[count as i32]);
        let keys = g.op("Add", &[&keys, &middle]);
        let indices = g.op("Sub", &[&keys, &queries]);
        let biases = g.constant(&[1, heads, 2 * count], &biases);
        let biases = g.op_with("Gather", &[&biases, &indices], [("axis", 2.into())]);
        Ok(g.op("Add", &[mask, &biases]))
    }
}

/// The class of the `distance` from a query to a key. Up to 8 each has its own, and from there each
/// doubling spans two.
fn distance_class(distance: i64) -> usize {
    let half = DISTANCE_CLASSES / 2;
    let class = match distance.unsigned_abs() as usize {
        near @ ..8 => near,
        far => (8 + (far * far / 64).ilog2() as usize).min(half - 1),
    };
    if distance > 0 { half + class } else { class }
}
