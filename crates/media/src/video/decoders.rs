//! The decoders that can read a source, and the pipelines of those that are GStreamer's.

use std::path;

use trt_fetch::url;

use super::{Camera, Tool, jetson, mp4, rtp};
use crate::source::{Kind, Origin, Source};

/// One way to decode a source.
pub enum Decoder {
    Ffmpeg {
        camera: Camera,
        /// Whether a camera is asked for Motion JPEG.
        as_jpeg: bool,
    },
    /// ffmpeg, for the first frame alone.
    FirstFrame,
    Gstreamer {
        /// It writes its frames to descriptor 0, since some elements print to standard output.
        pipeline: String,
        colours: rtp::Colours,
    },
}

/// The decoders to try in turn, until one gives a frame. There is at least one if
/// [`Tool::for_reading`] succeeds.
pub fn for_source(source: &Source, camera: Camera) -> Vec<Decoder> {
    let origin = &source.origin;
    let camera = if origin.is_camera() { camera } else { Camera::default() };
    let gstreamer = |start: String, has_full_range| {
        let packets = rtp::ELEMENTS;
        let is_live = source.kind == Kind::Live;
        let pipeline = format!(
            "{start} ! videoconvert ! video/x-raw,format=I420 ! {packets} ! fdsink fd=0 sync={is_live}"
        );
        let colours = rtp::Colours { has_full_range, is_of_jetson: start.contains("nvvidconv") };
        Decoder::Gstreamer { pipeline, colours }
    };
    let mut all = Vec::new();
    if jetson::has_elements() {
        all.extend(on_hardware(origin, camera).map(|start| gstreamer(start, false)));
    }
    // Only a Jetson's own elements can read a CSI camera.
    if matches!(origin, Origin::Csi(_)) {
        return all;
    }
    // Most USB cameras reach a large size at a good rate only in JPEG.
    let is_demanding = camera.size.is_some() || camera.rate.is_some();
    let tool = Tool::for_reading(origin).unwrap_or(Tool::Ffmpeg);
    for as_jpeg in is_demanding.then_some(true).into_iter().chain([false]) {
        all.push(match tool {
            Tool::Gstreamer => gstreamer(
                in_software(origin, camera, as_jpeg),
                origin.path().is_some_and(mp4::has_full_range),
            ),
            Tool::Ffmpeg => Decoder::Ffmpeg { camera, as_jpeg },
        });
    }
    all
}

/// The start of a pipeline that decodes on a Jetson's hardware.
fn on_hardware(origin: &Origin, camera: Camera) -> Option<String> {
    let to_cpu = jetson::to_cpu(camera.flip.map_or(0, |flip| flip.spellings().nvvidconv));
    Some(match origin {
        Origin::Csi(sensor) => {
            let size = camera.size.or(Some((1280, 720)));
            let rate = camera.rate.or(Some(30));
            let caps = Camera { size, rate, ..camera }.caps();
            format!(
                "nvarguscamerasrc sensor-id={sensor} ! video/x-raw(memory:NVMM),format=NV12{caps} ! {to_cpu}"
            )
        }
        Origin::Camera(path) => {
            // Left to itself, `v4l2src` takes a camera's largest size.
            let limit = if camera.size.is_none() { ",width=[1,1280],height=[1,720]" } else { "" };
            let source = v4l2(path);
            let caps = camera.caps();
            format!("{source} ! image/jpeg{caps}{limit} ! nvv4l2decoder mjpeg=1 ! {to_cpu}")
        }
        Origin::File(_) | Origin::Url(_) => format!("{} ! {to_cpu} ! {UPRIGHT}", by_uri(origin)),
        _ => return None,
    })
}

/// The start of a pipeline that decodes on the CPU.
fn in_software(origin: &Origin, camera: Camera, as_jpeg: bool) -> String {
    match origin {
        // A pipeline that was written for OpenCV ends in an `appsink`, which this crate's sink
        // replaces.
        Origin::Gstreamer(given) => match given.rsplit_once('!') {
            Some((start, last)) if last.trim_start().starts_with("appsink") => start.into(),
            _ => given.clone(),
        },
        Origin::Camera(path) => {
            let decode = match (as_jpeg, camera.caps()) {
                (true, caps) => format!("image/jpeg{caps} ! jpegdec"),
                (false, caps) if caps.is_empty() => "decodebin".into(),
                (false, caps) => format!("video/x-raw{caps}"),
            };
            let turn = camera.flip.map_or("identity", |flip| flip.spellings().videoflip);
            format!("{} ! {decode} ! videoconvert ! videoflip video-direction={turn}", v4l2(path))
        }
        _ => format!("{} ! videoconvert ! {UPRIGHT}", by_uri(origin)),
    }
}

/// The element that turns a video upright, as its metadata says.
const UPRIGHT: &str = "videoflip video-direction=auto";

/// The element that reads a Video4Linux camera.
fn v4l2(device: &path::Path) -> String {
    let name = device.to_string_lossy().replace('\\', r"\\").replace('"', r#"\""#);
    format!("v4l2src device=\"{name}\"")
}

/// The element that reads and decodes a file or a URL.
fn by_uri(origin: &Origin) -> String {
    let uri = match origin {
        Origin::Url(address) => url::escape(address),
        other => {
            let path = other.path().and_then(|path| path::absolute(path).ok()).unwrap_or_default();
            url::of_file(&path)
        }
    };
    format!("uridecodebin uri=\"{uri}\"")
}
