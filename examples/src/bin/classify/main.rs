//! Prints the likeliest classes of pictures, from a Hugging Face ONNX export, on a GPU or the CPU.
//!
//!     optimum-cli export onnx --model microsoft/resnet-50 resnet
//!     cargo run --release -p examples --bin classify -- resnet cat.jpg
//!
//! The folder has model.onnx, config.json and preprocessor_config.json.

mod preprocess;

use std::{collections::HashMap, env, error::Error, path::Path, process::ExitCode};

use image::{DynamicImage, ImageDecoder, ImageReader, ImageResult, RgbImage};
use preprocess::Preprocessor;
use serde::{Deserialize, de::DeserializeOwned};
use trt::{
    SessionOptions, ShapeRange,
    ndarray::{Array1, ArrayView1, Ix2},
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// How many classes are printed for each picture.
const SHOWN: usize = 5;

/// The part of `config.json` that says what the logits mean.
#[derive(Deserialize)]
struct Config {
    model_type: String,
    id2label: HashMap<usize, String>,
    problem_type: Option<String>,
}

fn run() -> Result<()> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let Some((folder, pictures @ [_, ..])) = arguments.split_first() else {
        return Err("usage: classify FOLDER PICTURE...".into());
    };
    let folder = Path::new(folder);
    let config: Config = read_json(&folder.join("config.json"))?;
    let settings = read_json(&folder.join("preprocessor_config.json"))?;
    let preprocessor = Preprocessor::new(settings, &config.model_type)?;

    // An export leaves its axes open, and a plan is built for the shapes that it will get.
    let shape = ShapeRange::fixed(&preprocessor.shape());
    let options = SessionOptions::new().shape("pixel_values", shape);
    let mut session = options.open(folder.join("model.onnx"))?;
    if let Some(reason) = session.fallback_reason() {
        eprintln!("running on the CPU, because {reason}");
    }

    for path in pictures.iter().map(Path::new) {
        let help = "help: give a JPEG, PNG, BMP, TIFF or WebP file";
        let picture = read_picture(path)
            .map_err(|error| format!("cannot read {}: {error}\n{help}", path.display()))?;
        let outputs = session.run([("pixel_values", &preprocessor.apply(&picture)?)])?;
        let scores = scores(outputs.get::<f32, Ix2>("logits")?.row(0), &config);
        let mut classes = Vec::from_iter(0..scores.len());
        classes.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));

        println!("{}:", path.display());
        for class in classes.into_iter().take(SHOWN) {
            let label = config.id2label.get(&class).ok_or_else(|| {
                format!("config.json does not name class {class}\nhelp: use the model's own file")
            })?;
            println!("  {:.4} {}", scores[class], trt_io::printable(label));
        }
    }
    Ok(())
}

/// Turns logits into scores, as transformers' pipeline does.
fn scores(logits: ArrayView1<f32>, config: &Config) -> Array1<f32> {
    if config.problem_type.as_deref() == Some("multi_label_classification") || logits.len() == 1 {
        return logits.mapv(|logit| 1.0 / (1.0 + (-logit).exp()));
    }
    let largest = logits.fold(f32::NEG_INFINITY, |largest, &logit| largest.max(logit));
    let weights = logits.mapv(|logit| (logit - largest).exp());
    &weights / weights.sum()
}

/// Decodes a picture, and turns it upright if its EXIF data says so.
fn read_picture(path: &Path) -> ImageResult<RgbImage> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(picture.into_rgb8())
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || -> Result<T> { Ok(serde_json::from_str(&trt_io::read_text(path, 16)?)?) };
    let help = "give the folder that `optimum-cli export onnx` wrote for an image classifier";
    read().map_err(|error| format!("cannot read {}: {error}\nhelp: {help}", path.display()).into())
}

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
