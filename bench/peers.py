"""pliant and the CPU runtimes that it is compared with, behind one interface."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from models import Inputs
from numpy.typing import NDArray

# Takes NumPy arrays, and gives the first output as one.
Runner = Callable[[Inputs], NDArray[Any]]


def start_pliant(path: Path, threads: int, precision: str) -> Runner:
    import pliant

    engine = pliant.load(path, "cpu", precision, threads)
    name = engine.outputs[0].name
    return lambda inputs: engine.run(inputs)[name]


def start_onnxruntime(path: Path, threads: int, _precision: str) -> Runner:
    """Always in fp32."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda inputs: np.asarray(session.run(None, inputs)[0])


def start_openvino(path: Path, threads: int, precision: str) -> Runner:
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32" if precision == "fp32" else precision,
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda inputs: np.asarray(request.infer(inputs, share_inputs=True)[0])


RUNTIMES: dict[str, Callable[[Path, int, str], Runner]] = {
    "pliant": start_pliant,
    "onnxruntime": start_onnxruntime,
    "openvino": start_openvino,
}
