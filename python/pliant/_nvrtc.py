"""Lets the library find an NVRTC that pip installed, which is on no search path."""

import contextlib
import ctypes
import functools
import importlib.util
from pathlib import Path


@functools.cache
def preload() -> None:
    """Load every such NVRTC. The library then picks, by name, the one that suits the GPU."""
    spec = importlib.util.find_spec("nvidia")
    for root in (spec.submodule_search_locations or []) if spec else []:
        for pattern in ("*/lib/libnvrtc-builtins.so.*", "*/lib/libnvrtc.so.*"):
            for library in Path(root).glob(pattern):
                with contextlib.suppress(OSError):
                    ctypes.CDLL(str(library))
