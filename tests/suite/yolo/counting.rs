//! Lines, zones and their events, on a rendered video whose crossings are known.

use std::{
    collections::BTreeSet,
    fs,
    io::{BufRead, BufReader, Read},
    net::{TcpListener, TcpStream},
    process::Command,
    sync::mpsc,
    thread,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use image::RgbImage;
use serde_json::Value;

use super::{ffmpeg, sandbox};
use crate::support::{
    Outcome, Sandbox, Skip, assert_says, background::Background, browser::eventually, need, tests,
    web,
};

tests! {
    the_counts_are_exact_also_with_a_third_of_the_frames_dropped,
    a_video_counts_once_however_often_it_is_run,
    every_event_reaches_a_broker_that_was_down_when_the_process_was_killed,
    a_webhook_gets_each_event_with_its_snapshot_until_it_accepts_it,
    a_snapshot_that_is_too_large_holds_up_no_event,
    a_bad_file_is_refused_by_its_line_before_any_work,
}

pub const TRACK: &str = "yolo-infer track --device cpu --quiet";

/// The frames of the scene, of which there are ten in a second.
pub const FRAMES: u32 = 60;

const RULES: &str = r#"
[[line]]
name = "door"
points = [[0.0, 0.5], [0.8, 0.5]]

[[zone]]
name = "hall"
points = [[0.0, 0.6], [0.4, 0.6], [0.4, 0.8], [0.0, 0.8]]
classes = ["circle"]
"#;

/// Those of [`RULES`] in the scene, sorted.
const EVENTS: [&str; 5] = [
    "door circle in",
    "door circle in",
    "door square out",
    "hall circle enter",
    "hall circle exit",
];

/// A frame of 480 x 360 pixels, in which five shapes move up and down lanes of their own.
pub fn scene(frame: u32) -> RgbImage {
    let time = frame as f32;
    let jitter = [-3.0, 3.0][frame as usize % 2];
    // Whether each is a circle, and its bottom edge. The line is at 180, and the zone from 216 to 288.
    let shapes = [
        (true, 80.0 + 4.5 * time),
        (false, 340.0 - 4.0 * time),
        // It jitters on the line for two seconds, and then goes on.
        (
            true,
            100.0
                + 5.0 * (time.min(16.0) + (time - 36.0).max(0.0))
                + jitter * f32::from((16..36).contains(&frame)),
        ),
        // It turns back before the line.
        (false, 170.0 - 3.0 * (time - 30.0).abs()),
        // It passes the line's end.
        (true, 80.0 + 4.0 * time),
    ];
    RgbImage::from_fn(480, 360, |x, y| {
        let lane = x as usize / 96;
        let (is_circle, bottom) = shapes[lane];
        let (across, down) = ((x % 96) as f32 - 47.5, y as f32 + 0.5 - (bottom - 30.0));
        let reach = if is_circle { across.hypot(down) } else { across.abs().max(down.abs()) };
        let colours = [[220, 60, 50], [40, 90, 200], [30, 150, 80], [150, 60, 170], [230, 140, 20]];
        if reach < 30.0 { colours[lane] } else { [225, 225, 215] }.into()
    })
}

/// A sandbox with the scene as `scene.mp4`, and the rules as `shop.toml`.
pub fn with_scene() -> Result<Sandbox, Skip> {
    let sandbox = sandbox();
    sandbox.write("shop.toml", RULES);
    sandbox
        .write("scene.rgb", Vec::from_iter((0..FRAMES).flat_map(|frame| scene(frame).into_raw())));
    let input = "-f rawvideo -pix_fmt rgb24 -s 480x360 -r 10 -i scene.rgb";
    ffmpeg(&sandbox, &format!("{input} -crf 12 -pix_fmt yuv420p scene.mp4"))?;
    Ok(sandbox)
}

pub fn stored(sandbox: &Sandbox, folder: &str) -> Vec<Value> {
    let text =
        fs::read_to_string(sandbox.path(format!("{folder}/events.jsonl"))).unwrap_or_default();
    let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
pub fn assert_is_the_scenes(events: &[Value]) {
    let words = |event: &Value| {
        ["name", "class", "event"].map(|key| event[key].as_str().unwrap()).join(" ")
    };
    let mut all = Vec::from_iter(events.iter().map(words));
    all.sort();
    assert_eq!(all, EVENTS);
}

fn the_counts_are_exact_also_with_a_third_of_the_frames_dropped() -> Outcome {
    let sandbox = with_scene()?;
    // These go: 3 frames together of every 9, and every third.
    for (name, kept) in [("bursts", "gte(mod(n\\,9)\\,3)"), ("thirds", "mod(n\\,3)")] {
        ffmpeg(&sandbox, &format!("-i scene.mp4 -vf select={kept} -vsync vfr -crf 12 {name}.mkv"))?;
    }
    let sources = ["scene.mp4", "bursts.mkv", "thirds.mkv"];
    let run =
        sandbox.run(&format!("{TRACK} --zones shop.toml --source {}", sources.join(" "))).exits(0);
    assert_says!(run.stderr, "bursts.mkv, door: circle: 2 in, 0 out");
    for source in sources {
        let mut events = stored(&sandbox, "shop.events");
        events.retain(|event| event["source"].as_str().unwrap().ends_with(source));
        assert_is_the_scenes(&events);
        // The zone is 72 pixels deep, and the circle goes 45 in a second.
        let dwell = events.iter().find_map(|event| event["dwell"].as_f64()).unwrap();
        assert!((1.15..1.75).contains(&dwell), "{source}: {dwell}");
    }
    ffmpeg(&sandbox, "-i runs/track/exp/scene.mp4 -frames:v 1 first.png")?;
    let [red, green, blue] =
        image::open(sandbox.path("first.png")).unwrap().into_rgb8()[(100, 180)].0;
    assert!(red > 200 && green > 170 && blue < 110, "the line is drawn");
    Ok(())
}

fn a_video_counts_once_however_often_it_is_run() -> Outcome {
    let sandbox = with_scene()?;
    let run = |flags: &str| {
        sandbox
            .run(&format!("{TRACK} --zones shop.toml --source scene.mp4 {flags}"))
            .exits(0)
            .stderr
    };
    for flags in ["--nosave", "--save-txt --nosave --source ./scene.mp4"] {
        assert_says!(run(flags), "door: circle: 2 in, 0 out", "hall: circle: 1 entered, 1 left");
        assert_is_the_scenes(&stored(&sandbox, "shop.events"));
    }
    // A line that has been moved is counted afresh.
    sandbox.write("shop.toml", RULES.replace("0.8, 0.5", "1.0, 0.5"));
    assert_says!(run("--nosave"), "door: circle: 3 in, 0 out", "hall: circle: 1 entered, 1 left");
    Ok(())
}

fn every_event_reaches_a_broker_that_was_down_when_the_process_was_killed() -> Outcome {
    let [broker, subscriber] =
        ["mosquitto", "mosquitto_sub"].map(|name| need::program_for(name, "mqtt"));
    let (broker, subscriber, sandbox) = (broker?, subscriber?, with_scene()?);
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    sandbox.write(
        "broker.conf",
        format!("listener {port} 127.0.0.1\nallow_anonymous true\nlog_type all\n"),
    );
    let line = format!(
        "{TRACK} --zones shop.toml --source scene.mp4 --nosave --mqtt mqtt://me:hunter2@127.0.0.1:{port}/shop"
    );

    let mut first = Background::start(&mut sandbox.command(&line));
    first.until("cannot send events");
    let killed = first.stop(libc::SIGKILL);
    let before = stored(&sandbox, "shop.events");
    println!("{} of the 5 events were stored at the kill", before.len());
    assert!(
        killed.code.is_none() && !before.is_empty() && !killed.stderr.contains("hunter2"),
        "{killed:?}"
    );
    assert_says!(sandbox.run(&line).exits(0).stderr, "5 events not yet sent");

    let mut broker =
        Background::start(sandbox.prepare(Command::new(broker)).args(["-c", "broker.conf"]));
    eventually("the broker listens", || TcpStream::connect(format!("127.0.0.1:{port}")).ok());
    let listen = ["-h", "127.0.0.1", "-p", &port, "-t", "shop", "-q", "1", "-C", "10"];
    let subscriber = Background::start(Command::new(subscriber).args(listen));
    broker.until("Sending SUBACK");
    sandbox.run(&line).exits(0);
    // Nothing is sent twice, unless a crash has kept the sender from noting how far it had come.
    sandbox.run(&line).exits(0);
    fs::remove_file(sandbox.path("shop.events/sent-to-mqtt.json")).unwrap();
    sandbox.run(&line).exits(0);
    let arrived = subscriber.finish().exits(0).json_lines();
    assert_is_the_scenes(&arrived[..5]);
    assert!(arrived[..5] == arrived[5..] && arrived.starts_with(&before));
    assert_eq!(BTreeSet::from_iter(arrived.iter().map(|event| event["id"].to_string())).len(), 5);
    let log = broker.stop(libc::SIGTERM).stderr;
    assert_eq!(log.matches("Received PUBLISH").count(), 10, "{log}");
    Ok(())
}

/// A webhook whose status follows from each request's number and length. It gives the events that it accepts.
pub fn webhook(
    status: impl Fn(usize, usize) -> u16 + Send + 'static,
) -> (String, mpsc::Receiver<Value>) {
    let (listener, (accepted, arrived)) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}/hooks/hunter2", listener.local_addr().unwrap());
    let answer = move |(number, stream): (usize, TcpStream)| {
        let mut reader = BufReader::new(stream);
        let head =
            reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let mut body =
            vec![
                0;
                head.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok())
                    .last()?
            ];
        reader.read_exact(&mut body).ok()?;
        let status = status(number, body.len());
        if status < 300 {
            accepted.send(serde_json::from_slice(&body).unwrap()).ok()?;
        }
        web::reply(reader.get_mut(), status, b"").ok()
    };
    thread::spawn(move || listener.incoming().flatten().enumerate().for_each(|it| _ = answer(it)));
    (url, arrived)
}

