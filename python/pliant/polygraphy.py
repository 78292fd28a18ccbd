"""A runner for Polygraphy, which finds it as the plugin behind `polygraphy run --pliant`."""

import time
from collections.abc import Callable
from typing import Any

from polygraphy.backend.base import BaseRunner
from polygraphy.common import TensorMetadata
from polygraphy.datatype import DataType
from polygraphy.tools.args import ModelArgs, OnnxLoadArgs
from polygraphy.tools.args.base import BaseRunnerArgs
from polygraphy.tools.script import make_invocable

from pliant.engine import load

_Model = str | bytes


class PliantRunner(BaseRunner):
    """Runs an ONNX model or an engine file: a path, bytes, or a function that gives one."""

    def __init__(
        self,
        model: _Model | Callable[[], _Model],
        device: str = "auto",
        precision: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name, prefix="pliant-runner")
        self._model, self._device, self._precision = model, device, precision

    def activate_impl(self) -> None:
        model = self._model() if callable(self._model) else self._model
        self.engine = load(model, self._device, self._precision)

    def get_input_metadata_impl(self) -> Any:
        metadata = TensorMetadata()
        for name, dtype, shape in self.engine.inputs:
            sizes = [-1 if size is None else size for size in shape or ()]
            metadata.add(name, getattr(DataType, dtype.upper()), sizes)
        return metadata

    def infer_impl(self, feed_dict: dict[str, Any]) -> dict[str, Any]:
        start = time.perf_counter()
        outputs = self.engine.run(feed_dict)
        self.inference_time = time.perf_counter() - start
        return outputs

    def deactivate_impl(self) -> None:
        del self.engine


class PliantRunnerArgs(BaseRunnerArgs):
    """
    pliant Inference: running inference with pliant.

    Depends on:

        - ModelArgs
        - OnnxLoadArgs
    """

    def get_name_opt_impl(self) -> tuple[str, str]:
        return "pliant", "pliant"

    def add_parser_args_impl(self) -> None:
        self.group.add_argument(
            "--pliant-device", default="auto", help="auto, cpu, cuda, cuda:N or reference"
        )
        self.group.add_argument("--pliant-precision", choices=["fp32", "tf32", "fp16", "bf16"])

    def parse_impl(self, args: Any) -> None:
        """Read the device and the precision."""
        self.device, self.precision = args.pliant_device, args.pliant_precision

    def add_to_script_impl(self, script: Any) -> None:
        loader = self.arg_groups[OnnxLoadArgs]
        model = (
            loader.add_to_script(script, serialize_model=True)
            if loader.must_use_onnx_loader()
            else self.arg_groups[ModelArgs].path
        )
        script.add_import(imports=["PliantRunner"], frm="pliant.polygraphy")
        script.add_runner(
            make_invocable("PliantRunner", model, device=self.device, precision=self.precision)
        )


def argument_groups() -> list[PliantRunnerArgs]:
    return [PliantRunnerArgs()]
