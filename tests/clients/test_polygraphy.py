"""The real Polygraphy, on the stand-in for TensorRT and through the plugin."""

import os

import pytest
from client_programs import POLYGRAPHY, on_pliant, python, with_plugin
from support import model, normal

DATA = model("float[N, 8] x", "p = Mul(x, w) y = Softmax(p)", w=normal(8))
AT_FIVE = ["--input-shapes", "x:[5,8]"]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "m.onnx").write_bytes(DATA)
    return tmp_path / "m.onnx"


def test_run_agrees_with_onnx_runtime(path, device):
    log = on_pliant("polygraphy", "run", path, "--trt", "--onnxrt", *AT_FIVE, device=device)
    assert "All outputs matched" in log and "standing in for TensorRT" in log


def test_a_converted_plan_runs_beyond_its_profile_and_can_be_inspected(path, tmp_path):
    plan, results = tmp_path / "m.engine", tmp_path / "results.json"
    on_pliant("polygraphy", "convert", path, "-o", plan, "--fp16", "--save-timing-cache", results)
    python(*POLYGRAPHY, "run", path, "--onnxrt", *AT_FIVE, "--save-outputs", results)
    log = on_pliant("polygraphy", "run", plan, "--trt", *AT_FIVE, "--load-outputs", results)
    assert "All outputs matched" in log
    assert "x [dtype=float32, shape=(-1, 8)]" in on_pliant("polygraphy", "inspect", "model", plan)


def test_every_layer_can_be_compared(path):
    marks = ["--trt-outputs", "mark", "all", "--onnx-outputs", "mark", "all"]
    log = on_pliant("polygraphy", "run", path, "--trt", "--onnxrt", *marks)
    assert "Output: 'p'" in log and "All outputs matched" in log


def test_the_plugin_adds_a_runner(path, tmp_path):
    env = os.environ | with_plugin(tmp_path)
    flags = ["--onnxrt", "--pliant", "--pliant-device", "cpu", *AT_FIVE]
    for more in ([], ["--onnx-outputs", "mark", "all"]):
        log = python(*POLYGRAPHY, "run", path, *flags, *more, env=env)
        assert "pliant-runner" in log and "All outputs matched" in log


def test_a_networks_layers_can_be_listed(path):
    log = on_pliant("polygraphy", "inspect", "model", path, "--display-as=trt", "--show", "layers")
    assert "LayerType.SOFTMAX" in log and "p [dtype=float32, shape=(-1, 8)]" in log
