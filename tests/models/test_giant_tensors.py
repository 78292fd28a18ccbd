"""Each kind of kernel on a tensor of more than 2^31 elements, or of 2^32 on a GPU.

The tensor is a product, so that it is stored whole. Only its two ends are returned, and each must
equal what ONNX Runtime computes from that end alone.
"""

import numpy as np
import pytest
from support import HAS_GPU, assert_close, model, normal, oracle

import pliant

WIDTH, END = 64, 400
ALONG_ROWS = """u = Unsqueeze(g, zero) c = Transpose<perm=[0,2,1]>(u) d = {}
    e = Squeeze(d, zero) r = Transpose(e)"""
BODIES = {
    "product": "r = Relu(g)",
    "softmax": "r = Softmax(g)",
    "layer norm": "r = LayerNormalization(g, gain, gain)",
    "row sum": "r = ReduceSum(g, one)",
    "column maximum": "m = ReduceMax(g, zero) r = Sub(g, m)",
    "maximum of all": "m = ReduceMax(g) r = Sub(g, m)",
    "running sum": "r = CumSum(g, axis)",
    "arg max": "r = ArgMax<axis=1>(g)",
    "scatter": "r = ScatterND(g, place, update)",
    "attention": "s = MatMul(g, keys) p = Softmax(s) r = MatMul(p, values)",
    "convolution": ALONG_ROWS.format("Conv<pads=[1,1]>(c, taps)"),
    "transposed convolution": ALONG_ROWS.format("ConvTranspose<pads=[1,1]>(c, taps)"),
    "depthwise convolution": ALONG_ROWS.format("Conv<pads=[1,1], group=64>(c, thin)"),
    "pool": ALONG_ROWS.format("MaxPool<kernel_shape=[3], pads=[1,1]>(c)"),
}
SETTINGS = [("cuda", "fp32", 2**32), ("cuda", "fp16", 2**32)] if HAS_GPU else []


@pytest.mark.parametrize(("device", "precision", "elements"), [("cpu", "fp32", 2**31), *SETTINGS])
@pytest.mark.parametrize("kind", BODIES)
def test_both_ends_are_right(kind, device, precision, elements):
    # Small whole numbers, whose products are exact in fp16 too.
    table, weights = normal(97, WIDTH).round(), np.sign(normal(WIDTH, WIDTH)) / 8
    table[-1] *= 3
    data = model(
        "int64[n] rows, int64[k] picks",
        f"t = Gather(table, rows) g = MatMul(t, weights) {BODIES[kind]} y = Gather(r, picks)",
        table=table,
        weights=weights,
        zero=[0],
        one=[1],
        axis=1,
        gain=normal(WIDTH),
        place=[[-7]],
        update=normal(1, WIDTH),
        keys=normal(WIDTH, 24, scale=0.1),
        values=normal(24, WIDTH),
        taps=normal(WIDTH, WIDTH, 3, scale=0.1),
        thin=normal(WIDTH, 1, 3),
    )
    rows = np.random.default_rng(0).integers(0, 96, elements // WIDTH + END // 2)
    rows[-3] = 96
    picks = np.arange(-END, END)
    ends = np.concatenate([rows[: END + 2], np.arange(96), rows[-END - 2 :]])
    actual = pliant.load(data, device, precision).run({"rows": rows, "picks": picks})
    expected = oracle(data)({"rows": ends, "picks": picks})
    assert_close(actual, expected, 2e-5 if precision == "fp32" else 5e-3)
