"""Calls an engine at random shapes, a tenth of them invalid, and watches its memory."""

import ctypes
import gc
from pathlib import Path

import numpy as np
import pytest

import pliant

WARM_UP_SHARE = 0.1


class _Heap(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def heap_bytes():
    """What malloc has handed out, to the byte."""
    library = ctypes.CDLL(None)
    if hasattr(library, "__sanitizer_get_current_allocated_bytes"):
        library.__sanitizer_get_current_allocated_bytes.restype = ctypes.c_size_t
        return library.__sanitizer_get_current_allocated_bytes()
    library.mallinfo2.restype = _Heap
    heap = library.mallinfo2()
    return heap.counts[4] + heap.counts[7]  # hblkhd and uordblks


def resident_bytes():
    """Without what has been freed, which the C library keeps for as long as it likes."""
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


def spoilt(inputs, rng):
    """With a wrong rank, a wrong type, a missing input, or an index that is out of range."""
    name, array = next(iter(inputs.items()))
    kind = rng.integers(4)
    if kind == 3:
        return {other: value for other, value in inputs.items() if other != name}
    return inputs | {name: [array[None], array.astype(np.float64), array + 10**6][kind]}


def soak(engine, make_inputs, least, most, calls, gauges):
    """Gives what each gauge has gained since the warm-up. The first input must hold indices."""
    rng = np.random.default_rng(0)
    probe = make_inputs(least)
    expected = engine.run(probe, seed=0)
    for _ in range(2):
        engine.run(make_inputs(most))
    low, high = np.log(least), np.log(np.add(most, 1))
    for call in range(calls):
        if call == int(calls * WARM_UP_SHARE):
            gc.collect()
            before = [gauge() for gauge in gauges]
        inputs = make_inputs(tuple(np.exp(rng.uniform(low, high)).astype(int).clip(least, most)))
        if call % 10:
            engine.run(inputs)
            continue
        with pytest.raises(pliant.Error):
            engine.run(spoilt(inputs, rng))
    gc.collect()
    growth = [gauge() - start for gauge, start in zip(gauges, before, strict=True)]
    np.testing.assert_equal(engine.run(probe, seed=0), expected)
    return growth
