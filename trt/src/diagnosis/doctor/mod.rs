//! Checks the driver, the GPUs and TensorRT, and whether they fit together.
//!
//! [`examine`] surveys what is installed, and then makes its checks. A check that fails is a
//! finding and not an error, so one call shows everything that is wrong.
//!
//! Some of the work is best done in other processes, which a [`Helper`] starts. This program is its
//! own helper:
//!
//! ```no_run
//! use std::{env, io, process::Command};
//! use trt::diagnosis::doctor::{self, Options};
//!
//! fn helper(question: &str) -> io::Result<Command> {
//!     let mut command = Command::new(env::current_exe()?);
//!     command.arg(question);
//!     Ok(command)
//! }
//!
//! fn main() {
//!     if let Some(question) = env::args().nth(1) {
//!         return print!("{}", doctor::answer(&question));
//!     }
//!     let options = Options { thorough: true, helper: Some(helper), ..Options::default() };
//!     print!("{}", doctor::examine(&options));
//! }
//! ```

mod checks;
mod features;
mod survey;
mod thorough;
mod weights;

use std::{fmt, io, path::PathBuf, process::Command};

use serde::Serialize;
use serde_json::json;
pub use survey::{Driver, FoundLibrary, Survey};
use trt_io::Rows;

use super::{Plugins, Problem};
use crate::{ErrorKind, LoadOptions};

/// Makes a command that passes a question to [`answer`] in a new process, and prints the result on
/// its standard output.
pub type Helper = fn(question: &str) -> io::Result<Command>;

/// What to examine.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The index of the GPU to check.
    pub device: usize,
    /// Also builds and runs a small network for each feature, and compares it with the CPU. That
    /// takes minutes.
    pub thorough: bool,
    /// A plan to judge as well.
    pub plan: Option<PathBuf>,
    /// Which plans may be loaded.
    pub load: LoadOptions,
    /// Plugin libraries to judge, and to load before the plan.
    pub plugins: Plugins,
    /// Starts the processes that load each installed TensorRT, and that make the thorough checks.
    ///
    /// Without it, the survey lists only the TensorRT that this process uses, and a thorough check
    /// that crashes takes this process with it.
    pub helper: Option<Helper>,
}

/// What [`examine`] found.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Findings {
    /// What is installed.
    #[serde(flatten)]
    pub survey: Survey,
    /// The checks, in the order in which they were made.
    pub checks: Vec<Check>,
    /// Whether no check failed.
    pub ok: bool,
    /// The kind of the failure that matters most: a refused plan, or else the first one.
    #[serde(skip)]
    pub failure: Option<ErrorKind>,
}

/// The outcome of one check.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// `gpu`, `tensorrt`, `fit`, `trial`, `plugin`, `plan`, `features`, or the name of one feature.
    pub name: &'static str,
    /// Whether it passed.
    pub status: Status,
    /// What it found, or why it was skipped.
    pub message: String,
    /// Why it failed.
    pub error: Option<Problem>,
    /// Its name in the text.
    #[serde(skip)]
    label: &'static str,
}

/// Whether a [`Check`] passed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It passed.
    Ok,
    /// It failed.
    Failed,
    /// It needs something that this machine lacks.
    Skipped,
}

/// Surveys this machine, and checks that it can build and run a network.
pub fn examine(options: &Options) -> Findings {
    let survey = Survey::take(options.helper);
    let checks::Checks { made, failure } = checks::make_all(options);
    Findings { survey, checks: made, ok: failure.is_none(), failure }
}

/// Answers a question that [`examine`] gave to a [`Helper`]. Print the result as it is, and exit.
///
/// Call it only in a process that was started for the purpose. It may join standard error to
/// standard output, and set an alarm that ends the process if the work hangs.
pub fn answer(question: &str) -> String {
    let answer = match question {
        survey::QUESTION => json!(FoundLibrary::in_this_process()),
        _ => json!(thorough::answer(question)),
    };
    // A library may have left a line of its own unfinished.
    format!("\n{answer}\n")
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = Rows::default();
        for Check { label, status, message, .. } in &self.checks {
            let status = match status {
                Status::Ok => "ok",
                Status::Failed => "failed",
                Status::Skipped => "skipped",
            };
            rows.row(label, format_args!("{status}: {message}"));
        }
        write!(f, "{}\n{rows}", self.survey)
    }
}
