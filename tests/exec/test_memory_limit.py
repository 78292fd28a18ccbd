"""Running out of memory is an error that says how much was needed, and the engine survives it."""

import re

import numpy as np
import pytest
from support import assert_close, command, model, normal, oracle

import pliant

MIB = 1 << 20
# x makes a large tensor inside, and z a large output.
DATA = model(
    "float[N, 1] x, float[M, 1] z",
    "h = Mul(x, w) p = Softmax<axis=0>(h) y = ReduceMax(p) wide = Mul(z, w)",
    "y wide",
    w=normal(1024),
)


def inputs(inner_mib, output_mib):
    return {"x": normal(1 + int(inner_mib * 256), 1), "z": normal(1 + int(output_mib * 256), 1)}


def assert_runs(engine, *sizes):
    assert_close(engine.run(inputs(*sizes)), oracle(DATA)(inputs(*sizes)))


@pytest.mark.parametrize("sizes", [(3, 0), (0, 3)], ids=["inside", "output"])
def test_a_run_beyond_the_limit_says_what_it_needs(device, sizes):
    engine = pliant.load(DATA, device, memory_limit=2 * MIB)
    for _ in range(2):
        with pytest.raises(pliant.OutOfMemory, match=f"memory limit is {2 * MIB} bytes") as error:
            engine.run(inputs(*sizes))
        assert 3 * MIB < int(re.search(r"at least (\d+) bytes", str(error.value))[1]) < 4 * MIB
        assert_runs(engine, 0.2, 0.2)


def test_what_earlier_runs_hold_is_not_in_the_way():
    engine = pliant.load(DATA, "cpu", threads=1, memory_limit=4 * MIB)
    for sizes in [(3, 0), (0, 3), (2, 0), (2.5, 1), (0, 3.5), (3.5, 0)]:
        assert_runs(engine, *sizes)


def test_kernels_take_turns_in_the_memory_that_they_work_in():
    """The product packs 4 MiB for all threads, and the softmax takes as much among them."""
    data = model(
        "float[M, K] a, float[K, N] b, float[2, L] z", "y = MatMul(a, b) s = Softmax(z)", "y s"
    )
    call = {"a": normal(64, 1024), "b": normal(1024, 1024), "z": normal(2, 170_000)}
    engine = pliant.load(data, "cpu", threads=3, memory_limit=7 * MIB)
    assert_close(engine.run(call), oracle(data)(call))


def test_the_limit_is_for_all_contexts_and_idle_ones_give_way():
    engine = pliant.load(DATA, "cpu", threads=1, memory_limit=4 * MIB)

    def allocate(name, shape, dtype):
        assert_runs(engine, 1, 0)
        with pytest.raises(pliant.OutOfMemory):
            engine.run(inputs(2, 0))
        return np.empty(shape, dtype)

    engine.run(inputs(2.5, 0), allocate=allocate)
    engine._idle_contexts.reverse()
    assert_runs(engine, 3.5, 0)


def test_by_default_a_run_may_not_take_more_than_the_machine_has():
    data = model("int64[1] n", "y = ConstantOfShape(n)")
    engine = pliant.load(data, "cpu")
    with pytest.raises(MemoryError, match=r"at least 4398046\d{6} bytes .* this process may use"):
        engine.run({"n": [1 << 40]})
    assert engine.run({"n": [2]})["y"].tolist() == [0, 0]


@pytest.mark.parametrize("size", ["2M", "2 MiB", "2mb", "2048K", "2097152", "0.001953125G"])
def test_the_command_takes_a_limit_as_people_write_it(tmp_path, size):
    (tmp_path / "m.onnx").write_bytes(DATA)
    given = ["-i", "x=1000x1", "-i", "z=1x1", "--device", "cpu"]
    result = command("run", tmp_path / "m.onnx", *given, "--memory-limit", size)
    assert result.returncode == 1 and f"memory limit is {2 * MIB} bytes" in result.stderr


@pytest.mark.parametrize("size", ["0", "-1G", "lots", "2X", "1e30", "2GG", "nan"])
def test_the_command_refuses_what_is_no_size(size):
    result = command("inspect", "m.onnx", "--memory-limit", size)
    assert result.returncode == 2 and "such as 512M" in result.stderr


def test_a_large_tensor_is_made_only_when_it_is_needed(device):
    data = model(
        "float[N, 8] x",
        """early = MatMul(x, widen) n = Neg(x) a = MatMul(n, other) b = MatMul(a, keep)
        c = MatMul(b, narrow) d = MatMul(c, last) e = MatMul(early, narrow) y = Add(d, e)""",
        widen=normal(8, 256),
        other=normal(8, 256, scale=2),
        keep=normal(256, 256),
        narrow=normal(256, 8),
        last=normal(8, 8),
    )
    rows = 16 * MIB // (256 * 4)
    with pytest.raises(pliant.OutOfMemory, match=r"at least 3\d{7} bytes"):  # two of 16 MiB
        pliant.load(data, device, memory_limit=4 * MIB).run({"x": normal(rows, 8)})
