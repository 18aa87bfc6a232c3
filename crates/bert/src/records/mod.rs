//! Reading questions or texts from JSON Lines, a JSON array, SQuAD JSON or plain text.
//!
//! A bad line does not fail its file. It becomes a [`Record`] whose accessors return the error, so
//! results can stay in step with the input.
//!
//! ```no_run
//! use trt_bert::{Answerer, records};
//!
//! let records = records::read("questions.jsonl")?;
//! let answerer = Answerer::open("distilbert/distilbert-base-cased-distilled-squad")?;
//! for page in records.chunks(records::PAGE) {
//!     for (record, found) in page.iter().zip(answerer.answer_records(page)?) {
//!         match found {
//!             Ok(found) => println!("{}: {}", record.place(), found.answer),
//!             Err(error) => eprintln!("{error}"),
//!         }
//!     }
//! }
//! # Ok::<(), trt_bert::Error>(())
//! ```

mod json;
#[cfg(test)]
mod tests;

use std::{path::Path, sync::Arc};

use serde::Deserialize;
use serde_json::value::RawValue;
pub use trt_io::json::{Id, Object};

use crate::{
    Error, Question, Result,
    files::{
        limits::{self, check_records},
        read_text,
    },
};

/// How many records to run at a time. It keeps a GPU busy, and bounds the memory for the results.
pub const PAGE: usize = 8192;

/// One line or entry of a file. Each of its errors starts with its [place](Self::place).
#[derive(Debug)]
pub struct Record {
    place: String,
    id: Option<Id>,
    /// Its fields, or why they cannot be read.
    fields: Result<Fields>,
}

/// The fields of a record. One that is missing or has the wrong type is `None`, which is an error
/// only when a task asks for that field.
#[derive(Debug, Default)]
struct Fields {
    text: Option<Arc<str>>,
    /// `Some(None)` if it is there, and is not a string.
    text_pair: Option<Option<Arc<str>>>,
    question: Option<Arc<str>>,
    /// All the questions of a SQuAD paragraph share one copy.
    context: Option<Arc<str>>,
    answers: Option<Box<RawValue>>,
}

/// The right answers, as SQuAD's own files or the `datasets` library write them.
#[derive(Deserialize)]
#[serde(untagged)]
enum Answers {
    Texts(Vec<String>),
    Squad(Vec<SquadAnswer>),
    Columns { text: Vec<String> },
}

#[derive(Deserialize)]
struct SquadAnswer {
    text: String,
}

impl Record {
    /// A record that has only a text. `place` names it in errors, unless it is empty.
    pub fn of_text(place: String, text: &str) -> Self {
        let fields = Fields { text: Some(text.into()), ..Fields::default() };
        Self { place, id: None, fields: Ok(fields) }
    }

    /// A record with the `id`, `text`, `text_pair`, `question`, `context` and `answers` of a JSON
    /// object. Other keys are ignored. `place` names it in errors, unless it is empty.
    ///
    /// ```
    /// use trt_bert::records::{Object, Record};
    ///
    /// let json = serde_json::from_str(r#"{"question": "Who?", "context": "Zoë did it."}"#).unwrap();
    /// let record = Record::of_object("the request".into(), &Object::of(json)?);
    /// assert_eq!(record.question()?.question, "Who?");
    /// assert!(record.text().unwrap_err().to_string().starts_with("the request: "));
    /// # Ok::<(), trt_bert::Error>(())
    /// ```
    pub fn of_object(place: String, object: &Object) -> Self {
        let mut id = None;
        let fields = object.id().map_err(Error::from).and_then(|found| {
            id = found;
            Ok(Fields {
                text: string(object, "text")?,
                text_pair: match object.get("text_pair")? {
                    Some(json) if json.get() != "null" => Some(string(object, "text_pair")?),
                    _ => None,
                },
                question: string(object, "question")?,
                context: string(object, "context")?,
                answers: object.get("answers")?.map(ToOwned::to_owned),
            })
        });
        Self { place, id, fields }
    }

    fn of_json(place: String, json: Result<&RawValue>) -> Self {
        match json.and_then(|json| Ok(Object::of(json)?)) {
            Ok(object) => Self::of_object(place, &object),
            Err(error) => Self { place, id: None, fields: Err(error) },
        }
    }

    /// Where it came from, as in `questions.jsonl, line 3`.
    pub fn place(&self) -> &str {
        &self.place
    }

    /// Its `id`, if it has one.
    pub fn id(&self) -> Option<&Id> {
        self.id.as_ref()
    }

