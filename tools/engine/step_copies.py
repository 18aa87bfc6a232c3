"""Checks that a step of the `gpt2` example copies only its token to the GPU, and its logits back.

It traces a short text and a longer one. Whatever the second copies beyond the first is the work of
its further steps. Needs a GPU, and tests/gpu/copies.cpp built as a library.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

# The bytes of a token, and of one logit.
WORD = 4


def trace(args: argparse.Namespace, tokens: int) -> Counter[tuple[str, int]]:
    """How often a run makes a copy of each direction and size."""
    line = [args.program, "The bridge was built", "--tokens", str(tokens), "--model", args.model]
    variables = {**os.environ, "CUDA_INJECTION64_PATH": str(args.tracer.resolve())}
    ran = subprocess.run(line, capture_output=True, encoding="utf-8", check=False, env=variables)
    if ran.returncode != 0 or not re.search(rf"\b{tokens} tokens, at", ran.stderr):
        said = re.sub(r"copy: .*\n", "", ran.stderr)
        sys.exit(f"{args.program} did not make {tokens} tokens:\n{said}")
    return Counter((way, int(size)) for way, size in re.findall(r"copy: (\w+) (\d+)", ran.stderr))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the example")
    parser.add_argument("model", type=Path, help="the folder of a checkpoint in fp32")
    parser.add_argument("tracer", type=Path, help="the library")
    parser.add_argument("--steps", type=int, default=100, help="how much longer the second text is")
    args = parser.parse_args()
    logits = WORD * json.loads((args.model / "config.json").read_bytes())["vocab_size"]
    # This fills the caches, so that the two runs that count start alike.
    trace(args, 8)
    copies = trace(args, 8 + args.steps)
    copies.subtract(trace(args, 8))
    found = {kind: count for kind, count in copies.items() if count}
    for (way, size), count in sorted(found.items()):
        print(f"{args.steps} steps make {count} copies of {size} bytes {way}")
    if found != {("up", WORD): args.steps, ("down", logits): args.steps}:
        sys.exit(f"a step should copy {WORD} bytes up, {logits} down, and nothing else")


if __name__ == "__main__":
    main()
