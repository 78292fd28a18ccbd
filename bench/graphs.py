"""The graphs that frozen.py measures, and their sizes."""

import math
from dataclasses import dataclass, replace

import numpy as np
from targets import LEAST_FP16_SNR

Size = tuple[int, ...]


@dataclass(frozen=True)
class Graph:
    name: str
    axis: str
    """What `work` counts."""
    sizes: tuple[Size, ...]
    """Small, usual and large for a target. Other graphs have two, which are both usual."""
    span: tuple[Size, Size] | None = None
    """The least and the most of each axis. Only targets have one."""
    random_shapes: int = 200
    variant: str = ""
    """The export that is timed."""
    quiet_variant: str = ""
    """For a graph with noise: the export without, which is checked against pliant's own fp32."""
    giant: tuple[Size, ...] = ()
    """Where cuDNN's search for algorithms takes too long."""
    beyond_32_bits: tuple[Size, ...] = ()
    """Where a tensor has 2^31 elements or more. PyTorch in fp32 is too large there."""
    counted_axes: int | None = None
    """How many leading axes of a size `work` multiplies, if not all."""

    @property
    def is_target(self) -> bool:
        return self.span is not None

    @property
    def least_snr(self) -> float:
        return LEAST_FP16_SNR.get(self.name, 40)

    @property
    def usual(self) -> tuple[Size, ...]:
        return self.sizes[1:2] if self.is_target else self.sizes

    @property
    def known(self) -> Size:
        """What keeps the device busy between new shapes.

        It is cheap, but where the span holds only a few sizes, it takes none of them away.
        """
        assert self.span
        return self.span[1] if math.prod(self.span[1]) <= self.random_shapes else self.sizes[0]

    def work(self, size: Size) -> int:
        return math.prod(size[: self.counted_axes])

    def unseen_sizes(self) -> list[Size]:
        """Distinct sizes, spread evenly over the logarithm of each axis.

        They leave out `known` and the end of the span, which a measurement runs first.
        """
        assert self.span
        least, most = np.array(self.span)
        logs = np.random.default_rng(0).uniform(np.log(least), np.log(most + 1), (5000, len(most)))
        drawn = dict.fromkeys(map(tuple, np.exp(logs).astype(int).clip(least, most).tolist()))
        return [s for s in drawn if s not in (self.known, self.span[1])][: self.random_shapes]


def _cubes(*edges: int) -> tuple[Size, ...]:
    return tuple((edge,) * 3 for edge in edges)


# The order is that of the measurements: the last need the GPU's memory to themselves.
GRAPHS = {
    graph.name: graph
    for graph in (
        Graph("bert", "batch x tokens", ((1, 128), (8, 384))),
        Graph("vit", "batch", ((1,), (16,))),
        Graph("resnet", "batch", ((1,), (32,))),
        Graph(
            "styletts2",
            "batch x frames",
            ((1, 28), (1, 100), (1, 1106)),
            ((1, 28), (2, 1106)),
            quiet_variant="quiet",
        ),
        Graph("cosyvoice2", "frames", ((100,), (500,), (3000,)), ((4,), (3000,))),
        Graph(
            "vits",
            "batch x tokens",
            ((1, 20, 5), (1, 150, 10), (8, 400, 50)),
            ((1, 1, 1), (8, 400, 50)),
            counted_axes=2,
        ),
        Graph("parseq", "batch", ((1,), (4,), (10,)), ((1,), (10,))),
        Graph(
            "controlnet",
            "voxels of x",
            _cubes(32, 64, 128),
            ((32, 32, 32), (128, 128, 128)),
            random_shapes=20,
            variant="free",
            giant=_cubes(128),
        ),
        Graph(
            "maisi_decoder",
            "voxels of the latent",
            _cubes(16, 64, 80),
            ((5, 5, 5), (80, 80, 80)),
            random_shapes=20,
            giant=_cubes(64, 80),
            beyond_32_bits=_cubes(64, 80),
        ),
    )
}

_TINY: dict[str, tuple[Size, ...]] = {
    "bert": ((1, 8), (2, 12)),
    "vit": ((1,), (2,)),
    "resnet": ((1,), (2,)),
    "styletts2": ((1, 3), (1, 4), (1, 6)),
    "cosyvoice2": ((4,), (6,), (9,)),
    "vits": ((1, 1, 1), (1, 2, 2), (2, 3, 2)),
    "parseq": ((1,), (2,), (3,)),
    "controlnet": _cubes(8, 9, 10),
    "maisi_decoder": _cubes(2, 3, 4),
}


def tiny(graph: Graph) -> Graph:
    """The graph at sizes that a CPU runs at once, for trying the benchmark itself."""
    sizes = _TINY[graph.name]
    return replace(
        graph,
        sizes=sizes,
        span=graph.span and (sizes[0], sizes[-1]),
        random_shapes=3,
        beyond_32_bits=graph.beyond_32_bits and sizes[-1:],
    )
