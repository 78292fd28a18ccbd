"""Memory on a GPU, for values that belong to no session."""

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Iterator

from pliant._native import Error


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise Error("no NVIDIA driver was found (libcuda.so.1)") from error


def _call(name: str, *arguments: object) -> None:
    words = [ctypes.c_void_p(a) if isinstance(a, int) else a for a in arguments]
    if result := getattr(_library(), name)(*words):
        reason = ctypes.c_char_p()
        _library().cuGetErrorString(result, ctypes.byref(reason))
        raise Error(f"{name} failed: {(reason.value or b'').decode()} (CUDA error {result})")


def _make(name: str, *arguments: object) -> int:
    handle = ctypes.c_void_p()
    _call(name, ctypes.byref(handle), *arguments)
    return handle.value or 0


@functools.cache
def _context(gpu: int) -> int:
    _call("cuInit", 0)
    return _make("cuDevicePrimaryCtxRetain", gpu)


def has_gpu() -> bool:
    try:
        _call("cuInit", 0)
    except Error:
        return False
    return True


@contextlib.contextmanager
def _on(gpu: int) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", _context(gpu))
    try:
        yield
    finally:
        _make("cuCtxPopCurrent_v2")


def _free(gpu: int, address: int) -> None:
    with _on(gpu):
        _call("cuMemFree_v2", address)


class Block:
    def __init__(self, gpu: int, size: int) -> None:
        with _on(gpu):
            self.address = _make("cuMemAlloc_v2", max(size, 1))
        weakref.finalize(self, _free, gpu, self.address).atexit = False


def copy(gpu: int, direction: str, to: int, source: int, size: int) -> None:
    """`direction` is HtoD, DtoH or DtoD. It follows the legacy default stream, and waits."""
    with _on(gpu):
        _call(f"cuMemcpy{direction}Async_v2", to, source, size, None)
        _call("cuStreamSynchronize", None)


def synchronize(gpu: int) -> None:
    with _on(gpu):
        _call("cuCtxSynchronize")
