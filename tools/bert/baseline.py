"""Times batched fp16 `transformers` from text to answers, as `bert bench --squad` times trt.

Usage: baseline.py MODEL SQUAD.json. Needs a GPU, torch and transformers. Prints JSON.
"""

import argparse
import json
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

WINDOW, STRIDE, LONGEST = 384, 128, 15
BATCHES = 32, 64, 128


def read_squad(path: Path) -> tuple[list[str], list[str]]:
    """The questions, and each one's passage."""
    articles = json.loads(path.read_text(encoding="utf-8"))["data"]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    pairs = [(asked["question"], at["context"]) for at in paragraphs for asked in at["qas"]]
    return [question for question, _ in pairs], [context for _, context in pairs]


def tokenise(tokenizer: Any, questions: list[str], contexts: list[str]) -> Any:
    """The windows of every question."""
    return tokenizer(
        questions,
        contexts,
        truncation="only_second",
        max_length=WINDOW,
        stride=STRIDE,
        return_overflowing_tokens=True,
    )


def best_span(start: np.ndarray, end: np.ndarray, first: int, last: int) -> tuple[float, int, int]:
    """The pipeline's rule, for a passage in tokens `first` to `last`."""
    kept = np.r_[0, first : last + 1]
    start, end = (np.exp(side[kept] - side[kept].max()) for side in (start, end))
    scores = np.tril(np.triu(np.outer(start[1:] / start.sum(), end[1:] / end.sum())), LONGEST - 1)
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    return float(scores[row, column]), first + int(row), first + int(column)


@torch.inference_mode()
def answer(
    model: Any, tokenizer: Any, questions: list[str], contexts: list[str], batch: int
) -> tuple[list[str], dict[str, float]]:
    """The answers, and the seconds that each stage took."""
    started = time.perf_counter()
    windows = tokenise(tokenizer, questions, contexts)
    tokenised = time.perf_counter()

    # In order of length, so that there is little padding, and with one wait for the GPU at the end.
    ids = windows["input_ids"]
    order = sorted(range(len(ids)), key=lambda index: len(ids[index]))
    groups = [order[at : at + batch] for at in range(0, len(order), batch)]
    outputs = []
    for group in groups:
        length = -(-len(ids[group[-1]]) // 8) * 8
        inputs = {}
        for name in tokenizer.model_input_names:
            padded = np.zeros((len(group), length), np.int64)
            for row, index in zip(padded, group):
                row[: len(ids[index])] = windows[name][index]
            inputs[name] = torch.from_numpy(padded).to(model.device, non_blocking=True)
        logits = model(**inputs)
        outputs.append(torch.stack([logits.start_logits, logits.end_logits], dim=1).float())
    arrays = [output.cpu().numpy() for output in outputs]
    computed = time.perf_counter()

    best = [(-1.0, "")] * len(questions)
    for group, array in zip(groups, arrays):
        for index, (start, end) in zip(group, array):
            encoding, asked = windows.encodings[index], windows["overflow_to_sample_mapping"][index]
            score, first, last = best_span(
                start, end, encoding.sequence_ids.index(1), len(ids[index]) - 2
            )
            if score > best[asked][0]:
                begin = encoding.word_to_chars(encoding.token_to_word(first), 1)[0]
                stop = encoding.word_to_chars(encoding.token_to_word(last), 1)[1]
                best[asked] = (score, contexts[asked][begin:stop])
    ended = time.perf_counter()
    return [text for _, text in best], {
        "seconds": ended - started,
        "tokenise": tokenised - started,
        "model": computed - tokenised,
        "decode": ended - computed,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name or a folder")
    parser.add_argument("squad", type=Path)
    args = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForQuestionAnswering.from_pretrained(args.model).half().cuda().eval()
    questions, contexts = read_squad(args.squad)

    # The best of three batch sizes, each by the median of five runs after one to warm up.
    results = []
    for batch in BATCHES:
        answers, _ = answer(model, tokenizer, questions, contexts, batch)
        runs = [answer(model, tokenizer, questions, contexts, batch)[1] for _ in range(5)]
        medians = {stage: statistics.median(run[stage] for run in runs) for stage in runs[0]}
        results.append({**medians, "batch": batch, "answers": answers})
    print(json.dumps(min(results, key=lambda result: result["seconds"])))


if __name__ == "__main__":
    main()
