"""Real models keep their memory flat, and their bits the same, over many calls and threads."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from models import MODELS
from soak import heap_bytes, resident_bytes, soak
from support import HAS_GPU

import pliant

# The device, the precision, the calls, and each model's largest size.
SETTINGS = {"cpu": ("fp32", 2000, {"piper": (100,), "minilm": (4, 256)})}
if HAS_GPU:
    SETTINGS["cuda"] = ("fp16", 100_000, {"piper": (400,), "minilm": (8, 512)})


def gpu_bytes():
    """In use on the whole card, so nothing else may use it."""
    import torch

    free, total = torch.cuda.mem_get_info()
    return total - free


@pytest.mark.parametrize("device", SETTINGS)
@pytest.mark.parametrize("name", ["piper", "minilm"])
def test_memory_stays_flat(name, device):
    (precision, calls, most), model = SETTINGS[device], MODELS[name]
    engine = pliant.load(model.path(), device, precision, min(len(os.sched_getaffinity(0)), 4))
    gauges = [gpu_bytes] * (device == "cuda") + [heap_bytes, resident_bytes]
    *gpu, heap, resident = soak(engine, model.inputs, model.least, most[name], calls, gauges)
    print(f"\n{name}, {engine.device}, {calls} calls: GPU {gpu}, heap {heap}, resident {resident}")
    assert not any(gpu) and heap < 1 << 20 and resident < 8 << 20


@pytest.mark.parametrize("device", SETTINGS)
@pytest.mark.parametrize("name", ["piper", "minilm"])
def test_eight_threads_get_the_bits_that_one_does(name, device):
    engine = pliant.load(MODELS[name].path(), device, SETTINGS[device][0])
    sizes = [(n,) if name == "piper" else (1 + n % 3, n) for n in (1, 7, 20, 33, 64)]
    calls = [MODELS[name].inputs(size) for size in sizes]
    if name == "piper":
        calls = [inputs | {"scales": np.float32([0.667, 1, 0.8])} for inputs in calls]
    expected = [engine.run(inputs, seed=5) for inputs in calls]
    repeats = 200 if device == "cuda" else 8
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda inputs: engine.run(inputs, seed=5), calls * repeats)
        for result, wanted in zip(results, expected * repeats, strict=True):
            np.testing.assert_equal(result, wanted)
