"""Makes `import onnxruntime` give `pliant.ort`."""

import sys

import pliant.ort

sys.modules[__name__] = pliant.ort
