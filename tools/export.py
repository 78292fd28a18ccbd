"""Exports the graphs of targets.py into the models folder. Files that exist are kept.

NAME.onnx comes from the legacy exporter, as its user made it, and so does each NAME.VARIANT.onnx.
NAME.dynamo.onnx comes from the dynamo exporter, for the targets that it can export.
"""

import argparse
import time
import warnings
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
from models import cached
from targets import TARGETS, Target, Variant, quiet


def _fold_constants(path: Path) -> None:
    from onnxscript import optimizer

    model = onnx.load(path)
    optimizer.fold_constants(model, onnx_shape_inference=True)
    optimizer.remove_unused_nodes(model)
    onnx.save(model, path)


def _write(target: Target, variant: Variant, path: Path) -> None:
    import torch

    if variant.construct is not None:
        target = replace(target, construct=variant.construct)
    axes = target.dynamic_axes if variant.dynamic_axes is None else variant.dynamic_axes
    example = target.inputs(variant.traced_size or target.traced_size)
    options: dict[str, Any] = {"dynamic_axes": axes, "opset_version": 17}
    if variant.dynamo:
        options = {"dynamic_shapes": tuple(map(axes.get, example)), "external_data": False}
    module = target.build()
    with torch.no_grad(), quiet() if variant.quiet else nullcontext():
        torch.onnx.export(
            module,
            tuple(map(torch.from_numpy, example.values())),
            str(path),
            input_names=target.input_names,
            output_names=target.output_names,
            dynamo=variant.dynamo,
            verbose=False,
            **options,
        )
    if variant.fold_constants:
        _fold_constants(path)
    if target.infer_shapes and not variant.dynamo:
        onnx.save(onnx.shape_inference.infer_shapes(onnx.load(path)), path)


def export(name: str, variant: str = "") -> Path:
    """The path of the user's file or of a variant, which is written first if it is missing."""
    target = TARGETS[name]
    options = target.variants[variant] if variant else Variant()
    with warnings.catch_warnings():
        # The upstream code draws hundreds of warnings from the tracer.
        warnings.simplefilter("ignore")
        return cached(
            f"{name}.{variant}" if variant else name, lambda path: _write(target, options, path)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(TARGETS)}")
    parser.add_argument("--no-dynamo", action="store_true", help="skip the slower exporter")
    options = parser.parse_args()
    for name in options.names:
        if name not in TARGETS:
            parser.error(f"no target is named {name}; choose from {', '.join(TARGETS)}")
    for name in options.names or TARGETS:
        for suffix, variant in {"": Variant(), **TARGETS[name].variants}.items():
            if not (variant.dynamo and options.no_dynamo):
                start = time.monotonic()
                path = export(name, suffix)
                print(f"{path} ({time.monotonic() - start:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
