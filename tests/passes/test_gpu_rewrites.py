"""The rewrites that save a GPU kernels or traffic fire, and keep the result."""

import numpy as np
import pytest
from support import assert_close, check, kernels, model, normal

import pliant

PRECISIONS = {"fp32": 2e-5, "fp16": 4e-3}
PROJECTIONS = {
    "matmul": "q0 = MatMul(x, a) q = Add(b, q0) k = MatMul(x, c) v0 = MatMul(x, d) v = Add(v0, e)",
    "gemm": """at = Transpose(a) q = Gemm<transB=1>(x, at, b) k = Gemm(x, c)
    v = Gemm<alpha=1.0>(x, d, e)""",
}
HEADS = "float[B, 2, T, 16] q, float[B, 2, S, 16] k, float[B, 2, S, 16] v"


def heads(batch, queries, keys):
    return {
        "q": normal(batch, 2, queries, 16),
        "k": normal(batch, 2, keys, 16, scale=1.1),
        "v": normal(batch, 2, keys, 16, scale=0.9),
    }


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("form", PROJECTIONS)
def test_products_of_one_tensor_become_one(form, precision):
    data = model(
        "float[T, 40] x",
        PROJECTIONS[form] + " kv = Concat<axis=0>(k, q) y = Softmax<axis=0>(kv) z = Softmax(v)",
        "y z",
        a=normal(40, 24, scale=0.2),
        b=normal(24),
        c=normal(40, 24, scale=0.1),
        d=normal(40, 8, scale=0.2),
        e=normal(8),
    )
    calls = [{"x": normal(rows, 40)} for rows in (1, 70)]
    assert kernels(check(data, calls, "cuda", precision, PRECISIONS[precision]))["matmul"] == 1


@pytest.mark.parametrize("first", [0, 60])
def test_a_bias_for_only_some_columns_is_not_read_for_all(first):
    data = model(
        "float[2, 8] x",
        """p = MatMul(x, a) y = Softmax(p) q = MatMul(x, c) few = Slice(q, first, last, axis)
        many = Expand(few, shape) biased = Add(many, b) z = Softmax(biased)""",
        "y z",
        a=normal(8, 8),
        c=normal(8, 64),
        b=normal(4),
        first=[first],
        last=[first + 4],
        axis=[1],
        shape=[16, 2, 4],
    )
    # Merging them would copy 64 elements of the bias.
    assert kernels(check(data, [{"x": normal(2, 8)}], "cuda"))["matmul"] == 2


NORMS = {
    "instance": "y = InstanceNormalization(x, s, b)",
    "group": """g = Reshape(x, groups) n = InstanceNormalization(g, two, two) whole = Shape(x)
    y = Reshape(n, whole)""",
}


@pytest.mark.parametrize("form", NORMS)
@pytest.mark.parametrize("mean", [0.0, 300.0])
def test_a_norm_over_space_reads_its_input_once_for_both_statistics(device, form, mean):
    data = model(
        "float[B, 16, T] h",
        "x = Conv(h, w, m) " + NORMS[form],
        w=normal(16, 16, 1, scale=0.3),
        m=np.full(16, mean, np.float32),
        s=normal(16),
        b=normal(16),
        two=[1.0, 2.0],
        groups=[0, 2, -1],
    )
    calls = [{"h": normal(*shape)} for shape in [(1, 16, 9), (2, 16, 300), (1, 16, 9000)]]
    # Rounding x alone moves it by 300 * 2^-24. Summing its squares would lose 300 times that.
    found = kernels(check(data, calls, device, tolerance=2e-5 + mean * 4e-7))
    assert "moments" in found and "reduce" not in found


