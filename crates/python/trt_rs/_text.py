"""Vectors, answers, reranking, classification and tagging with BERT and its kin."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._model import Model, Name, Options, anchored
from .errors import InvalidInput

if TYPE_CHECKING:
    from typing_extensions import Unpack

Scores: TypeAlias = Literal["usual", "raw", "sigmoid", "softmax"]


@dataclass(frozen=True)
class Answer:
    """A span of a passage: `context[start:end]` is `answer`."""

    answer: str
    start: int
    end: int
    score: float


@dataclass(frozen=True)
class Ranked:
    """How well the text with this index fits a query."""

    index: int
    score: float
    truncated: bool


@dataclass(frozen=True)
class Classification:
    """A text's best label with its score, and the score of every label, the best first."""

    label: str
    score: float
    labels: dict[str, float]
    truncated: bool


@dataclass(frozen=True)
class Entity:
    """A name in a text, which lies from the character `start` up to `end`."""

    label: str
    text: str
    start: int
    end: int
    score: float


@dataclass(frozen=True)
class Tagged:
    """The names in one text."""

    entities: list[Entity]
    truncated: bool


def listed(texts: Iterable[Any]) -> list[Any]:
    if isinstance(texts, (str, bytes)):
        raise InvalidInput("one text was given in place of a list\nhelp: give [text]")
    return list(texts)


class TextModel(Model[_native.TextModel]):
    _task: ClassVar[str]

    def __init__(
        self,
        model: Name | None = None,
        *,
        revision: str = "main",
        weights: Name | None = None,
        tokenizer: Name | None = None,
        fp32: bool = False,
        batch: int = 32,
        max_length: int | None = None,
        **options: Unpack[Options],
    ) -> None:
        """Opens a model, which threads can use at the same time. The keywords are `bert`'s flags.

        Args:
            model: A folder, or a Hugging Face name to download. The default is the task's own.
            revision: The branch, tag or commit of that name.
            weights: Your own ONNX model or plan, in place of the checkpoint's weights.
            tokenizer: A file, a folder or a name, in place of the model's own tokenizer.
            fp32: Build in the model's own precision, and not in fp16.
            batch: How many sequences run at once.
            max_length: The most tokens in a sequence.
            options: `device`, `lazy`, and which plans may be loaded.
        """
        settings = {
            "model": anchored(model),
            "revision": revision,
            "weights": anchored(weights),
            "tokenizer": anchored(tokenizer),
            "fp32": fp32,
            "batch": batch,
            "max_length": max_length,
        }
        super().__init__(settings, options)

    def _open(self) -> _native.TextModel:
        return _native.TextModel(self._task, self._settings, self._place)

    @property
    def max_length(self) -> int:
        """The most tokens in a sequence."""
        return self._native().max_length


class Embedder(TextModel):
    """Turns texts into vectors, as sentence-transformers does.

    embedder = trt_rs.Embedder("sentence-transformers/all-MiniLM-L6-v2")
    cat, dog = embedder.encode(["A cat.", "A dog."])
    """

    _task = "embed"

    def encode(
        self,
        texts: str | Iterable[str],
        *,
        prompt_name: str | None = None,
        normalize: bool | None = None,
        dimensions: int | None = None,
    ) -> NDArray[np.float32]:
        """A row for each text, or one vector for one text. Texts that are cut are logged.

        Args:
            prompt_name: One of the model's prompts, such as "query", to put before each text.
            normalize: Give each vector the length 1. By default the model's settings decide.
            dimensions: Keep only this many of each vector's numbers.
        """
        given = [texts] if isinstance(texts, str) else listed(texts)
        vectors, cut = self._embed(given, prompt_name, normalize, dimensions)
        if any(cut):
            message = "%d of %d texts were cut at %d tokens"
            logging.getLogger("trt_rs").warning(message, sum(cut), len(cut), self.max_length)
        return vectors[0] if isinstance(texts, str) else vectors

    def _embed(
        self,
        texts: list[str],
        prompt_name: str | None = None,
        normalize: bool | None = None,
        dimensions: int | None = None,
    ) -> tuple[NDArray[np.float32], list[bool]]:
        # Only a run tells how long a vector is, which an empty result must show too.
        vectors, cut = self._native().embed(texts or ["a"], prompt_name, normalize, dimensions)
        return np.asarray(vectors)[: len(texts)], cut[: len(texts)]


class Answerer(TextModel):
    """Finds the answer to a question in a passage of any length.

    trt_rs.Answerer().answer("Who built it?", "Zoë built it in 1932.").answer
    """

    _task = "answer"

    def answer(self, question: str, context: str) -> Answer:
        """The span of `context` that best answers `question`."""
        return self.answer_all([(question, context)])[0]

    def answer_all(self, pairs: Iterable[tuple[str, str]]) -> list[Answer]:
        """The same for many pairs of a question and a passage, which share batches."""
        answers = self._native().answer([tuple(listed(pair)) for pair in pairs])
        return [Answer(**each) for each in json.loads(answers)]


class Reranker(TextModel):
    """Orders texts by how well they fit a query, with a cross-encoder.

    best = texts[trt_rs.Reranker().rerank("Who built it?", texts)[0].index]
    """

    _task = "rerank"

    def rerank(self, query: str, texts: Iterable[str], *, scores: Scores = "usual") -> list[Ranked]:
        """Each text's index and score, the best first."""
        ranked = self._native().rerank(query, listed(texts), scores)
        return [Ranked(**each) for each in json.loads(ranked)]


class Classifier(TextModel):
    """Gives each text a label.

    trt_rs.Classifier().classify(["What a fine bridge!"])[0].label
    """

    _task = "classify"

    def classify(
        self, texts: Iterable[str | tuple[str, str]], *, scores: Scores = "usual"
    ) -> list[Classification]:
        """The labels of each text, or of each pair of texts."""
        pairs = [(each, None) if isinstance(each, str) else tuple(each) for each in listed(texts)]
        return [
            Classification(
                **each["labels"][0],
                labels={label["label"]: label["score"] for label in each["labels"]},
                truncated=each["truncated"],
            )
            for each in json.loads(self._native().classify(pairs, scores))
        ]


class Tagger(TextModel):
    """Finds the names in texts.

    for entity in trt_rs.Tagger().tag(["Zoë lives in Lyon."])[0].entities:
        print(entity.label, entity.text)
    """

    _task = "tag"

    def tag(
        self,
        texts: Iterable[str],
        *,
        aggregation: Literal["none", "simple", "first", "max", "average"] = "simple",
    ) -> list[Tagged]:
        """The names in each text. `aggregation` joins tokens as it does in transformers."""
        return [
            Tagged([Entity(**entity) for entity in each["entities"]], each["truncated"])
            for each in json.loads(self._native().tag(listed(texts), aggregation))
        ]
