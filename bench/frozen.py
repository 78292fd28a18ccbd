"""Measures pliant in fp16 on a GPU against the best that PyTorch does at one frozen shape.

First all graphs are exported, compiled and warmed up side by side. Then they are measured one at a
time, while every other process waits. Each result is saved as it comes; one that fails is saved as
{"error": why}, and the rest go on. The exit status is 1 if pliant failed or an output was wrong.
"""

import argparse
import json
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import report
from graphs import GRAPHS, Graph, Size, tiny
from workers import Result, Worker

PARTS = ("speed", "shapes", "build", "memory")
# Of the deadline.
PREPARING_SHARE = 0.6
# A measurement that takes longer has hung.
STEP_SECONDS = 40


class Run:
    """The options, the clock, the workers and the results."""

    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.start = time.monotonic()
        self.end = self.start + options.deadline
        self.end_of_preparing = self.start + PREPARING_SHARE * options.deadline
        self.results: dict[str, Any] = {"parts": options.parts, "graphs": {}}
        self.workers: list[Worker] = []
        self.log = options.out / "log.txt"
        self.log.write_text("")
        self._lock = threading.Lock()

    def worker(self, kind: str, graph: Graph, restarts: int = 2) -> Worker:
        worker = Worker(self.log, kind, graph, self.options.device, self.folder, restarts=restarts)
        self.workers.append(worker)
        return worker

    def within(self, seconds: float = STEP_SECONDS) -> float:
        return min(time.monotonic() + seconds, self.end)

    def note(self, what: str, result: Result) -> None:
        figures = (f"{k} {v:.4g}" for k, v in result.items() if isinstance(v, (int, float)))
        text = result.get("error") or ", ".join(figures) or "done"
        line = f"{time.monotonic() - self.start:5.1f} s  {what}: {text}"
        with self._lock, self.log.open("a") as log:
            print(line, file=log)
            print(line[:160], flush=True)

    def save(self, place: dict[str, Any], key: str, result: Result) -> None:
        with self._lock:
            place[key] = result
            self.results["seconds"] = time.monotonic() - self.start
            partial_file = self.options.out / "results.partial"
            partial_file.write_text(json.dumps(self.results))
            partial_file.replace(self.options.out / "results.json")


class Measurement:
    """The steps for one graph."""

    def __init__(self, run: Run, graph: Graph) -> None:
        self.run, self.graph = run, graph
        parts = run.options.parts
        self.timed_sizes = graph.sizes if "speed" in parts else ()
        self.memory_sizes = graph.sizes[-2:] if "memory" in parts else ()
        self.torch_sizes = self.timed_sizes or self.memory_sizes
        self.has_shapes = "shapes" in parts and graph.is_target
        self.has_build = "build" in parts and graph.is_target
        self.has_runs = bool(self.torch_sizes) or self.has_shapes
        self.cases: dict[Size, dict[str, Any]] = {
            size: {"size": size, "work": graph.work(size)} for size in graph.sizes
        }
        self.results = run.results["graphs"][graph.name] = {
            "target": graph.is_target,
            "axis": graph.axis,
            "least_snr": graph.least_snr,
            "cases": list(self.cases.values()),
        }
        self.exported = False
        self.eager = run.worker("torch_jobs.Eager", graph)
        self.runner = run.worker("pliant_jobs.Runner", graph)
        self.compiled = {
            size: run.worker("torch_jobs.Compiled", graph, restarts=0)
            for size in (graph.usual if self.timed_sizes and run.options.compile_seconds else ())
        }
        self.builder = run.worker("pliant_jobs.Cold", graph, restarts=0)
        self.loader = run.worker("pliant_jobs.Cold", graph, restarts=0)

    def _record(self, key: str, result: Result, size: Size | None = None) -> bool:
        """Returns whether it is a success."""
        self.run.save(self.cases[size] if size else self.results, key, result)
        self.run.note(f"{self.graph.name} {report.size_text(size or ())} {key}", result)
        return "error" not in result

    def preparations(self) -> list[Callable[[], None]]:
        """What can run side by side."""
        tasks: list[Callable[[], None]] = [self._export, self._prepare_eager]
        if self.graph.quiet_variant and self.timed_sizes:
            tasks.append(self._check_quiet)
        return tasks + [partial(self._compile, size) for size in self.compiled]

    def _export(self) -> None:
        end, exporter = (
            self.run.end_of_preparing,
            self.run.worker("pliant_jobs.Exporter", self.graph),
        )
        self.exported = self._record("export", exporter.call(end, "export", self.graph.variant))
        if self.exported and self.has_runs:
            self.has_runs = self._record("engine", exporter.call(end, "save_engine"))
        exporter.stop()
        if self.exported and self.has_runs:
            self._start(self.runner, end)

    def _start(self, worker: Worker, end: float) -> None:
        machine = worker.call(end, "start")
        if "error" not in machine:
            self.run.save(self.run.results, "machine", machine)

    def _check_quiet(self) -> None:
        exporter = self.run.worker("pliant_jobs.Exporter", self.graph)
        for size in self.timed_sizes:
            self._record(
                "check", exporter.call(self.run.end_of_preparing, "check_quiet", size), size
            )
        exporter.stop()

    def _prepare_eager(self) -> None:
        end = self.run.end_of_preparing
        sizes = [size for size in self.torch_sizes if size not in self.graph.beyond_32_bits]
        for size in sizes if self.timed_sizes and not self.graph.quiet_variant else ():
            self._record("reference", self.eager.call(end, "reference", size), size)
        for size in sizes:
            self._record("warm_up", self.eager.call(end, "warm_up", size), size)

    def _compile(self, size: Size) -> None:
        worker, end = self.compiled[size], self.run.end_of_preparing
        result = worker.call(end, "build")
        if "error" not in result:
            end = min(end, self.run.within(self.run.options.compile_seconds))
            result = worker.call(end, "compile", size)
        if not self._record("compile", result, size):
            worker.stop()

    def measure_torch(self) -> None:
        within = self.run.within
        for size, worker in self.compiled.items():
            compiled = self.cases[size].get("compile", {})
            if "compile_seconds" in compiled:
                self._record("compile", compiled | self._frozen(worker, size), size)
            worker.stop()
        pieces = {size: self._needs_pieces(size) for size in self.torch_sizes}
        for size in self.torch_sizes:
            if size in self.timed_sizes:
                self._record("eager", self.eager.call(within(), "time", size, pieces[size]), size)
            if size in self.memory_sizes:
                result = self.eager.call(within(), "memory", size, pieces[size])
                self._record("torch_memory", result, size)
        for size in self.timed_sizes:
            self._record("graph", self._frozen(self.eager, size, pieces[size]), size)
        self.eager.stop()

    def _needs_pieces(self, size: Size) -> bool:
        if size not in self.graph.beyond_32_bits:
            return False
        within = self.run.within
        self._record("reference", self.eager.call(within(), "reference_in_pieces", size), size)
        return not self._record("whole", self.eager.call(within(), "works_whole", size), size)

    def _frozen(self, worker: Worker, *parameters: Any) -> Result:
        captured = worker.call(self.run.within(), "capture", *parameters)
        if "error" not in captured:
            return captured
        summed = worker.call(self.run.within(), "sum_kernels", *parameters)
        return summed | {"capture_error": captured["error"]}

    def measure_pliant(self) -> None:
        if not (self.exported and self.has_runs):
            return
        within, call = self.run.within, self.runner.call
        # Measuring memory loads a fresh engine, which the later steps keep.
        for size in reversed(self.graph.sizes):
            if size in self.memory_sizes:
                self._record("pliant_memory", call(within(), "memory", size), size)
            if size in self.timed_sizes:
                if not self.graph.quiet_variant:
                    self._record("check", call(within(), "check", size), size)
                self._record("pliant", call(within(), "time", size), size)
        if self.has_shapes:
            seconds = self.run.options.shape_seconds
            self._record("shapes", call(within(STEP_SECONDS + seconds), "new_shapes", seconds))
        self.runner.stop()

    def start_cold(self) -> None:
        self._start(self.builder, self.run.within())
        self._start(self.loader, self.run.within())

    def measure_build(self) -> None:
        built = self._record("build", self.builder.call(self.run.within(), "build"))
        self.builder.stop()
        if built:
            self._record("load", self.loader.call(self.run.within(), "load"))
        self.loader.stop()


