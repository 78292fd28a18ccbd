"""Files that are not whole ONNX models, and weights kept in other files."""

import os

import numpy as np
import onnx
import pytest
from support import assert_close, check, command, model, normal, oracle

import pliant

DATA = model("float[N, 40] x", "p = MatMul(x, w) y = Add(p, b)", w=normal(40, 7), b=normal(7))
X = {"x": normal(3, 40)}


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html></html>", "HTML"),
        (b"\xef\xbb\xbfversion https://git-lfs.github.com/spec/v1\r\n", "Git LFS pointer"),
        (b"\r\n\r\n  <html lang=en>", "HTML"),
        (b"\x1f\x8b\x08", "gzip archive"),
        (DATA.replace(b"\n", b"\r\n"), "line ends of Windows"),
        (b"PK\x03\x04rest", "zip archive"),
        (b"hello, world\n", "not an ONNX model"),
        (DATA[:700], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_not_a_model_is_named_for_what_it_is(tmp_path, contents, cause):
    path = tmp_path / "model.onnx"
    path.write_bytes(contents)
    with pytest.raises(pliant.Error, match=f"model.onnx: .*{cause}"):
        pliant.load(path, "cpu")


def test_every_truncation_is_refused():
    for size in range(len(DATA)):
        with pytest.raises(pliant.Error, match=r"cut short|empty"):
            pliant.load(DATA[:size], "cpu")


def test_damaged_models_are_refused_or_run_but_never_crash():
    small = model(
        "float[B, 2, T] x",
        """c = Conv<pads=[1, 1], strides=[2]>(x, w) s = Shape(c) r = Reshape(c, s)
        t = Transpose<perm=[0, 2, 1]>(r)
        p = Softmax(t) g = Gather<axis=2>(p, i) y = ReduceSum(g, i)""",
        w=normal(3, 2, 2),
        i=[1, 2],
    )
    rng, ran = np.random.default_rng(0), 0
    for _ in range(3000):
        damaged = bytearray(small)
        for at in rng.integers(len(small), size=rng.integers(1, 3)):
            damaged[at] = rng.choice([0, 1, 2, 3, 127, 255, rng.integers(256)])
        try:
            pliant.load(damaged, "cpu", threads=1).run({"x": normal(2, 2, 5)})
            ran += 1
        except pliant.Error:
            pass
    assert 0 < ran < 3000


def test_all_unknown_operators_are_listed_at_once():
    data = model(
        "float[N] x", "a = Frobnicate(x) b = Frobnicate(a) c = com.example.Twist(b) y = Relu(c)"
    )
    with pytest.raises(
        pliant.Error, match=r"(?s)2 operators.*Frobnicate.* and 1 more.*com\.example\.Twist"
    ):
        pliant.load(data, "cpu")


def test_a_node_that_makes_no_sense_is_named():
    with pytest.raises(pliant.Error, match=r"the Add that makes y.*combines sizes 3 and 4"):
        pliant.load(model("float[3] a, float[4] b", "y = Add(a, b)"), "cpu")


def test_weights_listed_as_inputs_are_not_asked_for():
    proto = onnx.load_from_string(DATA)
    proto.graph.input.append(
        onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [40, 7])
    )
    assert [tensor.name for tensor in check(proto.SerializeToString(), [X]).inputs] == ["x"]


def save_with_side_file(folder, location="weights.bin"):
    folder.mkdir()
    path = folder / "model.onnx"
    onnx.save(
        onnx.load_from_string(DATA),
        path,
        save_as_external_data=True,
        location="weights.bin",
        size_threshold=0,
    )
    proto = onnx.load(path, load_external_data=False)
    for tensor in proto.graph.initializer:
        tensor.external_data[0].value = location
    path.write_bytes(proto.SerializeToString())
    return path


def test_external_data_is_found_beside_the_model(tmp_path):
    assert_close(pliant.load(save_with_side_file(tmp_path / "m"), "cpu").run(X), oracle(DATA)(X))


def test_external_data_works_through_the_links_of_a_download_cache(tmp_path):
    save_with_side_file(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "weights.bin"):
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "blobs" / name)
    assert_close(pliant.load(tmp_path / "snapshot/model.onnx", "cpu").run(X), oracle(DATA)(X))


