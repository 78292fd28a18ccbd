"""Each family of operators at several shapes from one engine, against ONNX Runtime."""

import itertools
import math

import list_operators
import numpy as np
import pytest
from support import check, model, normal

import pliant


def calls_of(*shapes):
    return [{"x": normal(*shape)} for shape in shapes]


CONVOLUTIONS = {
    "dilated": ("Conv<dilations=[3], pads=[6, 2]>", (20, 12, 5), 12),
    "strided": ("Conv<strides=[3], pads=[4, 4]>", (70, 5, 4), 5),
    "same": ('Conv<strides=[2], auto_pad="SAME_LOWER">', (8, 6, 4), 6),
    "grouped": ("Conv<group=3, pads=[1, 1]>", (18, 5, 3), 15),
    "depthwise": ("Conv<group=16, pads=[3, 3]>", (16, 1, 7), 16),
    "one_channel_in": ("Conv<pads=[2, 2]>", (9, 1, 5), 1),
    "one_channel_out": ("Conv<pads=[2, 2]>", (1, 32, 5), 32),
    "transposed": ("ConvTranspose<strides=[4], pads=[2, 2]>", (16, 10, 8), 16),
    "transposed_uneven": (
        "ConvTranspose<strides=[3], dilations=[2], pads=[1, 2], output_padding=[2], group=2>",
        (6, 7, 4),
        6,
    ),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions_in_one_dimension(device, name):
    op, weights, channels = CONVOLUTIONS[name]
    data = model(
        f"float[B, {channels}, T] x", f"c = {op}(x, w) y = Tanh(c)", w=normal(*weights, scale=0.2)
    )
    check(data, calls_of((1, channels, 5), (2, channels, 17), (3, channels, 130)), device)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_convolutions_in_three_dimensions(device, op):
    data = model(
        "float[B, 4, D, H, W] x",
        f"y = {op}<strides=[2, 1, 2], pads=[1, 0, 1, 1, 2, 0]>(x, w, b)",
        w=normal(4, 4, 3, 2, 3),
        b=normal(4),
    )
    check(data, calls_of((1, 4, 2, 3, 2), (2, 4, 5, 4, 7)), device)


def transposed_with_a_nan(taps, stride, dilation, pad):
    attributes = f"strides=[{stride}], dilations=[{dilation}], pads=[{pad}, 0]"
    x = normal(2, 8, 12)
    x[1, 2, 5] = np.nan
    data = model("float[B, 8, T] x", f"y = ConvTranspose<{attributes}>(x, w)", w=normal(8, 6, taps))
    return data, [{"x": x}]


@pytest.mark.parametrize("case", [(3, 1, 2, 1), (4, 4, 6, 3), (2, 3, 1, 0)])
def test_a_transposed_convolution_keeps_a_nan_to_the_outputs_that_it_reaches(device, case):
    check(*transposed_with_a_nan(*case), device)


def test_a_transposed_convolution_takes_any_stride_with_any_dilation():
    for taps, stride, dilation in itertools.product((1, 2, 3, 6), range(1, 7), range(1, 7)):
        data, calls = transposed_with_a_nan(taps, stride, dilation, (taps + stride) % 4)
        period = stride // math.gcd(stride, dilation)
        is_even = taps < period or taps % period == 0
        check(data, calls * is_even + calls_of((1, 8, 4), (3, 8, 9)))


@pytest.mark.parametrize("dilation", [1, 2])
def test_a_transposed_convolution_may_have_the_same_weights_for_every_tap(device, dilation):
    attributes = f"strides=[3], dilations=[{dilation}], pads=[1, 2]"
    body = f"w = Expand(one, shape) y = ConvTranspose<{attributes}>(x, w)"
    data = model("float[B, 8, T] x", body, one=normal(8, 8, 1), shape=[8, 8, 3])
    check(data, calls_of((1, 8, 5), (2, 8, 40)), device)


def test_a_transposed_convolution_may_have_many_weights_of_16_bits(device):
    body = """half = Cast<to=10>(x) up = ConvTranspose<strides=[2, 2], pads=[1, 1, 1, 1]>(half, w)
        y = Cast<to=1>(up)"""
    data = model("float[B, 32, H, W] x", body, w=normal(32, 40, 3, 3).astype(np.float16))
    check(data, calls_of((1, 32, 3, 4)), device, tolerance=2e-3)


def test_a_convolution_whose_weights_are_an_input(device):
    data = model("float[B, 6, T] x, float[M, 6, 3] w", "y = Conv<pads=[1, 1]>(x, w)")
    check(
        data, [{"x": normal(2, 6, t), "w": normal(m, 6, 3)} for t, m in [(4, 1), (40, 70)]], device
    )


def test_matrix_products_of_any_size_broadcast_their_batches(device):
    data = model("float[A, M, K] a, float[B, L, N] b", "y = MatMul(a, b)")
    sizes = [
        (1, 1, 1, 1, 1),
        (3, 1, 5, 7, 9),
        (1, 2, 100, 301, 67),
        (2, 2, 3, 0, 4),
        (2, 2, 0, 3, 4),
    ]
    check(data, [{"a": normal(a, m, k), "b": normal(b, k, n)} for a, b, m, k, n in sizes], device)


@pytest.mark.parametrize(
    ("name", "dtype"), [("double", np.float64), ("int64", np.int64), ("int32", np.int32)]
)
def test_matrix_products_keep_wide_and_integer_types(device, name, dtype):
    values = normal(5, 40, scale=1000).astype(dtype)
    check(
        model(f"{name}[M, K] x", "t = Transpose(x) y = MatMul(x, t)"),
        [{"x": values}],
        device,
        tolerance=1e-14,
    )


@pytest.mark.parametrize("axes", [[0], [2], [0, 2], [0, 1, 2]], ids=str)
def test_reductions_over_short_and_long_axes(device, axes):
    data = model(
        "float[A, B, C] x",
        "mean = ReduceMean(x, axes) top = ReduceMax<keepdims=0>(x, axes)",
        "mean top",
        axes=axes,
    )
    check(
        data,
        [{"x": normal(*shape) + 1} for shape in [(1, 1, 1), (3, 5, 7), (700, 2, 20), (2, 3, 9001)]],
        device,
    )


def test_norms_over_rows_of_any_length(device):
    data = model(
        "float[B, 6, T] x",
        """soft = Softmax(x) across = LogSoftmax<axis=1>(x)
        instance = InstanceNormalization(x, g, g)
        t = Transpose<perm=[0, 2, 1]>(x) layer = LayerNormalization(t, g, g)""",
        "soft across instance layer",
        g=normal(6),
    )
    check(data, calls_of((1, 6, 2), (2, 6, 45), (1, 6, 2500)), device, tolerance=1e-4)


def test_a_softmax_over_a_long_fixed_row(device):
    check(model("float[B, 3000] x", "y = Softmax(x)"), calls_of((1, 3000), (11, 3000)), device)


def test_pools(device):
    data = model(
        "float[B, 8, H, W] x",
        """top = MaxPool<kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 1], ceil_mode=1>(x)
        mean = AveragePool<kernel_shape=[7, 6], strides=[3, 1], pads=[3, 3, 3, 3]>(x)""",
        "top mean",
        opset=19,
    )
    check(data, calls_of((1, 8, 1, 2), (2, 8, 9, 14)), device)


def test_slices_pads_and_joins_with_sizes_computed_from_shapes(device):
    data = model(
        "float[B, T] x",
        """t = Shape<start=1>(x) less = Sub(t, three) pads = Concat<axis=0>(zero, less, zero, three)
        padded = Pad(x, pads) flipped = Slice(padded, last, far, one, last) half = Div(t, two)
        cut = Slice(x, half, t, one) wide = Pad<mode="edge">(cut, edges)
        y = Concat<axis=1>(flipped, wide, x)""",
        zero=[0],
        one=[1],
        two=[2],
        three=[3],
        last=[-1],
        far=[-(2**63) + 1],
        edges=[0, 2, 0, 1],
    )
    check(data, calls_of((1, 4), (2, 5), (3, 40)), device)


def test_gathers_and_scatters(device):
    data = model(
        "float[N, 5] x, int64[K] i",
        """rows = Gather(x, i) column = Unsqueeze(i, one) picked = GatherElements(x, column)
        y = ScatterND<reduction="add">(x, column, rows)""",
        "rows picked y",
        one=[1],
    )
    check(
        data,
        [
            {"x": normal(n, 5), "i": np.array(i, np.int64)}
            for n, i in [(1, [0]), (4, [3, -1, 0, 3]), (6, [])]
        ],
        device,
    )


def test_running_sums_and_positions_of_extremes(device):
    data = model(
        "float[B, T] x",
        "y = CumSum<reverse=1, exclusive=1>(x, one) i = ArgMax<axis=1>(x)",
        "y i",
        one=1,
    )
    check(data, calls_of((1, 1), (3, 100)), device)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(device, mode):
    data = model(
        "float[B, 3, H, W] x", f'y = Resize<mode="{mode}">(x, , scales)', scales=[1, 1, 2, 0.7]
    )
    check(data, calls_of((1, 3, 2, 3), (2, 3, 7, 20)), device)


def test_a_scale_of_1_leaves_an_axis_alone_though_only_a_call_gives_it():
    mode = 'coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="ceil"'
    data = model("float[1, 2, H, W] x, float[4] s", f"y = Resize<{mode}>(x, , s)", opset=13)
    check(data, [{"x": normal(1, 2, 3, 4), "s": np.float32([1, 1, 1, 2])}])


def test_integers_keep_all_their_bits_and_wrap_at_their_own_width(device):
    data = model(
        "int64[N] x",
        """big = Mul(x, factor) rest = Mod(big, modulus) part = Div(big, modulus)
        small = Cast<to=2>(x)
        square = Mul(small, small) y = Cast<to=7>(square)""",
        "rest part y",
        factor=3_000_000_007,
        modulus=1_000_003,
    )
    check(data, [{"x": np.array([0, -5, 200, 2**31 + 1])}], device)


def test_a_bidirectional_lstm_with_ragged_lengths(device):
    data = model(
        "float[T, B, 5] x, int32[B] lengths",
        'y, h, c = LSTM<hidden_size=6, direction="bidirectional">(x, w, r, b, lengths)',
        "y h c",
        w=normal(2, 24, 5),
        r=normal(2, 24, 6),
        b=normal(2, 48),
    )
    check(
        data,
        [
            {"x": normal(max(n), len(n), 5), "lengths": np.array(n, np.int32)}
            for n in [[1], [7, 3, 5]]
        ],
        device,
    )


def test_a_float16_value_equals_its_own_maximum(device):
    data = model(
        "float16[B, T] x",
        "a = Softmax(x) top = ReduceMax(a, one) y = Equal(a, top)",
        "y top",
        one=[1],
    )
    outputs = pliant.load(data, device).run({"x": normal(4, 50).astype(np.float16)})
    np.testing.assert_array_equal(outputs["y"].argmax(1), normal(4, 50).argmax(1))


def test_stft(device):
    data = model(
        "float[B, T, 1] x",
        "y = STFT(x, step, window, length)",
        step=5,
        length=20,
        window=np.hanning(20).astype(np.float32),
    )
    check(data, calls_of((1, 20, 1), (2, 333, 1)), device)


NOISE = model("float[B, T] x", "y = RandomNormalLike(x) z = RandomNormalLike(x)", "y z")


def test_noise_is_standard_normal_and_follows_the_seed(device):
    engine, x = pliant.load(NOISE, device), {"x": normal(40, 500)}
    y, z = engine.run(x, seed=1).values()
    assert abs(y.mean()) < 0.03 and abs(y.std() - 1) < 0.03 and abs((y**4).mean() - 3) < 0.2
    assert abs((y * z).mean()) < 0.03 and abs((y[:, 1:] * y[:, :-1]).mean()) < 0.03
    np.testing.assert_array_equal(engine.run(x, seed=1)["y"], y)
    np.testing.assert_allclose(pliant.load(NOISE, "reference").run(x, seed=1)["y"], y, atol=1e-5)
    assert not np.array_equal(engine.run(x, seed=2)["y"], y)
    assert not np.array_equal(engine.run(x)["y"], engine.run(x)["y"])


def test_the_manual_lists_every_operator():
    assert list_operators.PAGE.read_text() == list_operators.current_page(), (
        "run tools/list_operators.py"
    )


def test_lowerings_that_write_their_own_loop_or_branch(device):
    data = model(
        "float[B, N] x",
        "v, i = TopK(x, k) y = BitCast<to=6>(v) z = BitCast<to=6>(one)",
        "i y z",
        opset=26,
        k=[3],
        one=[1.0],
    )
    x = normal(2, 300)
    i, y, z = pliant.load(data, device).run({"x": x}).values()
    np.testing.assert_array_equal(i, np.argsort(-x)[:, :3])
    np.testing.assert_array_equal(y, np.take_along_axis(x, i, 1).view(np.int32))
    assert z.tolist() == [0x3F800000]
