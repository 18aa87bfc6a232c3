//! Detection on the GPU: its results.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use trt::cuda::{Device, DeviceBuffer, DeviceSlice, Stream};
use yolo_infer::{Backend, Detection, Detector, Frame, PixelFormat, YuvMatrix, YuvRange};

use crate::{
    support::{
        Outcome, Sandbox, assert_says,
        background::peak_memory,
        labels, need,
        onnx::{F32, I64, Model},
        tests,
    },
    yolo::{layouts, shards, tasks, val},
};

tests! {
    the_demo_model_finds_every_shape_and_is_built_once,
    a_plan_of_ours_agrees_with_detect_py,
    fp32_and_dynamic_models_agree_with_detect_py,
    a_plan_from_tensorrt_8_agrees_with_detect_py,
    the_nanos_path_agrees_with_detect_py,
    mapped_memory_changes_no_box,
    each_layout_gives_the_plain_models_boxes,
    each_way_to_take_pixels_gives_the_cpus_boxes,
    a_list_as_long_as_the_boxes_found_gives_the_cpus_boxes,
    each_matrix_range_and_aspect_gives_the_cpus_boxes,
    a_frame_that_borrows_device_memory_equals_an_owned_one,
    a_dynamic_model_takes_any_size,
    each_task_gives_the_cpus_shapes,
    each_task_agrees_with_ultralytics_alone_and_in_batches,
    each_model_scores_as_the_reference_does,
    a_plan_in_fp16_with_a_batch_and_two_devices_keep_the_score,
    a_plan_from_trt_build_keeps_what_its_graph_showed,
    int8_is_calibrated_on_pictures,
    alone_memory_is_flat_from_1000_to_20_000_images,
    alone_only_the_list_of_files_grows_from_20_000_to_200_000,
}

fn the_demo_model_finds_every_shape_and_is_built_once() -> Outcome {
    need::engine()?;
    need::rtx()?;
    let sandbox = Sandbox::new();
    let timed = || {
        let started = Instant::now();
        (labels::assert_finds_the_shapes(&sandbox, "--device 0"), started.elapsed())
    };
    let ((first, cold), (second, warm)) = (timed(), timed());
    println!("the demo takes {cold:.2?} with an empty cache and {warm:.2?} with a full one");
    assert_says!(first, "building", "on GPU 0");
    assert!(!second.contains("building") && warm < cold, "{second}");
    Ok(())
}

fn a_plan_of_ours_agrees_with_detect_py() -> Outcome {
    need::engine()?;
    need::rtx()?;
    let sandbox = Sandbox::new();
    sandbox
        .link("n.onnx", need::data("models/yolov5n.onnx")?)
        .run("yolo-infer build --weights n.onnx")
        .exits(0);
    assert!(labels::agreement_on_photos(&sandbox, "--weights n.plan")? >= 0.97);
    Ok(())
}

fn fp32_and_dynamic_models_agree_with_detect_py() -> Outcome {
    need::engine()?;
    need::rtx()?;
    for model in ["yolov5n-fp32.onnx", "yolov5n-dynamic.onnx", "yolov5n-dynbatch-fp16.onnx"] {
        let sandbox = Sandbox::new();
        sandbox.link(model, need::data(&format!("models/{model}"))?);
        assert!(
            labels::agreement_on_photos(&sandbox, &format!("--device 0 --weights {model}"))?
                >= 0.97
        );
    }
    Ok(())
}

fn a_plan_from_tensorrt_8_agrees_with_detect_py() -> Outcome {
    need::gpu_named("H100", "h100")?;
    let sandbox = Sandbox::new();
    sandbox.link("fp32.engine", need::h100_plan("yolov5n-fp32.plan")?);
    assert!(labels::agreement_on_photos(&sandbox, "--weights fp32.engine")? >= 0.97);
    Ok(())
}

/// The calls of TensorRT 8.0 and frames in mapped memory.
fn the_nanos_path_agrees_with_detect_py() -> Outcome {
    need::gpu_named("H100", "h100")?;
    let mut sandbox = Sandbox::new();
    sandbox.set("TRT_CONFINE_TO_8_0", "1").set("TRT_MAPPED_MEMORY", "1");
    sandbox.link("fp32.engine", need::h100_plan("yolov5n-fp32.plan")?);
    assert_says!(sandbox.run("trt doctor").exits(0).stdout, "confined to the calls of 8.0");
    assert!(labels::agreement_on_photos(&sandbox, "--weights fp32.engine")? >= 0.97);
    Ok(())
}

