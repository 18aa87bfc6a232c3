//! Cuts YOLOv5's head off a model, for a caller that decodes the raw maps itself.
//!
//! The head's convolutions have 255 filters for COCO's classes, and TensorRT-RTX runs such a number
//! many times slower than a multiple of 8. So the copy gets filters of zeros as well.

use ndarray::ArrayD;

use super::{axes::axis, draft::Draft, known::Known};
use crate::{
    Dim, Model,
    build::declaration,
    edit,
    graph::{Graph, Name, Node},
    schema::{graph, node},
    tensor,
    wire::Writer,
};

/// The number of filters is rounded up to a multiple of this.
const ALIGNMENT: usize = 8;

/// How to decode one output of a model whose head was cut off by [`Model::without_head`].
///
/// The output is batch x rows x columns x channels. Each cell has `numbers` logits for each anchor in
/// turn, and then padding.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct RawHead {
    /// The output's name.
    pub output: String,
    /// The side of a cell in pixels.
    pub stride: f32,
    /// The width and height of each anchor in pixels.
    pub anchors: Vec<[f32; 2]>,
    /// How many numbers a box has: four, the objectness and a score for each class.
    pub numbers: usize,
}

impl Model {
    /// A copy of a YOLOv5 detector that ends in its last convolutions, and how to decode each of them,
    /// in the order in which the model joins their boxes.
    ///
    /// It is `None` unless every shape is fixed, and the operators and constants after those
    /// convolutions are exactly those of YOLOv5 v7.0.
    pub fn without_head(&self) -> Option<(Model, Vec<RawHead>)> {
        let graph = Graph::of(&self.bytes).ok()?;
        let [output] = self.outputs() else { return None };
        let mut known = Known::new(&graph, &self.inputs, self.opset.filter(|&n| n >= 7)?);
        let mut draft = Draft::new(&graph);
        for node in &graph.nodes {
            known.learn(node);
            draft.copy(node, &node.inputs);
        }
        let reader = Reader { model: self, graph: &graph, known };
        let joined = reader.source(output.name.as_bytes(), "Concat")?;
        (axis(joined, 3)? == 1).then_some(())?;

        let mut heads = Vec::new();
        let mut declarations = Vec::new();
        for rows in &joined.inputs {
            let (convolution, mut head) = reader.head(rows)?;
            let [batch, filters, down, across] = reader.shape(convolution.results().next()?)?;
            let filters = filters.next_multiple_of(ALIGNMENT);
            head.output =
                String::from_utf8(reader.padded(convolution, filters, &mut draft)?).ok()?;
            let data_type = graph.constants.get(convolution.input(1))?.data_type();
            let shape = [batch, down, across, filters].map(Dim::Fixed);
            declarations.push(declaration(&head.output, data_type, Some(&shape)));
            heads.push(head);
        }
        let edited = draft.finish_at(&graph, heads.iter().map(|head| head.output.as_bytes()))?;
        let edited = Writer::without(&edited.0, &[graph::OUTPUT]).each(graph::OUTPUT, declarations);
        Some((self.with_graph(edited)?, heads))
    }
}

/// Reads a graph backwards from its output. Each method gives `None` if it finds anything else than
/// it expects.
struct Reader<'a> {
    model: &'a Model,
    graph: &'a Graph<'a>,
    known: Known<'a>,
}

