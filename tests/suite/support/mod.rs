//! The harness, and what many tests share.

pub mod affine;
pub mod allocations;
pub mod background;
pub mod browser;
pub mod doubles;
pub mod labels;
pub mod need;
pub mod onnx;
mod process;
pub mod shapes;
pub mod web;

use std::{
    env,
    path::{Path, PathBuf},
    process::ExitCode,
};

use libtest_mimic::{Arguments, Completion, Trial};
pub use process::{Run, Sandbox, native, program};

/// Why a test cannot run here.
#[derive(Debug)]
pub struct Skip {
    need: &'static str,
    reason: String,
}

pub type Outcome = Result<(), Skip>;

#[derive(Clone, Copy)]
pub struct Test {
    pub name: &'static str,
    pub function: fn() -> Outcome,
    /// It runs only through [`Sandbox::child`], in a process of its own.
    pub is_child: bool,
}

/// Lists a module's tests, and after `; children:` the functions that they run in other processes.
macro_rules! tests {
    ($($test:ident),* $(,)? $(; children: $($child:ident),* $(,)?)?) => {
        pub const TESTS: &[$crate::support::Test] = &[
            $($crate::support::tests!(@one $test false),)*
            $($($crate::support::tests!(@one $child true),)*)?
        ];
    };
    (@one $name:ident $is_child:literal) => {
        $crate::support::Test {
            name: concat!(module_path!(), "::", stringify!($name)),
            function: $name,
            is_child: $is_child,
        }
    };
}
pub(crate) use tests;

/// Asserts that a text has every one of some phrases.
macro_rules! assert_says {
    ($text:expr, $($phrase:expr),+ $(,)?) => {{
        let text = $text.to_string();
        $(assert!(text.contains(&$phrase.to_string()), "{:?} is not in:\n{text}", $phrase.to_string());)+
    }};
}
pub(crate) use assert_says;

pub fn run(tests: Vec<Test>) -> ExitCode {
    if let Ok(name) = env::var(process::CHILD) {
        let test =
            tests.iter().find(|test| test.is_child && test.name.ends_with(&format!("::{name}")));
        (test.expect("the child is listed").function)().expect("the parent checked the needs");
        return ExitCode::SUCCESS;
    }
    let required = env::var("TRT_TEST_REQUIRE").unwrap_or_default();
    let trial = |test: Test| {
        let required = required.clone();
        Trial::ignorable_test(test.name.trim_start_matches("suite::"), move || {
            match (test.function)() {
                Ok(()) => Ok(Completion::Completed),
                Err(Skip { need, reason }) if required.split(',').any(|name| name == need) => {
                    Err(format!("TRT_TEST_REQUIRE has {need}, but this test {reason}").into())
                }
                Err(skip) => Ok(Completion::ignored_with(skip.reason)),
            }
        })
    };
    let trials = tests.into_iter().filter(|test| !test.is_child).map(trial).collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

/// A file of the repository. `TRT_TEST_ROOT` finds it on a machine that did not build the tests.
pub fn repository(path: &str) -> PathBuf {
    let built_in = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("");
    env::var_os("TRT_TEST_ROOT").map_or(built_in, PathBuf::from).join(path)
}

pub fn demo_model() -> PathBuf {
    repository("yolo-infer/demo/shapes.onnx")
}
