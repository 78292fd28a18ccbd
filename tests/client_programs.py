"""Runs programs that were written for TensorRT or ONNX Runtime, as their users would."""

import os
import subprocess
import sys
from pathlib import Path

from support import BUILD, HAS_GPU, real_nvrtc

POLYGRAPHY = ["-c", "import sys; from polygraphy.tools._main import main; sys.exit(main())"]


def environment(device):
    """With stand-ins for CUDA's runtime and, if there is no GPU, for the driver and NVRTC."""
    folders = [BUILD / "tests/cuda_runtime"]
    added = {"PLIANT_TRT_DEVICE": device}
    if device == "cuda" and not HAS_GPU:
        folders.append(BUILD / "tests/cuda_host")
        added |= real_nvrtc()
    paths = [*map(str, folders), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    return os.environ | added | {"LD_LIBRARY_PATH": os.pathsep.join(paths)}


def with_plugin(folder):
    """Writes what pip would from pyproject.toml, and gives the variable by which it is found."""
    project = (Path(__file__).parents[1] / "pyproject.toml").read_text()
    entry = project.split('[project.entry-points."polygraphy.run.plugins"]\n')[1].split("\n")[0]
    info = folder / "pliant-0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: pliant\nVersion: 0\n")
    (info / "entry_points.txt").write_text("[polygraphy.run.plugins]\n" + entry.replace('"', ""))
    return {"PYTHONPATH": f"{folder}:{os.environ['PYTHONPATH']}"}


def python(*arguments, env=None, status=0, timeout=900):
    """Gives all that it printed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=timeout,
        env=env,
    )
    assert done.returncode == status, done.stdout
    return done.stdout


def on_pliant(*arguments, device="cpu", status=0):
    return python("-m", "pliant.trt", *arguments, env=environment(device), status=status)
