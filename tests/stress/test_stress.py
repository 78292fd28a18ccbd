"""Faults and threads, through the programs of this folder."""

import re
import subprocess

import onnx
from client_programs import environment
from support import BUILD, HAS_GPU, model, normal

# It has weights to pack and to fold, an index, a size that depends on data, a loop, and a Squeeze
# that needs another variant at a size of 3.
DATA = model(
    "float[1, 16, T] x, int64[T] i",
    "w = Mul(v, v) c = Conv<pads=[1, 1]>(x, w) n = RandomNormalLike(c) s = Add(c, n)"
    " g = Gather(table, i) p = MatMul(s, g) q = Softmax(p) positive = Greater(s, zero)"
    " found = NonZero(positive) e = AveragePool<kernel_shape=[1]>(x) first = Gather<axis=2>(e, nil)"
    " some = Slice(x, two, far, two) flat = Squeeze(some)"
    " y, all = Loop(trips, always, q) <body = b (int64 k, bool go, float[1, 16, 8] a) =>"
    " (bool on, float[1, 16, 8] r, float[1, 16, 8] each)"
    " { on = Identity(go) r = Cos(a) each = Sin(a) }>",
    "y all found first flat",
    v=normal(16, 16, 3),
    table=normal(5, 8),
    zero=0.0,
    nil=0,
    two=[2],
    far=[1000],
    trips=3,
    always=True,
)
# The stand-in for the GPU is slow, so it gets few kernels.
SMALL = model(
    "float[1, 16, T] x",
    "some = Slice(x, two, far, two) flat = Squeeze(some) y = MatMul(w, x)"
    " first = Gather<axis=2>(x, nil)"
    " most = ReduceMax<keepdims=0>(x) count = Cast<to=7>(most) steps = Range(nil, count, one)",
    "y first flat steps",
    w=normal(8, 16),
    nil=0,
    one=1,
    two=[2],
    far=[1000],
)


def run(folder, program, device, *arguments):
    proto = onnx.load_from_string(DATA if device == "cpu" or HAS_GPU else SMALL)
    onnx.save(proto, folder / "m.onnx", save_as_external_data=True, location="w.onnx.data")
    # What other tests left in a cache would decide which steps there are to fail or to race.
    variables = {"ASAN_OPTIONS": "exitcode=99", "PLIANT_CACHE_DIR": str(folder / "cache")}
    done = subprocess.run(
        [BUILD / "tests" / program, "m.onnx", device, *arguments],
        cwd=folder,
        env=environment(device) | variables,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    return [int(number) for number in re.findall(r"\d+", done.stdout)]


def test_each_allocation_may_fail(tmp_path, device):
    faults, errors = run(tmp_path, "faults", device, "memory")
    assert faults > errors > 50


if not HAS_GPU:  # only the stand-in can be made to fail

    def test_each_call_of_the_driver_may_fail(tmp_path):
        faults, errors = run(tmp_path, "faults", "cuda", "driver")
        assert faults > errors > 100


def test_eight_threads_get_what_one_does(tmp_path, device):
    assert run(tmp_path, "threads", device) >= [2]
