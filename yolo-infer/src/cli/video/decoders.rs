//! The command lines that turn a source into YUV4MPEG2.

use std::{
    ffi::OsString,
    path,
    process::{Command, Stdio},
    sync::LazyLock,
};

use super::{CameraArgs, Tool, jetson, program};
use crate::source::{Kind, Origin, Source, address};

pub struct Decoder {
    pub tool: Tool,
    pub command: Command,
    /// The same pipeline for GStreamer 1.14, which scales to a list of sizes but not to a range with
    /// steps. Lists are slow to negotiate, so it waits until the first has failed to.
    pub with_listed_sizes: Option<Command>,
}

impl Decoder {
    pub fn new(tool: Tool, command: Command) -> Self {
        Self { tool, command, with_listed_sizes: None }
    }

    fn gstreamer(start: &str, source: &Source) -> Self {
        let to = |sizes: &str| program::gstreamer(&pipeline(start, sizes, source));
        let sides =
            (8..=4096).step_by(8).map(|side| side.to_string()).collect::<Vec<_>>().join(",");
        Self {
            tool: Tool::Gstreamer,
            command: to("width=[8,16384,8],height=[2,16384,2]"),
            with_listed_sizes: Some(to(&format!("width={{{sides}}},height={{{sides}}}"))),
        }
    }
}

/// Those to try in turn, until one gives a frame. There is one if [`Tool::for_reading`] succeeds.
///
/// ffmpeg writes to its standard output. GStreamer's elements print there, so it writes to
/// descriptor 0.
pub fn for_source(source: &Source, camera: CameraArgs) -> Vec<Decoder> {
    let origin = &source.origin;
    let camera = if origin.is_camera() { camera } else { CameraArgs::default() };
    let gstreamer = |start: String| Decoder::gstreamer(&start, source);
    let mut all = Vec::new();
    if jetson::has_elements() {
        all.extend(on_hardware(origin, camera).map(gstreamer));
    }
    // No software reads a ribbon camera.
    if matches!(origin, Origin::Csi(_)) {
        return all;
    }
    // Most USB cameras reach a large size at a good rate only in JPEG.
    let is_demanding = camera.size.is_some() || camera.rate.is_some();
    let tool = Tool::for_reading(origin).unwrap_or(Tool::Ffmpeg);
    for as_jpeg in is_demanding.then_some(true).into_iter().chain([false]) {
        all.push(match tool {
            Tool::Gstreamer => gstreamer(in_software(origin, camera, as_jpeg)),
            Tool::Ffmpeg => Decoder::new(tool, ffmpeg(source, camera, as_jpeg)),
        });
    }
    all
}

fn ffmpeg(source: &Source, camera: CameraArgs, as_jpeg: bool) -> Command {
    /// It was renamed in 5.1.
    static TIMING: LazyLock<&str> = LazyLock::new(|| {
        let help = Command::new("ffmpeg").args(["-h", "long"]).stdin(Stdio::null()).output();
        let is_new =
            help.is_ok_and(|help| String::from_utf8_lossy(&help.stdout).contains("-fps_mode"));
        if is_new { "-fps_mode" } else { "-vsync" }
    });
    let mut command = program::ffmpeg("ffmpeg");
    command.arg("-nostdin");
    if source.kind == Kind::Live {
        // Each thread of a decoder would hold a frame back.
        command.args(["-flags", "low_delay"]);
    }
    if source.kind == Kind::Live || matches!(source.origin, Origin::Pipe { .. }) {
        command.args(["-analyzeduration", "1000000"]);
    }
    let input = match &source.origin {
        Origin::File(path) => as_file(path),
        Origin::Camera(path) => {
            command.args(["-f", "v4l2"]);
            if as_jpeg {
                command.args(["-input_format", "mjpeg"]);
            }
            if let Some((width, height)) = camera.size {
                command.args(["-video_size", &format!("{width}x{height}")]);
            }
            if let Some(rate) = camera.rate {
                command.args(["-framerate", &rate.to_string()]);
            }
            path.into()
        }
        Origin::Url(url) if url.starts_with("rtsp") => {
            command.args(["-rtsp_flags", "prefer_tcp"]);
            url.into()
        }
        Origin::Url(url) => url.replace(' ', "%20").into(),
        Origin::Pipe { copy: Some(_), .. } => "file:/dev/stdin".into(),
        _ => "pipe:0".into(),
    };
    command.arg("-i").arg(input).args([
        "-an",
        "-sn",
        *TIMING,
        "passthrough",
        "-pix_fmt",
        "yuv420p",
    ]);
    let flip = camera.flip.map_or("null", |flip| flip.spellings().2);
    command.args([
        "-vf",
        &format!("{flip},scale=out_range=tv"),
        "-flush_packets",
        "1",
        "-f",
        "yuv4mpegpipe",
        "pipe:1",
    ]);
    command
}

