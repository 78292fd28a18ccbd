"""Convolutions and pools of every form that the CPU's kernels treat apart."""

import numpy as np
import pytest
from convolutions import random_convolution
from support import assert_close, check, kernels, model, normal, oracle

import pliant


@pytest.mark.parametrize("instruction_set", ["avx512", "avx2", "plain"])
@pytest.mark.parametrize("part", range(4))
def test_random_convolutions(monkeypatch, instruction_set, part):
    monkeypatch.setenv("PLIANT_CPU", instruction_set)
    for seed in range(30 * part, 30 * part + (30 if instruction_set == "avx512" else 10)):
        check(*random_convolution(seed))


@pytest.mark.parametrize("dilation", [1, 2])
@pytest.mark.parametrize("inner, columns", [(8, 1), (40, 70), (144, 240)])
def test_volumes_with_any_remainder_of_planes_and_tiles(inner, columns, dilation):
    data = model(
        "float[B, 4, D, H, W] given",
        f"x = Conv(given, v) c = Conv<pads={[dilation] * 6}, dilations={[dilation] * 3}>(x, w)"
        " y = Conv(c, u)",
        v=normal(inner, 4, 1, 1, 1),
        w=normal(columns, inner, 3, 3, 3),
        u=normal(5, columns, 1, 1, 1),
    )
    sizes = [(1 + k % 2, 4, 1 + k % 9, 1 + k * 5 % 7, 31 + k) for k in range(13)]
    check(data, [{"given": normal(*size)} for size in [*sizes, (1, 4, 6, 29, 50), (1, 4, 5, 3, 1)]])


def test_weights_are_shared_by_short_lines_and_long_ones():
    data = model(
        "float[1, 16, 18, 18] a, float[1, 16, H, W] b",
        "y = Conv(a, w) z = Conv(b, w)",
        "y z",
        w=normal(32, 16, 3, 3),
    )
    check(data, [{"a": normal(1, 16, 18, 18), "b": normal(1, 16, 9, 50)}])


def test_results_do_not_depend_on_the_number_of_threads():
    for seed in range(20):
        data, calls = random_convolution(seed)
        one, five = (pliant.load(data, "cpu", threads=n).run(calls[-1]) for n in (1, 5))
        np.testing.assert_array_equal(one["z"], five["z"])


@pytest.mark.parametrize("taps", [3, 5, 7])
def test_an_infinity_or_a_nan_reaches_only_the_outputs_that_read_it(taps):
    data = model("float[1, 16, T] x", "y = Conv(x, w)", w=normal(20, 16, taps))
    x = normal(1, 16, 500)
    x[0, 3, 77], x[0, 9, 302] = np.inf, np.nan
    check(data, [{"x": x}, {"x": normal(1, 16, 90)}])


def test_a_convolution_that_is_rounded_is_exact():
    weights = np.round(normal(16, 16, 3, scale=20))
    data = model("float[1, 16, T] x", "c = Conv(x, w) y = Floor(c)", w=weights)
    check(data, [{"x": np.round(normal(1, 16, 400, scale=20))}], tolerance=0)


@pytest.mark.parametrize("weight", [1, 1 / 48])
@pytest.mark.parametrize("test", ["Equal", "Greater"])
def test_a_convolution_of_a_mask_is_zero_in_its_holes(weight, test):
    weights = np.full((16, 16, 3), weight, np.float32)
    data = model("float[1, 16, T] x", f"c = Conv(x, w) y = {test}(c, zero)", w=weights, zero=0.0)
    check(data, [{"x": np.float32(normal(1, 1, 400) > 0.5).repeat(16, 1)}])


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("source", ["Conv(given, v)", "Identity(given)"])
def test_pools_are_right_in_either_layout(pool, source):
    data = model(
        "float[B, 20, H, W] given",
        f"x = {source} y = {pool}<kernel_shape=[3, 3], pads=[1, 1, 1, 1], strides=[2, 1]>(x)",
        v=normal(20, 20, 1, 1),
    )
    check(data, [{"given": normal(*size)} for size in [(1, 20, 1, 1), (2, 20, 31, 18)]])


def test_a_depthwise_convolution_is_one_kernel_with_its_activation():
    data = model(
        "float[B, 4, H, W] x",
        "h = Conv(x, v) d = Conv<group=32, pads=[1, 1, 1, 1]>(h, w) r = Relu(d) y = Conv(r, u)",
        v=normal(32, 4, 1, 1),
        w=normal(32, 1, 3, 3),
        u=normal(8, 32, 1, 1),
    )
    assert kernels(check(data, [{"x": normal(2, 4, 7, 9)}])) == {"conv": 2, "reduce": 1, "map": 2}


def assert_close_apart_from(place, taps, engine, expected, x):
    """In the outputs whose windows do not reach that place of the last axis."""
    apart = np.abs(np.arange(x.shape[-1] + 1 - taps) + taps // 2 - place) > taps // 2
    assert_close(
        {"y": engine.run({"x": x})["y"][..., apart]}, {"y": expected({"x": x})["y"][..., apart]}
    )


@pytest.mark.parametrize("taps", [3, 5, 7, 11])
def test_a_huge_value_does_not_disturb_the_outputs_that_do_not_read_it(taps):
    data = model("float[1, 16, T] x", "y = Conv(x, w)", w=normal(20, 16, taps, scale=0.1))
    engine, expected = pliant.load(data, "cpu"), oracle(data)
    for place in [0, *range(100, 104), *range(196, 201)]:
        x = normal(1, 16, 201)
        x[0, :, place] = -1e9
        assert_close_apart_from(place, taps, engine, expected, x)


@pytest.mark.parametrize("value", [-1e9, np.inf, np.nan])
def test_no_place_in_an_image_lets_a_value_spoil_its_neighbours(value):
    data = model("float[1, 16, H, W] x", "y = Conv(x, w)", w=normal(20, 16, 3, 3, scale=0.1))
    engine, expected = pliant.load(data, "cpu"), oracle(data)
    for place in [0, *range(12, 18), *range(34, 41)]:
        x = normal(1, 16, 5, 41)
        x[0, :, 2, place] = value
        assert_close_apart_from(place, 3, engine, expected, x)
