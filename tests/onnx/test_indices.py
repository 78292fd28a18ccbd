"""Indices that come from data are checked on each device."""

import numpy as np
import pytest
from support import assert_close, model, normal, oracle

import pliant

BODIES = {
    "GatherElements": "y = GatherElements(x, i)",
    "GatherND": "y = GatherND(x, i)",
    "ScatterElements": "y = ScatterElements(x, i, one)",
    "ScatterND": "y = ScatterND(x, i, row)",
    "loss": 'f = Reshape(i, flat) y = NegativeLogLikelihoodLoss<reduction="none">(row, f)',
}


@pytest.mark.parametrize("name", BODIES)
def test_a_bad_index_is_an_error_and_the_engine_still_works(device, name):
    data = model(
        "float[N, 4] x, int64[1, 1] i", BODIES[name], one=[[9.0]], row=normal(1, 4), flat=[1]
    )
    engine, x = pliant.load(data, device), normal(4, 4)
    for bad in [4, -5, 2**32, 2**63 - 1, -(2**63)]:
        with pytest.raises(pliant.Error, match="out of range"):
            engine.run({"x": x, "i": np.array([[bad]])})
    inputs = {"x": x, "i": np.array([[3]])}
    assert_close(engine.run(inputs), oracle(data)(inputs))
