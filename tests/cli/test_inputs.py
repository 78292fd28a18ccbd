"""Inputs as people save and type them."""

import io
import os
import zipfile

import numpy as np
import pytest
from support import command, model, normal

import pliant

DATA = model("float[A, B, C] x, int16[N] n", "y = Neg(x) m = Neg(n)", "y m")
X, N = normal(2, 3, 4), np.int16([1, 258])
LFS = b"version https://git-lfs.github.com/spec/v1\r\noid sha256:0\r\nsize 224\r\n"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "m.onnx").write_bytes(DATA)
    return lambda *arguments: command("run", "m.onnx", "--device", "cpu", *arguments, cwd=tmp_path)


def assert_right(result, folder):
    assert result.returncode == 0, result.stderr
    np.testing.assert_array_equal(np.load(folder / "y.npy"), -X, strict=True)
    np.testing.assert_array_equal(np.load(folder / "m.npy"), -N, strict=True)


def assert_refused(result, message):
    assert result.returncode == 1 and message in result.stderr, result.stderr


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_of_any_version_order_and_byte_order(run, tmp_path, version):
    for name, array in {"x": np.asfortranarray(X).astype(">f4"), "n": N.astype(">i2")}.items():
        with open(tmp_path / f"{name}.npy", "wb") as file:
            np.lib.format.write_array(file, array, version)
    assert_right(run("-i", "x=x.npy", "-i", "n=n.npy", "-o", "."), tmp_path)


class Pipe(io.BytesIO):
    """Where a writer can't go back, it puts each size after the data."""

    def seek(self, *_):
        raise OSError


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("form", ["plain", "streamed", "zip64", "commented"])
def test_npz_gives_all_inputs_or_one(run, tmp_path, monkeypatch, save, form):
    if form == "zip64":
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    file = Pipe() if form == "streamed" else io.BytesIO()
    save(file, unused=np.array(["text"]), n=N, x=np.asfortranarray(X))
    if form == "commented":
        with zipfile.ZipFile(file, "a") as archive:
            archive.writestr("README", "not an array")
            archive.comment = b"by hand"
    (tmp_path / "in.npz").write_bytes(file.getvalue())
    assert_right(run("-i", "in.npz", "-o", "all"), tmp_path / "all")
    assert_right(run("-i", "x=in.npz", "-i", "n=[1,258]", "-o", "one"), tmp_path / "one")


def test_a_named_input_comes_before_an_archive_and_a_lone_array_needs_no_name(run, tmp_path):
    np.savez(tmp_path / "a=b.npz", x=X, n=N * 0)
    np.savez(tmp_path / "lone.npz", N)
    assert_right(run("-i", "a=b.npz", "-i", "n=lone.npz", "-o", "."), tmp_path)


def test_an_input_that_two_archives_hold_must_be_chosen(run, tmp_path):
    np.savez(tmp_path / "a.npz", x=X, n=N * 0)
    np.savez(tmp_path / "b.npz", n=N)
    assert_refused(run("-i", "a.npz", "-i", "b.npz"), "n is in more than one archive")
    assert_right(run("-i", "a.npz", "-i", "b.npz", "-i", "n=b.npz", "-o", "."), tmp_path)


def test_an_archive_with_other_names_lists_them(run, tmp_path):
    np.savez(tmp_path / "in.npz", X, N)
    assert_refused(run("-i", "in.npz"), "has the name of an input: arr_0, arr_1")
    assert_refused(run("-i", "x=in.npz"), "no array named x, but: arr_0, arr_1")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_archive_is_refused(run, tmp_path, save):
    save(tmp_path / "in.npz", x=X, n=N)
    whole = (tmp_path / "in.npz").read_bytes()
    for damaged in [whole[:-1], whole[:10], whole[:200] + bytes([whole[200] ^ 1]) + whole[201:]]:
        (tmp_path / "in.npz").write_bytes(damaged)
        assert_refused(run("-i", "in.npz"), "damaged")


