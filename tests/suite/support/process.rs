//! Running the commands, and tests that need a process of their own.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    path::PathBuf,
    process::Command,
};

use tempfile::TempDir;

pub(super) const CHILD: &str = "TRT_TEST_CHILD";

/// Runs a program built for the tests' processor, through the emulator in `TRT_TEST_RUNNER` if any.
pub fn native(program: impl AsRef<OsStr>) -> Command {
    let Some(runner) = env::var_os("TRT_TEST_RUNNER") else { return Command::new(program) };
    let mut command = Command::new(runner);
    command.arg(program);
    command
}

/// One of the workspace's programs.
pub fn program(name: &str) -> PathBuf {
    // Cargo puts tests in `deps`, below the programs.
    let tests = env::current_exe().unwrap();
    let mut places = tests.ancestors().skip(1).take(2).map(|folder| folder.join(name));
    places.find(|path| path.is_file()).expect("`cargo test --workspace` builds the programs")
}

/// A finished process.
#[derive(Debug)]
pub struct Run {
    /// `None` if a signal killed it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output =
            command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    pub fn json_lines(&self) -> Vec<serde_json::Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Asserts a failure with one message that has a remedy, and returns what was printed.
    #[track_caller]
    pub fn fails(self, code: i32) -> String {
        let stderr = self.exits(code).stderr;
        assert!(stderr.contains("error: ") && stderr.contains("\nhelp: "), "{stderr}");
        assert!(!stderr.contains("panicked"), "{stderr}");
        stderr
    }
}

/// An empty working directory with a cache of its own.
pub struct Sandbox {
    folder: TempDir,
    variables: Vec<(&'static str, OsString)>,
}

impl Sandbox {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { variables: vec![("TRT_CACHE_DIR", folder.path().join("cache").into())], folder }
    }

    pub fn set(&mut self, name: &'static str, value: impl Into<OsString>) -> &mut Self {
        self.variables.push((name, value.into()));
        self
    }

    pub fn path(&self, name: impl AsRef<OsStr>) -> PathBuf {
        self.folder.path().join(name.as_ref())
    }

    pub fn write(&self, name: impl AsRef<OsStr>, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        path
    }

    /// Links `name` to a file or folder elsewhere, so that command lines can be plain words.
    pub fn link(&self, name: &str, target: impl Into<PathBuf>) -> &Self {
        std::os::unix::fs::symlink(target.into(), self.path(name)).unwrap();
        self
    }

    pub fn prepare(&self, mut command: Command) -> Command {
        command
            .current_dir(&self.folder)
            .envs(self.variables.iter().cloned())
            .env_remove("CARGO_PKG_NAME");
        command
    }

    /// A command line whose first word is one of the workspace's programs.
    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut command = native(program(words.next().unwrap()));
        command.args(words);
        self.prepare(command)
    }

    pub fn run(&self, line: &str) -> Run {
        Run::of(&mut self.command(line))
    }

    /// The command that runs one of the functions listed as `children`.
    pub fn child_command(&self, name: &str) -> Command {
        let mut command = self.prepare(native(env::current_exe().unwrap()));
        command.env(CHILD, name);
        command
    }

    pub fn child(&self, name: &str) -> Run {
        Run::of(&mut self.child_command(name))
    }
}
