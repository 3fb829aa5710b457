"""The large cases of each row of the operator table."""

import math

import pytest

from support.op_table import EVERY_OP
from support.op_table.sizes import FULL
from support.primitives import QUICK_CASES, row
from support.stretching import cases_of, check_large, gib_of

# A case that holds more keeps two arrays of 8 GiB in memory, and spills the rest.
MOST_GIB, SPILLING_GIB = 21, 18


def parameter(op, case):
    name, (held, on_gpu) = f"{op}-{case.label}", gib_of(op, case)
    memory, gpu = math.ceil(held + 0.75), math.ceil(on_gpu + 0.75)
    marks = [pytest.mark.covers(op.name), *[pytest.mark.quick] * (row(name) in QUICK_CASES)]
    if memory <= MOST_GIB:
        marks.append(pytest.mark.needs(memory, gpu=gpu))
    else:
        marks += [pytest.mark.needs(SPILLING_GIB, disk=memory, gpu=gpu), pytest.mark.spills]
    return pytest.param(op, case, id=name, marks=marks)


@pytest.mark.each_device
@pytest.mark.parametrize("op, case", [parameter(op, c) for op in EVERY_OP for c in cases_of(op)])
def test_operator(op, case):
    check_large(op, case, FULL)
