"""The six graphs from public bug reports that pliant is built for, and inputs for them.

Each is its upstream class at full size with seeded random weights. Building one needs PyTorch and
the packages in targets-requirements.txt; everything else here needs only NumPy.
"""

import importlib
import importlib.util
import string
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray

Inputs = dict[str, NDArray[Any]]
Size = tuple[int, ...]
Axes = Mapping[str, Mapping[int, str]]

# 3 dB under a simulation of fp16 with fp32 islands. The decoder has no such figure.
LEAST_FP16_SNR = {
    "styletts2": 27.6,
    "cosyvoice2": 50,
    "vits": 55,
    "parseq": 57,
    "controlnet": 48,
    "maisi_decoder": 45,
}


@dataclass(frozen=True)
class Variant:
    """Another export of a target. What is None stays as in the target."""

    construct: Callable[[], Any] | None = None
    dynamic_axes: Axes | None = None
    traced_size: Size | None = None
    quiet: bool = False
    fold_constants: bool = False
    dynamo: bool = False


@dataclass(frozen=True)
class Target:
    construct: Callable[[], Any]
    make_inputs: Callable[[np.random.Generator, Size], Inputs]
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    dynamic_axes: Axes
    """As the user declared them, mistakes included."""
    traced_size: Size
    sizes: tuple[Size, ...]
    """From the least to the most work."""
    variants: Mapping[str, Variant] = field(default_factory=dict)
    infer_shapes: bool = False
    """Whether the user saved the file after ONNX's shape inference."""
    dynamo_failure: str | None = None
    """Why it has no dynamo variant, if it has none."""

    def build(self) -> Any:
        """A torch.nn.Module that takes the ONNX inputs in order and returns the ONNX outputs."""
        import torch

        with torch.random.fork_rng(devices=[]):
            module = self.construct()
            _randomise_constants(module)
        return module.eval()

    def inputs(self, size: Size) -> Inputs:
        return self.make_inputs(np.random.default_rng(size), size)


@contextmanager
def quiet() -> Iterator[None]:
    """Makes PyTorch's noise zero, in every thread. Build modules outside it."""
    import torch

    with mock.patch.multiple(
        torch, rand=torch.zeros, randn=torch.zeros, randn_like=torch.zeros_like
    ):
        yield


def run_quietly(module: Any, inputs: Inputs) -> list[NDArray[Any]]:
    """Runs a built module with the noise off, on its own device and in its own precision.

    Pass `module.double()` for float64. The MAISI decoder cannot: its norms cast to float32.
    """
    import torch

    weight = next(module.parameters())
    tensors = [torch.tensor(array, device=weight.device) for array in inputs.values()]
    with torch.no_grad(), quiet():
        outputs = module(*(x.to(weight.dtype) if x.is_floating_point() else x for x in tensors))
    return [x.cpu().numpy() for x in (outputs if isinstance(outputs, tuple) else (outputs,))]


def _randomise_constants(module: Any) -> None:
    """A layer of zeros hides all that comes before it, and a scale of ones hides itself."""
    import torch

    for name, parameter in module.named_parameters():
        values = parameter.detach()
        if values.min() == values.max() and values.flatten()[0] in (0, 1):
            is_matrix = name.endswith("weight") and values.ndim > 1
            values += torch.randn_like(values) * (
                0.5 / values[0].numel() ** 0.5 if is_matrix else 0.05
            )


def _skip_init(*packages: str) -> None:
    """Lets the packages' submodules be imported without their __init__, which needs far more."""
    for name in packages:
        if name not in sys.modules:
            spec = importlib.util.find_spec(name)
            if spec is None:
                raise ModuleNotFoundError(
                    f"{name} is missing: pip install --no-deps -r tools/targets-requirements.txt"
                )
            sys.modules[name] = importlib.util.module_from_spec(spec)


def _seeded(upstream: Any, *arguments: Any, **options: Any) -> Any:
    """Seeds after the imports, some of which draw random numbers."""
    import torch

    torch.default_generator.manual_seed(0)
    return upstream(*arguments, **options)


def _normal(rng: np.random.Generator, *shape: int) -> NDArray[np.float32]:
    return rng.standard_normal(shape, np.float32)


def _styletts2() -> Any:
    upstream = importlib.import_module("styletts2.Modules.hifigan")
    return _seeded(upstream.Decoder, dim_in=512, style_dim=128, dim_out=80)


