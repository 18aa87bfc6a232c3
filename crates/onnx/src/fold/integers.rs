//! Moves a model's float arithmetic on sizes, such as `floor(height * 2.0)`, to integers.
//!
//! Each such float tensor gets an int64 counterpart, called its twin here. A Cast back to integers
//! and a Range then read the twin, which leaves the floats unused. The two agree as long as no
//! number passes 2^24, up to which fp32 holds every whole number.

use std::collections::HashMap;

use super::{
    draft::Draft,
    known::Known,
    value::{EXACT, MAX_RANK, Value},
};
use crate::{
    edit::{cast, operator},
    graph::{Graph, Name, Node},
    schema::node,
    types::{F32, F64, I32, I64, Types},
    wire::Writer,
};

/// The integer tensor that stands for a float one.
#[derive(Clone)]
struct Twin {
    name: Vec<u8>,
    /// If this is set, the float is the twin divided by this tensor. Such a fraction can be
    /// rounded, but takes no part in other arithmetic.
    divisor: Option<Vec<u8>>,
    /// Whether it is never negative, so that an integer division, which truncates, gives the floor.
    natural: bool,
}

/// The pass that makes twins. It is given the nodes in order.
pub(super) struct Integers<'a> {
    types: Types<'a>,
    /// The integer tensors that are made from shapes and constants alone, and whether each is never
    /// negative. Other integers, such as hashes, may be too large for a float to hold exactly.
    sizes: HashMap<Name<'a>, bool>,
    /// The twin of each float tensor that has one.
    twins: HashMap<Name<'a>, Twin>,
}

impl<'a> Integers<'a> {
    pub(super) fn new(graph: &Graph<'a>) -> Self {
        Self { types: Types::infer(graph), sizes: HashMap::new(), twins: HashMap::new() }
    }

    /// Looks at the next node, and adds to `draft` any nodes that compute its twin. Returns true if
    /// it has also written the node's replacement, so that the caller must not copy the node.
    pub(super) fn rewrite(
        &mut self,
        node: &Node<'a>,
        known: &Known,
        draft: &mut Draft<'a>,
    ) -> bool {
        let [output @ [_, ..]] = node.outputs[..] else { return false };
        let mut step = Step { node, output, known, draft, twins: &self.twins };
        if matches!(self.types.of(output), I32 | I64) {
            if let ("Cast", Some(twin)) = (node.operator, self.twins.get(node.input(0))) {
                let truncated = step.truncate(twin.clone());
                draft.copy(node, &[&truncated.name]);
                self.sizes.insert(output, truncated.natural);
                return true;
            }
            self.sizes.extend(self.size(node, known).map(|natural| (output, natural)));
        } else if let data_type @ (F32 | F64) = self.types.of(output) {
            let source = node.input(0);
            let twin = match (node.operator, self.sizes.get(source)) {
                ("Range", _) => return step.range(data_type).is_some(),
                ("Cast", Some(&natural)) if self.types.of(source) == I64 => {
                    Some(Twin { name: source.into(), divisor: None, natural })
                }
                ("Cast", Some(&natural)) => {
                    let name = step.draft.add(cast(I64), &[source], output);
                    Some(Twin { name, divisor: None, natural })
                }
                _ => step.twin(),
            };
            self.twins.extend(twin.map(|twin| (output, twin)));
        }
        false
    }

    /// `None` unless the node's result is a size, and otherwise whether it is never negative.
    fn size(&self, node: &Node, known: &Known) -> Option<bool> {
        let operands = match node.operator {
            "Shape" | "Size" => return Some(true),
            "Cast" | "Div" | "ReduceProd" => node.inputs.len(),
            _ => operands(node)?,
        };
        let mut natural = node.operator != "Sub";
        for name in node.inputs.get(..operands)? {
            let counts = |value: &&Value| value.cells.iter().all(|n| (-EXACT..=EXACT).contains(n));
            let constant = || known.value(name).filter(counts).map(is_natural);
            natural &= self.sizes.get(name).copied().or_else(constant)?;
        }
        Some(natural)
    }
}

/// What is needed to make the twin of one node's output.
struct Step<'a, 's> {
    node: &'s Node<'a>,
    output: Name<'a>,
    known: &'s Known<'s>,
    draft: &'s mut Draft<'a>,
    twins: &'s HashMap<Name<'a>, Twin>,
}

