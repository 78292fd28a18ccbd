"""Checks that includes point one way: each folder uses only itself and the folders below it."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
# From the top. Folders on one level do not use each other.
LEVELS = [
    ["api"],
    ["store", "check"],
    ["exec"],
    ["cpu", "cuda"],
    ["plan"],
    ["loop"],
    ["passes"],
    ["onnx"],
    ["ref"],
    ["ir"],
    ["sym"],
    ["base"],
]
DEPTH = {folder: depth for depth, folders in enumerate(LEVELS) for folder in folders}
CLIENTS = ("cli", "python", "triton")


def allowed(folder: str, header: str) -> bool:
    target = header.split("/")[0]
    if header == "pliant.h":
        return folder in (*CLIENTS, "api")
    if target == folder or (folder, header) == ("python", "native.h"):
        return True
    return folder in DEPTH and DEPTH.get(target, -1) > DEPTH[folder]


def main() -> None:
    faults = []
    for path in sorted(
        [*ROOT.glob("src/**/*.[ch]"), *ROOT.glob("src/**/*.cuh"), *ROOT.glob("python/*.[ch]")]
    ):
        name = path.relative_to(ROOT)
        folder = name.parts[name.parts[0] == "src"]
        headers = re.findall(r'^#include "(.*)"', path.read_text(), re.MULTILINE)
        faults += [
            f"{name} must not include {header}" for header in headers if not allowed(folder, header)
        ]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
