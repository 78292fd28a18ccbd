"""TensorRT's Python interface, from 8.5 to 11, on pliant.

Write `import pliant.trt as trt`, or run an unchanged program with `python -m pliant.trt`.
"""

import builtins

from pliant.trt.basics import Dims, IHostMemory, nptype, volume
from pliant.trt.builder import Builder
from pliant.trt.config import IBuilderConfig, ITimingCache
from pliant.trt.context import IExecutionContext, IOutputAllocator
from pliant.trt.engine import ICudaEngine, IStreamReader, Runtime
from pliant.trt.enums import (
    BuilderFlag,
    DataType,
    DeviceType,
    EngineCapability,
    ExecutionContextAllocationStrategy,
    HardwareCompatibilityLevel,
    LayerInformationFormat,
    LayerType,
    MemoryPoolType,
    NetworkDefinitionCreationFlag,
    OnnxParserFlag,
    PreviewFeature,
    ProfilingVerbosity,
    TacticSource,
    TensorFormat,
    TensorIOMode,
    TensorLocation,
)
from pliant.trt.logger import ILogger, Logger
from pliant.trt.network import ILayer, INetworkDefinition, ITensor, OnnxParser, ParserError
from pliant.trt.profiles import IOptimizationProfile

__all__ = [
    "Builder",
    "BuilderFlag",
    "DataType",
    "DeviceType",
    "Dims",
    "EngineCapability",
    "ExecutionContextAllocationStrategy",
    "HardwareCompatibilityLevel",
    "IBuilderConfig",
    "ICudaEngine",
    "IExecutionContext",
    "IHostMemory",
    "ILayer",
    "ILogger",
    "INetworkDefinition",
    "IOptimizationProfile",
    "IOutputAllocator",
    "IStreamReader",
    "ITensor",
    "ITimingCache",
    "LayerInformationFormat",
    "LayerType",
    "Logger",
    "MemoryPoolType",
    "NetworkDefinitionCreationFlag",
    "OnnxParser",
    "OnnxParserFlag",
    "ParserError",
    "PreviewFeature",
    "ProfilingVerbosity",
    "Runtime",
    "TacticSource",
    "TensorFormat",
    "TensorIOMode",
    "TensorLocation",
    "bfloat16",
    "bool",
    "float16",
    "float32",
    "init_libnvinfer_plugins",
    "int8",
    "int32",
    "int64",
    "nptype",
    "uint8",
    "volume",
]

# The release whose interface this is. Clients choose their calls by it.
__version__ = "10.16.0"

float32 = DataType.FLOAT
float16 = DataType.HALF
bfloat16 = DataType.BF16
int8 = DataType.INT8
int32 = DataType.INT32
int64 = DataType.INT64
uint8 = DataType.UINT8
bool = DataType.BOOL


def init_libnvinfer_plugins(logger: ILogger | None, namespace: str) -> builtins.bool:
    """pliant's operators need no loading. The parser names any that it lacks."""
    return True


def __getattr__(name: str) -> object:
    raise AttributeError(f"pliant, which stands in for TensorRT here, has no {name}")
