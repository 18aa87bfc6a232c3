//! Video through NVDEC.

use std::{collections::BTreeMap, fs, sync::mpsc, thread};

use trt::Device;
use yolo_infer::media::{
    source::{Kind, Origin, Source},
    video::{Reader, Reading},
};

use crate::{
    support::{Outcome, Sandbox, Skip, assert_says, background::Background, need, tests, web},
    yolo::{
        self, counting, files,
        nvdec::{self, AV1, H264, HEVC},
    },
};

tests! {
    frames_on_the_gpu_are_counted_and_become_snapshots,
    each_video_gives_the_cpus_frames,
    a_stream_gives_the_cpus_frames_as_its_format_changes,
    videos_side_by_side_give_the_cpus_boxes_and_damage_costs_one_source,
    alone_memory_is_flat_over_200_reconnections,
    ; children: reconnect_200_times,
}

fn sandbox() -> Result<Sandbox, Skip> {
    need::nvdec()?;
    need::program("ffmpeg").map(|_| yolo::sandbox())
}

/// Of the GPUs since the first that decodes AV1, the H100 and its kin do not.
fn has_av1() -> Result<bool, Skip> {
    let capability = need::gpu()?.model().compute_capability;
    Ok((capability.major, capability.minor) >= (8, 6) && capability.major != 9)
}

fn each_video_gives_the_cpus_frames() -> Outcome {
    nvdec::check_files(&sandbox()?, has_av1()?)
}

fn a_stream_gives_the_cpus_frames_as_its_format_changes() -> Outcome {
    nvdec::check_streams(&mut sandbox()?)
}

/// The demo picture, drifting to the left.
const DRIFT: &str = "-loop 1 -i shapes.jpg -frames:v 24 -g 8 -vf scroll=h=0.001,scale=640:480";

fn videos_side_by_side_give_the_cpus_boxes_and_damage_costs_one_source() -> Outcome {
    let sandbox = sandbox()?;
    need::rtx()?;
    sandbox.write("shapes.jpg", yolo::demo_jpeg());
    fs::create_dir(sandbox.path("in")).unwrap();
    let bt709 = ":out_color_matrix=bt709 -colorspace bt709";
    let kinds = [
        format!(" {H264} -pix_fmt yuv420p -colorspace smpte170m in/601.mp4"),
        format!("{bt709} {H264} -coder vlc -pix_fmt yuv420p in/709.mp4"),
        format!(" {H264} -pix_fmt yuvj420p in/full.mp4"),
        format!("{bt709} {HEVC} -pix_fmt yuv420p10le in/deep.mp4"),
        format!(" {AV1} -pix_fmt yuv420p in/av1.mkv"),
        format!(",transpose=clock {H264} -pix_fmt yuv420p in/turned.mp4"),
        format!(" {H264} -pix_fmt yuv420p sound.ts"),
        " -c:v mpeg4 -q 2 in/declined.avi".into(),
    ];
    nvdec::encode(&sandbox, &kinds.map(|flags| format!("{DRIFT}{flags}")))?;
    nvdec::turn(&sandbox, "in/turned.mp4", "in/turned.mp4", [0, -1, 1, 0]);
    let detect = "yolo-infer detect --device 0 --batch 4 --save-txt --save-conf";
    let declined = 2 - usize::from(has_av1()?);
    let [on_gpu, on_cpu] = ["auto", "cpu"].map(|decoder| {
        let flags = format!("--nosave --save-csv --name {decoder} --video-decoder {decoder}");
        let said = sandbox.run(&format!("{detect} {flags} --source in")).exits(0).stderr;
        assert_eq!(
            said.matches("the CPU decodes").count(),
            if decoder == "auto" { declined } else { 0 },
            "{said}"
        );
        files(&sandbox.path("runs/detect").join(decoder))
    });
    assert_eq!(on_gpu.len(), 7 * 24 + 1);
    assert!(on_gpu == on_cpu);

    nvdec::damage(&sandbox, "in/709.mp4", "damaged.mp4");
    let said =
        sandbox.run(&format!("{detect} --name hurt --source damaged.mp4 in/601.mp4")).fails(1);
    assert_says!(said, "damaged.mp4: skipped", "it is damaged", "1 of 2 sources");
    let mut beside = files(&sandbox.path("runs/detect/hurt"));
    beside.retain(|name, _| name.starts_with("labels/601"));
    assert!(beside.len() == 24 && beside.iter().all(|(name, labels)| on_cpu[name] == *labels));
    assert_eq!(yolo::probe(sandbox.path("runs/detect/hurt/601.mp4"))[4], "24");

    // Beyond its first packets, every 499th byte of the second stream is wrong.
    let sound = fs::read(sandbox.path("sound.ts")).unwrap();
    let mut damaged = sound.clone();
    damaged.iter_mut().skip(sound.len() / 3).step_by(499).for_each(|byte| *byte ^= 0x5a);
    let host = nvdec::endless(BTreeMap::from([("/sound", sound), ("/damaged", damaged)]));
    sandbox.write("both.streams", format!("http://{host}/sound\nhttp://{host}/damaged"));
    let line = format!("{detect} --nosave --source both.streams");
    let mut run = Background::start(&mut sandbox.command(&line));
    run.until("stream 2/2");
    (0..100).for_each(|_| assert_says!(run.until("stream 1/2"), yolo::SHAPES));
    let said = run.stop(libc::SIGINT).exits(130).stderr;
    assert!(!said.contains("sound: the") && !said.contains("sound: reconnected"), "{said}");
    Ok(())
}

