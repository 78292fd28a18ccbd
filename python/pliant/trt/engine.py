"""Engines, and the runtime that opens them. A plan is one of pliant's engine files."""

import functools
import itertools
import os
import tempfile
from pathlib import Path

from pliant._native import Error, node, version
from pliant.engine import Engine, load
from pliant.trt.basics import TYPES, Dims, IHostMemory, Scoped, to_dims, unsupported
from pliant.trt.context import IExecutionContext
from pliant.trt.enums import (
    DataType,
    ExecutionContextAllocationStrategy,
    TensorFormat,
    TensorIOMode,
    TensorLocation,
)
from pliant.trt.logger import ILogger, report
from pliant.trt.profiles import from_note


def device() -> str:
    """Callers pass bare addresses, so there is no falling back from the GPU to the CPU."""
    return os.environ.get("PLIANT_TRT_DEVICE") or "cuda:current"


class ICudaEngine(Scoped):
    """Its tensors are the inputs, then the outputs. TensorRT 8's bindings are the same list."""

    name = "Unnamed Network 0"
    refittable = False
    has_implicit_batch_dimension = False
    # A context allocates its own.
    device_memory_size = device_memory_size_v2 = 0

    def __init__(self, engine: Engine, logger: ILogger) -> None:
        self.compiled, self.logger = engine, logger
        self.tensors = (*engine.inputs, *engine.outputs)
        self.positions = {tensor.name: k for k, tensor in enumerate(self.tensors)}
        self.num_io_tensors = self.num_bindings = len(self.tensors)
        self.num_optimization_profiles, self._profiles = from_note(engine.note)
        for position, tensor in enumerate(self.tensors):
            if self.positions[tensor.name] != position:
                raise unsupported(f"two inputs or outputs that are both named {tensor.name}")
            if tensor.dtype not in TYPES:
                raise Error(
                    f"{tensor.name} is {tensor.dtype}, which TensorRT's interface lacks; "
                    "build the engine with trt.Builder, which casts it"
                )

    @functools.cached_property
    def num_layers(self) -> int:
        """The number of the model's nodes."""
        return next(k for k in itertools.count() if node(self.compiled._handle, k) is None)

    def position(self, key: str | int) -> int:
        if isinstance(key, str) and key not in self.positions:
            raise KeyError(f"the engine has no tensor {key}, only {', '.join(self.positions)}")
        return self.positions[key] if isinstance(key, str) else key

    def get_tensor_name(self, index: int) -> str:
        return self.tensors[index].name

    def get_tensor_mode(self, name: str) -> TensorIOMode:
        if name not in self.positions:
            return TensorIOMode.NONE
        return TensorIOMode.INPUT if self.binding_is_input(name) else TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name: str | int) -> DataType:
        return TYPES[self.tensors[self.position(name)].dtype]

    def get_tensor_shape(self, name: str | int) -> Dims:
        return to_dims(self.tensors[self.position(name)].shape)

    def get_tensor_format(self, name: str, profile_index: int = 0) -> TensorFormat:
        return TensorFormat.LINEAR

    def get_tensor_location(self, name: str) -> TensorLocation:
        return TensorLocation.DEVICE

    def is_shape_inference_io(self, name: str | int) -> bool:
        return False

    def get_tensor_profile_shape(self, name: str | int, profile_index: int) -> list[Dims]:
        """An input that the profile left out gives its declared shape three times."""
        if not 0 <= profile_index < self.num_optimization_profiles:
            raise IndexError(f"the engine has no profile {profile_index}")
        shapes = self._profiles.get((profile_index, self.position(name)))
        return list(shapes or 3 * [self.get_tensor_shape(name)])

    def get_profile_shape(self, profile_index: int, binding: str | int) -> list[Dims]:
        return self.get_tensor_profile_shape(binding, profile_index)

    def get_binding_index(self, name: str) -> int:
        return self.positions.get(name, -1)

    def binding_is_input(self, binding: str | int) -> bool:
        return self.position(binding) < len(self.compiled.inputs)

    get_binding_name = get_tensor_name
    get_binding_dtype = get_tensor_dtype
    get_binding_shape = get_tensor_shape
    is_shape_binding = is_shape_inference_io

    def get_device_memory_size_for_profile(self, profile_index: int) -> int:
        return self.device_memory_size

    get_device_memory_size_for_profile_v2 = get_device_memory_size_for_profile

    def create_execution_context(
        self, strategy: ExecutionContextAllocationStrategy | None = None
    ) -> IExecutionContext | None:
        try:
            return IExecutionContext(self)
        except Error as error:
            report(self.logger, error)
            return None

    create_execution_context_without_device_memory = create_execution_context

    def serialize(self) -> IHostMemory:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "engine")
            self.compiled.save(path)
            return IHostMemory(path.read_bytes())

    def __len__(self) -> int:
        return len(self.tensors)

    def __getitem__(self, key: str | int) -> str | int:
        return self.get_binding_index(key) if isinstance(key, str) else self.tensors[key].name


class IStreamReader:
    def read(self, size: int) -> bytes:
        raise NotImplementedError("a subclass of IStreamReader must define read")


class Runtime(Scoped):
    num_DLA_cores = 0

    def __init__(self, logger: ILogger) -> None:
        self.logger = logger
        report(logger, f"pliant {version} is standing in for TensorRT", ILogger.WARNING)

    def deserialize_cuda_engine(
        self, serialized_engine: bytes | IStreamReader
    ) -> ICudaEngine | None:
        if isinstance(serialized_engine, IStreamReader):
            read = serialized_engine.read
            serialized_engine = b"".join(iter(lambda: read(1 << 26), b""))
        try:
            return ICudaEngine(load(memoryview(serialized_engine), device()), self.logger)
        except Error as error:
            report(self.logger, f"cannot open the plan: {error}\n  rebuild it from the ONNX file")
            return None
