"""The models that the benchmarks and `make test-models` use, and inputs for them.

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


def _image_inputs(rng: np.random.Generator, size: Size) -> Inputs:
    return {"pixel_values": rng.standard_normal((*size, 3, 224, 224), np.float32)}


def _resnet_torch() -> Any:
    from transformers import ResNetForImageClassification

    return ResNetForImageClassification.from_pretrained(_checkpoint("microsoft/resnet-50")).eval()


def _export(module: Any, example: Inputs, output: str, axes: tuple[str, ...], path: Path) -> None:
    """Uses the legacy exporter. `axes` names the leading axes, which vary in every tensor."""
    import torch

    with torch.no_grad():
        torch.onnx.export(
            module,
            tuple(map(torch.from_numpy, example.values())),
            str(path),
            input_names=list(example),
            output_names=[output],
            dynamic_axes={name: dict(enumerate(axes)) for name in (*example, output)},
            opset_version=17,
            dynamo=False,
        )


def _export_classifier(load: Callable[[], Any]) -> Callable[[Path], None]:
    return lambda path: _export(
        load(), _image_inputs(np.random.default_rng(0), (2,)), "logits", ("batch",), path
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
        Model(
            "resnet50", _export_classifier(_resnet_torch), _image_inputs, (1,), (32,), _resnet_torch
        ),
    )
}


def _seeded(construct: Callable[[], Any]) -> Any:
    """The network as a module that takes its inputs in order and returns its first output."""
    import torch

    class FirstOutput(torch.nn.Module):  # type: ignore[misc]
        def __init__(self, network: Any) -> None:
            super().__init__()
            self.network = network

        def forward(self, *inputs: Any) -> Any:
            return self.network(*inputs)[0]

    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        network = construct()
        # Biases start at zero and scales at one, which would test nothing.
        for parameter in network.parameters():
            if parameter.ndim == 1:
                parameter += 0.05 * torch.randn_like(parameter)
    return FirstOutput(network).eval()


def _bert_inputs(rng: np.random.Generator, size: Size) -> Inputs:
    inputs = _minilm_inputs(rng, size)
    del inputs["token_type_ids"]
    return inputs


def _random_bert() -> Any:
    from transformers import BertConfig, BertModel

    config = BertConfig(attn_implementation="sdpa")
    return _seeded(lambda: BertModel(config, add_pooling_layer=False))


def _export_bert(path: Path) -> None:
    example = _bert_inputs(np.random.default_rng(0), (3, 20))
    _export(_random_bert(), example, "last_hidden_state", ("batch", "tokens"), path)


def _random_vit() -> Any:
    from transformers import ViTConfig, ViTForImageClassification

    config = ViTConfig(num_labels=1000, attn_implementation="sdpa")
    return _seeded(lambda: ViTForImageClassification(config))


def _settle_norms(network: Any, weak: str) -> Any:
    """One batch sets the norms' statistics, which keeps every activation near 1."""
    import torch

    for name, layer in network.named_modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
            # Weak residual branches, as after training. Strong ones amplify rounding errors.
            if name.endswith(weak):
                layer.weight *= 0.2
    network.train()(torch.randn(2, 3, 224, 224))
    return network


def _random_resnet() -> Any:
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(num_labels=1000)
    return _seeded(
        lambda: _settle_norms(ResNetForImageClassification(config), "layer.2.normalization")
    )


def _random_mobilenet() -> Any:
    from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

    config = MobileNetV2Config(num_labels=1000, tf_padding=False)
    return _seeded(
        lambda: _settle_norms(MobileNetV2ForImageClassification(config), "reduce_1x1.normalization")
    )


def _mel_inputs(rng: np.random.Generator, size: Size) -> Inputs:
    return {"input_features": rng.standard_normal((*size, 80, 3000), np.float32)}


def _random_whisper_encoder() -> Any:
    """The defaults are Whisper-tiny's."""
    from transformers import WhisperConfig, WhisperModel

    return _seeded(lambda: WhisperModel(WhisperConfig()).encoder)


def _export_whisper_encoder(path: Path) -> None:
    example = _mel_inputs(np.random.default_rng(0), (2,))
    _export(_random_whisper_encoder(), example, "last_hidden_state", ("batch",), path)


# Full-sized networks with seeded random weights, which need no download.
RANDOM_MODELS = {
    model.name: model
    for model in (
        Model("bert", _export_bert, _bert_inputs, (1, 1), (8, 512), _random_bert),
        Model("vit", _export_classifier(_random_vit), _image_inputs, (1,), (16,), _random_vit),
        Model(
            "resnet", _export_classifier(_random_resnet), _image_inputs, (1,), (32,), _random_resnet
        ),
        Model("mobilenet", _export_classifier(_random_mobilenet), _image_inputs, (1,), (32,)),
        Model("whisper_encoder", _export_whisper_encoder, _mel_inputs, (1,), (4,)),
    )
}


def snr(expected: NDArray[Any], actual: NDArray[Any]) -> float:
    """The signal-to-noise ratio in decibels."""
    signal = expected.astype(np.float64)
    with np.errstate(divide="ignore"):
        return float(10 * np.log10(np.sum(signal**2) / np.sum((signal - actual) ** 2)))


if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        print((MODELS | RANDOM_MODELS)[name].path())