def test_python_takes_an_archive_and_any_strides(tmp_path):
    engine = pliant.load(DATA, "cpu")
    np.savez_compressed(tmp_path / "in.npz", x=np.asfortranarray(X).astype(">f4"), n=N)
    with np.load(tmp_path / "in.npz") as archive:
        np.testing.assert_array_equal(engine.run(archive)["y"], -X, strict=True)
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    for x in [X[::-1, :, ::2], X.transpose(2, 0, 1), np.broadcast_to(X[:1], X.shape), unaligned]:
        np.testing.assert_array_equal(engine.run({"x": x, "n": N[::-1]})["y"], -x, strict=True)


@pytest.mark.parametrize(
    "shape", ["2x3x4", "2,3,4", "2X3X4", "(2, 3, 4)", "2\u00d73\u00d74", "2 * 3 * 4"]
)
def test_a_shape_may_be_typed_in_many_ways(run, tmp_path, shape):
    assert run("-i", f"x={shape}", "-i", "n=(5,)").stdout.startswith("y: float32 2x3x4 [")
    result = command("check", "m.onnx", f"--optShapes=x:{shape},n:5", cwd=tmp_path)
    plain = command("check", "m.onnx", "--optShapes=x:2x3x4,n:5", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, plain.stdout)


@pytest.mark.parametrize("value", ["n=[1-2]", "n=[1,,2]", "n=[1.0.0]", "n=2xx3", "n=2x", "n=2x-1"])
def test_a_slip_of_the_finger_is_not_read_as_something_else(run, value):
    assert_refused(run("-i", "x=2x3x4", "-i", value), value[2:])


def test_a_script_from_windows_works(run, tmp_path):
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data/x.npy", X)
    result = run("-i", "x=.\\data\\x.npy", "-i", "n=[1,\r\n\t258]\r", "\r", "-o", "out\\new\r")
    assert_right(result, tmp_path / "out/new")
    X.tofile(tmp_path / "data/x.bin")
    arguments = ["trtexec", "--onnx=.\\m.onnx", "--duration=0", "--warmUp=0", "--shapes=x:2,3,4\r"]
    (tmp_path / "data\\x.bin").write_bytes(b"a name may hold a backslash")
    assert_refused(command(*arguments, "--loadInputs=x:data\\x.bin", cwd=tmp_path), "has 27 bytes")
    assert_refused(command(*arguments, "--loadInputs=x:C:\\x.bin", cwd=tmp_path), "path of Windows")


def test_a_path_of_windows_is_named(run, tmp_path):
    assert_refused(run("-i", "x=C:\\data\\x.npy"), "C:\\data\\x.npy is a path of Windows")
    assert_refused(run("-o", "D:/out"), "D:/out is a path of Windows")
    with pytest.raises(pliant.Error, match="on Linux, paths have / for"):
        pliant.load(f"{tmp_path}\\m.onnx", "cpu")


@pytest.mark.parametrize(
    ("contents", "cause"), [(LFS, "Git LFS pointer"), (b"\n\n<!DOCTYPE html>", "HTML")]
)
def test_a_failed_download_is_named(run, tmp_path, contents, cause):
    (tmp_path / "in.npz").write_bytes(contents)
    assert_refused(run("-i", "x=in.npz"), cause)
    assert_refused(run("-i", "in.npz"), cause)


def test_an_array_that_was_copied_as_text_is_refused(run, tmp_path):
    np.save(tmp_path / "x.npy", X)
    (tmp_path / "x.npy").write_bytes((tmp_path / "x.npy").read_bytes().replace(b"\n", b"\r\n"))
    assert_refused(run("-i", "x=x.npy"), "line end of Windows")


def test_a_pipe_is_refused_and_not_waited_for(run, tmp_path):
    os.mkfifo(tmp_path / "x.npy")
    assert_refused(run("-i", "x=x.npy"), "not a regular file")


def test_an_output_does_not_follow_a_link_or_replace_an_archive_that_is_read(run, tmp_path):
    np.savez(tmp_path / "in.npz", x=X, n=N)
    (tmp_path / "precious").write_text("kept")
    (tmp_path / "y.npy").symlink_to("precious")
    assert_right(run("-i", "in.npz", "-o", "."), tmp_path)
    assert (tmp_path / "precious").read_text() == "kept"
    assert_refused(run("-i", "in.npz", "-i", "x=.\\y.npy", "-o", "."), "this run reads that file")
