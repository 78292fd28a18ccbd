"""Sessions."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from pliant import _native
from pliant.engine import TensorInfo, load
from pliant.ort import driver
from pliant.ort.binding import IOBinding
from pliant.ort.options import LOG, RunOptions, SessionOptions
from pliant.ort.value import OrtValue, type_text

_CPU, _CUDA, _TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))
_Options = Mapping[str, Any]
_Providers = Sequence[str | tuple[str, _Options]]


class NodeArg(NamedTuple):
    name: str
    type: str
    shape: list[int | str | None]


class ModelMetadata(NamedTuple):
    producer_name: str
    graph_name: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def get_available_providers() -> list[str]:
    """Those that may be asked for. As in ONNX Runtime, that does not promise a GPU."""
    return [_TENSORRT, _CUDA, _CPU]


def get_device() -> str:
    return "GPU" if driver.has_gpu() else "CPU"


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
        for name in ("optimized_model_filepath", "enable_profiling"):
            if getattr(self._options, name):
                LOG.warning("%s has no effect on pliant, and no file is written", name)
        self.set_providers(providers, provider_options)

    def set_providers(
        self,
        providers: _Providers | None = None,
        provider_options: Sequence[_Options] | None = None,
    ) -> None:
        name, options = _choose(providers or [_CPU], provider_options)
        ordinal = int(options.get("device_id", 0))
        device = (
            "cpu" if name == _CPU else f"cuda:{ordinal}" if ordinal and driver.has_gpu() else "auto"
        )
        precision = "tf32" if name != _CPU and _is_on(options.get("use_tf32", 1)) else "fp32"
        if name == _TENSORRT and _is_on(options.get("trt_fp16_enable")):
            precision = "fp16"
        threads = self._options.intra_op_num_threads or None
        self._engine = engine = load(self._source, device, precision, threads)
        if engine.fallback:
            LOG.warning("pliant runs on the CPU, not on %s: %s", name, engine.fallback)
        LOG.info("pliant %s is standing in for ONNX Runtime, on %s", _native.version, engine.device)
        self._gpu = ordinal if engine.device.startswith("cuda") else None
        self._stream = int(options.get("user_compute_stream", 0))
        self._idle_contexts: list[object] = []
        used = {} if self._gpu is None else {name: dict(options)}
        self._provider_options: dict[str, dict[str, Any]] = used | {_CPU: {}}
        self._providers = list(self._provider_options)

    def disable_fallback(self) -> None:
        """A run that fails is never tried again on another provider."""

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, Any]]:
        return dict(self._provider_options)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def _describe(self, position: int, tensor: TensorInfo) -> NodeArg:
        shape = [
            _native.axis_name(self._engine._handle, position, axis) or None
            if size is None
            else size
            for axis, size in enumerate(tensor.shape or ())
        ]
        return NodeArg(tensor.name, type_text(tensor.dtype), shape)

    def get_inputs(self) -> list[NodeArg]:
        return [self._describe(*item) for item in enumerate(self._engine.inputs)]

    def get_outputs(self) -> list[NodeArg]:
        engine = self._engine
        return [self._describe(*item) for item in enumerate(engine.outputs, len(engine.inputs))]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return []

    def get_modelmeta(self) -> ModelMetadata:
        (producer, graph, domain, text), version, keys, values = _native.metadata(
            self._engine._handle
        )
        return ModelMetadata(
            producer, graph, domain, text, version, dict(zip(keys, values, strict=True))
        )

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if iobinding._engine is not self._engine:
            raise ValueError("the binding is of another session, or older than set_providers")
        iobinding._run(run_options._cancel if run_options else None)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        outputs = self.run(output_names, input_dict_ort_values, run_options)
        return [OrtValue.ortvalue_from_numpy(array) for array in outputs]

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
        outputs = engine.run(
            {name: v.numpy() if isinstance(v, OrtValue) else v for name, v in input_feed.items()},
            cancel=run_options._cancel if run_options else None,
        )
        if not output_names:
            return [outputs[tensor.name] for tensor in engine.outputs]
        if unknown := [name for name in output_names if name not in outputs]:
            raise ValueError(f"the model has no output {unknown[0]}, only {', '.join(outputs)}")
        return [outputs[name] for name in output_names]
