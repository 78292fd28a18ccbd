"""Compile an ONNX model once and run it at any shape, on a CUDA GPU or the CPU.

engine = pliant.load("model.onnx")
outputs = engine.run({"x": array})
"""

from pliant._native import Error, OutOfMemory, ShapeError, Stopped
from pliant._native import version as __version__
from pliant.engine import Engine, TensorInfo, load
from pliant.operators import register_operator

__all__ = [
    "Engine",
    "Error",
    "OutOfMemory",
    "ShapeError",
    "Stopped",
    "TensorInfo",
    "__version__",
    "load",
    "register_operator",
]
