"""Runs on memory that the caller has bound to a session's inputs and outputs."""

import threading
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from pliant import _native
from pliant.engine import TensorInfo
from pliant.ort import driver
from pliant.ort.value import OrtValue, to_dtype, to_gpu

if TYPE_CHECKING:
    from pliant.ort.session import InferenceSession


def _check(tensors: Sequence[TensorInfo], kind: str, name: str, value: OrtValue | None) -> None:
    for tensor in tensors:
        if tensor.name == name:
            if value is not None and value.dtype.name != tensor.dtype:
                raise _native.Error(f"{name} is {value.dtype}, but must be {tensor.dtype}")
            return
    names = ", ".join(tensor.name for tensor in tensors)
    raise _native.Error(f"the model has no {kind} {name}, only {names}")


class IOBinding:
    """As in ONNX Runtime, an input on another device than the session is copied as it is bound."""

    def __init__(self, session: "InferenceSession") -> None:
        self._engine, self._contexts = session._engine, session._idle_contexts
        self._gpu, self._stream = session._gpu, session._stream
        self._inputs: dict[str, OrtValue] = {}
        # The caller's memory, or else the place for a run to allocate it.
        self._outputs: dict[str, OrtValue | int | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs.pop(name, None)
        _check(self._engine.inputs, "input", name, ortvalue)
        self._inputs[name] = ortvalue.on(self._gpu)

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int | None,
        element_type: Any,
        shape: Iterable[int],
        buffer_ptr: int,
    ) -> None:
        gpu = to_gpu(device_type, device_id)
        self.bind_ortvalue_input(name, OrtValue(to_dtype(element_type), shape, gpu, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        _check(self._engine.outputs, "output", name, ortvalue)
        self._outputs[name] = self._results[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int | None = 0,
        element_type: Any = None,
        shape: Iterable[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        gpu = to_gpu(device_type, device_id)
        if buffer_ptr is None:
            _check(self._engine.outputs, "output", name, None)
            self._outputs[name] = gpu
            self._results.pop(name, None)
        elif element_type is None or shape is None:
            raise ValueError(f"the buffer for {name} needs an element_type and a shape")
        else:
            value = OrtValue(to_dtype(element_type), shape, gpu, buffer_ptr)
            self.bind_ortvalue_output(name, value)

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        if self._gpu is not None:
            driver.synchronize(self._gpu)

    synchronize_outputs = synchronize_inputs

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        if missing := [name for name in self._outputs if name not in self._results]:
            raise _native.Error(f"no run has made {missing[0]} yet")
        return [self._results[name] for name in self._outputs]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [v.numpy().copy() if v.gpu is None else v.numpy() for v in self.get_outputs()]

    def _compute(self, cancel: threading.Event | None) -> dict[str, OrtValue]:
        """Give all outputs on the session's device, in the bound memory where that fits."""
        engine, made = self._engine, {}

        def allocate(output: int, shape: tuple[int, ...]) -> int:
            name, dtype, _ = engine.outputs[output]
            value = self._results.get(name)
            if value is None or (value.sizes, value.gpu) != (shape, self._gpu):
                value = OrtValue(to_dtype(dtype), shape, self._gpu)
            made[output] = value
            return value.data_ptr()

        inputs = [self._inputs[tensor.name] for tensor in engine.inputs]
        addresses = [value.data_ptr() for value in inputs] + [0] * len(engine.outputs)
        try:
            context = self._contexts.pop()
        except IndexError:
            context = _native.new_context(engine._handle)
        shapes, cancelled = [v.sizes for v in inputs], cancel.is_set if cancel else None
        _native.enqueue(context, shapes, addresses, allocate, self._stream, cancelled)
        _native.wait(context)
        self._contexts.append(context)
        return {engine.outputs[output].name: value for output, value in made.items()}

    def _run(self, cancel: threading.Event | None) -> None:
        if cancel and cancel.is_set():
            raise _native.Stopped("the run was cancelled")
        if missing := [t.name for t in self._engine.inputs if t.name not in self._inputs]:
            raise _native.Error(f"no input is bound to {', '.join(missing)}")
        if not self._outputs:
            raise _native.Error("no output is bound")
        made = self._compute(cancel)
        for name, bound in self._outputs.items():
            value, held = made[name], self._results.get(name)
            if held is not None and held.sizes == value.sizes:
                if held is not value:
                    held.update_inplace(value)
            elif isinstance(bound, OrtValue):
                raise _native.ShapeError(
                    f"{name} has the shape {value.shape()}, but its buffer has {bound.shape()}"
                )
            else:
                self._results[name] = value.on(bound)
