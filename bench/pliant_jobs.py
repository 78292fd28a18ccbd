"""pliant in fp16: building, loading, speed, new shapes and memory."""

import functools
import os
import statistics
import time
from pathlib import Path
from typing import Any

import torch
from export import export
from graphs import Size
from jobs import Job, Tensors, least_snr, milliseconds
from models import RANDOM_MODELS
from workers import Result

import pliant

REPEATS = 3


class PliantJob(Job):
    def _model_path(self, variant: str) -> Path:
        name = self.graph.name
        return export(name, variant) if self.graph.is_target else RANDOM_MODELS[name].path()

    def _engine_path(self, kind: str = "ready") -> Path:
        return self.folder / f"{self.graph.name}.{kind}.pliant"

    def _allocate(self, _name: str, shape: tuple[int, ...], dtype: str) -> Any:
        return torch.empty(shape, dtype=getattr(torch, dtype), device=self.device)

    def _run(self, engine: pliant.Engine, inputs: Tensors) -> list[Any]:
        return list(engine.run(inputs, allocate=self._allocate).values())


class Exporter(PliantJob):
    def export(self, variant: str) -> None:
        self._model_path(variant)

    def save_engine(self) -> None:
        os.nice(5)  # it compiles on every core, and torch.compile is on the clock
        path = self._model_path(self.graph.variant)
        pliant.load(path, self.device, "fp16").save(self._engine_path())

    @functools.cached_property
    def _quiet_engines(self) -> list[pliant.Engine]:
        os.nice(5)
        path = self._model_path(self.graph.quiet_variant)
        return [pliant.load(path, self.device, precision) for precision in ("fp32", "fp16")]

    def check_quiet(self, size: Size) -> Result:
        engines = self._quiet_engines
        with self.device_to_itself():
            inputs = self.inputs(size)
            snr = least_snr(*(self._run(engine, inputs) for engine in engines))
        return {"snr": snr, "against": "pliant fp32"}


class Cold(PliantJob):
    """A fresh process with a CUDA context, for one measurement.

    The kernel cache is empty for `build`. An engine file holds no machine code, so `load` reads the
    kernels that `build` left there.
    """

    def start(self) -> Result:
        os.environ["PLIANT_CACHE_DIR"] = str(self.folder / f"{self.graph.name}.cache")
        os.environ["CUDA_CACHE_DISABLE"] = "1"  # NVRTC keeps its results in the driver's cache
        return super().start()

    def build(self) -> Result:
        path = self._model_path(self.graph.variant)
        start = time.perf_counter()
        engine = pliant.load(path, self.device, "fp16")
        seconds = time.perf_counter() - start
        engine.save(self._engine_path("cold"))
        return {"seconds": seconds}

    def load(self) -> Result:
        inputs = self.inputs(self.graph.usual[0])
        self.wait()
        start = time.perf_counter()
        engine = pliant.load(self._engine_path("cold"), self.device)
        loaded = time.perf_counter()
        self._run(engine, inputs)
        return {"seconds": time.perf_counter() - start, "load_seconds": loaded - start}


class Runner(PliantJob):
    """Runs the engine file that an Exporter saved."""

    _kept: pliant.Engine | None = None

    def _engine(self) -> pliant.Engine:
        self._kept = self._kept or pliant.load(self._engine_path(), self.device)
        return self._kept

    def _free_all(self) -> None:
        self._kept = None
        self.release()

    def memory(self, size: Size) -> Result:
        self.inputs(size)  # loads the kernels of PyTorch's that make them
        self._free_all()
        before = torch.cuda.mem_get_info()[0]
        inputs = self.inputs(size)
        self.release()
        outputs = self._run(self._engine(), inputs)
        after = torch.cuda.mem_get_info()[0]
        del outputs
        return {"bytes": before - after}

    def check(self, size: Size) -> Result:
        return self.compare(size, self._run(self._engine(), self.inputs(size)))

    def time(self, size: Size) -> Result:
        engine, inputs = self._engine(), self.inputs(size)
        self._require_finite(size, self._run(engine, inputs))
        allocate = self._allocate
        return self.median_time(lambda: engine.run(inputs, allocate=allocate))

    def _require_finite(self, size: Size, outputs: list[Any]) -> None:
        if not all(x.isfinite().all() for x in outputs):
            raise ValueError(f"an output is not finite at {size}")

    def _grow(self, engine: pliant.Engine, largest: Size) -> None:
        """Grows the workspace, and PyTorch's pools too, or `allocate` would wait for the driver."""
        inputs = self.inputs(largest)
        outputs = self._run(engine, inputs)
        room = (2 + REPEATS) * sum(x.nbytes for x in inputs.values())
        room += 2 * sum(x.nbytes for x in outputs)
        del inputs, outputs
        self.release()
        lengths = [room + 2**26] + [2**20] * 64  # blocks of up to 1 MiB have their own pool
        blocks = [torch.empty(n, dtype=torch.uint8, device=self.device) for n in lengths]
        del blocks

    def new_shapes(self, seconds: float) -> Result:
        """Times the first call at each size and its repeats, for as many as fit in `seconds`."""
        assert self.graph.span
        self._free_all()
        engine, sizes = self._engine(), self.graph.unseen_sizes()
        self._grow(engine, self.graph.span[1])
        known = self.inputs(self.graph.known)
        end, calls = time.monotonic() + seconds, []
        for size in sizes:
            # Each call has its own inputs and a busy device, so only the shape's novelty differs.
            copies = [self.inputs(size)]
            copies += [{name: x.clone() for name, x in copies[0].items()} for _ in range(REPEATS)]
            self.wait()
            self._run(engine, known)
            self._run(engine, known)
            first, *repeats = [
                milliseconds(functools.partial(engine.run, inputs, allocate=self._allocate))
                for inputs in copies
            ]
            repeat = statistics.median(repeats)
            calls.append(
                {"size": size, "work": self.graph.work(size), "first": first, "ms": repeat}
            )
            del copies
            if time.monotonic() > end:
                break
        return {"calls": calls, "planned": len(sizes), "variants": engine.variant_count}
