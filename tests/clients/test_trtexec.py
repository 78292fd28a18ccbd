"""`pliant trtexec`."""

import json
import re
import subprocess

import numpy as np
import onnx
import pytest
from client_programs import environment
from support import BUILD, command, model, normal, oracle

import pliant

DATA = model("float[2, T] x, float[2, T] z", "s = Add(x, z) y = Softmax(s)")
QUICK = ["--warmUp=0", "--duration=0"]


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("PLIANT_TRT_DEVICE", "cpu")
    (tmp_path / "m.onnx").write_bytes(DATA)
    return tmp_path / "m.onnx"


def test_with_no_shapes_the_engine_stays_dynamic(path, tmp_path):
    done = command("trtexec", f"--onnx={path}", f"--saveEngine={tmp_path}/e", "--fp16", *QUICK)
    assert done.returncode == 0 and "The engine takes any size" in done.stderr
    lines = done.stdout.splitlines()
    assert lines[0].startswith("&&&& RUNNING") and lines[-1].startswith("&&&& PASSED")
    assert all(re.match(r"\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] \[I\] ", x) for x in lines[1:-1])
    for start in ("Throughput: ", "GPU Compute Time: min = ", "percentile(99%) = ", "built in "):
        assert re.search(re.escape(start) + r"[\d.e+-]+ (qps|ms|sec)", done.stdout)
    engine = pliant.load(tmp_path / "e", "cpu")
    assert engine.precision == "fp16"
    assert engine.run({"x": normal(2, 40), "z": normal(2, 40)})["y"].shape == (2, 40)


def test_a_link_runs_it_and_exports_outputs_times_and_kernels(path, tmp_path, device):
    name = 'a:"b\\\n'
    proto = onnx.load_from_string(DATA)
    proto.graph.output[0].name = proto.graph.node[1].output[0] = proto.graph.node[1].name = name
    onnx.save(proto, path)
    inputs = {"x": normal(2, 3), "z": normal(2, 3, scale=2)}
    for key, array in inputs.items():
        array.tofile(tmp_path / key)
    (tmp_path / "trtexec").symlink_to(BUILD / "pliant")
    flags = ["--onnx=m.onnx", "--shapes='x':2x3,z*:2x3", "--loadInputs=x:x,z:z", "--iterations=4"]
    flags += ["--exportOutput=o", "--exportTimes=t", "--exportProfile=p", "--dumpOutput", *QUICK]
    subprocess.run(["./trtexec", *flags], cwd=tmp_path, env=environment(device), check=True)
    (output,), times, kernels = (json.loads((tmp_path / file).read_text()) for file in "otp")
    assert (output["name"], output["dimensions"]) == (name, "2x3")
    np.testing.assert_allclose(output["values"], oracle(DATA)(inputs)["y"].ravel(), rtol=2e-5)
    assert len(times) == 4
    for t in times:
        assert t["latencyMs"] == pytest.approx(t["h2dMs"] + t["computeMs"] + t["d2hMs"], abs=1e-5)
    assert kernels[0] == {"count": 5} and name in [kernel["name"] for kernel in kernels[1:]]


def test_formats_change_types_and_hints_get_a_note(path, tmp_path):
    flags = ["--inputIOFormats=fp16:chw,fp32:chw", "--outputIOFormats=fp16:chw", "--workspace=9"]
    done = command("trtexec", f"--onnx={path}", f"--saveEngine={tmp_path}/e", "--buildOnly", *flags)
    assert "--workspace=9 has no effect" in done.stdout and "Throughput" not in done.stdout
    engine = pliant.load(tmp_path / "e", "cpu")
    assert [t.dtype for t in engine.inputs + engine.outputs] == ["float16", "float32", "float16"]


def test_a_profile_for_a_frozen_axis_builds_with_a_warning(path):
    done = command("trtexec", f"--onnx={path}", "--maxShapes=*:8x3", *QUICK)
    assert done.returncode == 0 and "x is given the shape 8x3" in done.stderr
    assert "x with dimensions 2x3" in done.stdout


