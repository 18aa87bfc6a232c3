//! The checks of the features that change an engine's weights.

use ndarray::{Array2, array};
use trt_onnx::{DataType::F32, GraphBuilder, shape};

use super::features::{Result, Stop, build, compare, flat, needs, needs_int8, onnx, values};
use crate::{Builder, Cache, Device, Engine, Error, LoadOptions, WeightBudget, Weights};

/// y = x w, for a square `w`.
fn product(w: &Array2<f32>) -> GraphBuilder {
    let mut model = GraphBuilder::new("check");
    model.input("x", F32, shape![8, w.nrows()]).initializer("w", w.shape(), &flat(w));
    model.nodes(&["y = MatMul x w"]).output("y", F32, shape![8, w.nrows()]);
    model
}

pub(super) fn quantizing(device: &Device) -> Result<()> {
    needs((11, 0).., true)?;
    needs_int8(device)?;
    let (x, w) = (values((8, 256), 99), values((256, 256), 5));
    let batches =
        |index| Ok((index < 4).then(|| vec![("x".into(), values((8, 256), index).into())]));
    let engine = build(Builder::new(device).calibrate("ramps", batches), &product(&w))?;
    compare(&engine, &x, &x.dot(&w), 1.0)
}

pub(super) fn refit(device: &Device) -> Result<()> {
    let scaling = |factor: f32| {
        let mut model = GraphBuilder::new("check");
        model.input("x", F32, shape![2, 3]).initializer("factor", &[1, 1], &[factor]);
        onnx(model.nodes(&["y = Mul x factor"]).output("y", F32, shape![2, 3]))
    };
    let plan = match Builder::new(device).refittable(true).build(&scaling(3.0)?) {
        // That is the error for a driver that is older than TensorRT-RTX's CUDA.
        Err(Error::Unsupported { what, .. }) => {
            return Err(Stop::Skipped(format!("{what} is not supported")));
        }
        plan => plan?,
    };
    let (mut engine, x) = (super::features::load(device, &plan)?, values((2, 3), 0));
    engine.refit(&Weights::new().with("factor", &array![[5.0_f32]])?)?;
    compare(&engine, &x, &(&x * 5.0), 0.0)?;
    if needs((8, 5).., true).is_ok() {
        engine.refit(&Weights::from_onnx(scaling(7.0)?))?;
        compare(&engine, &x, &(&x * 7.0), 0.0)?;
    }
    Ok(())
}

pub(super) fn streaming(device: &Device) -> Result<()> {
    needs((10, 1).., true)?;
    let (x, w) = (values((8, 2048), 0), values((2048, 2048), 5));
    let plan = Builder::new(device).weight_streaming(true).build(&onnx(&product(&w))?)?;
    let options = LoadOptions::new().cache(Cache::off()).weight_budget(WeightBudget::Bytes(0));
    compare(&Engine::from_plan(device, &plan, &options)?, &x, &x.dot(&w), 0.05)
}
