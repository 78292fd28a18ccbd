"""Engines, and the runtime that opens them. A plan is one of pliant's engine files."""

import contextlib
import functools
import itertools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pliant._native import Error, node, version
from pliant.engine import Engine, load
from pliant.trt.basics import TYPES, Dims, IHostMemory, Scoped, Shape, misfit, to_dims, unsupported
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

_PIECE = 1 << 26


def device() -> str:
    """Callers pass bare addresses, so there is no falling back from the GPU to the CPU."""
    return os.environ.get("PLIANT_TRT_DEVICE") or "cuda:current"


class ICudaEngine(Scoped):
    """Its tensors are the inputs, then the outputs. TensorRT 8's bindings list them by profile."""

    name = "Unnamed Network 0"
    refittable = False
    has_implicit_batch_dimension = False
    max_batch_size = 1
    # A context allocates its own.
    device_memory_size = device_memory_size_v2 = 0

    def __init__(self, engine: Engine, logger: ILogger) -> None:
        self.compiled, self.logger = engine, logger
        self.tensors = (*engine.inputs, *engine.outputs)
        self.positions = {tensor.name: k for k, tensor in enumerate(self.tensors)}
        self.num_io_tensors = len(self.tensors)
        self.num_optimization_profiles, self._profiles = from_note(engine.note)
        self.num_bindings = self.num_io_tensors * self.num_optimization_profiles
        for position, tensor in enumerate(self.tensors):
            if self.positions[tensor.name] != position:
                raise unsupported(f"two inputs or outputs that are both named {tensor.name}")
            if tensor.dtype not in TYPES:
                raise Error(
                    f"{tensor.name} is {tensor.dtype}, which TensorRT's interface lacks; "
                    "build the engine with trt.Builder or trtexec, which cast it"
                )
        self._shapes = [tuple(to_dims(tensor.shape)) for tensor in self.tensors]
        if "chosen" in engine.note.split("\n"):
            self._show_single_shapes()

    def _show_single_shapes(self) -> None:
        """A program that builds for one shape sizes its buffers by the engine, and sets none."""
        inputs = self.compiled.inputs
        for position, tensor in enumerate(inputs):
            given = {
                tuple(shape)
                for profile in range(self.num_optimization_profiles)
                for shape in self.get_tensor_profile_shape(position, profile)
            }
            if len(given) == 1 and not misfit(tensor, shape := given.pop()):
                self._shapes[position] = shape
        shapes: dict[str, Shape] = {t.name: self._shapes[k] for k, t in enumerate(inputs)}
        # If one is still open, or they break a rule, the outputs stay open. A run says why.
        with contextlib.suppress(Error):
            outputs = self.compiled.output_shapes(shapes).values()
            self._shapes[len(inputs) :] = [tuple(to_dims(shape)) for shape in outputs]

    @functools.cached_property
    def num_layers(self) -> int:
        """The number of the model's nodes."""
        return next(k for k in itertools.count() if node(self.compiled._handle, k) is None)

    def position(self, key: str | int) -> int:
        """The place among the tensors of a name, or of a binding of any profile."""
        if isinstance(key, str):
            if key in self.positions:
                return self.positions[key]
            if (binding := self.get_binding_index(key)) < 0:
                raise KeyError(f"the engine has no tensor {key}, only {', '.join(self.positions)}")
            key = binding
        if not -self.num_bindings <= key < self.num_bindings:
            raise IndexError(f"the engine has no binding {key}")
        return key % self.num_io_tensors

    def get_tensor_name(self, index: int) -> str:
        return self.tensors[index].name

    def get_binding_name(self, index: int) -> str:
        name, profile = self.tensors[self.position(index)].name, index // self.num_io_tensors
        return f"{name} [profile {profile}]" if profile > 0 else name

    def get_tensor_mode(self, name: str) -> TensorIOMode:
        if name not in self.positions:
            return TensorIOMode.NONE
        return TensorIOMode.INPUT if self.binding_is_input(name) else TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name: str | int) -> DataType:
        return TYPES[self.tensors[self.position(name)].dtype]

    def get_tensor_shape(self, name: str | int) -> Dims:
        return Dims(self._shapes[self.position(name)])

    def get_tensor_format(self, name: str | int, profile_index: int = 0) -> TensorFormat:
        return TensorFormat.LINEAR

    def get_tensor_format_desc(self, name: str | int, profile_index: int = 0) -> str:
        return f"Row major linear {self.tensors[self.position(name)].dtype} format"

    def get_tensor_vectorized_dim(self, name: str | int, profile_index: int = 0) -> int:
        return -1

    def get_tensor_location(self, name: str | int) -> TensorLocation:
        return TensorLocation.DEVICE

    def is_shape_inference_io(self, name: str | int) -> bool:
        return False

    def get_tensor_profile_shape(self, name: str | int, profile_index: int) -> list[Dims]:
        """An input that the profile left out gives its declared shape three times."""
        if not 0 <= profile_index < self.num_optimization_profiles:
            raise IndexError(f"the engine has no profile {profile_index}")
        shapes = self._profiles.get((profile_index, self.position(name)))
        return [Dims(shape) for shape in shapes or 3 * [self.get_tensor_shape(name)]]

    def get_profile_shape(self, profile_index: int, binding: str | int) -> list[Dims]:
        return self.get_tensor_profile_shape(binding, profile_index)

    def get_binding_index(self, name: str) -> int:
        names = map(self.get_binding_name, range(self.num_bindings))
        return next((index for index, other in enumerate(names) if other == name), -1)

    def binding_is_input(self, binding: str | int) -> bool:
        return self.position(binding) < len(self.compiled.inputs)

    get_binding_format = get_tensor_format
    get_binding_format_desc = get_tensor_format_desc
    get_binding_vectorized_dim = get_tensor_vectorized_dim
    get_location = get_tensor_location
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

    def __iter__(self) -> Iterator[str]:
        return iter(self.positions)

    def __getitem__(self, key: str | int) -> str | int:
        return self.get_binding_index(key) if isinstance(key, str) else self.get_binding_name(key)


class IStreamReader:
    def read(self, size: int) -> bytes:
        raise NotImplementedError("a subclass of IStreamReader must define read")


class IStreamReaderV2:
    def read(self, size: int, stream: int) -> bytes:
        raise NotImplementedError("a subclass of IStreamReaderV2 must define read")


def _read_all(plan: bytes | IStreamReader | IStreamReaderV2) -> bytes:
    if isinstance(plan, IStreamReader):
        return b"".join(iter(lambda: plan.read(_PIECE), b""))
    if isinstance(plan, IStreamReaderV2):
        return b"".join(iter(lambda: plan.read(_PIECE, 0), b""))
    return plan


class Runtime(Scoped):
    num_DLA_cores = 0

    def __init__(self, logger: ILogger) -> None:
        self.logger = logger
        report(logger, f"pliant {version} is standing in for TensorRT", ILogger.WARNING)

    def deserialize_cuda_engine(
        self, serialized_engine: bytes | IStreamReader | IStreamReaderV2
    ) -> ICudaEngine | None:
        plan = memoryview(_read_all(serialized_engine))
        try:
            return ICudaEngine(load(plan, device()), self.logger)
        except Error as error:
            report(self.logger, f"cannot open the plan: {error}\n  rebuild it from the ONNX file")
            return None
