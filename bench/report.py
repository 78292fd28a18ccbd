"""Turns the results.json of frozen.py into report.md and latency.svg, in the same folder."""

import argparse
import json
import math
import statistics
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from plot import Panel, draw

Results = dict[str, Any]

MODES = {"eager": "eager", "graph": "CUDA graph", "compile": "torch.compile"}
MISSING = "-"


def size_text(size: Sequence[int]) -> str:
    return "x".join(map(str, size))


def figure(place: Results, key: str, field: str = "ms") -> Any:
    """None if the step failed or was not run."""
    return place.get(key, {}).get(field)


def baseline(case: Results) -> float | None:
    return min(filter(None, (figure(case, mode) for mode in MODES)), default=None)


def ratio(a: float | None, b: float | None) -> float | None:
    return a / b if a and b else None


def speed_up(case: Results) -> float | None:
    return ratio(baseline(case), figure(case, "pliant"))


def penalties(calls: Iterable[Results]) -> tuple[float, float]:
    """The first call over its repeats: the median and the 99th percentile."""
    median, high = np.percentile([call["first"] / call["ms"] for call in calls], [50, 99])
    return float(median), float(high)


def is_right(graph: Results, case: Results) -> bool:
    snr = figure(case, "check", "snr")
    return snr is not None and bool(snr >= graph["least_snr"])


def _cases(results: Results) -> Iterator[tuple[str, Results, Results]]:
    for name, graph in results["graphs"].items():
        for case in graph["cases"]:
            yield name, graph, case


def _targets(results: Results) -> list[tuple[str, Results]]:
    return [(name, graph) for name, graph in results["graphs"].items() if graph["target"]]


def _number(value: float | None, form: str = ".2f") -> str:
    return MISSING if value is None else format(value, form)


def _table(header: str, rows: Iterable[Sequence[str]]) -> str:
    columns = header.split(" | ")
    lines = ["| " + " | ".join(row) + " |" for row in (columns, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(columns), *lines[1:]])


def _time(case: Results, key: str) -> str:
    ms = figure(case, key)
    marks: str = "*" * (figure(case, key, "how") == "kernels") + "†" * bool(
        figure(case, key, "pieces")
    )
    return _number(ms, ".3f" if ms and ms < 1 else ".2f" if ms and ms < 100 else ".0f") + marks


def _check(graph: Results, case: Results) -> str:
    snr, against = figure(case, "check", "snr"), figure(case, "check", "against")
    if snr is None:
        return "**failed**"
    text = f"{snr:.1f}" if is_right(graph, case) else f"**{snr:.1f}, under {graph['least_snr']}**"
    return text if against == "PyTorch fp32" else f"{text} ({against})"


def summary(results: Results, of_targets: bool) -> str:
    cases = [(n, case) for n, graph, case in _cases(results) if graph["target"] == of_targets]
    known = [(up, name, case["size"]) for name, case in cases if (up := speed_up(case))]
    if not known:
        return ""
    least, name, size = min(known)
    return (
        f"{'Target' if of_targets else 'Other'} graphs, {len(known)} of {len(cases)} cases:"
        f" the geometric mean speed-up is {statistics.geometric_mean(k[0] for k in known):.2f},"
        f" and the least is {least:.2f} ({name} at {size_text(size)})."
    )


def _speed(results: Results) -> list[str]:
    rows = (
        [
            name,
            size_text(case["size"]),
            *(_time(case, key) for key in (*MODES, "pliant")),
            _number(speed_up(case)),
            _check(graph, case),
        ]
        for name, graph, case in _cases(results)
    )
    return [
        "## Speed",
        "Milliseconds. The speed-up is over the fastest of PyTorch's modes. * is a sum of kernel"
        " times, where capture fails. † ran in pieces, where PyTorch fails or is wrong whole."
        " The SNR is against PyTorch in fp32, unless another reference is named.",
        _table(f"graph | size | {' | '.join(MODES.values())} | pliant | speed-up | SNR, dB", rows),
        summary(results, True),
        summary(results, False),
    ]


