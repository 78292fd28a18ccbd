"""Sequences and optionals, inside a graph and as its inputs and outputs."""

import numpy as np
import onnx
import pytest
from support import check, command, model, normal

import pliant
import pliant.backend


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_loop_over_ragged_pieces(axis):
    data = model(
        "float[A, B, C] x, int64[N] lengths",
        f"""pieces = SplitToSequence<axis={axis}>(x, lengths)
        n = SequenceLength(pieces) e = SequenceEmpty()
        s = Loop<body=g (int64 i, bool c, seq(float[]) a) => (bool d, seq(float[]) b) {{
            p = SequenceAt(pieces, i) q = Softmax<axis={axis}>(p)
            b = SequenceInsert(a, q, zero) d = Identity(c)
        }}>(n, yes, e)
        y = ConcatFromSequence<axis={axis}>(s)""",
        yes=True,
        zero=0,
    )
    calls = [
        {"x": np.moveaxis(normal(sum(n), 2, 3), 0, axis).copy(), "lengths": np.array(n)}
        for n in ([4], [2, 1, 5], [0, 3, 0, 0, 1, 0])
    ]
    check(data, calls)


@pytest.mark.parametrize("length", ["T", 5])
@pytest.mark.parametrize("split", ["<axis=1, keepdims=0>(x)", "<axis=1>(x, two)"])
def test_positions_that_only_a_run_knows(length, split):
    data = model(
        f"float[B, {length}] x, int64 i",
        f"""s = SplitToSequence{split} p = SequenceAt(s, i)
        e = SequenceErase(s, i) t = SequenceInsert(e, p)
        y = ConcatFromSequence<axis={"1, new_axis=1" if "keepdims" in split else "-1"}>(t)""",
        "p y",
        two=2,
    )
    check(data, [{"x": normal(3, 5), "i": np.array(i)} for i in (0, 1, -1)])
    with pytest.raises(pliant.ShapeError, match="position 7 of a sequence"):
        pliant.load(data, "cpu").run({"x": normal(3, 5), "i": 7})


def test_constant_positions_leave_sizes_known():
    data = model(
        "float[B, 6] x", "s = SplitToSequence<axis=1>(x, two) y = SequenceAt(s, one)", two=2, one=1
    )
    assert check(data, [{"x": normal(3, 6)}]).output_shapes({"x": (9, 6)}) == {"y": (9, 2)}


def test_branches_give_sequences_of_different_lengths(device):
    data = model(
        "float[N] x, bool c",
        """s = If<then_branch=t () => (seq(float[]) a) {a = SequenceConstruct(x)},
                  else_branch=e () => (seq(float[]) b) {
                    d = Concat<axis=0>(x, x) b = SequenceConstruct(d, x)
                  }>(c)
        y = ConcatFromSequence<axis=0>(s)""",
    )
    check(data, [{"x": normal(3), "c": np.array(c)} for c in (True, False)], device)


def test_pieces_that_do_not_fit_are_refused():
    data = model(
        "float[A, 2] x, int64[N] lengths",
        "s = SplitToSequence(x, lengths) y = ConcatFromSequence<axis=1>(s)",
    )
    engine = pliant.load(data, "cpu")
    for lengths, reason in [
        ([1, 1], "add up to 2"),
        ([5, -1], "size -1"),
        ([1, 3], "must be equal"),
    ]:
        with pytest.raises(pliant.ShapeError, match=reason):
            engine.run({"x": normal(4, 2), "lengths": lengths})


def test_a_sequence_is_not_a_tensor():
    with pytest.raises(pliant.Error, match="its input s must be a tensor"):
        pliant.load(model("float[N] x", "s = SequenceConstruct(x) y = Relu(s)"), "cpu")


def interface(text):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> g {text}')


def test_a_sequence_goes_in_and_out_in_parts():
    proto = interface(
        "(seq(float[N, 2]) s) => (seq(float[N, 2]) t)"
        "{t = SequenceMap<body=b (float[] x) => (float[] y) {y = Neg(x)}>(s)}"
    )
    compiled = pliant.backend.prepare(proto)
    assert [x.name for x in compiled.engine.inputs] == ["s.values", "s.shapes"]
    for items in ([], [normal(3, 2), normal(0, 2), normal(1, 2)]):
        (result,) = compiled.run([items])
        assert [x.tolist() for x in result] == [(-x).tolist() for x in items]
    with pytest.raises(pliant.ShapeError, match="must be as declared"):
        compiled.run([[normal(2, 3)]])
    with pytest.raises(pliant.ShapeError, match="add up to its 5 values"):
        compiled.engine.run({"s.values": normal(5), "s.shapes": [[3, 2, *[-1] * 10]]})


def test_an_empty_optional_has_no_element():
    compiled = pliant.backend.prepare(
        interface("(optional(float[N]) o) => (float[N] y) {y = OptionalGetElement(o)}")
    )
    assert compiled.run([np.float32([1, 2])])[0].tolist() == [1, 2]
    with pytest.raises(pliant.Error, match="empty optional"):
        compiled.run([None])


@pytest.mark.parametrize("newest", [20, 99])
def test_the_backend_runs_one_node(monkeypatch, newest):
    monkeypatch.setattr(onnx.defs, "onnx_opset_version", lambda: newest)
    node = onnx.helper.make_node("Relu", ["x"], ["y"])
    assert pliant.backend.run_node(node, [np.float32([-1, 2])])[0].tolist() == [0, 2]
    assert pliant.backend.supports_device("CPU") and not pliant.backend.supports_device("TPU")


def test_the_checker_takes_declared_sequences(tmp_path):
    proto = interface(
        "(float[N, 2] x) => (float[N, 2] y) <seq(float[M, 2]) s>"
        "{s = SequenceConstruct(x) y = ConcatFromSequence<axis=0>(s)}"
    )
    onnx.save(proto, tmp_path / "model.onnx")
    result = command("check", tmp_path / "model.onnx")
    assert result.returncode == 0 and "[M, 2]" not in result.stdout
