//! A GPU that shares a little memory with the CPU.

use std::fs;

use super::{detecting, with_cameras};
use crate::support::{Outcome, Run, assert_says, background::Background, need, tests};

tests! {
    frames_are_read_where_they_lie_unless_the_cpu_needs_them,
    a_batch_that_was_not_asked_for_gives_way_if_it_fails,
    a_board_builds_in_fp16_unless_told_not_to,
    a_1080p_stream_takes_under_64_megabytes,
}

const DETECT: &str = "yolo-infer detect --device 0 --weights m.onnx";

fn frames_are_read_where_they_lie_unless_the_cpu_needs_them() -> Outcome {
    need::program("gst-launch-1.0").and(need::program("ffmpeg"))?;
    let mut sandbox = detecting()?;
    sandbox.set("DOUBLE_FRAMES", "1");
    // A frame that is decoded in place is one block; one that is copied has a block for each plane.
    for (is_integrated, forced, flag, place) in [
        ("1", "", "--nosave", "1 host"),
        ("1", "", "--exist-ok", "3 host"),
        ("1", "", "--nosave --save-crop", "3 host"),
        ("1", "0", "--nosave", "3 device"),
        ("", "", "--nosave", "3 device"),
        ("", "1", "--nosave", "1 host"),
    ] {
        sandbox.set("DOUBLE_INTEGRATED", is_integrated).set("TRT_MAPPED_MEMORY", forced);
        let mut command = sandbox.command(&format!("{DETECT} --batch 1 {flag} --source"));
        let run = Run::of(command.arg("videotestsrc num-buffers=40 pattern=red ! queue")).exits(0);
        assert_eq!(run.stdout, format!("frame 81,90,240 in {place}\n").repeat(40), "{flag}");
    }
    Ok(())
}

/// The double builds only for a batch of 1.
fn a_batch_that_was_not_asked_for_gives_way_if_it_fails() -> Outcome {
    need::program("gst-launch-1.0")?;
    let mut sandbox = detecting()?;
    sandbox.set("DOUBLE_INTEGRATED", "");
    let detect = |flags: &str| {
        let mut command = sandbox.command(&format!("{DETECT} {flags} --source"));
        Run::of(command.arg("videotestsrc num-buffers=3 ! queue"))
    };
    assert_says!(detect("--nosave").exits(0).stderr, "one image at a time", "3 images");
    detect("--nosave --batch 2").fails(1);
    Ok(())
}

fn a_board_builds_in_fp16_unless_told_not_to() -> Outcome {
    let mut sandbox = detecting()?;
    for (is_integrated, flags, is_fp16) in
        [("1", "", true), ("1", " --no-half", false), ("", "", false), ("", " --half", true)]
    {
        sandbox.set("DOUBLE_INTEGRATED", is_integrated);
        sandbox.run(&format!("yolo-infer build --weights m.onnx{flags}")).exits(0);
        let record = fs::read(sandbox.path("m.plan.trt.json")).unwrap();
        let record: serde_json::Value = serde_json::from_slice(&record).unwrap();
        assert_eq!(record["options"]["fp16"] == true, is_fp16, "{record}");
    }
    Ok(())
}

/// The doubles stand for TensorRT and the driver, and add only the memory that we ask them for.
fn a_1080p_stream_takes_under_64_megabytes() -> Outcome {
    let mut sandbox = with_cameras(detecting()?)?;
    let mut follow = |weights: &str, flags: &str, field: &str| {
        let camera = "--source csi://0 --camera-size 1920x1080";
        sandbox.set("DOUBLE_WEIGHTS", weights).run("yolo-infer build --weights m.onnx").exits(0);
        let line = format!("yolo-infer detect --weights m.plan {camera} {flags}");
        let mut run = Background::start(&mut sandbox.command(&line));
        assert_says!(run.until("(150)"), "1920x1080");
        let megabytes = run.memory(field);
        println!("a plan of {weights} bytes, {flags}: {field} is {megabytes:.1} MB");
        run.stop(libc::SIGINT).exits(130);
        assert!(megabytes < 64.0);
    };
    for flags in ["--nosave --json", "--exist-ok", "--exist-ok --workers 16"] {
        follow("0", flags, "VmHWM");
    }
    // The plan's bytes are given back.
    follow("100000000", "--nosave", "VmRSS");
    Ok(())
}
