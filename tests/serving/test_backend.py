"""The backend in a real Triton server, on small models. `make test-serving`."""

import itertools
import os
import queue
import time
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import onnx
import pytest
import tritonclient.grpc
from serve import triton
from serving import running, to_triton
from support import BUILD, HAS_GPU, assert_close, model, normal, oracle
from tritonclient.utils import InferenceServerException

import pliant

LOOKUP = model(
    "int64[N, T] ids, float[N] gain",
    "e = Gather(table, ids) g = Unsqueeze(gain, axes) y = Mul(e, g) "
    "total = ReduceSum<keepdims=0>(y, axes)",
    "y total",
    table=normal(10, 3),
    axes=[1, 2],
)
DOUBLE = model("float[N, T] x", "y = Add(x, x)")
FINDER = model("float[N, T] x", "y = NonZero(x)")
# Holds a batch back until it has four rows.
WAIT = "max_batch_size: 4 dynamic_batching { max_queue_delay_microseconds: 20000000 }"
_numbers = itertools.count()


class Served:
    """A server that loads models on demand."""

    def __init__(self, server, repository):
        self.server, self.repository, self.client = server, repository, server.client()

    def load(self, data, config="", file="model.onnx", prefix="m"):
        self.name = f"{prefix}{next(_numbers)}"
        self.file = self.repository / self.name / "1" / file
        self.file.parent.mkdir(parents=True)
        self.file.write_bytes(data)
        self.configure(f'backend: "pliant" {config}')
        return self.client.get_model_config(self.name).config

    def configure(self, config):
        (self.repository / self.name / "config.pbtxt").write_text(config)
        self.client.load_model(self.name)

    def together(self, calls, ids=None, **options):
        """Sends all at once. Gives each one's outputs, or the text of its error."""
        boxes = [queue.Queue() for _ in calls]
        for box, inputs, id_ in zip(boxes, calls, ids or [""] * len(calls), strict=True):
            self.client.async_infer(
                self.name,
                to_triton(inputs),
                lambda result, error, box=box: box.put(str(error) if error else arrays(result)),
                request_id=id_,
                **options,
            )
        return [box.get(timeout=60) for box in boxes]

    def run(self, inputs, **options):
        return self.together([inputs], **options)[0]

    def statistics(self):
        return self.client.get_inference_statistics(self.name).model_stats[0]

    def batches(self):
        """How many runs had each number of rows. A run is counted just after it has answered."""
        for _ in range(1000):
            statistics = self.statistics()
            runs = {b.batch_size: b.compute_infer.count for b in statistics.batch_stats}
            if sum(rows * count for rows, count in runs.items()) >= statistics.inference_count:
                break
            time.sleep(0.01)
        return runs

    def log(self):
        lines = self.server.log.read_text().splitlines()
        return [
            line.split(f"{self.name}: ")[1].strip('"')
            for line in lines
            if f'"{self.name}: ' in line
        ]


def arrays(result):
    return {output.name: result.as_numpy(output.name) for output in result.get_response().outputs}


