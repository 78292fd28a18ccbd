"""Small graphs with what makes the target models hard."""

import numpy as np
import pytest
from support import check, kernels, model, normal, oracle

import pliant


def group_norm(scales):
    """A group norm written as a loop over its groups."""
    chains = "".join(
        f"""s{k} = Slice(x, from{k}, to{k}, one) m{k} = ReduceMean(s{k}, axes)
        c{k} = Sub(s{k}, m{k}) q{k} = Mul(c{k}, c{k}) v{k} = ReduceMean(q{k}, axes)
        d{k} = Sqrt(v{k}) n{k} = Div(c{k}, d{k}) g{k} = Mul(n{k}, scale{k}) """
        for k in range(len(scales))
    )
    constants = {}
    for k, scale in enumerate(scales):
        constants |= {f"from{k}": [2 * k], f"to{k}": [2 * k + 2], f"scale{k}": scale}
    pieces = ", ".join(f"g{k}" for k in range(len(scales)))
    return model(
        f"float[n,{2 * len(scales)},h,w] x",
        f"{chains} y = Concat<axis=1>({pieces})",
        one=[1],
        axes=[1, 2, 3],
        **constants,
    )


def test_an_unrolled_group_norm_takes_as_many_kernels_for_any_number_of_groups(device):
    counts = []
    for groups in (4, 16):
        calls = [{"x": normal(n, 2 * groups, h, w) + 3} for n, h, w in ((1, 1, 2), (2, 70, 90))]
        counts.append(kernels(check(group_norm([2.0] * groups), calls, device, tolerance=1e-4)))
    assert counts[0] == counts[1]


def test_chains_that_differ_are_not_rolled_together():
    check(group_norm([2.0, 2.0, 3.0, 2.0]), [{"x": normal(2, 8, 5, 3)}])


def test_a_sum_of_millions_keeps_its_accuracy(device):
    x = normal(2, 1_000_003) + 100
    engine = pliant.load(model("float[2,n] x", "y = ReduceMean(x, axes)", axes=[1]), device)
    expected = x.mean(1, np.float64, keepdims=True)
    np.testing.assert_allclose(engine.run({"x": x})["y"], expected, rtol=1e-6)


def test_weights_that_are_normalised_in_the_graph_are_folded(device):
    body = "n = ReduceL2(v, axes) u = Div(v, n) w = Mul(u, g) y = Conv(x, w)"
    data = model("float[1,128,t] x", body, v=normal(256, 128, 5), g=normal(256, 1, 1), axes=[1, 2])
    assert "reduce" not in kernels(check(data, [{"x": normal(1, 128, 9)}], device))


def test_a_phase_stays_in_float32_under_fp16():
    body = """f = Conv(x, w) l = Resize<mode="linear">(f, , down) p = CumSum(l, axis)
    m = Mul(p, hop)
        u = Resize<mode="linear">(m, , up) y = Sin(u)"""
    constants = {"down": [1, 1, 0.0033333334], "up": [1.0, 1, 300], "hop": 300.0, "axis": 2}
    data = model("float[1,1,t] x", body, w=np.ones((1, 1, 1), np.float32), **constants)
    calls = [{"x": normal(1, 1, 300 * t, scale=0.01) + 1} for t in (1, 260)]
    # The phase reaches 78,000, where float32 has steps of 0.008.
    check(data, calls, "cuda", "fp16", tolerance=0.1)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_mask_of_the_least_float_gives_no_nan(precision):
    body = """q = MatMul(x, w) k = Transpose<perm=[0,2,1]>(q) s = MatMul(q, k) off = Sub(one, mask)
        bias = Mul(off, least) b = Add(s, bias) p = Softmax(b) y = MatMul(p, q)"""
    constants = {"w": normal(64, 64, scale=0.05), "one": 1.0, "least": np.finfo(np.float32).min}
    data = model("float[2,t,64] x, float[2,t,t] mask", body, **constants)
    mask = np.tril(np.ones((2, 70, 70), np.float32))
    mask[1, 5] = 0
    check(data, [{"x": normal(2, 70, 64), "mask": mask}], "cuda", precision, tolerance=0.03)


