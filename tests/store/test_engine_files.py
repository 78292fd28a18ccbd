"""Saving engines, and opening them again."""

import os
import random
import resource
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import assert_close, command, model, normal, oracle

import pliant

DATA = model(
    "float[N, 16] x", "p = MatMul(x, w) s = Add(p, b) y = Softmax(s)", w=normal(16, 8), b=normal(8)
)
X = {"x": normal(3, 16)}


def test_another_process_gets_the_same_bits_with_the_model_gone(tmp_path):
    source = tmp_path / "model.onnx"
    onnx.save(
        onnx.load_from_string(DATA),
        source,
        save_as_external_data=True,
        location="side",
        size_threshold=0,
    )
    engine = pliant.load(source, "cpu")
    source.unlink()
    (tmp_path / "side").unlink()
    engine.save(tmp_path / "engine")
    np.save(tmp_path / "x.npy", X["x"])
    script = "import numpy, pliant; engine = pliant.load('engine', 'cpu')\n"
    script += "numpy.save('y', engine.run({'x': numpy.load('x.npy')})['y'])"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), engine.run(X)["y"])


def test_an_engine_keeps_its_precision_and_opens_on_any_device(tmp_path):
    engine = pliant.load(DATA, "cuda", "fp16")
    engine.save(tmp_path / "engine")
    again = pliant.load(tmp_path / "engine", "cuda")
    assert again.precision == "fp16"
    np.testing.assert_array_equal(again.run(X)["y"], engine.run(X)["y"])
    assert_close(
        pliant.load((tmp_path / "engine").read_bytes(), "cpu", "fp32").run(X), oracle(DATA)(X)
    )


def test_an_engine_can_be_saved_over_its_own_file(tmp_path):
    pliant.load(DATA, "cpu").save(tmp_path / "engine")
    before = (tmp_path / "engine").read_bytes()
    engine = pliant.load(tmp_path / "engine", "cpu")
    engine.save(tmp_path / "engine")
    assert (tmp_path / "engine").read_bytes() == before
    assert [path.name for path in tmp_path.iterdir()] == ["engine"]
    assert_close(engine.run(X), oracle(DATA)(X))


@pytest.fixture
def whole(tmp_path):
    pliant.load(DATA, "cpu", note="kept", types={"y": "float64"}).save(tmp_path / "engine")
    return (tmp_path / "engine").read_bytes()


def test_every_truncation_is_refused(whole):
    for size in range(len(whole)):
        with pytest.raises(pliant.Error, match="cut short" if size else "empty"):
            pliant.load(whole[:size], "cpu")


def corruptions(whole, count):
    """One bit of each byte, and then the ways in which disks, copies and editors spoil files."""
    for at in range(len(whole)):
        yield whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :]
    rng = random.Random(0)
    for _ in range(count):
        data = bytearray(whole)
        for _ in range(rng.choice([1, 1, 2, 5])):
            size = rng.choice([1, 1, 2, 4, 8, 32, 64])
            at, other = (rng.randrange(len(data) - size) for _ in range(2))
            here, there = slice(at, at + size), slice(other, other + size)
            kind = rng.randrange(6)
            if kind == 0:
                data[at] ^= 1 << rng.randrange(8)
            elif kind == 1:
                data[here] = rng.randbytes(size)
            elif kind == 2:
                data[here] = bytes([rng.choice([0, 255])]) * size
            elif kind == 3:
                data[here], data[there] = data[there], data[here]
            elif kind == 4:
                del data[here]
            else:
                data[at:at] = data[there]
        yield data


def test_a_corrupted_engine_is_refused_or_still_right(whole):
    expected, refused = pliant.load(whole, "cpu").run(X)["y"], 0
    for data in corruptions(whole, 10_000):
        try:
            engine = pliant.load(data, "cpu", threads=1)
        except pliant.Error:
            refused += 1
            continue
        assert (engine.precision, engine.note) == ("fp32", "kept")
        np.testing.assert_array_equal(engine.run(X)["y"], expected, strict=True)
    assert refused > 10_000


def test_a_later_format_and_a_copy_as_text_are_named(whole):
    with pytest.raises(pliant.Error, match="format 2, from a later pliant"):
        pliant.load(whole[:8] + b"\2" + whole[9:], "cpu")
    with pytest.raises(pliant.Error, match="engine file with line ends of Windows"):
        pliant.load(whole.replace(b"\n", b"\r\n"), "cpu")


