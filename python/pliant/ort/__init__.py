"""ONNX Runtime's `InferenceSession`, on pliant.

Write `import pliant.ort as ort`, or run an unchanged program with `python -m pliant.ort`.
"""

from pliant.ort.options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    set_default_logger_severity,
)
from pliant.ort.session import InferenceSession, NodeArg, get_available_providers

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "set_default_logger_severity",
]

# The release whose interface this is.
__version__ = "1.22.0"


def __getattr__(name: str) -> object:
    raise AttributeError(f"pliant, which stands in for ONNX Runtime here, has no {name}")
