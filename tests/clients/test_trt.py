"""TensorRT's Python interface."""

import ctypes

import numpy as np
import onnx
import pytest
from support import HAS_GPU, assert_close, command, model, normal, oracle

import pliant
import pliant.trt as trt

SUM = model("float[2, T] x, float[2, T] z", "s = Add(x, z) y = Softmax(s)")
WHERE = model("float[T] x", "r = Relu(x) y = NonZero(r)")
GATHER = model("int64[T] i", "y = Gather(w, i)", w=normal(4))


class Log(trt.ILogger):
    def __init__(self):
        self.text = ""

    def log(self, severity, msg):
        self.text += f"{severity.name} {msg}\n"


class Driver:
    """The driver's functions by their short names, each checked."""

    def __init__(self):
        self.library = ctypes.CDLL("libcuda.so.1")

    def __getattr__(self, name):
        def call(*arguments):
            words = [ctypes.c_void_p(a) if isinstance(a, int) else a for a in arguments]
            assert getattr(self.library, f"cu{name}")(*words) == 0, name

        return call

    def make(self, name, *arguments):
        handle = ctypes.c_void_p()
        getattr(self, name)(ctypes.byref(handle), *arguments)
        return handle.value


class Memory:
    """Copies of arrays on the engine's device, and a stream."""

    def __init__(self, cu):
        self.cu, self.held = cu, {}
        self.stream = cu.make("StreamCreate", 1) if cu else 0

    def put(self, array, address=None):
        if address is None:
            block = np.empty(array.nbytes + 1, np.uint8)
            address = self.cu.make("MemAlloc_v2", block.size) if self.cu else block.ctypes.data
            self.held[address] = block
        if self.cu:
            self.cu.MemcpyHtoDAsync_v2(address, array.ctypes.data, array.nbytes, self.stream)
        else:
            ctypes.memmove(address, array.ctypes.data, array.nbytes)
        return address

    def get(self, address, shape, dtype=np.float32):
        array = np.empty(shape, dtype)
        if self.cu:
            self.cu.MemcpyDtoHAsync_v2(array.ctypes.data, address, array.nbytes, self.stream)
            self.cu.StreamSynchronize(self.stream)
        else:
            ctypes.memmove(array.ctypes.data, address, array.nbytes)
        return array


@pytest.fixture(autouse=True)
def on_the_cpu_by_default(monkeypatch):
    monkeypatch.setenv("PLIANT_TRT_DEVICE", "cpu")


@pytest.fixture
def memory(device, monkeypatch):
    if device == "cpu":
        yield Memory(None)
        return
    monkeypatch.delenv("PLIANT_TRT_DEVICE")
    cu = Driver()
    cu.Init(0)
    cu.CtxPushCurrent_v2(cu.make("DevicePrimaryCtxRetain", 0))
    made = Memory(cu)
    yield made
    for address in made.held:
        cu.MemFree_v2(address)
    cu.StreamDestroy_v2(made.stream)
    cu.make("CtxPopCurrent_v2")


def build(data, adjust=lambda builder, network, config: None):
    """Gives the engine, or None, and the log."""
    log = Log()
    with trt.Builder(log) as builder, builder.create_network(1) as network:
        assert trt.OnnxParser(network, log).parse(data)
        config = builder.create_builder_config()
        adjust(builder, network, config)
        plan = builder.build_serialized_network(network, config)
    return plan and trt.Runtime(log).deserialize_cuda_engine(plan), log


def bind(context, memory, length, dtype=np.float32):
    """Gives the address of x, which takes the output, and what is expected there."""
    inputs = {"x": normal(2, length).astype(dtype), "z": normal(2, length, scale=2).astype(dtype)}
    for name, array in inputs.items():
        assert context.set_input_shape(name, array.shape)
        assert context.set_tensor_address(name, memory.put(array))
    context.set_tensor_address("y", context.get_tensor_address("x"))
    expected = oracle(SUM)({name: array.astype(np.float32) for name, array in inputs.items()})
    return context.get_tensor_address("x"), expected


def with_profiles(builder, network, config):
    for sizes in [(1, 1, 1), (2, 4, 8)]:
        profile = builder.create_optimization_profile()
        profile.set_shape("x", *[(2, size) for size in sizes])
        config.add_optimization_profile(profile)


