//! Downloads, from a double of the Hugging Face Hub on loopback.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use sha2::{Digest, Sha256};

use super::{
    models::{export_encoder, quoted},
    sandbox,
};
use crate::support::{Outcome, Sandbox, assert_says, need, repository, tests, web};

tests! {
    a_model_is_downloaded_once_into_the_standard_cache,
    a_cut_download_resumes_and_a_damaged_one_is_not_kept,
    what_the_hub_refuses_is_named,
    tokens_are_sent_as_python_sends_them_and_never_shown,
    a_rate_limit_is_waited_for_and_a_new_name_followed,
    a_download_has_a_limit,
    a_missing_gpu_is_found_before_any_download,
    a_mirrors_plain_404_leaves_a_cache_that_works_offline,
    a_repository_of_exports_runs_with_its_originals_settings,
}

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const ASK: &str = "bert answer --model owner/tiny --device cpu --question What? --context river";

#[derive(Default)]
struct Hub {
    /// Each request's first line, and then those of its headers that matter here.
    requests: Vec<String>,
    /// What goes wrong: `cut`, `damage`, `hash`, `lag`, `plain`, `renamed`, or a status.
    fault: &'static str,
    /// Until then, every request is over the rate limit.
    busy_until: Option<Instant>,
    /// The ONNX model that `owner/export` has in place of a checkpoint's weights.
    export: Vec<u8>,
}

/// Like the real one, it redirects within its host for a small file, and elsewhere for a large one.
fn respond(stream: &mut TcpStream, hub: &Mutex<Hub>) {
    let lines = BufReader::new(&*stream).lines().map_while(Result::ok);
    let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let header = |name| lines.iter().find_map(|line| line.strip_prefix(name));
    let mut hub = hub.lock().unwrap();
    let seen = [Some(&*lines[0]), header("range:"), header("authorization:")];
    hub.requests.push(seen.into_iter().flatten().collect());

    let path = lines[0].split(' ').nth(1).unwrap();
    let (name, is_stored) = (path.rsplit('/').next().unwrap(), path.starts_with("/stored/"));
    // The model has no subfolders, though one of them would hold a `config.json` too.
    let name = if path.contains("1_Pooling") { "absent" } else { name };
    let mut bytes = fs::read(repository("tests/data/bert/gelu").join(name)).unwrap_or_default();
    if path.contains("/export/") {
        let config =
            String::from_utf8_lossy(&bytes).replacen('{', r#"{"_name_or_path": "owner/tiny","#, 1);
        match name {
            "config.json" => bytes = config.into(),
            "model.safetensors" => bytes.clear(),
            _ if path.ends_with("onnx/model.onnx") => bytes = hub.export.clone(),
            _ => {}
        }
    }
    // That model's files are served with no redirect.
    let is_stored = is_stored || path.contains("/export/");
    let hash = if hub.fault == "hash" {
        "../../escape".into()
    } else {
        format!("{:x}", Sha256::digest(&bytes))
    };
    let (size, is_large) = (bytes.len(), name == "model.safetensors");
    let from =
        header("range: bytes=").map_or(0, |range| range.trim_end_matches('-').parse().unwrap());
    let head = match hub.fault {
        status @ ("401" | "503") => format!("{status} No\r\ncontent-length: 0"),
        _ if hub.busy_until.is_some_and(|time| Instant::now() < time) => {
            "429 No\r\nretry-after: 1\r\ncontent-length: 0".into()
        }
        "429" => "429 No\r\nretry-after: 86400\r\ncontent-length: 0".into(),
        "renamed" if path.contains("/former/") => format!(
            "307 Moved\r\nlocation: http://{}{}\r\ncontent-length: 0",
            stream.local_addr().unwrap(),
            path.replace("former", "tiny")
        ),
        "plain" if bytes.is_empty() => "404 No\r\ncontent-length: 0".into(),
        "lag" if is_large => "404 No\r\ncontent-length: 0".into(),
        _ if bytes.is_empty() || path.starts_with("/mirror/stored/") => {
            "404 No\r\nx-error-code: EntryNotFound\r\ncontent-length: 0".into()
        }
        _ if is_stored => format!(
            "{} OK\r\netag: \"{hash}\"\r\ncontent-length: {}",
            if from > 0 { 206 } else { 200 },
            size - from
        ),
        _ if is_large => format!(
            "302 Found\r\nlocation: http://localhost:{}/stored/{name}\r\nx-linked-etag: \"{hash}\"\r\nx-linked-size: {size}\r\ncontent-length: 0",
            stream.local_addr().unwrap().port()
        ),
        _ => format!("307 Moved\r\nlocation: /stored/{name}\r\ncontent-length: 0"),
    };
    let head = format!("HTTP/1.1 {head}\r\nx-repo-commit: {COMMIT}\r\nconnection: close\r\n\r\n");
    stream.write_all(head.as_bytes()).unwrap();
    if is_stored && lines[0].starts_with("GET") {
        match hub.fault {
            "cut" if is_large => bytes.truncate(from + 10_000),
            "damage" if is_large => bytes[size - 1] ^= 1,
            _ => {}
        }
        stream.write_all(&bytes[from..]).unwrap();
    }
}

fn start() -> (Sandbox, Arc<Mutex<Hub>>) {
    let (listener, hub) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Hub>>::default());
    let (mut sandbox, shared) = (sandbox(), hub.clone());
    sandbox.set("HF_ENDPOINT", format!("http://{}/mirror/", listener.local_addr().unwrap()));
    sandbox.set("HF_HUB_OFFLINE", "0").set("HF_TOKEN", "secret").set("NO_PROXY", "*");
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|mut stream| respond(&mut stream, &shared))
    });
    (sandbox, hub)
}

