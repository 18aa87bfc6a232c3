//! Rewrites a convolutional network that was exported for one size of picture, for another size.
//!
//! Each axis of each tensor gets an [`Extent`], a formula in the picture's height and width, which
//! [`Step`] carries through the operators. Three things then change: the shapes that are given to
//! Reshape and Resize, each constant that has an element for every cell ([`Grid`]), and the declared
//! shapes.
//!
//! A size can also hide in a plain number, as when boxes are divided by 640 or clipped to it. So
//! once a tensor holds positions in the picture, it may meet only the constants that decoding
//! needs at any size.

use std::collections::{HashMap, HashSet};

use super::{
    axes::last_axis,
    draft::Draft,
    ends,
    extent::{Extent, Side, Size},
    follow::Step,
    grid::Grid,
    known::Known,
    shapes,
};
use crate::{
    Error, Model, Result, edit,
    graph::{Graph, Name, Node},
    schema::graph,
};

/// The most sides that one axis may be made from, which bounds the work. Five heads have ten.
const MOST_SIDES: usize = 64;

impl Model {
    /// A copy of a model for pictures of a fixed size, which takes `width` x `height` instead. It
    /// gives what an export of the same weights at that size would. A dynamic batch becomes 1.
    ///
    /// It fails unless both sizes are multiples of the network's stride, every operator is known to
    /// work at any size, and each constant that has an element for every cell is exactly a grid or
    /// is the same in all cells. YOLO's networks are like that.
    ///
    /// ```no_run
    /// let model = trt_onnx::Model::read("yolov5n.onnx")?.with_size(416, 256)?;
    /// assert_eq!(model.inputs()[0].shape, [1, 3, 256, 416].map(Some));
    /// # Ok::<(), trt_onnx::Error>(())
    /// ```
    pub fn with_size(&self, width: usize, height: usize) -> Result<Model> {
        let mut obstacle = "a side that is 0 or too large".to_owned();
        let side = |side| u16::try_from(side).ok().filter(|&side| side > 0).map(i64::from);
        let size = side(height).zip(side(width));
        size.and_then(|size| self.resize(size.into(), &mut obstacle)).ok_or_else(|| {
            let what = format!("resizing a model to {width}x{height}, with {obstacle},");
            Error::unsupported(what, "export it with the size that you want, or a dynamic one")
        })
    }

    /// Makes the resized copy. Before each step that can fail, it writes to `obstacle` what such a
    /// failure would mean, for the caller's error message.
    fn resize(&self, new: Size, obstacle: &mut String) -> Option<Model> {
        *obstacle = "inputs that are not one batch of pictures of a fixed size".into();
        let [input] = &self.inputs[..] else { return None };
        let (axes, old) = picture(&input.shape)?;
        let name = input.name.as_bytes();

        *obstacle = "a graph that is malformed or older than opset 7".into();
        let whole = Graph::of(&self.bytes).ok()?;
        let batch = HashMap::from([(name, vec![axes[0].at(old)?])]);
        let fixed = self.with_graph(ends::declare(whole.raw, &batch))?;
        let model = fixed.folded().ok()?.unwrap_or(fixed);
        let graph = Graph::of(&model.bytes).ok()?;
        let mut resizing = Resizing {
            model: &model,
            graph: &graph,
            known: Known::new(&graph, &model.inputs, model.opset.filter(|&n| n >= 7)?),
            draft: Draft::new(&graph),
            sizes: [old, new],
            axes: HashMap::from([(name, axes)]),
            positions: HashSet::new(),
            shares: HashSet::new(),
            obstacle,
        };
        graph.nodes.iter().try_for_each(|node| resizing.rewrite(node))?;

        *resizing.obstacle = "an output that does not follow from the input".into();
        let ends = graph.values(graph::OUTPUT).chain([name]);
        let lengths = ends.map(|name| Some((name, lengths(resizing.axes.get(name)?, new)?)));
        let lengths = lengths.collect::<Option<_>>()?;
        let edited = resizing.draft.finish(&graph).map_or_else(|| graph.raw.into(), |it| it.0);
        let bytes = edit::with_graph(&model.bytes, ends::declare(&edited, &lengths));
        // Ultralytics' exporter notes the size, and its other programs go by that note.
        let bytes = edit::with_metadata(&bytes, "imgsz", &format!("{new:?}"));
        Self::new(bytes, self.path.clone()).ok()
    }
}

