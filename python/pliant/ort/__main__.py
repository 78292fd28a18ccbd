"""`python -m pliant.ort` runs a program with pliant in place of `onnxruntime`."""

from pathlib import Path

from pliant._launch import launch

launch("pliant.ort", "onnxruntime", Path(__file__).parent / "path")
