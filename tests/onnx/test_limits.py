"""Small models that ask for much: each runs, or is refused quickly, on a small stack."""

import os
import resource
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from support import command, model

import pliant

# The sanitizers make frames several times as large.
STACK = (8 if "asan" in os.environ.get("LD_PRELOAD", "") else 1) << 20
CPU_SECONDS = 60


def restrict():
    resource.setrlimit(resource.RLIMIT_STACK, (STACK, STACK))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))


@pytest.fixture
def run(tmp_path):
    def run(data, *inputs):
        """Gives the output y, or the error."""
        (tmp_path / "m.onnx").write_bytes(data)
        arguments = ["run", "m.onnx", "--device", "cpu", "-o", ".", *(f"-i{x}" for x in inputs)]
        result = command(*arguments, cwd=tmp_path, preexec_fn=restrict)
        assert result.returncode in (0, 1), result.stderr[-2000:]
        return result.stderr if result.returncode else np.load(tmp_path / "y.npy").tolist()

    return run


def field(number, payload):
    """One field of a protobuf message. The onnx package can't write what is nested very deep."""
    size, length = len(payload), b""
    while size > 127:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + payload


def chain(step, count, inputs="float[N] h0", first="", **constants):
    """Each step makes {b} from {a}."""
    body = " ".join(step.format(a=f"h{k}", b=f"h{k + 1}", k=k) for k in range(count))
    return model(inputs, f"{first} {body} y = Identity(h{count})", **constants)


def nested_ifs(depth):
    def graph(node):
        return field(1, node) + field(12, field(1, b"y"))

    inner = plain = graph(helper.make_node("Neg", ["x"], ["y"]).SerializeToString())
    for _ in range(depth):
        branches = [(b"then_branch", inner), (b"else_branch", plain)]
        inner = graph(
            helper.make_node("If", ["c"], ["y"]).SerializeToString()
            + b"".join(field(5, field(1, name) + field(6, body)) for name, body in branches)
        )
    frame = onnx.load_from_string(model("float[N] x, bool c", "y = Neg(x)"))
    del frame.graph.node[:], frame.graph.output[:]
    return frame.SerializeToString() + field(7, inner)


def test_graphs_nest_up_to_the_limit(run):
    assert run(nested_ifs(32), "x=[1,2]", "c=true") == [-1, -2]
    for depth in (33, 5000):
        assert "nested more than 32 deep" in run(nested_ifs(depth))


@pytest.mark.parametrize(
    "data",
    [
        model(f"float[{','.join('1' * 13)}] x", "y = Neg(x)"),
        model("float x", "y = Add(x, w)", w=np.zeros((1,) * 13, np.float32)),
        model("float[1] x", "y = Reshape(x, s)", s=[1] * 13),
        model("float[1] x", "y = Expand(x, s)", s=[1] * 20),
        model("float[1] x", "y = Unsqueeze(x, s)", s=list(range(12))),
        model(f"float[{','.join('1' * 12)}] x", "y = Gather(x, i)", i=[[0]]),
    ],
    ids=["input", "weight", "reshape", "expand", "unsqueeze", "gather"],
)
def test_a_rank_past_the_limit_is_refused(data):
    with pytest.raises(pliant.Error, match=r"rank \d+; the limit is 12"):
        pliant.load(data, "cpu")


def test_too_many_nodes_or_attributes_are_refused(run):
    small = model("float[N] x", "y = Neg(x)")
    assert "more than 262144 nodes" in run(small + field(7, field(1, b"") * 2**18))
    node = field(1, field(5, b"") * 1025)
    assert "more than 1024 attributes" in run(small + field(7, node))


def with_functions(body, functions):
    header = '<ir_version: 9, opset_import: ["": 18, "my": 1]>'
    text = f"{header} g (float[N] x, bool c) => (float[N] y) {{{body}}}"
    text += "".join(f'<domain: "my", opset_import: ["": 18, "my": 1]> {f}' for f in functions)
    return onnx.parser.parse_model(text).SerializeToString()