fn a_model_is_downloaded_once_into_the_standard_cache() -> Outcome {
    let (mut sandbox, hub) = start();
    let answer = sandbox.run(ASK).exits(0).stdout;
    let folder = sandbox.path("hub/models--owner--tiny");
    assert_eq!(fs::read_to_string(folder.join("refs/main")).unwrap(), COMMIT);
    let link = fs::read_link(folder.join("snapshots").join(COMMIT).join("vocab.txt")).unwrap();
    assert!(
        link.starts_with("../../blobs")
            && folder.join(".no_exist").join(COMMIT).join("tokenizer.json").exists()
    );
    let requests = std::mem::take(&mut hub.lock().unwrap().requests);
    assert!(requests[0].ends_with("Bearer secret"));
    // The token goes to no other host.
    assert!(requests.contains(&"GET /stored/model.safetensors HTTP/1.1".into()), "{requests:#?}");

    assert_eq!(sandbox.run(ASK).exits(0).stdout, answer);
    assert!(
        hub.lock()
            .unwrap()
            .requests
            .drain(..)
            .all(|request| request.starts_with("HEAD") && request.contains("config.json"))
    );
    hub.lock().unwrap().fault = "503";
    assert_says!(sandbox.run(ASK).exits(0).stderr, "using the cached owner/tiny", "503");
    hub.lock().unwrap().requests.clear();
    assert_eq!(sandbox.set("HF_HUB_OFFLINE", "true").run(ASK).exits(0).stdout, answer);
    assert_says!(sandbox.run(&ASK.replace("tiny", "other")).fails(1), "HF_HUB_OFFLINE");
    // Nothing has asked whether it says how to pool.
    let embed = "bert embed --model owner/tiny --device cpu --text river";
    assert_says!(sandbox.run(embed).fails(1), "modules.json", "HF_HUB_OFFLINE");
    assert!(hub.lock().unwrap().requests.is_empty());
    hub.lock().unwrap().fault = "";
    let vector = sandbox.set("HF_HUB_OFFLINE", "0").run(embed).exits(0).stdout;
    assert_eq!(sandbox.set("HF_HUB_OFFLINE", "1").run(embed).exits(0).stdout, vector);
    Ok(())
}

