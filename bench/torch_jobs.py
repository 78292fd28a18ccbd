"""PyTorch at its best in fp16: eager, frozen into a CUDA graph, and compiled."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from graphs import Size
from jobs import Job
from models import RANDOM_MODELS
from pieces import in_pieces
from targets import TARGETS, quiet
from workers import Result

Call = Callable[[], tuple[Any, ...]]

# Rounding to fp16 in another order leaves far more, and an index that wraps far less.
LEAST_SNR_OF_WHOLE = 35
PROFILED_CALLS = 2


def _narrow_weights(module: Any, dtype: Any) -> None:
    """Converts what autocast would convert in every call."""
    nn = torch.nn
    kinds = (nn.Linear, nn.MultiheadAttention, nn.modules.conv._ConvNd)
    for layer in module.modules():
        if isinstance(layer, kinds):
            layer.to(dtype)


def _as_tuple(outputs: Any) -> tuple[Any, ...]:
    return outputs if isinstance(outputs, tuple) else (outputs,)


class TorchJob(Job):
    """Each method sets up what it needs, so any of them may be the first in a new process."""

    @property
    def _dtype(self) -> Any:
        """A CPU may be a hundred times slower in fp16."""
        return torch.float16 if self.on_gpu else torch.float32

    def _load_libraries(self) -> None:
        """cuDNN and cuBLAS take seconds to load, which must not hold up another's turn."""
        x = torch.ones(8, 8, 8, 8, dtype=self._dtype, device=self.device)
        torch.nn.functional.conv2d(x @ x, x)

    def _build(self) -> Any:
        if self.on_gpu and self.graph.beyond_32_bits:
            # Without this, the cache of freed blocks fills the card and is flushed in every call.
            with contextlib.suppress(AttributeError):
                torch.cuda.memory._set_allocator_settings("expandable_segments:True")
        name = self.graph.name
        build = TARGETS[name].build if name in TARGETS else RANDOM_MODELS[name].load_torch
        assert build
        module = build()
        for layer in module.modules():
            if hasattr(layer, "weight_g"):
                torch.nn.utils.remove_weight_norm(layer)
        self._load_libraries()
        return module.requires_grad_(False).to(self.device)

    @functools.cached_property
    def _fp32(self) -> Any:
        return self._build()

    @functools.cached_property
    def _fp16(self) -> Any:
        module = self._fp32
        del self._fp32  # it is converted in place
        if self.graph.is_target:
            _narrow_weights(module, self._dtype)
        else:
            module.to(self._dtype)
        if self.graph.name == "resnet":
            module.to(memory_format=torch.channels_last)
        return module

    def _convert(self, x: Any) -> Any:
        if self.graph.is_target or not x.is_floating_point():
            return x
        x = x.to(self._dtype)
        return x.to(memory_format=torch.channels_last) if self.graph.name == "resnet" else x

    @contextlib.contextmanager
    def _calling(self, size: Size, pieces: bool = False, module: Any = None) -> Iterator[Call]:
        """Gives a function that runs the fp16 module, or `module`, and does not wait."""
        module = self._fp16 if module is None else module
        inputs = [self._convert(x) for x in self.inputs(size).values()]
        torch.backends.cudnn.benchmark = size not in self.graph.giant
        torch.backends.cudnn.allow_tf32 = True
        autocast = self.graph.is_target and self._dtype == torch.float16
        with (
            torch.inference_mode(),
            torch.autocast(self.device, torch.float16, autocast, cache_enabled=False),
            in_pieces() if pieces else contextlib.nullcontext(),
        ):
            yield lambda: _as_tuple(module(*inputs))

    def _time(self, call: Callable[[], Any]) -> Result:
        def call_and_wait() -> None:
            call()
            self.wait()

        return self.median_time(call_and_wait)

    def _capture(self, call: Call) -> Result:
        if not self.on_gpu:
            return self._time(call) | {"how": "no graph"}
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        self.wait()
        self.release()  # what one stream has cached, another can't use
        with torch.cuda.stream(stream):
            call()
        with torch.cuda.graph(graph, stream=stream):
            # A read-back then raises before CUDA sees it, which leaves the process usable.
            torch.cuda.set_sync_debug_mode("error")
            try:
                outputs = call()
            finally:
                torch.cuda.set_sync_debug_mode("default")
        result = self._time(graph.replay)
        del outputs
        return result | {"how": "graph"}

    def _sum_kernels(self, call: Call) -> Result:
        call()
        self.wait()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(PROFILED_CALLS):
                call()
            self.wait()
        times = [
            event.time_range.elapsed_us()
            for event in profile.events()
            if event.device_type == torch.autograd.DeviceType.CUDA
            and not event.is_user_annotation
            and not event.name.startswith(("Memcpy", "Memset"))
        ]
        if not sum(times):
            raise RuntimeError("the profiler saw no kernels")
        return {
            "ms": sum(times) / PROFILED_CALLS / 1e3,
            "how": "kernels",
            "kernels": len(times) // PROFILED_CALLS,
        }


