"""Measures pliant on the CPU beside ONNX Runtime and OpenVINO, and prints Markdown tables.

The runtimes are timed in turn, once their outputs have been checked. The exit status is 1 if one of
pliant's is wrong.
"""

import argparse
import multiprocessing
import os
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from cases import CASES, Case
from limits import call_microseconds, shares_of_peak
from models import Inputs, Size, snr
from peers import RUNTIMES, Runner

Row = list[str]
ROUNDS = 5
# Lets one runtime's spinning threads go to sleep before the next is timed.
PAUSE = 0.1
LEAST_BF16_SNR = 12


def milliseconds(run: Runner, inputs: Inputs) -> float:
    start = time.perf_counter()
    run(inputs)
    return (time.perf_counter() - start) * 1e3


def start_all(path: Path, inputs: Inputs, threads: int, options: Any) -> dict[str, Runner]:
    """Leaves out a peer that can't run the model."""
    runners = {}
    for name in ["pliant", *options.peers]:
        try:
            run = RUNTIMES[name](path, threads, options.precision)
            run(inputs)
            runners[name] = run
        except RuntimeError as error:
            print(f"{name} fails on {path.name}: {str(error).strip()[-200:]}", file=sys.stderr)
    return runners


def agreement(name: str, case: Case, run: Runner, options: Any) -> str:
    """Of pliant with ONNX Runtime, in decibels. Stops the program if it is too poor."""
    path, inputs = (case.quiet_path or case.path)(), case.inputs(case.size)
    if case.quiet_path:
        run = RUNTIMES["pliant"](path, 2, options.precision)
    ours, theirs = run(inputs), RUNTIMES["onnxruntime"](path, 2, "fp32")(inputs)
    if ours.shape != theirs.shape or not np.isfinite(ours).all():
        sys.exit(f"{name}: pliant's output is not finite, or not of shape {theirs.shape}")
    if case.least_snr is None:
        return "-"
    found = snr(theirs, ours)
    if not found >= (case.least_snr if options.precision == "fp32" else LEAST_BF16_SNR):
        sys.exit(f"{name}: pliant and ONNX Runtime agree only to {found:.1f} dB")
    return f"{found:.0f}"


def time_in_turn(runners: dict[str, Runner], inputs: Inputs, seconds: float) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(ROUNDS):
        for name, run in runners.items():
            time.sleep(PAUSE)
            end = time.perf_counter() + seconds / ROUNDS
            times[name].append(milliseconds(run, inputs))
            while time.perf_counter() < end:
                times[name].append(milliseconds(run, inputs))
    return {name: statistics.median(each) for name, each in times.items()}


def speed(cases: dict[str, Case], options: Any) -> Iterator[Row]:
    yield ["model", "threads", *(f"{n}, ms" for n in ["pliant", *options.peers]), "speed-up", "dB"]
    for threads in options.threads:
        of_targets = []
        for name, case in cases.items():
            inputs = case.inputs(case.size)
            runners = start_all(case.path(), inputs, threads, options)
            decibels = agreement(name, case, runners["pliant"], options)
            times = time_in_turn(runners, inputs, options.seconds)
            del runners
            ours = times.pop("pliant")
            gain = min(times.values(), default=np.nan) / ours
            of_targets += [gain] if case.unseen and times else []
            theirs = [f"{times[n]:.1f}" if n in times else "fails" for n in options.peers]
            yield [name, str(threads), f"{ours:.1f}", *theirs, f"{gain:.2f}", decibels]
        if of_targets:
            mean = f"{statistics.geometric_mean(of_targets):.2f}"
            yield [
                "targets, geometric mean",
                str(threads),
                "",
                *[""] * len(options.peers),
                mean,
                "",
            ]