fn a_cut_download_resumes_and_a_damaged_one_is_not_kept() -> Outcome {
    let (sandbox, hub) = start();
    hub.lock().unwrap().fault = "lag";
    assert_says!(sandbox.run(ASK).fails(1), "has no model.safetensors");
    hub.lock().unwrap().fault = "damage";
    assert_says!(sandbox.run(ASK).fails(1), "model.safetensors arrived damaged");
    // Three tries get 30,000 of its 52,000 bytes, and the next run the rest.
    hub.lock().unwrap().fault = "cut";
    assert_says!(sandbox.run(ASK).fails(1), "cannot download from", "try again");
    assert!(sandbox.run(ASK).exits(0).stdout.starts_with("river"));
    assert!(hub.lock().unwrap().requests.iter().any(|request| request.ends_with("bytes=50000-")));
    Ok(())
}

fn what_the_hub_refuses_is_named() -> Outcome {
    let (sandbox, hub) = start();
    for (fault, phrase) in
        [("401", "needs HF_TOKEN"), ("503", "503"), ("hash", "does not answer as the Hub does")]
    {
        hub.lock().unwrap().fault = fault;
        assert_says!(sandbox.run(ASK).fails(1), "owner/tiny", phrase);
    }
    assert_says!(sandbox.run(&format!("{ASK} --revision ../x")).fails(1), "is not a revision");
    assert!(!sandbox.path("hub").exists());
    Ok(())
}

fn tokens_are_sent_as_python_sends_them_and_never_shown() -> Outcome {
    let (mut sandbox, hub) = start();
    let saved = sandbox.write("token", "saved\n");
    sandbox.set("HF_TOKEN_PATH", saved).set("HUGGING_FACE_HUB_TOKEN", "older");
    sandbox.set("HF_HUB_DISABLE_IMPLICIT_TOKEN", "");
    hub.lock().unwrap().fault = "401";
    for (variable, value, end) in [
        ("HF_TOKEN", "secret", "Bearer secret"),
        ("HF_TOKEN", "", "Bearer older"),
        ("HUGGING_FACE_HUB_TOKEN", "", "Bearer saved"),
        ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1", "HTTP/1.1"),
    ] {
        assert!(!sandbox.set(variable, value).run(ASK).fails(1).contains("secret"));
        let request = hub.lock().unwrap().requests.pop().unwrap();
        assert!(request.ends_with(end), "{request}");
    }

    let broken = web::serve(|_, stream| web::reply(stream, 500, b""));
    for endpoint in [
        format!("http://me:secret@{broken}"),
        format!("me:secret@{broken}"),
        format!("ftp://me:secret@{broken}"),
        format!("http://{broken}/?token=secret"),
        format!("http://me:my secret@{broken}"),
    ] {
        let message = sandbox.set("HF_ENDPOINT", endpoint).run(ASK).fails(1);
        assert!(!message.contains("secret"), "{message}");
    }
    Ok(())
}

fn a_rate_limit_is_waited_for_and_a_new_name_followed() -> Outcome {
    let (sandbox, hub) = start();
    hub.lock().unwrap().fault = "429";
    assert_says!(sandbox.run(ASK).fails(1), "86400 s");

    hub.lock().unwrap().fault = "renamed";
    hub.lock().unwrap().busy_until = Some(Instant::now() + Duration::from_secs(2));
    let ask = ASK.replace("tiny", "former");
    assert!(sandbox.run(&ask).exits(0).stdout.starts_with("river"));
    // A model that is in the cache does not wait.
    hub.lock().unwrap().busy_until = Some(Instant::now() + Duration::from_secs(600));
    hub.lock().unwrap().requests.clear();
    assert_says!(sandbox.run(&ask).exits(0).stderr, "using the cached owner/former", "429");
    assert_eq!(hub.lock().unwrap().requests.len(), 1);
    Ok(())
}

