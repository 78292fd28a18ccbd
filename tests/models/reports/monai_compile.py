"""NETWORK FOLDER: MONAI's trt_compile, with no falling back. Prints the least SNR against PyTorch.

NETWORK may also be a script, which is run.
With no GPU, MONAI's calls of CUDA are replaced, and its tensors stay on the host.
"""

import copy
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
from monai.networks import trt_compiler

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
torch.backends.cudnn.allow_tf32 = False


class ControlNet(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x, timesteps, controlnet_cond, conditioning_scale, class_labels):
        return self.inner(x, timesteps, controlnet_cond, conditioning_scale, class_labels)


def small():
    from monai.networks.nets import UNet

    torch.manual_seed(0)
    calls = [{"x": torch.randn(1, 1, size, 32)} for size in (32, 48, 16)]
    profile = {"x": [[1, 1, 16, 32], [1, 1, 32, 32], [1, 1, 64, 32]]}
    return UNet(2, 1, 2, (8, 16), (2,)), calls, {"input_profiles": [profile]}


def captured():
    module, calls, _ = small()
    return module, [{"x": calls[0]["x"] * k} for k in (1, 2, -1)], {"use_cuda_graph": True}


def target(name, sizes):
    from targets import TARGETS

    calls = [{k: torch.tensor(v) for k, v in TARGETS[name].inputs(size).items()} for size in sizes]
    return TARGETS[name].build(), calls


def controlnet():
    """As in the report, only x has a profile, and the condition pins it to the traced size."""
    module, calls = target("controlnet", [(32, 32, 16)])
    profile = {"x": [[1, 4, 16, 16, 8], [1, 4, 32, 32, 16], [1, 4, 128, 128, 128]]}
    return ControlNet(module), calls, {"input_profiles": [profile]}


def decoder():
    module, calls = target("maisi_decoder", [(6, 8, 7), (7, 6, 6)])
    profile = {"x": [[1, 4, 5, 5, 5], [1, 4, 64, 64, 64], [1, 4, 80, 80, 80]]}
    return module, [{"x": call["latent"]} for call in calls], {"input_profiles": [profile]}


def without_cuda():
    stream = SimpleNamespace(cuda_stream=0, wait_stream=lambda other: None)
    cuda = mock.Mock(current_device=lambda: "cpu", Stream=lambda device: stream)

    class Torch:
        def __getattr__(self, name):
            return cuda if name == "cuda" else getattr(torch, name)

    trt_compiler.torch = Torch()
    trt_compiler.cudart = mock.Mock(cudaStreamSynchronize=lambda s: (SimpleNamespace(value=0),))


def least_snr(network, folder):
    module, calls, options = network()
    module = module.eval().to(DEVICE)
    calls = [[tensor.to(DEVICE) for tensor in call.values()] for call in calls]
    with torch.no_grad():
        expected = [module(*call) for call in calls]
    options |= {"fallback": False, "export_args": {"dynamo": False}}
    trt_compiler.trt_compile(module, str(Path(folder, network.__name__)), args=options)
    # A captured graph reads the addresses of its first call.
    held, figures = copy.deepcopy(calls[0]), []
    for call, wanted in zip(calls, expected, strict=True):
        if options.get("use_cuda_graph"):
            call = [to.copy_(tensor) for to, tensor in zip(held, call, strict=True)]
        got = module(*call)
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        for a, b in [(got, wanted)] if torch.is_tensor(got) else zip(got, wanted, strict=True):
            assert a.shape == b.shape
            figures.append(20 * torch.log10(b.norm() / (a - b).norm()))
    assert Path(folder, f"{network.__name__}.plan").read_bytes().startswith(b"\x89PLIANT")
    return float(torch.stack(figures).min())


if DEVICE == "cpu":
    without_cuda()
if sys.argv[1].endswith(".py"):
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
else:
    print("SNR", least_snr(globals()[sys.argv[1]], sys.argv[2]))
