"""Times `bert` beside PyTorch's CUDA graphs, a plain export's engine and `transformers`.

Needs a GPU, torch, onnx and transformers, and downloads `bert`'s two default models unless they are
in the Hugging Face cache. Prints the speed table's rows as JSON.
"""

import argparse
import contextlib
import importlib.util
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ANSWERING = "distilbert/distilbert-base-cased-distilled-squad"
# It has BERT-base's vocabulary.
EMBEDDING = "sentence-transformers/all-MiniLM-L6-v2"
# Each row's work, target, whether that is a lower bound, and the unit of its times.
ROWS = {
    "batch": ("DistilBERT, 32 x 192 tokens, against PyTorch as a CUDA graph", 1.15, False, "ms"),
    "mixed": ("The same on texts of mixed lengths", 1.0, False, "ms"),
    "base": ("BERT-base, 384 tokens, against a plain export's bare engine", 1.05, False, "ms"),
    "answers": ("`transformers`' time for {questions:,} questions, against `bert`'s", 5, True, "s"),
}


def bert(program: Path, *arguments: object) -> list[Any]:
    """The lines of JSON that the command prints."""
    command = list(map(str, [program, *arguments, "--device", 0]))
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    if ran.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{ran.stderr}")
    return [json.loads(line) for line in ran.stdout.split("\n") if line]


def prepare(args: argparse.Namespace, base: Path, plain: list[object]) -> Any:
    """Builds every engine, checks that each agrees with its peer, and returns the PyTorch peer."""
    ask = ["answer", "--json", "--question", "Who?", "--context", "Zoë built a long bridge. " * 50]
    # Compiling kernels takes seconds, so all three engines do it while Python is busy.
    with ThreadPoolExecutor() as pool:
        answers = pool.submit(bert, args.program, "answer", "--input", args.squad)
        import peers

        model = peers.save_bert_base(base, EMBEDDING)
        spans = [pool.submit(bert, args.program, *ask, "--model", base)]
        peers.export(model, base / "plain.onnx")
        spans.append(pool.submit(bert, args.program, *ask, *plain))
        peer = peers.DistilBert(ANSWERING, args.squad)
        theirs = peer.answer(peers.BATCH)
    same = sum(ours["answer"] == text for ours, text in zip(answers.result(), theirs, strict=True))
    if same < 0.97 * len(theirs):
        raise SystemExit(f"bert and transformers agree on only {same} of {len(theirs)} answers")
    # With random weights the best spans are nearly tied, so only their scores are compared.
    scores = [span.result()[0]["score"] for span in spans]
    if min(scores) < 0.97 * max(scores):
        raise SystemExit(f"BERT-base and its plain export give the scores {scores}")
    return peer


def measure(args: argparse.Namespace, base: Path) -> dict[str, Any]:
    def bench(*flags: object) -> Any:
        return bert(args.program, "bench", "--json", *flags)[0]

    # With --fp32 the export is built as it is, which is in fp16.
    plain = ["--model", base, "--weights", base / "plain.onnx", "--fp32"]
    peer = prepare(args, base, plain)
    rounds = []
    for _ in range(args.rounds):
        ours = bench("--sequences", 32, "--tokens", 192, "--squad", args.squad)
        if ours["unpadded_tokens"] != sum(map(len, peer.windows)):
            raise SystemExit("bert and PyTorch ran different numbers of tokens")
        theirs = peer.measure()
        ours_base, export = bench("--model", base), bench(*plain)
        rounds.append(
            {
                "batch": (ours["host_to_host_ms"], theirs["batch"] * 1e3),
                "mixed": (ours["model_seconds"] * 1e3, theirs["mixed"] * 1e3),
                "base": (ours_base["host_to_host_ms"], export["bare_replay_ms"]),
                "answers": (theirs["answers"], ours["seconds"]),
            }
        )
    rows = []
    for key, (_, _, _, unit) in ROWS.items():
        pairs = sorted((each[key] for each in rounds), key=lambda pair: pair[0] / pair[1])
        first, second = pairs[len(pairs) // 2]
        measured = f"{first:.3g} {unit} and {second:.3g} {unit}"
        rows.append(row(key, ours["questions"], measured, round(first / second, 3)))
    return {"rows": rows, "distilbert": ours, "bert_base": ours_base, "plain_export": export}


def row(key: str, questions: int, measured: str, result: float | None) -> dict[str, Any]:
    work, target, at_least, _ = ROWS[key]
    return {
        "work": work.format(questions=questions),
        "measured": measured,
        "result": result,
        "target": target,
        "at_least": at_least,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the bert command")
    parser.add_argument("squad", type=Path, help="questions, as SQuAD JSON")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    missing = [it for it in ("torch", "onnx", "transformers") if not importlib.util.find_spec(it)]
    if missing:
        questions = len(bert(args.program, "answer", "--input", args.squad))
        reason = f"needs {', '.join(missing)}"
        figures = {"rows": [row(key, questions, reason, None) for key in ROWS]}
    else:
        with tempfile.TemporaryDirectory() as work, contextlib.redirect_stdout(sys.stderr):
            figures = measure(args, Path(work))
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
