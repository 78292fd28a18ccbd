"""On a terminal, a long build shows how far it has come."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

ERASE_LINE = "\r\033[K"


@contextmanager
def display() -> Iterator[Callable[[str, int, int], None]]:
    start = time.monotonic()
    due, shown = start + 1, False

    def show(step: str, done: int, total: int) -> None:
        nonlocal due, shown
        now = time.monotonic()
        if now >= due and sys.stderr and sys.stderr.isatty():
            count = f", {done} of {total}" if total > 1 else ""
            line = f"{ERASE_LINE}pliant, {now - start:.0f} s: {step}{count}"
            print(line, end="", file=sys.stderr, flush=True)
            due, shown = now + 0.1, True

    try:
        yield show
    finally:
        if shown:
            print(ERASE_LINE, end="", file=sys.stderr, flush=True)
