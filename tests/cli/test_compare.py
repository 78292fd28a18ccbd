"""`pliant run --compare`."""

import subprocess

from client_programs import environment
from support import BUILD, command, model, normal

# The product's operand is beyond fp16, and is not beyond fp32. Sequences can't be compared.
OVERFLOW = model(
    "float[T, 32] x",
    """[first] a = MatMul(x, w) [large] b = MatMul(a, v) [last] t = Tanh(b)
    q = SequenceConstruct(t) same = Identity(q)
    r = If<then_branch = one () => (seq(float) r1) { r1 = Identity(same) },
           else_branch = other () => (seq(float) r2) { r2 = Identity(q) }>(yes)
    y = ConcatFromSequence<axis=0>(r)""",
    yes=True,
    w=normal(32, 32, scale=1e-3),
    v=normal(32, 32, scale=1e6),
)


def test_the_first_node_that_departs_is_named(tmp_path):
    (tmp_path / "m.onnx").write_bytes(OVERFLOW)
    flags = ["-i", "x=4x32", "--compare", "--device=cuda", "--precision=fp16", "--rtol=1e-2"]
    done = subprocess.run(
        [BUILD / "pliant", "run", tmp_path / "m.onnx", *flags],
        env=environment("cuda"),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "y departs" in done.stdout
    assert "the first node to depart from fp32 on the CPU is large (MatMul)\n  b: " in done.stderr


def test_random_operators_draw_the_same_numbers(tmp_path):
    (tmp_path / "m.onnx").write_bytes(model("float[T] x", "r = RandomUniformLike(x) y = Add(x, r)"))
    done = command("run", tmp_path / "m.onnx", "-i", "x=50", "--compare", "--device=reference")
    assert done.returncode == 0 and "all outputs agree" in done.stdout
