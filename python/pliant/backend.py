"""pliant as a backend of the onnx package, which that package's backend tests drive.

A sequence is a list of arrays, an empty optional is None, and the types of 8 bits or fewer are
those of ml_dtypes.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.backend.base import Backend, BackendRep

import pliant

_MAX_RANK = 12

_NEWEST_OPSET = 27


def _split(name: str, declared: onnx.TypeProto, value: Any) -> dict[str, Any]:
    """Give the tensors that an engine takes in place of one of the model's inputs."""
    parts: dict[str, Any] = {}
    values = name
    if declared.HasField("optional_type"):
        declared, values = declared.optional_type.elem_type, f"{name}.values"
        parts[f"{name}.present"] = np.array(value is not None)
    if declared.HasField("sequence_type"):
        items = [np.asarray(item) for item in (() if value is None else value)]
        rows = [[*item.shape, *[-1] * (_MAX_RANK - item.ndim)] for item in items]
        parts[f"{name}.shapes"] = np.array(rows, np.int64).reshape(len(rows), _MAX_RANK)
        declared, values = declared.sequence_type.elem_type, f"{name}.values"
        flat = [item.ravel() for item in items]
        value = np.concatenate(flat) if flat else np.zeros(0, _dtype(declared))
    elif value is None:
        value = np.zeros(
            [dim.dim_value for dim in declared.tensor_type.shape.dim], _dtype(declared)
        )
    if _is_coded(declared) and getattr(value, "dtype", None) == _dtype(declared):
        value = np.asarray(value).view(np.uint8)
    return parts | {values: value}


def _join(name: str, declared: onnx.TypeProto, parts: Mapping[str, NDArray[Any]]) -> Any:
    """Give one of the model's outputs from the tensors that an engine gives."""
    values = parts[name] if name in parts else parts[f"{name}.values"]
    if declared.HasField("optional_type"):
        if not parts[f"{name}.present"]:
            return None
        declared = declared.optional_type.elem_type
    is_sequence = declared.HasField("sequence_type")
    tensor = declared.sequence_type.elem_type if is_sequence else declared
    if _is_coded(tensor):
        values = values.view(_dtype(tensor))
    if not is_sequence:
        return values
    items, start = [], 0
    for row in parts[f"{name}.shapes"]:
        shape = [int(size) for size in row if size >= 0]
        items.append(values[start : start + math.prod(shape)].reshape(shape))
        start += math.prod(shape)
    return items


def _dtype(declared: onnx.TypeProto) -> np.dtype[Any]:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(declared.tensor_type.elem_type))


def _is_coded(declared: onnx.TypeProto) -> bool:
    return bool(declared.tensor_type.elem_type > onnx.TensorProto.BFLOAT16)


class PliantRep(BackendRep):
    """A compiled model."""

    def __init__(self, model: onnx.ModelProto, engine: pliant.Engine) -> None:
        weights = {tensor.name for tensor in model.graph.initializer}
        self.engine = engine
        self._inputs = {v.name: v.type for v in model.graph.input if v.name not in weights}
        self._outputs = [(v.name, v.type) for v in model.graph.output]

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Run on a dict by name, a list in the model's order, or one array."""
        if not isinstance(inputs, Mapping):
            given = inputs if isinstance(inputs, Sequence) else [inputs]
            if len(given) != len(self._inputs):
                raise pliant.Error(f"the model takes {len(self._inputs)} inputs, not {len(given)}")
            inputs = dict(zip(self._inputs, given, strict=True))
        tensors: dict[str, Any] = {}
        for name, value in inputs.items():
            tensors |= (
                _split(name, self._inputs[name], value) if name in self._inputs else {name: value}
            )
        parts = self.engine.run(tensors, kwargs.get("seed"))
        return tuple(_join(name, declared, parts) for name, declared in self._outputs)


class PliantBackend(Backend):
    """Devices are "CPU", "CUDA", "CUDA:N" and "REFERENCE"."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PliantRep:
        """Compile a model. `precision` and `threads` are as for `pliant.load`."""
        options = {name: kwargs[name] for name in ("precision", "threads") if name in kwargs}
        return PliantRep(model, pliant.load(model.SerializeToString(), device.lower(), **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node on arrays, in `opset_version` or the newest that pliant and onnx know."""
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        helper = onnx.helper
        declared = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
            )
            for name, array in arrays.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        newest = min(onnx.defs.onnx_opset_version(), _NEWEST_OPSET)
        opset = helper.make_opsetid("", kwargs.get("opset_version", newest))
        model = helper.make_model(
            helper.make_graph([node], "node", declared, results), opset_imports=[opset]
        )
        return cls.prepare(onnx.shape_inference.infer_shapes(model), device, **kwargs).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Say whether this machine can run models on a device."""
        try:
            cls.run_node(onnx.helper.make_node("Identity", ["x"], ["y"]), [0.0], device)
        except pliant.Error:
            return False
        return True


prepare = PliantBackend.prepare
run_model = PliantBackend.run_model
run_node = PliantBackend.run_node
supports_device = PliantBackend.supports_device
is_compatible = PliantBackend.is_compatible
