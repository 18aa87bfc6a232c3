//! Writing the nodes that take the place of one node.

use super::Fault;
use crate::{
    Error, edit,
    graph::Node,
    schema::{attribute, node},
    wire::{self, Writer},
};

/// The nodes that take the place of one.
///
/// They are written as in [`GraphBuilder::nodes`](crate::GraphBuilder::nodes). There `#0`, `#1` and
/// so on are the node's inputs, `#y`, `#y1` and so on its outputs, and `$` starts a name of our own.
pub(super) struct Rewrite<'n, 'a> {
    pub node: &'n Node<'a>,
    pub label: String,
    /// Each encoded node so far. One that is a check has the meaning of its failure.
    pub steps: Vec<(Writer, Option<Fault>)>,
    /// The node without its inputs and outputs.
    bare: Writer,
    inputs: Vec<Vec<u8>>,
    outputs: Vec<Vec<u8>>,
    /// What `$` stands for. It changes with each check, so that those may use the same names.
    prefix: String,
}

impl<'n, 'a> Rewrite<'n, 'a> {
    /// `encoded` is the node with its subgraphs lowered. No other rewrite has the same `serial`.
    pub(super) fn new(node: &'n Node<'a>, encoded: Writer, label: String, serial: usize) -> Self {
        Self {
            node,
            label,
            steps: Vec::new(),
            bare: Writer::without(&encoded.0, &[node::INPUT, node::OUTPUT]),
            inputs: node.inputs.iter().map(|name| name.to_vec()).collect(),
            outputs: node.outputs.iter().map(|name| name.to_vec()).collect(),
            prefix: format!("trt-lowered-{serial}-"),
        }
    }

    /// The error that refuses the node. `what` follows its name, as in "with 3 axes".
    pub(super) fn refusal(&self, what: &str, help: &'static str) -> Error {
        Error::unsupported(format!("{} {what}", self.label), help)
    }

    /// Changes an attribute of the node itself, or with `None` removes it.
    pub(super) fn set(&mut self, name: &str, encoded: Option<Writer>) {
        let others = wire::all(&self.bare.0, node::ATTRIBUTE)
            .filter(|other| wire::last(other, attribute::NAME) != name.as_bytes());
        self.bare = Writer::without(&self.bare.0, &[node::ATTRIBUTE])
            .each(node::ATTRIBUTE, others)
            .each(node::ATTRIBUTE, encoded);
    }

    /// `#0`, `#1` and so on, for each of the node's inputs.
    pub(super) fn input_words(&self) -> Vec<String> {
        (0..self.inputs.len()).map(|index| format!("#{index}")).collect()
    }

    /// Writes the node itself.
    pub(super) fn keep(&mut self) {
        let node = self.bare.clone().each(node::INPUT, &self.inputs);
        self.steps.push((node.each(node::OUTPUT, &self.outputs), None));
    }

    /// Writes the node's operator and attributes, with other inputs and another output.
    pub(super) fn repeat(&mut self, inputs: &[String], output: &str) {
        let inputs = inputs.iter().map(|word| self.name(word.as_bytes()));
        let node = self.bare.clone().each(node::INPUT, inputs);
        self.steps.push((node.bytes(node::OUTPUT, self.name(output.as_bytes())), None));
    }

    pub(super) fn lines(&mut self, lines: &[&str]) {
        lines.iter().for_each(|line| self.line(line));
    }

    pub(super) fn line(&mut self, line: &str) {
        self.add(crate::Node::parse(line).expect("the line is well formed").encode());
    }

    /// Writes an encoded node, whose names are in this notation.
    pub(super) fn add(&mut self, encoded: Writer) {
        let node = Node::of(&encoded.0);
        let words = node.inputs.iter().chain(&node.outputs).chain(&node.nested_names);
        let renames = words.map(|&word| (word, self.name(word))).collect();
        self.steps.push((edit::rename(&encoded.0, &renames), None));
    }

    /// Makes the run fail before the node reads its input `index`, if any of `$bad` is true.
    /// `find` writes the nodes that give `$bad`.
    pub(super) fn check_input(&mut self, index: usize, fault: Fault, find: impl FnOnce(&mut Self)) {
        self.prefix.push('+');
        find(self);
        self.pass(&format!("#{index}"), "$checked", fault);
        self.inputs[index] = self.name(b"$checked");
        self.prefix.push('+');
    }

    /// The same for the first output, which `write` computes.
    pub(super) fn check_output<T>(
        &mut self,
        fault: Fault,
        write: impl FnOnce(&mut Self) -> T,
        find: impl FnOnce(&mut Self),
    ) -> T {
        self.prefix.push('+');
        let unchecked = self.name(b"$unchecked");
        let output = std::mem::replace(&mut self.outputs[0], unchecked);
        let written = write(self);
        self.prefix.push('+');
        find(self);
        self.line("$result = Identity #y");
        self.outputs[0] = output;
        self.pass("$result", "#y", fault);
        written
    }

    /// ONNX has no operator that fails, but a Gather does when its index is out of range. The value
    /// then passes through a node that needs the Gather, so that the runtime cannot leave it out.
    fn pass(&mut self, from: &str, to: &str, fault: Fault) {
        self.lines(&["$true = Constant value_ints=1,", "$faults = ReduceSum $bad keepdims=0"]);
        self.line("$passed = Gather $true $faults");
        self.steps.last_mut().expect("one was just written").1 = Some(fault);
        self.line(&format!("{to} = Where $passed {from} {from}"));
    }

    /// The tensor for which a word stands. An input that the node lacks has an empty name.
    fn name(&self, word: &[u8]) -> Vec<u8> {
        let pick = |names: &[Vec<u8>], digits: &[u8]| {
            let index =
                digits.iter().fold(0, |index, digit| index * 10 + usize::from(digit - b'0'));
            names.get(index).cloned().unwrap_or_default()
        };
        match word {
            [b'#', b'y', digits @ ..] => pick(&self.outputs, digits),
            [b'#', digits @ ..] => pick(&self.inputs, digits),
            [b'$', own @ ..] => [self.prefix.as_bytes(), own].concat(),
            _ => word.into(),
        }
    }
}
