"""Swaps and writes to temporaries are told by bytecode, which differs in each release of Python.

Every statement runs as a module's code and as a function's, often enough to be specialised.
"""

import textwrap

import pytest

from support.helpers import refused, same
from widend import nd


@pytest.fixture(params=["module", "function"])
def compiled(request):
    def compile_body(body):
        if request.param == "module":
            code = compile(body, "<test>", "exec")
            return lambda x: exec(code, {"nd": nd, "x": x, "i": 0, "j": 1})
        names = {"nd": nd}
        exec(f"def run(x, i=0, j=1):\n{textwrap.indent(body, '    ')}", names)
        return names["run"]

    return compile_body


def rows():
    return nd.arange(4).reshape(4, 1).tile((1, 2))


@pytest.mark.parametrize(
    "body, first_column",
    [
        ("x[0], x[1] = x[1], x[0]", [1, 0, 2, 3]),
        ("x[i], x[j] = x[j], x[i]", [1, 0, 2, 3]),
        ("x[i], x[j], x[-1] = x[j], x[-1], x[i]", [1, 3, 2, 0]),
        ("x[0], x[1], x[2], x[3] = x[3], x[2], x[1], x[0]", [3, 2, 1, 0]),
        ("x[:2], x[2:] = x[2:], x[:2]", [2, 3, 0, 1]),
        ("x[i:j], x[j : j + 1] = x[j : j + 1], x[i:j]", [1, 0, 2, 3]),
        ("a, b, x[i], x[j] = i, j, x[j], x[i]", [1, 0, 2, 3]),
        ("x[i], a, b, x[j] = x[j], i, j, x[i]", [1, 0, 2, 3]),
        ("x[i], x[j] = x[j] if j else 0, x[i]", [1, 0, 2, 3]),
        # Rows that were given names stay views.
        ("a, b = x[i], x[j]\nx[:] = 7\nx[2] = a + b", [7, 7, 14, 7]),
        ("a, b, c, d = x[0], x[1], x[2], x[3]\nx[:] = 7\nx[2] = a + d", [7, 7, 14, 7]),
        ("a = [x[k] for k in range(2)]\nx[:] = 7\nx[2] = a[0] + a[1]", [7, 7, 14, 7]),
        # Copies that were given names can be written.
        ("c = x[:, i]\nc[j] = 5\nx[:, i] = c", [0, 5, 2, 3]),
        ("c, d = x[:, i], x[:, j]\nd[j] = 5\nx[:, i] = d", [0, 5, 2, 3]),
        ("(c := x[:, i])[j] = 5\nx[:, i] = c", [0, 5, 2, 3]),
        ("for c in [x[:, i]]:\n    c[j] = 5\nx[:, i] = c", [0, 5, 2, 3]),
    ],
)
def test_assignments(compiled, body, first_column):
    run = compiled(body)
    for _ in range(20):
        run(x := rows())
        same(x[:, 0], first_column)


@pytest.mark.parametrize(
    "body",
    [
        "x[:, 1][0] = 5",
        "x[:, j][i] = j",
        "x[::2][i:j] = 5",
        "x[:, j][:] += 1",
        "x.T[i] = j",
        "nd.negative(x[:, i], out=x[:, j])",
    ],
)
def test_writes_to_temporary_copies_are_refused(compiled, body):
    run = compiled(body)
    for _ in range(20):
        with refused(ValueError, "temporary copy"):
            run(rows())