def _styletts2_inputs(rng: np.random.Generator, size: Size) -> Inputs:
    """Size is (batch, T). The pitch wanders from 110 to 230 Hz, with unvoiced gaps at 0."""
    batch, frames = size
    seconds = np.arange(2 * frames) / 80

    def wave(hertz: float) -> NDArray[Any]:
        return np.sin(2 * np.pi * (hertz * seconds + rng.random((batch, 1))))

    pitch = 170 + 45 * wave(0.6) + 15 * wave(3.1)
    voiced = wave(1.7) > -0.7
    return {
        "ASR": _normal(rng, batch, 512, frames),
        "F0_PRED": (pitch * voiced).astype(np.float32),
        "N_PRED": (3 + 3 * voiced + wave(4.3)).astype(np.float32),
        "REF": 0.3 * _normal(rng, batch, 128),
    }


def _cosyvoice2() -> Any:
    import torch

    _skip_init("chatterbox", "chatterbox.models.s3gen")
    upstream: Any = importlib.import_module("chatterbox.models.s3gen.decoder")
    # Chatterbox masks with -1e10, where CosyVoice2 had the least float.
    upstream.mask_to_bias = lambda mask, dtype: (1 - mask.to(dtype)) * torch.finfo(dtype).min
    module = _seeded(
        upstream.ConditionalDecoder,
        in_channels=320,
        out_channels=80,
        causal=True,
        channels=[256],
        dropout=0.0,
        attention_head_dim=64,
        n_blocks=4,
        num_mid_blocks=12,
        num_heads=8,
        act_fn="gelu",
    )
    module.static_chunk_size = 100
    return module


def _cosyvoice2_inputs(rng: np.random.Generator, size: Size) -> Inputs:
    """Size is (T,). The second row is the unconditioned half of classifier-free guidance."""
    (frames,) = size
    conditioned = np.array([1, 0], np.float32).reshape(2, 1, 1)
    prompt = np.arange(frames) < frames // 3
    return {
        "x": _normal(rng, 1, 80, frames).repeat(2, 0),
        "mask": np.ones((2, 1, frames), np.float32),
        "mu": _normal(rng, 1, 80, frames) * conditioned,
        "t": np.full(2, rng.random(), np.float32),
        "spks": _normal(rng, 1, 80) * conditioned[:, 0],
        "cond": _normal(rng, 1, 80, frames) * conditioned * prompt,
    }


def _vits() -> Any:
    _skip_init("piper")
    module = _seeded(
        importlib.import_module("piper.train.vits.models").SynthesizerTrn,
        n_vocab=178,
        spec_channels=513,
        segment_size=32,
        inter_channels=192,
        hidden_channels=192,
        filter_channels=768,
        n_heads=2,
        n_layers=6,
        kernel_size=3,
        p_dropout=0.1,
        resblock="1",
        resblock_kernel_sizes=(3, 7, 11),
        resblock_dilation_sizes=((1, 3, 5),) * 3,
        upsample_rates=(8, 8, 2, 2),
        upsample_initial_channel=512,
        upsample_kernel_sizes=(16, 16, 4, 4),
        n_speakers=109,
        gin_channels=256,
    )
    # As initialised, the vocoder fades its input until the audio is mostly biases.
    for upsample in module.dec.ups:
        upsample.weight_g.data *= 3
    # The class has no second sequence of tokens, so a list of speakers to average stands for it.
    module.emb_g.register_forward_hook(lambda _module, _inputs, voices: voices.mean(1))

    def forward(
        text: Any, lengths: Any, speakers: Any, noise: Any, length_scale: Any, duration_noise: Any
    ) -> Any:
        return module.infer(text, lengths, speakers, noise, length_scale[:, None], duration_noise)[
            :2
        ]

    module.forward = forward
    return module


