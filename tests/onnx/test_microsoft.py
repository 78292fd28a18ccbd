"""The operators of com.microsoft, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from support import HAS_GPU, assert_close, check, kernels, model, normal, oracle

import pliant

pytestmark = pytest.mark.parametrize("target", ["cpu", *(["cuda"] if HAS_GPU else [])])
SIZES = [(2, 5, 3), (1, 1, 6), (3, 17, 0)]  # batch, new positions, past positions


def contrib(inputs, body, outputs="y", **constants):
    proto = onnx.load_from_string(
        model(inputs, body.replace("ms.", "com.microsoft."), outputs, **constants)
    )
    proto.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return proto.SerializeToString()


def integers(low, high, *shape, dtype=np.int32):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


@pytest.mark.parametrize(
    "node",
    [
        "y = ms.Gelu(x)",
        "y = ms.FastGelu(x, b)",
        "y = ms.BiasGelu(x, b)",
        "y = ms.QuickGelu(x)",
        "y = ms.FusedMatMul<transA=1, alpha=0.5>(x, s)",
        "y = SimplifiedLayerNormalization<epsilon=0.1>(x, g)",
        'y, "", "", z = ms.SkipLayerNormalization(x, s, g, b, g)',
        'y, "", "", z = ms.SkipSimplifiedLayerNormalization<epsilon=0.1>(x, s, g, b)',
    ],
)
def test_layers(target, node):
    data = contrib(
        "float[B, S, 24] x, float[B, S, 24] s",
        node,
        "y z" if "z =" in node else "y",
        g=normal(24),
        b=normal(24, scale=2),
    )
    check(
        data, [{"x": normal(b, s, 24), "s": normal(b, s, 24, scale=2)} for b, s, _ in SIZES], target
    )


def test_embeddings(target):
    data = contrib(
        "int32[B, S] ids, int32[B, S] kinds, int32[B, S] mask",
        "y, n, z = ms.EmbedLayerNormalization(ids, kinds, w, p, k, g, b, mask)",
        "y n z",
        w=normal(50, 8),
        p=normal(20, 8),
        k=normal(2, 8),
        g=normal(8),
        b=normal(8, scale=2),
    )
    check(
        data,
        [
            {
                "ids": integers(0, 50, b, s),
                "kinds": integers(0, 2, b, s),
                "mask": integers(0, 2, b, s),
            }
            for b, s, _ in SIZES
        ],
        target,
    )


MASKS = {
    "[B]": lambda b, s, t: integers(1, t + 1, b),
    "[N]": lambda b, s, t: np.int32([t] * b + [1] * b),
    "[B, T]": lambda b, s, t: integers(0, 2, b, t) | (np.arange(t) == 0),
    "[B, S, T]": lambda b, s, t: integers(0, 2, b, s, t) | (np.arange(t) == 0),
}


@pytest.mark.parametrize(
    ("mask", "causal"), [("[B]", 0), ("[N]", 0), ("[B, T]", 1), ("[B, S, T]", 0)]
)
def test_attention(target, mask, causal):
    data = contrib(
        f"float[B, S, 24] x, int32{mask} m, float[2, B, 2, P, 32] p",
        f"y, z = ms.Attention<num_heads=2, unidirectional={causal}>(x, w, b, m, p)",
        "y z",
        w=normal(24, 192, scale=0.2),
        b=normal(192),
    )
    calls = [
        {"x": normal(b, s, 24), "m": MASKS[mask](b, s, s + p), "p": normal(2, b, 2, p, 32)}
        for b, s, p in SIZES
    ]
    assert kernels(check(data, calls, target))["attention"] == 1


@pytest.mark.parametrize("causal", [0, 1])
def test_multi_head_attention_with_a_cache(target, causal):
    data = contrib(
        "float[B, S, 64] q, float[B, S, 64] k, int32[B, T] m,"
        " float[1, 2, S, T] a, float[B, 2, P, 32] p",
        f"y, c, d = ms.MultiHeadAttention<num_heads=2, scale=0.1, unidirectional={causal}>"
        "(q, k, q, b, m, a, p, p)",
        "y c d",
        b=normal(192),
    )
    calls = [
        {
            "q": normal(b, s, 64),
            "k": normal(b, s, 64, scale=2),
            "m": MASKS["[B, T]"](b, s, s + p),
            "a": normal(1, 2, s, s + p),
            "p": normal(b, 2, p, 32),
        }
        for b, s, p in SIZES
    ]
    assert kernels(check(data, calls, target))["attention"] == 1


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("by_head", [False, True])
def test_multi_head_cross_attention(target, by_head, causal):
    data = contrib(
        f"float[B, S, 16] q, float[{'B, 2, T, 8' if by_head else 'B, T, 16'}] k",
        f"y = ms.MultiHeadAttention<num_heads=2, unidirectional={causal}>(q, k, k, b)",
        b=normal(48),
    )
    check(
        data,
        [
            {
                "q": normal(b, s, 16),
                "k": normal(b, 2, t + 1, 8) if by_head else normal(b, t + 1, 16),
            }
            for b, s, t in [*SIZES, (1, 2, 3)]
        ],
        target,
    )


@pytest.mark.parametrize(
    "node",
    [
        "y = ms.MultiHeadAttention<num_heads=2, unidirectional=1>(q, q, q, , , a)",
        "y, c, d = ms.GroupQueryAttention<num_heads=2, kv_num_heads=2>"
        "(q, q, q, , , last, total, , , , a)",
    ],
)
def test_padding_on_the_left_makes_no_nan(target, node):
    data = contrib(
        "float[1, 9, 64] q, float[1, 1, 9, 9] a", node, last=np.int32([8]), total=np.int32(9)
    )
    inputs = {"q": normal(1, 9, 64), "a": normal(1, 1, 9, 9)}
    inputs["a"][..., 0] = -np.inf
    assert np.isfinite(check(data, [inputs], target).run(inputs)["y"]).all()


@pytest.mark.parametrize(
    "attributes",
    [
        "do_rotary=0",
        "do_rotary=1, softcap=2.0",
        "do_rotary=1, rotary_interleaved=1",
        "local_window_size=3",
        "causal=0",
    ],
)
@pytest.mark.parametrize("packed", [False, True])
def test_group_query_attention(target, attributes, packed):
    operands = "x, , " if packed else "q, k, v"
    data = contrib(
        "float[B, S, 256] x, float[B, 2, P, 32] a, float[B, 2, P, 32] b,"
        " int32[B] last, int32 total",
        f"""q, k, v = Split<axis=2>(x, parts)
        y, c, d = ms.GroupQueryAttention<num_heads=4, kv_num_heads=2, {attributes}>
            ({operands}, a, b, last, total, cos, sin)""",
        "y c d",
        parts=[128, 64, 64],
        cos=np.cos(normal(40, 16)),
        sin=np.sin(normal(40, 16)),
    )
    calls = [
        {
            "x": normal(len(last), s, 256),
            "a": normal(len(last), 2, p, 32),
            "b": normal(len(last), 2, p, 32, scale=2),
            "last": np.int32(last),
            "total": np.array(max(last) + 1, np.int32),
        }
        for s, p, last in [(7, 0, [6, 6]), (1, 7, [7, 4]), (4, 9, [12]), (1, 20, [5, 8])]
    ]
    assert kernels(check(data, calls, target))["attention"] == 1


@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ("B, S, 32", "interleaved=0"),
        ("B, 4, S, 8", "interleaved=1"),
        ("B, S, 32", "num_heads=2, rotary_embedding_dim=8"),
    ],
)
@pytest.mark.parametrize("positions", ["1", "B, S"])
def test_rotary_embedding(target, shape, attributes, positions):
    data = contrib(
        f"float[{shape}] x, int64[{positions}] p",
        f"y = ms.RotaryEmbedding<{attributes}>(x, p, cos, sin)",
        cos=np.cos(normal(40, 4)),
        sin=np.sin(normal(40, 4)),
    )
    calls = [
        {
            "x": normal(b, s, 32) if "32" in shape else normal(b, 4, s, 8),
            "p": np.array([p]) if positions == "1" else integers(0, 40, b, s, dtype=np.int64),
        }
        for b, s, p in SIZES
    ]
    check(data, calls, target)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zeros", ["", "z"])
def test_matmul_n_bits(target, bits, zeros):
    data = contrib(
        "float[B, S, 80] x",
        f"y = ms.MatMulNBits<K=80, N=12, bits={bits}, block_size=32>(x, w, s, {zeros}, , b)",
        w=integers(0, 256, 12, 3, 4 * bits, dtype=np.uint8),
        s=normal(12, 3),
        z=integers(0, 256, 12, -(-3 * bits // 8), dtype=np.uint8),
        b=normal(12),
    )
    check(data, [{"x": normal(b, s, 80)} for b, s, _ in SIZES], target)


def test_a_form_that_is_missing_is_named(target):
    data = contrib(
        "float[B, S, 8] x", "y = ms.Attention<num_heads=2, do_rotary=1>(x, w)", w=normal(8, 24)
    )
    with pytest.raises(pliant.Error, match="does not support do_rotary"):
        pliant.load(data, target)


@pytest.mark.parametrize(
    "node",
    [
        "y = ms.DynamicQuantizeMatMul(x, w, s, z, b)",
        "q, t, u = DynamicQuantizeLinear(x) y = ms.MatMulIntegerToFloat(q, w, t, s, u, z, b)",
    ],
)
def test_quantised_products_to_float(target, node):
    data = contrib(
        "float[B, S, 40] x",
        node,
        w=integers(0, 256, 40, 6, dtype=np.uint8),
        s=normal(6),
        z=integers(99, 150, 6, dtype=np.uint8),
        b=normal(6, scale=9),
    )
    check(data, [{"x": normal(b, s, 40)} for b, s, _ in SIZES], target)


def test_group_query_attention_with_padding_and_given_positions(target):
    data = contrib(
        "float[B, S, 64] x, float[B, 1, P, 16] a, int32[B] last, int32 total, int64[B, S] p",
        "y, c, d = ms.GroupQueryAttention<num_heads=2, kv_num_heads=1, do_rotary=1>"
        "(x, , , a, a, last, total, cos, sin, p)",
        "y c d",
        cos=np.cos(normal(40, 8)),
        sin=np.sin(normal(40, 8)),
    )
    engine, expected = pliant.load(data, target), oracle(data)
    for s, past, last in [(6, 0, [5, 2]), (1, 6, [6, 3])]:
        inputs = {
            "x": normal(2, s, 64),
            "a": normal(2, 1, past, 16),
            "last": np.int32(last),
            "total": np.array(s + past, np.int32),
            "p": integers(0, 30, 2, s, dtype=np.int64),
        }
        actual, wanted = engine.run(inputs), expected(inputs)
        for outputs in (actual, wanted):
            outputs["y"][1, 3:] = 0  # padding
        assert_close(actual, wanted)
