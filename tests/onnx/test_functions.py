"""A model's own functions."""

import numpy as np
import onnx
import pytest
from support import assert_close, check, normal

import pliant

IMPORTS = 'opset_import: ["": 18, "my": 1]'


def with_functions(body, *functions):
    text = f"<ir_version: 9, {IMPORTS}> g (float[B, N] x) => (float[B, N] y) {{{body}}}"
    text += "".join(f'<domain: "my", {IMPORTS}> {function}' for function in functions)
    return onnx.parser.parse_model(text).SerializeToString()


def test_calls_nest_and_hand_on_attributes(tmp_path):
    data = with_functions(
        "t = my.Outer<slope=0.5>(x) u = my.Inner(t) y = my.Outer<slope=3.0>(u)",
        "Inner <a: float = 0.25> (x) => (y) {t = LeakyRelu<alpha: float = @a>(x) y = Add(t, x)}",
        "Outer <slope> (t) => (x) {y = my.Inner<a: float = @slope>(t) x = Sin(y)}",
    )
    x = expected = normal(3, 4)
    for slope, then in [(0.5, np.sin), (0.25, np.positive), (3, np.sin)]:
        expected = then(expected + np.where(expected < 0, expected * slope, expected))
    pliant.load(data, "cpu").save(tmp_path / "saved")
    assert_close(pliant.load(tmp_path / "saved", "cpu").run({"x": x}), {"y": expected})


def test_each_call_has_its_own_loop_and_may_leave_inputs_out():
    data = with_functions(
        "t = my.Twice(x) y = my.Twice(t)",
        """Twice (x, low) => (y) {n = Constant<value_int=2>() c = Constant<value=bool {1}>()
            t = Loop<body=b (int64 i, bool go, float[] a) => (bool on, float[] z) {
                z = Add(a, x) on = Identity(go)
            }>(n, c, x)
            y = Clip(t, low)}""",
    )
    check(data, [{"x": normal(2, 3)}, {"x": normal(1, 9)}])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("F (x) => (y) {y = my.F(x)}", "call themselves"),
        ("F (x) => (y) {y = Unheard(x)}", "Unheard, at .* in the F that makes y"),
        ("F (x) => (y) {z = Neg(x)}", "nothing before it makes"),
        ("F () => (y) {y = Neg(x)}", "more inputs or outputs"),
    ],
)
def test_a_wrong_function_is_refused(function, message):
    with pytest.raises(pliant.Error, match=message):
        pliant.load(with_functions("y = my.F(x)", function), "cpu")
