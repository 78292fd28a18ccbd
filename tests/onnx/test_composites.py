"""Operators that are made of several kernels, at several shapes from one engine."""

import itertools

import numpy as np
import onnx
import pytest
from support import HAS_GPU, assert_close, check, check_with_onnx, model, normal, oracle

import pliant

# Without a GPU, "cuda" takes a second for each kernel, which is too slow for these.
DEVICES = ["cpu", *(["cuda"] if HAS_GPU else [])]
pytestmark = pytest.mark.parametrize("target", DEVICES)


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng([*shape, high - low]).integers(low, high, shape).astype(dtype)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("kind", ["float", "int64"])
def test_top_k_of_any_length_keeps_ties_in_order(target, largest, kind):
    data = model(
        f"{kind}[N, B] x, int64[1] k", f"y, i = TopK<axis=0, largest={largest}>(x, k)", "y i"
    )
    dtype = np.float32 if kind == "float" else np.int64
    sizes = [(1, 1), (2, 2), (3, 0), (7, 3), (64, 64), (129, 100), (5001, 4500)]
    check(
        data,
        [{"x": integers(-40, 40, n, 3, dtype=dtype), "k": np.array([k])} for n, k in sizes],
        target,
    )


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_of_rows_that_are_mostly_one_extreme(target, largest):
    engine = pliant.load(
        model("float[B, N] x", f"y, i = TopK<largest={largest}>(x, k)", "i", k=[9]), target
    )
    x = np.tile(normal(400), (5, 1))
    for row, fill in enumerate([np.nan, np.inf, -np.inf, 0]):
        x[row, 4:-3] = fill
    keys = np.nan_to_num(x, nan=99, posinf=98, neginf=-98) * (-1 if largest else 1)
    np.testing.assert_array_equal(engine.run({"x": x})["i"], np.argsort(keys, kind="stable")[:, :9])
    assert engine.run({"x": x[:0]})["i"].shape == (0, 9)


@pytest.mark.parametrize("length", ["N", 5])
@pytest.mark.parametrize("k", [1, 3])
def test_top_k_takes_nan_as_the_greatest(target, length, k):
    engine = pliant.load(model(f"float[{length}] x", "y, i = TopK(x, k)", "i", k=[k]), target)
    assert engine.run({"x": [1, np.nan, np.inf, np.nan, 0]})["i"].tolist() == [1, 3, 2][:k]


@pytest.mark.parametrize("attributes", ["sorted=1", "sorted=0", "axis=1", "axis=0, sorted=0"])
def test_unique(target, attributes):
    data = model("int64[A, B] x", f"y, i, v, n = Unique<{attributes}>(x)", "y i v n")
    shapes = [(1, 1), (2, 40), (40, 2), (150, 3)]
    check(data, [{"x": integers(0, 4, *shape)} for shape in shapes], target)


@pytest.mark.parametrize("centered", [0, 1])
def test_non_max_suppression(target, centered):
    data = model(
        "float[B, N, 4] b, float[B, C, N] s, int64[1] most, float[1] least",
        f"y = NonMaxSuppression<center_point_box={centered}>(b, s, most, overlap, least)",
        overlap=[0.3],
    )
    calls = [
        {
            "b": np.abs(normal(b, n, 4)),
            "s": normal(b, c, n),
            "most": np.array([most]),
            "least": np.float32([least]),
        }
        for b, c, n, most, least in [
            (2, 3, 200, 2**63 - 1, 0),
            (1, 1, 9, 2, -9),
            (1, 2, 9, 5, 9),
            (1, 2, 9, 0, 0),
            (1, 2, 0, 4, 0),
        ]
    ]
    check(data, calls, target)


EQUATIONS = {
    "bhqd,bhkd->bhqk": [(2, 3, 5, 8), (2, 3, 7, 8)],
    "bqc,bchw->bqhw": [(2, 5, 6), (2, 6, 3, 4)],
    "ij,jk,kl->li": [(3, 4), (4, 5), (5, 6)],
    "...ij,...j": [(2, 3, 4, 5), (2, 3, 5)],
    "iij,k->jk": [(3, 3, 4), (5,)],
    "ab,cb->": [(3, 4), (5, 4)],
    "bA": [(3, 4)],
    "bi,bi->b": [(1, 4), (6, 4)],
}


@pytest.mark.parametrize("equation", EQUATIONS)
def test_einsum(target, equation):
    arrays = {f"x{k}": normal(*shape) for k, shape in enumerate(EQUATIONS[equation])}
    declared = ", ".join(f"float[{', '.join('?' * x.ndim)}] {name}" for name, x in arrays.items())
    engine = pliant.load(
        model(declared, f'y = Einsum<equation="{equation}">({", ".join(arrays)})'), target
    )
    assert_close(engine.run(arrays), {"y": np.asarray(np.einsum(equation, *arrays.values()))})


