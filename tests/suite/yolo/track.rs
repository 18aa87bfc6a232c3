//! `yolo-infer track`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use serde_json::Value;

use super::{demo_jpeg, ffmpeg, probe};
use crate::support::{Outcome, Run, Sandbox, Skip, assert_says, need, tests};

tests! {
    each_shape_keeps_its_id_in_every_output,
    each_video_has_its_own_ids_and_a_stride_does_no_harm,
    what_cannot_be_tracked_is_refused,
    a_file_of_detections_is_tracked_and_never_replaced,
    mot17_scores_above_its_peers,
}

const TRACK: &str = "yolo-infer track --device cpu";

/// A sandbox with `a.mp4`, in which the demo's seven shapes drift for 12 frames.
fn with_video() -> Result<Sandbox, Skip> {
    let sandbox = super::sandbox();
    sandbox.write("shapes.jpg", demo_jpeg());
    let drift = "crop=iw-12:ih:12-n:0:exact=1";
    ffmpeg(
        &sandbox,
        &format!("-loop 1 -i shapes.jpg -frames:v 12 -vf {drift} -crf 12 -pix_fmt yuv420p a.mp4"),
    )?;
    Ok(sandbox)
}

/// For each source and id, the class of its object and the number of frames that it is in.
fn objects(lines: &[Value]) -> BTreeMap<(u64, u64), (BTreeSet<u64>, usize)> {
    let mut objects = BTreeMap::<_, (BTreeSet<_>, _)>::new();
    for line in lines {
        for found in line["detections"].as_array().unwrap() {
            let key = [&line["index"], &found["id"]].map(|it| it.as_u64().unwrap());
            let (classes, frames) = objects.entry(key.into()).or_default();
            classes.insert(found["class"].as_u64().unwrap());
            *frames += 1;
        }
    }
    objects
}

fn each_shape_keeps_its_id_in_every_output() -> Outcome {
    let sandbox = with_video()?;
    let flags = "--source a.mp4 --json --save-txt --save-conf --save-mot a.txt";
    let lines = sandbox.run(&format!("{TRACK} {flags}")).exits(0).json_lines();
    let objects = objects(&lines);
    assert!(objects.keys().copied().eq((1..=7).map(|id| (0, id))), "{objects:?}");
    assert!(objects.values().all(|(classes, frames)| classes.len() == 1 && *frames == 12));

    let ids = lines[11]["detections"].as_array().unwrap().iter().map(|it| it["id"].to_string());
    let ids = Vec::from_iter(ids);
    let labels = fs::read_to_string(sandbox.path("runs/track/exp/labels/a_12.txt")).unwrap();
    assert!(labels.lines().rev().map(|line| line.split(' ').nth(6).unwrap()).eq(&ids), "{labels}");
    let tracks = fs::read_to_string(sandbox.path("a.txt")).unwrap();
    let last = tracks.lines().filter_map(|line| line.strip_prefix("12,")?.split(',').next());
    assert!(last.eq(&ids) && tracks.lines().count() == 7 * 12, "{tracks}");
    assert_eq!(probe(sandbox.path("runs/track/exp/a.mp4"))[4], "12");
    Ok(())
}

fn each_video_has_its_own_ids_and_a_stride_does_no_harm() -> Outcome {
    let sandbox = with_video()?;
    ffmpeg(&sandbox, "-i a.mp4 -vf hflip -crf 12 b.mp4")?;
    let run = sandbox.run(&format!("{TRACK} --source a.mp4 b.mp4 --vid-stride 4 --json --nosave"));
    let objects = objects(&run.exits(0).json_lines());
    let expected = (0..2).flat_map(|source| (1..=7).map(move |id| (source, id)));
    assert!(objects.keys().copied().eq(expected), "{objects:?}");
    assert!(objects.values().all(|(_, frames)| *frames == 3));
    Ok(())
}

