"""bfloat16, on the CPU's own instructions or else on their emulation."""

import math

import numpy as np
import pytest
from convolutions import random_convolution
from support import assert_close, check, kernels, model, normal, oracle

import pliant


@pytest.fixture(params=["bf16", "amx"], autouse=True)
def instructions(request, monkeypatch):
    monkeypatch.setenv("PLIANT_CPU", request.param)
    return request.param


def whole(*shape):
    """Numbers that bfloat16 holds exactly, so any difference is a fault."""
    return np.round(normal(*shape, scale=3))


@pytest.mark.parametrize(
    ("inner", "columns"), [(17, 1), (24, 7), (50, 16), (32, 24), (96, 170), (1312, 64)]
)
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
@pytest.mark.parametrize("channels", [3, 8, 32, 160])
def test_convolutions_across_padding(node, channels):
    data = model(
        f"float[B, {channels}, H, W] x",
        f"y = {node}(x, w, b)",
        w=whole(channels, channels, 3, 3),
        b=whole(channels),
    )
    calls = [{"x": whole(b, channels, h, w)} for b, h, w in [(1, 1, 3), (2, 5, 7), (1, 3, 50)]]
    check(data, calls, precision="bf16", tolerance=0)


@pytest.mark.parametrize(("inner", "columns"), [(7, 5), (32, 5), (64, 64), (256, 70)])
def test_attention(inner, columns):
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
        assert np.nanmax(np.abs(actual["y"] - wanted["y"])) > 1e-4


def test_attention_with_a_head_of_one():
    data = model(
        "float[2, 2, T, 1] q, float[2, 2, 1, S] k, float[2, 2, S, 4] v",
        "s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v)",
    )
    inputs = {"q": whole(2, 2, 5, 1) / 8, "k": whole(2, 2, 1, 7), "v": whole(2, 2, 7, 4)}
    assert kernels(check(data, [inputs], precision="bf16", tolerance=4e-3))["attention"] == 1


def test_weights_that_outgrow_the_cache():
    data = model("float[M, 1024] x", "y = MatMul(x, w)", w=whole(1024, 600))
    check(data, [{"x": whole(m, 1024)} for m in (3, 300)], precision="bf16", tolerance=0)


def test_random_convolutions_on_any_number_of_threads():
    errors = []
    for seed in range(30):
        data, calls = random_convolution(seed)
        one, five = (pliant.load(data, "cpu", "bf16", n).run(calls[-1]) for n in (1, 5))
        expected = oracle(data)(calls[-1])
        np.testing.assert_array_equal(one["z"], five["z"])
        assert_close(one, expected, 1e-2)
        errors.append(np.abs(one["z"] - expected["z"]).max() / np.abs(expected["z"]).max())
    assert max(errors) > 1e-3


def between_products(body, channels=32, **constants):
    """The products change nothing, but have `a` and `b` stored in bfloat16."""
    return model(
        f"float[B, {channels}, H, W] x",
        f"a = Conv(x, same) {body} y = Conv(b, same)",
        same=np.eye(channels, dtype=np.float32)[..., None, None],
        **constants,
    )


@pytest.mark.parametrize("channels", [17, 20, 32])
@pytest.mark.parametrize(
    "body",
    [
        "b = MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(a)",
        "b = Conv<group={channels}, pads=[1, 1, 1, 1]>(a, w)",
        "b = Add(a, x)",
        "c = Concat<axis=3>(x, a) b = Neg(c)",
        "m = ReduceMax(a, last) b = Sub(a, m)",
        "g = Gather<axis=2>(a, rows) b = Abs(g)",
    ],
)
def test_activations_are_stored_and_read_in_any_layout(channels, body):
    data = between_products(
        body.format(channels=channels),
        channels,
        w=np.sign(normal(channels, 1, 3, 3)),
        last=[3],
        rows=[0, -1, 0],
    )
    calls = [{"x": whole(b, channels, h, w)} for b, h, w in [(1, 1, 1), (2, 5, 7), (1, 9, 150)]]
    check(data, calls, precision="bf16", tolerance=0)


