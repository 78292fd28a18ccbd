"""The standard's Attention: its masks, caches and windows."""

import numpy as np
import pytest
from support import assert_close, check_with_onnx, kernels, model, normal

import pliant


def test_attention_with_shared_heads_and_a_cache_is_one_kernel(device):
    data = model(
        "float[B, S, 128] q, float[B, S, 64] k, float[B, S, 64] v,"
        " float[B, 2, P, 32] a, float[B, 2, P, 32] b",
        "y, c, d = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1>(q, k, v, , a, b)",
        "y c d",
        opset=23,
    )
    calls = [
        {
            "q": normal(b, s, 128),
            "k": normal(b, s, 64),
            "v": normal(b, s, 64, scale=2),
            "a": normal(b, 2, p, 32),
            "b": normal(b, 2, p, 32, scale=2),
        }
        for b, s, p in [(2, 5, 0), (1, 1, 70), (3, 33, 9)]
    ]
    check_with_onnx(data, calls, device)
    assert kernels(pliant.load(data, device))["attention"] == 1


@pytest.mark.parametrize("opset", [23, 24])
def test_an_attention_mask_broadcasts_or_hides_the_keys_beyond_it(device, opset):
    data = model(
        "float[1, 2, S, 8] q, float[1, 2, T, 8] k, float[R, M] m",
        "y = Attention(q, k, k, m)",
        opset=opset,
    )
    calls = [
        {"q": normal(1, 2, 3, 8), "k": normal(1, 2, 5, 8), "m": normal(*m)}
        for m in [(3, 5), (1, 5), (3, 2)][: opset - 21]
    ]
    check_with_onnx(data, calls, device)


@pytest.mark.parametrize("mode", range(4))
def test_attention_gives_its_scores_at_each_stage(device, mode):
    body = f'y, "", "", z = Attention<softcap=0.5, qk_matmul_output_mode={mode}>(q, q, q, m)'
    data = model("float[1, 2, S, 8] q, float[S, S] m", body, "y z", opset=23)
    q, m = normal(1, 2, 3, 8), normal(3, 3)
    scores = q @ q.swapaxes(2, 3) / np.float32(8**0.5)
    capped = np.tanh(scores * 2) / 2
    weights = np.exp(capped + m) / np.exp(capped + m).sum(-1, keepdims=True)
    expected = {"y": weights @ q, "z": [scores, capped, capped + m, weights][mode]}
    assert_close(pliant.load(data, device).run({"q": q, "m": m}), expected)


def attend(q, k, seen):
    """The weights and the result, where the keys are the values too."""
    weights = np.exp(q.astype(np.float64) @ k.swapaxes(2, 3) / q.shape[3] ** 0.5) * seen
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    return weights.astype(np.float32), (weights @ k).astype(np.float32)


@pytest.mark.parametrize(
    ("cache", "causal", "left", "right"),
    [
        ("none", 1, 2, -1),
        ("none", 0, 0, 3),
        ("none", 0, 2**63 - 1, 0),
        ("past", 0, 4, 1),
        ("counts", 1, -1, -1),
        ("counts", 0, 1, 2),
    ],
)
def test_windows_and_causal_masks_follow_the_cache(device, cache, causal, left, right):
    declared, given = {
        "none": ("", ""),
        "past": (", float[B, 2, P, 32] p", ", , p, p"),
        "counts": (", int64[B] n", ", , , , n"),
    }[cache]
    data = model(
        f"float[B, 2, S, 32] q, float[B, 2, T, 32] k{declared}",
        f"y = Attention<is_causal={causal}, left_window_size={left}, right_window_size={right}>"
        f"(q, k, k{given})",
        opset=25,
    )
    engine = pliant.load(data, device)
    assert kernels(engine)["attention"] == 1
    for queries, keys in [(1, 9), (9, 4), (35, 70)]:
        q, k = normal(3, 2, queries, 32), normal(3, 2, keys, 32, scale=0.9)
        inputs, counts, before = {"q": q, "k": k}, keys, 0
        if cache == "past":
            inputs["p"] = normal(3, 2, 5, 32)
            k, counts, before = np.concatenate([inputs["p"], k], 2), keys + 5, 5
        if cache == "counts":
            inputs["n"] = np.array([keys, 0, 3])
            counts = inputs["n"][:, None, None, None]
            before = counts - queries
        key = np.arange(k.shape[2])
        ahead = key - np.arange(queries)[:, None] - before
        seen = (key < counts) & (ahead <= 0 if causal else True)
        seen = seen & ((left < 0) | (-ahead <= left)) & ((right < 0) | (ahead <= right))
        assert_close(engine.run(inputs), {"y": attend(q, k, seen)[1]})


def test_a_window_below_minus_one_is_refused():
    data = model("float[1, 2, S, 8] q", "y = Attention<left_window_size=-2>(q, q, q)", opset=25)
    with pytest.raises(pliant.Error, match="left_window_size must be -1 or more"):
        pliant.load(data, "cpu")


@pytest.mark.parametrize(
    ("mask", "outputs", "narrow"),
    [
        ("m = Identity(seen)", "y", False),
        ("m = Where(seen, zero, never)", "y", True),
        ("m = Where(seen, zero, never)", "y z", False),
    ],
)
def test_a_query_that_sees_no_key_gives_zeros_and_a_nan_stays_one(device, mask, outputs, narrow):
    named = outputs.replace(" ", ', "", "", ')
    data = model(
        "float[B, 2, S, 32] q, float[B, 2, S, 32] k, bool[B, 1, 1, S] seen",
        f"{mask} {named} = Attention<is_causal=1, qk_matmul_output_mode=3>(q, k, k, m)",
        outputs,
        opset=23,
        zero=0.0,
        never=-np.inf,
    )
    q, k = normal(3, 2, 40, 32), normal(3, 2, 40, 32, scale=0.9)
    q[0, 1, 20, 5] = np.nan
    seen = np.arange(40) >= np.array([0, 7, 40])[:, None, None, None]  # padded on the left
    z, y = attend(q, k, seen & np.tri(40, dtype=bool))
    precision = {"cpu": "bf16", "cuda": "fp16"}[device] if narrow else "fp32"
    result = pliant.load(data, device, precision).run({"q": q, "k": k, "seen": seen})
    assert not result["y"][1, :, :7].any() and not result["y"][2].any()
    expected = {"y": y, "z": z}
    assert_close(
        result, {name: expected[name] for name in outputs.split()}, 1e-2 if narrow else 2e-5
    )


def test_a_mask_that_is_computed_is_never_stored():
    data = model(
        "float[1, 1, S, 32] q, int64[S] at, bool[1, 1, 1, S] real",
        "down = Unsqueeze(at, last) before = LessOrEqual(at, down) seen = And(before, real)"
        " m = Where(seen, zero, never) y = Attention(q, q, q, m)",
        opset=23,
        last=[1],
        zero=0.0,
        never=-np.inf,
    )
    q, at = normal(1, 1, 3000, 32), np.arange(3000)
    engine = pliant.load(data, "cpu", threads=1, memory_limit=4 << 20)
    result = engine.run({"q": q, "at": at, "real": (at > 4)[None, None, None]})
    assert_close(result, {"y": attend(q, q, np.tri(3000, dtype=bool) & (at > 4))[1]})