def doubling(last):
    calls = [f"F{k} (x) => (y) {{t = my.F{k + 1}(x) y = my.F{k + 1}(t)}}" for k in range(50)]
    return with_functions("y = my.F0(x)", [*calls, f"F50 (x) => (y) {{{last}}}"])


def test_functions_that_double_are_refused(run):
    assert "expand to more than 262144 nodes" in run(doubling("y = Neg(x)"))
    wide = f"y = Sum({', '.join('x' * 5000)})"
    assert "expand to more than 256 MiB" in run(doubling(wide))


def test_a_graph_that_functions_hand_on_counts_each_time(run):
    both = "z = If<then_branch: graph = @g, else_branch: graph = @g>(c)"
    calls = [
        f"F{k} <g> (c) => (y) {{y = my.F{k + 1}<g = b () => (float[] z) {{{both}}}>(c)}}"
        for k in range(28)
    ]
    data = with_functions(
        "y = my.F0<g = b () => (float[] z) {z = Neg(x)}>(c)",
        [*calls, f"F28 <g> (c) => (z) {{{both}}}"],
    )
    assert "its functions expand to more than" in run(data)


def test_loops_within_loops_that_each_need_a_second_look_are_refused(run):
    body = "z0 = Identity(a0)"
    for k in range(1, 29):
        body = f"""z{k} = Loop<body=b (int64 i, bool go, float[] a{k - 1})
            => (bool go, float[] w{k}) {{{body}
            w{k} = Concat<axis=0>(z{k - 1}, a{k - 1})}}>(n, c, a{k})"""
    data = model("float[N] a28, int64 n, bool c", f"{body} y = Identity(z28)")
    assert "which is the limit for a graph of its size" in run(data)


def test_folding_stops_when_a_constant_keeps_doubling(run):
    data = chain("{b} = Concat<axis=0>({a}, {a})", 40, "", h0=np.ones(100, np.float32))
    (error,) = run(data).splitlines()[1:]
    assert "memory" in error  # of the run, so it was loaded


def test_a_huge_constant_that_is_hardly_used_is_not_folded(run):
    data = model(
        "float[N] x",
        "e = Expand(w, s) p = Sin(e) g = Gather(p, i) f = Flatten<axis=0>(x) y = Shape(g)",
        w=np.ones(100, np.float32),
        s=[2**36, 100],
        i=[5],
    )
    assert run(data, "x=[1]") == [1, 100]


def test_a_weight_that_is_stretched_without_end_is_not_packed():
    data = model(
        "float[N, 1048576] x",
        "e = Expand(w, s) y = MatMul(x, e)",
        w=[[1.0], [2.0]] * 2**19,
        s=[1, 2**20],
    )
    engine = pliant.load(data, "cpu", memory_limit=64 << 20)
    with pytest.raises(pliant.Error, match="limit"):
        engine.run({"x": np.ones((1, 2**20), np.float32)})


def test_many_stretched_weights_take_little_memory_to_load():
    weights = {f"w{k}": [[(k % 2 * 1.5 + 0.5) / 1000]] for k in range(200)}
    step = "e{k} = Expand(w{k}, s) {b} = MatMul({a}, e{k})"
    data = chain(step, 200, "float[N, 1000] h0", s=[1000, 1000], **weights)

    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

    before, engine = resident(), pliant.load(data, "cpu")
    assert resident() - before < 400e6  # packed, they are 800 MB
    np.testing.assert_allclose(engine.run({"h0": np.ones((2, 1000), "f")})["y"], 1, 1e-3)


@pytest.mark.parametrize(
    "body",
    [
        "e = Expand(x, s) y = ReduceSum(e)",
        "e = Expand(x, s) i = Expand(zero, s) f = Reshape(x, one) y = ScatterElements(f, i, e)",
    ],
    ids=["reduction", "scatter"],
)
def test_a_timeout_stops_one_element_that_takes_for_ever(body):
    data = model("float x", body, s=[2**40], zero=0, one=[1])
    engine = pliant.load(data, "cpu", threads=2)
    with pytest.raises(pliant.Error, match="timeout"):
        engine.run({"x": 1}, timeout=0.05)


