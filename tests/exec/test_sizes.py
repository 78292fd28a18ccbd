"""Sizes that broadcast, are zero, depend on data, or change the graph."""

import numpy as np
import pytest
from support import check, kernels, model, normal

import pliant


def test_axes_with_different_names_broadcast_at_run_time_in_one_variant(device):
    data = model("float[A, B] a, float[C, D] b", "y = Sub(a, b)")
    shapes = [((3, 4), (3, 4)), ((1, 4), (3, 1)), ((3, 1), (1, 1)), ((0, 4), (1, 4))]
    check(data, [{"a": normal(*a), "b": normal(*b, scale=2)} for a, b in shapes], device)


def test_a_shared_name_does_not_forbid_broadcasting(device):
    data = model("float[N] a, float[N] b", "y = Sub(a, b)")
    calls = [
        {"a": normal(a), "b": normal(b, scale=2)}
        for a, b in [(1, 1), (5, 5), (1, 4), (6, 1), (2, 2)]
    ]
    check(data, calls[:2], device)
    check(data, calls, device, variants=2)


def test_a_shared_name_does_not_make_axes_equal(device):
    data = model("float[T] a, float[T] b", "twice = Concat<axis=0>(a, a) y = Add(twice, b)")
    check(data, [{"a": normal(t), "b": normal(2 * t)} for t in (1, 9)], device)


def test_arithmetic_on_shapes_needs_no_kernel():
    data = model(
        "float[B, T, 6] x",
        """s = Shape(x) b = Gather(s, zero) t = Gather(s, one) n = Mul(b, t)
        target = Concat<axis=0>(n, rest)
        r = Reshape<allowzero=1>(x, target) y = Relu(r)""",
        zero=[0],
        one=[1],
        rest=[2, 3],
    )
    engine = check(data, [{"x": normal(2, 5, 6)}, {"x": normal(0, 5, 6)}])
    assert kernels(engine) == {"map": 1}
    assert engine.output_shapes({"x": (7, 3, 6)}) == {"y": (21, 2, 3)}


def test_a_size_computed_in_float32_rounds_as_float32_does():
    data = model("float[1, 1, T] x", "y = Resize(x, , scales)", scales=[1, 1, 0.0033333334])
    engine = pliant.load(data, "cpu")
    for length in (299, 300, 600, 299 * 300 + 299, 663_600):
        expected = int(np.floor(np.float32(length) * np.float32(0.0033333334)))
        assert engine.output_shapes({"x": (1, 1, length)}) == {"y": (1, 1, expected)}


def test_a_length_that_comes_from_data(device):
    data = model(
        "float[T] durations",
        """whole = Ceil(durations) total = ReduceSum<keepdims=0>(whole)
        frames = Range(zero, total, one)
        ends = CumSum(whole, axis) column = Unsqueeze(frames, axes) y = Less(column, ends)""",
        zero=0.0,
        one=1.0,
        axis=0,
        axes=[1],
    )
    engine = check(
        data,
        [{"durations": np.array(d, np.float32)} for d in ([1.5], [0, 0], [2, 30.2, 1])],
        device,
    )
    assert engine.output_shapes({"durations": (5,)}) == {"y": (None, 5)}


def test_masked_assignment_with_none_some_or_all_selected(device):
    data = model(
        "float[B, T] x",
        """mask = Greater(x, zero) found = NonZero(mask) places = Transpose(found)
        picked = GatherND(x, places)
        roots = Sqrt(picked) y = ScatterND(x, places, roots)""",
        "y places",
        zero=0.0,
    )
    check(
        data,
        [
            {"x": x}
            for x in (normal(3, 50), -np.abs(normal(2, 3)), np.abs(normal(1, 4)), normal(0, 3))
        ],
        device,
    )


def test_a_shape_given_as_an_input(device):
    data = model("float[N] x, int64[2] shape", "r = Reshape(x, shape) y = Transpose(r)")
    check(
        data,
        [{"x": normal(12), "shape": np.array(s)} for s in ([3, 4], [2, 6], [6, -1], [3, -1])],
        device,
        variants=2,
    )


def test_a_rank_that_depends_on_a_size(device):
    data = model("float[B, 3] x", "s = Squeeze(x) y = Softmax<axis=0>(s)")
    engine = check(data, [{"x": normal(b, 3)} for b in (4, 1, 2, 1)], device, variants=2)
    assert engine.output_shapes({"x": (1, 3)}) == {"y": (3,)}


def test_axes_given_as_an_input():
    data = model("float[A, B] x, int64[1] axes", "y = ReduceSum<keepdims=0>(x, axes)")
    check(data, [{"x": normal(3, 4), "axes": np.array([axis])} for axis in (0, 1, 0)], variants=3)


def test_an_if_on_data_whose_branches_differ_in_shape(device):
    data = model(
        "float[N] x",
        """total = ReduceSum<keepdims=0>(x) positive = Greater(total, zero)
        r = If<then_branch = yes () => (float[?] a) { a = Concat<axis=0>(x, x) },
               else_branch = no () => (float[?] b) { b = Neg(x) }>(positive)
        y = Exp(r)""",
        zero=0.0,
    )
    check(data, [{"x": np.array(x, np.float32)} for x in ([1, 2], [-1, 0, -2], [3])], device)


