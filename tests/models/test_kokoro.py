"""Kokoro against ONNX Runtime, on each side of its STFT.

It takes the phase of bins that are zero but for rounding, so ONNX Runtime's own audio changes
entirely when the style moves by one bit. Its vocoder is therefore given pliant's spectrum.
"""

import numpy as np
import onnx
import onnxruntime
import pytest
from models import KOKORO, snr
from support import HAS_GPU

import pliant

SETTINGS = [("cpu", "fp32")] + [("cuda", p) for p in ("fp32", "fp16") if HAS_GPU]


@pytest.mark.parametrize(("device", "precision"), SETTINGS)
def test_the_pitch_and_the_vocoder_match(device, precision):
    proto = onnx.load(KOKORO.path())
    (stft,) = (node for node in proto.graph.node if node.op_type == "STFT")
    (phase,) = (node for node in proto.graph.node if node.name.endswith("l_sin_gen/CumSum"))
    proto.graph.output.add().name = phase.output[0]
    proto.graph.output.add().name = stft.output[0]
    engine = pliant.load(proto.SerializeToString(), device, precision)
    stft.CopyFrom(onnx.helper.make_node("Identity", ["spectrum"], stft.output))
    proto.graph.input.append(onnx.helper.make_tensor_value_info("spectrum", 1, None))
    peer = onnxruntime.InferenceSession(proto.SerializeToString(), None, ["CPUExecutionProvider"])
    for tokens in (8, 20, 77, 200):
        inputs = KOKORO.inputs((tokens,))
        audio, phases, spectrum = engine.run(inputs).values()
        expected = peer.run(None, inputs | {"spectrum": spectrum})
        figures = snr(expected[0], audio), snr(expected[1], phases)
        print(f"\nkokoro, {device}, {precision}, {tokens} tokens, dB: {np.round(figures, 1)}")
        assert figures[0] >= (60 if precision == "fp32" else 27.6) and figures[1] >= 80
    assert engine.variant_count == 1