/// The axes of an input of pictures, whose channels come first or last, and their height and width.
fn picture(shape: &[Option<usize>]) -> Option<(Vec<Extent>, Size)> {
    let &[batch, Some(a), Some(b), Some(c)] = shape else { return None };
    let lengths =
        [batch.unwrap_or(1).max(1), a, b, c].map(|n| i32::try_from(n).unwrap_or(0).into());
    let mut axes = Vec::from(lengths.map(Extent::Fixed));
    let first = if matches!(a, 1 | 3) || !matches!(c, 1 | 3) { 2 } else { 1 };
    for direction in [0, 1] {
        axes[first + direction] = Extent::Side(Side { direction, stride: 1, offset: 0 });
    }
    Some((axes, [lengths[first], lengths[first + 1]]))
}

fn lengths(axes: &[Extent], size: Size) -> Option<Vec<i64>> {
    axes.iter().map(|axis| axis.at(size)).collect()
}

/// The state of the walk through a graph.
struct Resizing<'a> {
    model: &'a Model,
    graph: &'a Graph<'a>,
    known: Known<'a>,
    draft: Draft<'a>,
    /// The old size and the new one.
    sizes: [Size; 2],
    /// The axes of each tensor that depends on the input.
    axes: HashMap<Name<'a>, Vec<Extent>>,
    /// The tensors that may hold positions in the picture, or the numbers of cells.
    positions: HashSet<Name<'a>>,
    /// The results of a Softmax, also if they have been cast or transposed since.
    shares: HashSet<Name<'a>>,
    obstacle: &'a mut String,
}

impl<'a> Resizing<'a> {
    /// Adds the next node to the draft, with its constants made for the new size.
    fn rewrite(&mut self, node: &Node<'a>) -> Option<()> {
        self.known.learn(node);
        if !node.inputs.iter().chain(&node.nested_names).any(|name| self.axes.contains_key(name)) {
            self.draft.copy(node, &node.inputs);
            return Some(());
        }
        *self.obstacle = node.describe();
        for name in node.results() {
            let axes = self.follow(node, name)?;
            self.axes.insert(name, axes);
        }
        let axes = self.axes.get(node.results().next()?)?.clone();

        let mut inputs = Vec::from_iter(node.inputs.iter().map(|name| name.to_vec()));
        if let Some(index) = shapes::sizes_input(node) {
            inputs[index] =
                self.draft.integers(lengths(&axes, self.sizes[1])?, node.input(index))?;
        }
        let reads_positions = node.arguments().any(|name| self.positions.contains(name));
        let mut gives_positions = reads_positions;
        if shapes::broadcasts(node.operator) {
            for (input, name) in inputs.iter_mut().zip(&node.inputs) {
                if !self.axes.contains_key(name) {
                    gives_positions |= self.operand(node, input, &axes, reads_positions)?;
                }
            }
        } else if reads_positions && (is_weighted(node) || !self.axes.contains_key(node.input(0))) {
            // The second case is a table, such as a grid, that is looked up by the number of a cell.
            return None;
        }
        if gives_positions {
            self.positions.extend(node.results());
        }
        self.rank(node)?;
        self.check_sum(node)?;
        self.draft.copy(node, &Vec::from_iter(inputs.iter().map(Vec::as_slice)));
        Some(())
    }

    /// The axes of one result of a node, if they hold at both sizes.
    fn follow(&mut self, node: &Node, result: Name) -> Option<Vec<Extent>> {
        let [old, new] = self.sizes;
        let was: Vec<_> = self.known.shape(result)?.iter().copied().collect::<Option<_>>()?;
        let inputs = node.inputs.iter().map(|name| self.axes.get(name).map(Vec::as_slice));
        let axes = Step { node, known: &self.known, old, inputs: inputs.collect() }.result(&was)?;
        let sides = Vec::from_iter(axes.iter().flat_map(Extent::sides));
        for side in &sides {
            if self.sizes.iter().any(|size| size[side.direction] % side.stride != 0) {
                *self.obstacle = format!("a side that is no multiple of {}", side.stride);
                return None;
            }
            // A single cell does not show which axis is which, nor what a constant does along it.
            Extent::Side(*side).at(old).filter(|&cells| cells > 1)?;
        }
        lengths(&axes, new)?;
        (sides.len() <= MOST_SIDES && lengths(&axes, old)? == was).then_some(axes)
    }

