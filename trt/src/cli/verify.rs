//! `trt verify`.

use std::path::PathBuf;

use trt::{
    Engine, Onnx, Plan,
    arrays::Array,
    diagnosis::verify::{self, Options},
};
use trt_console::{Report, Result};

use crate::{
    build::KindArgs,
    common::CommonArgs,
    inputs::{self, InputArgs},
    load::LoadArgs,
    source,
    syntax::{self, Named},
};

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true))]
pub struct Args {
    /// A plan
    #[arg(group = "source")]
    plan: Option<PathBuf>,

    /// The same, as trtexec spells it
    #[arg(long = "loadEngine", value_name = "PLAN", group = "source")]
    load_engine: Option<PathBuf>,

    /// The ONNX model that it was built from
    #[arg(long, value_name = "MODEL")]
    onnx: PathBuf,

    /// The shapes of seeded inputs, as in images:1x3x640x640 [default: those it was tuned for]
    #[arg(long, value_name = "SHAPES", value_delimiter = ',', value_parser = syntax::shape)]
    shapes: Vec<Named<Vec<usize>>>,

    /// The absolute tolerance [default: 0.01, less for small outputs, 0 for integers]
    #[arg(long, value_name = "X", value_parser = syntax::amount)]
    atol: Option<f64>,

    /// The tolerance relative to each value [default: 0.01, 0 for integers]
    #[arg(long, value_name = "X", value_parser = syntax::amount)]
    rtol: Option<f64>,

    #[command(flatten)]
    inputs: InputArgs,

    #[command(flatten)]
    pub common: CommonArgs,

    #[command(flatten)]
    load: LoadArgs,

    /// Run on this DLA core of a Jetson
    #[arg(long = "useDLACore", value_name = "INDEX")]
    dla_core: Option<u32>,

    /// Flags for building, which mean nothing to a plan.
    #[arg(long = "int8", aliases = ["best", "bf16", "noTF32"], hide = true)]
    #[arg(action = clap::ArgAction::Count)]
    precisions: u8,
    #[arg(long = "inputIOFormats", alias = "outputIOFormats", hide = true)]
    formats: Vec<String>,
}

pub fn run(args: &Args, report: &mut Report) -> Result<()> {
    let path = args.plan.as_ref().or(args.load_engine.as_ref()).expect("clap requires one");
    let shapes = inputs::one_shape_each(&args.shapes)?;
    let plan = Plan::read(path)?;
    let model = Onnx::read(&args.onnx)?;
    let inputs = args.inputs.read(shapes, Some(0))?;
    if args.precisions > 0 || !args.formats.is_empty() {
        source::warn_already_built();
    }
    let kind = KindArgs { dla_core: args.dla_core, ..KindArgs::default() };
    let options = args.load.options(kind, None)?;
    let engine = Engine::from_plan(&args.common.device()?, &plan, &options)?;
    verify::check_names(&engine, &model)?;
    source::describe(path, &engine, report);

    let arrays = inputs::arrays(&inputs, &engine, report)?;
    let options = Options { atol: args.atol, rtol: args.rtol, profile: inputs.profile };
    let agreement = verify::verify(&engine, &model, &Array::as_inputs(&arrays)?, &options)?;
    report.add(&agreement);
    Ok(agreement.check()?)
}
