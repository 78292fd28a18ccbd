"""The command, built for aarch64, under qemu. `make test-arm` builds it and runs this."""

import subprocess

import numpy as np
import pytest
from convolutions import random_convolution
from support import BUILD, assert_close, model, normal, oracle

LAYER = model(
    "float[B, T, 40] x",
    """n = LayerNormalization(x, g) q = MatMul(n, w) kt = Transpose<perm=[0, 2, 1]>(q)
    s = MatMul(q, kt) p = Softmax(s) o = MatMul(p, x) e = Erf(o) t = Tanh(e) i = Sin(t)
    a = Softplus(i) z = Mul(a, n)""",
    "z",
    g=normal(40),
    w=normal(40, 24, scale=0.1),
)
CASES = {"layer": lambda: (LAYER, [{"x": normal(2, 131, 40)}])} | {
    f"convolution{seed}": lambda seed=seed: random_convolution(seed) for seed in range(16)
}


@pytest.mark.parametrize("case", CASES)
def test_results_match_onnx_runtime(tmp_path, case):
    data, calls = CASES[case]()
    ((name, array),) = calls[-1].items()
    (tmp_path / "m.onnx").write_bytes(data)
    np.save(tmp_path / "x.npy", array)
    arguments = ["run", "m.onnx", "-i", f"{name}=x.npy", "-o", ".", "--device", "cpu"]
    result = subprocess.run(
        ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", BUILD.parent / "arm/pliant", *arguments],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    assert "neon" in result.stderr
    assert_close({"z": np.load(tmp_path / "z.npy")}, oracle(data)(calls[-1]))
