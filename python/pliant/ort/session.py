"""Sessions."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from pliant._native import version
from pliant.engine import TensorInfo, load
from pliant.ort.options import LOG, RunOptions, SessionOptions

_CPU, _CUDA, _TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))
_Options = Mapping[str, Any]
_Providers = Sequence[str | tuple[str, _Options]]


class NodeArg(NamedTuple):
    name: str
    type: str
    shape: list[int | None]


def get_available_providers() -> list[str]:
    """Those that may be asked for. As in ONNX Runtime, that does not promise a GPU."""
    return [_CUDA, _CPU]


def _describe(tensor: TensorInfo) -> NodeArg:
    dtype = {"float32": "float", "float64": "double"}.get(tensor.dtype, tensor.dtype)
    return NodeArg(tensor.name, f"tensor({dtype})", list(tensor.shape or ()))


def _is_on(value: object) -> bool:
    return str(value).lower() in ("1", "true")


def _choose(
    providers: _Providers, provider_options: Sequence[_Options] | None
) -> tuple[str, _Options]:
    """The first provider that pliant has."""
    if provider_options is not None and len(provider_options) != len(providers):
        raise ValueError("providers and provider_options must have the same length")
    for position, provider in enumerate(providers):
        given = provider_options[position] if provider_options else {}
        name, options = (provider, given) if isinstance(provider, str) else provider
        if name in (_CPU, _CUDA, _TENSORRT):
            return name, options
        LOG.warning("pliant has no %s", name)
    return _CPU, {}


class InferenceSession:
    """Any number of threads may use one at once."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: _Providers | None = None,
        provider_options: Sequence[_Options] | None = None,
        **hints: object,
    ) -> None:
        self._source = path_or_bytes
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._options = sess_options or SessionOptions()
        self.set_providers(providers, provider_options)

    def set_providers(
        self,
        providers: _Providers | None = None,
        provider_options: Sequence[_Options] | None = None,
    ) -> None:
        name, options = _choose(providers or [_CPU], provider_options)
        ordinal = int(options.get("device_id", 0))
        device = "cpu" if name == _CPU else f"cuda:{ordinal}" if ordinal else "auto"
        precision = "tf32" if name != _CPU and _is_on(options.get("use_tf32", 1)) else "fp32"
        if name == _TENSORRT and _is_on(options.get("trt_fp16_enable")):
            precision = "fp16"
        threads = self._options.intra_op_num_threads or None
        self._engine = engine = load(self._source, device, precision, threads)
        if engine.fallback:
            LOG.warning("pliant runs on the CPU, not on %s: %s", name, engine.fallback)
        LOG.info("pliant %s is standing in for ONNX Runtime, on %s", version, engine.device)
        used = {name: dict(options)} if engine.device.startswith("cuda") else {}
        self._providers: dict[str, dict[str, Any]] = used | {_CPU: {}}

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, Any]]:
        return dict(self._providers)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_inputs(self) -> list[NodeArg]:
        return [_describe(tensor) for tensor in self._engine.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_describe(tensor) for tensor in self._engine.outputs]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[NDArray[Any]]:
        """Give the named outputs, or all of them."""
        engine = self._engine
        if missing := [tensor.name for tensor in engine.inputs if tensor.name not in input_feed]:
            raise ValueError(f"the input feed lacks {', '.join(missing)}")
        outputs = engine.run(input_feed)
        if not output_names:
            return list(outputs.values())
        if unknown := [name for name in output_names if name not in outputs]:
            raise ValueError(f"the model has no output {unknown[0]}, only {', '.join(outputs)}")
        return [outputs[name] for name in output_names]