def test_a_faint_signal_on_an_offset_survives_bf16(monkeypatch, device):
    monkeypatch.setenv("PLIANT_CPU", "bf16")
    data = model(
        "float[1, T, 9] x",
        """m = MatMul(x, mix) a = Add(m, offset) t = Transpose<perm=[0, 2, 1]>(a) c = Conv(t, w)
        y = InstanceNormalization(c, ones, ones)""",
        mix=normal(9, 1, scale=1e-3),
        offset=1.0,
        w=normal(16, 1, 20),
        ones=np.ones(16, np.float32),
    )
    check(data, [{"x": normal(1, 300, 9)}], device, "bf16", tolerance=1e-3)


def test_a_length_is_the_same_in_fp16():
    body = """h = MatMul(x, w) e = Exp(h) c = Ceil(e) s = ReduceSum<keepdims=0>(c) n = Cast<to=7>(s)
        y = Range(zero, n, one)"""
    data = model("float[t,64] x", body, w=normal(64, 16, scale=0.3), zero=0, one=1)
    inputs = {"x": normal(40, 64)}
    assert (
        pliant.load(data, "cuda", "fp16").run(inputs)["y"].shape == oracle(data)(inputs)["y"].shape
    )


def test_what_feeds_a_phase_through_a_loop_stays_in_float32():
    body = "h = MatMul(x, w) l = LSTM<hidden_size=32>(h, wi, wr) y = CumSum(l, zero)"
    weights = {"wi": normal(1, 128, 64, scale=0.2), "wr": normal(1, 128, 32, scale=0.2)}
    data = model("float[t,1,64] x", body, w=normal(64, 64, scale=0.2), zero=0, **weights)
    check(data, [{"x": normal(9, 1, 64)}], "cuda", "fp16")


def test_an_argmax_tells_close_scores_apart_in_fp16():
    body = """m = MatMul(x, w) scores = Add(m, bias) both = Concat<axis=0>(scores, scores)
        y = ArgMax<axis=1>(both) z = Add(both, both)"""
    bias = (100 + np.arange(32) * 1e-3).astype(np.float32)
    data = model("float[t,64] x", body, "y z", w=np.ones((64, 32), np.float32), bias=bias)
    assert (pliant.load(data, "cuda", "fp16").run({"x": normal(3, 64)})["y"] == 31).all()


def test_what_picks_a_token_stays_in_float32():
    body = """h = MatMul(x, w) scores = MatMul(h, head) token = ArgMax<axis=1, keepdims=0>(scores)
        y = Gather(table, token)"""
    head = normal(64, 1) + normal(64, 32, scale=1e-3)
    data = model("float[t,64] x", body, w=normal(64, 64), head=head, table=normal(32, 8))
    check(data, [{"x": normal(50, 64)}], "cuda", "fp16")


def test_a_pad_that_turns_negative_at_short_lengths(device):
    body = """t = Shape<start=1>(x) p = Sub(t, five) pads = Concat<axis=0>(zero, zero, zero, p)
        y = Pad(x, pads)"""
    data = model("float[2,t] x", body, five=[5], zero=[0])
    check(data, [{"x": normal(2, t)} for t in (3, 4, 5, 9)], device)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_phase_of_silence_is_finite(device, precision):
    body = """s = STFT(x, hop, window) re = Gather<axis=3>(s, zero) im = Gather<axis=3>(s, one)
        ratio = Div(im, re) phase = Atan(ratio)"""
    window = np.hanning(21)[:20].astype(np.float32)
    data = model("float[n,t] x", body, "re phase", hop=5, window=window, zero=0, one=1)
    levels = normal(200, 1)
    outputs = pliant.load(data, device, precision).run({"x": levels.repeat(20, 1)})
    expected = levels * np.fft.rfft(window.astype(np.float64)).real
    np.testing.assert_allclose(outputs["re"][:, 0], expected, rtol=1e-5)
    assert np.isfinite(outputs["phase"]).all()
