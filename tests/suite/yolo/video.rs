//! Video files and pipelines that end.

use std::fs::{self, File};

use serde_json::Value;

use super::{DETECT, boxes, demo_jpeg, ffmpeg, names, only_programs, probe, sandbox};
use crate::support::{
    Outcome, Run, Sandbox, assert_says, background::Background, need, tests, web,
};

tests! {
    the_people_video_gives_301_frames,
    both_programs_read_and_write_every_frame,
    rotation_odd_sizes_and_uneven_rates_are_honoured,
    a_video_may_come_from_a_pipe_a_url_or_a_pipeline,
    a_damaged_video_is_reported_and_the_rest_go_on,
    a_recording_that_starts_between_key_frames_is_sound,
    a_stopped_run_leaves_a_video_that_plays,
    a_missing_program_names_its_package,
}

/// Six frames of the demo picture, at NTSC's rate.
const CLIP: &str = "-loop 1 -r 30000/1001 -i shapes.jpg -frames:v 6 -pix_fmt yuv420p";

fn frames(sandbox: &Sandbox, flags: &str) -> Vec<Value> {
    sandbox.run(&format!("{DETECT} --json --exist-ok --source {flags}")).exits(0).json_lines()
}

#[track_caller]
fn assert_shapes(lines: &[Value], count: usize) {
    assert_eq!(lines.len(), count);
    for (index, line) in lines.iter().enumerate() {
        assert!(line["frame"] == index + 1 && boxes(line).len() == 7, "{line}");
    }
}

fn the_people_video_gives_301_frames() -> Outcome {
    need::program("ffmpeg")?;
    let sandbox = sandbox();
    sandbox
        .link("n.onnx", need::data("models/yolov5n-dynamic.onnx")?)
        .link("people.mp4", need::data("video/people.mp4")?);
    let lines = frames(&sandbox, "people.mp4 --weights n.onnx --imgsz 192 320 --classes person");
    let with_people = lines.iter().filter(|line| !boxes(line).is_empty()).count();
    assert!(lines.len() == 301 && (150..290).contains(&with_people), "{with_people}");
    assert_eq!(lines[300]["seconds"], 30.0);
    let saved = probe(sandbox.path("runs/detect/exp/people.mp4"));
    assert_eq!(saved, ["h264", "768", "432", "10/1", "301"]);
    Ok(())
}

fn both_programs_read_and_write_every_frame() -> Outcome {
    for program in ["ffmpeg", "gst-launch-1.0"] {
        let mut sandbox = sandbox();
        ffmpeg(&sandbox, &format!("{CLIP} clip.mkv"))?;
        // It must not pass for a flag, a protocol or part of a pipeline.
        let name = "-a:$(b)!\"c\"%d";
        fs::rename(sandbox.path("clip.mkv"), sandbox.path(format!("{name}.MKV"))).unwrap();
        only_programs(&mut sandbox, &[program])?;
        assert_shapes(&frames(&sandbox, &format!("./{name}.MKV")), 6);
        let saved = probe(sandbox.path(format!("runs/detect/exp/{name}.mp4")));
        assert_eq!((&*saved[0], &*saved[3], &*saved[4]), ("h264", "30000/1001", "6"), "{program}");

        assert_shapes(&frames(&sandbox, &format!("./{name}.MKV --vid-stride 3 --save-txt")), 2);
        let labels = [1, 2].map(|frame| format!("{name}_{frame}.txt"));
        assert_eq!(names(&sandbox.path("runs/detect/exp/labels")), labels);
    }
    Ok(())
}

fn rotation_odd_sizes_and_uneven_rates_are_honoured() -> Outcome {
    let mut sandbox = sandbox();
    ffmpeg(&sandbox, &format!("{CLIP} upright.mp4"))?;
    ffmpeg(&sandbox, &format!("{CLIP} -vf transpose=clock turned.mp4"))?;
    ffmpeg(&sandbox, &format!("{CLIP} -vf scale=641:479 -c:v ffv1 odd.mkv"))?;
    ffmpeg(
        &sandbox,
        &format!(
            "{CLIP} -vf settb=1/1000,setpts=N*N*N -enc_time_base 1/1000 -vsync passthrough uneven.mp4"
        ),
    )?;
    // The matrix of a quarter turn, as a phone writes it in the track's header.
    let mut turned = fs::read(sandbox.path("turned.mp4")).unwrap();
    let at = turned.windows(4).rposition(|name| name == b"tkhd").unwrap() + 44;
    turned[at..at + 20]
        .copy_from_slice([0, -1 << 16, 0, 1 << 16, 0].map(i32::to_be_bytes).as_flattened());
    sandbox.write("turned.mp4", turned);

    assert_shapes(&frames(&sandbox, "odd.mkv"), 6);
    assert_eq!(probe(sandbox.path("runs/detect/exp/odd.mp4"))[1..3], ["642", "480"]);
    assert_shapes(&frames(&sandbox, "uneven.mp4"), 6);
    let star = |sandbox: &Sandbox, video: &str| -> Vec<_> {
        let line = &frames(sandbox, &format!("{video} --classes star"))[0];
        boxes(line)[0]["box"].as_array().unwrap().iter().map(|n| n.as_f64().unwrap()).collect()
    };
    let (upright, by_ffmpeg) = (star(&sandbox, "upright.mp4"), star(&sandbox, "turned.mp4"));
    only_programs(&mut sandbox, &["gst-launch-1.0"])?;
    for turned in [by_ffmpeg, star(&sandbox, "turned.mp4")] {
        assert!(upright.iter().zip(&turned).all(|(a, b)| (a - b).abs() < 4.0), "{turned:?}");
    }
    Ok(())
}

