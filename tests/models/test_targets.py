"""The six target graphs across their ranges, each from one engine, against PyTorch."""

import functools
import os

import numpy as np
import onnxruntime
import pytest
import torch
from export import export
from models import snr
from pieces import in_pieces
from support import HAS_GPU
from targets import LEAST_FP16_SNR, TARGETS, run_quietly

import pliant

torch.backends.cudnn.allow_tf32 = False
SETTINGS = [("cpu", "fp32")] + [("cuda", p) for p in ("fp32", "fp16") if HAS_GPU]
# What takes the place of a size at which PyTorch needs more than 24 GiB.
ON_THE_CPU = {
    ("controlnet", (128, 128, 128)): (96, 64, 64),
    ("maisi_decoder", (64, 64, 64)): (24, 20, 28),
    ("maisi_decoder", (80, 80, 80)): (80, 5, 80),
}
FILES = [
    ("cosyvoice2", ""),
    ("vits", ""),
    ("parseq", ""),
    ("controlnet", "free"),
    ("maisi_decoder", ""),
]


def sizes_of(name, device):
    sizes = TARGETS[name].sizes
    return [ON_THE_CPU.get((name, size), size) for size in sizes] if device == "cpu" else sizes


@functools.lru_cache(1)
def module_of(name):
    module = TARGETS[name].build().to("cuda" if HAS_GPU else "cpu")
    return module.double() if name == "styletts2" else module


@functools.cache
def expected_outputs(name, size):
    module = module_of(name)
    with in_pieces():
        outputs = run_quietly(module, TARGETS[name].inputs(size))
    torch.cuda.empty_cache()
    return outputs


def least_snr(expected, outputs):
    assert [x.shape for x in outputs] == [x.shape for x in expected]
    assert all(np.isfinite(x).all() for x in outputs)
    return min(snr(a, b) for a, b in zip(expected, outputs, strict=True))


def measure(path, name, sizes, device, precision, expected=None):
    """The SNR at each size."""
    expected = expected or {size: expected_outputs(name, size) for size in sizes}
    engine = pliant.load(path, device, precision)
    figures = {
        size: least_snr(expected[size], list(engine.run(TARGETS[name].inputs(size)).values()))
        for size in sizes
    }
    listed = ", ".join(f"{size} {figure:.1f}" for size, figure in figures.items())
    print(f"\n{os.path.basename(path)}, {device}, {precision}, dB: {listed}")
    return figures


@pytest.mark.parametrize(("device", "precision"), SETTINGS)
@pytest.mark.parametrize(("name", "variant"), FILES)
def test_one_engine_matches_pytorch_across_the_range(name, variant, device, precision):
    figures = measure(export(name, variant), name, sizes_of(name, device), device, precision)
    assert min(figures.values()) >= (80 if precision == "fp32" else LEAST_FP16_SNR[name])


@pytest.mark.parametrize(("device", "precision"), SETTINGS)
@pytest.mark.parametrize(
    ("name", "variant", "sizes"),
    [
        ("parseq", "dynamo", [(2,), (10,)]),
        ("controlnet", "dynamo", [(32, 24, 16)]),
        ("controlnet", "", [(64, 64, 64)]),
        ("controlnet", "folded", [(64, 64, 64)]),
    ],
)
def test_other_exports_match_too(name, variant, sizes, device, precision):
    figures = measure(export(name, variant), name, sizes, device, precision)
    assert min(figures.values()) >= (80 if precision == "fp32" else LEAST_FP16_SNR[name])


@pytest.mark.parametrize("device", ["cpu", *(["cuda"] if HAS_GPU else [])])
def test_styletts2_is_as_near_to_float64_as_onnx_runtime(device):
    """Its phase is a long running sum, so two fp32 runs drift apart."""
    path, target = export("styletts2", "quiet"), TARGETS["styletts2"]
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    figures = measure(path, "styletts2", target.sizes, device, "fp32")
    peer = {
        size: least_snr(expected_outputs("styletts2", size), session.run(None, target.inputs(size)))
        for size in target.sizes
    }
    print("ONNX Runtime, dB:", ", ".join(f"{figure:.1f}" for figure in peer.values()))
    assert all(figures[size] >= peer[size] - 3 for size in target.sizes)
    if device == "cuda":
        exact = pliant.load(path, device, "fp32")
        fp32 = {size: list(exact.run(target.inputs(size)).values()) for size in target.sizes}
        figures = measure(path, "styletts2", target.sizes, device, "fp16", fp32)
        assert min(figures.values()) >= LEAST_FP16_SNR["styletts2"]


@pytest.mark.parametrize(("device", "precision"), SETTINGS)
@pytest.mark.parametrize("variant", ["", "dynamo"])
def test_styletts2_speaks_with_its_noise_on(variant, device, precision):
    engine = pliant.load(export("styletts2", variant), device, precision)
    for size in ((1, 28), (2, 33)):
        (audio,) = engine.run(TARGETS["styletts2"].inputs(size)).values()
        # The noise is weak beside the voice.
        assert least_snr(expected_outputs("styletts2", size), [audio]) > 3
