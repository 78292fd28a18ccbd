"""Matrix products, convolutions and attention, on every tile size and in every precision."""

import os

import numpy as np
import pytest
from support import HAS_GPU, assert_close, check, kernels, model, normal, oracle

import pliant

TOLERANCES = {"fp32": 2e-5, "tf32": 3e-3, "fp16": 4e-3, "bf16": 3e-2}

LINEAR = model(
    "float[B, T, 72] x",
    "p = MatMul(x, w) q = Add(p, b) y = Relu(q)",
    w=normal(72, 136),
    b=normal(136),
)
ATTENTION = model(
    "float[B, 2, T, 24] q, float[B, 2, S, 24] k, float[B, 2, S, 40] v, float[B, 1, 1, S] mask",
    """kt = Transpose<perm=[0, 1, 3, 2]>(k) s = MatMul(q, kt) scaled = Mul(s, scale)
    masked = Add(scaled, mask) p = Softmax(masked) y = MatMul(p, v)""",
    scale=0.2,
)


def attention_call(batch, queries, keys, hidden):
    mask = np.zeros((batch, 1, 1, keys), np.float32)
    mask[0, ..., : keys * 2 // 3] = hidden
    return {
        "q": normal(batch, 2, queries, 24),
        "k": normal(batch, 2, keys, 24, scale=1.1),
        "v": normal(batch, 2, keys, 40),
        "mask": mask,
    }


ATTENTION_CALLS = [
    attention_call(1, 1, 1, 0),
    attention_call(2, 70, 33, -3.4e38),
    attention_call(1, 17, 150, -np.inf),
]


@pytest.mark.parametrize("precision", TOLERANCES)
def test_a_linear_layer_is_right_on_every_tile_size(precision):
    calls = [{"x": normal(b, t, 72)} for b, t in [(1, 1), (1, 33), (2, 50), (3, 131), (0, 5)]]
    check(LINEAR, calls, "cuda", precision, TOLERANCES[precision])


@pytest.mark.parametrize("precision", TOLERANCES)
def test_attention_is_fused_and_right(precision):
    engine = check(ATTENTION, ATTENTION_CALLS, "cuda", precision, TOLERANCES[precision])
    assert kernels(engine)["attention"] == 1


@pytest.mark.parametrize("precision", ["tf32", "fp16", "bf16"])
def test_lower_precisions_really_round_and_fp32_does_not(precision):
    x = {"x": normal(1, 9, 72)}
    expected = oracle(LINEAR)(x)["y"]
    errors = [
        np.abs(pliant.load(LINEAR, "cuda", p).run(x)["y"] - expected).max()
        for p in ("fp32", precision)
    ]
    lacks_it = precision == "tf32" and os.environ.get("PLIANT_CUDA") == "plain"
    assert errors[0] < 2e-5 and (errors[1] == errors[0] if lacks_it else errors[1] > 1e-3)


@pytest.mark.parametrize("path", ["mma", "plain"])
def test_the_paths_of_older_gpus_give_the_same_results(monkeypatch, path):
    monkeypatch.setenv("PLIANT_CUDA", path)
    check(LINEAR, [{"x": normal(3, 131, 72)}], "cuda", "fp16", TOLERANCES["fp16"])
    check(ATTENTION, ATTENTION_CALLS, "cuda", "fp16", TOLERANCES["fp16"])


def test_a_chain_of_convolutions_is_right_in_fp16():
    data = model(
        "float[B, 3, H, W] x",
        """a = Conv<pads=[3, 3, 3, 3], strides=[2, 2]>(x, w1, b1) r = Relu(a)
        p = MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1], strides=[2, 2]>(r)
        c = Conv<pads=[1, 1, 1, 1]>(p, w2) s = Add(c, p) y = GlobalAveragePool(s)""",
        w1=normal(16, 3, 7, 7, scale=0.1),
        b1=normal(16),
        w2=normal(16, 16, 3, 3, scale=0.1),
    )
    check(
        data,
        [{"x": normal(1, 3, 9, 14)}, {"x": normal(2, 3, 45, 41)}],
        "cuda",
        "fp16",
        TOLERANCES["fp16"],
    )


def test_what_decides_a_size_stays_exact_in_fp16():
    data = model(
        "float[T, 64] x",
        """d = MatMul(x, w) c = Ceil(d) n = ReduceSum<keepdims=0>(c) i = Cast<to=7>(n)
        y = Range(zero, i, one)""",
        w=np.abs(normal(64, 16, scale=9)),
        zero=0,
        one=1,
    )
    check(data, [{"x": np.abs(normal(5, 64))}], "cuda", "fp16")


def test_a_spelled_out_layer_norm_does_not_overflow_in_fp16():
    data = model(
        "float[T, 32] x",
        """h = MatMul(x, w) m = ReduceMean(h, last) d = Sub(h, m) s = Pow(d, two)
        v = ReduceMean(s, last)
        e = Add(v, epsilon) r = Sqrt(e) n = Div(d, r) y = MatMul(n, w)""",
        w=normal(32, 32),
        last=[-1],
        two=2.0,
        epsilon=1e-5,
    )
    check(data, [{"x": normal(3, 32, scale=300)}], "cuda", "fp16", TOLERANCES["fp16"])


def test_a_mask_constant_saturates_in_fp16():
    data = model(
        "float[T, 16] x, bool[T, 16] keep",
        """s = MatMul(x, w) masked = Where(keep, s, lowest) p = Softmax(masked)
        peak = ReduceMax(masked) y = MatMul(p, w)""",
        "y peak",
        w=normal(16, 16, scale=0.3),
        lowest=-3.4e38,
    )
    inputs = {"x": normal(2, 16), "keep": np.arange(32).reshape(2, 16) > 20}
    assert_close(
        pliant.load(data, "cuda", "fp16").run(inputs), oracle(data)(inputs), TOLERANCES["fp16"]
    )


def test_a_product_with_one_fixed_row_compiles():
    check(model("float[1, 8] x", "y = MatMul(x, w)", w=normal(8, 8)), [{"x": normal(1, 8)}], "cuda")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_long_sum_with_few_rows_is_split_and_gives_the_same_bits_each_time(precision):
    data = model(
        "float[T, 2048] x, float[T, 96] r",
        "p = MatMul(x, w) y = Add(p, r)",
        w=normal(2048, 96, scale=0.02),
    )
    calls = [{"x": normal(rows, 2048), "r": normal(rows, 96)} for rows in (1, 20, 70, 400)]
    engine = check(data, calls, "cuda", precision, TOLERANCES[precision])
    for inputs in calls[:2]:
        assert np.array_equal(engine.run(inputs)["y"], engine.run(inputs)["y"])


def test_a_product_of_two_inputs_is_right_in_fp16():
    data = model("float[B, M, K] a, float[B, K, N] b", "y = MatMul(a, b)")
    sizes = [(1, 1, 1, 1), (2, 70, 200, 37), (1, 300, 30, 260), (1, 3, 0, 4), (1, 5, 3000, 9)]
    calls = [{"a": normal(b, m, k), "b": normal(b, k, n)} for b, m, k, n in sizes]
    check(data, calls, "cuda", "fp16", TOLERANCES["fp16"], variants=1)


def test_an_exact_product_is_nearly_as_exact_in_fp16_as_in_fp32():
    data = model(
        "float[T, 1024] x", "p = MatMul(x, w) y = CumSum(p, one)", w=normal(1024, 72), one=1
    )
    check(data, [{"x": np.abs(normal(rows, 1024))} for rows in (2, 40, 300)], "cuda", "fp16", 2e-6)


@pytest.mark.parametrize("head", [8, 32, 64, 96, 128])
def test_attention_is_right_for_each_head_size_with_few_queries_and_many(head):
    data = model(
        f"float[B, T, {head}] q, float[B, S, {head}] k",
        """kt = Transpose<perm=[0, 2, 1]>(k) s = MatMul(q, kt) scaled = Mul(s, scale)
        p = Softmax(scaled) y = MatMul(p, k)""",
        scale=head**-0.5,
    )
    sizes = [(1, 3, 5), (1, 70, 200), (5, 130, 129), *([(40, 700, 333)] if HAS_GPU else [])]
    calls = [{"q": normal(b, t, head), "k": normal(b, s, head, scale=1.1)} for b, t, s in sizes]
    assert kernels(check(data, calls, "cuda", "fp16", TOLERANCES["fp16"]))["attention"] == 1


@pytest.mark.parametrize("operator", ["Sigmoid", "Tanh", "Sin", "Exp", "Softplus", "Gelu"])
@pytest.mark.parametrize("scale", [1e-3, 3.0])
def test_the_fast_forms_of_activations_lose_no_more_than_fp16_does(operator, scale):
    data = model(
        "float[T, 16] x",
        f"p = MatMul(x, same) a = {operator}(p) y = MatMul(a, same)",
        opset=20,
        same=np.eye(16, dtype=np.float32),
    )
    x = np.linspace(-scale, scale, 640).astype(np.float16).astype(np.float32).reshape(-1, 16)
    check(data, [{"x": x}], "cuda", "fp16", 1e-3)
