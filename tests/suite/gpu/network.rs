//! Networks that are built in code, on the GPU against PyTorch's results.

use trt::{Backend, Cache, Error, SessionOptions};

use crate::{
    network::{
        assert_batch_matches_single_runs, assert_matches_pytorch, check_example, dynamic, fixed,
    },
    support::{Outcome, need, tests},
};

tests! {
    every_layer_gives_pytorchs_result,
    every_layer_gives_pytorchs_result_with_a_dynamic_batch,
    widened_attention_keeps_the_images_apart,
    the_example_gives_pytorchs_result,
}

/// The inputs and the weights are exact in TF32, so this only allows for a GPU's quick `exp` and `tanh`.
const TOLERANCE: f32 = 2e-3;

fn options() -> SessionOptions {
    SessionOptions::new().backend(Backend::Gpu(0)).cache(Cache::off())
}

fn every_layer_gives_pytorchs_result() -> Outcome {
    need::engine()?;
    let model = fixed();
    assert_matches_pytorch(&model, options().open_onnx(&model).unwrap(), TOLERANCE);
    Ok(())
}

fn every_layer_gives_pytorchs_result_with_a_dynamic_batch() -> Outcome {
    need::engine()?;
    let (model, range) = dynamic();
    let prepare = |builder: trt::Builder| Ok::<_, Error>((builder.shape("x", range), None));
    assert_matches_pytorch(&model, options().open_onnx_with(&model, prepare).unwrap(), TOLERANCE);
    Ok(())
}

/// Here TF32 rounds the inputs of both products. Mixing the images would change values by about 1.
fn widened_attention_keeps_the_images_apart() -> Outcome {
    need::engine()?;
    assert_batch_matches_single_runs(options(), 3e-2);
    Ok(())
}

fn the_example_gives_pytorchs_result() -> Outcome {
    need::engine()?;
    assert!(!check_example().contains("on the CPU"));
    Ok(())
}