fn alone_memory_is_flat_over_200_reconnections() -> Outcome {
    let sandbox = sandbox()?;
    let clip = format!("-f lavfi -i testsrc2=size=1280x720 -frames:v 10 {H264} clip.ts");
    nvdec::encode(&sandbox, &[clip])?;
    print!("{}", sandbox.child("reconnect_200_times").exits(0).stdout);
    Ok(())
}

fn reconnect_200_times() -> Outcome {
    let clip = fs::read("clip.ts").unwrap();
    let host = web::serve(move |_, stream| web::reply(stream, 200, &clip));
    let source = Source::new(Origin::Url(format!("http://{host}/")), Kind::Live);
    let reading = Reading { stays_on_gpu: true, ..nvdec::with_nvdec() };
    // Every other connection is left with pictures still in the decoder.
    let connect = |round: usize| {
        let mut reader = Reader::open(&source, &reading).unwrap();
        let wanted = [3, usize::MAX][round % 2];
        let frames = std::iter::from_fn(|| reader.next_pixels().unwrap()).take(wanted).count();
        assert!(frames == wanted.min(10) && reader.uses_nvdec());
    };
    let used = || {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let resident = status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap();
        let free = Device::new(0).unwrap().free_memory().unwrap();
        let descriptors = fs::read_dir("/proc/self/fd").unwrap().count();
        [resident.parse::<f64>().unwrap() / 1e3, -(free as f64) / 1e6, descriptors as f64]
    };
    // Each stream keeps its thread, as in a pipeline, and so the allocator's memory for that thread.
    let (to_streams, rounds) = (0..8).map(|_| mpsc::channel()).unzip::<_, _, Vec<_>, Vec<_>>();
    let samples = thread::scope(|scope| {
        for rounds in rounds {
            scope.spawn(|| {
                rounds.into_iter().for_each(|(count, _busy)| (0..count).for_each(connect))
            });
        }
        [4, 5, 5, 5, 5, 5].map(move |count| {
            let (busy, idle) = mpsc::channel::<()>();
            to_streams.iter().for_each(|stream| stream.send((count, busy.clone())).unwrap());
            drop(busy);
            _ = idle.recv();
            used()
        })
    });
    println!("MB on the host after each 40 connections: {:.1?}", samples.map(|it| it[0]));
    let [before, .., after] = samples;
    let [host, gpu, descriptors] = [0, 1, 2].map(|at| after[at] - before[at]);
    println!(
        "200 connections took {host:.1} MB of the host, {gpu:.1} MB of the GPU and {descriptors} descriptors"
    );
    // One decoder has 20 MB of surfaces, and the pool of frames may reach a slightly higher peak.
    assert!(host < 20.0 && gpu < 20.0 && descriptors < 10.0);
    Ok(())
}

fn frames_on_the_gpu_are_counted_and_become_snapshots() -> Outcome {
    need::engine().and_then(|_| need::rtx()).and_then(|()| need::nvdec())?;
    let sandbox = counting::with_scene()?;
    let line = "yolo-infer track --device 0 --source scene.mp4 --zones shop.toml --snapshots --preview 0 --nosave";
    let said = sandbox.run(line).exits(0).stderr;
    assert!(said.contains("Decoding video on the GPU") && !said.contains("CPU decodes"), "{said}");
    let events = counting::stored(&sandbox, "shop.events");
    counting::assert_is_the_scenes(&events);
    // The first circle is in the middle of its box, and the zone is drawn.
    let event = events.iter().find(|event| event["event"] == "enter").unwrap();
    let picture =
        image::open(sandbox.path("shop.events").join(event["snapshot"].as_str().unwrap()));
    let (picture, bottom) =
        (picture.unwrap().into_rgb8(), event["box"][3].as_f64().unwrap() as u32);
    for (place, colour) in [((48, bottom - 20), [220_u8, 60, 50]), ((150, 216), [255, 212, 0])] {
        let seen = picture[place].0;
        assert!(seen.iter().zip(colour).all(|(a, b)| a.abs_diff(b) < 25), "{place:?} {seen:?}");
    }
    Ok(())
}
