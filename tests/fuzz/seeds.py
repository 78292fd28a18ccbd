"""Writes the fuzzers' first inputs to a folder, mostly from the onnx package's node tests."""

import io
import random
import struct
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx

SUITE = Path(onnx.__file__).parent / "backend/test/data/node"
LARGEST = 4096


def in_a_branch(proto):
    """There a wrong size fails only the run that gets that far, so the compiler must go on."""
    graph = proto.graph
    branch = onnx.helper.make_graph(graph.node, "", [], graph.output)
    results = [output.name for output in graph.output]
    node = onnx.helper.make_node("If", ["go"], results, then_branch=branch, else_branch=branch)
    del graph.node[:]
    graph.node.append(node)
    graph.input.append(onnx.helper.make_tensor_value_info("go", onnx.TensorProto.BOOL, []))
    return proto


def node_tests(step):
    """Each test with its sizes left open, and with all inputs but the first as weights."""
    for number, folder in enumerate(sorted(SUITE.iterdir())[::step]):
        if (folder / "model.onnx").stat().st_size > LARGEST:
            continue
        proto = onnx.load(folder / "model.onnx")
        for k, value in enumerate(proto.graph.input):
            if k and value.type.HasField("tensor_type"):
                tensor = onnx.load_tensor(folder / f"test_data_set_0/input_{k}.pb")
                tensor.name = value.name
                proto.graph.initializer.append(tensor)
        yield proto if number % 3 else in_a_branch(proto)
        if len(proto.graph.node) == 1:
            proto = onnx.load(folder / "model.onnx")
            for value in proto.graph.input:
                for dim in value.type.tensor_type.shape.dim:
                    dim.dim_param = f"d{dim.dim_value}"
            yield proto


def chains(protos, count):
    """A few tests in a row, each taking the last one's output, for the passes to fuse."""
    rng, takers = random.Random(0), {}
    protos = [proto for proto in protos if proto.graph.input and proto.ByteSize() < 700]

    def kind(value):
        return value.type.tensor_type.elem_type, len(value.type.tensor_type.shape.dim)

    for proto in protos:
        by_operator = takers.setdefault(kind(proto.graph.input[0]), {})
        by_operator.setdefault(proto.graph.node[0].op_type, []).append(proto)
    for _ in range(count):
        chain = onnx.compose.add_prefix(rng.choice(protos), "_")
        graph = chain.graph
        for prefix in "abcd"[: rng.randint(1, 4)]:
            if kind(graph.output[0]) not in takers:
                break
            proto = rng.choice(rng.choice(list(takers[kind(graph.output[0])].values())))
            more = onnx.compose.add_prefix_graph(proto.graph, prefix)
            link = onnx.helper.make_node("Identity", [graph.output[0].name], [more.input[0].name])
            del more.input[0], graph.output[0]
            graph.node.append(link)
            more.output.extend(graph.output)
            del graph.output[:]
            graph.MergeFrom(more)
            chain.opset_import[0].version = max(p.opset_import[0].version for p in (chain, proto))
        yield chain


def layers():
    """What the node tests lack: chains that fuse, products of some size, and functions."""
    yield from (
        onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18, "my": 1]> g {text}')
        for text in [
            """(float[B, 2, T] x) => (float[] y) <int64[4] s = {16, 2, 3, 1}, int64[1] a = {3}> {
                v = ConstantOfShape<value=float[1] {0.5}>(s) w = Squeeze(v, a)
                c = Conv<pads=[1, 1]>(x, w) r = Relu(c) p = MaxPool<kernel_shape=[2]>(r)
                t = Transpose<perm=[0, 2, 1]>(p) m = MatMul(t, p) e = Softmax(m)
                y = MatMul(e, t)}""",
            """(float[N, 8] x) => (float[] y) <int64[1] a = {1}, float e = {0.1}> {
                m = ReduceMean(x, a) d = Sub(x, m) q = Mul(d, d) v = ReduceMean(q, a) u = Add(v, e)
                s = Sqrt(u) n = Div(d, s) c = Concat<axis=1>(n, x) z = NonZero(c) y = Shape(z)}""",
            """(float[N] x) => (float[] y) {t = my.F<a=0.5>(x) y = my.F(t)}
                <domain: "my", opset_import: ["": 18]>
                F <a: float = 2.0> (x) => (y) {y = LeakyRelu<alpha: float = @a>(x)}""",
        ]
    )


