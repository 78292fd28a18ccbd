"""Operators that are Python functions."""

import itertools

import numpy as np
import pytest
from support import assert_close, model, normal

import pliant

NUMBERS = itertools.count()


def load(inputs, body, shapes, function, device="cpu", outputs="y", **constants):
    """In `body`, OP stands for a new operator."""
    name = f"Op{next(NUMBERS)}"
    pliant.register_operator("test", name, shapes, function)
    return pliant.load(
        model(inputs, body.replace("OP", f"test.{name}"), outputs, **constants), device
    )


def smooth(x, taps, *, stride, gain, mode):
    rows = [np.correlate(row, taps, mode)[:: stride[0]] * gain for row in x]
    return np.stack(rows), x.argmax(1)


@pytest.mark.parametrize("device", ["reference", "cpu", "cuda"])
def test_its_rule_gives_shapes_and_checks_calls(device):
    engine = load(
        "float[T, N] x",
        't = Transpose(x) s, top = OP<stride=2, gain=0.5, mode="valid">(t, w) y = Neg(s)',
        "float32[N, T], [K] -> [N, (T - K) / stride + 1], int64[N]",
        smooth,
        device,
        "y top",
        w=normal(5),
    )
    for shape in [(9, 2), (300, 3), (5, 1)]:
        x = normal(*shape)
        s, top = smooth(x.T, normal(5), stride=[2], gain=np.float32(0.5), mode="valid")
        assert engine.output_shapes({"x": shape}) == {"y": s.shape, "top": top.shape}
        assert_close(engine.run({"x": x}), {"y": -s, "top": top})
    with pytest.raises(pliant.ShapeError, match="x axis 0 is 1"):
        engine.run({"x": normal(1, 2)})


def test_it_runs_in_a_loop_and_after_a_size_from_data():
    body = """w = NonZero(x) f = Cast<to=1>(w)
        y = Loop<body = b (int64 i, bool c, float[1, N] a) => (bool d, float[1, N] z) {
            d = Identity(c) z = OP(a, f) }>(trips, "", f)"""
    engine = load("float[T] x", body, "[..., N], [..., N] -> [..., N]", np.add, trips=3)
    assert_close(engine.run({"x": [0, 1, 0, 1]}), {"y": np.float32([[4, 12]])})
    assert engine.run({"x": [0]})["y"].shape == (1, 0)


def test_equal_names_are_equal_sizes():
    engine = load("float[A] a, float[B] b", "y = OP(a, b)", "[N], [N] -> []", np.dot)
    assert engine.run({"a": [1, 2], "b": [3, 4]})["y"] == 11
    with pytest.raises(pliant.ShapeError, match="to be equal"):
        engine.run({"a": [1, 2], "b": [3]})


def test_a_failure_comes_out_of_the_run_and_the_engine_survives():
    def moody(x):
        return {1: x, 2: x[:1], 3: (x, x), 4: x.astype(np.float64)}[len(x)]

    engine = load("float[T] x", "y = OP(x)", "[...] -> [...]", moody)
    for size, cause in [(2, r"\(1,\), but its rule says"), (3, "2 outputs"), (4, "gave float64")]:
        with pytest.raises(pliant.Error, match=cause):
            engine.run({"x": normal(size)})
    with pytest.raises(KeyError):
        engine.run({"x": normal(5)})
    assert_close(engine.run({"x": normal(1)}), {"y": normal(1)})


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ("", r"needs \[ at character 1"),
        ("[N]", "needs , or ->"),
        ("[N -> [N]", "needs ]"),
        ("[N] -> [M]", "the name of an input's axis at character 9"),
        ("[N] -> real[N]", "needs a type"),
        ("[N] -> [N] [N]", "or its end"),
        ("[N] -> [N / 0]", "divides by"),
        ("[N] -> [" + "(" * 99, "fewer brackets"),
        ("[N, M] -> [N]", "has rank 1, but must have 2"),
        ("int64[N] -> [N]", "is float32, but must be int64"),
        ("[N], [N] -> [N]", "input"),
        ("[N] -> [N], [N]", "its shape rule has 1 and 2"),
    ],
)
def test_a_wrong_rule_is_explained(shapes, cause):
    with pytest.raises(pliant.Error, match=cause):
        load("float[T] x", "y = OP(x)", shapes, abs)


def test_a_name_is_taken_once():
    with pytest.raises(pliant.Error, match="already an operator Relu"):
        pliant.register_operator("", "Relu", "[...] -> [...]", abs)


@pytest.mark.parametrize(
    ("attribute", "cause"),
    [
        ("k=2.0", "the attribute k, which is not one integer"),
        ("k=[2, 3]", "the attribute k, which is not one integer"),
        ('k=2, names=["a", "b"]', "its attribute names is neither"),
        ("k=2, table=float[2] {1, 2}", "its attribute table is neither"),
    ],
)
def test_an_attribute_that_would_be_lost_is_refused(attribute, cause):
    with pytest.raises(pliant.Error, match=cause):
        load("float[T] x", f"y = OP<{attribute}>(x)", "[N] -> [N * k]", abs)
