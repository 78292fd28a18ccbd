"""`python -m pliant.trt` and `python -m pliant.ort`."""

import pytest
from client_programs import python


@pytest.mark.parametrize(("module", "name"), [("trt", "tensorrt"), ("ort", "onnxruntime")])
def test_a_script_and_its_children_get_the_stand_in(tmp_path, module, name):
    script = tmp_path / "script.py"
    script.write_text(
        f"import subprocess, sys, {name}\n"
        f"print({name}.__name__, sys.argv[1:], flush=True)\n"
        f"subprocess.run([sys.executable, '-c', 'import {name} as m; print(m.__name__)'])\n"
        "sys.exit(7)\n"
    )
    log = python("-m", f"pliant.{module}", script, "-h", "a b", status=7)
    assert log == f"pliant.{module} ['-h', 'a b']\npliant.{module}\n"


def test_importing_pliant_shadows_nothing():
    code = "import pliant.trt, pliant.ort, importlib.util as u; print(u.find_spec('tensorrt'))"
    assert "pliant" not in python("-c", code)


def test_a_wrong_command_line_is_explained():
    assert "usage:" in python("-m", "pliant.trt", status=2)
    assert "absent is neither a file nor a command" in python(
        "-m", "pliant.trt", "absent", status=1
    )


def test_private_modules_can_be_imported():
    code = (
        "from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument\n"
        "from onnxruntime.capi import _pybind_state as C\n"
        "from tensorrt.tensorrt import Logger\n"
        "import tensorrt as trt\n"
        "assert trt.tensorrt.Logger is Logger and C.Fail is Fail\n"
        "print(InvalidArgument.__module__)"
    )
    assert python("-m", "pliant.ort", "-m", "pliant.trt", "-c", code) == "pliant\n"


def test_a_shell_script_gets_its_usual_signals_or_a_plain_error(tmp_path):
    script = tmp_path / "run.sh"
    script.write_text("#!/bin/sh\nyes | head -1\n")
    script.chmod(0o755)
    assert python("-m", "pliant.trt", script) == "y\n"
    script.write_text("#!/absent\n")
    assert python("-m", "pliant.trt", script, status=1).startswith("error: cannot run")
