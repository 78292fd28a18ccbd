"""ONNX Runtime's interface."""

import onnxruntime
import pytest
from support import assert_close, model, normal, oracle

import pliant.ort as ort

DATA = model("int64[1, T] ids", "e = Gather(w, ids) y = Exp(e)", "e y", w=normal(9))


def test_a_session_answers_as_onnx_runtime_does(tmp_path, device):
    (tmp_path / "m.onnx").write_bytes(DATA)
    provider = f"{device.upper()}ExecutionProvider"
    session = ort.InferenceSession(tmp_path / "m.onnx", ort.SessionOptions(), [(provider, {})])
    assert session.get_providers()[0] == provider and session._model_path == f"{tmp_path}/m.onnx"
    peer = onnxruntime.InferenceSession(DATA)
    for ours, theirs in zip(
        session.get_inputs() + session.get_outputs(),
        peer.get_inputs() + peer.get_outputs(),
        strict=True,
    ):
        assert (ours.name, ours.type, ours.shape) == (theirs.name, theirs.type, [1, None])
    feed = {"ids": [[3, 0, 8]]}
    expected = oracle(DATA)(feed)
    assert_close(dict(zip("ey", session.run(None, feed), strict=True)), expected)
    assert_close(dict(zip("y", session.run(["y"], feed), strict=True)), {"y": expected["y"]})


def test_mistakes_are_named(caplog):
    session = ort.InferenceSession(DATA, providers=["OtherExecutionProvider"])
    assert "no OtherExecutionProvider" in caplog.text
    assert session.get_providers() == ["CPUExecutionProvider"]
    with pytest.raises(ValueError, match="lacks ids"):
        session.run(None, {})
    with pytest.raises(ValueError, match="no output z"):
        session.run(["z"], {"ids": [[1]]})
