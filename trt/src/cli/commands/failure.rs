//! How a command fails.

use std::{fmt::Display, process::ExitCode};

use serde_json::{Value, json};
use trt::{Error, cli::report::error_json};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// A message with a remedy, and an exit code.
#[derive(Debug)]
pub struct Failure {
    message: String,
    kind: Value,
    code: u8,
}

impl Failure {
    pub fn new(problem: impl Display, help: impl Display) -> Self {
        Self { message: format!("{problem}\nhelp: {help}"), kind: "other".into(), code: 1 }
    }

    /// Flags that make no sense together.
    pub fn usage(problem: impl Display, help: impl Display) -> Self {
        Self { kind: "usage".into(), code: 2, ..Self::new(problem, help) }
    }

    pub fn json(&self) -> Value {
        json!({ "kind": self.kind, "message": self.message })
    }

    pub fn report(self) -> ExitCode {
        tracing::error!("{}", self.message);
        self.code.into()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match &error {
            // The library's remedy names a method.
            Error::BuildShape { input, problem, .. } => Self::new(
                format_args!("input {input} {problem}"),
                "give its shape, as in --shapes=NAME:1x3x640x640, or its range with --minShapes, \
                 --optShapes and --maxShapes",
            ),
            _ => Self {
                message: error.to_string(),
                kind: error_json(&error)["kind"].take(),
                code: error.kind().exit_code(),
            },
        }
    }
}
