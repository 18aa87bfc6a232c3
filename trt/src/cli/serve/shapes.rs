//! The shapes that a served model is built for, and those that warm it up.

use std::collections::BTreeMap;

use trt::{Onnx, Session, ShapeRange, TensorInfo};
use trt_console::{Failure, Result};
use trt_serve::tensors::Config;

use crate::syntax::{self, Named};

/// How long an open first axis may be, if the configuration gives neither a batch nor a range.
const USUAL_ROWS: usize = 8;

/// An input, and a shape to run it with.
pub type Sample = (TensorInfo, Vec<usize>);

/// An input's shape, with the axes fixed that either the model or its configuration fixes.
fn known_shape(input: &TensorInfo, config: &Config) -> Vec<Option<usize>> {
    let mut listed = config.input_shape(&input.name).unwrap_or_default().into_iter();
    input.shape.iter().map(|own| own.or(listed.next().flatten())).collect()
}

/// The range of each dynamic input of an ONNX model, for a GPU.
pub fn ranges(model: &Onnx, config: &Config) -> Result<Vec<Named<ShapeRange>>> {
    let [min, opt, max] = &config.profile_shapes;
    let [min, opt, max] = [listed(min)?, listed(opt)?, listed(max)?];
    let mut ranges = Vec::new();
    for input in model.inputs().iter().filter(|input| input.fixed_shape().is_none()) {
        let range = match [&min, &opt, &max].map(|shapes| shapes.get(&input.name)) {
            [Some(min), opt, Some(max)] => Some(ShapeRange::new(min, opt.unwrap_or(max), max)),
            [None, None, None] => implied(&known_shape(input, config), model, config),
            _ => None,
        };
        let unknown = || {
            Failure::new(
                format_args!("input {input} is dynamic, and a GPU needs the range of its shapes"),
                "in config.pbtxt, fix its `dims`, or give both trt_profile_min_shapes and \
             trt_profile_max_shapes; or serve a plan from `trt build`",
            )
        };
        ranges.push((input.name.clone(), range.ok_or_else(unknown)?));
    }
    Ok(ranges)
}

/// Reads a list such as `ids:1x128,mask:1x128`.
fn listed(list: &str) -> Result<BTreeMap<String, Vec<usize>>> {
    let shapes = list.split(',').map(str::trim).filter(|text| !text.is_empty()).map(|text| {
        let problem = format!("{text:?} in config.pbtxt is not a name and a shape");
        syntax::shape(text).map_err(|_| Failure::new(problem, "write ids:1x128"))
    });
    shapes.collect()
}

/// The range of a shape that has an open batch, or is that of an Ultralytics model's pictures.
fn implied(shape: &[Option<usize>], model: &Onnx, config: &Config) -> Option<ShapeRange> {
    let (least, most): (Vec<_>, Vec<_>) = match shape[1..] {
        // Its client sends pictures of whole strides, up to the size that it was exported for.
        [Some(channels), None, None] => {
            let stride = model.metadata().get("stride")?.parse().ok()?;
            let [height, width]: [usize; 2] =
                serde_json::from_str(model.metadata().get("imgsz")?).ok()?;
            (vec![channels, stride, stride], vec![channels, height, width])
        }
        ref rest => rest.iter().map(|extent| extent.zip(*extent)).collect::<Option<_>>()?,
    };
    let [min, opt, max] = match (shape[0], config.max_batch_size) {
        (Some(fixed), _) => [fixed; 3],
        (None, 0) => [1, 1, USUAL_ROWS],
        (None, rows) => [1, rows, rows],
    };
    let whole = |rows, rest: &[usize]| [&[rows], rest].concat();
    Some(ShapeRange::new(&whole(min, &least), &whole(opt, &most), &whole(max, &most)))
}

/// A usual shape for each input, with one row if the model is batched. On the CPU nothing may tell one.
pub fn for_warming_up(session: &Session, config: &Config) -> Result<Option<Vec<Sample>>> {
    let mut samples = Vec::new();
    for input in session.inputs() {
        let mut shape = known_shape(input, config);
        if let Some(engine) = session.engine() {
            let usual = &engine.input_range(&input.name)?.opt;
            shape
                .iter_mut()
                .zip(usual)
                .for_each(|(extent, usual)| *extent = extent.or(Some(*usual)));
        }
        if let Some(rows) = shape.first_mut() {
            *rows = rows.filter(|_| config.max_batch_size == 0).or(Some(1));
        }
        let Some(shape) = shape.into_iter().collect() else { return Ok(None) };
        samples.push((input.clone(), shape));
    }
    Ok(Some(samples))
}

#[cfg(test)]
mod tests {
    use trt_onnx::{DataType::F32, GraphBuilder, shape};

    use super::*;

    #[test]
    fn a_range_comes_from_the_configuration_or_the_models_notes_or_is_refused() {
        let mut graph = GraphBuilder::new("pictures");
        graph.input("x", F32, shape!["n", 3, "h", "w"]).nodes(&["y = Add x x"]);
        graph.output("y", F32, shape!["n", 3, "h", "w"]);
        let range = |graph: &GraphBuilder, config: &Config| match ranges(
            &Onnx::from_bytes(graph.to_bytes()).unwrap(),
            config,
        ) {
            Ok(ranges) => ranges[0].1.to_string(),
            Err(failure) => failure.to_string(),
        };
        let mut config = Config::default();
        assert!(range(&graph, &config).contains("needs the range"));
        graph.metadata("stride", "32").metadata("imgsz", "[480, 640]");
        assert_eq!(range(&graph, &config), "1x3x32x32 to 8x3x480x640");
        config.max_batch_size = 4;
        assert_eq!(range(&graph, &config), "1x3x32x32 to 4x3x480x640");
        config.profile_shapes[2] = " x:2x3x9x9,".into();
        assert!(range(&graph, &config).contains("give both"));
        config.profile_shapes[0] = "x:1x3x5x5".into();
        assert_eq!(range(&graph, &config), "1x3x5x5 to 2x3x9x9");
    }
}