@pytest.mark.parametrize(
    "location",
    [
        "../other.bin",
        "..\\other.bin",
        "{}/other.bin",
        "link.bin",
        "up/other.bin",
        "up/../m/../other.bin",
        "up/m2/other.bin",
        "C:\\other.bin",
        "\\\\host\\other.bin",
        "device",
        "..",
    ],
)
def test_external_data_cannot_leave_the_folder(tmp_path, location):
    path = save_with_side_file(tmp_path / "m", location.format(tmp_path))
    (tmp_path / "m/weights.bin").rename(tmp_path / "other.bin")
    (tmp_path / "m/link.bin").symlink_to(tmp_path / "other.bin")
    (tmp_path / "m/up").symlink_to(tmp_path)
    (tmp_path / "m/device").symlink_to(os.devnull)
    (tmp_path / "m2").mkdir()
    (tmp_path / "m2/other.bin").hardlink_to(tmp_path / "other.bin")
    with pytest.raises(pliant.Error, match="outside the model's folder"):
        pliant.load(path, "cpu")


def test_external_data_may_lie_in_a_subfolder_that_windows_named(tmp_path):
    path = save_with_side_file(tmp_path / "m", ".\\data\\weights.bin")
    (tmp_path / "m/data").mkdir()
    (tmp_path / "m/weights.bin").rename(tmp_path / "m/data/weights.bin")
    assert_close(pliant.load(path, "cpu").run(X), oracle(DATA)(X))


def test_only_regular_files_are_read(tmp_path):
    path = save_with_side_file(tmp_path / "m", "pipe")
    os.mkfifo(tmp_path / "m/pipe")
    for each in (path, tmp_path / "m/pipe", os.devnull):
        with pytest.raises(pliant.Error, match="not a regular file"):
            pliant.load(each, "cpu")


def test_a_failed_download_is_not_taken_for_weights(tmp_path):
    path = save_with_side_file(tmp_path / "m")
    for start, cause in [(b"version https://git-lfs", "Git LFS"), (b"<!DOCTYPE html>", "HTML")]:
        (tmp_path / "m/weights.bin").write_bytes(start.ljust(5000))
        with pytest.raises(pliant.Error, match=rf"weights\.bin, is .*{cause}"):
            pliant.load(path, "cpu")


def test_missing_or_short_external_data_is_named(tmp_path):
    path = save_with_side_file(tmp_path / "m")
    with pytest.raises(pliant.Error, match="only if the model is loaded by its path"):
        pliant.load(path.read_bytes(), "cpu")
    (tmp_path / "m/weights.bin").write_bytes(b"1234")
    with pytest.raises(pliant.Error, match=r"weights\.bin is cut short"):
        pliant.load(path, "cpu")
    (tmp_path / "m/weights.bin").unlink()
    with pytest.raises(pliant.Error, match=r"cannot open .*weights\.bin"):
        pliant.load(path, "cpu")


def test_nodes_may_come_in_any_order():
    data = model(
        "float[N] x, bool c",
        """y = If<then_branch=t () => (float[] a) {a = Neg(u) u = Sin(late)},
                  else_branch=e () => (float[] b) {b = Abs(x)}>(c)
        late = Add(early, x) early = Cos(x)""",
    )
    x = np.float32([1, -2])
    y = pliant.load(data, "cpu").run({"x": x, "c": True})["y"]
    np.testing.assert_allclose(y, -np.sin(np.cos(x) + x), rtol=1e-5)


def test_a_cycle_is_refused():
    with pytest.raises(pliant.Error, match="nothing before it makes"):
        pliant.load(model("float[N] x", "a = Add(x, y) y = Neg(a)"), "cpu")


def test_the_command_reads_a_packed_tensor(tmp_path):
    numbers = np.array([-8, 7, 3, -1, 0])
    packed = numbers.astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4))
    onnx.save_tensor(onnx.numpy_helper.from_array(packed, "x"), tmp_path / "x.pb")
    (tmp_path / "model.onnx").write_bytes(model("int4[N] x", "y = Cast<to=7>(x)", opset=21))
    result = command(
        "run",
        tmp_path / "model.onnx",
        "--device",
        "cpu",
        "-i",
        f"x={tmp_path / 'x.pb'}",
        "-o",
        tmp_path,
    )
    assert result.returncode == 0, result.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), numbers)
