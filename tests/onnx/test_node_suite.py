"""The onnx package's own node tests: each one passes, or is refused as unsupported."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import HAS_GPU, oracle

import pliant

SUITE = Path(onnx.__file__).parent / "backend/test/data/node"
REFUSAL = re.compile(r"does not support|takes only tensors|reads opsets|supports only")
# Random operators have no one right answer.
RANDOM = {"Bernoulli", "RandomUniformLike"}
# With align_corners, these two divide by the output's length before rounding. ONNX Runtime
# and PyTorch divide by its true length, as pliant does, so they are compared with ONNX Runtime.
AS_ONNX_RUNTIME = {
    f"test_resize_downsample_scales_{mode}_align_corners" for mode in ("linear", "cubic")
}


def read(folder, prefix):
    paths = sorted(folder.glob(f"{prefix}_*.pb"), key=lambda path: int(path.stem.split("_")[1]))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def make_dynamic(proto):
    for k, value in enumerate(proto.graph.input):
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            dim.dim_param = f"d{k}_{axis}"


def outcome(folder, device, dynamic):
    proto = onnx.load(folder / "model.onnx")
    if dynamic:
        make_dynamic(proto)
    try:
        engine = pliant.load(proto.SerializeToString(), device)
        for data in sorted(folder.glob("test_data_set_*")):
            inputs = dict(
                zip((value.name for value in proto.graph.input), read(data, "input"), strict=True)
            )
            wanted = read(data, "output")
            if folder.name in AS_ONNX_RUNTIME:
                wanted = list(oracle(proto.SerializeToString())(inputs).values())
            for actual, expected in zip(engine.run(inputs).values(), wanted, strict=True):
                assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
                if RANDOM & {node.op_type for node in proto.graph.node}:
                    continue
                if expected.dtype.kind in "biu":
                    np.testing.assert_array_equal(actual, expected)
                else:
                    rtol = (
                        2**-6 if expected.dtype.name == "bfloat16" else 1e-3
                    )  # as the suite's runner does
                    np.testing.assert_allclose(
                        actual.astype(np.float64), expected.astype(np.float64), rtol=rtol, atol=1e-7
                    )
    except (pliant.Error, AssertionError) as error:
        return (
            "refused"
            if isinstance(error, pliant.Error) and REFUSAL.search(str(error))
            else str(error)[:400]
        )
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
    assert list(outcomes.values()).count("passed") >= 130
