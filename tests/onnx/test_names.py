"""Whatever a model names stays text."""

import json
import os

import numpy as np
import onnx
import pytest
from support import command, model, normal

import pliant

PLAIN = model(
    "float[DIMENSION, 8] INPUT",
    "[NODE] PRODUCT = MatMul(INPUT, WEIGHT) [NODE] OUTPUT = Softmax(PRODUCT)",
    "OUTPUT",
    WEIGHT=normal(8, 8),
)
CODE = '*/\n#error marker "\\ %n%s {} $(id) <b>\x1b\x9b/../'


def renamed(suffix):
    proto = onnx.load_from_string(PLAIN)
    graph = proto.graph
    for item in [*graph.input, *graph.output, *graph.initializer, *graph.node]:
        item.name += suffix
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name + suffix for name in names]
    graph.input[0].type.tensor_type.shape.dim[0].dim_param += suffix
    return proto.SerializeToString()


def test_no_name_reaches_a_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("PLIANT_CACHE_DIR", str(tmp_path))
    x = normal(3, 8)
    y = pliant.load(renamed(CODE), "cuda").run({"INPUT" + CODE: x})["OUTPUT" + CODE]
    np.testing.assert_allclose(y, pliant.load(PLAIN, "cpu").run({"INPUT": x})["OUTPUT"], atol=1e-5)
    entries = [path.read_bytes() for path in (tmp_path / "kernels").iterdir()]
    assert entries and all(b"#include" in entry for entry in entries)  # each holds its source
    assert not any(b"marker" in entry for entry in entries)


def test_json_stays_valid_even_if_a_name_is_not_utf_8(tmp_path, monkeypatch):
    monkeypatch.setenv("PLIANT_TRT_DEVICE", "cpu")
    (tmp_path / "m.onnx").write_bytes(renamed(CODE + "~~").replace(b"~~", b"\xff\xc3"))
    wanted = CODE + "\ufffd\ufffd"
    exports = ["--exportOutput=output", "--exportProfile=profile", "--duration=0", "--warmUp=0"]
    result = command("trtexec", "--onnx=m.onnx", *exports, cwd=tmp_path)
    assert result.returncode == 0 and not set("\x1b\x9b") & set(result.stdout + result.stderr)
    assert json.loads((tmp_path / "output").read_bytes())[0]["name"] == "OUTPUT" + wanted
    assert json.loads((tmp_path / "profile").read_bytes())[1]["name"] == "NODE" + wanted
    report = json.loads(command("check", "m.onnx", "--json", cwd=tmp_path).stdout)
    assert report["inputs"][0]["name"] == "INPUT" + wanted


def test_outputs_stay_in_their_folder_and_apart(tmp_path):
    names = ["/tmp/y", "../y", "..", ".", "a/b", "a%2Fb", "a\\b", "-rf", "x" * 300, "x" * 301]
    proto = onnx.load_from_string(
        model(
            "float x",
            " ".join(f"y{k} = Add(x, c{k})" for k in range(10)),
            " ".join(f"y{k}" for k in range(10)),
            **{f"c{k}": float(k) for k in range(10)},
        )
    )
    for node, output, name in zip(proto.graph.node, proto.graph.output, names, strict=True):
        node.output[0] = output.name = name
    onnx.save(proto, tmp_path / "m.onnx")
    result = command("run", "m.onnx", "--device", "cpu", "-i", "x=0", "-o", "out", cwd=tmp_path)
    assert result.returncode == 0 and sorted(os.listdir(tmp_path)) == ["m.onnx", "out"]
    assert sorted(np.load(path).item() for path in (tmp_path / "out").iterdir()) == list(range(10))


def test_names_that_differ_only_after_a_zero_byte_are_not_taken_for_one():
    data = model("float x", "t_1 = Neg(x) t_2 = Abs(x) y = Add(t_1, t_2)").replace(b"t_", b"t\0")
    with pytest.raises(pliant.Error, match="a name in it has a zero byte"):
        pliant.load(data, "cpu")
