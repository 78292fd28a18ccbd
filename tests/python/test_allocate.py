"""Outputs in the caller's own arrays and tensors."""

import contextlib
import ctypes
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from support import assert_close, model, normal, oracle

import pliant

DATA = model(
    "float[N, 8] x", "y = Relu(x) where = NonZero(y) top = ReduceMax<keepdims=0>(x)", "y where top"
)
X = normal(6, 8)

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class DLPackHead(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("place", ctypes.c_int32), ("ordinal", ctypes.c_int32))


class HostTensor:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__
        self.read = lambda: array


@contextlib.contextmanager
def cuda():
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    driver.cuCtxPushCurrent_v2(context)
    yield driver
    assert driver.cuStreamSynchronize(None) == 0
    driver.cuCtxPopCurrent_v2(ctypes.byref(context))


class GpuTensor:
    """A copy of an array in the driver's memory. Its capsule is the array's, pointed there."""

    def __init__(self, array, ordinal=0):
        self.array, self.ordinal, self.address = array, ordinal, ctypes.c_void_p()
        self.streams = []
        self.size = ctypes.c_size_t(array.nbytes)
        if array.size:
            with cuda() as driver:
                assert driver.cuMemAlloc_v2(ctypes.byref(self.address), self.size) == 0
                driver.cuMemcpyHtoDAsync_v2(self.address, array.ctypes, self.size, None)

    def __del__(self):
        if self.address:
            with cuda() as driver:
                driver.cuMemFree_v2(self.address)

    def read(self):
        if self.address:
            with cuda() as driver:
                driver.cuMemcpyDtoHAsync_v2(self.array.ctypes, self.address, self.size, None)
        return self.array

    def capsule(self):
        capsule = self.array.__dlpack__()
        head = DLPackHead.from_address(capsule_pointer(capsule, b"dltensor"))
        head.data, head.place, head.ordinal = self.address.value, 2, self.ordinal
        return capsule

    def __dlpack_device__(self):
        return 2, self.ordinal

    def __dlpack__(self, stream):
        self.streams.append(stream)
        return self.capsule()


def arrays(name, shape, dtype):
    return np.empty(shape, dtype)


def tensors_on(device):
    kind = GpuTensor if device == "cuda" else HostTensor
    return lambda name, shape, dtype: kind(np.empty(shape, dtype))


def read(outputs):
    return {name: tensor.read() for name, tensor in outputs.items()}


def test_run_fills_and_returns_what_allocate_gave():
    given, asked = {}, {}

    def allocate(name, shape, dtype):
        asked[name] = shape, dtype
        return given.setdefault(name, np.empty(shape, dtype))

    outputs = pliant.load(DATA, "cpu").run({"x": X}, allocate=allocate)
    assert asked == {
        "y": ((6, 8), "float32"),
        "where": ((2, (X > 0).sum()), "int64"),
        "top": ((), "float32"),
    }
    assert all(outputs[name] is array for name, array in given.items())
    assert_close(outputs, oracle(DATA)({"x": X}))


@pytest.mark.parametrize("x", [X, -abs(X)], ids=["some", "empty"])
def test_tensors_take_outputs_whose_size_depends_on_data(device, x):
    engine, expected = pliant.load(DATA, device), oracle(DATA)({"x": x})
    for value in (x, GpuTensor(x.copy()) if device == "cuda" else HostTensor(x)):
        assert_close(read(engine.run({"x": value}, allocate=tensors_on(device))), expected)
    assert_close(engine.run({"x": x}), expected)


def test_an_output_may_lie_over_an_input(device):
    x = (GpuTensor if device == "cuda" else HostTensor)(normal(40, 40))
    engine = pliant.load(model("float[N, N] x", "y = Transpose(x)"), device)
    engine.run({"x": x}, allocate=lambda *_: x)
    np.testing.assert_array_equal(x.read(), normal(40, 40).T)


