"""Independent branches, which run side by side at small sizes and in order at large ones."""

from support import HAS_GPU, check, model, normal

BODY = " ".join(
    f"a{k} = Mul(x, s{k}) b{k} = Softmax(a{k}) c{k} = Softmax<axis=0>(b{k})" for k in range(5)
)
DATA = model(
    "float[N, 2048] x",
    BODY + " y = Sum(c0, c1, c2, c3, c4)",
    **{f"s{k}": k + 1.0 for k in range(5)},
)


def test_branches_are_right_at_sizes_that_go_up_and_down():
    # From 2048 rows, a tensor has 16 MiB.
    rows = [3, 40, 2, *([2100, 7, 2047, 5000, 2048, 600] if HAS_GPU else []), 41]
    check(DATA, [{"x": normal(count, 2048)} for count in rows], "cuda")
