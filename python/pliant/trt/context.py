"""Execution contexts: the shapes and addresses of the next run, and running it."""

import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from pliant import _native
from pliant.trt.basics import (
    TYPES,
    Dims,
    Scoped,
    Shape,
    misfit,
    to_dims,
    to_shape,
    unsupported,
    volume,
)
from pliant.trt.logger import report

if TYPE_CHECKING:
    from pliant.trt.engine import ICudaEngine

_ALIGNMENT = 256
_MOST_REMEMBERED = 1024


class IOutputAllocator:
    def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> int:
        raise NotImplementedError("a subclass of IOutputAllocator must define reallocate_output")

    def reallocate_output_async(
        self, tensor_name: str, memory: int, size: int, alignment: int, stream: int
    ) -> int:
        return self.reallocate_output(tensor_name, memory, size, alignment)

    def notify_shape(self, tensor_name: str, shape: Dims) -> None:
        raise NotImplementedError("a subclass of IOutputAllocator must define notify_shape")


class IExecutionContext(Scoped):
    """For one thread at a time."""

    all_shape_inputs_specified = True

    def __init__(self, engine: "ICudaEngine") -> None:
        self.engine = engine
        self.active_optimization_profile = 0
        self._handle = _native.new_context(engine.compiled._handle)
        self._inputs = engine.compiled.inputs
        self._positions = engine.positions
        self._shapes: list[Shape] = [tuple(engine.get_tensor_shape(t.name)) for t in self._inputs]
        self._addresses = [0] * len(engine.tensors)
        self._allocators: dict[int, IOutputAllocator] = {}
        # By name, why a run can't start. A refused shape stays here until a good one replaces it.
        self._problems = {
            tensor.name: f"{tensor.name} has no shape: call set_input_shape"
            for tensor, shape in zip(self._inputs, self._shapes, strict=True)
            if -1 in shape
        }
        self._known: dict[tuple[Shape, ...], list[Shape]] = {}
        self._made: dict[int, Shape] = {}  # by the last run, for outputs that have allocators
        self._stream = 0

    def _refuse(self, problem: object) -> bool:
        report(self.engine.logger, problem)
        return False

    def set_input_shape(self, name: str, shape: Iterable[int]) -> bool:
        position = self._positions.get(name, -1)
        if not 0 <= position < len(self._inputs):
            return self._refuse(f"the engine has no input named {name}")
        shape = to_shape(shape)
        if shape == self._shapes[position] and name not in self._problems:
            return True
        self._made.clear()
        if problem := misfit(self._inputs[position], shape):
            self._problems[name] = problem
            self._shapes[position] = (-1,) * len(self._shapes[position])
            return self._refuse(problem)
        self._problems.pop(name, None)
        self._shapes[position] = shape
        return True

    def _output_shapes(self) -> list[Shape]:
        """Fails if the inputs' shapes break the model's rules."""
        key = tuple(self._shapes)
        shapes = self._known.get(key)
        if shapes is None:
            given = {tensor.name: shape for tensor, shape in zip(self._inputs, key, strict=True)}
            found = _native.output_shapes(self.engine.compiled._handle, given)
            if len(self._known) >= _MOST_REMEMBERED:
                self._known.clear()
            shapes = self._known[key] = [tuple(to_dims(shape)) for _, _, shape in found]
        return shapes

    def get_tensor_shape(self, name: str | int) -> Dims:
        position = self.engine.position(name)
        if position < len(self._inputs):
            return Dims(self._shapes[position])
        if position in self._made:
            return Dims(self._made[position])
        try:
            if not self._problems:
                return Dims(self._output_shapes()[position - len(self._inputs)])
        except _native.Error as error:
            self._refuse(error)
        return to_dims(self.engine.tensors[position].shape)

    def get_tensor_strides(self, name: str | int) -> Dims:
        shape = self.get_tensor_shape(name)
        return Dims(volume(shape[axis + 1 :]) for axis in range(len(shape)))

    def infer_shapes(self) -> list[str]:
        """Give the inputs that still need a shape."""
        try:
            if not self._problems:
                self._output_shapes()
        except _native.Error as error:
            raise RuntimeError(f"[pliant] {error}") from error
        return list(self._problems)

    @property
    def all_binding_shapes_specified(self) -> bool:
        return not self._problems

    def set_tensor_address(self, name: str, memory: int) -> bool:
        position = self._positions.get(name)
        if position is None:
            return self._refuse(f"the engine has no tensor named {name}")
        self._addresses[position] = int(memory or 0)
        return True

    def get_tensor_address(self, name: str) -> int:
        return self._addresses[self.engine.position(name)]

    def set_output_allocator(self, name: str, output_allocator: IOutputAllocator | None) -> bool:
        position = self._positions.get(name, -1)
        if position < len(self._inputs):
            return self._refuse(f"the engine has no output named {name}")
        if output_allocator is None:
            self._allocators.pop(position, None)
        else:
            self._allocators[position] = output_allocator
        return True

    def get_output_allocator(self, name: str) -> IOutputAllocator | None:
        return self._allocators.get(self.engine.position(name))

    def set_optimization_profile_async(self, profile_index: int, stream_handle: int) -> bool:
        if not 0 <= profile_index < self.engine.num_optimization_profiles:
            return self._refuse(f"the engine has no profile {profile_index}")
        self.active_optimization_profile = profile_index
        return True

    def update_device_memory_size_for_shapes(self) -> int:
        return self.engine.device_memory_size

    def set_device_memory(self, memory: int, size: int) -> None:
        """The engine asks for none, so there is nothing to keep."""

    def _allocate(self, output: int, shape: Shape) -> int:
        position = len(self._inputs) + output
        name, dtype, _ = self.engine.tensors[position]
        allocator = self._allocators.get(position)
        if allocator is None:
            return 0  # an empty tensor
        self._made[position] = shape
        size = max(volume(shape) * TYPES[dtype].itemsize, 1)
        memory = self._addresses[position]
        return int(
            allocator.reallocate_output_async(name, memory, size, _ALIGNMENT, self._stream) or 0
        )

    def _run_addresses(self) -> list[int]:
        """The addresses, with 0 for each output that has an allocator."""
        addresses = self._addresses.copy()
        for position, shape in enumerate(self._output_shapes(), len(self._inputs)):
            if position in self._allocators:
                addresses[position] = 0
            elif -1 in shape:
                raise _native.Error(
                    f"the size of {self.engine[position]} depends on data, so no buffer is sure to "
                    "hold it: call set_output_allocator"
                )
            elif not addresses[position] and 0 not in shape:
                raise _native.Error(f"{self.engine[position]} has no address")
        return addresses

    def execute_async_v3(self, stream_handle: int) -> bool:
        if self._problems:
            return self._refuse("cannot run: " + "; ".join(self._problems.values()))
        self._stream = stream = operator.index(stream_handle)
        self._made.clear()
        try:
            _native.enqueue(
                self._handle, self._shapes, self._run_addresses(), self._allocate, stream
            )
        except _native.Error as error:
            return self._refuse(error)
        for position, shape in self._made.items():
            self._allocators[position].notify_shape(self.engine.tensors[position].name, Dims(shape))
        return True

    def execute_async_v2(
        self, bindings: Sequence[int], stream_handle: int, input_consumed: object = None
    ) -> bool:
        if input_consumed is not None:
            return self._refuse(unsupported("an input_consumed event"))
        count = len(self._addresses)
        if len(bindings) < count:
            return self._refuse(f"there are {len(bindings)} bindings, but the engine has {count}")
        # TensorRT 8 takes the bindings of all profiles, and later releases only the tensors.
        first = count * self.active_optimization_profile
        mine = bindings[first : first + count] if len(bindings) >= first + count else bindings
        self._addresses = [int(address or 0) for address in mine[:count]]
        return self.execute_async_v3(stream_handle)

    def execute_v2(self, bindings: Sequence[int]) -> bool:
        if not self.execute_async_v2(bindings, 0):
            return False
        try:
            _native.wait(self._handle)
        except _native.Error as error:
            return self._refuse(error)
        return True

    def set_binding_shape(self, binding: int, shape: Iterable[int]) -> bool:
        return self.set_input_shape(self.engine.tensors[self.engine.position(binding)].name, shape)

    def execute(self, batch_size: int = 1, bindings: Sequence[int] = ()) -> bool:
        """The batch is one of the axes, so TensorRT 8 passes over its size too."""
        return self.execute_v2(bindings)

    def execute_async(
        self,
        batch_size: int = 1,
        bindings: Sequence[int] = (),
        stream_handle: int = 0,
        input_consumed: object = None,
    ) -> bool:
        return self.execute_async_v2(bindings, stream_handle, input_consumed)

    get_binding_shape = get_tensor_shape
    get_strides = get_tensor_strides