def test_a_bfloat16_output_goes_into_an_array_of_ml_dtypes():
    x = np.arange(6).reshape(2, 3).astype(ml_dtypes.bfloat16)
    engine = pliant.load(model("bfloat16[A, B] x", "y = Transpose(x)"), "cpu")
    assert engine.run({"x": x}, allocate=arrays)["y"].tobytes() == x.T.tobytes()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: np.empty((8, 6), "f4"), r"has the shape \(8, 6\), but must have \(6, 8\)"),
        (lambda: np.empty(48, "f4"), r"has the shape \(48,\)"),
        (lambda: np.empty((1,) * 20, "f4"), "has too many axes"),
        (lambda: np.empty((6, 8), "i4"), "is int32, but must be float32"),
        (lambda: np.empty((6, 8), ">f4"), "byte order"),
        (lambda: np.empty((6, 8), "f4", order="F"), "is not contiguous"),
        (lambda: HostTensor(np.empty((6, 16), "f4")[:, ::2]), "is not contiguous"),
        (lambda: np.frombuffer(bytes(192), "f4").reshape(6, 8), "is read-only"),
        (lambda: HostTensor(np.frombuffer(bytes(192), "f4")), "cannot be written"),
        (lambda: GpuTensor(X.copy()), "is on a GPU, but the engine runs on the CPU"),
        (lambda: SimpleNamespace(__dlpack__=None, __dlpack_device__=lambda: (10, 0)), "neither"),
        (lambda: None, "is NoneType"),
    ],
)
def test_what_does_not_fit_is_refused(make, message):
    engine = pliant.load(model("float[N, 8] x", "y = Relu(x)"), "cpu")
    with pytest.raises(pliant.Error, match=f"allocate's result for y .*{message}"):
        engine.run({"x": X}, allocate=lambda *_: make())


@pytest.mark.parametrize(
    ("wrap", "message"),
    [(np.asarray, "is on the host"), (lambda array: GpuTensor(array, 1), "is on another GPU")],
)
def test_every_output_of_a_gpu_engine_must_be_on_its_gpu(wrap, message):
    def allocate(name, shape, dtype):
        return (wrap if name == "where" else GpuTensor)(np.empty(shape, dtype))

    with pytest.raises(pliant.Error, match=f"allocate's result for where {message}"):
        pliant.load(DATA, "cuda").run({"x": X}, allocate=allocate)


def test_an_exception_comes_out_of_run_and_the_engine_survives(device):
    engine, given = pliant.load(DATA, device), []

    def allocate(name, shape, dtype):
        if name == "where":
            raise KeyError("no room")
        tensor = tensors_on(device)(name, shape, dtype)
        given.append(weakref.ref(tensor))
        return tensor

    with pytest.raises(KeyError, match="no room"):
        engine.run({"x": X}, allocate=allocate)
    assert given and not any(reference() for reference in given)
    assert_close(read(engine.run({"x": X}, allocate=tensors_on(device))), oracle(DATA)({"x": X}))


def test_many_threads_allocate_at_once():
    engine, calls = pliant.load(DATA, "cpu"), [{"x": normal(k, 8)} for k in range(1, 49)]
    with ThreadPoolExecutor(8) as threads:
        results = threads.map(lambda inputs: engine.run(inputs, allocate=arrays), calls)
        for outputs, inputs in zip(results, calls, strict=True):
            assert_close(outputs, engine.run(inputs))


class TorchTensor(GpuTensor):
    is_cuda, requires_grad = True, False

    def is_contiguous(self):
        return True

    def get_device(self):
        return self.ordinal


@pytest.mark.parametrize(("current_stream", "waiting"), [(0, []), (0x5000, [1])])
def test_pytorch_orders_its_streams_unless_it_is_on_the_default_one(
    monkeypatch, current_stream, waiting
):
    torch = SimpleNamespace(
        Tensor=TorchTensor,
        _C=SimpleNamespace(_cuda_getCurrentRawStream=lambda ordinal: current_stream),
        utils=SimpleNamespace(dlpack=SimpleNamespace(to_dlpack=TorchTensor.capsule)),
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    x = TorchTensor(X.copy())
    outputs = pliant.load(DATA, "cuda").run(
        {"x": x}, allocate=lambda name, shape, dtype: TorchTensor(np.empty(shape, dtype))
    )
    assert_close(read(outputs), oracle(DATA)({"x": X}))
    assert all(tensor.streams == waiting for tensor in (x, *outputs.values()))
