//! Files of questions or texts.

use std::path::Path;

use serde_json::{Value, json};

use super::read_text;
use crate::{
    failure::{Failure, Result},
    text::answer::Question,
};

/// One line or entry of a file.
pub struct Record {
    /// As in `questions.jsonl, line 3`.
    pub place: String,
    /// Its fields, or why it is not JSON.
    pub fields: Result<Value>,
}

impl Record {
    pub fn new(place: String, fields: Value) -> Self {
        Self { place, fields: Ok(fields) }
    }

    /// Its own name for itself, of any type.
    pub fn id(&self) -> Option<&Value> {
        self.fields.as_ref().ok()?.get("id")
    }

    pub fn text(&self, key: &str) -> Result<&str> {
        let fields = self.fields.as_ref().map_err(Failure::clone)?;
        fields[key].as_str().ok_or_else(|| {
            let help = format!("give an object with a string {key:?}");
            Failure::new(format_args!("{key:?} is missing, or is not a string"), help)
        })
    }

    pub fn question(&self) -> Result<Question<'_>> {
        let question =
            Question { question: self.text("question")?, context: self.text("context")? };
        question.check().map(|()| question)
    }

    /// The right answers, as SQuAD's own files or the `datasets` library write them.
    pub fn answers(&self) -> Result<Vec<String>> {
        let answers = &self.fields.as_ref().map_err(Failure::clone)?["answers"];
        let all = answers.get("text").unwrap_or(answers).as_array().into_iter().flatten();
        let texts: Vec<_> = all
            .filter_map(|answer| answer.get("text").unwrap_or(answer).as_str())
            .map(String::from)
            .collect();
        if texts.is_empty() {
            let help = "give each question its `answers`; the unanswerable ones of SQuAD 2.0 cannot be scored";
            return Err(Failure::new("it has no right answer", help));
        }
        Ok(texts)
    }
}

/// JSON Lines, a JSON array, or SQuAD's nested JSON. A bad line is a record that says so.
pub fn read(path: &Path) -> Result<Vec<Record>> {
    parse(&read_text(path)?, path)
}

fn parse(text: &str, path: &Path) -> Result<Vec<Record>> {
    let name = path.display();
    let whole = match serde_json::from_str(text) {
        Ok(Value::Array(entries)) => entries,
        Ok(whole) if whole["data"].is_array() => {
            flatten_squad(&whole).map_err(|failure| failure.at(&name))?
        }
        Ok(one) => vec![one],
        Err(error) => {
            let line = |(number, line): (usize, &str)| Record {
                place: format!("{name}, line {number}"),
                fields: serde_json::from_str(line).map_err(|error| {
                    let cause = format!("it is not JSON, from column {}", error.column());
                    Failure::new(cause, "put one object on each line")
                }),
            };
            let lines: Vec<_> = (1..)
                .zip(text.lines())
                .filter(|(_, line)| !line.trim().is_empty())
                .map(line)
                .collect();
            let objects =
                lines.iter().filter(|line| line.fields.as_ref().is_ok_and(Value::is_object));
            if !lines.is_empty() && objects.count() == 0 {
                let cause = format!("{name} is neither JSON nor JSON Lines: {error}");
                return Err(Failure::new(cause, "check that it is the right file, and whole"));
            }
            return Ok(lines);
        }
    };
    Ok((1..)
        .zip(whole)
        .map(|(number, fields)| Record::new(format!("{name}, entry {number}"), fields))
        .collect())
}

fn flatten_squad(whole: &Value) -> Result<Vec<Value>> {
    fn list<'a>(parent: &'a Value, key: &str) -> Result<&'a Vec<Value>> {
        let help = "SQuAD JSON has `data`, in that `paragraphs`, and in those `context` and `qas`";
        parent[key]
            .as_array()
            .ok_or_else(|| Failure::new(format_args!("a list {key:?} is missing"), help))
    }
    let mut all = Vec::new();
    for article in list(whole, "data")? {
        // The scripts of `transformers` keep flat records under the same key.
        if article.get("question").is_some() {
            all.push(article.clone());
            continue;
        }
        for paragraph in list(article, "paragraphs")? {
            for mut asked in list(paragraph, "qas")?.iter().cloned() {
                if let Some(fields) = asked.as_object_mut() {
                    fields.insert("context".into(), paragraph["context"].clone());
                }
                all.push(asked);
            }
        }
    }
    Ok(all)
}

/// Records with a `text`: from JSON if the file is named or starts so, and else one for each line.
pub fn read_texts(path: &Path) -> Result<Vec<Record>> {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let text = read_text(path)?;
    let is_record =
        |line| serde_json::from_str::<Value>(line).is_ok_and(|line| line["text"].is_string());
    if ["json", "jsonl", "ndjson"].iter().any(|known| extension == *known)
        || text.lines().next().is_some_and(is_record)
    {
        return parse(&text, path);
    }
    // An empty line keeps its row, so that row N is line N.
    let line = |(number, line)| Record::new(format!("line {number}"), json!({ "text": line }));
    Ok((1..)
        .zip(text.trim_end().replace("\r\n", "\n").split_terminator(['\n', '\r']))
        .map(line)
        .collect())
}
