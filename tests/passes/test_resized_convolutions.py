"""A convolution after a Resize works on the smaller tensor, and keeps the result."""

import numpy as np
import onnx
import pytest
from client_programs import environment
from support import check, command, graph_and_profile, model, normal

NEAREST = 'mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"'
LINEAR = 'mode="linear"'
BY_SIZES = """shape = Shape(x) sizes = Mul(shape, factors) up = Resize<{}>(x, , , sizes)"""
BY_SCALES = "up = Resize<{}>(x, , scales)"
BY_EXPANDING = """column = Unsqueeze(x, last) pairs = Expand(column, two) shape = Shape(x)
    sizes = Mul(shape, factors) up = Reshape(pairs, sizes)"""
COORDINATES = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def resized_convolution(resize, factors, kernel, channels=8, attributes=None):
    attributes = attributes or f"pads={[k // 2 for k in kernel] * 2}"
    return model(
        f"float[B, {channels}, {', '.join('DHW'[: len(kernel)])}] x",
        f"{resize} c = Conv<{attributes}>(up, w, b) y = LeakyRelu(c)",
        scales=[1.0, 1.0, *factors],
        factors=[1, 1, *map(int, factors)],
        last=[-1],
        two=[2],
        w=normal(12, channels // (2 if "group=2" in attributes else 1), *kernel, scale=0.1),
        b=normal(12),
    )


@pytest.fixture
def count_flops(tmp_path, monkeypatch, device):
    for name, value in environment(device).items():
        monkeypatch.setenv(name, value)

    def count(data, shape):
        (tmp_path / "m.onnx").write_bytes(data)
        sizes = "x=" + "x".join(map(str, shape))
        done = command(
            "inspect", "m.onnx", "--html", "m.html", "--device", device, "-i", sizes, cwd=tmp_path
        )
        assert done.returncode == 0, done.stderr
        _, profile = graph_and_profile((tmp_path / "m.html").read_text())
        return sum(kernel["flops"] for kernel in profile)

    return count


# The share of the products that is left on a CPU, and on a GPU.
SAVINGS = {
    "nearest": (BY_SCALES.format(NEAREST), (2, 2), (3, 3), 8, 4 / 9, 4 / 9),
    "nearest_to_sizes": (BY_SIZES.format('mode="nearest"'), (2, 2), (3, 3), 8, 4 / 9, 4 / 9),
    "nearest_in_a_volume": (BY_SCALES.format(NEAREST), (2, 2, 2), (3, 3, 3), 8, 8 / 27, 8 / 27),
    "nearest_with_one_tap": (BY_SCALES.format(NEAREST), (3,), (1,), 8, 1 / 3, 1 / 3),
    "expanded": (BY_EXPANDING, (2,), (5,), 8, 3 / 5, 3 / 5),
    "linear_with_one_tap": (BY_SIZES.format(LINEAR), (2, 2), (1, 1), 16, 1 / 4, 1 / 4),
    "linear_in_a_volume": (BY_SCALES.format(LINEAR), (2, 2, 2), (3, 3, 3), 80, 1, 1 / 2),
}


@pytest.mark.parametrize("name", SAVINGS)
def test_there_are_fewer_products(device, name, count_flops):
    resize, factors, kernel, channels, *shares = SAVINGS[name]
    data = resized_convolution(resize, factors, kernel, channels)
    shapes = [(1, channels, *[1] * len(kernel)), (2, channels, *(3, 2, 9)[-len(kernel) :])]
    calls = [{"x": normal(*shape)} for shape in shapes]
    check(data, calls, device)
    if device == "cuda" and "volume" in name:
        check(data, calls, device, "fp16", 4e-3)
    plain = 2 * 12 * np.prod([*shapes[1], *factors, *kernel])
    assert count_flops(data, shapes[1]) == round(plain * shares[device == "cuda"])


@pytest.mark.parametrize("pad", [0, 1])
@pytest.mark.parametrize("given", [(), (4, 8, 1, 1), (3, 1)])
def test_weights_may_be_the_same_for_several_taps(device, pad, given):
    body = f"w = Expand(few, shape) {BY_SCALES.format(NEAREST)} y = Conv<pads={[pad] * 4}>(up, w)"
    data = model(
        "float[1, 8, H, W] x", body, few=normal(*given), shape=[4, 8, 3, 3], scales=[1.0, 1, 2, 2]
    )
    check(data, [{"x": normal(1, 8, 3, 4)}], device)


def random_case(seed):
    rng = np.random.default_rng(seed)
    axes = int(rng.integers(1, 4))
    mode = rng.choice(["nearest", "nearest", "linear", "cubic" if axes == 2 else "linear"])
    resize = rng.choice([BY_SCALES, BY_SIZES]).format(
        f'mode="{mode}", coordinate_transformation_mode="{rng.choice(COORDINATES)}",'
        f' nearest_mode="{rng.choice(ROUNDINGS)}"'
    )
    if rng.random() < 0.3:
        resize = resize.replace("up =", "plain =") + " up = Tanh(plain)"
    factors = rng.choice([1, 2, 2, 2, 3, 4, 2.5], axes).tolist()
    kernel = rng.choice([1, 1, 2, 3, 3, 3, 4, 5], axes)
    dilations, strides = rng.choice([1, 1, 1, 1, 1, 2], (2, axes))
    attributes = (
        f"pads={rng.integers(0, 4, 2 * axes).tolist()}, dilations={dilations.tolist()},"
        f" strides={strides.tolist()}, group={rng.choice([1, 1, 2])}"
    )
    channels = 16 if rng.random() < 0.7 else int(-(-2048 // kernel.prod() // 2) * 4)
    data = resized_convolution(resize, factors, kernel.tolist(), channels, attributes)
    least = (kernel - 1) * dilations + 1
    shapes = [(1 + k, channels, *(least + rng.integers(0, 1 + 4 * k, axes))) for k in range(2)]
    if rng.random() < 0.3:
        proto = onnx.load_from_string(data)
        for axis, size in zip(
            proto.graph.input[0].type.tensor_type.shape.dim, shapes[1], strict=True
        ):
            axis.dim_value = size
        data, shapes = proto.SerializeToString(), shapes[1:]
    return data, [{"x": normal(*shape)} for shape in shapes]


@pytest.mark.parametrize("seed", range(10))
def test_random_ones_keep_the_result(seed):
    for case in range(20):
        check(*random_case(20 * seed + case))


@pytest.mark.parametrize("taps", [2, 3, 4, 5])
def test_a_nan_reaches_only_the_outputs_that_read_it(taps):
    x = normal(1, 8, 20)
    x[0, 3, 9] = np.nan
    for factor in (2, 3, 4):
        check(resized_convolution(BY_SCALES.format(NEAREST), (factor,), (taps,)), [{"x": x}])
