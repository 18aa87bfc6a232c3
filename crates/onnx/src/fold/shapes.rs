//! Shape inference: the extents of a node's result that are the same in every run.

use super::{
    arithmetic,
    axes::{axes, axis, count, last_axis, measure, permutation, reduced, spans},
    evaluate,
    known::{Known, Shape},
    value::float,
};
use crate::{graph::Node, operators};

/// The shape of a node's first result, or `None` if not even its number of axes is known.
pub(super) fn infer(node: &Node, known: &Known) -> Option<Shape> {
    let input = |index| known.shape(node.input(index)).cloned();
    let extents = |index| known.extents(node.input(index));
    match node.operator {
        "Constant" => {
            Some(evaluate::literal(node)?.cells.shape().iter().map(|&n| Some(n as i64)).collect())
        }
        "ConstantOfShape" => extents(0),
        "Expand" => broadcast(input(0)?, &extents(1)?),
        "Range" => Some(vec![evaluate::range(node, known).map(|(_, _, count)| count)]),
        "Shape" => Some(vec![Some(measure(node, known)?.len() as i64)]),
        "Size" => Some(Vec::new()),
        "Split" => parts(node, known)?.into_iter().next(),
        "GatherElements" => input(1),
        "Reshape" => reshape(node, input(0), extents(1)?),
        operator if broadcasts(operator) => {
            node.inputs.iter().try_fold(Vec::new(), |all, name| broadcast(all, known.shape(name)?))
        }
        operator if keeps_shape(operator) => input(0),
        _ => derive(node, input(0)?, known),
    }
}

/// Infers the result of an operator that changes some axes of its first input's `shape`.
fn derive(node: &Node, mut shape: Shape, known: &Known) -> Option<Shape> {
    let rank = shape.len();
    match node.operator {
        "AveragePool" | "Conv" | "MaxPool" => return slide(node, shape, known),
        "Resize" | "Upsample" => return resize(node, shape, known),
        "GlobalAveragePool" | "GlobalMaxPool" => shape.get_mut(2..)?.fill(Some(1)),
        "ConvTranspose" => return spread(node, shape, known),
        operator if reduces(operator) => {
            shape = reduce(node, shape, &reduced(node, rank, known)?, Some(1));
        }
        "Flatten" => {
            let (outer, inner) = shape.split_at_checked(flattened_from(node, rank)?)?;
            shape = vec![count(&outer.into()), count(&inner.into())];
        }
        "Gemm" if rank == 2 => {
            let is_transposed = |name| node.integer(name).is_some_and(|flag| flag != 0);
            let columns = known.shape(node.input(1))?.get(usize::from(!is_transposed("transB")))?;
            shape = vec![shape[usize::from(is_transposed("transA"))], *columns];
        }
        "MatMul" => {
            let (outer, [rows, _]) = shape.split_last_chunk()?;
            let (other, [_, columns]) = known.shape(node.input(1))?.split_last_chunk()?;
            shape = [broadcast(outer.into(), &other.into())?, vec![*rows, *columns]].concat();
        }
        "Attention" => {
            let last = |index| *known.shape(node.input(index))?.last()?;
            // With three axes, the last holds all the heads, of which keys and values may have fewer.
            let joined = || shape[2]?.checked_mul(last(2)?)?.checked_div(last(1)?);
            let width = if rank == 3 { joined() } else { last(2) };
            *shape.last_mut()? = width;
        }
        "Tile" => {
            let repeats = known.extents(node.input(1)).filter(|repeats| repeats.len() == rank)?;
            shape = shape.iter().zip(repeats).map(|(&n, times)| n?.checked_mul(times?)).collect();
        }
        "TopK" => {
            let given = || Some(node.integer("k")?.cast_signed());
            let read = || *known.extents(node.input(1))?.first()?;
            shape[last_axis(node, rank)?] = given().or_else(read);
        }
        "Concat" => {
            let axis = axis(node, rank)?;
            for name in node.inputs.get(1..)? {
                let other = known.shape(name).filter(|other| other.len() == rank);
                shape[axis] = (|| shape[axis]?.checked_add(other?[axis]?))();
            }
        }
        "Gather" => {
            let axis = axis(node, rank)?;
            shape.splice(axis..=axis, known.shape(node.input(1))?.clone());
        }
        "Pad" if node.inputs.len() < 4 => {
            let pads = known.list(node, "pads", 1).filter(|pads| pads.len() == 2 * rank)?;
            for (axis, extent) in shape.iter_mut().enumerate() {
                *extent =
                    extent.and_then(|n| n.checked_add(pads[axis])?.checked_add(pads[axis + rank]));
            }
        }
        "Slice" => {
            for (axis, span) in spans(node, &shape, known)? {
                shape[axis] = span.map(|(_, _, count)| count);
            }
        }
        "Squeeze" => {
            let mut axes = axes(&known.list(node, "axes", 1)?, rank)?;
            if axes.is_empty() && !shape.contains(&None) {
                axes.extend((0..rank).filter(|&axis| shape[axis] == Some(1)));
            } else if axes.is_empty() {
                return None;
            }
            shape = (0..rank).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]).collect();
        }
        "Transpose" => shape = permutation(node, rank)?.iter().map(|&axis| shape[axis]).collect(),
        "Unsqueeze" => {
            let list = known.list(node, "axes", 1).filter(|list| !list.is_empty())?;
            let mut axes = axes(&list, rank + list.len())?;
            axes.sort_unstable();
            axes.into_iter().for_each(|axis| shape.insert(axis, Some(1)));
        }
        _ => return None,
    }
    Some(shape)
}

