"""Every instruction set gives the same results, and its vector functions are accurate."""

import math

import numpy as np
import pytest
from support import check, model, normal

import pliant


@pytest.fixture(params=["avx512", "avx2", "plain"], autouse=True)
def instruction_set(request, monkeypatch):
    monkeypatch.setenv("PLIANT_CPU", request.param)
    return request.param


def test_the_cap_is_respected(instruction_set):
    taken = pliant.load(model("float[N] x", "y = Neg(x)"), "cpu").device.split("(")[1].split(",")[0]
    order = ["plain", "avx2", "avx512"]
    assert order.index(taken) <= order.index(instruction_set)


def test_products_of_every_width_and_height():
    sizes = [
        (m, 3 + 41 * (m % 9), n)
        for m in (1, 2, 5, 7, 13, 110, 209)
        for n in (5, 16, 30, 48, 64, 130)
    ]
    check(
        model("float[M, K] a, float[K, N] b", "y = MatMul(a, b)"),
        [{"a": normal(m, k), "b": normal(k, n)} for m, k, n in sizes],
    )


def test_convolution_attention_and_norm_together():
    data = model(
        "float[B, 20, T] x",
        """c = Conv<pads=[4, 4], dilations=[2]>(x, w) t = Transpose<perm=[0, 2, 1]>(c)
        n = LayerNormalization(t, g)
        s = MatMul(n, c) p = Softmax(s) y = MatMul(p, t)""",
        w=normal(24, 20, 5, scale=0.05),
        g=normal(24),
    )
    check(data, [{"x": normal(1, 20, 1)}, {"x": normal(2, 20, 333)}])


@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        ((3, 3), "pads=[1, 1, 1, 1]"),
        ((3, 3), "pads=[2, 0, 1, 9], strides=[1, 2]"),
        ((3, 3), "pads=[2, 4, 2, 2], strides=[2, 2], dilations=[2, 2]"),
        ((3, 3), "pads=[2, 2, 2, 2], dilations=[2, 2]"),
        ((2, 5), "pads=[1, 2, 0, 2]"),
        ((5, 5), "pads=[2, 1, 2, 3], strides=[2, 2]"),
        ((7, 7), "pads=[3, 3, 3, 3]"),
        ((7, 7), "pads=[3, 3, 3, 3], strides=[1, 2]"),
        ((3, 1), "pads=[1, 0, 1, 0]"),
        ((5,), "pads=[4, 0]"),
        ((3, 3, 3), "pads=[1, 1, 1, 1, 1, 1], strides=[1, 1, 2]"),
    ],
)
@pytest.mark.parametrize(("channels", "after"), [(20, "Add(d, h)"), (272, "Relu(d)")])
def test_depthwise_convolutions_on_lines_of_every_length(kernel, attributes, channels, after):
    ones = [1] * len(kernel)
    data = model(
        f"float[B, 4, {', '.join('DHW'[: len(kernel)])}] x",
        f"""g = Conv(x, v) d = Conv<group={channels}, {attributes}>(g, w, b)
        h = Conv<{attributes}>(x, k) r = {after} y = Conv(r, u)""",
        v=normal(channels, 4, *ones),
        w=normal(channels, 1, *kernel),
        b=normal(channels),
        k=normal(channels, 4, *kernel),
        u=normal(8, channels, *ones),
    )
    others = (3, 4)[: len(kernel) - 1]
    check(data, [{"x": normal(2, 4, *others, length)} for length in (1, 6, 7, 8, 15, 29, 130, 251)])


@pytest.mark.parametrize("columns", [15, 17, 24, 47])
def test_ragged_rows_are_read_and_written_to_their_ends(columns):
    data = model(
        "float[N, 50] x, float[N, 50] z",
        "a = Slice(x, start, end, one) b = Slice(z, start, end, one) c = Add(a, b) y = Neg(c)",
        start=np.array([2]),
        end=np.array([2 + columns]),
        one=np.array([1]),
    )
    check(data, [{"x": normal(n, 50), "z": normal(n, 50)} for n in (1, 9, 200)], tolerance=0)


FUNCTIONS = {
    "Exp": np.exp,
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Erf": np.vectorize(math.erf),
    "Sin": np.sin,
    "Cos": np.cos,
    "Log": np.log,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_within_four_units_in_the_last_place(name):
    magnitudes = np.concatenate(
        [np.geomspace(1e-30, 1e30, 20_000), np.linspace(0, 90, 50_000), [np.inf, np.nan, 1e-42]]
    )
    x = np.concatenate([magnitudes, -magnitudes]).astype(np.float32)
    actual = pliant.load(model("float[N] x", f"y = {name}(x)"), "cpu").run({"x": x})["y"]
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name](x.astype(np.float64)).astype(np.float32)
    # Results below the least normal float may be 0.
    np.testing.assert_allclose(actual, expected, rtol=4 * 2**-23, atol=1.2e-38)


