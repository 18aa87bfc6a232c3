//! The Python package's GPU paths, on the doubles. `tests/python` runs these and its other tests.

use std::process::Command;

use crate::support::{Outcome, Run, doubles, need, repository, tests};

tests! { the_package_works_on_the_doubles }

fn the_package_works_on_the_doubles() -> Outcome {
    let python = need::path("TRT_TEST_PYTHON", "python", "a Python with pytest")?;
    let package =
        need::path("TRT_TEST_PACKAGE", "package", "the package that tests/python builds")?;
    for double in doubles::families()? {
        let mut sandbox = double.sandbox();
        sandbox.set("PYTHONPATH", &package).set("TRT_TEST_DOUBLE", double.release.to_string());
        let mut pytest = sandbox.prepare(Command::new(&python));
        pytest.args(["-m", "pytest", "-q"]).arg(repository("crates/python/tests/test_doubles.py"));
        let said = Run::of(&mut pytest).exits(0).stdout;
        assert!(said.contains(" passed") && !said.contains("skipped"), "{said}");
    }
    Ok(())
}