/// It reads a file's packets and decodes none.
pub fn read_through(file: &path::Path) -> Command {
    let mut command = program::ffmpeg("ffmpeg");
    command.args(["-nostdin", "-i"]).arg(as_file(file));
    command.args(["-an", "-sn", "-c", "copy", "-f", "null", "-"]);
    command
}

/// With this a name cannot pass for one of ffmpeg's flags or protocols.
fn as_file(path: &path::Path) -> OsString {
    OsString::from_iter(["file:".as_ref(), path.as_os_str()])
}

/// The start of a pipeline that decodes on a Jetson's hardware.
fn on_hardware(origin: &Origin, camera: CameraArgs) -> Option<String> {
    let to_cpu = jetson::to_cpu(camera.flip.map_or(0, |flip| flip.spellings().0));
    Some(match origin {
        Origin::Csi(sensor) => {
            let (size, rate) = (camera.size.or(Some((1280, 720))), camera.rate.or(Some(30)));
            let caps = CameraArgs { size, rate, ..camera }.caps();
            format!(
                "nvarguscamerasrc sensor-id={sensor} ! video/x-raw(memory:NVMM),format=NV12{caps} ! {to_cpu}"
            )
        }
        Origin::Camera(path) => {
            // Left to itself, `v4l2src` takes a camera's largest size.
            let limit = if camera.size.is_none() { ",width=[1,1280],height=[1,720]" } else { "" };
            let (source, caps) = (v4l2(path), camera.caps());
            format!("{source} ! image/jpeg{caps}{limit} ! nvv4l2decoder mjpeg=1 ! {to_cpu}")
        }
        Origin::File(_) | Origin::Url(_) => format!("{} ! {to_cpu} ! {UPRIGHT}", by_uri(origin)),
        _ => return None,
    })
}

fn in_software(origin: &Origin, camera: CameraArgs, as_jpeg: bool) -> String {
    match origin {
        // A pipeline written for OpenCV ends in the sink that ours replaces.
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
            let turn = camera.flip.map_or("identity", |flip| flip.spellings().1);
            format!("{} ! {decode} ! videoconvert ! videoflip video-direction={turn}", v4l2(path))
        }
        _ => format!("{} ! videoconvert ! {UPRIGHT}", by_uri(origin)),
    }
}

const UPRIGHT: &str = "videoflip video-direction=auto";

fn v4l2(device: &path::Path) -> String {
    let name = device.to_string_lossy().replace('\\', r"\\").replace('"', r#"\""#);
    format!("v4l2src device=\"{name}\"")
}

fn by_uri(origin: &Origin) -> String {
    let uri = match origin {
        Origin::Url(url) => address::escape(url.as_bytes(), b"%:/?#[]@!$&'()*+,;="),
        other => {
            let path = other.path().and_then(|path| path::absolute(path).ok()).unwrap_or_default();
            format!("file://{}", address::escape(path.as_os_str().as_encoded_bytes(), b"/"))
        }
    };
    format!("uridecodebin uri=\"{uri}\"")
}

fn pipeline(start: &str, sizes: &str, source: &Source) -> String {
    // `y4menc` writes any padding too. There is none if the width is a multiple of 8 and the height
    // is even, unless it asks for it.
    format!(
        "{start} ! videoconvert ! videoscale add-borders=false ! \
         video/x-raw,format=I420,{sizes} ! \
         identity drop-allocation=true ! y4menc ! fdsink fd=0 sync={}",
        source.kind == Kind::Live
    )
}
