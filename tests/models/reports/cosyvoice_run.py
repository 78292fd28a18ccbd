"""PLAN FOLDER: ignores what set_input_shape returns, binds by index, and writes over x."""

import sys

import tensorrt as trt
from polygraphy.cuda import DeviceArray, Stream
from running import calls

with open(sys.argv[1], "rb") as file:
    engine = trt.Runtime(trt.Logger(trt.Logger.INFO)).deserialize_cuda_engine(file.read())
context, stream = engine.create_execution_context(), Stream()
for inputs, outputs in calls(sys.argv[2]):
    held = []
    for name in ("x", "mask", "mu", "t", "spks", "cond"):
        context.set_input_shape(name, inputs[name].shape)
        held.append(DeviceArray(inputs[name].shape, inputs[name].dtype).copy_from(inputs[name]))
    for index, array in enumerate([*held, held[0]]):
        context.set_tensor_address(engine.get_tensor_name(index), array.ptr)
    assert context.execute_async_v3(stream.ptr) is True
    stream.synchronize()
    outputs["estimator_out"] = held[0].numpy()
