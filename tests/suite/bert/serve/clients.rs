//! The Python clients of Hugging Face and OpenAI, which tools/bert/clients.py drives.

use std::process::Command;

use serde_json::{Value, json};

use super::{Server, tei::with_embedder};
use crate::{
    bert::{families, vectors::settings::Case},
    support::{Outcome, Run, Sandbox, need, repository, tests},
};

tests! {
    both_get_the_vectors_of_sentence_transformers,
    hugging_faces_gets_the_labels_and_answers_of_transformers,
}

const KEY: &str = "0123456789abcdef";

/// Serves a model, and has the clients compare its replies with `expected`.
fn check(sandbox: &mut Sandbox, model: &str, task: &str, expected: &Value) -> Outcome {
    let python =
        need::path("TRT_TEST_PYTHON", "python", "a Python with huggingface_hub and openai")?;
    sandbox.set("TRT_API_KEY", KEY).write("expected.json", expected.to_string());
    let server = Server::start(sandbox, &format!("--model {model} --device cpu --auto-truncate"));
    let mut command = sandbox.prepare(Command::new(python));
    // Offline, the client would refuse even loopback. With no telemetry it asks no other host.
    command.env_remove("HF_HUB_OFFLINE").env("HF_HUB_DISABLE_TELEMETRY", "1").env("no_proxy", "*");
    command.arg(repository("tools/bert/clients.py"));
    Run::of(command.args([&format!("http://{}", server.address), task, "expected.json"])).exits(0);
    Ok(())
}

fn both_get_the_vectors_of_sentence_transformers() -> Outcome {
    let (plain, prompted) = (Case::named("no Normalize"), Case::named("a default prompt"));
    let expected =
        json!({"texts": plain.texts(), "vectors": plain.vectors(), "prompted": prompted.vectors()});
    check(&mut with_embedder(), "own", "embed", &expected)
}

fn hugging_faces_gets_the_labels_and_answers_of_transformers() -> Outcome {
    for (model, task) in [("distilbert-classify", "classify"), ("roberta-answer", "answer")] {
        let cases = families::tiny_cases().into_iter().filter(|case| case["model"] == model);
        check(&mut families::sandbox(), model, task, &cases.collect())?;
    }
    Ok(())
}
