"""Loggers. As in TensorRT, most failures are logged, and give None or False."""

import sys
import time

from pliant.trt import enums
from pliant.trt.basics import Scoped


class ILogger(Scoped):
    Severity = enums.Severity
    INTERNAL_ERROR = enums.Severity.INTERNAL_ERROR
    ERROR = enums.Severity.ERROR
    WARNING = enums.Severity.WARNING
    INFO = enums.Severity.INFO
    VERBOSE = enums.Severity.VERBOSE

    def log(self, severity: enums.Severity, msg: str) -> None:
        raise NotImplementedError("a subclass of ILogger must define log")


class Logger(ILogger):
    min_severity = enums.Severity.WARNING

    def __init__(self, min_severity: enums.Severity = enums.Severity.WARNING) -> None:
        self.min_severity = min_severity

    def log(self, severity: enums.Severity, msg: str) -> None:
        if int(severity) <= int(self.min_severity):
            stamp = time.strftime("%m/%d/%Y-%H:%M:%S")
            print(f"[{stamp}] [TRT] [{'FEWIV'[int(severity)]}] {msg}", file=sys.stderr)


def report(logger: ILogger, message: object, severity: enums.Severity = ILogger.ERROR) -> None:
    logger.log(severity, f"[pliant] {message}")
