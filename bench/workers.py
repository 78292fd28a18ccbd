"""Objects that live in processes of their own, so that a crash or a hang costs only one result."""

import contextlib
import importlib
import multiprocessing
import os
import signal
import threading
import time
import traceback
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

# What a method returned, or {"error": why}.
Result = dict[str, Any]

# Each worker is a fork of one process that has imported PyTorch and has not touched the GPU.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["numpy", "torch"])
# Starting a process polls all the others, which two threads must not do at once.
_bookkeeping = threading.Lock()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os.killpg(0, signal.SIGKILL)


def _serve(pipe: Connection, log: Path, kind: str, arguments: tuple[Any, ...]) -> None:
    os.setpgid(0, 0)  # so that stopping it stops the compilers that it starts
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    module, name = kind.split(".")
    job = None
    while True:
        method, parameters = pipe.recv()
        try:
            job = job or getattr(importlib.import_module(module), name)(*arguments)
            result = getattr(job, method)(*parameters) or {}
        except Exception as error:
            traceback.print_exc()
            result = {"error": " ".join(f"{type(error).__name__}: {error}".split())[:300]}
        # Outside the handler, whose traceback keeps the failed call's tensors alive.
        pipe.send((result, "error" not in result or (job is not None and job.recover())))


class Worker:
    """An instance of `kind`, which is "module.Class", made at the first call.

    After an exception, its `recover` method says whether the process is still usable. One that is
    not, or has died, is replaced up to `restarts` times. Running out of time counts twice.
    """

    def __init__(self, log: Path, kind: str, *arguments: Any, restarts: int = 2) -> None:
        self._arguments = (log, kind, arguments)
        self._starts_left = 1 + restarts
        self._running: tuple[BaseProcess, Connection] | None = None
        self._last_error = "stopped"

    def call(self, end: float, method: str, *parameters: Any) -> Result:
        """Never raises, and returns by `end`, a time on the monotonic clock."""
        allowed = end - time.monotonic()
        if allowed <= 0:
            return {"error": "no time was left"}
        if not self._running and not self._starts_left:
            return {"error": f"not tried, after: {self._last_error}"}
        result: Result
        try:
            _, pipe = self._running or self._start()
            pipe.send((method, parameters))
            if pipe.poll(max(end - time.monotonic(), 0)):
                result, usable = pipe.recv()
            else:
                result, usable = {"error": f"stopped after {allowed:.0f} s"}, False
                self._starts_left = max(self._starts_left - 1, 0)
        except (EOFError, OSError):
            result, usable = {"error": f"the process died with status {self._kill()}"}, False
        if not usable:
            self._last_error = result["error"]
            self._kill()
        return result

    def stop(self) -> None:
        """Ends the process for good, and waits until its memory is free."""
        self._starts_left = 0
        self._kill()

    def _start(self) -> tuple[BaseProcess, Connection]:
        self._starts_left -= 1
        with _bookkeeping:
            ours, theirs = _context.Pipe()
            process = _context.Process(target=_serve, args=(theirs, *self._arguments))
            process.start()
            theirs.close()
        self._running = process, ours
        return self._running

    def _kill(self) -> int | None:
        running, self._running = self._running, None
        if not running:
            return None
        process, pipe = running
        assert process.pid
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with _bookkeeping:
            process.kill()  # it may not have made its group yet
            process.join(15)
            pipe.close()
            return process.exitcode
