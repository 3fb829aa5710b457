"""A short run of odd calls. `make check-all` makes 100,000, under sanitizers."""

import pytest

from support import odd_calls
from support.helpers import ROOT, run_python


def run(first, last, before=""):
    code = f"import sys; sys.path.insert(0, {str(ROOT / 'tests')!r}); from support import odd_calls"
    return run_python(f"{code}\n{before}\nprint(odd_calls.run({first}, {last}))", 600).splitlines()


def test_no_call_crashes_hangs_or_raises_anothers_error():
    count = 20 * len(odd_calls.OPERATORS)
    *faults, accepted = run(0, count)
    assert not faults
    assert count / 5 < int(accepted) < count / 2


@pytest.mark.parametrize(
    "fault, told",
    [("os.abort()", "ended with status -6"), ("time.sleep(9)", "hung"), ("{}[0]", "KeyError")],
)
def test_the_run_notices_each_kind_of_fault_and_goes_on(fault, told):
    sabotage = (
        f"import os, time; odd_calls.SECONDS = 1; odd_calls.make = lambda n: n != 1 or {fault}"
    )
    line, accepted = run(0, 3, sabotage)
    assert line.startswith("1: ") and told in line and accepted == "2"
