"""The fuzz targets, on all that they have found and on some of their seeds."""

import os
import runpy
import subprocess
from pathlib import Path

import pytest
from support import BUILD

HERE = Path(__file__).parent


@pytest.mark.parametrize("target", ["onnx", "engine", "tensor", "flags"])
def test_no_input_crashes_leaks_or_hangs(target, tmp_path):
    runpy.run_path(HERE / "seeds.py")["write"](tmp_path, step=40)
    files = [*HERE.glob(f"found/{target}-*"), *(tmp_path / target).iterdir()]
    result = subprocess.run(
        [BUILD / f"tests/fuzz/fuzz_{target}", *files],
        capture_output=True,
        timeout=300,
        env=os.environ | {"ASAN_OPTIONS": "exitcode=99"},
    )
    assert result.returncode == 0, result.stderr[-4000:].decode(errors="replace")
    assert str(files[-1]).encode() in result.stderr
