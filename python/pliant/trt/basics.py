"""Shapes, types, buffers, and what all of the interface's objects share."""

import math
import operator
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np

from pliant._native import Error
from pliant.engine import TensorInfo
from pliant.trt.enums import DataType

Shape = tuple[int, ...]
_Self = TypeVar("_Self")

TYPE_NAMES = {
    DataType.FLOAT: "float32",
    DataType.HALF: "float16",
    DataType.BF16: "bfloat16",
    DataType.INT8: "int8",
    DataType.INT32: "int32",
    DataType.INT64: "int64",
    DataType.UINT8: "uint8",
    DataType.BOOL: "bool",
}
TYPES = {name: dtype for dtype, name in TYPE_NAMES.items()}
# What an input or output becomes if TensorRT lacks its type.
NEAREST_TYPES = {
    "float64": DataType.FLOAT,
    "int16": DataType.INT32,
    "uint16": DataType.INT32,
    "uint32": DataType.INT64,
    "uint64": DataType.INT64,
}


class Scoped:
    """May be used in a `with` statement. It is freed like any other object."""

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        return None


class IHostMemory(bytes, Scoped):
    @property
    def nbytes(self) -> int:
        return len(self)


class Dims(list[int]):
    """A shape, with -1 for a size that is not known. It acts as a tuple whose sizes can be set."""

    MAX_DIMS = 8

    def __eq__(self, other: object) -> bool:
        return tuple(self) == (tuple(other) if isinstance(other, list) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __repr__(self) -> str:
        return repr(tuple(self))


class Dims2(Dims):
    """Takes its sizes one by one too, as do Dims3 and Dims4."""

    def __init__(self, *sizes: Any) -> None:
        super().__init__(sizes[0] if len(sizes) == 1 else sizes)


Dims3 = Dims4 = DimsHW = Dims2


def to_shape(sizes: Iterable[int]) -> Shape:
    return tuple(map(operator.index, sizes))


def to_dims(shape: tuple[int | None, ...] | None) -> Dims:
    """A shape whose rank is not known becomes (-1,)."""
    return Dims((-1,) if shape is None else (-1 if size is None else size for size in shape))


def misfit(tensor: TensorInfo, shape: Shape) -> str | None:
    """Why an input can't have this shape, going by its declaration alone."""
    declared = tensor.shape or ()
    if len(shape) == len(declared):
        for size, fixed in zip(shape, declared, strict=True):
            if size != fixed and (fixed is not None or not 0 <= size < 2**63):
                break
        else:
            return None
    return f"{tensor.name} is given the shape {shape}, but the model declares {to_dims(declared)}"


def volume(shape: Iterable[int]) -> int:
    return math.prod(shape)


def nptype(dtype: DataType) -> Any:
    if dtype == DataType.BF16 or dtype not in TYPE_NAMES:
        raise TypeError(f"NumPy has no type for {dtype}")
    return np.dtype(TYPE_NAMES[dtype]).type


def unsupported(what: str) -> Error:
    return Error(f"pliant does not support {what}")