def test_any_length_runs_in_or_out_of_the_profile_with_the_output_over_an_input(memory):
    engine, log = build(SUM, with_profiles)
    assert "pliant" in log.text and list(engine) == ["x", "z", "y"]
    assert engine.num_optimization_profiles == 2
    assert engine.get_tensor_profile_shape("x", 1) == [(2, 2), (2, 4), (2, 8)]
    context = engine.create_execution_context()
    assert context.infer_shapes() == ["x", "z"] and context.get_tensor_shape("y") == (2, -1)
    for length in (3, 50, 1):
        address, expected = bind(context, memory, length)
        assert context.infer_shapes() == [] and context.get_tensor_shape("y") == [2, length]
        assert context.execute_async_v3(memory.stream) is True
        assert_close({"y": memory.get(address, (2, length))}, expected)


@pytest.mark.parametrize("shape", [(3, 5), (2, 5, 1), (2, -1), (2, 2**64)])
def test_after_a_refused_shape_nothing_runs_until_a_good_one(shape):
    engine, log = build(SUM)
    context, memory = engine.create_execution_context(), Memory(None)
    address, expected = bind(context, memory, 5)
    assert context.set_input_shape("x", shape) is False
    assert context.execute_async_v3(0) is False and context.execute_async_v3(0) is False
    assert f"cannot run: x is given the shape {shape}" in log.text
    np.testing.assert_array_equal(memory.get(address, (2, 5)), normal(2, 5))
    assert context.set_input_shape("x", (2, 5)) and context.execute_async_v3(0)
    assert_close({"y": memory.get(address, (2, 5))}, expected)


def test_shapes_that_break_a_rule_and_missing_addresses_are_named():
    engine, log = build(SUM)
    context = engine.create_execution_context()
    assert context.set_input_shape("x", (2, 5)) and context.set_input_shape("z", (2, 4))
    with pytest.raises(RuntimeError, match="z axis 1"):
        context.infer_shapes()
    assert not context.execute_async_v3(0) and "z axis 1" in log.text
    context.set_input_shape("z", (2, 5))
    assert not context.execute_async_v3(0) and "y has no address" in log.text
    context.set_tensor_address("y", 64)
    assert not context.execute_async_v3(0) and "x has no data" in log.text
    assert not context.set_tensor_address("w", 64) and "no tensor named w" in log.text


def test_a_plan_keeps_the_types_that_were_set(memory):
    def halve(builder, network, config):
        for tensor in (network.get_input(0), network.get_input(1), network.get_output(0)):
            tensor.dtype = trt.DataType.HALF

    engine, _ = build(SUM, halve)
    assert [engine.get_tensor_dtype(name) for name in engine] == 3 * [trt.float16]
    context = engine.create_execution_context()
    address, expected = bind(context, memory, 7, np.float16)
    assert context.execute_async_v3(memory.stream)
    assert_close({"y": memory.get(address, (2, 7), np.float16).astype(np.float32)}, expected, 1e-3)


def test_a_size_that_depends_on_data_needs_an_allocator(memory):
    class Allocator(trt.IOutputAllocator):
        def reallocate_output(self, tensor_name, old, size, alignment):
            assert size > 0
            self.address = memory.put(np.zeros(size, np.uint8))
            return self.address

        def notify_shape(self, tensor_name, shape):
            self.shape = shape

    engine, log = build(WHERE)
    context, allocator, x = engine.create_execution_context(), Allocator(), normal(9)
    context.set_input_shape("x", x.shape)
    context.set_tensor_address("x", memory.put(x))
    context.set_tensor_address("y", memory.put(x))
    assert context.get_tensor_shape("y") == (1, -1)
    assert not context.execute_async_v3(memory.stream) and "set_output_allocator" in log.text
    context.set_output_allocator("y", allocator)
    assert context.execute_async_v3(memory.stream)
    found = memory.get(allocator.address, allocator.shape, np.int64)
    assert_close({"y": found}, oracle(WHERE)({"x": x}))
    context.set_tensor_address("x", memory.put(-np.abs(x)))
    assert context.execute_async_v3(memory.stream) and allocator.shape == (1, 0)


def test_bindings_run_and_a_bad_index_is_reported(memory):
    engine, log = build(GATHER)
    context = engine.create_execution_context()
    assert engine.binding_is_input(0) and engine["y"] == 1 and context.set_binding_shape(0, (2,))
    bindings = [memory.put(np.array([3, 1])), memory.put(normal(2))]
    assert context.execute_v2(bindings)
    np.testing.assert_array_equal(memory.get(bindings[1], 2), normal(4)[[3, 1]])
    assert not context.execute_v2([memory.put(np.array([9, 1])), bindings[1]])
    assert "out of range" in log.text and context.execute_v2(bindings)