def models(step):
    tests = list(node_tests(step))
    for proto in [*layers(), *tests, *chains(tests, 1500 // step)]:
        proto.producer_name = proto.graph.name = ""
        for output in proto.graph.output:
            if output.type.HasField("tensor_type"):
                output.type.tensor_type.ClearField("shape")
        yield proto


def field(number, payload):
    return bytes([number << 3 | 2, len(payload)]) + payload


def engine(proto):
    """An engine file with no checksums, which the target fills in."""
    weights = b""
    for tensor in proto.graph.initializer:
        if tensor.raw_data:
            onnx.external_data_helper.set_external_data(tensor, "weights", len(weights) or None)
            weights += tensor.raw_data
            tensor.ClearField("raw_data")
    output = proto.graph.output[0].name.encode()[:100]
    edits = [b"", field(1, output), field(1, output) + b"\x10\x0b"]
    options = field(1, b"fp32") + field(2, b"note") + b"".join(field(3, edit) for edit in edits)
    sections = {b"options": options, b"model": proto.SerializeToString(), b"weights": weights}
    table, offset = b"", 32 + 3 * 32
    for name, contents in sections.items():
        table += struct.pack("<8sQQQ", name, offset, len(contents), 0)
        offset += len(contents)
    return struct.pack("<8sIIQQ", b"\x89PLIANT\n", 1, 3, 0, 0) + table + b"".join(sections.values())


def saved(save, *arguments, **named):
    file = io.BytesIO()
    save(file, *arguments, **named)
    return file.getvalue()


def tensors():
    x = np.arange(6).reshape(2, 3)
    for array in [x, x.T.astype(">f4"), x > 1, np.float16(2), np.zeros((0, 2), np.uint8)]:
        yield saved(np.save, array)
        yield saved(np.lib.format.write_array, np.asarray(array), (2, 0))
        yield onnx.numpy_helper.from_array(np.ones_like(array, np.float32), "x").SerializeToString()
        for save in (np.savez, np.savez_compressed):
            yield saved(save, x=array, n=x[0])
    yield onnx.helper.make_tensor("x", onnx.TensorProto.INT4, [3], [1, 2, 3]).SerializeToString()
    limit, zipfile.ZIP64_LIMIT = zipfile.ZIP64_LIMIT, 10
    large = saved(np.savez_compressed, x=x, n=x[0])
    zipfile.ZIP64_LIMIT = limit
    yield large


COMMAND_LINES = [
    "run m -i x=2x3 -i n=[1,9007199254740993] -i gain=0.5 -i on=true --seed 4 -o a\\b --rtol 1e-3",
    "run m -i a=b:0=[[[1],[18446744073709551615]]] -i x=(2,3) -i f.npz --expect e --compare\r",
    "bench m -i x=1,3 -i n=file --seconds 2 --profile --threads 2 --device cpu --precision fp16",
    "check m --minShapes='x':1x3,n:scalar --optShapes=x:1,3,*:4 --maxShapes=a=b:0:1x2x3 --json",
    "run m --timeout 1.5 --memory-limit=2GiB",
    "build m -o C:\\e --help",
    "trtexec --onnx=m --saveEngine=e --minShapes=x:1x3 --optShapes=x:2x3,n:4 --maxShapes=x*:9x3"
    " --profile=1 --optShapes=n:1 --fp16 --workspace=4 --percentile=50,99.9 --dumpLayerInfo",
    "trtexec --onnx=m --inputIOFormats=fp16:chw --outputIOFormats=fp32:chw --shapes=x:4x3"
    " --loadInputs=x:data\\x.bin --warmUp=1 --sparsity=enable --device=0 --exportTimes=t",
    "trtexec --loadEngine=e --useProfile=0 --layerOutputTypes=profiles\t1\n0\t0\t1x3\t2x3\t4x3\n",
]


def write(folder, step=1):
    """Of the node tests, every `step`th is taken."""
    protos = list(models(step))
    kinds = {
        "onnx": [proto.SerializeToString() for proto in protos],
        "engine": [engine(proto) for proto in protos[:3] + protos[3::40]],
        "tensor": tensors(),
        "flags": [line.replace(" ", "\0").replace("\t", " ").encode() for line in COMMAND_LINES],
    }
    for target, seeds in kinds.items():
        (folder / target).mkdir(parents=True, exist_ok=True)
        for k, seed in enumerate(seeds):
            if len(seed) <= LARGEST:
                (folder / target / str(k)).write_bytes(seed)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
