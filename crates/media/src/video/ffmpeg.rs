//! The command lines with which ffmpeg reads a source.

use std::{
    ffi::OsString,
    io::{self, Write},
    path::Path,
    process::{Command, Stdio},
    sync::LazyLock,
};

use super::{Camera, tool};
use crate::{
    ReadError,
    source::{Kind, LONGEST_URL, Origin, Source},
};

/// The protocols that a URL, or a playlist that it leads to, may use. Local files are not among
/// them.
const NETWORK: &str =
    "pipe,http,https,httpproxy,tcp,tls,udp,rtp,rtsp,rtsps,srtp,rtmp,rtmps,srt,crypto,data";

/// The version of libavfilter in ffmpeg 4.4, which can leave each frame at its own size.
const FAITHFUL: (u32, u32) = (7, 110);
/// The version in ffmpeg 5.0, whose concat scripts can hold options.
const SCRIPT_OPTIONS: (u32, u32) = (8, 24);
/// The version in ffmpeg 5.1, which has `-fps_mode` in place of `-vsync`.
const FPS_MODE: (u32, u32) = (8, 44);

/// The version of the installed ffmpeg's libavfilter. A build from git has no version number of its
/// own, but its libraries do.
static VERSION: LazyLock<(u32, u32)> = LazyLock::new(|| {
    let number = || {
        let said = Command::new("ffmpeg").arg("-version").stdin(Stdio::null()).output().ok()?;
        let said = String::from_utf8_lossy(&said.stdout).into_owned();
        let mut numbers = said.split_once("\nlibavfilter")?.1.split('.').map(|n| n.trim().parse());
        Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
    };
    number().unwrap_or(FPS_MODE)
});

/// Whether ffmpeg can pass on each frame's own size and colours. The ones in JetPack 4 and 5
/// cannot.
pub fn is_faithful() -> bool {
    *VERSION >= FAITHFUL
}

/// The command that writes a source's frames to standard output in bare I420, and logs each with
/// the `showinfo` filter. `as_jpeg` asks a camera for Motion JPEG.
pub fn decoding(
    source: &Source,
    camera: Camera,
    as_jpeg: bool,
    threads: Option<usize>,
) -> io::Result<Command> {
    let mut command = tool::ffmpeg("ffmpeg");
    if let Some(threads) = threads.map(|count| count.to_string()) {
        command.args(["-threads", &threads, "-filter_threads", &threads]);
    }
    if source.kind == Kind::Live {
        // Each thread of a decoder would hold a frame back.
        command.args(["-flags", "low_delay"]);
    }
    if source.kind == Kind::Live || matches!(source.origin, Origin::Pipe { .. }) {
        command.args(["-analyzeduration", "1000000"]);
    }
    add_input(&mut command, source, camera, as_jpeg)?;
    add_frames(&mut command, camera);
    Ok(command)
}

/// The same as [`decoding`], for only the first frame of a video.
pub fn first_frame(source: &Source) -> io::Result<Command> {
    let mut command = tool::ffmpeg("ffmpeg");
    // Each further thread would decode a frame for nothing.
    command.args(["-threads", "1", "-filter_threads", "1"]);
    add_input(&mut command, source, Camera::default(), false)?;
    command.args(["-frames:v", "1", "-threads", "1"]);
    add_frames(&mut command, Camera::default());
    Ok(command)
}

/// The command that writes the [packets](super::packets) of a source's videos to standard output.
pub fn demuxing(source: &Source) -> io::Result<Command> {
    let mut command = tool::ffmpeg("ffmpeg");
    let is_broadcast = |url: &str| url.starts_with("udp:") || url.starts_with("rtp:");
    match &source.origin {
        // Otherwise ffmpeg would change times that run backwards, where a decoder leaves them.
        _ if source.kind != Kind::Live => command.arg("-xerror"),
        // It must find a key frame before it can copy, and joins these anywhere between two.
        Origin::Url(url) if is_broadcast(url) => command.args(["-analyzeduration", "5000000"]),
        _ => command.args(["-analyzeduration", "1000000"]),
    };
    add_input(&mut command, source, Camera::default(), false)?;
    command.args([
        "-map",
        "0:V",
        "-c",
        "copy",
        "-copytb",
        "1",
        "-bsf:v",
        "dump_extra",
        "-f",
        "tee",
    ]);
    command.arg("[f=framecrc:flush_packets=1]pipe:1|[f=data:flush_packets=1]pipe:1");
    Ok(command)
}