fn a_snapshot_that_is_too_large_holds_up_no_event() -> Outcome {
    let (url, arrived) = webhook(|_, length| if length > 1000 { 413 } else { 200 });
    let flags =
        format!("--zones shop.toml --source scene.mp4 --nosave --snapshots --webhook {url}");
    assert_says!(
        with_scene()?.run(&format!("{TRACK} {flags}")).exits(0).stderr,
        "without its snapshot"
    );
    assert_is_the_scenes(&Vec::from_iter(arrived.try_iter()));
    Ok(())
}

fn a_webhook_gets_each_event_with_its_snapshot_until_it_accepts_it() -> Outcome {
    let sandbox = with_scene()?;
    let (url, arrived) = webhook(|request, _| [500, 200, 302].get(request).copied().unwrap_or(204));
    let flags =
        format!("--zones shop.toml --source scene.mp4 --nosave --snapshots --webhook {url}");
    let said = sandbox.run(&format!("{TRACK} {flags}")).exits(0).stderr;
    assert!(
        said.contains("HTTP 302") && !said.contains("hunter2") && !said.contains("not yet sent"),
        "{said}"
    );
    let arrived = Vec::from_iter(arrived.try_iter());
    assert_is_the_scenes(&arrived);
    for event in arrived {
        let jpeg = STANDARD.decode(event["jpeg"].as_str().unwrap()).unwrap();
        assert_eq!(
            jpeg,
            fs::read(sandbox.path("shop.events").join(event["snapshot"].as_str().unwrap()))
                .unwrap()
        );
        assert_eq!(image::load_from_memory(&jpeg).unwrap().width(), 480);
    }

    let own = sandbox.write("few/snapshots/mine.jpg", [0; 9]);
    let flags = "--zones shop.toml --source scene.mp4 --nosave --snapshots --snapshot-limit 0.001 --events few";
    sandbox.run(&format!("{TRACK} {flags}")).exits(0);
    assert!(own.exists() && fs::read_dir(sandbox.path("few/snapshots")).unwrap().count() == 2);
    Ok(())
}

