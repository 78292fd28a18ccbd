"""Models with one mistake, of the kinds that exporters and graph editors make: each runs, or gives
an error, and none crashes."""

import contextlib
import random
from pathlib import Path

import numpy as np
import onnx
import pytest

import pliant

SUITE = Path(onnx.__file__).parent / "backend/test/data/node"
TYPES = [1, 2, 6, 7, 9, 10, 11, 17, 22]


def spoil(proto, rng):
    node, declared = rng.choice(proto.graph.node), proto.graph.input
    tensors = [value.type.tensor_type for value in declared if value.type.HasField("tensor_type")]
    mistake = rng.randrange(9)
    if mistake == 0 and node.input:
        node.input[rng.randrange(len(node.input))] = ""
    elif mistake == 1 and node.input:
        del node.input[rng.randrange(len(node.input)) :]
    elif mistake == 2 and node.input and declared:
        node.input.insert(rng.randrange(len(node.input) + 1), rng.choice(declared).name)
    elif mistake == 3 and node.attribute:
        del node.attribute[rng.randrange(len(node.attribute))]
    elif mistake == 4 and node.attribute:
        attribute, value = rng.choice(node.attribute), rng.choice([-7, -1, 0, 1, 2, 3, 99])
        if attribute.ints:
            attribute.ints[rng.randrange(len(attribute.ints))] = value
        else:
            attribute.i = value
    elif mistake == 5 and tensors:
        rng.choice(tensors).elem_type = rng.choice(TYPES)
    elif mistake == 6 and tensors:
        dims = rng.choice(tensors).shape.dim
        del dims[rng.randrange(len(dims) + 1) :]
    elif mistake == 7 and tensors:
        rng.choice(tensors).shape.dim.add().dim_value = 2
    elif tensors and (dims := rng.choice(tensors).shape.dim):
        rng.choice(dims).dim_value = rng.choice([0, 1, 5])


def load_and_run(proto, rng):
    with contextlib.suppress(pliant.Error):
        engine = pliant.load(proto.SerializeToString(), "cpu", threads=1)
        inputs = {}
        for x in engine.inputs:
            shape = [2 if size is None else size for size in x.shape]
            inputs[x.name] = np.full(shape, rng.choice([0, 1, 2])).astype(x.dtype)
        engine.run(inputs)


def spoiled(seed):
    rng = random.Random(seed)
    for folder in sorted(SUITE.iterdir()):
        if "expanded" not in folder.name:
            proto = onnx.load(folder / "model.onnx")
            spoil(proto, rng)
            yield proto, random.Random(rng.random())


@pytest.mark.parametrize("seed", range(2))
def test_no_mistake_in_a_node_crashes(seed):
    for proto, rng in spoiled(seed):
        load_and_run(proto, rng)
