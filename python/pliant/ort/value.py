"""Tensors on the host or on a GPU."""

import ctypes
import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pliant._native import Error
from pliant._values import as_bfloat16
from pliant.ort import driver

# By ONNX's numbers.
_TYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
}


def type_text(name: str) -> str:
    return "tensor({})".format({"float32": "float", "float64": "double"}.get(name, name))


def to_dtype(element_type: Any) -> np.dtype[Any]:
    """Takes ONNX's number, NumPy's type or pliant's name."""
    if isinstance(element_type, int):
        name = _TYPES.get(element_type)
    else:
        name = element_type if element_type in _TYPES.values() else str(np.dtype(element_type))
    if name not in _TYPES.values():
        raise Error(f"pliant does not support the type {element_type}")
    return as_bfloat16(np.empty(0, np.uint16)).dtype if name == "bfloat16" else np.dtype(name)


def to_gpu(device_type: str, device_id: int | None) -> int | None:
    """None stands for the host."""
    if device_type not in ("cpu", "cuda", "gpu"):
        raise Error(f"the device is {device_type}, but must be cpu or cuda")
    return None if device_type == "cpu" else operator.index(device_id or 0)


class OrtValue:
    """With no address, it allocates its memory. With one, `owner` is kept alive."""

    def __init__(
        self,
        dtype: np.dtype[Any],
        shape: Iterable[int],
        gpu: int | None,
        address: int | None = None,
        owner: object = None,
    ) -> None:
        self.dtype, self.sizes, self.gpu = dtype, tuple(map(operator.index, shape)), gpu
        if min(self.sizes, default=0) < 0 or self.tensor_size_in_bytes() >= 2**63:
            raise Error(f"no tensor can have the shape {list(self.sizes)}")
        if address is None and gpu is not None:
            owner = block = driver.Block(gpu, self.tensor_size_in_bytes())
            address = block.address
        elif address is None:
            owner = array = np.zeros(self.sizes, dtype)
            address = array.ctypes.data
        elif not address and self.tensor_size_in_bytes():
            raise Error("a tensor's address is 0")
        self._address, self._owner = operator.index(address), owner

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """On the host, it shares a contiguous array's memory."""
        array = np.asarray(numpy_obj, to_dtype(numpy_obj.dtype), order="C")
        value = cls(array.dtype, array.shape, None, array.ctypes.data, array)
        return value.on(to_gpu(device_type, device_id))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Iterable[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        return cls(to_dtype(element_type), shape, to_gpu(device_type, device_id))

    def on(self, gpu: int | None) -> "OrtValue":
        """Give itself if it is there, and else a copy."""
        if gpu == self.gpu:
            return self
        value = OrtValue(self.dtype, self.sizes, gpu)
        value.update_inplace(self)
        return value

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        given = data if isinstance(data, OrtValue) else OrtValue.ortvalue_from_numpy(data)
        size = self.tensor_size_in_bytes()
        if (given.dtype, given.tensor_size_in_bytes()) != (self.dtype, size):
            raise Error(f"{given} can't be copied into {self}")
        if not size:
            return
        if self.gpu is None and given.gpu is None:
            ctypes.memmove(self._address, given._address, size)
        elif self.gpu is None:
            driver.copy(given.gpu or 0, "DtoH", self._address, given._address, size)
        elif self.gpu == given.gpu:
            driver.copy(self.gpu, "DtoD", self._address, given._address, size)
        else:
            given = given.on(None)
            driver.copy(self.gpu, "HtoD", self._address, given._address, size)

    def numpy(self) -> NDArray[Any]:
        """It shares the memory of a value on the host, unless that is a bare address."""
        if isinstance(self._owner, np.ndarray):
            return self._owner
        array = np.empty(self.sizes, self.dtype)
        OrtValue.ortvalue_from_numpy(array).update_inplace(self)
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def data_ptr(self) -> int:
        return self._address

    def device_name(self) -> str:
        return "cpu" if self.gpu is None else "cuda"

    def shape(self) -> list[int]:
        return list(self.sizes)

    def data_type(self) -> str:
        return type_text(self.dtype.name)

    def element_type(self) -> int:
        return next(number for number, name in _TYPES.items() if name == self.dtype.name)

    def tensor_size_in_bytes(self) -> int:
        return math.prod(self.sizes) * self.dtype.itemsize

    def is_tensor(self) -> bool:
        return True

    has_value = is_tensor

    def __repr__(self) -> str:
        return f"{self.dtype} {self.shape()} on {self.device_name()}"
