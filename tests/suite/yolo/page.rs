//! The live page, in Chromium and by plain requests.

use std::{
    fs,
    io::Write,
    net::TcpStream,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use serde_json::{Value, json};

use super::{
    counting::{FRAMES, TRACK, scene, stored, webhook},
    sandbox,
};
use crate::support::{
    Outcome, Sandbox, Skip, assert_says,
    background::Background,
    browser::{Browser, eventually, request},
    need, tests, web,
};

tests! {
    a_line_is_drawn_counts_and_is_found_again_after_a_restart,
    a_token_opens_the_page_and_another_site_gets_nothing,
    only_loopback_needs_no_token,
    viewers_that_stall_hold_up_nobody,
    unsent_events_outlive_a_moved_log_and_a_kill,
}

/// A camera on loopback that shows the frame of the scene whose number is set.
pub struct Camera {
    pub url: String,
    frame: Arc<AtomicU32>,
}

impl Camera {
    pub fn start() -> Result<Self, Skip> {
        need::program("ffmpeg")?;
        let frame = Arc::<AtomicU32>::default();
        let shown = frame.clone();
        let address = web::serve(move |_, stream| {
            write!(
                stream,
                "HTTP/1.1 200 -\r\ncontent-type: multipart/x-mixed-replace; boundary=next\r\n\r\n"
            )?;
            loop {
                let jpeg = yolo_infer::media::files::jpeg(&scene(shown.load(Relaxed)))?;
                write!(
                    stream,
                    "--next\r\ncontent-type: image/jpeg\r\ncontent-length: {}\r\n\r\n",
                    jpeg.len()
                )?;
                stream.write_all(&[&jpeg[..], b"\r\n"].concat())?;
                thread::sleep(Duration::from_millis(100));
            }
        });
        Ok(Self { url: format!("http://me:hunter2@{address}/door"), frame })
    }

    /// Plays the scene no faster than the job at `page` looks at it, so that a busy machine misses nothing.
    fn play(&self, page: &str) {
        for frame in 0..FRAMES {
            let seen = frames(page);
            self.frame.store(frame, Relaxed);
            eventually("another frame", || (frames(page) > seen).then_some(()));
        }
    }
}

fn frames(page: &str) -> u64 {
    let status: Value =
        serde_json::from_slice(&request(&format!("{page}status"), &[], None).1).unwrap();
    status["sources"][0]["frames"].as_u64().unwrap_or(0)
}

/// Starts a job on the camera, and gives its page's URL.
fn start(sandbox: &Sandbox, camera: &Camera, flags: &str) -> (Background, String) {
    let line = format!("{TRACK} --source {} --nosave --zones shop.toml {flags}", camera.url);
    let mut job = Background::start(&mut sandbox.command(&line));
    let said = job.until("The live page is at");
    (job, said.rsplit(' ').next().unwrap().into())
}

const SHOWS_A_FRAME: &str = "$('img')?.naturalWidth === 480 && !$('img').hidden";

fn a_line_is_drawn_counts_and_is_found_again_after_a_restart() -> Outcome {
    let (sandbox, camera) = (sandbox(), Camera::start()?);
    let browser = Browser::start(&sandbox)?;
    let (job, page) = start(&sandbox, &camera, "--preview 0");
    browser.open(&page);
    browser.until(SHOWS_A_FRAME);
    browser.until("/[1-9].* frames a second, 5 in view/.test($('.figures').textContent)");
    let name = "door";
    for (form, name, points) in [
        ("line", name, &[[0.005, 0.5], [0.8, 0.5]][..]),
        ("zone", "hall", &[[0.02, 0.6], [0.2, 0.6], [0.2, 0.8], [0.02, 0.8]]),
    ] {
        browser.click(&format!(".tools [name={form}]"), [0.5; 2]);
        points.iter().for_each(|point| browser.click(".view", *point));
        browser.write(".editor [name=name]", &format!("{name}\n"));
        browser.until("$('.editor').hidden");
    }
    let file = fs::read_to_string(sandbox.path("shop.toml")).unwrap();
    let rules = yolo_infer::zones::parse(&file).unwrap();
    assert!(
        rules[0].name == name && rules[0].points[0][0] == 0.0 && !file.contains("hunter2"),
        "{file}"
    );

    camera.play(&page);
    let shows_the_counts = || {
        // Each row is matched by its counts in all, since those of the day start again at midnight.
        for row in
            ["out2 in, 0 out", "out0 in, 1 out", "1 entered, 1 left", "hall (0 inside)circle"]
        {
            browser.until(&format!("$('tbody')?.textContent.includes('{row}')"));
        }
        browser.until("$('#events').children.length === 5 && $('.rules polygon') !== null");
    };
    shows_the_counts();
    // This makes docs/page.png.
    if let Some(path) = std::env::var_os("TRT_TEST_SCREENSHOT") {
        fs::write(path, browser.screenshot()).unwrap();
    }
    let metrics = String::from_utf8(request(&format!("{page}metrics"), &[], None).1).unwrap();
    assert_says!(
        metrics,
        r#"name="door",class="circle",event="in"} 2"#,
        "# TYPE yolo_infer_frames_total counter"
    );
    let second =
        sandbox.run(&format!("{TRACK} --source {} --nosave --zones shop.toml", camera.url));
    assert_says!(second.fails(1), "another process keeps its events");

    job.stop(libc::SIGKILL);
    browser.until("$('#notice').textContent.includes('does not answer')");
    let (job, page) = start(&sandbox, &camera, "--preview 0");
    browser.open(&page);
    browser.until(SHOWS_A_FRAME);
    shows_the_counts();

    browser.click("tbody button", [0.5; 2]);
    browser.post("/alert/accept", json!({}));
    browser.until("$('.rules line') === null");
    let left = yolo_infer::zones::parse(&fs::read_to_string(sandbox.path("shop.toml")).unwrap());
    assert_eq!(left.unwrap(), rules[1..]);
    let said = job.stop(libc::SIGTERM).exits(143).stderr;
    assert!(!format!("{said} {metrics} {:?}", stored(&sandbox, "shop.events")).contains("hunter2"));
    Ok(())
}

const NEW_LINE: &str = r#"{"add": {"form": "line", "name": "a", "points": [[0, 0], [1, 1]]}}"#;

fn a_token_opens_the_page_and_another_site_gets_nothing() -> Outcome {
    let (mut sandbox, camera) = (sandbox(), Camera::start()?);
    let browser = Browser::start(&sandbox)?;
    let (job, page) = start(&sandbox, &camera, "--preview 0");
    eventually("a frame", || (frames(&page) > 0).then_some(()));
    let other = web::serve(|_, stream| web::reply(stream, 200, b"<!doctype html><body>"));
    browser.open(&format!("http://{}/", other.replace("127.0.0.1", "other.test")));
    let tries = format!(
        "Promise.allSettled([
            fetch('{page}status').then(it => it.text()),
            fetch('{page}rules', {{method: 'POST', headers: {{'content-type': 'application/json'}}, body: '{NEW_LINE}'}}),
            fetch('{page}rules', {{method: 'POST', mode: 'no-cors', body: '{NEW_LINE}'}}),
            Object.assign(new Image(), {{src: '{page}picture/0'}}).decode(),
        ]).then(all => all.map(it => it.status))"
    );
    assert_eq!(browser.value(&tries), json!(vec!["rejected"; 4]));
    // The other site's own name now leads to the page's port.
    browser.open(&page.replace("127.0.0.1", "other.test"));
    assert_eq!(browser.value("fetch('/status').then(it => it.status)"), 403);
    assert!(!sandbox.path("shop.toml").exists());
    drop(job);

    let (_job, page) =
        start(sandbox.set("YOLO_INFER_TOKEN", "0123456789abcdef"), &camera, "--preview 0");
    browser.open(&page.replace("127.0.0.1", "other.test"));
    browser.until("!$('#login').hidden");
    browser.write("[name=token]", "0123456789abcde\n");
    browser.until("$('#notice').textContent.includes('wrong') && !$('section')");
    browser.write("[name=token]", "f\n");
    browser.until(SHOWS_A_FRAME);

    // A name stays text, on the page and in the metrics.
    let (name, token) = ("<b>\"a\"</b>", ("authorization", "Bearer 0123456789abcdef"));
    let zone =
        json!({"add": {"form": "zone", "name": name, "points": [[0, 0], [1, 0], [1, 1], [0, 1]]}});
    request(
        &format!("{page}rules"),
        &[token, ("content-type", "application/json")],
        Some(&zone.to_string()),
    );
    browser.until("$('#events').children.length === 5");
    assert_eq!(browser.value("[$('.rules text').textContent, $('main b')]"), json!([name, null]));
    let metrics = String::from_utf8(request(&format!("{page}metrics"), &[token], None).1).unwrap();
    assert_says!(metrics, r#"name="<b>\"a\"</b>"} 5"#);
    Ok(())
}

