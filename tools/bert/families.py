"""Writes what Python's libraries make of awkward texts, for each family of models and each task.

Usage: families.py FOLDER [--real]. Needs torch, transformers 5 and sentence-transformers 6.

It writes tiny random checkpoints and `cases.jsonl`, which are kept in tests/data/bert/families.
With --real it writes only the cases, for models from the Hub.
"""

import argparse
import json
import string
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from sentence_transformers import CrossEncoder, SentenceTransformer
from tokenizers import pre_tokenizers
from transformers import AutoConfig, AutoTokenizer, pipeline

Json = dict[str, Any]
# A subcommand with its flags, the records that it reads, and the lines that it must write.
Case = tuple[list[str], list[Json], list[Json]]

WORDS = "the cat sat on mat who in river bridge was built by and of 東 京 ? . ,"
PASSAGE = "The old bridge was built by Zoë Müller 🎉 in 東京, and the cat sat on the mat. "
TEXTS = [
    "Wolfgang of Siemens lives in São Paulo.",
    "",
    "  Cafe\u0301 \t👩‍👩‍👧 ﬁne 北京大学  ",
    "a <pad> and [PAD] on </s> the <mask> [SEP] mat",
    PASSAGE,
]
QUERY = "Who built the bridge?"
TAGS = ["O", "B-PER", "I-PER", "I-LOC", "MISC"]
MOODS = ["sad", "calm", "glad"]
IDENTITY = {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}
# Each tiny checkpoint's type, task, labels and further settings.
TINY: list[tuple[str, str, list[str], Json]] = [
    ("roberta", "embed", [], {}),
    ("mpnet", "embed", [], {"max_position_embeddings": 162}),
    ("roberta", "answer", [], {}),
    ("bert", "rerank", ["LABEL_0"], {}),
    ("xlm-roberta", "rerank", ["LABEL_0"], IDENTITY),
    ("bert", "classify", ["quality"], {"problem_type": "regression"}),
    ("distilbert", "classify", MOODS, {}),
    ("mpnet", "classify", MOODS, {"problem_type": "multi_label_classification"}),
    ("bert", "tag", TAGS, {}),
    ("xlm-roberta", "tag", TAGS, {}),
    ("roberta", "tag", TAGS, {}),
]
REAL = {
    "cross-encoder/ms-marco-MiniLM-L6-v2": "rerank",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "classify",
    "dslim/bert-base-NER": "tag",
    "sentence-transformers/all-mpnet-base-v2": "embed",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "embed",
    "sentence-transformers/all-MiniLM-L6-v2": "embed",
    "intfloat/e5-small-v2": "embed",
    "FacebookAI/roberta-base": "embed",
    "FacebookAI/xlm-roberta-base": "embed",
}
CLASSES = {
    "embed": "AutoModel",
    "answer": "AutoModelForQuestionAnswering",
    "rerank": "AutoModelForSequenceClassification",
    "classify": "AutoModelForSequenceClassification",
    "tag": "AutoModelForTokenClassification",
}


def tiny_tokenizer(kind: str, length: int) -> Any:
    letters = list(string.ascii_lowercase)
    pieces = [*WORDS.split(), *letters, *(f"##{letter}" for letter in letters)]
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]

    def numbered(tokens: list[str]) -> dict[str, int]:
        return {token: index for index, token in enumerate(tokens)}

    if kind == "roberta":
        merges = [("Ġ", "t"), ("h", "e"), ("Ġt", "he"), ("a", "t"), ("Ġ", "b"), ("i", "n")]
        tokens = [*specials, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
        return transformers.RobertaTokenizer(numbered(tokens), merges, model_max_length=length)
    if kind == "xlm-roberta":
        tokens = [*specials, "▁", *(f"▁{word}" for word in WORDS.split()), *letters]
        scored = [(token, -1 - index / 64) for index, token in enumerate(tokens)]
        return transformers.XLMRobertaTokenizer(scored, model_max_length=length)
    if kind == "mpnet":
        vocabulary = numbered([*specials, "[UNK]", *pieces])
        return transformers.MPNetTokenizer(vocabulary, model_max_length=length)
    vocabulary = numbered(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces])
    made = transformers.BertTokenizer if kind == "bert" else transformers.DistilBertTokenizer
    return made(vocabulary, model_max_length=length)


def write_tiny(folder: Path, kind: str, task: str, labels: list[str], more: Json) -> None:
    is_shifted = "roberta" in kind or kind == "mpnet"
    settings: Json = {"max_position_embeddings": 66 if is_shifted else 64, **more}
    tokenizer = tiny_tokenizer(kind, settings["max_position_embeddings"] - 2 * is_shifted)
    settings["hidden_dim" if kind == "distilbert" else "intermediate_size"] = 16
    if "roberta" in kind:
        settings |= {"type_vocab_size": 1, "layer_norm_eps": 1e-5}
    if labels:
        settings["id2label"] = dict(enumerate(labels))
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = AutoConfig.for_model(kind, vocab_size=len(tokenizer), **sizes, **settings)
    torch.manual_seed(0)
    model = getattr(transformers, CLASSES[task]).from_config(config)
    # Biases and scales too, which start as zeros and ones that would hide a mistake.
    for name, weights in model.named_parameters():
        weights.data += (2.0 if "relative" in name else 0.25) * torch.randn_like(weights)
    is_sharded = (kind, task) == ("roberta", "embed")
    model.save_pretrained(folder, max_shard_size="20KB" if is_sharded else "1GB")
    tokenizer.save_pretrained(folder)
    if (kind, task) == ("bert", "rerank"):
        saved = CrossEncoder(str(folder), max_length=48, activation_fn=torch.nn.Tanh())
        saved.save(str(folder), create_model_card=False)
    tokens = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    if kind == "xlm-roberta":
        # Earlier releases saved this, and the present one overrules it.
        tokens["pre_tokenizer"] = tokens["pre_tokenizer"]["pretokenizers"][1]
    (folder / "tokenizer.json").write_text(json.dumps(tokens) + "\n", encoding="utf-8")