def side_by_side(tasks: Iterable[Callable[[], None]]) -> None:
    threads = ThreadPoolExecutor(64)
    for future in [threads.submit(task) for task in tasks]:
        future.result()


def measure(run: Run, graphs: list[Graph]) -> None:
    measurements = [Measurement(run, graph) for graph in graphs]
    measurements = [m for m in measurements if m.has_runs or m.has_build]
    run.save(run.results, "machine", {})
    side_by_side(task for m in measurements for task in m.preparations())
    for m in measurements:
        m.measure_torch()
        m.measure_pliant()
    builds = [m for m in measurements if m.has_build and m.exported]
    side_by_side(m.start_cold for m in builds)
    for m in builds:
        m.measure_build()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("graphs", nargs="*", metavar="GRAPH", help=f"of {', '.join(GRAPHS)}; by default all")
    add("--parts", nargs="+", choices=PARTS, help="by default all")
    add("--out", type=Path, default=Path("build/frozen"), help="the folder for the results")
    add("--device", choices=("cuda", "cpu"), default="cuda", help="cpu tries it, tiny and in fp32")
    add("--deadline", type=float, default=330, help="seconds for the whole run (330)")
    add("--compile-seconds", type=float, default=120, help="the limit for torch.compile (120)")
    add("--no-compile", dest="compile_seconds", action="store_const", const=0, help="skip it")
    add("--shape-seconds", type=float, default=15, help="the limit for a graph's new shapes (15)")
    options = parser.parse_args()
    for name in options.graphs:
        if name not in GRAPHS:
            parser.error(f"no graph is named {name}; choose from {', '.join(GRAPHS)}")
    possible = [part for part in PARTS if options.device == "cuda" or part != "memory"]
    options.parts = options.parts or possible
    if not set(options.parts) <= set(possible):
        parser.error("memory is measured only on a GPU")
    return options


def main() -> None:
    options = parse_options()
    graphs = [graph for name, graph in GRAPHS.items() if name in (options.graphs or GRAPHS)]
    options.out.mkdir(parents=True, exist_ok=True)
    # Some thirty processes share the cores while they prepare.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "3")
    with tempfile.TemporaryDirectory() as folder:
        run = Run(options, Path(folder))
        try:
            measure(run, graphs if options.device == "cuda" else list(map(tiny, graphs)))
        finally:
            for worker in run.workers:
                worker.stop()
    sys.exit(report.write(options.out))


if __name__ == "__main__":
    main()
