"""The `pliant` command."""

import numpy as np
import onnx
import pytest
from support import command, model, normal

import pliant

DATA = model(
    "float[B, 3] x, int64[B] n, float gain",
    "f = Cast<to=1>(n) c = Unsqueeze(f, one) s = Add(x, c) y = Mul(s, gain)",
    one=[1],
)
OTHERS = ["-i", "n=[1,2]", "-i", "gain=0.5"]
X = normal(2, 3)
Y = (X + np.float32([[1], [2]])) / 2


@pytest.fixture
def run(tmp_path):
    (tmp_path / "m.onnx").write_bytes(DATA)
    np.save(tmp_path / "x.npy", X)
    return lambda *arguments: command(*arguments, "--device", "cpu", cwd=tmp_path)


@pytest.mark.parametrize("form", ["c", "fortran", "big_endian", "pb", "literal"])
def test_run_reads_inputs_as_people_save_them(run, tmp_path, form):
    np.save(
        tmp_path / "x.npy",
        {"fortran": np.asfortranarray(X), "big_endian": X.astype(">f4")}.get(form, X),
    )
    onnx.save_tensor(onnx.numpy_helper.from_array(X), tmp_path / "x.pb")
    value = {"pb": "x.pb", "literal": str(X.tolist())}.get(form, "x.npy")
    result = run("run", "m.onnx", "-i", f"x={value}", *OTHERS, "-o", "out/deep")
    assert (
        result.returncode == 0
        and result.stdout.startswith("y: float32 2x3 [")
        and "device: cpu" in result.stderr
    )
    np.testing.assert_array_equal(np.load(tmp_path / "out/deep/y.npy"), Y, strict=True)


def test_a_shape_gives_random_data_that_follows_the_seed(run):
    outputs = [
        run("run", "m.onnx", "-i", f"x={shape}", *OTHERS, "--seed", seed).stdout
        for shape, seed in [("2x3", 1), ("2,3", 1), ("2x3", 2)]
    ]
    assert outputs[0] == outputs[1] != outputs[2]


def test_expect_compares_by_name_or_by_position(run, tmp_path):
    arguments = ["run", "m.onnx", "-i", "x=x.npy", *OTHERS, "--expect", "."]
    onnx.save_tensor(onnx.numpy_helper.from_array(Y), tmp_path / "output_0.pb")
    assert run(*arguments).returncode == 0
    np.save(tmp_path / "y.npy", Y * np.float32([1, 1, 2]))
    result = run(*arguments)
    assert result.returncode == 1 and "y: 2 of 6 elements differ" in result.stderr


def test_build_then_run_inspect_and_bench_the_engine(run, tmp_path):
    assert run("build", "m.onnx", "-o", "m.pliant", "--precision", "tf32").returncode == 0
    (tmp_path / "m.onnx").unlink()
    assert run("run", "m.pliant", "-i", "x=x.npy", *OTHERS, "-o", ".").returncode == 0
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), Y)
    report = run("inspect", "m.pliant").stdout
    assert "precision: tf32" in report and "y: float32 [x[0], 3]" in report
    timings = run(
        "bench", "m.pliant", "-i", "x=2x3", *OTHERS, "--seconds", 0.01, "--profile"
    ).stdout
    assert "later runs: median" in timings and "the Mul that makes y" in timings


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["run", "m.onnx", *OTHERS], 1, "missing input: x"),
        (["run", "m.onnx", "-i", "x=2x3", "-i", "z=1", *OTHERS], 1, "no input named z"),
        (
            ["run", "m.onnx", "-i", "x=2x3", "-i", "n=x.npy", "-i", "gain=1"],
            1,
            "n is float32, but must be int64",
        ),
        (
            ["run", "m.onnx", "-i", "x=2x3", "-i", "n=[1.5,2]", "-i", "gain=1"],
            1,
            "1.5 is not a value of type int64",
        ),
        (["run", "m.onnx", "-i", "x=[[1,2,3],[4]]", *OTHERS], 1, "rows differ in length"),
        (["run", "m.onnx", "-i", "x=5x3", *OTHERS], 1, "n axis 0 is 2, but must be 1 or 5"),
        (["run", "m.onnx", "-i", "x=gone.npy", *OTHERS], 1, "cannot open gone.npy"),
        (["run", "gone.onnx"], 1, "cannot open gone.onnx"),
        (["inspect", "x.npy"], 1, "not an ONNX model, but a NumPy array"),
        (["run"], 2, "needs a model"),
        (["build", "m.onnx"], 2, "needs -o"),
        (["run", "m.onnx", "--fast"], 2, "--fast is not an option"),
        (["run", "m.onnx", "-i", "x"], 2, "NAME=VALUE"),
        (["run", "m.onnx", "-i", "x="], 2, "x= has no value"),
        (["run", "m.onnx", "--precision", "fp8"], 2, "must be fp32"),
        (["launch"], 2, "launch is not a command"),
    ],
)
def test_faults_exit_with_1_and_misuse_with_2(run, arguments, status, message):
    result = run(*arguments)
    assert (result.returncode, message in result.stderr) == (status, True), result.stderr


def test_every_cut_of_an_input_file_is_refused(run, tmp_path):
    whole = (tmp_path / "x.npy").read_bytes()
    for size in range(0, len(whole), 9):
        (tmp_path / "cut.npy").write_bytes(whole[:size])
        result = run("run", "m.onnx", "-i", "x=cut.npy", *OTHERS)
        assert result.returncode == 1 and "error: cut.npy" in result.stderr


def test_names_from_the_model_stay_text(run, tmp_path):
    proto = onnx.load_from_string(model("float[N] x", "y = Neg(x)"))
    proto.graph.input[0].name = proto.graph.node[0].input[0] = "a=b:0"
    proto.graph.output[0].name = proto.graph.node[0].output[0] = "../é\x1b"
    onnx.save(proto, tmp_path / "m.onnx")
    result = run("run", "m.onnx", "-i", "a=b:0=[2]", "-o", "out")
    assert result.stdout == "../é?: float32 1 [-2]\n"
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["%2E.%2F%C3%A9%1B.npy"]


def test_an_output_never_replaces_an_input_file(run, tmp_path):
    np.save(tmp_path / "y.npy", X)
    assert run("run", "m.onnx", "-i", "x=y.npy", *OTHERS, "-o", ".").returncode == 1
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), X)


def test_help_and_version():
    assert command("--version").stdout == f"pliant {pliant.__version__}\n"
    assert command("help", "help").stdout == command("--help").stdout
    for name in ("run", "build", "check", "inspect", "bench", "trtexec"):
        assert name in command("--help").stdout
        assert command("help", name).stdout == command(name, "--help").stdout
        assert f"example: pliant {name}" in command(name, "--help").stdout
