"""Decodes CT volumes of three sizes with MAISI, from one plan that MONAI builds on pliant.

Usage: python -m pliant.trt maisi.py FOLDER

Nothing here names pliant: this is how MONAI uses TensorRT. The weights are random, so that there is
nothing to download. MONAI keeps the plan in FOLDER, so delete that if you load others.
"""

import sys
import time
from pathlib import Path

import torch
from monai.apps.generation.maisi.networks.autoencoderkl_maisi import AutoencoderKlMaisi
from monai.networks import trt_compile

# The profile marks the axes that vary. The last size lies outside it, and runs all the same.
PROFILE = {"x": [[1, 4, 5, 5, 5], [1, 4, 8, 8, 8], [1, 4, 8, 8, 8]]}
SIZES = [(6, 8, 7), (8, 8, 8), (16, 12, 10)]


def main(folder: Path) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    autoencoder = AutoencoderKlMaisi(
        spatial_dims=3,
        in_channels=1,
        out_channels=1,
        latent_channels=4,
        num_channels=[64, 128, 256],
        num_res_blocks=[2, 2, 2],
        attention_levels=[False, False, False],
        num_splits=1,
        save_mem=False,
    )
    decoder = autoencoder.decoder.eval().requires_grad_(False).to(device)

    folder.mkdir(parents=True, exist_ok=True)
    options = {"precision": "fp16", "input_profiles": [PROFILE], "export_args": {"dynamo": False}}
    trt_compile(decoder, str(folder / "decoder"), args=options)
    if not hasattr(decoder, "orig_forward"):
        sys.exit(
            "error: MONAI compiled nothing. It needs a GPU, Polygraphy and python -m pliant.trt"
        )

    for size in SIZES:
        latent = torch.randn(1, 4, *size, device=device)
        expected = decoder.orig_forward(latent).cpu()
        start = time.perf_counter()
        image = decoder(latent).cpu()  # the first call exports and builds
        seconds = time.perf_counter() - start
        snr = 20 * torch.log10(expected.norm() / (image - expected).norm())
        print(f"{tuple(image.shape[2:])} in {seconds:.3f} s, {snr:.0f} dB against PyTorch")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
