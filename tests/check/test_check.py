"""`pliant check` on small graphs that hold the traps of the target models."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_close, command, model, normal, oracle

import pliant

HALVED = "h = Conv<strides=[2], pads=[1,1]>(pitch, w) y = Concat<axis=1>(speech, h)"
SPEECH = model("float[1,4,T] speech, float[1,1,T] pitch", HALVED, w=normal(1, 1, 3))
PINNED = model("float[1,4,T] speech, float[1,1,64] pitch", HALVED, w=normal(1, 1, 3))


@pytest.fixture
def doctor(tmp_path):
    def examine(data, *options):
        (tmp_path / "model.onnx").write_bytes(data)
        result = command("check", tmp_path / "model.onnx", "--json", *options)
        report = json.loads(result.stdout)
        assert result.returncode == (0 if report["ok"] else 1)
        return report

    return examine


def finding(report, kind):
    (found,) = (f for f in report["findings"] if f["kind"] == kind)
    return found


def rules(report):
    return [rule["text"] for rule in report["rules"]]


def declare(data, output=None, **inner):
    proto = onnx.load_from_string(data)
    if output:
        proto.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, output))
    for name, shape in inner.items():
        proto.graph.value_info.append(onnx.helper.make_tensor_value_info(name, 1, shape))
    return proto.SerializeToString()


def test_one_name_on_unequal_axes_is_found_and_renamed(doctor, tmp_path):
    report = doctor(SPEECH, "--fix", tmp_path / "fixed.onnx")
    assert report["ok"] and report["findings"][0]["kind"] == "shared_name"
    assert report["findings"][0]["inputs"] == ["speech", "pitch"]
    assert report["outputs"][0]["shape"] == [1, 5, "T"]
    assert rules(report) == ["pitch axis 2 = 2*T - 1 or 2*T"]

    fixed = (tmp_path / "fixed.onnx").read_bytes()
    onnx.checker.check_model(fixed)
    inputs = {"speech": normal(1, 4, 10), "pitch": normal(1, 1, 19)}
    assert_close(oracle(fixed)(inputs), oracle(SPEECH)(inputs), 0)
    assert [f["kind"] for f in doctor(fixed)["findings"]] == ["no_profile"]


def test_a_static_input_that_pins_a_dynamic_one_is_freed(doctor, tmp_path):
    report = doctor(PINNED, "--maxShapes=speech:1x4x50", "--fix", tmp_path / "fixed.onnx")
    assert not report["ok"] and report["findings"][0]["kind"] == "pinned_axis"
    assert report["findings"][0]["inputs"] == ["speech", "pitch"]
    assert "speech 1x4x32" in finding(report, "profile_corner")["fix"]
    assert any("pitch" in change for change in report["changes"])

    fixed = (tmp_path / "fixed.onnx").read_bytes()
    inputs = {"speech": normal(1, 4, 50), "pitch": normal(1, 1, 100)}
    assert_close(oracle(fixed)(inputs), oracle(SPEECH)(inputs), 0)
    assert doctor(fixed, "--maxShapes=speech:1x4x50")["ok"]


def test_an_axis_that_the_graph_freezes_comes_with_its_node(doctor):
    report = doctor(model("float[n,6] x", "[traced] y = Reshape(x, shape)", shape=[5, 2, 3]))
    assert report["ok"] and report["inputs"][0]["shape"] == [5, 6]
    assert "frozen to 5 by traced" in finding(report, "frozen_axis")["text"]


@pytest.mark.parametrize(("shape", "can_be_freed"), [([-1, 2, 3], True), ([5, 2, 3], False)])
def test_a_static_model_gets_the_axes_to_export_with(doctor, shape, can_be_freed):
    data = model("float[5,6] x", "y = Reshape(x, shape)", shape=shape)
    found = finding(doctor(data, "--optShapes", "x:8x6"), "static_input")
    assert found["severity"] == "error" and 'dynamic_axes={"x": {0: "x_dim0"}}' in found["fix"]
    assert ("--fix" in found["fix"]) == can_be_freed


def test_stale_declarations_are_found_and_corrected(doctor, tmp_path):
    data = declare(model("float[n,6] x", "h = Relu(x) y = Concat<axis=0>(h, x)"), [4, 6], h=[2, 6])
    text = finding(doctor(data, "--fix", tmp_path / "fixed.onnx"), "stale_shape")["text"]
    assert "output y" in text and "such as h" in text
    graph = onnx.load(tmp_path / "fixed.onnx").graph
    names = [x.type.tensor_type.shape.dim[0].dim_param for x in (*graph.output, *graph.value_info)]
    assert names == ["2*n", "n"]


def test_a_name_that_only_an_output_has_is_a_stale_shape(doctor):
    data = declare(model("float[n,m] x", "y = Concat<axis=0>(x, x)"), ["made_up", "made_up"])
    assert [f["kind"] for f in doctor(data)["findings"]] == ["stale_shape", "no_profile"]


@pytest.mark.parametrize(
    ("body", "rule", "size", "nearest"),
    [
        ("y = Conv(x, w)", "T is at least 7", 3, 7),
        ("y = Reshape(x, shape)", "T is a multiple of 8", 33, 32),
    ],
)
def test_a_corner_that_cannot_run_gets_the_nearest_that_can(doctor, body, rule, size, nearest):
    data = model("float[1,1,T] x", body, w=normal(1, 1, 7), shape=[-1, 8])
    report = doctor(data, f"--minShapes=x:1x1x{size}", "--maxShapes=x:1x1x64")
    assert not report["ok"] and rules(report)[0].startswith(rule)
    assert f"x 1x1x{nearest}" in finding(report, "profile_corner")["fix"]
    assert [cost["shapes"] for cost in report["costs"]] == ["maxShapes"]


@pytest.mark.parametrize(
    ("inputs", "body", "shapes"),
    [
        ("float[n,5] x, float[n,3] z", "y = Gemm(x, w, z)", [(2, 5), (2, 3)]),
        ("float[n] x", "y = Reshape(x, seconds)", [(48000,)]),
        (
            "float[a] x, float[b] z",
            "p = Neg(x) q = Abs(p) t = Neg(z) u = Abs(t) y = Add(q, u)",
            [(5,), (1,)],
        ),
        ("float[a] x, float[c] z", "t = Mul(x, five) y = Add(x, z)", [(1,), (1,)]),
    ],
)
def test_the_fixed_model_takes_all_that_the_first_did(doctor, tmp_path, inputs, body, shapes):
    data = model(inputs, body, w=normal(5, 3), five=normal(5), seconds=[-1, 24000])
    doctor(data, "--fix", tmp_path / "fixed.onnx")
    feeds = {name: normal(*shape) for name, shape in zip("xz", shapes, strict=False)}
    (y,) = onnxruntime.InferenceSession(tmp_path / "fixed.onnx").run(None, feeds)
    assert_close({"y": y}, oracle(data)(feeds))


@pytest.mark.parametrize(
    ("inputs", "body", "rule"),
    [
        ("float[n] x", "s = Size(x) r = Range(zero, s, one) y = Gather(table, r)", "at most 40000"),
        ("float[n] x", "y = Gather(x, picks)", "n is at least 8"),
        ("float[n] x", "y = Reshape(x, seconds)", "n is a multiple of 24000"),
        (
            "float[n] x, float[m] z",
            "c = Concat<axis=0>(x, z) s = Shape(c) p = Slice(table, start, s) y = Add(p, c)",
            "40000",
        ),
        (
            "float[b,t] x",
            "s = Shape<start=1>(x) to = Concat<axis=0>(two, s) y = Reshape(x, to)",
            "x axis 0 = 2",
        ),
    ],
)
def test_limits_become_rules(doctor, inputs, body, rule):
    constants = {"table": normal(40000), "picks": [0, 7], "seconds": [-1, 24000], "two": [2]}
    assert rule in rules(doctor(model(inputs, body, zero=0, one=1, start=[0], **constants)))[0]


def test_an_input_that_a_corner_leaves_out_follows_the_others(doctor):
    assert doctor(SPEECH, "--maxShapes=pitch:1x1x100001")["ok"]


def test_corners_in_the_wrong_order_are_a_warning(doctor):
    report = doctor(SPEECH, "--minShapes=speech:1x4x10", "--maxShapes=speech:1x4x2")
    assert report["ok"] and "larger in minShapes" in finding(report, "profile_corner")["text"]


def test_a_length_from_random_numbers_is_a_named_symbol(doctor):
    body = """[noise] r = RandomNormalLike(x) e = Exp(r) c = Ceil(e) s = ReduceSum<keepdims=0>(c)
        n = Cast<to=7>(s) m = Mul(n, hop) y = Range(zero, m, one)"""
    report = doctor(model("float[n] x", body, hop=256, zero=0, one=1))
    assert report["ok"] and "data1" in report["outputs"][0]["shape"][0]
    found = finding(report, "data_dependent")
    assert "random numbers of noise" in found["text"] and "bound >= 0" in found["tensorrt"]


def test_a_squeeze_with_no_axes_is_found(doctor):
    report = doctor(model("float[batch,1,5] x", "y = Squeeze(x)"))
    assert finding(report, "dynamic_rank")["inputs"] == ["x"]


def test_a_giant_tensor_is_found_and_costs_are_counted(doctor):
    data = model("float[n,64] x", "[wide] y = MatMul(x, w)", w=normal(64, 4096))
    report = doctor(data, "--minShapes=x:10x64", "--maxShapes=x:600000x64")
    assert report["ok"] and "wide" in finding(report, "tensor_volume")["text"]
    assert [cost["flops"] for cost in report["costs"]] == [2 * n * 64 * 4096 for n in (10, 600000)]
    assert report["costs"][1]["peak_bytes"] == pytest.approx(600000 * 4160 * 4, rel=0.01)


def test_a_type_that_tensorrt_lacks_is_a_note(doctor):
    report = doctor(model("double[n] x", "y = Neg(x)"))
    assert finding(report, "unsupported_type")["severity"] == "note"


@pytest.mark.parametrize(
    ("data", "cause"),
    [(SPEECH[:40], "cut short"), (model("float[n] x", "y = Nonesuch(x)"), "Nonesuch")],
    ids=["cut", "operator"],
)
def test_a_model_that_cannot_load_is_a_finding(doctor, data, cause):
    report = doctor(data)
    assert not report["ok"] and cause in finding(report, "model")["text"]


def test_names_stay_text_in_json(doctor):
    proto = onnx.load_from_string(model("float[n] x", "y = Neg(x)"))
    name = proto.graph.input[0].name = proto.graph.node[0].input[0] = 'a"\\\n\x1b音:0'
    report = doctor(proto.SerializeToString(), "--optShapes", f"{name}:3")
    assert report["ok"] and report["inputs"][0]["name"] == name


def test_fix_never_replaces_the_model(tmp_path):
    (tmp_path / "model.onnx").write_bytes(SPEECH)
    (tmp_path / "link.onnx").symlink_to(tmp_path / "model.onnx")
    assert command("check", tmp_path / "model.onnx", "--fix", tmp_path / "link.onnx").returncode
    assert (tmp_path / "model.onnx").read_bytes() == SPEECH


@pytest.mark.parametrize(
    ("shapes", "status", "cause"),
    [("speech", 2, "NAME:SHAPE"), ("sound:1x4x5", 1, "sound"), ("speech:1x4", 1, "speech")],
)
def test_a_bad_profile_is_named(tmp_path, shapes, status, cause):
    (tmp_path / "model.onnx").write_bytes(SPEECH)
    result = command("check", tmp_path / "model.onnx", "--minShapes", shapes)
    assert result.returncode == status and cause in result.stdout + result.stderr


STEPS = st.sampled_from(
    [
        "Conv<strides=[2]>({}, w)",
        "Conv<strides=[3], pads=[1,1]>({}, w)",
        "ConvTranspose<strides=[2]>({}, w)",
        "Concat<axis=2>({}, x)",
        "Slice({}, two, minus_one, two)",
        "MaxPool<kernel_shape=[2], strides=[2], ceil_mode=1>({})",
    ]
)


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.lists(STEPS, min_size=1, max_size=4))
def test_a_formula_gives_the_size_that_a_run_does(tmp_path_factory, steps):
    names = ["x", *(f"t{k}" for k in range(1, len(steps))), "y"]
    body = " ".join(f"{names[k + 1]} = {step.format(names[k])}" for k, step in enumerate(steps))
    data = model("float[1,1,T] x", body, w=normal(1, 1, 3), two=[2], minus_one=[-1])
    path = tmp_path_factory.mktemp("formula") / "model.onnx"
    path.write_bytes(data)
    formula = json.loads(command("check", path, "--json").stdout)["outputs"][0]["shape"][2]
    engine = pliant.load(data, "cpu")
    for length in range(100, 130):
        size = engine.run({"x": np.zeros((1, 1, length), np.float32)})["y"].shape[2]
        assert eval(formula, {"T": length, "select": np.where}) == size, formula
