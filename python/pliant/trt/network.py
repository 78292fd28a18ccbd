"""Networks, which come only from ONNX. Each node of the model shows as a layer."""

import functools
import itertools
import os
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pliant import _native
from pliant.engine import Engine, TensorInfo, load
from pliant.trt.basics import (
    NEAREST_TYPES,
    TYPES,
    Dims,
    Scoped,
    Shape,
    to_dims,
    to_shape,
    unsupported,
)
from pliant.trt.enums import (
    DataType,
    LayerType,
    NetworkDefinitionCreationFlag,
    OnnxParserFlag,
    TensorFormat,
    TensorLocation,
)
from pliant.trt.logger import ILogger, report

_OPERATORS = {
    LayerType.CONVOLUTION: "Conv",
    LayerType.CAST: "Cast CastLike",
    LayerType.ACTIVATION: "Clip Elu Gelu HardSigmoid LeakyRelu Relu Selu Sigmoid Softplus Tanh",
    LayerType.POOLING: "AveragePool MaxPool",
    LayerType.SOFTMAX: "Softmax",
    LayerType.DECONVOLUTION: "ConvTranspose",
    LayerType.CONCATENATION: "Concat",
    LayerType.ELEMENTWISE: "Add And Div Equal Greater Less Max Min Mul Or Pow Sub Xor",
    LayerType.UNARY: "Abs Ceil Cos Erf Exp Floor Log Neg Not Reciprocal Round Sin Sqrt",
    LayerType.SHUFFLE: "Flatten Reshape Squeeze Transpose Unsqueeze",
    LayerType.REDUCE: "GlobalAveragePool ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum",
    LayerType.GATHER: "Gather GatherElements GatherND",
    LayerType.MATRIX_MULTIPLY: "Gemm MatMul",
    LayerType.CONSTANT: "Constant",
    LayerType.IDENTITY: "Identity",
    LayerType.SLICE: "Slice Split",
    LayerType.SHAPE: "Shape",
    LayerType.RESIZE: "Resize",
    LayerType.QUANTIZE: "QuantizeLinear",
    LayerType.DEQUANTIZE: "DequantizeLinear",
    LayerType.NORMALIZATION: "GroupNormalization InstanceNormalization LayerNormalization",
}
_LAYER_TYPES = {op: kind for kind, ops in _OPERATORS.items() for op in ops.split()}


class ITensor:
    # pliant reads a size from wherever it lies, so no input has to be on the host.
    is_shape_tensor = False
    is_execution_tensor = True
    location = TensorLocation.DEVICE

    def __init__(self, network: "INetworkDefinition", name: str) -> None:
        self._network, self._name = network, name
        self.chosen_type: DataType | None = None
        self._shape: Shape | None = None
        self.allowed_formats = 1 << int(TensorFormat.LINEAR)

    @property
    def name(self) -> str:
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        if name != self._name:
            raise unsupported(f"renaming {self._name}; rename it in the ONNX file")

    @property
    def shape(self) -> Dims:
        return to_dims(self._shape or self._network.describe(self._name).shape)

    @shape.setter
    def shape(self, shape: tuple[int, ...]) -> None:
        """Only fixing a size that varies is possible, and the engine keeps that as a profile."""
        own = to_dims(self._network.describe(self._name).shape)
        if len(shape) != len(own) or any(
            size not in (-1, given) or given < -1 for size, given in zip(own, shape, strict=True)
        ):
            raise unsupported(f"changing the shape of {self._name}; see `pliant check --fix`")
        self._shape = to_shape(shape)

    @property
    def dtype(self) -> DataType:
        return self.chosen_type or (TYPES | NEAREST_TYPES)[self._network.describe(self._name).dtype]

    @dtype.setter
    def dtype(self, dtype: DataType) -> None:
        self.chosen_type = DataType(dtype)

    @property
    def is_network_input(self) -> bool:
        return self in self._network.inputs

    @property
    def is_network_output(self) -> bool:
        return self in self._network.outputs


class ILayer:
    # Setting anything else, such as a stride, must fail: it would not reach the engine.
    __slots__ = (
        "_inputs",
        "_outputs",
        "demands",
        "metadata",
        "name",
        "num_inputs",
        "num_outputs",
        "type",
    )

    def __init__(
        self, name: str, op: str, inputs: list[ITensor | None], outputs: list[ITensor | None]
    ) -> None:
        self.name, self.type = name, _LAYER_TYPES.get(op, LayerType.PLUGIN)
        self.num_inputs, self.num_outputs = len(inputs), len(outputs)
        self._inputs, self._outputs, self.metadata = inputs, outputs, ""
        self.demands: dict[int | None, DataType] = {}
        """The types that were asked for: by output, and under None for its arithmetic."""

    def get_input(self, index: int) -> ITensor | None:
        return self._inputs[index]

    def get_output(self, index: int) -> ITensor | None:
        return self._outputs[index]

    @property
    def precision(self) -> DataType:
        return self.demands.get(None, DataType.FLOAT)

    @precision.setter
    def precision(self, dtype: DataType) -> None:
        self.demands[None] = dtype

    @property
    def precision_is_set(self) -> bool:
        return None in self.demands

    def set_output_type(self, index: int, dtype: DataType) -> None:
        self.demands[index] = dtype


