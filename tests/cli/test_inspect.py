"""What `pliant inspect --html` writes. tests/manual/test_page.py looks at it in a browser."""

import re

import numpy as np
import onnx
import pytest
from client_programs import environment
from support import command, graph_and_profile, model, normal

DATA = model("float[B, T, 64] x", "p = MatMul(x, w) y = Softmax(p)", w=normal(64, 32))


@pytest.fixture
def inspect(tmp_path):
    (tmp_path / "m.onnx").write_bytes(DATA)
    return lambda *arguments: command("inspect", "--device", "cpu", *arguments, cwd=tmp_path)


@pytest.fixture
def page(inspect, tmp_path):
    def page(data, *options):
        (tmp_path / "m.onnx").write_bytes(data)
        done = inspect("m.onnx", "--html", "m.html", *options)
        assert done.returncode == 0, done.stderr
        text = (tmp_path / "m.html").read_text()
        assert not re.search(r"src=|href=|url\(|@import|https?:", text)
        graph, profile = graph_and_profile(text)
        return graph, profile, done.stderr

    return page


def tensor(graph, end):
    return graph["tensors"][graph[end][0]["tensor"]]


def test_steps_are_joined_by_tensors_that_have_formulas_and_sizes(page):
    graph, profile, _ = page(DATA, "-i", "x=3x5x64")
    product, softmax = graph["steps"]
    assert (product["kind"], softmax["kind"]) == ("matmul", "softmax")
    assert product["writes"] == softmax["reads"]
    assert [graph["tensors"][k]["constant"] for k in product["reads"]] == [False, True]
    assert tensor(graph, "outputs")["formulas"] == ["x[0]", "x[1]", "32"]
    assert tensor(graph, "outputs")["shape"] == [3, 5, 32]
    assert profile[product["kernel"]]["flops"] == 2 * 15 * 64 * 32


def test_with_no_inputs_it_takes_the_least_sizes_that_run(page):
    graph, profile, log = page(model("float[B, 1, T] x", "y = Conv(x, w)", w=normal(1, 1, 30)))
    assert tensor(graph, "inputs")["shape"] == [1, 1, 32] and profile and "small random" in log


@pytest.mark.parametrize(
    ("inputs", "body", "reason"),
    [
        ("float[B, 1, T] x", "y = Conv(x, w)", "must be at least 99"),
        ("float[B, 1, T] x", "n = Cast<to=7>(x) i = Add(n, far) y = Gather(w, i)", "index"),
        ("float[B, 99999, 99999, T] x", "y = Neg(x)", "the inputs are large"),
    ],
)
def test_if_those_do_not_run_it_says_why_and_keeps_the_formulas(page, inputs, body, reason):
    graph, profile, log = page(model(inputs, body, w=normal(1, 1, 99), far=9))
    assert not profile and reason in log and graph["steps"]
    assert tensor(graph, "inputs")["shape"][0] is None


def test_each_kernel_of_a_loop_has_its_own_entry_in_the_profile(page):
    body = """s = MatMul(x, a)
    r = Loop<body = step (int64 i, bool go, float[?, 8] state) => (bool more, float[?, 8] next) {
        more = Identity(go) next = MatMul(state, b) }>(trips, , s)
    p = MatMul(r, c) y = NonZero(p)"""
    weights = {"a": normal(4, 8), "b": normal(8, 8), "c": normal(8, 5)}
    graph, profile, _ = page(model("float[N, 4] x", body, trips=300, **weights), "-i", "x=2x4")
    kernels = [step for step in graph["steps"] if "kernel" in step]
    assert sorted(step["kernel"] for step in kernels) == list(range(len(profile)))
    flops = [profile[step["kernel"]]["flops"] for step in kernels if step["kind"] == "matmul"]
    assert flops == [4 * 4 * 8, 300 * 4 * 8 * 8, 4 * 8 * 5]
    assert tensor(graph, "outputs")["shape"] == [2, 10]


def test_on_a_gpu_every_kernel_is_timed_and_narrow_tensors_are_shown(page, monkeypatch):
    for name, value in environment("cuda").items():
        monkeypatch.setenv(name, value)
    graph, profile, _ = page(DATA, "-i", "x=3x5x64", "--device", "cuda", "--precision", "fp16")
    assert graph["device"].startswith("cuda:0") and len(profile) == len(graph["steps"])
    assert all(kernel["seconds"] > 0 for kernel in profile)
    assert "float16" in [t["type"] for t in graph["tensors"]]


def test_it_draws_the_variant_that_ran(page):
    graph, _, _ = page(model("float[N, M, 3] x", "y = Squeeze(x)"), "-i", "x=1x1x3")
    assert tensor(graph, "outputs")["shape"] == [3]


@pytest.mark.parametrize("name", ["m.onnx", "link.html", "weights", "m.pliant", "x.npy"])
def test_it_replaces_only_a_page(inspect, tmp_path, name):
    proto = onnx.load_from_string(DATA)
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    (tmp_path / "link.html").symlink_to("m.onnx")
    np.save(tmp_path / "x.npy", normal(1, 2, 64))
    command("build", "m.onnx", "-o", "m.pliant", "--device", "cpu", cwd=tmp_path)
    before = (tmp_path / name).read_bytes()
    source = name if name == "m.pliant" else "m.onnx"
    done = inspect(source, "-i", "x=x.npy", "--html", name)
    assert done.returncode == 1 and "is not an HTML page" in done.stderr
    assert (tmp_path / name).read_bytes() == before
    assert [inspect(source, "--html", "m.html").returncode for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["-i", "x=1x1x64"], 2, "only with --html"),
        (["--html", "m.html", "-i", "x=1x1x3"], 1, "x axis 2 is 3, but must be 64"),
        (["--html", "gone/m.html"], 1, "cannot write gone/m.html"),
        (["--html", "/dev/full"], 1, "No space left"),
    ],
)
def test_faults_are_named(inspect, tmp_path, arguments, status, message):
    done = inspect("m.onnx", *arguments)
    assert (done.returncode, message in done.stderr) == (status, True), done.stderr
    assert not (tmp_path / "m.html").exists()
