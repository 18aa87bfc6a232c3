"""A double of the little of CuPy that the package uses, for the CUDA driver's double.

That driver's device memory is the heap, so an array here is a NumPy array that calls itself CUDA's.
"""

import contextlib
import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

driver = ctypes.CDLL("libcuda.so.1")


def created(function: Any, argument: int) -> int:
    """The address of a new stream or allocation, which is never freed."""
    address = ctypes.c_void_p()
    driver.cuCtxPushCurrent_v2(ctypes.c_size_t(1))
    function(ctypes.byref(address), ctypes.c_size_t(argument))
    driver.cuCtxPopCurrent_v2(None)
    assert address.value
    return address.value


stream = SimpleNamespace(ptr=created(driver.cuStreamCreate, 0))
cuda = SimpleNamespace(get_current_stream=lambda: stream)

contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class ndarray:
    device = contextlib.nullcontext()

    def __init__(self, host: Any, gpu: int = 0) -> None:
        self.host, self.gpu, self.dtype, self.flags = host, gpu, host.dtype, host.flags
        self.data = SimpleNamespace(ptr=host.ctypes.data)

    def __dlpack__(self, stream: int) -> object:
        capsule = self.host.__dlpack__()
        (ctypes.c_int32 * 2).from_address(contents(capsule, b"dltensor") + 8)[:] = [2, self.gpu]
        return capsule

    def astype(self, dtype: Any, order: str) -> "ndarray":
        return asarray(self.host.astype(dtype))

    def get(self) -> Any:
        return self.host.copy()


def empty(shape: tuple[int, ...], dtype: Any) -> ndarray:
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = (ctypes.c_uint8 * size).from_address(created(driver.cuMemAlloc_v2, size))
    ctypes.memset(memory, 0xFF, size)
    return ndarray(np.frombuffer(memory, dtype).reshape(shape))


def asarray(values: Any) -> ndarray:
    array = empty(values.shape, values.dtype)
    array.host[...] = values
    return array