def capture(memory, context):
    cu, graph = memory.cu, ctypes.c_void_p()
    cu.StreamBeginCapture_v2(memory.stream, 1)
    ran = context.execute_async_v3(memory.stream)
    cu.StreamEndCapture(memory.stream, ctypes.byref(graph))
    ready = cu.make("GraphInstantiate_v2", graph, None, None, 0)
    cu.GraphDestroy(graph)
    return ran, ready


@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize("warm", [True, False])
def test_a_captured_graph_outlives_runs_at_other_shapes(memory, warm):
    context = build(SUM)[0].create_execution_context()
    address, expected = bind(context, memory, 6)
    assert not warm or context.execute_async_v3(memory.stream)
    ran, graph = capture(memory, context)
    assert ran
    for length in (900, 2):
        other, other_expected = bind(context, memory, length)
        assert context.execute_async_v3(memory.stream)
        memory.put(normal(2, 6), address)
        memory.cu.GraphLaunch(graph, memory.stream)
        assert_close({"y": memory.get(address, (2, 6))}, expected)
        assert_close({"y": memory.get(other, (2, length))}, other_expected)
    memory.cu.GraphExecDestroy(graph)


@pytest.mark.parametrize("device", ["cuda"])
def test_a_size_that_depends_on_data_cannot_be_captured(memory):
    engine, log = build(model("float[T] x", "w = NonZero(x) y = ReduceSum<keepdims=0>(w)"))
    context = engine.create_execution_context()
    context.set_input_shape("x", (3,))
    context.set_tensor_address("x", memory.put(normal(3)))
    context.set_tensor_address("y", memory.put(normal(2)))
    ran, graph = capture(memory, context)
    memory.cu.GraphExecDestroy(graph)
    assert not ran and "can't be captured" in log.text
    assert context.execute_async_v3(memory.stream)
    assert memory.get(context.get_tensor_address("y"), (), np.int64) == 3


if not HAS_GPU:  # it looks inside the stand-in driver

    @pytest.mark.parametrize("device", ["cuda"])
    def test_a_repeated_shape_neither_waits_nor_allocates(memory, fake_cuda):
        context = build(SUM)[0].create_execution_context()
        bind(context, memory, 6)
        assert context.execute_async_v3(memory.stream)
        before = fake_cuda.waits, fake_cuda.allocations
        assert context.execute_async_v3(memory.stream)
        assert (fake_cuda.waits, fake_cuda.allocations) == before
        used = ctypes.c_void_p.in_dll(memory.cu.library, "fake_cuda_last_stream")
        assert used.value == memory.stream

    @pytest.mark.parametrize("device", ["cuda"])
    def test_runs_that_lack_memory_leak_none_after_a_capture(memory, fake_cuda):
        context = build(SUM)[0].create_execution_context()
        bind(context, memory, 6)
        memory.cu.GraphExecDestroy(capture(memory, context)[1])
        held = []
        for _ in range(3):
            for length, fits in [(6, True), (9000, False)]:
                bind(context, memory, length)
                fake_cuda.largest_allocation = 9000
                assert context.execute_async_v3(memory.stream) == fits
                fake_cuda.largest_allocation = 1 << 30
            held.append(fake_cuda.live_objects - len(memory.held))
        assert held[1:] == held[:1] * 2


def test_a_layer_can_be_made_the_output():
    def remark(builder, network, config):
        assert [layer.type for layer in network] == [
            trt.LayerType.ELEMENTWISE,
            trt.LayerType.SOFTMAX,
        ]
        network.unmark_output(network.get_output(0))
        network.mark_output(network[0].get_output(0))

    engine, _ = build(SUM, remark)
    outputs = pliant.load(engine.serialize(), "cpu").run({"x": [[1], [2]], "z": [[3], [4]]})
    assert_close(outputs, {"s": np.float32([[4], [6]])})


def pin_a_layer(builder, network, config):
    config.set_flag(trt.BuilderFlag.FP16)
    network[1].precision = trt.float32


