//! The one error type: a cause, a remedy, and the kind that decides the exit code.

use std::{fmt, io, path::Path};

use trt::ErrorKind;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug, Clone)]
pub struct Failure {
    message: String,
    pub kind: ErrorKind,
}

impl Failure {
    pub fn new(cause: impl fmt::Display, help: impl fmt::Display) -> Self {
        Self { message: format!("{cause}\nhelp: {help}"), kind: ErrorKind::Other }
    }

    /// For `map_err`.
    pub fn io(doing: &str, path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| {
            Self::new(
                format_args!("cannot {doing} {}: {error}", path.display()),
                "check the path, its permissions and the free space",
            )
        }
    }

    /// The same failure, said of one place or record.
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

impl From<trt::Error> for Failure {
    fn from(error: trt::Error) -> Self {
        Self { message: error.to_string(), kind: error.kind() }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
