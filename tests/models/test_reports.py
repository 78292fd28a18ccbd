"""`pliant check` finds the cause of each public report, and what it fixes still runs."""

import json
import re
import time

import numpy as np
import onnxruntime
import pytest
from export import export
from support import command
from targets import TARGETS

import pliant

CONTROLNET_PROFILE = ["--minShapes=x:1x4x64x64x32", "--maxShapes=x:1x4x128x128x128"]
REPORTS = [
    ("styletts2", "", [], "shared_name", ["ASR", "F0_PRED", "N_PRED"]),
    ("styletts2", "dynamo", [], "shared_name", ["ASR", "F0_PRED", "N_PRED"]),
    ("cosyvoice2", "", [], "no_profile", ["x", "mask", "mu", "cond"]),
    ("vits", "", [], "data_dependent", None),
    ("parseq", "", [], "dynamic_rank", ["images"]),
    ("controlnet", "", CONTROLNET_PROFILE, "pinned_axis", ["x", "controlnet_cond"]),
    ("controlnet", "folded", CONTROLNET_PROFILE, "static_input", ["x", "controlnet_cond"]),
    ("maisi_decoder", "", ["--optShapes=latent:1x4x80x80x80"], "tensor_volume", ["latent"]),
    ("maisi_decoder", "split", ["--optShapes=latent:1x4x80x80x80"], "tensor_volume", ["latent"]),
]


@pytest.mark.parametrize(("name", "variant", "options", "kind", "inputs"), REPORTS)
def test_the_first_finding_is_the_cause(name, variant, options, kind, inputs):
    path = export(name, variant)
    start = time.monotonic()
    report = json.loads(command("check", path, "--json", *options).stdout)
    checked = time.monotonic()
    pliant.load(path, "cpu")
    seconds = checked - start, time.monotonic() - checked
    print(f"\n{path.name}: check {seconds[0]:.2f} s, load {seconds[1]:.2f} s")
    assert max(seconds) < 2
    assert report["ok"] == (options != CONTROLNET_PROFILE)
    assert report["findings"][0]["kind"] == kind
    assert inputs is None or report["findings"][0]["inputs"] == inputs
    for output in report["outputs"]:
        assert all(re.fullmatch(r"[\w*/() ]{1,30}", str(size)) for size in output["shape"])
    assert len(command("check", path, *options).stdout.splitlines()) <= 40


def run_in_onnx_runtime(path, inputs):
    onnxruntime.set_seed(1)
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, inputs)


@pytest.mark.parametrize(
    ("name", "variant", "peer", "size"),
    [
        ("styletts2", "quiet", "quiet", (1, 30)),
        ("cosyvoice2", "", "", (50,)),
        ("vits", "", "", (2, 9, 3)),
        ("parseq", "", "", (3,)),
        ("controlnet", "", "free", (16, 24, 8)),
        ("maisi_decoder", "", "", (6, 7, 8)),
    ],
)
def test_onnx_runtime_gives_the_same_from_the_fixed_model(tmp_path, name, variant, peer, size):
    assert command("check", export(name, variant), "--fix", tmp_path / "fixed").returncode == 0
    inputs = TARGETS[name].inputs(size)
    expected = run_in_onnx_runtime(export(name, peer), inputs)
    for a, b in zip(run_in_onnx_runtime(tmp_path / "fixed", inputs), expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=1e-5 * np.abs(b).max(), strict=True)
