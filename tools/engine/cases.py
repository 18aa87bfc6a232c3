"""The cases that conformance.py runs: a model, its inputs, and the outputs that a reference gave.

A case is a folder with model.onnx, case.json and a .npy file for each tensor, in the form in which
`trt run` reads and writes it. node_cases.py and model_cases.py write such folders.
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np


@dataclass
class Tolerance:
    """A float matches if it is within `relative` of its expected value, plus `of_peak` of the
    largest finite value that is expected in its tensor, plus `absolute`.

    With `of_norm`, the tensor is judged as a whole instead, by `distance`."""

    relative: float = 0.0
    of_peak: float = 0.0
    absolute: float = 0.0
    of_norm: float | None = None
    # The bytes hold two four-bit floats each, and a zero may have either sign.
    is_fp4: bool = False


@dataclass
class Case:
    """What case.json holds. `group` is the column of the table in which the case is counted."""

    name: str
    group: str
    operators: list[str]
    inputs: list[str]
    outputs: list[str]
    # With None the operator is random, and only the shapes are compared.
    tolerance: Tolerance | None
    fp16: bool = False
    # The shapes to build for. Others that trt asks for are taken from the inputs.
    shapes: dict[str, list[int]] = field(default_factory=dict)
    # The folder that has the model and the tensors, from the case's own. Two cases may share one.
    files: str = "."
    # The name of another case, which must have been refused for this one to be tried.
    after: str | None = None
    # Whether a refusal is a failure, even one that names an operator.
    must_build: bool = False

    def save(self, root: Path) -> Path:
        """Writes case.json in a folder of the case's name, and returns that folder."""
        folder = root / self.name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "case.json").write_text(json.dumps(asdict(self), indent=1) + "\n")
        return folder

    @staticmethod
    def load(path: Path) -> "Case":
        fields = json.loads(path.read_text())
        tolerance = fields.pop("tolerance")
        return Case(**fields, tolerance=tolerance and Tolerance(**tolerance))


def tensor_file(folder: Path, kind: str, index: int) -> Path:
    """The file of an `input` or an `output`. It is absent for a value that is not numbers."""
    return folder / f"{kind}{index}.npy"


def distance(actual: np.ndarray, expected: np.ndarray) -> float:
    """The length of the difference, as a fraction of the expected tensor's length."""
    expected = expected.astype(np.float64)
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def difference(actual: np.ndarray, expected: np.ndarray, tolerance: Tolerance | None) -> str | None:
    """How a tensor differs from the one that is expected, or None if it matches."""
    if actual.shape != expected.shape:
        return f"its shape is {actual.shape}, and not {expected.shape}"
    if (actual.dtype.kind == "f") != (expected.dtype.kind == "f"):
        return f"its type is {actual.dtype}, and not {expected.dtype}"
    if tolerance is None:
        return None
    if tolerance.of_norm is not None:
        gap = distance(actual, expected)
        return (
            None
            if gap <= tolerance.of_norm
            else f"it is {gap:.2%} off, over {tolerance.of_norm:.2%}"
        )
    if expected.dtype.kind == "f":
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        peak = np.abs(expected[np.isfinite(expected)]).max(initial=0.0)
        allowed = tolerance.absolute + tolerance.of_peak * peak
        matches = np.isclose(actual, expected, tolerance.relative, allowed, equal_nan=True)
    elif tolerance.is_fp4:
        halves = [np.stack([it & 15, it >> 4], -1) for it in (actual, expected)]
        matches = np.equal(*(np.where(it == 8, 0, it) for it in halves)).all(-1)
    else:
        matches = actual == expected
    wrong = np.flatnonzero(~matches)
    if wrong.size == 0:
        return None
    first = wrong[0]
    return (
        f"{wrong.size} of {expected.size} values differ: "
        f"value {first} is {actual.flat[first]}, and not {expected.flat[first]}"
    )
