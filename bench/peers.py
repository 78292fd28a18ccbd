"""pliant and the runtimes that it is compared with, behind one interface."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from models import Inputs, Model
from numpy.typing import NDArray

import pliant


@dataclass(frozen=True)
class Setting:
    device: str
    precision: str
    threads: int


# Takes NumPy arrays, and gives the first output as one. On a GPU both copies are part of the call.
Runner = Callable[[Inputs], NDArray[Any]]


def start_pliant(model: Model, setting: Setting) -> tuple[Runner, pliant.Engine]:
    engine = pliant.load(model.path(), setting.device, setting.precision, setting.threads)
    name = engine.outputs[0].name
    return lambda inputs: engine.run(inputs)[name], engine


def start_onnxruntime(model: Model, setting: Setting) -> Runner:
    """On the CPU, in fp32."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = setting.threads
    session = onnxruntime.InferenceSession(model.path(), options, ["CPUExecutionProvider"])
    return lambda inputs: np.asarray(session.run(None, inputs)[0])


def start_torch(model: Model, setting: Setting) -> Runner | None:
    """Eager, with the whole module in the setting's precision."""
    import torch

    if model.load_torch is None:
        return None
    torch.set_num_threads(setting.threads)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = (
        setting.precision == "tf32"
    )
    dtype = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(setting.precision, torch.float32)
    module = model.load_torch().to(setting.device, dtype)

    def send(array: NDArray[Any]) -> Any:
        tensor = torch.from_numpy(array).to(setting.device)
        return tensor.to(dtype) if tensor.is_floating_point() else tensor

    def run(inputs: Inputs) -> NDArray[Any]:
        with torch.inference_mode():
            output = module(**{name: send(array) for name, array in inputs.items()})[0]
            return np.asarray(output.float().cpu())

    return run


PEERS: dict[str, Callable[[Model, Setting], Runner | None]] = {
    "onnxruntime": start_onnxruntime,
    "torch": start_torch,
}