impl<'s> Step<'_, 's> {
    /// Adds the nodes that compute the output's twin, if integers give exactly the same result.
    fn twin(&mut self) -> Option<Twin> {
        let node = self.node;
        if !node.arguments().any(|name| self.twins.contains_key(name)) {
            return None;
        }
        let first = self.twins.get(node.input(0)).cloned();
        match node.operator {
            "Cast" => first,
            "Ceil" | "Floor" if first.as_ref()?.divisor.is_none() => first,
            "Floor" => first.filter(|twin| twin.natural).map(|twin| self.truncate(twin)),
            // For natural numbers, ceil(a / b) is (a + b - 1) / b.
            "Ceil" => {
                let twin = first.filter(|twin| twin.natural)?;
                let one = self.constant(&Value::new(I64, &[], vec![1])?);
                let sum = self.add("Add", &twin.name, twin.divisor.as_ref()?);
                let name = self.add("Sub", &sum, &one.name);
                Some(self.truncate(Twin { name, ..twin }))
            }
            // Below 2^24, fp32 never rounds a quotient up to a whole number, so its floor agrees.
            "Div" => {
                let a = self.whole(node.input(0))?;
                let b = self.whole(node.input(1))?;
                Some(Twin { name: a.name, divisor: Some(b.name), natural: a.natural && b.natural })
            }
            "Mul" => self.fraction(0, 1).or_else(|| self.fraction(1, 0)).or_else(|| self.alike(2)),
            // Before opset 12, these operators take only floats.
            "Max" | "Min" if self.known.opset < 12 => None,
            _ => self.alike(operands(node)?),
        }
    }

    /// Adds a copy of the node that reads the twins of its first `operands` inputs.
    fn alike(&mut self, operands: usize) -> Option<Twin> {
        let (floats, rest) =
            self.node.inputs.split_at_checked(operands).filter(|_| operands <= 2 * MAX_RANK)?;
        let twins: Vec<_> = floats.iter().map(|name| self.whole(name)).collect::<Option<_>>()?;
        let inputs: Vec<_> = twins.iter().map(|t| &*t.name).chain(rest.iter().copied()).collect();
        let body = Writer::without(self.node.raw, &[node::INPUT, node::OUTPUT, node::NAME]);
        let natural = self.node.operator != "Sub" && twins.iter().all(|twin| twin.natural);
        Some(Twin { name: self.draft.add(body, &inputs, self.output), divisor: None, natural })
    }

    /// The twin of the input `size` times the constant input `factor`, if that is a fraction with a
    /// small power of two below it, such as 0.5 or 1.25. With 0.7, the float product would be
    /// rounded.
    fn fraction(&mut self, size: usize, factor: usize) -> Option<Twin> {
        let factor = self.short(self.node.input(factor))?;
        let scaled = |bits| Some((1i64 << bits, factor.scaled(2f64.powi(bits))?));
        let (divisor, numerator) = (0..=8).find_map(scaled).filter(|&(divisor, _)| divisor > 1)?;
        let size = self.whole(self.node.input(size))?;
        let numerator = self.constant(&numerator);
        Some(Twin {
            name: self.add("Mul", &size.name, &numerator.name),
            divisor: Some(self.constant(&Value::new(I64, &[], vec![divisor])?).name),
            natural: size.natural && numerator.natural,
        })
    }

    /// Replaces a Range of floats by one of integers and a Cast. Old parsers take a Range of floats
    /// only if its bounds are stored weights.
    fn range(&mut self, data_type: u64) -> Option<()> {
        let dynamic = self.node.arguments().any(|name| self.twins.contains_key(name));
        let counted = dynamic.then(|| self.alike(3))??;
        let rest = Writer::without(self.node.raw, &[node::INPUT, node::OPERATOR]);
        self.draft
            .push(Writer([rest.0, cast(data_type).bytes(node::INPUT, counted.name).0].concat()));
        Some(())
    }

    /// Carries out a twin's pending division, which rounds towards zero.
    fn truncate(&mut self, twin: Twin) -> Twin {
        let Some(divisor) = &twin.divisor else { return twin };
        Twin { name: self.add("Div", &twin.name, divisor), divisor: None, natural: twin.natural }
    }

    /// The twin of a tensor that holds whole numbers. For a constant, one is added.
    fn whole(&mut self, name: Name) -> Option<Twin> {
        match self.twins.get(name) {
            Some(twin) => twin.divisor.is_none().then(|| twin.clone()),
            None => Some(self.constant(&self.short(name)?.scaled(1.0)?)),
        }
    }

    /// The value of a constant that is short enough to be part of a shape, and so is cheap to copy
    /// for each reader.
    fn short(&self, name: Name) -> Option<&'s Value> {
        self.known.value(name).filter(|value| value.cells.len() <= 2 * MAX_RANK)
    }

    fn constant(&mut self, value: &Value) -> Twin {
        Twin {
            name: self.draft.constant(value.write(), self.output),
            divisor: None,
            natural: is_natural(value),
        }
    }

    fn add(&mut self, name: &str, a: Name, b: Name) -> Vec<u8> {
        self.draft.add(operator(name), &[a, b], self.output)
    }
}

/// For an operator that makes whole numbers from whole numbers, how many of its first inputs hold
/// them. The rest are indices or axes.
fn operands(node: &Node) -> Option<usize> {
    match node.operator {
        "Add" | "Concat" | "Max" | "Min" | "Mul" | "Sub" => Some(node.inputs.len()),
        "Gather" | "Reshape" | "Slice" | "Squeeze" | "Unsqueeze" => Some(1),
        _ => None,
    }
}

fn is_natural(value: &Value) -> bool {
    value.cells.iter().all(|&cell| cell >= 0)
}
