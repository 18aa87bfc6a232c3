//! Video through NVDEC, on doubles of the driver and of `libnvcuvid`. The checks that take a sandbox
//! also run on a real GPU.

use std::{
    collections::BTreeMap, env, fs, io::Write, mem, process::Command, thread, time::Duration,
};

use regex::Regex;
use trt::Device;
use yolo_infer::media::{
    ReadError,
    nvdec::Nvdec,
    pixels::{VideoFormat, VideoFrame},
    source::{Kind, Origin, Source},
    video::{Reader, Reading},
};

use super::{ffmpeg, probe, streams};
use crate::{
    jetson,
    support::{
        Outcome, Run, Sandbox, Skip, assert_says, background::Background, doubles, need,
        repository, tests, web,
    },
};

tests! {
    the_binding_matches_the_headers,
    each_video_gives_the_cpus_frames,
    a_stream_gives_the_cpus_frames_as_its_format_changes,
    a_failure_of_any_call_leaves_the_rest_to_the_cpu,
    videos_take_turns_and_their_frames_stay_on_the_gpu,
    a_camera_keeps_its_password_and_is_picked_up_again,
    bench_times_a_video,
    ; children: compare_files, compare_stream,
}

const PATTERN: &str = "-f lavfi -i testsrc2=size=320x180:rate=30000/1001 -frames:v 20 -g 8";
pub const H264: &str = "-c:v libx264 -preset veryfast";
pub const HEVC: &str = "-c:v libx265 -preset ultrafast -x265-params log-level=none";
pub const AV1: &str = "-c:v libaom-av1 -cpu-used 8 -b:v 300k";

/// A sandbox with doubles of the driver, of `libnvcuvid` and of TensorRT.
fn with_doubles() -> Result<Sandbox, Skip> {
    need::program("ffmpeg")?;
    let mut sandbox = jetson::detecting()?;
    let folders = [doubles::driver(), doubles::nvcuvid()?].map(|it| it.with_file_name(""));
    sandbox.set("LD_LIBRARY_PATH", env::join_paths(folders).unwrap());
    sandbox.set("DOUBLE_INTEGRATED", "").set("NO_PROXY", "*").set("no_proxy", "*");
    Ok(sandbox)
}

/// A type of the binding as C++ writes it. Its enums are plain integers.
fn in_cpp(rust: &str) -> String {
    let rust = rust.trim();
    if let Some(target) = rust.strip_prefix("*mut ") {
        return format!("{}*", in_cpp(target));
    } else if let Some(target) = rust.strip_prefix("*const ") {
        return format!("{} const*", in_cpp(target));
    } else if let Some((element, len)) = rust.strip_prefix('[').and_then(|it| it.split_once(';')) {
        return format!("std::array<{}, {}>", in_cpp(element), len.trim_end_matches(']'));
    }
    match rust {
        "c_void" => "void",
        "c_int" => "int",
        "c_uint" => "unsigned",
        "c_ulong" => "unsigned long",
        "u8" => "unsigned char",
        "i16" => "short",
        "u16" => "unsigned short",
        "i64" => "long long",
        "u64" => "unsigned long long",
        name => name.trim_start_matches("Option<").trim_end_matches('>'),
    }
    .into()
}

