"""A short run of the fuzzing that `make check-fuzzing` does at length."""

import subprocess
import sys

from support.helpers import ROOT
from support.parser_fuzzing import PARSERS

ROUNDS = 60


def test_random_damage_gives_a_result_or_our_error():
    command = [sys.executable, "-m", "support.parser_fuzzing", str(ROUNDS)]
    done = subprocess.run(command, cwd=ROOT / "tests", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    refusals = dict(map(str.split, done.stdout.splitlines()))
    assert refusals.keys() == PARSERS.keys()
    assert all(int(count) > ROUNDS / 5 for count in refusals.values()), refusals
