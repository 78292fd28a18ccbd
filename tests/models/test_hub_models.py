"""Text, speech and detection models, at several shapes from one engine, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from hub_models import HUB_MODELS, path_of
from models import snr
from support import HAS_GPU, oracle

import pliant

pytestmark = pytest.mark.parametrize("device", ["cpu", *(["cuda"] if HAS_GPU else [])])


@pytest.mark.parametrize("name", [name for name in HUB_MODELS if name != "minilm_int8"])
def test_a_model_matches_onnx_runtime(name, device):
    model, path = HUB_MODELS[name], path_of(name)
    engine, expected = pliant.load(path, device), oracle(path)
    for size in model.sizes:
        inputs = model.inputs(size)
        pairs = zip(engine.run(inputs).values(), expected(inputs).values(), strict=True)
        assert min(snr(wanted, actual) for actual, wanted in pairs) >= 60, size
    assert engine.variant_count == 1


def test_a_quantised_model_matches_until_a_value_rounds_the_other_way(device):
    """A float's last bit can move a quantised value by one, and later layers magnify that.

    So whatever comes before the first such value must be equal, and it must be off by just one.
    """
    model, proto = HUB_MODELS["minilm_int8"], onnx.load(path_of("minilm_int8"))
    names = [n.output[0] for n in proto.graph.node if n.op_type == "DynamicQuantizeLinear"]
    proto.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    data = proto.SerializeToString()
    engine, expected = pliant.load(data, device), oracle(data)
    ratios = []
    for size in model.sizes:
        actual, wanted = engine.run(model.inputs(size)), expected(model.inputs(size))
        errors = (np.abs(actual[name].astype(int) - wanted[name]) for name in names)
        first = next((error for error in errors if error.any()), None)
        if first is None:
            ratios.append(snr(wanted["last_hidden_state"], actual["last_hidden_state"]))
        else:
            assert first.max() == 1 and first.sum() <= 1 + first.size // 10000, size
    assert ratios and min(ratios) >= 60