def test_a_build_passes_even_if_the_model_cannot_run_at_size_one(path):
    path.write_bytes(model("float[1, 1, T] x", "y = Conv(x, w)", w=normal(1, 1, 5)))
    done = command("trtexec", f"--onnx={path}", *QUICK)
    assert done.returncode == 0 and "is not timed" in done.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--calib=c", "does not support --calib=c"),
        ("--sparsity=force", "does not support --sparsity=force"),
        ("--fp16 --layerPrecisions=*:fp32", "does not support --layerPrecisions"),
        ("--inputIOFormats=fp16:hwc8", "--inputIOFormats=fp16:hwc8"),
        ("--what", "Unknown option: --what"),
        ("--shapes x:2x1", "--shapes needs a value"),
        ("--shapes=w:2x1", "names w, but the model's inputs are: x, z"),
        ("--shapes=x:3x1", "x is given the shape 3x1"),
        ("--shapes=x:2x3,z:2x4", "z axis 1"),
        ("--minShapes=x:2x5 --maxShapes=x:2x4", "not in order"),
        ("--profile=1 --optShapes=x:2x1", "--profile=0 is missing"),
        ("--useProfile=2", "--useProfile is 2"),
        ("--iterations=many", "--iterations is many"),
        ("--percentile=101", "--percentile"),
        ("--loadInputs=x:MODEL", "but x is float32 2x1 and needs 8"),
        ("--loadInputs=x:a --loadInputs=z:b", "--loadInputs is given twice"),
        ("--minShapes=x:2x1 --minShapes=z:2x1", "--minShapes is given twice"),
        ("--saveEngine=MODEL.e --exportTimes=MODEL.e", "the engine was saved to that file"),
        ("--exportOutput=MODEL", "the model was read from that file"),
    ],
)
def test_a_failure_names_its_cause(path, flags, cause):
    done = command("trtexec", f"--onnx={path}", *QUICK, *flags.replace("MODEL", str(path)).split())
    assert done.returncode == 1 and cause in done.stderr and "[E]" in done.stderr
    assert done.stdout.splitlines()[-1].startswith("&&&& FAILED") and path.read_bytes() == DATA


@pytest.mark.parametrize("name", ["weights", "x.bin"])
@pytest.mark.parametrize(
    "flag", ["saveEngine", "exportOutput", "exportTimes", "exportProfile", "exportLayerInfo"]
)
def test_nothing_is_written_over_weights_or_an_input(path, tmp_path, flag, name):
    proto = onnx.load_from_string(model("float[4] x", "y = Add(x, w)", w=normal(4)))
    onnx.save(proto, path, save_as_external_data=True, location="weights", size_threshold=0)
    normal(4).tofile(tmp_path / "x.bin")
    flags = [f"--loadInputs=x:{tmp_path}/x.bin", f"--{flag}={tmp_path}/./{name}"]
    done = command("trtexec", f"--onnx={path}", *QUICK, *flags)
    assert done.returncode == 1 and f"cannot write {tmp_path}/./{name}" in done.stderr
    assert (tmp_path / name).read_bytes() == normal(4).tobytes()


def test_a_tensorrt_plan_is_refused(path):
    path.write_bytes(b"ftrt" + bytes(99))
    done = command("trtexec", f"--loadEngine={path}")
    assert done.returncode == 1 and "give pliant the ONNX file" in done.stderr


def test_a_usual_line_for_a_detailed_build_passes(path, tmp_path):
    flags = ["--fp16", "--precisionConstraints=obey", "--layerPrecisions=*:fp16", "--buildOnly"]
    flags += ["--profilingVerbosity=detailed", "--exportLayerInfo=l", "--saveEngine=e"]
    assert command("trtexec", f"--onnx={path}", *flags, cwd=tmp_path).returncode == 0
    layers = json.loads((tmp_path / "l").read_text())
    assert len(layers["Layers"]) == 2 and layers["Bindings"] == ["x", "z", "y"]
    done = command("trtexec", "--onnx=absent", "--loadEngine=e", *QUICK, cwd=tmp_path)
    assert done.returncode == 0 and "Engine deserialized" in done.stdout


def test_the_numbers_for_an_input_of_sizes_are_its_values(path, tmp_path):
    path.write_bytes(model("int64[2] size, int64 n", "c = Cast<to=1>(n) y = Expand(c, size)"))
    flags = ["--minShapes=size:1x1,n:1", "--optShapes=size:2x3,n:7", "--saveEngine=e"]
    for more, wanted in [
        ([f"--onnx={path}", *flags], "y: (2x3)\n7 7 7 7 7 7\n"),
        (["--loadEngine=e", "--shapes=size:1x2"], "y: (1x2)\n7 7\n"),
    ]:
        assert wanted in command("trtexec", *more, "--dumpOutput", *QUICK, cwd=tmp_path).stdout


def test_a_build_passes_even_if_the_model_cannot_run_on_random_data(path):
    path.write_bytes(model("float[6] x, int64[3] size", "y = Reshape<allowzero=1>(x, size)"))
    done = command("trtexec", f"--onnx={path}", *QUICK)
    assert done.returncode == 0 and "not timed. Give --loadInputs" in done.stderr
    assert command("trtexec", f"--onnx={path}", "--dumpOutput", *QUICK).returncode == 1


def test_types_that_tensorrt_lacks_are_cast(path, tmp_path):
    path.write_bytes(model("double[T] x", "y = Cast<to=12>(x)"))
    command("trtexec", f"--onnx={path}", f"--saveEngine={tmp_path}/e", "--buildOnly")
    engine = pliant.load(tmp_path / "e", "cpu")
    assert [t.dtype for t in engine.inputs + engine.outputs] == ["float32", "int64"]