/// A C++ program that compiles only if every declaration of the binding agrees with the headers.
fn assertions(binding: &str) -> String {
    let all = |pattern: &str, text: &str| -> Vec<[String; 2]> {
        let pattern = Regex::new(pattern).unwrap();
        pattern.captures_iter(text).map(|found| [1, 2].map(|at| found[at].into())).collect()
    };
    let list = |types: &str| Vec::from_iter(types.split(',').map(in_cpp)).join(", ");
    let mut program = String::from(
        "#include <array>\n#include <cstddef>\n#include <type_traits>\n\
         #include <ffnvcodec/dynlink_cuda.h>\n#include <ffnvcodec/dynlink_nvcuvid.h>\n",
    );
    let mut holds = Vec::new();
    for [name, value] in all(r"pub const (\w+): \w+ = (\d+);", binding) {
        holds.push(format!("{name} == {value}"));
    }
    for [name, types] in
        all(r#"pub type (\w+) =\s+unsafe extern "C" fn\((.*)\) -> c_int;"#, binding)
    {
        holds.push(format!("std::is_same_v<{name}, int (*)({})>", list(&types)));
    }
    for [name, types] in all(r"\n    (cuvid\w+)\((.*)\);", binding) {
        holds.push(format!("std::is_same_v<t{name}, CUresult({})>", list(&types)));
    }
    for [name, fields] in all(r"\n    struct (\w+) \{([^}]*)\}", binding) {
        program += &format!("struct Our{name} {{\n");
        holds.extend(["sizeof", "alignof"].map(|of| format!("{of}({name}) == {of}(Our{name})")));
        for [field, rust] in all(r"(\w+): (.*),", &fields) {
            program += &format!("  {} {field};\n", in_cpp(&rust));
            if !field.starts_with('_') {
                holds.push(format!("offsetof({name}, {field}) == offsetof(Our{name}, {field})"));
                holds.push(format!("sizeof({name}::{field}) == sizeof(Our{name}::{field})"));
            }
        }
        program += "};\n";
    }
    assert!(holds.len() > 150, "the binding was not understood");
    holds.iter().fold(program, |program, it| program + &format!("static_assert({it});\n"))
}

fn the_binding_matches_the_headers() -> Outcome {
    need::nvcodec()?;
    let sandbox = Sandbox::new();
    let binding = fs::read_to_string(repository("crates/media/src/nvdec/cuvid.rs")).unwrap();
    let compile = |binding: &str| {
        let source = sandbox.write("binding.cpp", assertions(binding));
        Run::of(Command::new("c++").args(["-std=c++17", "-fsyntax-only"]).arg(source))
    };
    compile(&binding).exits(0);
    for (right, wrong) in [
        ("AV1: c_int = 11", "AV1: c_int = 10"),
        ("_reserved1: [u64; 5]", "_reserved1: [u64; 4]"),
        ("(*mut c_void, u64)", "(*mut c_void, c_uint)"),
    ] {
        assert_says!(compile(&binding.replace(right, wrong)).exits(1).stderr, "static assertion");
    }
    Ok(())
}

/// Writes the matrix that turns a video into the header of an MP4 file's track.
pub fn turn(sandbox: &Sandbox, from: &str, to: &str, [a, b, c, d]: [i32; 4]) {
    let mut file = fs::read(sandbox.path(from)).unwrap();
    let at = file.windows(4).rposition(|name| name == b"tkhd").unwrap() + 44;
    let matrix = [a, b, 0, c, d].map(|value| (value << 16).to_be_bytes());
    file[at..at + 20].copy_from_slice(matrix.as_flattened());
    sandbox.write(to, file);
}

/// Runs each of these lines of ffmpeg, all at once.
pub fn encode(sandbox: &Sandbox, lines: &[String]) -> Outcome {
    need::program("ffmpeg")?;
    thread::scope(|scope| {
        for line in lines {
            let mut command = sandbox.prepare(Command::new("ffmpeg"));
            command.args(["-v", "error", "-y"]).args(line.split_whitespace());
            scope.spawn(move || Run::of(&mut command).exits(0));
        }
    });
    Ok(())
}

/// Transport streams that change midway: in their colours, in their size and aspect, and in both.
fn changing(sandbox: &Sandbox) -> Result<[Vec<u8>; 3], Skip> {
    let flags = [
        "-colorspace smpte170m",
        "-colorspace bt709",
        "-vf scale=256:144,setsar=4/3 -colorspace bt709",
    ];
    let part = |(at, flags)| format!("{PATTERN} {H264} {flags} -output_ts_offset {at} {at}.ts");
    encode(sandbox, &Vec::from_iter((1..).zip(flags).map(part)))?;
    let joined = [("a.ts", "1.ts|2.ts"), ("b.ts", "2.ts|3.ts"), ("c.ts", "1.ts|2.ts|3.ts")];
    encode(sandbox, &joined.map(|(name, parts)| format!("-i concat:{parts} -c copy {name}")))?;
    Ok(joined.map(|(name, _)| fs::read(sandbox.path(name)).unwrap()))
}

/// Overwrites most of an MP4 file's ninth packet. In H.264's variable-length codes that is sure to
/// be noticed.
pub fn damage(sandbox: &Sandbox, from: &str, to: &str) {
    let entries = ["-v", "quiet", "-of", "csv=p=0", "-show_entries", "packet=size,pos"];
    let packets = Run::of(Command::new("ffprobe").args(entries).arg(sandbox.path(from))).stdout;
    let (len, start) = packets.lines().nth(8).unwrap().split_once(',').unwrap();
    let [len, start] = [len, start].map(|number| number.parse::<usize>().unwrap());
    let mut file = fs::read(sandbox.path(from)).unwrap();
    for (at, byte) in file[start + len / 4..start + len].iter_mut().enumerate() {
        *byte = if at % 64 < 32 { 0xff } else { 0x01 };
    }
    sandbox.write(to, file);
}

/// Every kind of video gives the same frames with NVDEC as without. A file's name tells how many
/// NVDEC must give: `all`, `some` or `none`.
pub fn check_files(sandbox: &Sandbox, has_av1: bool) -> Outcome {
    let av1 = if has_av1 { "all" } else { "none" };
    fs::create_dir(sandbox.path("in")).unwrap();
    let deep = "-pix_fmt yuv420p10le";
    let uneven = "-vf settb=1/1000,setpts=N*N*N -enc_time_base 1/1000 -vsync passthrough";
    let kinds = [
        format!("{H264} -colorspace bt709 -movflags faststart in/all-h264.mp4"),
        format!("{H264} -colorspace smpte170m -vf setsar=64/45 in/all-anamorphic.mkv"),
        format!("{H264} -pix_fmt yuvj420p in/all-full.mp4"),
        format!("{H264} {uneven} in/all-uneven.mp4"),
        format!("{H264} -bf 0 in/all-h264.ts"),
        format!("{H264} -coder vlc in/all-vlc.mp4"),
        format!("{HEVC} in/all-hevc.ts"),
        format!("{HEVC} {deep} -colorspace bt2020nc in/all-hevc-deep.mp4"),
        format!("{AV1} in/{av1}-av1.mkv"),
        format!("{AV1} {deep} -colorspace bt709 in/{av1}-av1-deep.mp4"),
        format!("{H264} -bf 0 -flags +ildct in/none-interlaced.mp4"),
        format!("{H264} -pix_fmt yuv422p in/none-422.mp4"),
        format!(
            "{HEVC} {deep} -vf fade=in:0:5,scale=out_range=pc -color_range pc in/none-deep-full.mp4"
        ),
        format!("{H264} -x264-params open-gop=1:cabac=0 -crf 20 fine.mp4"),
        format!("{H264} -x264-params open-gop=1:cabac=0 -crf 26 coarse.mp4"),
        format!("{H264} -s 16x16 in/none-tiny.mp4"),
        format!("{H264} in/none-timeless.h264"),
        format!("{H264} -vf fade=in:0:5 faded.mp4"),
        format!("{H264} -map 0 -map 0 -s:v:0 160x90 in/none-two-tracks.mkv"),
        "-c:v mpeg4 in/none-mpeg4.mp4".into(),
    ];
    encode(sandbox, &kinds.map(|flags| format!("{PATTERN} {flags}")))?;
    ffmpeg(sandbox, "-ss 0.1 -i in/all-h264.mp4 -c copy in/all-edited.mp4")?;
    // The second half has other parameters, which its later key frames do not repeat.
    sandbox.write("both.txt", "file fine.mp4\nfile coarse.mp4\n");
    ffmpeg(sandbox, "-f concat -i both.txt -c copy in/some-rejoined.ts")?;
    turn(sandbox, "in/all-h264.mp4", "in/all-left.mp4", [0, -1, 1, 0]);
    turn(sandbox, "in/all-h264.mp4", "in/all-over.mp4", [-1, 0, 0, -1]);
    turn(sandbox, "in/all-h264.mp4", "in/all-mirrored.mp4", [-1, 0, 0, 1]);
    turn(sandbox, "in/all-hevc-deep.mp4", "in/all-right-deep.mp4", [0, 1, -1, 0]);
    turn(sandbox, "faded.mp4", "in/none-black-and-turned.mp4", [0, 1, -1, 0]);
    let [recoloured, resized, _] = changing(sandbox)?;
    sandbox.write("in/some-recoloured.ts", recoloured);
    sandbox.write("in/some-resized.ts", resized);
    let [mp4, ts] =
        ["mp4", "ts"].map(|it| fs::read(sandbox.path(format!("in/all-h264.{it}"))).unwrap());
    sandbox.write("in/all-late.ts", &ts[188 * 40..]);
    sandbox.write("in/some-cut.mp4", &mp4[..mp4.len() - 3000]);
    sandbox.write("in/some-cut.ts", &ts[..ts.len() - 1000]);
    sandbox.write("in/none-empty.mp4", "");
    damage(sandbox, "in/all-vlc.mp4", "in/some-damaged.mp4");

    let run = sandbox.child("compare_files").exits(0);
    print!("{}{}", run.stderr, run.stdout);
    assert_eq!(run.stdout.lines().count(), fs::read_dir(sandbox.path("in")).unwrap().count());
    for line in run.stdout.lines() {
        let (name, share) = line.split_once(' ').unwrap();
        assert!(name.starts_with(&format!("{share}-")), "NVDEC gave {share} of {name}");
    }
    Ok(())
}

/// All the frames of a source, how many of them NVDEC gave, and how it ended.
fn read(source: &Source, reading: &Reading) -> (Vec<VideoFrame>, usize, Option<ReadError>) {
    let mut reader = Reader::open(source, reading).unwrap();
    let (mut frames, mut on_gpu) = (Vec::new(), 0);
    loop {
        match reader.next_frame() {
            Ok(Some(frame)) => frames.push(frame),
            end => return (frames, on_gpu, end.err()),
        }
        on_gpu += usize::from(reader.uses_nvdec());
    }
}

pub fn with_nvdec() -> Reading {
    Reading { nvdec: Some(Nvdec::new(&Device::new(0).unwrap()).unwrap()), ..Reading::default() }
}

/// Reads each file in the folder `in` with both decoders, and prints NVDEC's share of its frames.
fn compare_files() -> Outcome {
    trt_console::install_log(0, |message| message.into());
    let reading = &with_nvdec();
    let compare = |name: String| {
        let source = Source::new(Origin::File(format!("in/{name}").into()), Kind::Video);
        let (expected, _, expected_end) = read(&source, &Reading::default());
        let (frames, on_gpu, end) = read(&source, reading);
        let kind = |end: &Option<ReadError>| end.as_ref().map(mem::discriminant);
        assert_eq!((frames.len(), kind(&end)), (expected.len(), kind(&expected_end)), "{name}");
        assert!(end.is_some() || !name.contains("damaged") && !name.contains("cut"), "{name}");
        for (at, (ours, theirs)) in frames.iter().zip(&expected).enumerate() {
            assert_eq!((ours.format, ours.seconds), (theirs.format, theirs.seconds), "{name} {at}");
            // ffmpeg's threads do not conceal damage in the same way each time.
            assert!(*ours.bytes == *theirs.bytes || end.is_some() && at >= on_gpu, "{name} {at}");
        }
        let share = ["none", "some", "all"]
            [usize::from(on_gpu > 0) + usize::from(on_gpu >= frames.len().max(1))];
        println!("{name} {share}");
    };
    let names =
        fs::read_dir("in").unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    let names = Vec::from_iter(names);
    thread::scope(|scope| {
        for part in names.chunks(4) {
            scope.spawn(|| part.iter().cloned().for_each(compare));
        }
    });
    Ok(())
}

fn each_video_gives_the_cpus_frames() -> Outcome {
    check_files(&with_doubles()?, true)
}

/// A live source stays on NVDEC when its size and colours change, and one in another codec is
/// opened again for the CPU.
pub fn check_streams(sandbox: &mut Sandbox) -> Outcome {
    let [.., changing] = changing(sandbox)?;
    let mut streams = BTreeMap::from([("/changing", changing)]);
    let kinds =
        [("/prompt", format!("{H264} -bf 0")), ("/hevc", HEVC.into()), ("/other", String::new())];
    encode(sandbox, &kinds.clone().map(|(path, flags)| format!("{PATTERN} {flags} .{path}.ts")))?;
    streams.extend(
        kinds.map(|(path, _)| (path, fs::read(sandbox.path(format!(".{path}.ts"))).unwrap())),
    );
    let host = web::serve(move |path, stream| web::reply(stream, 200, &streams[path]));
    sandbox.set("NO_PROXY", "*").set("no_proxy", "*");
    for (path, counts) in
        [("changing", "60 60"), ("prompt", "20 20"), ("hevc", "20 20"), ("other", "0 20")]
    {
        let run = sandbox.set("STREAM", format!("http://{host}/{path}")).child("compare_stream");
        assert_eq!(run.stdout.trim(), counts, "{path}: {run:?}");
    }
    Ok(())
}

/// Reads the URL in `STREAM` with both decoders, and prints how many frames NVDEC gave, of how many.
fn compare_stream() -> Outcome {
    trt_console::install_log(0, |message| message.into());
    let source = |kind| Source::new(Origin::Url(env::var("STREAM").unwrap()), kind);
    let (expected, ..) = read(&source(Kind::Video), &Reading::default());
    let (frames, on_gpu, end) = read(&source(Kind::Live), &with_nvdec());
    assert!(end.is_none() && frames.len() == expected.len(), "{end:?} after {}", frames.len());
    for (at, (ours, theirs)) in frames.iter().zip(&expected).enumerate() {
        assert!(
            (ours.format.per_second() - theirs.format.per_second()).abs() < 0.01,
            "{:?} {:?}",
            ours.format,
            theirs.format
        );
        assert_eq!(VideoFormat { rate: theirs.format.rate, ..ours.format }, theirs.format, "{at}");
        assert!(*ours.bytes == *theirs.bytes, "frame {at}");
    }
    println!("{on_gpu} {}", frames.len());
    Ok(())
}

fn a_stream_gives_the_cpus_frames_as_its_format_changes() -> Outcome {
    check_streams(&mut with_doubles()?)
}

fn a_failure_of_any_call_leaves_the_rest_to_the_cpu() -> Outcome {
    let mut sandbox = with_doubles()?;
    sandbox.write("in/a.mp4", "");
    ffmpeg(&sandbox, &format!("{PATTERN} {H264} in/a.mp4"))?;
    for (call, share) in [
        ("cuvidGetDecoderCaps 2", "none"),
        ("cuvidCreateVideoParser 1", "none"),
        ("cuvidCreateDecoder 1", "none"),
        ("cuvidParseVideoData 15", "some"),
        ("cuvidDecodePicture 15", "some"),
        ("cuvidGetDecodeStatus 9", "some"),
        ("cuvidMapVideoFrame64 9", "some"),
        ("cuvidUnmapVideoFrame64 9", "some"),
    ] {
        let run = sandbox.set("DOUBLE_NVDEC_FAIL", call).child("compare_files").exits(0);
        assert_eq!(run.stdout, format!("a.mp4 {share}\n"), "{call}");
    }
    Ok(())
}

const DETECT: &str = "yolo-infer detect --device 0 --weights m.onnx --batch 1";

fn videos_take_turns_and_their_frames_stay_on_the_gpu() -> Outcome {
    let mut sandbox = with_doubles()?;
    let red = |(name, count)| format!("-f lavfi -i color=red:64x64 -frames:v {count} {name}");
    encode(&sandbox, &[("a.mp4", 2), ("b.mp4", 4), ("c.avi", 2), ("long.mp4", 3000)].map(red))?;
    sandbox.write("bad.mp4", "");
    let order = |flags: &str| {
        let run =
            sandbox.run(&format!("{DETECT} --json {flags} --source a.mp4 b.mp4 bad.mp4 c.avi"));
        let name = |line: &serde_json::Value| {
            format!(
                "{}{}",
                &line["source"].as_str().unwrap()[..1],
                line["frame"].as_u64().unwrap_or(0)
            )
        };
        Vec::from_iter(run.exits(1).json_lines().iter().map(name)).join(" ")
    };
    // The double has one engine, for which two videos are read at once.
    assert_eq!(order("--nosave"), "a1 b1 a2 b2 b3 b0 b4 c1 c2");
    let in_sequence = "a1 a2 b1 b2 b3 b4 b0 c1 c2";
    assert_eq!(order("--nosave --video-decoder cpu"), in_sequence);
    assert_eq!(order("--name drawn"), in_sequence);
    assert_eq!(probe(sandbox.path("runs/detect/drawn/b.mp4"))[4], "4");

    let resume = format!("{DETECT} --json --nosave --resume --source a.mp4 long.mp4");
    let mut run = Background::start(&mut sandbox.command(&resume));
    run.until("\"frame\":9,");
    run.stop(libc::SIGINT).exits(130);
    assert_eq!(sandbox.run(&resume).exits(0).json_lines().len(), 3000);

    sandbox.set("DOUBLE_FRAMES", "1");
    let run = sandbox.run(&format!("{DETECT} --nosave --vid-stride 2 --source b.mp4")).exits(0);
    assert_eq!(run.stdout, "frame 81,90,240 in 1 device\n".repeat(2));
    Ok(())
}

fn a_camera_keeps_its_password_and_is_picked_up_again() -> Outcome {
    let (sandbox, (server, port)) = (with_doubles()?, streams::camera("0")?);
    let detect = |password| {
        sandbox.command(&format!(
            "{DETECT} --nosave --source rtsp://admin:{password}@127.0.0.1:{port}/door"
        ))
    };
    let said = Run::of(&mut detect("hunter3")).fails(1);
    assert!(said.contains("401") && !said.contains("hunter") && !said.contains("CPU"), "{said}");

    let mut run = Background::start(&mut detect("hunter2"));
    run.until("(5)");
    let arguments = |id: &String| fs::read_to_string(format!("/proc/{id}/cmdline")).unwrap();
    let arguments = String::from_iter(run.family().iter().map(arguments));
    assert!(arguments.contains("framecrc") && !arguments.contains("hunter"), "{arguments}");
    drop(server);
    run.until("trying again");
    let _server = streams::camera(&port)?;
    run.until("reconnected");
    run.until("stream 1/1");
    let said = run.stop(libc::SIGTERM).exits(143).stderr;
    assert!(!said.contains("hunter") && !said.contains("CPU"), "{said}");
    Ok(())
}

fn bench_times_a_video() -> Outcome {
    let sandbox = with_doubles()?;
    ffmpeg(&sandbox, &format!("{PATTERN} {H264} a.mp4"))?;
    let bench = "yolo-infer bench --weights m.onnx --count 5 --batch 1 --video";
    let video = &sandbox.run(&format!("{bench} a.mp4 --json")).exits(0).json()["video"];
    assert!(video["frames"] == 20 && video["decoder"] == "gpu", "{video}");
    assert!(video["to_labels"][1]["count"] == 2, "{video}");
    assert!(video["to_labels"][0]["cores"].as_f64() > Some(0.0), "{video}");
    let table = sandbox.run(&format!("{bench} a.mp4")).exits(0).stdout;
    assert_says!(table, "320x180 video of 20 frames, decoded on the GPU", "2 files to labels");
    assert_says!(sandbox.run(&format!("{bench} b.mp4")).fails(1), "no file b.mp4");
    Ok(())
}

/// Serves a transport stream over and over at each path, a copy every quarter of a second.
pub fn endless(streams: BTreeMap<&'static str, Vec<u8>>) -> String {
    web::serve(move |path, stream| {
        write!(stream, "HTTP/1.1 200 OK\r\ncontent-type: video/mp2t\r\n\r\n")?;
        loop {
            stream.write_all(&streams[path])?;
            thread::sleep(Duration::from_millis(250));
        }
    })
}
