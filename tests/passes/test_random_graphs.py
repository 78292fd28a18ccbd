"""Seeded random graphs with dynamic sizes. Optimised or not, they must give what NumPy does."""

import os

import numpy as np
import pytest
from support import HAS_GPU, assert_close, model, normal

import pliant


class Graph:
    """Grows a graph and, at the same time, its values for a few sets of input sizes."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        channels = int(self.rng.choice([1, 3, 8, 16, 20]))
        self.inputs = [normal(b, channels, t) for b, t in [(2, 7), (1, 1), (3, 34)]]
        self.declaration = f"float[B, {channels}, T] x"
        self.values = {"x": [x.astype(np.float64) for x in self.inputs]}
        self.lines, self.constants = [], {}

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def constant(self, value):
        name = f"k{len(self.constants)}"
        self.constants[name] = value
        return name

    def line(self, text):
        self.lines.append(f"t{len(self.lines)} = {text}")
        return f"t{len(self.lines) - 1}"

    def node(self, text, function, *operands):
        results = [
            function(*arrays)
            for arrays in zip(*(self.values[name] for name in operands), strict=True)
        ]
        if all(0 < result.size < 60_000 and 1 <= result.ndim <= 5 for result in results):
            self.values[self.line(text)] = results

    def fixed_size(self, x, axis):
        sizes = {array.shape[axis] for array in self.values[x]}
        return sizes.pop() if len(sizes) == 1 else None

    def weights(self, *shape):
        return (self.rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]) + shape[0])).astype(
            np.float32
        )

    def unary(self, x, _):
        op, function = self.pick(
            [
                ("Tanh", np.tanh),
                ("Neg", np.negative),
                ("Relu", lambda a: np.maximum(a, 0)),
                ("Sin", np.sin),
            ]
        )
        self.node(f"{op}({x})", function, x)

    def binary(self, x, _):
        def fits(other):
            pairs = zip(self.values[x], self.values[other], strict=True)
            return all(
                m == n or 1 in (m, n)
                for a, b in pairs
                for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False)
            )

        other = self.pick([name for name in self.values if fits(name)])
        op, function = self.pick([("Add", np.add), ("Mul", np.multiply), ("Max", np.maximum)])
        self.node(f"{op}({x}, {other})", function, x, other)

    def transpose(self, x, _):
        order = self.rng.permutation(self.values[x][0].ndim).tolist()
        self.node(f"Transpose<perm={order}>({x})", lambda a: a.transpose(order), x)

    def shape_with(self, x, start, end, middle):
        before, after = self.line(f"Shape<end={start}>({x})"), self.line(f"Shape<start={end}>({x})")
        return self.line(f"Concat<axis=0>({before}, {self.constant(middle)}, {after})")

    def merge(self, x, axis):
        target = self.shape_with(x, axis, axis + 2, [-1])
        self.node(
            f"Reshape({x}, {target})",
            lambda a: a.reshape(*a.shape[:axis], -1, *a.shape[axis + 2 :]),
            x,
        )

    def split(self, x, axis):
        parts = self.pick(
            [n for n in (1, 2, 3, 4, 8) if all(a.shape[axis] % n == 0 for a in self.values[x])]
        )
        middle = self.pick([[parts, -1], [-1, parts]])
        target = self.shape_with(x, axis, axis + 1, middle)
        self.node(
            f"Reshape({x}, {target})",
            lambda a: a.reshape(*a.shape[:axis], *middle, *a.shape[axis + 1 :]),
            x,
        )

    def slice(self, x, axis):
        start, end, step = self.pick(
            [(0, 5, 1), (-3, 2**62, 1), (0, 99, 2), (-1, -(2**62), -1), (1, -1, 1), (4, -99, -3)]
        )
        bounds = ", ".join(self.constant([value]) for value in (start, end, axis, step))
        self.node(
            f"Slice({x}, {bounds})",
            lambda a: a[(slice(None),) * axis + (slice(start, end, step),)],
            x,
        )

    def pad(self, x, axis):
        mode, amounts = (
            self.pick(["constant", "edge", "reflect"]),
            self.rng.integers(0, 4, 2).tolist(),
        )
        widths = [amounts if k == axis else (0, 0) for k in range(self.values[x][0].ndim)]
        self.node(
            f'Pad<mode="{mode}">({x}, {self.constant(amounts)}, , {self.constant([axis])})',
            lambda a: np.pad(a, widths, mode),
            x,
        )

    def concat(self, x, axis):
        def rest(name):
            return [(a.ndim, a.shape[:axis], a.shape[axis + 1 :]) for a in self.values[name]]

        other = self.pick([name for name in self.values if rest(name) == rest(x)])
        self.node(
            f"Concat<axis={axis}>({x}, {other})",
            lambda a, b: np.concatenate([a, b], axis),
            x,
            other,
        )

    def reduce(self, x, axis):
        (op, function), keep = (
            self.pick([("ReduceMean", np.mean), ("ReduceMax", np.max)]),
            self.pick([0, 1, 1]),
        )
        self.node(
            f"{op}<keepdims={keep}>({x}, {self.constant([axis])})",
            lambda a: function(a, axis, keepdims=bool(keep)),
            x,
        )

    def softmax(self, x, axis):
        self.node(
            f"Softmax<axis={axis}>({x})",
            lambda a: (e := np.exp(a - a.max(axis, keepdims=True))) / e.sum(axis, keepdims=True),
            x,
        )

    def gather(self, x, axis):
        indices = self.pick([[0, -1, 0], [[-1], [0]], -1])
        self.node(
            f"Gather<axis={axis}>({x}, {self.constant(indices)})",
            lambda a: np.take(a, indices, axis),
            x,
        )

    def linear(self, x, _):
        if size := self.fixed_size(x, -1):
            w = self.weights(size, self.pick([1, 8, 16, 70]))
            self.node(f"MatMul({x}, {self.constant(w)})", lambda a: a @ w, x)

    def product(self, x, _):
        def fits(other):
            pairs = zip(self.values[x], self.values[other], strict=True)
            return all(
                b.ndim >= 2 and a.shape[:-2] == b.shape[:-2] and a.shape[-1] == b.shape[-1]
                for a, b in pairs
            )

        if options := [name for name in self.values if fits(name)]:
            other = self.pick(options)
            rank = self.values[other][0].ndim
            flipped = self.line(
                f"Transpose<perm={[*range(rank - 2), rank - 1, rank - 2]}>({other})"
            )
            self.node(
                f"Tanh({self.line(f'MatMul({x}, {flipped})')})",
                lambda a, b: np.tanh(a @ b.swapaxes(-1, -2)),
                x,
                other,
            )

    def conv(self, x, _):
        if self.values[x][0].ndim != 3 or not (channels := self.fixed_size(x, 1)):
            return
        w, stride = (
            self.weights(self.pick([1, 8, 20]), channels, self.pick([1, 3])),
            self.pick([1, 1, 2]),
        )
        pad = w.shape[2] // 2

        def convolve(a):
            windows = np.lib.stride_tricks.sliding_window_view(
                np.pad(a, [(0, 0), (0, 0), (pad, pad)]), w.shape[2], 2
            )
            return np.einsum("bctk,ock->bot", windows[:, :, ::stride], w)

        self.node(
            f"Conv<pads=[{pad}, {pad}], strides=[{stride}]>({x}, {self.constant(w)})", convolve, x
        )

    def grow(self, count):
        steps = [
            self.unary,
            self.binary,
            self.binary,
            self.transpose,
            self.transpose,
            self.merge,
            self.split,
            self.slice,
            self.pad,
            self.concat,
            self.reduce,
            self.softmax,
            self.gather,
            self.linear,
            self.product,
            self.conv,
        ]
        while len(self.values) < count:
            x = self.pick(list(self.values)[-3:])
            self.pick(steps)(x, int(self.rng.integers(self.values[x][0].ndim)))
        return list(self.values)[-2:]


def check_graph(seed, device):
    graph = Graph(seed)
    outputs = graph.grow(4 + seed % 16)
    text = "\n".join(graph.lines)
    engine = pliant.load(
        model(graph.declaration, text, " ".join(outputs), **graph.constants), device
    )
    for k, x in enumerate(graph.inputs):
        try:
            assert_close(
                engine.run({"x": x}),
                {name: graph.values[name][k].astype(np.float32) for name in outputs},
                1e-3,
            )
        except (AssertionError, pliant.Error) as error:
            raise AssertionError(f"seed {seed}, input {x.shape}:\n{text}") from error


SCALE = int(os.environ.get("PLIANT_RANDOM_GRAPHS", "1"))
COUNTS = {"reference": 100, "cpu": 1200, "cuda": 400 if HAS_GPU else 40}


@pytest.mark.parametrize("part", range(8))
@pytest.mark.parametrize("device", COUNTS)
def test_random_graphs(device, part):
    for seed in range(SCALE * COUNTS[device] * part // 8, SCALE * COUNTS[device] * (part + 1) // 8):
        check_graph(seed, device)
