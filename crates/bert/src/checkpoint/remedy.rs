//! The remedy for a model that cannot be converted, which depends on the other files that it has.
//!
//! A remedy quotes the [`ModelOptions`](crate::ModelOptions) to set as `weights = FILE, model = NAME`.

use super::{EXPORTS, Outline, weights};
use crate::{Error, Result, Task, files::Source};

/// The files in which `transformers` keeps weights.
const WEIGHTS: [&str; 4] =
    [weights::WHOLE, "pytorch_model.bin", weights::INDEX, "pytorch_model.bin.index.json"];

/// Whether it has weights that `transformers` loads. If the cache alone cannot tell, it may have.
pub fn may_have_weights(source: &Source) -> Result<bool> {
    let has = |file: &&str| source.has(file).map(|has| has != Some(false));
    let mut answers = WEIGHTS.iter().map(has);
    answers.find(|answer| !matches!(answer, Ok(false))).unwrap_or(Ok(false))
}

/// The remedy for a model of another architecture: to run an ONNX export of it.
pub fn for_architecture(source: &Source, outline: &Outline) -> Result<String> {
    let task = match outline.labelling() {
        [] if outline.answers() => "question-answering",
        [] => "feature-extraction",
        [Task::Tag] => "token-classification",
        _ => "text-classification",
    };
    let export = || {
        format!(
            "export it with `optimum-cli export onnx --task {task} --model {} exported`, and add \
             `weights = exported/model.onnx`",
            source.name()
        )
    };
    Ok(use_its_export(source, outline)?.unwrap_or_else(export))
}

/// The error for a BERT that has no `model.safetensors`.
pub fn for_missing_weights(source: &Source, outline: &Outline) -> Result<Error> {
    let cause = format!("{source} has no model.safetensors");
    if may_have_weights(source)? {
        let help = "write that file with transformers' `save_pretrained`, and name a folder that \
                    has it beside the model's other files";
        return Ok(Error::invalid_model(
            cause,
            use_its_export(source, outline)?.unwrap_or(help.into()),
        ));
    }
    let Some(export) = use_its_export(source, outline)? else {
        return Ok(Error::invalid_model(
            cause,
            "name a whole checkpoint, or add an ONNX model as `ModelOptions::weights`",
        ));
    };
    let help = match outline.original(source) {
        Some(name) => {
            format!("use the model that it was exported from, with `model = {name}`; or {export}")
        }
        None => export,
    };
    Ok(Error::invalid_model(format_args!("{cause}, but only an ONNX export"), help))
}

/// How to run the ONNX model that is among its files, if there is one.
fn use_its_export(source: &Source, outline: &Outline) -> Result<Option<String>> {
    for file in EXPORTS {
        if source.has(file)? != Some(true) {
            continue;
        }
        // A repository of exports lacks the original's settings.
        let original = match may_have_weights(source)? {
            true => None,
            false => outline.original(source),
        };
        let model = original.map_or(source.name(), String::from);
        return Ok(Some(match source.url(file) {
            Some(url) => format!("download {url} and give `weights = model.onnx, model = {model}`"),
            None => {
                let path = source.get(file)?.unwrap_or_default();
                format!("give `weights = {}, model = {model}`", path.display())
            }
        }));
    }
    Ok(None)
}
