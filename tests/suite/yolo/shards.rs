//! Long runs: shards, `--resume`, stops and memory.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::Stdio,
};

use image::RgbImage;

use super::{DETECT, files, quick_model, sandbox};
use crate::support::{
    Outcome, Run, Sandbox, assert_says,
    background::{Background, peak_memory},
    tests,
};

tests! {
    shards_killed_halfway_and_resumed_add_up_to_the_single_run,
    a_mirror_and_its_tables_add_up_likewise,
    a_stop_leaves_whole_files_and_can_be_resumed,
    resuming_with_other_settings_is_refused,
    memory_is_flat_from_200_to_20_000_images,
    memory_is_flat_with_a_mirror_and_its_tables,
}

const JOB: &str =
    "--weights quick.onnx --source in --save-txt --save-conf --save-csv --save-crop --max-det 3";
const EXPORTS: &str = "--keep-folders --save-boxes --save-coco";

/// With `count` different pictures in `in`, a fifth of them too dark for a box.
fn with_pictures(count: u32) -> Sandbox {
    let sandbox = sandbox();
    sandbox.write("quick.onnx", quick_model());
    fs::create_dir(sandbox.path("in")).unwrap();
    for number in 0..count {
        let value =
            |seed: u32| (seed.wrapping_mul(2_654_435_761) >> 24) as u8 * u8::from(number % 5 > 0);
        let picture = RgbImage::from_fn(32, 32, |x, y| {
            [0, 1, 2].map(|channel| value(number * 4099 + channel * 1024 + y * 32 + x)).into()
        });
        picture.save(sandbox.path(format!("in/{number}.png"))).unwrap();
    }
    sandbox
}

#[track_caller]
fn assert_same(sandbox: &Sandbox, a: &str, b: &str) {
    let [a, b] = [a, b].map(|name| files(&sandbox.path("runs/detect").join(name)));
    let differs = |name: &&String| a.get(*name) != b.get(*name);
    assert_eq!(a.keys().chain(b.keys()).find(differs), None);
    assert!(a.len() > 1500);
}

fn shards_killed_halfway_and_resumed_add_up_to_the_single_run() -> Outcome {
    check_shards(with_pictures(1500), JOB)
}

fn a_mirror_and_its_tables_add_up_likewise() -> Outcome {
    let sandbox = with_pictures(1500);
    for number in 0..1500 {
        let name =
            format!("in/{}/{}.png", ["labels", "x", "x/y", "images"][number % 4], number / 4);
        fs::rename(sandbox.path(format!("in/{number}.png")), sandbox.write(&name, "")).unwrap();
    }
    check_shards(sandbox, &format!("{JOB} {EXPORTS}"))
}

fn check_shards(sandbox: Sandbox, job: &str) -> Outcome {
    sandbox.run(&format!("{DETECT} {job} --name single")).exits(0);
    let shard = |index: usize| {
        let mut command =
            sandbox.command(&format!("{DETECT} {job} --name split --shard auto --resume"));
        command.env("JOB_COMPLETION_INDEX", index.to_string()).env("JOB_COMPLETIONS", "3");
        command
    };
    for index in 0..3 {
        // Nobody reads on, so it cannot get further than the pipe is long.
        let mut child = shard(index)
            .arg("--json")
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        lines.nth(150).unwrap().unwrap();
        child.kill().unwrap();
        assert_eq!(child.wait().unwrap().code(), None);
    }
    for retry in [0, 1, 2].map(|index| Background::start(&mut shard(index))) {
        let said = retry.finish().exits(0).stderr;
        assert!((1..=350).contains(&said.matches("32x32 ").count().saturating_sub(1)), "{said}");
    }
    assert_same(&sandbox, "single", "split");
    assert_says!(Run::of(&mut shard(1)).exits(0).stderr, "Skipping 500 of 500");
    assert_same(&sandbox, "single", "split");
    Ok(())
}

fn a_stop_leaves_whole_files_and_can_be_resumed() -> Outcome {
    let sandbox = with_pictures(1500);
    sandbox.run(&format!("{DETECT} {JOB} --name single")).exits(0);
    let whole = files(&sandbox.path("runs/detect/single"));
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGPIPE] {
        let line = format!("{DETECT} {JOB} --json --name {signal}");
        let mut child =
            sandbox.command(&line).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        lines.nth(100).unwrap().unwrap();
        if signal == libc::SIGPIPE {
            drop(lines);
        } else {
            // SAFETY: the child has not been waited for, so the id is still its own.
            unsafe { libc::kill(child.id() as i32, signal) };
            assert!(lines.count() < 1300);
        }
        assert_eq!(child.wait().unwrap().code(), Some(128 + signal));
        for (name, bytes) in files(&sandbox.path(format!("runs/detect/{signal}"))) {
            let is_csv = name == "predictions.csv" && bytes.ends_with(b"\r\n");
            assert!(whole[&name] == bytes || is_csv && whole[&name].starts_with(&bytes), "{name}");
        }
        sandbox.run(&format!("{line} --resume")).exits(0);
        assert_same(&sandbox, "single", &signal.to_string());
    }
    Ok(())
}

fn resuming_with_other_settings_is_refused() -> Outcome {
    let sandbox = with_pictures(4);
    sandbox.run(&format!("{DETECT} {JOB} --resume")).exits(0);
    let said = sandbox.run(&format!("{DETECT} {JOB} --resume --conf 0.3")).fails(1);
    assert_says!(said, "started with another --conf-thres");
    for shard in ["3/3", "1"] {
        sandbox.run(&format!("{DETECT} --shard {shard}")).exits(2);
    }
    Ok(())
}

/// Checks that `command` takes no more memory for 20,000 links to the pictures in `folder` than for
/// `few` of them, but for their names.
pub fn check_memory(sandbox: &Sandbox, command: &str, folder: &Path, few: usize) {
    let pictures: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    let [short, middle, long] = [few, 5000, 20_000].map(|count| {
        if fs::create_dir(sandbox.path(count.to_string())).is_ok() {
            for (number, picture) in pictures.iter().cycle().take(count).enumerate() {
                sandbox.link(&format!("{count}/{number:05}.jpg"), picture);
            }
        }
        peak_memory(
            &mut sandbox.command(&format!("{command} --save-txt --save-csv --source {count}")),
        )
    });
    println!(
        "{command}: {short:.0} MB for {few} images, {middle:.0} for 5,000, {long:.0} for 20,000"
    );
    // The names of 20,000 sources take 12 MB.
    assert!(long - short < 12.0 + 0.05 * short);
    assert!(long - middle < 12.0 + 0.02 * short);
}

fn memory_is_flat_with_a_mirror_and_its_tables() -> Outcome {
    let sandbox = with_pictures(200);
    let command = format!("{DETECT} --weights quick.onnx --nosave {EXPORTS}");
    check_memory(&sandbox, &command, &sandbox.path("in"), 200);
    Ok(())
}

fn memory_is_flat_from_200_to_20_000_images() -> Outcome {
    let sandbox = with_pictures(200);
    check_memory(&sandbox, &format!("{DETECT} --weights quick.onnx"), &sandbox.path("in"), 200);
    Ok(())
}
