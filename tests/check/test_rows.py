"""The proof that calls can be joined, which the Triton backend relies on."""

import ctypes
import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import BUILD, Tensor, assert_close, model, normal

import pliant

library = ctypes.CDLL(BUILD / "libpliant.so")
library.pliant_batching_prove.restype = ctypes.c_void_p
library.pliant_batching_covers.restype = ctypes.c_bool
library.pliant_status_message.restype = ctypes.c_char_p


def prove(data, *calls):
    """Why there is no proof, or else whether it covers each call, a dict of shapes."""
    engine, proof = ctypes.c_void_p(), ctypes.c_void_p()
    options = (ctypes.c_char_p * 32)(b"reference")
    size = ctypes.c_size_t(len(data))
    assert not library.pliant_engine_load_bytes(data, size, options, ctypes.byref(engine))
    status = ctypes.c_void_p(library.pliant_batching_prove(engine, ctypes.byref(proof)))
    covered = []
    for call in calls:
        tensors = [Tensor(name.encode(), 1, len(shape), shape) for name, shape in call.items()]
        array = (Tensor * len(tensors))(*tensors)
        covered.append(library.pliant_batching_covers(proof, array, len(tensors)))
    reason = library.pliant_status_message(status).decode() if status else None
    library.pliant_status_free(status)
    library.pliant_batching_free(proof)
    library.pliant_engine_free(engine)
    return reason or covered


CONSTANTS = {
    **{name: [k] for k, name in enumerate(["zero", "one", "two"], 0)},
    "back": [-1],
    "far": [-99],
    "first": 0,
    "step": 1,
    "flat": [-1, 4],
    "heads": [0, 0, 2, 2],
    "merged": [0, 0, 4],
    "shift": [1, 0, 0, -1, 0, 0],
    "slide": [1, 0, -1, 0],
    "w": normal(4, 4),
    "taps": normal(4, 4, 3),
    "gates": normal(1, 16, 4),
}
# Each makes {y} from {x}, both of shape N x T x 4.
APART = {
    "product": "{y} = MatMul({x}, w)",
    "softmax": "{y} = Softmax<axis=1>({x})",
    "running sum": "{y} = CumSum({x}, step)",
    "mean": "{y}m = ReduceMean({x}, one) {y} = Sub({x}, {y}m)",
    "length": "{y}t = Shape<start=1, end=2>({x}) {y}f = Cast<to=1>({y}t) {y} = Div({x}, {y}f)",
    "flattened": "{y}s = Shape({x}) {y}f = Reshape({x}, flat) {y}g = Gemm({y}f, w) "
    "{y} = Reshape({y}g, {y}s)",
    "time first": "{y}t = Transpose<perm=[1,0,2]>({x}) {y}s = Shape({y}t) "
    "{y}f = Reshape({y}t, flat) {y}g = Gemm({y}f, w) {y}r = Reshape({y}g, {y}s) "
    "{y} = Transpose<perm=[1,0,2]>({y}r)",
    "attention": "{y}h = Reshape({x}, heads) {y}q = Transpose<perm=[0,2,1,3]>({y}h) "
    "{y}k = Transpose<perm=[0,2,3,1]>({y}h) {y}s = MatMul({y}q, {y}k) {y}p = Softmax({y}s) "
    "{y}v = MatMul({y}p, {y}q) {y}t = Transpose<perm=[0,2,1,3]>({y}v) {y} = Reshape({y}t, merged)",
    "convolution": "{y}t = Transpose<perm=[0,2,1]>({x}) {y}c = Conv<pads=[1,1]>({y}t, taps) "
    "{y} = Transpose<perm=[0,2,1]>({y}c)",
    "recurrence": "{y}t = Transpose<perm=[1,0,2]>({x}) "
    "{y}l = LSTM<hidden_size=4>({y}t, gates, gates) {y}s = Squeeze({y}l, one) "
    "{y} = Transpose<perm=[1,0,2]>({y}s)",
    "own row": "{y}s = Shape({x}) {y}n = Gather({y}s, first) {y}r = Range(first, {y}n, step) "
    "{y} = Gather({x}, {y}r)",
}
MIXED = {
    "softmax": "{y} = Softmax<axis=0>({x})",
    "running sum": "{y} = CumSum({x}, first)",
    "mean": "{y}m = ReduceMean({x}, zero) {y} = Sub({x}, {y}m)",
    "first row": "{y}r = Gather({x}, zero) {y} = Add({x}, {y}r)",
    "reversed": "{y} = Slice({x}, back, far, zero, back)",
    "shifted": "{y} = Pad({x}, shift)",
    "flattened and shifted": "{y}s = Shape({x}) {y}f = Reshape({x}, flat) {y}p = Pad({y}f, slide) "
    "{y} = Reshape({y}p, {y}s)",
    "scrambled": "{y}s = Shape({x}) {y}t = Transpose<perm=[1,0,2]>({x}) {y} = Reshape({y}t, {y}s)",
    "count": "{y}n = Shape<end=1>({x}) {y}f = Cast<to=1>({y}n) {y} = Div({x}, {y}f)",
    "sum of ones": "{y}s = Shape({x}) {y}o = ConstantOfShape<value=float[1]{{1}}>({y}s) "
    "{y}n = ReduceSum({y}o, zero) {y} = Mul({x}, {y}n)",
    "row number": "{y}s = Shape({x}) {y}n = Gather({y}s, first) {y}r = Range(first, {y}n, step) "
    "{y}f = Cast<to=1>({y}r) {y}t = Transpose({x}) {y}a = Add({y}t, {y}f) {y} = Transpose({y}a)",
    "convolution": "{y}t = Transpose<perm=[1,2,0]>({x}) {y}c = Conv<pads=[1,1]>({y}t, taps) "
    "{y} = Transpose<perm=[2,0,1]>({y}c)",
    "recurrence": "{y}l = LSTM<hidden_size=4>({x}, gates, gates) {y} = Squeeze({y}l, one)",
    "quantised": "{y}q, {y}s, {y}z = DynamicQuantizeLinear({x}) "
    "{y} = DequantizeLinear({y}q, {y}s, {y}z)",
    "written into": "{y}i = Unsqueeze(zero, zero) {y}t = Shape<start=1>({x}) "
    "{y}s = Concat<axis=0>(one, {y}t) {y}u = ConstantOfShape({y}s) "
    "{y} = ScatterND({x}, {y}i, {y}u)",
}