def test_activations_are_rounded():
    data = between_products("b = Add(a, small)", small=2.0**-10)
    x = np.ones((1, 32, 4, 5), np.float32)
    np.testing.assert_array_equal(pliant.load(data, "cpu", "bf16").run({"x": x})["y"], x)


@pytest.mark.parametrize(("stretch", "is_exact"), [(64, False), (128, True)])
def test_what_is_later_stretched_far_is_not_rounded(stretch, is_exact):
    body = f"""y = Conv(x, w) up = ConvTranspose<strides=[{stretch}]>(y, u) z = Relu(up)"""
    data = model("float[1, 16, T] x", body, "y z", w=normal(16, 16, 1), u=normal(16, 2, stretch))
    inputs = {"x": normal(1, 16, 5)}
    actual, expected = pliant.load(data, "cpu", "bf16").run(inputs), oracle(data)(inputs)
    errors = {name: np.abs(actual[name] - expected[name]).max() for name in expected}
    assert (errors["y"] < 1e-4) == is_exact and errors["z"] > 1e-3


def test_what_an_image_is_enlarged_from_is_rounded():
    body = "y = Conv(x, w) z = ConvTranspose<strides=[16, 16]>(y, u)"
    weights = {"w": normal(16, 16, 1, 1), "u": normal(16, 2, 16, 16)}
    data, inputs = model("float[1, 16, H, W] x", body, "y z", **weights), {"x": normal(1, 16, 2, 2)}
    error = pliant.load(data, "cpu", "bf16").run(inputs)["y"] - oracle(data)(inputs)["y"]
    assert np.abs(error).max() > 1e-3


def test_a_finite_number_stays_finite_and_no_other_becomes_so():
    largest = np.finfo(np.float32).max
    x = np.zeros((1, 16, 1, 40), np.float32)
    x[0, 0, 0, :6] = largest, -largest, 3.3896e38, np.inf, -np.inf, np.nan
    y = pliant.load(between_products("b = Neg(a)", 16), "cpu", "bf16").run({"x": x})["y"]
    np.testing.assert_allclose(y[0, 0, 0, :3], -x[0, 0, 0, :3], rtol=2**-8)
    assert not np.isfinite(y[0, 0, 0, 3:6]).any() and not y[0, 0, 0, 6:].any()


@pytest.mark.parametrize("channels", [3, 8, 40])
def test_a_nan_reaches_only_the_outputs_that_read_it(channels):
    data = model(
        f"float[1, {channels}, H, W] x",
        "y = Conv<pads=[1, 1, 1, 1]>(x, w)",
        w=whole(8, channels, 3, 3),
    )
    x = whole(1, channels, 5, 40)
    x[0, 0, 2, 0] = x[0, 1, 1, 21] = np.nan
    check(data, [{"x": x}], precision="bf16", tolerance=0)


QUICK_FORMS = {
    "b = Sin(a)": np.sin,
    "b = Cos(a)": np.cos,
    "b = Sigmoid(a)": lambda x: 1 / (1 + np.exp(-x)),
    "e = Erf(a) b = Add(e, one)": np.vectorize(lambda x: math.erfc(-x)),
}


@pytest.mark.parametrize("body", QUICK_FORMS)
def test_the_quick_forms_lose_little_more_than_rounding_does(body):
    magnitudes = np.outer(2.0 ** np.arange(-17, -1), np.arange(128, 256))
    x = np.stack([magnitudes, -magnitudes]).astype(np.float32).reshape(1, 32, 1, -1)
    y = pliant.load(between_products(body, one=1.0), "cpu", "bf16").run({"x": x})["y"]
    np.testing.assert_allclose(y, QUICK_FORMS[body](x.astype(float)), rtol=2**-8 + 2e-4, atol=2e-5)
