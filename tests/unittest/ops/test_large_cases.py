"""The nightly suite's cases at a small size, and whether they cover what they must."""

import json
import math
import re

import pytest

import widend as mx
from support.helpers import ROOT, registered
from support.op_table import EVERY_OP
from support.op_table.sizes import FULL, Long, NoLongAxis
from support.primitives import NARROWINGS
from support.stretching import Stretched, cases_of, check_large
from widend import _registry

LIMIT = 2**13


def test_every_registered_operator_has_cases_and_aliases_share_them():
    covered = [registered(op.name) for op in EVERY_OP]
    assert set(_registry.OPS.values()) == set(covered) and len(set(covered)) == len(covered)


@pytest.mark.each_device
@pytest.mark.parametrize("op", EVERY_OP, ids=str)
def test_the_cases_pass_and_have_a_large_array_a_long_axis_and_a_backward_pass(op):
    """The profiler tells which calls the cases really made."""
    with mx.profiler.Profile(memory=False) as profile:
        for case in cases_of(op):
            check_large(op, case, LIMIT)
    times = json.loads(profile.dumps(format="json", by_shape=True))["Time"]

    def shapes(name):
        """Of the operands and results of the calls whose name matches."""
        calls = [call for call in times["operator"] if re.match(rf"{name}: ", call)]
        texts = [text for call in calls for text in re.findall(r"\((.*?)\)", call)]
        return [[int(extent) for extent in re.findall(r"\d+", text)] for text in texts]

    own = shapes(re.escape(registered(op.name)._declaration()[0][0].lstrip("_")))
    if op.name == "_element":  # It is given the one element, wherever that lies.
        own = shapes("getitem")
    assert any(math.prod(shape) > LIMIT for shape in own)
    has_long_axis = any(max(shape, default=0) > LIMIT for shape in own)
    assert has_long_axis != any(isinstance(case, NoLongAxis) for case in op.large)
    if op.differentiable:
        assert any(math.prod(shape) > LIMIT for shape in shapes(r"_backward_\S+"))


@pytest.mark.parametrize("op", EVERY_OP, ids=str)
def test_the_results_depend_on_what_lies_past_2_32(op):
    for case in cases_of(op):
        assert not isinstance(case, Long) or Stretched(op, case, FULL).reads_its_last_blocks()


@pytest.mark.parametrize("op", EVERY_OP, ids=str)
def test_the_cases_pass_on_spilled_arrays(op, spilling):
    for case in cases_of(op):
        check_large(op, case, 2**18)


def test_each_primitive_has_an_index_to_narrow():
    sources = {path: path.read_text() for path in (ROOT / "src").rglob("*.h")}
    device = sources[ROOT / "src/device/device.h"].partition("class Device {")[2]
    primitives = set(re.findall(r"virtual \S+ (\w+)\((?:const|void\*) ", device))
    primitives |= set(re.findall(r"bags::\w+ (\w+);", sources[ROOT / "src/bags/common/backend.h"]))
    for text in sources.values():
        primitives |= set(re.findall(r"WIDEND_IF_GPU\([^;]*?cuda::(?!launch)(\w+)", text))
    loops = {"for_each", "for_each_scalar", "for_each_block"}
    assert primitives - {"copy_from_peer"} | loops == set(NARROWINGS)
    for narrowing in NARROWINGS.values():
        assert (ROOT / "src" / narrowing.file).read_text().count(narrowing.before) == 1, narrowing