@pytest.mark.parametrize("dtype", ["float", "double"])
@pytest.mark.parametrize("axes", [[0], [2], [0, 2], [0, 1, 2]])
def test_a_variance_along_any_axes(dtype, axes):
    body = "m = ReduceMean(x, axes) d = Sub(x, m) s = Mul(d, d) y = ReduceSum(s, axes)"
    data = model(f"{dtype}[A, B, C] x", body, axes=axes)
    engine = pliant.load(data, "cpu")
    assert "moments" in kernels(engine)
    for shape in [(1, 1, 1), (3, 5, 37), (1300, 2, 3), (2, 150, 7), (3, 2, 1100)]:
        x = (normal(*shape) + 10).astype(np.float32 if dtype == "float" else np.float64)
        distances = x - x.mean(tuple(axes), np.float64, keepdims=True)
        expected = np.square(distances).sum(tuple(axes), keepdims=True).astype(x.dtype)
        assert_close(engine.run({"x": x}), {"y": expected}, 2e-5 if dtype == "float" else 1e-12)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_attention_as_pytorch_exports_it_is_one_kernel(device, precision):
    data = model(
        HEADS + ", bool[B, 1, T, S] seen",
        """kt = Transpose<perm=[0, 1, 3, 2]>(k) qs = Mul(q, root) ks = Mul(kt, root)
        s = MatMul(qs, ks) mask = Where(seen, zero, hidden) m = Add(s, mask) p = Softmax(m)
        bad = IsNaN(p) safe = Where(bad, zero, p) y = MatMul(safe, v)""",
        root=0.5,
        zero=0.0,
        hidden=-np.inf,
    )
    calls = []
    for batch, queries, keys in [(1, 2, 1), (2, 70, 150)]:
        seen = normal(batch, 1, queries, keys) > -0.5
        seen[0, 0, 1] = False
        calls.append(heads(batch, queries, keys) | {"seen": seen})
    found = kernels(check(data, calls, device, precision, PRECISIONS[precision]))
    assert found["attention"] == 1 and "softmax" not in found and "matmul" not in found


@pytest.mark.parametrize("factor", [1e-6, 1e8])
def test_a_factor_that_brings_queries_into_range_is_applied_before_rounding(factor):
    data = model(
        HEADS,
        """kt = Transpose<perm=[0, 1, 3, 2]>(k) qs = Mul(q, factor) s = MatMul(qs, kt)
        p = Softmax(s) y = MatMul(p, v)""",
        factor=factor,
    )
    inputs = heads(2, 5, 70)
    inputs["q"] *= 0.25 / factor
    assert kernels(check(data, [inputs], "cuda", "fp16", PRECISIONS["fp16"]))["attention"] == 1


def test_a_mask_made_from_two_vectors_is_never_stored():
    data = model(
        HEADS + ", float[B, 1, T, 1] rows, float[B, 1, 1, S] columns",
        """both = Mul(rows, columns) off = Sub(one, both) mask = Mul(off, hidden)
        kt = Transpose<perm=[0, 1, 3, 2]>(k) s = MatMul(q, kt) m = Add(s, mask) p = Softmax(m)
        y = MatMul(p, v)""",
        one=1.0,
        hidden=-1e4,
    )
    masks = {
        "rows": np.ones((2, 1, 70, 1), np.float32),
        "columns": (normal(2, 1, 1, 90) > 0).astype(np.float32),
    }
    assert kernels(check(data, [heads(2, 70, 90) | masks], "cuda")) == {"attention": 1}


@pytest.mark.parametrize("precision", PRECISIONS)
def test_branches_are_summed_on_their_own_products(device, precision):
    branches = " ".join(
        f"c{k} = Conv<pads=[{k}, {k}]>(h, w{k}) a{k} = Relu(c{k}) "
        f"d{k} = Conv<pads=[{k}, {k}]>(a{k}, w{k}) r{k} = Add(d{k}, h) s{k} = Add(s{k - 1}, r{k})"
        for k in (1, 2, 3)
    )
    data = model(
        "float[B, 64, T] x",
        f"h = Conv(x, w0) s0 = Identity(h) {branches} y = Conv(s3, w0)",
        **{f"w{k}": normal(64, 64, 2 * k + 1, scale=0.06) for k in range(4)},
    )
    calls = [{"x": normal(*shape)} for shape in [(1, 64, 1), (2, 64, 333)]]
    found = kernels(check(data, calls, device, precision, PRECISIONS[precision]))
    assert found == {"conv": 8, "map": 1 if device == "cuda" else 2}
