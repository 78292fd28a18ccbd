"""The Python package."""

import os
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from support import assert_close, model, normal, oracle

import pliant

DATA = model("float[N, 8] x", "p = MatMul(x, w) y = Softmax(p)", w=normal(8, 300))
X = normal(6, 8)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda x: x.astype(">f4"),
        lambda x: np.repeat(x, 2, 1)[:, ::2],
        np.ndarray.tolist,
        OnlyDLPack,
        misaligned,
    ],
    ids=["fortran", "big_endian", "strided", "lists", "dlpack", "misaligned"],
)
def test_an_input_may_come_in_any_form(device, form):
    engine = pliant.load(DATA, device)
    np.testing.assert_array_equal(engine.run({"x": form(X)})["y"], engine.run({"x": X})["y"])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([1.5], "holds a number that is not"),
        ([[1], [1, 2]], "not a rectangular"),
        ("1", "is str"),
        (np.array(["a"]), "has the type"),
    ],
)
def test_what_is_not_a_tensor_of_the_right_kind_is_refused(value, message):
    with pytest.raises(pliant.Error, match=f"n .*{message}"):
        pliant.load(model("int64[N] n", "y = Neg(n)"), "cpu").run({"n": value})


def test_outputs_belong_to_the_caller(device):
    engine = pliant.load(DATA, device)
    first = engine.run({"x": X})
    engine.run({"x": -X})
    del engine
    assert_close(first, oracle(DATA)({"x": X}))


def test_an_engine_describes_itself():
    engine = pliant.load(DATA, "cpu", threads=3)
    assert engine.inputs == (pliant.TensorInfo("x", "float32", (None, 8)),)
    assert engine.outputs == (pliant.TensorInfo("y", "float32", (None, 300)),)
    assert engine.device.endswith("3 threads)") and engine.precision == "fp32"
    assert issubclass(pliant.ShapeError, pliant.Error)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("float16", np.float16),
        ("bfloat16", ml_dtypes.bfloat16),
        ("bool", bool),
        ("uint8", np.uint8),
    ],
)
def test_small_types_go_in_and_out(device, name, dtype):
    x = np.arange(6).reshape(2, 3).astype(dtype)
    y = pliant.load(model(f"{name}[A, B] x", "y = Transpose(x)"), device).run({"x": x})["y"]
    assert y.dtype == x.dtype and y.tobytes() == x.T.tobytes()


def test_many_threads_share_one_engine(device):
    engine = pliant.load(DATA, device)
    calls = [{"x": normal(1 + 7 * k % 90, 8)} for k in range(48)]
    expected = [engine.run(inputs)["y"] for inputs in calls]
    with ThreadPoolExecutor(8) as threads:
        for outputs, wanted in zip(threads.map(engine.run, calls), expected, strict=True):
            np.testing.assert_array_equal(outputs["y"], wanted)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_engine_works_in_the_child_of_a_fork():
    engine, inputs = pliant.load(DATA, "cpu", threads=2), {"x": normal(900, 8)}
    expected = engine.run(inputs)["y"]
    child = os.fork()
    if child == 0:
        same = np.array_equal(engine.run(inputs)["y"], expected)
        del engine
        os._exit(0 if same else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_an_engine_file_keeps_other_types_other_outputs_and_a_note(tmp_path):
    data = model("float[T] x", "e = Neg(x) y = Exp(e)")
    types = {"x": "int32", "e": "float64"}
    pliant.load(data, "cpu", types=types, outputs=["e"], note="a\nb").save(tmp_path / "e")
    engine = pliant.load(tmp_path / "e", "cpu")
    assert engine.note == "a\nb"
    assert_close(engine.run({"x": np.int32([1, 2])}), {"e": np.float64([-1, -2])})
    with pytest.raises(pliant.Error, match="no input or output named e"):
        pliant.load(data, "cpu", types=types)
    with pytest.raises(pliant.Error, match="x can't be given the type real"):
        pliant.load(data, "cpu", types={"x": "real"})
    with pytest.raises(pliant.Error, match="nothing makes its output z"):
        pliant.load(data, "cpu", outputs=["z"])
