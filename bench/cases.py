"""The models that compare.py measures, and their sizes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from export import export
from models import KOKORO, MODELS, RANDOM_MODELS, Inputs, Model, Size
from targets import TARGETS


@dataclass(frozen=True)
class Case:
    path: Callable[[], Path]
    inputs: Callable[[Size], Inputs]
    size: Size
    unseen: tuple[Size, ...] = ()
    """Smaller sizes, for the cost of a new shape. Only the target graphs have them."""
    longer: Size | None = None
    """About ten times the work's length."""
    quiet_path: Callable[[], Path] | None = None
    """For a model with noise: the export without, on which the outputs are checked."""
    least_snr: float | None = 60
    """Against ONNX Runtime in fp32. None if only the shape can be compared."""


def _target(name: str, size: Size, unseen: list[Size], longer: Size, variant: str = "") -> Case:
    return Case(partial(export, name, variant), TARGETS[name].inputs, size, (*unseen,), longer)


def _model(model: Model, *size: int) -> Case:
    return Case(model.path, model.inputs, size)


CASES = {
    # Its phase is summed over the whole signal, and ONNX Runtime's drifts.
    "styletts2": Case(
        partial(export, "styletts2"),
        TARGETS["styletts2"].inputs,
        (1, 100),
        tuple((1, frames) for frames in (31, 57, 44, 70, 38)),
        (1, 1000),
        quiet_path=partial(export, "styletts2", "quiet"),
        least_snr=30,
    ),
    "cosyvoice2": _target("cosyvoice2", (500,), [(77,), (311,), (150,), (40,), (203,)], (5000,)),
    "vits": _target("vits", (1, 100, 10), [(1, n, 3) for n in (31, 57, 14, 70, 38)], (1, 1000, 10)),
    "parseq": _target("parseq", (4,), [(2,), (3,), (1,)], (40,)),
    "controlnet": _target(
        "controlnet",
        (32, 32, 32),
        [(16, 24, 32), (24, 24, 24), (32, 16, 16), (8, 32, 24), (24, 32, 16)],
        (80, 64, 64),
        "free",
    ),
    "maisi_decoder": _target(
        "maisi_decoder",
        (16, 16, 16),
        [(5, 9, 7), (8, 8, 8), (6, 11, 5), (9, 6, 10), (7, 7, 12)],
        (40, 32, 32),
    ),
    "piper": _model(MODELS["piper"], 100),
    # It takes the phase of values that are zero but for rounding: see tests/models/test_kokoro.py.
    "kokoro": Case(KOKORO.path, KOKORO.inputs, (50,), least_snr=None),
    "minilm": _model(MODELS["minilm"], 8, 128),
    "bert": _model(RANDOM_MODELS["bert"], 1, 128),
    "resnet50": _model(MODELS["resnet50"], 1),
    "mobilenet": _model(RANDOM_MODELS["mobilenet"], 1),
    "whisper_encoder": _model(RANDOM_MODELS["whisper_encoder"], 1),
}
