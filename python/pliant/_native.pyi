from collections.abc import Callable
from typing import Any

version: str

class Error(Exception): ...
class ShapeError(Error): ...

_Tensors = list[tuple[str, str, tuple[int | None, ...] | None]]

def load(
    path: bytes,
    data: bytes,
    device: str,
    precision: str | None,
    threads: int,
    steady: tuple[str, ...],
    /,
) -> object: ...
def save(engine: object, path: bytes, /) -> None: ...
def info(engine: object, /) -> tuple[str, str | None, str, _Tensors, _Tensors]: ...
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
    /,
) -> list[Any]: ...
