//! Finds the objects in one picture with the `Detector` library, on a GPU or the CPU: as packed
//! RGB, and then with padded rows, as OpenCV and video decoders give them.
//!
//!     cargo run --release -p examples --bin detect_frame -- \
//!         yolo-infer/demo/shapes.onnx yolo-infer/demo/shapes.jpg

use std::{env, error::Error, process::ExitCode};

use image::{Rgb, RgbImage};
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
    let (width, height) = image.dimensions();
    let stride = (3 * width as usize + 1).next_multiple_of(256);
    let (bgr, (y, uv)) = (bgr_of(&image, stride), nv12_of(&image, stride));
    let frames = [
        ("RGB", Frame::new(&image, width, height, PixelFormat::Rgb)?),
        ("BGR", Frame::with_stride(&bgr, width, height, stride, PixelFormat::Bgr)?),
        (
            "NV12",
            Frame::from_planes(&[(&y, stride), (&uv, stride)], width, height, PixelFormat::Nv12)?,
        ),
    ];
    for (format, frame) in frames {
        println!("{format}:");
        for found in detector.detect(frame)? {
            let name = &detector.names()[found.class];
            let corners = [found.left, found.top, found.right, found.bottom];
            println!("  {name} {:.2} {corners:.0?}", found.confidence);
        }
    }
    Ok(())
}

fn bgr_of(image: &RgbImage, stride: usize) -> Vec<u8> {
    let mut bgr = vec![0; stride * image.height() as usize];
    for (x, y, &Rgb([r, g, b])) in image.enumerate_pixels() {
        bgr[y as usize * stride + 3 * x as usize..][..3].copy_from_slice(&[b, g, r]);
    }
    bgr
}

fn nv12_of(image: &RgbImage, stride: usize) -> (Vec<u8>, Vec<u8>) {
    let rows = image.height() as usize;
    let (mut luma, mut chroma) = (vec![0; stride * rows], vec![0; stride * rows.div_ceil(2)]);
    for (x, y, pixel) in image.enumerate_pixels() {
        let ([r, g, b], x, y) = (pixel.0.map(f32::from), x as usize, y as usize);
        luma[y * stride + x] = (16.5 + 0.257 * r + 0.504 * g + 0.098 * b) as u8;
        let uv = &mut chroma[y / 2 * stride + x / 2 * 2..];
        uv[0] = (128.5 - 0.148 * r - 0.291 * g + 0.439 * b) as u8;
        uv[1] = (128.5 + 0.439 * r - 0.368 * g - 0.071 * b) as u8;
    }
    (luma, chroma)
}

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