    /// Its `text`.
    pub fn text(&self) -> Result<&str> {
        self.read(|fields| required("text", &fields.text))
    }

    /// Its `text_pair`, if it has one. A classifier reads that together with its `text`.
    pub fn text_pair(&self) -> Result<Option<&str>> {
        self.read(|fields| {
            fields.text_pair.as_ref().map(|it| required("text_pair", it)).transpose()
        })
    }

    /// Its `question` and `context`, if they pass [`Question::check`].
    pub fn question(&self) -> Result<Question<'_>> {
        self.read(|fields| {
            let question = Question {
                question: required("question", &fields.question)?,
                context: required("context", &fields.context)?,
            };
            question.check().map(|()| question)
        })
    }

    /// Its right `answers`, of which there must be at least one.
    pub fn answers(&self) -> Result<Vec<String>> {
        self.read(Fields::answers)
    }

    /// Takes something from the fields, and names the record's place in any error.
    fn read<'a, T>(&'a self, take: impl FnOnce(&'a Fields) -> Result<T>) -> Result<T> {
        let taken = self.fields.as_ref().map_err(Error::clone).and_then(take);
        taken.map_err(|error| error.at(&self.place))
    }
}

impl Fields {
    fn answers(&self) -> Result<Vec<String>> {
        let json = self.answers.as_deref().map_or("[]", RawValue::get);
        limits::TEXT.check("\"answers\"", json.len() as u64)?;
        let texts = match serde_json::from_str(json) {
            Ok(Answers::Texts(text) | Answers::Columns { text }) => text,
            Ok(Answers::Squad(answers)) => answers.into_iter().map(|answer| answer.text).collect(),
            Err(_) => {
                let help = "give a list of strings, or of objects that each have a string `text`";
                return Err(Error::input("\"answers\" is not a list of strings", help));
            }
        };
        if texts.iter().all(|text| text.trim().is_empty()) {
            let help = "give each question its `answers`; the unanswerable ones of SQuAD 2.0 cannot be scored";
            return Err(Error::input("it has no right answer", help));
        }
        Ok(texts)
    }
}

/// The string at `key`, or `None` if there is no value or one of another type.
fn string(object: &Object, key: &str) -> Result<Option<Arc<str>>> {
    if !object.get(key)?.is_some_and(|json| json.get().starts_with('"')) {
        return Ok(None);
    }
    Ok(object.parse::<String>(key, "a string of whole characters")?.map(Arc::from))
}

fn required<'a>(key: &str, field: &'a Option<Arc<str>>) -> Result<&'a str> {
    let text = field.as_deref().ok_or_else(|| {
        let help = format!("give an object with a string {key:?}");
        Error::input(format_args!("{key:?} is missing, or is not a string"), help)
    })?;
    limits::TEXT.check(format_args!("the {key}"), text.len() as u64).map(|()| text)
}

/// Reads JSON Lines, a JSON array, or SQuAD's nested JSON. The path `-` is standard input.
///
/// The whole input is held in memory. A file may have up to 8 GiB, and a pipe up to 1 GiB.
pub fn read(path: impl AsRef<Path>) -> Result<Vec<Record>> {
    parse(&read_lines(path.as_ref())?, path.as_ref())
}

/// Reads texts to embed: as [`read`] does if the file is named or written as JSON, and otherwise
/// one from each line. A `.csv` or `.tsv` file is refused.
///
/// It fails if any record has no `text`, since leaving one out would shift the rows after it.
pub fn read_texts(path: impl AsRef<Path>) -> Result<Vec<Record>> {
    let records = parse_texts(&read_lines(path.as_ref())?, path.as_ref())?;
    records.iter().try_for_each(|record| record.text().map(drop))?;
    Ok(records)
}

/// The whole input, unless it has too many lines.
fn read_lines(path: &Path) -> Result<String> {
    let text = read_text(path, limits::INPUT)?;
    let count = text.lines().take(limits::RECORDS + 1).count();
    check_records(count).map_err(|error| error.at(path.display())).map(|()| text)
}