def misshape(builder, network, config):
    profile = builder.create_optimization_profile()
    profile.set_shape("x", min=(1, 1), opt=(2, 1), max=(2, 1))
    config.add_optimization_profile(profile)


@pytest.mark.parametrize(
    ("adjust", "cause"),
    [
        (lambda b, n, config: config.set_flag(trt.BuilderFlag.REFIT), "BuilderFlag.REFIT"),
        (
            lambda b, n, c: setattr(c, "int8_calibrator", trt.IInt8MinMaxCalibrator()),
            "int8_calibrator",
        ),
        (lambda b, n, c: setattr(n.get_input(0), "allowed_formats", 1 << 8), "LINEAR for x"),
        (
            lambda b, n, c: setattr(n.get_input(0), "location", trt.TensorLocation.HOST),
            "HOST for x",
        ),
        (pin_a_layer, "a precision for the layer"),
    ],
)
def test_what_would_change_results_is_refused_by_name(adjust, cause):
    engine, log = build(SUM, adjust)
    assert engine is None and cause in log.text


def test_a_profile_for_a_frozen_axis_builds_with_a_warning():
    engine, log = build(SUM, misshape)
    assert engine.get_tensor_shape("x") == (2, -1)
    assert "WARNING [pliant] in a profile, x is given the shape (1, 1)" in log.text


def test_a_hint_is_accepted_with_a_note():
    def tune(builder, network, config):
        config.flags |= 1 << int(trt.BuilderFlag.DEBUG) | 1 << int(trt.BuilderFlag.FP16)
        config.builder_optimization_level = 5

    engine, log = build(SUM, tune)
    assert engine.compiled.precision == "fp16"
    assert "no effect: BuilderFlag.DEBUG, builder_optimization_level" in log.text


def test_bad_files_are_explained():
    log = Log()
    assert trt.Runtime(log).deserialize_cuda_engine(b"ftrt" + bytes(99)) is None
    assert "a TensorRT plan" in log.text and "rebuild it from the ONNX file" in log.text
    parser = trt.OnnxParser(trt.Builder(log).create_network(), log)
    assert not parser.parse(SUM[:40]) and not parser.parse_from_file("absent.onnx")
    assert parser.num_errors == 2 and "absent.onnx" in parser.get_error(1).desc()


def test_the_module_and_trtexec_read_each_others_profiles(tmp_path):
    path, plan = tmp_path / "m.onnx", tmp_path / "m.plan"
    path.write_bytes(SUM)
    flags = ["--minShapes=*:2x1", "--maxShapes=*:2x9", "--skipInference"]
    assert command("trtexec", f"--onnx={path}", f"--saveEngine={plan}", *flags).returncode == 0
    engine = trt.Runtime(Log()).deserialize_cuda_engine(plan.read_bytes())
    assert engine.get_tensor_profile_shape("z", 0) == [(2, 1), (2, 9), (2, 9)]
    plan.write_bytes(build(SUM, with_profiles)[0].serialize())
    done = command(
        "trtexec", f"--loadEngine={plan}", "--useProfile=1", "--duration=0", "--warmUp=0"
    )
    assert "x with dimensions 2x4" in done.stdout


def fix_by_a_profile(builder, network, config):
    profile = builder.create_optimization_profile()
    for name in "xz":
        profile.set_shape(name, *3 * [trt.Dims2(2, 4)])
    config.add_optimization_profile(profile)


def fix_in_the_network(builder, network, config):
    for tensor in (network.get_input(0), network.get_input(1)):
        shape = tensor.shape
        shape[1] = 4
        tensor.shape = shape
        assert tensor.shape == (2, 4)


@pytest.mark.parametrize("fix", [fix_by_a_profile, fix_in_the_network, "trtexec"])
def test_an_engine_built_for_one_shape_shows_it_and_still_takes_others(fix, tmp_path):
    if fix == "trtexec":
        (tmp_path / "m").write_bytes(SUM)
        command(
            "trtexec", "--onnx=m", "--saveEngine=e", "--shapes=*:2x4", "--buildOnly", cwd=tmp_path
        )
        engine = trt.Runtime(Log()).deserialize_cuda_engine((tmp_path / "e").read_bytes())
    else:
        engine, _ = build(SUM, fix)
    sizes = [trt.volume(engine.get_binding_shape(name)) * engine.max_batch_size for name in engine]
    assert sizes == [8, 8, 8]
    context, memory, x = engine.create_execution_context(), Memory(None), normal(2, 4)
    bindings = [memory.put(x) for _ in engine]
    assert context.execute_async(bindings=bindings, stream_handle=0)
    assert_close({"y": memory.get(bindings[2], (2, 4))}, oracle(SUM)({"x": x, "z": x}))
    address, expected = bind(context, memory, 9)
    assert context.execute_async_v3(0)
    assert_close({"y": memory.get(address, (2, 9))}, expected)