def test_a_loop_whose_state_grows_until_the_data_stops_it(device):
    data = model(
        "float[N] x, int64 trips, float limit",
        """y, sums = Loop<body = step (int64 i, bool go, float[?] state)
        => (bool more, float[?] next, float sum) {
            sum = ReduceSum<keepdims=0>(state) count = Cast<to=1>(i) both = Add(sum, count)
            last = Unsqueeze(both, axes)
            next = Concat<axis=0>(state, last) more = Less(sum, limit) }>(trips, yes, x)""",
        "y sums",
        axes=[0],
        yes=True,
    )
    cases = [(2, 5, 1e9), (1, 90, 300), (3, 1, 0), (2, 0, 0)]
    check(
        data,
        [
            {
                "x": np.ones(n, np.float32),
                "trips": np.array(t),
                "limit": np.array(limit, np.float32),
            }
            for n, t, limit in cases
        ],
        device,
    )


def test_an_output_that_is_an_input_a_constant_or_another_output(device):
    data = model(
        "float[N] x",
        "same = Identity(x) fixed = Identity(k) y = Relu(x) again = Identity(y)",
        "same fixed y again",
        k=normal(100),
    )
    check(data, [{"x": normal(4)}], device)


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_results_do_not_depend_on_the_number_of_threads(threads):
    data = model(
        "float[B, 16, T] x",
        """c = Conv<pads=[2, 2]>(x, w) n = RandomUniformLike(c) s = Add(c, n) p = Softmax(s)
        y = ReduceSum(s)""",
        "p y",
        w=normal(80, 16, 5),
    )
    one, many = (
        pliant.load(data, "cpu", threads=n).run({"x": normal(2, 16, 900)}, seed=5)
        for n in (1, threads)
    )
    assert all(np.array_equal(one[name], many[name]) for name in one)


def test_work_from_before_a_read_back_reaches_a_kernel_after_it(device):
    data = model(
        "float[T, 8] x, int64[1] frames, float[8] speaker",
        "v = Slice(x, zero, frames) a = MatMul(v, w) s = Tanh(speaker) y = Add(a, s)",
        zero=[0],
        w=normal(8, 8),
    )
    check(
        data,
        [
            {"x": normal(5, 8), "frames": np.array([n]), "speaker": normal(8)}
            for n in (3, 2**63 - 1, -(2**63))
        ],
        device,
    )


def test_a_loop_may_start_from_an_empty_tensor_and_be_stopped_by_its_body_alone(device):
    data = model(
        "float[B, 1] x",
        """b = Shape<end=1>(x) shape = Concat<axis=0>(b, none) empty = ConstantOfShape(shape)
        y = Loop<body = step (int64 i, bool go, float[?, ?] state)
            => (bool more, float[?, ?] next) {
            next = Concat<axis=1>(state, x) more = Less(i, two) }>(nine, , empty)""",
        none=[0],
        two=2,
        nine=9,
    )
    check(data, [{"x": normal(3, 1)}], device)


def test_a_reshape_and_a_squeeze_inside_a_loop():
    data = model(
        "float[B, 6] x, int64[2] shape",
        """y, z = Loop<body = step (int64 i, bool go) => (bool more, float[?, ?] r, float[?] s) {
            r = Reshape(x, shape) q = Squeeze(x) s = Reshape(q, flat)
            more = Identity(go) }>(two, yes)""",
        "y z",
        two=2,
        yes=True,
        flat=[-1],
    )
    check(
        data,
        [{"x": normal(b, 6), "shape": np.array(s)} for b, s in [(2, [-1, 3]), (1, [2, 3])]],
        variants=2,
    )


def test_a_step_computed_from_a_size_needs_no_variant():
    data = model(
        "float[N] x",
        "n = Shape(x) step = Div(n, ten) y = Slice(x, zero, n, zero, step)",
        ten=[10],
        zero=[0],
    )
    check(data, [{"x": normal(n)} for n in range(10, 900, 11)])


def test_a_rank_that_depends_on_data_is_not_promised():
    engine = pliant.load(model("float[N] x", "found = NonZero(x) y = Squeeze(found)"), "cpu")
    assert engine.output_shapes({"x": (3,)}) == {"y": None}
    assert [engine.run({"x": x})["y"].shape for x in ([0, 1, 1], [0, 1, 0])] == [(2,), ()]


@pytest.mark.parametrize("kind", ["bool", "int32", "int64"])
@pytest.mark.parametrize("earlier", range(6))
def test_a_value_that_is_read_back_is_never_taken_for_an_input_axis(kind, earlier):
    """Each is a variable, which is known by its place in the model."""
    body = " ".join(f"x{k + 1} = Neg(x{k})" for k in range(earlier))
    use = "r = Range(zero, n, one)"
    if kind == "bool":
        use = """r = If(n) <then_branch = a () => (float p) {p = Constant<value_float=1.0>()},
                            else_branch = b () => (float q) {q = Constant<value_float=2.0>()}>"""
    data = model(
        f"float[A, B, C, D, E, F, G] x0, {kind} n",
        f"{body} {use} y = Neg(x{earlier})",
        "r y",
        zero=np.array(0, kind),
        one=np.array(1, kind),
    )
    check(data, [{"x0": normal(1, 2, 1, 2, 3, 4, 2), "n": np.array(n, kind)} for n in (0, 7)])
