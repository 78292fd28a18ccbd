"""ONNX Runtime's IOBinding and OrtValue. ONNX Runtime itself, on the CPU, says what is right."""

import ctypes

import numpy as np
import onnxruntime
import pytest
from support import HAS_GPU, assert_close, model, normal

import pliant
import pliant.ort as ort

DATA = model("float[2, T] x, float[1] z", "y = Add(x, z) r = Relu(x) w = NonZero(r)", "y w")


def start(module, device):
    session = module.InferenceSession(DATA, providers=[f"{device.upper()}ExecutionProvider"])
    binding = session.io_binding()
    binding.bind_cpu_input("z", normal(1))
    return session, binding


def outputs_that_the_run_allocates(module, device, place):
    session, binding = start(module, device)
    for length in (3, 8, 0):
        value = module.OrtValue.ortvalue_from_numpy(normal(2, length), place, 0)
        binding.bind_ortvalue_input("x", value)
        binding.bind_output("w", place)
        binding.bind_output("y")
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        w, y = binding.get_outputs()
        assert (w.device_name(), y.device_name(), w.data_type()) == (place, "cpu", "tensor(int64)")
        yield from (w.numpy(), *binding.copy_outputs_to_cpu())


def buffers_that_are_bound_once(module, device, place):
    session, binding = start(module, device)
    x, y = (module.OrtValue.ortvalue_from_shape_and_type([2, 5], np.float32, place) for _ in "xy")
    binding.bind_input("x", place, 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_output("y", place, 0, 1, y.shape(), y.data_ptr())
    for scale in (1, 2):
        x.update_inplace(normal(2, 5, scale=scale))
        if place != device:
            binding.bind_ortvalue_input("x", x)
        session.run_with_iobinding(binding)
        yield y.numpy().copy()


def an_output_that_becomes_the_next_input(module, device, place):
    session, binding = start(module, device)
    binding.bind_cpu_input("x", normal(4, 2).T)
    binding.bind_output("y", place)
    for _ in range(3):
        session.run_with_iobinding(binding)
        binding.bind_ortvalue_input("x", binding.get_outputs()[0])
        yield from binding.copy_outputs_to_cpu()


def values_in_a_feed(module, device, place):
    session, _ = start(module, device)
    arrays = {"x": normal(2, 3), "z": normal(1)}
    feed = {name: module.OrtValue.ortvalue_from_numpy(a, place) for name, a in arrays.items()}
    yield from session.run(None, feed)
    yield session.run_with_ort_values(["y"], feed)[0].numpy()


@pytest.mark.parametrize("place", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "program",
    [
        outputs_that_the_run_allocates,
        buffers_that_are_bound_once,
        an_output_that_becomes_the_next_input,
        values_in_a_feed,
    ],
)
def test_a_program_gets_what_onnx_runtime_gives(program, device, place):
    expected = dict(enumerate(program(onnxruntime, "cpu", "cpu")))
    assert_close(dict(enumerate(program(ort, device, place))), expected)


def test_a_buffer_of_another_shape_is_refused_and_left_alone(device):
    session, binding = start(ort, device)
    y = ort.OrtValue.ortvalue_from_numpy(normal(2, 3), device)
    binding.bind_cpu_input("x", normal(2, 900))
    binding.bind_ortvalue_output("y", y)
    with pytest.raises(pliant.ShapeError, match=r"\[2, 900\], but its buffer has \[2, 3\]"):
        session.run_with_iobinding(binding)
    np.testing.assert_array_equal(y.numpy(), normal(2, 3))


def test_mistakes_are_named():
    session, binding = start(ort, "cpu")
    binding.bind_cpu_input("x", normal(2, 3))
    value = ort.OrtValue.ortvalue_from_numpy(normal(3))
    for call, cause in [
        (lambda: session.run_with_iobinding(binding), "no output is bound"),
        (lambda: binding.bind_cpu_input("x", np.zeros((2, 3))), "float64, but must be float32"),
        (lambda: session.run_with_iobinding(binding), "no input is bound to x"),
        (lambda: binding.bind_output("v"), "no output v, only y, w"),
        (lambda: binding.bind_output("y", "dml"), "the device is dml"),
        (lambda: binding.bind_input("x", "cpu", 0, 1, [2, 3], 0), "address is 0"),
        (lambda: binding.bind_input("x", "cpu", 0, 1, [2, -1], 64), r"shape \[2, -1\]"),
        (lambda: binding.bind_cpu_input("x", np.array(["a"])), "does not support the type"),
        (lambda: value.update_inplace(normal(4)), "can't be copied"),
    ]:
        with pytest.raises(pliant.Error, match=cause):
            call()


if not HAS_GPU:  # it looks inside the stand-in driver

    def test_the_given_stream_is_used_and_memory_is_freed(fake_cuda):
        options = {"user_compute_stream": "2"}
        session = ort.InferenceSession(DATA, providers=[("CUDAExecutionProvider", options)])
        live = []
        for _ in range(2):
            binding = session.io_binding()
            binding.bind_cpu_input("x", normal(2, 3))
            binding.bind_cpu_input("z", normal(1))
            binding.bind_output("y", "cuda")
            session.run_with_iobinding(binding)
            live.append(fake_cuda.live_objects)
        assert live[1] <= live[0]
        used = ctypes.c_void_p.in_dll(ctypes.CDLL("libcuda.so.1"), "fake_cuda_last_stream")
        assert used.value == 2