impl<'a> Reader<'a> {
    /// Matches what makes one head's `rows`, and gives its convolution:
    ///
    /// ```text
    /// xy, wh, scores = split(sigmoid(transpose(reshape(convolution))))
    /// rows = reshape(concat((xy * 2 + grid) * stride, (wh * 2) ^ 2 * anchors, scores))
    /// ```
    fn head(&self, rows: Name) -> Option<(&'a Node<'a>, RawHead)> {
        let boxes = self.source(self.source(rows, "Reshape")?.input(0), "Concat")?;
        let shape @ [batch, count, down, across, numbers] = self.shape(boxes.results().next()?)?;
        let &[centres, sizes, scores] = &boxes.inputs[..] else { return None };
        let split = self.source(scores, "Split")?;
        let &[xy, wh, last] = &split.outputs[..] else { return None };
        let logits = self.source(split.input(0), "Sigmoid")?.input(0);
        let transpose = self.source(logits, "Transpose")?;
        let convolution =
            self.source(self.source(transpose.input(0), "Reshape")?.input(0), "Conv")?;
        let pair = [batch, count, down, across, 2];
        let is_in_order = [boxes, split].iter().all(|node| axis(node, 5) == Some(4))
            && last == scores
            && numbers > 5
            && transpose.integers("perm")? == [0, 1, 3, 4, 2]
            && [xy, wh, centres, sizes].iter().all(|name| self.shape(name) == Some(pair))
            && self.shape(logits)? == shape
            && self.shape(rows)? == [batch, count.checked_mul(down * across)?, numbers]
            && self.shape(convolution.results().next()?)? == [batch, count * numbers, down, across];
        is_in_order.then_some(())?;

        let (cells, stride) = self.number(centres, "Mul")?;
        let (offsets, grid) = self.table(cells, "Add", pair)?;
        let (squares, spread) = self.table(sizes, "Mul", pair)?;
        let (doubled, power) = self.number(squares, "Pow")?;
        let anchors = (0..count).map(|anchor| [0, 1].map(|side| spread[[0, anchor, 0, 0, side]]));
        let anchors = Vec::from_iter(anchors);
        let is_yolov5s = self.number(offsets, "Mul")? == (xy, 2.0)
            && self.number(doubled, "Mul")? == (wh, 2.0)
            && power == 2.0
            && grid.indexed_iter().all(|(at, &n)| n == at[3 - at[4]] as f32 - 0.5)
            && spread.indexed_iter().all(|(at, &n)| n == anchors[at[1]][at[4]]);
        let head = RawHead { output: String::new(), stride, anchors, numbers };
        is_yolov5s.then_some((convolution, head))
    }

    /// Adds a copy of a convolution that has `filters` filters and puts its channels last. Returns the
    /// name of its result.
    fn padded(&self, convolution: &Node, filters: usize, draft: &mut Draft) -> Option<Vec<u8>> {
        (convolution.integer("group").unwrap_or(1) == 1).then_some(())?;
        let mut inputs = vec![convolution.input(0).to_vec()];
        for name in convolution.arguments().skip(1) {
            let stored = self.graph.constants.get(name)?;
            let (mut shape, mut values) = (stored.shape()?, stored.floats(self.model.path())?);
            let own = std::mem::replace(shape.first_mut()?, filters);
            values.resize(values.len().checked_div(own)? * filters, 0.0);
            inputs.push(draft.constant(tensor::encode(stored.data_type(), &shape, values)?, name));
        }
        let origin = convolution.results().next()?;
        let body = Writer::without(convolution.raw, &[node::INPUT, node::OUTPUT, node::NAME]);
        let planes = draft.add(body, &Vec::from_iter(inputs.iter().map(Vec::as_slice)), origin);
        let order = edit::integers("perm", &[0, 2, 3, 1]);
        let transpose = edit::operator("Transpose").bytes(node::ATTRIBUTE, order);
        Some(draft.add(transpose, &[&planes], origin))
    }

    /// The node that makes a tensor.
    fn source(&self, name: Name, operator: &str) -> Option<&'a Node<'a>> {
        Some(&self.graph.nodes[self.graph.producer(name)?]).filter(|it| it.operator == operator)
    }

    /// A tensor's shape, which has no empty axis.
    fn shape<const RANK: usize>(&self, name: Name) -> Option<[usize; RANK]> {
        let length = |&n: &Option<i64>| usize::try_from(n?).ok().filter(|&n| n > 0);
        self.known.shape(name)?.iter().map(length).collect::<Option<Vec<_>>>()?.try_into().ok()
    }

    /// For a tensor that is made from another and a constant: that other tensor, and the constant.
    fn operands(&self, name: Name, operator: &str) -> Option<(Name<'a>, ArrayD<f32>)> {
        let node = self.source(name, operator)?;
        let stored = self.graph.constants.get(node.input(1))?;
        let values = ArrayD::from_shape_vec(stored.shape()?, stored.floats(self.model.path())?);
        Some((node.input(0), values.ok()?))
    }

    /// Like [`Self::operands`], for a constant that is one number.
    fn number(&self, name: Name, operator: &str) -> Option<(Name<'a>, f32)> {
        let (other, values) = self.operands(name, operator)?;
        let &[number] = values.as_slice()? else { return None };
        Some((other, number))
    }

    /// Like [`Self::operands`], with the constant broadcast to one entry of a batch of this `shape`.
    fn table(
        &self,
        name: Name,
        operator: &str,
        shape: [usize; 5],
    ) -> Option<(Name<'a>, ArrayD<f32>)> {
        let (other, values) = self.operands(name, operator)?;
        let entry = values.broadcast([&[1], &shape[1..]].concat())?;
        (entry.len() as i64 <= super::grid::LARGEST).then(|| (other, entry.to_owned()))
    }
}