def _vits_inputs(rng: np.random.Generator, size: Size) -> Inputs:
    """Size is (batch, tokens, speakers). The noise is off, and rows but the first are padded."""
    batch, tokens, speakers = size
    lengths = np.append(tokens, rng.integers((tokens + 1) // 2, tokens + 1, batch - 1))
    return {
        "text": rng.integers(1, 178, (batch, tokens)) * (np.arange(tokens) < lengths[:, None]),
        "text_lengths": lengths,
        "speakers": rng.integers(0, 109, (batch, speakers)),
        "noise_scale": np.zeros(1, np.float32),
        "length_scale": rng.uniform(0.8, 2.4, (batch, tokens)).astype(np.float32),
        "noise_scale_w": np.zeros(1, np.float32),
    }


def _parseq() -> Any:
    import torch

    torch.backends.mha.set_fastpath_enabled(False)
    charset = string.digits + string.ascii_letters + string.punctuation
    module = _seeded(
        importlib.import_module("ocr_tamil.strhub.models.parseq.system").PARSeq,
        charset_train=charset,
        charset_test=charset,
        max_label_length=25,
        batch_size=1,
        lr=7e-4,
        warmup_pct=0.075,
        weight_decay=0.0,
        img_size=[32, 128],
        patch_size=[4, 8],
        embed_dim=384,
        enc_num_heads=6,
        enc_mlp_ratio=4,
        enc_depth=12,
        dec_num_heads=12,
        dec_mlp_ratio=4,
        dec_depth=1,
        perm_num=6,
        perm_forward=True,
        perm_mirrored=True,
        decode_ar=True,
        refine_iters=1,
        dropout=0.1,
    )
    # With a length, decoding does not stop early, which a trace could not record.
    decode = module.forward
    module.forward = lambda images: decode(images, max_length=25)
    return module


def _parseq_inputs(rng: np.random.Generator, size: Size) -> Inputs:
    """Size is (batch,)."""
    return {"images": rng.uniform(-1, 1, (*size, 3, 32, 128)).astype(np.float32)}


def _import_maisi(name: str) -> Any:
    return importlib.import_module(f"monai.apps.generation.maisi.networks.{name}")


def _controlnet() -> Any:
    module = _seeded(
        _import_maisi("controlnet_maisi").ControlNetMaisi,
        spatial_dims=3,
        in_channels=4,
        num_channels=[64, 128, 256, 512],
        attention_levels=[False, False, True, True],
        num_head_channels=[0, 0, 32, 32],
        num_res_blocks=2,
        use_flash_attention=True,
        conditioning_embedding_in_channels=8,
        conditioning_embedding_num_channels=[8, 32, 64],
        num_class_embeds=128,
        resblock_updown=True,
        include_fc=True,
        use_checkpointing=False,
    )
    residuals = module.forward

    def forward(x: Any, timesteps: Any, condition: Any, scale: Any, labels: Any) -> Any:
        down, middle = residuals(x, timesteps, condition, scale, class_labels=labels)
        return (*down, middle)

    module.forward = forward
    return module


def _controlnet_inputs(rng: np.random.Generator, size: Size) -> Inputs:
    """Size is x's three axes. The condition holds the 8 bits of an organ label, in blocks."""
    bits = rng.integers(0, 2, (1, 8, *size), np.uint8)
    return {
        "x": _normal(rng, 1, 4, *size),
        "timesteps": rng.integers(0, 1000, 1).astype(np.float32),
        "controlnet_cond": bits.repeat(4, 4).repeat(4, 3).repeat(4, 2).astype(np.float32),
        "conditioning_scale": np.array(0.8, np.float32),
        "class_labels": rng.integers(0, 128, 1),
    }


def _maisi_decoder(splits: int = 1) -> Any:
    return _seeded(
        _import_maisi("autoencoderkl_maisi").AutoencoderKlMaisi,
        spatial_dims=3,
        in_channels=1,
        out_channels=1,
        latent_channels=4,
        num_channels=[64, 128, 256],
        num_res_blocks=[2, 2, 2],
        attention_levels=[False, False, False],
        norm_num_groups=32,
        norm_eps=1e-6,
        use_convtranspose=False,
        norm_float16=False,
        num_splits=splits,
        dim_split=1,
        save_mem=False,
    ).decoder


def _maisi_decoder_inputs(rng: np.random.Generator, size: Size) -> Inputs:
    """Size is the latent's three axes."""
    return {"latent": _normal(rng, 1, 4, *size)}


def _volume(name: str) -> dict[int, str]:
    return {2: f"{name}_depth", 3: f"{name}_height", 4: f"{name}_width"}


_FREE_CONTROLNET = Variant(
    dynamic_axes={"x": _volume("x"), "controlnet_cond": _volume("cond")}, traced_size=(16, 24, 32)
)

TARGETS = {
    "styletts2": Target(
        _styletts2,
        _styletts2_inputs,
        input_names=("ASR", "F0_PRED", "N_PRED", "REF"),
        output_names=("AUDIO",),
        # One name on axes of T, 2T and 600T.
        dynamic_axes={
            "ASR": {0: "batch", 2: "seq_len"},
            "F0_PRED": {0: "batch", 1: "seq_len"},
            "N_PRED": {0: "batch", 1: "seq_len"},
            "REF": {0: "batch"},
            "AUDIO": {0: "batch", 2: "seq_len"},
        },
        traced_size=(2, 40),
        sizes=((1, 28), (2, 28), (1, 100), (2, 260), (1, 1106), (2, 1106)),
        variants={"quiet": Variant(quiet=True), "dynamo": Variant(dynamo=True)},
        infer_shapes=True,
    ),
    "cosyvoice2": Target(
        _cosyvoice2,
        _cosyvoice2_inputs,
        input_names=("x", "mask", "mu", "t", "spks", "cond"),
        output_names=("estimator_out",),
        dynamic_axes={
            name: {2: "seq_len"} for name in ("x", "mask", "mu", "cond", "estimator_out")
        },
        traced_size=(256,),
        sizes=((4,), (100,), (237,), (500,), (3000,)),
        dynamo_failure="the chunk mask branches on a tensor's values",
    ),
    "vits": Target(
        _vits,
        _vits_inputs,
        input_names=(
            "text",
            "text_lengths",
            "speakers",
            "noise_scale",
            "length_scale",
            "noise_scale_w",
        ),
        output_names=("wav", "attn"),
        dynamic_axes={
            "text": {0: "batch", 1: "tokens"},
            "text_lengths": {0: "batch"},
            "speakers": {0: "batch", 1: "speakers"},
            "length_scale": {0: "batch", 1: "tokens"},
            "wav": {0: "batch", 2: "samples"},
            "attn": {0: "batch", 2: "frames", 3: "tokens"},
        },
        traced_size=(2, 30, 3),
        sizes=((1, 1, 1), (3, 4, 2), (1, 20, 5), (1, 100, 10), (1, 150, 10), (8, 400, 50)),
        dynamo_failure="the spline of the duration predictor asserts on a tensor's values",
    ),
    "parseq": Target(
        _parseq,
        _parseq_inputs,
        input_names=("images",),
        output_names=("logits",),
        dynamic_axes={"images": {0: "batch"}, "logits": {0: "batch"}},
        traced_size=(2,),
        sizes=((1,), (4,), (10,)),
        # Takes minutes, and the file is wrong at batch 1, where its Squeezes drop the batch axis.
        variants={"dynamo": Variant(dynamo=True)},
    ),
    "controlnet": Target(
        _controlnet,
        _controlnet_inputs,
        input_names=("x", "timesteps", "controlnet_cond", "conditioning_scale", "class_labels"),
        output_names=(*(f"down_{index}" for index in range(12)), "middle"),
        # controlnet_cond is left out, so it stays at 256 cubed and pins x to 64 cubed.
        dynamic_axes={"x": _volume("x")},
        traced_size=(64, 64, 64),
        sizes=((32, 32, 32), (64, 64, 32), (64, 64, 64), (128, 128, 128)),
        variants={
            "folded": Variant(dynamic_axes={}, fold_constants=True),
            "free": _FREE_CONTROLNET,
            # This exporter refuses the user's axes, because it sees that x is pinned.
            "dynamo": replace(_FREE_CONTROLNET, dynamo=True),
        },
    ),
    "maisi_decoder": Target(
        _maisi_decoder,
        _maisi_decoder_inputs,
        input_names=("latent",),
        output_names=("image",),
        dynamic_axes={"latent": _volume("latent"), "image": _volume("image")},
        traced_size=(6, 8, 7),
        sizes=((5, 5, 5), (6, 9, 7), (16, 16, 16), (64, 64, 64), (80, 80, 80)),
        # Each convolution in two halves. At height 5 it divides by zero, in PyTorch too, and at
        # some odd heights it drops rows.
        variants={"split": Variant(construct=lambda: _maisi_decoder(splits=2))},
        dynamo_failure="the export had not ended after 150 seconds",
    ),
}