def chain(*steps):
    names = ["x", *(f"t{k}" for k in range(len(steps) - 1)), "y"]
    body = " ".join(step.format(x=names[k], y=names[k + 1]) for k, step in enumerate(steps))
    return model("float[N, T, 4] x", body, **CONSTANTS)


def joined_and_apart(data):
    engine, x = pliant.load(data, "cpu"), normal(3, 5, 4)
    apart = [engine.run({"x": part})["y"] for part in (x[:1], x[1:])]
    return engine.run({"x": x}), {"y": np.concatenate(apart)}


SHAPES = [{"x": (rows, 5, 4)} for rows in (1, 2, 3)]


@pytest.mark.parametrize("name", APART)
def test_rows_that_stay_apart_are_proved_to(name):
    assert prove(chain(APART[name]), *SHAPES) == [True] * 3
    assert_close(*joined_and_apart(chain(APART[name])))


@pytest.mark.parametrize("name", MIXED)
def test_rows_that_mix_have_no_proof(name):
    joined, apart = joined_and_apart(chain(MIXED[name]))
    assert not np.allclose(joined["y"], apart["y"], atol=1e-4)
    assert prove(chain(MIXED[name])).endswith("may mix rows")


@pytest.mark.parametrize("seed", range(40))
def test_a_proof_is_found_for_a_chain_only_if_joining_changes_nothing(seed):
    rng = random.Random(seed)
    steps = rng.choices([*APART.values()], k=3) + rng.choices([*MIXED.values()], k=seed % 2)
    rng.shuffle(steps)
    proved = prove(chain(*steps), *SHAPES) == [True] * 3
    assert proved or seed % 2
    if proved:
        assert_close(*joined_and_apart(chain(*steps)))