def test_each_profile_has_bindings_of_its_own_as_in_release_8():
    engine, _ = build(SUM, with_profiles)
    first = engine.num_bindings // engine.num_optimization_profiles
    assert first == 3 == engine["x [profile 1]"] and engine.get_binding_name(5) == "y [profile 1]"
    assert engine.binding_is_input(4) and engine.get_profile_shape(1, first)[2] == (2, 8)
    context, memory, x = engine.create_execution_context(), Memory(None), normal(2, 5)
    context.active_optimization_profile = 1
    for binding in (first, first + 1):
        shape = engine.get_binding_shape(binding)
        shape[-1] = 5
        assert context.set_binding_shape(binding, shape)
    for unused in ([0, 0, 0], []):
        bindings = [memory.put(x) for _ in range(first)]
        assert context.execute_async_v2(unused + bindings, 0, None)
        assert_close({"y": memory.get(bindings[2], (2, 5))}, oracle(SUM)({"x": x, "z": x}))


def test_changing_a_shape_that_was_given_out_changes_nothing_else():
    engine, _ = build(SUM, with_profiles)
    context = engine.create_execution_context()
    bind(context, Memory(None), 5)
    for get in (
        lambda: engine.get_tensor_shape("y"),
        lambda: engine.get_tensor_profile_shape("x", 0)[0],
        lambda: context.get_tensor_shape("y"),
    ):
        get()[0] = 7
        assert (0, *get()[:1]) == (0, 2) and str(get()).startswith("(2, ")


def test_severities_are_ordered():
    assert trt.Logger.ERROR < trt.Logger.WARNING <= trt.ILogger.Severity.WARNING


def test_a_plan_can_be_read_from_a_stream():
    class Reader(trt.IStreamReaderV2):
        def read(self, size, stream):
            return pieces.pop(0)

    plan = build(SUM)[0].serialize()
    pieces = [plan[:9], plan[9:], b""]
    assert list(trt.Runtime(Log()).deserialize_cuda_engine(Reader())) == ["x", "z", "y"]


def scaled(factor):
    return model("float[300] x", "y = Mul(x, w)", w=np.full(300, factor, np.float32))


def factor_of(parse):
    builder = trt.Builder(Log())
    network = builder.create_network()
    parse(trt.OnnxParser(network, Log()))
    plan = builder.build_serialized_network(network, builder.create_builder_config())
    return pliant.load(plan, "cpu").run({"x": [1] * 300})["y"][0]


def test_the_model_that_was_parsed_is_the_one_that_is_built(tmp_path):
    path = tmp_path / "m.onnx"

    def then_replace_the_file(parser):
        assert parser.parse_from_file(str(path))
        path.write_bytes(scaled(3))

    onnx.save(onnx.load_from_string(scaled(2)), path, save_as_external_data=True)
    assert factor_of(lambda parser: parser.parse(path.read_bytes(), str(path))) == 2
    assert factor_of(lambda parser: parser.parse(scaled(5), str(path))) == 5
    assert factor_of(then_replace_the_file) == 2


@pytest.mark.parametrize("device", ["cuda"])
def test_it_runs_in_a_context_that_the_program_made_as_pycuda_does(memory):
    cu = memory.cu
    own = cu.make("CtxCreate_v2", 0, 0)
    try:
        inside, context = Memory(cu), build(SUM)[0].create_execution_context()
        address, expected = bind(context, inside, 6)
        assert context.execute_async_v3(inside.stream)
        assert_close({"y": inside.get(address, (2, 6))}, expected)
        for address in inside.held:
            cu.MemFree_v2(address)
        cu.StreamDestroy_v2(inside.stream)
        cu.CtxDetach(own)  # before the engine is freed, as at a program's exit
    finally:
        cu.make("CtxPopCurrent_v2")


def test_a_change_to_a_layer_is_not_passed_over():
    with pytest.raises(AttributeError, match="axes"):
        build(SUM, lambda builder, network, config: setattr(network[1], "axes", 1))