@pytest.mark.parametrize("killed", [True, False])
def test_a_save_that_is_killed_or_finds_the_disk_full_leaves_the_old_file(tmp_path, whole, killed):
    """A limit on the size of files stops the writer at an exact byte, with a signal or an error."""
    (tmp_path / "m.onnx").write_bytes(DATA)
    arguments = ["build", "m.onnx", "--device", "cpu", "-o"]
    assert command(*arguments, "new", cwd=tmp_path).returncode == 0
    new = (tmp_path / "new").read_bytes()

    def stop_at(size):
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if killed else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    for size in [0, 31, 128, 400, len(new) - 1]:
        result = command(*arguments, "engine", cwd=tmp_path, preexec_fn=partial(stop_at, size))
        assert result.returncode == (-signal.SIGXFSZ if killed else 1), result.stderr
        assert (tmp_path / "engine").read_bytes() == whole
        assert killed or not list(tmp_path.glob("*.tmp"))
    assert command(*arguments, "engine", cwd=tmp_path).returncode == 0
    assert (tmp_path / "engine").read_bytes() == new != whole


def test_a_kill_at_any_time_leaves_the_old_file_or_the_new(tmp_path):
    for note in "ab":
        pliant.load(DATA, "cpu", note=note).save(tmp_path / note)
    either = [(tmp_path / note).read_bytes() for note in "ab"]
    script = """import pliant
a, b = (pliant.load(name, "cpu") for name in "ab")
a.save("engine")
print(flush=True)
while True:
    b.save("engine")
    a.save("engine")"""
    seen = set()
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=tmp_path, stdout=subprocess.PIPE
    ) as p:
        try:
            p.stdout.readline()
            # What a stopped process has left is what a killed one would have.
            for k in range(20_000):
                p.send_signal(signal.SIGSTOP)
                os.waitpid(p.pid, os.WUNTRACED)
                seen.add(either.index((tmp_path / "engine").read_bytes()))
                p.send_signal(signal.SIGCONT)
                if k >= 200 and len(seen) == 2:
                    break
                time.sleep(k % 10 * 1e-4)
        finally:
            p.kill()
    assert len(seen) == 2 and (tmp_path / "engine").read_bytes() in either


def test_a_private_file_stays_private_when_it_is_saved_over(tmp_path, whole):
    (tmp_path / "engine").chmod(0o600)
    pliant.load(whole, "cpu").save(tmp_path / "engine")
    assert (tmp_path / "engine").stat().st_mode & 0o777 == 0o600


def test_saving_replaces_neither_external_data_nor_the_model_by_another_name(tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(
        onnx.load_from_string(DATA),
        path,
        save_as_external_data=True,
        location="side",
        size_threshold=0,
    )
    (tmp_path / "soft").symlink_to(path)
    (tmp_path / "hard").hardlink_to(path)
    engine = pliant.load(tmp_path / "soft", "cpu")
    for name in ("side", "soft", "hard", "m.onnx"):
        with pytest.raises(pliant.Error, match="the model was read from that file"):
            engine.save(tmp_path / name)


def test_saving_never_replaces_the_model(tmp_path):
    (tmp_path / "model.onnx").write_bytes(DATA)
    result = command("build", "model.onnx", "-o", "./model.onnx", "--device", "cpu", cwd=tmp_path)
    assert result.returncode == 1 and "the model was read from that file" in result.stderr
    assert (tmp_path / "model.onnx").read_bytes() == DATA


def test_saving_spares_a_model_that_came_as_bytes_or_through_an_engine(tmp_path, whole):
    (tmp_path / "model.onnx").write_bytes(DATA)
    for data in (DATA, whole):
        engine = pliant.load(data, "cpu")
        with pytest.raises(pliant.Error, match="would replace an ONNX model"):
            engine.save(tmp_path / "model.onnx")
        engine.save(tmp_path / "engine.onnx")
    assert (tmp_path / "model.onnx").read_bytes() == DATA
    assert (tmp_path / "engine.onnx").read_bytes() == whole


def test_a_fixed_model_never_replaces_the_engine_that_it_came_from(tmp_path, whole):
    result = command("check", tmp_path / "engine", "--fix", tmp_path / "engine")
    assert result.returncode == 1 and "the model was read from that file" in result.stderr
    assert (tmp_path / "engine").read_bytes() == whole


def test_an_engine_keeps_one_output_that_was_given_as_a_string(tmp_path):
    data = model("float[N] x", "inner = Neg(x) y = Abs(inner)")
    pliant.load(data, "cpu", outputs="inner").save(tmp_path / "engine")
    assert pliant.load(tmp_path / "engine", "cpu").run({"x": [2]})["inner"].tolist() == [-2]


def test_format_1_still_opens():
    """The file holds y = x @ arange(64).reshape(8, 8) + 1, saved with fp16. Never rewrite it."""
    engine = pliant.load(Path(__file__).parent / "format1.pliant", "cpu")
    assert engine.precision == "fp16"
    np.testing.assert_array_equal(
        engine.run({"x": np.eye(8, dtype=np.float32)})["y"], np.arange(1, 65).reshape(8, 8)
    )
