"""Convolutions of every form that the kernels treat apart, on each path and at many sizes."""

import numpy as np
import pytest
from support import HAS_GPU, check, model, normal

TOLERANCES = {"fp32": 2e-5, "fp16": 4e-3, "bf16": 3e-2}
# Each reaches another tile, or splits the terms. A real GPU needs more rows to be full.
LENGTHS = [(1, 1), (2, 70), (1, 600), (3, 1100), *([(2, 40_001)] if HAS_GPU else [])]
IMAGES = [(1, 1, 2), (2, 9, 7), (1, 37, 50), *([(3, 120, 131)] if HAS_GPU else [])]
VOLUMES = [(1, 2, 1, 3), (2, 5, 9, 6), (1, 9, 17, 24), *([(1, 41, 50, 45)] if HAS_GPU else [])]

# Channels in and out, the kernel, and the attributes.
FORMS = {
    "dilated": (32, 32, (7,), "pads=[9, 9], dilations=[3]"),
    "wide": (136, 192, (3,), "pads=[1, 1]"),
    "long_sum": (520, 72, (3,), "pads=[2, 0]"),
    "one_column": (24, 1, (5,), "pads=[2, 2]"),
    "strided": (16, 40, (4,), "pads=[3, 3], strides=[2]"),
    "grouped": (32, 58, (3,), "pads=[1, 1], group=2"),
    "square": (64, 64, (3, 3), "pads=[1, 1, 1, 1]"),
    "tall": (16, 12, (3, 1), "pads=[2, 0, 2, 0], dilations=[2, 1]"),
    "eight_channels": (8, 8, (3, 3, 3), "pads=[1, 1, 1, 1, 1, 1]"),
    "cube": (32, 72, (3, 3, 3), "pads=[1, 1, 1, 1, 1, 1]"),
}


def convolve(form, precision):
    inner, columns, kernel, attributes = FORMS[form]
    axes = ", ".join("DHW"[: len(kernel)])
    depth = inner // (2 if "group" in attributes else 1)
    data = model(
        f"float[B, {inner}, {axes}] x",
        f"c = Conv<{attributes}>(x, w, b) y = LeakyRelu(c)",
        w=normal(columns, depth, *kernel, scale=(depth * np.prod(kernel)) ** -0.5),
        b=normal(columns),
    )
    sizes = [LENGTHS, IMAGES, VOLUMES][len(kernel) - 1]
    calls = [{"x": normal(batch, inner, *rest)} for batch, *rest in sizes]
    check(data, calls, "cuda", precision, TOLERANCES[precision])


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_right_in_fp16(form):
    convolve(form, "fp16")


@pytest.mark.parametrize("form", FORMS if HAS_GPU else ["long_sum", "tall", "eight_channels"])
@pytest.mark.parametrize(
    ("path", "precision"), [("", "fp32"), ("", "bf16"), ("mma", "fp16"), ("plain", "fp16")]
)
def test_other_paths_are_right_too(monkeypatch, form, path, precision):
    monkeypatch.setenv("PLIANT_CUDA", path)
    convolve(form, precision)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_transposed_convolution_feeds_one_with_no_padding(precision):
    data = model(
        "float[B, 40, T] x",
        "u = ConvTranspose<strides=[4], pads=[2, 2]>(x, w) y = Conv<dilations=[2]>(u, k)",
        w=normal(40, 8, 8, scale=0.1),
        k=normal(16, 8, 2, scale=0.2),
    )
    calls = [{"x": normal(batch, 40, length)} for batch, length in LENGTHS]
    check(data, calls, "cuda", precision, TOLERANCES[precision])


def test_padding_does_not_hide_or_spread_a_nan():
    data = model(
        "float[1, 8, H, W] x", "y = Conv<pads=[1, 1, 1, 1]>(x, w)", w=normal(8, 8, 3, 3, scale=0.1)
    )
    x = normal(1, 8, 20, 20)
    x[0, 3, 7, 8] = np.nan
    check(data, [{"x": x}], "cuda", "fp16", TOLERANCES["fp16"])


@pytest.mark.parametrize(("path", "precision"), [("", "fp16"), ("", "fp32"), ("mma", "fp16")])
def test_layers_that_share_a_kernel_keep_their_own_dilation_and_residual(
    monkeypatch, path, precision
):
    monkeypatch.setenv("PLIANT_CUDA", path)
    body = " ".join(
        f"c{k} = Conv<pads=[{3 * d}, {3 * d}], dilations=[{d}]>(h{k}, w) h{k + 1} = Add(c{k}, h{k})"
        for k, d in enumerate([1, 5, 3, 2])
    )
    data = model(
        "float[B, 64, T] x",
        f"h0 = Conv(x, v) {body} y = Conv(h4, v)",
        v=normal(64, 64, 1, scale=0.1),
        w=normal(64, 64, 7, scale=0.04),
    )
    calls = [{"x": normal(batch, 64, length)} for batch, length in LENGTHS]
    check(data, calls, "cuda", precision, TOLERANCES[precision])


@pytest.mark.parametrize(("rank", "channels"), [(1, 32), (1, 128), (2, 64), (2, 96), (3, 64)])
def test_a_residual_meets_its_own_rows_on_every_tile(rank, channels):
    pads = ", ".join("1" * 2 * rank)
    data = model(
        f"float[1, 16, {', '.join('DHW'[:rank])}] x",
        f"r = Conv(x, v) c = Conv<pads=[{pads}]>(r, w) s = Add(c, r) y = Conv(s, u)",
        v=normal(channels, 16, *[1] * rank, scale=0.25),
        w=normal(channels, channels, *[3] * rank, scale=(channels * 3**rank) ** -0.5),
        u=normal(8, channels, *[1] * rank, scale=channels**-0.5),
    )
    # Each tile is the best for some number of rows, which grows with the multiprocessors.
    counts = [round(60 * 1.5**k) for k in range(18 if HAS_GPU else 11)]
    others = (7, 15)[: rank - 1]
    sizes = sorted({-(-count // int(np.prod(others))) for count in counts})
    calls = [{"x": normal(1, 16, size, *others)} for size in sizes]
    check(data, calls, "cuda", "fp16", TOLERANCES["fp16"])


def test_an_infinity_stays_one_where_the_taps_are_padded():
    data = model("float[1, 8, T] x", "y = Conv(x, w)", w=normal(8, 8, 3, scale=0.1))
    x = normal(1, 8, 90)
    x[0, 3, 40] = np.inf
    check(data, [{"x": x}], "cuda", "fp16", TOLERANCES["fp16"])
