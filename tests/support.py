"""Small models written as text, and checks of pliant against ONNX Runtime on them."""

import ctypes
import importlib.util
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

import pliant

BUILD = Path(os.environ.get("PLIANT_BUILD", Path(__file__).parents[1] / "build/dev"))
HAS_GPU = Path("/dev/nvidiactl").exists()


def real_nvrtc():
    """The variable by which the stand-in for NVRTC finds the one that pip installed."""
    nvidia = Path(importlib.util.find_spec("nvidia").submodule_search_locations[0])
    return {"FAKE_NVRTC_REAL": str(nvidia / "cuda_nvrtc/lib")}


class Tensor(ctypes.Structure):
    """pliant_tensor."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_int),
        ("rank", ctypes.c_int),
        ("shape", ctypes.c_int64 * 12),
        ("data", ctypes.c_void_p),
        ("on_gpu", ctypes.c_bool),
    )


def model(inputs, body, outputs="y", opset=18, **constants):
    """Serialise a graph in ONNX's text form. Its outputs have no declared type."""
    declared = ", ".join(f"float {name}" for name in outputs.split())
    proto = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": {opset}]> g ({inputs}) => ({declared}) {{{body}}}'
    )
    for output in proto.graph.output:
        output.ClearField("type")
    for name, value in constants.items():
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, (np.ndarray, np.generic)):
            array = array.astype(np.float32)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return proto.SerializeToString()


def normal(*shape, scale=1.0):
    rng = np.random.default_rng([len(shape), *shape, int(scale * 1e6)])
    return np.asarray(rng.standard_normal(shape) * scale, np.float32)


def oracle(data):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def assert_close(actual, expected, tolerance=2e-5):
    """Floats must agree to `tolerance` times the largest of them, and all else exactly."""
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        if wanted.dtype.kind != "f":
            np.testing.assert_array_equal(actual[name], wanted, strict=True, err_msg=name)
            continue
        scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-3))
        np.testing.assert_allclose(
            actual[name], wanted, rtol=0, atol=tolerance * scale, strict=True, err_msg=name
        )


def check(data, calls, device="cpu", precision="fp32", tolerance=2e-5, variants=1):
    """Run every call on one engine, and compare each with ONNX Runtime."""
    engine, expected = pliant.load(data, device, precision), oracle(data)
    for inputs in calls:
        assert_close(engine.run(inputs), expected(inputs), tolerance)
    assert engine.variant_count == variants
    return engine


def check_with_onnx(data, calls, device):
    """For what ONNX Runtime lacks."""
    engine, reference = pliant.load(data, device), ReferenceEvaluator(onnx.load_from_string(data))
    for inputs in calls:
        expected = dict(zip(reference.output_names, reference.run(None, inputs), strict=True))
        assert_close(engine.run(inputs), expected)


def kernels(engine):
    """How many kernels of each kind the engine has."""
    report = engine.describe().split("kernels:")[1]
    return {kind: int(count) for kind, count in re.findall(r"  (\w+): (\d+)", report)}


def graph_and_profile(page):
    """From the text that `pliant inspect --html` writes."""
    return map(json.loads, re.findall(r'application/json">(.*?)</', page, re.S))


def command(*arguments, **options):
    """Run the `pliant` command."""
    environment = os.environ | {
        "ASAN_OPTIONS": "exitcode=99"
    }  # a sanitizer build then reports leaks
    return subprocess.run(
        [BUILD / "pliant", *map(str, arguments)],
        capture_output=True,
        text=True,
        check=False,
        timeout=300,
        env=environment,
        **options,
    )
