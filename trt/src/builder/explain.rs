//! For a model that TensorRT cannot parse or build: the node that is the cause, and a remedy.

use trt_onnx::{DataType, NodeView};

use crate::{Error, Flavor, Onnx, Release};

const WITHOUT_NMS: &str = "export the model without NMS, which yolo-infer does by itself: with \
                           `nms=False` for Ultralytics, and without `--end2end` for YOLOv7";

/// The error for the parser's `problems`. Those for which it gave a node start with that node.
pub(super) fn parse_failure(release: Release, model: &Onnx, mut problems: Vec<String>) -> Error {
    problems.dedup();
    for problem in &mut problems {
        // That word is all that the parser says of an operator that it knows and does not have.
        if let Some(node) = problem.strip_suffix("): false") {
            *problem = format!("{node}): {release} does not have this operator");
        } else if problem == "Unsupported reduction type" {
            let is_it = |node: &NodeView| {
                node.operator() == "ScatterElements"
                    && node.text("reduction").is_some_and(|it| it != "none")
            };
            *problem = nodes(model, is_it).map_or(problem.clone(), |it| format!("{it}: {problem}"));
        }
    }
    let mut help = parse_help(release, &problems);
    let is_about_a_type = |problem: &String| {
        ["Failed to convert ONNX date type", "Failed to import initializer"]
            .iter()
            .any(|part| problem.contains(part))
    };
    if problems.iter().any(is_about_a_type)
        && let Some(problem) = foreign_type(model)
    {
        problems.retain(|problem| !is_about_a_type(problem));
        if problems.is_empty() {
            help = "export the model with that tensor as floats, int32, int64 or bool".into();
        }
        problems.insert(0, problem);
    }
    Error::Parse { name: model.name(), problems, help }
}

/// Describes the first input or weight whose type no TensorRT has, or else only the newest.
fn foreign_type(model: &Onnx) -> Option<String> {
    let is_foreign = |it| matches!(it, DataType::Unknown | DataType::U32 | DataType::U64);
    let sources = || model.graph().source_types();
    let newest = || sources().find(|it| it.1 == DataType::E8m0);
    let (tensor, _) = sources().find(|it| is_foreign(it.1)).or_else(newest)?;
    let problem = format!("tensor {tensor:?} has a type that this TensorRT does not take");
    Some(readers(model, tensor).map_or(problem.clone(), |nodes| format!("{nodes}: {problem}")))
}

fn parse_help(release: Release, problems: &[String]) -> String {
    let names = |part: &str| problems.iter().any(|problem| problem.contains(part));
    let is_nms = ["(EfficientNMS", "(BatchedNMS", "(NonMaxSuppression)"].into_iter().any(names);
    let takes_plugins = release.flavor != Flavor::Rtx;
    match release.flavor {
        _ if is_nms => WITHOUT_NMS.into(),
        Flavor::Rtx if names("(NonZero)") => format!(
            "{release} has no NonZero. If the model has NMS inside, {WITHOUT_NMS}. If it indexes by \
             a mask, leave that step to your program"
        ),
        _ if takes_plugins => "export the model with another opset, simplify it, or load the \
                               plugin that has this operator with --plugin (`trt::load_plugin`, or \
                               `trt::plugin::register` for one in Rust)"
            .into(),
        _ => format!(
            "export the model with another opset, or simplify it. {release} takes no plugins, so a \
             custom operator needs the full TensorRT"
        ),
    }
}

/// Makes a build's `error` name its cause or its node, where TensorRT's log tells them.
pub(super) fn build_failure(release: Release, model: &Onnx, mut error: Error) -> Error {
    if let Error::TensorRt { call, message, .. } = &mut error {
        if let Some(known) = known_cause(release, model, message) {
            return known;
        }
        call.extend(culprit(model, message).map(|nodes| format!(" at {nodes}")));
    }
    error
}

/// Makes an `error` that asks for a shape tensor's values say which node needs them. An input such
/// as a list of axes is one, and its user may well not know that.
pub(super) fn shape_failure(model: &Onnx, mut error: Error) -> Error {
    if let Error::BuildShape { input, problem } = &mut error
        && problem.starts_with("is a shape tensor")
    {
        let is_it = |name: &str| input.starts_with(&format!("{name:?} "));
        let nodes = nodes(model, |node| node.inputs().any(is_it));
        problem.extend(nodes.map(|nodes| format!("\n  it is read by {nodes}")));
    }
    error
}

