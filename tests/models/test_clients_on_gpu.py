"""What only a real GPU can show of the stand-ins. It needs no network and no exported model."""

import json
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from client_programs import POLYGRAPHY, python
from support import assert_close, command, model, normal, oracle

import pliant
import pliant.trt as trt

NAMES = ("x", "mask", "mu", "t", "spks", "cond")
# It has CosyVoice's inputs, and a product, a branch and a reduction for a graph to order.
DATA = model(
    "float[2, 80, T] x, float[2, 1, T] mask, float[2, 80, T] mu, float[2] t, float[2, 80] spks,"
    "float[2, 80, T] cond",
    "a = Sum(x, mu, cond) b = MatMul(w, a) c = Softmax<axis=1>(b) d = Mul(c, mask)"
    " e = MatMul(t, spks) f = ReduceMean<keepdims=0>(e) y = Add(d, f)",
    w=normal(80, 80, scale=0.1),
)


def arrays(length, scale=1.0):
    full = (2, 80, length)
    shapes = [full, (2, 1, length), full, (2,), (2, 80), full]
    return {
        name: normal(*shape, scale=scale + k / 10)
        for k, (name, shape) in enumerate(zip(NAMES, shapes, strict=True))
    }


def on_gpu(inputs):
    return {name: torch.tensor(array, device="cuda") for name, array in inputs.items()}


def check(y, inputs):
    assert_close({"y": y.cpu().numpy()}, oracle(DATA)(inputs))


@pytest.fixture
def path(tmp_path):
    (tmp_path / "m.onnx").write_bytes(DATA)
    return tmp_path / "m.onnx"


@pytest.fixture
def context():
    torch.zeros(1, device="cuda")
    # An ONNX file opens as a plan does, in fp32.
    return trt.Runtime(trt.Logger()).deserialize_cuda_engine(DATA).create_execution_context()


@pytest.fixture
def libraries(monkeypatch):
    """Lets other programs find PyTorch's CUDA libraries, which pip puts on no search path."""
    torch.zeros(1, device="cuda")
    loaded = re.findall(r"(/\S+)/lib(?:cudart|nvrtc)\.so", Path("/proc/self/maps").read_text())
    folders = dict.fromkeys([*loaded, os.environ.get("LD_LIBRARY_PATH")])
    monkeypatch.setenv("LD_LIBRARY_PATH", os.pathsep.join(filter(None, folders)))


def execute(context, tensors, y):
    for name, tensor in tensors.items():
        context.set_input_shape(name, tensor.shape)
        context.set_tensor_address(name, tensor.data_ptr())
    context.set_tensor_address("y", y.data_ptr())
    assert context.execute_async_v3(torch.cuda.current_stream().cuda_stream) is True


def fill_late(tensors, sources):
    """Queues copies behind about 0.1 s of other work."""
    torch.cuda._sleep(200_000_000)
    for name, tensor in tensors.items():
        tensor.copy_(sources[name])


def test_a_run_follows_the_callers_stream_and_does_not_wait(context):
    inputs, stream = arrays(50, 2.0), torch.cuda.Stream()
    tensors, sources = on_gpu(arrays(50)), on_gpu(inputs)
    execute(context, tensors, tensors["x"])
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        fill_late(tensors, sources)
        execute(context, tensors, tensors["x"])
        still_running = not stream.query()
        check(tensors["x"], inputs)
    assert still_running


def test_dlpack_tensors_follow_the_current_stream():
    engine, inputs = pliant.load(DATA, "cuda"), arrays(50, 2.0)
    tensors, sources = on_gpu(arrays(50)), on_gpu(inputs)
    y = torch.empty(2, 80, 50, device="cuda")
    engine.run(tensors, allocate=lambda *_: y)
    with torch.cuda.stream(torch.cuda.Stream()):
        fill_late(tensors, sources)
        assert engine.run(tensors, allocate=lambda *_: y)["y"] is y
        check(y, inputs)


@pytest.mark.parametrize("warm", [True, False])
def test_a_captured_graph_outlives_runs_at_other_shapes(context, warm):
    tensors, graph = on_gpu(arrays(33)), torch.cuda.CUDAGraph()
    y = torch.empty(2, 80, 33, device="cuda")
    if warm:
        execute(context, tensors, y)
    with torch.cuda.graph(graph):
        execute(context, tensors, y)
    for length, scale in [(3000, 2.0), (5, 3.0)]:
        others = on_gpu(arrays(length))
        execute(context, others, others["x"])
        for name, tensor in on_gpu(arrays(33, scale)).items():
            tensors[name].copy_(tensor)
        graph.replay()
        check(y, arrays(33, scale))
        check(others["x"], arrays(length))


def test_a_call_costs_at_most_50_microseconds_more_than_a_direct_one(context):
    engine, tensors = pliant.load(DATA, "cuda"), on_gpu(arrays(100))
    y, stream = torch.empty(2, 80, 100, device="cuda"), torch.cuda.current_stream()

    def through_trt():
        execute(context, tensors, y)
        stream.synchronize()

    def median(call):
        times = []
        for _ in range(500):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return np.median(times) * 1e6

    direct = median(lambda: engine.run(tensors, allocate=lambda *_: y))
    stand_in = median(through_trt)
    print(f"\ndirect {direct:.1f} us, through pliant.trt {stand_in:.1f} us")
    assert stand_in - direct <= 50
    check(y, arrays(100))


def test_trtexec_times_the_gpu(path, tmp_path, libraries):
    shapes = "--shapes=x:2x80x9,mask:2x1x9,mu:2x80x9,cond:2x80x9"
    flags = ["--device=0", "--noTF32", "--duration=0", f"--exportTimes={tmp_path}/t"]
    done = command("trtexec", f"--onnx={path}", shapes, *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(
        0 < t["computeMs"] < t["latencyMs"] for t in json.loads((tmp_path / "t").read_text())
    )


def test_polygraphy_agrees_with_onnx_runtime(path, libraries):
    shapes = ["--input-shapes", "x:[2,80,9]", "mask:[2,1,9]", "mu:[2,80,9]", "cond:[2,80,9]"]
    log = python("-m", "pliant.trt", *POLYGRAPHY, "run", path, "--trt", "--onnxrt", *shapes)
    assert "All outputs matched" in log and "standing in for TensorRT" in log


@pytest.fixture(scope="module")
def monai_runs(tmp_path_factory):
    """Side by side, because most of their time goes on imports."""
    script = ["-m", "pliant.trt", Path(__file__).parent / "reports/monai_compile.py"]
    with ThreadPoolExecutor() as pool:
        return {
            network: pool.submit(
                python, *script, network, tmp_path_factory.mktemp(network), timeout=90
            )
            for network in ("small", "captured")
        }


@pytest.mark.parametrize("network", ["small", "captured"])
def test_monai_compiles_and_runs(monai_runs, network):
    log = monai_runs[network].result()
    assert float(re.search(r"SNR (\S+)", log)[1]) >= 45
    assert ("CUDA Graph captured" in log) == (network == "captured")
