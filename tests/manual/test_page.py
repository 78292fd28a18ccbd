"""The page of `pliant inspect --html`, in headless Chromium."""

import json
import re
import subprocess
from pathlib import Path
from urllib.parse import unquote

import onnx
import pytest
from support import command, model, normal

# The page is a file, and the browser can resolve no host.
CHROMIUM = ["chromium-headless-shell", "--no-sandbox", "--disable-gpu", "--window-size=1400,900"]
CHROMIUM += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom"]
NUMBER, KIND, NODES, FORMULA, TIME, ALIVE = range(6)


@pytest.fixture
def look(tmp_path):
    """Writes a model's page, and gives what some JavaScript returns there."""

    def look(data, script, *options, name="m.onnx"):
        path, page = tmp_path / name, tmp_path / "page.html"
        path.write_bytes(data)
        done = command("inspect", path, "--html", page, "--device", "cpu", *options)
        assert done.returncode == 0, done.stderr
        probe = f"{Path(__file__).with_name('probe.js').read_text()} report(() => {{ {script} }});"
        page.write_text(page.read_text().replace("<body>", f"<body><script>{probe}</script>", 1))
        browser = [*CHROMIUM, f"--user-data-dir={tmp_path}/profile", page.as_uri()]
        dom = subprocess.run(browser, capture_output=True, text=True, check=True, timeout=120)
        failures, answer = json.loads(unquote(re.search(r"%5B[^<]*", dom.stdout)[0]))
        assert not failures
        return answer

    return look


def microseconds(text):
    number, unit = text.split()
    return float(number) * {"µs": 1, "ms": 1e3, "s": 1e6}[unit]


def test_it_shows_kernels_formulas_memory_and_times(look):
    data = model(
        "float[B, T, 4] x",
        "p = Reshape(x, pairs) c = MatMul(p, w) r = Relu(c) y = Softmax(r)",
        pairs=[0, -1, 8],
        w=normal(8, 16),
    )
    script = """all("#rows .row")[2].click();
    const softmax = one("#detail").innerText;
    one("#detail a").click();
    const matmul = one("#detail").innerText;
    one("#list").dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowUp" }));
    return [rows(), all("#memory tr").map(cells), softmax, matmul, cells(one(".row.chosen"))];"""
    rows, memory, softmax, matmul, chosen = look(data, script, "-i", "x=2x64x4")
    assert [row[KIND] for row in rows] == ["input", "matmul", "softmax", "output"]
    assert rows[2][NODES] == "the Softmax that makes y, the Relu that makes r"
    assert rows[1][FORMULA] == "[x[0], x[1] // 2, 16]"
    assert microseconds(rows[1][TIME]) > 0 and rows[2][ALIVE] == "8 KiB"
    assert [size for _, size in memory] == ["512 B", "2 KiB", "4 KiB", "8 KiB"]
    assert "float32 2\u00d732\u00d716, 4 KiB" in softmax and "from #1 matmul" in softmax
    assert matmul.startswith("#1") and "GFLOP/s" in matmul and chosen[KIND] == "input"


def test_a_thousand_kernels_can_be_searched_and_ordered_at_once(look):
    """The second half reads the first backwards, so 500 tensors are alive in the middle."""
    layers = [f"t{k + 1} = MatMul(t{k}, w)" for k in range(500)]
    layers += [f"p{k} = MatMul(t{k}, w) t{k + 1} = Add(p{k}, t{999 - k})" for k in range(500, 1000)]
    data = model("float[N, 8] t0", " ".join(layers), "t1000", w=normal(8, 8, scale=0.1))
    script = """const width = one("#edges").getBoundingClientRect().width;
    const overflows = document.documentElement.scrollWidth > innerWidth;
    const edges = all("#edges path").length, count = rows().length, start = performance.now();
    const slowest = enter("#order", "seconds"), found = enter("#filter", "MAKES p777");
    document.body.offsetHeight;
    return [width, overflows, edges, count, slowest, found, performance.now() - start];"""
    width, overflows, edges, count, slowest, found, milliseconds = look(data, script)
    assert count == 1002 and edges == 1001 and width < 300 and not overflows
    times = [microseconds(row[TIME]) for row in slowest[:1000]]
    assert times == sorted(times, reverse=True)
    assert [row[NUMBER] for row in found] == ["778"] and milliseconds < 5000


def test_names_stay_text(look):
    name = "</script><!--<script><img src=x onerror=null.x>&lt;{{graph}}\"'\\é\u2028"
    proto = onnx.load_from_string(model("float[N, 999, M] x", "y = Reshape(x, s)", s=[7, -1, 11]))
    node = proto.graph.node[0]
    proto.graph.input[0].name = node.input[0] = f"{name}in"
    proto.graph.output[0].name = node.output[0] = f"{name}out"
    node.name = name
    script = """return [rows(), one("h1").textContent, one("#note").textContent,
    all("img, b").length, all("script").length];"""
    file = "<b>&amp;{{note}}.onnx"
    rows, title, note, strangers, scripts = look(proto.SerializeToString(), script, name=file)
    assert [row[NODES] for row in rows] == [f"{name}in", name, f"{name}out"]
    assert title == file and "There are no times" in note and name in note
    assert (strangers, scripts) == (0, 4)


def test_regions_are_drawn_and_a_branch_that_was_not_taken_has_no_time(look):
    body = """y = If<then_branch = yes () => (float[?] a) { a = Softmax(x) },
                     else_branch = no () => (float[?] b) { b = Neg(x) }>(c)"""
    rows = look(model("float[N] x, bool c", body), "return rows()", "-i", "x=9", "-i", "c=true")
    kinds = [row[KIND] for row in rows]
    region = rows[kinds.index("if") : kinds.index("end")]
    assert [(row[KIND], bool(row[TIME])) for row in region] == [
        ("if", False),
        ("softmax", True),
        ("else", False),
        ("map", False),
    ]
