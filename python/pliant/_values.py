"""Turns the tensors that callers pass into what the extension takes."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pliant._native import Error

_DLPACK_CUDA = 2
_DLPACK_HOST = (1, 3)  # pageable and pinned
_LEGACY_DEFAULT_STREAM = 1


def prepare(name: str, value: Any, dtype: str | None) -> object:
    """Give a contiguous array in native byte order, or a DLPack capsule.

    Arrays keep their type, so that a wrong one is an error and not a silent conversion. Lists and
    numbers have none, and take `dtype`, the input's own.
    """
    if isinstance(value, (np.ndarray, np.generic)):
        return _contiguous(value)
    if hasattr(value, "__dlpack__"):
        return _torch_shortcut(value) or _from_dlpack(name, value)
    return _from_python(name, value, dtype)


def expose(name: str, value: Any) -> object:
    """Give an array or a DLPack capsule over `value`'s own memory, for an output to be written."""
    if isinstance(value, np.ndarray):
        if not value.flags.writeable:
            raise Error(f"{name} is read-only")
        if not value.flags.c_contiguous:
            raise Error(f"{name} is not contiguous, and must be")
        if not value.dtype.isnative:
            raise Error(f"{name} is not in the machine's byte order")
        return value
    if not hasattr(value, "__dlpack__"):
        raise Error(f"{name} must be an array or a DLPack tensor, and is {type(value).__name__}")
    return _torch_shortcut(value) or _writable_capsule(name, value)


def _torch_shortcut(value: Any) -> object | None:
    """Give the capsule of a plain CUDA tensor of PyTorch's, if no stream has to wait for another.

    PyTorch's `__dlpack__` makes several Python objects to find that out, which costs many times
    more. Its default stream is the legacy one, which the library follows.
    """
    torch = sys.modules.get("torch")
    if torch is None or type(value) is not torch.Tensor or not value.is_cuda:
        return None
    try:
        if (
            not value.requires_grad
            and value.is_contiguous()
            and torch._C._cuda_getCurrentRawStream(value.get_device()) == 0
        ):
            capsule: object = torch.utils.dlpack.to_dlpack(value)
            return capsule
    except (AttributeError, BufferError, RuntimeError):
        pass  # the long way works without that private function, and explains other failures
    return None


def _writable_capsule(name: str, value: Any) -> object:
    try:
        place = value.__dlpack_device__()[0]
        if place == _DLPACK_CUDA:
            return value.__dlpack__(stream=_LEGACY_DEFAULT_STREAM)
        if place in _DLPACK_HOST:
            return value.__dlpack__()
    except (BufferError, RuntimeError, ValueError) as error:
        raise Error(f"{name} cannot be written through DLPack: {error}") from error
    raise Error(f"{name} is neither on the host nor on a CUDA GPU")


def _contiguous(array: Any) -> NDArray[Any]:
    dtype = array.dtype
    return np.asarray(array, dtype if dtype.isnative else dtype.newbyteorder("="), order="C")


def _from_dlpack(name: str, value: Any) -> object:
    if hasattr(value, "detach"):  # PyTorch exports no tensor that tracks gradients
        value = value.detach().contiguous()
    try:
        if value.__dlpack_device__()[0] == _DLPACK_CUDA:
            return value.__dlpack__(stream=_LEGACY_DEFAULT_STREAM)
        if str(getattr(value, "dtype", "")).endswith("bfloat16"):
            return value.__dlpack__()
        return _contiguous(np.from_dlpack(value))
    except (BufferError, RuntimeError) as error:
        raise Error(f"{name} cannot be read through DLPack: {error}") from error


def _from_python(name: str, value: Any, dtype: str | None) -> NDArray[Any]:
    try:
        given = np.asarray(value)
    except ValueError as error:
        raise Error(f"{name} is not a rectangular array: {error}") from error
    if given.dtype.kind not in "biuf":
        raise Error(f"{name} must be an array or numbers, and is {type(value).__name__}")
    if dtype is None or dtype == "bfloat16":
        return _contiguous(given)
    with np.errstate(invalid="ignore"):
        array = given.astype(dtype, order="C")
    if array.dtype.kind != "f" and not np.array_equal(array, given):
        raise Error(f"{name} must be {dtype}, and holds a number that is not")
    return array


def as_bfloat16(bits: NDArray[Any]) -> NDArray[Any]:
    """View an output's bits as the bfloat16 of ml_dtypes, which comes with the onnx package."""
    try:
        import ml_dtypes
    except ImportError as error:
        raise Error("a bfloat16 output needs the ml_dtypes package") from error
    values: NDArray[Any] = bits.view(ml_dtypes.bfloat16)
    return values
