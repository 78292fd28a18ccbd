"""Classes that programs derive from as they are imported, whether or not they go on to use them.

pliant calls none of them. A build with a calibrator is refused.
"""


class IInt8Calibrator:
    pass


class IProfiler:
    pass


class IProgressMonitor:
    pass


IInt8EntropyCalibrator = IInt8EntropyCalibrator2 = IInt8Calibrator
IInt8LegacyCalibrator = IInt8MinMaxCalibrator = IInt8Calibrator
Profiler = IProfiler
