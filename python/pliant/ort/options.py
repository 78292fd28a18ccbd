"""ONNX Runtime's settings. Only `terminate`, the threads and the log's level have an effect."""

import enum
import logging
import threading

LOG = logging.getLogger("pliant.ort")


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1


class SessionOptions:
    intra_op_num_threads = 0
    inter_op_num_threads = 0
    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode = ExecutionMode.ORT_SEQUENTIAL
    log_severity_level = 2
    enable_cpu_mem_arena = True
    enable_mem_pattern = True
    enable_profiling = False
    optimized_model_filepath = ""

    def add_session_config_entry(self, key: str, value: str) -> None:
        LOG.info("%s has no effect on pliant", key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        LOG.info("a size for the axis %s has no effect on pliant", name)


class RunOptions:
    log_severity_level = 2

    def __init__(self) -> None:
        self._cancel = threading.Event()

    @property
    def terminate(self) -> bool:
        """While this is true, every run with these options raises `pliant.Stopped`."""
        return self._cancel.is_set()

    @terminate.setter
    def terminate(self, value: bool) -> None:
        (self._cancel.set if value else self._cancel.clear)()

    def add_run_config_entry(self, key: str, value: str) -> None:
        LOG.info("%s has no effect on pliant", key)


def set_default_logger_severity(level: int) -> None:
    """From 0 for everything to 4 for only what is fatal."""
    LOG.setLevel(logging.DEBUG + 10 * level)
