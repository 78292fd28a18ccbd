"""Runs a plan on the inputs in FOLDER/N.in.npz, and saves the outputs as FOLDER/N.out.npz."""

from pathlib import Path

import numpy as np


def calls(folder):
    """Yields each call's inputs, and a dictionary to put its outputs in."""
    for path in sorted(Path(folder).glob("*.in.npz")):
        outputs = {}
        yield dict(np.load(path)), outputs
        np.savez(path.with_name(path.name.replace(".in.", ".out.")), **outputs)


def run_plan(plan, folder):
    from polygraphy.backend.trt import EngineFromBytes, TrtRunner

    with TrtRunner(EngineFromBytes(plan)) as runner:
        for inputs, outputs in calls(folder):
            outputs.update(runner.infer(inputs))


if __name__ == "__main__":
    import sys

    run_plan(Path(sys.argv[1]).read_bytes(), sys.argv[2])
