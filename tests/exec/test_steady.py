"""What depends only on steady inputs is kept between runs that have one key."""

import numpy as np
import pytest
from support import assert_close, model, normal, oracle

import pliant

DATA = model(
    "float[T, 8] x, float[S, 8] context",
    """p = MatMul(context, w) keys = Tanh(p) kt = Transpose(keys) y = MatMul(x, kt)
    z = Neg(keys)""",
    "y z",
    w=normal(8, 8),
)


def call(rows, context):
    return {"x": normal(rows, 8, scale=1 + context[0, 0] ** 2), "context": context}


@pytest.mark.parametrize("device", ["cpu", "cuda", "reference"])
def test_a_key_keeps_the_results_until_it_or_a_size_changes(device):
    engine, expected = pliant.load(DATA, device, steady=["context"]), oracle(DATA)
    first, second = normal(5, 8), normal(5, 8, scale=2)
    assert_close(engine.run(call(3, first), steady_key=0), expected(call(3, first)))
    # Only a broken promise can show that the work is not done again.
    stale = expected(call(3, second) | {"context": first})
    assert_close(engine.run(call(3, second), steady_key=0), stale)
    for key, rows, context in [(1, 3, second), (1, 4, first), (None, 4, second), (None, 4, first)]:
        assert_close(engine.run(call(rows, context), steady_key=key), expected(call(rows, context)))


def test_a_steady_input_that_later_kernels_read_is_still_there(device):
    data = model("float[T] x, float[T] c", "s = Softmax(c) a = Add(x, s) y = Mul(a, c)")
    engine = pliant.load(data, device, steady="c")
    for step in range(3):
        inputs = {"x": normal(9, scale=step), "c": normal(9, scale=5).copy()}
        assert_close(engine.run(inputs, steady_key=7), oracle(data)(inputs))


def test_random_numbers_and_sizes_from_data_are_made_in_every_run(device):
    data = model(
        "float[T] c",
        """r = RandomNormalLike(c) s = Softmax(r) y = Neg(s) positive = Greater(c, zero)
        where = NonZero(positive) z = Cast<to=1>(where)""",
        "y z",
        zero=0.0,
    )
    plain, engine = pliant.load(data, device), pliant.load(data, device, steady=["c"])
    inputs = {"c": normal(20)}
    for seed in range(3):
        assert_close(engine.run(inputs, seed, steady_key=1), plain.run(inputs, seed))


def test_a_run_that_failed_keeps_nothing(device):
    data = model(
        "int64[T] ids, float[T, 4] x",
        "e = Gather(table, ids) s = Softmax(e) y = Add(s, x)",
        table=normal(3, 4),
    )
    engine = pliant.load(data, device, steady=["ids"])
    for _ in range(2):
        with pytest.raises(pliant.Error, match="ids"):
            engine.run({"ids": np.array([1, 3]), "x": normal(2, 4)}, steady_key=1)


def test_wrong_names_and_keys_are_refused():
    with pytest.raises(pliant.Error, match=r"no input named cond\n  its inputs are: x, context"):
        pliant.load(DATA, "cpu", steady=["cond"])
    with pytest.raises(TypeError):
        pliant.load(DATA, "cpu", steady=[1])
    with pytest.raises(pliant.Error, match="loaded with no steady inputs"):
        pliant.load(DATA, "cpu").run(call(1, normal(2, 8)), steady_key=1)
    with pytest.raises(pliant.Error, match="steady_key is -1"):
        pliant.load(DATA, "cpu", steady="x").run(call(1, normal(2, 8)), steady_key=-1)