@pytest.mark.parametrize(
    "equation", ["ij", "ijk,jk", "ij,jk->ii", "ij,jk->z", "i.j,jk", "ij,jk,kl", "......,jk"]
)
def test_a_wrong_equation_is_refused(target, equation):
    with pytest.raises(pliant.Error, match="Einsum"):
        pliant.load(model("float[A, B] x", f'y = Einsum<equation="{equation}">(x, x)'), target)


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample_far_outside(target, mode):
    for padding, corners in itertools.product(["zeros", "border", "reflection"], [0, 1]):
        data = model(
            "float[B, C, H, W] x, float[B, U, V, 2] g",
            f'y = GridSample<mode="{mode}", padding_mode="{padding}",'
            f" align_corners={corners}>(x, g)",
            opset=20,
        )
        calls = [
            {"x": normal(2, 3, h, w), "g": normal(2, 6, 7, 2, scale=2)} for h, w in [(5, 4), (2, 9)]
        ]
        check(data, calls, target)


@pytest.mark.parametrize(
    "attributes",
    [
        'mode="avg"',
        'mode="max"',
        "sampling_ratio=2",
        'coordinate_transformation_mode="output_half_pixel"',
    ],
)
def test_roi_align(target, attributes):
    data = model(
        "float[B, C, H, W] x, float[N, 4] r, int64[N] i",
        f"y = RoiAlign<output_height=3, output_width=2, spatial_scale=0.5, {attributes}>(x, r, i)",
    )
    calls = []
    for n in (1, 12, 0):
        corner = normal(n, 2, scale=9) + 9
        boxes = np.concatenate([corner, corner + np.abs(normal(n, 2, scale=15))], 1)
        calls.append({"x": normal(2, 3, 14, 11 + n), "r": boxes, "i": integers(0, 2, n)})
    check(data, calls, target)


def test_max_roi_pool(target):
    data = model(
        "float[B, C, H, W] x, float[N, 5] r",
        "y = MaxRoiPool<pooled_shape=[2, 3], spatial_scale=0.5>(x, r)",
    )
    boxes = np.float32([[0, 1, 3, 15, 9], [1, -6, -2, 40, 5], [1, 4, 4, 4, 4], [0, 50, 50, 60, 60]])
    check(data, [{"x": normal(2, 3, h, 9), "r": boxes} for h in (7, 12)], target)


@pytest.mark.parametrize(("inverse", "onesided"), list(itertools.product([0, 1], repeat=2)))
def test_dft_of_any_length(target, inverse, onesided):
    parts = 2 if inverse or not onesided else 1
    body = f"y = DFT<inverse={inverse}, onesided={onesided}>(x, n)"
    engine = pliant.load(model(f"float[B, T, {parts}] x, int64 n", body, opset=20), target)
    transform = [[np.fft.fft, np.fft.rfft], [np.fft.ifft, np.fft.irfft]][inverse][onesided]
    for given, length in [(1, 1), (7, 7), (12, 9), (5, 16), (2500, 2053)]:
        x = normal(2, given, parts)
        y = transform(x @ [1, 1j] if parts == 2 else x[..., 0], length)
        expected = np.stack([y.real, y.imag] if np.iscomplexobj(y) else [y], -1)
        assert_close(engine.run({"x": x, "n": length}), {"y": expected.astype(np.float32)})


RECURRENT = [
    ("RNN", 1, 'activations=["Relu", "Tanh"]'),
    ("GRU", 3, "linear_before_reset=0"),
    ("GRU", 3, "linear_before_reset=1, clip=0.7"),
    ("LSTM", 4, "input_forget=1"),
    ("LSTM", 4, "clip=0.7"),
    (
        "GRU",
        3,
        'activations=["HardSigmoid", "LeakyRelu", "Sigmoid", "Softsign"],'
        " activation_alpha=[0.3, 0.1], activation_beta=[0.4]",
    ),
]


