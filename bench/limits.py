"""How close pliant comes to the least time that a call, and a product, can take on this CPU."""

import os
import statistics
import subprocess
import tempfile
import timeit
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

# The operator, and the shapes of its input and weights. Winograd's method saves nothing on a
# strided convolution, so its count of operations is the true one.
PRODUCTS = {
    "a 2048-cubed product": ("MatMul", (2048, 2048), (2048, 2048)),
    "a strided 3x3 convolution, 256 channels": (
        "Conv<strides=[2,2]>",
        (1, 256, 129, 129),
        (256, 256, 3, 3),
    ),
}


def _load(operator: str, shape: tuple[int, ...], weights: Any) -> Any:
    import onnx

    import pliant

    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 18]> g (float{list(shape)} x) => (float[] y)'
        f"{{y = {operator}(x, w)}}"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return pliant.load(model.SerializeToString(), "cpu", threads=1)


def call_microseconds() -> float:
    x = np.ones(4, np.float32)
    engine, inputs = _load("Add", x.shape, x), {"x": x}
    return (
        statistics.median(timeit.repeat(lambda: engine.run(inputs), number=1000, repeat=50)) * 1e3
    )


def _share(operator: str, shape: tuple[int, ...], weights: tuple[int, ...], peak: Path) -> float:
    rng = np.random.default_rng(0)
    with mock.patch.dict(os.environ, PLIANT_CPU="avx2"):
        engine = _load(operator, shape, rng.standard_normal(weights, np.float32))
    inputs = {"x": rng.standard_normal(shape, np.float32)}
    operations = 2 * engine.run(inputs)["y"].size * int(np.prod(weights[1:]))
    rates = (
        operations * 1e-9 / timeit.timeit(lambda: engine.run(inputs), number=1) for _ in range(9)
    )
    return float(np.median([rate / float(subprocess.check_output(peak)) for rate in rates]))


def shares_of_peak() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        peak = Path(folder, "peak")
        subprocess.run(
            ["cc", "-O2", Path(__file__).with_name("fma_peak.c"), "-o", peak], check=True
        )
        return {what: _share(*product, peak) for what, product in PRODUCTS.items()}
