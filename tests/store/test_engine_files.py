"""Saving engines, and opening them again."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import assert_close, command, model, normal, oracle

import pliant

DATA = model(
    "float[N, 16] x", "p = MatMul(x, w) s = Add(p, b) y = Softmax(s)", w=normal(16, 8), b=normal(8)
)
X = {"x": normal(3, 16)}


def test_another_process_gets_the_same_bits_with_the_model_gone(tmp_path):
    source = tmp_path / "model.onnx"
    onnx.save(
        onnx.load_from_string(DATA),
        source,
        save_as_external_data=True,
        location="side",
        size_threshold=0,
    )
    engine = pliant.load(source, "cpu")
    source.unlink()
    (tmp_path / "side").unlink()
    engine.save(tmp_path / "engine")
    np.save(tmp_path / "x.npy", X["x"])
    script = "import numpy, pliant; engine = pliant.load('engine', 'cpu')\n"
    script += "numpy.save('y', engine.run({'x': numpy.load('x.npy')})['y'])"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), engine.run(X)["y"])


def test_an_engine_keeps_its_precision_and_opens_on_any_device(tmp_path):
    engine = pliant.load(DATA, "cuda", "fp16")
    engine.save(tmp_path / "engine")
    again = pliant.load(tmp_path / "engine", "cuda")
    assert again.precision == "fp16"
    np.testing.assert_array_equal(again.run(X)["y"], engine.run(X)["y"])
    assert_close(
        pliant.load((tmp_path / "engine").read_bytes(), "cpu", "fp32").run(X), oracle(DATA)(X)
    )


def test_an_engine_can_be_saved_over_its_own_file(tmp_path):
    pliant.load(DATA, "cpu").save(tmp_path / "engine")
    before = (tmp_path / "engine").read_bytes()
    engine = pliant.load(tmp_path / "engine", "cpu")
    engine.save(tmp_path / "engine")
    assert (tmp_path / "engine").read_bytes() == before
    assert [path.name for path in tmp_path.iterdir()] == ["engine"]
    assert_close(engine.run(X), oracle(DATA)(X))


def test_a_cut_or_changed_engine_is_refused_or_still_right(tmp_path):
    engine = pliant.load(DATA, "cpu")
    engine.save(tmp_path / "engine")
    whole, expected = (tmp_path / "engine").read_bytes(), engine.run(X)["y"]
    for at in range(1, len(whole)):
        with pytest.raises(pliant.Error, match="cut short"):
            pliant.load(whole[:at], "cpu")
        try:
            changed = pliant.load(whole[:at] + bytes([whole[at] ^ 16]) + whole[at + 1 :], "cpu")
        except pliant.Error:
            continue
        np.testing.assert_array_equal(changed.run(X)["y"], expected)


def test_saving_never_replaces_the_model(tmp_path):
    (tmp_path / "model.onnx").write_bytes(DATA)
    result = command("build", "model.onnx", "-o", "./model.onnx", "--device", "cpu", cwd=tmp_path)
    assert result.returncode == 1 and "the model was read from that file" in result.stderr
    assert (tmp_path / "model.onnx").read_bytes() == DATA


def test_format_1_still_opens():
    """The file holds y = x @ arange(64).reshape(8, 8) + 1, saved with fp16. Never rewrite it."""
    engine = pliant.load(Path(__file__).parent / "format1.pliant", "cpu")
    assert engine.precision == "fp16"
    np.testing.assert_array_equal(
        engine.run({"x": np.eye(8, dtype=np.float32)})["y"], np.arange(1, 65).reshape(8, 8)
    )