fn what_cannot_be_tracked_is_refused() -> Outcome {
    let sandbox = with_video()?;
    let track = |flags: &str| sandbox.run(&format!("{TRACK} --nosave --vid-stride 6 {flags}"));
    assert_says!(track("--source a.mp4 shapes.jpg").fails(1), "shapes.jpg is a picture");
    assert_says!(track("--source a.mp4 --save-mot a.mp4").fails(1), "a.mp4: it exists");
    assert_says!(track("--source a.mp4 --save-mot new/").fails(1), "it is a folder", "--save-mot");
    assert_says!(track("--source a.mp4 --save-mot t.txt --resume").fails(2), "one whole video");
    assert_says!(track("--json").exits(2).stderr, "--source");

    // Labels with ids and labels without must not be mixed in one folder.
    let detect = "yolo-infer detect --device cpu --nosave --vid-stride 6";
    let job = |name| format!("--source a.mp4 --save-txt --project runs --name {name} --resume");
    sandbox.run(&format!("{detect} {}", job("one"))).exits(0);
    assert_says!(track(&job("one")).fails(1), "another subcommand");
    track(&job("two")).exits(0);
    assert_says!(sandbox.run(&format!("{detect} {}", job("two"))).fails(1), "another subcommand");
    assert_says!(track(&format!("{} --conf 0.5", job("two"))).fails(1), "another --conf-thres");
    assert_says!(track(&job("two")).exits(0).stderr, "Skipping 1 of 1");
    Ok(())
}

fn a_file_of_detections_is_tracked_and_never_replaced() -> Outcome {
    let sandbox = Sandbox::new();
    let detections =
        "3,-1,14,20,30,40,0.5\r\n1,-1,10,20,30,40,0.9,-1,-1,-1\r\n900,-1,14,20,30,40,1\r\n";
    sandbox.write("det.txt", format!("\u{feff}{detections}"));
    let track =
        |flags: &str| sandbox.run(&format!("yolo-infer track --detections det.txt {flags}"));
    for _ in 0..2 {
        assert_says!(track("--fps 30 --save-mot out/t.txt").exits(0).stderr, "2 tracks");
    }
    let expected = "1,1,10.00,20.00,30.00,40.00,0.900,-1,-1,-1\n\
                    3,1,14.00,20.00,30.00,40.00,0.500,-1,-1,-1\n\
                    900,2,14.00,20.00,30.00,40.00,1.000,-1,-1,-1\n";
    assert_eq!(fs::read_to_string(sandbox.path("out/t.txt")).unwrap(), expected);
    assert_says!(track("--fps 30 --save-mot det.txt").fails(1), "reads that file");
    sandbox.write("gt.txt", "1,1,10,20,30,40,1,-1,-1,-1\n");
    assert_says!(track("--fps 30 --save-mot gt.txt").fails(1), "gt.txt: it exists");
    assert_says!(track("--save-mot t.txt").exits(2).stderr, "--fps");

    sandbox.write("det.txt", format!("{detections}4,-1,14,20,30\n"));
    assert_says!(track("--fps 30 --save-mot out/t.txt").fails(1), "det.txt: line 4 has no height");
    fs::remove_file(sandbox.path("det.txt")).unwrap();
    assert_says!(track("--fps 30 --save-mot out/t.txt").fails(1), "help: give the path");
    assert_eq!(fs::read_to_string(sandbox.path("out/t.txt")).unwrap(), expected);
    Ok(())
}

/// The best of the peers on the tracking page has a HOTA of 45.06.
fn mot17_scores_above_its_peers() -> Outcome {
    let sequences = need::data("mot17")?;
    let python = need::path("TRT_TEST_PYTHON", "python", "a Python with trackeval")?;
    let sandbox = Sandbox::new();
    let mut command = sandbox.prepare(std::process::Command::new(python));
    command.arg(crate::support::repository("tools/yolo/score_tracks.py"));
    let run = Run::of(command.arg(crate::support::program("yolo-infer")).arg(sequences)).exits(0);
    print!("{}", run.stdout);
    assert!(run.json()["HOTA"].as_f64().unwrap() > 45.06);
    Ok(())
}
