"""A call that can't run is refused in the user's terms, and the engine works afterwards."""

import numpy as np
import pytest
from support import assert_close, model, normal, oracle

import pliant

DATA = model(
    "float[B, 4, T] speech, float[B, 1, T] pitch",
    "down = Conv<strides=[2], pads=[1, 1]>(pitch, w) y = Concat<axis=1>(speech, down)",
    w=normal(1, 1, 3),
)
GOOD = {"speech": normal(1, 4, 100), "pitch": normal(1, 1, 200)}


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"pitch": None}, pliant.Error, r"missing input: pitch \(float32 \[B, 1, T\]\)"),
        ({"tone": normal(1)}, pliant.Error, "no input named tone\n  its inputs are: speech, pitch"),
        ({"pitch": np.zeros((1, 1, 200))}, pliant.Error, "pitch is float64, but must be float32"),
        (
            {"pitch": normal(1, 200)},
            pliant.ShapeError,
            r"pitch has rank 2 \(1x200\), but must have rank 3",
        ),
        ({"speech": normal(1, 5, 100)}, pliant.ShapeError, "speech axis 1 is 5, but must be 4"),
        (
            {"pitch": normal(2, 1, 200)},
            pliant.ShapeError,
            "pitch axis 0 is 2, but must be 1, because speech axis 0 is 1",
        ),
    ],
)
def test_a_bad_input_is_named_and_the_engine_still_works(device, change, kind, message):
    engine = pliant.load(DATA, device)
    with pytest.raises(pliant.Error, match=message) as raised:
        engine.run({name: value for name, value in (GOOD | change).items() if value is not None})
    assert raised.type is kind
    assert_close(engine.run(GOOD), oracle(DATA)(GOOD))


def refusal(data, **shapes):
    with pytest.raises(pliant.ShapeError) as raised:
        pliant.load(data, "cpu").output_shapes(shapes)
    return str(raised.value)


def test_sizes_that_do_not_fit_get_the_input_the_node_and_a_fix():
    assert refusal(DATA, speech=(1, 4, 100), pitch=(1, 1, 100)).splitlines() == [
        "pitch axis 2 is 100, but must be 199 or 200, because speech axis 2 is 100",
        "  required by the Concat that makes y, which joins tensors"
        " whose other sizes, 100 and 50, must be equal",
        "  try: pitch 1x1x199, or speech 1x4x50",
    ]


@pytest.mark.parametrize(
    ("body", "length", "demand", "fix"),
    [
        ("a = Conv<strides=[3]>(x, w) y = Conv(a, w)", 9, "at least 17", 17),
        ("y = Reshape(x, groups)", 13, "a multiple of 4", 12),
        ("y = Reshape(x, frozen)", 13, "8", 8),
        ("t = Shape<start=2>(x) p = Slice(table, zero, t) y = Add(x, p)", 600, "at most 512", 512),
    ],
)
def test_a_rule_on_one_axis_is_put_in_its_simplest_form(body, length, demand, fix):
    data = model(
        "float[1, 1, T] x",
        body,
        w=normal(1, 1, 5),
        groups=[-1, 4],
        frozen=[2, 4],
        table=normal(512),
        zero=[0],
    )
    lines = refusal(data, x=(1, 1, length)).splitlines()
    assert (lines[0], lines[2]) == (
        f"x axis 2 is {length}, but must be {demand}",
        f"  try: x 1x1x{fix}",
    )


@pytest.mark.parametrize("bad", [10, -11, 2**40])
def test_an_index_out_of_range_is_an_error_and_not_a_stray_read(device, bad):
    engine = pliant.load(
        model("int64[T] ids", "y = Gather(table, ids)", table=normal(10, 8)), device
    )
    with pytest.raises(
        pliant.Error, match=r"(?s)ids holds an index that is out of range.*from -10 to 9"
    ):
        engine.run({"ids": [1, bad]})
    np.testing.assert_array_equal(engine.run({"ids": [9, -10]})["y"], normal(10, 8)[[9, 0]])


@pytest.mark.parametrize(
    "body",
    [
        "e = Expand(x, n) y = Gather(e, i)",
        "e = Expand(x, n) a = Abs(e) y = Gather(a, i)",
        "e = Expand(x, n) g = GatherElements(e, i) y = ReduceSum(g)",
        "e = Tile(x, n) y = Gather(e, i)",
        "e = ConstantOfShape<value = float[1] {1}>(n) y = Gather(e, i)",
        "y = Gather(ones, i)",
    ],
)
def test_an_index_is_checked_even_where_every_element_is_alike(device, body):
    data = model("float[1] x, int64[1] n, int64[M] i", body, ones=np.ones(5, np.float32))
    engine, inputs = pliant.load(data, device), {"x": [1], "n": [5]}
    with pytest.raises(pliant.Error, match="i holds an index that is out of range"):
        engine.run(inputs | {"i": [5]})
    assert engine.run(inputs | {"i": [-5]})["y"].tolist() == [1]


def test_an_index_is_checked_on_an_axis_that_a_view_adds(device):
    data = model("float[N] x, int64 i", "u = Unsqueeze(x, zero) y = Gather(u, i)", zero=[0])
    engine = pliant.load(data, device)
    with pytest.raises(pliant.Error, match="i holds an index that is out of range"):
        engine.run({"x": [3, 4], "i": 1})
    assert engine.run({"x": [3, 4], "i": -1})["y"].tolist() == [3, 4]


def test_a_size_from_data_that_does_not_fit_names_its_inputs(device):
    engine = pliant.load(
        model(
            "float[N] x, int64[2] shape, float[1] other",
            "y = Reshape(x, shape) z = Neg(other)",
            "y z",
        ),
        device,
    )
    with pytest.raises(
        pliant.ShapeError,
        match=r"(?s)values of x \(6\), shape \(2\)\n.*6 elements into a shape that holds 8",
    ):
        engine.run({"x": normal(6), "shape": [2, 4], "other": [0]})


@pytest.mark.parametrize(("size", "message"), [(2**22, "out of memory"), (2**40, "overflows")])
def test_an_absurd_size_is_refused_at_once(size, message):
    engine = pliant.load(model("int64[2] shape", "y = ConstantOfShape(shape)"), "cpu")
    with pytest.raises(pliant.Error, match=message):
        engine.run({"shape": [size, size + 1 if size > 2**22 else 4 * size + 1]})
    assert engine.run({"shape": [2, 3]})["y"].shape == (2, 3)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"device": "gpu"}, "device is"),
        ({"precision": "int8"}, "precision is"),
        ({"threads": 0}, "threads is"),
    ],
)
def test_a_wrong_option_is_named(option, message):
    with pytest.raises(pliant.Error, match=message):
        pliant.load(DATA, **option)
