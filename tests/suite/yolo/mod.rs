//! `yolo-infer` and the `Detector` library. Here they run on the CPU.

pub mod counting;
pub mod exports;
pub mod formats;
pub mod frames;
pub mod jobs;
pub mod layouts;
pub mod library;
pub mod limits;
pub mod nvdec;
pub mod outputs;
pub mod page;
pub mod pictures;
pub mod secrets;
pub mod shards;
pub mod sizes;
pub mod sources;
pub mod streams;
pub mod tasks;
pub mod track;
pub mod val;
pub mod val_reference;
pub mod val_tasks;
pub mod video;
pub mod weights;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use crate::support::{
    Run, Sandbox, Skip, need,
    onnx::{F32, I64, Model},
    repository,
};

pub const DETECT: &str = "yolo-infer detect --device cpu";
const DEMO_PICTURE: &str = "yolo-infer/demo/shapes.jpg";

/// What the demo model says of the demo picture.
pub const SHAPES: &str = "2 circles, 1 square, 3 triangles, 1 star";

pub fn demo_jpeg() -> Vec<u8> {
    fs::read(repository(DEMO_PICTURE)).unwrap()
}

pub fn sandbox() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.set("NO_PROXY", "*").set("no_proxy", "*").set("DISPLAY", "").set("WAYLAND_DISPLAY", "");
    sandbox
}

/// A model of one class that takes no time. Its boxes are made of pixels' values.
pub fn quick_model() -> Vec<u8> {
    let places: Vec<i64> = (0..63 * 6).map(|place| place * 8).collect();
    Model::default()
        .input("images", F32, &[1, 3, 32, 32])
        .constant("places", I64, &[63, 6], &places)
        .constant("scales", F32, &[6], &[32.0_f32, 32.0, 16.0, 16.0, 0.8, 0.8])
        .constant("mix", F32, &[3, 3, 1, 1], &[0.8_f32, 0.1, 0.1, 0.1, 0.8, 0.1, 0.1, 0.1, 0.8])
        .pointwise("images", "mix", "mixed")
        .node("Flatten", &["mixed"], "flat")
        .node_with("Gather", &["flat", "places"], "rows", &[("axis", 1)])
        .node("Mul", &["rows", "scales"], "output0")
        .output("output0", F32, &[1, 63, 6])
        .bytes()
}

/// A model that tells what it was shown. It finds three boxes, whose confidences are the mean red,
/// green and blue of its input.
pub fn colour_meter() -> Vec<u8> {
    let (mut rows, mut places) = (vec![0.0_f32; 252 * 8], vec![0.0_f32; 3 * 252 * 8]);
    for (number, row) in rows.chunks_mut(8).enumerate() {
        row[..5].copy_from_slice(&[32.0, 32.0, 40.0, 40.0, f32::from(number < 3)]);
    }
    (0..3).for_each(|channel| places[channel * 252 * 8 + channel * 8 + 5 + channel] = 1.0);
    Model::default()
        .input("images", F32, &[1, 3, 64, 64])
        .constant("rows", F32, &[1, 252, 8], &rows)
        .constant("places", F32, &[3, 252 * 8], &places)
        .constant("shape", I64, &[3], &[1_i64, 252, 8])
        .node("GlobalAveragePool", &["images"], "pooled")
        .node("Flatten", &["pooled"], "means")
        .node("MatMul", &["means", "places"], "flat")
        .node("Reshape", &["flat", "shape"], "scores")
        .node("Add", &["rows", "scores"], "output0")
        .output("output0", F32, &[1, 252, 8])
        .bytes()
}

/// A sandbox with that model, as `meter.onnx`.
pub fn with_meter() -> Sandbox {
    let sandbox = sandbox();
    sandbox.write("meter.onnx", colour_meter());
    sandbox
}

pub const METER: &str = "yolo-infer detect --device cpu --weights meter.onnx";

/// Saves a picture of one colour.
pub fn plain(sandbox: &Sandbox, name: &str, colour: [u8; 3], (width, height): (u32, u32)) {
    image::RgbImage::from_pixel(width, height, colour.into())
        .save(sandbox.write(name, ""))
        .unwrap();
}

/// Every file below a folder, but the hidden ones of `--resume` and of recordings.
pub fn files(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
        if name == ".resume" || name.ends_with(".segments") {
            continue;
        } else if path.is_file() {
            found.insert(name, fs::read(path).unwrap());
        } else {
            let below = files(&path).into_iter();
            found.extend(below.map(|(file, bytes)| (format!("{name}/{file}"), bytes)));
        }
    }
    found
}

fn names(folder: &Path) -> Vec<String> {
    files(folder).into_keys().collect()
}

/// The boxes in a line of `--json`.
pub fn boxes(line: &Value) -> &[Value] {
    line["detections"].as_array().unwrap_or_else(|| panic!("no boxes in {line}"))
}

/// Runs ffmpeg in the sandbox, where the demo picture is `shapes.jpg`.
pub fn ffmpeg(sandbox: &Sandbox, flags: &str) -> Result<(), Skip> {
    need::program("ffmpeg")?;
    sandbox.write("shapes.jpg", demo_jpeg());
    let mut command = sandbox.prepare(Command::new("ffmpeg"));
    let said = Run::of(command.args(["-v", "error", "-y"]).args(flags.split(' '))).exits(0);
    assert_eq!(said.stderr, "");
    Ok(())
}

/// A video's codec, width, height, rate and count of frames.
pub fn probe(video: PathBuf) -> Vec<String> {
    let entries = "stream=codec_name,width,height,r_frame_rate,nb_read_frames";
    let flags = ["-v", "quiet", "-count_frames", "-of", "csv=p=0", "-show_entries", entries];
    let said = Run::of(Command::new("ffprobe").args(flags).arg(video)).exits(0).stdout;
    said.trim().split(',').map(String::from).collect()
}

/// Leaves only these programs on the sandbox's `PATH`.
fn only_programs(sandbox: &mut Sandbox, programs: &[&str]) -> Result<(), Skip> {
    fs::create_dir_all(sandbox.path("bin")).unwrap();
    for program in programs {
        sandbox.link(&format!("bin/{program}"), need::program(program)?);
    }
    let folder = sandbox.path("bin");
    sandbox.set("PATH", folder);
    Ok(())
}
