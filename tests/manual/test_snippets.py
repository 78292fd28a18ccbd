"""The commands and snippets of the README, the docs and --help run as written."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from client_programs import environment, with_plugin
from support import BUILD, HAS_GPU, command, model, normal

import pliant

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), ROOT / "examples/README.md"]

SPEECH = onnx.load_from_string(
    model(
        "float[B, 4, T] speech, float[B, 1, T] pitch",
        "down = Conv<strides=[2], pads=[1, 1]>(pitch, w) y = Concat<axis=1>(speech, down)",
        w=normal(1, 1, 3),
    )
)
SPEECH.graph.node[1].name = "/Concat"
# A snippet gets the model of the first of these texts that it holds.
MODELS = {
    "speech=": SPEECH.SerializeToString(),
    '"mel"': model("float[B, 80, T] mel", "audio = Tanh(mel)", "audio"),
    "mel": model("float[B, 80, T] mel, float[1] speed", "y = Mul(mel, speed)"),
    "cond": model("float[B, 80, T] x, float t, float[B, 80, T] cond", "y = Sum(x, t, cond)"),
    "x=4x32": model("float[N, 32] x", "y = MatMul(x, w)", w=normal(32, 32)),
    "x:1x1x3": model("float[B, 1, T] x", "y = Conv(x, w)", w=normal(1, 1, 3)),
    "x:8x3x224x224": model("float[1, 3, 224, 224] x", "y = Relu(x)"),
    "latent:": model("float[1, 4, D, H, W] latent", "y = Relu(latent)"),
    "": model("float[B, 80, T] x", "y = Softmax(x)"),
}
X = normal(1, 80, 20)
# What the text around the snippets takes for granted.
GIVEN = {"np": np, "pliant": pliant, "device": "cpu", "x": X, "mel": X}
GIVEN |= {"conditions": [X, -X], "steps": [2.0, 1.0]}
# What a snippet that holds one of these texts leaves.
SMOOTH = model("float[N, T] x", "y = com.example.Smooth<stride=2>(x, w)", w=[1.0, 1.0])
GIVEN["run_smooth"] = lambda: pliant.load(SMOOTH).run({"x": [[1, 2, 3, 4]]})["y"]
RESULTS = {
    '"mel": mel}': ('outputs["audio"]', np.tanh(X)),
    "mel_on_the_gpu": ("audio.cpu()", np.tanh(X)),
    "999": ('shapes["y"]', (1, 80, 999)),
    "steady_key=job": ('outputs["y"]', np.ones_like(X)),
    "backend.prepare": ("outputs[0].sum(-1)", np.ones((1, 80))),
    '"Smooth"': ("run_smooth()", [[3, 7]]),
}
# These compile pliant, or need more than a small model. tests/install, tests/models and
# test_examples.py run them.
ELSEWHERE = re.compile(r"pip |cmake |export PKG|cc |.* -m piper |.* examples/")


def blocks(*languages):
    return [
        pytest.param(match[2], id=f"{page.relative_to(ROOT)}:{number}")
        for page in PAGES
        for number, match in enumerate(re.finditer(r"```(\w*)\n(.*?)```", page.read_text(), re.S))
        if match[1] in languages
    ]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".local/bin").mkdir(parents=True)
    (tmp_path / "script.py").write_text("import tensorrt; assert 'pliant' in tensorrt.__name__")
    return tmp_path


def write_models(text):
    data = next(data for mark, data in MODELS.items() if mark in text)
    for name in re.findall(r"\w+\.onnx", text)[:1] or ["model.onnx"]:
        Path(name).write_bytes(data)


def shell(folder, script):
    paths = [BUILD, Path(sys.executable).parent, os.environ["PATH"]]
    variables = {"HOME": str(folder), "PATH": os.pathsep.join(map(str, paths))}
    return subprocess.run(
        ["bash", "-ec", script],
        env=environment("cuda") | with_plugin(folder) | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
    )


def can_run(code):
    """PyTorch is used on a GPU, and a client needs the server that tests/serving starts."""
    return "tritonclient" not in code and (HAS_GPU or "torch" not in code)


@pytest.mark.parametrize("code", [b for b in blocks("python") if can_run(b.values[0])])
def test_python_runs(folder, code):
    write_models(code)
    names = GIVEN | {"engine": pliant.load(next(folder.glob("*.onnx")))}
    if "torch" in code:
        names["mel_on_the_gpu"] = __import__("torch").tensor(X).cuda()
    exec(code, names)
    for mark, (expression, expected) in RESULTS.items():
        if mark in code:
            np.testing.assert_allclose(eval(expression, names), expected, atol=1e-5)


def quick_lines(script):
    return [line for line in script.splitlines() if not ELSEWHERE.match(line)]


@pytest.mark.parametrize("script", [b for b in blocks("sh") if quick_lines(b.values[0])])
def test_commands_run(folder, script):
    """Make only says what it would do."""
    write_models(script)
    make = f'make() {{ command make -n -C {shlex.quote(str(ROOT))} "$@"; }}'
    done = shell(folder, "\n".join([make, *quick_lines(script)]))
    assert done.returncode == ("# exits with 1" in script), done.stdout


@pytest.mark.parametrize("session", blocks("console"))
def test_a_session_prints_what_it_shows(folder, session):
    typed, shown = session.removeprefix("$ ").split("\n", 1)
    write_models(typed)
    assert shell(folder, typed).stdout.endswith(shown)


@pytest.mark.parametrize("name", ["run", "build", "check", "inspect", "bench", "trtexec"])
def test_the_examples_of_help_run(folder, name):
    script = "\n".join(re.findall(r"^example: (.*)", command(name, "--help").stdout, re.M))
    write_models(script)
    done = shell(folder, script)
    assert script and done.returncode == 0, done.stdout


@pytest.mark.parametrize("quote", blocks("c"))
def test_c_is_quoted_from_the_file_that_it_names(quote):
    name, code = quote.removeprefix("// ").split("\n", 1)
    for part in code.split("...\n"):
        assert part in (ROOT / name).read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
