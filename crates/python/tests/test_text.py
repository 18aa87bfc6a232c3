"""The text tasks on the CPU, against `bert`."""

import pickle
from dataclasses import asdict
from typing import Any

import numpy as np
import pytest
import trt_rs
from support import BERT, command

TEXTS = ["The old bridge was built by Zoë 🎉 in 東京.", "the cat sat on the mat"]


def printed(task: str, model: str, *flags: str) -> list[Any]:
    texts = [] if task == "answer" else [f"--text={text}" for text in TEXTS]
    lines = command("bert", task, "--model", BERT / model, "--device", "cpu", *texts, *flags)
    return [{key: value for key, value in line.items() if key != "id"} for line in lines]


def test_vectors(caplog: pytest.LogCaptureFixture) -> None:
    embedder = pickle.loads(pickle.dumps(trt_rs.Embedder(BERT / "gelu", device="cpu")))
    expected = np.array([line["embedding"] for line in printed("embed", "gelu")], np.float32)
    np.testing.assert_array_equal(embedder.encode(iter(TEXTS)), expected, strict=True)
    np.testing.assert_allclose(embedder.encode(TEXTS[1]), expected[1], atol=1e-5)
    np.testing.assert_allclose(embedder.encode(TEXTS * 200)[-2:], expected, atol=1e-5)
    assert embedder.encode([]).shape == (0, expected.shape[1])
    short = embedder.encode(TEXTS[0], dimensions=4, normalize=True)
    assert short.shape == (4,) and np.linalg.norm(short) == pytest.approx(1)
    embedder.encode(["cat " * 2000, "cat"])
    assert "1 of 2 texts were cut" in caplog.text
    with pytest.raises(trt_rs.InvalidInput, match="absent"):
        embedder.encode(TEXTS, prompt_name="absent")
    with pytest.raises(TypeError):
        embedder.encode([None])
    with pytest.raises(UnicodeError):
        embedder.encode(["\ud800"])


def test_answers() -> None:
    answerer = trt_rs.Answerer(BERT / "gelu", device="cpu")
    found = answerer.answer("Who built it?", TEXTS[0])
    flags = ["--json", "--question=Who built it?", f"--context={TEXTS[0]}"]
    assert [asdict(found)] == printed("answer", "gelu", *flags)
    assert TEXTS[0][found.start : found.end] == found.answer
    with pytest.raises(trt_rs.InvalidInput):
        answerer.answer("", TEXTS[0])


def test_reranking() -> None:
    reranker = trt_rs.Reranker(BERT / "families/bert-rerank", device="cpu")
    ranked = reranker.rerank("cat", TEXTS)
    ours = [{**asdict(each), "text": TEXTS[each.index]} for each in ranked]
    assert ours == printed("rerank", "families/bert-rerank", "--query=cat")
    assert reranker.rerank("cat", []) == []
    with pytest.raises(trt_rs.InvalidInput, match="in place of a list"):
        reranker.rerank("cat", TEXTS[0])


def test_classification() -> None:
    classifier = trt_rs.Classifier(BERT / "families/bert-classify", device="cpu")
    lines = printed("classify", "families/bert-classify")
    for ours, line in zip(classifier.classify(TEXTS), lines, strict=True):
        labels = {each["label"]: each["score"] for each in line["labels"]}
        assert asdict(ours) == {**line, "labels": labels}
    alone, paired = classifier.classify([TEXTS[0], (TEXTS[0], TEXTS[1])], scores="raw")
    assert alone.labels != paired.labels


def test_tagging() -> None:
    tagged = trt_rs.Tagger(BERT / "families/bert-tag", device="cpu").tag(TEXTS)
    assert tagged[0].entities
    assert [asdict(each) for each in tagged] == printed("tag", "families/bert-tag")