def serve_on_demand(repository, preload=()):
    command, environment = triton(BUILD / "triton", repository)
    environment["LD_PRELOAD"] = " ".join([os.environ.get("LD_PRELOAD", ""), *map(str, preload)])
    with running([*command, "--model-control-mode=explicit"], environment) as server:
        yield Served(server, repository)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    yield from serve_on_demand(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def shimmed(tmp_path_factory):
    fakes = [BUILD / "tests/cuda_host" / name for name in ("libcuda.so.1", "libnvrtc.so.13")]
    preload = [BUILD / "tests/libgpu_shim.so", *([] if HAS_GPU else fakes)]
    yield from serve_on_demand(tmp_path_factory.mktemp("models"), preload)


def lookup_call(seed, rows=1, length=5):
    rng = np.random.default_rng(seed)
    return {"ids": rng.integers(0, 10, (rows, length)), "gain": rng.random((rows, 1), np.float32)}


def check_lookup(result, call):
    """Triton gives a tensor that has only the batch axis a second one."""
    expected = oracle(LOOKUP)(call | {"gain": call["gain"][:, 0]})
    assert_close(result, {"total": expected["total"][:, None], "y": expected["y"]})


def declared(tensors):
    return {tensor.name: list(tensor.dims) for tensor in tensors}


def test_the_configuration_is_completed_from_the_model(served):
    config = served.load(LOOKUP)
    assert config.max_batch_size == 4 and config.HasField("dynamic_batching")
    assert declared(config.input) == {"ids": [-1], "gain": [1]}
    assert declared(config.output) == {"y": [-1, 3], "total": [1]}
    check_lookup(served.run(lookup_call(0, rows=3)), lookup_call(0, rows=3))


def test_what_is_declared_stays(served):
    config = served.load(
        LOOKUP,
        """input { name: "ids" data_type: TYPE_INT64 dims: [-1, 5] }
        output { name: "total" data_type: TYPE_FP32 dims: [-1] }""",
    )
    assert config.max_batch_size == 0
    assert declared(config.input) == {"ids": [-1, 5], "gain": [-1]}
    call = {"ids": lookup_call(0, rows=9)["ids"], "gain": normal(9)}
    assert_close(served.run(call), {"total": oracle(LOOKUP)(call)["total"]})


def test_a_complete_configuration_serves_with_completion_off(tmp_path):
    command, environment = triton(BUILD / "triton", tmp_path)
    options = ["--model-control-mode=explicit", "--disable-auto-complete-config"]
    with running(command + options, environment) as server:
        served = Served(server, tmp_path)
        output = 'output { name: "y" data_type: TYPE_FP32 dims: -1 } ' + WAIT
        with pytest.raises(InferenceServerException, match="must declare input x"):
            served.load(DOUBLE, output)
        served.load(DOUBLE, 'input { name: "x" data_type: TYPE_FP32 dims: -1 } ' + output)
        assert_close(served.run({"x": normal(4, 2)}), {"y": 2 * normal(4, 2)})


@pytest.mark.parametrize(
    ("data", "config", "message"),
    [
        (
            DOUBLE,
            'input { name: "z" data_type: TYPE_FP32 dims: 1 }',
            "input z, which the model lacks",
        ),
        (DOUBLE, 'input { name: "x" data_type: TYPE_FP16 dims: [1, 1] }', "input x as .*TYPE_FP32"),
        (DOUBLE, 'output { name: "y" data_type: TYPE_FP32 dims: 1 }', r"output y as .*\[-1, -1\]"),
        (LOOKUP, 'output { name: "y" data_type: TYPE_FP32 dims: [1, 1, 4] }', r"\[-1, -1, 3\]"),
        (model("float[3] x", "y = Neg(x)"), "max_batch_size: 2", "must be 0, because input x"),
        (DOUBLE, 'parameters { key: "threads" value { string_value: "two" } }', "threads is .two"),
        (DOUBLE, 'parameters { key: "precision" value { string_value: "int4" } }', "is .int4"),
        (DOUBLE, 'default_model_filename: "other.onnx"', "cannot open .*other.onnx"),
        (DOUBLE, "max_batch_size: 2 sequence_batching {}", "does not support sequence_batching"),
        (DOUBLE[:40], "", "model.onnx"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_configuration_is_refused_with_its_cause(served, data, config, message):
    with pytest.raises(InferenceServerException, match=message):
        served.load(data, config)


def test_every_type_and_any_name_pass_through(served):
    types = [
        "bool",
        "uint8",
        "uint16",
        "uint32",
        "uint64",
        "int8",
        "int16",
        "int32",
        "int64",
        "float16",
        "float",
        "double",
    ]
    proto = onnx.load_from_string(
        model(
            ", ".join(f"{kind}[N] x{k}" for k, kind in enumerate(types)),
            " ".join(f"y{k} = Identity(x{k})" for k in range(len(types))),
            " ".join(f"y{k}" for k in range(len(types))),
        )
    )
    odd = proto.graph.input[0].name = proto.graph.node[0].input[0] = 'a"}],\\ <é>\t\x01'
    served.load(
        proto.SerializeToString(),
        r'input { name: "a\"}],\\ <é>\t\001" data_type: TYPE_BOOL dims: -1 }',
    )
    values = [np.array([0, 1, 1], "float32" if kind == "float" else kind) for kind in types]
    result = served.run({f"x{k}" if k else odd: value for k, value in enumerate(values)})
    for k, value in enumerate(values):
        np.testing.assert_array_equal(result[f"y{k}"], value, strict=True)


def test_a_scalar_has_one_axis(served):
    data = model("float[N] x, float s", "m = Mul(x, s) y = ReduceSum<keepdims=0>(m)")
    assert served.load(data).max_batch_size == 0
    result = served.run({"x": np.float32([1, 2]), "s": np.float32([3])})
    assert_close(result, {"y": np.float32([9])})


def test_requests_of_equal_shapes_run_as_one(served):
    served.load(LOOKUP, WAIT)
    calls = [lookup_call(0), lookup_call(1, rows=2), lookup_call(2)]
    for result, call in zip(served.together(calls), calls, strict=True):
        check_lookup(result, call)
    assert served.batches() == {4: 1}


def test_a_ragged_batch_is_sorted_by_shape(served):
    ragged = 'input { name: "ids" data_type: TYPE_INT64 dims: -1 allow_ragged_batch: true } '
    served.load(LOOKUP, ragged + WAIT)
    calls = [lookup_call(k, length=length) for k, length in enumerate([5, 2, 5, 5])]
    for result, call in zip(served.together(calls), calls, strict=True):
        check_lookup(result, call)
    assert served.batches() == {1: 1, 3: 1}


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax<axis=0>(x)",
        "y = Transpose(x)",
        "y = NonZero(x)",
        "m = ReduceMax(x) y = Div(x, m)",
    ],
)
def test_a_model_that_mixes_rows_runs_each_request_alone(served, body):
    data = model("float[N, T] x", body)
    assert served.load(data).max_batch_size == 0
    served.load(data, WAIT)
    calls = [{"x": normal(1, 4, scale=k + 1)} for k in range(4)]
    for result, call in zip(served.together(calls), calls, strict=True):
        assert_close(result, oracle(data)(call))
    assert served.batches() == {1: 4}
    assert "each request runs alone" in served.log()[1]


def test_shapes_that_the_proof_does_not_cover_run_alone(served):
    data = model(
        "float[N, T] x",
        """t = Shape<start=1>(x) short = Less(t, three)
        y = If(short) <then_branch = a () => (float p) { p = Softmax<axis=0>(x) },
                       else_branch = b () => (float q) { q = Neg(x) }>""",
        three=[3],
    )
    served.load(data, WAIT)
    for length in (2, 3):
        calls = [{"x": normal(1, length, scale=k + 1)} for k in range(4)]
        for result, call in zip(served.together(calls), calls, strict=True):
            assert_close(result, oracle(data)(call))
    assert served.batches() == {1: 4, 4: 1}


@pytest.mark.parametrize("bad", range(4))
def test_a_bad_request_fails_alone(served, bad):
    served.load(LOOKUP, WAIT)
    calls = [lookup_call(k) for k in range(4)]
    calls[bad]["ids"][0, 2] = 10
    results = served.together(calls)
    assert "INVALID_ARGUMENT" in results[bad] and "ids" in results[bad]
    for k in set(range(4)) - {bad}:
        check_lookup(results[k], calls[k])
    counts = served.statistics().inference_stats
    assert (counts.success.count, counts.fail.count) == (3, 1)


def test_an_error_about_shapes_reaches_the_client(served):
    served.load(model("float[N, T] a, float[N, S] b", "y = Concat<axis=0>(a, b)"))
    assert "b axis 1 is 3, but must be 2" in served.run({"a": normal(1, 2), "b": normal(1, 3)})
    assert served.run({"a": normal(1, 2), "b": normal(1, 2)})["y"].shape == (2, 2)


@pytest.mark.parametrize("x", [[[0, 1], [2, 3]], [[0, 0]], [[]]])
def test_an_output_has_the_size_that_the_data_gives(served, x):
    served.load(FINDER)
    assert_close(served.run({"x": np.float32(x)}), {"y": np.array(np.nonzero(x))})


def test_only_the_outputs_that_are_asked_for_come_back(served):
    served.load(LOOKUP)
    outputs = [tritonclient.grpc.InferRequestedOutput("total")]
    assert list(served.run(lookup_call(0), outputs=outputs)) == ["total"]


def test_an_output_that_does_not_fit_its_shared_memory_fails_alone(served):
    served.load(LOOKUP, WAIT)
    memory, failed = SharedMemory(create=True, size=8), queue.Queue()
    try:
        served.client.register_system_shared_memory("small", f"/{memory.name}", 8)
        output = tritonclient.grpc.InferRequestedOutput("y")
        output.set_shared_memory("small", 8)
        served.client.async_infer(
            served.name,
            to_triton(lookup_call(0)),
            lambda result, error: failed.put(error),
            outputs=[output],
        )
        check_lookup(served.run(lookup_call(1, rows=3)), lookup_call(1, rows=3))
        assert "60 bytes" in str(failed.get(timeout=60))
    finally:
        memory.unlink()


def test_instances_share_one_engine_even_when_they_are_added_later(served):
    served.load(LOOKUP, "instance_group { kind: KIND_CPU count: 2 }")
    served.configure('backend: "pliant" instance_group { kind: KIND_CPU count: 4 }')
    calls = [lookup_call(k, length=1 + k % 3) for k in range(60)]
    for result, call in zip(served.together(calls), calls, strict=True):
        check_lookup(result, call)
    assert len(served.log()) == 1 and served.log()[0].startswith("compiled for cpu")
    served.client.unload_model(served.name)
    assert not served.client.is_model_ready(served.name)


def test_an_engine_file_serves_in_its_precision_and_may_be_written_over(served, tmp_path):
    data = model("int64[N] i", "y = Gather(table, i)", table=normal(4096, 8))
    pliant.load(data, "cpu", "tf32").save(tmp_path / "saved")
    served.load((tmp_path / "saved").read_bytes(), file="model.pliant")
    assert served.log()[0].endswith("in tf32")
    served.file.write_bytes(b"")
    assert_close(served.run({"i": np.array([[4000]])}), {"y": normal(4096, 8)[[4000]]})


COUNTER = model(
    "int64 trips, float[N] x",
    """y = Loop(trips, , x) <body = b (int64 i, bool c, float[N] v) => (bool d, float[N] w) {
        d = Identity(c) w = Cos(v) }>""",
)
ENDLESS = {"trips": np.array([2**60]), "x": normal(2)}


def test_a_request_that_takes_too_long_or_too_much_memory_fails(served):
    setting = 'parameters { key: "%s" value { string_value: "%s" } } '
    served.load(COUNTER, setting % ("timeout", 0.05))
    assert "UNAVAILABLE" in served.run(ENDLESS)
    served.load(DOUBLE, setting % ("memory_limit", 100000))
    assert "the memory limit is 100000 bytes" in served.run({"x": normal(1, 30000)})
    assert_close(served.run({"x": normal(1, 3)}), {"y": 2 * normal(1, 3)})


def test_a_cancelled_request_frees_its_instance(served):
    served.load(COUNTER, "instance_group { kind: KIND_CPU }")
    assert "DEADLINE_EXCEEDED" in served.run(ENDLESS, client_timeout=0.3)
    assert_close(served.run(ENDLESS | {"trips": np.array([1])}), {"y": np.cos(normal(2))})


def test_warming_up_runs_the_model(served):
    sample = 'inputs { key: "x" value { data_type: TYPE_FP32 dims: 3 zero_data: true } }'
    served.load(DOUBLE, f'model_warmup {{ name: "w" batch_size: 2 {sample} }}')
    assert served.batches() == {2: 1}


def test_models_chain_in_an_ensemble(served):
    served.load(DOUBLE)
    step = f"""step {{ model_name: "{served.name}" model_version: -1
        input_map {{ key: "x" value: "%s" }} output_map {{ key: "y" value: "%s" }} }}"""
    served.name = "chain"
    (served.repository / "chain/1").mkdir(parents=True)
    served.configure(
        f"""platform: "ensemble" max_batch_size: 4
        input {{ name: "a" data_type: TYPE_FP32 dims: -1 }}
        output {{ name: "c" data_type: TYPE_FP32 dims: -1 }}
        ensemble_scheduling {{ {step % ("a", "b")} {step % ("b", "c")} }}"""
    )
    assert_close(served.run({"a": normal(2, 3)}), {"c": 4 * normal(2, 3)})


PLACES = ["host", "gpu", "split", "host" if HAS_GPU else "other"]


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_tensors_may_lie_anywhere_for_either_kind_of_instance(shimmed, kind):
    group = f" instance_group {{ kind: KIND_{kind.upper() if HAS_GPU else 'CPU'} count: 2 }}"
    shimmed.load(LOOKUP, WAIT + group, prefix=kind)
    (line,) = shimmed.log()
    assert line.startswith("compiled for cuda:0" if kind == "gpu" else "compiled for cpu")
    for k, first in enumerate(PLACES):
        alone = lookup_call(k, rows=4)
        check_lookup(shimmed.run(alone, ids=[first]), alone)
        calls = [lookup_call(seed, length=3 + k) for seed in range(4)]
        results = shimmed.together(calls, PLACES[k:] + PLACES[:k])
        for result, call in zip(results, calls, strict=True):
            check_lookup(result, call)
    assert shimmed.batches() == {4: 8}
    calls[1]["ids"][0, 0] = -11
    results = shimmed.together(calls, ["gpu"] * 4)
    assert "INVALID_ARGUMENT" in results[1]
    for k in (0, 2, 3):
        check_lookup(results[k], calls[k])


def test_a_gpu_gives_outputs_whose_size_depends_on_data(shimmed):
    shimmed.load(FINDER, prefix="gpu")
    for x in ([[0, 1], [2, 3]], [[0, 0]]):
        result = shimmed.run({"x": np.float32(x)}, ids=["gpu"])
        assert_close(result, {"y": np.array(np.nonzero(x))})