fn a_bad_file_is_refused_by_its_line_before_any_work() -> Outcome {
    let sandbox = with_scene()?;
    let refusal =
        |flags: &str, code| sandbox.run(&format!("{TRACK} --source scene.mp4 {flags}")).fails(code);
    for (old, new, expected) in [
        ("0.8, 0.5", "384, 180", "line 4: points are fractions"),
        ("[\"circle\"]", "[\"person\"]", "line 9: no class person is detected"),
        ("\"hall\"", "\"door\"", "line 7: another line or zone"),
        (
            "name = \"hall\"",
            "name = \"hall\"\nsource = \"rtsp://me:pw@a/b\"",
            "line 8: no source is called rtsp://***@a/b",
        ),
        (RULES, "", "it has no line and no zone"),
    ] {
        sandbox.write("bad.toml", RULES.replace(old, new));
        assert_says!(refusal("--zones bad.toml", 1), format!("bad.toml: {expected}"));
    }
    assert_says!(refusal("--zones absent.toml", 1), "absent.toml", "--preview");
    assert_says!(refusal("--zones shop.toml --classes square", 1), "no class circle");
    assert_says!(refusal("--zones shop.toml --mqtt broker:1883", 2), "mqtt://");
    assert!(["runs", "bad.events", "shop.events"].iter().all(|made| !sandbox.path(made).exists()));

    // This is how Windows' Notepad may save it.
    let text = format!("\u{feff}{}", RULES.replace('\n', "\r\n"));
    sandbox.write("wide.toml", Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)));
    sandbox.run(&format!("{TRACK} --source scene.mp4 --zones wide.toml --nosave")).exits(0);
    assert_is_the_scenes(&stored(&sandbox, "wide.events"));
    Ok(())
}
