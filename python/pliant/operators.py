"""Custom operators."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pliant import _native, _values

_Tensor = tuple[str, tuple[int, ...], bytes]
_Attribute = tuple[str, str | None, bytes, bytes]


def register_operator(domain: str, name: str, shapes: str, function: Callable[..., Any]) -> None:
    """Add an operator to every model that this process loads from now on.

    `shapes` is its rule, such as "[N, T], [K] -> [N, T - K + 1], int64[N]". `function` takes the
    inputs as NumPy arrays, and the attributes by keyword: a string, or an array of one axis. It
    returns an array, or a tuple of them.
    """
    if not callable(function):
        raise TypeError(f"the function of {name} is {type(function).__name__}, and can't be called")

    def run(inputs: list[_Tensor], outputs: list[_Tensor], given: list[_Attribute]) -> list[bytes]:
        made = function(*map(_to_array, inputs), **{a[0]: _to_value(a) for a in given})
        results = made if isinstance(made, tuple) else (made,)
        if len(results) != len(outputs):
            raise _native.Error(f"{name} gave {len(results)} outputs, but must give {len(outputs)}")
        arrays = [np.asarray(result) for result in results]
        for array, (dtype, shape, _) in zip(arrays, outputs, strict=True):
            if (str(array.dtype), array.shape) != (dtype, shape):
                raise _native.Error(
                    f"{name} gave {array.dtype} {array.shape}, but its rule says {dtype} {shape}"
                )
        return [array.tobytes() for array in arrays]

    _native.register_operator(domain, name, shapes, run)


def _to_array(tensor: _Tensor) -> NDArray[Any]:
    dtype, shape, data = tensor
    if dtype == "bfloat16":
        return _values.as_bfloat16(np.frombuffer(data, np.uint16)).reshape(shape)
    return np.frombuffer(data, dtype).reshape(shape)


def _to_value(attribute: _Attribute) -> str | NDArray[Any]:
    _, text, ints, floats = attribute
    return text or (np.frombuffer(floats, np.float32) if floats else np.frombuffer(ints, np.int64))
