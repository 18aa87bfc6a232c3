//! Finds the objects in one picture with the `Detector` library, on a GPU or the CPU.
//!
//!     cargo run --release -p examples --bin detect_frame -- \
//!         yolo-infer/demo/shapes.onnx yolo-infer/demo/shapes.jpg

use std::{env, error::Error, process::ExitCode};

use yolo_infer::{Detector, Frame, PixelFormat};

fn run() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let [weights, picture] = &arguments[..] else {
        return Err("usage: detect_frame WEIGHTS PICTURE".into());
    };
    let mut detector = Detector::open(weights)?;
    if let Some(reason) = detector.fallback_reason() {
        eprintln!("running on the CPU, because {reason}");
    }

    let image = image::open(picture)?.into_rgb8();
    let frame = Frame::new(&image, image.width(), image.height(), PixelFormat::Rgb)?;
    for found in detector.detect(frame)? {
        let name = &detector.names()[found.class];
        let corners = [found.left, found.top, found.right, found.bottom];
        println!("{name} {:.2} {corners:.0?}", found.confidence);
    }
    Ok(())
}

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
