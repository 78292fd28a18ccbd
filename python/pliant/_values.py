"""Turns what callers pass as an input into what the extension takes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pliant._native import Error

_DLPACK_CUDA = 2
_LEGACY_DEFAULT_STREAM = 1


def prepare(name: str, value: Any, dtype: str | None) -> object:
    """Give a contiguous array in native byte order, or a DLPack capsule.

    Arrays keep their type, so that a wrong one is an error and not a silent conversion. Lists and
    numbers have none, and take `dtype`, the input's own.
    """
    if isinstance(value, (np.ndarray, np.generic)):
        return _contiguous(value)
    if hasattr(value, "__dlpack__"):
        return _from_dlpack(name, value)
    return _from_python(name, value, dtype)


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
