//! The docs against the product.

use std::fs;

use regex::Regex;

use crate::support::{Outcome, Sandbox, repository, tests};

tests! {
    troubleshooting_has_every_error,
    every_flag_is_documented,
}

fn read(file: &str) -> String {
    fs::read_to_string(repository(file)).unwrap()
}

/// Some run of fixed words from the first line of each message is on the page.
fn troubleshooting_has_every_error() -> Outcome {
    let page = read("docs/troubleshooting.md");
    let message = Regex::new(r#"(?s)#\[error\(\s*"(.*?)(?:\\n|"[,)\n])"#).unwrap();
    let value = Regex::new(r"\{[^}]*\}").unwrap();
    let files = ["mod", "gpu", "plan"].map(|name| format!("trt/src/error/{name}.rs"));
    let mut checked = 0;
    for file in
        files.iter().map(String::as_str).chain(["trt-sys/src/error.rs", "yolo-infer/src/error.rs"])
    {
        for found in message.captures_iter(&read(file)) {
            let runs: Vec<_> = value
                .split(&found[1])
                .map(|run| run.trim_matches([' ', ',', ':']))
                .filter(|run| run.len() > 3)
                .collect();
            assert!(
                runs.is_empty() || runs.iter().any(|run| page.contains(run)),
                "{runs:?} is not on the page"
            );
            checked += 1;
        }
    }
    assert!(checked > 40);
    Ok(())
}

fn every_flag_is_documented() -> Outcome {
    let flag = Regex::new(r"--[a-z-]+").unwrap();
    let pages = |pages: &[&str]| -> String {
        pages.iter().map(|page| read(&format!("docs/{page}.md"))).collect()
    };
    let (main, bert) = (
        pages(&[
            "yolo-infer",
            "sources",
            "models",
            "tasks",
            "tracking",
            "counting",
            "validation",
            "clusters",
            "jetson",
            "tensorrt",
            "plans",
        ]),
        pages(&["bert", "text-server"]),
    );
    let of_main = [
        "yolo-infer detect",
        "yolo-infer track",
        "yolo-infer val",
        "yolo-infer build",
        "yolo-infer bench",
        "trt doctor",
        "trt inspect",
    ];
    let of_bert = ["answer", "eval", "embed", "serve", "bench", "export"];
    let serving = pages(&["serving"]);
    let commands = of_main.map(|command| (command.to_owned(), &main)).into_iter();
    let commands = commands.chain([("trt serve".to_owned(), &serving)]);
    for (command, pages) in commands.chain(of_bert.map(|name| (format!("bert {name}"), &bert))) {
        let help = Sandbox::new().run(&format!("{command} --help")).exits(0).stdout;
        for found in
            flag.find_iter(&help).map(|found| found.as_str()).filter(|flag| *flag != "--help")
        {
            assert!(pages.contains(found), "{command} {found}");
        }
    }
    Ok(())
}