def test_a_timeout_stops_the_reference_evaluator_inside_a_node():
    engine = pliant.load(model("float[N, N] x", "y = MatMul(x, x)"), "reference")
    with pytest.raises(pliant.Error, match="timeout"):
        engine.run({"x": np.ones((3000, 3000), np.float32)}, timeout=0.05)


def test_weights_that_do_not_fit_in_a_branch_fail_only_the_run_that_takes_it(device):
    data = model(
        "float[1, 4000] x, bool c",
        """y = If<then_branch=t () => (float[] a) {a = MatMul(x, w)},
                  else_branch=e () => (float[] b) {b = Neg(x)}>(c)""",
        w=np.ones((3, 40), np.float32),
    )
    engine, x = pliant.load(data, device), np.ones((1, 4000), np.float32)
    np.testing.assert_array_equal(engine.run({"x": x, "c": False})["y"], -x)
    with pytest.raises(pliant.ShapeError):
        engine.run({"x": x, "c": True})


LONG = 3000
CHAINS = {
    "maps": (chain("{b} = Neg({a})", LONG), [1, 2]),
    "views": (chain("{b} = Gather({a}, i)", LONG, i=[1, 0]), [1, 2]),
    "pads": (chain("{b} = Pad({a}, p)", LONG, p=[1, -1]), [0, 0]),
    "turns": (
        chain(
            "r{k} = Reshape({a}, s) t{k} = Transpose(r{k}) {b} = Reshape(t{k}, flat)",
            LONG // 4,
            "float[6] h0",
            s=[2, 3],
            flat=[6],
        ),
        [1, 5, 4, 3, 2, 6],
    ),
    "wide": (
        model(
            "float[N] h0",
            f"c = Concat<axis=0>({', '.join(['h0'] * LONG)}) y = Gather(c, i)",
            i=[2 * LONG - 1, 0],
        ),
        [2, 1],
    ),
}


@pytest.mark.parametrize("kind", CHAINS)
def test_a_long_chain_runs_on_a_small_stack(run, kind):
    data, expected = CHAINS[kind]
    assert run(data, f"h0={list(range(1, len(expected) + 1))}") == expected


def test_sizes_are_computed_through_a_chain_up_to_the_limit(run):
    def sizes(count):
        return chain("{b} = Neg({a})", count, "float[N] x", "s = Shape(x) h0 = Cast<to=1>(s)")

    assert run(sizes(990), "x=[1,2]") == [2]
    assert "nested more than 1000 deep" in run(sizes(1010))


def test_a_chain_of_equal_sizes_is_bounded(run):
    count = 6000
    data = model(
        ", ".join(f"float[N, 1] x{k}" for k in range(count)),
        " ".join(f"c{k} = Concat<axis=1>(x{k - 1}, x{k})" for k in range(count - 1, 0, -1))
        + f" y = Neg(x{count - 1})",
    )
    assert "depend on each other more than 2000 deep" in run(data)


def test_every_tensor_of_a_large_model_can_be_an_output(tmp_path):
    names = [f"h{k + 1}" for k in range(LONG)]
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    engine = pliant.load(chain("{b} = Neg({a})", LONG), "reference", outputs=names)
    engine.save(tmp_path / "engine")
    outputs = pliant.load(tmp_path / "engine", "reference").run({"h0": np.float32([3])})
    assert [outputs[name].item() for name in names] == [-3, 3] * (LONG // 2)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 400 << 10  # KiB


def test_the_search_for_shapes_that_fit_is_bounded(run):
    sizes = ", ".join("ABCDEFGH")
    data = model(f"float[Z, {sizes}] x, float[Z, {sizes}] w", "y = Concat<axis=0>(x, w)")
    error = run(data, "x=0x70000x70000x70000x1x1x1x1x1", "w=0x1x1x1x70000x70000x70000x2x2")
    assert "w axis 1 is 1, but must be 70000" in error
