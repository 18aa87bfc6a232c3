"""Runs cases from node_cases.py or model_cases.py through trt, and counts the results.

Each case must match its reference, or be refused with an error that names one of its operators.
Anything else is a failure: a refusal that names none, a wrong value, a crash or a hang.

Needs numpy, and a GPU unless --build-only or --cpu is given.
"""

import argparse
import json
import os
import re
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from queue import SimpleQueue

import numpy as np
from cases import Case, difference, tensor_file
from worker import Crash, Worker


class Verdict(StrEnum):
    MATCHED = "matched"
    BUILT = "built"
    REFUSED = "refused with the operator's name"
    UNNAMED = "refused without it"
    WRONG = "wrong value"
    CRASHED = "crashed or hung"


@dataclass
class Result:
    name: str
    group: str
    verdict: Verdict
    detail: str
    is_failure: bool
    seconds: float


def wanted_shape(error: str, inputs: dict[str, Path]) -> tuple[str, list[int]] | None:
    """The input for which an error asks, with its shape or, for a shape tensor, its values."""
    wanted = re.search(r'input "(.*?)" .* no (values|shapes) were given', error)
    if wanted is None or wanted[1] not in inputs:
        return None
    array = np.load(inputs[wanted[1]])
    if wanted[2] == "shapes":
        return wanted[1], list(array.shape)
    is_shape = array.dtype.kind == "i" and array.min(initial=0) >= 0
    return (wanted[1], array.ravel().tolist()) if is_shape else None


def refusal(case: Case, error: str) -> tuple[Verdict, str]:
    """A word such as Shape may be in a message by chance, so only `node ... (Shape)` counts."""
    cause = error.split("\nhelp: ")[0]
    named = re.findall(r'node (?:\d+|"[^\n]*?") \((\w+)\)', cause)
    return Verdict.REFUSED if {*named} & {*case.operators} else Verdict.UNNAMED, cause


def compare(case: Case, files: Path, outputs: dict[str, str]) -> tuple[Verdict, str]:
    for index, name in enumerate(case.outputs):
        path = tensor_file(files, "output", index)
        if name not in outputs or not path.exists():
            return Verdict.WRONG, f"output {name!r} is missing, or is not numbers"
        if problem := difference(np.load(outputs[name]), np.load(path), case.tolerance):
            return Verdict.WRONG, f"output {name!r}: {problem}"
    return Verdict.MATCHED, ""


def attempt(worker: Worker, case: Case, files: Path, outputs: str | None) -> tuple[Verdict, str]:
    """Builds a case, and also runs it if there is a folder for its `outputs`."""
    paths = {name: tensor_file(files, "input", index) for index, name in enumerate(case.inputs)}
    inputs = {name: path for name, path in paths.items() if path.exists()}
    shapes = dict(case.shapes)
    request = {"model": files / "model.onnx", "fp16": case.fp16, "inputs": inputs}
    request |= {"shapes": shapes, "outputs": outputs}
    while error := (reply := worker.ask(request)).get("error"):
        if reply["kind"] == "unavailable":
            sys.exit(f"trt cannot run here, so no case was judged\n{error}")
        if reply["kind"] == "fault":
            worker.stop()
            return Verdict.CRASHED, error
        # Only TensorRT knows which inputs are shape tensors, and trt asks for one at a time.
        wanted = wanted_shape(error, inputs)
        if wanted is None or wanted[0] in shapes:
            return refusal(case, error)
        shapes[wanted[0]] = wanted[1]
    return compare(case, files, reply["outputs"]) if outputs else (Verdict.BUILT, "")


def judge(workers: SimpleQueue[Worker], case: Case, root: Path, build_only: bool) -> Result:
    worker, started = workers.get(), time.monotonic()
    try:
        with tempfile.TemporaryDirectory() as outputs:
            files = (root / case.name / case.files).resolve()
            verdict, detail = attempt(worker, case, files, None if build_only else outputs)
    except Crash as crash:
        verdict, detail = Verdict.CRASHED, str(crash)
    finally:
        workers.put(worker)
    is_good = verdict in (Verdict.MATCHED, Verdict.BUILT)
    is_failure = not (is_good or verdict == Verdict.REFUSED and not case.must_build)
    # A run on a GPU may be cut short, so a failure is shown at once.
    if is_failure:
        print(f"{case.name}: {verdict}: {' '.join(detail.split())[:300]}", flush=True)
    seconds = round(time.monotonic() - started, 2)
    return Result(case.name, case.group, verdict, detail, is_failure, seconds)


def judge_all(args: argparse.Namespace, cases: list[Case]) -> list[Result]:
    """Judges the cases that stand alone, and then those that follow one that was refused."""
    workers: SimpleQueue[Worker] = SimpleQueue()
    for _ in range(args.jobs):
        workers.put(Worker(args.program.resolve(), args.seconds, args.cpu))

    def judge_one(case: Case) -> Result:
        return judge(workers, case, args.folder, args.build_only)

    with ThreadPoolExecutor(args.jobs) as pool:
        results = list(pool.map(judge_one, [case for case in cases if case.after is None]))
        refused = {it.name for it in results if it.verdict in (Verdict.REFUSED, Verdict.UNNAMED)}
        results += pool.map(judge_one, [case for case in cases if case.after in refused])
    while not workers.empty():
        workers.get().stop()
    return results


def table(results: list[Result], build_only: bool) -> str:
    """The counts in Markdown, with a column for each group."""
    counts = Counter((result.verdict, result.group) for result in results)
    groups = list(dict.fromkeys(result.group for result in results))
    impossible = [Verdict.MATCHED, Verdict.WRONG] if build_only else [Verdict.BUILT]
    rows = [["", *groups], ["---"] * (1 + len(groups))]
    for verdict in (it for it in Verdict if it not in impossible):
        rows.append([verdict, *(str(counts[verdict, group]) for group in groups)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the `cases` program of the tests crate")
    parser.add_argument("folder", type=Path, help="the folder of cases")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--build-only", action="store_true", help="needs TensorRT-RTX, and no GPU")
    mode.add_argument("--cpu", action="store_true", help="run them on the CPU backend")
    parser.add_argument("--only", default="", metavar="REGEX", help="run the cases that it finds")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="cases to run at once")
    parser.add_argument("--seconds", type=float, default=120, help="when a case has hung")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every result there")
    args = parser.parse_args()
    cases = [Case.load(path) for path in sorted(args.folder.glob("*/case.json"))]
    cases = [case for case in cases if re.search(args.only, case.after or case.name)]
    if not cases:
        sys.exit(f"{args.folder} has no such case\nhelp: run node_cases.py or model_cases.py first")

    results = judge_all(args, cases)
    if args.json:
        args.json.write_text(json.dumps([asdict(result) for result in results], indent=1) + "\n")
    print(table(results, args.build_only))
    sys.exit(1 if any(result.is_failure for result in results) else 0)


if __name__ == "__main__":
    main()
