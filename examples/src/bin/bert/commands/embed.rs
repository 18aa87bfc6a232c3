//! `bert embed`.

use std::io::{self, Write};

use npyz::WriterBuilder;
use serde::Serialize;
use serde_json::{Value, json};

use super::PAGE;
use crate::{
    args,
    failure::{Failure, Result},
    files::{
        output::Output,
        records::{self, Record},
    },
    model::{Model, Task},
    text::embed::embed,
};

#[derive(Serialize)]
struct Line<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a Value>,
    embedding: &'a [f32],
    truncated: bool,
}

pub fn run(args: &args::Embed) -> Result<()> {
    let mut output = Output::create(args.output.as_deref(), args.input.as_deref())?;
    let extension = args.output.as_ref().and_then(|path| path.extension());
    let mut array = extension.filter(|end| end.eq_ignore_ascii_case("npy")).map(|_| Vec::new());
    let records = match &args.input {
        Some(path) => records::read_texts(path)?,
        None => args
            .text
            .iter()
            .map(|text| Record::new("--text".into(), json!({ "text": text })))
            .collect(),
    };
    let texts = records
        .iter()
        .map(|record| record.text("text").map_err(|failure| failure.at(&record.place)));
    let texts = texts.collect::<Result<Vec<_>>>()?;
    if texts.is_empty() {
        return Err(Failure::new("the input has no text", "check the file"));
    }

    let model = Model::open(&args.model, Some(Task::Embed))?;
    let mut cut = 0;
    for (page, records) in texts.chunks(PAGE).zip(records.chunks(PAGE)) {
        for (found, record) in embed(&model, page)?.into_iter().zip(records) {
            let found = found.map_err(|failure| failure.at(&record.place))?;
            cut += usize::from(found.truncated);
            match &mut array {
                Some(array) => array.extend(found.vector),
                None => output.json_line(&Line {
                    id: record.id(),
                    embedding: &found.vector,
                    truncated: found.truncated,
                })?,
            }
        }
    }
    if let Some(array) = array {
        output.with(|to| write_npy(to, texts.len(), array))?;
    }
    if cut > 0 {
        tracing::warn!(
            "warning: {cut} of {} texts were cut at {} tokens",
            texts.len(),
            model.length
        );
    }
    output.finish()
}

fn write_npy(to: &mut dyn Write, rows: usize, values: Vec<f32>) -> io::Result<()> {
    let shape = [rows as u64, (values.len() / rows) as u64];
    let mut writer =
        npyz::WriteOptions::new().default_dtype().shape(&shape).writer(to).begin_nd()?;
    writer.extend(values)?;
    writer.finish()
}