fn each_task_gives_the_cpus_shapes() -> Outcome {
    need::engine()?;
    let sandbox = tasks::with_models();
    for model in tasks::MODELS {
        let [cpu, gpu] = ["cpu", "0"].map(|device| {
            let flags = format!("--device {device} --weights {model}.onnx --source wide.png");
            sandbox.run(&format!("yolo-infer detect --nosave --json {flags}")).exits(0).stdout
        });
        assert_eq!(cpu, gpu, "{model}");
    }
    Ok(())
}

fn each_task_agrees_with_ultralytics_alone_and_in_batches() -> Outcome {
    need::engine().and_then(|_| need::rtx())?;
    thread::scope(|scope| {
        let check = |flags| scope.spawn(move || tasks::agree_with_references(flags, 0.95));
        let all = ["--device 0", "--device 0 --batch 4 --jpeg-decoder gpu"].map(check);
        all.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

fn mapped_memory_changes_no_box() -> Outcome {
    need::engine().and_then(|_| need::rtx())?;
    let mut sandbox = Sandbox::new();
    sandbox.link("scenes", crate::support::repository("tests/data/scenes/images"));
    let [uploaded, mapped] = ["0", "1"].map(|is_mapped| {
        sandbox.set("TRT_MAPPED_MEMORY", is_mapped);
        sandbox.run("yolo-infer detect --device 0 --source scenes --json --nosave").exits(0).stdout
    });
    assert_says!(mapped, "triangle");
    assert_eq!(uploaded, mapped);
    Ok(())
}

fn each_layout_gives_the_plain_models_boxes() -> Outcome {
    need::engine().and_then(|_| need::rtx())?;
    layouts::check("0", 200)
}

fn each_way_to_take_pixels_gives_the_cpus_boxes() -> Outcome {
    need::engine().and_then(|_| need::rtx())?;
    // TensorRT-RTX has no operator whose output's size depends on its input's values.
    let built = Vec::from_iter(layouts::PIXELS.into_iter().filter(|layout| *layout != "yolov7"));
    layouts::check_pixels("0", &built, 100)?;

    // A plan's record keeps what only the graph shows.
    let sandbox = Sandbox::new();
    let folder = need::path("TRT_TEST_LAYOUTS", "layouts", "the derived models")?;
    sandbox
        .link("m.onnx", folder.join("to_255.onnx"))
        .link("bus.jpg", need::data("images/bus.jpg")?);
    sandbox.run("yolo-infer build --weights m.onnx").exits(0);
    let detect = "yolo-infer detect --weights m.plan --source bus.jpg --nosave";
    assert_says!(sandbox.run(detect).fails(1), "--pixels rgb255");
    assert_says!(sandbox.run(&format!("{detect} --pixels rgb255")).exits(0).stderr, "1 bus");
    Ok(())
}

/// YOLOv7's output, from a model that TensorRT 8 builds in seconds. Each image of two has a box if it
/// is red.
fn a_list_as_long_as_the_boxes_found_gives_the_cpus_boxes() -> Outcome {
    need::engine()?;
    need::when(need::rtx().is_err(), "trt8", "a TensorRT other than RTX")?;
    let rows = [[0.0_f32, 4.0, 8.0, 20.0, 30.0, 3.0, 0.0], [1.0, 2.0, 6.0, 10.0, 16.0, 5.0, 0.0]];
    let mut places = [[0.0_f32; 3]; 7];
    places[6][0] = 1.0;
    // TensorRT 8.5 cannot build a comparison for Hopper, so any red at all makes a box.
    let model = Model::default()
        .input("images", F32, &[2, 3, 32, 32])
        .constant("rows", F32, &[2, 7, 1, 1], &rows)
        .constant("places", F32, &[7, 3, 1, 1], &places)
        .constant("last", I64, &[], &[6_i64])
        .constant("first", I64, &[], &[0_i64])
        .node("GlobalAveragePool", &["images"], "means")
        .pointwise("means", "places", "scores")
        .node("Add", &["rows", "scores"], "maps")
        .node("Flatten", &["maps"], "all")
        .node_with("Gather", &["all", "last"], "reds", &[("axis", 1)])
        .node("NonZero", &["reds"], "found")
        .node("Gather", &["found", "first"], "kept")
        .node("Gather", &["all", "kept"], "output")
        .output("output", F32, &[-1, 7]);
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", model.bytes());
    let reds = [255, 255, 0, 0, 0, 255, 255, 0];
    let pixels = reds.map(|red| [red, 0, 0].repeat(32 * 32));
    let frames = pixels.each_ref().map(|it| Frame::new(it, 32, 32, PixelFormat::Rgb).unwrap());
    let [cpu, gpu] = [Backend::Cpu, Backend::Gpu(0)].map(|backend| {
        let mut detector =
            Detector::builder().backend(backend).open(sandbox.path("m.onnx")).unwrap();
        let all = detector.detect_batch(&frames).unwrap().into_iter();
        let brief = |it: &Detection| (it.class, it.right, it.row);
        Vec::from_iter(all.map(|found| Vec::from_iter(found.iter().map(brief))))
    });
    assert!(
        gpu.iter().zip(reds).all(|(found, red)| found.len() == usize::from(red > 0)),
        "{gpu:?}"
    );
    assert!(cpu == gpu && gpu[..2] == [[(3, 20.0, 0)], [(5, 10.0, 1)]], "{gpu:?}");
    Ok(())
}

fn each_matrix_range_and_aspect_gives_the_cpus_boxes() -> Outcome {
    need::engine().and_then(|_| need::rtx())?;
    let photo = image::open(need::data("images/zidane.jpg")?).unwrap().into_rgb8();
    let model = need::data("models/yolov5n-fp32.onnx")?;
    let open = |backend| Detector::builder().backend(backend).open(&model).unwrap();
    let (mut cpu, mut gpu) = (open(Backend::Cpu), open(Backend::Gpu(0)));
    let light = photo.pixels().map(|pixel| pixel[1]);
    let corners = || photo.rows().step_by(2).flat_map(|row| row.step_by(2));
    let colour = corners().flat_map(|it| [2, 0].map(|at| 128 + it[at] / 2 - it[1] / 2));
    let nv12 = Vec::from_iter(light.chain(colour));
    let plain = Frame::new(&nv12, photo.width(), photo.height(), PixelFormat::Nv12).unwrap();
    let mut bests = Vec::new();
    for frame in [
        plain,
        plain.with_yuv(YuvMatrix::Bt601, YuvRange::Full),
        plain.with_yuv(YuvMatrix::Bt709, YuvRange::Limited),
        plain.with_yuv(YuvMatrix::Bt2020, YuvRange::Full),
        plain.with_pixel_aspect(3, 4).unwrap(),
    ] {
        let [cpu, gpu] = [&mut cpu, &mut gpu].map(|detector| detector.detect(frame).unwrap());
        assert!(cpu.len() == gpu.len() && !cpu.is_empty(), "{cpu:?} {gpu:?}");
        for (a, b) in cpu.iter().zip(&gpu) {
            let gaps = [a.left - b.left, a.top - b.top, a.right - b.right, a.bottom - b.bottom];
            let is_near = gaps.iter().all(|gap| gap.abs() < 1.0)
                && (a.confidence - b.confidence).abs() < 0.005;
            assert!(a.class == b.class && is_near, "{a:?} {b:?}");
        }
        assert!(!bests.contains(&gpu[0]));
        bests.push(gpu[0].clone());
    }
    Ok(())
}

fn a_frame_that_borrows_device_memory_equals_an_owned_one() -> Outcome {
    need::engine().and_then(|_| need::rtx())?;
    let device = Device::new(0).unwrap();
    let model = crate::support::repository("yolo-infer/demo/shapes.onnx");
    let mut detector = Detector::builder().backend(Backend::Gpu(0)).open(&model).unwrap();
    let photo = image::open(model.with_extension("jpg")).unwrap().into_rgb8();
    let (width, height) = photo.dimensions();
    let light = Vec::from_iter(photo.pixels().map(|pixel| pixel[1]));
    let corners = photo.rows().step_by(2).flat_map(|row| row.step_by(2));
    let colour = Vec::from_iter(corners.flat_map(|it| [2, 0].map(|c| 128 + it[c] / 2 - it[1] / 2)));

    let row = width as usize;
    for (format, planes, row) in [
        (PixelFormat::Rgb, vec![&photo.as_raw()[..]], 3 * row),
        (PixelFormat::Nv12, vec![&light[..], &colour[..]], row),
    ] {
        // A decoder's pool: other bytes lie before each plane, and after each row but the last.
        let pitch = row + 67;
        let mut pool = Vec::new();
        let mut ranges = Vec::new();
        for plane in &planes {
            pool.extend([0xaa; 1001]);
            let start = pool.len();
            pool.extend(Vec::from_iter(plane.chunks(row)).join(&[0x55; 67][..]));
            ranges.push(start..pool.len());
        }
        let pool = DeviceBuffer::from_slice(&device, &pool).unwrap();
        // SAFETY: these are the bytes of `pool`, which is uploaded and outlives every use of `raw`.
        let raw = unsafe { DeviceSlice::from_raw_parts(&device, pool.address(), pool.len()) };
        let [safe, raw] = [pool.as_slice(), raw].map(|whole| {
            let part = |range: &std::ops::Range<usize>| (whole.get(range.clone()).unwrap(), pitch);
            let parts = Vec::from_iter(ranges.iter().map(part));
            assert!(whole.get(1..whole.len() + 1).is_none());
            assert!(Frame::from_device_planes(&parts, width, height + 1, format).is_err());
            Frame::from_device_planes(&parts, width, height, format).unwrap()
        });

        let packed = planes.concat();
        let on_host = Frame::new(&packed, width, height, format).unwrap();
        let buffer = DeviceBuffer::from_slice(&device, &packed).unwrap();
        let owned = Frame::on_device(&buffer, width, height, row, format).unwrap();
        let mut found = |frame| {
            Vec::from_iter(detector.detect(frame).unwrap().into_iter().map(|it| (it.row, it)))
        };
        let expected = found(on_host);
        assert!(!expected.is_empty(), "{format:?}");
        for frame in [owned, safe, raw] {
            assert_eq!(found(frame), expected, "{format:?}");
            assert!(frame.to_rgb().unwrap() == on_host.to_rgb().unwrap(), "{format:?}");
        }

        // A part of a buffer is not read while another stream writes that buffer.
        let mut writer = Stream::new(&device).unwrap();
        let during = writer.scope(|queue| queue.will_write(&pool).map(|()| detector.detect(safe)));
        assert!(matches!(during, Ok(Err(yolo_infer::Error::Trt(trt::Error::InUse { .. })))));
    }
    Ok(())
}

fn a_dynamic_model_takes_any_size() -> Outcome {
    need::engine().and_then(|_| need::rtx())?;
    layouts::check_sizes("0")
}

fn each_model_scores_as_the_reference_does() -> Outcome {
    need::engine().and_then(|_| need::rtx())?;
    val::check_reference("0")
}

fn a_plan_in_fp16_with_a_batch_and_two_devices_keep_the_score() -> Outcome {
    need::engine().and_then(|_| need::rtx())?;
    let sandbox = Sandbox::new();
    sandbox.link("n.onnx", need::data("models/yolov5n-dynamic.onnx")?);
    let said =
        sandbox.run("yolo-infer build --weights n.onnx --half --batch 7 --imgsz 640").exits(0);
    assert_says!(said.stderr, "7 at a time at 640x640");
    // One GPU, named twice, gets two detectors.
    let [one, two] = ["0", "0,0"]
        .map(|gpus| val::on_coco(&sandbox, &format!("--weights n.plan --device {gpus}")));
    let [one, two] = [one?, two?].map(|scores| scores["map"].as_f64().unwrap());
    println!("fp16 from fp32, batch 7: map {one:.4}, and {two:.4} on two detectors");
    assert!((one - 0.302).abs() <= 0.003 && (one - two).abs() <= 1e-4);
    assert_says!(sandbox.run("yolo-infer detect --weights n.plan --device 0,99").fails(4), "99");
    Ok(())
}

fn a_plan_from_trt_build_keeps_what_its_graph_showed() -> Outcome {
    need::engine().and_then(|_| need::rtx())?;
    let sandbox = layouts::with_layouts()?;
    sandbox.run("trt build layouts/to_255.onnx -o m.plan").exits(0);
    let said = sandbox.run("yolo-infer detect --weights m.plan").fails(1);
    assert_says!(said, "--pixels rgb255 or bgr255");
    Ok(())
}

fn int8_is_calibrated_on_pictures() -> Outcome {
    need::engine()?;
    let sandbox = Sandbox::new();
    sandbox.link("scenes", crate::support::repository("tests/data/scenes"));
    sandbox.write("m.onnx", crate::yolo::quick_model());
    let build = |flags: &str| sandbox.run(&format!("yolo-infer build --weights m.onnx {flags}"));
    let calibrated = build("-o int8.plan --int8 --calibration scenes/images");
    if need::rtx().is_ok() {
        assert_says!(calibrated.fails(1), "Calibrating on", "an INT8 convolution on TensorRT-RTX");
        return Ok(());
    }
    assert_says!(calibrated.exits(0).stderr, "Calibrating on");
    let [exact, rough] = ["m.onnx --device cpu", "int8.plan"].map(|weights| {
        let flags = "--source scenes/images --json --nosave --conf 0 --max-det 1";
        let run = sandbox.run(&format!("yolo-infer detect --weights {weights} {flags}"));
        let best = |line: &serde_json::Value| line["detections"][0]["confidence"].as_f64().unwrap();
        run.exits(0).json_lines().iter().map(best).collect::<Vec<_>>()
    });
    println!("confidences in fp32 {exact:.4?} and in INT8 {rough:.4?}");
    assert!(exact.iter().zip(&rough).all(|(a, b)| (a - b).abs() < 0.05 * a));
    Ok(())
}

fn alone_memory_is_flat_from_1000_to_20_000_images() -> Outcome {
    need::engine().and_then(|_| need::rtx())?;
    let sandbox = Sandbox::new();
    sandbox.link("n.onnx", need::data("models/yolov5n-dynbatch-fp16.onnx")?);
    let command = "yolo-infer detect --device 0 --weights n.onnx --batch 16 --nosave";
    // Building takes more memory than running.
    sandbox.run(command).exits(0);
    let photos = need::data("coco/images")?;
    // From 1,000 files on, batches overlap and the GPU decodes. A shorter job has fewer buffers.
    for decoder in ["cpu", "auto"] {
        shards::check_memory(
            &sandbox,
            &format!("{command} --jpeg-decoder {decoder}"),
            &photos,
            1000,
        );
    }
    Ok(())
}

fn alone_only_the_list_of_files_grows_from_20_000_to_200_000() -> Outcome {
    let device = need::engine()?;
    need::rtx()?;
    let sandbox = Sandbox::new();
    sandbox.link("n.onnx", need::data("models/yolov5n.onnx")?);
    let command = "yolo-infer detect --device 0 --weights n.onnx --batch 32 --nosave";
    // Building takes more memory than running.
    sandbox.run(command).exits(0);
    let photos = fs::read_dir(need::data("coco/images")?).unwrap().map(|it| it.unwrap().path());
    let photos = Vec::from_iter(photos);
    let free = || device.free_memory().unwrap() as f64 / 1e6;
    let idle = free();
    let [short, long] = [20_000, 200_000].map(|count| {
        fs::create_dir(sandbox.path(count.to_string())).unwrap();
        for (number, photo) in photos.iter().cycle().take(count).enumerate() {
            sandbox.link(&format!("{count}/{number:06}.jpg"), photo);
        }
        let mut run = sandbox.command(&format!("{command} --save-txt --save-csv --source {count}"));
        let running = thread::spawn(move || peak_memory(&mut run));
        let mut least_free = idle;
        while !running.is_finished() {
            least_free = least_free.min(free());
            thread::sleep(Duration::from_millis(50));
        }
        let (host, gpu) = (running.join().unwrap(), idle - least_free);
        println!("{count} files take {host:.0} MB on the host and {gpu:.0} MB on the GPU");
        (host, gpu)
    });
    // A source takes 112 bytes, a reference to it 8, and its path and its name 32 each.
    assert!(long.0 - short.0 < 180_000.0 * 184.0 / 1e6 + 0.02 * short.0);
    assert!(long.1 - short.1 < 0.01 * short.1);
    Ok(())
}
