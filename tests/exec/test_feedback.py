"""In C, an output that lies in the context's own memory may be the next run's input."""

import ctypes

import numpy as np
from support import BUILD, Tensor, model

library = ctypes.CDLL(BUILD / "libpliant.so")


def test_an_output_that_is_fed_back_outlives_a_variant_that_fails_late():
    data = model(
        "float[N] x",
        "y = Neg(x) m = ReduceMax<keepdims=0>(y) c = Greater(m, zero) z = If(c) <"
        " then_branch = a () => (float r) { r = ReduceSum<keepdims=0>(x) },"
        " else_branch = b () => (float[N] s) { s = Abs(x) }>",
        "y z",
        zero=0.0,
    )
    engine, context, outputs = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.POINTER(Tensor)()
    options, size = (ctypes.c_char_p * 32)(b"cpu"), ctypes.c_size_t(len(data))
    assert not library.pliant_engine_load_bytes(data, size, options, ctypes.byref(engine))
    assert not library.pliant_context_create(engine, ctypes.byref(context))
    x = np.arange(1, 101, dtype=np.float32)
    fed = Tensor(b"x", 1, 1, x.shape, x.ctypes.data)
    for sign in (-1, 1, -1, 1):
        assert not library.pliant_run(context, ctypes.byref(fed), 1, None, ctypes.byref(outputs))
        fed.data = outputs[0].data
        y = np.frombuffer(ctypes.string_at(fed.data, x.nbytes), x.dtype)
        np.testing.assert_array_equal(y, sign * x)
    library.pliant_context_free(context)
    library.pliant_engine_free(engine)
