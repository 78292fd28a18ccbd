"""PyTorch on tensors that are too large for it."""

from typing import Any
from unittest import mock

import torch


def in_pieces() -> Any:
    """Some of PyTorch's kernels stop at 2^31 elements, so they get 64 channels at a time."""
    conv3d, interpolate = torch.nn.functional.conv3d, torch.nn.functional.interpolate

    def convolve(x: Any, weight: Any, bias: Any, *options: Any) -> Any:
        if x.numel() < 2**31:
            return conv3d(x, weight, bias, *options)
        if len(weight) > 64:
            filters = zip(weight.split(64), bias.split(64), strict=True)
            return torch.cat([convolve(x, w, b, *options) for w, b in filters], 1)
        total = conv3d(x[:, :64], weight[:, :64], bias, *options)
        for k in range(64, x.shape[1], 64):
            total += conv3d(x[:, k : k + 64], weight[:, k : k + 64], None, *options)
        return total

    def double(x: Any, *sizes: Any, **options: Any) -> Any:
        if 8 * x.numel() < 2**31:
            return interpolate(x, *sizes, **options)
        kind = torch.half if torch.is_autocast_enabled() else x.dtype
        return torch.cat(
            [interpolate(part, *sizes, **options).to(kind) for part in x.split(64, 1)], 1
        )

    return mock.patch.multiple(torch.nn.functional, conv3d=convolve, interpolate=double)
