"""TensorRT's Python interface, from 8.5 to 11, on pliant.

Write `import pliant.trt as trt`, or run an unchanged program with `python -m pliant.trt`.
"""

import builtins
import sys

from pliant.trt.basics import Dims, Dims2, Dims3, Dims4, DimsHW, IHostMemory, nptype, volume
from pliant.trt.builder import Builder
from pliant.trt.config import IBuilderConfig, ITimingCache
from pliant.trt.context import IExecutionContext, IOutputAllocator
from pliant.trt.engine import ICudaEngine, IStreamReader, IStreamReaderV2, Runtime
from pliant.trt.enums import (
    BuilderFlag,
    CalibrationAlgoType,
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
    RuntimePlatform,
    TacticSource,
    TensorFormat,
    TensorIOMode,
    TensorLocation,
    TilingOptimizationLevel,
)
from pliant.trt.hooks import (
    IInt8Calibrator,
    IInt8EntropyCalibrator,
    IInt8EntropyCalibrator2,
    IInt8LegacyCalibrator,
    IInt8MinMaxCalibrator,
    IProfiler,
    IProgressMonitor,
    Profiler,
)
from pliant.trt.logger import ILogger, Logger
from pliant.trt.network import ILayer, INetworkDefinition, ITensor, OnnxParser, ParserError
from pliant.trt.profiles import IOptimizationProfile

__all__ = [
    "Builder",
    "BuilderFlag",
    "CalibrationAlgoType",
    "DataType",
    "DeviceType",
    "Dims",
    "Dims2",
    "Dims3",
    "Dims4",
    "DimsHW",
    "EngineCapability",
    "ExecutionContextAllocationStrategy",
    "HardwareCompatibilityLevel",
    "IBuilderConfig",
    "ICudaEngine",
    "IExecutionContext",
    "IHostMemory",
    "IInt8Calibrator",
    "IInt8EntropyCalibrator",
    "IInt8EntropyCalibrator2",
    "IInt8LegacyCalibrator",
    "IInt8MinMaxCalibrator",
    "ILayer",
    "ILogger",
    "INetworkDefinition",
    "IOptimizationProfile",
    "IOutputAllocator",
    "IProfiler",
    "IProgressMonitor",
    "IStreamReader",
    "IStreamReaderV2",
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
    "Profiler",
    "ProfilingVerbosity",
    "Runtime",
    "RuntimePlatform",
    "TacticSource",
    "TensorFormat",
    "TensorIOMode",
    "TensorLocation",
    "TilingOptimizationLevel",
    "bfloat16",
    "bool",
    "float16",
    "float32",
    "fp4",
    "fp8",
    "init_libnvinfer_plugins",
    "int4",
    "int8",
    "int32",
    "int64",
    "nptype",
    "tensorrt",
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
fp8 = DataType.FP8
fp4 = DataType.FP4
int4 = DataType.INT4

# TensorRT's extension module, which has the same names.
tensorrt = sys.modules[__name__]


def init_libnvinfer_plugins(logger: ILogger | None, namespace: str) -> builtins.bool:
    """pliant's operators need no loading. The parser names any that it lacks."""
    return True


def __getattr__(name: str) -> object:
    raise AttributeError(f"pliant, which stands in for TensorRT here, has no {name}")
