"""Times pliant and its peers in turn, checks that their outputs agree, and prints the ratios.

Each model is timed at one shape that repeats, and at shapes that no runtime has seen before.
"""

import argparse
import itertools
import os
import statistics
import sys
import time
from typing import Any

import numpy as np
from models import MODELS, Inputs, Model, Size, snr
from numpy.typing import NDArray
from peers import PEERS, Runner, Setting, start_pliant

USUAL: dict[str, dict[str, Size]] = {
    "cpu": {"piper": (100,), "minilm": (8, 128), "resnet50": (1,)},
    "cuda": {"piper": (100,), "minilm": (8, 128), "resnet50": (8,)},
}
ROUNDS = 5
# Lets one runtime's spinning threads go to sleep before the next is timed.
PAUSE = 0.15


def timed(run: Runner, inputs: Inputs) -> tuple[float, NDArray[Any]]:
    start = time.perf_counter()
    output = run(inputs)
    return (time.perf_counter() - start) * 1e3, output


def check(label: str, outputs: dict[str, NDArray[Any]], least: float) -> float:
    """Give the worst agreement of pliant with a peer, or stop if it is too poor."""
    ours, worst = outputs["pliant"], float("inf")
    for name, theirs in outputs.items():
        if theirs.shape != ours.shape:
            sys.exit(f"{label}: pliant gives {ours.shape} and {name} {theirs.shape}")
        agreement = snr(theirs, ours)
        if not agreement >= least:
            sys.exit(f"{label}: pliant and {name} agree only to {agreement:.1f} dB")
        worst = min(worst, agreement)
    return worst


def time_repeated(runners: dict[str, Runner], inputs: Inputs, seconds: float) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in runners}
    for _, (name, run) in itertools.product(range(ROUNDS), runners.items()):
        time.sleep(PAUSE)
        run(inputs)
        end = time.perf_counter() + seconds / ROUNDS
        while not times[name] or time.perf_counter() < end:
            times[name].append(timed(run, inputs)[0])
    return {name: statistics.median(each) for name, each in times.items()}


def unseen_sizes(model: Model, usual: Size, count: int) -> tuple[Size, list[Size]]:
    """Give the largest size that will be used, and others below it, in random order."""
    largest = tuple(
        min(max(2 * size, count + 2), most) for size, most in zip(usual, model.most, strict=True)
    )
    ranges = (range(least, most + 1) for least, most in zip(model.least, largest, strict=True))
    sizes = [size for size in itertools.product(*ranges) if size not in (usual, largest)]
    order = np.random.default_rng(0).permutation(len(sizes))
    return largest, [sizes[k] for k in order[:count]]


def time_unseen(
    model: Model, runners: dict[str, Runner], usual: Size, count: int, least_snr: float
) -> dict[str, list[tuple[float, float]]]:
    """Give each runner's first time at each new size, and the median of five repeats."""
    largest, sizes = unseen_sizes(model, usual, count)
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in runners}
    outputs: dict[Size, dict[str, NDArray[Any]]] = {size: {} for size in sizes}
    for name, run in runners.items():
        time.sleep(PAUSE)
        known = model.inputs(largest)
        for size in sizes:
            # Each call has its own inputs and a busy device, so only the shape's novelty differs.
            copies = [model.inputs(size) for _ in range(6)]
            run(known)  # the workspace grows in the first of these
            first, *repeats = (timed(run, inputs)[0] for inputs in copies)
            times[name].append((first, statistics.median(repeats)))
        for size in sizes:
            outputs[size][name] = run(model.inputs(size))
    for size in sizes:
        check(f"{model.name} at {size}", outputs[size], least_snr)
    return times


def compare(model: Model, setting: Setting, options: argparse.Namespace) -> None:
    usual = USUAL[setting.device.split(":")[0]][model.name]
    run, engine = start_pliant(model, setting)
    started = {name: PEERS[name](model, setting) for name in options.peers}
    runners = {"pliant": run} | {name: peer for name, peer in started.items() if peer}
    inputs, least = model.inputs(usual), model.least_snr(setting.precision)
    agreement = check(model.name, {name: run(inputs) for name, run in runners.items()}, least)
    repeated = time_repeated(runners, inputs, options.seconds)
    unseen = time_unseen(model, runners, usual, options.shapes, least)

    print(f"\n{model.name} {'x'.join(map(str, usual))} on {engine.device}, {engine.precision}")
    print(
        f"  outputs agree to {agreement:.0f} dB; pliant compiled {engine.variant_count} variant(s)"
    )
    print(
        f"  {'':12} {'repeated':>12} {'/ pliant':>9} {'new shapes':>13} {'/ pliant':>9}"
        "  new / repeat (median, worst)"
    )
    for name, times in unseen.items():
        firsts = [first for first, _ in times]
        against = [first / ours for first, (ours, _) in zip(firsts, unseen["pliant"], strict=True)]
        penalties = [first / repeat for first, repeat in times]
        print(
            f"  {name:12} {repeated[name]:9.3f} ms {repeated[name] / repeated['pliant']:9.2f}"
            f" {statistics.median(firsts):10.3f} ms {statistics.median(against):9.2f}"
            f"  {statistics.median(penalties):.2f}, {max(penalties):.2f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    parser.add_argument("--precision", default="fp32", choices=["fp32", "tf32", "fp16", "bf16"])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument(
        "--peers", nargs="+", choices=PEERS, help="default: ONNX Runtime, and on a GPU PyTorch too"
    )
    parser.add_argument(
        "--seconds", type=float, default=3, help="for each runtime at the repeated shape"
    )
    parser.add_argument("--shapes", type=int, default=10, help="how many new shapes")
    options = parser.parse_args()
    options.peers = options.peers or (["onnxruntime"] if options.device == "cpu" else list(PEERS))
    for name in options.models:
        compare(MODELS[name], Setting(options.device, options.precision, options.threads), options)


if __name__ == "__main__":
    main()