fn a_video_may_come_from_a_pipe_a_url_or_a_pipeline() -> Outcome {
    let sandbox = sandbox();
    for clip in ["clip.mp4", "clip.ts"] {
        ffmpeg(&sandbox, &format!("{CLIP} {clip}"))?;
        let mut command = sandbox.command(&format!("{DETECT} --json --nosave --source -"));
        let run = Run::of(command.stdin(File::open(sandbox.path(clip)).unwrap()));
        assert_shapes(&run.exits(0).json_lines(), 6);
    }
    let clip = fs::read(sandbox.path("clip.ts")).unwrap();
    let host = web::serve(move |_, stream| web::reply(stream, 200, &clip));
    assert_shapes(&frames(&sandbox, &format!("http://{host}/clip")), 6);

    need::program("gst-launch-1.0")?;
    let mut command = sandbox.command(&format!("{DETECT} --json --source"));
    command.arg("filesrc location=clip.mp4 ! decodebin ! videoconvert ! video/x-raw, format=BGR ! appsink drop=1");
    assert_shapes(&Run::of(&mut command).exits(0).json_lines(), 6);
    // This decoder pads its frames.
    let mut command = sandbox.command(&format!("{DETECT} --json --source"));
    assert_shapes(
        &Run::of(command.arg("filesrc location=clip.mp4 ! decodebin")).exits(0).json_lines(),
        6,
    );
    let said =
        Run::of(sandbox.command(&format!("{DETECT} --source")).arg("nosuchsrc ! queue")).fails(1);
    assert_says!(said, "nosuchsrc");
    Ok(())
}

fn a_damaged_video_is_reported_and_the_rest_go_on() -> Outcome {
    let sandbox = sandbox();
    ffmpeg(&sandbox, &format!("{CLIP} -g 1 -movflags faststart clip.mp4"))?;
    let clip = fs::read(sandbox.path("clip.mp4")).unwrap();
    sandbox.write("in/cut.mp4", &clip[..clip.len() * 3 / 4]);
    sandbox.write("in/empty.mp4", "");
    sandbox.write("in/last.jpg", demo_jpeg());
    let said = sandbox.run(&format!("{DETECT} --source in")).fails(1);
    assert_says!(
        said,
        "cut.mp4: skipped",
        "frames are kept",
        "empty.mp4: skipped",
        "2 of 3 sources"
    );
    assert_eq!(names(&sandbox.path("runs/detect/exp")), ["cut.mp4", "last.jpg"]);
    Ok(())
}

fn a_recording_that_starts_between_key_frames_is_sound() -> Outcome {
    let sandbox = sandbox();
    ffmpeg(&sandbox, &format!("{CLIP} -g 3 -bf 0 clip.ts"))?;
    let clip = fs::read(sandbox.path("clip.ts")).unwrap();
    sandbox.write("late.ts", &clip[188 * 9..]);
    assert_shapes(&frames(&sandbox, "late.ts"), 3);
    Ok(())
}

fn a_stopped_run_leaves_a_video_that_plays() -> Outcome {
    let sandbox = sandbox();
    ffmpeg(&sandbox, &format!("{CLIP} clip.mp4"))?;
    ffmpeg(&sandbox, "-stream_loop 2000 -i clip.mp4 -c copy long.mp4")?;
    let mut run =
        Background::start(&mut sandbox.command(&format!("{DETECT} --json --source long.mp4")));
    run.until("\"frame\":5,");
    let lines = run.stop(libc::SIGINT).exits(130).json_lines();
    assert_eq!(probe(sandbox.path("runs/detect/exp/long.mp4"))[4], lines.len().to_string());
    Ok(())
}

fn a_missing_program_names_its_package() -> Outcome {
    let mut sandbox = sandbox();
    only_programs(&mut sandbox, &[])?;
    sandbox.write("a.mp4", "");
    for (source, package) in [("a.mp4", "ffmpeg"), ("videotestsrc ! queue", "gstreamer1.0-tools")] {
        let said = Run::of(sandbox.command(&format!("{DETECT} --source")).arg(source)).fails(1);
        assert_says!(said, format!("apt install {package}"));
    }
    Ok(())
}
