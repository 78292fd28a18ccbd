"""MODEL PLAN: a build with batches above 1, whose output's length comes from random numbers."""

import sys

import tensorrt as trt

logger = trt.Logger()
flags = 1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH)
with (
    trt.Builder(logger) as builder,
    builder.create_network(flags) as network,
    trt.OnnxParser(network, logger) as parser,
    builder.create_builder_config() as config,
):
    assert parser.parse_from_file(sys.argv[1])
    config.flags |= 1 << int(trt.BuilderFlag.DEBUG)
    profile = builder.create_optimization_profile()
    for name in ("text", "length_scale"):
        profile.set_shape(name, min=(1, 1), opt=(1, 150), max=(8, 400))
    profile.set_shape("text_lengths", min=(1,), opt=(1,), max=(8,))
    profile.set_shape("speakers", min=(1, 1), opt=(1, 10), max=(8, 50))
    config.add_optimization_profile(profile)
    with builder.build_serialized_network(network, config) as plan, open(sys.argv[2], "wb") as file:
        file.write(plan)