/// TensorRT parses some things that it cannot build, and then reports only an internal assertion.
fn known_cause(release: Release, model: &Onnx, message: &str) -> Option<Error> {
    if message.contains("Attention operation was not supported by a dedicated kernel")
        && let Some(nodes) = nodes(model, |node| node.operator() == "Attention")
    {
        return Some(Error::unsupported(
            format!("{nodes} with these types and sizes on {release}"),
            "export the model with an opset below 23, in which attention is spelled out",
        ));
    }
    if message.contains("unsupported by tensor's allowed TensorFormats")
        && let Some((start, _)) = message.split_once(": has dataType ")
    {
        let tensor = start.split_once("Error (").map_or(start, |it| it.1);
        return Some(Error::unsupported(
            format!("the layout that was asked for tensor {tensor:?}, with its type,"),
            "give it a type that the layout holds, as in fp16:hwc8, or use the layout chw",
        ));
    }
    if release.flavor != Flavor::Rtx {
        return None;
    }
    if message.contains("has no runners that implement it")
        && let Some(node) = nms_node(model)
    {
        return Some(Error::unsupported(format!("{node} on {release}"), WITHOUT_NMS));
    }
    if message.contains("Data-dependent shapes are only allowed") {
        let what = format!("NMS or another data-dependent shape in a branch or loop on {release}");
        return Some(Error::unsupported(what, WITHOUT_NMS));
    }
    if message.contains("CHECK(dtype == myelinTypeFloat") && model.graph().is_quantized() {
        return Some(Error::unsupported(
            format!("an INT8 convolution on {release}"),
            "build in fp16, with no calibration and from a model with no Q/DQ nodes, or use \
             TensorRT-RTX 1.7 or the full TensorRT",
        ));
    }
    None
}

/// The nodes that a build's `message` is about. TensorRT names layers and tensors, and no operator.
fn culprit(model: &Onnx, message: &str) -> Option<String> {
    let tensor = message.split_once("(Tensor ").and_then(|it| it.1.split_once(" has datatype "));
    match tensor {
        Some((tensor, rest)) if rest.contains("is not consumed") => return readers(model, tensor),
        Some((tensor, _)) => return nodes(model, |node| node.outputs().any(|it| it == tensor)),
        None if message.contains("makeScopeNodesContiguous") => {
            return nodes(model, |node| matches!(node.operator(), "If" | "Loop" | "Scan"));
        }
        None => {}
    }
    // A foreign node is many nodes fused, and is named after the first and the last of them.
    let message = message.split("ForeignNode[").next()?;
    let named = model.graph().node_views().filter_map(|node| {
        let layer = match node.name() {
            "" => format!("node_of_{}", node.outputs().next()?),
            name => name.into(),
        };
        mentions(message, &layer).then_some((layer.len(), node))
    });
    Some(named.max_by_key(|(length, _)| *length)?.1.to_string())
}

/// Whether `message` has the name of a `layer`, to which the parser may have added `_something`.
/// A name that is a plain word or a number could be there by chance, and never counts.
fn mentions(message: &str, layer: &str) -> bool {
    let is_whole = |(start, _)| {
        !message[..start].ends_with(|it: char| it.is_alphanumeric() || "_/".contains(it))
            && !message[start + layer.len()..].starts_with(char::is_alphanumeric)
    };
    layer.contains(['_', '/']) && message.match_indices(layer).any(is_whole)
}

fn readers(model: &Onnx, tensor: &str) -> Option<String> {
    nodes(model, |node| node.inputs().any(|input| input == tensor))
}

/// The first node that is `wanted`, and how many others are.
fn nodes(model: &Onnx, wanted: impl Fn(&NodeView) -> bool) -> Option<String> {
    let mut found = model.graph().node_views().filter(wanted);
    let first = found.next()?;
    Some(match found.count() {
        0 => first.to_string(),
        more => format!("{first} or {more} more"),
    })
}

/// The first NonMaxSuppression in the model's main graph, as messages name it.
pub(super) fn nms_node(model: &Onnx) -> Option<String> {
    model.node_descriptions().find(|node| node.ends_with("(NonMaxSuppression)"))
}

#[cfg(test)]
mod tests {
    use super::mentions;

    #[test]
    fn a_layer_is_mentioned_only_by_its_whole_name() {
        let message = "Error Code 4: API Usage Error (/head/Conv_12_output: node_of_y is wrong)";
        assert!(mentions(message, "/head/Conv_12") && mentions(message, "node_of_y"));
        for other in ["/head/Conv_1", "/Conv_12", "Conv_12", "4", "Error", ""] {
            assert!(!mentions(message, other), "{other}");
        }
    }
}
