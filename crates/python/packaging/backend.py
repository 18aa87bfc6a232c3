"""The build backend: maturin, after one run of cargo for the module and the three commands.

The commands are real programs and not entry points, since they start copies of themselves. maturin
packs either a module or programs, and would compile the dependencies again for the module alone. So
it is given a `cargo` that answers its request to compile with the module that is already there.

TRT_WHEEL_CARGO_FLAGS adds flags. With `--tests` the build reuses all that `cargo test` compiled.
"""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import maturin

COMMANDS = ["trt", "yolo-infer", "bert"]
MODULE = "trt_rs_native"
DATA = Path("crates/python/wheel-data")


def compile_all(cargo: str) -> dict[str, Any]:
    """cargo's message about each command and the module, by name."""
    line = [cargo, "build", "--release", "--locked", "--workspace", "--features=trt/cli", "--lib"]
    line += [f"--bin={name}" for name in COMMANDS]
    line += shlex.split(os.environ.get("TRT_WHEEL_CARGO_FLAGS", ""))
    said = subprocess.check_output([*line, "--message-format=json-render-diagnostics"], text=True)
    return {
        message["target"]["name"]: message
        for message in map(json.loads, said.splitlines())
        if message["reason"] == "compiler-artifact"
        and message["target"]["kind"] in (["bin"], ["cdylib"])
        and not message["profile"]["test"]
    }


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    cargo = shutil.which(os.environ.get("CARGO", "cargo"))
    if cargo is None:
        raise SystemExit("cargo is not on PATH\nhelp: install Rust 1.94 or later, with rustup")
    built = compile_all(cargo)
    with tempfile.TemporaryDirectory() as folder:
        module, stand_in = Path(folder, f"lib{MODULE}.so"), Path(folder, "cargo")
        subprocess.check_call(["strip", "-o", module, built[MODULE]["filenames"][0]])
        answer = json.dumps({**built[MODULE], "filenames": [str(module)]})
        stand_in.write_text(
            f'#!/bin/sh\n[ "$1" = rustc ] || exec {shlex.quote(cargo)} "$@"\n'
            f"printf '%s\\n' {shlex.quote(answer)}\n"
        )
        stand_in.chmod(0o755)
        (DATA / "scripts").mkdir(parents=True, exist_ok=True)
        try:
            for name in COMMANDS:
                command = DATA / "scripts" / name
                subprocess.check_call(["strip", "-o", command, built[name]["executable"]])
            with mock.patch.dict(os.environ, CARGO=str(stand_in)):
                return maturin.build_wheel(wheel_directory, config_settings, metadata_directory)
        finally:
            shutil.rmtree(DATA)


def build_sdist(sdist_directory: str, config_settings: dict[str, Any] | None = None) -> str:
    raise SystemExit("trt-rs has no source archive\nhelp: build a wheel, with `pip wheel .`")
