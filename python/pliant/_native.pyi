from collections.abc import Callable
from typing import Any

version: str

class Error(Exception): ...
class ShapeError(Error): ...
class OutOfMemory(Error, MemoryError): ...
class Stopped(Error): ...

_Tensors = list[tuple[str, str, tuple[int | None, ...] | None]]

def load(
    path: bytes,
    data: bytes,
    device: str,
    precision: str | None,
    threads: int,
    steady: tuple[str, ...],
    types: dict[str, str],
    outputs: tuple[str, ...],
    note: str | None,
    memory_limit: int,
    progress: Callable[[str, int, int], object],
    /,
) -> object: ...
def save(engine: object, path: bytes, /) -> None: ...
def info(engine: object, /) -> tuple[str, str | None, str, str, _Tensors, _Tensors]: ...
def node(engine: object, index: int, /) -> tuple[str, str, list[str], list[str]] | None: ...
def metadata(engine: object, /) -> tuple[list[str], int, list[str], list[str]]: ...
def axis_name(engine: object, tensor: int, axis: int, /) -> str: ...
def variant_count(engine: object, /) -> int: ...
def describe(engine: object, /) -> str: ...
def new_context(engine: object, /) -> object: ...
def output_shapes(engine: object, shapes: dict[str, tuple[int, ...]], /) -> _Tensors: ...
def run(
    context: object,
    inputs: dict[str, object],
    seeded: bool,
    seed: int,
    steady_key: int,
    allocate: Callable[[str, tuple[int, ...], str], Any] | None,
    expose: Callable[[str, Any], object],
    timeout: float,
    cancelled: Callable[[], bool] | None,
    /,
) -> list[Any]: ...
def enqueue(
    context: object,
    shapes: list[tuple[int, ...]],
    addresses: list[int],
    allocate: Callable[[int, tuple[int, ...]], int],
    stream: int,
    cancelled: Callable[[], bool] | None = None,
    /,
) -> None: ...
def wait(context: object, /) -> None: ...
def register_operator(
    domain: str, name: str, shapes: str, function: Callable[..., list[bytes]], /
) -> None: ...
