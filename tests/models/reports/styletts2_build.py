"""MODEL FOLDER: a Builder, an OnnxParser, FP16 and one profile."""

import sys

import tensorrt as trt
from running import run_plan

logger = trt.Logger(trt.Logger.VERBOSE)
builder = trt.Builder(logger)
network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
parser = trt.OnnxParser(network, logger)
with open(sys.argv[1], "rb") as file:
    if not parser.parse(file.read()):
        sys.exit("\n".join(str(parser.get_error(k)) for k in range(parser.num_errors)))
config = builder.create_builder_config()
config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, 1 << 32)
if builder.platform_has_fast_fp16:
    config.set_flag(trt.BuilderFlag.FP16)
profile = builder.create_optimization_profile()
profile.set_shape("ASR", (1, 512, 28), (1, 512, 100), (1, 512, 1106))
for name in ("F0_PRED", "N_PRED"):
    profile.set_shape(name, (1, 56), (1, 200), (1, 2212))
profile.set_shape("REF", (1, 128), (1, 128), (1, 128))
config.add_optimization_profile(profile)
run_plan(builder.build_serialized_network(network, config), sys.argv[2])
