"""Detectors and embedders as the actors of Ray Data's `map_batches`.

    pictures = ray.data.read_binary_files("s3://bucket/photos", include_paths=True)
    detector = trt_rs.Detector("yolov5n", batch=32, lazy=True)
    trt_rs.ray.detect(pictures, detector, actors=8).write_parquet("s3://bucket/found")

Each row that goes in gives one row. One that cannot be read has an `error`, and null results.
"""

import copy
from typing import Any, TypeVar

import pyarrow as pa
import ray

from ._detections import Detections
from ._detector import Detector
from ._text import Embedder
from .errors import InvalidInput, UnreadableSource

__all__ = ["Detect", "Embed", "detect", "embed"]

AnyModel = TypeVar("AnyModel", Detector, Embedder)
FLOATS = pa.list_(pa.float32())
POINTS = pa.list_(pa.list_(FLOATS))
# Types are stated, so that a block of only errors or empty pictures has the same schema as the rest.
EVERY_TASK = {
    "boxes": pa.list_(FLOATS),
    "scores": FLOATS,
    "classes": pa.list_(pa.int64()),
    "labels": pa.list_(pa.string()),
}
BY_TASK = {
    "segment": {"polygons": POINTS},
    "pose": {"keypoints": POINTS},
    "obb": {"polygons": POINTS, "rotated": pa.list_(FLOATS)},
}


def opened_here(model: AnyModel) -> AnyModel:
    """The model, opened. An actor that holds a GPU fails rather than run on the CPU."""
    if model._place["device"] is None and ray.is_initialized() and ray.get_gpu_ids():
        model = copy.copy(model)
        model._place["device"] = 0
    model._native()
    return model


def values_of(batch: pa.Table, column: str, *kinds: type) -> list[Any]:
    if column not in batch.column_names:
        raise InvalidInput(
            f"the rows have no column {column!r}\nhelp: give `column` one of {batch.column_names}"
        )
    values = batch[column].to_pylist()
    if not all(value is None or isinstance(value, kinds) for value in values):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise InvalidInput(
            f"the column {column!r} holds {batch[column].type}\nhelp: give a column of {wanted}"
        )
    return values


def extended(batch: pa.Table, columns: dict[str, pa.Array]) -> pa.Table:
    for name, values in columns.items():
        if name in batch.column_names:
            raise InvalidInput(f"the rows have a column {name!r} already\nhelp: rename or drop it")
        batch = batch.append_column(name, values)
    return batch


def plain(value: Any) -> Any:
    if isinstance(value, list):
        return [plain(each) for each in value]
    return value.tolist() if hasattr(value, "tolist") else value


class Detect:
    """The actor behind `detect`, for a `map_batches` of your own with `batch_format="pyarrow"`."""

    def __init__(self, detector: Detector, column: str = "bytes") -> None:
        self.detector, self.column = opened_here(detector), column

    def __call__(self, batch: pa.Table) -> pa.Table:
        files = values_of(batch, self.column, bytes, str)
        results = iter(self.detector.try_each(file for file in files if file is not None))
        rows = [self.row(None if file is None else next(results)) for file in files]
        types = {"width": pa.int32(), "height": pa.int32(), **EVERY_TASK}
        types |= {**BY_TASK.get(self.detector.task, {}), "error": pa.string()}
        columns = {
            name: pa.array([plain(row.get(name)) for row in rows], kind)
            for name, kind in types.items()
        }
        # A file's contents are not worth carrying into the results, but its path is.
        kind = batch[self.column].type
        if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
            batch = batch.drop_columns(self.column)
        return extended(batch, columns)

    @staticmethod
    def row(found: Detections | UnreadableSource | None) -> dict[str, Any]:
        if isinstance(found, Detections):
            return {"width": found.size[0], "height": found.size[1], **found.to_dict()}
        return {"error": "there is no file" if found is None else str(found).partition("\n")[0]}


class Embed:
    """The actor behind `embed`, for a `map_batches` of your own with `batch_format="pyarrow"`."""

    def __init__(self, embedder: Embedder, column: str = "text", **encoding: Any) -> None:
        self.embedder, self.column, self.encoding = opened_here(embedder), column, encoding
        # A wrong setting must fail the job now, and not become an error in every row.
        self.embedder.encode([], **encoding)

    def __call__(self, batch: pa.Table) -> pa.Table:
        rows = self.rows(values_of(batch, self.column, str))
        types = {"embedding": FLOATS, "truncated": pa.bool_(), "error": pa.string()}
        columns = {
            name: pa.array([row.get(name) for row in rows], kind) for name, kind in types.items()
        }
        return extended(batch, columns)

    def rows(self, texts: list[Any]) -> list[dict[str, Any]]:
        try:
            vectors, cut = self.embedder._embed([text or "" for text in texts], **self.encoding)
        except InvalidInput as error:
            if len(texts) == 1:
                return [{"error": str(error).partition("\n")[0]}]
            middle = len(texts) // 2
            return self.rows(texts[:middle]) + self.rows(texts[middle:])
        missing = {"error": "there is no text"}
        return [
            missing if text is None else {"embedding": vector, "truncated": is_cut}
            for text, vector, is_cut in zip(texts, vectors, cut)
        ]


def mapped(
    dataset: Any, actor: type, model: AnyModel, keywords: dict[str, Any], actors: int, **more: Any
) -> Any:
    on_cpu = model._place["device"] == -1
    return dataset.map_batches(
        actor,
        fn_constructor_args=(model,),
        fn_constructor_kwargs=keywords,
        batch_format="pyarrow",
        **{
            "compute": ray.data.ActorPoolStrategy(size=actors),
            "num_cpus" if on_cpu else "num_gpus": 1,
            **more,
        },
    )


def detect(
    dataset: Any,
    detector: Detector,
    *,
    column: str = "bytes",
    actors: int = 1,
    batch_size: int = 256,
    **map_options: Any,
) -> Any:
    """Adds `width`, `height`, `boxes`, `scores`, `classes`, `labels` and `error` to each row.

    A model of another task also adds `polygons`, `keypoints` or `rotated`.

    Args:
        dataset: A `ray.data.Dataset`.
        detector: Its settings go to each actor, which takes one GPU unless the device is "cpu".
        column: The pictures' paths or URLs, or their contents, which are dropped.
        actors: How many actors share the work.
        batch_size: How many rows an actor takes at a time.
        map_options: More for `map_batches`, such as `num_gpus=0.25` for four actors on each GPU.
    """
    keywords = {"column": column}
    return mapped(dataset, Detect, detector, keywords, actors, batch_size=batch_size, **map_options)


def embed(
    dataset: Any,
    embedder: Embedder,
    *,
    column: str = "text",
    actors: int = 1,
    batch_size: int = 4096,
    prompt_name: str | None = None,
    normalize: bool | None = None,
    dimensions: int | None = None,
    **map_options: Any,
) -> Any:
    """Adds `embedding`, `truncated` and `error` to each row.

        trt_rs.ray.embed(ray.data.read_text("notes/"), trt_rs.Embedder(lazy=True), actors=4)

    The arguments are as for `detect` and `Embedder.encode`.
    """
    keywords = {"prompt_name": prompt_name, "normalize": normalize, "dimensions": dimensions}
    keywords["column"] = column
    return mapped(dataset, Embed, embedder, keywords, actors, batch_size=batch_size, **map_options)
