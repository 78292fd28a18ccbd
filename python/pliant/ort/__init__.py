"""ONNX Runtime's `InferenceSession`, on pliant.

Write `import pliant.ort as ort`, or run an unchanged program with `python -m pliant.ort`.
"""

import sys

from pliant._native import Error
from pliant.ort.binding import IOBinding
from pliant.ort.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    set_default_logger_severity,
)
from pliant.ort.session import (
    InferenceSession,
    ModelMetadata,
    NodeArg,
    get_available_providers,
    get_device,
)
from pliant.ort.value import OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]

# The release whose interface this is.
__version__ = "1.22.0"

# ONNX Runtime's private modules, and the exceptions that programs take from them.
capi = _pybind_state = onnxruntime_pybind11_state = sys.modules[__name__]
EPFail = Fail = InvalidArgument = InvalidGraph = InvalidProtobuf = NoSuchFile = Error
NotImplemented = RuntimeException = Error

get_all_providers = get_available_providers


def _do_nothing(*arguments: object, **keywords: object) -> None:
    """pliant finds its own libraries, sends nothing anywhere, and has no verbose log."""


preload_dlls = disable_telemetry_events = set_default_logger_verbosity = _do_nothing


def __getattr__(name: str) -> object:
    raise AttributeError(f"pliant, which stands in for ONNX Runtime here, has no {name}")
