"""Makes `import onnxruntime` give `pliant.ort`."""

import sys

import pliant.ort

sys.modules[__name__] = pliant.ort
# Programs also import its names from the private modules that define them.
for inner in ("", "._pybind_state", ".onnxruntime_inference_collection"):
    sys.modules[f"onnxruntime.capi{inner}"] = pliant.ort
sys.modules["onnxruntime.capi.onnxruntime_pybind11_state"] = pliant.ort
