"""Sends requests of mixed lengths to the server of `make serve` from 16 clients at once.

Every answer is checked against a direct call, and the server's CPU time is compared with that of
those calls. Usage: serving.py BACKENDS REPOSITORY [REQUESTS]
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tritonclient.grpc
import tritonclient.http
from models import MODELS, Inputs, snr
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import pliant

EXAMPLE = Path(__file__).parents[1] / "examples/serve.py"
CLIENTS = 16
PROTOCOLS = {"http": tritonclient.http, "grpc": tritonclient.grpc}
# Per model: its share of the requests, its shortest and its longest input.
MIX = {"minilm": (0.9, 4, 64), "piper": (0.1, 5, 40)}
ROUNDS = 10
MOST_COST = 1.2

Call = tuple[str, Inputs]


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    ports: dict[str, int]
    log: Path

    def client(self, protocol: str = "grpc") -> Any:
        return PROTOCOLS[protocol].InferenceServerClient(f"127.0.0.1:{self.ports[protocol]}")

    def has_started(self) -> bool:
        """Triton logs that a service has started before that service's thread listens."""
        if b"Started Metrics Service" not in self.log.read_bytes():
            return False
        try:
            for port in self.ports.values():
                socket.create_connection(("127.0.0.1", port)).close()
        except ConnectionRefusedError:
            return False
        return True

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def free_ports() -> dict[str, int]:
    with contextlib.ExitStack() as stack:
        return {
            service: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for service in ("http", "grpc", "metrics")
        }


@contextlib.contextmanager
def running(command: list[str], environment: dict[str, str] | None = None) -> Iterator[Server]:
    """Starts a server on free ports. It must last to the end, and then stop cleanly."""
    ports = free_ports()
    options = [f"--{service}-port={port}" for service, port in ports.items()]
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(command + options, env=environment, stdout=log, stderr=log)
        server = Server(process, ports, Path(log.name))
        try:
            deadline = time.monotonic() + 600
            while not server.has_started():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"the server did not start:\n{server.log.read_text()}")
                time.sleep(0.05)
            yield server
            process.terminate()
            if process.wait(60):
                raise RuntimeError(f"the server failed:\n{server.log.read_text()}")
        finally:
            process.kill()
            process.wait()


def to_triton(inputs: Inputs, protocol: str = "grpc") -> list[Any]:
    tensors = []
    for name, x in inputs.items():
        tensors.append(PROTOCOLS[protocol].InferInput(name, x.shape, np_to_triton_dtype(x.dtype)))
        tensors[-1].set_data_from_numpy(x)
    return tensors


def make_calls(rng: np.random.Generator, name: str, count: int) -> list[Call]:
    model, (_, shortest, longest) = MODELS[name], MIX[name]
    lengths = rng.integers(shortest, longest + 1, count)
    return [(name, model.make_inputs(rng, (*model.least[:-1], int(n)))) for n in lengths]


def send(server: Server, calls: list[Call]) -> list[Any]:
    """The result of each call, or None. Half of the clients use HTTP, and half gRPC."""
    results: list[Any] = [None] * len(calls)

    def work(number: int) -> None:
        protocol = list(PROTOCOLS)[number % 2]
        with server.client(protocol) as client:
            for k in range(number, len(calls), CLIENTS):
                name, inputs = calls[k]
                try:
                    results[k] = client.infer(name, to_triton(inputs, protocol))
                except InferenceServerException as error:
                    print(error, file=sys.stderr)

    with ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(work, range(CLIENTS)))
    return results


def verdict(result: Any, expected: Inputs) -> str:
    if result is None:
        return "lost"
    for name, wanted in expected.items():
        actual = result.as_numpy(name)
        if actual is None or actual.shape != wanted.shape or not snr(wanted, actual) > 90:
            return "wrong"
    return "right"


def measure(server: Server, repository: Path, name: str, count: int) -> bool:
    """The two take turns on the same calls, so that both meet the same load on the machine."""
    engine = pliant.load(repository / name / "1/model.onnx", threads=1)
    rng = np.random.default_rng(0)
    verdicts: Counter[str] = Counter()
    served = direct = 0.0
    for part in range(ROUNDS):
        calls = make_calls(rng, name, len(range(part, count, ROUNDS)))
        served -= server.cpu_seconds()
        results = send(server, calls)
        served += server.cpu_seconds()
        direct -= time.thread_time()
        expected = [engine.run(inputs) for _, inputs in calls]
        direct += time.thread_time()
        verdicts.update(map(verdict, results, expected))
    runs = server.client().get_inference_statistics(name).model_stats[0].execution_count
    print(
        f"{name} on {engine.device}: {count} requests in {runs} runs, {verdicts['lost']} lost,"
        f" {verdicts['wrong']} wrong; CPU time for each: {1e3 * served / count:.2f} ms served,"
        f" {1e3 * direct / count:.2f} ms direct, ratio {served / direct:.2f}"
    )
    return verdicts["right"] == count and served <= MOST_COST * direct


def main(backends: str, repository: str, requests: str = "10000") -> None:
    with running([sys.executable, str(EXAMPLE), backends, repository]) as server:
        passed = [
            measure(server, Path(repository), name, round(share * int(requests)))
            for name, (share, _, _) in MIX.items()
        ]
    if not all(passed):
        sys.exit(f"every answer must be right, and each ratio at most {MOST_COST}")


if __name__ == "__main__":
    main(*sys.argv[1:])
