"""Attention on the CPU, across its blocks of queries and keys."""

import numpy as np
import pytest
from support import check, kernels, model, normal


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
