"""An operator in C that takes tensors on the GPU, through the shared library."""

import subprocess

from client_programs import environment
from support import BUILD, model


def test_an_operator_in_c_works_on_the_engines_own_memory(tmp_path, device):
    path = tmp_path / "m.onnx"
    path.write_bytes(model("float[T] x", "n = Neg(x) t = example.Twice(n) y = Neg(t)"))
    done = subprocess.run(
        [BUILD / "tests/custom_operator", path, device],
        env=environment(device),
        capture_output=True,
        text=True,
    )
    assert done.stdout == f"on {device}: 1 2 3 1 2 3\n", done.stderr
