"""Attention on the CPU, across its blocks of queries and keys."""

import numpy as np
import pytest
from support import assert_close, check, kernels, model, normal, oracle

import pliant


@pytest.mark.parametrize("instruction_set", ["avx512", "avx2", "plain"])
@pytest.mark.parametrize(("inner", "columns"), [(5, 70), (64, 64)])
def test_any_sizes_and_masks(monkeypatch, instruction_set, inner, columns):
    monkeypatch.setenv("PLIANT_CPU", instruction_set)
    data = model(
        f"float[B, T, {inner}] q, float[B, {inner}, S] k, float[B, S, {columns}] v, float[T, S] m",
        "s = MatMul(q, k) masked = Add(s, m) p = Softmax(masked) y = MatMul(p, v)",
    )
    calls = []
    for queries, keys in [(1, 1), (17, 5), (33, 97), (64, 300), (150, 200)]:
        # The last keys have the highest scores, and some queries see none of the first.
        mask = normal(queries, keys) + np.linspace(0, 30, keys, dtype=np.float32)
        mask[::3, : keys * 2 // 3] = -np.inf
        mask[1::7] = -np.inf
        calls.append(
            {
                "q": normal(2, queries, inner, scale=0.5),
                "k": normal(2, inner, keys),
                "v": normal(2, keys, columns),
                "m": mask,
            }
        )
    assert kernels(check(data, calls))["attention"] == 1


@pytest.mark.parametrize(
    "score",
    [
        "t = Div(s, three)",
        "u = Mul(s, minus) t = Add(m, u)",
        "u = Add(s, m) t = Div(u, three)",
        "u = Add(s, m) t = Add(u, m)",
        "u = Abs(s) t = Add(u, s)",
        "t = Div(three, s)",
        "whole = Shape(s) wide = Expand(m, whole) u = Mul(wide, three) t = Add(s, u)",
    ],
)
def test_scales_and_masks_of_the_keys_alone(score):
    data = model(
        "float[B, T, 8] q, float[B, 8, S] k, float[B, S, 8] v, float[B, 1, S] m",
        f"s = MatMul(q, k) {score} p = Softmax(t) y = MatMul(p, v)",
        three=3.0,
        minus=-0.5,
    )
    calls = []
    for queries, keys in [(1, 1), (17, 5), (150, 200)]:
        mask = normal(3, 1, keys)
        mask[1, 0, : keys * 2 // 3], mask[2] = -np.inf, -1e30
        inputs = {"q": 1 + np.abs(normal(3, queries, 8)), "k": np.abs(normal(3, 8, keys)) / 4}
        calls.append(inputs | {"v": normal(3, keys, 8), "m": mask})
    found = kernels(check(data, calls))
    assert found["attention"] == 1 and "softmax" not in found


def masked_attention(mask_shape):
    return model(
        f"float[2, 3, T, 24] q, float[2, 3, 24, S] k, float[2, 3, S, 20] v,float[{mask_shape}] m",
        "s = MatMul(q, k) u = Mul(s, scale) t = Add(u, m) p = Softmax(t) y = MatMul(p, v)",
        scale=-0.25,
    )


def heads(queries, keys):
    return {
        "q": normal(2, 3, queries, 24),
        "k": normal(2, 3, 24, keys),
        "v": normal(2, 3, keys, 20),
    }


SETTINGS = [
    ("avx512", "fp32", 2e-5),
    ("avx2", "fp32", 2e-5),
    ("bf16", "bf16", 3e-2),
    ("amx", "bf16", 3e-2),
]


@pytest.mark.parametrize(("instruction_set", "precision", "tolerance"), SETTINGS)
@pytest.mark.parametrize("batches", [(1, 1), (2, 1), (1, 3), (2, 3)])
def test_masks_that_are_level_over_whole_blocks(
    monkeypatch, instruction_set, precision, tolerance, batches
):
    monkeypatch.setenv("PLIANT_CPU", instruction_set)
    rng, calls = np.random.default_rng(0), []
    for hidden in [-np.inf, -3.4e38, -1e4, -3]:
        queries, keys = rng.integers(130, 200), rng.integers(400, 600)
        mask = np.zeros((*batches, queries, keys), np.float32)
        for each in mask.reshape(-1, queries, keys):
            each[: rng.integers(64, queries), rng.integers(1, 200) :] = hidden
            each[rng.integers(queries), rng.integers(keys)] = 4
            if hidden < -1e30:
                each[-rng.integers(1, 70) :, : keys - rng.integers(2)] = hidden
        calls.append(heads(queries, keys) | {"m": mask})
    data = masked_attention(f"{batches[0]}, {batches[1]}, T, S")
    assert kernels(check(data, calls, "cpu", precision, tolerance))["attention"] == 1


@pytest.mark.parametrize(("instruction_set", "precision", "tolerance"), SETTINGS)
@pytest.mark.parametrize("rows", ["1", "T"])
def test_what_a_mask_cannot_hide_still_counts(
    monkeypatch, instruction_set, precision, tolerance, rows
):
    monkeypatch.setenv("PLIANT_CPU", instruction_set)
    data = masked_attention(f"{rows}, S")
    engine, expected = pliant.load(data, "cpu", precision), oracle(data)
    mask = np.zeros((130 if rows == "T" else 1, 501), np.float32)
    mask[:, 20:] = -1e4
    for key in (300, 499, 500):
        for channel in (0, 19):
            call = heads(130, 501) | {"m": mask}
            call["q"][0, 0, :, channel] = -1
            call["k"][0, 0, channel, key] = 2.0**17
            call["k"][0, 1, channel, key] = np.nan
            call["v"][0, 2, key, channel] = np.inf
            call["k"][1, 0, channel, key] = 64
            call["q"][1, 0, 129, channel] = -2048
            call["q"][1, 0, :129, channel] = 0
            call["k"][1, 0, channel, :20] = 0
            assert_close(engine.run(call), expected(call), tolerance)


def test_equal_scores_stay_equal_across_the_edge_of_a_mask():
    data = model(
        "float[T, 8] q, float[8, S] k, float[S, 4] v, float[T, S] m",
        "s = MatMul(q, k) u = Div(s, root) t = Add(u, m) p = Softmax(t) y = MatMul(p, v)",
        root=8.944,
    )
    mask = np.triu(np.full((300, 300), -np.inf, np.float32), 1)
    q, k = np.abs(normal(300, 8, scale=1e8)), np.ones((8, 300), np.float32)
    assert kernels(check(data, [{"q": q, "k": k, "v": normal(300, 4), "m": mask}]))["attention"]


VIEWS = {
    "reversed": "{0} = Slice({0}0, minus, before, {1}, minus)",
    "repeated": "{0}1 = Slice({0}0, zero, one, {1}) {0}2 = Shape({0}0) {0} = Expand({0}1, {0}2)",
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("axis", ["one", "two"])
@pytest.mark.parametrize("name", "qkv")
@pytest.mark.parametrize("queries", [5, 100])
def test_operands_that_run_backwards_or_repeat(queries, name, axis, view):
    same = " ".join(f"{other} = Identity({other}0)" for other in "qkv" if other != name)
    data = model(
        f"float[2, {queries}, 8] q0, float[2, 8, 7] k0, float[2, 7, 8] v0",
        f"{same} {VIEWS[view].format(name, axis)} s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v)",
        zero=[0],
        one=[1],
        two=[2],
        minus=[-1],
        before=[-(2**62)],
    )
    inputs = {"q0": normal(2, queries, 8), "k0": normal(2, 8, 7), "v0": normal(2, 7, 8, scale=2)}
    assert kernels(check(data, [inputs]))["attention"] == 1
