//! `trt run`.

use std::path::PathBuf;

use serde_json::json;
use trt::{
    ContextOptions,
    arrays::{Array, npy},
    destination,
};
use trt_console::{Report, Result};

use crate::{
    build::Purpose,
    common::CommonArgs,
    inputs::{self, InputArgs},
    source::SourceArgs,
};

/// The arguments of `run`.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The folder for the outputs, one NAME.npy each
    #[arg(short, long, value_name = "FOLDER", default_value = "outputs")]
    output: PathBuf,

    #[command(flatten)]
    inputs: InputArgs,

    #[command(flatten)]
    pub common: CommonArgs,

    #[command(flatten)]
    source: SourceArgs,
}

pub fn run(args: &Args, report: &mut Report) -> Result<()> {
    destination::check_folder(&args.output)?;
    let read: Vec<_> = args.inputs.paths().chain(args.source.paths()).collect();
    args.source.build.check_timing_cache(&read)?;
    let inputs = args.inputs.read(inputs::one_shape_each(&args.source.shapes.shapes)?, None)?;
    let engine = args.source.load(&args.common, &inputs, Purpose::Results, report)?;
    let names = npy::file_names(engine.outputs().iter().map(|tensor| &*tensor.name));
    let paths: Vec<_> = names.iter().map(|name| args.output.join(name)).collect();
    paths.iter().try_for_each(|path| destination::check(path, npy::KIND, &read))?;

    let given = inputs::arrays(&inputs, &engine, report)?;
    let mut context = engine.context_with(&ContextOptions::new().profile(inputs.profile))?;
    let outputs = context.run(Array::as_inputs(&given)?)?;
    let arrays = engine.outputs().iter().map(|tensor| Array::of_output(&outputs, tensor));
    let arrays = arrays.collect::<Result<Vec<_>, _>>()?;
    destination::write(
        npy::KIND,
        paths.iter().map(PathBuf::as_path).zip(arrays.iter().map(npy::encode)),
    )?;

    let mut written = Vec::new();
    for (array, path) in arrays.iter().zip(&paths) {
        report.row("Output", format!("{array}, in {}", path.display()));
        let mut fields = json!(array);
        fields["file"] = path.to_string_lossy().into();
        written.push(fields);
    }
    report.value("outputs", written);
    Ok(())
}