/// Parses `text` as one JSON value, or else as JSON Lines.
fn parse(text: &str, path: &Path) -> Result<Vec<Record>> {
    let name = path.display();
    let error = match serde_json::from_str(text) {
        Ok(whole) => return entries(whole, path).map_err(|error| error.at(name)),
        Err(error) => error,
    };
    let line = |(number, line): (usize, &str)| {
        let json = serde_json::from_str(line).map_err(|error| {
            let cause = format!("it is not JSON, from column {}", error.column());
            Error::input(cause, "put one object on each line")
        });
        Record::of_json(format!("{name}, line {number}"), json)
    };
    let lines = || (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    let is_object = |(_, line): (_, &str)| {
        serde_json::from_str(line).is_ok_and(|json: &RawValue| json.get().starts_with('{'))
    };
    if lines().next().is_some() && !lines().any(is_object) {
        let cause = format!("{name} is neither JSON nor JSON Lines: {error}");
        return Err(Error::input(cause, "check that it is the right file, and whole"));
    }
    Ok(lines().map(line).collect())
}

/// The records of a file that is one JSON value.
fn entries(whole: &RawValue, path: &Path) -> Result<Vec<Record>> {
    let entry = |number: usize, json| {
        Record::of_json(format!("{}, entry {number}", path.display()), Ok(json))
    };
    if let Some(list) = json::list(whole)? {
        return Ok((1..).zip(list).map(|(number, json)| entry(number, json)).collect());
    }
    let is_record = |object: &Object| object.has("question") || object.has("text");
    let Some(squad) = Object::of(whole).ok().filter(|whole| whole.has("data") && !is_record(whole))
    else {
        return Ok(vec![entry(1, whole)]);
    };

    let mut all = Vec::new();
    for json in squad_list(&squad, "data")? {
        let article = Object::of(json)?;
        // The scripts of `transformers` keep flat records under the same key.
        if is_record(&article) {
            all.push(entry(all.len() + 1, json));
            continue;
        }
        for paragraph in squad_list(&article, "paragraphs")? {
            let paragraph = Object::of(paragraph)?;
            let context = string(&paragraph, "context")?;
            let questions = squad_list(&paragraph, "qas")?;
            check_records(all.len() + questions.len())?;
            for json in questions {
                let mut record = entry(all.len() + 1, json);
                if let Ok(fields) = &mut record.fields {
                    fields.context = context.clone();
                }
                all.push(record);
            }
        }
    }
    Ok(all)
}

fn squad_list<'a>(parent: &Object<'a>, key: &str) -> Result<Vec<&'a RawValue>> {
    let help = "SQuAD JSON has `data`, in that `paragraphs`, and in those `context` and `qas`";
    let found = parent.get(key)?.map(json::list).transpose()?.flatten();
    found.ok_or_else(|| Error::input(format_args!("a list {key:?} is missing"), help))
}

fn parse_texts(text: &str, path: &Path) -> Result<Vec<Record>> {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    if extension == "csv" || extension == "tsv" {
        let cause =
            format!("{} is a table, and nothing tells which column has the texts", path.display());
        let help = "give JSON Lines with `text`; if each whole line is a text, name the file .txt";
        return Err(Error::input(cause, help));
    }
    if ["json", "jsonl", "ndjson"].iter().any(|known| extension == *known) || is_json(text) {
        return parse(text, path);
    }
    // A stray CR is white space within its line, but as many CRs as lines may be meant as line ends.
    let lines = || text.trim_end().lines().map(|line| line.trim_end_matches('\r'));
    if lines().flat_map(|line| line.matches('\r')).count() >= lines().count().max(1) {
        let cause =
            format!("{} mixes lines that end in CR with ones that end in LF", path.display());
        return Err(Error::input(cause, "end every line in the same way, or give JSON Lines"));
    }
    // An empty line keeps its row, so that row N is line N.
    let record = |(number, line)| Record::of_text(format!("line {number}"), line);
    Ok((1..).zip(lines()).map(record).collect())
}

/// Whether the text is meant as JSON, even if it is damaged.
///
/// It is if it opens with a record, if half of its lines do, or if it is one list of texts. The
/// rule is no looser, because prose may well open with a bracket, or quote an object.
fn is_json(text: &str) -> bool {
    let opens_record = |text: &str| {
        let text = text.trim_start();
        let text = text.strip_prefix('[').unwrap_or(text).trim_start();
        text.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with(['"', '\'']))
    };
    let is_list_of_texts = || {
        let items = text.trim_start().strip_prefix('[');
        items.is_some_and(|items| items.trim_start().starts_with('"'))
            && serde_json::from_str::<&RawValue>(text).is_ok()
    };
    let lines = || text.lines().filter(|line| !line.trim().is_empty());
    let records = lines().filter(|line| opens_record(line)).count();
    opens_record(text) || 2 * records >= lines().count().max(1) || is_list_of_texts()
}
