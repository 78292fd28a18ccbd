"""What pliant asks of the driver and of NVRTC, seen through their stand-ins."""

import gc
import os

import pytest
from support import assert_close, check, model, normal, oracle

import pliant

DATA = model("float[B, T, 16] x", "p = MatMul(x, w) y = Softmax<axis=1>(p)", w=normal(16, 24))


def test_a_new_shape_compiles_nothing_and_makes_no_graph(fake_cuda):
    engine, expected = pliant.load(DATA, "cuda", "fp32"), oracle(DATA)
    engine.run({"x": normal(1, 1, 16)})
    before = fake_cuda.compiles, fake_cuda.graphs_made
    for batch, length in [(1, 7), (3, 1), (2, 300), (1, 7), (5, 64)]:
        inputs = {"x": normal(batch, length, 16)}
        assert_close(engine.run(inputs), expected(inputs))
    assert (fake_cuda.compiles, fake_cuda.graphs_made) == before


def test_layers_of_one_shape_share_one_kernel(fake_cuda, monkeypatch):
    monkeypatch.setenv("PLIANT_CACHE_DIR", "")
    body = " ".join(f"h{k + 1} = Softmax(h{k})" for k in range(5))
    before = fake_cuda.compiles
    check(model("float[T, 8] h0", body, "h5"), [{"h0": normal(3, 8)}], "cuda")
    assert fake_cuda.compiles - before == 1


def test_kernels_come_from_the_cache_unless_it_is_damaged_or_shared(
    fake_cuda, monkeypatch, tmp_path
):
    monkeypatch.setenv("PLIANT_CACHE_DIR", str(tmp_path))
    data, calls = model("float[T] x", "y = Exp(x)"), [{"x": normal(5)}]

    def compiles():
        before = fake_cuda.compiles
        check(data, calls, "cuda")
        return fake_cuda.compiles - before

    assert [compiles(), compiles()] == [1, 0]
    (entry,) = (tmp_path / "kernels").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1] + b"?")
    assert [compiles(), compiles()] == [1, 0]
    os.chmod(tmp_path / "kernels", 0o777)
    assert compiles() == 1


def test_freeing_an_engine_frees_all_that_it_holds(fake_cuda):
    gc.collect()
    before = fake_cuda.live_objects
    engine = check(DATA, [{"x": normal(1, 3, 16)}, {"x": normal(4, 90, 16)}], "cuda")
    assert fake_cuda.live_objects > before
    del engine
    assert fake_cuda.live_objects == before


def test_running_out_of_gpu_memory_is_an_error_that_the_engine_survives(fake_cuda):
    engine = pliant.load(DATA, "cuda")
    fake_cuda.largest_allocation = 100_000
    with pytest.raises(pliant.Error, match=r"out of GPU memory: a block of 128000 bytes"):
        engine.run({"x": normal(2, 1000, 16)})
    inputs = {"x": normal(1, 3, 16)}
    assert_close(engine.run(inputs), oracle(DATA)(inputs))


@pytest.mark.parametrize("capability", [70, 75, 86])
def test_older_gpus_compile_and_run(fake_cuda, capability):
    fake_cuda.capability = capability
    check(DATA, [{"x": normal(3, 300, 16)}], "cuda", "fp16", 4e-3)


def test_auto_falls_back_and_says_why_but_cuda_does_not(fake_cuda):
    assert pliant.load(DATA).device.startswith("cuda:0")
    fake_cuda.capability = 61
    engine = pliant.load(DATA)
    assert engine.device.startswith("cpu") and "compute capability 6.1" in engine.fallback
    with pytest.raises(pliant.Error, match=r"compute capability 6\.1"):
        pliant.load(DATA, "cuda")


def test_a_gpu_that_is_not_there_is_named():
    with pytest.raises(pliant.Error, match="there is no cuda:3: this machine has 1 GPU"):
        pliant.load(DATA, "cuda:3")


def test_convolutions_that_differ_only_in_dilation_share_one_kernel(fake_cuda, monkeypatch):
    monkeypatch.setenv("PLIANT_CACHE_DIR", "")
    counts = []
    for dilations in [(1, 1, 1, 1), (1, 3, 5, 1)]:
        body = " ".join(
            f"h{k + 1} = Conv<pads=[{d}, {d}], dilations=[{d}]>(h{k}, w)"
            for k, d in enumerate(dilations)
        )
        data = model("float[1, 32, T] h0", body, "h4", w=normal(32, 32, 3, scale=0.1))
        before = fake_cuda.compiles
        check(data, [{"h0": normal(1, 32, 300)}], "cuda", "fp16", 4e-3)
        counts.append(fake_cuda.compiles - before)
    assert counts[0] == counts[1]


BRANCHES = model(
    "float[N, 1024] x",
    " ".join(f"a{k} = Mul(x, s{k}) b{k} = Softmax(a{k}) c{k} = ReduceMax(b{k})" for k in range(3))
    + " y = Sum(c0, c1, c2)",
    **{f"s{k}": k + 1.0 for k in range(3)},
)


def test_branches_run_side_by_side_unless_that_takes_much_memory(fake_cuda):
    before = fake_cuda.kernels_reordered
    engine = check(BRANCHES, [{"x": normal(3, 1024)}], "cuda")
    assert fake_cuda.kernels_reordered > before
    before = fake_cuda.kernels_reordered
    fake_cuda.largest_allocation = 17 << 20
    inputs = {"x": normal(4096, 1024)}
    assert_close(engine.run(inputs), oracle(BRANCHES)(inputs))
    assert fake_cuda.kernels_reordered == before
