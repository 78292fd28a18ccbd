"""Memory stays flat over many calls."""

import numpy as np
from soak import heap_bytes, soak
from support import model, normal

import pliant

DATA = model(
    "int64[B, T] i, float[B, T, 1] x",
    "g = Gather(table, i) s = Mul(g, x) p = MatMul(s, w) y = Softmax<axis=1>(p)"
    " positive = Greater(p, s) found = NonZero(positive)",
    "y found",
    table=normal(50, 8),
    w=normal(8, 8),
)


def inputs(size):
    return {"i": np.full(size, size[1] % 50), "x": np.ones((*size, 1), np.float32)}


def test_a_hundred_thousand_calls_on_the_cpu():
    engine = pliant.load(DATA, "cpu", threads=1)
    (growth,) = soak(engine, inputs, (1, 1), (4, 60), 100_000, [heap_bytes])
    assert growth < 90_000  # a byte for each call after the warm-up
