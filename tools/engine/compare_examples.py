"""Compares the `gpt2` and `classify` examples with transformers.

Both sides use the GPU if there is one, and otherwise the CPU. It fails if their results differ.
A speed that misses its target is printed as such, and is no failure.

Needs torch and transformers, and for `classify` torchvision and Pillow.
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PROMPTS = ["The bridge was built", "Zoë's café in 東京 sells", "def fibonacci(n):\n"]
# How many times transformers' rate `gpt2` should reach on a GPU.
TARGET = 3
# How far a probability may be from transformers'. The two resize with other rounding.
SCORE_TOLERANCE = 0.01


def run(*command: object) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, encoding="utf-8", check=False)
    if done.returncode != 0:
        sys.exit(f"{words[0]} failed:\n{done.stderr}")
    if ("running on the CPU" in done.stderr) != (DEVICE == "cpu"):
        sys.exit(f"torch runs on {DEVICE}, and {words[0]} does not:\n{done.stderr}")
    return done


class Clock:
    """A streamer for `generate` that notes when each token arrives. The prompt arrives first."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _tokens: torch.Tensor) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass

    def rate(self) -> float:
        """Tokens a second after the first, which is how `gpt2` counts."""
        return (len(self.times) - 2) / (self.times[-1] - self.times[1])


def generate(model: Any, tokenizer: Any, prompt: str, count: int) -> tuple[str, float]:
    """The greedy text, and its rate."""
    clock = Clock()
    inputs = tokenizer(prompt, return_tensors="pt").to(DEVICE)
    [tokens] = model.generate(**inputs, max_new_tokens=count, do_sample=False, streamer=clock)
    text = tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    return text, clock.rate()


def gpt2(args: argparse.Namespace) -> bool:
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    model: Any = transformers.GPT2LMHeadModel.from_pretrained(args.model, dtype=torch.float32)
    agrees, their_rates = True, []
    our_rates: list[float] = []
    # Both get the same fp32 weights, even from a checkpoint that was halved to travel.
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        model.save_pretrained(folder)
        generate(model.to(DEVICE), tokenizer, PROMPTS[0], 4)
        for prompt in PROMPTS:
            text, rate = generate(model, tokenizer, prompt, args.tokens)
            ours = run(args.program, prompt, "--tokens", args.tokens, "--model", folder)
            is_same = ours.stdout == f"{text}\n"
            print(f"the same: {text!r}" if is_same else f"DIFFERENT: {ours.stdout!r}\nnot {text!r}")
            agrees &= is_same
            our_rates += map(float, re.findall(r"at ([\d.]+) a second", ours.stderr))
            their_rates.append(rate)
    our_rate, their_rate = map(statistics.median, [our_rates, their_rates])
    print(f"tokens a second on {DEVICE}: gpt2 {our_rate:.1f}, transformers {their_rate:.1f}")
    if DEVICE == "cuda":
        verdict = "meets" if our_rate >= TARGET * their_rate else "MISSES"
        print(f"that is {our_rate / their_rate:.2f} times, which {verdict} the target of {TARGET}")
    return agrees


def classify(args: argparse.Namespace) -> bool:
    pipeline = transformers.pipeline("image-classification", args.model, device=DEVICE)
    lines = run(args.program, args.export, *args.pictures).stdout
    blocks = re.split(r"^\S.*:\n", lines, flags=re.MULTILINE)[1:]
    agrees = True
    for picture, block in zip(args.pictures, blocks, strict=True):
        ours = [line.strip().split(" ", 1) for line in block.splitlines()]
        theirs = pipeline(picture, top_k=pipeline.model.config.num_labels)
        # ImageNet has two classes named "crane", so a label may have several scores.
        gap = max(
            min(abs(float(score) - it["score"]) for it in theirs if it["label"] == label)
            for score, label in ours
        )
        is_same = ours[0][1] == theirs[0]["label"] and gap <= SCORE_TOLERANCE
        verdict = "the same" if is_same else f"DIFFERENT from {theirs[0]['label']!r}"
        print(f"{picture}: {ours[0][1]!r}, {verdict}, with scores at most {gap:.4f} apart")
        agrees &= is_same
    return agrees


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    text, pictures = commands.add_parser("gpt2"), commands.add_parser("classify")
    for command, compare in [(text, gpt2), (pictures, classify)]:
        command.add_argument("program", type=Path, help="the example")
        command.add_argument("model", help="a Hugging Face name, or a checkpoint's folder")
        command.set_defaults(compare=compare)
    text.add_argument("--tokens", type=int, default=128, help="how many to generate")
    pictures.add_argument("export", type=Path, help="the folder of that model's ONNX export")
    pictures.add_argument("pictures", nargs="+")
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    sys.exit(0 if args.compare(args) else 1)


if __name__ == "__main__":
    main()