fn a_download_has_a_limit() -> Outcome {
    let (mut sandbox, _hub) = start();
    for (size, phrase) in [
        ("x-linked-size: 99999999999\r\n", "config.json is over the limit of 16 MiB"),
        ("", "config.json is over the limit of 16 MiB"),
        ("x-linked-size: 1000\r\n", "config.json arrived damaged"),
    ] {
        let endless = web::serve(move |_, stream| {
            write!(stream, "HTTP/1.1 200 OK\r\nx-repo-commit: {COMMIT}\r\netag: abc\r\n{size}")?;
            stream.write_all(b"connection: close\r\n\r\n")?;
            loop {
                stream.write_all(&[b' '; 4096])?;
            }
        });
        let run = sandbox.set("HF_ENDPOINT", format!("http://{endless}")).run(ASK);
        assert_says!(run.fails(1), phrase);
    }
    assert_eq!(sandbox.path("hub/models--owner--tiny/blobs/abc.part").metadata().unwrap().len(), 0);
    Ok(())
}

fn a_missing_gpu_is_found_before_any_download() -> Outcome {
    need::no_gpu()?;
    let (sandbox, hub) = start();
    for flags in ["--device 0", "--plugin absent.so"] {
        sandbox.run(&ASK.replace("--device cpu", flags)).fails(4);
    }
    assert!(hub.lock().unwrap().requests.is_empty());
    Ok(())
}

fn a_mirrors_plain_404_leaves_a_cache_that_works_offline() -> Outcome {
    let (mut sandbox, hub) = start();
    hub.lock().unwrap().fault = "plain";
    let embed = "bert embed --model owner/tiny --device cpu --text river";
    let vector = sandbox.run(embed).exits(0).stdout;
    // Python would believe that note for good.
    assert!(!sandbox.path("hub/models--owner--tiny/.no_exist").exists());
    assert_eq!(sandbox.set("HF_HUB_OFFLINE", "1").run(embed).exits(0).stdout, vector);
    Ok(())
}

fn a_repository_of_exports_runs_with_its_originals_settings() -> Outcome {
    let (mut sandbox, hub) = start();
    export_encoder(&sandbox, "encoder.onnx");
    hub.lock().unwrap().export = fs::read(sandbox.path("encoder.onnx")).unwrap();
    let embed = |flags: &str| sandbox.run(&format!("bert embed --device cpu --text river {flags}"));
    let expected = embed("--model gelu").exits(0).stdout;

    let run = embed("--model owner/export").exits(0);
    assert_says!(run.stderr, "is an export of owner/tiny");
    assert_eq!(run.stdout, expected);

    // It has no checkpoint to convert, and both remedies work.
    let refusal = sandbox.run("bert export --model owner/export -o m.onnx").fails(1);
    assert_says!(refusal, "only an ONNX export");
    assert_eq!(embed(refusal.split('`').nth(1).unwrap()).exits(0).stdout, expected);

    let url = refusal.split(' ').find(|word| word.starts_with("http://")).unwrap();
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    sandbox.write("model.onnx", agent.get(url).call().unwrap().body_mut().read_to_vec().unwrap());
    assert_eq!(embed(quoted(&refusal)).exits(0).stdout, expected);

    // The repository itself does not say how to pool.
    let refusal = embed("--weights model.onnx --model owner/export").fails(1);
    let flags = format!("--weights model.onnx {}", quoted(&refusal));
    assert_eq!(embed(&flags).exits(0).stdout, expected);

    let line = "bert embed --device cpu --text river --model owner/export";
    assert_eq!(sandbox.set("HF_HUB_OFFLINE", "1").run(line).exits(0).stdout, expected);
    Ok(())
}
