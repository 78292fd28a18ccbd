"""The same inputs, seed and options give the same bits, whatever ran before."""

import numpy as np
import pytest
from support import check, kernels, model, normal

import pliant

DATA = model(
    "float[B, 32, T] x",
    "n = RandomNormalLike(x) s = Add(x, n) c = Conv<pads=[1, 1]>(s, w)"
    " i = InstanceNormalization(c, g, g) t = Transpose<perm=[0,2,1]>(i) a = MatMul(t, i)"
    " p = Softmax(a) y = MatMul(p, t) total = ReduceSum(y) gram = MatMul(i, y)",
    "y total gram",
    w=normal(32, 32, 3, scale=0.1),
    g=normal(32),
)


def bits(engine, *shape):
    return [a.tobytes() for a in engine.run({"x": normal(*shape)}, seed=7).values()]


def test_earlier_runs_and_other_engines_make_no_difference(device):
    precision = "fp16" if device == "cuda" else "fp32"
    first, second = (pliant.load(DATA, device, precision) for _ in range(2))
    expected = bits(first, 2, 32, 150)
    for shape in [(3, 32, 200), (1, 32, 1), (1, 32, 77)]:
        bits(second, *shape)
        assert bits(second, 2, 32, 150) == expected


def test_the_variant_for_a_long_transform_does_not_serve_a_short_one():
    data = model("float[T] a, float[T] b, float[1, L, 1] x", "s = Add(a, b) y = DFT(x)", "s y", 17)

    def last_of(*lengths):
        engine = pliant.load(data, "cpu")
        calls = [{"a": normal(3), "b": normal(1), "x": normal(1, n, 1)} for n in lengths]
        return [engine.run(inputs)["y"].tobytes() for inputs in calls][-1]

    assert last_of(5000, 50) == last_of(50)


def test_the_number_of_threads_makes_no_difference():
    results = [bits(pliant.load(DATA, "cpu", threads=n), 2, 32, 900) for n in (1, 2, 3, 16)]
    assert results[1:] == results[:1] * 3


@pytest.mark.parametrize(
    ("operator", "indices", "updates"),
    [
        ("ScatterElements<axis=0>", (3000, 6), (3000, 6)),
        ("ScatterElements<axis=1>", (4, 3000), (4, 3000)),
        ("ScatterND", (3000, 1), (3000, 6)),
        ("ScatterND", (50, 60, 2), (50, 60)),
    ],
)
def test_the_last_of_updates_that_meet_stands(device, operator, indices, updates):
    def axes(shape):
        return ", ".join(f"n{size}" if size > 6 else str(size) for size in shape)

    data = model(
        f"float[N, 6] x, int64[{axes(indices)}] i, float[{axes(updates)}] u",
        f"y = {operator}(x, i, u)",
    )
    x, u = normal(5, 6), normal(*updates)
    i = np.random.default_rng(0).integers(-3, 3, indices)
    expected = x.copy()
    for at in np.ndindex(indices if "Elements" in operator else indices[:-1]):
        place = (
            (i[at], at[1]) if "=0" in operator else (at[0], i[at]) if "=1" in operator else i[at]
        )
        expected[tuple(place)] = u[at]
    engine = pliant.load(data, device)
    for _ in range(3):
        np.testing.assert_array_equal(engine.run({"x": x, "i": i, "u": u})["y"], expected)
    assert kernels(engine)["scatter"] == (2 if device == "cuda" else 1)


def test_a_scatter_keeps_the_largest_integer(device):
    data = model(
        "int64[N] x, int64[M] i, int64[M] u", 'y = ScatterElements<reduction="max">(x, i, u)'
    )
    rng = np.random.default_rng(0)
    x, u = (rng.integers(-(2**62), 2**62, n) for n in (900, 3000))
    check(data, [{"x": x, "i": rng.integers(0, 900, 3000), "u": u}], device)
