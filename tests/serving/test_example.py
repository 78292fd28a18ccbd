"""The server of `make serve`, with real models and real clients. `make test-serving`."""

import contextlib
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from models import snr
from serving import EXAMPLE, make_calls, running, send, verdict
from support import BUILD, HAS_GPU, oracle

import pliant

REPOSITORY = BUILD / "served"


@pytest.fixture(scope="module")
def server():
    with running([sys.executable, EXAMPLE, BUILD / "triton", REPOSITORY]) as started:
        yield started


def test_it_listens_on_loopback_only(server):
    process = Path(f"/proc/{server.process.pid}")
    own = set()
    for file in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # the server may have closed it since
            own.add(os.readlink(file))
    tables = [table.read_text().splitlines()[1:] for table in process.glob("net/tcp*")]
    rows = [line.split() for table in tables for line in table]
    listening = [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own]
    # 127.0.0.1, which gRPC maps into IPv6.
    assert sorted(
        address.removeprefix("0000000000000000FFFF0000") for address in listening
    ) == sorted(f"0100007F:{port:04X}" for port in server.ports.values())


def test_minilm_is_batched_and_piper_is_not(server):
    minilm, piper = (server.client().get_model_config(name).config for name in ("minilm", "piper"))
    assert minilm.max_batch_size > 1 and minilm.HasField("dynamic_batching")
    assert list(minilm.output[0].dims) == [-1, 384]
    assert piper.max_batch_size == 0
    assert "piper: each request runs alone, because input scales" in server.log.read_text()


def test_sixteen_clients_get_right_answers_at_mixed_lengths(server):
    rng = np.random.default_rng(0)
    calls = make_calls(rng, "minilm", 144) + make_calls(rng, "piper", 16)
    rng.shuffle(calls)
    device = "cuda" if HAS_GPU else "cpu"
    engines = {
        name: pliant.load(REPOSITORY / name / "1/model.onnx", device, threads=1)
        for name in dict(calls)
    }
    expected = [engines[name].run(inputs) for name, inputs in calls]
    assert list(map(verdict, send(server, calls), expected)) == ["right"] * len(calls)


def test_the_client_in_the_manual_gets_what_onnx_runtime_gives(server):
    page = (EXAMPLE.parents[1] / "docs/serving.md").read_text()
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    names = {}
    exec(code.replace(":8001", f":{server.ports['grpc']}"), names)
    expected = oracle(REPOSITORY / "minilm/1/model.onnx")(names["arrays"])
    assert snr(expected["last_hidden_state"], names["states"]) > 90
