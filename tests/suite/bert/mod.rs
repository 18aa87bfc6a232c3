//! The `bert` command. Checks that take a device are made on the CPU here, and again in `gpu::bert`.

pub mod answers;
pub mod families;
pub mod hub;
pub mod models;
pub mod serve;
pub mod vectors;

use std::{fs, path::Path};

use serde_json::Value;

use crate::support::{Sandbox, Skip, need, repository};

/// A sandbox with the checkpoints of tools/bert/fixtures.py, and with no way to the Hub.
pub fn sandbox() -> Sandbox {
    let mut sandbox = Sandbox::new();
    for name in ["gelu", "gelu_new", "relu"] {
        sandbox.link(name, repository("tests/data/bert").join(name));
    }
    let cache = sandbox.path("hub");
    sandbox.set("HF_HUB_OFFLINE", "1").set("HF_HUB_CACHE", cache);
    sandbox
}

/// The same, with the default models in its cache.
pub fn with_models() -> Result<Sandbox, Skip> {
    let cache =
        need::path("TRT_TEST_MODELS", "models", "a Hugging Face cache with the default models")?;
    let mut sandbox = sandbox();
    sandbox.set("HF_HUB_CACHE", cache);
    Ok(sandbox)
}

pub fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn read_lines(path: impl AsRef<Path>) -> Vec<Value> {
    lines(&fs::read_to_string(path).unwrap())
}

pub fn join_lines<'a>(records: impl IntoIterator<Item = &'a Value>) -> String {
    records.into_iter().map(|record| format!("{record}\n")).collect()
}

/// An answer without its score.
pub fn span(answer: &Value) -> [&Value; 3] {
    ["answer", "start", "end"].map(|key| &answer[key])
}
