//! Builds LeNet-5 in code from a `.wts` file of tensorrtx, and runs it on the GPU or else the CPU.
//!
//!     cargo run --release -p examples --bin network -- lenet5.wts

use std::{env, error::Error, process::ExitCode};

use trt::{
    Onnx, SessionOptions,
    ndarray::{Array4, Ix2},
};
use trt_onnx::{Conv, DataType::F32, Network, Pool, Wts, shape};

fn lenet(weights: Wts) -> trt_onnx::Result<Network> {
    let mut net = Network::new(weights);
    let mut x = net.input("data", F32, shape![1, 1, 32, 32])?;
    for (name, channels) in [("conv1", 6), ("conv2", 16)] {
        x = net.conv(name, &x, Conv::new(channels, 5))?; // takes conv1.weight and conv1.bias
        x = net.relu(&x)?;
        x = net.avg_pool(&x, Pool::new(2))?;
    }
    x = net.flatten(&x)?;
    for (name, features) in [("fc1", 120), ("fc2", 84)] {
        x = net.linear(name, &x, features)?;
        x = net.relu(&x)?;
    }
    x = net.linear("fc3", &x, 10)?;
    x = net.softmax(&x, 1)?;
    net.output("prob", &x)?;
    Ok(net)
}

fn run() -> Result<(), Box<dyn Error>> {
    let weights = Wts::read(env::args_os().nth(1).ok_or("usage: network LENET5.wts")?)?;
    let model = Onnx::from_bytes(lenet(weights)?.to_bytes()?)?;
    let mut session = SessionOptions::new().open_onnx(&model)?; // built once, then cached
    if let Some(reason) = session.fallback_reason() {
        eprintln!("running on the CPU, because {reason}");
    }

    let picture = Array4::<f32>::ones((1, 1, 32, 32));
    let outputs = session.run([("data", &picture)])?;
    for (digit, probability) in outputs.get::<f32, Ix2>("prob")?.iter().enumerate() {
        println!("{digit}: {probability:.5}");
    }
    Ok(())
}

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
