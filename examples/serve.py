"""Serves a Piper voice and MiniLM from Triton Inference Server, on loopback only.

Usage: serve.py BACKENDS REPOSITORY [TRITON OPTION ...]

BACKENDS holds pliant/libtriton_pliant.so. The two models are put into the folder REPOSITORY.
"""

import os
import sys
import sysconfig
from pathlib import Path

from huggingface_hub import hf_hub_download

MODELS = {
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
}

# The backend adds the inputs, the outputs and, where it is right, batching.
CONFIG = """backend: "pliant"
instance_group { count: 2 }
parameters { key: "threads" value { string_value: "1" } }
"""


def fill(repository: Path) -> None:
    for name, source in MODELS.items():
        file, config = repository / name / "1/model.onnx", repository / name / "config.pbtxt"
        file.parent.mkdir(parents=True, exist_ok=True)
        if not file.exists():
            file.unlink(missing_ok=True)
            file.symlink_to(hf_hub_download(*source))
        if not config.exists():
            config.write_text(CONFIG)


def triton(backends: Path, repository: Path) -> tuple[list[str], dict[str, str]]:
    """The command and the environment for the server that nvidia-pytriton holds."""
    packages = Path(sysconfig.get_path("platlib"))
    command = [
        str(packages / "pytriton/tritonserver/bin/tritonserver"),
        f"--backend-directory={backends}",
        f"--model-repository={repository}",
        *(f"--{service}-address=127.0.0.1" for service in ("http", "grpc", "metrics")),
    ]
    # A GPU needs NVRTC, and one that pip installed is on no search path.
    libraries = [str(file.parent) for file in packages.glob("nvidia/*/lib/libnvrtc.so.*")]
    libraries.append(os.environ.get("LD_LIBRARY_PATH", ""))
    return command, os.environ | {"LD_LIBRARY_PATH": ":".join(filter(None, libraries))}


if __name__ == "__main__":
    backends, repository = map(Path, sys.argv[1:3])
    fill(repository)
    command, environment = triton(backends, repository)
    os.execve(command[0], command + sys.argv[3:], environment)