class INetworkDefinition(Scoped):
    has_implicit_batch_dimension = False

    def __init__(self, flags: int) -> None:
        self.name = "Unnamed Network 0"
        self.flags = flags
        self.source: str | bytes | None = None
        self.inputs: list[ITensor] = []
        self.outputs: list[ITensor] = []
        self._model: Engine | None = None
        self._tensors: dict[str, ITensor] = {}
        self._described: dict[str, TensorInfo] = {}

    def read(self, source: str | bytes) -> None:
        if self.source is not None:
            raise unsupported("parsing a second model into one network")
        self._model = model = load(source, "reference")
        self.source = source if isinstance(source, bytes) else self._keep(model)
        self._described = {t.name: t for t in (*model.outputs, *model.inputs)}
        self.inputs = [self._tensor(t.name) for t in model.inputs]
        self.outputs = [self._tensor(t.name) for t in model.outputs]
        self.__dict__.pop("layers", None)

    def _keep(self, model: Engine) -> str:
        """Give a copy that lasts as long as the network: the file may be gone before the build."""
        with tempfile.TemporaryDirectory() as folder:
            model.save(Path(folder, "model"))
            descriptor = os.open(Path(folder, "model"), os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        return f"/proc/self/fd/{descriptor}"

    def describe(self, name: str) -> TensorInfo:
        """The first question about a tensor inside the model compiles it with all as outputs."""
        if name not in self._described and self.source is not None:
            inner = load(self.source, "reference", outputs=self._tensors).outputs
            self._described = {t.name: t for t in inner} | self._described
        return self._described[name]

    def _tensor(self, name: str) -> ITensor:
        return self._tensors.setdefault(name, ITensor(self, name))

    @functools.cached_property
    def layers(self) -> list[ILayer]:
        layers = []
        for index in itertools.count():
            node = _native.node(self._model._handle, index) if self._model else None
            if node is None:
                break
            inputs, outputs = ([self._tensor(n) if n else None for n in ns] for ns in node[2:])
            layers.append(ILayer(node[0], node[1], inputs, outputs))
        return layers

    @property
    def is_remarked(self) -> bool:
        """Whether the outputs are others than the model's."""
        own = self._model.outputs if self._model else ()
        return [t.name for t in self.outputs] != [t.name for t in own]

    @property
    def num_inputs(self) -> int:
        return len(self.inputs)

    @property
    def num_outputs(self) -> int:
        return len(self.outputs)

    @property
    def num_layers(self) -> int:
        return len(self.layers)

    def get_input(self, index: int) -> ITensor | None:
        return self.inputs[index] if 0 <= index < len(self.inputs) else None

    def get_output(self, index: int) -> ITensor | None:
        return self.outputs[index] if 0 <= index < len(self.outputs) else None

    def get_layer(self, index: int) -> ILayer:
        return self.layers[index]

    def get_flag(self, flag: NetworkDefinitionCreationFlag) -> bool:
        return bool(self.flags >> int(flag) & 1)

    def mark_output(self, tensor: ITensor) -> None:
        if tensor not in self.outputs:
            self.outputs.append(tensor)

    def unmark_output(self, tensor: ITensor) -> None:
        if tensor in self.outputs:
            self.outputs.remove(tensor)

    __getitem__ = get_layer

    def __iter__(self) -> Iterator[ILayer]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        advice = ": pliant builds only from ONNX" if name.startswith("add_") else ""
        raise AttributeError(f"pliant's INetworkDefinition has no {name}{advice}")


class ParserError(str):
    def desc(self) -> str:
        return str(self)


class OnnxParser(Scoped):
    def __init__(self, network: INetworkDefinition, logger: ILogger) -> None:
        self._network, self._logger = network, logger
        self._errors: list[ParserError] = []
        self.flags = 1 << int(OnnxParserFlag.NATIVE_INSTANCENORM)

    def parse(self, model: bytes, path: str | None = None) -> bool:
        """`path` is the model's own file, beside which its external data lies."""
        data = bytes(memoryview(model))
        if path and os.path.isfile(path) and Path(path).read_bytes() == data:
            return self.parse_from_file(path)
        return self._read(data)

    def parse_from_file(self, model: str | os.PathLike[str]) -> bool:
        return self._read(os.path.abspath(model))

    def _read(self, source: str | bytes) -> bool:
        try:
            self._network.read(source)
        except _native.Error as error:
            self._errors.append(ParserError(error))
            report(self._logger, error)
            return False
        return True

    @property
    def num_errors(self) -> int:
        return len(self._errors)

    def get_error(self, index: int) -> ParserError:
        return self._errors[index]

    def clear_errors(self) -> None:
        self._errors.clear()

    def set_flag(self, flag: OnnxParserFlag) -> None:
        self.flags |= 1 << int(flag)

    def clear_flag(self, flag: OnnxParserFlag) -> None:
        self.flags &= ~(1 << int(flag))

    def get_flag(self, flag: OnnxParserFlag) -> bool:
        return bool(self.flags >> int(flag) & 1)
