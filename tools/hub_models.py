"""Text, speech and detection models from Hugging Face, exported with their sizes dynamic.

Run as a script, it writes the named ones, or all, into the models folder.
"""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from models import Inputs, Size, cached

GPT2_LAYERS = 12


@dataclass(frozen=True)
class HubModel:
    repository: str
    make_inputs: Callable[[np.random.Generator, Size], Inputs]
    sizes: tuple[Size, ...]
    """The first is the one that is traced. An axis is dynamic if it differs between them."""
    class_name: str = ""
    """Of transformers. With none, the repository has an ONNX file, which is `file`."""
    forward: Callable[..., tuple[Any, ...]] = lambda network, **inputs: (network(**inputs).logits,)
    file: str = ""

    def inputs(self, size: Size) -> Inputs:
        return self.make_inputs(np.random.default_rng(size), size)


def _padding_mask(rng: np.random.Generator, batch: int, length: int) -> Any:
    lengths = np.append(length, rng.integers(1, length + 1, batch - 1))
    return (np.arange(length) < lengths[:, None]).astype(np.int64)


def _gpt2_inputs(rng: np.random.Generator, size: Size) -> Inputs:
    batch, past, new = size
    return {
        "input_ids": rng.integers(0, 50000, (batch, new)),
        "attention_mask": np.ones((batch, past + new), np.int64),
        "position_ids": np.tile(np.arange(past, past + new), (batch, 1)),
        **{
            f"past_{k}": rng.standard_normal((batch, 12, past, 64), np.float32)
            for k in range(2 * GPT2_LAYERS)
        },
    }


def _gpt2_forward(network: Any, **inputs: Any) -> tuple[Any, ...]:
    from transformers import DynamicCache

    cache = DynamicCache()
    for layer in range(GPT2_LAYERS):
        cache.update(inputs.pop(f"past_{2 * layer}"), inputs.pop(f"past_{2 * layer + 1}"), layer)
    logits = network(**inputs, past_key_values=cache, use_cache=True).logits
    return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def _without_cache(network: Any, **inputs: Any) -> tuple[Any, ...]:
    return (network(**inputs, use_cache=False).logits,)


def _detr_forward(network: Any, **inputs: Any) -> tuple[Any, ...]:
    result = network(**inputs)
    return result.logits, result.pred_boxes


HUB_MODELS = {
    "gpt2": HubModel(
        "openai-community/gpt2",
        _gpt2_inputs,
        ((2, 5, 3), (1, 0, 7), (1, 7, 1), (3, 0, 1), (2, 130, 1), (1, 20, 33)),
        "GPT2LMHeadModel",
        _gpt2_forward,
    ),
    "whisper": HubModel(
        "openai/whisper-tiny",
        lambda rng, size: {
            "input_features": rng.standard_normal((size[0], 80, 3000), np.float32),
            "decoder_input_ids": rng.integers(0, 50000, size),
            "decoder_attention_mask": np.ones(size, np.int64),
        },
        ((2, 5), (1, 1), (1, 40)),
        "WhisperForConditionalGeneration",
        _without_cache,
    ),
    "t5": HubModel(
        "google-t5/t5-small",
        lambda rng, size: {
            "input_ids": rng.integers(0, 32000, size[:2]),
            "attention_mask": _padding_mask(rng, *size[:2]),
            "decoder_input_ids": rng.integers(0, 32000, (size[0], size[2])),
        },
        ((2, 9, 4), (1, 1, 1), (3, 40, 17), (1, 200, 1)),
        "T5ForConditionalGeneration",
        _without_cache,
    ),
    "detr": HubModel(
        "facebook/detr-resnet-50",
        lambda rng, size: {
            "pixel_values": rng.standard_normal((size[0], 3, *size[1:]), np.float32)
        },
        ((2, 96, 128), (1, 224, 224), (1, 333, 201)),
        "DetrForObjectDetection",
        _detr_forward,
    ),
    "wav2vec2": HubModel(
        "facebook/wav2vec2-base-960h",
        lambda rng, size: {"input_values": rng.standard_normal(size, np.float32)},
        ((2, 4000), (1, 400), (1, 23456)),
        "Wav2Vec2ForCTC",
    ),
    "minilm_int8": HubModel(
        "Xenova/all-MiniLM-L6-v2",
        lambda rng, size: {
            "input_ids": rng.integers(1000, 30000, size),
            "attention_mask": _padding_mask(rng, *size),
            "token_type_ids": np.zeros(size, np.int64),
        },
        ((2, 9), (1, 1), (1, 3), (3, 40), (1, 128)),
        file="onnx/model_quantized.onnx",
    ),
}


def _write(model: HubModel, path: Path) -> None:
    if model.file:
        path.write_bytes(Path(hf_hub_download(model.repository, model.file)).read_bytes())
        return
    import torch
    import transformers

    example, *others = map(model.inputs, model.sizes)
    axes = {
        name: [d for d in range(x.ndim) if any(o[name].shape[d] != x.shape[d] for o in others)]
        for name, x in example.items()
    }
    network = getattr(transformers, model.class_name).from_pretrained(model.repository)
    module = torch.nn.Module()
    module.network = network
    module.forward = lambda *tensors: model.forward(
        network, **dict(zip(example, tensors, strict=True))
    )
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            tuple(map(torch.from_numpy, example.values())),
            str(path),
            input_names=list(example),
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )


def path_of(name: str) -> Path:
    return cached(name, lambda path: _write(HUB_MODELS[name], path))


if __name__ == "__main__":
    for chosen in sys.argv[1:] or HUB_MODELS:
        print(path_of(chosen), flush=True)
