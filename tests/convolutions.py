"""Seeded random convolutions, and calls of them."""

import numpy as np
from support import model, normal

ENDINGS = [
    "y = Identity(c)",
    "y = Relu(c)",
    "y = Clip(c, low, high)",
    "s = Sigmoid(c) y = Mul(c, s)",
    "d = Conv<{attributes}>(x, w) s = Add(d, c) y = Relu(s)",
]


def random_convolution(seed):
    """Between two of width 1, so that its channels come last, as they do inside a network."""
    rng = np.random.default_rng(seed)
    axes = int(rng.choice([1, 1, 2, 3]))
    inner = int(rng.choice([3, 8, 16, 40, 150 // axes]))
    columns = int(rng.choice([1, 3, 8, 16, 24, 64, 100]))
    groups = int(rng.choice([1, 1, 1, 2, 0]))
    if not groups:
        groups, inner, columns = int(rng.choice([4, 16, 21, 260 // axes])), 1, 1
    kernel = rng.choice([1, 2, 3, 3, 3, 4, 5, 7, 11][: [9, 8, 5][axes - 1]], axes)
    dilations = rng.choice([1, 1, 2, 5], axes)
    strides = rng.choice([1, 1, 1, 2], axes)
    pads = rng.integers(0, 4, 2 * axes)
    attributes = (
        f"pads={pads.tolist()}, dilations={dilations.tolist()}, strides={strides.tolist()},"
        f" group={groups}"
    )
    ending = ENDINGS[rng.integers(len(ENDINGS))].format(attributes=attributes)
    data = model(
        f"float[B, 4, {', '.join('DHW'[:axes])}] given",
        f"x = Conv(given, v) c = Conv<{attributes}>(x, w, b) {ending} z = Conv(y, u)",
        "z",
        v=normal(groups * inner, 4, *[1] * axes, scale=0.5),
        w=normal(groups * columns, inner, *kernel, scale=(inner * kernel.prod()) ** -0.5),
        b=normal(groups * columns),
        u=normal(5, groups * columns, *[1] * axes),
        low=-0.5,
        high=1.0,
    )
    least = (kernel - 1) * dilations + 1
    sizes = [least + rng.integers(0, most, axes) for most in (1, 9, [900, 110, 20][axes - 1])]
    return data, [{"given": normal(1 + k % 2, 4, *size)} for k, size in enumerate(sizes)]