def _shapes(results: Results) -> list[str]:
    def row(name: str, graph: Results) -> list[str]:
        calls = figure(graph, "shapes", "calls")
        if not calls:
            return [name, *[MISSING] * 4]
        planned = graph["shapes"]["planned"]
        count = str(planned) if len(calls) == planned else f"{len(calls)} of {planned}"
        return [name, count, *map(_number, penalties(calls)), str(graph["shapes"]["variants"])]

    rows = (row(name, graph) for name, graph in _targets(results))
    return [
        "## The first call at a new shape, over a repeat",
        _table("graph | shapes | median | 99th percentile | variants compiled", rows),
    ]


def _build(results: Results) -> list[str]:
    rows = (
        [name, *(_number(figure(graph, key, "seconds")) for key in ("build", "load"))]
        for name, graph in _targets(results)
    )
    method = "The build starts with an empty kernel cache. The load, in a new process, uses it."
    return ["## Starting", method, _table("graph | cold build, s | load and one run, s", rows)]


def _memory(results: Results) -> list[str]:
    def row(name: str, case: Results) -> list[str]:
        ours, theirs = (figure(case, key, "bytes") for key in ("pliant_memory", "torch_memory"))
        amounts = (theirs, figure(case, "torch_memory", "reserved_bytes"), ours)
        mebibytes = (_number(ratio(amount, 2**20), ",.0f") for amount in amounts)
        return [
            name,
            size_text(case["size"]),
            *mebibytes,
            *(_number(ratio(ours, x)) for x in amounts[:2]),
        ]

    rows = (row(name, c) for name, graph in results["graphs"].items() for c in graph["cases"][-2:])
    header = (
        "graph | size | PyTorch allocated | PyTorch reserved | pliant | / allocated | / reserved"
    )
    return ["## Peak GPU memory, MiB", _table(header, rows)]


def _errors(results: Results) -> Iterator[tuple[str, str, str]]:
    """Where, which step, and why."""
    places = [(f"{name} {size_text(case['size'])}", case) for name, _, case in _cases(results)]
    for where, place in (*results["graphs"].items(), *places):
        for step, result in place.items():
            if isinstance(result, dict) and "error" in result:
                yield where, step, result["error"]


def passed(results: Results) -> bool:
    """Whether every step of pliant's worked and its outputs were right. Speed does not count."""
    ours = ("export", "engine", "pliant", "pliant_memory", "shapes", "build", "load")
    return not any(step in ours for _, step, _ in _errors(results)) and (
        "speed" not in results["parts"] or all(is_right(g, case) for _, g, case in _cases(results))
    )


def markdown(results: Results) -> str:
    machine = {"device": "an unknown device", "torch": MISSING} | results["machine"]
    blocks = [f"# fp16 on {machine['device']}, against PyTorch {machine['torch']}"]
    sections = {"speed": _speed, "shapes": _shapes, "build": _build, "memory": _memory}
    for part, section in sections.items():
        blocks += section(results) if part in results["parts"] else []
    errors = [f"- {where}, {step}: {why[:160]}" for where, step, why in _errors(results)]
    if errors:
        blocks += ["## Steps that gave no result", "\n".join(errors)]
    blocks.append(f"The run took {math.ceil(results['seconds'])} s.")
    return "\n\n".join(filter(None, blocks)) + "\n"


def _panel(name: str, graph: Results) -> Panel:
    lines = {
        label: [(case["work"], ms) for case in graph["cases"] if (ms := figure(case, key))]
        for key, label in (MODES | {"pliant": "pliant"}).items()
    }
    dots = [(call["work"], call["first"]) for call in figure(graph, "shapes", "calls") or ()]
    return Panel(name, graph["axis"], lines, dots)


def write(folder: Path) -> int:
    """Prints the report too, and returns an exit status."""
    results = json.loads((folder / "results.json").read_text())
    text = markdown(results)
    print(f"\n{text}", flush=True)
    (folder / "report.md").write_text(text, "utf-8")
    graphs = sorted(results["graphs"].items(), key=lambda item: not item[1]["target"])
    (folder / "latency.svg").write_text(draw([_panel(*item) for item in graphs]), "utf-8")
    return 0 if passed(results) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("build/frozen"))
    sys.exit(write(parser.parse_args().folder))