@pytest.mark.parametrize(("op", "gates", "attributes"), RECURRENT)
def test_recurrent_networks_in_both_directions(target, op, gates, attributes):
    rest = ", h, p" if op == "LSTM" else ""
    data = model(
        "float[T, B, 5] x, int32[B] n, float[2, B, 6] h",
        f'y, last = {op}<hidden_size=6, direction="bidirectional", {attributes}>'
        f"(x, w, r, b, n, h{rest})",
        "y last",
        w=normal(2, 6 * gates, 5, scale=0.4),
        r=normal(2, 6 * gates, 6, scale=0.4),
        b=normal(2, 12 * gates),
        p=normal(2, 18),
    )
    calls = [
        {"x": normal(max(n), len(n), 5), "n": np.int32(n), "h": normal(2, len(n), 6)}
        for n in ([1], [7, 3, 5], [2, 0])
    ]
    check(data, calls, target)


def test_scan_along_other_axes_and_backwards(target):
    data = model(
        "float[B] s, float[B, T] x, float[B] k",
        """y, z = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
                       scan_output_axes=[-1], scan_output_directions=[1],
                       body=g (a, b) => (c, d) {m = Mul(a, k) c = Add(m, b) d = Neg(c)}>(s, x)""",
        "y z",
    )
    check(
        data,
        [
            {"s": normal(b), "x": normal(b, t), "k": normal(b, scale=0.5)}
            for b, t in [(1, 1), (3, 9)]
        ],
        target,
    )


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resize_with_antialias(target, mode):
    data = model(
        "float[1, 2, H, W] x, int64[4] s",
        f'y = Resize<mode="{mode}", antialias=1, exclude_outside=1>(x, , , s)',
    )
    calls = [
        {"x": normal(1, 2, *a), "s": np.array([1, 2, *b])}
        for a, b in [((40, 33), (7, 10)), ((9, 20), (14, 6))]
    ]
    check_with_onnx(data, calls, target)


def test_determinants_pivot_and_may_be_zero(target):
    engine = pliant.load(model("float[B, N, N] x", "y = Det(x)"), target)
    for x in [
        normal(3, 1, 1),
        normal(2, 9, 9),
        np.eye(4, dtype=np.float32)[None, ::-1],
        np.ones((1, 3, 3), np.float32),
        normal(2, 0, 0),
    ]:
        assert_close(engine.run({"x": x}), {"y": np.linalg.det(x)})


def test_col2im_and_deform_conv(target):
    data = model(
        "float[B, 12, L] x, int64[2] s",
        "y = Col2Im<strides=[2, 1], dilations=[1, 2], pads=[1, 0, 2, 1]>(x, s, b)",
        b=[2, 3],
    )
    check(
        data,
        [{"x": normal(2, 12, n), "s": np.array(s)} for n, s in [(12, (5, 6)), (2, (1, 4))]],
        target,
    )
    data = model(
        "float[B, 4, H, W] x, float[B, 24, U, V] o, float[B, 12, U, V] m",
        "y = DeformConv<group=2, offset_group=2, strides=[2, 1], pads=[1, 1, 1, 1]>(x, w, o, b, m)",
        opset=19,
        w=normal(6, 2, 2, 3),
        b=normal(6),
    )
    check(
        data,
        [
            {"x": normal(2, 4, 5, w), "o": normal(2, 24, 3, w, scale=2), "m": normal(2, 12, 3, w)}
            for w in (3, 6)
        ],
        target,
    )


@pytest.mark.parametrize("depth", [7, 258, 259, 4200, 17000])
def test_integer_products_are_exact_at_any_depth(target, depth):
    b = integers(-128, -120, depth, 9, dtype=np.int8)
    body = "y = MatMulInteger(a, b, za, zb)"
    for declared in (depth, "K"):
        engine = pliant.load(
            model(
                f"uint8[M, {declared}] a, int8[{declared}, 9] b, uint8 za",
                body,
                zb=np.int8([127] * 8 + [-3]),
            ),
            target,
            "fp16",
        )
        for low, zero in [(250, 0), (0, 255)]:
            a = integers(low, low + 6, 5, depth, dtype=np.uint8)
            expected = (a.astype(np.int64) - zero) @ (b - np.array([127] * 8 + [-3]))
            np.testing.assert_array_equal(engine.run({"a": a, "b": b, "za": zero})["y"], expected)


@pytest.mark.parametrize("depth", [512, 513, 8192, 8193])
def test_products_with_symmetric_weights_are_exact(target, depth):
    a, b = (
        integers(253, 256, 5, depth, dtype=np.uint8),
        integers(-128, -126, depth, 9, dtype=np.int8),
    )
    engine = pliant.load(
        model(f"uint8[M, {depth}] a", "y = MatMulInteger(a, b, , z)", b=b, z=np.int8([0] * 9)),
        target,
    )
    np.testing.assert_array_equal(engine.run({"a": a})["y"], a.astype(np.int64) @ b)