/// The shape of each result of a Split.
pub(super) fn parts(node: &Node, known: &Known) -> Option<Vec<Shape>> {
    let shape = known.shape(node.input(0))?;
    let axis = axis(node, shape.len())?;
    let count = node.outputs.len() as i64;
    let listed = known.list(node, "split", 1);
    let part = |index: usize| {
        let mut part = shape.clone();
        part[axis] = match listed.as_deref() {
            Some([]) => shape[axis].filter(|whole| whole % count == 0).map(|whole| whole / count),
            listed => listed.and_then(|lengths| lengths.get(index).copied()),
        };
        part
    };
    Some((0..node.outputs.len()).map(part).collect())
}

/// What a reduction leaves of `axes`. Those that are `gone` are dropped, or else become `one`.
pub(super) fn reduce<T: Clone>(node: &Node, axes: Vec<T>, gone: &[usize], one: T) -> Vec<T> {
    let kept = (node.integer("keepdims") != Some(0)).then_some(one);
    let axes = axes.into_iter().enumerate();
    axes.filter_map(|(at, axis)| if gone.contains(&at) { kept.clone() } else { Some(axis) })
        .collect()
}

/// How many axes a Flatten puts into its result's first.
pub(super) fn flattened_from(node: &Node, rank: usize) -> Option<usize> {
    let axis = node.integer("axis").map_or(1, u64::cast_signed);
    usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok()
}

/// The index of the input that gives the shape of the node's result, if it has one.
pub(super) fn sizes_input(node: &Node) -> Option<usize> {
    let index = match node.operator {
        "Reshape" => 1,
        "Resize" => 3,
        _ => return None,
    };
    (!node.input(index).is_empty()).then_some(index)
}

/// Whether an operator works element by element on inputs that it broadcasts to one shape.
pub(super) fn broadcasts(operator: &str) -> bool {
    arithmetic::compares(operator)
        || matches!(operator, "Add" | "And" | "Div" | "Max" | "Min" | "Mod" | "Mul" | "Or" | "Pow")
        || matches!(operator, "Sub" | "Sum" | "Where")
}

/// Whether an operator's result has the shape of its first input.
pub(super) fn keeps_shape(operator: &str) -> bool {
    operators::normalises(operator)
        || matches!(operator, "Abs" | "BatchNormalization" | "Cast" | "Ceil" | "Clip" | "Dropout")
        || matches!(operator, "DequantizeLinear" | "Elu" | "Erf" | "Exp" | "Floor" | "HardSigmoid")
        || matches!(operator, "HardSwish" | "Identity" | "LeakyRelu" | "Log" | "Neg" | "Not")
        || matches!(operator, "PRelu" | "QuantizeLinear" | "Reciprocal" | "Relu" | "Round")
        || matches!(operator, "Sigmoid" | "Softmax" | "Softplus" | "Sqrt" | "Tanh")
        || matches!(operator, "Celu" | "Cos" | "Gelu" | "LogSoftmax" | "Mish" | "Selu" | "Sin")
        || matches!(operator, "IsInf" | "IsNaN" | "Swish")
}

/// Whether an operator leaves one element of each of the axes that it works along.
pub(super) fn reduces(operator: &str) -> bool {
    matches!(
        operator,
        "ArgMax" | "ReduceL2" | "ReduceMax" | "ReduceMean" | "ReduceMin" | "ReduceSum"
    )
}

/// The shape to which two shapes broadcast, or `None` if they conflict.
fn broadcast(mut shape: Shape, other: &Shape) -> Option<Shape> {
    shape.splice(..0, vec![Some(1); other.len().saturating_sub(shape.len())]);
    for (extent, &other) in shape.iter_mut().rev().zip(other.iter().rev()) {
        *extent = match (*extent, other) {
            (Some(1), n) | (n, Some(1)) | (None, n) | (n, None) => n,
            (a, b) if a == b => a,
            _ => return None,
        };
    }
    Some(shape)
}