    /// Checks a constant that is broadcast to `axes`. If it has an element for each cell, it is made
    /// anew, and `name` changes. Returns whether it holds positions.
    fn operand(
        &mut self,
        node: &Node,
        name: &mut Vec<u8>,
        axes: &[Extent],
        meets_positions: bool,
    ) -> Option<bool> {
        let [old, new] = self.sizes;
        let shape = self.known.shape(name)?;
        let aligned = shape.iter().zip(&axes[axes.len().checked_sub(shape.len())?..]);
        let own =
            aligned.map(|(n, axis)| if *n == Some(1) { Extent::Fixed(1) } else { axis.clone() });
        let own = Vec::from_iter(own);
        let has_cells = own.iter().any(Extent::varies);
        if !has_cells && !meets_positions {
            return Some(false);
        }
        let stored = self.graph.constants.get(&name[..])?;
        let mut numbers = stored.floats(self.model.path())?;
        let mut holds_positions = false;
        if has_cells {
            let grid = Grid::fit(own, &numbers, old)?;
            holds_positions = grid.formulas().any(|it| it.is_position());
            numbers = grid.formulas().filter(|it| !it.is_position()).map(|it| it.start).collect();
            *name = self.draft.constant(grid.write(stored.data_type(), new)?, name);
        }
        // Decoding halves and doubles positions, and multiplies them by their cells' stride.
        let sides = Vec::from_iter(axes.iter().flat_map(Extent::sides));
        let is_stride =
            |n: f32| node.operator == "Mul" && sides.iter().any(|it| it.stride as f32 == n);
        let is_harmless = |&n: &f32| [0.0, 0.5, 1.0, 2.0].contains(&n.abs()) || is_stride(n);
        (!meets_positions || numbers.iter().all(is_harmless)).then_some(holds_positions)
    }

    /// Checks that a product of matrices sums over cells only by a Softmax's shares, as attention does.
    /// Any other such sum grows with their number, and may be divided by a constant.
    fn check_sum(&mut self, node: &Node<'a>) -> Option<()> {
        let reads_shares = node.arguments().any(|name| self.shares.contains(name));
        match node.operator {
            "Softmax" => self.shares.extend(node.results()),
            "Cast" | "Identity" | "Transpose" if reads_shares => self.shares.extend(node.results()),
            "MatMul" if !reads_shares && self.axes.get(node.input(0))?.last()?.varies() => {
                return None;
            }
            _ => {}
        }
        Some(())
    }

    /// For a node that picks the best elements along an axis, checks that there are still enough,
    /// and notes whether its indices count cells.
    fn rank(&mut self, node: &Node<'a>) -> Option<()> {
        let Some(input) = self.axes.get(node.input(0)) else { return Some(()) };
        let (axis, indices) = match node.operator {
            "ArgMax" => (super::axes::axis(node, input.len())?, *node.outputs.first()?),
            "TopK" => (last_axis(node, input.len())?, *node.outputs.get(1)?),
            _ => return Some(()),
        };
        match input[axis].varies() {
            true => self.positions.insert(indices),
            false => self.positions.remove(indices),
        };
        if node.operator == "TopK" {
            let wanted = self.known.shape(indices)?[axis]?;
            let there = input[axis].at(self.sizes[1])?;
            *self.obstacle = format!("only {there} candidates for the {wanted} that it lists");
            (wanted <= there).then_some(())?;
        }
        Some(())
    }
}

/// Whether a node combines its input with numbers of its own, in another way than by broadcasting.
fn is_weighted(node: &Node) -> bool {
    crate::operators::is_heavy(node.operator)
        || matches!(node.operator, "Clip" | "Pad")
        || shapes::keeps_shape(node.operator) && node.arguments().count() > 1
}