def test_quantised_convolution_by_channel(target):
    data = model(
        "uint8[B, 40, H, W] x",
        "y = QLinearConv<pads=[1, 1, 1, 1]>(x, xs, xz, w, ws, wz, ys, yz, b)",
        xs=0.02,
        xz=np.uint8(100),
        w=integers(0, 256, 6, 40, 3, 3, dtype=np.uint8),
        ws=np.abs(normal(6, scale=0.01)),
        wz=np.uint8([128] * 6),
        ys=0.5,
        yz=np.uint8(120),
        b=integers(-999, 999, 6, dtype=np.int32),
    )
    check(data, [{"x": integers(0, 256, 2, 40, h, 5, dtype=np.uint8)} for h in (1, 6)], target)


def test_dynamic_quantisation(target):
    data = model("float[N] x", "y, s, z = DynamicQuantizeLinear(x)", "y s z")
    check(
        data,
        [{"x": x} for x in (normal(999), np.abs(normal(5)), -np.abs(normal(6)), normal(4) * 0)],
        target,
    )


@pytest.mark.parametrize("number", [17, 18, 19, 20, 23])
def test_small_floats_round_as_ml_dtypes_does(target, number):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(number)
    data = model(
        "float[N] x", f"c = Cast<to={number}, saturate=0>(x) y = Cast<to=1>(c)", "c y", opset=24
    )
    x = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
    x = x[~np.isnan(x)]
    codes, y = pliant.load(data, target).run({"x": x}).values()
    np.testing.assert_array_equal(y, x.astype(dtype).astype(np.float32))
    np.testing.assert_array_equal(codes[~np.isnan(y)], x.astype(dtype).view(np.uint8)[~np.isnan(y)])


def test_arithmetic_on_a_small_float_is_refused(target):
    with pytest.raises(pliant.Error, match="does not support it on float8e4m3fn"):
        pliant.load(model("float[N] x", "c = Cast<to=17>(x) y = Add(c, c)", opset=24), target)


def test_packed_weights_survive_an_engine_file(target, tmp_path):
    weights = integers(-8, 8, 33, 31).astype(onnx.helper.tensor_dtype_to_np_dtype(22))
    data = model(
        "float[M, 33] x",
        "w = DequantizeLinear<axis=0, block_size=16>(q, s) y = MatMul(x, w)",
        opset=21,
        q=weights,
        s=normal(3, 31),
    )
    pliant.load(data, target).save(tmp_path / "saved")
    inputs = {"x": normal(4, 33)}
    assert_close(pliant.load(tmp_path / "saved", target).run(inputs), oracle(data)(inputs))


def test_a_bit_cast_keeps_every_bit(target):
    data = model(
        "int32[A, B] x", "t = Transpose(x) f = BitCast<to=1>(t) y = BitCast<to=6>(f)", opset=26
    )
    x = np.int32([[-1, 0x7F800001, 1], [-(2**31), 0x7FC12345, 77]])
    np.testing.assert_array_equal(pliant.load(data, target, "fp16").run({"x": x})["y"], x.T)


def test_dropout_and_multinomial_draw_with_the_right_chances(target):
    data = model(
        "float[N] x, float[1, 3] p",
        "y, m = Dropout(x, r, t) z = Multinomial<sample_size=9000>(p)",
        "y m z",
        r=0.25,
        t=True,
    )
    x = normal(9000)
    y, kept, z = (
        pliant.load(data, target)
        .run({"x": x, "p": np.log(np.float32([[2, 5, 3]]))}, seed=1)
        .values()
    )
    assert abs(kept.mean() - 0.75) < 0.02
    np.testing.assert_allclose(y, x * kept / 0.75, rtol=1e-6)
    np.testing.assert_allclose(np.bincount(z[0]) / 9000, [0.2, 0.5, 0.3], atol=0.02)


def test_a_write_past_the_end_of_a_cache_names_the_input(target):
    data = model(
        "float[B, 4, 2] c, float[B, S, 2] u, int64[B] starts",
        "y = TensorScatter(c, u, starts)",
        opset=24,
    )
    engine = pliant.load(data, target)
    for start in (3, -1):
        with pytest.raises(pliant.Error, match="starts"):
            engine.run({"c": normal(1, 4, 2), "u": normal(1, 2, 2), "starts": [start]})


def test_unpooling_undoes_a_pool_of_odd_sizes(target):
    window = "kernel_shape=[2, 2], strides=[2, 2]"
    body = f"p, i = MaxPool<{window}>(x) s = Shape(x) y = MaxUnpool<{window}>(p, i, s)"
    check(model("float[B, C, H, W] x", body), [{"x": normal(2, 3, h, 7)} for h in (4, 5)], target)