def scaling(cases: dict[str, Case], options: Any) -> Iterator[Row]:
    """From one thread to as many as the process may use. One thread is timed just once."""
    most = len(os.sched_getaffinity(0))
    names = ("pliant", "onnxruntime")
    yield [
        "model",
        *(f"{n}, ms on {t}" for n in names for t in (1, most)),
        *(f"{n} gains" for n in names),
    ]

    def start(case: Case, runtime: str, threads: int) -> Runner:
        run = RUNTIMES[runtime](case.path(), threads, options.precision)
        run(case.inputs(case.size))
        return run

    with ThreadPoolExecutor(most) as pool:
        started = {
            name: [pool.submit(start, case, n, t) for n in names for t in (1, most)]
            for name, case in cases.items()
        }
    for name, case in cases.items():
        inputs, times = case.inputs(case.size), []
        for runner, calls in zip(started[name], [1, ROUNDS] * 2, strict=True):
            time.sleep(PAUSE)
            times.append(
                statistics.median(milliseconds(runner.result(), inputs) for _ in range(calls))
            )
        gains = (times[0] / times[1], times[2] / times[3])
        yield [name, *(f"{x:.1f}" for x in (*times, *gains))]


def new_shapes(cases: dict[str, Case], options: Any) -> Iterator[Row]:
    yield ["model", "threads", "first call at a new shape over a repeat, median"]
    for threads in options.threads:
        for name, case in cases.items():
            if not case.unseen:
                continue
            run = RUNTIMES["pliant"](case.path(), threads, options.precision)
            run(case.inputs(case.size))
            ratios = []
            for size in case.unseen:
                first, *repeats = (milliseconds(run, case.inputs(size)) for _ in range(4))
                ratios.append(first / statistics.median(repeats))
            yield [name, str(threads), f"{statistics.median(ratios):.2f}"]


def _peak(runtime: str, name: str, size: Size, threads: int) -> float:
    case = CASES[name]
    run, inputs = RUNTIMES[runtime](case.path(), threads, "fp32"), case.inputs(size)
    for _ in range(2):
        run(inputs)
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def peak_memory(runtime: str, name: str, size: Size, options: Any) -> float:
    """The peak resident size of a new process, in MiB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_peak, runtime, name, size, options.threads[-1]).result()


def memory(cases: dict[str, Case], options: Any) -> Iterator[Row]:
    yield ["model", "pliant, MiB", "onnxruntime, MiB"]
    for name, case in cases.items():
        peaks = [peak_memory(n, name, case.size, options) for n in ("pliant", "onnxruntime")]
        yield [name, *(f"{peak:.0f}" for peak in peaks)]


def _slowdown(case: Case, longer: Size, threads: int) -> float:
    """Ten usual calls are timed in turn with each long one, so that noise falls on both alike."""
    run = RUNTIMES["pliant"](case.path(), threads, "fp32")
    usual, long = case.inputs(case.size), case.inputs(longer)
    run(long)
    return statistics.median(
        milliseconds(run, long) / statistics.mean(milliseconds(run, usual) for _ in range(10))
        for _ in range(ROUNDS)
    )


def growth(cases: dict[str, Case], options: Any) -> Iterator[Row]:
    yield ["model", "size", "times the usual time", "times the usual memory"]
    for name, case in cases.items():
        if case.longer:
            usual, longer = (
                peak_memory("pliant", name, size, options) for size in (case.size, case.longer)
            )
            slowdown = _slowdown(case, case.longer, options.threads[-1])
            yield [
                name,
                "x".join(map(str, case.longer)),
                f"{slowdown:.2f}",
                f"{longer / usual:.1f}",
            ]


def limits(_cases: dict[str, Case], _options: Any) -> Iterator[Row]:
    yield ["measure", "value"]
    yield ["a call of a one-node model from Python", f"{call_microseconds():.1f} us"]
    for what, share in shares_of_peak().items():
        yield [f"AVX2, one thread: {what}", f"{share:.0%} of the peak"]


PARTS: dict[str, Callable[[dict[str, Case], Any], Iterator[Row]]] = {
    part.__name__: part for part in (speed, scaling, new_shapes, memory, growth, limits)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--precision", default="fp32", choices=["fp32", "bf16"])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    peers = list(RUNTIMES)[1:]
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers)
    parser.add_argument("--seconds", type=float, default=2, help="at least, for each time")
    options = parser.parse_args()
    for part in options.parts:
        rows = PARTS[part]({name: CASES[name] for name in options.models}, options)
        header = next(rows)
        print("\n|", " | ".join(header), "|\n|" + "---|" * len(header), flush=True)
        for row in rows:
            print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
