"""What the workers of frozen.py share: the device, inputs, timing and reference outputs."""

import fcntl
import gc
import math
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from graphs import Graph, Size
from models import RANDOM_MODELS
from targets import TARGETS
from workers import Result

Tensors = dict[str, Any]

TIMING_SECONDS = 0.25
# How long in all a worker waits for its turns on the device, before it shares it.
PATIENCE_SECONDS = 20.0
# JSON has no infinity.
EXACT_SNR = 300.0


def least_snr(expected: Sequence[Any], actual: Sequence[Any]) -> float:
    """The worst signal-to-noise ratio among the outputs, in decibels."""
    figures = []
    for wanted, got in zip(expected, actual, strict=True):
        if wanted.shape != got.shape:
            raise ValueError(f"an output is {tuple(got.shape)}, not {tuple(wanted.shape)}")
        wanted = wanted.to(got.device).float()
        signal, noise = (
            float(torch.linalg.vector_norm(x, dtype=torch.float64)) for x in (wanted, wanted - got)
        )
        if not math.isfinite(noise):
            raise ValueError(
                f"{'an output' if math.isfinite(signal) else 'the reference'} is not finite"
            )
        figures.append(20 * math.log10(signal / noise) if noise else EXACT_SNR)
    return min(figures)


class Job:
    """One graph on one device. Workers pass files to each other through `folder`."""

    def __init__(self, graph: Graph, device: str, folder: Path) -> None:
        warnings.simplefilter("ignore")
        self.graph, self.device, self.folder = graph, device, folder
        self.on_gpu = device == "cuda"
        self._patience = PATIENCE_SECONDS

    def start(self) -> Result:
        """Makes the CUDA context."""
        torch.zeros(1, device=self.device)
        self.wait()
        name = torch.cuda.get_device_name() if self.on_gpu else "the CPU"
        return {"device": name, "torch": str(torch.__version__)}

    def wait(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize()

    def release(self) -> None:
        """Gives the memory that PyTorch has cached back to the other workers."""
        if self.on_gpu:
            torch.cuda.empty_cache()

    def recover(self) -> bool:
        """A kernel's fault breaks the context; a failed capture, the stream and the generator."""
        try:
            gc.collect()
            torch.rand(1, device=self.device).item()
            self.release()
            return not self.on_gpu or bool(
                torch.cuda.current_stream() == torch.cuda.default_stream()
            )
        except Exception:
            return False

    @contextmanager
    def device_to_itself(self) -> Iterator[None]:
        """For work while all prepare: it keeps their searches for fast kernels undisturbed."""
        with (self.folder / "device.lock").open("w") as lock:
            while self._patience > 0:
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.02)
                self._patience -= 0.02
            try:
                yield
                self.wait()
            finally:
                self.release()

    def inputs(self, size: Size) -> Tensors:
        """The same values in every process, on the device."""
        name = self.graph.name
        if name == "controlnet":
            return self._controlnet_inputs(size)
        return self._send((TARGETS.get(name) or RANDOM_MODELS[name]).inputs(size))

    def _send(self, arrays: dict[str, Any]) -> Tensors:
        return {name: torch.tensor(x).contiguous().to(self.device) for name, x in arrays.items()}

    def _controlnet_inputs(self, size: Size) -> Tensors:
        """The condition takes up to 4 GiB, so its blocks are enlarged on the device."""
        rng = np.random.default_rng(size)
        arrays = TARGETS["controlnet"].inputs((1, 1, 1))
        arrays["x"] = rng.standard_normal((1, 4, *size), np.float32)
        arrays["controlnet_cond"] = rng.integers(0, 2, (1, 8, *size), np.uint8)
        tensors = self._send(arrays)
        blocks = tensors["controlnet_cond"][:, :, :, None, :, None, :, None]
        blocks = blocks.expand(-1, -1, -1, 4, -1, 4, -1, 4).reshape(1, 8, *(4 * n for n in size))
        return tensors | {"controlnet_cond": blocks.float()}

    def median_time(self, call: Callable[[], Any]) -> Result:
        """Of whole calls. `call` must wait for its result."""
        self.wait()
        call()
        times: list[float] = []
        end = time.perf_counter() + TIMING_SECONDS
        while len(times) < (3 if sum(times) > 300 else 9) or time.perf_counter() < end:
            times.append(milliseconds(call))
        return {"ms": statistics.median(times), "calls": len(times)}

    def _reference_path(self, size: Size) -> Path:
        return self.folder / f"{self.graph.name}.{'x'.join(map(str, size))}.pt"

    def has_reference(self, size: Size) -> bool:
        return self._reference_path(size).exists()

    def save_reference(self, size: Size, source: str, outputs: Sequence[Any]) -> None:
        path = self._reference_path(size)
        torch.save((source, [x.cpu() for x in outputs]), path.with_suffix(".partial"))
        path.with_suffix(".partial").rename(path)

    def compare(self, size: Size, outputs: Sequence[Any]) -> Result:
        if not self.has_reference(size):
            raise ValueError("PyTorch gave no outputs to compare with")
        source, expected = torch.load(self._reference_path(size), mmap=True)
        return {"snr": least_snr(expected, outputs), "against": source}


def milliseconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e3
