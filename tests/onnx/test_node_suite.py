"""The onnx package's own node tests: each one passes, or is refused at load as unsupported."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import HAS_GPU, oracle

import pliant
import pliant.backend

SUITE = Path(onnx.__file__).parent / "backend/test/data/node"
REFUSAL = re.compile(r"does not support")
# What may be refused: text, image files, and the label maps and trees of ai.onnx.ml.
OUT_OF_SCOPE = re.compile(r"String|Regex|type string|ImageDecoder|LabelEncoder|TreeEnsemble")
# With align_corners, these two divide by the output's length before rounding. ONNX Runtime
# and PyTorch divide by its true length, as pliant does, so they are compared with ONNX Runtime.
AS_ONNX_RUNTIME = {
    f"test_resize_downsample_scales_{mode}_align_corners" for mode in ("linear", "cubic")
}
# So is this one, whose indices are not those that a MaxPool of its output would give.
AS_ONNX_RUNTIME.add("test_maxunpool_export_with_output_shape")
# These two expect 1.9e-7, the rounding of a float32 FFT, where the answer is 0. They are compared
# with the same transform in float64.
AS_FLOAT64 = {"test_dft_inverse", "test_dft_inverse_opset19"}


def read(folder, prefix, declared):
    readers = {
        "tensor_type": (onnx.TensorProto, onnx.numpy_helper.to_array),
        "sequence_type": (onnx.SequenceProto, onnx.numpy_helper.to_list),
        "optional_type": (onnx.OptionalProto, onnx.numpy_helper.to_optional),
    }
    values = []
    for k, value in enumerate(declared):
        message, convert = readers[value.type.WhichOneof("value")]
        values.append(convert(message.FromString((folder / f"{prefix}_{k}.pb").read_bytes())))
    return values


def make_dynamic(proto):
    for k, value in enumerate(proto.graph.input):
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            dim.dim_param = f"d{k}_{axis}"


def is_random(proto, inputs):
    """Random operators have no one right answer."""
    ops = {node.op_type for node in proto.graph.node}
    drops = ops == {"Dropout"} and len(inputs) == 3 and inputs[1] > 0 and inputs[2]
    return drops or ops & {"Bernoulli", "RandomUniformLike"}


def compare(actual, expected, random, rtol=1e-3, atol=1e-7):
    """As the suite's own runner does."""
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            compare(*pair, random, rtol, atol)
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if random:
            return
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(actual, expected)
        else:
            rtol = max(rtol, 2**-6) if expected.dtype.name == "bfloat16" else rtol
            np.testing.assert_allclose(
                actual.astype(np.float64), expected.astype(np.float64), rtol=rtol, atol=atol
            )


def outcome(folder, device, dynamic):
    proto = onnx.load(folder / "model.onnx")
    if dynamic:
        make_dynamic(proto)
    try:
        compiled = pliant.backend.prepare(proto, device)
    except pliant.Error as error:
        return (
            "refused"
            if REFUSAL.search(str(error)) and OUT_OF_SCOPE.search(str(error))
            else str(error)
        )
    settings = folder / "data.json"
    tolerances = json.loads(settings.read_text()) if settings.exists() else {}
    try:
        for data in sorted(folder.glob("test_data_set_*")):
            inputs = read(data, "input", proto.graph.input)
            wanted = read(data, "output", proto.graph.output)
            if folder.name in AS_ONNX_RUNTIME:
                named = {value.name: x for value, x in zip(proto.graph.input, inputs, strict=True)}
                wanted = list(oracle(proto.SerializeToString())(named).values())
            if folder.name in AS_FLOAT64:
                exact = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
                wanted = [np.stack([exact.real, exact.imag], -1).astype(np.float32)]
            compare(list(compiled.run(inputs)), wanted, is_random(proto, inputs), **tolerances)
    except (pliant.Error, AssertionError) as error:
        return str(error)[:400]
    return "passed"


# With no GPU, each of these thousands of kernels would take a second to compile for the host.
@pytest.mark.parametrize("device", ["reference", "cpu", *(["cuda"] if HAS_GPU else [])])
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("part", range(8))
def test_no_node_test_gives_a_wrong_result(device, dynamic, part):
    outcomes = {
        folder.name: outcome(folder, device, dynamic) for folder in sorted(SUITE.iterdir())[part::8]
    }
    assert {
        name: text for name, text in outcomes.items() if text not in ("passed", "refused")
    } == {}