def records(texts: list[str]) -> list[Json]:
    return [{"text": text} for text in texts]


def embed(model: str, texts: list[str]) -> Iterator[Case]:
    vectors = SentenceTransformer(model).encode(texts, batch_size=1).tolist()
    yield ["embed"], records(texts), [{"embedding": vector} for vector in vectors]


def answer(model: str, _: list[str]) -> Iterator[Case]:
    """The rule of the pipeline that transformers 4 had, for a passage of one window."""
    context = "Zoë built it 🎉 in 東京."
    tokens = AutoTokenizer.from_pretrained(model)("Who?", context, return_tensors="pt")
    found = transformers.AutoModelForQuestionAnswering.from_pretrained(model)(**tokens)
    inside = torch.tensor([part == 1 for part in tokens.sequence_ids()])
    counted = inside | (torch.arange(len(inside)) == 0)
    starts, ends = (
        logits[0].masked_fill(~counted, -torch.inf).softmax(0) * inside
        for logits in (found.start_logits, found.end_logits)
    )
    scores = torch.outer(starts, ends).triu().tril(14).detach()
    first, last = (
        tokens.word_to_chars(tokens.token_to_word(at), sequence_index=1)
        for at in divmod(int(scores.argmax()), len(inside))
    )
    line = {"start": first.start, "end": last.end, "score": float(scores.max())}
    yield ["answer"], [{"question": "Who?", "context": context}], [line]


def rerank(model: str, texts: list[str]) -> Iterator[Case]:
    reranker = CrossEncoder(model)
    # A long query is cut too, whether it is longer than the text or shorter.
    for query, asked, flags in [
        (QUERY, texts, []),
        (QUERY, texts[:3], ["--raw-scores"]),
        (texts[-1][9:], [texts[0], texts[-1][40:], texts[-1]], []),
    ]:
        activation = torch.nn.Identity() if flags else None
        ranked = reranker.rank(query, asked, activation_fn=activation, batch_size=1)
        lines = [{"index": int(it["corpus_id"]), "score": float(it["score"])} for it in ranked]
        yield ["rerank", "--query", query, *flags], records(asked), lines


def classify(model: str, texts: list[str]) -> Iterator[Case]:
    run = pipeline("text-classification", model=model, top_k=None, truncation=True)
    asked = [*records(texts), {"text": QUERY, "text_pair": texts[-1]}]
    for flags, options in [([], {}), (["--raw-scores"], {"function_to_apply": "none"})]:
        found = [run([it if "text_pair" in it else it["text"]], **options)[0] for it in asked]
        yield ["classify", *flags], asked, [{**labels[0], "labels": labels} for labels in found]


def tag(model: str, texts: list[str]) -> Iterator[Case]:
    run = pipeline("token-classification", model=model)

    def entity(text: str, found: Json) -> Json:
        start, end = int(found["start"]), int(found["end"])
        label = found.get("entity_group") or found["entity"]
        place = {"text": text[start:end], "start": start, "end": end}
        return {"label": label, **place, "score": float(found["score"])}

    for how in ["simple", "none", "first", "max", "average"]:
        asked = texts if how in ("simple", "first") else texts[:3]
        lines = [
            {"entities": [entity(text, it) for it in run([text], aggregation_strategy=how)[0]]}
            for text in asked
        ]
        yield ["tag", "--aggregation", how], records(asked), lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--real", action="store_true")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    models: list[tuple[str, str, str]] = []
    if args.real:
        for name, task in REAL.items():
            files = ["*.json", "*.txt", "model.safetensors"]
            path = snapshot_download(name, allow_patterns=files, ignore_patterns="onnx/*")
            models.append((path, path, task))
    else:
        for kind, task, labels, more in TINY:
            name = f"{kind}-{task}"
            write_tiny(args.folder / name, kind, task, labels, more)
            models.append((name, str(args.folder / name), task))

    texts = [*TEXTS, PASSAGE * (30 if args.real else 5)]
    tasks = {run.__name__: run for run in (embed, answer, rerank, classify, tag)}
    with (args.folder / "cases.jsonl").open("w", encoding="utf-8") as file:
        for name, path, task in models:
            for command, asked, lines in tasks[task](path, texts):
                rounded = json.loads(json.dumps(lines), parse_float=lambda it: round(float(it), 6))
                case = {"model": name, "command": command, "input": asked, "output": rounded}
                print(json.dumps(case, ensure_ascii=False), file=file, flush=True)


if __name__ == "__main__":
    main()