@pytest.mark.parametrize(
    ("inputs", "body", "reason"),
    [
        ("float[N, T] x, float[1] s", "y = Mul(x, s)", "input s has no first axis for the batch"),
        ("float[N, T] x, float s", "y = Mul(x, s)", "input s has no first axis"),
        ("float[N, T] x, float[K] s", "y = Concat<axis=0>(s, s)", "may mix rows"),
        ("float[N, T] x", "y = Transpose(x)", "output y has no first axis"),
        ("float[N, T] x", "y = Flatten<axis=2>(x)", "output y has no first axis"),
        ("float[N, T] x", "y = Shape<start=1>(x)", "output y has no first axis"),
        ("float[N, T] x", "t = Transpose(x) y = MatMul(x, t)", "may mix rows"),
        ("float[N, T] x", "y = MatMul(x, x)", "may mix rows"),
        ("float[N, T] x", "y = NonZero(x)", "depends on data"),
        ("float[N, T] x", "y = RandomNormalLike(x)", "draws random numbers"),
        ("float[N, T] x", "r = RandomNormal<shape=[1]>() y = Add(x, r)", "draws random numbers"),
        ("float[N, T] x, int64[N] i", "y = Gather(x, i)", "may mix rows"),
    ],
)
def test_the_reason_names_what_stands_in_the_way(inputs, body, reason):
    assert reason in prove(model(inputs, body))


def test_a_proof_covers_only_the_sizes_that_it_was_made_for():
    data = model("float[N, T] x, float[N, S] z", "s = Squeeze(x) y = Concat<axis=1>(s, z)")
    sizes = [(2, 3, 2), (1, 3, 1), (2, 1, 2), (2, 3, 3), (0, 3, 0)]
    calls = [{"x": (n, t), "z": (m, 4)} for n, t, m in sizes]
    assert prove(data, *calls, {"x": (2, 3)}) == [True] + [False] * 5


def with_rows(folder):
    """A node test with rows in the inputs that are like its first. The rest become constants."""
    proto, inputs = onnx.load(folder / "model.onnx"), {}
    graph = proto.graph
    if not graph.input or any(
        not v.type.HasField("tensor_type") for v in [*graph.input, *graph.output]
    ):
        return None, {}
    tensors = [
        onnx.load_tensor(folder / f"test_data_set_0/input_{k}.pb") for k in range(len(graph.input))
    ]
    for value, tensor in zip(list(graph.input), tensors, strict=True):
        if (
            tensor.dims
            and tensor.dims[:1] == tensors[0].dims[:1]
            and 2 * len(tensor.dims) > len(tensors[0].dims)
        ):
            value.type.tensor_type.shape.dim[0].dim_param = "N"
            inputs[value.name] = onnx.numpy_helper.to_array(tensor)
        else:
            tensor.name = value.name
            graph.initializer.append(tensor)
            graph.input.remove(value)
    return proto.SerializeToString(), inputs


def test_no_operator_of_the_onnx_suite_is_proved_wrongly():
    proved = 0
    for folder in sorted((Path(onnx.__file__).parent / "backend/test/data/node").iterdir()):
        data, first = (None, {}) if "expanded" in folder.name else with_rows(folder)
        if not first or any(x.dtype.isbuiltin != 1 or x.dtype == object for x in first.values()):
            continue
        try:
            engine = pliant.load(data, "reference")
        except pliant.Error:
            continue
        second = {name: np.flip(x[-1:]).copy() for name, x in first.items()}
        joined = {name: np.concatenate([first[name], second[name]]) for name in first}
        shapes = [{name: x.shape for name, x in call.items()} for call in (first, second, joined)]
        if prove(data, *shapes) != [True] * 3:
            continue
        proved += 1
        apart = engine.run(first), engine.run(second)
        for name, y in engine.run(joined).items():
            wanted = np.concatenate([part[name] for part in apart])
            assert (y.shape, y.tobytes()) == (wanted.shape, wanted.tobytes()), folder.name
    assert proved > 800