fn only_loopback_needs_no_token() -> Outcome {
    let (mut sandbox, camera) = (sandbox(), Camera::start()?);
    let refusal = |sandbox: &Sandbox, address| {
        sandbox.run(&format!("{TRACK} --source {} --preview {address}", camera.url))
    };
    assert_says!(refusal(&sandbox, "0.0.0.0:0").fails(2), "YOLO_INFER_TOKEN");
    assert_says!(refusal(sandbox.set("YOLO_INFER_TOKEN", "short"), "0").fails(2), "16 or more");
    let (_job, page) =
        start(sandbox.set("YOLO_INFER_TOKEN", "0123456789abcdef"), &camera, "--preview 0");
    let status = |path, headers: &[_], body| request(&format!("{page}{path}"), headers, body).0;
    let (token, json) =
        (("authorization", "Bearer 0123456789abcdef"), ("content-type", "application/json"));
    for path in ["status", "metrics", "picture/0"] {
        assert_eq!(
            [status(path, &[], None), status(path, &[("authorization", "Bearer 0")], None)],
            [401; 2]
        );
    }
    eventually("a picture", || (status("picture/0", &[token], None) == 200).then_some(()));
    assert_eq!(status("rules", &[json], Some(NEW_LINE)), 401);
    assert_eq!(
        status("rules", &[token, json, ("origin", "http://other.test")], Some(NEW_LINE)),
        403
    );
    assert_eq!([(); 2].map(|()| status("rules", &[token, json], Some(NEW_LINE))), [200, 400]);
    Ok(())
}