/// Adds the source as ffmpeg's input.
fn add_input(
    command: &mut Command,
    source: &Source,
    camera: Camera,
    as_jpeg: bool,
) -> io::Result<()> {
    command.args(["-nostdin", "-nostats"]);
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
        Origin::Url(url) if trt_fetch::url::has_secrets(url) => {
            if url.len() > LONGEST_URL {
                let why = format!("its URL has over {LONGEST_URL} bytes");
                return Err(io::Error::other(ReadError::OverLimit(why)));
            }
            // Every user of the machine can read a command line, so the URL goes in a concat script
            // on standard input.
            let (script, mut writer) = io::pipe()?;
            writer.write_all(script_for(url, source.kind).as_bytes())?;
            command.args(["-f", "concat", "-safe", "0", "-protocol_whitelist", NETWORK]);
            command.stdin(script);
            "pipe:0".into()
        }
        Origin::Url(url) if url.starts_with("rtsp") => {
            command.args(["-rtsp_flags", "prefer_tcp"]);
            url.into()
        }
        Origin::Url(url) => url.replace(' ', "%20").into(),
        Origin::Pipe { copy: Some(file), .. } => {
            command.stdin(file.try_clone()?);
            "file:/dev/stdin".into()
        }
        _ => {
            command.stdin(Stdio::piped());
            "pipe:0".into()
        }
    };
    command.arg("-i").arg(input).args(["-an", "-sn", "-map_metadata", "-1"]);
    Ok(())
}

/// Adds the output of [`decoding`].
fn add_frames(command: &mut Command, camera: Camera) {
    command.args([if *VERSION >= FPS_MODE { "-fps_mode" } else { "-vsync" }, "passthrough"]);
    let flip = camera.flip.map_or("null", |flip| flip.spellings().ffmpeg);
    let filters = if is_faithful() {
        command.arg("-noautoscale");
        "scale,format=yuv420p,showinfo=checksum=0"
    } else {
        "scale=out_color_matrix=bt601:out_range=tv,format=yuv420p,showinfo"
    };
    command.args(["-vf", &format!("{flip},settb=AVTB,{filters}")]);
    command.args(["-flush_packets", "1", "-f", "rawvideo", "pipe:1"]);
}

/// A concat script that plays one URL. It fits in a pipe's buffer, since the length of a URL is
/// bounded.
fn script_for(url: &str, kind: Kind) -> String {
    let spelled = url.replace(['\r', '\n'], "").replace('\'', r"'\''");
    let is_rtsp = url.starts_with("rtsp");
    let spelled = if is_rtsp { spelled } else { spelled.replace(' ', "%20") };
    let mut script = format!("file '{spelled}'\n");
    if *VERSION >= SCRIPT_OPTIONS && is_rtsp {
        script += "option rtsp_flags prefer_tcp\n";
    }
    if *VERSION >= SCRIPT_OPTIONS && kind == Kind::Live {
        script += "option analyzeduration 1000000\n";
    }
    script
}

/// The command that reads a file's packets without decoding them, and so quickly finds out whether
/// it is truncated.
pub fn read_through(file: &Path) -> Command {
    let mut command = tool::ffmpeg("ffmpeg");
    command.args(["-nostdin", "-i"]).arg(as_file(file));
    command.args(["-an", "-sn", "-c", "copy", "-f", "null", "-"]);
    command
}

/// A path as an argument that ffmpeg cannot take for one of its flags or protocols.
pub fn as_file(path: &Path) -> OsString {
    OsString::from_iter(["file:".as_ref(), path.as_os_str()])
}
