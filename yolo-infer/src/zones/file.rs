//! A job's file of rules, checked against its sources and its model, and changed while it runs.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use serde::Deserialize;
use trt_fetch::url;
use trt_media::source::Source;

use super::{Rule, text};
use crate::pipeline::{Error, Result};

/// What a rule may call a source.
#[derive(Debug, Clone)]
pub(crate) struct SourceName {
    /// Its name in events and on the page, which has no password. A file has its whole path, so that it
    /// is one source however that is spelled.
    pub title: String,
    typed: String,
    stem: String,
}

impl SourceName {
    pub fn of(source: &Source) -> Self {
        let stem = trt_io::name_as_text(source.names.stem()).into();
        let typed = source.origin.title().into_owned();
        let whole = source.origin.path().and_then(|path| fs::canonicalize(path).ok());
        let title =
            whole.map_or(typed.clone(), |path| trt_io::name_as_text(path.as_os_str()).into());
        Self { title, typed, stem }
    }

    /// Whether a rule is for this source.
    pub fn has(&self, rule: &Rule) -> bool {
        let is_ours = |name: &String| {
            [&self.stem, &self.typed, &self.title].contains(&name) || url::hide(name) == self.title
        };
        rule.source.as_ref().is_none_or(is_ours)
    }
}

/// An edit from the live page.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Change {
    Add(Rule),
    /// It names the rule by its name and a source that it is for.
    Remove {
        name: String,
        source: String,
    },
}

pub(crate) struct RuleFile {
    path: PathBuf,
    /// Whether the file need not exist yet.
    may_be_new: bool,
    sources: Vec<SourceName>,
    /// The classes that the model reports, once it is open.
    classes: Option<Vec<String>>,
    rules: Mutex<Arc<[Rule]>>,
    /// It is held through an edit, so that `rules` is never locked while the disk is waited for.
    editing: Mutex<()>,
}

impl RuleFile {
    /// Reads the file, and checks all but its classes.
    pub fn open(path: &Path, may_be_new: bool, sources: Vec<SourceName>) -> Result<Self> {
        let (rules, editing) = Default::default();
        let file = Self { path: path.into(), may_be_new, sources, classes: None, rules, editing };
        file.reload()
    }

    /// Checks the rules against the classes that the model reports.
    pub fn with_classes(self, classes: Vec<String>) -> Result<Self> {
        Self { classes: Some(classes), ..self }.reload()
    }

    fn reload(self) -> Result<Self> {
        let rules = self.parse(&self.read()?).map_err(|mistake| self.error(mistake))?;
        if rules.is_empty() && !self.may_be_new {
            return Err(self.error("it has no line and no zone"));
        }
        Ok(Self { rules: Mutex::new(rules.into()), ..self })
    }

    pub fn rules(&self) -> Arc<[Rule]> {
        self.rules.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn classes(&self) -> &[String] {
        self.classes.as_deref().unwrap_or_default()
    }

    /// Changes the file as it now is on the disk, and then the rules. A failure changes neither.
    pub fn change(&self, change: &Change) -> Result<(), String> {
        let _editing = self.editing.lock();
        let first_line =
            |error: Error| error.to_string().lines().next().unwrap_or_default().to_owned();
        let old = self.read().map_err(first_line)?;
        let rules = self.parse(&old).map_err(|mistake| first_line(self.error(mistake)))?;
        let new = match change {
            Change::Add(rule) => text::with(&old, rule),
            Change::Remove { name, source } => {
                let source = self.sources.iter().find(|it| it.title == *source);
                let rule = rules
                    .iter()
                    .find(|rule| rule.name == *name && source.is_some_and(|it| it.has(rule)));
                rule.and_then(|rule| text::without(&old, rule))
                    .ok_or("the file no longer has that")?
            }
        };
        let rules = self.parse(&new).map_err(|mistake| mistake.problem)?;
        // A link to the file stays one.
        let path = fs::canonicalize(&self.path).unwrap_or(self.path.clone());
        let saved = trt_io::replace(&path, new.as_bytes());
        saved.map_err(|error| format!("cannot write {}: {error}", self.path.display()))?;
        *self.rules.lock().unwrap_or_else(PoisonError::into_inner) = rules.into();
        Ok(())
    }

    fn read(&self) -> Result<String> {
        match trt_io::read_text(&self.path, 1) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.may_be_new => {
                Ok(String::new())
            }
            text => text.map_err(|error| self.error(error)),
        }
    }

    fn parse(&self, text: &str) -> Result<Vec<Rule>, text::Mistake> {
        text::parse_checked(text, |rule, earlier| {
            let examples = |all: Vec<&str>| all[..all.len().min(8)].join(", ");
            let mut sources = self.sources.iter().filter(|source| source.has(rule)).peekable();
            if sources.peek().is_none() {
                let known = examples(self.sources.iter().map(|source| &*source.stem).collect());
                let asked = url::hide(rule.source.as_deref().unwrap_or_default());
                return Some((
                    "source",
                    format!("no source is called {asked}; change `source` to one of: {known}"),
                ));
            }
            let namesakes = Vec::from_iter(earlier.iter().filter(|other| other.name == rule.name));
            if sources.any(|source| namesakes.iter().any(|other| source.has(other))) {
                return Some((
                    "name",
                    format!("another line or zone of that source is called {}", rule.name),
                ));
            }
            let classes = self.classes.as_ref()?;
            let unknown = rule.classes.iter().find(|class| !classes.contains(class))?;
            let known = examples(classes.iter().map(String::as_str).collect());
            Some((
                "classes",
                format!("no class {unknown} is detected; the model and --classes leave: {known}"),
            ))
        })
    }

    fn error(&self, problem: impl std::fmt::Display) -> Error {
        Error::input(
            format_args!("{}: {problem}", self.path.display()),
            "draw lines and zones with --preview, or write each as\n      [[line]]\n      \
             name = \"door\"\n      points = [[0.1, 0.5], [0.9, 0.5]]",
        )
    }
}