@pytest.mark.parametrize("name", ["Sin", "Cos"])
def test_sines_are_accurate_beside_their_zeros_whatever_their_neighbours(name):
    engine = pliant.load(model("float[N] x", f"y = {name}(x)"), "cpu")
    x = (np.arange(-83_000, 83_000) * (np.pi / 2)).astype(np.float32)
    alone = engine.run({"x": x})["y"]
    np.testing.assert_allclose(alone, FUNCTIONS[name](x.astype(np.float64)), rtol=4 * 2**-23)
    for neighbour in (2e5, 1e20, np.nan):
        mixed = np.stack([x, np.full_like(x, neighbour)], 1).ravel()
        np.testing.assert_array_equal(engine.run({"x": mixed})["y"][::2], alone)


@pytest.mark.parametrize("bits", [3, 31, 49, 50, 51, 53, 62])
def test_remainders_are_exact_beside_multiples_of_every_size(bits):
    rng = np.random.default_rng(bits)
    b = (rng.integers(1 << bits, size=4000) >> rng.integers(bits, size=4000)) + 1
    a = rng.integers(1 << bits, size=4000) // b * b + rng.integers(-1, 2, 4000)
    a, b = (x * rng.choice([-1, 1], 4000) for x in (a, b))
    b[::50] = 0
    engine = pliant.load(model("int64[N] a, int64[N] b", "y = Mod(a, b)"), "cpu")
    with np.errstate(divide="ignore"):
        np.testing.assert_array_equal(engine.run({"a": a, "b": b})["y"], a % b)


def test_rows_that_a_reshape_has_skewed():
    data = model(
        "float[R, C] x, int64[2] shape",
        "p = Pad(x, pads) r = Reshape(p, shape) y = Neg(r)",
        pads=np.array([1, 0, 0, 3]),
    )
    sizes = [(2, 5), (16, 16), (40, 13), (36, 70), (3, 1500)]
    calls = [{"x": normal(r, c), "shape": np.array([c + 3, r + 1])} for r, c in sizes]
    check(data, calls, tolerance=0)


def test_elements_whose_indices_are_nearly_in_order():
    indices = np.arange(200)
    indices[[20, 21, 47, 64, 199]] = 21, 20, 0, 65, -1
    data = model("float[N] x, int64[M] i", "y = Gather(x, i)")
    check(data, [{"x": normal(200), "i": indices[k:]} for k in (0, 5, 190)], tolerance=0)


def test_one_plus_erf_is_as_near_as_the_sum_would_be():
    ends = [np.inf, -np.inf, np.nan, 1e30, -1e30, -1000]
    x = np.append(np.linspace(-15, 15, 99_999), ends).astype(np.float32)
    data = model("float[N] x", "d = Div(x, two) e = Erf(d) y = Add(one, e)", one=1.0, two=2.0)
    actual = pliant.load(data, "cpu").run({"x": x})["y"]
    expected = np.vectorize(math.erfc)(x.astype(np.float64) / -2)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2 * 2**-23)
    assert not actual[-2:].any()


def test_softplus_is_accurate_far_from_zero():
    x = np.append(np.linspace(-80, 80, 9999), [np.inf, -np.inf, np.nan]).astype(np.float32)
    actual = pliant.load(model("float[N] x", "y = Softplus(x)"), "cpu").run({"x": x})["y"]
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(actual, np.logaddexp(0, x.astype(np.float64)), rtol=4 * 2**-23)


def test_two_operations_in_one_pass_round_as_they_do_apart():
    inputs = {name: normal(7, 50, scale=k + 1) for k, name in enumerate("abc")}
    inputs["b"][2, 3] = np.nan
    body = "m = Mul(a, b) y = Add(m, c) s = Sub(a, b) z = Sub(c, s) x = Max(b, c) w = Min(a, x)"
    data = model("float[N, 50] a, float[N, 50] b, float[N, 50] c", body, "y z w")
    a, b, c = inputs.values()
    expected = {"y": a * b + c, "z": c - (a - b), "w": np.minimum(a, np.maximum(b, c))}
    np.testing.assert_equal(pliant.load(data, "cpu").run(inputs), expected)


def test_transposes_of_every_size():
    data = model("float[B, R, C] x", "t = Transpose<perm=[0, 2, 1]>(x) y = Neg(t)")
    sizes = (1, 3, 8, 11, 16, 37, 130)
    check(data, [{"x": normal(2, r, c)} for r in sizes for c in sizes], tolerance=0)
