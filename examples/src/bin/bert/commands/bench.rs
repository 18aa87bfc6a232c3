//! `bert bench`.

use serde_json::{Map, json};
use trt_bert::{Answerer, Backend, Model, ModelOptions, bench, records};
use trt_console::Result;

use crate::{args, output::Output};

pub fn run(args: &args::Bench) -> Result<()> {
    let records = args.squad.as_deref().map(records::read).transpose()?;
    // The CPU must not stand in, since there is nothing to measure on it.
    let backend = args.model.device.unwrap_or(Backend::Gpu(0));
    let options = ModelOptions { backend, ..args.model.options() };
    let model = match records {
        Some(_) => Model::Answerer(Answerer::open_with(&options)?),
        None => Model::open_with(&options)?,
    };
    let encoder = model.encoder();
    let tokens = args.tokens.unwrap_or(encoder.max_length());
    let latency = bench::latency(encoder, args.sequences, tokens)?;

    let mut report = Map::new();
    let mut add = |key: &str, value| report.insert(key.into(), value);
    add("gpu", json!(encoder.engine().map(|engine| engine.device().model())));
    add("tensorrt", json!(trt::diagnosis::release_json(trt::release()?)));
    let whole = latency.host_to_host.as_secs_f64();
    let bare = latency.bare_replay.map(|time| time.as_secs_f64());
    add("sequences", json!(args.sequences));
    add("tokens", json!(tokens));
    add("host_to_host_ms", json!(whole * 1e3));
    add("bare_replay_ms", json!(bare.map(|bare| bare * 1e3)));
    add("ratio", json!(bare.map(|bare| whole / bare)));

    if let (Some(records), Model::Answerer(answerer)) = (&records, &model) {
        let throughput = bench::throughput(answerer, records)?;
        let seconds = throughput.total.as_secs_f64();
        add("warm_up_seconds", json!(throughput.warm_up.as_secs_f64()));
        add("questions", json!(records.len()));
        add("seconds", json!(seconds));
        add("questions_per_second", json!(records.len() as f64 / seconds));
        add("padded_tokens", json!(throughput.padded_tokens));
        add("unpadded_tokens", json!(throughput.unpadded_tokens));
        add("tokenise_seconds", json!(throughput.tokenise.as_secs_f64()));
        add("model_seconds", json!(throughput.model.as_secs_f64()));
    }

    let mut output = Output::standard();
    if args.json {
        output.json_line(&report)?;
    } else {
        for (key, value) in report {
            let number =
                value.as_f64().filter(|_| value.is_f64()).map(|number| format!("{number:.3}"));
            let shown = number.or(value.as_str().map(String::from)).unwrap_or(value.to_string());
            output.line(format_args!("{:<22}{shown}", key.replace('_', " ")))?;
        }
    }
    output.finish()
}
