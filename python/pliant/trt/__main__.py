"""`python -m pliant.trt` runs a program with pliant in place of `tensorrt`."""

from pathlib import Path

from pliant._launch import launch

launch("pliant.trt", "tensorrt", Path(__file__).parent / "path")
