"""The real models that the benchmark and `make test-models` use, and inputs for them.

Each is downloaded or exported once, into build/models or the folder that PLIANT_MODELS names.
"""

import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download, snapshot_download
from numpy.typing import NDArray

FOLDER = Path(os.environ.get("PLIANT_MODELS", Path(__file__).parents[1] / "build" / "models"))

Inputs = dict[str, NDArray[Any]]
Size = tuple[int, ...]


def cached(name: str, write: Callable[[Path], None]) -> Path:
    """The path of NAME.onnx, which is written first if it is missing."""
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        write(partial)
        partial.rename(path)
    return path


@dataclass(frozen=True)
class Model:
    name: str
    write_onnx: Callable[[Path], None]
    make_inputs: Callable[[np.random.Generator, Size], Inputs]
    least: Size
    most: Size
    load_torch: Callable[[], Any] | None = None
    """The same network as a module whose first result is the ONNX file's first output."""
    fragility: int = 0
    """How many decibels more than other models it loses when its weights are rounded to 16 bits."""

    def path(self) -> Path:
        return cached(self.name, self.write_onnx)

    def least_snr(self, precision: str) -> float:
        """How closely, in decibels, a run in this precision must match one in fp32."""
        if precision == "fp32":
            return 60
        return (22 if precision == "bf16" else 40) - self.fragility

    def inputs(self, size: Size) -> Inputs:
        return self.make_inputs(np.random.default_rng(size), size)


def _download(repository: str, file: str) -> Callable[[Path], None]:
    def write(path: Path) -> None:
        shutil.copyfile(hf_hub_download(repository, file), path)

    return write


def _checkpoint(repository: str) -> Path:
    folder = FOLDER / repository.split("/")[1]
    if not (folder / "model.safetensors").exists():
        snapshot_download(
            repository, local_dir=folder, allow_patterns=["config.json", "model.safetensors"]
        )
    return folder


def _piper_inputs(rng: np.random.Generator, size: Size) -> Inputs:
    """Random phonemes, with the noise off."""
    return {
        "input": rng.integers(1, 130, (1, *size)),
        "input_lengths": np.array(size),
        "scales": np.array([0, 1, 0], np.float32),
    }


def _minilm_inputs(rng: np.random.Generator, size: Size) -> Inputs:
    """Random tokens. Each row but the first is padded from some point on."""
    batch, tokens = size
    lengths = np.append(tokens, rng.integers(1, tokens + 1, batch - 1))
    return {
        "input_ids": rng.integers(1000, 30000, size),
        "attention_mask": (np.arange(tokens) < lengths[:, None]).astype(np.int64),
        "token_type_ids": np.zeros(size, np.int64),
    }


def _minilm_torch() -> Any:
    from transformers import BertModel

    return BertModel.from_pretrained(
        _checkpoint("sentence-transformers/all-MiniLM-L6-v2"), add_pooling_layer=False
    ).eval()


def _resnet_inputs(rng: np.random.Generator, size: Size) -> Inputs:
    return {"pixel_values": rng.standard_normal((*size, 3, 224, 224), np.float32)}


def _resnet_torch() -> Any:
    from transformers import ResNetForImageClassification

    return ResNetForImageClassification.from_pretrained(_checkpoint("microsoft/resnet-50")).eval()


def _export_resnet(path: Path) -> None:
    import torch

    torch.onnx.export(
        _resnet_torch(),
        (torch.zeros(2, 3, 224, 224),),
        str(path),
        input_names=["pixel_values"],
        output_names=["logits"],
        dynamic_axes={"pixel_values": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


def _kokoro_inputs(rng: np.random.Generator, size: Size) -> Inputs:
    return {
        "input_ids": rng.integers(1, 170, (1, *size)),
        "style": 0.1 * rng.standard_normal((1, 256), np.float32),
        "speed": np.ones(1, np.float32),
    }


# Not among MODELS, whose outputs can be compared as they are: see tests/models/test_kokoro.py.
KOKORO = Model(
    "kokoro",
    _download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    _kokoro_inputs,
    (1,),
    (512,),
)

_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

MODELS = {
    model.name: model
    for model in (
        # In ONNX Runtime, rounding only the vocoder's weights to fp16 leaves as little as 44 dB.
        Model(
            "piper",
            _download("rhasspy/piper-voices", _VOICE),
            _piper_inputs,
            (1,),
            (400,),
            fragility=10,
        ),
        Model(
            "minilm",
            _download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
            _minilm_inputs,
            (1, 1),
            (32, 512),
            _minilm_torch,
        ),
        Model("resnet50", _export_resnet, _resnet_inputs, (1,), (32,), _resnet_torch),
    )
}


def snr(expected: NDArray[Any], actual: NDArray[Any]) -> float:
    """The signal-to-noise ratio in decibels."""
    signal = expected.astype(np.float64)
    with np.errstate(divide="ignore"):
        return float(10 * np.log10(np.sum(signal**2) / np.sum((signal - actual) ** 2)))


if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        print(MODELS[name].path())
