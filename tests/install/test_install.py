"""Installing from the checkout gives things that work outside it. `make test-install`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from support import BUILD, model

ROOT = Path(__file__).parents[2]
DATA = model("float[N] x", "y = Add(x, x)")
CLEAN = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(folder, *arguments):
    return subprocess.run(
        arguments, cwd=folder, env=CLEAN, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def test_pip_gives_the_command_and_the_package_from_one_stable_abi_wheel(tmp_path):
    (tmp_path / "m.onnx").write_bytes(DATA)
    run(tmp_path, sys.executable, "-m", "venv", "env")
    run(tmp_path, "env/bin/pip", "install", ROOT)
    assert (
        run(tmp_path, "env/bin/pliant", "run", "m.onnx", "-i", "x=[1,2]") == "y: float32 2 [2, 4]\n"
    )
    script = "import pliant; print(pliant.load('m.onnx').run({'x': [1, 2]})['y'])"
    assert run(tmp_path, "env/bin/python", "-c", script) == "[2. 4.]\n"
    (wheel,) = tmp_path.glob("env/lib/*/site-packages/pliant-*.dist-info/WHEEL")
    assert "Tag: cp310-abi3-" in wheel.read_text()


def test_the_c_example_builds_against_the_installed_package(tmp_path):
    (tmp_path / "m.onnx").write_bytes(DATA)
    shutil.copy(ROOT / "examples/run.c", tmp_path)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.24)\nproject(user C)\nfind_package(pliant 0.1 REQUIRED)\n"
        "add_executable(run run.c)\ntarget_link_libraries(run pliant::pliant)\n"
    )
    run(tmp_path, "cmake", "--install", BUILD, "--prefix", tmp_path / "prefix")
    run(tmp_path, "cmake", "-S", ".", "-B", "out", f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix")
    run(tmp_path, "cmake", "--build", "out")
    assert run(tmp_path, "out/run", "m.onnx") == "y has 3 elements; the first is 2\n"
