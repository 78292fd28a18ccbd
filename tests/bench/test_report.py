"""The arithmetic of the GPU benchmark's report, and its choice of sizes."""

import json
from xml.etree import ElementTree

import pytest
import report
from graphs import GRAPHS


def case(size, pliant, snr=60, **modes):
    times = {key: {"ms": ms} if ms else {"error": "broke"} for key, ms in modes.items()}
    check = {"snr": snr, "against": "PyTorch fp32"}
    return {"size": [size], "work": size, "pliant": {"ms": pliant}, "check": check} | times


@pytest.fixture
def results():
    target = [
        case(1, 1, eager=9, graph=8),
        case(10, 4, eager=9, graph=3, compile=2),
        case(100, 5, eager=10, graph=None),
    ]
    target[2] |= {
        "pliant_memory": {"bytes": 3 << 20},
        "torch_memory": {"bytes": 12 << 20, "reserved_bytes": 20 << 20},
    }
    calls = [{"size": [k], "work": k, "first": 2 + k / 50, "ms": 2} for k in range(1, 102)]
    common = {"axis": "frames", "least_snr": 50}
    return {
        "parts": ["speed", "shapes", "build", "memory"],
        "machine": {"device": "a card", "torch": "2"},
        "seconds": 1,
        "graphs": {
            "a": common
            | {
                "target": True,
                "cases": target,
                "shapes": {"calls": calls, "planned": 200, "variants": 1},
            },
            "b": common | {"target": False, "cases": [case(1, 1, eager=100), case(2, 1)]},
        },
    }


def test_the_speed_up_is_over_the_fastest_mode_that_worked(results):
    assert list(map(report.speed_up, results["graphs"]["a"]["cases"])) == [8, 0.5, 2]
    assert report.speed_up(case(1, 1, eager=None)) is None


def test_targets_have_their_own_mean_and_missing_cases_are_counted(results):
    assert report.summary(results, True) == (
        "Target graphs, 3 of 3 cases: the geometric mean speed-up is 2.00,"
        " and the least is 0.50 (a at 10)."
    )
    assert "1 of 2 cases" in report.summary(results, False)


def test_the_tables_hold_percentiles_memory_ratios_and_failures(results):
    text = report.markdown(results)
    assert "| a | 101 of 200 | 1.51 | 2.00 |" in text
    assert "| a | 100 | 12 | 20 | 3 | 0.25 |" in text
    assert "- a 100, graph: broke" in text and "a card" in text


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({}, 0),
        ({"eager": {"error": "out of memory"}}, 0),
        ({"check": {"snr": 49.9, "against": "PyTorch fp32"}}, 1),
        ({"check": {"error": "an output is not finite"}}, 1),
        ({"pliant": {"error": "the process died"}}, 1),
    ],
)
def test_only_a_fault_of_pliant_fails_the_run(results, tmp_path, change, status):
    results["graphs"]["a"]["cases"][0] |= change
    (tmp_path / "results.json").write_text(json.dumps(results))
    assert report.write(tmp_path) == status
    assert len(ElementTree.parse(tmp_path / "latency.svg").findall("{*}g")) == 2


@pytest.mark.parametrize("name", [name for name, graph in GRAPHS.items() if graph.is_target])
def test_unseen_sizes_are_distinct_and_inside_the_span(name):
    graph = GRAPHS[name]
    sizes, (least, most) = graph.unseen_sizes(), graph.span
    assert len(set(sizes)) == len(sizes) == (9 if name == "parseq" else graph.random_shapes)
    assert most not in sizes and graph.known not in sizes
    assert all(a <= n <= b for size in sizes for a, n, b in zip(least, size, most, strict=True))
