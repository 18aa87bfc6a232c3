"""The objects in one picture or frame."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import gpu_library, on_host
from ._model import anchored
from .errors import Error, InvalidInput, UnreadableSource

Channels: TypeAlias = Literal["bgr", "rgb"]
Floats: TypeAlias = NDArray[np.float32]


class Original:
    """The file or URL that was detected in, which may be read again to draw on."""

    def __init__(self, name: str) -> None:
        self.name = anchored(name) or name
        self.stamp = self._stamp()

    def _stamp(self) -> tuple[int, int] | None:
        status = os.stat(self.name) if os.path.isfile(self.name) else None
        return (status.st_size, status.st_mtime_ns) if status else None

    def unchanged(self) -> str:
        if self._stamp() != self.stamp:
            raise UnreadableSource(
                f"{self.name!r} has changed since its objects were found\n"
                "help: draw first, or give the detector the file's bytes"
            )
        return self.name


@dataclass(eq=False, repr=False)
class Detections:
    """The objects in one picture or frame, the most confident first. Each array has a row for each.

        found = detector("bus.jpg")
        people = found.boxes[found.classes == 0]

    A notebook shows it as a picture. For a model of classes, each row is a class of the whole
    picture. `to_dict` gives a form that can be pickled.

    Attributes:
        names: The name of each class, which `classes` indexes.
        task: "detect", "segment", "pose", "obb" or "classify".
        source: The file or stream, without its password. An array has none.
    """

    _found: _native.Found
    names: tuple[str, ...]
    task: str
    source: str | None = None
    # The array or the file that was given, which is read again only to draw on.
    _image: Any = None
    _is_bgr: bool = False
    _is_tracked: bool = False
    _arrays: dict[str, Any] = field(default_factory=dict)

    def _array(self, name: str) -> Any:
        if name not in self._arrays:
            array = getattr(self._found, name)()
            self._arrays[name] = None if array is None else np.asarray(array)
        return self._arrays[name]

    def __len__(self) -> int:
        return len(self._found)

    @property
    def boxes(self) -> Floats:
        """x1, y1, x2 and y2 in the image's pixels, with the shape (n, 4)."""
        return self._array("boxes")

    @property
    def scores(self) -> Floats:
        """Each confidence, from 0 to 1."""
        return self._array("scores")

    @property
    def classes(self) -> NDArray[np.int64]:
        """Each class's number."""
        return self._array("classes")

    @property
    def labels(self) -> list[str]:
        """Each class's name."""
        return [self.names[number] for number in self.classes]

    @property
    def ids(self) -> NDArray[np.int64] | None:
        """From `Detector.track`, the id that each object keeps from frame to frame."""
        return self._array("ids") if self._is_tracked else None

    @property
    def masks(self) -> NDArray[np.bool_] | None:
        """For a model of masks, the pixels of each object, with the shape (n, height, width)."""
        return self._array("masks") if self.task == "segment" else None

    @property
    def polygons(self) -> list[Floats] | None:
        """The outline of each mask, or the corners of each rotated box, as rows of x and y."""
        if self.task not in ("segment", "obb"):
            return None
        return [np.asarray(points) for points in self._found.polygons()]

    @property
    def keypoints(self) -> Floats | None:
        """For a model of poses, each point's x, y and perhaps visibility: (n, points, 2 or 3)."""
        return self._array("keypoints")

    @property
    def rotated(self) -> Floats | None:
        """For rotated boxes, the centre's x and y, the width, the height, and radians clockwise."""
        return self._array("rotated") if self.task == "obb" else None

    @property
    def size(self) -> tuple[int, int]:
        """The image's width and height."""
        return self._found.size

    @property
    def frame(self) -> int | None:
        """A frame's number. As in detect.py, a video counts from 1 and a stream from 0.

        Frames that `stride` skips are not counted, so use `seconds` for a frame's place.
        """
        return self._found.moment[0] if self._found.moment else None

    @property
    def seconds(self) -> float | None:
        """A frame's time in its video, or the Unix time at which it came from a stream."""
        return self._found.moment[1] if self._found.moment else None

    def _rgb(self) -> NDArray[np.uint8]:
        if isinstance(self._image, Original):
            return np.asarray(_native.Found.read_image(self._image.unchanged()))
        if isinstance(self._image, bytes):
            return np.asarray(_native.Found.read_image(self._image))
        if self._image is not None:
            library = gpu_library(self._image)
            pixels = np.asarray(library.to_numpy(self._image) if library else self._image)
            return pixels[..., ::-1] if self._is_bgr else pixels
        if (kept := self._found.kept_image()) is None:
            raise InvalidInput("the frame's pixels were not kept\nhelp: pass keep_images=True")
        return np.asarray(kept)

    def image(self, channels: Channels = "bgr") -> NDArray[np.uint8]:
        """A copy of the picture or frame itself."""
        return in_order(self._rgb(), channels)

    def plot(self, channels: Channels = "bgr") -> NDArray[np.uint8]:
        """A copy of the image with the objects drawn on it, as `yolo-infer` draws them.

        cv2.imwrite("drawn.jpg", found.plot())
        PIL.Image.fromarray(found.plot("rgb")).show()
        """
        return in_order(np.asarray(self._found.draw(on_host(self._rgb()))), channels)

    def to_dict(self) -> dict[str, Any]:
        """The arrays that this model gives, by name. Masks are given as `polygons`."""
        names = ("boxes", "scores", "classes", "labels", "ids", "polygons", "keypoints", "rotated")
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def to_supervision(self) -> Any:
        """The same objects as `supervision.Detections`.

        drawn = supervision.BoxAnnotator().annotate(image, found.to_supervision())
        """
        import supervision

        data: dict[str, Any] = {"class_name": np.array(self.labels, dtype=str)}
        if self.task == "obb":
            data["xyxyxyxy"] = np.array(self.polygons, np.float32).reshape(-1, 4, 2)
        return supervision.Detections(
            xyxy=self.boxes,
            mask=self.masks,
            confidence=self.scores,
            class_id=self.classes,
            tracker_id=self.ids,
            data=data,
        )

    def _repr_jpeg_(self) -> bytes | None:
        try:
            return _native.Found.jpeg_of(on_host(self.plot("rgb")))
        except Error:
            # The notebook then shows the text.
            return None

    def __repr__(self) -> str:
        labels = self.labels
        counts = ", ".join(f"{labels.count(name)} {name}" for name in dict.fromkeys(labels))
        return f"<Detections in {self.size[0]}x{self.size[1]}: {counts or 'none'}>"


def is_bgr(channels: str) -> bool:
    if channels not in ("bgr", "rgb"):
        raise InvalidInput(f'channels is {channels!r}\nhelp: give "bgr" or "rgb"')
    return channels == "bgr"


def in_order(rgb: NDArray[np.uint8], channels: str) -> NDArray[np.uint8]:
    return np.array(rgb[..., ::-1] if is_bgr(channels) else rgb, order="C")
