"""Installing gives things that work outside the checkout. `make test-install`."""

import os
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from support import BUILD, model

import pliant

ROOT = Path(__file__).parents[2]
DATA = model("float[N] x", "y = Add(x, x)")
CLEAN = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(folder, *arguments, status=0, **variables):
    done = subprocess.run(
        arguments, cwd=folder, env=CLEAN | variables, capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A new environment. Its wheel is built from the sdist, so one compile proves both."""
    folder = tmp_path_factory.mktemp("a [user]")
    (folder / "m.onnx").write_bytes(DATA)
    run(folder, sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    run(folder, sys.executable, "-m", "venv", "--without-pip", "env")
    (wheel,) = folder.glob("dist/*.whl")
    pip = [sys.executable, "-m", "pip", "--python", "env/bin/python"]
    run(folder, *pip, "install", "--no-compile", f"dist/{wheel.name}[cu12]")
    return folder


def test_the_command_and_the_package_run_a_model(home):
    assert run(home, "env/bin/pliant", "run", "m.onnx", "-i", "x=[1,2]") == "y: float32 2 [2, 4]\n"
    assert run(home, "env/bin/pliant", "--version") == f"pliant {pliant.__version__}\n"
    script = "import pliant; print(pliant.load('m.onnx').run({'x': [1, 2]})['y'])"
    assert run(home, "env/bin/python", "-c", script) == "[2. 4.]\n"


def test_the_wheel_is_small_and_typed_and_serves_every_python(home):
    (wheel,) = home.glob("dist/pliant-*-cp310-abi3-*.whl")
    assert wheel.stat().st_size < 10e6
    with zipfile.ZipFile(wheel) as archive:
        assert {"pliant/py.typed", "pliant/_native.pyi"} <= set(archive.namelist())
        assert "pliant/lib/triton/pliant/libtriton_pliant.so" in archive.namelist()


def test_the_sdist_holds_nothing_that_was_built(home):
    (sdist,) = home.glob("dist/*.tar.gz")
    with tarfile.open(sdist) as archive:
        assert not [name for name in archive.getnames() if re.search(r"/build/|cache_*/", name)]


@pytest.mark.parametrize(
    "program",
    [
        ["./link", "run", "m.onnx", "-i", "x=2", "--device", "cuda"],
        ["env/bin/python", "-c", "import pliant; pliant.load('m.onnx', 'cuda')"],
    ],
)
def test_the_nvrtc_of_an_extra_compiles_the_kernels(home, tmp_path, program):
    """The stand-in driver refuses real machine code, which is in the cache by then."""
    (home / "link").unlink(missing_ok=True)
    (home / "link").symlink_to("env/bin/pliant")  # as pipx makes one
    (tmp_path / "libcuda.so.1").symlink_to(BUILD / "tests/cuda_host/libcuda.so.1")
    variables = {"LD_LIBRARY_PATH": str(tmp_path), "PLIANT_CACHE_DIR": str(tmp_path / "cache")}
    log = run(home, *program, status=1, FAKE_CUDA_VERSION="12000", **variables)
    assert "cuModuleLoadData failed" in log
    (entry,) = (path for path in (tmp_path / "cache").rglob("*") if path.is_file())
    assert b"\x7fELF" in entry.read_bytes()


def test_the_c_example_builds_with_cmake_and_with_pkg_config(tmp_path):
    (tmp_path / "m.onnx").write_bytes(DATA)
    prefix = tmp_path / ".local"
    run(tmp_path, "cmake", "--install", BUILD, "--prefix", prefix)
    assert run(tmp_path, prefix / "bin/pliant", "--version") == f"pliant {pliant.__version__}\n"
    assert list(prefix.glob("lib*/triton/pliant/libtriton_pliant.so"))
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    pages = (ROOT / "docs/c.md").read_text() + (ROOT / "examples/README.md").read_text()
    starts = ("export PKG_CONFIG_PATH", "cc ", "cmake -S examples")
    script = "\n".join(line for line in pages.splitlines() if line.startswith(starts))
    run(tmp_path, "sh", "-ec", script, HOME=str(tmp_path))
    for program in ("./run", "build/examples/run"):
        assert run(tmp_path, program, "m.onnx") == "y has 3 elements; the first is 2\n"
