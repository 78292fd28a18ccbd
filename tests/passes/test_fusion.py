"""Each rewrite fires on the forms that exporters write, and keeps the result."""

import pytest
from support import check, kernels, model, normal

WEIGHTS = {
    "w": normal(32, 32, scale=0.2),
    "b": normal(32),
    "last": [-1],
    "two": 2.0,
    "epsilon": 1e-5,
    "half": 0.5,
    "one": 1.0,
}


def fused(body, device, inputs="float[B, T, 32] x", shapes=((1, 1, 32), (2, 19, 32)), **more):
    return kernels(
        check(
            model(inputs, body, **WEIGHTS | more),
            [{"x": normal(*shape)} for shape in shapes],
            device,
        )
    )


def test_bias_gelu_and_residual_ride_on_the_product(device):
    body = """p = MatMul(x, w) h = Add(p, b) s = Mul(h, half) e = Erf(s) f = Add(e, one)
    g = Mul(h, f) y = Add(g, x)"""
    assert fused(body, device) == {"matmul": 1}


VARIANCE = "s = Pow(d, two) v = ReduceMean(s, last) e = Add(v, epsilon) r = Sqrt(e)"


@pytest.mark.parametrize(
    "body",
    [
        f"m = ReduceMean(x, last) d = Sub(x, m) {VARIANCE} n = Div(d, r) y = Mul(n, b)",
        f"d = Identity(x) {VARIANCE} i = Reciprocal(r) n = Mul(i, d) y = Mul(n, b)",
        f"a = Add(x, b) m = ReduceMean(a, last) d = Sub(a, m) {VARIANCE} y = Div(d, r)",
    ],
    ids=["layer", "rms", "after_a_sum"],
)
def test_a_spelled_out_norm_is_one_kernel(device, body):
    assert fused(body, device) == {"norm": 1}


def test_what_only_looks_like_a_layer_norm_keeps_its_meaning():
    body = f"""other = Neg(x) m = ReduceMean(x, last) d = Sub(other, m) {VARIANCE} c = Sub(x, m)
    y = Div(c, r)"""
    assert "norm" not in fused(body, "cpu")


def test_attention_takes_its_heads_from_the_products_with_no_copy(device):
    body = """q = MatMul(x, w) k = MatMul(q, w) q4 = Reshape(q, heads) k4 = Reshape(k, heads)
    v4 = Reshape(x, heads)
    qt = Transpose<perm=[0, 2, 1, 3]>(q4) kt = Transpose<perm=[0, 2, 3, 1]>(k4)
    vt = Transpose<perm=[0, 2, 1, 3]>(v4)
    s = MatMul(qt, kt) scaled = Mul(s, half) p = Softmax(scaled) o = MatMul(p, vt)
    ot = Transpose<perm=[0, 2, 1, 3]>(o) merged = Reshape(ot, joined) y = MatMul(merged, w)"""
    assert fused(body, device, heads=[0, 0, 2, 16], joined=[0, 0, 32]) == {
        "matmul": 3,
        "attention": 1,
    }


def test_a_chain_of_convolutions_changes_layout_only_at_its_ends(device):
    body = """up = ConvTranspose<strides=[2], pads=[1, 1]>(x, u, b) a = LeakyRelu(up)
    padded = Pad(up, pads)
    c = Conv(padded, k, b) s = Add(c, up) d = Conv<pads=[1, 1]>(a, k) e = Conv<pads=[1, 1]>(s, k)
    y = Add(d, e)"""
    more = {
        "u": normal(32, 32, 4, scale=0.1),
        "k": normal(32, 32, 3, scale=0.1),
        "pads": [0, 0, 2, 0, 0, 0],
    }
    assert fused(body, device, "float[B, 32, T] x", [(1, 32, 1), (2, 32, 21)], **more) == {
        "conv": 4,
        "map": 1 if device == "cuda" else 2,  # a GPU's products store in any order
    }


def test_constants_are_folded():
    assert fused("e = Exp(w) t = Transpose(e) n = Softmax(t) y = MatMul(x, n)", "cpu") == {
        "matmul": 1
    }


def test_assignment_to_a_slice_needs_no_scatter(device):
    body = """n = Shape<end=1>(x) count = Squeeze(n) rows = Range(zero, count, step)
    column = Unsqueeze(rows, last)
    same = Mul(column, zero) third = Add(same, three) places = Concat<axis=1>(column, third)
    values = ReduceMax<keepdims=0>(x, last) y = ScatterND(x, places, values)"""
    assert fused(body, device, "float[N, 32] x", [(1, 32), (6, 32)], zero=0, step=1, three=3) == {
        "reduce": 1,
        "map": 1,
    }
