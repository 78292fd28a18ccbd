"""A context reuses the memory of large arrays, but only once nothing refers to them."""

import gc
import resource

import numpy as np
from soak import heap_bytes
from support import model

import pliant

DATA = model("float[1] x, int64[1] n", "y = Expand(x, n)")
COUNT = 9 << 20


def filled(engine, value, count=COUNT):
    return engine.run({"x": np.float32([value]), "n": np.array([count])})["y"]


def test_a_loop_that_holds_its_last_result_touches_no_new_pages():
    engine = pliant.load(DATA, "cpu", threads=1)
    faults = []
    for value in range(8):
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        y = filled(engine, value, COUNT - value)
        faults.append(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before)
        assert y.size == COUNT - value and (y == value).all()
        filled(engine, 0, 3)
    assert min(faults[2:]) < y.nbytes >> 21  # fewer than its huge pages


def test_a_view_keeps_its_values_through_later_runs_and_after_the_engine():
    engine = pliant.load(DATA, "cpu")
    views = []
    for value in range(3):
        views.append(filled(engine, value)[5::1000])
        filled(engine, -1)
    del engine
    gc.collect()
    assert all((view == value).all() for value, view in enumerate(views))


def test_one_block_is_kept_until_the_engine_goes():
    start = heap_bytes()

    def blocks():
        gc.collect()
        return round((heap_bytes() - start) / (4 * COUNT))

    engine = pliant.load(DATA, "cpu")
    arrays = [filled(engine, value) for value in range(3)]
    arrays.clear()
    assert blocks() == 1
    assert filled(engine, 1, 3).tolist() == [1, 1, 1] and blocks() == 1
    assert filled(engine, 1, 2 * COUNT).size == 2 * COUNT and blocks() == 2
    arrays = [filled(engine, value) for value in range(2)]
    arrays.pop()
    del engine
    assert blocks() == 1
    arrays.clear()
    assert blocks() == 0
