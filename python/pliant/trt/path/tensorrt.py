"""Makes `import tensorrt` give `pliant.trt`."""

import sys

import pliant.trt

sys.modules[__name__] = sys.modules["tensorrt.tensorrt"] = pliant.trt
