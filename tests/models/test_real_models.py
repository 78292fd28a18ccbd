"""Real models across their ranges, each from one engine, against ONNX Runtime."""

import functools
import itertools

import numpy as np
import onnxruntime
import pytest
from models import MODELS, snr
from support import HAS_GPU

import pliant

SIZES = {
    "piper": [
        (n,)
        for n in (
            100,
            1,
            2,
            3,
            4,
            5,
            6,
            9,
            16,
            31,
            32,
            33,
            50,
            64,
            77,
            128,
            150,
            199,
            257,
            333,
            400,
        )
    ],
    "minilm": [
        *itertools.product((1, 3, 8), (1, 2, 17, 64, 129, 512)),
        (32, 1),
        (17, 255),
        (32, 128),
        (32, 512),
    ],
    "resnet50": [(n,) for n in (*range(1, 18), 24, 31, 32)],
}
SETTINGS = [("cpu", "fp32")] + [("cuda", p) for p in ("fp32", "tf32", "fp16", "bf16") if HAS_GPU]


@functools.cache
def expected_outputs(name):
    session = onnxruntime.InferenceSession(MODELS[name].path(), providers=["CPUExecutionProvider"])
    return {size: session.run(None, MODELS[name].inputs(size))[0] for size in SIZES[name]}


@pytest.mark.parametrize(("device", "precision"), SETTINGS)
@pytest.mark.parametrize("name", SIZES)
def test_one_engine_matches_onnx_runtime_at_every_size(name, device, precision):
    engine = pliant.load(MODELS[name].path(), device, precision)
    worst_snr, worst_error = np.inf, 0
    for size, expected in expected_outputs(name).items():
        (actual,) = engine.run(MODELS[name].inputs(size)).values()
        assert actual.shape == expected.shape, size
        assert snr(expected, actual) >= MODELS[name].least_snr(precision), size
        worst_snr, worst_error = (
            min(worst_snr, snr(expected, actual)),
            max(worst_error, np.abs(actual - expected).max()),
        )
    print(
        f"\n{name}, {engine.device}, {precision}: {len(SIZES[name])} sizes,"
        f" {worst_snr:.1f} dB, error {worst_error:.1e}"
    )
    assert engine.variant_count == 1
    if precision == "fp32" and name != "piper":
        assert worst_error <= 1e-3


@pytest.mark.parametrize(("device", "precision"), SETTINGS[:1] + SETTINGS[3:4])
def test_the_voice_speaks_a_ragged_batch_with_noise_and_survives_saving(
    tmp_path, device, precision
):
    engine = pliant.load(MODELS["piper"].path(), device, precision)
    engine.save(tmp_path / "voice")
    inputs = {
        "input": np.arange(60).reshape(3, 20) + 10,
        "input_lengths": [20, 4, 11],
        "scales": [0.667, 1, 0.8],
    }
    audio = engine.run(inputs, seed=3)["output"]
    assert audio.shape[:3] == (3, 1, 1) and np.isfinite(audio).all() and audio.std() > 0.005
    np.testing.assert_array_equal(
        pliant.load(tmp_path / "voice", device).run(inputs, seed=3)["output"], audio
    )


@pytest.mark.parametrize("device", ["cpu", *(["cuda"] if HAS_GPU else [])])
def test_pytorch_tensors_go_in_at_any_address_and_after_their_stream(device):
    import torch

    engine = pliant.load(MODELS["resnet50"].path(), device)
    pixels = MODELS["resnet50"].inputs((2,))["pixel_values"]
    expected = engine.run({"pixel_values": pixels})["logits"]
    with torch.cuda.stream(torch.cuda.Stream() if device == "cuda" else None):
        source = torch.from_numpy(pixels).to(device)
        for offset in (0, 1):
            tensor = torch.zeros(offset + pixels.size, device=device)[offset:].view(pixels.shape)
            if device == "cuda":
                torch.cuda._sleep(10**8)  # the copy is still queued when the run starts
            tensor.copy_(source)
            np.testing.assert_array_equal(engine.run({"pixel_values": tensor})["logits"], expected)
