"""What every model has: a device, and settings by which it is pickled."""

import os
import re
import threading
from typing import Any, Generic, TypeAlias, TypedDict, TypeVar

from .errors import InvalidInput

Name: TypeAlias = str | os.PathLike[str]
Native = TypeVar("Native")


class Options(TypedDict, total=False):
    """The keywords that every model takes.

    Attributes:
        device: "cpu", a GPU's index, "cuda:1", or a torch.device. The default is GPU 0, or with a
            warning the CPU if there is no usable GPU or TensorRT.
        lazy: Open the model at its first use, so that a machine with no GPU can describe it.
        allow_other_device: Load a plan for another model of GPU, at the risk of a crash.
        require_verified: Refuse a plan whose GPU cannot be told.
        allow_host_code: Run the host code that a plan brings.
    """

    device: Any
    lazy: bool
    allow_other_device: bool
    require_verified: bool
    allow_host_code: bool


def device_index(device: object) -> int | None:
    """A GPU's index, -1 for the CPU, or None if the library is to choose."""
    if device is None:
        return None
    if str(device) == "cpu":
        return -1
    if found := re.fullmatch(r"cuda|(?:cuda:)?([0-9]{1,4})", str(device)):
        return int(found[1] or 0)
    raise InvalidInput(f'device is {device!r}\nhelp: give "cpu", or one GPU as 0 or "cuda:0"')


def anchored(name: Name | None) -> str | None:
    """A name that means the same from any working directory, if it is that of a file or folder."""
    if name is None:
        return None
    return os.path.join(os.getcwd(), name) if os.path.exists(name) else os.fspath(name)


class Model(Generic[Native]):
    """A model whose pickle holds only its settings. An unpickled one opens at its first use."""

    def __init__(self, settings: dict[str, Any], options: Options) -> None:
        for unknown in options.keys() - Options.__annotations__.keys():
            raise TypeError(f"{type(self).__name__}() got an unexpected keyword {unknown!r}")
        plans = ("allow_other_device", "require_verified", "allow_host_code")
        place: dict[str, Any] = {name: bool(options.get(name)) for name in plans}
        self.__setstate__((settings, {"device": device_index(options.get("device")), **place}))
        if not options.get("lazy"):
            self._native()

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return self._settings, dict(self._place)

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
        self._settings, self._place = state
        self._opened: Native | None = None
        self._opening: dict[int, threading.Lock] = {}

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__dict__.get("_settings", ()):
            kind = type(self).__name__
            raise AttributeError(f"{name} cannot be changed\nhelp: make another {kind} with it")
        super().__setattr__(name, value)

    def _open(self) -> Native:
        raise NotImplementedError

    def _native(self) -> Native:
        if self._opened is None:
            # Each process has its own lock, since a fork may copy one that is held.
            with self._opening.setdefault(os.getpid(), threading.Lock()):
                if self._opened is None:
                    self._opened = self._open()
        return self._opened

    @property
    def device(self) -> str:
        """Where it runs: "cpu", or a GPU such as "cuda:0"."""
        native: Any = self._native()
        return str(native.device)

    def __repr__(self) -> str:
        name = next(iter(self._settings.values()))
        where = "not yet open" if self._opened is None else f"on {self.device}"
        return f"<{type(self).__name__} of {name or 'the default model'}, {where}>"
