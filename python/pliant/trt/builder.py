"""Turns a network and its settings into an engine."""

import itertools

from pliant._native import Error, version
from pliant.engine import Engine, load
from pliant.trt.basics import TYPE_NAMES, IHostMemory, Scoped, misfit, unsupported
from pliant.trt.config import IBuilderConfig
from pliant.trt.engine import ICudaEngine, device
from pliant.trt.enums import DataType, NetworkDefinitionCreationFlag, TensorFormat, TensorLocation
from pliant.trt.logger import ILogger, report
from pliant.trt.network import INetworkDefinition
from pliant.trt.profiles import IOptimizationProfile, to_note


class Builder(Scoped):
    platform_has_fast_fp16 = True
    platform_has_tf32 = True
    platform_has_fast_int8 = False
    num_DLA_cores = 0
    max_batch_size = 1

    def __init__(self, logger: ILogger) -> None:
        self.logger = logger
        report(logger, f"pliant {version} is standing in for TensorRT", ILogger.WARNING)

    def create_network(self, flags: int = 0) -> INetworkDefinition:
        return INetworkDefinition(int(flags))

    def create_builder_config(self) -> IBuilderConfig:
        return IBuilderConfig()

    def create_optimization_profile(self) -> IOptimizationProfile:
        return IOptimizationProfile()

    def build_engine(
        self, network: INetworkDefinition, config: IBuilderConfig
    ) -> ICudaEngine | None:
        try:
            return ICudaEngine(self._compile(network, config), self.logger)
        except Error as error:
            report(self.logger, error)
            return None

    build_engine_with_config = build_engine

    def build_serialized_network(
        self, network: INetworkDefinition, config: IBuilderConfig
    ) -> IHostMemory | None:
        engine = self.build_engine(network, config)
        return None if engine is None else engine.serialize()

    def _compile(self, network: INetworkDefinition, config: IBuilderConfig) -> Engine:
        if network.source is None or not network.outputs:
            raise Error("the network has no outputs: parse an ONNX model into it first")
        precision = config.precision()
        if precision in ("fp16", "bf16"):
            _require_free_choice(network, precision)
        inputs = [network.describe(tensor.name) for tensor in network.inputs]
        names = {tensor.name for tensor in inputs}
        for name in sorted({name for p in config.profiles for name in p.shapes} - names):
            report(self.logger, f"a profile names {name}, which is no input", ILogger.WARNING)
        # An exporter may have frozen an axis. The engine then still serves that one size.
        for profile, tensor in itertools.product(config.profiles, inputs):
            problems = (misfit(tensor, tuple(shape)) for shape in profile.get_shape(tensor.name))
            if problem := next(filter(None, problems), None):
                report(self.logger, f"in a profile, {problem}; see `pliant check`", ILogger.WARNING)
        if hints := config.hints():
            report(self.logger, f"these have no effect: {', '.join(hints)}", ILogger.INFO)
        # Polygraphy makes up a profile where it is given none, and then checks inputs against it.
        chosen = not type(self.logger).__module__.startswith("polygraphy.")
        return load(
            network.source,
            device(),
            precision,
            types=_changed_types(network),
            outputs=[tensor.name for tensor in network.outputs] if network.is_remarked else (),
            note=to_note(config.profiles, [(t.name, t.shape) for t in network.inputs], chosen),
        )


def _require_free_choice(network: INetworkDefinition, precision: str) -> None:
    if network.get_flag(NetworkDefinitionCreationFlag.STRONGLY_TYPED):
        raise Error(f"a STRONGLY_TYPED network can't have BuilderFlag.{precision.upper()}")
    for layer in network:
        if DataType.FLOAT in layer.demands.values():
            raise unsupported(
                f"a precision for the layer {layer.name} with BuilderFlag.{precision.upper()}: it "
                "chooses for itself which layers stay in fp32"
            )


def _changed_types(network: INetworkDefinition) -> dict[str, str]:
    types = {}
    for tensor in (*network.inputs, *network.outputs):
        if not tensor.allowed_formats >> int(TensorFormat.LINEAR) & 1:
            raise unsupported(f"any format but TensorFormat.LINEAR for {tensor.name}")
        if tensor.location != TensorLocation.DEVICE:
            raise unsupported(f"{tensor.location} for {tensor.name}")
        # An int8 tensor would be scaled by a dynamic range, which is no mere cast.
        is_own = TYPE_NAMES.get(tensor.dtype) == network.describe(tensor.name).dtype
        if not is_own and (tensor.dtype == DataType.INT8 or tensor.dtype not in TYPE_NAMES):
            raise unsupported(f"changing the type of {tensor.name} to {tensor.dtype}")
        if not is_own:
            types[tensor.name] = TYPE_NAMES[tensor.dtype]
    return types
