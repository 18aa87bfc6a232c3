"""Writes tests/data/bert: tiny random checkpoints, and what Python's libraries make of some texts.

Usage: fixtures.py FOLDER. Needs torch, transformers 4.46 and sentence-transformers 3.
"""

import argparse
import json
import string
from pathlib import Path
from typing import Any

import torch
from sentence_transformers import SentenceTransformer
from transformers import BertConfig, BertForQuestionAnswering, BertTokenizerFast, pipeline

WORDS = "the cat sat on mat who what where is in river bridge was built by and of cafe 東 京 ? . ,"
PASSAGE = "The old bridge was built by Zoë 🎉 in 東京, and the cat sat on the mat of the Café. "
QUESTIONS = [
    ("Who built the bridge?", PASSAGE),
    ("Where is the cat?", "🎉🎉 Ærøskøbing, 東京. " + PASSAGE),
    ("What?", "river"),
    ("What is on the river?", "".join(f"{word} {PASSAGE}" for word in WORDS.split())),
]
TEXTS = ["The cat sat on the mat.", "", "Zoë's café in 東京 🎉", PASSAGE * 20]
# Each activation, and each type that weights are stored in.
VARIANTS = {"gelu": torch.float32, "gelu_new": torch.float16, "relu": torch.bfloat16}


def checkpoint(folder: Path, activation: str) -> list[dict[str, Any]]:
    """Writes one, and returns the pipeline's answers."""
    letters = list(string.ascii_lowercase)
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS.split(), *letters]
    vocabulary += [f"##{letter}" for letter in letters]
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        hidden_act=activation,
        max_position_embeddings=384,
    )
    model = BertForQuestionAnswering(config).eval()
    # Biases and scales too, which start as zeros and ones that would hide a mistake.
    for weights in model.parameters():
        weights.data += 0.4 * torch.randn_like(weights)
    model.to(VARIANTS[activation]).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n", encoding="utf-8")

    tokenizer = BertTokenizerFast(str(folder / "vocab.txt"), model_max_length=384)
    ask = pipeline("question-answering", model=model.float(), tokenizer=tokenizer)
    return [
        {"question": question, "context": context, **ask(question=question, context=context)}
        for question, context in QUESTIONS
    ]


def write(path: Path, records: list[dict[str, Any]]) -> None:
    lines = [json.dumps(record, ensure_ascii=False) + "\n" for record in records]
    path.write_text("".join(lines), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder: Path = parser.parse_args().folder
    for activation in VARIANTS:
        write(folder / activation / "answers.jsonl", checkpoint(folder / activation, activation))

    for name, model in [
        ("gelu/vectors.jsonl", str(folder / "gelu")),
        ("minilm-vectors.jsonl", "sentence-transformers/all-MiniLM-L6-v2"),
    ]:
        vectors = SentenceTransformer(model).encode(TEXTS, normalize_embeddings=True)
        rounded = [[round(value, 5) for value in row] for row in vectors.tolist()]
        write(folder / name, [{"text": t, "embedding": v} for t, v in zip(TEXTS, rounded)])


if __name__ == "__main__":
    main()
