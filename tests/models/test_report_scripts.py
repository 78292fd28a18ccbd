"""Scripts that make the calls of the five reports, and the real piper-tts, on the stand-ins."""

import re
import time
import wave
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from client_programs import POLYGRAPHY, on_pliant, python
from export import export
from huggingface_hub import hf_hub_download
from models import MODELS, snr
from support import BUILD, HAS_GPU
from targets import LEAST_FP16_SNR, TARGETS

import pliant
import pliant.ort
import pliant.trt as trt

SCRIPTS = Path(__file__).parent / "reports"
DEVICE = "cuda" if HAS_GPU else "cpu"


def run(*arguments):
    return on_pliant(*arguments, device=DEVICE)


def check_script(script, argument, folder, name, sizes, variant=""):
    """TF32 is on unless it is turned off, and has the precision of fp16."""
    calls = [TARGETS[name].inputs(size) for size in sizes]
    for k, inputs in enumerate(calls):
        np.savez(folder / f"{k}.in.npz", **inputs)
    run(SCRIPTS / script, argument, folder)
    peer = onnxruntime.InferenceSession(export(name, variant), providers=["CPUExecutionProvider"])
    for k, inputs in enumerate(calls):
        outputs = np.load(folder / f"{k}.out.npz")
        for key, wanted in zip(TARGETS[name].output_names, peer.run(None, inputs), strict=True):
            assert outputs[key].shape == wanted.shape
            assert snr(wanted, outputs[key]) >= LEAST_FP16_SNR[name]


def test_styletts2_builds_with_fp16_and_a_profile(tmp_path):
    path, sizes = export("styletts2", "quiet"), [(1, 28), (1, 33)]
    check_script("styletts2_build.py", path, tmp_path, "styletts2", sizes, "quiet")


def test_cosyvoice_runs_at_any_length_after_trtexec_with_no_shapes(tmp_path):
    plan = tmp_path / "plan"
    run(BUILD / "pliant", "trtexec", f"--onnx={export('cosyvoice2')}", f"--saveEngine={plan}")
    check_script("cosyvoice_run.py", plan, tmp_path, "cosyvoice2", [(4,), (101,), (37,)])


@pytest.mark.parametrize("tool", ["python", "trtexec", "polygraphy"])
def test_vits_builds_three_ways(tmp_path, tool):
    path, plan = export("vits"), tmp_path / "vits.engine"
    if tool == "python":
        run(SCRIPTS / "vits_build.py", path, plan)
    elif tool == "trtexec":
        shapes = "text:{0}x{1},length_scale:{0}x{1},text_lengths:{0},speakers:{0}x{2}"
        sizes = {"min": (1, 1, 1), "opt": (1, 20, 5), "max": (8, 400, 50)}
        flags = [f"--{which}Shapes={shapes.format(*size)}" for which, size in sizes.items()]
        run(BUILD / "pliant", "trtexec", f"--onnx={path}", f"--saveEngine={plan}", *flags)
    else:
        run(*POLYGRAPHY, "convert", path, "-o", plan)
    check_script("running.py", plan, tmp_path, "vits", [(1, 6, 2), (3, 4, 2)])


def test_parseq_runs_in_three_profiles(tmp_path):
    check_script("parseq_profiles.py", export("parseq"), tmp_path, "parseq", [(1,), (4,), (10,)])


@pytest.mark.parametrize(
    ("network", "name"), [("controlnet", "controlnet"), ("decoder", "maisi_decoder")]
)
def test_monai_compiles_maisi(tmp_path, network, name):
    log = run(SCRIPTS / "monai_compile.py", network, tmp_path)
    assert float(re.search(r"SNR (\S+)", log)[1]) >= LEAST_FP16_SNR[name]


def test_the_maisi_example_decodes_three_sizes(tmp_path):
    log = run(SCRIPTS / "monai_compile.py", SCRIPTS.parents[2] / "examples/maisi.py", tmp_path)
    figures = [float(figure) for figure in re.findall(r"(\S+) dB against PyTorch", log)]
    assert len(figures) == 3 and min(figures) >= LEAST_FP16_SNR["maisi_decoder"]
    assert (tmp_path / "decoder.plan").read_bytes().startswith(b"\x89PLIANT")


def test_piper_speaks_as_it_does_on_onnx_runtime(tmp_path):
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    hf_hub_download("rhasspy/piper-voices", f"{voice}.json")
    piper = ["-m", "piper", "-m", hf_hub_download("rhasspy/piper-voices", voice)]
    piper += ["--noise-scale", "0", "--noise-w-scale", "0", "-f"]
    sounds = []
    for launcher in ([], ["-m", "pliant.ort"]):
        path = tmp_path / f"{len(sounds)}.wav"
        log = python(*launcher, *piper, path, "--debug", "--", "Any length will do. Even this.")
        assert ("standing in for ONNX Runtime" in log) == bool(launcher)
        with wave.open(str(path)) as file:
            sounds.append(np.frombuffer(file.readframes(-1), np.int16).astype(np.float64))
    assert len(sounds[0]) == len(sounds[1]) > 22050 and snr(*sounds) > 60


@pytest.mark.parametrize(("name", "size"), [("cosyvoice2", (4,)), ("minilm", (1, 8))])
def test_a_stand_in_adds_at_most_50_microseconds(monkeypatch, name, size):
    """A run varies by more than that, so this times all but the library's own call."""
    monkeypatch.setenv("PLIANT_TRT_DEVICE", "cpu")
    path = export(name) if name in TARGETS else MODELS[name].path()
    inputs = (TARGETS | MODELS)[name].inputs(size)
    engine = trt.Runtime(trt.Logger()).deserialize_cuda_engine(path.read_bytes())
    context, session = engine.create_execution_context(), pliant.ort.InferenceSession(path)
    expected = engine.compiled.run(inputs)
    outputs = {key: np.empty_like(array) for key, array in expected.items()}
    addresses = {key: array.ctypes.data for key, array in (inputs | outputs).items()}
    inside = []

    def timed(function):
        def call(*arguments):
            start = time.perf_counter()
            result = function(*arguments)
            inside.append(time.perf_counter() - start)
            return result

        return call

    def execute():
        for key, array in inputs.items():
            context.set_input_shape(key, array.shape)
        for key, address in addresses.items():
            context.set_tensor_address(key, address)
        assert context.execute_async_v3(0)

    def outside(call):
        times = []
        for _ in range(41):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start - inside.pop())
        return np.median(times) * 1e6

    for function in ("run", "enqueue"):
        monkeypatch.setattr(pliant._native, function, timed(getattr(pliant._native, function)))
    direct = outside(lambda: engine.compiled.run(inputs))
    added = outside(execute) - direct, outside(lambda: session.run(None, inputs)) - direct
    print(f"\n{name}: pliant.trt adds {added[0]:.1f} us, and pliant.ort {added[1]:.1f} us")
    assert max(added) <= 50
    for key, array in expected.items():
        np.testing.assert_array_equal(outputs[key], array)
