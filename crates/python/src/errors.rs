//! The libraries' errors as the exceptions of `trt_rs.errors`.

use std::fmt::Display;

use pyo3::prelude::*;
use trt::ErrorKind;
use yolo_infer::pipeline;

pub type Result<T> = std::result::Result<T, Failure>;

/// An error that any thread can make, with no interpreter.
pub enum Failure {
    /// The name of a class in `trt_rs.errors`, and a message.
    Ours(&'static str, String),
    Python(PyErr),
}

impl Failure {
    pub fn new(class: &'static str, message: impl Display) -> Self {
        Self::Ours(class, trt_fetch::url::hide_all(&message.to_string()))
    }

    pub fn invalid(problem: impl Display, help: impl Display) -> Self {
        Self::new("InvalidInput", format_args!("{problem}\nhelp: {help}"))
    }
}

fn class_of_kind(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::PlanRefused => "PlanRefused",
        ErrorKind::Unavailable => "Unavailable",
        ErrorKind::Fault => "GpuFault",
        _ => "Error",
    }
}

fn class_of(error: &trt::Error) -> &'static str {
    use trt::Error::*;
    match error {
        OutOfMemory { .. } => "OutOfMemory",
        NoSuchTensor { .. }
        | MissingInput { .. }
        | WrongType { .. }
        | WrongShape { .. }
        | WrongDevice { .. }
        | BuildShape { .. }
        | Conversion { .. }
        | BadMemory { .. } => "InvalidInput",
        _ => class_of_kind(error.kind()),
    }
}

impl From<trt::Error> for Failure {
    fn from(error: trt::Error) -> Self {
        Self::new(class_of(&error), error)
    }
}

impl From<yolo_infer::Error> for Failure {
    fn from(error: yolo_infer::Error) -> Self {
        use yolo_infer::Error::*;
        match error {
            Trt(error) => error.into(),
            Frame { .. } | Threshold { .. } | Class { .. } | Names { .. } | Size { .. } => {
                Self::new("InvalidInput", error)
            }
            _ => Self::new("Error", error),
        }
    }
}

impl From<pipeline::Error> for Failure {
    fn from(error: pipeline::Error) -> Self {
        use pipeline::Error::*;
        match error {
            Detector(error) => error.into(),
            Settings { .. } => Self::new("InvalidInput", error),
            Media(yolo_infer::media::Error::Source { .. }) => Self::new("UnreadableSource", error),
            _ => Self::new(class_of_kind(error.kind()), error),
        }
    }
}

impl From<trt_bert::Error> for Failure {
    fn from(error: trt_bert::Error) -> Self {
        use trt_bert::Error::*;
        let class = match &error {
            Trt(error) => class_of(error),
            Input(_) | TooLarge(_) | Options(_) => "InvalidInput",
            _ => "Error",
        };
        let message = error.to_string().replace("`Backend::Cpu`", "device=\"cpu\"");
        Self::new(class, message.replace("ModelOptions::", ""))
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Python(error) => error,
            Failure::Ours(class, message) => Python::attach(|py| {
                let made =
                    py.import("trt_rs.errors").and_then(|it| it.call_method1(class, (message,)));
                made.map_or_else(|error| error, Self::from_value)
            }),
        }
    }
}
