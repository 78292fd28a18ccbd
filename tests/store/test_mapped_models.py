"""An ONNX file is mapped, and people export over theirs."""

import os
import tempfile

import numpy as np
import pytest
from support import assert_close, model, normal, oracle

import pliant

# A squeeze with no axes needs another variant for each axis that turns out to be 1.
DATA = model(
    "float[B, 32, T] x, int64[N] rows",
    """scaled = Mul(w, gain) halved = Mul(scaled, half) c = Conv(x, halved, b) d = Conv(c, w)
    y = Squeeze(d) z = Gather(table, rows)""",
    "y z",
    w=normal(32, 32, 3, scale=0.1),
    gain=normal(32, 1, 1),
    half=0.5,
    b=normal(32),
    table=normal(900, 16),
)


def call(batch, length):
    return {"x": normal(batch, 32, length), "rows": np.array([0, 451, 899])}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "m.onnx").write_bytes(DATA)
    return tmp_path / "m.onnx"


@pytest.mark.parametrize("device", ["cpu", "cuda", "reference"])
def test_runs_never_read_the_file(path, device):
    engine = pliant.load(path, device)
    path.write_bytes(b"")
    spoilt = call(2, 200)
    spoilt["x"][0, 0, 50] = np.nan
    for inputs in [call(2, 200), spoilt]:
        assert_close(engine.run(inputs), oracle(DATA)(inputs))


def test_what_needs_a_file_that_has_changed_is_refused(path):
    engine = pliant.load(path, "cpu")
    os.utime(path, (1, 1))
    with pytest.raises(pliant.Error, match=r"m\.onnx has been written to since it was loaded"):
        engine.run(call(1, 5))
    with pytest.raises(pliant.Error, match="load it again"):
        engine.save(path.with_suffix(".pliant"))
    assert_close(engine.run(call(2, 9)), oracle(DATA)(call(2, 9)))


@pytest.mark.parametrize("replaced", [False, True])
def test_a_file_may_be_deleted_or_replaced(path, replaced):
    engine = pliant.load(path, "cpu")
    path.unlink()
    if replaced:
        path.write_bytes(b"another model")
    engine.save(path.with_suffix(".pliant"))
    for each in (engine, pliant.load(path.with_suffix(".pliant"), "cpu")):
        assert_close(each.run(call(1, 5)), oracle(DATA)(call(1, 5)))


def test_a_file_needs_no_name(tmp_path):
    with tempfile.TemporaryFile(dir=tmp_path, buffering=0) as file:
        file.write(DATA)
        engine = pliant.load(f"/dev/fd/{file.fileno()}", "cpu")
    assert_close(engine.run(call(1, 5)), oracle(DATA)(call(1, 5)))
