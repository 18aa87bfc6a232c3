//! Rules as TOML. An edit keeps the rest of the text, with its comments.

use std::ops::Range;

use toml_edit::{Array, ArrayOfTables, Document, DocumentMut, Item, Table, Value, value};

use super::{Anchor, Form, Rule};

/// The most rules in a file.
const MOST_RULES: usize = 1000;

/// What is wrong with a text of rules.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
#[non_exhaustive]
pub struct Mistake {
    /// The number of the line, from 1.
    pub line: usize,
    /// What is wrong there.
    pub problem: String,
}

/// The bytes of the text that are wrong, and why.
type Fault = (Option<Range<usize>>, String);

/// Reads the `[[line]]` and `[[zone]]` tables of a text, in its order.
///
/// ```
/// let rules = yolo_infer::zones::parse("[[line]]\nname = 'door'\npoints = [[0, 0.5], [1, 0.5]]")?;
/// assert_eq!(rules[0].name, "door");
/// # Ok::<(), yolo_infer::zones::Mistake>(())
/// ```
pub fn parse(text: &str) -> Result<Vec<Rule>, Mistake> {
    parse_checked(text, |_, _| None)
}

/// The same, where `check` also sees each rule after those before it, and may name a key that is wrong.
pub(super) fn parse_checked(
    text: &str,
    check: impl Fn(&Rule, &[Rule]) -> Option<(&'static str, String)>,
) -> Result<Vec<Rule>, Mistake> {
    let read = || {
        let document =
            Document::parse(text).map_err(|error| (error.span(), error.message().into()))?;
        let mut rules = Vec::new();
        for (form, table) in tables(&document)? {
            let rule = rule_of(form, table)?;
            if let Some((key, problem)) = rule.fault().or_else(|| check(&rule, &rules)) {
                return Err((table.get(key).and_then(Item::span).or(table.span()), problem));
            }
            if rules.len() == MOST_RULES {
                return Err((table.span(), format!("there are over {MOST_RULES} lines and zones")));
            }
            rules.push(rule);
        }
        Ok(rules)
    };
    read().map_err(|(span, problem): Fault| {
        let before = text.bytes().take(span.map_or(0, |span| span.start));
        Mistake { line: 1 + before.filter(|byte| *byte == b'\n').count(), problem }
    })
}

fn tables(root: &Table) -> Result<Vec<(Form, &Table)>, Fault> {
    let mut all = Vec::new();
    for (key, item) in root {
        let form = [Form::Line, Form::Zone].into_iter().find(|form| form.to_string() == key);
        let Some((form, tables)) = form.zip(item.as_array_of_tables()) else {
            let problem =
                format!("`{key}` is out of place; each rule starts with [[line]] or [[zone]]");
            return Err((root.key(key).and_then(|key| key.span()), problem));
        };
        all.extend(tables.iter().map(|table| (form, table)));
    }
    all.sort_by_key(|(_, table)| table.position());
    Ok(all)
}

fn rule_of(form: Form, table: &Table) -> Result<Rule, Fault> {
    let mut rule = Rule { form, ..Rule::zone("", &[]) };
    for (key, item) in table {
        let place = || table.key(key).and_then(|key| key.span());
        let wanted = |what: &str| (place(), format!("`{key}` must be {what}"));
        let text = || item.as_str().map(String::from).ok_or_else(|| wanted("text in quotes"));
        match key {
            "name" => rule.name = text()?,
            "source" => rule.source = Some(text()?),
            "points" => {
                let points = list(item, point);
                rule.points = points
                    .ok_or_else(|| wanted("a list of pairs, as in [[0.1, 0.5], [0.9, 0.5]]"))?;
            }
            "classes" => {
                let names = list(item, |name| name.as_str().map(String::from));
                rule.classes =
                    names.ok_or_else(|| wanted("a list of names, as in [\"person\"]"))?;
            }
            "anchor" => {
                rule.anchor = match &*text()? {
                    "bottom" => Anchor::Bottom,
                    "centre" | "center" => Anchor::Centre,
                    _ => return Err(wanted("\"bottom\" or \"centre\"")),
                }
            }
            _ => {
                let problem = format!(
                    "a {form} has no `{key}`, but name, points, source, classes and anchor"
                );
                return Err((place(), problem));
            }
        }
    }
    let missing = ["name", "points"].into_iter().find(|key| !table.contains_key(key));
    missing.map_or(Ok(rule), |key| Err((table.span(), format!("this {form} has no `{key}`"))))
}

fn list<T>(item: &Item, each: impl Fn(&Value) -> Option<T>) -> Option<Vec<T>> {
    item.as_array()?.iter().map(each).collect()
}

fn point(pair: &Value) -> Option<[f64; 2]> {
    let number = |it: &Value| it.as_float().or(it.as_integer().map(|whole| whole as f64));
    pair.as_array()?.iter().map(number).collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// The text with a rule after all else.
pub(super) fn with(text: &str, rule: &Rule) -> String {
    let mut table = Table::new();
    table["name"] = value(&rule.name);
    if let Some(source) = &rule.source {
        table["source"] = value(source);
    }
    table["points"] = value(Array::from_iter(rule.points.iter().map(|it| Array::from_iter(*it))));
    if !rule.classes.is_empty() {
        table["classes"] = value(Array::from_iter(&rule.classes));
    }
    if rule.anchor == Anchor::Centre {
        table["anchor"] = value("centre");
    }
    let mut added = DocumentMut::new();
    added[&rule.form.to_string()] = Item::ArrayOfTables(ArrayOfTables::from_iter([table]));
    let before = text.trim_end();
    format!("{before}{}{added}", if before.is_empty() { "" } else { "\n\n" })
}

/// The text without the lines of a rule. It is `None` if the text has no such rule.
pub(super) fn without(text: &str, rule: &Rule) -> Option<String> {
    let document = Document::parse(text).ok()?;
    let is_it = |(form, table): &(Form, &Table)| rule_of(*form, table).is_ok_and(|it| it == *rule);
    let (_, table) = tables(&document).ok()?.into_iter().find(is_it)?;
    let last = table.iter().filter_map(|(_, item)| item.span()).map(|span| span.end).max()?;
    let after = text[last..].split_once('\n').map_or("", |(_, after)| after);
    Some([&text[..table.span()?.start], after.trim_start_matches(['\r', '\n'])].concat())
}
