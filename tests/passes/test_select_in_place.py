"""On a GPU, y[mask] = f(x[mask]) needs no read-back if f takes each row alone."""

import numpy as np
import pytest
from support import check, model, normal

import pliant


def masked(function, outputs="y", width=6):
    return model(
        f"float[B, T, {width}] x, bool[B, T] allowed, int64[B, T, 1] picks",
        f"""peaks = ReduceMax<keepdims=0>(x, last) high = Greater(peaks, low)
        mask = And(high, allowed) found = NonZero(mask) places = Transpose(found)
        rows = GatherND(x, places) {function} y = ScatterND(x, places, new)""",
        outputs,
        low=-1.0,
        zero=0,
        one=1,
        first=[0],
        last=[-1],
        end=[-(2**62)],
    )


def call(batch, length, share, width=6):
    rng = np.random.default_rng([batch, length])
    mask = rng.random((batch, length)) < share
    picks = np.where(mask, rng.integers(-width, width, mask.shape), 99)
    return {"x": normal(batch, length, width), "allowed": mask, "picks": picks[..., None]}


def calls(width=6):
    return [call(*case, width) for case in [(1, 1, 1), (2, 5, 0), (3, 50, 0.5), (2, 7, 1)]]


def segments(engine):
    return int(engine.describe().split("kernels: ")[1].split()[2])


PICKING = """flags = Unsqueeze(high, last) tied = Where(flags, picks, zero)
    picked = GatherND(tied, places) values = GatherElements<axis=1>(rows, picked)
    new = Sub(rows, values)"""
ROW_BY_ROW = {
    "element_wise": "new = Tanh(rows)",
    "along_rows": "s = Softmax(rows) c = CumSum(s, one) m = ReduceMax(rows, last) new = Mul(c, m)",
    "picking": PICKING,
    "transposed": "t = Transpose(rows) s = Softmax<axis=0>(t) new = Transpose(s)",
    "counted_again": """flat = Reshape(mask, last) ones = Cast<to=7>(flat) count = ReduceSum(ones)
        columns = Transpose(rows) wide = Expand(columns, count) new = Transpose(wide)""",
    "filled": "shape = Shape(rows) new = ConstantOfShape(shape)",
}
ACROSS_ROWS = {
    "running": "new = CumSum(rows, zero)",
    "normalised": "new = Softmax<axis=0>(rows)",
    "summed": "total = ReduceSum(rows, first) new = Sub(rows, total)",
    "reversed": "new = Slice(rows, last, end, first, last)",
    "counted": "size = Size(rows) count = Cast<to=1>(size) new = Mul(rows, count)",
    "numbered": """shape = Shape(rows) count = Gather(shape, zero) all = Range(zero, count, one)
        column = Unsqueeze(all, last) numbers = Cast<to=1>(column) new = Add(rows, numbers)""",
}


@pytest.mark.parametrize("name", ROW_BY_ROW)
def test_rows_that_are_taken_alone_stay_in_place(name):
    assert segments(check(masked(ROW_BY_ROW[name]), calls(), "cuda")) == 1


@pytest.mark.parametrize("name", ACROSS_ROWS)
def test_rows_that_meet_are_gathered(name):
    assert segments(check(masked(ACROSS_ROWS[name]), calls()[2:], "cuda")) == 2


@pytest.mark.parametrize(("outputs", "width"), [("y new", 6), ("y", 33)])
def test_rows_that_are_an_output_or_long_are_gathered(outputs, width):
    assert segments(check(masked("new = Tanh(rows)", outputs, width), calls(width), "cuda")) == 2


def test_rows_that_go_to_other_places_are_gathered():
    data = model(
        "float[5, 5] x",
        """mask = Greater(x, low) found = NonZero(mask) places = Transpose(found)
        rows = GatherND(x, places) swapped = Gather<axis=1>(places, order)
        y = ScatterND(x, swapped, rows)""",
        low=0.0,
        order=[1, 0],
    )
    assert segments(check(data, [{"x": normal(5, 5)}], "cuda")) == 2


def test_a_bad_index_is_reported_only_in_a_row_that_is_selected():
    engine, inputs = pliant.load(masked(PICKING), "cuda"), call(2, 5, 0.5)
    assert np.isfinite(engine.run(inputs)["y"]).all()
    with pytest.raises(pliant.Error, match="out of range"):
        engine.run(inputs | {"allowed": np.ones((2, 5), bool)})
