"""Other libraries' arrays as DLPack capsules. torch and CuPy are used only if the caller has them."""

import sys
from typing import Any

import numpy as np

from .errors import InvalidInput

# TensorRT takes only device addresses that are multiples of this.
ALIGNMENT = 256
# Before 2.1, NumPy cannot export an array that is read-only.
EXPORTS_READ_ONLY = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


def is_torch(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def whole(tensor: Any) -> Any:
    """A torch tensor, unless its storage was freed or shrunk under it, as sharded training does."""
    last = tensor.storage_offset()
    if tensor.is_contiguous():
        last += tensor.numel() - 1
    else:
        last += sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))
    if last * tensor.element_size() >= tensor.untyped_storage().nbytes() and tensor.numel():
        raise InvalidInput(
            "the tensor has a shape but no memory, or too little\n"
            "help: give a plain tensor, and not a fake, sharded or freed one"
        )
    return tensor


def on_host(value: Any) -> object:
    """The capsule of an array on the host. It is copied only if it is not contiguous."""
    if is_torch(value):
        return sys.modules["torch"].to_dlpack(whole(value).detach().resolve_neg().contiguous())
    array = np.asarray(value, order="C")
    try:
        if EXPORTS_READ_ONLY:
            return array.__dlpack__(max_version=(1, 0))
        return (array if array.flags.writeable else array.copy()).__dlpack__()
    except BufferError:
        raise InvalidInput(
            f"a {type(value).__name__} of {array.dtype} is not an array of numbers\n"
            "help: give a NumPy, torch or CuPy array, in this machine's byte order"
        ) from None


class Torch:
    """torch, on the GPU of one of its tensors."""

    def __init__(self, tensor: Any) -> None:
        self.torch, self.device = sys.modules["torch"], tensor.device

    def stream(self) -> int:
        # This is what torch's compiled kernels call. The public way builds a Stream each time.
        if raw := getattr(self.torch._C, "_cuda_getCurrentRawStream", None):
            return int(raw(self.device.index))
        return int(self.torch.cuda.current_stream(self.device).cuda_stream)

    def empty(self, dtype: str, shape: list[int]) -> Any:
        return self.torch.empty(shape, dtype=getattr(self.torch, dtype), device=self.device)

    def prepared(self, tensor: Any, dtype: str | None, alignment: int) -> Any:
        if whole(tensor).requires_grad:
            tensor = tensor.detach()
        if dtype in ("float16", "bfloat16") and tensor.dtype is self.torch.float32:
            tensor = tensor.to(getattr(self.torch, dtype))
        if tensor.is_contiguous() and tensor.data_ptr() % alignment == 0 and not tensor.is_neg():
            return tensor
        return tensor.clone(memory_format=self.torch.contiguous_format)

    def capsule(self, tensor: Any) -> object:
        return self.torch.to_dlpack(tensor)

    def to_numpy(self, tensor: Any) -> Any:
        return tensor.cpu().numpy()


class CuPy:
    """CuPy, on the GPU of one of its arrays."""

    def __init__(self, array: Any) -> None:
        self.cupy, self.device = sys.modules["cupy"], array.device

    def stream(self) -> int:
        with self.device:
            return int(self.cupy.cuda.get_current_stream().ptr)

    def empty(self, dtype: str, shape: list[int]) -> Any:
        with self.device:
            return self.cupy.empty(tuple(shape), dtype)

    def prepared(self, array: Any, dtype: str | None, alignment: int) -> Any:
        wanted = dtype if dtype == "float16" and array.dtype == np.float32 else array.dtype
        if array.flags.c_contiguous and array.data.ptr % alignment == 0 and array.dtype == wanted:
            return array
        with self.device:
            return array.astype(wanted, order="C")

    def capsule(self, array: Any) -> object:
        # -1 asks for no synchronisation, since the work goes on CuPy's own stream.
        return array.__dlpack__(stream=-1)

    def to_numpy(self, array: Any) -> Any:
        return array.get()


def gpu_library(value: Any) -> Torch | CuPy | None:
    """The library that owns an array on a GPU, or None for anything on the host."""
    if type(value) is np.ndarray:
        return None
    if is_torch(value):
        return Torch(value) if value.is_cuda else None
    if isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return CuPy(value)
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] != 1:
        raise InvalidInput(
            f"the stream of a {type(value).__name__} is not known\n"
            "help: wrap it with torch.from_dlpack or cupy.from_dlpack, which copy nothing"
        )
    return None
