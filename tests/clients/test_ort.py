"""ONNX Runtime's interface."""

import numpy as np
import onnx
import onnxruntime
import pytest
from support import assert_close, model, normal, oracle

import pliant
import pliant.ort as ort


def described():
    data = model("int64[1, T] ids", "e = Gather(w, ids) y = Exp(e)", "e y", w=normal(9))
    proto = onnx.shape_inference.infer_shapes(onnx.load_from_string(data))
    proto.producer_name, proto.domain, proto.doc_string, proto.model_version = "p", "d", "t", 7
    onnx.helper.set_model_props(proto, {"names": "{0: 'é'}", "stride": ""})
    return proto.SerializeToString()


DATA = described()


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
        assert (ours.name, ours.type, ours.shape) == (theirs.name, theirs.type, theirs.shape)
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


def test_metadata_is_given_from_a_model_and_from_its_engine_file(tmp_path):
    pliant.load(DATA, "cpu").save(tmp_path / "engine")
    theirs = onnxruntime.InferenceSession(DATA).get_modelmeta()
    for source in (DATA, tmp_path / "engine"):
        ours = ort.InferenceSession(source).get_modelmeta()._asdict()
        assert ours == {name: getattr(theirs, name) for name in ours}


def test_an_output_that_is_listed_twice_is_given_twice():
    session = ort.InferenceSession(model("float[2] x", "y = Neg(x) z = Abs(x)", "y y z"))
    assert np.array_equal(session.run(None, {"x": [1, -2]}), [[-1, 2], [-1, 2], [1, 2]])


def test_a_file_that_will_not_be_written_gets_a_warning(caplog):
    options = ort.SessionOptions()
    options.optimized_model_filepath = "optimised.onnx"
    ort.InferenceSession(DATA, options)
    assert "optimized_model_filepath has no effect" in caplog.text
