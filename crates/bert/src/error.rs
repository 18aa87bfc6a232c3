//! What can go wrong, and what to do about it.

use std::{fmt::Display, io, path::Path, sync::Arc};

use crate::files::limits::Limit;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model could not be opened, or a text could not be processed.
///
/// The message gives the cause, and then a remedy on a line that starts with `help: `. An error can
/// be cloned, because one cause may fail many of the texts in a batch.
///
/// ```
/// use trt_bert::{Error, Question};
///
/// let blank = Question { question: " ", context: "Zoë did it." };
/// let Err(Error::Input(problem)) = blank.check() else { panic!() };
/// assert_eq!(problem.cause, "the question is empty");
/// ```
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A question, a text or a file of them cannot be used. Other inputs may still work.
    #[error(transparent)]
    Input(Problem),

    /// A text or a file is over one of the size limits.
    #[error(transparent)]
    TooLarge(Problem),

    /// An option cannot work with this model, or with another option.
    #[error(transparent)]
    Options(Problem),

    /// The model's files are missing or damaged, or do not belong together.
    #[error(transparent)]
    InvalidModel(Problem),

    /// The model has an architecture, a task or a setting that this crate cannot reproduce.
    #[error(transparent)]
    UnsupportedModel(Problem),

    /// The model's output for a text has NaN or infinity, as after an overflow in fp16.
    #[error(transparent)]
    NotFinite(Problem),

    /// A request to a [`Service`](crate::service::Service) was cancelled, or its batch panicked.
    #[error(transparent)]
    Abandoned(Problem),

    /// A file could not be read.
    #[error("{0}")]
    Io(Problem, io::ErrorKind),

    /// A model's file could not be downloaded, or is not in the cache.
    #[error("{}{}", .0, or_a_folder(.0))]
    Fetch(Arc<trt_fetch::Error>),

    /// The model could not be built, loaded or run. [`trt::Error::kind`] tells a GPU fault, after
    /// which the process must be restarted, from the rest.
    #[error(transparent)]
    Trt(Arc<trt::Error>),
}

/// The two parts of an [`Error`]'s message.
///
/// Both are safe to print whatever they quote: control characters are escaped, and the passwords
/// and queries of URLs are hidden.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{cause}\nhelp: {help}")]
#[non_exhaustive]
pub struct Problem {
    /// What went wrong, and where.
    pub cause: String,
    /// What to do about it.
    pub help: String,
}

impl Problem {
    pub(crate) fn new(cause: impl Display, help: impl Display) -> Self {
        Self { cause: safe_to_print(cause), help: safe_to_print(help) }
    }
}

fn safe_to_print(text: impl Display) -> String {
    trt_io::printable(&trt_fetch::url::hide_all(&text.to_string()))
}

/// A further remedy for a model that cannot be had from the Hub at the moment.
fn or_a_folder(error: &trt_fetch::Error) -> &'static str {
    match error {
        trt_fetch::Error::Hub { .. } | trt_fetch::Error::NotCached { .. } => {
            ", or pass a folder as `ModelOptions::model`"
        }
        _ => "",
    }
}

impl Error {
    pub(crate) fn input(cause: impl Display, help: impl Display) -> Self {
        Self::Input(Problem::new(cause, help))
    }

    pub(crate) fn options(cause: impl Display, help: impl Display) -> Self {
        Self::Options(Problem::new(cause, help))
    }

    pub(crate) fn invalid_model(cause: impl Display, help: impl Display) -> Self {
        Self::InvalidModel(Problem::new(cause, help))
    }

    pub(crate) fn unsupported(cause: impl Display, help: impl Display) -> Self {
        Self::UnsupportedModel(Problem::new(cause, help))
    }

    /// A failure of the CPU backend. Its usual cause is a token or a position beyond the embeddings.
    pub(crate) fn on_cpu(reason: &str) -> Self {
        let help = "check that the tokenizer is this model's and `ModelOptions::max_length` within \
                    its limit, or use a GPU";
        Self::invalid_model(format_args!("the model cannot run on the CPU: {reason}"), help)
    }

    /// The conversion to pass to `map_err` when reading `path`.
    pub(crate) fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| {
            let cause = format!("cannot read {}: {error}", path.display());
            let help = "check the path, its permissions and the free space";
            Self::Io(Problem::new(cause, help), error.kind())
        }
    }

    /// Puts a file's or a record's name before the cause. An empty `place` changes nothing, and
    /// the errors of other crates are left as they are.
    pub(crate) fn at(mut self, place: impl Display) -> Self {
        let place = safe_to_print(place);
        if let Self::Input(problem)
        | Self::TooLarge(problem)
        | Self::Options(problem)
        | Self::InvalidModel(problem)
        | Self::UnsupportedModel(problem)
        | Self::NotFinite(problem)
        | Self::Io(problem, _) = &mut self
            && !place.is_empty()
        {
            problem.cause = format!("{place}: {}", problem.cause);
        }
        self
    }
}

impl From<trt_fetch::Error> for Error {
    fn from(error: trt_fetch::Error) -> Self {
        match error {
            trt_fetch::Error::TooLarge { model, file, .. } => {
                Limit::of_model_file(&file).exceeded_by(&file).at(model)
            }
            error => Self::Fetch(error.into()),
        }
    }
}

impl From<trt_io::json::Unreadable> for Error {
    fn from(error: trt_io::json::Unreadable) -> Self {
        Self::input(error.cause, error.help)
    }
}

impl From<trt::Error> for Error {
    fn from(error: trt::Error) -> Self {
        match error {
            trt::Error::Cpu { reason, .. } => Self::on_cpu(&reason),
            error => Self::Trt(error.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_has_no_control_character_and_no_password() {
        let error = Error::input("é\u{1b}[2J\r\u{9b}", "a\nb").at("http://me:secret@host/a?key=1");
        let expected = "http://***@host/a?***: é\\u{1b}[2J\\r\\u{9b}\nhelp: a\\nb";
        assert_eq!(error.to_string(), expected);
    }
}
