//! `bert embed`.

use npyz::WriterBuilder;
use trt_bert::{
    EmbedOptions, Embedder, Embedding,
    records::{PAGE, Record},
};
use trt_console::Result;

use super::{WithId, read_texts, warn_of_cuts};
use crate::{
    args,
    output::{Output, is_array},
};

pub fn run(args: &args::Embed) -> Result<()> {
    let inputs = args.input.iter().chain(args.model.files());
    let mut output = Output::for_results(args.output.as_deref(), inputs)?;
    let records = read_texts(args.input.as_deref(), &args.text)?;
    let embedder = Embedder::open_with(&args.model.options())?;
    let options = EmbedOptions {
        prompt_name: args.prompt_name.clone(),
        normalize: args.normalize.then_some(true),
        dimensions: None,
    };
    let mut cut = 0;
    let pages = records.chunks(PAGE).map(|records| {
        let page = embedder.embed_records(records, &options)?;
        cut += page.iter().filter(|found| found.truncated).count();
        Ok(page)
    });
    if args.output.as_deref().is_some_and(is_array) {
        write_array(&mut output, records.len(), pages)?;
    } else {
        write_lines(&mut output, &records, pages)?;
    }
    warn_of_cuts(cut, records.len(), embedder.encoder());
    output.finish()
}

/// Writes a line of JSON for each record.
fn write_lines(
    output: &mut Output,
    records: &[Record],
    pages: impl Iterator<Item = Result<Vec<Embedding>>>,
) -> Result<()> {
    for (page, records) in pages.zip(records.chunks(PAGE)) {
        for (result, record) in page?.into_iter().zip(records) {
            output.json_line(&WithId { id: record.id(), result })?;
        }
    }
    Ok(())
}

/// Writes a NumPy array one page at a time, so that it is never all in memory.
fn write_array(
    output: &mut Output,
    rows: usize,
    mut pages: impl Iterator<Item = Result<Vec<Embedding>>>,
) -> Result<()> {
    let first = pages.next().expect("there is a text")?;
    let shape = [rows as u64, first[0].vector.len() as u64];
    let (to, failure) = output.parts();
    let options = npyz::WriteOptions::new().default_dtype().shape(&shape).writer(to);
    let mut array = options.begin_nd().map_err(&failure)?;
    for page in [Ok(first)].into_iter().chain(pages) {
        array.extend(page?.into_iter().flat_map(|found| found.vector)).map_err(&failure)?;
    }
    array.finish().map_err(failure)
}
