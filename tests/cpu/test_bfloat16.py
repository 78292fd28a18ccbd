"""Products in bfloat16, on the CPU's own instructions or else on their emulation."""

import numpy as np
import pytest
from support import assert_close, check, kernels, model, normal, oracle

import pliant


@pytest.fixture(params=["bf16", "amx"], autouse=True)
def instructions(request, monkeypatch):
    monkeypatch.setenv("PLIANT_CPU", request.param)
    return request.param


def whole(*shape):
    """Numbers that bfloat16 holds exactly, so any difference is a fault."""
    return np.round(normal(*shape, scale=3))


@pytest.mark.parametrize(("inner", "columns"), [(32, 24), (96, 70), (1312, 64)])
@pytest.mark.parametrize("after", ["y = Add(p, b)", "q = Add(p, r) y = Relu(q)", "y = Abs(p)"])
def test_products_of_every_height(inner, columns, after):
    data = model(
        f"float[M, {inner}] x, float[M, {columns}] r",
        f"p = MatMul(x, w) {after}",
        w=whole(inner, columns),
        b=whole(columns),
    )
    heights = (1, 15, 16, 17, 32, 63, 420)
    calls = [{"x": whole(m, inner), "r": whole(m, columns)} for m in heights]
    engine = check(data, calls, precision="bf16", tolerance=0)
    inputs = {"x": normal(40, inner), "r": whole(40, columns)}
    assert np.abs(engine.run(inputs)["y"] - oracle(data)(inputs)["y"]).max() > 1e-3


@pytest.mark.parametrize(
    "node",
    [
        "Conv<pads=[1, 1, 1, 1]>",
        "Conv<pads=[4, 0, 3, 2], strides=[1, 2], dilations=[2, 1]>",
        "ConvTranspose<strides=[2, 2]>",
    ],
)
@pytest.mark.parametrize("channels", [32, 160])
def test_convolutions_across_padding(node, channels):
    data = model(
        f"float[B, {channels}, H, W] x",
        f"y = {node}(x, w, b)",
        w=whole(channels, channels, 3, 3),
        b=whole(channels),
    )
    calls = [{"x": whole(b, channels, h, w)} for b, h, w in [(1, 1, 3), (2, 5, 7), (1, 3, 50)]]
    check(data, calls, precision="bf16", tolerance=0)


@pytest.mark.parametrize(("inner", "columns"), [(32, 5), (64, 64), (256, 70)])
def test_attention(instructions, inner, columns):
    data = model(
        f"float[B, T, {inner}] q, float[B, {inner}, S] k, float[B, S, {columns}] v, float[T, S] m",
        "s = MatMul(q, k) masked = Add(s, m) p = Softmax(masked) y = MatMul(p, v)",
    )
    engine, expected = pliant.load(data, "cpu", "bf16"), oracle(data)
    assert kernels(engine)["attention"] == 1
    for queries, keys in [(3, 5), (32, 64), (33, 97), (70, 411)]:
        mask = normal(queries, keys)
        mask[::3, : keys * 2 // 3] = mask[1::7] = -np.inf
        inputs = {"q": whole(2, queries, inner) / 64, "k": whole(2, inner, keys)}
        inputs |= {"v": whole(2, keys, columns), "m": mask}
        actual, wanted = engine.run(inputs), expected(inputs)
        assert_close(actual, wanted, 4e-3)
        is_rounded = np.nanmax(np.abs(actual["y"] - wanted["y"])) > 1e-4
        assert is_rounded == (instructions == "amx" and queries >= 32)
