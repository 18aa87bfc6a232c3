"""Finding objects with a YOLO model."""

from __future__ import annotations

import os
import sys
from collections.abc import Generator, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, overload

import numpy as np

from . import _native
from ._arrays import gpu_library, is_torch, on_host
from ._detections import Channels, Detections, Original, is_bgr
from ._model import Model, Name, Options, anchored
from .errors import InvalidInput, UnreadableSource

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Pixels(Protocol):
    """A NumPy, torch or CuPy array, or a PIL image."""

    @property
    def size(self) -> Any: ...


Image: TypeAlias = Name | bytes | Pixels
Images: TypeAlias = list[Any] | tuple[Any, ...]
Sources: TypeAlias = Name | int | Sequence[Name | int]
FILES = (str, bytes, os.PathLike)


class Detector(Model[_native.Detector]):
    """A YOLO model of boxes, masks, poses, rotated boxes or classes.

        detector = trt_rs.Detector("yolov5n.onnx", conf=0.4, classes=["person"])
        found = detector("bus.jpg")
        print(found.boxes, found.scores, found.labels)

    Threads can share one, and take turns with it. The keywords are `yolo-infer`'s flags.

    Args:
        weights: An ONNX model, a plan, or a name from "yolov5n" to "yolov5x" to download. The
            default is a demo model that finds shapes.
        conf: The least confidence of a box.
        iou: The overlap above which NMS drops the worse of two boxes.
        max_det: The most boxes in an image.
        agnostic_nms: Let boxes of different classes suppress each other.
        classes: Keep only the classes with these names or numbers.
        imgsz: The side of the model's input, or its height and width.
        batch: How many images run at once. On a GPU, a partly filled batch takes as long.
        half: Build an fp32 model in fp16. By default only a Jetson does.
        names: The name of each class, in place of the model's own.
        task: What the model finds, if it has lost the metadata that says so.
        layout: How to read outputs that fit more than one layout.
        pixels: What the model's own input holds, where the model does not show it.
        anchors: For a model that was cut before its head, each anchor's width and height.
        options: `device`, `lazy`, and which plans may be loaded.
    """

    def __init__(
        self,
        weights: Name | None = None,
        *,
        conf: float = 0.25,
        iou: float = 0.45,
        max_det: int = 1000,
        agnostic_nms: bool = False,
        classes: str | int | Iterable[str | int] | None = None,
        imgsz: int | tuple[int, int] | None = None,
        batch: int = 1,
        half: bool | None = None,
        names: Sequence[str] | Mapping[int, str] | None = None,
        task: Literal["detect", "segment", "pose", "obb", "classify"] | None = None,
        layout: str | None = None,
        pixels: Literal["rgb", "bgr", "rgb255", "bgr255"] | None = None,
        anchors: Sequence[tuple[float, float]] = (),
        **options: Unpack[Options],
    ) -> None:
        if isinstance(classes, (str, int, np.integer)):
            classes = [classes]
        kept = [] if classes is None else [str(each) for each in classes]
        if classes is not None and not kept:
            raise InvalidInput("classes is empty\nhelp: name a class, or give None for all")
        if isinstance(names, Mapping):
            if names.keys() != set(range(len(names))):
                raise InvalidInput("names has gaps\nhelp: number the classes from 0")
            names = [names[number] for number in range(len(names))]
        settings = {
            "weights": anchored(weights),
            "conf": conf,
            "iou": iou,
            "max_det": max_det,
            "agnostic_nms": agnostic_nms,
            "classes": kept,
            "imgsz": (imgsz, imgsz) if isinstance(imgsz, (int, np.integer)) else imgsz,
            "batch": batch,
            "half": half,
            "names": names,
            "task": task,
            "layout": layout,
            "pixels": pixels,
            "anchors": anchors,
        }
        super().__init__(settings, options)

    def _open(self) -> _native.Detector:
        return _native.Detector(self._settings, self._place)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The name of each class."""
        return tuple(self._native().names)

    @cached_property
    def task(self) -> str:
        """What it finds: "detect", "segment", "pose", "obb" or "classify"."""
        return self._native().task

    @overload
    def __call__(self, images: Image, *, channels: Channels | None = None) -> Detections: ...
    @overload
    def __call__(self, images: Images, *, channels: Channels | None = None) -> list[Detections]: ...

    def __call__(
        self, images: Image | Images, *, channels: Channels | None = None
    ) -> Detections | list[Detections]:
        """Finds the objects in an image, or in each of a list of them.

            found = detector(cv2.imread("bus.jpg"))
            first, second = detector(["bus.jpg", PIL.Image.open("zidane.jpg")])

        An image is a picture's path, URL or bytes, a PIL image, or uint8 pixels with the shape
        (height, width, 3). Pixels may be a torch or CuPy array on the GPU.

        As in Ultralytics, a NumPy or CuPy array is BGR and a torch tensor is RGB. `channels` says
        otherwise for all three. A file that cannot be read raises UnreadableSource.
        """
        if not isinstance(images, (list, tuple)):
            if isinstance(images, FILES) or is_pil(images):
                return self([images], channels=channels)[0]
            return self._detect_pixels([images], channels)[0]
        results = []
        for result in self.try_each(images, channels=channels):
            if isinstance(result, UnreadableSource):
                raise result
            results.append(result)
        return results

    def try_each(
        self, images: Iterable[Image], *, channels: Channels | None = None
    ) -> list[Detections | UnreadableSource]:
        """Like a call with a list, but a file that cannot be read has its exception in its place.

        for path, found in zip(paths, detector.try_each(paths)):
            print(path, found if isinstance(found, Exception) else found.labels)
        """
        if isinstance(images, FILES):
            raise InvalidInput("try_each was given one file\nhelp: give a list")
        given = list(map(loaded, images))
        files = [each for each in given if isinstance(each, FILES)]
        pixels = [each for each in given if not isinstance(each, (*FILES, UnreadableSource))]
        of_files = iter(self._detect_files(files) if files else ())
        of_pixels = iter(self._detect_pixels(pixels, channels) if pixels else ())
        return [
            each
            if isinstance(each, UnreadableSource)
            else next(of_files if isinstance(each, FILES) else of_pixels)
            for each in given
        ]

    def _detect_files(self, given: list[Any]) -> list[Detections | UnreadableSource]:
        files = [each if isinstance(each, bytes) else os.fsdecode(each) for each in given]
        originals = [each if isinstance(each, bytes) else Original(each) for each in files]
        return [
            unreadable(title, found)
            if isinstance(found, str)
            else Detections(found, self.names, self.task, title, file)
            for file, (title, found) in zip(originals, self._native().detect_files(files))
        ]

    def _detect_pixels(self, images: list[Any], channels: Channels | None) -> list[Detections]:
        arrays, arguments = [], []
        for image in images:
            bgr = is_bgr(channels) if channels else not is_torch(image)
            if is_pil(image):
                image, bgr = np.asarray(upright_rgb(image)), False
            elif isinstance(image, np.ndarray) and image.dtype != np.uint8:
                raise InvalidInput(
                    f"the image holds {image.dtype}\nhelp: give uint8 pixels, from 0 to 255"
                )
            elif not (hasattr(image, "__dlpack__") or hasattr(image, "__array__")):
                raise InvalidInput(
                    f"a {type(image).__name__} is not an image\n"
                    "help: give a path, a file's bytes, a PIL image or an array, or a list of those"
                )
            if library := gpu_library(image):
                capsule = library.capsule(library.prepared(image, None, 1))
                arguments.append((capsule, bgr, library.stream()))
            else:
                arguments.append((on_host(image), bgr, 0))
            arrays.append((image, bgr))
        return [
            Detections(found, self.names, self.task, None, *array)
            for found, array in zip(self._native().detect(arguments), arrays)
        ]

    def stream(
        self,
        sources: Sources,
        *,
        stride: int = 1,
        keep_images: bool = False,
        give_up_after: float | None = None,
    ) -> Generator[Detections, None, None]:
        """Finds the objects in each picture and frame, while the next ones are being decoded.

            for found in detector.stream("photos/"):
                print(found.source, found.labels)

        Leaving the loop stops the work. A source that cannot be read raises UnreadableSource once
        the others are done.

        Args:
            sources: What `yolo-infer --source` takes: files, folders, globs, URLs and cameras.
            stride: Look at every Nth frame.
            keep_images: Keep each frame's pixels, for `image` and `plot`.
            give_up_after: The seconds for which streams may be silent. By default there is no limit.
        """
        frames = self._native().stream(names_of(sources), stride, keep_images, give_up_after, None)
        return self._results(frames, is_tracked=False)

    def track(
        self,
        sources: Sources,
        *,
        memory: float = 2.0,
        stride: int = 1,
        keep_images: bool = False,
        give_up_after: float | None = None,
    ) -> Generator[Detections, None, None]:
        """Like `stream` for videos and streams, but gives each object an id that lasts.

            for frame in detector.track("door.mp4"):
                print(frame.seconds, frame.ids, frame.boxes)

        An object keeps its id if it goes unseen for up to `memory` seconds.
        """
        names = names_of(sources)
        frames = self._native().stream(names, stride, keep_images, give_up_after, float(memory))
        return self._results(frames, is_tracked=True)

    def _results(
        self, frames: _native.Frames, is_tracked: bool
    ) -> Generator[Detections, None, None]:
        failures = []
        try:
            for title, found in iter(frames.next, None):
                if isinstance(found, str):
                    failures.append((title, found))
                else:
                    yield Detections(found, self.names, self.task, title, _is_tracked=is_tracked)
        finally:
            frames.close()
        if failures:
            raise unreadable(*failures[0], others=len(failures) - 1)


def is_pil(image: object) -> bool:
    return isinstance(image, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def loaded(image: Any) -> Any:
    """An image, or the exception for a PIL image whose file turns out to be damaged."""
    try:
        if is_pil(image):
            image.load()
    except OSError as error:
        return unreadable(getattr(image, "filename", "") or "a PIL image", str(error))
    return image


def upright_rgb(image: Any) -> Any:
    """A PIL image as its file would be read: turned as its EXIF data says, and in 8 bits."""
    from PIL import ImageOps

    if image.mode.startswith(("I", "F")):
        raise InvalidInput(
            f"the image has the mode {image.mode}, which Pillow would clip to 8 bits\n"
            "help: give its file, or scale it to uint8"
        )
    image = ImageOps.exif_transpose(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def names_of(sources: Sources) -> list[str]:
    given = [sources] if isinstance(sources, (str, int, os.PathLike)) else list(sources)
    if not given:
        raise InvalidInput("there are no sources\nhelp: give a file, a folder, a URL or a camera")
    return [str(each) if isinstance(each, int) else os.fspath(each) for each in given]


def unreadable(title: str, reason: str, others: int = 0) -> UnreadableSource:
    more = f" (and {others} more sources failed)" if others else ""
    return UnreadableSource(
        f"cannot read {title!r}: {reason}{more}\n"
        "help: mend it or leave it out; videos, folders and streams go to `Detector.stream`"
    )
