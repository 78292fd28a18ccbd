"""Engines: models that are compiled and ready to run."""

import operator
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, overload

from numpy.typing import NDArray

from pliant import _native, _nvrtc, _progress, _values

Shape = tuple[int | None, ...]
Allocate = Callable[[str, tuple[int, ...], str], Any]


class TensorInfo(NamedTuple):
    """An input or an output. A size that varies is None; so is a shape whose rank is not known."""

    name: str
    dtype: str
    shape: Shape | None


class Engine:
    """A compiled model, made by `load`. Any number of threads may use it at once."""

    device: str
    """Where it runs, such as "cuda:0 (NVIDIA H100 80GB HBM3)" or "cpu (avx512, 8 threads)"."""
    fallback: str | None
    """Why the device "auto" did not take a GPU, or None."""
    precision: str
    note: str
    """The text that `load` was given, or that the engine file kept."""
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]

    def __init__(self, handle: object) -> None:
        self._handle = handle
        self.device, self.fallback, self.precision, self.note, inputs, outputs = _native.info(
            handle
        )
        self.inputs = tuple(TensorInfo(*tensor) for tensor in inputs)
        self.outputs = tuple(TensorInfo(*tensor) for tensor in outputs)
        self._input_types = {tensor.name: tensor.dtype for tensor in self.inputs}
        self._output_names = [tensor.name for tensor in self.outputs]
        self._idle_contexts: list[object] = []

    @overload
    def run(
        self,
        inputs: Mapping[str, Any],
        seed: int | None = None,
        *,
        allocate: None = None,
        steady_key: int | None = None,
        timeout: float | None = None,
        cancel: threading.Event | None = None,
    ) -> dict[str, NDArray[Any]]: ...

    @overload
    def run(
        self,
        inputs: Mapping[str, Any],
        seed: int | None = None,
        *,
        allocate: Allocate,
        steady_key: int | None = None,
        timeout: float | None = None,
        cancel: threading.Event | None = None,
    ) -> dict[str, Any]: ...

    def run(
        self,
        inputs: Mapping[str, Any],
        seed: int | None = None,
        *,
        allocate: Allocate | None = None,
        steady_key: int | None = None,
        timeout: float | None = None,
        cancel: threading.Event | None = None,
    ) -> dict[str, Any]:
        """Run the model, and return its outputs by name as new NumPy arrays.

        An input is a NumPy array, a DLPack tensor on the host or on the engine's GPU, or nested
        lists of numbers. Random operators give the same numbers for one `seed`.

        With `allocate`, the outputs are what `allocate(name, shape, dtype)` returns, filled in
        place: contiguous arrays or DLPack tensors on the engine's device.

        `steady_key` promises that the steady inputs hold the same values as in every other run with
        this key. What depends only on them is then kept from one run to the next.

        It raises `Stopped` after `timeout` seconds, or once another thread sets `cancel`.
        """
        if timeout is not None and not timeout > 0:
            raise _native.Error(f"the timeout is {timeout}, but must be above 0")
        if cancel is not None and cancel.is_set():
            raise _native.Stopped("the run was cancelled")
        types = self._input_types
        values = {
            name: _values.prepare(name, value, types.get(name)) for name, value in _items(inputs)
        }
        seeding = seed is not None, operator.index(seed or 0)
        stopping = timeout or 0, cancel and cancel.is_set
        arrays = self._run(
            values, *seeding, _native_key(steady_key), allocate, _values.expose, *stopping
        )
        if allocate is not None:
            return dict(zip(self._output_names, arrays, strict=True))
        return {
            tensor.name: _values.as_bfloat16(array) if tensor.dtype == "bfloat16" else array
            for tensor, array in zip(self.outputs, arrays, strict=True)
        }

    def _run(self, *arguments: Any) -> list[Any]:
        try:
            context = self._idle_contexts.pop()
        except IndexError:
            context = _native.new_context(self._handle)
        try:
            return _native.run(context, *arguments)
        except _native.OutOfMemory:
            # Contexts that other threads have left behind may hold what this run needs.
            if not self._idle_contexts:
                raise
            self._idle_contexts.clear()
            return _native.run(context, *arguments)
        finally:
            self._idle_contexts.append(context)

    def output_shapes(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, Shape | None]:
        """Give the outputs' shapes for inputs of these shapes, without running the model.

        A size that depends on data is None. So is a whole shape, if even its rank does.
        """
        given = {name: tuple(shape) for name, shape in _items(shapes)}
        return {name: shape for name, _, shape in _native.output_shapes(self._handle, given)}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an engine file, which `load` opens on any machine."""
        _native.save(self._handle, os.fsencode(path))

    def describe(self) -> str:
        """Give the report that `pliant inspect` prints."""
        return _native.describe(self._handle)

    @property
    def variant_count(self) -> int:
        """How often the model has been compiled. It grows only when a call changes the graph."""
        return _native.variant_count(self._handle)

    def __repr__(self) -> str:
        return f"<pliant.Engine on {self.device}, {self.precision}>"


def _native_key(key: int | None) -> int:
    """In C, 0 stands for no key."""
    if key is None:
        return 0
    if not 0 <= operator.index(key) < 2**63:
        raise _native.Error(f"steady_key is {key}, but must be from 0 to 2**63 - 1")
    return operator.index(key) + 1


def _items(by_name: Mapping[str, Any]) -> Any:
    try:
        return by_name.items()
    except AttributeError:
        raise TypeError(
            f"inputs are given as a dict by name, not as {type(by_name).__name__}"
        ) from None


def load(
    path_or_bytes: str | os.PathLike[str] | bytes | bytearray | memoryview,
    device: str = "auto",
    precision: str | None = None,
    threads: int | None = None,
    *,
    steady: str | Iterable[str] = (),
    types: Mapping[str, str] | None = None,
    outputs: str | Iterable[str] = (),
    note: str | None = None,
    memory_limit: int | None = None,
) -> Engine:
    """Compile an ONNX model, or open an engine file.

    `device` is "auto", "cpu", "cuda", "cuda:N" or "reference"; only "auto" falls back.
    `precision` is "fp32", "tf32", "fp16" or "bf16". The default is fp32, or an engine file's own.
    `threads` is for the CPU. The default is as many as the process may use.
    `steady` names inputs that often stay the same from run to run: see `Engine.run`.
    `types` gives inputs and outputs other types than in the model, as in {"x": "float16"}.
    `outputs` names any tensors of the model, to be the outputs in place of its own.
    `note` is any text. An engine file keeps these three.
    `memory_limit` is the most bytes that all its runs may hold together, beside the weights.
    """
    if memory_limit is not None and not 1 <= memory_limit < 2**63:
        raise _native.Error(f"memory_limit is {memory_limit}, but must be a number of bytes")
    if threads is not None and threads < 1:
        raise _native.Error(f"threads is {threads}, but must be 1 or more")
    if isinstance(path_or_bytes, (bytes, bytearray, memoryview)):
        path, data = b"", bytes(path_or_bytes)
    else:
        path, data = os.fsencode(path_or_bytes), b""
    if device not in ("cpu", "reference"):
        _nvrtc.preload()
    names, wanted = ((x,) if isinstance(x, str) else tuple(x) for x in (steady, outputs))
    edits = dict(types or {}), wanted, note
    with _progress.display() as progress:
        limit = int(memory_limit or 0)
        return Engine(
            _native.load(
                path, data, device, precision, threads or 0, names, *edits, limit, progress
            )
        )
