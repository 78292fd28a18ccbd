"""A build's settings. Most tune TensorRT's search for kernels, which pliant does not have."""

from typing import Any

from pliant.trt.basics import IHostMemory, Scoped, unsupported
from pliant.trt.enums import (
    BuilderFlag,
    DeviceType,
    EngineCapability,
    HardwareCompatibilityLevel,
    MemoryPoolType,
    PreviewFeature,
    ProfilingVerbosity,
)
from pliant.trt.profiles import IOptimizationProfile

_USED = (BuilderFlag.FP16, BuilderFlag.BF16, BuilderFlag.TF32)
_REFUSED = (
    BuilderFlag.REFIT,
    BuilderFlag.REFIT_IDENTICAL,
    BuilderFlag.REFIT_INDIVIDUAL,
    BuilderFlag.STRIP_PLAN,
    BuilderFlag.SAFETY_SCOPE,
    BuilderFlag.WEIGHT_STREAMING,
)


class ITimingCache(Scoped):
    """pliant times no kernels, so a cache stays as it came."""

    def __init__(self, data: bytes) -> None:
        self._data = bytes(data)

    def serialize(self) -> IHostMemory:
        return IHostMemory(self._data)

    def combine(self, input_cache: "ITimingCache", ignore_mismatch: bool) -> bool:
        self._data = self._data or input_cache._data
        return True


class IBuilderConfig(Scoped):
    builder_optimization_level = 3
    avg_timing_iterations = 1
    max_aux_streams = -1
    max_workspace_size = 0
    profiling_verbosity = ProfilingVerbosity.LAYER_NAMES_ONLY
    hardware_compatibility_level = HardwareCompatibilityLevel.NONE
    engine_capability = EngineCapability.STANDARD
    default_device_type = DeviceType.GPU
    DLA_core = -1
    int8_calibrator: Any = None

    def __init__(self) -> None:
        self.flags = 1 << int(BuilderFlag.TF32)
        self.profiles: list[IOptimizationProfile] = []
        self._limits: dict[MemoryPoolType, int] = {}
        self._features: dict[PreviewFeature, bool] = {}
        self._tactic_sources = 0
        self._cache: ITimingCache | None = None

    def set_flag(self, flag: BuilderFlag) -> None:
        self.flags |= 1 << int(flag)

    def clear_flag(self, flag: BuilderFlag) -> None:
        self.flags &= ~(1 << int(flag))

    def get_flag(self, flag: BuilderFlag) -> bool:
        return bool(self.flags >> int(flag) & 1)

    def add_optimization_profile(self, profile: IOptimizationProfile) -> int:
        self.profiles.append(profile)
        return len(self.profiles) - 1

    @property
    def num_optimization_profiles(self) -> int:
        return len(self.profiles)

    def set_memory_pool_limit(self, pool: MemoryPoolType, pool_size: int) -> None:
        self._limits[pool] = pool_size

    def get_memory_pool_limit(self, pool: MemoryPoolType) -> int:
        return self._limits.get(pool, 0)

    def set_preview_feature(self, feature: PreviewFeature, enable: bool) -> None:
        self._features[feature] = enable

    def get_preview_feature(self, feature: PreviewFeature) -> bool:
        return self._features.get(feature, False)

    def set_tactic_sources(self, tactic_sources: int) -> bool:
        self._tactic_sources = tactic_sources
        return True

    def get_tactic_sources(self) -> int:
        return self._tactic_sources

    def create_timing_cache(self, serialized_timing_cache: bytes) -> ITimingCache:
        return ITimingCache(serialized_timing_cache)

    def set_timing_cache(self, cache: ITimingCache, ignore_mismatch: bool) -> bool:
        self._cache = cache
        return True

    def get_timing_cache(self) -> ITimingCache | None:
        return self._cache

    def precision(self) -> str:
        """pliant's name for the lowest that the flags allow. Fails on what is not a mere hint."""
        for flag in _REFUSED:
            if self.get_flag(flag):
                raise unsupported(str(flag))
        if self.int8_calibrator is not None:
            raise unsupported("int8_calibrator; quantise the ONNX model instead")
        if self.default_device_type == DeviceType.DLA:
            raise unsupported("DeviceType.DLA")
        if self.engine_capability != EngineCapability.STANDARD:
            raise unsupported(str(self.engine_capability))
        return next((flag.name.lower() for flag in _USED if self.get_flag(flag)), "fp32")

    def hints(self) -> list[str]:
        """What was set, and has no effect."""
        return [
            *(str(flag) for flag in BuilderFlag if self.get_flag(flag) and flag not in _USED),
            *(str(hint) for hint in (*self._limits, *self._features)),
            *(name for name in vars(self) if name[0] != "_" and name not in ("flags", "profiles")),
            *(["the tactic sources"] if self._tactic_sources else []),
            *(["the timing cache"] if self._cache else []),
        ]
