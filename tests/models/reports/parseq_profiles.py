"""MODEL FOLDER: three profiles through Polygraphy's TrtRunner."""

import sys

from polygraphy.backend.trt import (
    CreateConfig,
    Profile,
    TrtRunner,
    engine_from_network,
    network_from_onnx_path,
)
from running import calls

profiles = [
    Profile().add("images", *[(batch, 3, 32, 128) for batch in batches])
    for batches in [(1, 1, 1), (1, 4, 10), (10, 10, 10)]
]
engine = engine_from_network(network_from_onnx_path(sys.argv[1]), CreateConfig(profiles=profiles))
for index, (inputs, outputs) in enumerate(calls(sys.argv[2])):
    with TrtRunner(engine.create_execution_context(), optimization_profile=index) as runner:
        outputs.update({name: array.copy() for name, array in runner.infer(inputs).items()})
