"""A timeout, a cancel or Ctrl-C ends a run, and the engine still works."""

import contextlib
import os
import pty
import re
import signal
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from support import BUILD, HAS_GPU, assert_close, command, model, normal, oracle

import pliant
from pliant import _progress, ort

LOOP = model(
    "float[4] x, int64 trips",
    "y = Loop(trips, always, x) <body = b (int64 i, bool go, float[4] v) => (bool on, float[4] w)"
    " { on = Identity(go) w = Cos(v) }>",
    always=True,
)
ENDLESS = {"x": normal(4), "trips": np.array(2**62)}
BRIEF = {"x": normal(4), "trips": np.array(3)}


@contextlib.contextmanager
def raises_soon(error, message=None):
    start = time.monotonic()
    with pytest.raises(error, match=message):
        yield
    assert time.monotonic() - start < 10


def assert_stops(engine, inputs, error, message, **options):
    with raises_soon(error, message):
        engine.run(inputs, **options)


def test_a_timeout_stops_an_endless_loop(device):
    engine = pliant.load(LOOP, device)
    assert_stops(engine, ENDLESS, pliant.Stopped, r"timeout of 0\.05 s", timeout=0.05)
    assert_close(engine.run(BRIEF, timeout=60), oracle(LOOP)(BRIEF))


def test_another_thread_can_cancel(device):
    engine, cancel = pliant.load(LOOP, device), threading.Event()
    threading.Timer(0.05, cancel.set).start()
    assert_stops(engine, ENDLESS, pliant.Stopped, "cancelled", cancel=cancel)
    assert_stops(engine, BRIEF, pliant.Stopped, "cancelled", cancel=cancel)
    assert_close(engine.run(BRIEF), oracle(LOOP)(BRIEF))


def test_ctrl_c_stops_a_run(device):
    engine = pliant.load(LOOP, device)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with raises_soon(KeyboardInterrupt):
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
        engine.run(ENDLESS)
    signal.signal(signal.SIGINT, before)
    assert_close(engine.run(BRIEF), oracle(LOOP)(BRIEF))


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "body",
    [
        "k = Transpose<perm=[0,2,1]>(x) s = MatMul(x, k) p = Softmax(s) y = MatMul(p, x)",
        "k = Transpose<perm=[2,1,0]>(x) j = Transpose<perm=[2,0,1]>(x) d = Sub(k, j) e = Sin(d)"
        " y = ReduceSum(e, last)",
    ],
    ids=["attention", "sums"],
)
def test_a_timeout_stops_one_long_kernel_on_the_cpu(body, threads):
    data = model("float[1, T, 16] x", body, last=[2])
    engine = pliant.load(data, "cpu", threads=threads)
    assert_stops(engine, {"x": normal(1, 300_000, 16)}, pliant.Stopped, "timeout", timeout=0.05)
    assert_close(engine.run({"x": normal(1, 9, 16)}), oracle(data)({"x": normal(1, 9, 16)}))


def test_a_timeout_stops_one_long_scatter_on_the_cpu():
    data = model(
        "float[3, 1] x, int64[2] n, int64[1, 1] i",
        "j = Expand(i, n) u = Cast<to=1>(j) y = ScatterElements(x, j, u)",
    )
    inputs = {"x": normal(3, 1), "n": [10**10, 1], "i": [[1]]}
    assert_stops(pliant.load(data, "cpu"), inputs, pliant.Stopped, "timeout", timeout=0.05)


if not HAS_GPU:  # it looks inside the stand-in driver

    def test_a_loop_queues_no_more_trips_than_it_could_soon_be_stopped_after(fake_cuda):
        engine = pliant.load(LOOP, "cuda")
        engine.run(BRIEF)
        before = fake_cuda.waits
        assert_stops(engine, ENDLESS, pliant.Stopped, "timeout", timeout=0.5)
        assert 3 <= fake_cuda.waits - before <= 50


@pytest.mark.parametrize("call", ["run", "run_with_ort_values", "run_with_iobinding"])
def test_terminate_stops_a_session(call):
    session, options = ort.InferenceSession(LOOP), ort.RunOptions()

    def run(inputs):
        values = {name: ort.OrtValue.ortvalue_from_numpy(x) for name, x in inputs.items()}
        if call != "run_with_iobinding":
            return getattr(session, call)(None, values, options)
        binding = session.io_binding()
        binding.bind_output("y")
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)
        return session.run_with_iobinding(binding, options)

    threading.Timer(0.05, setattr, [options, "terminate", True]).start()
    for inputs in ({**ENDLESS, "trips": np.array(10**8)}, BRIEF):
        with pytest.raises(pliant.Stopped):
            run(inputs)
    options.terminate = False
    run(BRIEF)


@pytest.mark.parametrize("timeout", [0, -1, float("nan")])
def test_a_timeout_must_be_positive(timeout):
    with pytest.raises(pliant.Error, match="must be above 0"):
        pliant.load(LOOP, "cpu").run(BRIEF, timeout=timeout)


def test_the_command_takes_a_timeout(tmp_path):
    (tmp_path / "m.onnx").write_bytes(LOOP)
    inputs = ["-i", "x=4", "-i", f"trips={2**62}", "--device", "cpu"]
    result = command("run", tmp_path / "m.onnx", *inputs, "--timeout", "0.05", "--seed", "1")
    assert result.returncode == 1 and "timeout of 0.05 s" in result.stderr


def test_an_exception_stops_loading_at_any_step(device, monkeypatch):
    data = model("float[T, 8] x", "h = MatMul(x, w) y = Softmax(h)", w=normal(8, 8))
    steps = []

    def load(stop_at):
        def watch(step, done, total):
            steps.append(step)
            assert 0 <= done < total
            if len(steps) > stop_at:
                raise KeyboardInterrupt

        steps.clear()
        monkeypatch.setattr(_progress, "display", lambda: contextlib.nullcontext(watch))
        return pliant.load(data, device)

    load(1000)
    assert "packing weights" in steps and ("compiling kernels" in steps) == (device == "cuda")
    for stop_at in range(5):
        with pytest.raises(KeyboardInterrupt):
            load(stop_at)
        assert len(steps) == stop_at + 1


def read_to_the_end(descriptor):
    """A terminal hands its text over in pieces, and ends with an error."""
    text = b""
    with open(descriptor, "rb", buffering=0) as file, contextlib.suppress(OSError):
        while piece := file.read(1 << 16):
            text += piece
    return text


@pytest.mark.parametrize("connect", [pty.openpty, os.pipe], ids=["terminal", "pipe"])
def test_a_long_build_shows_progress_only_on_a_terminal(tmp_path, connect):
    body = " ".join(f"h{k + 1} = Softmax(h{k})" for k in range(15_000))
    (tmp_path / "m.onnx").write_bytes(model("float[T, 8] h0", body, "h15000"))
    line = [BUILD / "pliant", "inspect", tmp_path / "m.onnx", "--device", "cpu"]
    reader, writer = connect()
    is_terminal = os.isatty(writer)
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=writer) as process:
        os.close(writer)
        # It is held for over a second once it has opened the model.
        while "m.onnx" not in Path(f"/proc/{process.pid}/maps").read_text():
            assert process.poll() is None
        process.send_signal(signal.SIGSTOP)
        time.sleep(1.1)
        process.send_signal(signal.SIGCONT)
        shown = read_to_the_end(reader)
    assert process.returncode == 0 and b"device: cpu" in shown
    assert bool(re.search(rb"\d s: .*\r\x1b\[Kdevice", shown)) == is_terminal
    assert (b"\x1b" in shown) == is_terminal