/// Resolves the `new` shape of a Reshape, in which 0 copies an `old` extent and -1 takes the rest.
fn reshape(node: &Node, old: Option<Shape>, mut new: Shape) -> Option<Shape> {
    for (axis, extent) in new.iter_mut().enumerate() {
        if *extent == Some(0) && node.integer("allowzero").unwrap_or(0) == 0 {
            *extent = old.as_ref().and_then(|old| *old.get(axis)?);
        }
    }
    if let Some(axis) = new.iter().position(|&extent| extent == Some(-1)) {
        new[axis] = Some(1);
        new[axis] = (|| count(&old?)?.checked_div(count(&new)?))();
    }
    Some(new)
}

/// The result of sliding a window over `shape`, as a convolution or a pooling does.
fn slide(node: &Node, mut shape: Shape, known: &Known) -> Option<Shape> {
    let spatial = shape.len().checked_sub(2)?;
    let mut kernel = node.integers("kernel_shape");
    if node.operator == "Conv" {
        let weights = known.shape(node.input(1))?;
        shape[1] = *weights.first()?;
        kernel = weights.get(2..)?.iter().copied().collect();
    }
    // Runtimes have not always agreed on the other ways to pad and to round.
    let plain = matches!(node.text("auto_pad"), None | Some(b"NOTSET"))
        && node.integer("ceil_mode").unwrap_or(0) == 0;
    let lists = ["pads", "strides", "dilations"].map(|name| node.integers(name));
    for (axis, extent) in shape[2..].iter_mut().enumerate() {
        let at = |list: &Option<Vec<i64>>, index: usize, default| match list {
            Some(list) => u16::try_from(*list.get(index)?).ok().map(i64::from),
            None => default,
        };
        let [pads, strides, dilations] = &lists;
        *extent = extent.filter(|_| plain).and_then(|extent| {
            let padded = extent + at(pads, axis, Some(0))? + at(pads, axis + spatial, Some(0))?;
            let reach = (at(&kernel, axis, None)? - 1) * at(dilations, axis, Some(1))? + 1;
            let room = Some(padded - reach).filter(|&room| room >= 0)?;
            Some(room.checked_div(at(strides, axis, Some(1))?)? + 1)
        });
    }
    Some(shape)
}

/// The result of a transposed convolution whose kernel is its stride, so that it enlarges evenly.
fn spread(node: &Node, mut shape: Shape, known: &Known) -> Option<Shape> {
    let (_, [filters, kernel @ ..]) = known.shape(node.input(1))?.split_first()? else {
        return None;
    };
    let is_all = |name, usual| node.integers(name).unwrap_or_default().iter().all(|&n| n == usual);
    let is_plain = is_all("pads", 0)
        && is_all("output_padding", 0)
        && is_all("dilations", 1)
        && node.attribute("output_shape").is_none()
        && node.integers("strides")?.into_iter().map(Some).eq(kernel.iter().copied());
    (is_plain && shape.len() == kernel.len() + 2).then_some(())?;
    let groups = node.integer("group").map_or(1, u64::cast_signed);
    shape[1] = filters.and_then(|filters| filters.checked_mul(groups));
    for (extent, &side) in shape[2..].iter_mut().zip(kernel) {
        *extent = extent.zip(side).map(|(extent, side)| extent * side);
    }
    Some(shape)
}

/// The result of a Resize or an Upsample, from its sizes or its scales.
fn resize(node: &Node, shape: Shape, known: &Known) -> Option<Shape> {
    if node.attribute("axes").is_some()
        || !matches!(node.text("keep_aspect_ratio_policy"), None | Some(b"stretch"))
        || node.text("coordinate_transformation_mode") == Some(b"tf_crop_and_resize")
    {
        return None;
    }
    if !node.input(3).is_empty() {
        return known.extents(node.input(3)).filter(|sizes| sizes.len() == shape.len());
    }
    let scales = known.value(node.input(if known.opset < 11 { 1 } else { 2 }))?;
    let scaled = shape.iter().zip(&scales.cells).map(|(&extent, &scale)| {
        // Just below a whole number, the floor depends on the runtime's precision, so it is
        // unknown.
        let exact = extent? as f64 * float(scale);
        (exact.floor() == f64::from(exact as f32).floor()).then_some(exact as i64)
    });
    (scales.is_float() && scales.cells.len() == shape.len()).then(|| scaled.collect())
}