class Eager(TorchJob):
    def reference(self, size: Size) -> None:
        """Saves the outputs in true fp32. These must all come before any call in fp16."""
        module = self._fp32
        torch.backends.cudnn.benchmark = torch.backends.cudnn.allow_tf32 = False
        with self.device_to_itself(), torch.inference_mode(), quiet():
            outputs = [x.cpu() for x in _as_tuple(module(*self.inputs(size).values()))]
        self.save_reference(size, "PyTorch fp32", outputs)

    def warm_up(self, size: Size) -> None:
        """Lets cuDNN choose its algorithms."""
        with self._calling(size) as call, self.device_to_itself():
            call()

    def reference_in_pieces(self, size: Size) -> None:
        self.release()
        with self._calling(size, pieces=True) as call:
            self.save_reference(size, "PyTorch fp16 in pieces", call())

    def works_whole(self, size: Size) -> None:
        """Raises if PyTorch needs its tensors in pieces."""
        self.release()
        with self._calling(size) as call:
            outputs = call()
            self.wait()
        if self.has_reference(size):
            snr = self.compare(size, outputs)["snr"]
            if snr < LEAST_SNR_OF_WHOLE:
                raise ValueError(f"whole and in pieces agree only to {snr:.0f} dB")

    def time(self, size: Size, pieces: bool) -> Result:
        with self._calling(size, pieces) as call:
            if not self.graph.quiet_variant and not self.has_reference(size):
                self.save_reference(size, "PyTorch fp16", call())
            return self._time(call) | {"pieces": pieces}

    def memory(self, size: Size, pieces: bool) -> Result:
        with self._calling(size, pieces) as call:
            if size not in self.graph.giant:
                call()  # cuDNN's search takes memory that later calls don't
            self.release()
            torch.cuda.reset_peak_memory_stats()
            call()
            self.wait()
        return {
            "bytes": torch.cuda.max_memory_allocated(),
            "reserved_bytes": torch.cuda.max_memory_reserved(),
        }

    def capture(self, size: Size, pieces: bool) -> Result:
        with self._calling(size, pieces) as call:
            return self._capture(call)

    def sum_kernels(self, size: Size, pieces: bool) -> Result:
        """The profiler slows every later launch in the process, so this comes last."""
        with self._calling(size, pieces) as call:
            return self._sum_kernels(call)


class Compiled(TorchJob):
    """torch.compile, for one size only."""

    def build(self) -> None:
        module = self._fp16
        self._compiled = torch.compile(
            lambda *inputs: module(*inputs), dynamic=False, backend=self._inductor
        )

    def _inductor(self, graph: Any, example: Any) -> Any:
        """The default backend. A graph tunes its kernels in its first call."""
        run = torch._dynamo.lookup_backend("inductor")(graph, example)
        tuned = False

        def call(*inputs: Any) -> Any:
            nonlocal tuned
            if tuned:
                return run(*inputs)
            tuned = True
            with self.device_to_itself():
                return run(*inputs)

        return call

    def compile(self, size: Size) -> Result:
        start = time.monotonic()
        with self._calling(size, module=self._compiled) as call:
            call()
            call()  # guards on state that the first call set may compile more
            self.wait()
        self.release()
        return {"compile_seconds": time.monotonic() - start}

    def capture(self, size: Size) -> Result:
        with self._calling(size, module=self._compiled) as call:
            return self._capture(call)

    def sum_kernels(self, size: Size) -> Result:
        with self._calling(size, module=self._compiled) as call:
            return self._sum_kernels(call)