fn unsent_events_outlive_a_moved_log_and_a_kill() -> Outcome {
    let (sandbox, camera) = (sandbox(), Camera::start()?);
    sandbox.write("shop.toml", "[[zone]]\nname = 'all'\npoints = [[0, 0], [1, 0], [1, 1], [0, 1]]");
    let (down, _) = webhook(|_, _| 503);
    let (job, _) = start(&sandbox, &camera, &format!("--preview 0 --webhook {down}"));
    let five = || Some(stored(&sandbox, "shop.events")).filter(|events| events.len() == 5);
    let first = eventually("five entries", five);
    fs::rename(sandbox.path("shop.events/events.jsonl"), sandbox.path("old")).unwrap();
    eventually("they are in the new log", five);
    job.stop(libc::SIGKILL);

    let (up, arrived) = webhook(|_, _| 200);
    let (job, _) = start(&sandbox, &camera, &format!("--preview 0 --webhook {up}"));
    let next = |_| arrived.recv_timeout(Duration::from_secs(90)).unwrap();
    let arrived = Vec::from_iter((0..10).map(next));
    assert!(arrived.starts_with(&first) && arrived[5..].iter().all(|event| !first.contains(event)));
    // The three circles have entered in each run, and left at the end of the second.
    assert_says!(job.stop(libc::SIGTERM).stderr, "circle: 6 entered, 3 left");
    Ok(())
}

fn viewers_that_stall_hold_up_nobody() -> Outcome {
    let (sandbox, camera) = (sandbox(), Camera::start()?);
    let (_job, page) = start(&sandbox, &camera, "--preview 0");
    eventually("a frame", || (frames(&page) > 0).then_some(()));
    // Each asks for many pictures, and reads none.
    let stall = |_| {
        let mut stream =
            TcpStream::connect(page.trim_start_matches("http://").trim_end_matches('/')).unwrap();
        stream
            .write_all("GET /picture/0 HTTP/1.1\r\nhost: localhost\r\n\r\n".repeat(100).as_bytes())
            .unwrap();
        stream
    };
    let _stalled = Vec::from_iter((0..40).map(stall));
    let before = frames(&page);
    eventually("20 more frames", || (frames(&page) > before + 20).then_some(()));
    let picture = || {
        Some(request(&format!("{page}picture/0"), &[], None)).filter(|(status, _)| *status == 200)
    };
    assert_eq!(image::load_from_memory(&eventually("a picture", picture).1).unwrap().height(), 360);
    Ok(())
}
